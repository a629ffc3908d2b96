"""One measurement, in a process that `run.py` starts for it.

The answer goes to a file as JSON.

Peak memory is that of the whole process during the timed call. Reading it needs Linux.
"""

import gc
import json
import re
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from importlib import import_module
from pathlib import Path

BUDGET, MOST = (
    0.5,
    15,
)  # seconds, set-up included, and calls after which repeating stops
LONG = 5.0  # seconds of a call, beside which the imports that it sets off do not matter


def peak() -> float:
    """The most megabytes held since the last reset, by this process or by a child."""
    own = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def once(prepare: Callable[[], Callable[[], object]], limit: float) -> dict:
    """A fresh set-up and one timed call.

    Past `limit` seconds the alarm ends the process, even inside C.
    """
    call = prepare()
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    modules, start = len(sys.modules), time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, limit)
    value = call()
    signal.setitimer(signal.ITIMER_REAL, 0)
    seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "megabytes": peak(),
        "value": float(value) if isinstance(value, int | float) else None,
        "warm": len(sys.modules) == modules or seconds > LONG,
    }


def best(
    prepare: Callable[[], Callable[[], object]], limit: float, least: int = 1
) -> dict:
    """The least time and memory of as many calls as fit the budget.

    The last of them runs with imports warm.
    """
    runs, start = [once(prepare, limit)], time.perf_counter()
    least = 1 if runs[0]["seconds"] > LONG else least
    budget = BUDGET - runs[0]["seconds"] * runs[0]["warm"]
    while len(runs) < MOST and (
        len(runs) < least
        or not runs[-1]["warm"]
        or time.perf_counter() - start < budget - runs[-1]["seconds"]
    ):
        runs.append(once(prepare, limit))
    return {
        **runs[-1],
        **{key: min(run[key] for run in runs) for key in ("seconds", "megabytes")},
    }


def contents(feature: str) -> dict:
    module = import_module(f"features.{feature}")
    races = getattr(module, "RACES", [])
    return {
        "jobs": [job.name for job in getattr(module, "JOBS", [])],
        "races": [
            {key: getattr(race, key) for key in ("name", "goal", "peer", "threads")}
            for race in races
        ],
    }


def listing(features: list[str]) -> dict:
    return {feature: contents(feature) for feature in features}


def job(feature: str, index: int, limit: float) -> dict:
    """The library's figures at both sizes, and the command's arguments by folder."""
    chosen, commands = import_module(f"features.{feature}").JOBS[index], {}
    library = [best(partial(chosen.prepare, size), limit) for size in (1, 10)]
    for size in (1, 10) if chosen.command else ():
        (folder := Path(f"size{size}").resolve()).mkdir()
        with chdir(folder):
            commands[str(folder)] = chosen.command(size)
    return {"library": library, "commands": commands}


def side(feature: str, index: int, name: str, limit: float) -> dict:
    return best(
        getattr(import_module(f"features.{feature}").RACES[index], name), limit, least=2
    )


if __name__ == "__main__":
    task, *arguments = json.loads(sys.argv[1])
    answer = {"listing": listing, "job": job, "side": side}[task](*arguments)
    Path(sys.argv[2]).write_text(json.dumps(answer))
