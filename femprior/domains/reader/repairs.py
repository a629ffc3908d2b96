"""Work-arounds for the faults of meshio 5.3. Most mend a file before it is parsed."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO
from itertools import pairwise
from math import factorial, prod
from pathlib import Path

from femprior.domains.reader import abaqus, gmsh, nastran
from femprior.domains.reader.limits import (
    MAX_BYTES,
    MAX_CELLS,
    MAX_ENTRIES,
    require_within,
)
from femprior.errors import InputError

# For each format, patterns and their replacements.
SUBSTITUTIONS = {
    "abaqus": [
        # A comment would end a table early.
        (rb"\n[ \t]*\*\*[^\n]*", b""),
        # A keyword may stand among blanks, and its options may fill several lines.
        (rb"\n(?:[ \t]+\*[ \t]*|\*[ \t]+)", b"\n*"),
        (rb",[ \t\r]*\n(?= *[A-Za-z][\w ]*=)", b","),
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
# What meshio would pass over in each format, and so return another shape.
UNREAD = {
    "ansys": {
        rb"\n\s*\((?:[23]0)?13\s*\(\w+ \w+ ": "ANSYS Fluent's cells given by faces"
    },
    "gmsh": {rb"(?s)\$EndElements\s.*?\$Elements\s": "several $Elements sections"},
    "obj": {rb"\n[ \t]*surf ": "free-form surfaces"},
    "su2": {rb"(?s)NPOIN *=.*?\n\s*NPOIN *=": "several zones"},
    "tecplot": {rb"(?ims)^\s*ZONE\b.*?^\s*ZONE\b": "several zones"},
    "xdmf": {rb"""<Topology[^>]*\sBaseOffset=["'][1-9]""": "a BaseOffset"},
}
# The statement that includes another file, with the name of that file.
INCLUDES = {
    "abaqus": rb"\n[ \t]*\*[ \t]*(?i:include)[^=*]*=([^\n]*)",
    "nastran": rb"\n[ \t]*(?i:include)\b[ \t,]*('[^']*'|[^\n]*)",
}
DEEPEST_INCLUDE = 10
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
LAST_WORDS = {"stl": "endsolid"}


def prepare(kind: str, content: bytes, path: Path) -> Iterator[bytes]:
    """The content as one or more files that meshio reads rightly.

    If nothing is amiss, that is the same object.
    """
    _refuse_oversized_or_empty(kind, content, path)
    for pattern, feature in UNREAD.get(kind, {}).items():
        if re.search(pattern, content):
            raise InputError(
                f"The file has {feature}, which femprior cannot read. Export it as "
                "one mesh of plain cells, as gmsh .msh or as .vtu."
            )
    content = content.removeprefix(BOM_UTF8)
    if b"\n" not in content and content.isascii():
        content = content.replace(b"\r", b"\n")
    if kind in INCLUDES:
        content = _with_includes(b"\n" + content, INCLUDES[kind], path.parent)
    for pattern, replacement in SUBSTITUTIONS.get(kind, []):
        # Even for a pattern that is tied to the start, `re.sub` scans the whole file.
        if not pattern.startswith(rb"\A") or re.match(pattern, content):
            content = re.sub(pattern, replacement, content)
    if kind == "abaqus":
        yield from abaqus.parts(content)
    elif kind == "nastran":
        yield nastran.plain(content)
    elif kind == "vtu":
        yield from _vtu_pieces(content)
    else:
        yield _plain_med(content) if kind == "med" else content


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


def _with_includes(content: bytes, statement: bytes, folder: Path) -> bytes:
    """The content with its included files pasted in, and theirs."""
    size = len(content)

    def paste(match: re.Match[bytes]) -> bytes:
        nonlocal size
        # A quoted name may run over several lines.
        name = re.sub(r"\s*\n\s*", "", match[1].decode()).strip().strip("'\"")
        included = folder / name
        if not included.is_file():
            raise FileNotFoundError(2, "", str(included))
        size += included.stat().st_size
        require_within(size, MAX_BYTES, "bytes")
        return b"\n" + included.read_bytes().removeprefix(BOM_UTF8).rstrip()

    for _ in range(DEEPEST_INCLUDE + 1):
        content, count = re.subn(statement, paste, content)
        if not count:
            return content
    raise InputError(
        f"Its included files are nested over {DEEPEST_INCLUDE} deep, or include each "
        "other. Export the mesh as one file."
    )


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


def _plain_med(content: bytes) -> bytes:
    """Drop the MED families that belong to no group, on which meshio fails.

    It would also take any coordinates for Cartesian ones.
    """
    import h5py  # from the hdf extra

    buffer = BytesIO(content)
    with h5py.File(buffer, "r+") as file:
        if any(mesh.attrs.get("REP") in (1, 2) for mesh in file["ENS_MAA"].values()):
            raise InputError(
                "The MED file has cylindrical or spherical coordinates, which are "
                "not supported. Export it in Cartesian ones."
            )
        for mesh in file.get("FAS", {}).values():
            for families in (mesh.get("ELEME", {}), mesh.get("NOEUD", {})):
                for name in [name for name in families if "GRO" not in families[name]]:
                    del families[name]
    return buffer.getvalue()
