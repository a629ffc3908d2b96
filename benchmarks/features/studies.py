"""Sweeps, sample sizes, formulas and derivatives."""

from collections.abc import Callable

import numpy as np
from harness import Job, Race

import femprior as fp

WELL = "(x - 0.3)^2 + 2*(y + 0.2)^2 + 0.5*sin(3*x*y)^2"
HUNDRED = np.geomspace(1, 1e8, 100)


def well() -> fp.Problem:
    return fp.Problem(fp.box((-1, 1), (-1, 1)), WELL)


def swept() -> Callable[[], float]:
    problem = well()
    return lambda: float(fp.sweep(problem, HUNDRED).bound[-1])


def separate() -> Callable[[], float]:
    problem = well()
    return lambda: [fp.solve(problem.replace(n=n)).bound for n in HUNDRED][-1]


def sweep(size: int) -> Callable[[], object]:
    problem = well()
    return lambda: fp.sweep(problem, np.geomspace(1, 1e8, 10 * size))


def sweep_command(size: int) -> list[str]:
    return [
        "sweep",
        "--box",
        "-1:1",
        "--box",
        "-1:1",
        "--fisher",
        WELL,
        "-n",
        f"1:1e8:{10 * size}",
    ]


def sample_size(size: int) -> Callable[[], object]:
    problem = well()
    return lambda: fp.sample_size(problem, rmse=0.05 / size, method=fp.solve)


def sample_size_command(size: int) -> list[str]:
    problem = ["--box", "-1:1", "--box", "-1:1", "--fisher", WELL]
    return ["sample-size", *problem, "--rmse", f"{0.05 / size}", "--method", "solve"]


def cramer_rao(size: int) -> Callable[[], object]:
    """A matrix formula and the derivative of a target, on many points."""
    problem = well().replace(
        fisher="[[1 + x^2, x*y], [x*y, 1 + y^2]]", target="sin(x) * exp(y)"
    )
    theta = problem.domain.sample(100_000 * size)
    return lambda: problem.cramer_rao(*theta)


JOBS = [
    Job("sweep of a 2-D well, 10 or 100 values of n", sweep, sweep_command),
    Job("sample size of a 2-D well", sample_size, sample_size_command),
    Job("Cramér-Rao bound at 1e5 or 1e6 points", cramer_rao),
]
RACES = [
    Race(
        "100 values of n from 1 to 1e8, 2-D",
        swept,
        goal=3,
        peer="separate solves",
        theirs=separate,
    )
]
