"""A domain that is known only through its mesh."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from femprior.arrays import Array
from femprior.domains.domain import Data, Domain
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh, barycentric


class Meshed(Domain):
    """The union of the cells of a mesh."""

    def __init__(
        self, mesh: Mesh, data: Mapping[str, Data] | None = None, origin: dict[str, Any] | None = None
    ) -> None:
        self.mesh, self.names = mesh, (None,) * mesh.dimension
        self._data, self._origin = data or {}, origin or {}

    @cached_property
    def bounds(self) -> Array:
        theta = self.mesh.vertices
        return np.array([theta.min(axis=1), theta.max(axis=1)])

    @property
    def data(self) -> Mapping[str, Data]:
        return self._data

    @property
    def pieces(self) -> int:
        return int(self._piece_of_cell.max()) + 1

    def contains(self, theta: Array) -> Array:
        return locate(self.mesh, theta)[0] >= 0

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

    def _moments(self) -> tuple[float, Array, Array]:
        mesh, p = self.mesh, self.dimension
        # On a simplex with vertices vᵢ and their sum s, ∫ x xᵀ = volume · (Σ vᵢvᵢᵀ + s sᵀ)/((p + 1)(p + 2)).
        points = np.vstack([np.ones(mesh.points.shape[1]), mesh.points])
        weights = np.where(mesh.curved, 0, self._volumes) / ((p + 1) * (p + 2))
        sums = sum(points.take(row, axis=1) for row in mesh.cells)
        shares = sum(np.bincount(row, weights, points.shape[1]) for row in mesh.cells)
        total = (points * shares) @ points.T + (sums * weights) @ sums.T
        mean = total[0, 1:] / total[0, 0]
        covariance = (total[1:, 1:] / total[0, 0] - np.outer(mean, mean)) * np.outer(mesh.scale, mesh.scale)
        return float(total[0, 0] * mesh.scale.prod()), mesh.origin + mesh.scale * mean, covariance

    def _mesh(self) -> Mesh:
        return self.mesh

    def _spread(self, unit: Array) -> Array:
        mesh, total = self.mesh, self._volumes.cumsum()
        cells = total.searchsorted(unit[0] * total[-1])
        starts = np.unique(self._piece_of_cell, return_index=True)[1]
        reached = np.unique(self._piece_of_cell[cells], return_index=True)
        missed = np.delete(starts, reached[0])
        spare = np.delete(np.arange(len(cells)), reached[1])[::-1][: len(missed)]
        cells[spare] = missed[: len(spare)]
        weights = barycentric(np.diff(np.sort(unit[1:], axis=0), axis=0, prepend=0))
        return mesh.place(np.einsum("amk,km->am", mesh.corners(cells), weights), mesh.roots[cells])


def components(count: int, first: Array, second: Array) -> Array:
    """The connected component of each of `count` things, given the pairs that are joined."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]
