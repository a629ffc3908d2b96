"""What every method returns."""

import re
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import Literal

from femprior.arrays import Array
from femprior.result.table import Table, Tabular
from femprior.rounding import rounded_down

Kind = Literal["bound", "conditional_bound", "value"]
MEANINGS = {
    "bound": "a lower bound",
    "conditional_bound": "a bound on the posterior variance, not on the Bayes risk",
    "value": "not a bound",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Answer(Tabular):
    """A figure for the mean-square error. Every method returns one.

    It has exactly one of `bound`, `conditional_bound` and `value`. The other two raise
    an AttributeError, so a figure that is no bound cannot be quoted as one.

    Attributes
    ----------
    method : str
        The name of the function that gave it.
    targets : tuple of str
        The names of the k quantities that are estimated.
    kind : {"bound", "conditional_bound", "value"}
        Which attribute it has.
    mse : float
        The figure, whatever its kind, summed over the targets.
    converged : bool
        Whether it met its tolerance. A bound holds either way.
    error : float
        The estimated error of a quadrature. A bound has had it taken off.
    matrix : ndarray (k, k) or None
        The matrix whose trace is the figure, where the method gives one.
    h, s : float, ndarray or None
        The shifts and exponents of the test functions, as they would be given.
    sampled : bool
        Whether `value` is estimated from simulated data.
    standard_error : float
        That of a sampled value, and otherwise 0.

    Examples
    --------
    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=5)
    >>> risk = fp.bounds.bayes_risk(coin, 1)
    >>> round(risk.rmse, 4), hasattr(risk, "bound")
    (0.1543, False)
    """

    method: str
    targets: tuple[str, ...]
    kind: Kind
    mse: float
    converged: bool = True
    error: float = 0.0
    matrix: Array | None = None
    h: Array | float | None = None
    s: Array | float | None = None
    sampled: bool = False
    standard_error: float = 0.0

    # Unlike a plain property, this one gives way to a subclass's field.
    @cached_property
    def bound(self) -> float:
        """A lower bound on the mean-square error."""
        return self._mse_as("bound")

    @property
    def conditional_bound(self) -> float:
        """A lower bound on the posterior variance for the given data."""
        return self._mse_as("conditional_bound")

    @property
    def value(self) -> float:
        """A figure that is no bound."""
        return self._mse_as("value")

    @property
    def rmse(self) -> float:
        """The square root of the figure, in the target's units."""
        return sqrt(self.mse)

    def _mse_as(self, kind: Kind) -> float:
        if kind != self.kind:
            raise AttributeError(
                f"This result of {self.method} has no .{kind}: it is {self.meaning}. "
                f"Use .{self.kind}."
            )
        return self.mse

    @property
    def estimated(self) -> str:
        """The targets in words. The cosine and sine of an angle make its chord."""
        return re.sub(
            r"cos\((.+?)\), sin\(\1\)", r"\1 (chord)", ", ".join(self.targets)
        )

    @property
    def meaning(self) -> str:
        """What the figure is, in words."""
        return "a sampled estimate, " * self.sampled + MEANINGS[self.kind]

    def printed(self, figure: float) -> str:
        """The figure or its root as text. A bound is rounded down.

        Examples
        --------
        >>> import femprior as fp
        >>> fp.Answer(method="", targets=(), kind="bound", mse=2 / 3).printed(2 / 3)
        '0.666666'
        """
        return f"{figure:.6g}" if self.kind == "value" else rounded_down(figure)

    def _rows(self) -> dict[str, str]:
        """The labels and texts that are printed. Subclasses add theirs."""
        figure = self.printed(self.mse)
        if self.sampled:
            figure += f" ± {self.standard_error:.2g}"
        if self.kind != "bound":
            figure += f" ({self.meaning})"
        return {
            "target": self.estimated,
            self.kind: figure,
            "rmse": self.printed(self.rmse),
        }

    def _table(self) -> Table:
        return Table(f"Result of {self.method}", list(self._rows().items()))
