"""The Bayes estimator of a prior on a grid, and its risk: the statistician's reply to nature's move."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.bounds.case import Case
from femprior.bounds.joint import NO_DATA
from femprior.bounds.personick import best_observable, copies, errors
from femprior.errors import InputError
from femprior.models.base import in_batches
from femprior.models.outcomes import Outcomes, Plan

# The most pairs of an outcome and a grid point, and the most operations in a step of Newton's method.
MOST_PAIRS, MOST_WORK = 3e7, 2e10

Risk = Callable[[Array], Array]


class Classical:
    """The estimator is the posterior mean δ(y), and its risk is R(θ) = Σ_y p(y|θ) |δ(y) − β(θ)|²."""

    def __init__(self, case: Case, grid: Array, outcomes: Outcomes) -> None:
        self.case, self.outcomes = case, outcomes
        self.chances, self.beta = self.probabilities(grid), case.problem.target_values(grid)

    @classmethod
    def at(cls, case: Case, grid: Array, level: int) -> "Classical | None":
        m = grid.shape[1]
        most = min(MOST_PAIRS / m, MOST_WORK / m**2 * (1 + 3 * level))
        outcomes = case.model.outcomes(Plan(grid, case.n, level, int(most))) if case.n else NO_DATA
        return outcomes and cls(case, grid, outcomes)

    def probabilities(self, theta: Array) -> Array:
        weights = self.outcomes.log_weights
        logs = self.outcomes.likelihood(theta)(np.arange(len(weights))) + weights[:, None]
        return np.exp(logs, out=np.zeros(logs.shape), where=logs > -300)  # spares the slow subnormal numbers

    def estimator(self, weights: Array) -> tuple[Array, Array]:
        """δ (k, outcomes), and p(y). An outcome that the prior rules out gets the prior's mean."""
        marginal, mean = self.chances @ weights + 1e-300, self.beta @ weights
        return mean[:, None] + ((self.beta - mean[:, None]) * weights) @ self.chances.T / marginal, marginal

    def reply(self, weights: Array) -> tuple[Array, Array]:
        """The risks (m,) on the grid, which are the gradient of the Bayes risk, and G with Hessian −GᵀG."""
        delta, marginal = self.estimator(weights)
        missed = delta[..., None] - self.beta[:, None]
        pull = self.chances * missed
        return np.einsum("kym,kym->m", pull, missed), np.vstack(pull * np.sqrt(2 / marginal)[:, None])

    def risk(self, weights: Array) -> Risk:
        delta = self.estimator(weights)[0][..., None]

        def risk(theta: Array) -> Array:
            missed = delta - self.case.problem.target_values(theta)[:, None]
            return np.einsum("ym,kym,kym->m", self.probabilities(theta), missed, missed)

        return lambda theta: in_batches(risk, theta, delta.size // 4)


class Quantum:
    """The estimator measures Personick's observable S, and its risk is R(θ) = tr ρ(θ)(S − β(θ))²."""

    def __init__(self, case: Case, grid: Array) -> None:
        self.case, self.roots, self.beta = case, copies(case, grid), case.problem.target_values(grid)[0]
        self.centre = self.beta.mean()
        self.beta = self.beta - self.centre
        if len(self.roots) * self.roots.shape[1] ** 2 > MOST_PAIRS:
            raise InputError(
                "minimax needs too many points θ for a state of this size. Use solve or tighten."
            )

    def reply(self, weights: Array) -> tuple[Array, Array]:
        observable, vectors, inverse = best_observable(self.roots, weights, self.beta)
        missed = errors(observable, self.roots, self.beta)
        half = (vectors.conj().T @ missed) @ (self.roots.conj().mT @ vectors)
        pull = ((half + half.conj().mT) * np.sqrt(inverse / 2)).reshape(len(weights), -1)
        return (np.abs(missed) ** 2).sum(axis=(1, 2)), (pull.real + pull.imag).T  # Hermitian: no cross terms

    def risk(self, weights: Array) -> Risk:
        observable = best_observable(self.roots, weights, self.beta)[0]

        def risk(theta: Array) -> Array:
            beta = self.case.problem.target_values(theta)[0] - self.centre
            return (np.abs(errors(observable, copies(self.case, theta), beta)) ** 2).sum(axis=(1, 2))

        return lambda theta: in_batches(risk, theta, observable.size)
