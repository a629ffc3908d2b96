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
from femprior.worst_case.minimax.landscape import Effort, Landscape, Masses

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


class Found(NamedTuple):
    """The best masses, and the share by which their bound rose in the last rounds."""

    masses: Masses
    gain: float


def search(landscape: Landscape, tol: float) -> Found:
    """The point masses with the highest overlap bound that the budget can find."""
    points = survey(landscape)
    return grown(landscape, hardest_pairs(landscape, points), points, tol)


def spread(landscape: Landscape, count: int) -> Array:
    """Points (p, count) spread over Θ, up to a quarter of them on its boundary."""
    rim = landscape.boundary(count // 4)
    return np.hstack([rim, landscape.problem.domain.sample(count - rim.shape[1])])


def survey(landscape: Landscape) -> Array:
    """As many points spread over Θ as a small part of the budget can compare."""
    for count in SURVEY_POINTS[:-1]:
        points = spread(landscape, count)
        before = landscape.work
        landscape.log_gram(points, landscape.n, count)
        if landscape.work - before > BUDGET / 30:
            return points
    return spread(landscape, SURVEY_POINTS[-1])


def pair_scores(landscape: Landscape, points: Array) -> tuple[Array, Array]:
    """Two scores (m, m) for each pair of points, as logarithms of a mean-square error.

    The first is the bound |Δβ|² A²/4 of two equal masses. The second is what they would
    give if they could be moved together, with log A shrinking like |Δβ|².
    """
    loss = -2 * landscape.log_gram(points, landscape.n, points.shape[1]).real
    with np.errstate(divide="ignore"):
        gaps = np.log(_squared_gaps(finite_targets(landscape.problem, points)) / 4)
    return gaps - loss, gaps - loss.clip(max=1) - np.log(loss.clip(1))


def ranked_pairs(landscape: Landscape, points: Array) -> list[Array]:
    """Promising pairs (p, 2) of the points: by either score, and among neighbours."""
    count = points.shape[1]
    plain, together = pair_scores(landscape, points)
    apart = _squared_gaps(points / landscape.project.width)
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
    landscape: Landscape, points: Array, floor: float, effort: Effort
) -> Masses:
    """The best pair near these points, followed as n rises from where they overlap.

    The bound only falls on the way, so a pair that falls below `floor` is given up.
    """
    pair = Masses(points, np.full(2, 0.5), 0.0)
    loss = -landscape.log_gram(points, landscape.n, 1)[1, 0].real
    n = landscape.n / np.clip(loss, 1, 1e40)
    while True:
        pair = landscape.polish(pair, n, effort)
        if n >= landscape.n:
            return pair
        if pair.value <= floor:
            return pair._replace(value=0.0)
        n = min(CONTINUATION * n, landscape.n)


def hardest_pairs(landscape: Landscape, points: Array) -> list[Masses]:
    """The most easily confused pairs that a survey (p, m) leads to, the best first."""
    pairs = [Masses(points[:, [0, -1]], np.full(2, 0.5), 0.0)]
    effort = Effort(EVALUATIONS, BUDGET / 30, 1e-3)
    for start in ranked_pairs(landscape, points):
        if pairs[0].value and landscape.work > BUDGET / 3:
            break
        pair = polished_pair(landscape, start, pairs[0].value / 100, effort)
        pairs = sorted([*pairs, pair], key=lambda pair: -pair.value)
    return pairs


