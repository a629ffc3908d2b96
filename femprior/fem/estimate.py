"""An error indicator from the decay of each cell's expansion in orthogonal polynomials.

A spectrum is a function's energy in each polynomial degree. Its last degrees are
continued as a geometric series, and the sum of that tail estimates the error.

References
----------
Mavriplis, "Adaptive mesh strategies for the spectral element method".
"""

from dataclasses import dataclass
from functools import cache
from math import comb

import numpy as np

from femprior.arrays import TINY, Array
from femprior.fem.element import Lagrange

# The factor on the extrapolated tail.
SAFETY = 2.0
# The fastest decay per degree that is trusted, since a weak singularity may hide under
# a faster one.
FASTEST_DECAY = 0.1
# A tail that decays more slowly is no geometric series, and its sum is cut off.
SLOWEST_DECAY = 0.6


@dataclass(frozen=True)
class Estimate:
    """An a posteriori estimate of the error.

    Attributes
    ----------
    errors : (cells,) array
    decay : (cells,) array
        The factor by which one more order would shrink each error.
    truncation : (cells,) array or float
        The part of the errors that comes from solving on only a part of the domain.
    """

    errors: Array
    decay: Array
    truncation: Array | float = 0.0

    def __add__(self, other: "Estimate") -> "Estimate":
        """In each cell, the sum decays like the larger of the two."""
        decay = np.where(other.errors > self.errors, other.decay, self.decay)
        truncation = self.truncation + other.truncation
        return Estimate(self.errors + other.errors, decay, truncation)

    def __truediv__(self, unit: float) -> "Estimate":
        return Estimate(self.errors / unit, self.decay, self.truncation / unit)


@cache
def _sum_by_degree(dimension: int, order: int) -> Array:
    """The matrix (order + 1, modes) that sums over the modes of each degree."""
    counts = [comb(degree + dimension - 1, degree) for degree in range(order + 1)]
    return np.repeat(np.eye(order + 1), counts, axis=1)


def value_spectrum(element: Lagrange, nodal: Array) -> Array:
    """∫ f² dξ by degree, (..., order + 1, cells), from nodal values (..., b, cells)."""
    summing = _sum_by_degree(element.dimension, element.order)
    return summing @ (element.modes @ nodal) ** 2


def slope_spectrum(element: Lagrange, nodal: Array, tensor: Array) -> Array:
    """∫ ∇fᵀ T ∇f dξ by the gradient's degree, (order, cells), for T (p, p, cells)."""
    summing = _sum_by_degree(element.dimension, element.order - 1)
    modes = element.derivative_modes[:, : summing.shape[1]] @ nodal
    return summing @ np.einsum("abc,amc,bmc->mc", tensor, modes, modes).clip(0)


def tail(spectrum: Array, singular: Array | bool = False) -> Estimate:
    """Continue each cell's spectrum as a geometric series, and sum the rest.

    Parameters
    ----------
    spectrum : (degrees, cells) array
        It needs at least two degrees.
    singular : (cells,) array of bool
        The cells whose series is known to be algebraic, whatever it looks like.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> estimate = tail(0.5 ** np.arange(4.0)[:, None])
    >>> estimate.decay, estimate.errors / SAFETY
    (array([0.5]), array([0.125]))
    """
    degrees = len(spectrum)
    high_order = degrees >= 4
    # Compare pairs of degrees if possible, since symmetry can empty every other one.
    lag = 2 if high_order else 1
    span = 2 if high_order else degrees - 1
    top = spectrum[-span:].sum(axis=0)
    below = spectrum[-span - lag : -lag].sum(axis=0)
    decay = (top / np.maximum(below, top + TINY)) ** (1 / lag)

    fastest = FASTEST_DECAY
    if not high_order:
        # Two or three degrees say little about one cell, but more about all together.
        fastest = min(top.sum() / (below.sum() + TINY), 1)
    ratio = np.maximum(decay, np.where(singular, SLOWEST_DECAY, fastest))

    last = spectrum[-1]
    if degrees > 2:
        # The last degree may be empty by symmetry, so predict it from the one before.
        last = np.maximum(last, np.minimum(ratio, 2 * decay) * spectrum[-2])
    errors = SAFETY * (ratio * last) / (1 - np.minimum(ratio, SLOWEST_DECAY))
    return Estimate(errors, decay)
