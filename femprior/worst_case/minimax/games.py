"""The Bayes estimator of point masses, and its risk.

In Wald's game nature chooses the masses, and this estimator is the best reply.
"""

from collections.abc import Callable

import numpy as np

from femprior.arrays import EPSILON, Array, in_batches
from femprior.bounds.likelihood.case import Experiment
from femprior.bounds.likelihood.joint import NO_DATA
from femprior.bounds.likelihood.personick import (
    best_observable,
    error_factors,
    tensor_power,
)
from femprior.certificate.overlap import LOG_TINY, finite_targets
from femprior.errors import InputError
from femprior.models.outcomes import REACH, Outcomes, SumRequest
from femprior.problem import Problem

# The most pairs of an outcome and a point to keep in memory, and the most outcomes.
MOST_PAIRS = 3e7
MOST_OUTCOMES = 300_000
# The probabilities of a rule's outcomes sum to 1 within this, near its cover.
SUM_TOL = 1e-9

Risk = Callable[[Array], Array]
"""The risk (m,) of an estimator at points (p, m)."""


class Classical:
    """The estimator is the posterior mean δ(y), with risk Σ_y p(y|θ) |δ(y) − β(θ)|²."""

    def __init__(self, problem: Problem, points: Array, outcomes: Outcomes) -> None:
        self.problem = problem
        self.outcomes = outcomes
        self.size = len(outcomes.log_weights)
        self.likelihood = self.probabilities(points, np.arange(self.size))
        self.likelihood[self.likelihood < 2 * np.exp(LOG_TINY)] = 0
        beta = finite_targets(problem, points)
        self.centre = beta.mean(axis=1, keepdims=True)
        self.beta = beta - self.centre
        # The relative error of a risk: no likely datum has a score above REACH.
        self.rounding = REACH * outcomes.rounding

    def probabilities(self, theta: Array, rows: Array) -> Array:
        """p(y|θ) (rows, m) of some outcomes, with the weights of the rule."""
        logs = self.outcomes.likelihood(theta)(rows)
        logs += self.outcomes.log_weights[rows, None]
        # The cut-off spares the slow subnormal numbers.
        return np.exp(np.maximum(logs, LOG_TINY, out=logs), out=logs)

    def estimator(self, weights: Array) -> tuple[Array, Array]:
        """δ (k, outcomes) less the centre, and p(y). Impossible data get the centre."""
        marginal = self.likelihood @ weights + 1e-300
        return (self.beta * weights) @ self.likelihood.T / marginal, marginal

    def derivatives(self, weights: Array) -> tuple[Array, Array]:
        """The Bayes risk's gradient (m,) in the weights, and G with Hessian −GᵀG.

        That gradient is the risk at each point.
        """
        delta, marginal = self.estimator(weights)
        errors = delta[..., None] - self.beta[:, None]
        factor = self.likelihood * errors
        risks = np.einsum("kym,kym->m", factor, errors)
        factor *= np.sqrt(2 / marginal)[:, None]
        return risks, factor.reshape(-1, len(weights))

    def risk(self, weights: Array, near: Array, tol: float) -> Risk:
        """The estimator's risk, or more. Data left out count with the largest loss.

        Rare data are left out as long as that adds about `tol` near some points (p, m).
        """
        radius = np.linalg.norm(self.beta, axis=0).max()
        peaks = self.likelihood.max(axis=1)
        for theta in np.array_split(near, near.shape[1] // 64 + 1, axis=1):
            likelihood = self.probabilities(theta, np.arange(self.size))
            peaks = np.maximum(peaks, likelihood.max(axis=1))
        order = peaks.argsort()
        rows = np.sort(order[np.cumsum(peaks[order]) * radius**2 >= tol])
        delta = self.estimator(weights)[0][:, rows]
        powers = np.vstack([np.ones(len(rows)), (delta**2).sum(axis=0), delta])

        def risk(theta: Array) -> Array:
            beta = finite_targets(self.problem, theta) - self.centre
            moments = powers @ self.probabilities(theta, rows)
            total = moments[0]
            square = moments[1]
            mean = moments[2:]
            summed = square + ((total * beta - 2 * mean) * beta).sum(axis=0)
            lacking = np.maximum(1 - total - SUM_TOL - self.rounding, 0)
            largest = (np.linalg.norm(beta, axis=0) + radius) ** 2
            return summed + (lacking + 8 * EPSILON) * largest

        return lambda theta: in_batches(risk, theta, len(rows) // 16)


class Quantum:
    """The estimator measures Personick's observable S, with risk tr ρ(θ)(S − β(θ))²."""

    rounding = 0.0

    def __init__(self, experiment: Experiment, points: Array) -> None:
        self.experiment = experiment
        self.roots = tensor_power(experiment, points)
        self.size = self.roots.shape[1] ** 2
        beta = finite_targets(experiment.problem, points)[0]
        self.centre = beta.mean()
        self.beta = beta - self.centre

    def derivatives(self, weights: Array) -> tuple[Array, Array]:
        observable, vectors, inverse = best_observable(self.roots, weights, self.beta)
        errors = error_factors(observable, self.roots, self.beta)
        half = (vectors.conj().T @ errors) @ (self.roots.conj().mT @ vectors)
        factor = (half + half.conj().mT) * np.sqrt(inverse / 2)
        factor = factor.reshape(len(weights), -1)
        # The real and imaginary parts of Hermitian matrices have no cross terms.
        return (np.abs(errors) ** 2).sum(axis=(1, 2)), (factor.real + factor.imag).T

    def risk(self, weights: Array, near: Array, tol: float) -> Risk:
        observable = best_observable(self.roots, weights, self.beta)[0]

        def risk(theta: Array) -> Array:
            beta = finite_targets(self.experiment.problem, theta)[0] - self.centre
            errors = error_factors(
                observable, tensor_power(self.experiment, theta), beta
            )
            return (np.abs(errors) ** 2).sum(axis=(1, 2))

        return lambda theta: in_batches(risk, theta, self.size)


Game = Classical | Quantum


def game(
    experiment: Experiment,
    points: Array,
    level: int,
    pairs: float = MOST_PAIRS,
    cover: Array | None = None,
) -> Game | None:
    """The game on these points (p, m), or None if it is too large.

    It may have so many `pairs` of an outcome and a point. The data are summed by the
    quadrature rule of that `level`, which must be accurate near the points `cover` too.
    """
    problem = experiment.problem
    model = experiment.model
    most = int(min(min(pairs, MOST_PAIRS) / points.shape[1], MOST_OUTCOMES))
    if model.classical:
        cover = points if cover is None else np.hstack([points, cover])
        request = SumRequest(cover, problem.n, level, most)
        outcomes = model.outcomes(request) if problem.n else NO_DATA
        return outcomes and Classical(problem, points, outcomes)
    if len(problem.targets.names) > 1:  # their best measurements may be incompatible
        return None
    try:
        found = Quantum(experiment, points)
    except InputError:  # the joint state is too large
        return None
    return found if found.size * points.shape[1] <= MOST_PAIRS else None
