"""A quick look for distant values that give the same data, which Fisher bounds miss."""

from dataclasses import replace

import numpy as np

from femprior.certificate.overlap import overlap_bound
from femprior.distributions import PointMasses
from femprior.domains.domain import quasi_random
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.result.summary import confusion_in_words
from femprior.rounding import rounded_down
from femprior.threads import single_threaded
from femprior.worst_case.minimax.objective import OverlapObjective
from femprior.worst_case.minimax.search import pair_scores, spread

# A hint is given if a pair's bound is this many times the result's own.
CLEARLY = 1.5
# The points of the first sample of Θ, for each parameter up to the third.
FIRST_POINTS = 80
# The search then zooms in on the best pair, so many times and by this factor each time.
LEVELS = 8
ZOOM = 3.0
# With one parameter, it draws this many points around each end at each level.
ZOOM_POINTS = 5
# Points keep this share of Θ from its boundary, where many models fail.
MARGIN = 1e-9


def with_confusion_hint(problem: Problem, result: Result) -> Result:
    """The result, with a hint of any pair of values whose bound is clearly higher."""
    if problem.model is None:
        return result
    try:
        found = distant_confusion(problem, CLEARLY * result.bound)
    except InputError:  # the result holds even if the model fails somewhere else
        return result
    if found is None:
        return result
    pair, bound = found
    assert pair.overlaps is not None
    hint = (
        f"{confusion_in_words(problem.names, pair.points, pair.overlaps[0, 1])}, which "
        f"alone gives a bound of {rounded_down(bound)} "
        f"(RMSE {rounded_down(bound**0.5)}). Use minimax, which sees that."
    )
    return replace(result, hint=f"{hint} {result.hint}" if result.hint else hint)


@single_threaded
def distant_confusion(
    problem: Problem, least: float
) -> tuple[PointMasses, float] | None:
    """Two equal masses and their overlap bound, if it is found above `least`.

    It takes the best pair of a coarse sample, and zooms in on both of its ends. With
    one parameter the model is evaluated at about 200 points at most.
    """
    objective = OverlapObjective(problem, MARGIN)
    p = problem.dimension
    effort = min(p, 3)
    points = spread(objective, FIRST_POINTS * effort)
    radius = objective.project.width * points.shape[1] ** (-1 / p)
    draws = 2 * quasi_random(p, 2 * LEVELS * ZOOM_POINTS * effort**2) - 1
    draws = draws.reshape(p, LEVELS, 2, -1)
    best_score = -np.inf
    best_pair = points[:, :2]
    for level in range(LEVELS + 1):
        fixed, movable = pair_scores(objective, points)
        if fixed.max() > best_score:
            best_score = fixed.max()
            best_pair = points[:, np.unravel_index(fixed.argmax(), fixed.shape)]
        if level == LEVELS or np.exp(movable.max()) <= least:
            break
        pair = points[:, np.unravel_index(movable.argmax(), movable.shape)]
        around = pair[..., None] + radius[..., None] * draws[:, level]
        points = np.hstack([pair, objective.project(around.reshape(p, -1))])
        radius = radius / ZOOM ** (1 / effort)
    if np.exp(best_score) <= least:
        return None
    pair = best_pair[:, np.lexsort(best_pair[::-1])]
    overlaps = np.exp(objective.log_gram(pair, objective.n, 2).real)
    masses = PointMasses(pair, np.full(2, 0.5), overlaps=overlaps)
    bound = overlap_bound(problem, masses)
    return (masses, bound) if bound > least else None
