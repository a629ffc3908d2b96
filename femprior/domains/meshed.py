"""A domain that is known only through its mesh."""

from collections.abc import Mapping
from functools import cached_property

import basix
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from femprior.arrays import Array, strips
from femprior.domains.curved import PolynomialWarp
from femprior.domains.domain import Data, Domain, Info
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh, opposite_vertices
from femprior.domains.nearest import NearestFacets
from femprior.domains.sampling import cube_to_simplex
from femprior.domains.simplex import barycentric, lattice

# For each dimension, the steps of the lattice on which a curved cell's extent is read.
EXTENT_STEPS = {1: 1, 2: 64, 3: 16}


class Meshed(Domain):
    """The union of the cells of a mesh, with its file's data and entries for `info`."""

    def __init__(
        self,
        mesh: Mesh,
        data: Mapping[str, Data] | None = None,
        info: Info | None = None,
    ) -> None:
        self.mesh = mesh
        self.names = (None,) * mesh.dimension
        self.periodic = np.zeros(mesh.dimension, bool)
        self._data = data or {}
        self._info = info or Info()

    @cached_property
    def bounds(self) -> Array:
        mesh = self.mesh
        low = mesh.vertices.min(axis=1)
        high = mesh.vertices.max(axis=1)
        if isinstance(mesh.warp, PolynomialWarp):
            # Sample the curved cells that may bulge past the box of the vertices.
            boxes = mesh.origin + mesh.scale * mesh.warp.bounding_boxes.swapaxes(1, 2)
            slack = 1e-5 * (high - low)
            bulging = ((boxes[0] < low - slack) | (boxes[1] > high + slack)).any(axis=1)
            points = lattice(self.dimension, EXTENT_STEPS[self.dimension])
            cells = np.flatnonzero(mesh.curved)[bulging]
            for part in strips(len(cells), points.shape[1]):
                theta = mesh.at(points, cells[part])
                low = np.minimum(low, theta.min(axis=(1, 2)))
                high = np.maximum(high, theta.max(axis=(1, 2)))
        return np.array([low, high])

    @property
    def data(self) -> Mapping[str, Data]:
        return self._data

    @property
    def pieces(self) -> int:
        return int(self._piece_of_cell.max()) + 1

    def contains(self, theta: Array) -> Array:
        return cell_of(self.mesh, theta) >= 0

    def info(self) -> Info:
        return super().info() | self._info

    def nearest_boundary(
        self, theta: Array, margin: float = 0.0
    ) -> tuple[Array, Array]:
        return self._nearest(theta, margin)

    @cached_property
    def _nearest(self) -> NearestFacets:
        return NearestFacets(self.mesh)

    @cached_property
    def _piece_of_cell(self) -> Array:
        """Cells are joined by facets only: a prior cannot pass through a corner."""
        return components(self.mesh.size, *self.mesh.topology.neighbours())

    @cached_property
    def _volumes(self) -> Array:
        return self.mesh.flat_volumes()

    def _moments(self) -> tuple[float, Array, Array]:
        # With x = (1, unit coordinates), ∫ x xᵀ holds the moments of order 0, 1 and 2.
        mesh = self.mesh
        p = mesh.dimension
        # The rule is exact on straight cells, and for the measure of curved ones.
        degree = mesh.warp.degree if isinstance(mesh.warp, PolynomialWarp) else 1
        cell = basix.CellType[("interval", "triangle", "tetrahedron")[p - 1]]
        rule = basix.make_quadrature(cell, p * (degree - 1) + 2)
        points, weights = map(np.asarray, rule)
        total = np.zeros((p + 1, p + 1))
        unscaled = mesh.unscaled()
        for cells in strips(mesh.size, len(points)):
            unit, _, determinant = unscaled.chart(points.T, cells)
            x = np.vstack([np.ones(unit[0].size), unit.reshape(p, -1)])
            total += (x * (weights[:, None] * determinant).ravel()) @ x.T
        measure = float(total[0, 0] * mesh.scale.prod())
        mean = total[0, 1:] / total[0, 0]
        covariance = total[1:, 1:] / total[0, 0] - np.outer(mean, mean)
        covariance *= np.outer(mesh.scale, mesh.scale)
        return measure, mesh.origin + mesh.scale * mean, covariance

    def _mesh(self) -> Mesh:
        return self.mesh

    def _from_cube(self, cube: Array) -> Array:
        cumulative = self._volumes.cumsum()
        cells = (cumulative / cumulative[-1]).searchsorted(cube[0])
        # A piece that got no point takes one from those that have more than one.
        reached, firsts = np.unique(self._piece_of_cell[cells], return_index=True)
        if len(reached) < self.pieces:
            by_volume = self._volumes.argsort(kind="stable")
            largest = np.empty(self.pieces, int)  # of each piece, as it is written last
            largest[self._piece_of_cell[by_volume]] = by_volume
            missed = np.delete(largest, reached)
            spare = np.delete(np.arange(len(cells)), firsts)[::-1][: len(missed)]
            cells[spare] = missed[: len(spare)]
        return self.mesh.inside(cells, barycentric(cube_to_simplex(cube[1:])))


def outer_facets(mesh: Mesh) -> tuple[Array, Array]:
    """The cell (f,) of each boundary facet, and that cell's vertices (p + 1, f).

    The vertex opposite the facet comes first.
    """
    local, cells = mesh.topology.outer.nonzero()
    order = np.column_stack([opposite_vertices(mesh), mesh.topology.refdom.facets])
    return cells, mesh.cells[order[local].T, cells]


def components(count: int, first: Array, second: Array) -> Array:
    """The connected component of each of `count` nodes, given the joined pairs."""
    entries = (np.ones(len(first), bool), (first, second))
    graph = coo_array(entries, shape=(count, count))
    return connected_components(graph, directed=False)[1]
