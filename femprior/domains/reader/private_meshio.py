"""All that femprior uses of meshio beyond its public interface.

meshio prints its remarks, hangs on some truncated files, and lacks some types of cell.
That is mended in a second import of the package, under another name, so the user's own
meshio and the process's streams are never touched. pyproject.toml pins its version.
"""

import io
import re
import sys
from importlib.util import module_from_spec, spec_from_file_location
from typing import IO, Any

import meshio

# After these remarks meshio would return only part of a mesh.
LOSSES = (
    r"not closed by|cannot handle|could not parse|before GmfEnd"
    r"|know Gmf(\w+[PQ]\d|Poly\w+) type"
)
# An Exodus type is one of these names, which the number of nodes may follow.
EXODUS_NAMES = {
    "line": "BAR BEAM EDGE TRUSS",
    "triangle": "TRI TRIANGLE TRISHELL",
    "quad": "QUAD SHELL",
    "tetra": "TET TETRA",
    "pyramid": "PYRAMID",
    "wedge": "WEDGE",
    "hexahedron": "HEX HEXAHEDRON",
}


class _FiniteFile(io.FileIO):
    """A file that raises if it is read too often at its end."""

    reads_left = 1000

    def readinto(self, buffer: Any) -> int | None:
        count = super().readinto(buffer)
        self.reads_left = _FiniteFile.reads_left if count else self.reads_left - 1
        if self.reads_left < 0:
            raise EOFError("it ends too early")
        return count


def _open(path: str, mode: str = "r") -> IO:
    file = io.BufferedReader(_FiniteFile(path))
    return file if "b" in mode else io.TextIOWrapper(file, "utf-8-sig", "replace")


def _warn(remark: str, **options: object) -> None:
    if re.search(LOSSES, remark):
        raise meshio.ReadError(remark)


def _mended() -> Any:
    spec = spec_from_file_location("_femprior_meshio", meshio.__file__)
    assert spec is not None and spec.loader is not None
    package = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(package)
    for name, module in sys.modules.copy().items():
        if name.startswith(f"{spec.name}."):
            vars(module).update(open=_open, warn=_warn)

    package._mesh.topological_dimension.update(
        triangle7=2, pixel=2, voxel=3, wedge15=3, pyramid13=3
    )
    package._common.num_nodes_per_cell.update(
        triangle7=7, pixel=4, voxel=8, wedge15=15, pyramid13=13
    )
    package._vtk_common.vtk_to_meshio_type[11] = "voxel"
    package.abaqus._abaqus.abaqus_to_meshio_type.update(
        C3D5="pyramid", C3D18="wedge18", C3D27="hexahedron27"
    )
    package.med._med.med_to_meshio_type.update(
        QU9="quad9", P18="wedge18", H27="hexahedron27"
    )
    package.exodus._exodus.exodus_to_meshio_type.update(
        {
            f"{name}{nodes}": shape
            for shape, names in EXODUS_NAMES.items()
            for name in names.split()
            for nodes in ("", *range(2, 28))
        },
        TRI7="triangle7",
        TRISHELL7="triangle7",
        SHELL3="triangle",
    )
    return package


_meshio = _mended()


def read(kind: str, path: str) -> meshio.Mesh:
    """Run the reader of one format. Unlike `meshio.read`, it raises where it fails."""
    return getattr(_meshio, kind).read(path)


def gmsh_physical_tags(file: IO[bytes], version: str, is_text: bool, size: int) -> Any:
    """From the start of $Entities, the tags[dimension][entity]."""
    if version == "4.0":
        return _meshio.gmsh._gmsh40._read_entities(file, is_text)
    return _meshio.gmsh._gmsh41._read_entities(file, is_text, size)[0]


def gmsh_node_tags(file: IO[bytes], version: str, is_text: bool, size: int) -> Any:
    """From the start of $Nodes, the number of each node."""
    if version < "4":
        return _meshio.gmsh._gmsh22._read_nodes(file, is_text)[1]
    if version == "4.0":
        return _meshio.gmsh._gmsh40._read_nodes(file, is_text, size)[1]
    # This reader alone subtracts 1 from the tags.
    return _meshio.gmsh._gmsh41._read_nodes(file, is_text, size)[1] + 1
