"""A costly Fisher information, interpolated by polynomials on cells of a box.

A cell is fitted when it is first needed. It depends only on its place, so a value does
not depend on what was asked before. Where no polynomial meets the tolerance, the value
is computed directly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import Array
from femprior.models.panels import lobatto

# By dimension: the nodes along each axis of a cell, and the halvings of Θ before the
# first fit and before the last.
NODES = {1: 17, 2: 12}
FIRST = {1: 3, 2: 2}
LAST = {1: 24, 2: 12}
# A misfit that halving does not lessen is noise or a kink, unless it is this large.
# Then it is a pole or a steep stretch, which is cheap to refine in one dimension.
FEATURE = {1: 0.01, 2: np.inf}
# The relative error of a value from the table. It is added to the diagonal.
TOL = 4e-9
# The model's moments must be fitted this closely, so that no steep stretch hides
# between two nodes.
MOMENT_TOL = 1e-7


class Fit(NamedTuple):
    series: Array  # (p, p, nodes, ...): Legendre coefficients
    error: Array  # (p,): of the diagonal; infinite if the moments are not fitted
    misfit: float  # the largest error against the largest value
    axis: int  # along which to halve the cell


class FisherTable:
    """`exact` gives F (p, p, m) on a box, and `moments` (k, m) those of the model."""

    def __init__(
        self,
        exact: Callable[[Array], Array],
        moments: Callable[[Array], Array],
        bounds: Array,
    ) -> None:
        self.exact = exact
        self.moments = moments
        self.bounds = bounds
        self.p = bounds.shape[1]
        self.fits: dict[bytes, Fit] = {}

    def __call__(self, theta: Array) -> Array:
        out = np.empty((self.p, self.p, theta.shape[1]))
        direct = np.ones(theta.shape[1], bool)
        # Each cell has its points, the misfits of its last ancestors, and its depth.
        cells = [(self.bounds, np.arange(theta.shape[1]), (np.inf,) * (self.p + 1), 0)]
        while cells:
            cell, points, misfits, depth = cells.pop()
            axis = depth % self.p
            if depth >= FIRST[self.p]:
                fit = self.fit(cell)
                local = 2 * (theta[:, points].T - cell[0]) / (cell[1] - cell[0]) - 1
                values = evaluate(fit.series, local)
                good = (fit.error <= TOL * np.diagonal(values)).all(axis=1)
                margin = np.diag(fit.error)[..., None]
                out[..., points[good]] = values[..., good] + margin
                direct[points[good]] = False
                points = points[~good]
                axis = fit.axis
                stalled = max(TOL / 10, misfits[0] / 4) < fit.misfit < FEATURE[self.p]
                if stalled or depth == LAST[self.p]:
                    continue
                misfits = (*misfits[1:], fit.misfit)
            middle = cell[:, axis].mean()
            along = theta[axis, points]
            for side, chosen in enumerate([along > middle, along <= middle]):
                if chosen.any():
                    half = cell.copy()
                    half[side, axis] = middle
                    cells.append((half, points[chosen], misfits, depth + 1))
        if direct.any():
            out[..., direct] = self.exact(theta[:, direct])
        return out

    def fit(self, cell: Array) -> Fit:
        """The interpolant on the box `cell` (2, p), which is computed once."""
        key = cell.tobytes()
        if key not in self.fits:
            self.fits[key] = self._interpolate(cell)
        return self.fits[key]

    def _interpolate(self, cell: Array) -> Fit:
        p = self.p
        unit, to_series = lobatto(NODES[p])
        nodes = [low + unit * (high - low) for low, high in cell.T]
        grid = np.array(np.meshgrid(*nodes, indexing="ij"))
        theta = grid.reshape(p, -1)
        # The rows are the p² entries of F, and then the moments.
        series = np.vstack([self.exact(theta).reshape(p**2, -1), self.moments(theta)])
        series = series.reshape(-1, *grid.shape[1:])
        axes = tuple(range(-p, 0))
        sizes = np.abs(series).max(axis=axes) + 1e-300
        for axis in axes:
            series = np.moveaxis(np.tensordot(to_series, series, (1, axis)), 0, axis)

        def share_of(degrees: list[int]) -> Array:
            """The relative size (axes, rows) of these degrees along each axis."""
            sums = [np.abs(series.take(degrees, axis)).sum(axis=axes) for axis in axes]
            return np.array(sums) / sizes

        tails = share_of([-2, -1])
        diagonal = np.arange(p) * (p + 1)
        moment_tails = tails[:, p**2 :] * (TOL / MOMENT_TOL)
        misfits = np.hstack([tails[:, diagonal], moment_tails]).max(axis=1)
        error = tails[:, diagonal].sum(axis=0) * sizes[diagonal]
        error += 0 if moment_tails.max() <= TOL else np.inf
        if misfits.max() > TOL / 10:
            split = misfits.argmax()
        else:
            # A good fit can still fail where F is small. Halve where F changes most.
            split = share_of([1, 2])[:, diagonal].max(axis=1).argmax()
        series = series[: p**2].reshape(p, p, *grid.shape[1:])
        return Fit(series, error, float(misfits.max()), int(split))


def evaluate(series: Array, points: Array) -> Array:
    """A Legendre series (p, p, nodes, ...) at points (m, p) of [−1, 1]^p."""
    last, *others = legendre.legvander(points.T[::-1], series.shape[-1] - 1)
    values = series @ last.T
    for basis in others:
        values = np.einsum("...am,ma->...m", values, basis)
    return values
