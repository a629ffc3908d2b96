"""The search for the point masses with the highest overlap bound.

It finds the pairs of points that are most easily confused. From each of the best pairs
it runs the conditional gradient (Frank-Wolfe) method: add the points towards which the
bound rises fastest, optimise all points and weights locally, and repeat (Boyd,
Schiebinger and Recht, "The alternating descent conditional gradient method for sparse
inverse problems").
"""

from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.certificate.overlap import centred_targets, finite_targets
from femprior.models.gram import squared_distances
from femprior.progress import report
from femprior.worst_case.minimax.objective import Masses, OverlapObjective, StoppingRule

# The first sample of Θ has the largest of these sizes that the model's cost allows.
SAMPLE_SIZES = (64, 128, 256, 512, 1024)
# The pairs that are polished from each ranking.
PAIRS = 4
# The most pairs from which the conditional gradient method starts.
STARTS = 6
# A run is dropped once its bound is less than this share of the best run's.
LAGGING = 0.6
# While a pair is polished, n rises to its true value by this factor at a time.
CONTINUATION = 16.0
MOST_POINTS = 200
# Evaluations in one polish.
EVALUATIONS = 30
# The search ends when it has done this much work, which is about three seconds.
BUDGET = 2.5e9


class BestMasses(NamedTuple):
    """The best masses, and the share by which their bound rose in the last rounds."""

    masses: Masses
    gain: float


def search(objective: OverlapObjective, tol: float) -> BestMasses:
    """The point masses with the highest overlap bound that the budget can find."""
    points = _affordable_sample(objective)
    return _multistart(objective, hardest_pairs(objective, points), points, tol)