def grown(
    landscape: Landscape, starts: list[Masses], points: Array, tol: float
) -> Found:
    """The best masses that grow from these starts, given a survey (p, m) of Θ."""
    generator = np.random.default_rng(0)
    even = points[:, -MOST_POINTS:]
    broad = Masses(even, np.full(even.shape[1], 1 / even.shape[1]), 0.0)
    broad = landscape.reweigh(broad, Effort(EVALUATIONS, BUDGET / 30, tol))
    rivals = starts[:1]
    for start in starts[1:]:
        if len(rivals) < GROWN and 0 < start.value < rivals[-1].value * (1 - tol):
            rivals.append(start)
    history = [0.0, 0.0, rivals[0].value]
    gain = 1.0
    while (gain > tol / 2 or len(rivals) > 1) and landscape.work < BUDGET:
        report(f"Overlap bound on {len(rivals[0].weights)} points")
        stalled = history[-1] <= history[-2] * (1 + tol / 2)
        for index, masses in enumerate(rivals):
            if landscape.work < BUDGET:
                rivals[index] = _round(
                    landscape, masses, points, generator, stalled, tol
                )
        rivals.sort(key=lambda masses: -masses.value)
        history.append(rivals[0].value)
        gain = 1 - history[-3] / history[-1] if history[-1] else 0.0
        rivals = [one for one in rivals if one.value >= LAGGING * history[-1]]
        if len(history) > 6 or landscape.work > BUDGET / 2:
            rivals = rivals[: max(len(rivals) // 2, 1)]
    if broad.value > rivals[0].value * (1 + tol):
        polished = landscape.polish(
            broad, landscape.n, Effort(EVALUATIONS, BUDGET / 10, tol)
        )
        return Found(polished, max(gain, 1 - broad.value / polished.value))
    return Found(_merged(landscape, rivals[0], tol), gain)


def _merged(landscape: Landscape, masses: Masses, tol: float) -> Masses:
    """The masses with close points joined and dust removed, if the bound stays."""
    if landscape.work > BUDGET:
        return masses
    order = np.argsort(-masses.weights)
    points = masses.points[:, order]
    unit = points / landscape.standard_errors(points[:, 0], landscape.n)
    owners = _first_alike(_squared_gaps(unit) < 0.5**2)
    weights = np.bincount(owners, masses.weights[order], len(order))
    kept = weights > tol / len(order)
    start = Masses(points[:, kept], weights[kept] / weights[kept].sum(), 0.0)
    found = landscape.polish(
        start, landscape.n, Effort(EVALUATIONS, BUDGET / 20, tol / 100)
    )
    return found if found.value > masses.value * (1 - tol / 50) else masses


def _round(
    landscape: Landscape,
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
    candidates = _candidates(landscape, masses, points, generator)
    if stalled:
        random = generator.permutation(candidates, axis=1)[:, : 24 + m]
        added = np.hstack([_shifted_copies(landscape, masses), random])
    else:
        slopes = landscape.slopes(masses, candidates)
        steepest = np.argsort(-slopes)[: min(12 + 4 * m, (slopes > tol).sum())]
        added = _distinct(landscape, candidates[:, steepest])[:, : 2 + 2 * m // 3]
    added = added[:, : MOST_POINTS - m]
    weights = np.append(
        masses.weights, np.full(added.shape[1], (1 if stalled else 0.1) / m)
    )
    found = Masses(np.hstack([masses.points, added]), weights / weights.sum(), 0.0)
    effort = Effort(
        EVALUATIONS, BUDGET * (0.01 + 0.06 * len(weights) / MOST_POINTS), tol
    )
    if stalled:
        found = landscape.polish(found, landscape.n, effort)
    found = landscape.reweigh(found, effort._replace(work=effort.work / 3))
    found = landscape.polish(found, landscape.n, effort)
    # More points are not worth a gain that nobody would see.
    return found if found.value > masses.value * (1 + tol / 20) else masses


def _shifted_copies(landscape: Landscape, masses: Masses) -> Array:
    """With several targets, the points moved both ways along the least spread one."""
    problem = landscape.problem
    points = masses.points[:, np.argsort(-masses.weights)]
    if len(problem.target_names) == 1:
        return points[:, :0]
    errors = landscape.standard_errors(points[:, 0], landscape.n)[:, 0]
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
    return landscape.project(copies.reshape(len(points), -1))


def _candidates(
    landscape: Landscape, masses: Masses, points: Array, generator: np.random.Generator
) -> Array:
    """Points (p, c) about a standard error from the masses, and some of the survey."""
    p, m = masses.points.shape
    count = min(64 + 3 * m, points.shape[1] // 3)
    chosen = generator.choice(
        m, (3, count), p=np.sqrt(masses.weights) / np.sqrt(masses.weights).sum()
    )
    first, second, third = masses.points[:, chosen].swapaxes(0, 1)
    errors = landscape.standard_errors(
        masses.points[:, masses.weights.argmax()], landscape.n
    )
    # Random steps along a few axes explore. Differences follow the shape of the prior.
    moves = generator.random((p, count)) < 2 / p
    steps = 1.5 * errors * moves * generator.standard_normal((p, count))
    differences = (second - third) * generator.uniform(0, 1.5, count)
    near = landscape.project(np.hstack([first + steps, first + differences]))
    return np.hstack([near, generator.permutation(points, axis=1)[:, :count]])


def _distinct(landscape: Landscape, points: Array) -> Array:
    """The points (p, m), less those within a standard error of an earlier one."""
    if not points.size:
        return points
    alike = landscape.log_gram(points, landscape.n, points.shape[1]).real > -1 / 8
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
