"""The shifts h and exponents s of the test functions, as users give and see them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.domains.validation import real_array
from femprior.errors import InputError

# The number of overlaps to integrate grows with the square of this.
MOST_TEST_POINTS = 16


class Shifts(NamedTuple):
    """J test points."""

    h: Array  # (J, p)
    s: Array  # (J,)

    def shown(self) -> dict[str, Any]:
        """h and s as the user would write them."""
        h = self.h[:, 0] if self.h.shape[1] == 1 else self.h
        return {
            "h": h[0] if len(h) == 1 else h,
            "s": self.s[0] if np.ptp(self.s) == 0 else self.s,
        }


class ShiftRequest(NamedTuple):
    """What the user has fixed of J test points."""

    h: Array | None  # (J, p), or None if they are to be optimised
    s: Array  # (J,)
    free_s: bool  # whether s is only the start of a search

    @property
    def free_h(self) -> bool:
        return self.h is None


def requested_shifts(
    h: ArrayLike | None, s: ArrayLike | None, test_points: int | None, p: int
) -> ShiftRequest:
    """The user's options, checked. By default there are p test points, with s = ½."""
    shifts = None if h is None else _checked_shifts(h, p)
    exponents = real_array(0.5 if s is None else s, "s", "0.5").ravel()
    if not ((exponents > 0) & (exponents < 1)).all():
        raise InputError(
            f"s is {exponents.squeeze()}, but must lie strictly between 0 and 1."
        )
    counts = set()
    if shifts is not None:
        counts.add(len(shifts))
    if len(exponents) != 1:
        counts.add(len(exponents))
    if test_points is not None:
        counts.add(int(test_points) if isinstance(test_points, int | np.integer) else 0)
    if len(counts) > 1:
        raise InputError(
            "h, s and test_points disagree on the number of test points. "
            "Give one s per shift."
        )
    count = counts.pop() if counts else p
    if not 1 <= count <= MOST_TEST_POINTS:
        raise InputError(
            "The number of test points must be a whole number "
            f"from 1 to {MOST_TEST_POINTS}."
        )
    return ShiftRequest(shifts, np.broadcast_to(exponents, count), free_s=s is None)


def _checked_shifts(given: ArrayLike, p: int) -> Array:
    h = real_array(given, "h", "0.5" if p == 1 else str([0.5] * p))
    are_numbers = p == 1 and h.ndim <= 1
    are_vectors = h.ndim <= 2 and h.shape[-1:] == (p,)
    if not (h.size and (are_numbers or are_vectors)):
        raise InputError(
            f"h has shape {h.shape}. "
            f"Give a shift of {p} number(s), or a list of such shifts."
        )
    h = h.reshape(-1, p)
    if not h.any(axis=1).all():
        raise InputError(
            "h is 0, which makes the test function 0. "
            "Give a small shift, or leave h out."
        )
    return h
