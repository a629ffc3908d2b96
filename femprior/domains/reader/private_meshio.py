"""All that femprior uses of meshio beyond its public interface.

meshio prints its remarks, and its tables lack some types of cell. Both are mended in a
second import of the package, under another name, so that the user's own meshio and the
process's streams are never touched. pyproject.toml pins the version that this fits.
"""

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
    "line": ("BAR", "BEAM", "EDGE", "TRUSS"),
    "triangle": ("TRI", "TRIANGLE", "TRISHELL"),
    "quad": ("QUAD", "SHELL"),
    "tetra": ("TET", "TETRA"),
    "pyramid": ("PYRAMID",),
    "wedge": ("WEDGE",),
    "hexahedron": ("HEX", "HEXAHEDRON"),
}


class _Console:
    """Takes meshio's remarks, and raises if one says that cells are lost."""

    def __init__(self, **options: object) -> None:
        pass

    def print(self, remark: str, **options: object) -> None:
        if re.search(LOSSES, remark):
            raise meshio.ReadError(re.sub(r"\[/?\w+\]|Warning:", "", remark))


def _import_again() -> Any:
    spec = spec_from_file_location("_femprior_meshio", meshio.__file__)
    assert spec is not None and spec.loader is not None
    package = module_from_spec(spec)
    sys.modules[spec.name] = package
    spec.loader.exec_module(package)
    return package


def _add_cell_types(package: Any) -> None:
    for name, dimension, nodes in [
        ("triangle7", 2, 7),
        ("pixel", 2, 4),
        ("voxel", 3, 8),
        ("wedge15", 3, 15),
        ("pyramid13", 3, 13),
    ]:
        package._mesh.topological_dimension[name] = dimension
        package._common.num_nodes_per_cell[name] = nodes
    package._vtk_common.vtk_to_meshio_type[11] = "voxel"
    package.abaqus._abaqus.abaqus_to_meshio_type.update(
        C3D5="pyramid", C3D18="wedge18", C3D27="hexahedron27"
    )
    package.med._med.med_to_meshio_type.update(
        QU9="quad9", P18="wedge18", H27="hexahedron27"
    )
    exodus = package.exodus._exodus.exodus_to_meshio_type
    for shape, names in EXODUS_NAMES.items():
        for name in names:
            exodus.update({f"{name}{nodes}": shape for nodes in ("", *range(2, 28))})
    exodus.update(TRI7="triangle7", TRISHELL7="triangle7", SHELL3="triangle")


_meshio = _import_again()
_meshio._common.Console = _Console
_add_cell_types(_meshio)

# Unlike `meshio.read`, these raise where they fail, and do not exit.
READERS = _meshio._helpers.reader_map | {
    "gmsh": _meshio.gmsh.main.read_buffer,
    "meshb": _meshio.medit._medit.read_binary_buffer,
    "vtk": _meshio.vtk._main.read_buffer,
}


class GmshSections:
    """Reads single sections of a gmsh file, which stands at the start of each.

    The first is $MeshFormat, which the constructor reads.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        version, self.size, self.is_text = _meshio.gmsh.main._read_header(file)
        self.version = "2.2" if version < "4" else "4.0" if version == "4.0" else "4.1"

    def physical_tags(self) -> tuple[dict, ...]:
        """From $Entities, the tags[dimension][entity]."""
        if self.version == "4.0":
            return _meshio.gmsh._gmsh40._read_entities(self.file, self.is_text)
        read = _meshio.gmsh._gmsh41._read_entities
        return read(self.file, self.is_text, self.size)[0]

    def node_tags(self) -> Any:
        """From $Nodes, the number of each node."""
        if self.version == "2.2":
            return _meshio.gmsh._gmsh22._read_nodes(self.file, self.is_text)[1]
        if self.version == "4.0":
            read = _meshio.gmsh._gmsh40._read_nodes
            return read(self.file, self.is_text, self.size)[1]
        # This reader alone subtracts 1 from the tags.
        read = _meshio.gmsh._gmsh41._read_nodes
        return read(self.file, self.is_text, self.size)[1] + 1
