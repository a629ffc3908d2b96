"""Where F is singular: the slack that the means are allowed, and what it could hide.

There the means must be flat along the null directions, which floating point cannot do exactly. So nF is
raised by (slack/width)², and flux that was free pays that slack per width of Θ that it travels. The ceiling
is raised by the most that it could have paid: a best flux has no loops, and needs to cross no cell twice if
the null directions stay the same. If they turn, it may spiral without end, and no slack is small enough.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.fisher.flux_form import ROUNDING, cholesky
from femprior.fem.element import lagrange, quadrature
from femprior.fem.maximise import CellPoints, cell_maxima, in_every_cell, pattern_search
from femprior.problem import Problem

LEAST_SLACK = 1e-6  # below this its square is lost to rounding
PROBE = 0.01  # times tol: the slack with which the zeros of F are sought
WEAK = (
    0.1  # times tol: F counts as singular in a cell where the slack is this share of it
)
TRACKS = {
    1: 1,
    2: 4,
    3: 3,
}  # the order of the nodes from which the zeros in a cell are tracked down
SHARP = 8  # F so many times weaker than is usual in a cell is tracked down as if it were singular
LOPSIDED = 0.1  # a direction this much weaker than another is null; if none is, flux has no cause to wind
TURNING = 1e-4  # null directions that differ by more are not the same


@dataclass(frozen=True, eq=False)
class Slack:
    """A slack, the ceiling's factor that makes up for it, and places (p, m, cells) where F is weakest."""

    size: float
    factor: float
    sure: bool  # whether the factor is known to suffice
    weakest: Array


def choose_slack(problem: Problem, grid: CellPoints, tol: float) -> Slack:
    """A slack that raises the ceiling by about tol, from a grid of points on all cells."""
    mesh, softness = (
        grid.mesh,
        partial(_softness, problem, max(PROBE * tol, LEAST_SLACK)),
    )
    (soft, weakest), coarse = cell_maxima(softness, grid, few=True), softness(grid)
    chords = np.ptp(mesh.vertices[:, mesh.cells], axis=1) / _widths(problem)[:, 0]
    lengths = np.linalg.norm(chords, axis=0) * np.sqrt(len(problem.target_names))
    size = max(tol / max(lengths[tol * soft > WEAK].sum(), 1), LEAST_SLACK)
    points = CellPoints(mesh, grid.cells, weakest)
    weakest = weakest[
        :, : int((soft > coarse.max(axis=0) * (1 + tol)).any())
    ]  # else the grid will do
    share = _share(problem, size, points)
    weak = share > WEAK * tol
    sure = not _turning(problem, size, points, WEAK * tol)
    if not sure:
        least = max(np.sqrt(WEAK * tol / soft.max()), LEAST_SLACK)
        if (
            largest := _share(problem, least, points).max()
        ) < 0.5:  # F is small, but not singular
            return Slack(least, 1 / (1 - largest), True, weakest)
    # F's own rounding adds to the slack.
    hidden = lengths[weak] @ np.sqrt(
        share[weak] / _softness(problem, size, points)[0, weak]
    )
    factor = (1 + hidden / 2) ** 2 / (1 - share[~weak].max(initial=0))
    thin = np.flatnonzero(soft > np.where(weak, 2, SHARP) * np.median(coarse, axis=0))
    if thin.size and mesh.dimension > 1:
        starts = lagrange(mesh.dimension, TRACKS[mesh.dimension]).nodes
        ends = pattern_search(
            softness,
            mesh,
            np.tile(thin, starts.shape[1]),
            starts.repeat(len(thin), axis=1),
            0.5,
        )[1]
        weakest = points.each.repeat(1 + starts.shape[1], axis=1)
        weakest[:, 1:, thin] = ends.reshape(*starts.shape, -1)
    return Slack(size, factor, sure, weakest)


def whitener(problem: Problem, points: CellPoints, slack: float) -> Array:
    """The inverse (p, p, q, c) of the Cholesky factor of nF + (slack/width)²."""
    return _whitener(problem, points, slack)[0]


def _whitener(
    problem: Problem, points: CellPoints, slack: float
) -> tuple[Array, Array]:
    """The whitener, and what was added to the diagonal of nF (p, q, c), its rounding included."""
    p, floor = problem.dimension, (slack / _widths(problem)) ** 2
    information = points.kept(problem.information, False)
    finite = np.isfinite(information.reshape(-1, *information.shape[-2:]).sum(axis=0))
    information = problem.n * np.where(finite, information, 0)
    lower = cholesky(information, floor)
    inverse = np.zeros((p, p, *points.theta.shape[1:]))
    for a in range(p):
        known = np.einsum("bqc,bdqc->dqc", lower[a, :a], inverse[:a])
        inverse[a] = (np.eye(p)[a, :, None, None] - known) / lower[a, a]
    inverse *= finite  # a point where F is infinite or undefined constrains nothing
    return inverse, floor + (
        information.ndim > 2 and ROUNDING * np.einsum("aaqc->aqc", information)
    )


def _widths(problem: Problem) -> Array:
    return np.ptp(problem.domain.bounds, axis=0)[:, None, None]


def _softness(problem: Problem, slack: float, points: CellPoints) -> Array:
    """The trace (q, c) of the inverse of the raised nF, in widths of Θ."""
    return ((whitener(problem, points, slack) / _widths(problem)) ** 2).sum(axis=(0, 1))


def _share(problem: Problem, slack: float, points: CellPoints) -> Array:
    """At one point in each cell, the largest share of the raised nF, in any direction, that was added."""
    whiten, added = _whitener(problem, points, slack)
    return (whiten**2 * added).sum(axis=(0, 1, 2))


def _turning(problem: Problem, slack: float, weakest: CellPoints, weak: float) -> bool:
    """Whether the null directions of F vary, over a part of Θ that has room for a spiral."""
    mesh = weakest.mesh
    points = (
        weakest
        if mesh.dimension == 3
        else in_every_cell(mesh, quadrature(mesh.dimension, 3).points[:, :1])
    )
    whiten = (whitener(problem, points, slack) / _widths(problem))[:, :, 0]
    inverse = np.einsum("abc,adc->bdc", whiten, whiten)[
        :, :, _share(problem, slack, points) > weak
    ]
    sizes, axes = np.linalg.eigh(inverse.T)
    null = sizes > LOPSIDED * sizes[:, -1:]
    projectors = ((axes * null[:, None]) @ axes.swapaxes(1, 2))[~null.all(axis=1)]
    return bool(projectors.size and np.ptp(projectors, axis=0).max() > TURNING)
