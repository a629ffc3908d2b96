"""Point location: which cell of a mesh holds a point."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from femprior.arrays import Array, strips
from femprior.domains.grid import Grid
from femprior.domains.mesh import Mesh, wrapped
from femprior.domains.simplex import barycentric, into_simplex, invert, spanning_edges


class CellCharts:
    """Straight simplices with corners (p, p + 1, cells), and coordinates in them.

    `find` counts a point within the distance `slack` of a simplex as inside it.
    """

    def __init__(self, corners: Array, slack: float = 0.0) -> None:
        self.corners = corners
        self.slack = slack
        self.inverse = invert(spanning_edges(corners))[0]  # ∂ξ/∂x (p, p, cells)

    def reference(self, flat: Array, cells: Array) -> Array:
        """ξ (p, ..., m) of points (p, ..., m) in the cells (m,)."""
        first = self.corners[:, 0].take(cells, axis=1)
        offsets = flat - np.expand_dims(first, tuple(range(1, flat.ndim - 1)))
        return np.einsum("abm,b...m->a...m", self.inverse.take(cells, axis=2), offsets)

    def weights(self, flat: Array, cells: Array) -> Array:
        """The barycentric coordinates (p + 1, ..., m) of those points."""
        return barycentric(self.reference(flat, cells))

    def project(self, flat: Array, cells: Array) -> Array:
        """Move those of the points (p, m) that are outside their cells into them."""
        weights = self.weights(flat, cells)
        out = np.flatnonzero(weights.min(axis=0) < 0)
        weights = barycentric(into_simplex(weights[1:, out]))
        flat[:, out] = (self.corners[..., cells[out]] * weights).sum(axis=1)
        return flat

    def hold(
        self, flat: Array, cells: Array, slack: float, least: Array | float = 0.0
    ) -> Array:
        """Whether each point (p, m) lies within the distance `slack` of its cell (m,).

        `least` (p + 1, m) replaces 0 as the limit of the barycentric coordinates.
        """
        limits = least - slack * self._slopes.take(cells, axis=1)
        return np.asarray((self.weights(flat, cells) >= limits).all(axis=0))

    @np.errstate(all="ignore")  # points may be huge or NaN
    def find(self, flat: Array) -> Array:
        """The cell (m,) that holds each point (p, m), or −1."""

        def holds(points: Array, cells: Array) -> Array:
            return self.hold(flat.take(points, axis=1), cells, self.slack)

        return self._grid.search(flat, holds)

    @cached_property
    def _slopes(self) -> Array:
        """The 1-norms (p + 1, cells) of the barycentric coordinates' gradients."""
        gradients = np.concatenate([-self.inverse.sum(axis=0)[None], self.inverse])
        return np.abs(gradients).sum(axis=1)

    @cached_property
    def _grid(self) -> Grid:
        low = self.corners.min(axis=1) - self.slack
        high = self.corners.max(axis=1) + self.slack
        return Grid(low, high)


_simplices: WeakKeyDictionary[Mesh, CellCharts] = WeakKeyDictionary()


def simplices_of(mesh: Mesh) -> CellCharts:
    """The flat cells of a mesh. They are kept for as long as the mesh lives."""
    if mesh not in _simplices:
        _simplices[mesh] = CellCharts(mesh.points.take(mesh.cells, axis=1), mesh.slack)
    return _simplices[mesh]


@np.errstate(all="ignore")  # points may be huge or NaN
def flatten(mesh: Mesh, theta: Array) -> Array:
    """The flat coordinates of points (p, m): the inverse of `Mesh.place`."""
    unit = (theta - mesh.origin[:, None]) / mesh.scale[:, None]
    if mesh.periodic:
        periodic = np.isin(range(mesh.dimension), mesh.periodic)
        bounds = np.array([mesh.points.min(axis=1), mesh.points.max(axis=1)])
        unit = wrapped(unit, bounds, periodic)
    return unit if mesh.warp is None else mesh.warp.backward(unit, mesh.slack)


def cell_of(mesh: Mesh, theta: Array) -> Array:
    """The cell (m,) that holds each point (p, m), or −1."""
    return simplices_of(mesh).find(flatten(mesh, theta))


def locate(mesh: Mesh, theta: Array) -> tuple[Array, Array]:
    """The cell (m,) of each point (p, m), or −1, and its reference coordinates."""
    simplices = simplices_of(mesh)
    cells = np.empty(theta.shape[1], int)
    reference = np.empty(theta.shape)
    for part in strips(len(cells)):
        flat = flatten(mesh, theta[:, part])
        cells[part] = simplices.find(flat)
        flat[:, cells[part] < 0] = 0
        reference[:, part] = into_simplex(simplices.reference(flat, cells[part]))
    return cells, reference
