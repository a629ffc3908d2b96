"""`solve` on a mesh: beside NGSolve and the textbook script, and on untuned inputs."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module

import grids
import meshio
import numpy as np
from harness import Job, Race
from scipy.spatial import Delaunay

import femprior as fp

Call = Callable[[], float]
L_SHAPE = 4 * 9.639723844021941  # published by Jones
# Extrapolated from NGSolve's hp meshes. Order 7 with 5 layers gives 42.128245.
FICHERA = 42.12816
# Where Θ is, n, the exact E of −4Δψ + n|x|²ψ = Eψ, and the accuracy wanted.
CASES = {
    "1-D well": (partial(fp.interval, 0, 1), 1e6, 6e3, 1e-8),
    "L-shape": (
        partial(fp.polygon, [(0, 0), (1, 0), (1, 1), (-1, 1), (-1, -1), (0, -1)]),
        0,
        L_SHAPE,
        1e-8,
    ),
    "2-D well": (partial(fp.box, *[(-1, 1)] * 2), 1e8, 4e4, 1e-8),
    "3-D well": (partial(fp.box, *[(-1, 1)] * 3), 1e8, 6e4, 1e-6),
    "Fichera corner": (
        lambda: fp.read_mesh(as_meshio(grids.notched(3, 2))),
        0,
        FICHERA,
        1e-4,
    ),
}
# The fastest settings of a scan that meet the accuracy: the adaptive loop's start and
# order, ...
ADAPTIVE = {
    "L-shape": (grids.notched(2, 4), 4, 4),
    "2-D well": (grids.cube(2, 4), 5, 4),
}
# ... and the hand-made meshes, which in 3-D beat that loop by far. Each row ends with
# the speed-up wanted.
HAND_MADE = {
    "1-D well": ("hp_well", (1, 1e6, 14, 4, 5.6), 0.2),
    "L-shape": ("hp_lshape", (8, 6, 0.2), 0.5),
    "2-D well": ("hp_well", (2, 1e8, 8, 4, 4.8), 0.5),
    "3-D well": ("hp_well", (3, 1e8, 6, 4, 4.1), 2),
    "Fichera corner": ("hp_fichera", (5, 2, 0.15), 2),
}


def as_meshio(grid: grids.Grid) -> meshio.Mesh:
    points, cells = grid
    kind = {2: "triangle", 3: "tetra"}[points.shape[1]]
    return meshio.Mesh(
        np.pad(points, ((0, 0), (0, 3 - points.shape[1]))), [(kind, cells)]
    )


def oscillator(
    domain: fp.Domain, n: float, direction: object = "gradient"
) -> fp.Problem:
    """The problem whose operator is −4Δ + n|x|², for the direction "gradient"."""
    p = domain.dimension
    return fp.Problem(
        domain,
        f"({' + '.join(f'{x}^2' for x in 'xyz'[:p])}) / {p}",
        n=n,
        direction=direction,
    )


def sheared(x, y) -> list[list]:
    """An anisotropic direction with a divergence. Its N, the trace, is constant."""
    return [[1 + 0.4 * x * y, 0.8 + 0.3 * x * x], [0.3 * y, 1 - 0.4 * x * y]]


def uneven(x, y) -> list[list]:
    """One whose N varies, so the eigenvector's error enters the bound linearly."""
    return [sheared(x, y)[0], [0.3 * y, 1 + 0.2 * x]]


def on_given(name: str, direction: object = "gradient") -> Call:
    problem = oscillator(fp.read_mesh(as_meshio(grids.given(name))), 100, direction)
    return lambda: fp.solve(problem, order=2, adapt=False, tol=1e-9).energy


def peer_on_given(peer: str, name: str, **options: object) -> Call:
    return import_module(peer).on_given(grids.given(name), 100, **options)


def error_of(energy: Call, case: str) -> Call:
    return lambda: energy() / CASES[case][2] - 1


def to_accuracy(case: str) -> Call:
    domain, n, _, tol = CASES[case]
    problem = oscillator(domain(), n)
    return error_of(lambda: fp.solve(problem, tol=tol).energy, case)


def peer_adaptive(case: str) -> Call:
    return error_of(
        import_module("ngsolve_peer").adaptive(*ADAPTIVE[case][:2], *CASES[case][1:]),
        case,
    )


def peer_hand_made(case: str) -> Call:
    name, settings, _ = HAND_MADE[case]
    return error_of(
        getattr(import_module("ngsolve_peer"), name)(*settings, CASES[case][3]), case
    )


def python(*arguments: str) -> Callable[[], object]:
    return partial(
        subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
    )


def given_race(name: str, peer: str, goal: float, threads: int = 1) -> Race:
    theirs = partial(peer_on_given, f"{peer.lower()}_peer", name)
    return Race(
        f"given mesh {name}", partial(on_given, name), goal, peer, theirs, threads
    )


def accuracy_race(
    case: str, goal: float, peer: str, theirs: Callable[[str], Call]
) -> Race:
    name = f"{case} to {CASES[case][3]:.0e}"
    return Race(name, partial(to_accuracy, case), goal, peer, partial(theirs, case))


def start_race(name: str, arguments: str, goal: float) -> Race:
    ours = partial(python, "-m", "femprior", *arguments.split())
    theirs = partial(python, "-c", "import scipy.sparse.linalg, skfem")
    return Race(
        f"start-up: {name}", ours, goal, "importing SciPy and scikit-fem", theirs
    )


