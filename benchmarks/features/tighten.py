"""`tighten`, van Trees and Gill-Levit: time limits, growth, QuanEstimation's OBB."""

from bisect import bisect_left
from functools import partial

import numpy as np
import skfem
from harness import Job, Race
from quanestimation_peer import load
from scipy import stats

import femprior as fp

SQUARE = fp.box((-1, 1), (-1, 1))
QUBIT_BOUND = 0.0370898934
PAULI = np.array(
    [[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]
)
LINES = {
    "normal mean in ±0.5": ((-0.5, 0.5), 1, {}, 0.12686999),
    "normal mean in ±1": ((-1, 1), 1, {}, 0.30016992),
    "binomial": ((0, 1), "1/(x*(1 - x))", {"n": 10}, 1 / (4 * (1 + 10**0.5) ** 2)),
    "direct imaging": ((0, 2), "x^2/8", {"n": 1e4}, 0.00966180),
    "target x²": ((1, 2), 1, {"n": 10, "target": "x^2"}, 0.4301606),
    "target x², direction 1": (
        (1, 2),
        1,
        {"n": 10, "target": "x^2", "direction": 1},
        0.1862627,
    ),
    "natural direction": (
        (0, 3),
        "1 + x^2",
        {"n": 50, "direction": "natural"},
        0.01042825,
    ),
}


def to_tolerance(domain, fisher, settings, exact, tol):
    """The timed call returns the bound's relative error."""
    return lambda: abs(
        fp.tighten(fp.Problem(domain, fisher, **settings), tol=tol).bound / exact - 1
    )


def bloch(x, derivative=0):
    """The state with Bloch vector (cos²x, sin x, sin x cos x), or a derivative.

    Its shape is (2, 2, points).
    """
    shift, growth = derivative * np.pi / 2, 2**derivative / 2
    level = np.full_like(x, derivative == 0)
    vector = [
        level,
        level / 2 + growth * np.cos(2 * x + shift),
        np.sin(x + shift),
        growth * np.sin(2 * x + shift),
    ]
    return (PAULI.reshape(4, 4).T / 2 @ vector).reshape(2, 2, -1)


def our_qubit():
    def run():
        problem = fp.Problem(
            fp.interval(-np.pi / 2, np.pi / 2),
            model=fp.models.quantum(lambda x: bloch(x)),
        )
        prior = fp.bounds.gill_levit(
            problem, lambda x: np.exp(-(x**2) / (2 * 0.2**2)), tol=1e-7
        )
        return abs(prior.bound / QUBIT_BOUND - 1)

    return run


def their_qubit():
    """OBB on the coarsest grid that reaches 1e-7.

    It gets vectorised states and exact derivatives.
    """
    bound = load("OBB")

    def run(points):
        x = np.linspace(-np.pi / 2, np.pi / 2, points)
        density = np.exp(-(x**2) / (2 * 0.2**2)) / (0.2 * np.sqrt(2 * np.pi))
        state, *slopes = (bloch(x, order).transpose(2, 0, 1) for order in range(3))
        states = list(state), *([[matrix] for matrix in slope] for slope in slopes)
        return abs(bound(x, density, -x / 0.2**2 * density, *states) / QUBIT_BOUND - 1)

    grids = range(20, 1000)
    return partial(
        run, grids[bisect_left(grids, True, key=lambda points: run(points) < 1e-7)]
    )


def meshed_square(size):
    side = np.linspace(-1, 1, round(np.sqrt(1000 * size)) + 1)
    return fp.Problem(
        fp.read_mesh(skfem.MeshTri.init_tensor(side, side)), "1 + x^2 + y^2", n=10
    )


def many_parameters(size):
    p = 4 * size

    def fisher(x, *rest):
        matrices = np.eye(p)[:, :, None] + 0 * x
        matrices[0, 0] += x**2 + sum((t - 0.3 * x) ** 2 for t in rest)
        return matrices

    return partial(
        fp.tighten, fp.Problem(fp.box(*[(-1, 1)] * p), fisher, n=10, target="x1")
    )


JOBS = [
    Job(
        "tighten on 2,000 triangles",
        lambda size: partial(fp.tighten, meshed_square(size), tol=0.05),
    ),
    Job("tighten, one target among 4 parameters", many_parameters),
    Job(
        "tighten, an information with 5 wells",
        lambda size: partial(
            fp.tighten,
            fp.Problem(fp.interval(0, 5 * size), "2 + cos(2*pi*x)", n=10),
            tol=1e-4,
        ),
        lambda size: [
            "tighten",
            "--box",
            f"0:{5 * size}",
            "--fisher",
            "2 + cos(2*pi*x)",
            "-n",
            "10",
            "--tol",
            "1e-4",
        ],
    ),
    Job(
        "gill_levit on 2,000 triangles",
        lambda size: partial(fp.bounds.gill_levit, meshed_square(size), 1, tol=1e-4),
    ),
    Job(
        "van_trees on 2,000 triangles",
        lambda size: partial(
            fp.bounds.van_trees, meshed_square(size), [stats.norm(0, 0.1)] * 2
        ),
    ),
]

VALLEY = "[[1 + 100*(y - x)^2, 0], [0, 1]]"
RACES = [
    *(
        Race(
            f"tighten to 1e-4, {name}",
            partial(to_tolerance, fp.interval(*ends), *rest, 1e-4),
            1,
        )
        for name, (ends, *rest) in LINES.items()
    ),
    Race(
        "tighten to 1%, disc",
        partial(to_tolerance, fp.ball((0, 0), 1), 1, {}, 0.5141, 1e-2),
        10,
    ),
    Race(
        "tighten to 5%, ball",
        partial(to_tolerance, fp.ball((0, 0, 0), 1), 1, {}, 2 / 3, 5e-2),
        60,
    ),
    Race(
        "tighten to 1e-4, one target on the disc",
        partial(to_tolerance, fp.ball((0, 0), 1), 1, {"target": "x"}, 0.30016992, 1e-4),
        10,
    ),
    Race(
        "tighten to 1e-4, one target in a valley (the bound)",
        lambda: (
            lambda: fp.tighten(fp.Problem(SQUARE, VALLEY, target="x"), tol=1e-4).bound
        ),
        10,
    ),
    Race("gill_levit to 1e-7, qubit", our_qubit, 2, "QuanEstimation OBB", their_qubit),
]
