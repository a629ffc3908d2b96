"""The least favourable weights on given points, by a primal-dual interior-point method.

The Bayes risk is concave in the weights w, and its gradient is the risk R of the Bayes
estimator at the points. With dual variables z for w ≥ 0 and λ for Σw = 1, Newton's
method follows the central path R + z = λ, w·z = μ as μ falls to 0 (Nocedal and Wright,
"Numerical Optimization").
"""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array

MOST_STEPS = 80
# The factor by which μ falls once an iterate is near the central path.
REDUCTION = 0.15
# The relative rounding error of the Bayes risk and of its Hessian.
ROUNDING = 1e-14

Derivatives = Callable[[Array], tuple[Array, Array]]
"""From the weights w to the risks R, and a factor G of the Hessian −GᵀG."""


def least_favourable(derivatives: Derivatives, count: int, tol: float) -> Array:
    """Weights w (count,) whose Bayes risk w·R is within `tol` of the largest risk R."""
    weights = np.full(count, 1 / count)
    risks, factor = derivatives(weights)
    mu = (risks.max() - weights @ risks) / count
    duals = mu / weights
    for _ in range(MOST_STEPS):
        value = weights @ risks
        if risks.max() <= (1 + tol) * value:
            break
        step = _newton_step(factor, weights, duals, risks - value + mu / weights)
        dual_step = (mu - duals * step) / weights - duals

        # Backtrack until the merit function, w·R + μ Σ log w, does not fall.
        merit = value + mu * np.log(weights).sum()
        length = _feasible_length(weights, step)
        while True:
            trial = weights + length * step
            risks, factor = derivatives(trial)
            trial_merit = trial @ risks + mu * np.log(trial).sum()
            if trial_merit >= merit - ROUNDING * value or length < np.sqrt(ROUNDING):
                break
            length /= 2
        weights = trial / trial.sum()
        duals = duals + _feasible_length(duals, dual_step) * dual_step

        # On the path, the duality gap is count · μ.
        if length > 0.5 and risks.max() - weights @ risks < 30 * count * mu:
            mu = max(REDUCTION * mu, tol * value / count / 4)
    return _pruned(derivatives, weights, 10 * tol)


def _pruned(derivatives: Derivatives, weights: Array, tol: float) -> Array:
    """The weights with the tiny ones set to 0, if `tol` allows."""
    for share in (1e-3, 1e-5):
        kept = weights * (weights > share * weights.max())
        kept /= kept.sum()
        risks = derivatives(kept)[0]
        if risks.max() <= (1 + tol) * (kept @ risks):
            return kept
    return weights


def _newton_step(factor: Array, weights: Array, duals: Array, gradient: Array) -> Array:
    """The step with sum 0 that solves (GᵀG + z/w) step = gradient − λ.

    The system is solved for step/√w, in which it is well scaled.
    """
    root = np.sqrt(weights)
    scaled = factor * root
    sizes = np.einsum("ym,ym->y", scaled, scaled)
    scaled = scaled[sizes > np.sqrt(ROUNDING) * sizes.mean()]  # the rest hardly count
    # Products of such small entries would be subnormal numbers, which are slow.
    scaled[np.abs(scaled) < 1e-30 * np.sqrt(sizes.max())] = 0
    matrix = scaled.T @ scaled
    matrix[np.diag_indices_from(matrix)] += duals + ROUNDING * np.trace(matrix)
    solutions = np.linalg.solve(matrix, np.column_stack([root * gradient, root]))
    unconstrained, per_multiplier = root * solutions.T
    return unconstrained - per_multiplier * unconstrained.sum() / per_multiplier.sum()


def _feasible_length(values: Array, step: Array) -> float:
    """The length, at most 1, of a step that uses up at most 99% of any value."""
    return 1 / max((-step / values).max() / 0.99, 1)
