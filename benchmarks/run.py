"""Time every feature, race the peers, and print the results as Markdown tables.

    python benchmarks/run.py                  everything
    python benchmarks/run.py ground sweep     by a word of their name, peer or file
    python benchmarks/run.py --only races     or jobs

The races need the peers: `pip install ngsolve`, and see quanestimation_peer.py.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer

HERE = Path(__file__).resolve().parent
LIMIT = 60.0  # seconds for one timed call
SET_UP = 180.0  # seconds more for a whole process
PATIENCE, MARGIN = (
    12.0,
    1.1,
)  # a peer is stopped after so many seconds, once it has lost by this × the goal
# These would keep OpenBLAS from its best kernels, and make Python compile every import
# anew.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
THREADS = (
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NGS_NUM_THREADS",
)
JOB_COLUMNS = (
    "job",
    "library",
    "at 10×",
    "growth",
    "MB",
    "at 10×",
    "command",
    "at 10×",
    "MB at 10×",
)
RACE_COLUMNS = (
    "race",
    "peer",
    "threads",
    "femprior",
    "peer's",
    "speed-up",
    "goal",
    "met",
    "MB",
    "results",
)


class Failed(Exception):
    """A process gave no answer; the message says why."""


class Stopped(Failed):
    """A timed call ran past its limit."""


def execute(arguments: list[str], folder: str, threads: int, limit: float) -> dict:
    """Run Python in a folder, and give its wall time and peak memory."""
    environment = {
        key: value for key, value in os.environ.items() if key not in HANDICAPS
    }
    environment |= dict.fromkeys(THREADS, str(threads)) | {"MPLBACKEND": "agg"}
    log, start = Path(folder, "output.log"), time.perf_counter()
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
        )
    (timer := Timer(limit, process.kill)).start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
    finally:
        timer.cancel()
    seconds, process.returncode = (
        time.perf_counter() - start,
        os.waitstatus_to_exitcode(status),
    )
    if process.returncode == -signal.SIGALRM:
        raise Stopped("out of time")
    if process.returncode:
        lines = log.read_text().strip().splitlines()
        raise Failed(
            f"failed: {lines[-1][:100] if lines else f'exit code {process.returncode}'}"
        )
    return {"seconds": seconds, "megabytes": usage.ru_maxrss / 1024}


def measure(folder: str, *task: object, threads: int = 1) -> dict:
    """The answer of measure.py to a task.

    This process stays small, as children inherit its peak.
    """
    answer = Path(folder, "answer.json")
    execute(
        [str(HERE / "measure.py"), json.dumps(task), str(answer)],
        folder,
        threads,
        LIMIT + SET_UP,
    )
    return json.loads(answer.read_text())


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds > 0.9995 else f"{1000 * seconds:.3g} ms"


def job_cells(feature: str, index: int) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        answer = measure(folder, "job", feature, index, LIMIT)
        small, large = answer["library"]
        yield from (duration(small["seconds"]), duration(large["seconds"]))
        yield f"{large['seconds'] / small['seconds']:.1f}×"
        yield from (f"{small['megabytes']:.0f}", f"{large['megabytes']:.0f}")
        runs = [
            execute(["-m", "femprior", *words], at, 1, LIMIT)
            for at, words in answer["commands"].items()
        ]
        yield from (duration(run["seconds"]) for run in runs)
        yield from (f"{run['megabytes']:.0f}" for run in runs[1:])


def race_cells(feature: str, index: int, race: dict) -> Iterator[str]:
    def side(name: str, limit: float) -> dict:
        with TemporaryDirectory() as folder:
            return measure(
                folder, "side", feature, index, name, limit, threads=race["threads"]
            )

    yield from (race["peer"], str(race["threads"]))
    sides, goal = [ours := side("ours", LIMIT)], race["goal"]
    yield duration(ours["seconds"])
    if race["peer"]:
        seconds = max(PATIENCE, MARGIN * goal * ours["seconds"])
        try:
            sides.append(side("theirs", seconds))
            seconds, over = sides[1]["seconds"], ""
        except Stopped:
            over = "over "
        met = seconds >= goal * ours["seconds"]
        yield from (
            over + duration(seconds),
            f"{over}{seconds / ours['seconds']:.3g}×",
            f"{goal:g}×",
        )
    else:
        met = ours["seconds"] <= goal
        yield from ("", "", duration(goal))
    yield "yes" if met else "no"
    yield " / ".join(f"{run['megabytes']:.0f}" for run in sides)
    values = [run["value"] for run in sides if run["value"] is not None]
    yield " / ".join(
        f"{value:.1e}" if abs(value) < 1e-3 else f"{value:.10g}" for value in values
    )


def print_table(
    columns: tuple[str, ...], rows: list[tuple[str, Iterator[str]]]
) -> bool:
    """Print each row as it is measured, and say whether all of them ran."""
    ran = True
    if rows:
        print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for name, pending in rows:
        cells = [name]
        try:
            cells.extend(pending)
        except Failed as failure:
            cells.append(str(failure))
            ran = False
        cells += [""] * (len(columns) - len(cells))
        print(
            "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |",
            flush=True,
        )
    return ran


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "words", nargs="*", help="run only what has one of these in its name"
    )
    parser.add_argument("--only", choices=("jobs", "races"))
    options, jobs, races = parser.parse_args(), [], []

    def wanted(*names: str) -> bool:
        return any(
            word.lower() in " ".join(names).lower() for word in options.words or [""]
        )

    features = sorted(path.stem for path in (HERE / "features").glob("*.py"))
    with TemporaryDirectory() as folder:
        listings = measure(folder, "listing", features)
    for feature, listed in listings.items():
        for index, name in enumerate(listed["jobs"]):
            if options.only != "races" and wanted(feature, name):
                jobs.append((name, job_cells(feature, index)))
        for index, race in enumerate(listed["races"]):
            if options.only != "jobs" and wanted(feature, race["name"], race["peer"]):
                races.append((race["name"], race_cells(feature, index, race)))
    if not jobs + races:
        parser.error(f"nothing has such a name. The files are {', '.join(features)}.")
    sys.exit(
        not all([print_table(RACE_COLUMNS, races), print_table(JOB_COLUMNS, jobs)])
    )


if __name__ == "__main__":
    main()
