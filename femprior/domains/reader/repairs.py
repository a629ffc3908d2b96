"""Every work-around for a fault of meshio 5.3. Most mend the file's text before meshio parses it."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from itertools import count, pairwise
from math import prod
from pathlib import Path
from typing import IO

import meshio
import numpy as np
from meshio.gmsh import _gmsh22, _gmsh40, _gmsh41

from femprior.arrays import Array
from femprior.domains.reader.limits import MAX_BYTES, MAX_CELLS, MAX_ENTRIES, require_within
from femprior.errors import InputError

# meshio trips over these sections or misplaces their values. Renamed, they are left to `read_gmsh`.
GMSH_HIDDEN = rb"Entities|PhysicalNames|NodeData|ElementData|Periodic"
SUBSTITUTIONS = {
    "abaqus": [
        (rb"\n\*\*[^\n]*", b""),  # a comment would end a table early
        (rb"\n\*(?i:nset)\b[^*]*(?=\n|\Z)", b""),  # unused, and refused if they span parts
        (rb"\n\*(?i:elset)\b[^\n]*\n *[A-Za-z_][^*]*(?=\n|\Z)", b""),  # sets of sets come out garbled
    ],
    "gmsh": [
        (rb"\A\s*(\$MeshFormat\s+)4 ", rb"\g<1>4.0 "),  # else taken for 4.1
        (rb"\A\s+", b""),
        (rb"np\.(?:float|u?int)\d+\(([^()\n]*)\)", rb"\1"),  # what meshio itself writes under NumPy 2
        (rb"\$(" + GMSH_HIDDEN + rb")(?=\s)", rb"$_\1"),
        (rb"\$End(" + GMSH_HIDDEN + rb")\b", rb"$End\1\n$End_\1"),
    ],
    "medit": [
        (rb"MeshVersionFormatted\s+\d", b"MeshVersionFormatted 2"),  # version 1 would be cut to float32
        (rb"\n[ \t]*(?!Mesh)([A-Z][a-z]\w+)[ \t]+(?=\d)", rb"\n\1\n"),  # a count must have its own line
    ],
    "nastran": [(rb"(?s)\A(?!.*BEGIN BULK)", b"BEGIN BULK\n")],
    "obj": [(rb"\nv[nt] [^\n]*", b"")],  # refused unless there is one for each vertex
    "off": [(rb"\A(?:#.*\s+)*OFF\s+(?:#.*\s+)*(\d+)[ \t]+(\d+)[ \t]+(\d+).*", rb"OFF\n\1 \2 \3")],
    "stl": [(rb"(?s)\A(\s*solid.*endsolid[^\n]*)\n\s+\Z", rb"\1")],  # blank lines at the end
}
ANNOUNCED = {  # counts for which meshio would set memory aside, however short the file
    "gmsh": rb"\$(?:Nodes|Elements)\s+(?:\d+ (\d+) \d+ )?(\d+)[ \t\r]*\n",
    "ply": rb"element \w+ (\d+)",
    "vtk": rb"\n(?:POINTS|CELLS) (\d+)",
    "xdmf": rb'Dimensions="(\d+)',
    "vtu": rb'NumberOf(?:Points|Cells)="\s*(\d+)',
}
CELL_COUNTS = {"ply": rb"element face (\d+)", "vtk": rb"\nCELL_TYPES (\d+)"}
LAST_WORDS = {"stl": "endsolid", "permas": "$fin"}
ABAQUS_PLANAR = {3: "S3", 4: "S4", 6: "CPE6", 8: "S8R", 9: "S9R5"}
ABAQUS_FAMILIES = {  # meshio knows few names of each family; the number is the count of nodes
    rb"(?:CPS|CPEG?|CG?AX|DC2D|DCAX|AC2D|M3D|R3D|DS|S)(\d+)": ABAQUS_PLANAR,
    rb"[AD]?C3D(\d+)": {nodes: f"C3D{nodes}" for nodes in (4, 5, 6, 8, 10, 15, 18, 20, 27)},
}


def extend_tables() -> None:
    """Add the cell types that meshio's own tables lack."""
    sizes = {"wedge15": (3, 15), "pyramid13": (3, 13), "triangle7": (2, 7), "pixel": (2, 4), "voxel": (3, 8)}
    for name, (dimension, nodes) in sizes.items():
        meshio._mesh.topological_dimension.setdefault(name, dimension)
        meshio._common.num_nodes_per_cell.setdefault(name, nodes)
    meshio._vtk_common.vtk_to_meshio_type.setdefault(11, "voxel")
    meshio.abaqus._abaqus.abaqus_to_meshio_type.update(C3D5="pyramid", C3D18="wedge18", C3D27="hexahedron27")
    meshio.med._med.med_to_meshio_type.update(QU9="quad9", P18="wedge18", H27="hexahedron27")


