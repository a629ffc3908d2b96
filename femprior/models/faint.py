"""Fisher information next to a zero of a probability, a rate or an eigenvalue.

Where a weight w touches zero, its term ∇w∇wᵀ/w tends to 0/0 and rounding decides the quotient. The limit is
twice the Hessian of w (for eigenvalues: Šafránek, "Discontinuities of the quantum Fisher information and the
Bures metric"). It takes the quotient's place wherever rounding cannot tell the two apart.
"""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.fields.derivative import gradient
from femprior.models.base import Setting

# The absolute rounding error of a weight of size 1.
NOISE = 1e-15
# A weight that stays below this all around a point is empty there.
EMPTY = 100 * NOISE
# Above this, that error is below 1e-8 of the weight.
FAINT = 1e-7
# The share of Θ's extent over which a weight must rise, for it to be near a zero rather than in a tail.
PROBE = 7e-4


def limits(
    weights: Callable[[Array], Array], theta: Array, setting: Setting, w: Array, slopes: Array, total: Array
) -> tuple[Array, Array]:
    """Which terms (K, m) to replace by their limits, and the sum (p, p, m) of those limits.

    `weights` gives w (K, m) on a scale of 1, and `slopes` (p, K, m) is its gradient. `total` (K, m) is the
    whole information on the scale of each term, summed over the axes with Θ's extent as unit.
    """
    p, extent = len(theta), setting.extent[:, None]
    w = np.maximum(w, 0)
    steepness = np.einsum("i,ikm,ikm->km", setting.extent**2, slopes, slopes)
    suspect = (w < FAINT) & ((w < NOISE) | (steepness * NOISE > 1e-10 * total * w**2))
    points = suspect.any(axis=0)
    suspect[:, points] &= rising(weights, theta[:, points], setting, w[:, points])
    replaced, sums = np.zeros(w.shape, bool), np.zeros((p, p, w.shape[1]))
    entry, point = np.nonzero(suspect)
    if len(entry):
        limit = 2 * curvature(weights, theta[:, point], entry, slopes[:, entry, point] * extent, setting)
        size, w, steepness = np.einsum("iim->m", limit), w[suspect], steepness[suspect]
        agrees = (size * (w + NOISE) >= steepness) & (size * (w - NOISE) <= steepness)
        replaced[entry[agrees], point[agrees]] = True
        limit = limit[..., agrees] / (extent * extent.T)[..., None]
        np.add.at(sums.T, point[agrees], limit.T)
    return replaced, sums


def rising(weights: Callable[[Array], Array], theta: Array, setting: Setting, w: Array) -> Array:
    """Whether each weight (K, m) is several times larger a short step away, to either side."""
    step = PROBE * setting.extent * np.cos(np.arange(len(theta)))  # along no axis or diagonal
    rises = np.zeros(w.shape, bool)
    for probe in (theta + step[:, None], theta - step[:, None]):
        if probe.size and (inside := setting.domain.contains(probe)).any():
            rises[:, inside] |= weights(probe[:, inside]) > 4 * w[:, inside] + EMPTY
    return rises


def curvature(
    weights: Callable[[Array], Array], theta: Array, entry: Array, slope: Array, setting: Setting
) -> Array:
    """The Hessians (p, p, m) of one weight per point, in units of Θ's extent, without negative parts.

    They are taken a third of the way to the zero, where they match the quotient to second order.
    """
    p, extent, domain = len(theta), setting.extent[:, None], setting.domain

    def one(points: Array) -> Array:
        return weights(points[:p])[points[p].astype(int), np.arange(points.shape[1])]

    def hessian(points: Array) -> Array:
        second = gradient(lambda near: gradient(one, near, domain), np.vstack([points, entry]), domain)
        return np.nan_to_num((second + second.swapaxes(0, 1)) / 2 * (extent * extent.T)[..., None])

    first = hessian(theta)
    moved = theta - extent * np.nan_to_num(np.einsum("ijm,jm->im", first, slope) / (first**2).sum((0, 1))) / 3
    near = (np.abs(moved - theta) < PROBE * extent).all(axis=0)
    moved = np.where(near, moved, theta)
    values, vectors = np.linalg.eigh(hessian(np.where(domain.contains(moved), moved, theta)).T)
    return np.einsum("mia,ma,mja->ijm", vectors, np.maximum(values, 0), vectors)
