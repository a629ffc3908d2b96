"""The least favourable prior on a grid: the Bayes risk is concave in the weights, so Newton finds it."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from femprior.arrays import Array

MOST_STEPS = 80
# The barrier shrinks by this factor after a full step, and no step uses up more than
# this share of a weight.
SHRINK, MARGIN = 0.15, 0.99
# A row of G with less than this share of the mean square is left out of the Hessian.
NEGLIGIBLE = 1e-6


def least_favourable(
    reply: Callable[[Array], tuple[Array, Array]], count: int, tol: float
) -> Array:
    """Weights w (count,) whose Bayes risk w·R is within `tol` of the largest risk R on the grid.

    `reply(w)` gives R and G, with Hessian −GᵀG. A primal-dual barrier method follows R + z = λ, w·z = μ.
    """
    weights = np.full(count, 1 / count)
    risks, factor = reply(weights)
    barrier = (risks.max() - weights @ risks) / count
    slack, best = barrier / weights, (np.inf, weights)
    for _ in range(MOST_STEPS):
        value = weights @ risks
        best = min(
            best,
            ((risks.max() - value) / max(value, 1e-300), weights),
            key=lambda pair: pair[0],
        )
        if best[0] <= tol:
            break
        slope = risks - value + barrier / weights
        step = newton_step(factor, weights, slack, slope)
        length, merit = (
            min(1.0, longest(weights, step)),
            value + barrier * np.log(weights).sum(),
        )
        while True:
            trial = weights + length * step
            risks, factor = reply(trial)
            if (
                trial @ risks + barrier * np.log(trial).sum() >= merit - 1e-14 * value
                or length < 1e-6
            ):
                break
            length /= 2
        change = (barrier - slack * step) / weights - slack
        weights, slack = (
            trial / trial.sum(),
            slack + min(1.0, longest(slack, change)) * change,
        )
        if length > 0.5 and risks.max() - weights @ risks < 30 * count * barrier:
            barrier = max(SHRINK * barrier, tol * value / count / 4)
    return without_dust(reply, best[1], 10 * tol)


def without_dust(
    reply: Callable[[Array], tuple[Array, Array]],
    weights: Array,
    tol: float,
) -> Array:
    """The weights without the tiny ones that the barrier leaves, if `tol` allows."""
    for share in (1e-3, 1e-5):
        kept = weights * (weights > share * weights.max())
        kept /= kept.sum()
        risks = reply(kept)[0]
        if risks.max() <= (1 + tol) * (kept @ risks):
            return kept
    return weights


def newton_step(factor: Array, weights: Array, slack: Array, slope: Array) -> Array:
    """The step with sum 0 that solves (GᵀG + z/w) step = slope − λ, in the well-scaled unknowns step/√w."""
    root = np.sqrt(weights)
    scaled = factor * root
    sizes = np.einsum("ym,ym->y", scaled, scaled)
    scaled = scaled[sizes > NEGLIGIBLE * sizes.mean()]
    scaled[np.abs(scaled) < 1e-30 * np.sqrt(sizes.max())] = (
        0  # spares the slow subnormal numbers
    )
    matrix = scaled.T @ scaled
    matrix[np.diag_indices_from(matrix)] += slack + 1e-14 * np.trace(matrix)
    free, even = (
        root
        * cho_solve(
            cho_factor(matrix, check_finite=False),
            np.column_stack([root * slope, root]),
        ).T
    )
    return free - even * free.sum() / even.sum()


def longest(values: Array, change: Array) -> float:
    """How far along a change positive values may go."""
    return MARGIN / max((-change / values).max(), 1e-300)
