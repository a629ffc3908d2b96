"""Fisher information next to a zero of a probability, a rate or an eigenvalue.

Where a weight w touches zero, its term ∇w∇wᵀ/w tends to 0/0 and rounding decides the
quotient. The limit is twice the Hessian of w (for eigenvalues: Šafránek,
"Discontinuities of the quantum Fisher information and the Bures metric"). It takes the
quotient's place wherever rounding cannot tell the two apart.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.fields.derivative import gradient
from femprior.fields.parameters import Parameters
from femprior.fields.stencils import inside

# The absolute rounding error of a weight of size 1.
WEIGHT_ROUNDING = 1e-15
# A weight that stays below this all around a point is empty there.
EMPTY = 100 * WEIGHT_ROUNDING
# Above this, a weight's rounding error is below 1e-8 of it.
SMALL_WEIGHT = 1e-7
# An error below this share of the whole information is ignored.
NEGLIGIBLE_SHARE = 1e-10
# A zero is told from a tail by a probing step, over which a parabola rises by this.
RISE = 5e-7
# A weight is free of noise if its slope predicts a change by this share of it, to a
# tenth of this share again.
TEST_CHANGE = 1e-4


def probing_step(values: Array) -> float:
    """The probing step as a share of Θ, from values (..., m) of size 1 across Θ.

    It is longer if they hardly change.
    """
    change = float(np.abs(values - values[..., :1]).max())
    return (RISE / min(max(change, 6 * RISE), 1)) ** 0.5


@dataclass(frozen=True)
class Weights:
    """Weights (K, m) on a scale of 1, as a function of θ."""

    read: Callable[[Array], Array]
    parameters: Parameters
    probing_step: float

    def limits(
        self, theta: Array, w: Array, slopes: Array, total: Array, floored: Array
    ) -> tuple[Array, Array]:
        """Which terms (K, m) to replace by their limits, and the limits' sum (p, p, m).

        `slopes` (p, K, m) is the gradient of w. `total` (m,) is the whole information,
        summed over the axes with Θ's width as unit. The `floored` terms had something
        other than w as their denominator.
        """
        p = len(theta)
        width = self.parameters.width[:, None]
        w = np.maximum(w, 0)
        steepness = np.einsum("i,ikm,ikm->km", width[:, 0] ** 2, slopes, slopes)

        # Candidates are small weights whose rounding matters, near a zero, and noisy.
        matters = steepness * WEIGHT_ROUNDING > NEGLIGIBLE_SHARE * total * w**2
        candidate = (w < SMALL_WEIGHT) & ((w < WEIGHT_ROUNDING) | floored | matters)
        at = candidate.any(axis=0)
        candidate[:, at] &= self.rising(theta[:, at], w[:, at])
        untested = candidate & ~floored
        if untested.any():
            entry, at = np.nonzero(untested)
            points = np.vstack([theta[:, at], entry])
            candidate[untested] = self.noisy(points, w[untested], slopes[:, untested])

        replaced = np.zeros(w.shape, bool)
        sums = np.zeros((p, p, w.shape[1]))
        entry, at = np.nonzero(candidate)
        if len(entry):
            points = np.vstack([theta[:, at], entry])
            limit = 2 * self.curvature(points, slopes[:, candidate] * width)
            # The limit is taken if it is the quotient for some w within rounding.
            size = np.einsum("iim->m", limit)
            w = w[candidate]
            steepness = steepness[candidate]
            agrees = size * (w + WEIGHT_ROUNDING) >= steepness
            agrees &= size * (w - WEIGHT_ROUNDING) <= steepness
            replaced[candidate] = agrees
            unscaled = limit[..., agrees] / (width * width.T)[..., None]
            np.add.at(sums.T, at[agrees], unscaled.T)
        return replaced, sums

    def one(self, points: Array) -> Array:
        """One weight at each point, whose last row says which."""
        entries = points[-1].astype(int)
        return self.read(points[:-1])[entries, np.arange(points.shape[1])]

    def moved(self, points: Array, step: Array) -> Array:
        """The points after a step (p, m) in widths of Θ, where that stays in Θ."""
        theta = points[:-1] + self.parameters.width[:, None] * np.nan_to_num(step)
        moved = np.vstack([theta, points[-1]])
        return np.where(inside(self.parameters.domain, moved), moved, points)

    def rising(self, theta: Array, w: Array) -> Array:
        """Whether each weight (K, m) is several times larger a probing step away."""
        # The cosines give a direction along no axis or diagonal.
        step = self.probing_step * self.parameters.width * np.cos(np.arange(len(theta)))
        near = np.concatenate([theta + step[:, None], theta - step[:, None]], axis=1)
        held = inside(self.parameters.domain, near)
        values = np.zeros((len(w), near.shape[1]))
        if held.any():
            values[:, held] = self.read(near[:, held])
        return (values.reshape(len(w), 2, -1) > 4 * w[:, None] + EMPTY).any(axis=1)

    def noisy(self, points: Array, w: Array, slope: Array) -> Array:
        """Whether rounding shows in the weights (m,), as in 1 − cos x but not in x²."""
        scaled = slope * self.parameters.width[:, None]
        step = TEST_CHANGE * w * scaled / (scaled**2).sum(0)
        ahead = self.moved(points, step)
        behind = self.moved(points, -step)
        predicted = ((ahead - behind)[:-1] * slope).sum(axis=0)
        misfit = np.abs(self.one(ahead) - self.one(behind) - predicted)
        return ~(misfit < TEST_CHANGE / 10 * predicted)

    def curvature(self, points: Array, slope: Array) -> Array:
        """The Hessians (p, p, m) in widths of Θ, without their negative parts.

        They are taken a third of the way to the zero, where they match the quotient to
        second order.
        """
        width = self.parameters.width[:, None]
        domain = self.parameters.domain
        # The accuracy is set against how much the weights change across Θ.
        enough = EMPTY * RISE / self.probing_step**2

        def slopes(points: Array) -> Array:
            return width * gradient(self.one, points, domain, enough=enough)

        def hessian(points: Array) -> Array:
            second = width[..., None] * gradient(
                slopes, points, domain, enough=100 * enough
            )
            return np.nan_to_num((second + second.swapaxes(0, 1)) / 2)

        found = hessian(points)
        to_zero = -np.einsum("ijm,jm->im", found, slope) / (found**2).sum(axis=(0, 1))
        distance = np.abs(to_zero).max(axis=0)
        off = (distance > 1e-10) & (distance < self.probing_step)
        if off.any():
            found[..., off] = hessian(self.moved(points[:, off], to_zero[:, off] / 3))
        values, vectors = np.linalg.eigh(found.T)
        return np.einsum("mia,ma,mja->ijm", vectors, np.maximum(values, 0), vectors)
