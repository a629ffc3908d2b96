"""Reading, cleaning and checking a mesh, at 100,000 cells and at a million."""

from collections.abc import Callable
from functools import partial

import meshio
import numpy as np
import skfem
from harness import Job, Race

import femprior as fp

KINDS = {
    "triangle": (skfem.MeshTri, 2, 2),
    "tetra": (skfem.MeshTet, 3, 6),
}  # dimension, cells in a cube


def write(kind: str, size: int, suffix: str = "vtu") -> str:
    """A file of about size × 100,000 cells on a cube, with jittered inner nodes."""
    shape, p, pieces = KINDS[kind]
    side = round((size * 100_000 / pieces) ** (1 / p))
    mesh = shape.init_tensor(*[np.linspace(0, 1, side + 1)] * p)
    inner = ((mesh.p > 0) & (mesh.p < 1)).all(axis=0)
    points = (
        mesh.p
        + inner * np.random.default_rng(0).uniform(-0.1, 0.1, mesh.p.shape) / side
    )
    path, options = (
        f"{kind}{size}.{suffix}",
        {"file_format": "gmsh", "binary": False} if suffix == "msh" else {},
    )
    meshio.Mesh(np.pad(points.T, ((0, 0), (0, 3 - p))), [(kind, mesh.t.T)]).write(
        path, **options
    )
    return path


def read(kind: str, size: int, suffix: str = "vtu") -> Callable[[], float]:
    path = write(kind, size, suffix)
    return lambda: fp.read_mesh(path).measure


def solve(kind: str, size: int) -> Callable[[], float]:
    problem = fp.Problem(
        write(kind, size), fisher="x^2 + y^2", n=100, direction="gradient"
    )
    return lambda: fp.solve(problem, order=2, adapt=False).energy


def outline(size: int) -> Callable[[], object]:
    angles = np.linspace(0, 2 * np.pi, 500 * size)
    radii = 1 + 0.1 * np.sin(7 * angles) + 0.01 * np.sin(131 * angles)
    return partial(
        fp.polygon, np.transpose([radii * np.cos(angles), radii * np.sin(angles)])
    )


def info(kind: str, size: int, suffix: str = "vtu") -> list[str]:
    return ["info", write(kind, size, suffix)]


JOBS = [
    Job(
        "read_mesh, triangles in .vtu",
        partial(read, "triangle"),
        partial(info, "triangle"),
    ),
    Job(
        "read_mesh, triangles in text .msh",
        partial(read, "triangle", suffix="msh"),
        partial(info, "triangle", suffix="msh"),
    ),
    Job(
        "read_mesh, tetrahedra in .vtu", partial(read, "tetra"), partial(info, "tetra")
    ),
    Job("polygon", outline),
]
RACES = [
    Race(
        f"read and check {size * 100_000:,} {kind} cells",
        partial(read, kind, size),
        goal=1,
        peer="solving on them at order 2",
        theirs=partial(solve, kind, size),
    )
    for kind in KINDS
    for size in (1, 10)
]
