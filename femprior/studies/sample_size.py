"""How many observations a given error needs at least."""

import warnings
from functools import partial
from math import exp, floor, inf, log, sqrt
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from femprior import progress
from femprior.arrays import EPSILON, TINY
from femprior.bounds.checks import require_problem
from femprior.certificate.overlap import overlap_estimate, required_model, whole_n
from femprior.distributions import PointMasses
from femprior.errors import ConvergenceWarning, InputError
from femprior.muting import muted
from femprior.problem import Problem
from femprior.result import Answer, Result
from femprior.studies.methods import (
    Method,
    checked_answer,
    elasticity,
    missed_tol,
    with_options,
)
from femprior.worst_case.minimax.method import minimax
from femprior.worst_case.solve import solve
from femprior.worst_case.tighten.method import tighten

# The most bounds that one search computes. About five is usual.
MOST_STEPS = 80
# The most values of n that the method may refuse, as it does once n observations would
# notice the model's rounding. Bisection needs fewer to find that limit to a factor 2.
MOST_REFUSALS = 16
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


class Trial(NamedTuple):
    """The bound at one n."""

    n: float
    answer: Answer
    exponent: float  # −d log B / d log n: exact for a Fisher bound, else of a secant


class RuledOut(NamedTuple):
    """An n that is ruled out, and the answer that shows it."""

    n: float
    answer: Answer
    converged: bool  # whether the method rules out no more, to its tolerance
    refusal: InputError | None = None  # of a larger n, if the search missed its answer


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
        Any function from a problem to a bound. By default the strongest that applies:
        `minimax` with a model, and `tighten` without. It is `solve` where that one
        fails, or if an option belongs to `solve` alone.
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
        If the search stopped early, as at an n that is too large for the model's
        rounding. The n that it returns is still ruled out.

    Examples
    --------
    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"))
    >>> fp.sample_size(coin, rmse=0.118)
    10.0
    """
    return ruled_out(problem, rmse, method, options).n


def ruled_out(
    problem: Problem, rmse: float, method: Method | None, options: dict[str, Any]
) -> RuledOut:
    """The n of `sample_size`, with its answer."""
    require_problem(problem)
    methods: list[Method] = [solve if method is None else method]
    if method is None and options.keys() <= {"tol"}:
        methods.insert(0, tighten if problem.model is None else minimax)
    if not isinstance(rmse, Real) or not 0 <= float(rmse) < inf:
        raise InputError(
            f"rmse is {rmse!s:.60}. "
            "Give one finite number, not negative, in the target's units."
        )
    goal = min(float(rmse), LARGEST) ** 2
    found = []
    refusals = []
    for each in methods:
        try:
            with muted():
                found.append(_search(problem, with_options(each, options), goal))
        except InputError as error:
            refusals.append(error)
        if found and found[-1].converged:
            break
    if not found:
        raise refusals[0]
    best = max(found, key=lambda each: each.n)
    if not found[-1].converged:
        reason = f" A larger n was refused: {best.refusal}" if best.refusal else ""
        warnings.warn(
            f"The sample size missed tol. The error is impossible below n = "
            f"{best.n:.6g}, and maybe beyond.{reason}",
            ConvergenceWarning,
            stacklevel=3,
        )
    return best


def _search(problem: Problem, method: partial[Answer], goal: float) -> RuledOut:
    """The largest n seen with a bound of at least `goal`.

    This is Newton's method, safeguarded by bisection in log n. Each value costs a solve
    and most come with their slope, which SciPy's bracketing root finders cannot use.
    An n that the method refuses limits the search from above.
    """
    latest = _trial(problem, method, 0.0, None)
    if not goal or latest.answer.mse < goal:
        return RuledOut(
            0.0 if goal else inf, latest.answer, not missed_tol(latest.answer)
        )
    # The root is found to the method's tolerance, but no more finely than the bound is
    # known.
    tol = min(method.keywords.get("tol") or inf, 1e-4 if method.func is solve else 1e-3)
    is_fisher = isinstance(latest.answer, Result) and latest.answer.method != "minimax"
    # Only a bound from the likelihood may need a whole n.
    whole = not is_fisher and whole_n(problem.replace(n=0.5)) == 1
    previous = low = latest  # the root lies between low.n and high
    high = inf
    refused = inf  # the least n that the method has refused
    refusals: list[InputError] = []
    for _ in range(MOST_STEPS):
        if low is latest and _never_falls(problem, low, previous, goal):
            return RuledOut(inf, low.answer, True)
        margin = np.clip(getattr(low.answer, "discretization_error", 0), tol, 1e-2) / 4
        closest = low.n * (1 + margin) + whole
        if low.answer.mse <= goal * (1 + margin) or high <= closest:
            return RuledOut(low.n, low.answer, not missed_tol(low.answer))
        if low.n >= LARGEST or _only_rounding_is_left(problem, low):
            break
        n = min(_newton_step(latest, goal * (1 + margin / 4)), LARGEST)
        out_of_reach = high > refused and refused <= min(n, 2 * low.n)
        if out_of_reach or refused <= closest or len(refusals) == MOST_REFUSALS:
            break
        if not low.n < n < min(high, refused):
            n = _bisection_step(low.n, high, refused)
        n = max(floor(n), low.n + 1) if whole else n
        try:
            previous, latest = latest, _trial(problem, method, float(n), latest)
        except InputError as error:
            refused = n
            refusals.append(error)
            continue
        if latest.answer.mse >= goal:
            low = latest
        else:
            high = latest.n
    if refusals and not low.n:
        raise refusals[0]
    return RuledOut(low.n, low.answer, False, refusals[-1] if refusals else None)


def _bisection_step(low: float, high: float, refused: float) -> float:
    """An n between `low`, which may be 0, and two limits, which may be infinite."""
    limit = min(high, refused)
    if limit == inf:
        return low * LONGEST_STEP
    if low:
        return sqrt(low * limit)
    # A refusal says nothing of how far below it the root lies.
    return min(high / 4, refused / LONGEST_STEP)


def _trial(problem: Problem, method: Method, n: float, last: Trial | None) -> Trial:
    progress.report(f"trying n = {n:.6g}")
    answer = checked_answer(method(problem.replace(n=n)))
    if answer.kind != "bound":
        raise InputError(
            f"The figure of {answer.method} is {answer.meaning}, so it rules out no n. "
            "Give a method that returns a bound, or follow this one with fp.sweep."
        )
    exponent = elasticity(answer)
    if exponent is None and last:
        ratio = (answer.mse + TINY) / (last.answer.mse + TINY)
        exponent = -log(ratio) / log(n / last.n) if last.n else 1 - ratio
    return Trial(n, answer, max(exponent or 0, 1e-300))


def _newton_step(trial: Trial, goal: float) -> float:
    """The n at which the bound B would meet the goal.

    Nearby, 1/B is about linear in n. Far away it is about a power of n.
    """
    excess = trial.answer.mse / goal
    terms = getattr(trial.answer, "terms", None)
    if not excess:
        return 0.0
    if not trial.n:
        return (excess - 1) * terms.P / terms.M if terms and terms.M > 0 else 1.0
    if 1 / 2 < excess < 2:
        return trial.n * min(1 + (excess - 1) / trial.exponent, LONGEST_STEP)
    longest = log(LONGEST_STEP)
    if terms is None and trial.exponent > FLAT:
        longest /= 3  # the slope is that of a secant, which is a poorer guide
    # B falls no faster than 1/n, so a step up by the factor `excess` is never too long.
    step = np.clip(log(excess) / trial.exponent, -longest, max(longest, log(excess)))
    return trial.n * exp(step)


def _never_falls(problem: Problem, trial: Trial, previous: Trial, goal: float) -> bool:
    """Whether the bound stays above the goal since the target is not identifiable."""
    n, result, exponent = trial
    if not previous.n or exponent > min(FLAT, log(result.mse / goal) / HIGHEST_ORDER):
        return False
    before = elasticity(previous.answer)
    if before is not None and exponent > max(before, 1e-300) and n < LARGEST:
        return False  # the fall is only beginning
    if not isinstance(result, Result):
        return False
    if isinstance(result.prior, PointMasses):
        # The masses must give the very same data, and not since rounding hides a slope.
        limit = overlap_estimate(problem.replace(n=LARGEST), result.prior)[0]
        try:
            variances = problem.cramer_rao(*result.prior.points)
        except InputError:
            return False
        return limit >= goal and bool(np.isfinite(variances).any())
    sample = problem.domain.sample(64)
    if n >= LARGEST:  # the mode may lie on the edge of the region with F = 0
        return bool(np.isinf(problem.cramer_rao(*sample)).any())
    # A region without information holds the mode's close neighbours. A zero does not.
    near = result.mode[:, None] + 1e-4 * (sample - result.mode[:, None])
    near = near[:, problem.domain.contains(near)]
    return bool(near.size and np.isinf(problem.cramer_rao(*near)).all())


def _only_rounding_is_left(problem: Problem, trial: Trial) -> bool:
    """Whether point masses are still confused at an n that sees the model's rounding.

    Such points are aliases to all the digits that a search can find. No experiment has
    so many observations.
    """
    masses = getattr(trial.answer, "prior", None)
    if trial.n < 1e18 or trial.exponent >= FLAT or not isinstance(masses, PointMasses):
        return False
    model = required_model(problem, "sample_size")
    return bool(model.hidden_rounding(masses.peak, trial.n) > EPSILON)
