"""Information of the form Σ a aᴴ/w, where a weight w may touch zero.

The weights are probabilities, rates or eigenvalues. At a double zero a term tends to
0/0, and rounding decides the quotient. Its limit is extrapolated from nearby points
where the weight has its digits. For eigenvalues, that is the value which is continuous
in θ (Šafránek, "Discontinuities of the quantum Fisher information and the Bures
metric").
"""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from femprior.arrays import TINY, Array
from femprior.models.base import inner_products
from femprior.models.explicit import Explicit

# The absolute rounding error of a weight of size 1.
WEIGHT_ROUNDING = 1e-15
# Shares of the way across Θ, at which the rise of a weight is looked for.
PROBES = 8.0 ** np.arange(-10, 0)
# From the values at 1 to 5 steps: the quartic through them at 0, and by how much it
# differs from the cubic through the first four.
EXTRAPOLATION = np.array([[5, -10, 10, -5, 1], [1, -4, 6, -4, 1]])
# A limit counts if those two agree to this share. A pole or a noisy term has none.
CONVERGED = 1e-4


class Quotients(Explicit):
    """A model whose information is Re Σ_k conj(a_ik) a_jk / w_k."""

    scale = 1.0  # of the weights

    @abstractmethod
    def terms(self, values: Array, slopes: Array) -> tuple[Array, Array]:
        """The numerators a (p, K, m) and the weights w (K, m)."""

    def formula(self, values: Array, slopes: Array) -> Array:
        return self._sum(*self.terms(values, slopes))

    def _sum(self, numerators: Array, weights: Array) -> Array:
        """A weight of 0 counts as 100 times its rounding, so that F stays finite."""
        empty = 100 * WEIGHT_ROUNDING * self.scale
        roots = np.sqrt(np.where(weights <= 0, empty, weights))
        return inner_products(numerators / roots)

    def _weights(self, values: Array) -> Array:
        return self.terms(values, values[None])[1]

    @cached_property
    def _levels(self) -> tuple[Array, Array]:
        """Each weight's level (K, 1) for extrapolation, and if its zeros are isolated.

        That level balances the rounding of a weight against its curvature.
        """
        weights = self._weights(self._typical) / self.scale
        largest = weights.max(axis=1, keepdims=True)
        levels = self.scale * np.cbrt(WEIGHT_ROUNDING * largest**2)
        return levels + TINY, weights.min(axis=1, keepdims=True) > WEIGHT_ROUNDING

    def information(self, theta: Array) -> Array:
        numerators, weights = self.terms(*self.with_slopes(theta))
        fisher = self._sum(numerators, weights)

        # A weight is near a zero if it is small, and would vanish within 1% of Θ.
        levels, isolated = self._levels
        rounding = WEIGHT_ROUNDING * self.scale
        change = np.tensordot(self.parameters.width / 100, np.abs(numerators), 1)
        vanishing = (change > weights) | (isolated & (weights < rounding))
        small = vanishing & (weights < levels / 16)
        at = np.flatnonzero(small.any(axis=0))
        if not len(at):
            return fisher

        # The limit replaces the quotient if rounding can explain their difference.
        small = small[:, at]
        numerators = numerators[..., at]
        weights = weights[:, at]
        limit, error = self._extrapolated(theta[:, at], small)
        difference = limit - self._sum(numerators * small, weights)
        size = self._norm(limit)
        total = (weights * small).sum(axis=0)
        explained = self._norm(difference) * (total - rounding) <= size * rounding
        replaced = explained & (self._norm(error) < CONVERGED * size)
        found = limit + self._sum(numerators * ~small, weights)
        fisher[..., at[replaced]] = found[..., replaced]
        return fisher

    def _extrapolated(self, theta: Array, chosen: Array) -> Array:
        """The limit (p, p, m) of the `chosen` terms (K, m), and its error."""
        samples = self.parameters.samples[..., None]
        offsets = samples - theta[:, None]
        lengths = np.tensordot(self.parameters.width**-1, np.abs(offsets), 1)
        direction = samples[:, lengths.argmax(axis=0), 0] - theta

        def along(steps: Array) -> Array:
            """The points (p, q·m) at steps (q, m). Those outside Θ stay behind."""
            start = np.tile(theta, len(steps))
            points = (theta[:, None] + direction[:, None] * steps).reshape(start.shape)
            return np.where(self.domain.contains(points), points, start)

        # Find the step at which the weights, rising like a parabola, reach their level.
        weights = self._weights(self.unchecked(along(PROBES[:, None])))
        rises = (weights / self._levels[0]).reshape(len(chosen), len(PROBES), -1)
        rises = np.where(chosen[:, None], rises, 0).sum(axis=0)
        first = (rises >= 1).argmax(axis=0)
        rise = np.choose(first, rises)
        step = PROBES[first] / np.sqrt(np.fmax(rise, 1))

        count = EXTRAPOLATION.shape[1]
        points = along(np.outer(np.arange(1, count + 1), step))
        numerators, weights = self.terms(*self.with_slopes(points))
        sums = self._sum(numerators * np.tile(chosen, count), weights)
        sums = sums.reshape(len(theta), len(theta), count, -1)
        return np.tensordot(EXTRAPOLATION, sums * (rise >= 1), (1, 2))

    def _norm(self, fisher: Array) -> Array:
        """The norms (m,) of matrices (p, p, m), with Θ's widths as units."""
        width = self.parameters.width
        return np.tensordot(np.outer(width, width), np.abs(fisher))
