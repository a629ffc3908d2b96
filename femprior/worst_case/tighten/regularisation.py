"""The regularisation of a singular F in the dual problem, and what it could hide.

Along the null directions of F the means must be constant, which floating point cannot
achieve exactly. So (ε/width)² is added to the diagonal of nF. In the primal problem,
flux that was free then pays ε for each width of Θ that it travels.

The ceiling is raised by the most that it could have paid. An optimal flux has no loops,
and if the null directions are the same everywhere, it need not cross a cell twice. If
they turn, its path may be a spiral of any length, and no ε is small enough.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.fisher.flux_form import cholesky
from femprior.domains.mesh import Mesh
from femprior.fem.cell_points import CellPoints, in_every_cell
from femprior.fem.element import lagrange, quadrature
from femprior.fem.maximise import cell_maxima, pattern_search
from femprior.problem import Problem

MIN_EPSILON = 1e-6  # the square of a smaller one is lost in rounding
# F counts as singular in a cell where ε makes up this share, times tol, of the sum.
SINGULAR = 0.1
# A cell has a narrow valley if the inverse of F peaks so many times above its median.
VALLEY = 100
# By dimension: the order of the nodes from which the zeros of F in a cell are sought.
START_ORDER = {2: 4, 3: 3}


@dataclass(frozen=True, eq=False)
class Regularisation:
    """An ε, and the factor on the ceiling that makes up for it."""

    epsilon: float
    factor: float
    valid: bool  # whether the factor is known to suffice
    weakest: Array  # (p, m, cells): reference points at which F is nearest to singular


def choose_regularisation(
    problem: Problem, grid: CellPoints, tol: float
) -> Regularisation:
    """One that raises the ceiling by about tol, from a grid of points on all cells."""
    mesh = grid.mesh
    inverse_trace = partial(_inverse_trace, problem, max(tol / 100, MIN_EPSILON))
    largest, weakest = cell_maxima(inverse_trace, grid, tol, sharp_only=True)
    on_grid = inverse_trace(grid)
    points = CellPoints(mesh, grid.cells, weakest)
    if not (largest > on_grid.max(axis=0) * (1 + tol)).any():
        weakest = weakest[:, :0]  # the grid has them already

    epsilon = choose_epsilon(problem, points, tol)
    valid = not _null_directions_turn(problem, epsilon, points, SINGULAR * tol)
    if not valid:
        # F may be small without being singular. Then a smaller ε changes it little.
        smaller = max(np.sqrt(SINGULAR * tol / largest.max()), MIN_EPSILON)
        most = _added_share(problem, smaller, points).max()
        if most < 0.5:
            return Regularisation(smaller, 1 / (1 - most), True, weakest)

    # The rounding of F adds to ε, so the cost of a cell is taken from the whole share.
    share = _added_share(problem, epsilon, points)
    singular = share > SINGULAR * tol
    traces = _inverse_trace(problem, epsilon, points)[0, singular]
    cost = _lengths(problem, mesh)[singular] @ np.sqrt(share[singular] / traces)
    factor = (1 + cost / 2) ** 2 / (1 - share[~singular].max(initial=0))

    # Where F is weak only in a narrow valley, find several points of it in each cell.
    narrow = np.flatnonzero(largest > VALLEY * np.median(on_grid, axis=0))
    if narrow.size and mesh.dimension > 1:
        starts = lagrange(mesh.dimension, START_ORDER[mesh.dimension]).nodes
        cells = np.tile(narrow, starts.shape[1])
        reference = starts.repeat(len(narrow), axis=1)
        ends = pattern_search(inverse_trace, mesh, cells, reference, 0.5, tol)[1]
        weakest = points.per_cell.repeat(1 + starts.shape[1], axis=1)
        weakest[:, 1:, narrow] = ends.reshape(*starts.shape, -1)
    return Regularisation(epsilon, factor, valid, weakest)


def choose_epsilon(problem: Problem, points: CellPoints, tol: float) -> float:
    """The largest ε that changes r by about tol. A smaller one is harder to solve for.

    Flux may cross each singular cell once, at a cost of tol in all, and the other cells
    must stay regular.
    """
    largest = _inverse_trace(problem, max(tol / 100, MIN_EPSILON), points).max(axis=0)
    singular = tol * largest > SINGULAR
    by_cost = tol / (_lengths(problem, points.mesh)[singular].sum() + 10 * tol)
    by_others = np.sqrt(SINGULAR * tol / largest[~singular].max(initial=tol)) / 2
    return max(min(by_cost, max(by_others, tol)), MIN_EPSILON)


def inverse_cholesky(problem: Problem, points: CellPoints, epsilon: float) -> Array:
    """L⁻¹ (p, p, q, c), where L Lᵀ = nF + (ε/width)²."""
    return _factorised(problem, points, epsilon)[0]


def _factorised(
    problem: Problem, points: CellPoints, epsilon: float
) -> tuple[Array, Array]:
    """L⁻¹, and what was added to the diagonal of nF (p, q, c), with its rounding."""
    p = problem.dimension
    added = (epsilon / _widths(problem)) ** 2
    information = points.cached(problem.information, False)
    finite = np.isfinite(information.reshape(-1, *information.shape[-2:]).sum(axis=0))
    information = problem.n * np.where(finite, information, 0)
    lower = cholesky(information, added)
    inverse = np.zeros((p, p, *points.theta.shape[1:]))
    for row in range(p):  # forward substitution
        known = np.einsum("bqc,bdqc->dqc", lower[row, :row], inverse[:row])
        inverse[row] = (np.eye(p)[row, :, None, None] - known) / lower[row, row]
    inverse *= finite  # a point where F is infinite or undefined constrains nothing
    if information.ndim > 2:
        # F was rounded up, and may have been too high by as much before.
        rounding = 2 * problem.features.information.rounding
        added = added + rounding * np.einsum("aaqc->aqc", information)
    return inverse, added


def _lengths(problem: Problem, mesh: Mesh) -> Array:
    """The longest way of all targets' fluxes through each cell, in widths of Θ."""
    extents = np.ptp(mesh.vertices[:, mesh.cells], axis=1) / _widths(problem)[:, 0]
    return np.linalg.norm(extents, axis=0) * np.sqrt(len(problem.targets.names))


