"""How many observations a given error needs at least."""

import warnings
from math import exp, floor, inf, log, sqrt
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from femprior import progress
from femprior.arrays import EPSILON, Array
from femprior.bounds.checks import require_problem
from femprior.certificate.overlap import overlap_estimate, required_model, whole_n
from femprior.certificate.rounding import hidden_rounding
from femprior.distributions import PointMasses
from femprior.errors import ConvergenceWarning, InputError
from femprior.muting import muted
from femprior.problem import Problem
from femprior.result import Result
from femprior.studies.series import Method, Series, elasticity, missed_tol
from femprior.worst_case.minimax.method import minimax
from femprior.worst_case.solve import solve
from femprior.worst_case.tighten.method import tighten

# The most bounds that one search computes. About five is usual.
MOST_STEPS = 80
# The largest n that is tried: its product with the information must not overflow.
LARGEST = 1e150
# The largest factor by which one step changes n. Where the bound is level, its slope
# says little about the root.
LONGEST_STEP = 1e6
# A bound that falls more slowly than n^-FLAT has levelled off.
FLAT = 1e-3
# Near a zero of the information of order m, that exponent fades like n^(-1/(m + 2)). So
# log(bound) has at most m + 2 times the exponent left to fall. This is the most m + 2.
HIGHEST_ORDER = 50
# The information is sampled within this share of Θ around the prior's mode, to tell a
# region without information from a single zero.
NEARBY = 1e-4
# The root is found to the method's tolerance, and at least to this one.
LOOSEST_TOL = 1e-3
# A bound with a larger error of its own loosens that, up to this.
LOOSEST_UNCONVERGED = 1e-2
# No experiment has so many observations.
HUGE = 1e18


class RuledOut(NamedTuple):
    """An n that is ruled out, and the result that shows it."""

    n: float
    result: Result
    sharp: bool  # whether the method rules out no more, to its tolerance


def sample_size(
    problem: Problem,
    *,
    rmse: float,
    method: Method | None = None,
    **options: object,
) -> float:
    """The n below which no estimator has this worst-case root-mean-square error.

    Parameters
    ----------
    problem : Problem
        Its own n is ignored.
    rmse : float
        The error that is wanted, in the target's units.
    method : callable, optional
        By default the strongest that applies: `minimax` with a model, and `tighten`
        without. It is `solve` where that one fails, or if an option belongs to `solve`
        alone.
    **options
        For the method, such as `tol`.

    Returns
    -------
    float
        The bound has been computed at this n and is at least rmse² there, so the answer
        errs on the low side only. It is 0 if the method rules out no positive n, and
        infinite if the data can never tell enough.

    Warns
    -----
    ConvergenceWarning
        If the search stopped early. The n that it returns is still ruled out.

    Examples
    --------
    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"))
    >>> fp.sample_size(coin, rmse=0.118)
    10.0
    """
    return ruled_out(problem, rmse, method, options).n


def ruled_out(
    problem: Problem,
    rmse: float,
    method: Method | None,
    options: dict[str, Any],
) -> RuledOut:
    """The answer of `sample_size`, with its result."""
    require_problem(problem)
    methods = _default_methods(problem, options) if method is None else [method]
    candidates = [Series.of(problem, each, options) for each in methods]
    if not isinstance(rmse, Real) or not 0 <= float(rmse) < inf:
        raise InputError(
            f"rmse is {rmse!s:.60}. "
            "Give one finite number, not negative, in the target's units."
        )
    goal = min(float(rmse), sqrt(np.finfo(float).max)) ** 2
    answers = []
    refusals = []
    for series in candidates:
        try:
            with muted():
                answers.append(_search(series, goal))
        except InputError as error:
            refusals.append(error)
        if answers and answers[-1].sharp:
            break
    if not answers:
        raise refusals[0]
    best = max(answers, key=lambda answer: answer.n)
    if not answers[-1].sharp:
        claim = f"The error is impossible below n = {best.n:.6g}, and maybe beyond."
        warnings.warn(
            f"The sample size missed tol. {claim}",
            ConvergenceWarning,
            stacklevel=3,
        )
    return best


def _default_methods(problem: Problem, options: dict[str, Any]) -> list[Method]:
    """The strongest method that takes these options, and `solve` in case it fails."""
    if options.keys() - {"tol"}:
        return [solve]
    return [tighten if problem.model is None else minimax, solve]


