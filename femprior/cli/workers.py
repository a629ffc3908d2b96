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
    """A pool whose tasks cannot be cancelled, and end when its workers do.

    Python 3.11 prints a traceback if workers are ended after a task was cancelled.
    """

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
    # A forked process would inherit the locks of the progress thread.
    context = multiprocessing.get_context("spawn")
    with Pool(min(jobs, tasks), context, initializer=_initialise_worker) as pool:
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


def _initialise_worker() -> None:
    """A worker leaves Ctrl-C and stdout to the command."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr
