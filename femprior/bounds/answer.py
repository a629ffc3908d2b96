"""What the methods that use the likelihood return."""

from dataclasses import dataclass
from math import sqrt
from typing import Literal

from femprior.arrays import Array
from femprior.rounding import rounded_down

Kind = Literal["bound", "conditional_bound", "value"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskAnswer:
    """A figure for the mean-square error under a given prior.

    It has exactly one of `bound`, `conditional_bound` and `value`. The other two raise
    an AttributeError, so a figure that is no bound cannot be quoted as one.

    Attributes
    ----------
    method : str
        The function that gave it.
    targets : tuple of str
        The names of the k targets.
    kind : {"bound", "conditional_bound", "value"}
        Which attribute it has.
    mse : float
        The figure, whatever its kind.
    error : float
        The estimated error of the quadrature. A bound has had it taken off.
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
    error: float
    matrix: Array | None = None
    h: Array | float | None = None
    s: Array | float | None = None
    sampled: bool = False
    standard_error: float = 0.0

    @property
    def bound(self) -> float:
        """A lower bound on the Bayes risk."""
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
        """The square root of the figure."""
        return sqrt(self.mse)

    def _mse_as(self, kind: Kind) -> float:
        if kind == self.kind:
            return self.mse
        reasons = {
            "bound": "it is a lower bound on the Bayes risk",
            "conditional_bound": "given the data, it can exceed the Bayes risk",
            "value": "it is not a lower bound",
        }
        reason = "it is a sampled estimate" if self.sampled else reasons[self.kind]
        raise AttributeError(
            f"This result of {self.method} has no .{kind}: {reason}. Use .{self.kind}."
        )

    def __repr__(self) -> str:
        if self.kind == "bound":
            text = f"Bayes risk ≥ {rounded_down(self.mse)}"
        elif self.kind == "conditional_bound":
            text = f"posterior variance ≥ {rounded_down(self.mse)}"
        elif self.sampled:
            text = f"estimate {self.mse:.6g} ± {self.standard_error:.2g}"
            text += " (sampled, not a bound)"
        else:
            text = f"value {self.mse:.6g} (not a bound)"
        return f"<{self.method} for {', '.join(self.targets)}: {text}>"
