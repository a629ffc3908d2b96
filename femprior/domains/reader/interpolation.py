"""Interpolate from a file's nodes to the simplices: curved shapes, and point data."""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import PolynomialWarp
from femprior.domains.mesh import Mesh
from femprior.domains.reader.cells import Block, Element, equal_columns
from femprior.domains.reader.nodes import Nodes
from femprior.domains.reader.split import Triangulation
from femprior.domains.simplex import barycentric, exponents, lattice
from femprior.domains.topology import distinct_columns

# A warp with a smaller Jacobian slows the solver down more than curving all cells does.
MIN_JACOBIAN = 0.2


@dataclass(frozen=True, eq=False)
class Interpolation:
    """Linear interpolation on each simplex, plus a nonlinear part from its cell.

    Each part has its element, or None where the linear part will do. The mask `active`
    (simplices, 1, b) says at which points of the lattice the nonlinear part counts.
    """

    parts: list[Triangulation]
    elements: list[Element | None]
    active: Array | bool = True

    @property
    def degree(self) -> int:
        return max(element.degree if element else 1 for element in self.elements)

    def __call__(self, values: Array) -> Array:
        """From values (k, nodes) to those (simplices, k, b) on each lattice."""
        linear = self._term(values, nonlinear=False)
        return linear if self.degree == 1 else linear + self.nonlinear(values)

    def nonlinear(self, values: Array) -> Array:
        """The nonlinear part alone. For coordinates, it is the warp's displacement."""
        return self._term(values, nonlinear=True) * self.active

    def _term(self, values: Array, nonlinear: bool) -> Array:
        points = barycentric(lattice(self.parts[0].block.shape.dimension, self.degree))
        tables = []
        for part, element in zip(self.parts, self.elements, strict=True):
            shape = (len(part.cells), len(values), points.shape[1])
            table = np.zeros(shape, values.dtype)
            tables.append(table)
            if nonlinear and not element:
                continue
            # Each possible vertex of a simplex, as weights of the cell's corners.
            size = part.block.shape.size
            vertices = np.hstack([np.eye(size), np.full((size, 1), 1 / size)])
            for local, members in equal_columns(part.local):
                weights = linear = vertices[:, local] @ points
                if nonlinear and element:
                    weights = element.shape_functions(element.shape.corners @ linear)
                    weights[:size] -= linear
                nodes = part.block.nodes[: len(weights), part.cells[members]]
                table[members] = (values.take(nodes.T, axis=1) @ weights).swapaxes(0, 1)
        return np.concatenate(tables)


def needed_elements(
    blocks: list[Block], nodes: Nodes, merged: Array, has_data: bool
) -> list[Element | None]:
    """The element of each block, or None for all if straight simplices will do.

    These fill the same domain unless an edge is curved or a boundary face is twisted.
    Data at nodes between the corners need the elements in any case.
    """
    elements = [
        None if block.shape.name == "polygon" else Element(block, nodes.flat)
        for block in blocks
    ]
    for block, element in zip(blocks, elements, strict=True):
        if element and not block.is_linear:
            straight = element.linear_weights.T @ nodes.flat[:, block.corners]
            offset = np.abs(nodes.flat[:, block.nodes] - straight).max()
            if has_data or offset > _tolerance(nodes):
                return elements
    if _has_twisted_boundary(blocks, nodes, merged):
        return elements
    return [None] * len(blocks)


def _tolerance(nodes: Nodes) -> float:
    """The displacement that is mere rounding.

    Whatever its type of number, a file is taken to have from 6 to 11 digits.
    """
    return float(np.clip(nodes.rounding, 1e-11, 1e-6))


def _has_twisted_boundary(blocks: list[Block], nodes: Nodes, merged: Array) -> bool:
    """Whether a four-sided face that only one cell has is not planar."""
    twisted = [np.empty((4, 0), np.int32)]
    for block in blocks:
        for local in block.shape.faces:
            if len(local) != 4:
                continue
            face = block.corners[list(local)]
            a, b, c, d = nodes.flat.take(face, axis=1).swapaxes(0, 1)
            # The distance between the diagonals is |(b − a) · normal| / |normal|.
            normal = np.cross(c - a, d - b, axis=0)
            limit = 4 * _tolerance(nodes) * np.linalg.norm(normal, axis=0)
            skew = np.abs(((b - a) * normal).sum(axis=0)) > limit
            twisted.append(merged[face[:, skew]])
    faces = np.sort(np.hstack(twisted), axis=0)
    return bool((np.bincount(distinct_columns(faces)[1]) == 1).any())


def curve(
    mesh: Mesh, interpolation: Interpolation, nodes: Nodes
) -> tuple[Mesh, Interpolation]:
    """The mesh warped onto the file's cells, and the interpolation that matches it.

    Curved cells cost more to solve on. So if only twisted faces call for them, the
    inner edges stay straight, unless that would squeeze a cell.
    """
    if interpolation.degree == 1:
        return mesh, interpolation
    if all(part.block.is_linear for part in interpolation.parts):
        outer = replace(interpolation, active=_on_boundary_edges(mesh))
        warp = _warp(mesh, outer, nodes)
        if warp is None or warp.least_jacobian[0] > MIN_JACOBIAN:
            return replace(mesh, warp=warp), outer
    return replace(mesh, warp=_warp(mesh, interpolation, nodes)), interpolation


def _warp(
    mesh: Mesh, interpolation: Interpolation, nodes: Nodes
) -> PolynomialWarp | None:
    displacements = interpolation.nonlinear(nodes.flat)
    moved = np.abs(displacements).max(axis=1, keepdims=True) > _tolerance(nodes)
    displacements *= moved
    curved = moved.any(axis=(1, 2))
    if not curved.any():
        return None
    corners = mesh.points[:, mesh.cells[:, curved]]
    return PolynomialWarp(curved, corners, displacements[curved], interpolation.degree)


def _on_boundary_edges(mesh: Mesh) -> Array:
    """Which points (tetrahedra, 1, b) of the quadratic lattice lie on such an edge."""
    # Each point is the middle of two vertices, which one integer can name.
    count = np.int64(mesh.points.shape[1])
    ends = np.array([np.repeat(range(4), alpha) for alpha in exponents(3, 2).T]).T
    edges = mesh.cells[ends[0]] * count + mesh.cells[ends[1]]
    facets = mesh.topology.facets[:, mesh.topology.boundary_facets()]
    return np.isin(edges.T, facets[[0, 0, 1]] * count + facets[[1, 2, 2]])[:, None]
