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

    An executor needs only `submit`. Everything travels by cloudpickle, so that lambdas
    reach any pool of processes.
    """
    if executor is None:
        yield from map(function, items)
        return
    if not hasattr(executor, "submit"):
        raise InputError(
            f"executor is {executor!r:.60}. Give one such as ProcessPoolExecutor(4)."
        )
    packed = cloudpickle.dumps(function)
    futures = [executor.submit(_call, packed, cloudpickle.dumps(i)) for i in items]
    try:
        for future in futures:
            yield cloudpickle.loads(future.result())
    finally:
        for future in futures:
            if not future.done():
                future.cancel()


def _call(function: bytes, item: bytes) -> bytes:
    return cloudpickle.dumps(cloudpickle.loads(function)(cloudpickle.loads(item)))
