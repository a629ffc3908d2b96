"""What the benchmarks share: how a job is declared.

A module in `features/` lists `JOBS` (a feature at two sizes, the large one ten times
the small) and `RACES` (femprior against a peer, or against a time limit). `run.py` runs
each in a process of its own, in a scratch folder, and repeats the set-up before every
timed call, so that no cache flatters it.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """`prepare(size)` sets up size 1 or 10, untimed, and returns the call to time.

    `command(size)` may write files into the working folder, and returns the arguments
    of `femprior` that do the same job.
    """

    name: str
    prepare: Callable[[int], Callable[[], object]]
    command: Callable[[int], list[str]] | None = None


@dataclass(frozen=True)
class Race:
    """`ours()` and `theirs()` do the untimed set-up and return the calls to time.

    Each timed call returns a number for the table: its error against the known answer,
    or its result. `goal` is the speed-up wanted over the peer or, with no peer, the
    time limit in seconds.
    """

    name: str
    ours: Callable[[], Callable[[], float]]
    goal: float
    peer: str = ""
    theirs: Callable[[], Callable[[], float]] | None = None
    threads: int = 1
