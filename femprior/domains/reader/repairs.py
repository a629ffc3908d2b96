"""Work-arounds for the faults of meshio 5.3. Most mend a file before it is parsed."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO
from itertools import pairwise
from math import factorial, prod
from pathlib import Path

import meshio

from femprior.domains.reader import abaqus, gmsh
from femprior.domains.reader.limits import MAX_CELLS, MAX_ENTRIES, require_within
from femprior.errors import InputError

# For each format, patterns and their replacements.
SUBSTITUTIONS = {
    "abaqus": [
        # A comment would end a table early.
        (rb"\n\*\*[^\n]*", b""),
        # Sets of nodes are not needed, and are refused if they span parts.
        (rb"\n\*(?i:nset)\b[^*]*(?=\n|\Z)", b""),
        # Sets of sets come out garbled.
        (rb"\n\*(?i:elset)\b[^\n]*\n *[A-Za-z_][^*]*(?=\n|\Z)", b""),
    ],
    "gmsh": [
        # Version "4" would be taken for 4.1.
        (rb"\A\s*(\$MeshFormat\s+)4 ", rb"\g<1>4.0 "),
        (rb"\A\s+", b""),
        # Under NumPy 2, meshio itself writes numbers as np.float64(...).
        (rb"np\.(?:float|u?int)\d+\(([^()\n]*)\)", rb"\1"),
        # Leave these sections to our own reader.
        (rb"\$(" + gmsh.HIDDEN + rb")(?=\s)", rb"$_\1"),
        (rb"\$End(" + gmsh.HIDDEN + rb")\b", rb"$End\1\n$End_\1"),
    ],
    "medit": [
        # Version 1 would be cut to float32.
        (rb"MeshVersionFormatted\s+\d", b"MeshVersionFormatted 2"),
        # A count must have its own line.
        (rb"\n[ \t]*(?!Mesh)([A-Z][a-z]\w+)[ \t]+(?=\d)", rb"\n\1\n"),
    ],
    "nastran": [(rb"(?s)\A(?!.*BEGIN BULK)", b"BEGIN BULK\n")],
    # Normals and textures are refused unless there is one for each vertex.
    "obj": [(rb"\nv[nt] [^\n]*", b"")],
    # The counts must stand alone on the second line.
    "off": [
        (
            rb"\A(?:#.*\s+)*OFF\s+(?:#.*\s+)*(\d+)[ \t]+(\d+)[ \t]+(\d+).*",
            rb"OFF\n\1 \2 \3",
        )
    ],
    # Blank lines at the end are refused.
    "stl": [(rb"(?s)\A(\s*solid.*endsolid[^\n]*)\n\s+\Z", rb"\1")],
}
# The counts for which meshio would set memory aside, however short the file.
ANNOUNCED = {
    "gmsh": rb"\$(?:Nodes|Elements)\s+(?:\d+ (\d+) \d+ )?(\d+)[ \t\r]*\n",
    "ply": rb"element \w+ (\d+)",
    "vtk": rb"\n(?:POINTS|CELLS) (\d+)",
    "xdmf": rb'Dimensions="(\d+)',
    "vtu": rb'NumberOf(?:Points|Cells)="\s*(\d+)',
}
# What shows that a file is whole.
CELL_COUNTS = {"ply": rb"element face (\d+)", "vtk": rb"\nCELL_TYPES (\d+)"}
LAST_WORDS = {"stl": "endsolid", "permas": "$fin"}


def extend_tables() -> None:
    """Add the cell types that meshio's own tables lack."""
    for name, dimension, nodes in [
        ("triangle7", 2, 7),
        ("pixel", 2, 4),
        ("voxel", 3, 8),
        ("wedge15", 3, 15),
        ("pyramid13", 3, 13),
    ]:
        meshio._mesh.topological_dimension.setdefault(name, dimension)
        meshio._common.num_nodes_per_cell.setdefault(name, nodes)
    meshio._vtk_common.vtk_to_meshio_type.setdefault(11, "voxel")
    meshio.abaqus._abaqus.abaqus_to_meshio_type.update(
        C3D5="pyramid", C3D18="wedge18", C3D27="hexahedron27"
    )
    meshio.med._med.med_to_meshio_type.update(
        QU9="quad9", P18="wedge18", H27="hexahedron27"
    )


