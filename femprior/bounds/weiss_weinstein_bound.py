"""The Weiss-Weinstein bound, and the optimisation of its test points."""

import numpy as np
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.overlap_integrals import OverlapIntegrals
from femprior.bounds.likelihood.search import compass_search, first_steps, local_search
from femprior.bounds.likelihood.shifts import ShiftRequest, Shifts, requested_shifts
from femprior.bounds.likelihood.summed_bounds import SummedBound
from femprior.bounds.priors.density import PriorLike
from femprior.problem import Problem
from femprior.result.answer import Answer
from femprior.threads import single_threaded

# A local search may evaluate so many numbers of the model: a few tenths of a second.
SEARCH_WORK = 2.4e7
# The sample points that stand for the prior in a local search, and its work per point.
SEARCH_SAMPLES = 2048
SAMPLED_WORK = 2400
# A shift within this angle of an axis is taken to lie along it.
AXIS_ANGLE = 0.08


@single_threaded
def weiss_weinstein(
    problem: Problem,
    prior: PriorLike,
    *,
    h: ArrayLike | None = None,
    s: ArrayLike | None = None,
    data: object = None,
    test_points: int | None = None,
) -> Answer:
    """The Weiss-Weinstein bound on the Bayes risk, E²[βφ]/E[φ²], at any n.

    The test function is φ = (p(y,θ+h)/p(y,θ))^s − (p(y,θ−h)/p(y,θ))^(1−s).

    Parameters
    ----------
    problem : Problem
        It must have a model with a likelihood, and up to three parameters.
    prior : field, scipy.stats distribution or Result
        A density, which need not be normalised.
    h : array_like, optional
        A shift, or a list with one for each test point. By default it is optimised.
    s : array_like, optional
        An exponent between 0 and 1, or one for each shift. By default it is optimised.
    data : optional
        The observations, or their summary, for a bound on the posterior variance.
    test_points : int, optional
        The number of shifts to search for: at most 16, and by default one for each
        parameter.

    Returns
    -------
    Answer
        It has `bound` or, with `data`, `conditional_bound`; and the `h` and `s` used.

    References
    ----------
    Weiss and Weinstein, "A lower bound on the mean-square error in random parameter
    estimation".

    Examples
    --------
    >>> import femprior as fp
    >>> mean = fp.Problem(fp.interval(-1, 1), model=fp.models.normal("x"))
    >>> round(fp.bounds.weiss_weinstein(mean, 1, s=0.5).bound, 4)
    0.2211
    """
    case = Case.of(problem, prior, "weiss_weinstein")
    request = requested_shifts(h, s, test_points, problem.dimension)
    case.require_likelihood()
    if data is None:
        return from_overlaps(case, request)
    return SummedBound(case, "data", data).with_ratios(request, is_joint=True)


def from_overlaps(case: Case, request: ShiftRequest) -> Answer:
    """The bound on the Bayes risk, at the best test points that the request allows."""
    integrals = OverlapIntegrals(case)
    shifts = _best_shifts(integrals, request)
    matrix, uncorrected = integrals.bound(shifts)
    bound = float(np.trace(matrix))
    if (shifts.s != request.s).any():
        # Away from s = ½, W can diverge at a point that the search's rule misses.
        expected = integrals.approximate(shifts.h[None], request.s, case.n)[0]
        if bound < expected / 2:
            at_half = from_overlaps(case, request._replace(free_s=False))
            if at_half.bound > bound:
                return at_half
    return Answer(
        method=case.method,
        targets=case.problem.target_names,
        kind="bound",
        mse=bound,
        matrix=matrix,
        error=max(uncorrected - bound, 0.0),
        **shifts.shown(),
    )


def _best_shifts(integrals: OverlapIntegrals, request: ShiftRequest) -> Shifts:
    case = integrals.case
    shifts = integrals.first_shifts(request)
    # The quadrature can guide a search only if it knows every discontinuity.
    reliable = case.discontinuities.complete
    cost_per_point = case.model.size + 8
    if request.free_h and (integrals.dimension > 1 or not reliable):
        shifts = _improved_by_sampling(
            integrals, shifts, SAMPLED_WORK // cost_per_point
        )
    if not (reliable and (request.free_h or request.free_s)):
        return shifts

    def objective(trial: Shifts) -> float:
        return float(np.trace(integrals.bound(trial, quick=True)[0]))

    before = integrals.quadrature.evaluations
    value = objective(shifts)
    points = integrals.quadrature.evaluations - before
    affordable = int(SEARCH_WORK / (points * cost_per_point * len(shifts.s)))

    # The best shifts are often as short as rounding allows, far below the first grid.
    if request.free_h and np.abs(shifts.h / case.standard_errors).max() < 1:
        for _ in range(min(6, affordable + 2)):
            shorter = Shifts(shifts.h / 5, shifts.s)
            new_value = objective(shorter)
            if new_value <= value:
                break
            shifts = shorter
            value = new_value
    return local_search(
        objective,
        shifts,
        case,
        max(affordable, 24) if integrals.dimension == 1 else affordable,
        free_h=request.free_h,
        free_s=request.free_s,
    )


def _improved_by_sampling(
    integrals: OverlapIntegrals, start: Shifts, evaluations: int
) -> Shifts:
    case = integrals.case

    def objective(flat: Array) -> Array:
        h = flat.reshape(-1, *start.h.shape)
        return integrals.approximate(h, start.s, case.n, SEARCH_SAMPLES)

    steps = first_steps(start.h, case).reshape(1, -1)
    rounds = min(evaluations // (2 * steps.size), 80)
    best = compass_search(objective, start.h.reshape(1, -1), steps, rounds, tol=1e-8)[0]
    h = best.reshape(start.h.shape)
    # A shift that is nearly along an axis is usually best exactly so.
    sizes = np.abs(h / case.standard_errors)
    return Shifts(h * (sizes > AXIS_ANGLE * sizes.max(axis=1, keepdims=True)), start.s)
