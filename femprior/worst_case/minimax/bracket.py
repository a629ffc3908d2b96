"""The minimax risk from both sides, where the data can be summed.

The Bayes risk of any prior lies below it, and the largest risk of any estimator above.
An exchange method makes the two meet (Kempthorne, "Numerical specification of discrete
least favorable prior distributions"): it finds the best weights on some points, and
then adds the points at which their Bayes estimator does worst.
"""

from math import comb
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Experiment, model_of
from femprior.bounds.likelihood.point_masses import summed_bayes_risk
from femprior.distributions import PointMasses
from femprior.domains.domain import MAX_MESHED
from femprior.domains.mesh import Mesh
from femprior.fem.function import Function
from femprior.problem import Problem
from femprior.progress import report
from femprior.threads import single_threaded
from femprior.worst_case.minimax.games import Game, game
from femprior.worst_case.minimax.grid import first_grid
from femprior.worst_case.minimax.interior_point import least_favourable
from femprior.worst_case.minimax.supremum import DEGREES, Supremum, supremum

# Work is counted in multiplications. The most for a bracket takes some ten seconds,
# and one that is not expected to close within that gets an eighth of it.
MOST_WORK = 1.3e12
# The work of one pair of an outcome and a point θ in a supremum.
PAIR_WORK = 600
# The usual number of Newton steps for the weights.
NEWTON_STEPS = 25
# The exchange ends once so many rounds have not narrowed the bracket by a quarter.
PATIENCE = 3


class RiskBracket(NamedTuple):
    """A prior with its Bayes risk, and the largest risk of its Bayes estimator."""

    lower: float
    upper: float
    masses: PointMasses
    risk: Function

    @property
    def gap(self) -> float:
        return self.upper - self.lower


@single_threaded
def exact_bracket(
    problem: Problem, tol: float, start: Array | None = None
) -> RiskBracket | None:
    """The minimax risk from both sides; None if the data or Θ are too large to sum.

    The lower end is computed afresh from the point masses alone. `start` suggests
    points (p, m) for the prior.
    """
    experiment = Experiment(problem, model_of(problem, "minimax"), "minimax")
    if problem.dimension > MAX_MESHED:
        return None
    if game(experiment, problem.domain.sample(32), 1) is None:
        return None
    if (grid := first_grid(problem, experiment.model)) is None:
        return None
    mesh, points = grid
    if start is not None:
        points = np.hstack([points, start])
    best = _exchange(experiment, mesh, points, tol)
    lower = best and summed_bayes_risk(problem, best.masses)
    if best is None or lower is None or lower < best.lower / 2:
        return None
    # What the model's rounding has taken off the lower end, it may add to the upper.
    return best._replace(lower=lower, upper=best.upper + max(best.lower - lower, 0))


def _exchange(
    experiment: Experiment, mesh: Mesh, points: Array, tol: float
) -> RiskBracket | None:
    """The narrowest bracket that the exchange method finds from these points."""
    problem = experiment.problem
    targets = len(problem.targets.names)
    cover = points  # the sums over the data stay accurate all over Θ
    nodes = mesh.size * comb(DEGREES[mesh.dimension] + mesh.dimension, mesh.dimension)
    best = None
    level = 0  # of the quadrature rule for the data
    work = 0.0
    gaps: list[float] = []
    while work < MOST_WORK:
        points = np.unique(points, axis=1)
        count = points.shape[1]
        report(f"Least favourable prior on {count} points")
        # Newton's method on one rule for the data, and the supremum on the next, may
        # each take a third of the work.
        outcomes = MOST_WORK / 3 / NEWTON_STEPS / count**2 / targets * (1 + 3 * level)
        coarse = game(experiment, points, level, outcomes * count, cover)
        pairs = MOST_WORK / 3 / PAIR_WORK
        fine = coarse and game(
            experiment, points, level + 1, pairs / nodes * count, cover
        )
        if coarse is None or fine is None:
            break
        weights = least_favourable(coarse.derivatives, count, tol / 100)

        # The difference between two rules for the data bounds the error of the finer.
        risks = fine.derivatives(weights)[0]
        errors = 2 * np.abs(risks - coarse.derivatives(weights)[0])
        lower = max(weights @ (risks - errors), 0)
        # The evaluations that the supremum may add to those at the nodes.
        most = min(8 * nodes + pairs / 30 / fine.size, pairs / fine.size)
        found, profile = _largest_risk(problem, fine, weights, mesh, cover, tol, most)
        held = weights > 0
        bracket = RiskBracket(
            lower * (1 - fine.rounding),
            float(found.upper + errors.max()) * (1 + fine.rounding + 1e-12),
            PointMasses(points[:, held], weights[held], problem.domain.mesh),
            profile,
        )
        if best is None or bracket.gap < best.gap:
            best = bracket
        if best.gap <= tol * best.lower or not best.lower:
            break

        cost = NEWTON_STEPS * count**2 * (coarse.size * targets + count / 3)
        cost += PAIR_WORK * found.evaluations * fine.size
        work += cost
        gaps.append(best.gap)
        rounds = _rounds_left(gaps, tol * best.lower)
        if rounds == np.inf or MOST_WORK / 8 < work > MOST_WORK - cost * rounds:
            break

        # Refine the rule for the data if its error matters, and exchange points.
        level += errors.max() > max(tol * lower, bracket.gap / 2) / 4
        kept = held | (risks > lower - 2 * bracket.gap)
        peaks = _local_peaks(mesh, found, risks.max() + tol * lower / 8)
        points = np.hstack([points[:, kept], peaks])
    return best


def _largest_risk(
    problem: Problem,
    fine: Game,
    weights: Array,
    mesh: Mesh,
    cover: Array,
    tol: float,
    most: float,
) -> tuple[Supremum, Function]:
    """The supremum over Θ of the Bayes estimator's risk, and its interpolant."""
    risks = fine.derivatives(weights)[0]
    margin = tol * (weights @ risks) + 1e-12 * risks.max()
    risk = fine.risk(weights, cover, margin / 100)
    found = supremum(risk, mesh, risks.max(), margin, most)
    profile = Function(mesh, DEGREES[mesh.dimension], found.values)
    # The supremum keeps off the vertices, where the model may jump.
    assert problem.model is not None
    vertices = mesh.vertices[:, problem.model.defined(mesh.vertices)]
    upper = max(found.upper, risks.max(), risk(vertices).max())
    if any(each.literal.is_noisy for each in problem.features.resolutions):
        # The interpolant misses those steps that the mesh does not follow.
        theta = problem.domain.sample(4096)
        upper += np.abs(risk(theta) - profile(theta)).max()
    return found._replace(upper=upper), profile


def _rounds_left(gaps: list[float], goal: float) -> float:
    """The rounds that narrow the gap to `goal`, at the mean rate of the last few."""
    recent = [10 * gaps[0], *gaps][-PATIENCE - 1 :]
    if recent[-1] > 0.75 * recent[0]:
        return np.inf
    rate = np.log(recent[0] / recent[-1]) / (len(recent) - 1)
    return np.ceil(np.log(gaps[-1] / goal) / rate)


def _local_peaks(mesh: Mesh, found: Supremum, least: float) -> Array:
    """The peaks (p, m) above `least` that are the highest around some vertex."""
    around = np.full(mesh.points.shape[1], -np.inf)
    np.maximum.at(around, mesh.cells, np.broadcast_to(found.heights, mesh.cells.shape))
    highest = (around[mesh.cells] == found.heights).any(axis=0)
    return found.peaks[:, highest & (found.heights > least)]
