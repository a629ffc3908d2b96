"""The sections of a gmsh file that meshio trips over, or whose values it misplaces."""

import re
from itertools import pairwise
from typing import IO

import meshio
import numpy as np

from femprior.arrays import Array
from femprior.domains.reader.private_meshio import gmsh_node_tags, gmsh_physical_tags

# `repairs` puts _ before the names of these sections, so that meshio skips them.
HIDDEN = rb"Entities|PhysicalNames|NodeData|ElementData|Periodic"


def add_hidden(mesh: meshio.Mesh, file: IO[bytes]) -> None:
    """Add every physical group as a set, and the data, placed by their tags."""
    content = file.read()
    heading = re.search(rb"\$MeshFormat\s+(\S+)\s+(\d)\s+(\d+)", content)
    assert heading is not None
    version = heading[1].decode()
    is_text = heading[2] == b"0"
    form = (version, is_text, int(heading[3]))
    headings = re.finditer(rb"\$_?([A-Z]\w+)[ \t\r]*\n", content)
    sections = [(heading[1], heading.end()) for heading in headings]
    for (section, start), (_, stop) in pairwise(sections):
        file.seek(start)
        if section == b"PhysicalNames":
            rows = re.findall(rb'(\d)\s+(\d+)\s+"(.*)"', content[start:stop])
            for dimension, tag, name in rows:
                group = (int(tag), int(dimension))
                mesh.field_data[name.decode(errors="replace")] = group
        elif section == b"Entities" and b"$PartitionedEntities" not in content:
            _add_groups(mesh, gmsh_physical_tags(file, *form))
        elif section == b"Nodes" and b"$_NodeData" in content:
            node_tags = gmsh_node_tags(file, *form)
        elif section == b"Elements" and b"$_ElementData" in content:
            cell_tags = _cell_tags(mesh, content[start:stop], version < "4", is_text)
        elif section == b"NodeData":
            name, values = _table(file, is_text, node_tags)
            mesh.point_data[name] = values
        elif section == b"ElementData":
            name, values = _table(file, is_text, cell_tags)
            mesh.cell_data[name] = [values]  # the blocks are joined in any case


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
    layout = [("tag", "i4"), ("values", "f8", (width,))]
    if is_text:
        records = np.loadtxt(file, layout, max_rows=rows, ndmin=1)
    else:
        records = np.fromfile(file, layout, rows)
    records.sort(order="tag")
    found = records[records["tag"].searchsorted(wanted) % rows]
    return name, np.where((found["tag"] == wanted)[:, None], found["values"], np.nan)
