"""`fp.minimax`: the prior is sought on a grid, and the largest risk of its estimator over all of Θ."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import Array
from femprior.bounds.case import Case
from femprior.bounds.nodes import resolved
from femprior.bounds.personick import require_one_target
from femprior.domains.mesh import Mesh
from femprior.domains.refine import with_vertices
from femprior.errors import InputError
from femprior.fem.function import Function
from femprior.models.panels import Panels, integrate, lobatto, roughness
from femprior.problem import Problem
from femprior.progress import report
from femprior.result import PointMasses, Result
from femprior.threads import single_threaded
from femprior.worst_case.minimax.ascent import least_favourable
from femprior.worst_case.minimax.games import Classical, Quantum, Risk

# Grid points are at most this many standard errors apart, and this share of Θ; there are at most so many.
SPACING, FEWEST, MOST_POINTS = 0.8, 32, 2000
# Rounds of adding the peaks of the risk to the grid, and the finest rule for the data.
ROUNDS, LAST_LEVEL = 8, 6
# The risk is interpolated from this many nodes on each cell, and the interpolant is read at this many.
NODES, READINGS = 9, 257
# Points that look for a narrow peak of the risk between the nodes, and the most pairs with an outcome.
SCOUTS, SCOUT_WORK = 8192, 4_000_000
# Grid points keep this share of a cell from its ends where the model may jump or degenerate there.
INSET = 1e-9


@single_threaded
def exact_bracket(problem: Problem, tol: float, start: PointMasses | None = None) -> Result | None:
    """The minimax risk from both sides, or None where the data cannot be summed.

    `bound` is the Bayes risk of point masses, and `upper` is the largest risk of their
    Bayes estimator over all of Θ. `start` suggests points for the prior.
    """
    if problem.dimension > 1:
        return None
    case = Case.of(problem, 1, "minimax")
    if not case.model.classical:
        require_one_target(case)
    mesh = _cells(case)
    grid, level, best = _grid(case, mesh), 0, None
    for _ in range(ROUNDS):
        report(f"Least favourable prior on {grid.size} points")
        games = [_game(case, grid, level), _game(case, grid, level + 1)]
        if games[1] is None or games[0] is None:
            break
        weights = _thinned(games[0].reply, least_favourable(games[0].reply, grid.size, tol / 100), tol)
        risk = games[1].risk(weights)
        risks = risk(grid)
        coarse, factor = games[0].reply(weights)
        doubt = 2 * np.abs(risks - coarse) + 1e-12 * risks
        mesh, peaks, heights = _scouted(risk, mesh, problem, tol, min(SCOUTS, SCOUT_WORK // len(factor)))
        lower, upper = max(weights @ (risks - doubt), 0), max(heights.max(), risks.max()) + doubt.max()
        before = best[1] - best[0] if best else np.inf
        if upper - lower < before:
            best = lower, upper, grid, weights, risk
        if upper - lower <= tol * lower or (upper - lower > 0.8 * before and grid.size > 4 * FEWEST):
            break
        level += doubt.max() > tol * lower / 4 and level < LAST_LEVEL
        grid = np.unique(np.append(grid, peaks[heights > risks.max() + tol * lower / 8]))[None]
    if best is None:
        return None
    return _result(problem, mesh, tol, *best)


def _cells(case: Case) -> Mesh:
    mesh = resolved(case, MOST_POINTS, SPACING)
    low, high = case.problem.domain.bounds[:, 0]
    even = np.linspace(low, high, FEWEST + 1)
    apart = np.abs(even[:, None] - mesh.vertices[0]).min(axis=1) > (even[1] - even[0]) / 3
    return with_vertices(mesh, even[apart])


def _grid(case: Case, mesh: Mesh) -> Array:
    """The ends (1, m) of the cells; or points just inside them, where the model is undefined there."""
    ends, inner = mesh.vertices[:, mesh.cells.ravel()], mesh.at(np.array([[INSET, 1 - INSET]]))[0].T.ravel()
    grid = np.unique(np.where(case.model.defined(ends), ends, inner))[None]
    if not (finite := np.isfinite(case.problem.target_values(grid)).all(axis=0)).all():
        raise InputError(
            f"The target is not finite at {case.problem.place(grid[:, finite.argmin()])}, so no estimator "
            "has a largest risk that minimax could find. Keep the domain away from that point."
        )
    return grid


def _game(case: Case, grid: Array, level: int) -> Classical | Quantum | None:
    return Classical.at(case, grid, level) if case.model.classical else Quantum(case, grid)


def _thinned(reply: Callable[[Array], tuple[Array, Array]], weights: Array, tol: float) -> Array:
    """The weights without the dust that the barrier leaves, unless the estimator needs it."""
    largest = reply(weights)[0].max()
    for share in (1e-3, 1e-5):
        kept = weights * (weights > share * weights.max())
        risks = reply(kept := kept / kept.sum())[0]
        if risks.max() - kept @ risks <= tol / 10 * largest:
            return kept
    return weights


def _scouted(risk: Risk, mesh: Mesh, problem: Problem, tol: float, count: int) -> tuple[Mesh, Array, Array]:
    """The peaks of the risk, on a mesh that has cells of their own for any that only scouts could see."""
    peaks, heights = _peaks(risk, mesh, tol)
    scouts = problem.domain.sample(count)
    if (higher := scouts[0, risk(scouts) > heights.max()]).size:
        spacing = problem.domain.measure / count
        mesh = with_vertices(
            mesh, np.add.outer(higher[:: len(higher) // 16 + 1], spacing * np.arange(-2, 3)).ravel()
        )
        peaks, heights = _peaks(risk, mesh, tol)
    return mesh, peaks, heights


def _peaks(risk: Risk, mesh: Mesh, tol: float) -> tuple[Array, Array]:
    """The places of the risk's local maxima, and heights that it does not pass near them.

    A polynomial follows the risk on each panel. Its error, and what it can rise between readings, are added.
    On a panel that has shrunk around a jump, the polynomial overshoots: there the nodes are read instead.
    """
    low, high = np.sort(mesh.vertices[0, mesh.cells], axis=0)
    cells = Panels(np.arange(mesh.size), low, high)
    found = integrate(
        lambda _, x: risk(x.reshape(1, -1)).reshape(1, *x.shape),
        cells,
        mesh.size,
        tol / 100,
        nodes=NODES,
        crowd=8,
        deepest=4,
    )
    order = np.argsort(found.panels.low)
    series, unit = found.series[0][:, order], np.linspace(0, 1, READINGS)
    values, nodal = (legendre.legvander(2 * at - 1, NODES - 1) @ series for at in (unit, lobatto(NODES)[0]))
    values = np.where(roughness(series) > 0.01 * series[0], nodal.max(axis=0), values + roughness(series))
    values = (values + np.abs(np.diff(values, 2, axis=0)).max(axis=0) / 8).T.ravel()
    padded = np.pad(values, 1)
    peak = (values > padded[:-2]) & (values >= padded[2:])
    return found.panels.select(order).at(unit.clip(INSET, 1 - INSET)).T.ravel()[peak], values[peak]


def _result(
    problem: Problem,
    mesh: Mesh,
    tol: float,
    lower: float,
    upper: float,
    grid: Array,
    weights: Array,
    risk: Risk,
) -> Result:
    width = float((upper - lower) / lower) if lower else np.inf
    centres = mesh.at(np.array([[0.5]]))[0, :, 0].repeat(4)
    return Result(
        method="minimax",
        bound=float(lower),
        upper=float(upper),
        discretization_error=width,
        converged=width <= tol,
        unknowns=grid.size,
        solver="interior point",
        n=problem.n,
        names=problem.names,
        targets=problem.target_names,
        distribution=PointMasses(grid[:, weights > 0], weights[weights > 0], outline=problem.domain.mesh),
        profiles={"risk": Function.sample(mesh, 3, lambda theta, _: risk(theta + INSET * (centres - theta)))},
    )
