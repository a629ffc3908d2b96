"""The local processes behind --jobs."""

import multiprocessing
import signal
import sys
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any

from femprior.errors import InputError


class Pool(futures.ProcessPoolExecutor):
    """Its tasks end with its workers. Python 3.11 prints a traceback if one was cancelled before that."""

    def submit(self, *task: Any, **keywords: Any) -> futures.Future:
        future = super().submit(*task, **keywords)
        future.cancel = lambda: False  # type: ignore[method-assign]
        return future


@contextmanager
def processes(jobs: int, tasks: int) -> Iterator[futures.Executor | None]:
    """A pool of workers, or none for one job. An error or Ctrl-C ends them at once."""
    if jobs < 1:
        raise InputError(f"--jobs is {jobs}. Give the number of processes, 1 or more.")
    if jobs == 1:
        yield None
        return
    context = multiprocessing.get_context(
        "spawn"
    )  # a fork would inherit the progress thread's locks
    with Pool(min(jobs, tasks), context, initializer=step_back) as pool:
        try:
            yield pool
        except futures.BrokenExecutor:
            raise InputError(
                "A worker of --jobs ended abruptly, as when memory runs out or the "
                "model's code crashes. "
                "Run with fewer jobs."
            ) from None
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise


def step_back() -> None:
    """A worker leaves Ctrl-C and stdout to the command."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr
