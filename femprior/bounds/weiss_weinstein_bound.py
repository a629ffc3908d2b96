"""The Weiss-Weinstein bound."""

from dataclasses import replace
from functools import partial

from numpy.typing import ArrayLike

from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.overlap_integrals import overlap_matrix, overlap_trial
from femprior.bounds.likelihood.search import best_bound
from femprior.bounds.likelihood.shifts import ShiftRequest, Shifts, requested_shifts
from femprior.bounds.likelihood.starts import first_shifts
from femprior.bounds.likelihood.summed_bounds import SummedBound
from femprior.bounds.priors.density import PriorLike
from femprior.problem import Problem
from femprior.result import Answer
from femprior.threads import single_threaded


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

    def bound(shifts: Shifts) -> Answer:
        matrix, loss, _ = overlap_matrix(case, shifts)
        found = case.as_bound(matrix.trace() + loss, loss, matrix)
        return replace(found, **shifts.shown())

    starts = first_shifts(case, request)
    return best_bound(case, request, starts, partial(overlap_trial, case), bound)
