"""Calls from several threads leave BLAS as they found it."""

from contextlib import contextmanager
from threading import Event, Thread
from types import SimpleNamespace

from femprior import threads


def test_a_call_that_overlaps_another_does_not_restore_its_limit(monkeypatch):
    """The second call sees two threads at first, and one by the time it could limit."""
    pool = SimpleNamespace(num_threads=2)
    size = [2]

    @contextmanager
    def limit(limits):
        before = size[0]
        size[0] = limits
        yield
        size[0] = before

    pools = SimpleNamespace(lib_controllers=[pool], limit=limit)
    monkeypatch.setattr(threads, "_pools", lambda: pools)

    @threads.single_threaded
    def wait(entered, leave):
        entered.set()
        leave.wait(10)

    calls = []
    for _ in range(2):
        entered, leave = Event(), Event()
        thread = Thread(target=wait, args=(entered, leave))
        thread.start()
        entered.wait(10)
        calls.append((thread, leave))
    assert size == [1]
    for thread, leave in calls:
        leave.set()
        thread.join()
    assert size == [2]
