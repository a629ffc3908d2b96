"""Progress of long computations. The library only logs; the command displays it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

logger = logging.getLogger("femprior.progress")


@dataclass
class BestBound:
    """The highest certified bound so far for one problem, or 0 if there is none."""

    problem: object
    bound: float = 0.0


_watched: ContextVar[BestBound | None] = ContextVar("watched", default=None)


def report(message: str, *, done: int | None = None, total: int | None = None) -> None:
    """Say what is being done and, if the work can be counted, how much is done."""
    logger.info(message, extra={"done": done, "total": total})


def report_bound(problem: object, bound: float) -> None:
    """Hand in a certified bound, which is all that remains if the user interrupts.

    It counts only for this very problem, so that the bounds of inner calls, at another
    n or on a submodel, are never taken for the user's.
    """
    best = _watched.get()
    if best is not None and best.problem is problem and bound > best.bound:
        best.bound = float(bound)


@contextmanager
def watching(problem: object) -> Iterator[BestBound]:
    """Keep the best bound that is reported for the problem within this block."""
    best = BestBound(problem)
    token = _watched.set(best)
    try:
        yield best
    finally:
        _watched.reset(token)
