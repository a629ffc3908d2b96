"""The four inequalities of Weinstein's "Inequalities for the Bayes Risk", and their test functions φ.

With e = β − E[β|y], each is a matrix V W⁻¹ Vᵀ (the paper's Appendix A), for V = E[eφᵀ] and W a covariance or
a second moment of φ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds.case import Case, explained
from femprior.bounds.likelihood.joint import Block, Joint
from femprior.bounds.likelihood.shifts import Shifts
from femprior.errors import InputError
from femprior.fields.values import ShapeError, shape_of, stack
from femprior.models.outcomes import LOG_ZERO, log_or_zero

# A test function whose variance is below this share of its mean square is constant but for rounding.
CONSTANT = 1e-26
# φ√p is capped at this exponent, so that its square is finite. Any φ gives a valid bound.
LARGEST_EXPONENT = 150


@dataclass(frozen=True, eq=False)
class Ratios:
    """φ_j = (p(θ + h_j)/p(θ))^s − (p(θ − h_j)/p(θ))^(1−s), where p is p(y, θ) [16] or p(y|θ) [17].

    p is 0 where the prior is [16], or where the model is undefined [17].
    """

    case: Case
    shifts: Shifts
    joint: bool
    whole = False

    @property
    def cost(self) -> int:
        return 1 + len(self.shifts.s)

    def moved(self, theta: Array, shift: Array) -> tuple[Array, Array]:
        """θ + shift, or θ where p is 0 there, and the logarithm of the ratio's factor that has no y."""
        points = theta + shift[:, None]
        if self.joint:
            factor = log_or_zero(self.case.prior(points)) - log_or_zero(
                self.case.prior(theta)
            ).clip(-1e3)
        else:
            factor = np.where(self.case.model.defined(points), 0, LOG_ZERO)
        return np.where(factor > LOG_ZERO / 2, points, theta), factor

    def cover(self, theta: Array) -> Array:
        """φ²p is largest near θ + 2s·h and θ − 2(1 − s)·h."""
        factors = [
            sorted({1, -1, max(2 * s, 1), min(2 * s - 2, -1)}) for s in self.shifts.s
        ]
        shifts = [
            factor * h
            for h, own in zip(self.shifts.h, factors, strict=True)
            for factor in own
        ]
        return np.hstack([theta, *(self.moved(theta, shift)[0] for shift in shifts)])

    def on(self, joint: Joint) -> Callable[[Block], Array]:
        """A function that gives φ·√p(θ|y) (r, J, c)."""

        def term(shift: Array, power: float) -> Callable[[Block], Array]:
            points, factor = self.moved(joint.theta, shift)
            table = joint.outcomes.likelihood(points)

            def values(block: Block) -> Array:
                with np.errstate(invalid="ignore"):
                    logs = (
                        table(block.rows)[:, block.columns]
                        - block.log_likelihood
                        + factor[block.columns]
                    )
                exponent = np.minimum(power * logs + block.log_root, LARGEST_EXPONENT)
                return np.exp(
                    np.where(
                        (block.log_likelihood > LOG_ZERO / 2) & (logs == logs),
                        exponent,
                        -np.inf,
                    )
                )

            return values

        terms = [
            (term(h, s), term(-h, 1 - s)) for h, s in zip(*self.shifts, strict=True)
        ]
        return lambda block: np.stack(
            [ahead(block) - behind(block) for ahead, behind in terms], axis=1
        )


@dataclass(frozen=True, eq=False)
class OwnTest:
    """The user's φ(data, *θ), called on flat arrays. It returns one such array, or a list of them."""

    function: Callable[..., Any]
    whole, cost = True, 2

    def cover(self, theta: Array) -> Array:
        return theta

    def on(self, joint: Joint) -> Callable[[Block], Array]:
        def values(block: Block) -> Array:
            row, column = np.nonzero(block.root)
            data, theta = (
                joint.outcomes.data(block.rows[row]),
                joint.theta[:, block.columns[column]],
            )
            try:
                with np.errstate(all="ignore"):
                    given = self.function(data, *theta)
                phi = stack(given, shape_of(given, len(row)), len(row)).reshape(
                    -1, len(row)
                )
            except (ShapeError, TypeError, ValueError, IndexError) as error:
                names = ", ".join(joint.case.problem.names)
                raise InputError(
                    f"test failed ({error}). It is called as test(data, {names}) with arrays whose last axes "
                    "have one length, and returns one such array or a list of them."
                ) from error
            if (
                np.iscomplexobj(phi)
                or not np.isfinite(phi[:, block.root[row, column] > 1e-12]).all()
            ):
                place = joint.case.problem.place(
                    theta[:, np.isfinite(phi).all(axis=0).argmin()]
                )
                raise InputError(
                    f"test is not real and finite at {place}. Let it be 0 where it is undefined."
                )
            out = np.zeros((len(block.rows), len(phi), len(block.columns)))
            out[row, :, column] = (
                np.nan_to_num(phi, posinf=0, neginf=0) * block.root[row, column]
            ).T
            return out

        return values


@dataclass(frozen=True, eq=False)
class Inequality:
    """[4] if `given` is None, [7] and [8] given "data", and [11] given "parameter"."""

    test: Ratios | OwnTest
    given: str | None

    @property
    def cost(self) -> int:
        return self.test.cost

    @property
    def whole(self) -> bool:
        return self.test.whole

    def cover(self, theta: Array) -> Array:
        return self.test.cover(theta)

    def sums(self, joint: Joint) -> list[Array]:
        test = self.test.on(joint)
        totals: list[Array] = []
        for block in joint.blocks():
            terms = (given_data if self.given == "data" else moments)(
                block, test(block)
            )
            totals = totals or [
                np.zeros((len(joint.weights), *term.shape[1:])) for term in terms
            ]
            for total, term in zip(totals, terms, strict=True):
                total[block.columns[: len(term)]] += term
        return (
            totals
            if self.given == "parameter"
            else [total.sum(axis=0) for total in totals]
        )

    def matrix(self, sums: list[Array]) -> Array:
        if self.given == "data":
            return sums[0]
        v, w, mean, mass = sums
        if self.given == "parameter":
            return explained(v, w).sum(axis=0)
        return explained(v, varying(w - np.outer(mean, mean) / mass, w, 1e-14))


def moments(block: Block, phi: Array) -> list[Array]:
    """For each θ of the block, the sums over y of p·eφᵀ, p·φφᵀ, p·φ and p."""
    weighted = block.marginal[:, None, None] * phi
    v, w = (
        np.einsum("rkc,rjc->ckj", block.error, weighted),
        np.einsum("ric,rjc->cij", phi, weighted),
    )
    return [
        v,
        w,
        np.einsum("rc,rjc->cj", block.root, weighted),
        block.marginal @ block.root**2,
    ]


def given_data(block: Block, phi: Array) -> list[Array]:
    """The sum over the block of p(y) · E[eφᵀ|y] cov(φ|y)⁻¹ E[φeᵀ|y]."""
    centred = phi - (phi @ block.root[..., None]) * block.root[:, None]
    covariance = varying(centred @ centred.mT, phi @ phi.mT, CONSTANT)
    return [
        np.tensordot(
            block.marginal, explained(block.error @ centred.mT, covariance), 1
        )[None]
    ]


def varying(covariance: Array, square: Array, rounding: float) -> Array:
    """The covariance with its rounding added, and 0 for a test that varies by no more than that."""
    noise = rounding * square * np.eye(square.shape[-1])
    return np.where(
        np.einsum("...jj->...j", covariance - noise)[..., None] > 0,
        covariance + noise,
        0,
    )
