"""Hold back the `ConvergenceWarning` of a study's single solves, in one thread only.

`warnings.catch_warnings` would mute every thread, and two threads that use it restore
each other's filters, so that one filter stays for good.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from femprior.errors import ConvergenceWarning

_is_muted = ContextVar("is_muted", default=False)


class _MatchesWhereMuted(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_muted.get() and issubclass(category, ConvergenceWarning)


class _Muted(Warning, metaclass=_MatchesWhereMuted):
    """In a filter, this stands for `ConvergenceWarning` inside `muted` alone."""


@contextmanager
def muted() -> Iterator[None]:
    """Ignore `ConvergenceWarning` in this thread, by a filter that leaves with it."""
    entry = ("ignore", None, _Muted, None, 0)
    filters: Any = warnings.filters
    token = _is_muted.set(True)
    filters.insert(0, entry)
    try:
        yield
    finally:
        _is_muted.reset(token)
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(entry)
