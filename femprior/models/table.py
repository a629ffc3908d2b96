"""A costly Fisher information, tabulated by polynomials on cells that are made when they are first needed.

A cell depends only on its place, so a value does not depend on what was asked before. Wherever a polynomial
cannot vouch for a value, that value is computed directly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import Array
from femprior.models.panels import lobatto

# By dimension: the nodes along each axis of a cell, and the halvings of Θ before the first fit and the last.
NODES, FIRST, LAST = {1: 17, 2: 12}, {1: 3, 2: 2}, {1: 24, 2: 12}
# A misfit that halving does not lessen is noise or a kink, unless it is this large: then it is a pole or a
# steep stretch, which is cheap to close in on in one dimension.
FEATURE = {1: 0.01, 2: np.inf}
# The relative error of a value that is taken from the table. It is added to the diagonal.
TOL = 4e-9
# The model itself must be followed this closely, so that a steep stretch between two nodes does not hide.
WITNESS_TOL = 1e-7


class Fit(NamedTuple):
    series: Array  # (p, p, nodes, ...): Legendre coefficients
    error: Array  # (p,): of the diagonal; infinite if the witnesses are not followed
    misfit: float  # the largest error against the largest value
    axis: int  # along which to halve the cell


class Table:
    """`exact` gives F (p, p, m) on a box, and `witnesses` gives numbers (k, m) that follow the model."""

    def __init__(
        self,
        exact: Callable[[Array], Array],
        witnesses: Callable[[Array], Array],
        bounds: Array,
    ) -> None:
        self.exact, self.witnesses, self.bounds, self.p = (
            exact,
            witnesses,
            bounds,
            bounds.shape[1],
        )
        self.fits: dict[bytes, Fit] = {}

    def __call__(self, theta: Array) -> Array:
        out, direct = (
            np.empty((self.p, self.p, theta.shape[1])),
            np.ones(theta.shape[1], bool),
        )
        cells = [(self.bounds, np.arange(theta.shape[1]), (np.inf,) * (self.p + 1), 0)]
        while cells:
            cell, points, misfits, depth = cells.pop()
            axis = depth % self.p
            if depth >= FIRST[self.p]:
                fit = self.fit(cell)
                values = evaluate(
                    fit.series,
                    2 * (theta[:, points].T - cell[0]) / (cell[1] - cell[0]) - 1,
                )
                good = (fit.error <= TOL * np.diagonal(values)).all(axis=1)
                out[..., points[good]] = (
                    values[..., good] + np.diag(fit.error)[..., None]
                )
                direct[points[good]], points, axis = False, points[~good], fit.axis
                stalled = max(TOL / 10, misfits[0] / 4) < fit.misfit < FEATURE[self.p]
                if stalled or depth == LAST[self.p]:
                    continue
                misfits = (*misfits[1:], fit.misfit)
            middle = cell[:, axis].mean()
            for side, chosen in enumerate(
                [theta[axis, points] > middle, theta[axis, points] <= middle]
            ):
                half = cell.copy()
                half[side, axis] = middle
                cells += [(half, points[chosen], misfits, depth + 1)] * bool(
                    chosen.any()
                )
        if direct.any():
            out[..., direct] = self.exact(theta[:, direct])
        return out

    def fit(self, cell: Array) -> Fit:
        if cell.tobytes() not in self.fits:
            unit, to_series = lobatto(NODES[self.p])
            grid = np.array(
                np.meshgrid(
                    *(low + unit * (high - low) for low, high in cell.T), indexing="ij"
                )
            )
            theta, axes = grid.reshape(self.p, -1), tuple(range(-self.p, 0))
            series = np.vstack(
                [self.exact(theta).reshape(self.p**2, -1), self.witnesses(theta)]
            )
            series = series.reshape(-1, *grid.shape[1:])
            sizes = np.abs(series).max(axis=axes) + 1e-300
            for axis in axes:
                series = np.moveaxis(
                    np.tensordot(to_series, series, (1, axis)), 0, axis
                )
            tails, slopes = (
                np.array(
                    [
                        np.abs(series.take(terms, axis)).sum(axis=axes) / sizes
                        for axis in axes
                    ]
                )
                for terms in ([-2, -1], [1, 2])
            )
            diagonal, witnesses = (
                np.arange(self.p) * (self.p + 1),
                tails[:, self.p**2 :] * (TOL / WITNESS_TOL),
            )
            misfits = np.hstack([tails[:, diagonal], witnesses]).max(axis=1)
            error = tails[:, diagonal].sum(axis=0) * sizes[diagonal] + (
                0 if witnesses.max() <= TOL else np.inf
            )
            # A polynomial that fits can still fail where F is small: then halve where F changes most.
            axis = (
                misfits if misfits.max() > TOL / 10 else slopes[:, diagonal].max(axis=1)
            ).argmax()
            series = series[: self.p**2].reshape(self.p, self.p, *grid.shape[1:])
            self.fits[cell.tobytes()] = Fit(
                series, error, float(misfits.max()), int(axis)
            )
        return self.fits[cell.tobytes()]


def evaluate(series: Array, points: Array) -> Array:
    """A Legendre series (p, p, nodes, ...) at points (m, p) of [−1, 1]^p."""
    last, *others = legendre.legvander(points.T[::-1], series.shape[-1] - 1)
    values = series @ last.T
    for basis in others:
        values = np.einsum("...am,ma->...m", values, basis)
    return values
