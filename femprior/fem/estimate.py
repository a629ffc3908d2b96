"""The error of a finite-element function, from how its expansion in each cell dies away with the degree."""

from dataclasses import dataclass
from functools import cache
from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.fem.element import Lagrange

SAFETY = 2.0  # on the extrapolated tail
FASTEST_DECAY = 0.1  # per degree, trusted at a high order: a weak singularity may hide under a faster one
OUTER_DECAY = 0.2  # the same at a low order, on the boundary
SLOWEST_DECAY = (
    0.6  # beyond this the tail is no geometric series, and the sum is cut off
)


@dataclass(frozen=True)
class Estimate:
    """Each cell's error, and the factor by which one more order would shrink it.

    `truncation` is the part of the errors that comes from leaving out the cells beyond.
    """

    errors: Array
    decay: Array
    truncation: Array | float = 0.0


@cache
def _by_degree(dimension: int, order: int) -> Array:
    """The matrix (order + 1, modes) that sums over the orthonormal polynomials of each degree."""
    counts = [comb(degree + dimension - 1, degree) for degree in range(order + 1)]
    return np.repeat(np.eye(order + 1), counts, axis=1)


def value_spectrum(element: Lagrange, nodal: Array) -> Array:
    """∫ f² dξ by degree, (..., order + 1, cells), from nodal values (..., b, cells)."""
    return _by_degree(element.dimension, element.order) @ (element.modes @ nodal) ** 2


def slope_spectrum(element: Lagrange, nodal: Array, tensor: Array) -> Array:
    """∫ Σ T_ab ∂_a f ∂_b f dξ by the degree of the gradient, (order, cells), for T (p, p, cells)."""
    summing = _by_degree(element.dimension, element.order - 1)
    modes = element.derivative_modes[:, : summing.shape[1]] @ nodal
    return summing @ np.einsum("abc,amc,bmc->mc", tensor, modes, modes).clip(0)


def tail(
    spectrum: Array, singular: Array | bool = False, outer: Array | bool = False
) -> Estimate:
    """Continue each cell's spectrum (at least 2 degrees, cells) as a geometric series, and sum the rest.

    Degrees are taken in pairs, since symmetry can silence every other one. In `singular` cells the series
    is algebraic whatever it looks like, and in `outer` cells any slight bend of the boundary makes it so.
    """
    count, tiny = len(spectrum), np.finfo(float).tiny
    lag, span = (2, 2) if count >= 4 else (1, count - 1)
    top, below = (
        spectrum[count - span :].sum(axis=0),
        spectrum[count - span - lag : count - lag].sum(axis=0),
    )
    decay = (top / np.maximum(below, top + tiny)) ** (1 / lag)
    # Two or three degrees say little about one cell, but more about all cells together.
    overall = min(top.sum() / (below.sum() + tiny), 1)
    least = FASTEST_DECAY if count >= 4 else np.maximum(overall, OUTER_DECAY * outer)
    trusted = np.where(
        singular, np.maximum(decay, SLOWEST_DECAY), np.maximum(decay, least)
    )
    following = trusted * np.maximum(
        spectrum[-1], np.minimum(trusted, decay * 2) * spectrum[-2] * (count > 2)
    )
    return Estimate(
        SAFETY * following / (1 - np.minimum(trusted, SLOWEST_DECAY)), decay
    )
