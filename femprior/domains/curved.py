"""The curved cells of a mesh file."""

from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.grid import Grid
from femprior.domains.locate import Charts, Finder, into_simplex
from femprior.domains.mesh import adjugate, barycentric, unmoved
from femprior.domains.polynomial import Piecewise, controls, lattice

MAX_DEGREE = 12  # of the map on a simplex: triangles of order 12, hexahedra of order 6
NEWTON_STEPS = 60  # five are usual; where a corner is flattened each step only halves the error
STALLED = 1e-3  # a step this much shorter than the miss has run into the side of the cell
HULL_MARGIN = 1e-6  # of a cell's size: room for points that rounding put just outside
CHUNK = 2**16  # points of curved cells handled at once


def batches(cells: Array, points: int) -> list[Array]:
    """The cells in groups that are small enough to take so many points in each cell."""
    step = 1 + CHUNK // points
    return [cells[start : start + step] for start in range(0, len(cells), step)]


class PolynomialWarp:
    """x + u(x), where u is a polynomial on each curved root cell and zero on the others.

    `bent` says which roots are curved. For those, `corners` is (p, p + 1, cells) and `shifts` (cells, p, b)
    holds u on the lattice.
    """

    def __init__(self, bent: Array, corners: Array, shifts: Array, degree: int) -> None:
        self.bent, self.slots = bent, bent.cumsum(dtype=np.int32) - 1
        self.shift = Piecewise(Charts(corners), shifts, degree)

    def curved(self, roots: Array) -> Array:
        return self.bent[roots]

    def forward(self, flat: Array, roots: Array) -> tuple[Array, Array]:
        bent = self.bent[roots]
        if bent.all():
            return self._forward(flat, self.slots[roots])
        unit, jacobian = unmoved(flat)
        unit[..., bent], jacobian[..., bent] = self._forward(flat[..., bent], self.slots[roots[bent]])
        return unit, jacobian

    def backward(self, unit: Array, slack: float) -> Array:
        flat = unit.copy()

        def holds(points: Array, slots: Array) -> Array:
            target, floors = unit.take(points, axis=1), self._floors.take(slots, axis=0).T
            found = (self.shift.charts.weights(target, slots) >= floors[0] - 4 * slack * floors[1]).all(
                axis=0
            )
            guess, miss = self._newton(target[:, found], slots[found], slack)
            found[found] = hit = miss <= 4 * slack
            flat[:, points[found]] = guess[:, hit]
            return found

        if len(rest := np.flatnonzero(self._grid.search(unit, holds) < 0)):
            flat[:, rest[self._finder(unit[:, rest]) >= 0]] = np.nan  # a curved cell has moved away from here
        return flat

    def restore(self, unit: Array, roots: Array, slack: float) -> Array:
        """The flat points for images that are known to lie in these root cells."""
        flat, bent = unit.copy(), self.bent[roots]
        flat[:, bent] = self._newton(unit[:, bent], self.slots[roots[bent]], slack)[0]
        return flat

    @cached_property
    def tightest(self) -> tuple[float, Array]:
        """The least Jacobian determinant on a lattice in every curved cell, and the image of its point."""
        p, corners = self.shift.dimension, self.shift.charts.corners
        points, found = barycentric(lattice(p, self.shift.degree + 2)).T, []
        for slots in batches(np.arange(corners.shape[2]), len(points)):
            images, jacobians = self._forward(points @ corners[..., slots], slots)
            stretch = adjugate(jacobians)[1]
            found.append((float(stretch.min()), images.reshape(p, -1)[:, stretch.argmin()].copy()))
        return min(found, key=lambda pair: pair[0])

    @cached_property
    def hulls(self) -> Array:
        """The low and high ends (2, p, cells) of a box around each curved cell."""
        net = self._net()
        low, high = net.min(axis=1), net.max(axis=1)
        return np.array([low - HULL_MARGIN * (high - low), high + HULL_MARGIN * (high - low)])

    def _net(self) -> Array:
        """The Bézier points (p, b, cells), whose convex hull holds each curved cell."""
        p, degree = self.shift.dimension, self.shift.degree
        nodes = barycentric(lattice(p, degree)).T @ self.shift.charts.corners
        return nodes + controls(self.shift.values, p, degree).transpose(1, 2, 0)

    @cached_property
    def _floors(self) -> Array:
        """(cells, p + 1, 2): the least barycentric weights of each curved cell, and their slopes."""
        charts = self.shift.charts
        least = barycentric(charts(self._net(), np.arange(len(charts.table)))[0]).min(axis=1)
        return np.dstack([least.T - HULL_MARGIN, charts.margins(1.0)])

    @cached_property
    def _grid(self) -> Grid:
        return Grid(*self.hulls)

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.shift.charts.corners, 0.0)

    def _forward(self, flat: Array, slots: Array) -> tuple[Array, Array]:
        shift = self.shift(flat, slots, slopes=True)
        for axis, row in enumerate(shift):
            row[0] += flat[axis]
            row[1 + axis] += 1
        return shift[:, 0], shift[:, 1:]

    def _into_cells(self, flat: Array, slots: Array) -> Array:
        weights = self.shift.charts.weights(flat, slots)
        if len(out := np.flatnonzero(weights.min(axis=0) < 0)):
            weights = barycentric(into_simplex(weights[1:, out]))
            flat[:, out] = np.einsum("akm,km->am", self.shift.charts.corners[:, :, slots[out]], weights)
        return flat

    def _newton(self, unit: Array, slots: Array, slack: float) -> tuple[Array, Array]:
        """The points of these cells whose images come nearest to `unit`, and by how much they miss."""
        flat, miss = self._into_cells(unit.copy(), slots), np.zeros(len(slots))
        todo = np.arange(len(slots))
        for _ in range(NEWTON_STEPS):
            old = flat[:, todo]
            image, jacobian = self._forward(old, slots[todo])
            residual = unit[:, todo] - image
            miss[todo] = np.abs(residual).max(axis=0)
            inverse, determinant = adjugate(jacobian)
            step = np.einsum("abm,bm->am", inverse, residual) / np.maximum(determinant, slack)
            new = self._into_cells(old + step, slots[todo])
            going = (miss[todo] > slack / 4) & (np.abs(new - old).max(axis=0) > STALLED * miss[todo])
            todo = todo[going]
            flat[:, todo] = new[:, going]
            if not todo.size:
                break
        return flat, miss
