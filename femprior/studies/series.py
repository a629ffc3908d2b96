"""One problem at a series of n."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from femprior.bounds.checks import require_problem
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.solve import solve, solve_run

Method = Callable[..., Result]


@dataclass(frozen=True, eq=False)
class Series:
    """A problem, and a method such as `solve` with its keyword arguments."""

    problem: Problem
    method: partial[Result]

    @classmethod
    def of(cls, problem: Problem, method: Method, options: dict[str, Any]) -> "Series":
        require_problem(problem)
        if not callable(method):
            raise InputError(
                f"method is {method!r:.60}. "
                "Give a function, such as fp.solve or fp.tighten."
            )
        try:
            inspect.signature(method).bind(problem, **options)
        except TypeError as error:
            raise InputError(
                f"The method cannot be called with these options: {error}."
            ) from None
        # Python flattens a partial of a partial, so `func` is the method itself.
        return cls(problem, partial(method, **options))

    @property
    def tol(self) -> Any:
        """The tolerance that was given, or else the method's default, or None."""
        parameter = inspect.signature(self.method).parameters.get("tol")
        return None if parameter is None else parameter.default

    @property
    def shares_work(self) -> bool:
        """Whether neighbouring n share work."""
        return self.method.func is solve

    def at(self, n: float) -> Result:
        return self.method(self.problem.replace(n=n))

    def run(self, values: Sequence[float]) -> Iterator[Result]:
        """The results for ascending n."""
        if self.shares_work:
            return solve_run(self.problem, values, **self.method.keywords)
        return map(self.at, values)


def elasticity(result: Result) -> float | None:
    """−d log B / d log n = nM / (nM + P), for the result's own prior and field."""
    if result.terms is None:
        return None
    data_term = result.n * result.terms.M
    return data_term / (data_term + result.terms.P)


def missed_tol(result: Result) -> bool:
    """Whether a result calls for a warning. `minimax` never does."""
    return not result.converged and result.method != "minimax"
