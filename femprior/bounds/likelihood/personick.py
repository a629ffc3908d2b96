"""The best measurement of n copies of a quantum state, for one target (Personick, "Application of quantum
estimation theory to analog communication over quantum channels")."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from femprior.arrays import Array
from femprior.bounds.case import Experiment
from femprior.certificate.overlap import centred_targets, overlap_estimate
from femprior.distributions import PointMasses
from femprior.errors import InputError
from femprior.models.matrices import kron

# The largest joint dimension of n > 1 mixed copies, the most numbers kept of all the states, and the most
# points for pure states, which take any n since only their inner products matter.
MOST_DIMENSION, MOST_NUMBERS, MOST_PURE = 128, 3e7, 3000
OTHERS = (
    "Give a measurement, or use ziv_zakai, van_trees, gill_levit, solve or tighten."
)


def require_one_target(case: Experiment) -> None:
    if len(case.problem.target_names) > 1:
        raise InputError(
            f"{case.method} finds the best measurement for one target only, since those for several may be "
            f"incompatible. Choose one target. {OTHERS}"
        )


def copies(case: Experiment, theta: Array) -> Array:
    """Matrices A (m, D, rank) with ρ(θ)^⊗n = AA†."""
    roots = case.model.roots(theta)
    _, d, rank = roots.shape
    if case.n > 1 and case.n * np.log2(d) > np.log2(MOST_DIMENSION):
        raise InputError(
            f"{case.method} measures all n copies together, up to a joint dimension of {MOST_DIMENSION}, and "
            f"here that is {d}^{case.n:g}. {OTHERS}"
        )
    if len(roots) * (d * rank) ** case.n > MOST_NUMBERS:
        raise InputError(
            f"{case.method} needs too many points θ for a state of this size. {OTHERS}"
        )
    return reduce(kron, [roots] * int(case.n), np.ones((len(roots), 1, 1)))


def best_observable(
    roots: Array, weights: Array, beta: Array
) -> tuple[Array, Array, Array]:
    """S with ρ₀S + Sρ₀ = 2ρ₁, where ρ_m = ⟨β^m ρ⟩; the eigenvectors of ρ₀; and 2/(λ_a + λ_b)."""
    stacked = np.moveaxis(roots * np.sqrt(weights)[:, None, None], 0, 1)
    flat = stacked.reshape(len(stacked), -1)
    values, vectors = np.linalg.eigh(flat @ flat.conj().T)
    first = (
        vectors.conj().T
        @ ((stacked * beta[:, None]).reshape(flat.shape) @ flat.conj().T)
        @ vectors
    )
    sums = values[:, None] + values
    inverse = np.where(sums > 1e-14, 2 / np.maximum(sums, 1e-14), 0)
    return vectors @ (first * inverse) @ vectors.conj().T, vectors, inverse


def errors(observable: Array, roots: Array, beta: Array) -> Array:
    """(S − β)A (m, D, rank), whose squared norm is the risk of measuring S."""
    return (
        np.moveaxis(np.tensordot(observable, roots, (1, 1)), 0, 1)
        - beta[:, None, None] * roots
    )


def personick_risk(
    case: Experiment, rules: Iterator[tuple[Array, Array]]
) -> Iterator[Array]:
    """⟨β²⟩ − tr(ρ₁S) (1, 1) on each rule that can be afforded. The first two must be."""
    for level, (theta, weights) in enumerate(rules):
        try:
            pure = case.model.roots(theta).shape[2] == 1 and case.n > 1
            risk = (_pure_risk if pure else _mixed_risk)(case, theta, weights)
        except InputError:
            if level < 2:
                raise
            return
        yield np.full((1, 1), risk)


def _pure_risk(case: Experiment, theta: Array, weights: Array) -> float:
    """For pure states, at any n, Personick's risk is the overlap bound."""
    if len(weights) > MOST_PURE:
        raise InputError(
            f"bayes_risk needs over {MOST_PURE} points θ for pure states at n = {case.n:g}. {OTHERS}"
        )
    return overlap_estimate(case.problem, PointMasses(theta, weights))[0]


def _mixed_risk(case: Experiment, theta: Array, weights: Array) -> float:
    roots = copies(case, theta)
    beta = centred_targets(case.problem, theta, weights)[0]
    missed = errors(best_observable(roots, weights, beta)[0], roots, beta)
    return float(weights @ (np.abs(missed) ** 2).sum(axis=(1, 2)))
