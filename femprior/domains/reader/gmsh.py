"""The sections of a gmsh file that meshio trips over, or whose values it misplaces."""

import re
from itertools import pairwise
from typing import IO

import meshio
import numpy as np

from femprior.arrays import Array
from femprior.domains.reader.private_meshio import READERS, GmshSections

# `repairs` puts _ before the names of these sections, so that meshio skips them.
HIDDEN = rb"Entities|PhysicalNames|NodeData|ElementData|Periodic"


def read(file: IO[bytes]) -> meshio.Mesh:
    """The mesh, with every physical group as a set, and data placed by their tags."""
    mesh = READERS["gmsh"](file)
    file.seek(0)
    content = file.read()
    headings = re.finditer(rb"\$_?([A-Z]\w+)[ \t\r]*\n", content)
    sections = [(heading[1], heading.end()) for heading in headings]
    file.seek(sections[[name for name, _ in sections].index(b"MeshFormat")][1])
    reader = GmshSections(file)
    is_text = reader.is_text
    for (section, start), (_, stop) in pairwise(sections):
        file.seek(start)
        if section == b"PhysicalNames":
            rows = re.findall(rb'(\d)\s+(\d+)\s+"(.*)"', content[start:stop])
            for dimension, tag, name in rows:
                key = np.array([int(tag), int(dimension)])
                mesh.field_data[name.decode(errors="replace")] = key
        elif section == b"Entities" and b"$PartitionedEntities" not in content:
            _add_groups(mesh, reader.physical_tags())
        elif section == b"Nodes" and b"$_NodeData" in content:
            node_tags = reader.node_tags()
        elif section == b"Elements" and b"$_ElementData" in content:
            version_2 = reader.version == "2.2"
            cell_tags = _cell_tags(mesh, content[start:stop], version_2, is_text)
        elif section == b"NodeData":
            name, values = _table(file, is_text, node_tags)
            mesh.point_data[name] = values
        elif section == b"ElementData":
            name, values = _table(file, is_text, cell_tags)
            ends = np.cumsum([len(block) for block in mesh.cells])
            mesh.cell_data[name] = np.split(values, ends[:-1])
    return mesh


def _add_groups(mesh: meshio.Mesh, physical: tuple[dict, ...]) -> None:
    """Add a set for each of the tags physical[dimension][entity] of each block."""
    for index, block in enumerate(mesh.cells):
        if not len(block):
            continue
        entity = mesh.cell_data["gmsh:geometrical"][index][0]
        for tag in physical[block.dim].get(entity, []):
            key = (abs(int(tag)), block.dim)
            members = mesh.cell_sets.setdefault(key, [None] * len(mesh.cells))
            members[index] = np.arange(len(block))


def _cell_tags(
    mesh: meshio.Mesh, section: bytes, version_2: bool, is_text: bool
) -> Array:
    """The number that the section $Elements gives to each cell."""
    sizes = [len(block) for block in mesh.cells]
    if is_text:
        first_words = np.array(re.findall(rb"\n[ \t]*(\d+)", section), int)
        block_headers = np.cumsum([0, *sizes[:-1]]) + np.arange(len(sizes))
        return first_words if version_2 else np.delete(first_words, block_headers)
    if version_2 or not sizes:
        return np.arange(1, sum(sizes) + 1)
    # The section starts with 32 bytes of counts, and each block with 20 of its own.
    tags = []
    offset = 32
    for block in mesh.cells:
        rows = np.frombuffer(section, "u8", block.data.size + len(block), offset + 20)
        tags.append(rows[:: block.data.shape[1] + 1].astype(int))
        offset += 20 + rows.nbytes
    return np.concatenate(tags)


def _table(file: IO[bytes], is_text: bool, wanted: Array) -> tuple[str, Array]:
    """The name of a data section, and its rows with these tags; NaN if it has none."""

    def counted_lines() -> list[bytes]:
        return [file.readline() for _ in range(int(file.readline()))]

    name = counted_lines()[0].decode(errors="replace").strip().strip('"')
    counted_lines()  # the time
    width, rows = map(int, counted_lines()[1:3])
    if is_text:
        table = np.fromfile(file, count=rows * (1 + width), sep=" ").reshape(
            rows, 1 + width
        )
        tags = table[:, 0]
        values = table[:, 1:]
    else:
        records = np.fromfile(file, [("tag", "i4"), ("values", "f8", (width,))], rows)
        tags = records["tag"]
        values = records["values"]
    order = tags.argsort()
    found = order[tags.searchsorted(wanted, sorter=order) % len(tags)]
    return name, np.where((tags[found] == wanted)[:, None], values[found], np.nan)
