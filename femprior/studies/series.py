"""One problem at a series of n, each solve starting from the one before."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.solve import require_problem

Method = Callable[..., Result]


@dataclass(frozen=True, eq=False)
class Series:
    """A problem, a method such as `solve`, and that method's keyword arguments."""

    problem: Problem
    method: Method
    options: dict[str, Any]

    def __post_init__(self) -> None:
        require_problem(self.problem)
        if not callable(self.method):
            raise InputError(
                f"method is {self.method!r:.60}. Give a function, such as fp.solve or fp.tighten."
            )
        try:
            inspect.signature(self.method).bind(self.problem, **self.options)
        except TypeError as error:
            raise InputError(f"The method cannot be called with these options: it {error}.") from None

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: each.default for name, each in inspect.signature(self.method).parameters.items()}

    @property
    def warm(self) -> bool:
        """Whether the method can start from an earlier result."""
        return "start" in self.defaults

    def at(self, n: float, previous: Result | None = None) -> Result:
        start = {"start": previous} if self.warm and previous is not None else {}
        return self.method(self.problem.replace(n=n), **self.options | start)


def elasticity(result: Result) -> float | None:
    """−d log B / d log n = nM / (nM + P), for the result's own prior and field."""
    terms = getattr(result, "terms", None)
    return None if terms is None else result.n * terms.M / (result.n * terms.M + terms.P)
