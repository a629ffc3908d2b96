"""The inequalities of Weinstein, "Inequalities for the Bayes Risk", as sums.

With e = β − E[β|y], each is a matrix V W⁻¹ Vᵀ (the paper's Appendix A), where
V = E[eφᵀ] and W is a covariance or a second moment of the test functions φ. Numbers in
brackets are the paper's equations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from femprior.arrays import Array, finite_or_zero
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.joint import (
    JointRule,
    PosteriorBlock,
    PosteriorCovariance,
)
from femprior.bounds.likelihood.shifts import Shifts
from femprior.errors import InputError
from femprior.fields.values import ShapeError, shape_of, stack
from femprior.models.outcomes import LOG_ZERO, log_or_zero

# The rounding in a variance, relative to the mean square: when it is summed from
# centred values, and when it is the difference of two moments.
CENTRED_ROUNDING = 1e-26
DIFFERENCE_ROUNDING = 1e-14
# This is added to the eigenvalues of W, scaled to a unit diagonal, to cover rounding.
RIDGE = 1e-13
# log(φ√p) is capped at this, so that its square is finite. Any φ gives a valid bound.
LARGEST_EXPONENT = 150

BlockFunction = Callable[[PosteriorBlock], Array]


@dataclass(frozen=True, eq=False)
class RatioTest:
    """φ_j = (p(θ + h_j)/p(θ))^s − (p(θ − h_j)/p(θ))^(1−s).

    If `joint`, p is p(y, θ) [16], which is 0 where the prior is. Otherwise it is
    p(y|θ) [17], and 0 where the model is undefined.
    """

    case: Case
    shifts: Shifts
    joint: bool

    def cover(self, theta: Array) -> Array:
        """θ, θ ± h, and θ + 2sh and θ − 2(1 − s)h, near which φ²p is largest."""
        points = [theta]
        for h, s in zip(*self.shifts, strict=True):
            for multiple in sorted({1, -1, max(2 * s, 1), min(2 * s - 2, -1)}):
                points.append(self._shifted(theta, multiple * h)[0])
        return np.hstack(points)

    def on(self, rule: JointRule) -> BlockFunction:
        """The function that gives φ√p(θ|y), (outcomes, J, points)."""
        terms = [
            (self._power(rule, h, s), self._power(rule, -h, 1 - s))
            for h, s in zip(*self.shifts, strict=True)
        ]
        return lambda block: np.stack(
            [ahead(block) - behind(block) for ahead, behind in terms], axis=1
        )

    def _power(self, rule: JointRule, shift: Array, exponent: float) -> BlockFunction:
        """The function that gives (p(θ + shift)/p(θ))^exponent √p(θ|y)."""
        points, log_factor = self._shifted(rule.theta, shift)
        likelihood = rule.outcomes.likelihood(points)

        def values(block: PosteriorBlock) -> Array:
            logs = likelihood(block.rows).take(block.columns, axis=1)
            with np.errstate(invalid="ignore"):
                logs -= block.log_likelihood
            logs += log_factor[block.columns]
            logs *= exponent
            logs += block.log_root
            logs[np.isnan(logs) | (block.log_likelihood < LOG_ZERO / 2)] = -np.inf
            return np.exp(logs.clip(max=LARGEST_EXPONENT))

        return values

    def _shifted(self, theta: Array, shift: Array) -> tuple[Array, Array]:
        """θ + shift, and the logarithm of the ratio's factor that is free of y.

        Where that factor is 0 the point stays at θ, so that the model is defined.
        """
        points = self.case.problem.domain.wrap(theta + shift[:, None])
        if self.joint:
            log_prior = log_or_zero(self.case.prior(theta)).clip(-1e3)
            log_factor = log_or_zero(self.case.prior(points)) - log_prior
        else:
            log_factor = np.where(self.case.model.defined(points), 0, LOG_ZERO)
        return np.where(log_factor > LOG_ZERO / 2, points, theta), log_factor


@dataclass(frozen=True, eq=False)
class UserTest:
    """The user's φ(data, *θ). It takes flat arrays, and returns one or a list."""

    function: Callable[..., Any]

    def cover(self, theta: Array) -> Array:
        return theta

    def on(self, rule: JointRule) -> BlockFunction:
        """The function that gives φ√p(θ|y), (outcomes, J, points)."""
        problem = rule.experiment.problem

        def values(block: PosteriorBlock) -> Array:
            row, column = np.nonzero(block.root)
            root = block.root[row, column]
            data = rule.outcomes.data(block.rows[row])
            theta = rule.theta[:, block.columns[column]]
            count = len(row)
            try:
                with np.errstate(all="ignore"):
                    given = self.function(data, *theta)
                phi = stack(given, shape_of(given, count), count).reshape(-1, count)
            except (ShapeError, TypeError, ValueError, IndexError) as error:
                raise InputError(
                    f"test failed ({error}). It is called as "
                    f"test(data, {', '.join(problem.names)}) with arrays whose last "
                    "axes have one length, and returns one such array or a list of "
                    "them."
                ) from error
            finite = np.isfinite(phi)
            if np.iscomplexobj(phi) or not finite[:, root > 1e-12].all():
                place = problem.place(theta[:, finite.all(axis=0).argmin()])
                raise InputError(
                    f"test is not real and finite at {place}. "
                    "Let it be 0 where it is undefined."
                )
            table = np.zeros((len(block.rows), len(phi), len(block.columns)))
            table[row, :, column] = (finite_or_zero(phi) * root).T
            return table

        return values


