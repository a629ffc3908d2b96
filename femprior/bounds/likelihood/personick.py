"""The Bayes risk of the best measurement of n copies of a quantum state.

It is for one target. See Personick, "Application of quantum estimation theory to analog
communication over quantum channels".
"""

from functools import reduce

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Experiment
from femprior.certificate.overlap import centred_targets, overlap_estimate
from femprior.distributions import PointMasses
from femprior.errors import InputError
from femprior.models.base import kron

# The largest joint dimension of n > 1 mixed copies, and the most entries of all states.
LARGEST_DIMENSION = 128
MOST_ENTRIES = 3e7
# The most points for pure states. These take any n, as only inner products matter.
MOST_PURE_STATES = 3000
# An eigenvalue of a density matrix below this is 0 but for rounding.
NULL_EIGENVALUE = 1e-14
REMEDY = "Give a measurement, or use overlap, which covers every measurement."


def require_one_target(experiment: Experiment) -> None:
    if len(experiment.problem.targets.names) > 1:
        raise InputError(
            f"{experiment.method} finds the best measurement for one target only, "
            f"since those for several may be incompatible. Choose one target. {REMEDY}"
        )


def personick_risk(experiment: Experiment, theta: Array, weights: Array) -> Array:
    """⟨β²⟩ − tr(ρ₁S) for point masses, as a matrix (1, 1)."""
    problem = experiment.problem
    is_pure = experiment.model.roots(theta).shape[2] == 1
    if is_pure and problem.n > 1:
        if len(weights) > MOST_PURE_STATES:
            raise InputError(
                f"bayes_risk needs over {MOST_PURE_STATES} points θ for pure states at "
                f"n = {problem.n:g}. {REMEDY}"
            )
        # For pure states the risk equals the overlap bound.
        risk = overlap_estimate(problem, PointMasses(theta, weights))[0]
    else:
        roots = tensor_power(experiment, theta)
        beta = centred_targets(problem, theta, weights)[0]
        errors = error_factors(best_observable(roots, weights, beta)[0], roots, beta)
        risk = weights @ (np.abs(errors) ** 2).sum(axis=(1, 2))
    return np.full((1, 1), risk)


def tensor_power(experiment: Experiment, theta: Array) -> Array:
    """Matrices A (m, D, rank) with ρ(θ)^⊗n = AA†."""
    n = experiment.n
    roots = experiment.model.roots(theta)
    count, dimension, rank = roots.shape
    if n > 1 and n * np.log2(dimension) > np.log2(LARGEST_DIMENSION):
        raise InputError(
            f"{experiment.method} measures all n copies together, up to a joint "
            f"dimension of {LARGEST_DIMENSION}, and here that is {dimension}^{n:g}. "
            f"{REMEDY}"
        )
    if count * (dimension * rank) ** n > MOST_ENTRIES:
        raise InputError(
            f"{experiment.method} needs too many points θ for a state of this size. "
            f"{REMEDY}"
        )
    return reduce(kron, [roots] * int(n), np.ones((count, 1, 1)))


def best_observable(
    roots: Array, weights: Array, beta: Array
) -> tuple[Array, Array, Array]:
    """The solution S of the Lyapunov equation ρ₀S + Sρ₀ = 2ρ₁, with ρ_m = ⟨β^m ρ⟩.

    It comes with the eigenvectors of ρ₀, and with 2/(λ_a + λ_b) of its eigenvalues.
    """
    stacked = np.moveaxis(roots * np.sqrt(weights)[:, None, None], 0, 1)
    factor = stacked.reshape(len(stacked), -1)
    rho_0 = factor @ factor.conj().T
    rho_1 = (stacked * beta[:, None]).reshape(factor.shape) @ factor.conj().T
    eigenvalues, vectors = np.linalg.eigh(rho_0)
    sums = eigenvalues[:, None] + eigenvalues
    inverse = np.where(sums > NULL_EIGENVALUE, 2 / sums.clip(NULL_EIGENVALUE), 0)
    in_eigenbasis = (vectors.conj().T @ rho_1 @ vectors) * inverse
    return vectors @ in_eigenbasis @ vectors.conj().T, vectors, inverse


def error_factors(observable: Array, roots: Array, beta: Array) -> Array:
    """(S − β)A (m, D, rank), whose squared norm is the risk of measuring S."""
    applied = np.moveaxis(np.tensordot(observable, roots, (1, 1)), 0, 1)
    return applied - beta[:, None, None] * roots
