"""A quick look for distant values that give the same data, which Fisher bounds miss."""

from dataclasses import replace

import numpy as np

from femprior.certificate.overlap import overlap_bound
from femprior.distributions import PointMasses
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.result.summary import ambiguity_in_words
from femprior.rounding import rounded_down
from femprior.threads import single_threaded
from femprior.worst_case.minimax.objective import OverlapObjective
from femprior.worst_case.minimax.search import pair_scores

# A hint is given if a pair's bound is this many times the result's own.
CLEARLY = 1.5
# The first sample of Θ has so many points for each parameter up to the third.
FIRST_POINTS = 72
# The search then zooms in on the best pair so many times, by a factor 3 each time.
LEVELS = 8


def with_ambiguity_hint(problem: Problem, result: Result) -> Result:
    """The result, with a hint of any pair of values whose bound is clearly higher."""
    if problem.model is None:
        return result
    try:
        found = distant_ambiguity(problem, CLEARLY * result.bound)
    except InputError:  # the result holds even if the model fails somewhere else
        return result
    if found is None:
        return result
    pair, bound = found
    assert pair.overlaps is not None
    hint = (
        f"{ambiguity_in_words(problem.names, pair.points, pair.overlaps[0, 1])}, which "
        f"alone gives a bound of {rounded_down(bound)} "
        f"(RMSE {rounded_down(bound**0.5)}). Use minimax, which sees that."
    )
    return replace(result, hint=f"{hint} {result.hint}" if result.hint else hint)


@single_threaded
def distant_ambiguity(
    problem: Problem, least: float
) -> tuple[PointMasses, float] | None:
    """Two equal masses and their overlap bound, if it is found above `least`.

    It takes the best pair of a coarse sample, and zooms in on both of its ends. With
    one parameter the model is evaluated at about 200 points at most.
    """
    objective = OverlapObjective(problem)
    space = objective.space
    effort = min(problem.dimension, 3)
    points = space.spread(FIRST_POINTS * effort)
    radius = space.width[..., None] * space.spacing(points.shape[1])
    generator = np.random.default_rng(0)
    best_score = np.log(least) if least else -np.inf
    best = None
    for _ in range(LEVELS + 1):
        fixed, movable = pair_scores(objective, points)
        if fixed.max() > best_score:
            best_score = fixed.max()
            best = points[:, np.unravel_index(fixed.argmax(), fixed.shape)]
        if np.exp(movable.max()) <= least:
            break
        pair = points[:, np.unravel_index(movable.argmax(), movable.shape)]
        steps = radius * generator.uniform(-1, 1, (*pair.shape, 5 * effort**2))
        around = space.project(pair[..., None] + steps)
        points = np.hstack([pair, around.reshape(len(pair), -1)])
        radius /= 3 ** (1 / effort)
    if best is None:
        return None
    overlaps = np.exp(objective.log_gram(best).real)
    masses = PointMasses(best[:, np.lexsort(best[::-1])], np.ones(2), overlaps=overlaps)
    bound = overlap_bound(problem, masses)
    return (masses, bound) if bound > least else None
