"""The user's choice of method, and what studies read from its answers."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from femprior.errors import InputError
from femprior.result import Answer, Result
from femprior.studies.compare import Comparison

Method = Callable[..., Answer]


def with_options(
    method: Method, options: Mapping[str, Any], /, **offered: object
) -> partial[Answer]:
    """The method as a function of the problem alone.

    It gets all the options, and those of `offered` that it requires by name.
    """
    if not callable(method):
        raise InputError(
            f"method is {method!r:.60}. Give a function, such as fp.solve or "
            "lambda problem: fp.bounds.ziv_zakai(problem, 1). A sweep also takes a "
            "dict of them, by name."
        )
    signature = inspect.signature(method)
    for name, parameter in list(signature.parameters.items())[1:]:
        if name in offered and parameter.default is parameter.empty:
            options = {name: offered[name], **options}
    try:
        signature.bind(None, **options)
    except TypeError as error:
        raise InputError(
            f"The method cannot be called with a problem and these options: {error}. "
            "Give a function of the problem, such as "
            "lambda problem: fp.risk(problem, estimator)."
        ) from None
    # Python flattens a partial of a partial, so `func` is the method itself.
    return partial(method, **options)


def checked_answer(answer: object) -> Answer:
    """What a method has returned. A comparison stands for its best bound."""
    if isinstance(answer, Comparison) and answer.best:
        return answer[answer.best]
    if not isinstance(answer, Answer):
        raise InputError(
            f"The method returned {answer!r:.60}. Return the whole answer of fp.solve, "
            "fp.risk or one of fp.bounds."
        )
    return answer


def elasticity(answer: Answer) -> float | None:
    """−d log B / d log n = nM / (nM + P), for a Fisher bound's own prior and field."""
    if not isinstance(answer, Result) or answer.terms is None:
        return None
    data_term = answer.n * answer.terms.M
    return data_term / (data_term + answer.terms.P)


def missed_tol(answer: Answer) -> bool:
    """Whether an answer calls for a warning. That of `minimax` never does."""
    return not answer.converged and answer.method != "minimax"
