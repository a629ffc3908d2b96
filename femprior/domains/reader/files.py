"""Run meshio's readers so that they cannot hang, print or exit, and word their failures."""

import gc
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import meshio
from meshio._helpers import reader_map

from femprior.domains.reader import repairs
from femprior.domains.reader.contents import Contents, from_meshio
from femprior.domains.reader.limits import MAX_BYTES, require_within
from femprior.errors import InputError

EXPORT = "Export the mesh again, as gmsh .msh (version 4.1 or 2.2) or as .vtu."
GEOMETRY = {".geo", ".step", ".stp", ".iges", ".igs", ".brep", ".dxf", ".dwg", ".svg", ".poly", ".wkt"}
SIGNATURES = {
    rb"\s*\Z": "The file is empty. " + EXPORT,
    rb"version https://git-lfs": "The file is a Git LFS pointer, not a mesh. Fetch it with `git lfs pull`.",
    rb"\s*(?i:<!doctype html|<html)": "The file is a web page, not a mesh. Download the raw file.",
    rb"MFEM ": "The file is in MFEM's own format, which is not supported. " + EXPORT,
}
LOSSES = "not closed by|cannot handle|could not parse"  # after these warnings meshio returns part of a mesh

# The readers that take an open file, and whether it is text. The others do not loop at the end of a file.
STREAMED = dict.fromkeys(["gmsh", "vtk", "ansys", "ply", "mdpa", "meshb"], False) | dict.fromkeys(
    ["abaqus", "avsucd", "medit", "nastran", "netgen", "obj", "off", "permas", "su2", "tecplot"], True
)
READERS = reader_map | {
    "abaqus": repairs.read_abaqus,
    "gmsh": repairs.read_gmsh,
    "meshb": meshio.medit._medit.read_binary_buffer,
    "vtk": meshio.vtk._main.read_buffer,
}

_console = Lock()  # redirection is global, so two threads must not interleave theirs


class _Finite(io.FileIO):
    """A file that raises when it is read again and again at its end, as meshio's loops would for ever."""

    patience = 1000

    def readinto(self, buffer):  # type: ignore[no-untyped-def]
        count = super().readinto(buffer)
        self.patience = _Finite.patience if count else self.patience - 1
        if self.patience < 0:
            raise EOFError("it ends too early")
        return count


def load(path: Path) -> Contents:
    """What a mesh file holds."""
    try:
        content = _content(path)
        kind = _format(path, content)
        repairs.extend_tables()
        with _silence(), _no_collection(), TemporaryDirectory() as scratch:
            meshes = []
            for piece in repairs.prepare(kind, content, path):
                copy = Path(scratch, path.name.lower())
                if piece is not content:
                    copy.write_bytes(piece)
                meshes.append(_read(kind, path if piece is content else copy))
            contents = from_meshio(meshes)
            repairs.require_whole(kind, content, len(contents.dimensions))
            return contents
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"This format needs {error.name}. Install femprior[hdf]: in the clone, pip install '.[hdf]'."
        ) from None
    except FileNotFoundError as error:
        name = error.filename or re.sub(r".*name = '(.*?)'.*", r"\1", str(error))
        raise InputError(f"Its companion file {name} is missing. Put it beside the mesh.") from None
    except PermissionError:
        raise InputError("The file may not be read. Check its permissions.") from None
    except Exception as error:  # on a damaged file meshio raises anything at all
        detail = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":.")[:160]
        raise InputError(
            f"The file is truncated or damaged, or a variant of its format that meshio cannot read "
            f"({detail}). {EXPORT}"
        ) from error


def _content(path: Path) -> bytes:
    if not path.is_file():
        fault = "It is not a regular file" if path.exists() else "The file does not exist"
        raise InputError(f"{fault}. Give the path of a mesh file.")
    require_within(path.stat().st_size, MAX_BYTES, "bytes")
    content = path.read_bytes()
    for signature, message in SIGNATURES.items():
        if re.match(signature, content):
            raise InputError(message)
    return content


def _format(path: Path, content: bytes) -> str:
    suffix = path.suffix.lower()
    if suffix in GEOMETRY:
        raise InputError(
            f"The format {suffix} is not supported: it holds a geometry, not a mesh. "
            "Mesh it first, as with `gmsh -2 FILE -o mesh.msh` (-3 for a solid)."
        )
    if suffix == ".msh":
        if re.match(rb"\s*\d", content):
            raise InputError(
                "The file is in FreeFEM's own .msh format, which is not supported. Save it as .mesh."
            )
        return "ansys" if re.match(rb"\s*\(", content) else "gmsh"
    if suffix == ".meshb":
        return "meshb"
    if suffix not in meshio.extension_to_filetypes:
        known = " ".join(
            sorted(key for key in meshio.extension_to_filetypes.keys() - GEOMETRY if "gz" not in key)
        )
        raise InputError(f"The format {suffix!r} is not supported. {EXPORT} Known extensions: {known}.")
    return meshio.extension_to_filetypes[suffix][0]


def _read(kind: str, path: Path) -> meshio.Mesh:
    if kind not in STREAMED:
        return READERS[kind](str(path))
    with io.BufferedReader(_Finite(path)) as file:
        return READERS[kind](io.TextIOWrapper(file, "utf-8", "replace") if STREAMED[kind] else file)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Parsing text makes millions of small lists, which the garbage collector would visit again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def _silence() -> Iterator[None]:
    said = io.StringIO()
    with _console, redirect_stdout(said), redirect_stderr(said), warnings.catch_warnings(action="ignore"):
        yield
    for warning in " ".join(said.getvalue().split()).split("Warning: "):
        if re.search(LOSSES, warning):
            raise meshio.ReadError(warning)
