"""Whether a model is valid, regular and precise enough, judged by its values alone.

Values show every net change, however steep. Slopes can miss one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, NoReturn

import numpy as np

from femprior.arrays import EPSILON, Array, all_finite
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.parameters import Parameters
from femprior.fields.stencils import beside
from femprior.models.gram import Gram
from femprior.models.staircase import stair
from femprior.resolution.domains import along_edges, within_cells
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

# Rounding may move the distribution of all n observations by so many standard errors.
MOST_ROUNDING = 0.4
# A resolution ignores very small features. If those could move n observations by more
# than NOTICEABLE standard errors, the model is resolved again, to ALL_DIGITS.
NOTICEABLE = 0.05
ALL_DIGITS = 1e-14
# A model is not fitted nearer than this to a singular point, in flat units. It is a
# tenth of the width below which an edge counts as a jump.
SINGULAR_MARGIN = 2e-10
# What a table or `math.sqrt` raises beyond its range.
OUT_OF_RANGE = (ValueError, ArithmeticError, IndexError)
CHECK_FORMULA = "Check its formula, or shrink the domain."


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


class CheckedModel(ABC):
    """The numbers that fix a distribution at θ (p, m), and the checks on them.

    A subclass gives `read`, `violations` and `gram`. Bounds see `StatisticalModel`.
    """

    fields: tuple[Field, ...] = ()  # what the user gave
    size = 1  # how many numbers describe it at one point: a measure of its cost
    copies = 1  # how often the `Sum` that holds it observes it, as in 3 * model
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

    def essential(self, values: Array) -> Array:
        """What `read` gave, without anything that the distribution ignores."""
        return values

    def signature(self, theta: Array) -> Array:
        """Numbers (e, m) that jump where, and only where, the distribution does."""
        return self.essential(self.checked(theta))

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
        """The resolution of its formulas inside cells. `resolution` follows edges."""
        formulas = [field for field in self.fields if field.enclose]
        subject = Subject.of(partial(_stacked, formulas), *formulas, cost=self.size)
        return within_cells(subject, self.domain)

    def require_regular(self) -> None:
        """Refuse a model that jumps in θ, or whose support has a moving edge."""
        jumps = self.resolution.jumps
        for formulas in self.within_cells:
            # A formula may jump outside Θ, or in what the distribution ignores.
            points = formulas.jumps[:, self.domain.contains(formulas.jumps)]
            across = 1000 * (beside(self.domain, points) - points)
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
        """The rounding that the values show. The rest is `hidden_rounding`."""
        return Rounding(0.0, self.parameters.samples[:, 0])

    def hidden_rounding(self, point: Array, n: float) -> float:
        """The squared distance by which rounding may move n observations at a point.

        A staircase that is plausible is taken to be meant, unless it comes from a
        formula that is continuous there.
        """
        n *= self.copies
        total = 0.0
        for side in np.diag(self.parameters.width):
            found = stair(self._squared_gap, point, side, EPSILON / max(n, 1))
            if not found.plausible or self.subject.is_continuous(found.ends[..., None]):
                total += n * found.height
        return total

    def _squared_gap(self, pair: Array) -> float:
        return -2 * float(self.gram(pair, 1, 1).log[1, 0].real)

    def steps(self, n: float) -> Steps:
        """The steps that `fisher` ignores, in standard errors of n observations."""
        root = np.sqrt(n * self.copies)
        ignored = self.step_distance(self.resolution.scales.least_feature)
        return Steps(lone=root * self.faint_steps if root * ignored > NOTICEABLE else 0)

    @cached_property
    def faint_steps(self) -> float:
        """The steps that only a resolution to all digits shows, in standard errors."""
        own = self.resolution
        finer = along_edges(replace(self.subject, accuracy=ALL_DIGITS), self.domain)
        if finer.jumps.size or finer.layer_points.size > own.layer_points.size:
            return self.step_distance(own.scales.least_feature)
        return self.step_distance(finer.noise / 2 * (own.noise == 0))

    def step_distance(self, heights: Array) -> float:
        """The largest size, in standard errors, of steps (e,) in the `subject`."""
        return float(np.linalg.norm(heights))

    def shown_rounding(self, n: float) -> float:
        """The standard errors by which visible rounding moves n observations."""
        return max(np.sqrt(n * self.copies) * self.rounding.distance, *self.steps(n))

    def require_precise(self, n: float) -> None:
        """Refuse a model whose rounding n observations would notice."""
        place = self.rounding.place
        distance = max(self.shown_rounding(n), self.hidden_rounding(place, n) ** 0.5)
        self.refuse_rounding(distance, place, n)

    def refuse_rounding(self, distance: float, place: Array, n: float) -> None:
        """Refuse rounding that moves the data by too many standard errors."""
        if distance > MOST_ROUNDING:
            raise InputError(
                f"At n = {n:g} rounding hides the model's information: near "
                f"{self.parameters.place(place)} it is off by "
                f"{distance:.2g} standard errors. Lower n, or use more digits. "
                "Subtract that offset, if it has a large one, and write a small "
                "probability itself, such as sin(x)^2 for 1 - cos(x)^2. If its steps "
                f"are meant, it is not regular, {self.irregular_remedy}"
            )

    def require_accounted(self, n: float) -> None:  # noqa: B027
        """Refuse a model that lacks probability which n observations would notice."""

    @abstractmethod
    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """The first columns of the Gram matrix of n observations at the points (p, m).

        It is a true Gram matrix if n is whole or the model is `divisible`.
        """


def _stacked(fields: list[Field], theta: Array, roots: Array | None) -> Array:
    return np.vstack([field(theta).reshape(-1, theta.shape[1]) for field in fields])