def prepare(kind: str, content: bytes, path: Path) -> Iterator[bytes]:
    """The content as one or more files that meshio reads rightly; the same object if nothing is amiss."""
    _refuse_traps(kind, content, path)
    content = content.removeprefix(BOM_UTF8)
    if b"\n" not in content and content.isascii():
        content = content.replace(b"\r", b"\n")
    if kind == "abaqus":
        content = _with_includes(content, path)
    for pattern, replacement in SUBSTITUTIONS.get(kind, []):
        if not pattern.startswith(rb"\A") or re.match(pattern, content):  # spares a scan of the whole file
            content = re.sub(pattern, replacement, content)
    if kind == "abaqus":
        yield from _abaqus_parts(content)
    elif kind == "vtu" and len(pieces := list(re.finditer(rb"<Piece\b", content))) > 1:
        # meshio keeps only the last piece.
        edges = [piece.start() for piece in pieces] + [content.rindex(b"</UnstructuredGrid>")]
        for start, stop in pairwise(edges):
            yield content[: edges[0]] + content[start:stop] + content[edges[-1] :]
    else:
        yield _without_bare_families(content) if kind == "med" else content


def require_whole(kind: str, content: bytes, cells: int) -> None:
    """From some truncated files meshio returns the cells that are left."""
    if kind in CELL_COUNTS and (match := re.search(CELL_COUNTS[kind], content)) and cells < int(match[1]):
        raise EOFError(f"it has {cells} of its {int(match[1])} cells")
    if kind in LAST_WORDS and content.isascii() and LAST_WORDS[kind].encode() not in content[-300:].lower():
        raise EOFError(f"it lacks its closing {LAST_WORDS[kind]}")


def _refuse_traps(kind: str, content: bytes, path: Path) -> None:
    """Refuse what meshio would misread silently, or hang on."""
    for match in re.finditer(ANNOUNCED[kind], content) if kind in ANNOUNCED else ():
        require_within(max(map(int, match.groups(b"0"))), MAX_ENTRIES, "nodes or cells, by its own count")
    if kind == "vtk" and (grid := re.search(rb"DIMENSIONS +(\d+) +(\d+) +(\d+)", content)):
        sides = [int(side) - 1 for side in grid.groups() if int(side) > 1]
        require_within(prod(sides) * prod(range(1, len(sides) + 1)), MAX_CELLS, "simplices")
    if kind == "tetgen":
        for suffix in (".node", ".ele"):
            if not re.search(rb"(?m)^[ \t]*\d", path.with_suffix(suffix).read_bytes()):
                raise InputError(f"The file {path.with_suffix(suffix).name} is empty. Run TetGen again.")


def _without_bare_families(content: bytes) -> bytes:
    """meshio fails on a MED family that belongs to no group."""
    import h5py  # from the hdf extra

    with h5py.File(buffer := BytesIO(content), "r+") as file:
        for mesh in file.get("FAS", {}).values():
            for families in (mesh.get("ELEME", {}), mesh.get("NOEUD", {})):
                for name in [name for name in families if "GRO" not in families[name]]:
                    del families[name]
    return buffer.getvalue()


def _with_includes(content: bytes, path: Path) -> bytes:
    """meshio reads an included file as a mesh of its own, where Abaqus pastes its text."""

    def paste(match: re.Match[bytes]) -> bytes:
        included = path.parent / match[1].decode().strip().strip('"')
        if not included.is_file():
            raise FileNotFoundError(2, "", str(included))
        require_within(len(content) + included.stat().st_size, MAX_BYTES, "bytes")
        return b"\n" + included.read_bytes().strip()

    return re.sub(rb"\n\*(?i:include)[^\n=]*=([^\n]*)", paste, b"\n" + content)


def _abaqus_parts(content: bytes) -> Iterator[bytes]:
    """Each part by itself, since meshio keeps only the last table of nodes."""
    instances = re.findall(rb"\n\*(?i:instance)\b.*?(?i:part) *= *([^,\s]+).*\s+(\*?)", content)
    parts = {part for part, _ in instances}
    moved = not all(star for _, star in instances) or len(parts) < len(instances)
    if moved or re.search(rb"\n\*(?i:include|system|ngen|nfill|ncopy|nmap|elgen|elcopy)\b", content):
        raise InputError(
            "The Abaqus file moves, copies or generates parts, which is not supported. "
            "Export it flat, without parts and assemblies, or as .msh or .vtu."
        )
    for part in re.split(rb"(?=\n\*(?i:part|assembly|instance)\b)", content):
        name = re.match(rb"\n\*(?i:part)\b.*?= *([^,\s]+)", part)
        part, tables = re.subn(rb"\n\*(?i:element) *,[^\n]*", partial(_abaqus_header, count()), part)
        if tables and not (name and parts and name[1] not in parts):
            nodes = rb"\n\*(?i:node) *(?:,[^\n]*|\r)?(?=\n)([^*]*)(?=\n|\Z)"
            yield b"*NODE" + b"".join(re.findall(nodes, part)) + re.sub(nodes, b"", part)


def _abaqus_header(numbers: Iterator[int], match: re.Match[bytes]) -> bytes:
    """A known type, and a set of its own for each table, or meshio gives sets to the wrong tables."""
    given = dict(re.findall(rb"(\w+) *= *([^,\r]*[^,\s])", match[0]))
    options = {key.upper(): value for key, value in given.items()}
    name = options[b"TYPE"].upper()
    for family, known in ABAQUS_FAMILIES.items():
        if nodes := re.match(family, name):
            name = known.get(int(nodes[1]), name.decode()).encode()
    return b"\n*ELEMENT, TYPE=%s, ELSET=%s\t%d" % (name, options.get(b"ELSET", b"_"), next(numbers))


