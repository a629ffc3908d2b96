"""The threads of femprior's own work: one for BLAS, at times two for sparse matrices.

Its matrix products are small. NumPy and SciPy each bring a pool of threads that wait by
spinning, and on a busy machine these made a solve over ten times slower. Sweeps use
processes instead.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, wraps
from threading import Lock
from typing import ParamSpec, TypeVar

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")

# From this many unknowns on, a product takes far longer than starting a thread.
WORTHWHILE = 50_000

_pools = cache(lambda: ThreadpoolController().select(user_api="blas"))
_allowed = ContextVar("threads", default=1)  # by the user's settings for BLAS
_limiting = Lock()


def single_threaded(function: Callable[P, R]) -> Callable[P, R]:
    """The function, with the BLAS pools held to one thread while it runs.

    The pools belong to the whole process, and threadpoolctl lets only one thread set
    them. So the first call sets and restores them, and any that overlap it do neither.
    """

    @wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> R:
        most = max((pool.num_threads for pool in _pools().lib_controllers), default=1)
        if most == 1 or not _limiting.acquire(blocking=False):
            return function(*args, **kwargs)
        token = _allowed.set(most)
        try:
            with _pools().limit(limits=1):
                return function(*args, **kwargs)
        finally:
            _allowed.reset(token)
            _limiting.release()

    return limited


def both(first: Callable[[], R], second: Callable[[], S], unknowns: int) -> tuple[R, S]:
    """The results of two independent calls.

    They run side by side if they are large and BLAS had two threads. The second must
    call none of the user's functions. Its thread has ended when this returns.
    """
    if unknowns < WORTHWHILE or _allowed.get() < 2:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()