class Inequality(PosteriorCovariance):
    """[4] if `given` is None, [7] and [8] given "data", and [11] given "parameter"."""

    def __init__(self, test: RatioTest | UserTest, given: str | None) -> None:
        self.test = test
        self.given = given
        self.reads_data = isinstance(test, UserTest)
        self.cost = 2 if isinstance(test, UserTest) else 1 + len(test.shifts.s)

    def cover(self, theta: Array) -> Array:
        return self.test.cover(theta)

    def sums(self, rule: JointRule) -> list[Array]:
        test = self.test.on(rule)
        if self.given == "data":
            terms = [_bound_given_data(block, test(block)) for block in rule.blocks()]
            return [np.sum(terms, axis=0)]
        by_point: list[Array] = []
        for block in rule.blocks():
            terms = _moments_by_point(block, test(block))
            if not by_point:
                by_point = [np.zeros((len(rule.weights), *t.shape[1:])) for t in terms]
            for total, term in zip(by_point, terms, strict=True):
                total[block.columns] += term
        if self.given == "parameter":
            return by_point
        return [total.sum(axis=0) for total in by_point]

    def matrix(self, sums: list[Array]) -> Array:
        if self.given == "data":
            return sums[0]
        v, w, mean, mass = sums
        if self.given == "parameter":
            return explained_covariance(v, w).sum(axis=0)
        covariance = w - np.outer(mean, mean) / mass
        return explained_covariance(
            v, _with_rounding(covariance, w, DIFFERENCE_ROUNDING)
        )


def explained_covariance(v: Array, w: Array) -> Array:
    """V W⁻¹ Vᵀ (..., k, k) for V (..., k, J) and W (..., J, J).

    A test function of variance 0 or ∞ adds nothing.
    """
    variances = np.einsum("...jj->...j", w)
    usable = (variances > 1e-290) & np.isfinite(variances) & np.isfinite(v).all(axis=-2)
    scale = usable / np.sqrt(np.where(usable, variances, 1))
    v = np.where(usable[..., None, :], v, 0) * scale[..., None, :]
    if w.shape[-1] == 1:
        return v * v.mT
    w = np.where(usable[..., None] & usable[..., None, :], w, 0)
    eigenvalues, vectors = np.linalg.eigh(w * scale[..., None] * scale[..., None, :])
    root = v @ vectors / np.sqrt(np.abs(eigenvalues) + RIDGE)[..., None, :]
    return root @ root.mT


def _moments_by_point(block: PosteriorBlock, phi: Array) -> list[Array]:
    """For each θ, the sums over y of p(y, θ) times eφᵀ, φφᵀ, φ and 1."""
    weighted = block.marginal[:, None, None] * phi
    return [
        np.einsum("rkc,rjc->ckj", block.error, weighted),
        np.einsum("ric,rjc->cij", phi, weighted),
        np.einsum("rc,rjc->cj", block.root, weighted),
        block.marginal @ block.root**2,
    ]


def _bound_given_data(block: PosteriorBlock, phi: Array) -> Array:
    """The sum over y of p(y) E[eφᵀ|y] cov(φ|y)⁻¹ E[φeᵀ|y]."""
    centred = phi - (phi @ block.root[..., None]) * block.root[:, None]
    v = block.error @ centred.mT
    w = _with_rounding(centred @ centred.mT, phi @ phi.mT, CENTRED_ROUNDING)
    return np.tensordot(block.marginal, explained_covariance(v, w), 1)


def _with_rounding(covariance: Array, square: Array, rounding: float) -> Array:
    """The covariance plus its rounding; 0 for a φ that varies by no more than that."""
    noise = rounding * square * np.eye(square.shape[-1])
    varies = np.einsum("...jj->...j", covariance - noise) > 0
    return np.where(varies[..., None], covariance + noise, 0)
