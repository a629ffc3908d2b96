"""How many observations a given error needs at least."""

import warnings
from math import exp, floor, inf, log, sqrt
from numbers import Real
from typing import Any

import numpy as np

from femprior import progress
from femprior.errors import ConvergenceWarning, InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.studies.series import Method, Series, elasticity
from femprior.worst_case.solve import solve

MOST_STEPS = 80  # solves; five or so is usual
LARGEST = 1e150  # of n: products with F must not overflow
LONGEST_STEP = 1e6  # factor in n: while the bound is level, its slope says little about the root
# A bound that falls no faster than n^-FLAT has levelled off. What is left of its fall is at most PATIENCE
# times that exponent, since near a zero of order m it fades like n^(-1/(m + 2)).
FLAT, PATIENCE = 1e-3, 50
NEARBY = 1e-4  # of Θ's size: around the prior's peak, where a single zero of F must not pass for a flat
LOOSEST = 1e-3  # tolerance of the search, whatever the method's


def sample_size(problem: Problem, *, rmse: float, method: Method = solve, **options: Any) -> float:
    """The real n below which no estimator has this worst-case root-mean-square error.

    It is 0 if the method rules out no n, and inf if the data can never tell enough. The bound has been
    computed at the returned n and is at least rmse² there, so the answer errs on the low side only.
    `options`, such as `tol`, are for the method.
    """
    series = Series.of(problem, method, options)
    if not isinstance(rmse, Real) or not 0 <= float(rmse) < inf:
        raise InputError(
            f"rmse is {rmse!s:.60}. Give one finite number, not negative, in the target's units."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # only the last solve matters
        n, converged = _search(series, min(float(rmse), sqrt(np.finfo(float).max)) ** 2)
    if not converged:
        message = f"The sample size missed tol. The error is impossible below n = {n:.6g}, and maybe beyond."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return n


def _search(series: Series, goal: float) -> tuple[float, bool]:
    """The largest n seen with a bound of at least `goal`, and whether it is sharp."""
    low = result = previous = series.at(0)
    if not goal or low.bound < goal:
        return (0.0 if goal else inf), low.converged
    tol, model = series.tol, series.problem.model
    margin = min(tol if isinstance(tol, float) else inf, LOOSEST) / 4
    whole = low.method == "minimax" and model is not None and not model.divisible
    high = inf
    for _ in range(MOST_STEPS):
        if low is result and _never_falls(series.problem, result, previous, goal):
            return inf, True
        if low.bound <= goal * (1 + margin) or high <= low.n * (1 + margin) + whole:
            return low.n, low.converged
        if low.n >= LARGEST:
            break
        n = min(_estimate(result, previous, goal * (1 + margin / 8)), LARGEST)
        if not low.n < n < high:
            n = low.n * LONGEST_STEP if high == inf else sqrt(low.n * high) or high / 4
        n = max(floor(n), low.n + 1) if whole else n
        progress.report(f"trying n = {n:.6g}")
        try:
            previous, result = result, series.at(n)
        except InputError:
            if low.method != "minimax" or not low.n:
                raise
            break  # it has a largest n, and what it has shown so far still holds
        low, high = (result, high) if result.bound >= goal else (low, result.n)
    return low.n, False


def _estimate(result: Result, previous: Result, goal: float) -> float:
    """Where the bound would meet the goal: 1/B is about linear in n nearby, and a power of n far away."""
    terms, excess = result.terms, result.bound / goal
    if not result.n:
        return (excess - 1) * terms.P / terms.M if terms is not None and terms.M > 0 else 1.0
    power = max(_power(result, previous), 1e-300)
    linear = result.n * (1 + (excess - 1) / power)
    if 1 / 2 < excess < 2:
        return min(linear, result.n * LONGEST_STEP)
    longest = log(LONGEST_STEP) / (3 if terms is None else 1)  # a secant is a poorer guide
    return result.n * exp(min(max(log(excess) / power, -longest), max(longest, log(excess))))


def _power(result: Result, previous: Result) -> float:
    """−d log B / d log n."""
    exact = elasticity(result)
    if exact is not None:
        return exact
    if not previous.n:
        return 1 - result.bound / previous.bound
    return log(previous.bound / result.bound) / log(result.n / previous.n)


def _never_falls(problem: Problem, result: Result, previous: Result, goal: float) -> bool:
    """Whether the bound has levelled off above the goal, where the data cannot identify the target."""
    if not previous.n:
        return False
    power, before = _power(result, previous), elasticity(previous)
    if power > min(FLAT, log(result.bound / goal) / PATIENCE) or (before is not None and power > before):
        return False
    domain = problem.domain
    near = result.mode[:, None] + NEARBY * (domain.sample(16) - result.mode[:, None])
    near = near[:, domain.contains(near)]
    return bool(near.size and np.isinf(problem.cramer_rao(*near)).all())
