"""The minimax risk from both sides, where the data can be summed.

The Bayes risk of any prior lies below it, and the largest risk of any estimator above.
An exchange method makes the two meet (Kempthorne, "Numerical specification of discrete
least favorable prior distributions"): it finds the best weights on some points, and
then adds the points at which their Bayes estimator does worst.
"""

from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Experiment, model_of
from femprior.bounds.likelihood.games import Game, game
from femprior.bounds.likelihood.point_masses import summed_bayes_risk
from femprior.domains.domain import MAX_MESHED
from femprior.domains.mesh import Mesh
from femprior.fem.function import Function
from femprior.problem import Problem
from femprior.progress import report
from femprior.result import PointMasses, Result
from femprior.threads import single_threaded
from femprior.worst_case.minimax.grid import RiskGrid, first_grid
from femprior.worst_case.minimax.interior_point import least_favourable
from femprior.worst_case.minimax.supremum import (
    DEGREES,
    Supremum,
    bernstein_matrices,
    supremum,
)

# The most exchanges, and how many in a row may fail to narrow the bracket by a tenth.
ROUNDS = 30
PATIENCE = 3
# The finest rule for the data.
LAST_LEVEL = 6
# The most multiplications in a step of Newton's method.
MOST_NEWTON_WORK = 2e10
# The most pairs of an outcome and a point θ in one supremum.
MOST_SUPREMUM_PAIRS = 6e8
# Work is counted in multiplications. This is the work of one such pair.
PAIR_WORK = 600
# The most work for a bracket, which is about fifteen seconds.
MOST_WORK = 1.3e12
# The most work for a bracket that is not expected to close within that.
CHEAP_WORK = 1.5e11
# The usual number of Newton steps, and the factor by which a round narrows the gap.
NEWTON_STEPS = 25
NARROWING = 10.0
# A supremum may add this multiple of the work of its first pass, and this many pairs.
REFINEMENT = 8
CHEAP_PAIRS = 2e7
# For a noisy model, the risk is compared with its interpolant at this many points.
CHECK_POINTS = 4096


class RiskBracket(NamedTuple):
    """A prior with its Bayes risk, and the largest risk of its Bayes estimator."""

    lower: float
    upper: float
    points: Array
    weights: Array
    risk: Function

    @property
    def gap(self) -> float:
        return self.upper - self.lower


@single_threaded
def exact_bracket(
    problem: Problem, tol: float, start: PointMasses | None = None
) -> Result | None:
    """The minimax risk from both sides; None if the data or Θ are too large to sum.

    `bound` is the Bayes risk of point masses, and `upper` is the largest risk of their
    Bayes estimator over all of Θ. `start` suggests points for the prior.
    """
    experiment = Experiment(problem, model_of(problem, "minimax"), "minimax")
    if problem.dimension > MAX_MESHED:
        return None
    if game(experiment, problem.domain.sample(32), 1) is None:
        return None
    if (grid := first_grid(problem, experiment.model)) is None:
        return None
    points = grid.points if start is None else np.hstack([grid.points, start.points])
    best = _exchange(experiment, grid, points, tol)
    return None if best is None else _result(problem, best, tol)


