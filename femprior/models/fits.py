"""Piecewise polynomials that stand in for a function which is noisy, or costly.

Each is the least-squares fit on a box, and the boxes come from halving the one around
Θ. A box is fitted only when it is needed.
"""

from collections import Counter
from collections.abc import Callable
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import TINY, Array
from femprior.domains import simplex
from femprior.domains.domain import Domain
from femprior.models.panels import INSET

# The total degree of a polynomial is lowered from the first figure until the number of
# its terms is within the second.
HIGHEST_DEGREE = 14
MOST_TERMS = 300
# A coefficient below so many standard deviations of the noise is dropped.
SIGNIFICANT = 4
# The box around Θ is halved at most this often. An interval gets twice as many.
MOST_HALVINGS = 12

Acceptance = Callable[[Array, Array, int], Array]
"""Whether a fit serves (m,), from its values (e, m), its misfit (e, 1) and the number
of halvings that gave its box."""


class Fit(NamedTuple):
    """At each point, the fit on the smallest box that was tried. Without one, zeros."""

    values: Array  # (e, m)
    slopes: Array  # (p, e, m), if they were asked for
    misfit: Array  # (e, m): the largest residual on the box
    accepted: Array  # (m,)
    slope_errors: Array  # (p, e, m): the most that such a misfit makes of the slopes


class Polynomial(NamedTuple):
    """The fit on one box."""

    coefficients: Array  # (e, terms)
    misfit: Array  # (e, 1)
    axis: int  # the one that it resolves least
    degree: int  # of the first terms that were dropped as noise


def exponents(p: int) -> Array:
    """The degree along each axis (terms, p) of every term of a fit."""
    degree = HIGHEST_DEGREE
    while degree > 1 and comb(degree + p, p) > MOST_TERMS:
        degree -= 1
    return simplex.exponents(p, degree)[1:].T


class PiecewiseFit:
    """Fits of f: (p, m) → (e, m), at the `nodes` (p, q) of the unit box.

    A box is fitted once `least_demand` points have been asked for in it. If that is the
    number of nodes, a fit costs about as much as the calls of f that preceded it.
    """

    def __init__(
        self,
        f: Callable[[Array], Array],
        entries: int,
        domain: Domain,
        nodes: Array,
        accepts: Acceptance,
        least_demand: int = 1,
    ) -> None:
        self.f = f
        self.entries = entries
        self.domain = domain
        self.nodes = nodes
        self.accepts = accepts
        self.least_demand = least_demand
        self.exponents = exponents(domain.dimension)
        self.demand: Counter[bytes] = Counter()
        self.fits: dict[bytes, Polynomial | None] = {}

    def __call__(self, theta: Array, kind: type = float, slopes: bool = False) -> Fit:
        """The fit at points (p, m), for a function with values of this `kind`."""
        p, m = theta.shape
        jets = np.zeros((1 + p * slopes, self.entries, m), kind)
        misfits = np.zeros((self.entries, m))
        accepted = np.zeros(m, bool)
        # Markov's inequality bounds a polynomial's slope by this times its size.
        markov = np.zeros((p, 1, m))
        boxes = [(self.domain.bounds, np.arange(m), 0)]
        while boxes:
            box, points, depth = boxes.pop()
            if not len(points) or (fit := self._on(box, len(points))) is None:
                continue
            coefficients, misfit, axis, degree = fit
            found = coefficients @ self._basis(box, theta[:, points], slopes)
            jets[..., points] = found
            misfits[:, points] = misfit
            markov[:, 0, points] = 2 * degree**2 / np.ptp(box, axis=0)[:, None]
            accepted[points] = self.accepts(found[0], misfit, depth)
            if depth < MOST_HALVINGS * (1 + (p == 1)):
                middle = box[:, axis].mean()
                rest = points[~accepted[points]]
                above = theta[axis, rest] > middle
                for end, chosen in enumerate([above, ~above]):
                    half = box.copy()
                    half[end, axis] = middle
                    boxes.append((half, rest[chosen], depth + 1))
        return Fit(jets[0], jets[1:], misfits, accepted, markov * misfits)

    def _on(self, box: Array, count: int) -> Polynomial | None:
        """The fit on a box (2, p), for `count` more points in it."""
        key = box.tobytes()
        self.demand[key] += count
        if key not in self.fits and self.demand[key] >= self.least_demand:
            self.fits[key] = self._least_squares(box)
        return self.fits.get(key)

    def _least_squares(self, box: Array) -> Polynomial | None:
        """The fit, if enough nodes lie in Θ."""
        low, high = box[..., None]
        # On the boundary of Θ a function may degenerate.
        first, last = self.domain.bounds[..., None]
        margin = INSET * (high - low)
        theta = (low + (high - low) * self.nodes).clip(first + margin, last - margin)
        theta = theta[:, self.domain.contains(theta)]
        if theta.shape[1] < self.nodes.shape[1] / 4:
            return None
        values = self.f(theta)
        if not np.isfinite(values).all():
            return None
        # A large offset would cost digits.
        offset = values[:, :1]
        values = values - offset
        orthonormal, triangle = np.linalg.qr(self._basis(box, theta)[0].T)
        weights = values @ orthonormal
        noise = (values - weights @ orthonormal.T).std(axis=1, keepdims=True)
        weights[np.abs(weights) < SIGNIFICANT * noise] = 0
        residuals = np.abs(values - weights @ orthonormal.T)
        coefficients = np.linalg.lstsq(triangle, weights.T)[0].T
        coefficients[:, :1] += offset

        # The highest terms tell the axis. If they are all noise, the longest side does.
        degrees = self.exponents.sum(axis=1)
        shares = np.abs(weights) / (np.abs(weights).max(axis=1, keepdims=True) + TINY)
        tails = (shares.max(axis=0) * (degrees >= degrees.max() - 1)) @ self.exponents
        sides = np.ptp(box, axis=0) / np.ptp(self.domain.bounds, axis=0)
        axis = int(((tails + TINY) * sides).argmax())
        degree = degrees[weights.any(axis=0)].max(initial=0) + 2
        return Polynomial(coefficients, residuals.max(axis=1)[:, None], axis, degree)

    def _basis(self, box: Array, theta: Array, slopes: bool = False) -> Array:
        """Products of Legendre polynomials (1, terms, m), and then their slopes."""
        halves = np.ptp(box, axis=0) / 2
        degree = self.exponents.max()
        table = np.ones((1 + len(theta) * slopes, len(self.exponents), theta.shape[1]))
        differentiation = legendre.legder(np.eye(degree + 1)).T
        for axis, powers in enumerate(self.exponents.T):
            local = (theta[axis] - box[0, axis]) / halves[axis] - 1
            values = legendre.legvander(local, degree).T
            for row, products in enumerate(table):
                if row == 1 + axis:
                    products *= (differentiation @ values[:-1] / halves[axis])[powers]
                else:
                    products *= values[powers]
        return table