def _widths(problem: Problem) -> Array:
    return np.ptp(problem.domain.bounds, axis=0)[:, None, None]


def _inverse_trace(problem: Problem, epsilon: float, points: CellPoints) -> Array:
    """The trace (q, c) of the inverse of the regularised nF, in widths of Θ."""
    scaled = inverse_cholesky(problem, points, epsilon) / _widths(problem)
    return (scaled**2).sum(axis=(0, 1))


def _added_share(problem: Problem, epsilon: float, points: CellPoints) -> Array:
    """At one point per cell, a bound on the added share of the regularised nF.

    It holds in every direction.
    """
    inverse, added = _factorised(problem, points, epsilon)
    return (inverse**2 * added).sum(axis=(0, 1, 2))


def _null_directions_turn(
    problem: Problem, epsilon: float, weakest: CellPoints, threshold: float
) -> bool:
    """Whether the null directions of F vary, on a set that has room for a spiral."""
    mesh = weakest.mesh
    points = weakest
    if mesh.dimension < 3:
        # That set must have an area, so a generic point of each cell will show it.
        points = in_every_cell(mesh, quadrature(mesh.dimension, 3).points[:, :1])
    scaled = (inverse_cholesky(problem, points, epsilon) / _widths(problem))[:, :, 0]
    singular = _added_share(problem, epsilon, points) > threshold
    inverse = np.einsum("abc,adc->bdc", scaled, scaled)[:, :, singular]
    values, vectors = np.linalg.eigh(inverse.T)
    null = values > 0.1 * values[:, -1:]
    projectors = (vectors * null[:, None]) @ vectors.swapaxes(1, 2)
    # Where all directions are null, flux can take the straight way.
    projectors = projectors[~null.all(axis=1)]
    return bool(projectors.size and np.ptp(projectors, axis=0).max() > 1e-4)
