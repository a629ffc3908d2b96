"""The smooth function behind values that are rounded or noisy, by piecewise least
squares.

Between the steps of a rounded function every difference quotient is 0, while a fit
keeps its true slope.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import Array
from femprior.domains.domain import Domain, quasi_random

HIGHEST_DEGREE = 14
MOST_TERMS = 300  # of a polynomial; the degree is lowered to fit
OVERSAMPLING = 8  # points for each term
SIGNIFICANT = 4  # standard deviations of the noise: a smaller coefficient is dropped
STRICT_HALVINGS = 4  # so often, a box is halved for a misfit that could be noise
MOST_HALVINGS = 12  # of the box around Θ; twice as many on an interval


class Smooth(NamedTuple):
    """A fit at some points. It is `close` where it follows the function to within the
    noise.
    """

    values: Array  # (e, m)
    slopes: Array  # (p, e, m)
    close: Array  # (e, m)


class Smoothing:
    """Fits of f: (p, m) → (e, m) on boxes, which are halved until the misfit is within
    `tolerance` (e,).

    A box is fitted when it is first needed. It depends only on its place, not on what
    was asked before.
    """

    def __init__(
        self, f: Callable[[Array], Array], domain: Domain, tolerance: Array
    ) -> None:
        self.f, self.domain, self.tolerance = f, domain, tolerance[:, None]
        p = domain.dimension
        self.degree = max(
            d
            for d in range(1, HIGHEST_DEGREE + 1)
            if d == 1 or comb(d + p, p) <= MOST_TERMS
        )
        factors = (
            combinations_with_replacement(range(p), d) for d in range(self.degree + 1)
        )
        self.powers = np.array(
            [
                np.bincount(np.array(c, int), minlength=p)
                for each in factors
                for c in each
            ]
        )
        self.fits: dict[bytes, tuple[Array, float] | None] = {}

    def __call__(self, theta: Array, values: Array) -> Smooth:
        """The fit at points (p, m) where the function has these values."""
        p = len(theta)
        fitted, slopes = values.copy(), np.zeros((p, *values.shape), values.dtype)
        close = np.zeros(values.shape, bool)
        boxes = [(self.domain.bounds, np.arange(theta.shape[1]), 0)]
        while boxes:
            box, points, depth = boxes.pop()
            if not len(points) or (fit := self._fit(box)) is None:
                continue
            coefficients, misfit = fit
            table = self._basis(box, theta[:, points], derivatives=True)
            fitted[:, points], slopes[:, :, points] = (
                coefficients @ table[0],
                coefficients @ table[1:],
            )
            if misfit <= (1 / 8 if depth < STRICT_HALVINGS else 1 / 2):
                close[:, points] = np.abs(fitted - values)[:, points] <= self.tolerance
            elif depth < MOST_HALVINGS * (1 + (p == 1)):
                axis = depth % p
                lower, upper = box.copy(), box.copy()
                lower[1, axis] = upper[0, axis] = box[:, axis].mean()
                above = theta[axis, points] > upper[0, axis]
                boxes += [
                    (lower, points[~above], depth + 1),
                    (upper, points[above], depth + 1),
                ]
        return Smooth(fitted, slopes, close)

    def _fit(self, box: Array) -> tuple[Array, float] | None:
        """The coefficients (e, terms) and the misfit over the tolerance; None if too
        little of the box is in Θ.
        """
        if box.tobytes() not in self.fits:
            self.fits[box.tobytes()] = self._least_squares(box)
        return self.fits[box.tobytes()]

    def _least_squares(self, box: Array) -> tuple[Array, float] | None:
        count = OVERSAMPLING * len(self.powers)
        # Chebyshev's density.
        unit = np.sin(np.pi / 2 * quasi_random(box.shape[1], 16 * count)) ** 2
        theta = box[0][:, None] + np.ptp(box, axis=0)[:, None] * unit
        theta = theta[:, self.domain.contains(theta)][:, :count]
        if theta.shape[1] < count / 4 or not np.isfinite(values := self.f(theta)).all():
            return None
        level = values[:, :1]
        basis = self._basis(box, theta, derivatives=False)[0]
        orthonormal, triangle = np.linalg.qr(basis.T)
        weights = (values - level) @ orthonormal
        residuals = values - level - weights @ orthonormal.T
        weights[
            np.abs(weights) < SIGNIFICANT * residuals.std(axis=1, keepdims=True)
        ] = 0
        coefficients = np.linalg.lstsq(triangle, weights.T)[0].T
        coefficients[:, :1] += level
        return coefficients, float((np.abs(residuals) / self.tolerance).max())

    def _basis(self, box: Array, theta: Array, derivatives: bool) -> Array:
        """Products of Legendre polynomials (1, terms, m), or with their derivatives (1
        + p, terms, m).
        """
        halves = np.ptp(box, axis=0) / 2
        table = np.ones(
            (1 + len(theta) * derivatives, len(self.powers), theta.shape[1])
        )
        differentiation = legendre.legder(np.eye(self.degree + 1))
        for axis, powers in enumerate(self.powers.T):
            values = legendre.legvander(
                (theta[axis] - box[0, axis]) / halves[axis] - 1, self.degree
            ).T
            slopes = differentiation.T @ values[:-1] / halves[axis]
            for row, products in enumerate(table):
                products *= (slopes if row == 1 + axis else values)[powers]
        return table