def _search(series: Series, goal: float) -> RuledOut:
    """The largest n seen with a bound of at least `goal`.

    This is Newton's method, safeguarded by bisection in log n. Each value costs a solve
    and most come with their slope, which SciPy's bracketing root finders cannot use.
    """
    result = series.at(0)
    if not goal or result.bound < goal:
        return RuledOut(0.0 if goal else inf, result, not missed_tol(result))
    previous = result
    low = result  # the root lies between low.n and high
    problem = series.problem
    tol = min(series.tol if isinstance(series.tol, float) else inf, LOOSEST_TOL)
    whole = low.method == "minimax" and whole_n(problem.replace(n=0.5)) == 1
    high = inf
    for _ in range(MOST_STEPS):
        if low is result and _never_falls(problem, result, previous, goal):
            return RuledOut(inf, low, True)
        # The root is not sought more finely than the bound is known.
        margin = max(tol, min(low.discretization_error, LOOSEST_UNCONVERGED)) / 4
        if low.bound <= goal * (1 + margin) or high <= low.n * (1 + margin) + whole:
            return RuledOut(low.n, low, not missed_tol(low))
        if low.n >= LARGEST or _only_rounding_is_left(problem, low, previous):
            break
        n = min(_newton_step(result, previous, goal * (1 + margin / 4)), LARGEST)
        if not low.n < n < high:
            n = _bisection_step(low.n, high)
        n = max(floor(n), low.n + 1) if whole else n
        progress.report(f"trying n = {n:.6g}")
        try:
            latest = series.at(n)
        except InputError:
            if low.method != "minimax" or not low.n:
                raise
            break  # the model's rounding limits n, and what has been shown still holds
        previous = result
        result = latest
        if result.bound >= goal:
            low = result
        else:
            high = result.n
    return RuledOut(low.n, low, False)


def _bisection_step(low: float, high: float) -> float:
    """The middle of a bracket in log n, or a step into it if one end is open."""
    if high == inf:
        return low * LONGEST_STEP
    return sqrt(low * high) or high / 4


def _newton_step(result: Result, previous: Result, goal: float) -> float:
    """The n at which the bound B would meet the goal.

    Nearby, 1/B is about linear in n. Far away it is about a power of n.
    """
    if not result.bound:
        return 0.0
    terms = result.terms
    excess = result.bound / goal
    if not result.n:
        if terms is None or not terms.M > 0:
            return 1.0
        return (excess - 1) * terms.P / terms.M
    exponent = max(_decay_exponent(result, previous), 1e-300)
    if 1 / 2 < excess < 2:
        return result.n * min(1 + (excess - 1) / exponent, LONGEST_STEP)
    longest = log(LONGEST_STEP)
    if terms is None and exponent > FLAT:
        longest /= 3  # the slope is that of a secant, which is a poorer guide
    # B falls no faster than 1/n, so a step up by the factor `excess` is never too long.
    step = np.clip(log(excess) / exponent, -longest, max(longest, log(excess)))
    return result.n * exp(step)


def _decay_exponent(result: Result, previous: Result) -> float:
    """−d log B / d log n: exact if the result has terms, and else from a secant."""
    exact = elasticity(result)
    if exact is not None:
        return exact
    if not previous.n:
        return 1 - result.bound / previous.bound
    return log(max(previous.bound / result.bound, 1e-300)) / log(result.n / previous.n)


def _never_falls(
    problem: Problem, result: Result, previous: Result, goal: float
) -> bool:
    """Whether the bound stays above the goal since the target is not identifiable."""
    if not previous.n:
        return False
    exponent = _decay_exponent(result, previous)
    if exponent > min(FLAT, log(result.bound / goal) / HIGHEST_ORDER):
        return False
    before = elasticity(previous)
    if before is not None and exponent > before and result.n < LARGEST:
        return False  # the fall is only beginning
    if isinstance(result.prior, PointMasses):
        # The masses must give the very same data, and not since rounding hides a slope.
        limit = overlap_estimate(problem.replace(n=LARGEST), result.prior)[0]
        return limit >= goal and _has_slope(problem, result.prior.points)
    domain = problem.domain
    if result.n >= LARGEST:  # the mode may lie on the edge of the region with F = 0
        return bool(np.isinf(problem.cramer_rao(*domain.sample(64))).any())
    near = result.mode[:, None] + NEARBY * (domain.sample(16) - result.mode[:, None])
    near = near[:, domain.contains(near)]
    return bool(near.size and np.isinf(problem.cramer_rao(*near)).all())


def _has_slope(problem: Problem, points: Array) -> bool:
    """Whether the Cramér-Rao bound is finite at some of the points (p, m)."""
    try:
        return bool(np.isfinite(problem.cramer_rao(*points)).any())
    except InputError:
        return False


def _only_rounding_is_left(problem: Problem, result: Result, previous: Result) -> bool:
    """Whether point masses are still confused at an n that sees the model's rounding.

    Such points are aliases to all the digits that a search can find.
    """
    if result.n < HUGE or result is previous:
        return False
    if not isinstance(result.prior, PointMasses):
        return False
    model = required_model(problem, result.method)
    visible = hidden_rounding(model, result.mode, result.n) > EPSILON
    return bool(visible and _decay_exponent(result, previous) < FLAT)
