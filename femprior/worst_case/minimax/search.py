"""The search for the point masses with the highest overlap bound.

It finds the pairs of points that are most easily confused. From each of the best pairs
it runs the conditional gradient (Frank-Wolfe) method: add the points towards which the
bound rises fastest, optimise all points and weights locally, and repeat (Boyd,
Schiebinger and Recht, "The alternating descent conditional gradient method for sparse
inverse problems").
"""

import numpy as np

from femprior.arrays import Array
from femprior.certificate.overlap import finite_targets
from femprior.models.gram import squared_distances
from femprior.progress import report
from femprior.worst_case.minimax.objective import Masses, OverlapObjective, normalised

# The pairs that are polished from each ranking.
PAIRS = 4
# The most pairs from which the conditional gradient method starts.
STARTS = 6
# A run is dropped once its bound is less than this share of the best run's.
LAGGING = 0.6
MOST_POINTS = 200
# The search ends when it has done this much work, which is about two seconds.
BUDGET = 2.5e9


def search(objective: OverlapObjective, tol: float) -> tuple[Masses, float]:
    """The masses with the highest bound, and the share by which that rose of late."""
    points = affordable_sample(objective)
    best, *others = hardest_pairs(objective, points)
    # Pairs with the same bound are taken for images of each other under a symmetry.
    runs = [best]
    for pair in others:
        if len(runs) < STARTS and 0 < pair.value < runs[-1].value * (1 - tol):
            runs.append(pair)
    # Masses all over Θ can beat any that grow from a pair within the budget, as they do
    # for a long record, which is costly and has many ambiguities.
    broad = objective.reweigh(_equal_masses(points[:, -MOST_POINTS:]), tol, BUDGET / 30)

    generator = np.random.default_rng(0)
    history = [0.0, 0.0, best.value]  # the gain is that of the last two steps
    gain = 1.0
    while (gain > tol / 2 or len(runs) > 1) and objective.work < BUDGET:
        report(f"Overlap bound on {len(best.weights)} points")
        stalled = best.value <= history[-2] * (1 + tol / 2)
        runs = [_grown(objective, run, points, generator, stalled, tol) for run in runs]
        runs.sort(key=lambda run: -run.value)
        best = runs[0]
        history.append(best.value)
        gain = 1 - history[-3] / best.value if best.value else 0.0
        runs = [run for run in runs if run.value >= LAGGING * best.value]
        # From the fourth step on, or half of the budget, only the better half goes on.
        if len(history) > 6 or objective.work > BUDGET / 2:
            runs = runs[: max(len(runs) // 2, 1)]

    if broad.value > best.value * (1 + tol):
        best = objective.polish(broad, tol, BUDGET / 10)
        return best, max(gain, 1 - broad.value / best.value)
    return _merged(objective, best, tol), gain


def affordable_sample(objective: OverlapObjective) -> Array:
    """As many points spread over Θ as a small part of the budget can compare."""
    for count in (64, 128, 256, 512, 1024):
        points = objective.space.spread(count)
        before = objective.work
        objective.log_gram(points)
        if objective.work - before > BUDGET / 30:
            break
    return points


def pair_scores(objective: OverlapObjective, points: Array) -> tuple[Array, Array]:
    """Two scores (m, m) for each pair of points, as logarithms of a mean-square error.

    The first is the bound |Δβ|² A²/4 of two equal masses. The second is what they would
    give if they could be moved together, with log A shrinking like |Δβ|².
    """
    loss = -2 * objective.log_gram(points).real
    with np.errstate(divide="ignore"):
        gaps = np.log(_squared_gaps(finite_targets(objective.problem, points)) / 4)
    return gaps - loss, gaps - loss.clip(max=1) - np.log(loss.clip(1))


def hardest_pairs(objective: OverlapObjective, points: Array) -> list[Masses]:
    """The most easily confused pairs that a sample (p, m) leads to, the best first."""
    pairs = [_equal_masses(points[:, [0, -1]])]
    for start in _promising_pairs(objective, points):
        if pairs[0].value and objective.work > BUDGET / 3:
            break
        pairs.append(_polished_pair(objective, points[:, start], pairs[0].value / 100))
        pairs.sort(key=lambda pair: -pair.value)
    return pairs


def _promising_pairs(objective: OverlapObjective, points: Array) -> list[list[int]]:
    """The best pairs of the points: by either score."""
    apart = _squared_gaps(objective.space.embedded(points))
    pairs = []
    for scores in pair_scores(objective, points):
        best = scores.max(axis=1)
        for _ in range(PAIRS):
            pair = sorted([int(best.argmax()), int(scores[best.argmax()].argmax())])
            if best.max() > -np.inf and pair not in pairs:
                pairs.append(pair)
            # The next pair starts from another part of Θ.
            best[apart[pair].min(axis=0) < len(points) / 100] = -np.inf
    return pairs


def _polished_pair(objective: OverlapObjective, points: Array, floor: float) -> Masses:
    """The best pair near these points, by continuation from an n at which they overlap.

    The bound only falls on the way, so a pair that falls below `floor` is given up.
    """
    pair = _equal_masses(points)
    share = 1 / np.clip(-objective.log_gram(points)[1, 0].real, 1, 1e40)
    while True:
        pair = objective.polish(pair, 1e-3, BUDGET / 30, share)
        if share == 1:
            return pair
        if pair.value <= floor:
            return pair._replace(value=0.0)
        share = min(16 * share, 1)


def _grown(
    objective: OverlapObjective,
    masses: Masses,
    points: Array,
    generator: np.random.Generator,
    stalled: bool,
    tol: float,
) -> Masses:
    """The masses with the points of steepest ascent added, and then polished.

    If the search has `stalled`, it adds random points instead. Many together may raise
    the bound where no single one does.
    """
    if objective.work > BUDGET:
        return masses
    m = len(masses.weights)
    candidates = _candidates(objective, masses, points, generator)
    if stalled:
        added = generator.permutation(candidates, axis=1)[:, : 24 + m]
    else:
        slopes = objective.vertex_derivatives(masses, candidates)
        steepest = np.argsort(-slopes)[: np.clip((slopes > tol).sum(), 1, 12 + 4 * m)]
        added = candidates[:, steepest]
        # Points within a standard error of each other have log A above −1/8.
        distinct = np.unique(_leaders(objective.log_gram(added).real > -1 / 8))
        added = added[:, distinct[: 2 + 2 * m // 3]]
    added = added[:, : MOST_POINTS - m]
    new_weights = np.full(added.shape[1], (1 if stalled else 0.1) / m)
    found = normalised(
        np.hstack([masses.points, added]), np.append(masses.weights, new_weights)
    )
    work = BUDGET * (0.01 + 0.06 * len(found.weights) / MOST_POINTS)
    if stalled:
        found = objective.polish(found, tol, work)
    found = objective.polish(objective.reweigh(found, tol, work / 3), tol, work)
    # More points are not worth a gain that nobody would see.
    return found if found.value > masses.value * (1 + tol / 20) else masses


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
    # As in differential evolution, differences of points follow the prior's shape.
    # Random steps along a few axes explore other directions.
    differences = objective.problem.domain.difference(second, third)
    differences *= generator.uniform(0, 1.5, count)
    moves = (generator.random((p, count)) < 2 / p) * generator.normal(
        0, 1.5, (p, count)
    )
    steps = objective.standard_errors(masses) * moves
    near = objective.space.project(np.hstack([first + steps, first + differences]))
    return np.hstack([near, generator.permutation(points, axis=1)[:, :count]])


def _merged(objective: OverlapObjective, masses: Masses, tol: float) -> Masses:
    """The masses with close points joined and light ones dropped, if that is free."""
    order = np.argsort(-masses.weights)
    points = masses.points[:, order]
    gaps = objective.problem.domain.difference(points[:, None], points[..., None])
    near = (
        np.linalg.norm(gaps / objective.standard_errors(masses)[..., None], axis=0)
        < 0.5
    )
    weights = np.bincount(_leaders(near), masses.weights[order], len(order))
    kept = weights > tol / len(order)
    start = normalised(points[:, kept], weights[kept])
    found = objective.polish(start, tol / 100, BUDGET / 20)
    return found if found.value > masses.value * (1 - tol / 50) else masses


def _leaders(alike: Array) -> Array:
    """Leader clustering: each point joins the first leader that is `alike` (m, m).

    A point that finds none becomes a leader. Returns the index of each point's leader.
    """
    leader_of = np.arange(len(alike))
    for index, row in enumerate(alike):
        leaders = row[:index] & (leader_of[:index] == np.arange(index))
        leader_of[index] = leaders.argmax() if leaders.any() else index
    return leader_of


def _equal_masses(points: Array) -> Masses:
    return normalised(points, np.ones(points.shape[1]))


def _squared_gaps(values: Array) -> Array:
    """The squared distances (m, m) between the columns of values (k, m)."""
    return squared_distances(values, values.shape[1])
