"""Work that is handed to the user's executor."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, TypeVar

import cloudpickle

from femprior.errors import InputError

T = TypeVar("T")


def mapped(
    function: Callable[[Any], T], items: Iterable[Any], executor: Executor | None
) -> Iterator[T]:
    """The function of each item, in order. Without an executor it runs here.

    An executor needs only `submit`. What it pickles travels by cloudpickle, so that
    lambdas reach any pool of processes.
    """
    if executor is None:
        yield from map(function, items)
        return
    if not hasattr(executor, "submit"):
        raise InputError(
            f"executor is {executor!r:.60}. Give one such as ProcessPoolExecutor(4)."
        )
    futures = [executor.submit(_call, _Parcel((function, item))) for item in items]
    try:
        for future in futures:
            yield future.result().contents
    finally:
        for future in futures:
            if not future.done():
                future.cancel()


class _Parcel:
    """A wrapper that is pickled by cloudpickle, and left alone by a pool of threads."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (cloudpickle.dumps(self.contents),)


def _unpacked(pickled: bytes) -> _Parcel:
    return _Parcel(cloudpickle.loads(pickled))


def _call(parcel: _Parcel) -> _Parcel:
    function, item = parcel.contents
    return _Parcel(function(item))
