"""Checks of the numbers from which a domain is built."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import ROUNDING
from femprior.errors import InputError

# Its reciprocal is the least width. Past these, a volume could overflow or underflow.
MAX_COORDINATE = 1e100


def real_array(value: object, what: str, example: str) -> Array:
    """Finite real numbers from the user. `what` and `example` word the refusal."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "iufO" and np.isfinite(array.astype(float)).all():
            return array.astype(float)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"{what} must be finite and real, not {value!r:.80}. Write it like {example}."
    )


def require_extent(bounds: Array, what: str) -> None:
    """Refuse ends (2, p) between which floating point has no room to compute."""
    for low, high in bounds.T.tolist():
        magnitude = max(-low, high)
        if not low < high:
            fault = "so it is empty. The low end comes first, and must be lower."
        elif magnitude > MAX_COORDINATE or high - low < 1 / MAX_COORDINATE:
            fault = "past the limits 1e±100 on sizes. Use other units."
        elif high - low < 1000 * ROUNDING * magnitude:
            fault = "too narrow for floating point. Subtract the offset from it."
        else:
            continue
        raise InputError(f"{what} runs from {low!r} to {high!r}, {fault}")
