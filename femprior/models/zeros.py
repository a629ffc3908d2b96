"""Fisher information next to a zero of a probability, a rate or an eigenvalue.

Where a weight w touches zero, its term ∇w∇wᵀ/w tends to 0/0 and rounding decides the quotient. The limit is
twice the Hessian of w (for eigenvalues: Šafránek, "Discontinuities of the quantum Fisher information and the
Bures metric"). It takes the quotient's place wherever rounding cannot tell the two apart.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.fields.derivative import gradient
from femprior.fields.parameters import Parameters
from femprior.fields.stencils import inside

# The absolute rounding error of a weight of size 1.
NOISE = 1e-15
# A weight that stays below this all around a point is empty there.
EMPTY = 100 * NOISE
# Above this, that error is below 1e-8 of the weight.
FAINT = 1e-7
# A weight that is near a zero rather than in a tail rises over a step that would raise a parabola by this.
RISE = 5e-7
# A weight is free of noise if its slope predicts a change by this share of it, to within this share again.
NUDGE = 1e-4


def probe(values: Array) -> float:
    """That step as a share of Θ, from values (..., m) of size 1 across Θ: longer if they hardly change."""
    change = float(np.abs(values - values[..., :1]).max())
    return (RISE / min(max(change, 6 * RISE), 1)) ** 0.5


@dataclass(frozen=True)
class Weights:
    """Weights (K, m) on a scale of 1, as a function of θ."""

    read: Callable[[Array], Array]
    parameters: Parameters
    probe: float

    def limits(
        self, theta: Array, w: Array, slopes: Array, total: Array, floored: Array
    ) -> tuple[Array, Array]:
        """Which terms (K, m) to replace by their limits, and the sum (p, p, m) of those limits.

        `slopes` (p, K, m) is the gradient of w. `total` (m,) is the whole information, summed over the axes
        with Θ's extent as unit. The `floored` terms had something else than w as their denominator.
        """
        p, extent = len(theta), self.parameters.width[:, None]
        w, steepness = (
            np.maximum(w, 0),
            np.einsum("i,ikm,ikm->km", extent[:, 0] ** 2, slopes, slopes),
        )
        suspect = (w < FAINT) & (
            (w < NOISE) | floored | (steepness * NOISE > 1e-10 * total * w**2)
        )
        at = suspect.any(axis=0)
        suspect[:, at] &= self.rising(theta[:, at], w[:, at])
        if (doubtful := suspect & ~floored).any():
            entry, at = np.nonzero(doubtful)
            suspect[doubtful] = self.noisy(
                np.vstack([theta[:, at], entry]), w[doubtful], slopes[:, doubtful]
            )
        replaced, sums = np.zeros(w.shape, bool), np.zeros((p, p, w.shape[1]))
        entry, at = np.nonzero(suspect)
        if len(entry):
            limit = 2 * self.curvature(
                np.vstack([theta[:, at], entry]), slopes[:, suspect] * extent
            )
            size, w, steepness = (
                np.einsum("iim->m", limit),
                w[suspect],
                steepness[suspect],
            )
            replaced[suspect] = agrees = (size * (w + NOISE) >= steepness) & (
                size * (w - NOISE) <= steepness
            )
            np.add.at(
                sums.T,
                at[agrees],
                (limit[..., agrees] / (extent * extent.T)[..., None]).T,
            )
        return replaced, sums

    def one(self, points: Array) -> Array:
        """One weight at each point, whose last row says which."""
        return self.read(points[:-1])[
            points[-1].astype(int), np.arange(points.shape[1])
        ]

    def moved(self, points: Array, step: Array) -> Array:
        """The points after a step (p, m) in units of Θ's extent, where that stays in Θ."""
        moved = np.vstack(
            [
                points[:-1] + self.parameters.width[:, None] * np.nan_to_num(step),
                points[-1],
            ]
        )
        return np.where(inside(self.parameters.domain, moved), moved, points)

    def rising(self, theta: Array, w: Array) -> Array:
        """Whether each weight (K, m) is several times larger a short step away, to either side."""
        step = (
            self.probe * self.parameters.width * np.cos(np.arange(len(theta)))
        )  # along no axis or diagonal
        near = np.concatenate([theta + step[:, None], theta - step[:, None]], axis=1)
        held, values = (
            inside(self.parameters.domain, near),
            np.zeros((len(w), near.shape[1])),
        )
        if held.any():
            values[:, held] = self.read(near[:, held])
        return (values.reshape(len(w), 2, -1) > 4 * w[:, None] + EMPTY).any(axis=1)

    def noisy(self, points: Array, w: Array, slope: Array) -> Array:
        """Whether rounding shows in the weights (m,), as it does in 1 − cos x but not in x²."""
        scaled = slope * self.parameters.width[:, None]
        ahead, behind = (
            self.moved(points, sign * NUDGE * w * scaled / (scaled**2).sum(0))
            for sign in (1, -1)
        )
        predicted = ((ahead - behind)[:-1] * slope).sum(axis=0)
        return ~(
            np.abs(self.one(ahead) - self.one(behind) - predicted)
            < NUDGE / 10 * predicted
        )

    def curvature(self, points: Array, slope: Array) -> Array:
        """The Hessians (p, p, m) in units of Θ's extent, without their negative parts.

        They are taken a third of the way to the zero, where they match the quotient to second order.
        """
        extent, domain = self.parameters.width[:, None], self.parameters.domain
        enough = (
            EMPTY * RISE / self.probe**2
        )  # against how much the weights change across Θ

        def slopes(points: Array) -> Array:
            return extent * gradient(self.one, points, domain, enough=enough)

        def hessian(points: Array) -> Array:
            second = extent[..., None] * gradient(
                slopes, points, domain, enough=100 * enough
            )
            return np.nan_to_num((second + second.swapaxes(0, 1)) / 2)

        found = hessian(points)
        to_zero = -np.einsum("ijm,jm->im", found, slope) / (found**2).sum(axis=(0, 1))
        distance = np.abs(to_zero).max(axis=0)
        if (off := (distance > 1e-10) & (distance < self.probe)).any():
            found[..., off] = hessian(self.moved(points[:, off], to_zero[:, off] / 3))
        values, vectors = np.linalg.eigh(found.T)
        return np.einsum("mia,ma,mja->ijm", vectors, np.maximum(values, 0), vectors)
