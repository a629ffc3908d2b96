"""Which cell of a mesh holds a point."""

from typing import Protocol, cast
from weakref import WeakKeyDictionary

import numpy as np

from femprior.arrays import Array
from femprior.domains.grid import Grid, Row
from femprior.domains.mesh import Mesh, Warp, invert

SLACK = 16 * np.finfo(float).eps  # the rounding in a point's distance from a facet, at coordinates of size 1


class Invertible(Warp, Protocol):
    def backward(self, unit: Array, slack: float) -> Array:
        """The flat points that `forward` takes to these; outside the flat mesh, or NaN, where none does."""


def invertible(warp: Warp) -> Invertible:
    """Every warp of this package can be undone."""
    return cast(Invertible, warp)


class Finder:
    """A search among straight simplices with corners (p, p + 1, cells), to within a distance `slack`."""

    def __init__(self, corners: Array, slack: float) -> None:
        p = len(corners)
        self.grid = (Row if p == 1 else Grid)(corners.min(axis=1) - slack, corners.max(axis=1) + slack)
        inverse = invert(corners[:, 1:] - corners[:, :1])[0]
        slopes = np.concatenate([inverse.sum(axis=0, keepdims=True), inverse])
        margins = slack * np.abs(slopes).sum(axis=1)  # how far each barycentric weight may fall below 0
        self.table = np.vstack([corners[:, 0], inverse.reshape(p * p, -1), margins]).T.copy()

    def _reference(self, flat: Array, cells: Array) -> tuple[Array, Array]:
        p, rows = len(flat), self.table.take(cells, axis=0).T
        offset = flat - rows[:p]
        return np.einsum("abm,bm->am", rows[p : -p - 1].reshape(p, p, -1), offset), rows[-p - 1 :]

    def __call__(self, flat: Array) -> tuple[Array, Array]:
        def holds(points: Array, cells: Array) -> Array:
            reference, margins = self._reference(flat.take(points, axis=1), cells)
            return (reference >= -margins[1:]).all(axis=0) & (reference.sum(axis=0) <= 1 + margins[0])

        cells = self.grid.search(flat, holds)
        return cells, into_simplex(self._reference(np.where(cells < 0, 0, flat), cells)[0])


def into_simplex(reference: Array) -> Array:
    """Points (p, m), moved into the reference simplex if they lie outside."""
    reference = np.maximum(reference, 0)
    return reference / np.maximum(reference.sum(axis=0), 1)


def rounding(mesh: Mesh) -> float:
    """How far rounding of θ can move a point, in flat coordinates."""
    return float(SLACK * (1 + np.abs(mesh.origin / mesh.scale).max() / 8))


_finders: WeakKeyDictionary[Mesh, Finder] = WeakKeyDictionary()


def locate(mesh: Mesh, theta: Array) -> tuple[Array, Array]:
    """The cell (m,) that holds each point (p, m), or −1, and the point's reference coordinates (p, m)."""
    slack = rounding(mesh)
    if mesh not in _finders:
        _finders[mesh] = Finder(mesh.points.take(mesh.cells, axis=1), slack)
    with np.errstate(all="ignore"):  # points may be huge or NaN
        flat = (theta - mesh.origin[:, None]) / mesh.scale[:, None]
        if mesh.warp is not None:
            flat = invertible(mesh.warp).backward(flat, slack)
        return _finders[mesh](flat)