def read_abaqus(file: IO[str]) -> meshio.Mesh:
    """The mesh, with the sets that `_abaqus_parts` gave to each table joined again by name."""
    mesh = meshio.abaqus.read(file)
    for key in [key for key in mesh.cell_sets if "\t" in key]:
        (name, block), members = key.split("\t"), mesh.cell_sets.pop(key)
        if name != "_":
            joined = mesh.cell_sets.setdefault(name, [])
            joined += [None] * (len(members) - len(joined))
            joined[int(block)] = members[int(block)]
    return mesh


def read_gmsh(file: IO[bytes]) -> meshio.Mesh:
    """The mesh, with every physical group of every cell as a set, and data placed by their tags."""
    mesh = meshio.gmsh.main.read_buffer(file)
    file.seek(0)
    content = file.read()
    sections = [(match[1], match.end()) for match in re.finditer(rb"\$_?([A-Z]\w+)[ \t\r]*\n", content)]
    file.seek(sections[[name for name, _ in sections].index(b"MeshFormat")][1])
    version, size, text = meshio.gmsh.main._read_header(file)
    reader = _gmsh22 if version < "4" else _gmsh40 if version == "4.0" else _gmsh41
    options = (text,) if reader is _gmsh22 else (text, size)
    for (section, start), (_, stop) in pairwise(sections):
        file.seek(start)
        if section == b"PhysicalNames":
            for dimension, tag, name in re.findall(rb'(\d)\s+(\d+)\s+"(.*)"', content[start:stop]):
                mesh.field_data[name.decode(errors="replace")] = np.array([int(tag), int(dimension)])
        elif section == b"Entities" and b"$PartitionedEntities" not in content:
            new = reader is _gmsh41
            _add_groups(
                mesh, reader._read_entities(file, text, size)[0] if new else reader._read_entities(file, text)
            )
        elif section == b"Nodes" and b"$_NodeData" in content:
            node_tags = reader._read_nodes(file, *options)[1] + (reader is _gmsh41)
        elif section == b"Elements" and b"$_ElementData" in content:
            cell_tags = _gmsh_cell_tags(mesh, content[start:stop], reader is _gmsh22, text)
        elif section == b"NodeData":
            mesh.point_data.update([_gmsh_table(file, text, node_tags)])
        elif section == b"ElementData":
            name, values = _gmsh_table(file, text, cell_tags)
            mesh.cell_data[name] = np.split(values, np.cumsum([len(block) for block in mesh.cells])[:-1])
    return mesh


def _add_groups(mesh: meshio.Mesh, physical: tuple[dict, ...]) -> None:
    for index, (block, entity) in enumerate(zip(mesh.cells, mesh.cell_data["gmsh:geometrical"], strict=True)):
        for tag in physical[block.dim].get(entity[0], []) if len(block) else []:
            members = mesh.cell_sets.setdefault((abs(int(tag)), block.dim), [None] * len(mesh.cells))
            members[index] = np.arange(len(block))


def _gmsh_cell_tags(mesh: meshio.Mesh, section: bytes, old: bool, text: bool) -> Array:
    """The number that the file gives to each cell. In the binary version 2 they simply count up."""
    sizes = [len(block) for block in mesh.cells]
    if text:
        first_words = np.array(re.findall(rb"\n[ \t]*(\d+)", section), int)
        return (
            first_words
            if old
            else np.delete(first_words, np.cumsum([0, *sizes[:-1]]) + np.arange(len(sizes)))
        )
    tags, offset = [], 32  # after four counts of 8 bytes, each block has a header of 20
    for block in [] if old else mesh.cells:
        rows = np.frombuffer(section, "u8", block.data.size + len(block), offset + 20)
        tags.append(rows[:: block.data.shape[1] + 1].astype(int))
        offset += 20 + rows.nbytes
    return np.concatenate(tags) if tags else np.arange(1, sum(sizes) + 1)


def _gmsh_table(file: IO[bytes], text: bool, wanted: Array) -> tuple[str, Array]:
    """The name of a data section and its rows with these tags, NaN where it has none. meshio ignores tags."""
    names, _, numbers = ([file.readline() for _ in range(int(file.readline()))] for _ in range(3))
    width, rows = int(numbers[1]), int(numbers[2])
    if text:
        table = np.fromfile(file, count=rows * (1 + width), sep=" ").reshape(rows, 1 + width)
        tags, values = table[:, 0], table[:, 1:]
    else:
        records = np.fromfile(file, np.dtype([("tag", "i4"), ("values", "f8", (width,))]), rows)
        tags, values = records["tag"], records["values"]
    order = tags.argsort()
    found = order[tags.searchsorted(wanted, sorter=order) % len(tags)]
    name = names[0].decode(errors="replace").strip().strip('"')
    return name, np.where((tags[found] == wanted)[:, None], values[found], np.nan)
