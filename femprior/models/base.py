"""What every model offers once `Model.bind` has tied it to a domain.

Fisher bounds use `fisher` and `require_regular`. Bounds built on the likelihood use
overlaps, which work at any n, and sets of outcomes, which stand for the sum over the
data of all n observations.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array, in_batches
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.field import tabulated
from femprior.fields.parameters import Parameters
from femprior.models.outcomes import Draws, Likelihood, Outcomes, SumRequest, plain
from femprior.models.regularity import CheckedModel
from femprior.resolution.survey import Resolution


def model_field(
    parameters: Parameters, spec: object, what: str, *, real: bool = True
) -> Field:
    """The field for an argument of a model, which must not be empty."""
    field = parameters.field(spec, what)
    if 0 in field.shape:
        raise InputError(f"{what} is empty. Give at least one entry.")
    field = tabulated(field, parameters.domain)
    if real:
        values = field(parameters.samples)
        if np.abs(values.imag).max() > INPUT_ROUNDING * np.abs(values).max():
            raise InputError(
                f"{what} is complex, but must be real. "
                "Take abs(...)**2 or the real part."
            )
    return field


class StatisticalModel(CheckedModel):
    """The distribution of one observation, as a function of θ (p, m) in Θ."""

    classical = True  # whether it has a likelihood
    divisible = False  # whether it has a meaning at every real n
    # The absolute error of `log_overlaps`, beyond a relative one of about 1e-9.
    overlap_rounding = 0.0

    @property
    def parts(self) -> "Sequence[StatisticalModel]":
        """The independent experiments that it consists of."""
        return [self]

    def fisher(self, theta: Array) -> Array:
        """The Fisher information (p, p, m). Where rounding matters, it errs upward."""
        with np.errstate(all="ignore"):
            return in_batches(self.information, theta, self.size)

    @abstractmethod
    def information(self, theta: Array) -> Array:
        """`fisher` on one batch."""

    @property
    def amplitudes(self) -> list[Resolution]:
        """The resolution of √p, if that can be singular where `signature` is smooth."""
        return []

    @abstractmethod
    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """log ∫ Π_t p(y|θ_t)^w_t dy (rows, m), over the y that are possible at θ_0.

        `thetas` is (T, p, m). Each row w of `powers` (rows, T) sums to 1, and only w_0
        may be negative.
        """

    def log_fidelity(self, first: Array, second: Array) -> Array:
        """log ∫ √(p q) dy, which is about −hᵀFh/8 for points a step h apart."""
        return self.log_overlaps(np.array([first, second]), np.array([[0.5, 0.5]]))[0]

    def coarse(self) -> "StatisticalModel":
        """The same model with quicker overlaps, good to about 1e-4."""
        return self

    def testing_affinity(self, first: Array, second: Array, n: float) -> Array | None:
        """Le Cam's ∫ min(p, q) dy = 2·P_e after n observations, if it is known exactly.

        P_e is the error probability of the best test between the two points.
        """
        return None

    def roots(self, theta: Array) -> Array:
        """For a quantum state, matrices A (m, d, rank) with ρ = AA†."""
        raise InputError(
            "The best measurement is not known for a sum of quantum states and "
            "classical data. Give every state a measurement, or use minimax, overlap, "
            "van_trees or gill_levit."
        )

    @abstractmethod
    def outcomes(self, request: SumRequest) -> Outcomes | None:
        """A rule for the sum over the data, or None if it needs too many outcomes."""

    @abstractmethod
    def draw(self, theta: Array, n: float, draws: Draws) -> Any:
        """Data sets at one point (p, 1), as users get them: draws on the last axis."""

    @abstractmethod
    def likelihood(self, data: Any, n: float) -> Likelihood:
        """The likelihood of data sets that are laid out as `draw` gives them."""

    def as_draw(self, data: Any, n: float) -> Array:
        """The one data set that a user gives as `data=`, laid out as `draw` has it.

        A model needs this unless it overrides `observed`.
        """
        raise NotImplementedError

    def for_test(self, data: Array, n: float) -> Array:
        """Data sets from `draw`, as a user's test function gets them."""
        return data

    def require_summable(self, data: Array, n: float) -> None:
        """Refuse data sets whose likelihood has too few digits for a sum over θ."""

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        """The data of n observations at each point of request.cover[:, chosen].

        This serves a model that can `draw` each data set at a point of its own.
        """
        data = self.draw(request.cover[:, chosen], request.n, draws)
        self.require_summable(data, request.n)
        table = self.likelihood(data, request.n).table
        shown = self.for_test(data, request.n)
        return Outcomes(np.zeros(draws.count), table, lambda rows: shown[..., rows])

    def observed(self, data: Any, n: float) -> Outcomes:
        """The one outcome that the user saw."""
        own = self.as_draw(data, n)
        self.require_summable(own[..., None], n)
        table = self.likelihood(own[..., None], n).table
        shown = self.for_test(plain(own.reshape(-1, 1)), n)
        return Outcomes(np.zeros(1), table, lambda rows: shown[..., rows])


def inner_products(slopes: Array) -> Array:
    """Re Σ_k conj(a_ik) a_jk (p, p, m), from a (p, ..., m)."""
    slopes = slopes.reshape(len(slopes), -1, slopes.shape[-1])
    return np.einsum("ikm,jkm->ijm", slopes.conj(), slopes).real


def kron(a: Array, b: Array) -> Array:
    """The tensor products of matrices (m, ·, ·)."""
    products = np.einsum("mab,mcd->macbd", a, b)
    return products.reshape(len(a), a.shape[1] * b.shape[1], -1)
