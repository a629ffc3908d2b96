"""Saving, loading, evaluating and drawing a result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
from harness import Job

import femprior as fp
from femprior.cli.saving import save_files
from femprior.domains.refine import refine
from femprior.fem.cellwise import interpolate
from femprior.result import MeshPrior

matplotlib.use("agg")


def solved(dimension: int) -> fp.Result:
    """An off-centre well in a ball: a small, graded, curved mesh of high order."""
    fisher = " + ".join(f"({name} - 0.3)^2" for name in "xyz"[:dimension])
    return fp.solve(fp.Problem(fp.ball([0] * dimension, 1), fisher, n=1e4), tol=1e-3)


def large(size: int) -> fp.Result:
    """That result of two parameters, carried to size × 100,000 quadratic elements."""
    result = solved(2)
    mesh = result.prior.psi.mesh
    while (missing := 100_000 * size - mesh.size) > 1000 * size:
        mesh = refine(mesh, np.arange(min(mesh.size, missing // 4)))
    psi = interpolate(mesh, 2, lambda theta, roots: result.prior.psi(theta))
    return replace(result, distribution=MeshPrior(psi))


def afresh(result: fp.Result) -> fp.Result:
    """The result without the search index and the peak that earlier calls cached."""
    psi = result.prior.psi
    return replace(result, distribution=MeshPrior(replace(psi, mesh=replace(psi.mesh))))


def saving(name: str, size: int) -> Callable[[], object]:
    result = large(size)
    return lambda: afresh(result).save(name)


def loading(size: int) -> Callable[[], object]:
    large(size).save("run.npz")
    return lambda: fp.load("run.npz")


def evaluating(dimension: int, size: int) -> Callable[[], object]:
    result, points = (
        solved(dimension),
        np.random.default_rng(0).uniform(-1, 1, (dimension, 100_000 * size)),
    )
    return lambda: afresh(result).prior(*points)


def plotting(size: int) -> Callable[[], object]:
    result = large(size)
    return lambda: save_files(afresh(result), None, Path("prior.png"))


def on_saved(arguments: list[str], size: int) -> list[str]:
    large(size).save("run.npz")
    return arguments


JOBS = [
    Job("save .npz, 0.1 and 1 million cells", partial(saving, "run.npz")),
    Job("export .vtu, 0.1 and 1 million cells", partial(saving, "prior.vtu")),
    Job(
        "load, 0.1 and 1 million cells", loading, partial(on_saved, ["info", "run.npz"])
    ),
    Job("prior in 2-D at 0.1 and 1 million points", partial(evaluating, 2)),
    Job("prior in 3-D at 0.1 and 1 million points", partial(evaluating, 3)),
    Job(
        "plot, 0.1 and 1 million cells",
        plotting,
        partial(on_saved, ["plot", "run.npz"]),
    ),
]
