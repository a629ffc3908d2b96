"""Run meshio's readers so that they cannot hang, print or exit, and explain errors."""

import gc
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from urllib.parse import unquote

import meshio
import numpy as np

from femprior.domains.reader import abaqus, gmsh, private_meshio, repairs
from femprior.domains.reader.contents import Contents, from_meshio
from femprior.domains.reader.limits import MAX_BYTES, require_within
from femprior.errors import InputError

EXPORT = "Export the mesh again, as gmsh .msh (version 4.1 or 2.2) or as .vtu."
# The key in `READERS` of each format that is read safely, and its extensions.
FORMATS = {
    "gmsh": ".msh",
    "vtu": ".vtu",
    "vtk": ".vtk",
    "abaqus": ".inp",
    "nastran": ".bdf .nas .fem",
    "medit": ".mesh",
    "meshb": ".meshb",
    "netgen": ".vol",
    "su2": ".su2",
    "tetgen": ".node .ele",
    "dolfin-xml": ".xml",
    "avsucd": ".avs",
    "tecplot": ".dat .tec",
    "stl": ".stl",
    "obj": ".obj",
    "off": ".off",
    "ply": ".ply",
    "xdmf": ".xdmf .xmf",
    "med": ".med",
    "exodus": ".exo .e .ex2",
    "h5m": ".h5m",
}
# meshio has readers for these, but they guess the types of cells or skip some.
UNSAFE = {".mdpa": "Kratos", ".cgns": "CGNS", ".dato": "PERMAS", ".post": "PERMAS"}
GEOMETRY = {
    ".geo",
    ".step",
    ".stp",
    ".iges",
    ".igs",
    ".brep",
    ".dxf",
    ".dwg",
    ".svg",
    ".poly",
    ".wkt",
}
# How a file starts if it is not a mesh that meshio can read, and what it is instead.
SIGNATURES = {
    rb"\s*\Z": f"empty. {EXPORT}",
    rb"version https://git-lfs": (
        "a Git LFS pointer, not a mesh. Fetch it with `git lfs pull`."
    ),
    rb"\s*(?i:<!doctype html|<html)": "a web page, not a mesh. Download the raw file.",
    rb"MFEM ": f"in MFEM's own format, which is not supported. {EXPORT}",
}

# The readers that take an open file. The others do not loop at the end of a file.
BINARY = {"gmsh", "vtk", "ansys", "ply", "meshb"}
TEXT = {
    "abaqus",
    "avsucd",
    "medit",
    "nastran",
    "netgen",
    "obj",
    "off",
    "su2",
    "tecplot",
}
READERS = private_meshio.READERS | {"abaqus": abaqus.read, "gmsh": gmsh.read}

_one_reader = Lock()  # netCDF is not safe in threads


class _FiniteFile(io.FileIO):
    """A file that raises if it is read too often at its end: meshio would hang."""

    reads_left = 1000

    def readinto(self, buffer):  # type: ignore[no-untyped-def]
        count = super().readinto(buffer)
        self.reads_left = _FiniteFile.reads_left if count else self.reads_left - 1
        if self.reads_left < 0:
            raise EOFError("it ends too early")
        return count


def load(path: Path) -> Contents:
    """What a mesh file holds."""
    try:
        content = _content(path)
        kind = _format(path, content)
        with (
            _one_reader,
            _no_collection(),
            np.errstate(all="ignore"),
            TemporaryDirectory() as scratch,
        ):
            meshes = []
            for piece in repairs.prepare(kind, content, path):
                source = path
                if piece is not content:
                    source = Path(scratch, path.name.lower())
                    source.write_bytes(piece)
                meshes.append(_read(kind, source))
            contents = from_meshio(meshes)
            repairs.require_whole(kind, content, len(contents.dimensions))
            return contents
    except InputError:
        raise
    except ImportError as error:
        remedy = "Install femprior[hdf]: in the clone, pip install '.[hdf]'."
        raise InputError(f"This format needs {error.name}. {remedy}") from None
    except FileNotFoundError as error:
        name = error.filename or re.sub(r".*name = '(.*?)'.*", r"\1", str(error))
        fault = f"Its companion file {name} is missing."
        raise InputError(f"{fault} Put it beside the mesh.") from None
    except PermissionError:
        raise InputError("The file may not be read. Check its permissions.") from None
    except Exception as error:  # on a damaged file meshio raises anything at all
        detail = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":.")[:160]
        raise InputError(
            "The file is truncated or damaged, or a variant of its format that meshio "
            f"cannot read ({detail}). {EXPORT}"
        ) from error


def _content(path: Path) -> bytes:
    if not path.is_file():
        fault = (
            "It is not a regular file" if path.exists() else "The file does not exist"
        )
        raise InputError(f"{fault}. Give the path of a mesh file.")
    require_within(path.stat().st_size, MAX_BYTES, "bytes")
    content = path.read_bytes()
    for signature, fault in SIGNATURES.items():
        if re.match(signature, content):
            raise InputError(f"The file is {fault}")
    return content


def _format(path: Path, content: bytes) -> str:
    """The key of the file's reader in `READERS`."""
    suffix = path.suffix.lower()
    if suffix in GEOMETRY:
        raise InputError(
            f"The format {suffix} is not supported: it holds a geometry, not a mesh. "
            "Mesh it first, as with `gmsh -2 FILE -o mesh.msh` (-3 for a solid)."
        )
    if suffix == ".msh":
        if re.match(rb"\s*\d", content):
            fault = "The file is in FreeFEM's own .msh format, which is not supported."
            raise InputError(f"{fault} Save it as .mesh.")
        return "ansys" if re.match(rb"\s*\(", content) else "gmsh"
    # An AVS-UCD file starts with five counts.
    if suffix == ".inp" and re.match(rb"(?:#.*\n)*\s*\d+(?:[ \t]+\d+){4}\s", content):
        return "avsucd"
    for kind, suffixes in FORMATS.items():
        if suffix in suffixes.split():
            return kind
    name = f"{suffix} of {UNSAFE[suffix]}" if suffix in UNSAFE else repr(suffix)
    raise InputError(
        f"The format {name} is not supported. {EXPORT} "
        f"Known extensions: {' '.join(FORMATS.values())}."
    )


def _read(kind: str, path: Path) -> meshio.Mesh:
    if kind not in BINARY | TEXT:
        return READERS[kind](str(path))
    with io.BufferedReader(_FiniteFile(path)) as file:
        stream = io.TextIOWrapper(file, "utf-8", "replace") if kind in TEXT else file
        mesh = READERS[kind](stream)
    if kind == "vtk":  # it writes a blank in a name as %20
        mesh.point_data = {unquote(key): row for key, row in mesh.point_data.items()}
        mesh.cell_data = {unquote(key): row for key, row in mesh.cell_data.items()}
    return mesh


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause the garbage collector, which would keep visiting a parser's many lists."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
