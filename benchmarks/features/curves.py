"""One target among several parameters: the hardest curve."""

import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import skfem
from harness import Job, Race

import femprior as fp

TOL = 1e-6
WELL, STRAIGHT = (
    120.6121533478,
    1 + np.pi**2,
)  # E_min from a spectral solve, and in closed form
COUPLED = "[[2 + x*y, sin(x + y)], [sin(x + y), 1.5 + y]]"


def on_square(fisher: str, direction: object, n: float) -> fp.Problem:
    return fp.Problem(
        fp.box((-1, 1), (-1, 1)), fisher, n=n, target="x", direction=direction
    )


def well_formula(count: int) -> str:
    nuisances = " + ".join(f"(x{i} - 0.3)^2" for i in range(2, count + 1))
    return f"diag(1 + x1^2 + {nuisances}{', 1' * (count - 1)})"


def many(count: int) -> fp.Problem:
    return fp.Problem(
        fp.box(*[(-1, 1)] * count), well_formula(count), n=100, target="x1"
    )


edge = partial(on_square, "diag(2 + x^2 + y, 1)", (1, 0), 100)
ROWS = {  # the problem, E_min, and the time limit in seconds
    "inner line": (
        partial(on_square, "diag(1 + x^2 + (y - 0.3)^2, 1)", (1, 0), 100),
        WELL,
        1,
    ),
    "edge": (edge, WELL, 1),
    "parabola": (
        partial(
            on_square, "diag(1 + x^2 + (y - 0.3*x^2 - 0.2)^2, 0)", "[1, 0.6*x]", 100
        ),
        WELL,
        1,
    ),
    "diagonal": (partial(on_square, "diag(1, 0)", (1, 1), 1), STRAIGHT, 1),
    "diameter": (
        lambda: fp.Problem(fp.ball((0, 0), 1), 1, target="x", direction=(1, 0)),
        STRAIGHT,
        1,
    ),
    "20 parameters": (partial(many, 20), WELL, 10),
}


def row(make: Callable[[], fp.Problem], energy: float) -> Callable[[], float]:
    return lambda: fp.solve(make(), tol=TOL).energy / energy - 1


def edge_on_mesh() -> Callable[[], float]:
    """The best of the meshes and orders that take at most twice the curve's time.

    Both sides then take about as long, so it is their errors that are to be compared.
    """

    def error(cells: int, order: int) -> float:
        grid = np.linspace(-1, 1, cells + 1)
        with warnings.catch_warnings(action="ignore", category=fp.ConvergenceWarning):
            problem = edge().replace(domain=skfem.MeshTri.init_tensor(grid, grid))
            return fp.solve(problem, adapt=False, order=order).energy / WELL - 1

    def timed(call: Callable[[], float]) -> tuple[float, float]:
        start = time.process_time()
        return call(), time.process_time() - start

    budget = 2 * min(timed(row(edge, WELL))[1] for _ in range(3))
    errors = {}
    for order in (2, 4, 8):
        for cells in 2 ** np.arange(1, 9):
            value, seconds = timed(partial(error, cells, order))
            if seconds > budget and errors:
                break
            errors[cells, order] = value
    return partial(error, *min(errors, key=errors.__getitem__))


def nuisances(size: int) -> Callable[[], object]:
    return partial(fp.solve, many(5 * size))


def nuisances_command(size: int) -> list[str]:
    return [
        "solve",
        *["--box", "-1:1"] * (5 * size),
        "--fisher",
        well_formula(5 * size),
        "-n",
        "100",
        "--target",
        "x1",
    ]


def meshed(size: int) -> Callable[[], object]:
    """Bending curves on a plate with a hole whose outline has ever more vertices."""
    angles = np.linspace(0, 2 * np.pi, 100 * size, endpoint=False)
    circle = np.transpose([np.cos(angles), np.sin(angles)])
    return partial(
        fp.solve,
        fp.Problem(fp.polygon(0.8 * circle, [0.3 * circle]), COUPLED, n=30, target="x"),
    )


JOBS = [
    Job("hardest curve, 5 and 50 parameters", nuisances, nuisances_command),
    Job("hardest curve around a hole", meshed),
]
RACES = [
    *(
        Race(f"hardest curve: {name}", partial(row, make, energy), limit)
        for name, (make, energy, limit) in ROWS.items()
    ),
    Race(
        "edge: error in equal time",
        partial(row, edge, WELL),
        0.25,
        "the solve on a mesh",
        edge_on_mesh,
    ),
]