def prepare(kind: str, content: bytes, path: Path) -> Iterator[bytes]:
    """The content as one or more files that meshio reads rightly.

    If nothing is amiss, that is the same object.
    """
    _refuse_oversized_or_empty(kind, content, path)
    content = content.removeprefix(BOM_UTF8)
    if b"\n" not in content and content.isascii():
        content = content.replace(b"\r", b"\n")
    if kind == "abaqus":
        content = abaqus.with_includes(content, path)
    for pattern, replacement in SUBSTITUTIONS.get(kind, []):
        # Even for a pattern that is tied to the start, `re.sub` scans the whole file.
        if not pattern.startswith(rb"\A") or re.match(pattern, content):
            content = re.sub(pattern, replacement, content)
    if kind == "abaqus":
        yield from abaqus.parts(content)
    elif kind == "vtu":
        yield from _vtu_pieces(content)
    else:
        yield _without_bare_families(content) if kind == "med" else content


def require_whole(kind: str, content: bytes, cells: int) -> None:
    """Refuse a truncated file, from which meshio has returned the cells that remain."""
    announced = kind in CELL_COUNTS and re.search(CELL_COUNTS[kind], content)
    if announced and cells < int(announced[1]):
        raise EOFError(f"it has {cells} of its {int(announced[1])} cells")
    last = LAST_WORDS.get(kind)
    if last and content.isascii() and last.encode() not in content[-300:].lower():
        raise EOFError(f"it lacks its closing {last}")


def _refuse_oversized_or_empty(kind: str, content: bytes, path: Path) -> None:
    """Refuse a file on which meshio would run out of memory, or hang."""
    if kind in ANNOUNCED:
        for match in re.finditer(ANNOUNCED[kind], content):
            count = max(map(int, match.groups(b"0")))
            require_within(count, MAX_ENTRIES, "nodes or cells, by its own count")
    grid = kind == "vtk" and re.search(rb"DIMENSIONS +(\d+) +(\d+) +(\d+)", content)
    if grid:
        sides = [int(side) - 1 for side in grid.groups() if int(side) > 1]
        require_within(prod(sides) * factorial(len(sides)), MAX_CELLS, "simplices")
    if kind == "tetgen":
        for file in map(path.with_suffix, (".node", ".ele")):
            if not re.search(rb"(?m)^[ \t]*\d", file.read_bytes()):
                raise InputError(f"The file {file.name} is empty. Run TetGen again.")


def _vtu_pieces(content: bytes) -> Iterator[bytes]:
    """Each piece as a file of its own, since meshio keeps only the last."""
    cuts = [piece.start() for piece in re.finditer(rb"<Piece\b", content)]
    if len(cuts) < 2:
        yield content
        return
    cuts.append(content.rindex(b"</UnstructuredGrid>"))
    head = content[: cuts[0]]
    tail = content[cuts[-1] :]
    for start, stop in pairwise(cuts):
        yield head + content[start:stop] + tail


def _without_bare_families(content: bytes) -> bytes:
    """Drop the MED families that belong to no group, on which meshio fails."""
    import h5py  # from the hdf extra

    buffer = BytesIO(content)
    with h5py.File(buffer, "r+") as file:
        for mesh in file.get("FAS", {}).values():
            for families in (mesh.get("ELEME", {}), mesh.get("NOEUD", {})):
                for name in [name for name in families if "GRO" not in families[name]]:
                    del families[name]
    return buffer.getvalue()
