"""What the likelihood bounds return. Only a true lower bound on the Bayes risk has a `.bound`."""

from dataclasses import dataclass
from math import sqrt
from typing import NoReturn

from femprior.arrays import Array
from femprior.rounding import rounded_down


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Answer:
    method: str
    targets: tuple[str, ...]
    error: float  # the estimated error of the quadrature, in the figure's own units
    matrix: Array | None = None  # (k, k), whose trace is the figure
    h: Array | float | None = (
        None  # a number, a list for one parameter, or one row per test point
    )
    s: Array | float | None = None

    def _text(self, figure: str) -> str:
        return f"<{self.method} for {', '.join(self.targets)}: {figure}>"

    def _no_bound(self, name: str, reason: str) -> NoReturn:
        raise AttributeError(
            f"This result of {self.method} has no .bound: {reason}. Use .{name}."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bound(Answer):
    """A lower bound on the Bayes risk, from which `error` has been taken off."""

    bound: float

    @property
    def rmse(self) -> float:
        return sqrt(self.bound)

    def __repr__(self) -> str:
        return self._text(f"Bayes risk ≥ {rounded_down(self.bound)}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConditionalBound(Answer):
    """A lower bound on the posterior variance for the given data."""

    conditional_bound: float

    @property
    def bound(self) -> NoReturn:
        self._no_bound(
            "conditional_bound", "given the data, it can exceed the Bayes risk"
        )

    def __repr__(self) -> str:
        return self._text(
            f"posterior variance ≥ {rounded_down(self.conditional_bound)}"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Value(Answer):
    """A figure that is no bound. If it is `sampled`, it is an estimate with a `standard_error`."""

    value: float
    standard_error: float = 0.0
    sampled: bool = False

    @property
    def rmse(self) -> float:
        return sqrt(self.value)

    @property
    def bound(self) -> NoReturn:
        self._no_bound(
            "value",
            "it is a sampled estimate" if self.sampled else "it is not a lower bound",
        )

    def __repr__(self) -> str:
        if self.sampled:
            return self._text(
                f"estimate {self.value:.6g} ± {self.standard_error:.2g} (sampled, not a bound)"
            )
        return self._text(f"value {self.value:.6g} (not a bound)")
