"""The search for the point masses with the highest overlap bound.

It finds the pairs of points that are most easily confused, and then grows the best ones
by the conditional gradient method: add the points of steepest slope, polish, and
repeat.
"""

from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.certificate.overlap import centred_targets, finite_targets
from femprior.models.gram import squared_distances
from femprior.progress import report
from femprior.worst_case.minimax.objective import Masses, OverlapObjective, StoppingRule

# The survey of Θ has the most of these numbers of points that the model's cost allows.
SURVEY_POINTS = (64, 128, 256, 512, 1024)
# The pairs that are polished from each ranking, and the best pairs that are grown.
PAIRS = 4
GROWN = 6
# After the first round, a rival is dropped if it has less than this share of the best.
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
    points = survey(objective)
    return grown(objective, hardest_pairs(objective, points), points, tol)


def spread(objective: OverlapObjective, count: int) -> Array:
    """Points (p, count) spread over Θ, up to a quarter of them on its boundary."""
    rim = objective.boundary(count // 4)
    return np.hstack([rim, objective.problem.domain.sample(count - rim.shape[1])])


def survey(objective: OverlapObjective) -> Array:
    """As many points spread over Θ as a small part of the budget can compare."""
    for count in SURVEY_POINTS[:-1]:
        points = spread(objective, count)
        before = objective.work
        objective.log_gram(points, objective.n, count)
        if objective.work - before > BUDGET / 30:
            return points
    return spread(objective, SURVEY_POINTS[-1])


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
    plain, together = pair_scores(objective, points)
    apart = _squared_gaps(points / objective.project.width)
    neighbours = apart <= np.partition(apart, 1, axis=1)[:, 1:2]
    rankings = [plain, together, np.where(neighbours, together, -np.inf)]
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
    """The best pair near these points, followed as n rises from where they overlap.

    The bound only falls on the way, so a pair that falls below `floor` is given up.
    """
    pair = Masses(points, np.full(2, 0.5), 0.0)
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
    """The most easily confused pairs that a survey (p, m) leads to, the best first."""
    pairs = [Masses(points[:, [0, -1]], np.full(2, 0.5), 0.0)]
    stop = StoppingRule(EVALUATIONS, BUDGET / 30, 1e-3)
    for start in ranked_pairs(objective, points):
        if pairs[0].value and objective.work > BUDGET / 3:
            break
        pair = polished_pair(objective, start, pairs[0].value / 100, stop)
        pairs = sorted([*pairs, pair], key=lambda pair: -pair.value)
    return pairs


def grown(
    objective: OverlapObjective, starts: list[Masses], points: Array, tol: float
) -> BestMasses:
    """The best masses that grow from these starts, given a survey (p, m) of Θ."""
    generator = np.random.default_rng(0)
    even = points[:, -MOST_POINTS:]
    broad = Masses(even, np.full(even.shape[1], 1 / even.shape[1]), 0.0)
    broad = objective.reweigh(broad, StoppingRule(EVALUATIONS, BUDGET / 30, tol))
    rivals = starts[:1]
    for start in starts[1:]:
        if len(rivals) < GROWN and 0 < start.value < rivals[-1].value * (1 - tol):
            rivals.append(start)
    history = [0.0, 0.0, rivals[0].value]
    gain = 1.0
    while (gain > tol / 2 or len(rivals) > 1) and objective.work < BUDGET:
        report(f"Overlap bound on {len(rivals[0].weights)} points")
        stalled = history[-1] <= history[-2] * (1 + tol / 2)
        for index, masses in enumerate(rivals):
            if objective.work < BUDGET:
                rivals[index] = _round(
                    objective, masses, points, generator, stalled, tol
                )
        rivals.sort(key=lambda masses: -masses.value)
        history.append(rivals[0].value)
        gain = 1 - history[-3] / history[-1] if history[-1] else 0.0
        rivals = [one for one in rivals if one.value >= LAGGING * history[-1]]
        if len(history) > 6 or objective.work > BUDGET / 2:
            rivals = rivals[: max(len(rivals) // 2, 1)]
    if broad.value > rivals[0].value * (1 + tol):
        polished = objective.polish(
            broad, objective.n, StoppingRule(EVALUATIONS, BUDGET / 10, tol)
        )
        return BestMasses(polished, max(gain, 1 - broad.value / polished.value))
    return BestMasses(_merged(objective, rivals[0], tol), gain)


def _merged(objective: OverlapObjective, masses: Masses, tol: float) -> Masses:
    """The masses with close points joined and dust removed, if the bound stays."""
    if objective.work > BUDGET:
        return masses
    order = np.argsort(-masses.weights)
    points = masses.points[:, order]
    unit = points / objective.standard_errors(points[:, 0], objective.n)
    owners = _first_alike(_squared_gaps(unit) < 0.5**2)
    weights = np.bincount(owners, masses.weights[order], len(order))
    kept = weights > tol / len(order)
    start = Masses(points[:, kept], weights[kept] / weights[kept].sum(), 0.0)
    found = objective.polish(
        start, objective.n, StoppingRule(EVALUATIONS, BUDGET / 20, tol / 100)
    )
    return found if found.value > masses.value * (1 - tol / 50) else masses


def _round(
    objective: OverlapObjective,
    masses: Masses,
    points: Array,
    generator: np.random.Generator,
    stalled: bool,
    tol: float,
) -> Masses:
    """The masses with further points, polished. These are the ones of steepest slope.

    If those have `stalled`, they are shifted copies and random points: many together
    may open a new direction where no single one has a slope.
    """
    m = len(masses.weights)
    candidates = _candidates(objective, masses, points, generator)
    if stalled:
        random = generator.permutation(candidates, axis=1)[:, : 24 + m]
        added = np.hstack([_shifted_copies(objective, masses), random])
    else:
        slopes = objective.slopes(masses, candidates)
        steepest = np.argsort(-slopes)[: min(12 + 4 * m, (slopes > tol).sum())]
        added = _distinct(objective, candidates[:, steepest])[:, : 2 + 2 * m // 3]
    added = added[:, : MOST_POINTS - m]
    weights = np.append(
        masses.weights, np.full(added.shape[1], (1 if stalled else 0.1) / m)
    )
    found = Masses(np.hstack([masses.points, added]), weights / weights.sum(), 0.0)
    stop = StoppingRule(
        EVALUATIONS, BUDGET * (0.01 + 0.06 * len(weights) / MOST_POINTS), tol
    )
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
    slopes = np.nan_to_num(
        problem.target_gradients(points[:, :1])[..., 0] * errors, posinf=0, neginf=0
    )
    sizes = np.linalg.norm(slopes, axis=1)
    spreads = (
        centred_targets(problem, masses.points, masses.weights) ** 2 @ masses.weights
    )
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
    """Points (p, c) about a standard error from the masses, and some of the survey."""
    p, m = masses.points.shape
    count = min(64 + 3 * m, points.shape[1] // 3)
    chosen = generator.choice(
        m, (3, count), p=np.sqrt(masses.weights) / np.sqrt(masses.weights).sum()
    )
    first, second, third = masses.points[:, chosen].swapaxes(0, 1)
    errors = objective.standard_errors(
        masses.points[:, masses.weights.argmax()], objective.n
    )
    # Random steps along a few axes explore. Differences follow the shape of the prior.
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
    return points[:, np.unique(_first_alike(alike))]


def _first_alike(alike: Array) -> Array:
    """For each point, the first one like it (m, m) that stands for itself."""
    owners = np.arange(len(alike))
    for index, row in enumerate(alike):
        leaders = row[:index] & (owners[:index] == np.arange(index))
        owners[index] = leaders.argmax() if leaders.any() else index
    return owners


def _squared_gaps(values: Array) -> Array:
    """The squared distances (m, m) between the columns of values (k, m)."""
    return squared_distances(values, values.shape[1])