def spread(objective: OverlapObjective, count: int) -> Array:
    """Points (p, count) spread over Θ, up to a quarter of them on its boundary."""
    boundary = objective.boundary(count // 4)
    return np.hstack(
        [boundary, objective.problem.domain.sample(count - boundary.shape[1])]
    )


def _affordable_sample(objective: OverlapObjective) -> Array:
    """As many points spread over Θ as a small part of the budget can compare."""
    for count in SAMPLE_SIZES[:-1]:
        points = spread(objective, count)
        before = objective.work
        objective.log_gram(points, objective.n, count)
        if objective.work - before > BUDGET / 30:
            return points
    return spread(objective, SAMPLE_SIZES[-1])


def pair_scores(objective: OverlapObjective, points: Array) -> tuple[Array, Array]:
    """Two scores (m, m) for each pair of points, as logarithms of a mean-square error.

    The first is the bound |Δβ|² A²/4 of two equal masses. The second is what they would
    give if they could be moved together, with log A shrinking like |Δβ|².
    """
    loss = -2 * objective.log_gram(points, objective.n, points.shape[1]).real
    with np.errstate(divide="ignore"):
        gaps = np.log(_squared_gaps(finite_targets(objective.problem, points)) / 4)
    return gaps - loss, gaps - loss.clip(max=1) - np.log(loss.clip(1))


def ranked_pairs(objective: OverlapObjective, points: Array) -> list[Array]:
    """Promising pairs (p, 2) of the points: by either score, and among neighbours."""
    count = points.shape[1]
    fixed, movable = pair_scores(objective, points)
    apart = _squared_gaps(points / objective.project.width)
    neighbours = apart <= np.partition(apart, 1, axis=1)[:, 1:2]
    rankings = [fixed, movable, np.where(neighbours, movable, -np.inf)]
    pairs = []
    for scores in rankings:
        partners = scores.argmax(axis=1)
        best = scores[np.arange(count), partners]
        for _ in range(PAIRS):
            i = int(best.argmax())
            j = int(partners[i])
            if best[i] > -np.inf and sorted([i, j]) not in pairs:
                pairs.append(sorted([i, j]))
            # The next pair starts from another part of Θ.
            best[np.minimum(apart[i], apart[j]) < len(points) / 100] = -np.inf
    return [points[:, pair] for pair in pairs]


def polished_pair(
    objective: OverlapObjective, points: Array, floor: float, stop: StoppingRule
) -> Masses:
    """The best pair near these points, by continuation from an n at which they overlap.

    The bound only falls on the way, so a pair that falls below `floor` is given up.
    """
    pair = _equal_masses(points)
    loss = -objective.log_gram(points, objective.n, 1)[1, 0].real
    n = objective.n / np.clip(loss, 1, 1e40)
    while True:
        pair = objective.polish(pair, n, stop)
        if n >= objective.n:
            return pair
        if pair.value <= floor:
            return pair._replace(value=0.0)
        n = min(CONTINUATION * n, objective.n)


def hardest_pairs(objective: OverlapObjective, points: Array) -> list[Masses]:
    """The most easily confused pairs that a sample (p, m) leads to, the best first."""
    pairs = [_equal_masses(points[:, [0, -1]])]
    stop = StoppingRule(EVALUATIONS, BUDGET / 30, 1e-3)
    for start in ranked_pairs(objective, points):
        if pairs[0].value and objective.work > BUDGET / 3:
            break
        pair = polished_pair(objective, start, pairs[0].value / 100, stop)
        pairs = sorted([*pairs, pair], key=lambda pair: -pair.value)
    return pairs


def _multistart(
    objective: OverlapObjective, starts: list[Masses], points: Array, tol: float
) -> BestMasses:
    """The best masses that grow from these pairs, given a sample (p, m) of Θ."""
    generator = np.random.default_rng(0)
    # Masses all over Θ can beat any that grow from a pair within the budget.
    broad = _equal_masses(points[:, -MOST_POINTS:])
    broad = objective.reweigh(broad, StoppingRule(EVALUATIONS, BUDGET / 30, tol))

    # Pairs with the same bound are taken for images of each other under a symmetry.
    active = starts[:1]
    for start in starts[1:]:
        if len(active) < STARTS and 0 < start.value < active[-1].value * (1 - tol):
            active.append(start)

    history = [0.0, 0.0, active[0].value]
    gain = 1.0
    while (gain > tol / 2 or len(active) > 1) and objective.work < BUDGET:
        report(f"Overlap bound on {len(active[0].weights)} points")
        stalled = history[-1] <= history[-2] * (1 + tol / 2)
        for index, masses in enumerate(active):
            if objective.work < BUDGET:
                active[index] = _conditional_gradient_step(
                    objective, masses, points, generator, stalled, tol
                )
        active.sort(key=lambda masses: -masses.value)
        history.append(active[0].value)
        gain = 1 - history[-3] / history[-1] if history[-1] else 0.0
        active = [run for run in active if run.value >= LAGGING * history[-1]]
        # From the fourth step on, or half of the budget, only the better half goes on.
        if len(history) > 6 or objective.work > BUDGET / 2:
            active = active[: max(len(active) // 2, 1)]

    if broad.value > active[0].value * (1 + tol):
        stop = StoppingRule(EVALUATIONS, BUDGET / 10, tol)
        polished = objective.polish(broad, objective.n, stop)
        return BestMasses(polished, max(gain, 1 - broad.value / polished.value))
    return BestMasses(_merged(objective, active[0], tol), gain)


def _equal_masses(points: Array) -> Masses:
    """Equal masses at the points (p, m), with their bound yet to be computed."""
    m = points.shape[1]
    return Masses(points, np.full(m, 1 / m), 0.0)


def _merged(objective: OverlapObjective, masses: Masses, tol: float) -> Masses:
    """The masses with close points joined and light ones dropped, if that is free."""
    if objective.work > BUDGET:
        return masses
    order = np.argsort(-masses.weights)
    points = masses.points[:, order]
    unit = points / objective.standard_errors(points[:, 0], objective.n)
    leader_of = _cluster_leaders(_squared_gaps(unit) < 0.5**2)
    weights = np.bincount(leader_of, masses.weights[order], len(order))
    kept = weights > tol / len(order)
    start = Masses(points[:, kept], weights[kept] / weights[kept].sum(), 0.0)
    stop = StoppingRule(EVALUATIONS, BUDGET / 20, tol / 100)
    found = objective.polish(start, objective.n, stop)
    return found if found.value > masses.value * (1 - tol / 50) else masses


def _conditional_gradient_step(
    objective: OverlapObjective,
    masses: Masses,
    points: Array,
    generator: np.random.Generator,
    stalled: bool,
    tol: float,
) -> Masses:
    """The masses with the points of steepest ascent added, and then polished.

    If the search has `stalled`, it adds shifted copies and random points instead. Many
    together may raise the bound where no single one does.
    """
    m = len(masses.weights)
    candidates = _candidates(objective, masses, points, generator)
    if stalled:
        random = generator.permutation(candidates, axis=1)[:, : 24 + m]
        added = np.hstack([_shifted_copies(objective, masses), random])
    else:
        slopes = objective.vertex_derivatives(masses, candidates)
        steepest = np.argsort(-slopes)[: min(12 + 4 * m, (slopes > tol).sum())]
        added = _distinct(objective, candidates[:, steepest])[:, : 2 + 2 * m // 3]
    added = added[:, : MOST_POINTS - m]
    added_weight = (1 if stalled else 0.1) / m
    weights = np.append(masses.weights, np.full(added.shape[1], added_weight))
    found = Masses(np.hstack([masses.points, added]), weights / weights.sum(), 0.0)
    share = 0.01 + 0.06 * len(weights) / MOST_POINTS
    stop = StoppingRule(EVALUATIONS, BUDGET * share, tol)
    if stalled:
        found = objective.polish(found, objective.n, stop)
    found = objective.reweigh(found, stop._replace(work=stop.work / 3))
    found = objective.polish(found, objective.n, stop)
    # More points are not worth a gain that nobody would see.
    return found if found.value > masses.value * (1 + tol / 20) else masses


def _shifted_copies(objective: OverlapObjective, masses: Masses) -> Array:
    """With several targets, the points moved both ways along the least spread one."""
    problem = objective.problem
    points = masses.points[:, np.argsort(-masses.weights)]
    if len(problem.target_names) == 1:
        return points[:, :0]
    errors = objective.standard_errors(points[:, 0], objective.n)[:, 0]
    gradients = problem.target_gradients(points[:, :1])[..., 0]
    slopes = np.nan_to_num(gradients * errors, posinf=0, neginf=0)
    sizes = np.linalg.norm(slopes, axis=1)
    beta = centred_targets(problem, masses.points, masses.weights)
    spreads = beta**2 @ masses.weights
    least = np.argmax(sizes**2 / (spreads + sizes**2 / 100 + 1e-300))
    step = 1.5 * errors * slopes[least] / (sizes[least] or 1)
    copies = points[..., None] + np.outer(step, [1, -1])[:, None]
    return objective.project(copies.reshape(len(points), -1))


def _candidates(
    objective: OverlapObjective,
    masses: Masses,
    points: Array,
    generator: np.random.Generator,
) -> Array:
    """Points (p, c) about a standard error from the masses, and some of the sample."""
    p, m = masses.points.shape
    count = min(64 + 3 * m, points.shape[1] // 3)
    roots = np.sqrt(masses.weights)
    chosen = generator.choice(m, (3, count), p=roots / roots.sum())
    first, second, third = masses.points[:, chosen].swapaxes(0, 1)
    heaviest = masses.points[:, masses.weights.argmax()]
    errors = objective.standard_errors(heaviest, objective.n)
    # As in differential evolution, differences of points follow the prior's shape.
    # Random steps along a few axes explore other directions.
    moves = generator.random((p, count)) < 2 / p
    steps = 1.5 * errors * moves * generator.standard_normal((p, count))
    differences = (second - third) * generator.uniform(0, 1.5, count)
    near = objective.project(np.hstack([first + steps, first + differences]))
    return np.hstack([near, generator.permutation(points, axis=1)[:, :count]])


def _distinct(objective: OverlapObjective, points: Array) -> Array:
    """The points (p, m), less those within a standard error of an earlier one."""
    if not points.size:
        return points
    alike = objective.log_gram(points, objective.n, points.shape[1]).real > -1 / 8
    return points[:, np.unique(_cluster_leaders(alike))]


def _cluster_leaders(alike: Array) -> Array:
    """Leader clustering: each point joins the first leader that is `alike` (m, m).

    A point that finds none becomes a leader. Returns the index of each point's leader.
    """
    leader_of = np.arange(len(alike))
    for index, row in enumerate(alike):
        leaders = row[:index] & (leader_of[:index] == np.arange(index))
        leader_of[index] = leaders.argmax() if leaders.any() else index
    return leader_of


def _squared_gaps(values: Array) -> Array:
    """The squared distances (m, m) between the columns of values (k, m)."""
    return squared_distances(values, values.shape[1])