def _exchange(
    experiment: Experiment,
    grid: RiskGrid,
    points: Array,
    tol: float,
) -> RiskBracket | None:
    """The narrowest bracket that the exchange method finds from these points."""
    mesh = grid.mesh
    vertices = grid.vertices
    best = None
    level = 0
    stalls = 0
    work = 0.0
    gaps = []
    for _ in range(ROUNDS):
        points = np.unique(points, axis=1)
        report(f"Least favourable prior on {points.shape[1]} points")
        games = _games(experiment, grid, points, level)
        if games is None and level:
            level -= 1
            games = _games(experiment, grid, points, level)
        if games is None:
            break
        coarse, fine = games
        weights = least_favourable(coarse.reply, points.shape[1], tol / 100)

        # The difference between two rules for the data bounds the error of the finer.
        risks = fine.reply(weights)[0]
        errors = 2 * np.abs(risks - coarse.reply(weights)[0])
        lower = max(weights @ (risks - errors), 0)
        risk = fine.risk(weights, vertices, tol / 100 * lower)
        margin = tol * lower + 1e-12 * risks.max()
        most = REFINEMENT * _nodes(mesh) + CHEAP_PAIRS / fine.size
        most = min(most, MOST_SUPREMUM_PAIRS / fine.size)
        found = supremum(risk, mesh, risks.max(), margin, most)
        upper = max(found.upper, risks.max(), risk(vertices).max()) + errors.max()
        profile = Function(mesh, DEGREES[mesh.dimension], found.values)
        if grid.noisy:
            # The interpolant misses those steps that the mesh does not follow.
            theta = experiment.problem.domain.sample(CHECK_POINTS)
            upper += np.abs(risk(theta) - profile(theta)).max()
        upper *= 1 + fine.rounding + 1e-12
        bracket = RiskBracket(
            lower * (1 - fine.rounding), upper, points, weights, profile
        )

        stalls = stalls + 1 if best and bracket.gap > 0.9 * best.gap else 0
        if best is None or bracket.gap < best.gap:
            best = bracket
        if best.gap <= tol * best.lower or stalls == PATIENCE:
            break
        # New points lower the peaks, but not the interpolants' error at a jump.
        excess = found.heights.max() - lower
        if excess < 10 * tol * lower < found.upper - found.heights.max():
            break

        # Stop early if the bracket will not close within the allowed work.
        count = points.shape[1]
        rows = coarse.size * len(experiment.problem.target_names)
        cost = NEWTON_STEPS * count**2 * (rows + count / 3)
        cost += PAIR_WORK * found.evaluations * fine.size
        work += cost
        gaps.append(best.gap)
        forecast = work + cost * _rounds_left(gaps, tol * best.lower)
        if work > CHEAP_WORK and forecast > MOST_WORK:
            break

        # Refine the rule for the data if its error matters, and exchange points.
        if errors.max() > max(tol * lower, bracket.gap / 2) / 4 and level < LAST_LEVEL:
            level += 1
        kept = (weights > 0) | (risks > lower - 2 * bracket.gap)
        peaks = _local_peaks(mesh, found, risks.max() + tol * lower / 8)
        points = np.hstack([points[:, kept], peaks])
    return best


def _rounds_left(gaps: list[float], goal: float) -> float:
    """The rounds that narrow the gap to `goal`, at the mean rate of the last few."""
    recent = [NARROWING * gaps[0], *gaps][-PATIENCE - 1 :]
    with np.errstate(divide="ignore"):
        rate = np.log(recent[0] / recent[-1]) / (len(recent) - 1)
        return float(np.ceil((np.log(gaps[-1]) - np.log(goal)) / rate))


def _games(
    experiment: Experiment,
    grid: RiskGrid,
    points: Array,
    level: int,
) -> tuple[Game, Game] | None:
    """The games on the rules of this level and the next, if both can be afforded."""
    mesh = grid.mesh
    vertices = grid.vertices
    count = points.shape[1]
    pairs = MOST_SUPREMUM_PAIRS / _nodes(mesh) * count
    if (fine := game(experiment, points, level + 1, pairs, vertices)) is None:
        return None
    targets = len(experiment.problem.target_names)
    pairs = MOST_NEWTON_WORK * (1 + 3 * level) / (targets * count)
    coarse = game(experiment, points, level, pairs, vertices)
    return None if coarse is None else (coarse, fine)


def _nodes(mesh: Mesh) -> int:
    """The number of points at which a supremum first evaluates the risk."""
    return mesh.size * len(bernstein_matrices(mesh.dimension).to_values)


def _local_peaks(mesh: Mesh, found: Supremum, least: float) -> Array:
    """The peaks (p, m) above `least` that are the highest around some vertex."""
    around = np.full(mesh.points.shape[1], -np.inf)
    np.maximum.at(around, mesh.cells, np.broadcast_to(found.heights, mesh.cells.shape))
    highest = (around[mesh.cells] == found.heights).any(axis=0)
    return found.peaks[:, highest & (found.heights > least)]


def _result(problem: Problem, best: RiskBracket, tol: float) -> Result | None:
    """The result, with a bound that is computed afresh from the point masses alone."""
    held = best.weights > 0
    masses = PointMasses(best.points[:, held], best.weights[held], problem.domain.mesh)
    if (bound := summed_bayes_risk(problem, masses)) is None:
        return None
    width = np.inf if best.upper else 0.0
    if bound:
        width = best.upper / bound - 1
    return Result(
        method="minimax",
        bound=bound,
        upper=float(best.upper),
        discretization_error=float(width),
        converged=bool(width <= tol),
        unknowns=len(best.weights),
        solver="interior point",
        n=problem.n,
        names=problem.names,
        targets=problem.target_names,
        distribution=masses,
        profiles={"risk": best.risk},
    )
