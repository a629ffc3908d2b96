"""What every model offers once it is bound to a domain.

Fisher bounds use `fisher` and `require_regular`. Bounds built on the likelihood use
overlaps, which work at any n, and sets of outcomes, which stand for the sum over the
data of all n observations.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array, all_finite, in_batches
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.field import tabulated
from femprior.fields.parameters import Parameters
from femprior.models.gram import Gram
from femprior.models.outcomes import Draws, Likelihood, Outcomes, SumRequest, plain
from femprior.models.rounding import hidden_step
from femprior.resolution.domains import along_edges, within_cells
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

# Rounding may move the distribution of all n observations by so many standard errors.
MOST_ROUNDING = 0.4
# Once n observations would notice so many standard errors of what a resolution ignores,
# the model is resolved again, to this accuracy.
NOTICEABLE = 0.05
ALL_DIGITS = 1e-14
# A model is not fitted nearer than this to a singular point, in flat units. It is a
# tenth of the width below which an edge counts as a jump.
SINGULAR_MARGIN = 2e-10
# What a table or `math.sqrt` raises beyond its range.
OUT_OF_RANGE = (ValueError, ArithmeticError, IndexError)
CHECK_FORMULA = "Check its formula, or shrink the domain."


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


class Violation(NamedTuple):
    """A condition of a valid model, and the points at which it fails."""

    where: Array  # (m,): whether it fails
    values: Array  # (m,): the offending values
    message: str  # with the fields {place} and {value}


class Rounding(NamedTuple):
    """The most standard errors by which rounding moves one observation, and where."""

    distance: float
    place: Array


class Steps(NamedTuple):
    """By how many standard errors the steps that are smoothed out move the data.

    Those of a fine staircase average out under a wide prior. A few lone ones do not.
    """

    fine: float = 0.0
    lone: float = 0.0


class BoundModel(ABC):
    """The distribution of one observation, as a function of θ (p, m) in Θ."""

    fields: tuple[Field, ...] = ()  # what the user gave
    size = 1  # how many numbers describe it at one point: a measure of its cost
    copies = 1  # how often the `Sum` that holds it observes it, as in 3 * model
    classical = True  # whether it has a likelihood
    divisible = False  # whether it has a meaning at every real n
    # The absolute error of `log_overlaps`, beyond a relative one of about 1e-9.
    overlap_rounding = 0.0
    # What `read` gives at the samples of Θ. It is set by `validate`.
    typical: Array

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.domain = parameters.domain

    @abstractmethod
    def read(self, theta: Array) -> Array:
        """The numbers (e, m) that fix the distribution, unchecked."""

    def violations(self, values: Array) -> Iterator[Violation]:
        """The ways in which what `read` gave may fail to be a model."""
        return iter(())

    def checked(self, theta: Array) -> Array:
        """What `read` gives, or an InputError if it is invalid. NaN and inf pass."""
        values = self.read(theta)
        with np.errstate(invalid="ignore"):
            self.refuse(theta, *self.violations(values))
        return values

    def finite(self, theta: Array) -> Array:
        """What `checked` gives, or an InputError where that is not finite."""
        values = self.checked(theta)
        message = "The model is not finite at {place}. " + CHECK_FORMULA
        self.refuse(theta, Violation(~all_finite(values), theta[0], message))
        return values

    def validate(self) -> None:
        """Check the model inside Θ, and on the box around Θ: models fail at ends."""
        samples = self.parameters.samples
        self.typical = self.finite(samples)
        # Samples that are moved outward land on the faces, edges and corners.
        low, high = self.domain.bounds[..., None]
        outward = 4 * samples[:, : 8 * len(low)] - 3 * (low + high) / 2
        points = np.hstack([samples[:, :1], outward.clip(low, high), low, high])
        self.checked(points[:, self.domain.contains(points)])

    def refuse(self, theta: Array, *violations: Violation) -> None:
        """Raise an InputError for the first point at which a condition fails."""
        for where, values, message in violations:
            if where.any():
                at = where.argmax()
                place = self.parameters.place(theta[:, at])
                raise InputError(message.format(place=place, value=f"{values[at]:.8g}"))

    def defined(self, theta: Array) -> Array:
        """Whether the model is valid at each point, which may lie outside Θ."""
        try:
            values = self.read(theta)
        except OUT_OF_RANGE:
            return self.domain.contains(theta)
        with np.errstate(invalid="ignore"):
            valid = [~violation.where for violation in self.violations(values)]
            return np.all([all_finite(values), *valid], axis=0)

    def fisher(self, theta: Array) -> Array:
        """The Fisher information (p, p, m). Where rounding matters, it errs upward."""
        with np.errstate(all="ignore"):
            return in_batches(self.information, theta, self.size)

    @abstractmethod
    def information(self, theta: Array) -> Array:
        """`fisher` on one batch."""

    def essential(self, values: Array) -> Array:
        """What `read` gave, without anything that the distribution ignores."""
        return values

    def signature(self, theta: Array) -> Array:
        """Numbers (e, m) that jump where, and only where, the distribution does."""
        return self.essential(self.checked(theta))

    @property
    def parts(self) -> "Sequence[BoundModel]":
        """The independent experiments that it consists of."""
        return [self]

    @cached_property
    def subject(self) -> Subject:
        """The function whose jumps and fine features stand for those of the model."""
        subject = Subject.of(self._signature, *self.fields, cost=self.size)
        return replace(subject, margin=SINGULAR_MARGIN)

    def _signature(self, theta: Array, roots: Array | None = None) -> Array:
        return self.signature(theta)

    @cached_property
    def resolution(self) -> Resolution:
        """What is known of the jumps, the noise and the fine features of `subject`."""
        return along_edges(self.subject, self.domain)

    @cached_property
    def within_cells(self) -> list[Resolution]:
        """That of its formulas themselves, where the `resolution` leaves gaps."""
        formulas = [field for field in self.fields if field.enclose]
        subject = Subject.of(partial(_stacked, formulas), *formulas, cost=self.size)
        return within_cells(subject, self.domain)

    @property
    def amplitudes(self) -> list[Resolution]:
        """The resolution of √p, if that can be singular where `signature` is smooth."""
        return []

    def require_regular(self) -> None:
        """Refuse a model that jumps in θ, or whose support has a moving edge."""
        jumps = self.resolution.jumps
        for formulas in self.within_cells:
            # A formula may jump outside Θ, or in what the distribution ignores.
            points = formulas.jumps[:, self.domain.contains(formulas.jumps)]
            across = 1000 * (self.parameters.beside(points) - points)
            ends = (self.domain.project(points + way * across) for way in (-1, 1))
            jumps = np.hstack([jumps, self.resolution.jumps_between(*ends)])
        if jumps.size:
            self.refuse_jump(jumps[:, 0])

    def refuse_jump(self, point: Array) -> NoReturn:
        raise InputError(
            f"The model is not regular: it jumps at {self.parameters.place(point)}, "
            f"{self.irregular_remedy} If the jump is only the rounding of its values, "
            "compute them with more digits."
        )

    @property
    def irregular_remedy(self) -> str:
        """What a message says of a model that is not regular."""
        others = ", ziv_zakai or, for classical data, weiss_weinstein"
        return (
            "so no bound built on Fisher information holds. Use fp.minimax, which "
            "needs no regularity, or for a given prior fp.bounds.overlap"
            f"{others if self.domain.dimension == 1 else ''}."
        )

    @cached_property
    def rounding(self) -> Rounding:
        """The effect of a change in θ that is lost inside the model, as in 1 + x."""
        distance = 0.0
        signature = partial(self.subject, roots=None)
        for axis, width in enumerate(self.parameters.width):
            # The model need not be defined outside Θ.
            with np.errstate(all="ignore"), suppress(*OUT_OF_RANGE):
                if step := hidden_step(signature, self.domain, axis):
                    height = np.sqrt(-8 * self.log_fidelity(*step)[0])
                    distance = max(
                        distance, height * width / np.ptp(step, axis=0).max()
                    )
        return Rounding(distance, self.parameters.samples[:, 0])

    def steps(self, n: float) -> Steps:
        """Those in the n observations of the model, of which `fisher` knows nothing."""
        root = np.sqrt(n * self.copies)
        ignored = self.step_distance(self.resolution.scales.least_feature)
        return Steps(lone=root * self.faint_steps if root * ignored > NOTICEABLE else 0)

    @cached_property
    def faint_steps(self) -> float:
        """The standard errors of those that only a resolution to all digits shows."""
        own = self.resolution
        finer = along_edges(replace(self.subject, accuracy=ALL_DIGITS), self.domain)
        if finer.jumps.size or finer.layer_points.size > own.layer_points.size:
            return self.step_distance(own.scales.least_feature)
        return self.step_distance(finer.noise / 2 * (own.noise == 0))

    def step_distance(self, heights: Array) -> float:
        """The most standard errors of steps (e,) in the rows of the `subject`."""
        return float(np.linalg.norm(heights))

    def require_precise(self, n: float) -> None:
        """Refuse a model whose rounding n observations would notice."""
        distance = max(
            np.sqrt(n * self.copies) * self.rounding.distance, *self.steps(n)
        )
        if distance > MOST_ROUNDING:
            raise InputError(
                f"At n = {n:g} rounding hides the model's information: near "
                f"{self.parameters.place(self.rounding.place)} it is off by "
                f"{distance:.2g} standard errors. Lower n, or use more digits. "
                "Subtract that offset, if it has a large one, and write a small "
                "probability itself, such as sin(x)^2 for 1 - cos(x)^2. If its steps "
                f"are meant, it is not regular, {self.irregular_remedy}"
            )

    def require_accounted(self, n: float) -> None:  # noqa: B027
        """Refuse a model that lacks probability which n observations would notice."""

    @abstractmethod
    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """log ∫ Π_t p(y|θ_t)^w_t dy (rows, m), over the y that are possible at θ_0.

        `thetas` is (T, p, m). Each row w of `powers` (rows, T) sums to 1, and only w_0
        may be negative.
        """

    @abstractmethod
    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """The first columns of the Gram matrix of n observations at the points (p, m).

        It is a true Gram matrix if n is whole or the model is `divisible`.
        """

    def log_fidelity(self, first: Array, second: Array) -> Array:
        """log ∫ √(p q) dy, which is about −hᵀFh/8 for points a step h apart."""
        return self.log_overlaps(np.array([first, second]), np.array([[0.5, 0.5]]))[0]

    def coarse(self) -> "BoundModel":
        """The same model with quicker overlaps, good to about 1e-4."""
        return self

    def confusion(self, first: Array, second: Array, n: float) -> Array | None:
        """2·P_e = ∫ min(p, q) dy after n observations, if it is known exactly.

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
        """That of the data sets, which are laid out as `draw` gives them."""

    def as_draw(self, data: Any, n: float) -> Array:
        """The one data set that a user gives as `data=`, laid out as `draw` has it."""
        raise NotImplementedError

    def for_test(self, data: Array, n: float) -> Array:
        """Data sets from `draw`, as a user's test function gets them."""
        return data

    def require_summable(self, data: Array, n: float) -> None:  # noqa: B027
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


def _stacked(fields: list[Field], theta: Array, roots: Array | None) -> Array:
    return np.vstack([field(theta).reshape(-1, theta.shape[1]) for field in fields])


def inner_products(slopes: Array) -> Array:
    """Re Σ_k conj(a_ik) a_jk (p, p, m), from a (p, ..., m)."""
    slopes = slopes.reshape(len(slopes), -1, slopes.shape[-1])
    return np.einsum("ikm,jkm->ijm", slopes.conj(), slopes).real
