"""Which cell of a mesh holds a point."""

from functools import cached_property
from typing import Protocol, cast
from weakref import WeakKeyDictionary

import numpy as np

from femprior.arrays import Array
from femprior.domains.grid import Grid, Row
from femprior.domains.mesh import Mesh, Warp, barycentric, invert

SLACK = 16 * np.finfo(float).eps  # the rounding in a point's distance from a facet, at coordinates of size 1
FEW_CELLS = 100  # up to which testing them all is quicker than a grid
BATCH = 2**15  # points located at once: their arrays stay in the memory cache


class Invertible(Warp, Protocol):
    def backward(self, unit: Array, slack: float) -> Array:
        """The flat points that `forward` takes to these; outside the flat mesh, or NaN, where none does."""


def invertible(warp: Warp) -> Invertible:
    """Every warp of this package can be undone."""
    return cast(Invertible, warp)


class Charts:
    """The reference coordinates ξ of straight simplices with corners (p, p + 1, cells)."""

    def __init__(self, corners: Array) -> None:
        self.corners, inverse = corners, invert(corners[:, 1:] - corners[:, :1])[0]
        self.table = np.concatenate([corners[None, :, 0], inverse]).transpose(2, 0, 1).copy()

    def __call__(self, flat: Array, cells: Array) -> tuple[Array, Array]:
        """ξ (p, q, m) of points (p, q, m) in the cells (m,), and its derivatives (p, p, m)."""
        rows = self.table.take(cells, axis=0).transpose(1, 2, 0).copy()
        return np.einsum("abm,bqm->aqm", rows[1:], flat - rows[0, :, None]), rows[1:]

    def weights(self, flat: Array, cells: Array) -> Array:
        """The barycentric weights (p + 1, m) of points (p, m)."""
        return barycentric(self(flat[:, None], cells)[0][:, 0])

    def margins(self, distance: float) -> Array:
        """How far each barycentric weight (cells, p + 1) may fall below 0 within a distance of its cell."""
        inverse = self.table[:, 1:].transpose(1, 2, 0)
        slopes = np.concatenate([inverse.sum(axis=0, keepdims=True), inverse])
        return (distance * np.abs(slopes).sum(axis=1)).T.copy()


class Finder:
    """A search among straight simplices with corners (p, p + 1, cells), to within a distance `slack`."""

    def __init__(self, corners: Array, slack: float) -> None:
        self.charts, self.slack = Charts(corners), slack
        self.least = -self.charts.margins(slack)

    @cached_property
    def grid(self) -> Grid | Row:
        corners, slack = self.charts.corners, self.slack
        return (Row if len(corners) == 1 else Grid)(corners.min(axis=1) - slack, corners.max(axis=1) + slack)

    @cached_property
    def planes(self) -> tuple[Array, Array]:
        """Each cell holds the points x with A x ≥ b, for A (p + 1, cells, p) and b (p + 1, cells, 1)."""
        start, inverse = self.charts.table[:, 0], self.charts.table[:, 1:].swapaxes(0, 1)
        slopes = np.concatenate([-inverse.sum(axis=0, keepdims=True), inverse])
        return slopes, ((slopes * start).sum(axis=2) + self.least.T - np.eye(len(slopes), 1))[..., None]

    def _among_all(self, flat: Array) -> Array:
        with np.errstate(all="ignore"):
            held = (self.planes[0] @ flat >= self.planes[1]).all(axis=0)
        return np.where(held.any(axis=0), held.argmax(axis=0), -1)

    def __call__(self, flat: Array) -> Array:
        """The cell (m,) that holds each point (p, m), or −1."""
        if len(flat) > 1 and len(self.least) <= FEW_CELLS:
            parts = np.array_split(flat, 1 + flat.shape[1] * len(self.least) // BATCH, axis=1)
            return np.hstack([self._among_all(part) for part in parts])

        def holds(points: Array, cells: Array) -> Array:
            weights = self.charts.weights(flat.take(points, axis=1), cells)
            return np.asarray((weights >= self.least.take(cells, axis=0).T).all(axis=0))

        return self.grid.search(flat, holds)


def into_simplex(reference: Array) -> Array:
    """Points (p, m), moved into the reference simplex if they lie outside."""
    reference = np.maximum(reference, 0)
    return reference / np.maximum(reference.sum(axis=0), 1)


def rounding(mesh: Mesh) -> float:
    """How far rounding of θ can move a point, in flat coordinates."""
    return float(SLACK * (1 + np.abs(mesh.origin / mesh.scale).max() / 8))


_finders: WeakKeyDictionary[Mesh, Finder] = WeakKeyDictionary()


def _found(mesh: Mesh, theta: Array) -> tuple[Array, Array]:
    """The cell (m,) that holds each point (p, m), or −1, and the flat points."""
    slack = rounding(mesh)
    if mesh not in _finders:
        _finders[mesh] = Finder(mesh.points.take(mesh.cells, axis=1), slack)
    with np.errstate(all="ignore"):  # points may be huge or NaN
        flat = (theta - mesh.origin[:, None]) / mesh.scale[:, None]
        if mesh.warp is not None:
            flat = invertible(mesh.warp).backward(flat, slack)
        return _finders[mesh](flat), flat


def cell_of(mesh: Mesh, theta: Array) -> Array:
    """The cell (m,) that holds each point (p, m), or −1."""
    return _found(mesh, theta)[0]


def locate(mesh: Mesh, theta: Array) -> tuple[Array, Array]:
    """The cell (m,) that holds each point (p, m), or −1, and the point's reference coordinates (p, m)."""
    cells, reference = np.empty(theta.shape[1], int), np.empty(theta.shape)
    for start in range(0, len(cells), BATCH):
        part = slice(start, start + BATCH)
        cells[part], flat = _found(mesh, theta[:, part])
        weights = _finders[mesh].charts.weights(np.where(cells[part] < 0, 0, flat), cells[part])
        reference[:, part] = into_simplex(weights[1:])
    return cells, reference
