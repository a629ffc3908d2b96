"""The limit that floating point sets on n: rounding must not hide a standard error."""

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError

# The share of a standard error by which rounding may move the mean of the data: in a
# sum over the data, and in a test of two hypotheses, which allows for it exactly.
SUM_ROUNDING = 1e-4
TEST_ROUNDING = 1e-2


def require_digits(
    rounding: Array | float, n: float, most: float = SUM_ROUNDING
) -> None:
    """Refuse if rounding moves the data's mean by more than `most` standard errors."""
    if (largest := np.max(rounding)) > most:
        raise InputError(
            f"At n = {n:g} floating-point rounding moves the mean of the data by "
            f"{largest:.2g} standard errors, so nearby parameters cannot be compared. "
            "Lower n, or describe the deviation from the mean with fp.models.normal."
        )
