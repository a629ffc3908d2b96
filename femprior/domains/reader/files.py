"""Run meshio's readers so that they cannot hang, print or exit, and explain errors."""

import re
from codecs import BOM_UTF8
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from urllib.parse import unquote

import meshio
import numpy as np

from femprior.domains.reader import gmsh, private_meshio, repairs
from femprior.domains.reader.contents import Contents, from_meshio
from femprior.domains.reader.limits import MAX_BYTES, require_within
from femprior.errors import InputError

EXPORT = "Export the mesh again, as gmsh .msh (version 4.1 or 2.2) or as .vtu."
# meshio's name for each format that is read safely, and its extensions.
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
    "dolfin": ".xml",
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
GEOMETRY = ".geo .step .stp .iges .igs .brep .dxf .dwg .svg .poly .wkt"
# How a file starts if it is not a mesh that meshio can read, and what it is instead.
SIGNATURES = {
    rb"\s*\Z": f"empty. {EXPORT}",
    rb"version https://git-lfs": (
        "a Git LFS pointer, not a mesh. Fetch it with `git lfs pull`."
    ),
    rb"\s*(?i:<!doctype html|<html)": "a web page, not a mesh. Download the raw file.",
    rb"MFEM ": f"in MFEM's own format, which is not supported. {EXPORT}",
}

_one_reader = Lock()  # netCDF is not safe in threads


def load(path: Path) -> Contents:
    """What a mesh file holds."""
    try:
        content = _content(path)
        kind = _format(path, content)
        with _one_reader, np.errstate(all="ignore"), TemporaryDirectory() as scratch:
            pieces = repairs.mended(kind, content, path, Path(scratch))
            contents = from_meshio([_read(kind, piece) for piece in pieces])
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
    content = path.read_bytes().removeprefix(BOM_UTF8)
    if b"\n" not in content and content.isascii():
        content = content.replace(b"\r", b"\n")
    for signature, fault in SIGNATURES.items():
        if re.match(signature, content):
            raise InputError(f"The file is {fault}")
    return content


def _format(path: Path, content: bytes) -> str:
    """The file's key in `FORMATS`, or "ansys"."""
    suffix = path.suffix.lower()
    if suffix in GEOMETRY.split():
        raise InputError(
            f"The format {suffix} is not supported: it holds a geometry, not a mesh. "
            "Mesh it first, as with `gmsh -2 FILE -o mesh.msh` (-3 for a solid)."
        )
    if suffix == ".msh" and re.match(rb"\s*\d", content):
        fault = "The file is in FreeFEM's own .msh format, which is not supported."
        raise InputError(f"{fault} Save it as .mesh.")
    if suffix == ".msh" and re.match(rb"\s*\(", content):
        return "ansys"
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
    mesh = private_meshio.read("medit" if kind == "meshb" else kind, str(path))
    if kind == "gmsh":
        with path.open("rb") as file:
            gmsh.add_hidden(mesh, file)
    if kind == "vtk":  # it writes a blank in a name as %20
        mesh.point_data = {unquote(key): row for key, row in mesh.point_data.items()}
        mesh.cell_data = {unquote(key): row for key, row in mesh.cell_data.items()}
    return mesh
