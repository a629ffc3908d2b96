"""The array type. Points run along the last axis everywhere: m points of Θ have shape (p, m)."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

upper_triangle = cache(
    np.triu_indices
)  # the rows and columns of a square matrix's; read only

TINY = np.finfo(float).tiny  # added to a divisor that may be 0
