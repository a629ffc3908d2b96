"""What a mesh holds: its cells by kind, its groups and its data."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import meshio
import numpy as np
import skfem

from femprior.arrays import Array
from femprior.domains.reader.cells import SHAPES, Block, polygon_shape
from femprior.errors import InputError

ALIASES = {
    "curve": "line",
    "quadrilateral": "quad",
    "tetrahedron": "tetra",
    "pixel": "quad",
    "voxel": "hexahedron",
}
NODE_ORDERS = {"pixel": [0, 1, 3, 2], "voxel": [0, 1, 3, 2, 4, 5, 7, 6], "triangle7": [0, 1, 2, 3, 4, 5]}
# Integer cell data that number the groups, by preference. Names with a colon are never offered as data.
GROUP_TAGS = r"gmsh:physical|\w+:(ref|index|material|zone|group_ids)|cell_tags|CellEntityIds|mat_id|material"
NOT_DATA = r".*:.*|facet_normals|cell_tags|point_tags"


@dataclass(frozen=True)
class Contents:
    """Cells are numbered through the file, whatever their kind."""

    points: Array  # (nodes, axes)
    tables: list[tuple[str, Array]]  # the type, and the nodes (cells, nodes) of each run of cells
    dimensions: Array  # (cells,)
    groups: dict[str, Array]  # the cells of each group
    aliases: dict[str, str]  # the name of each numbered group that has one
    point_data: dict[str, Array]
    cell_data: dict[str, Array]

    def chosen(self, group: str | int | None) -> Array:
        """Whether each cell belongs to Θ: those of the group, or of the file, that have the top dimension."""
        dimensions = self.dimensions
        if group is not None:
            name = str(group) if str(group) in self.groups else self.aliases.get(str(group))
            if name is None:
                known = ", ".join(map(repr, list(self.groups)[:40]))
                remedy = f"Choose one of {known}" if known else "It has no groups at all: leave the group out"
                raise InputError(f"The mesh has no group {group!r}. {remedy}.")
            dimensions = np.zeros_like(dimensions)
            dimensions[self.groups[name]] = self.dimensions[self.groups[name]]
        if not dimensions.any():
            raise InputError(
                f"The {'mesh' if group is None else f'group {group!r}'} has no cells, at most points. "
                "Export a mesh of lines, of a flat surface or of a solid."
            )
        return dimensions == dimensions.max()

    def blocks(self, chosen: Array) -> list[Block]:
        """The chosen cells, one block for each kind."""
        kinds, start = defaultdict(list), 0
        for name, nodes in self.tables:
            rows = np.flatnonzero(chosen[start : start + len(nodes)])
            if rows.size:
                nodes = _checked(name, nodes, len(self.points))
                kinds[name, nodes.shape[1]].append(
                    (nodes if len(rows) == len(nodes) else nodes[rows], start + rows)
                )
            start += len(nodes)
        return [
            _block(name, *map(np.concatenate, zip(*runs, strict=True))) for (name, _), runs in kinds.items()
        ]


def _checked(name: str, nodes: Array, count: int) -> Array:
    if name.startswith("polyhedron"):
        raise InputError("General polyhedra are not supported. Export the mesh as tetrahedra.")
    if (
        nodes.ndim != 2
        or not nodes.size
        or nodes.dtype.kind not in "iuf"
        or (nodes.dtype.kind == "f" and (nodes % 1).any())
    ):
        raise InputError(f"The {name} cells are not rows of whole node numbers. Give an integer array.")
    if nodes.min() < 0 or nodes.max() >= count:
        index = nodes.min() if nodes.min() < 0 else nodes.max()
        raise InputError(
            f"A node index is out of range: a cell refers to node {index}, and the nodes run from 0 to "
            f"{count - 1}. Export the mesh again with plain indices, and check whether they start at 0 or 1."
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
            f"Cells of type {name} with {len(nodes)} nodes are not supported, or the file is truncated. "
            "Export the mesh again as triangles or tetrahedra."
        )
    return Block(shape, nodes, numbers)


def from_meshio(pieces: Sequence[meshio.Mesh]) -> Contents:
    """The pieces of a file, side by side."""
    pieces = [piece for piece in pieces if piece.cells] or [meshio.Mesh(np.empty((0, 3)), [])]
    tables, groups = [], defaultdict(list)
    aliases: dict[str, str] = {}
    nodes = cells = 0
    for piece in pieces:
        tables += [(block.type, block.data + nodes if nodes else block.data) for block in piece.cells]
        for name, number, members in _groups(piece):
            groups[name].append(cells + members)
            aliases |= {number: name} if number else {}
        nodes, cells = nodes + len(piece.points), cells + sum(map(len, piece.cells))
    return Contents(
        np.concatenate([piece.points for piece in pieces]),
        tables,
        np.concatenate([_dimensions(piece) for piece in pieces]),
        {name: np.concatenate(members) for name, members in groups.items()},
        aliases,
        _data([{name: [values] for name, values in piece.point_data.items()} for piece in pieces], nodes),
        _data([piece.cell_data for piece in pieces], cells),
    )


def _dimensions(mesh: meshio.Mesh) -> Array:
    return np.array([block.dim for block in mesh.cells], np.int8).repeat([len(block) for block in mesh.cells])


def _data(pieces: list[dict[str, list]], count: int) -> dict[str, Array]:
    """The numeric arrays that every piece has in full."""
    data = {}
    for name in pieces[0]:
        arrays = [np.asarray(array) for piece in pieces for array in piece.get(name, [])]
        usable = all(array.ndim and array.dtype.kind in "biufc" for array in arrays)
        whole = usable and sum(map(len, arrays)) == count and len({array.shape[1:] for array in arrays}) == 1
        if whole and not re.fullmatch(NOT_DATA, name) and any(array.size for array in arrays):
            data[name] = np.concatenate(arrays)
    return data


def _groups(mesh: meshio.Mesh) -> list[tuple[str, str, Array]]:
    """The name, the number and the cells of each group, those of the highest dimension last."""
    dimensions = _dimensions(mesh)
    names = {tuple(np.ravel(value)[:2].tolist()): [name] for name, value in mesh.field_data.items()}
    families = getattr(mesh, "cell_tags", {})  # MED's names for each tag
    groups = []
    for key, members in (_tagged(mesh, dimensions) | _sets(mesh)).items():
        if isinstance(key, str):
            groups.append((key, "", members))
        elif (labels := names.get(key, families.get(key[0]))) or key[1] == dimensions.max():
            groups += [(label, str(key[0]), members) for label in labels or [str(key[0])]]
    return sorted((group for group in groups if group[2].size), key=lambda group: dimensions[group[2][0]])


def _sets(mesh: meshio.Mesh) -> dict[Any, Array]:
    """The cells of each set, which is known by a name or by (tag, dimension)."""
    starts, sets = np.cumsum([0, *map(len, mesh.cells)]), {}
    for key, parts in mesh.cell_sets.items():
        with suppress(IndexError, TypeError, ValueError):  # meshio garbles some sets
            rows = [
                np.arange(starts[block], starts[block + 1])[np.asarray(part, int).ravel()]
                for block, part in enumerate(parts)
                if part is not None and not str(key).startswith("gmsh:")
            ]
            sets[key] = np.concatenate(rows)
    for key, marks in mesh.cell_data.items():
        if key.startswith("skfem:s:"):
            sets[key.removeprefix("skfem:s:")] = np.flatnonzero(np.concatenate(marks))
    return sets


def _tagged(mesh: meshio.Mesh, dimensions: Array) -> dict[Any, Array]:
    """The cells with each (tag, dimension)."""
    parts: list = next((parts for key, parts in mesh.cell_data.items() if re.fullmatch(GROUP_TAGS, key)), [])
    tags = np.concatenate([np.empty(0, int), *map(np.ravel, parts)])
    if tags.shape != dimensions.shape or tags.dtype.kind not in "iuf" or not tags.any():
        return {}
    if not np.isfinite(tags).all() or (tags % 1).any():
        return {}
    keys = 4 * tags.astype(np.int64) + dimensions
    order = keys.argsort(kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return {divmod(int(keys[run[0]]), 4): run for run in runs}


def from_skfem(mesh: skfem.Mesh) -> Contents:
    """Subdomains become groups."""
    reference = mesh.elem.refdom.p
    shape = next(shape for shape in SHAPES.values() if shape.corners.shape == reference.shape)
    nodes = mesh.t if len(mesh.elem.doflocs) == mesh.elem.nodal_dofs * shape.size else mesh.dofs.element_dofs
    corners = [np.abs(reference.T - corner).sum(axis=1).argmin() for corner in shape.corners.T]
    nodes = nodes[[*corners, *range(shape.size, len(nodes))]]
    dimensions = np.full(nodes.shape[1], shape.dimension, np.int8)
    return Contents(mesh.p.T, [(shape.name, nodes.T)], dimensions, dict(mesh.subdomains or {}), {}, {}, {})