GIVEN = ("L200k", "L1M", "C100k")
RACES = [
    *(given_race(name, "NGSolve", 3) for name in GIVEN),
    *(given_race(name, "NGSolve", 2, threads=2) for name in GIVEN),
    *(given_race(name, "textbook", 15) for name in GIVEN),
    *(
        Race(
            f"given mesh L200k, anisotropic varying direction, {kind} N",
            partial(on_given, "L200k", direction),
            goal=2,
            peer="NGSolve",
            theirs=partial(peer_on_given, "ngsolve_peer", "L200k", fields=direction),
        )
        for kind, direction in {"constant": sheared, "varying": uneven}.items()
    ),
    *(
        accuracy_race(case, row[2], "NGSolve, adaptive", peer_adaptive)
        for case, row in ADAPTIVE.items()
    ),
    *(
        accuracy_race(case, row[2], "NGSolve, hand-made hp", peer_hand_made)
        for case, row in HAND_MADE.items()
    ),
    start_race("--help", "--help", 1),
    start_race("a small solve", "solve --box 0:2 --fisher x^2/8 -n 100", 0.5),
]


def scattered(dimension: int, size: int) -> list[str]:
    """A file with a random Delaunay mesh of a cube, of about size × 10,000 cells."""
    side = round((size * 10_000 / {2: 2, 3: 6.5}[dimension]) ** (1 / dimension))
    points = grids.cube(dimension, side)[0]
    inner = np.abs(points) < 1 - 1e-9
    points = (
        points
        + inner * np.random.default_rng(0).uniform(-0.8, 0.8, points.shape) / side
    )
    as_meshio((points, Delaunay(points).simplices)).write(
        path := f"scattered{size}.vtu"
    )
    return [path, "--no-adapt"]


def curved(size: int) -> list[str]:
    """A file with size × 10,000 bent quadratic triangles on a piece of a ring."""
    points, cells = grids.cube(2, round((size * 5_000) ** 0.5))
    edges, numbers = np.unique(
        np.sort(cells[:, [[0, 1], [1, 2], [2, 0]]]).reshape(-1, 2),
        axis=0,
        return_inverse=True,
    )
    s, angle = np.vstack([points, points[edges].mean(axis=1)]).T
    nodes = np.transpose(
        [(2 + s) * np.cos(2 * angle), (2 + s) * np.sin(2 * angle), 0 * s]
    )
    cells = np.hstack([cells, len(points) + numbers.reshape(-1, 3)])
    meshio.Mesh(nodes, [("triangle6", cells)]).write(path := f"curved{size}.vtu")
    return [path, "--no-adapt"]


def coarse(
    shape: Callable[[int, int], grids.Grid], dimension: int, tol: float, size: int
) -> list[str]:
    """A file with a few cells to adapt from. The tolerance falls as 1/size."""
    as_meshio(shape(dimension, 2)).write("coarse.vtu")
    return ["coarse.vtu", "--tol", str(tol / size)]


def job(
    name: str,
    source: Callable[[int], list[str]],
    fisher: str,
    n: float,
    direction: str = "",
) -> Job:
    def prepare(size: int) -> Call:
        path, option, *tol = source(size)
        problem = fp.Problem(path, fisher, n=n, direction=direction or None)
        return partial(
            fp.solve, problem, adapt=option != "--no-adapt", tol=float(*tol or [1e-4])
        )

    def command(size: int) -> list[str]:
        return [
            "solve",
            *source(size),
            "--fisher",
            fisher,
            "-n",
            str(n),
            *["--direction", direction] * bool(direction),
        ]

    return Job(f"solve: {name}", prepare, command)


ANISOTROPIC = "[[30 + 20*sin(3*y), 3*x], [3*x, 1 + x^2 + y^2]]"
COSTLY = " + ".join(
    f"exp(-((x - {np.cos(k):.2f})^2 + (y - {np.sin(2 * k):.2f})^2) * 4)"
    f" * cos({k}*x*y/9)^2"
    for k in range(20)
)
TIED = "min((x - 0.47)^2 + (y - 0.31)^2, 1.0002*((x + 0.55)^2 + (y + 0.4)^2))"
SQUARE, CUBE = (
    partial(coarse, grids.cube, 2, 1e-5),
    partial(coarse, grids.cube, 3, 1e-3),
)
JOBS = [
    job(
        "unstructured triangles, 1e4 or 1e5",
        partial(scattered, 2),
        "1 + (x - 0.4)^2 + y^4",
        300,
    ),
    job(
        "unstructured tetrahedra, 1e4 or 1e5",
        partial(scattered, 3),
        "1 + (x - 0.4)^2 + y^4 + x*z",
        300,
    ),
    job("curved triangles, 1e4 or 1e5", curved, "1/(1 + x^2 + 2*y^2)", 300),
    job(
        "anisotropic F on 1e4 or 1e5 triangles", partial(scattered, 2), ANISOTROPIC, 100
    ),
    job("nearly tied wells on 1e4 or 1e5 triangles", partial(scattered, 2), TIED, 1e4),
    job("anisotropic F to 1e-5 or 1e-6", SQUARE, ANISOTROPIC, 100),
    job("costly F to 1e-5 or 1e-6", SQUARE, COSTLY, 1e4),
    job(
        "varying direction to 1e-5 or 1e-6",
        SQUARE,
        "1 + x^2",
        100,
        "[[exp(y/2), sin(x)], [-x*y/3, 2 - exp(y/2)]]",
    ),
    job("nearly tied wells to 1e-5 or 1e-6", SQUARE, TIED, 1e7),
    job(
        "off-centre 3-D well to 1e-3 or 1e-4",
        CUBE,
        "(x - 0.37)^2 + 5*(y + 0.6)^2 + (z - x*y)^2",
        1e6,
    ),
    job(
        "3-D re-entrant edges to 1e-3 or 1e-4",
        partial(coarse, grids.notched, 3, 1e-3),
        "2 + x - y*z",
        10,
    ),
]
