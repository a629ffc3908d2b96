"""The shifts h and exponents s of the test functions, as the user gives and sees them."""

from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import real_array
from femprior.errors import InputError

MOST_POINTS = 16  # test points: the overlaps to integrate grow with their square


class Shifts(NamedTuple):
    h: Array  # (J, p)
    s: Array  # (J,)

    def shown(self) -> dict[str, Any]:
        """h and s as the user would write them."""
        h = self.h[:, 0] if self.h.shape[1] == 1 else self.h
        return {
            "h": h[0] if len(h) == 1 else h,
            "s": self.s[0] if np.ptp(self.s) == 0 else self.s,
        }


def given_shifts(
    h: Any, s: Any, p: int, test_points: Any
) -> tuple[Array | None, Array | None, int]:
    """The user's h (J, p) and s (J,), either of which may be left to be optimised, and J."""
    if h is not None:
        h = real_array(h, "h", "0.5" if p == 1 else str([0.5] * p))
        if not h.size or h.ndim > 2 or (h.shape[-1:] != (p,) and (p > 1 or h.ndim > 1)):
            raise InputError(
                f"h has shape {h.shape}. Give a shift of {p} number(s), or a list of such shifts."
            )
        h = h.reshape(-1, p)
        if not h.any(axis=1).all():
            raise InputError(
                "h is 0, which makes the test function 0. Give a small shift, or leave h out."
            )
    if (
        s is not None
        and not (((s := real_array(s, "s", "0.5").ravel()) > 0) & (s < 1)).all()
    ):
        raise InputError(f"s is {s.squeeze()}, but must lie strictly between 0 and 1.")
    counts = {
        len(given)
        for given in (h, s if s is not None and len(s) != 1 else None)
        if given is not None
    }
    if test_points is not None:
        counts.add(int(test_points) if isinstance(test_points, int | np.integer) else 0)
    if len(counts) > 1:
        raise InputError(
            "h, s and test_points disagree on the number of test points. Give one s per shift."
        )
    count = counts.pop() if counts else p
    if not 1 <= count <= MOST_POINTS:
        raise InputError(
            f"The number of test points must be a whole number from 1 to {MOST_POINTS}."
        )
    return h, None if s is None else np.broadcast_to(s, count), count
