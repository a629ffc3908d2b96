"""Work-arounds for the faults of meshio 5.3. Most mend a file before it is parsed."""

import glob
import re
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO
from itertools import pairwise
from math import factorial, prod
from pathlib import Path
from typing import Any

from femprior.domains.reader import abaqus, gmsh, nastran
from femprior.domains.reader.limits import (
    MAX_BYTES,
    MAX_CELLS,
    MAX_ENTRIES,
    require_within,
)
from femprior.errors import InputError

# For each format, patterns and their replacements.
SUBSTITUTIONS: dict[str, list[tuple[bytes, Any]]] = {
    "abaqus": [
        # A comment would end a table early.
        (rb"\n[ \t]*\*\*[^\n]*", b""),
        # A keyword may stand among blanks, and its options may fill several lines.
        (rb"\n(?:[ \t]+\*[ \t]*|\*[ \t]+)", b"\n*"),
        (rb",[ \t\r]*\n(?= *[A-Za-z][\w ]*=)", b","),
        # A short row may end in a comma.
        (rb"(\n *\d+ *(?:, *[-+.\w]+ *){2,3}), *(?=\r?\n)", rb"\1"),
        # Sets of nodes are not needed, and are refused if they span parts.
        (rb"\n\*(?i:nset)\b[^*]*(?=\n|\Z)", b""),
        # Sets of sets come out garbled.
        (rb"\n\*(?i:elset)\b[^\n]*\n *[A-Za-z_\"][^*]*(?=\n|\Z)", b""),
        # The step of a generated set may be left out.
        (rb"(?i)(\n\*elset\b.*generate.*\n *\d+ *, *\d+)[ ,\r]*(?=\n|\Z)", rb"\1,1"),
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
    "obj": [(rb"\\\r?\n", b" "), (rb"(?m)^[ \t]*v[nt]\s.*", b"")],
    "off": [
        # Comments and colours are refused, and the counts must fill the second line.
        (rb"#.*", b""),
        (rb"\A\s*OFF\s+(\d+)[ \t]+(\d+)[ \t]+(\d+).*", rb"OFF\n\1 \2 \3"),
        (rb"(\n[ \t]*3(?:[ \t]+\d+){3})[ \t].*", rb"\1"),
    ],
    "ply": [(rb"(?s)\A(.{1,4000}? )vertex_index\b", rb"\1vertex_indices")],
    "su2": [
        (rb"[ \t]+=", b"="),
        # These last sections hold no cells.
        (rb"(?s)\n(?:NPERIODIC|FFD_NBOX)=(?!.*N(?:ELEM|POIN)=).*", b""),
    ],
    "netgen": [
        # Newer versions write sections that hold no geometry,
        (rb"\n(?:\w+descriptors|face_transparencies)\b.*(?:\n[ \t]*\d.*)*", b""),
        # and leave out the first two numbers of each line element.
        (
            rb"(\nedgesegmentsgi)3(\s+\d+.*)((?:\n[ \t]*\d.*)*)",
            lambda match: match[1] + match[2] + match[3].replace(b"\n", b"\n0 0 "),
        ),
    ],
    # Only the older reader makes the cells of a grid.
    "vtk": [(rb"\A(.*Version )5\.1(?=.*\n.*\n\s*\w+\s+DATASET +[SR])", rb"\g<1>4.2")],
    # Version 2 only numbers the nodes of some cells differently.
    "vtu": [(rb'\A([^>]*>?\s*<VTKFile[^>]* version=")2\.\d', rb"\g<1>1.0")],
    # Blank lines at the end are refused.
    "stl": [(rb"(?s)\A(\s*solid.*endsolid[^\n]*)\n\s+\Z", rb"\1")],
}
# What meshio would pass over in each format, or fail on without naming it.
UNREAD = {
    "ansys": {
        rb"\n\s*\((?:[23]0)?13\s*\(\w+ \w+ ": "ANSYS Fluent's cells given by faces"
    },
    "dolfin": {rb"<higher_order_c": "curved cells"},
    "gmsh": {
        rb"(?s)\$End(Elements|Nodes)\s.*\$\1\s": "several $Nodes or $Elements",
        rb"\$ParametricNodes": "parametric nodes (Mesh.SaveParametric)",
    },
    "medit": {rb"\n *[A-Z][a-z]+[PQ]\d\s": "cells of higher order"},
    "netgen": {rb"\ncurvedelements": "cells bent by Curve(), not by SecondOrder()"},
    "obj": {
        rb"\n[ \t]*surf ": "free-form surfaces",
        rb"(?m)^[ \t]*call ": "calls of other files",
        rb"\nf(?: +[\d/]+)* +-": "negative indices",
    },
    "su2": {
        rb"(?s)NPOIN *=.*?\n\s*NPOIN *=": "several zones",
        rb"NELEM *= *\d+\s+2\d\s": "cells of order 2",
    },
    "tecplot": {rb"(?ims)^\s*ZONE\b.*?^\s*ZONE\b": "several zones"},
    "vtk": {
        rb"\nDATASET +POLYDATA": "POLYDATA",
        rb"(?s)\nDATASET +[SR].*?vtkGhostType": "a grid with blanked parts",
    },
    "vtu": {
        rb"vtkLZ4DataCompressor": "LZ4 compression",
        rb'(?s)</Piece>\s*<Piece.*encoding="raw"': "several pieces with raw data",
    },
    "xdmf": {
        rb"""<Topology[^>]*\s(BaseOffset=["'][1-9]|Order=)""": "a BaseOffset or Order",
        rb"""\s(Seek=["'][1-9]|Endian=["']Big)""": "raw data with a Seek or Endian",
        rb"(?s)<Grid\s.*<Grid\s": "several grids or times",
    },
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
CELL_COUNTS = {
    "ply": rb"element face (\d+)",
    "su2": rb"NELEM *= *(\d+)",
    "vtk": rb"\nCELL_TYPES (\d+)",
}


def mended(kind: str, content: bytes, path: Path, scratch: Path) -> Iterator[Path]:
    """One or more files that meshio reads rightly. Each replaces the one before."""
    _refuse_unread(kind, content)
    if kind == "tetgen":
        cells = re.sub(rb"#.*", b"", path.with_suffix(".ele").read_bytes()[:1000])
        if cells.split()[1:2] in ([b"3"], [b"6"], [b"10"]):
            raise _unread("triangles or cells of order 2")
    if kind in ("tetgen", "xdmf"):  # these need the files beside them
        yield path
        return
    if kind in INCLUDES:
        content = _with_includes(b"\n" + content, INCLUDES[kind], path.parent)
    for pattern, replacement in SUBSTITUTIONS.get(kind, []):
        # Even for a pattern that is tied to the start, `re.sub` scans the whole file.
        if rb"\A" not in pattern or re.match(pattern, content):
            content = re.sub(pattern, replacement, content)
    copy = scratch / f"mesh{path.suffix.lower()}"
    if kind == "dolfin":
        _copy_cell_functions(content, path, scratch)
    for piece in PIECES[kind](content) if kind in PIECES else [content]:
        copy.write_bytes(piece)
        yield copy


def require_whole(kind: str, content: bytes, cells: int) -> None:
    """Refuse a truncated file, from which meshio has returned the cells that remain."""
    announced = kind in CELL_COUNTS and re.search(CELL_COUNTS[kind], content)
    if announced and cells < int(announced[1]):
        raise EOFError(f"it has {cells} of its {int(announced[1])} cells")
    if kind == "stl" and content.isascii() and b"endsolid" not in content[-300:]:
        raise EOFError("it lacks its closing endsolid")


def _unread(feature: str) -> InputError:
    return InputError(
        f"The file has {feature}, which femprior cannot read. Export it as one mesh of "
        "plain cells, as gmsh .msh or as .vtu."
    )


def _refuse_unread(kind: str, content: bytes) -> None:
    """Refuse a file that meshio would misread, or run out of memory on."""
    for pattern, feature in UNREAD.get(kind, {}).items():
        if re.search(pattern, content):
            raise _unread(feature)
    if kind in ANNOUNCED:
        for match in re.finditer(ANNOUNCED[kind], content):
            count = max(map(int, match.groups(b"0")))
            require_within(count, MAX_ENTRIES, "nodes or cells, by its own count")
    grid = kind == "vtk" and re.search(rb"DIMENSIONS +(\d+) +(\d+) +(\d+)", content)
    if grid:
        sides = [int(side) - 1 for side in grid.groups() if int(side) > 1]
        require_within(prod(sides) * factorial(len(sides)), MAX_CELLS, "simplices")


def _copy_cell_functions(content: bytes, path: Path, scratch: Path) -> None:
    """Copy DOLFIN's files NAME_*.xml that hold cell data. meshio fails on others."""
    size = re.search(rb'<cells[^>]*( size="\d+")', content)
    for file in path.parent.glob(f"{glob.escape(path.stem)}_*.xml"):
        if size and re.search(b"<mesh_function[^>]*" + size[1], file.read_bytes()):
            shutil.copy(file, scratch / f"mesh{file.name.removeprefix(path.stem)}")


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


def _plain_med(content: bytes) -> Iterator[bytes]:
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
    yield buffer.getvalue()


# From the content of a file to that of one or more plain ones.
PIECES = {
    "abaqus": abaqus.parts,
    "med": _plain_med,
    "nastran": nastran.plain,
    "vtu": _vtu_pieces,
}
