"""What a mesh holds: its cells by kind, its groups and its data."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import meshio
import numpy as np
import skfem

from femprior.arrays import Array
from femprior.domains.reader.cells import SHAPES, Block, polygon_shape
from femprior.domains.reader.groups import cell_dimensions, groups_of
from femprior.errors import InputError

# Other names of the `SHAPES`.
ALIASES = {
    "curve": "line",
    "quadrilateral": "quad",
    "tetrahedron": "tetra",
    "pixel": "quad",
    "voxel": "hexahedron",
}
# The nodes to take from the cells that do not follow VTK's usual order.
NODE_ORDERS = {
    "pixel": [0, 1, 3, 2],
    "voxel": [0, 1, 3, 2, 4, 5, 7, 6],
    "triangle7": [0, 1, 2, 3, 4, 5],
}
# The arrays that are a format's own bookkeeping.
NOT_DATA = r".*:.*|facet_normals|cell_tags|point_tags"
HIDDEN = 0b101000  # VTK's marks of a cell that is blanked, or replaced by finer ones


@dataclass(frozen=True)
class Contents:
    """A mesh as it was read. Cells are numbered through the file, of whatever kind."""

    points: Array  # (nodes, axes)
    tables: list[tuple[str, Array]]  # each run of cells: its type and (cells, nodes)
    dimensions: Array  # (cells,)
    groups: dict[str, Array]  # the cells of each group
    aliases: dict[str, str]  # the name of each numbered group that has one
    point_data: dict[str, Array]
    cell_data: dict[str, Array]

    def chosen(self, group: str | int | None) -> Array:
        """The mask of the cells of the top dimension, in the group or in the file."""
        dimensions = self.dimensions
        if "vtkGhostType" in self.cell_data:
            ghosts = self.cell_data["vtkGhostType"].ravel().astype(int)
            dimensions = dimensions * (ghosts & HIDDEN == 0)
        if group is not None:
            name = str(group)
            name = name if name in self.groups else self.aliases.get(name, name)
            if name not in self.groups:
                known = ", ".join(map(repr, list(self.groups)[:40]))
                remedy = f"Choose one of {known}"
                if not known:
                    remedy = "It has no groups at all: leave the group out"
                raise InputError(f"The mesh has no group {group!r}. {remedy}.")
            in_group = np.isin(np.arange(len(dimensions)), self.groups[name])
            dimensions = dimensions * in_group
        if not dimensions.any():
            what = "mesh" if group is None else f"group {group!r}"
            raise InputError(
                f"The {what} has no cells, at most points. "
                "Export a mesh of lines, of a flat surface or of a solid."
            )
        return dimensions == dimensions.max()

    def blocks(self, chosen: Array) -> list[Block]:
        """The chosen cells, one block for each kind."""
        runs = defaultdict(list)
        start = 0
        for name, nodes in self.tables:
            rows = np.flatnonzero(chosen[start : start + len(nodes)])
            if rows.size:
                nodes = _checked(name, nodes, len(self.points))
                runs[name, nodes.shape[1]].append((nodes.take(rows, 0), start + rows))
            start += len(nodes)
        return [
            _block(name, *map(np.concatenate, zip(*run, strict=True)))
            for (name, _), run in runs.items()
        ]


def _checked(name: str, nodes: Array, count: int) -> Array:
    """A table (cells, nodes), if it holds only numbers of the `count` nodes."""
    if name.startswith("polyhedron"):
        raise InputError(
            "General polyhedra are not supported. Export the mesh as tetrahedra."
        )
    kind = nodes.dtype.kind
    whole = kind in "iu" or (kind == "f" and not (nodes % 1).any())
    if nodes.ndim != 2 or not nodes.size or not whole:
        fault = f"The {name} cells are not rows of whole node numbers."
        raise InputError(f"{fault} Give an integer array.")
    if nodes.min() < 0 or nodes.max() >= count:
        index = nodes.min() if nodes.min() < 0 else nodes.max()
        raise InputError(
            f"A node index is out of range: a cell refers to node {index}, and the "
            f"nodes run from 0 to {count - 1}. Export the mesh again with plain "
            "indices, and check whether they start at 0 or 1."
        )
    return nodes.astype(np.int32, copy=False)


def _block(name: str, nodes: Array, numbers: Array) -> Block:
    nodes = np.ascontiguousarray(nodes.T[NODE_ORDERS.get(name, slice(None))])
    kind = name.lower().removeprefix("vtk_lagrange_").rstrip("0123456789")
    if kind == "polygon" and len(nodes) > 4:
        return Block(polygon_shape(len(nodes)), nodes, numbers)
    if kind == "polygon":
        kind = "quad" if len(nodes) == 4 else "triangle"
    shape = SHAPES.get(ALIASES.get(kind, kind))
    if shape is None or len(nodes) < shape.size:
        raise InputError(
            f"Cells of type {name} with {len(nodes)} nodes are not supported, or the "
            "file is truncated. Export the mesh again as triangles or tetrahedra."
        )
    return Block(shape, nodes, numbers)


def from_meshio(pieces: Sequence[meshio.Mesh]) -> Contents:
    """The pieces of a file, side by side."""
    pieces = [piece for piece in pieces if piece.cells]
    pieces = pieces or [meshio.Mesh(np.empty((0, 3)), [])]
    tables = []
    groups = defaultdict(list)
    aliases = {}
    nodes = cells = 0  # in the earlier pieces
    for piece in pieces:
        for block in piece.cells:
            tables.append((block.type, block.data + nodes if nodes else block.data))
        for name, number, members in groups_of(piece):
            groups[name].append(cells + members)
            if number:
                aliases[number] = name
        nodes += len(piece.points)
        cells += sum(map(len, piece.cells))
    point_data = [
        {name: [values] for name, values in piece.point_data.items()}
        for piece in pieces
    ]
    return Contents(
        np.concatenate([piece.points for piece in pieces]),
        tables,
        np.concatenate([cell_dimensions(piece) for piece in pieces]),
        {name: np.concatenate(members) for name, members in groups.items()},
        aliases,
        _complete_data(point_data, nodes),
        _complete_data([piece.cell_data for piece in pieces], cells),
    )


def _complete_data(pieces: list[dict[str, list]], count: int) -> dict[str, Array]:
    """The numeric arrays that have `count` rows of one shape over all the pieces."""
    data = {}
    for name in pieces[0]:
        arrays = [np.asarray(part) for piece in pieces for part in piece.get(name, [])]
        numeric = all(array.ndim and array.dtype.kind in "biufc" for array in arrays)
        if not numeric or re.fullmatch(NOT_DATA, name):
            continue
        alike = len({array.shape[1:] for array in arrays}) == 1
        complete = sum(map(len, arrays)) == count
        if alike and complete and any(array.size for array in arrays):
            data[name] = np.concatenate(arrays)
    return data


def from_skfem(mesh: skfem.Mesh) -> meshio.Mesh:
    """A scikit-fem mesh. Its subdomains become groups."""
    reference = mesh.elem.refdom.p
    shape = next(s for s in SHAPES.values() if s.corners.shape == reference.shape)
    is_linear = len(mesh.elem.doflocs) == mesh.elem.nodal_dofs * shape.size
    nodes = mesh.t if is_linear else mesh.dofs.element_dofs
    # Bring the corners into VTK's order.
    distances = np.abs(reference[:, :, None] - shape.corners[:, None]).sum(axis=0)
    corners = distances.argmin(axis=0)
    nodes = nodes[[*corners, *range(shape.size, len(nodes))]]
    sets = {name: [cells] for name, cells in (mesh.subdomains or {}).items()}
    return meshio.Mesh(mesh.p.T, [(shape.name, nodes.T)], cell_sets=sets)
