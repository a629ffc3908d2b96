"""One BLAS thread for femprior's own work.

Its matrix products are small. NumPy and SciPy each bring a pool of threads that wait by spinning, and
on a busy machine these made a solve over ten times slower. Sweeps use processes instead.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
R = TypeVar("R")

_pools = cache(ThreadpoolController)


def single_threaded(function: Callable[P, R]) -> Callable[P, R]:
    """The function, with the BLAS pools held to one thread while it runs."""

    @wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> R:
        with _pools().limit(limits=1, user_api="blas"):
            return function(*args, **kwargs)

    return limited
