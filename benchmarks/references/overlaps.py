"""The overlap bound, by one dense eigenproblem for each prior on points.

With the overlaps A_ij of the data's distributions, let √(π_i π_j) A_ij = U Λ Uᵀ and
B = Uᵀ diag(β) U. The bound is Σ (λ_k − λ_l)² B_kl² / (2 (λ_k + λ_l)) for each target β.
"""

from functools import cache

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from .quadrature import gauss


def bound(targets, masses, overlaps):
    """`targets` has one row for each target. The masses need not sum to 1."""
    root = np.sqrt(masses / masses.sum())
    values, U = np.linalg.eigh(np.outer(root, root) * overlaps)
    values = np.maximum(values, np.finfo(float).tiny)
    weight = np.subtract.outer(values, values) ** 2 / np.add.outer(values, values)
    return sum(np.sum(weight * (U.T * beta @ U) ** 2) for beta in targets) / 2


def normal_mean(points, masses):
    """The bound for a normal mean with σ = 1. `points` has one row for each axis."""
    squared_distance = sum(np.subtract.outer(x, x) ** 2 for x in points)
    return bound(points, masses, np.exp(-squared_distance / 8))


def uniform_normal_mean():
    """A normal mean with a uniform prior on (−1, 1)."""
    x, w = gauss((-1, 1), 30)
    return normal_mean([x], w)


def moving_edge():
    """The density exp(x − y) on y > x, with n = 10 and a uniform prior on (0, 1).

    The overlap has a kink, so the midpoint rule gets Richardson's extrapolation.
    """

    def on_midpoints(count):
        x = (np.arange(count) + 0.5) / count
        return bound([x], np.ones(count), np.exp(-5 * abs(np.subtract.outer(x, x))))

    return (4 * on_midpoints(400) - on_midpoints(200)) / 3


def largest(value, start, limits):
    options = {"ftol": 1e-13, "gtol": 1e-8}
    return -minimize(lambda z: -value(z), start, bounds=limits, options=options).fun


@cache
def best_on_interval(radius):
    """The best prior for a normal mean in ±radius, on up to eight free points."""

    def on_points(count):
        def value(z):
            return normal_mean([z[:count]], softmax(z[count:]))

        start = np.concatenate([np.linspace(-radius, radius, count), np.zeros(count)])
        limits = count * [(-radius, radius)] + count * [(None, None)]
        return largest(value, start, limits)

    return max(on_points(count) for count in range(2, 9))


def best_on_disc():
    """The best prior for a normal mean in the unit disc, on two free circles."""
    count = 24
    circle = np.exp(2j * np.pi * np.arange(count) / count)

    def value(z):
        inner, outer, share = z
        points = np.concatenate([inner * circle, outer * circle])
        masses = np.repeat([share, 1 - share], count)
        return normal_mean([points.real, points.imag], masses)

    return largest(value, (0.3, 0.9, 0.5), 3 * [(0, 1)])


def best_on_cube(p):
    """On (−1, 1)^p the best prior is a product, and the coordinates' bounds add."""
    return p * best_on_interval(1)


def on_circle(sigma):
    """The uniform prior on the unit circle. Even points converge exponentially."""
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    points = np.array([np.cos(angles), np.sin(angles)]) / sigma
    return sigma**2 * normal_mean(points, np.ones(128))
