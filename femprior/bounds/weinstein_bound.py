"""Weinstein's inequalities, which turn any test function into a bound."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.inequalities import UserTest
from femprior.bounds.likelihood.shifts import requested_shifts
from femprior.bounds.likelihood.summed_bounds import SummedBound
from femprior.bounds.priors.density import PriorLike
from femprior.bounds.weiss_weinstein_bound import from_overlaps
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result.answer import Answer
from femprior.threads import single_threaded


@single_threaded
def weinstein(
    problem: Problem,
    prior: PriorLike,
    *,
    given: str | None = None,
    test: str | Callable[..., ArrayLike] = "likelihood",
    h: ArrayLike | None = None,
    s: ArrayLike | None = None,
    data: object = None,
    test_points: int | None = None,
) -> Answer:
    """A lower bound on the Bayes risk from a test function φ(y, θ).

    It is stated in terms of the best estimator's error e = β − E[β|y].

    Parameters
    ----------
    problem : Problem
        It must have a model with a likelihood, and up to three parameters.
    prior : field, scipy.stats distribution or Result
        A density, which need not be normalised.
    given : {None, "data", "parameter"}
        None gives E²[eφ]/var φ. "data" averages E²[eφ|y]/var(φ|y) over y, and
        "parameter" averages E²[eφ|θ]/E[φ²|θ] over θ.
    test : {"likelihood", "joint"} or callable
        The ratios of `weiss_weinstein` in p(y|θ) or in p(y, θ); or a function of
        ``(data, *theta)`` that returns an array, or a list of them.
    h, s, test_points : optional
        As in `weiss_weinstein`, for the built-in tests.
    data : optional
        With ``given="data"``, the observations at which to take the ratio.

    Returns
    -------
    Answer
        It has `bound` or, with `data`, `conditional_bound`. Where the data have too
        many dimensions to be summed, it has a sampled `value` and a `standard_error`.

    References
    ----------
    Weinstein, "Inequalities for the Bayes Risk".

    Examples
    --------
    The error itself gives the Bayes risk, here 1/42.

    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=5)
    >>> found = fp.bounds.weinstein(coin, 1, test=lambda wins, x: x - (wins + 1) / 7)
    >>> round(1 / found.bound, 6)
    42.0
    """
    if not (given is None or _is_one_of(given, "data", "parameter")):
        raise InputError(f'given is {given!r:.40}. Choose None, "data" or "parameter".')
    if not (callable(test) or _is_one_of(test, "likelihood", "joint")):
        raise InputError(
            f"test is {test!r:.40}. "
            'Choose "likelihood", "joint" or a function of (data, *theta).'
        )
    if data is not None and given != "data":
        raise InputError(
            f"data is given, but given is {given!r}. "
            'For a bound at these data, add given="data".'
        )
    if callable(test) and any(option is not None for option in (h, s, test_points)):
        raise InputError(
            "h, s and test_points belong to the built-in tests. "
            "Leave them out with your own."
        )
    case = Case.of(problem, prior, "weinstein")
    request = requested_shifts(h, s, test_points, problem.dimension)
    case.require_likelihood()
    if callable(test):
        return SummedBound(case, given, data).with_test(UserTest(test))
    if given is None and test == "joint":
        return from_overlaps(case, request)
    return SummedBound(case, given, data).with_ratios(request, is_joint=test == "joint")


def _is_one_of(option: object, *words: str) -> bool:
    return isinstance(option, str) and option in words
