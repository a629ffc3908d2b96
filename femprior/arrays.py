"""The array type, and the limits of floating point.

Points run along the last axis everywhere: m points of Θ have shape (p, m).
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

EPSILON = float(np.finfo(float).eps)
TINY = np.finfo(float).tiny  # added to a divisor that may be 0
# A user's sum, trace, sign or symmetry may be off by this much. It is the rounding of
# single precision, or of seven digits.
INPUT_ROUNDING = 5e-7
# So many doubles, a quarter of a megabyte, fit a core's second-level cache.
CACHE_ENTRIES = 2**15
# The numbers in one call of a function, unless that leaves it too few points.
BATCH = 2 * CACHE_ENTRIES
FEWEST_POINTS = 64


def finite_or_zero(values: Array) -> Array:
    """The values, with 0 for each NaN or infinity."""
    return np.nan_to_num(values, posinf=0, neginf=0)


def all_finite(values: Array) -> Array:
    """Whether the values (..., m) at each point are finite."""
    return np.asarray(np.isfinite(values).all(axis=tuple(range(values.ndim - 1))))


def strips(count: int, entries_each: int = 1) -> Iterator[slice]:
    """Slices of `count` items with so many entries each, that stay in the cache."""
    step = CACHE_ENTRIES // max(entries_each, 1) + 1
    return (slice(start, start + step) for start in range(0, count, step))


def in_batches(f: Callable[[Array], Array], points: Array, size: int) -> Array:
    """f on points (..., m), a few at a time if each takes `size` numbers."""
    step = max(BATCH // max(size, 1), FEWEST_POINTS)
    if points.shape[-1] <= step:
        return f(points)
    starts = range(0, points.shape[-1], step)
    parts = [f(points[..., start : start + step]) for start in starts]
    return np.concatenate(parts, axis=-1)
