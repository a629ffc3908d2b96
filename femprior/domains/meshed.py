"""A domain that is known only through its mesh."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import basix
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from femprior.arrays import Array
from femprior.domains.curved import PolynomialWarp, batches
from femprior.domains.domain import Data, Domain
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh, barycentric, opposite_vertices
from femprior.domains.polynomial import lattice

OUTLINE_POINTS = {1: 1, 2: 64, 3: 16}  # along an edge of a curved cell, to find how far it reaches


class Meshed(Domain):
    """The union of the cells of a mesh."""

    def __init__(
        self, mesh: Mesh, data: Mapping[str, Data] | None = None, origin: dict[str, Any] | None = None
    ) -> None:
        self.mesh, self.names = mesh, (None,) * mesh.dimension
        self._data, self._origin = data or {}, origin or {}

    @cached_property
    def bounds(self) -> Array:
        mesh = self.mesh
        low, high = mesh.vertices.min(axis=1), mesh.vertices.max(axis=1)
        if isinstance(mesh.warp, PolynomialWarp):
            hulls = mesh.origin + mesh.scale * mesh.warp.hulls.swapaxes(1, 2)
            slack = 1e-5 * (high - low)
            beyond = ((hulls[0] < low - slack) | (hulls[1] > high + slack)).any(axis=1)
            points = lattice(self.dimension, OUTLINE_POINTS[self.dimension])
            for cells in batches(np.flatnonzero(mesh.curved)[beyond], points.shape[1]):
                theta = mesh.at(points, cells)
                low, high = np.minimum(low, theta.min(axis=(1, 2))), np.maximum(high, theta.max(axis=(1, 2)))
        return np.array([low, high])

    @property
    def data(self) -> Mapping[str, Data]:
        return self._data

    @property
    def pieces(self) -> int:
        return int(self._piece_of_cell.max()) + 1

    def contains(self, theta: Array) -> Array:
        return cell_of(self.mesh, theta) >= 0

    def info(self) -> dict[str, Any]:
        return super().info() | self._origin

    @cached_property
    def _piece_of_cell(self) -> Array:
        """Cells belong together if they share a facet: a prior cannot pass through a mere corner."""
        facets, size = self.mesh.topology.t2f, self.mesh.size
        cells = np.broadcast_to(np.arange(size, dtype=np.int32), facets.shape).ravel()
        owner = np.empty(facets.max() + 1, np.int32)
        owner[facets.ravel()] = cells
        return components(size, cells, owner[facets.ravel()])

    @cached_property
    def _volumes(self) -> Array:
        return self.mesh.flat_volumes()

    @cached_property
    def _shares(self) -> tuple[Array, Array]:
        """The fraction of the flat mesh up to each cell, and the largest cell of each piece."""
        largest = np.zeros(self.pieces)
        np.maximum.at(largest, self._piece_of_cell, self._volumes)
        candidates = np.flatnonzero(self._volumes == largest[self._piece_of_cell])
        cells, total = np.empty(self.pieces, int), self._volumes.cumsum()
        cells[self._piece_of_cell[candidates]] = candidates
        return total / total[-1], cells

    def _moments(self) -> tuple[float, Array, Array]:
        mesh, p = self.mesh, self.dimension
        # On a simplex with vertices vᵢ and their sum s, ∫ x xᵀ = volume · (Σ vᵢvᵢᵀ + s sᵀ)/((p + 1)(p + 2)).
        points = np.vstack([np.ones(mesh.points.shape[1]), mesh.points])
        weights = np.where(mesh.curved, 0, self._volumes) / ((p + 1) * (p + 2))
        sums = points.take(mesh.cells, axis=1).sum(axis=1)
        shares = sum(np.bincount(row, weights, points.shape[1]) for row in mesh.cells)
        total = (points * shares) @ points.T + (sums * weights) @ sums.T
        if isinstance(mesh.warp, PolynomialWarp):
            total += _curved_moments(mesh, mesh.warp.shift.degree)
        mean = total[0, 1:] / total[0, 0]
        covariance = (total[1:, 1:] / total[0, 0] - np.outer(mean, mean)) * np.outer(mesh.scale, mesh.scale)
        return float(total[0, 0] * mesh.scale.prod()), mesh.origin + mesh.scale * mean, covariance

    def _mesh(self) -> Mesh:
        return self.mesh

    def _spread(self, unit: Array) -> Array:
        mesh, (fractions, largest) = self.mesh, self._shares
        cells = fractions.searchsorted(unit[0])
        reached = np.unique(self._piece_of_cell[cells], return_index=True)
        missed = np.delete(largest, reached[0])
        spare = np.delete(np.arange(len(cells)), reached[1])[::-1][: len(missed)]
        cells[spare] = missed[: len(spare)]
        weights = barycentric(np.diff(np.sort(unit[1:], axis=0), axis=0, prepend=0))
        return mesh.place(np.einsum("amk,km->am", mesh.corners(cells), weights), mesh.roots[cells])


def _curved_moments(mesh: Mesh, degree: int) -> Array:
    """∫ x xᵀ over the curved cells, for x = (1, warped flat coordinates). The measure is exact."""
    p = mesh.dimension
    unit = replace(mesh, origin=np.zeros(p), scale=np.ones(p))
    cell = (basix.CellType.interval, basix.CellType.triangle, basix.CellType.tetrahedron)[p - 1]
    points, weights = map(np.asarray, basix.make_quadrature(cell, p * (degree - 1) + 2))
    total = np.zeros((p + 1, p + 1))
    for cells in batches(np.flatnonzero(mesh.curved), len(points)):
        theta, _, volume = unit.chart(points.T, cells)
        x = np.vstack([np.ones(volume.size), theta.reshape(p, -1)])
        total += (x * (weights[:, None] * volume).ravel()) @ x.T
    return total


def outer_facets(mesh: Mesh) -> tuple[Array, Array]:
    """The cell (f,) of each boundary facet, and its vertices (p + 1, f), the one off the facet first."""
    local, cells = mesh.topology.outer.nonzero()
    order = np.column_stack([opposite_vertices(mesh), mesh.topology.refdom.facets])
    return cells, mesh.cells[order[local].T, cells]


def components(count: int, first: Array, second: Array) -> Array:
    """The connected component of each of `count` things, given the pairs that are joined."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]
