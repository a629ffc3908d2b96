"""The sums over counts: every count where they are small, and a sparse lattice where they are large."""

from collections.abc import Callable
from itertools import chain, combinations, combinations_with_replacement
from math import comb
from typing import Any

import numpy as np
from scipy import sparse, special

from femprior.arrays import Array
from femprior.models.outcomes import REACH, Outcomes, Plan, exponential_family, log_or_zero, step, summary

# In u = 2√k a count has standard deviation 1. Around u = HANDOVER the whole counts hand over to the lattice,
# by an error function of width BLEND: smooth on the scale of both, and complete by k = 4 and k = LAST_WHOLE.
HANDOVER, BLEND, LAST_WHOLE = 11.5, 1.5, 92
# Up to this many counts are simply listed.
LISTED = 400


def lattice_share(k: Array) -> Array:
    return special.erfc((HANDOVER - 2 * np.sqrt(k)) / BLEND) / 2


def likely_range(low: float, high: float) -> tuple[int, int]:
    """The counts that matter for means from low to high. The lower tail is the heavier in 2√k."""
    least = max(np.sqrt(low) - REACH / np.sqrt(2), 0) ** 2
    guesses = np.linspace(high, (np.sqrt(high) + REACH / 2) ** 2 + 2, 64)
    return int(least), int(guesses[special.kl_div(guesses, high) < REACH**2 / 2].max()) + 2


def poisson_counts(low: float, high: float, level: int) -> tuple[Array, Array]:
    """Counts k for means from low to high, and the logarithms of weight/k!."""
    first, last = likely_range(low, high)
    if last - first <= LISTED:
        k = np.arange(first, last + 1.0)
        weights = np.ones(len(k))
    else:
        u = np.arange(max(2 * np.sqrt(first), 1), 2 * np.sqrt(last), step(level))
        small = np.arange(first, LAST_WHOLE + 1.0)
        k = np.concatenate([small, u**2 / 4])
        weights = np.concatenate([1 - lattice_share(small), lattice_share(u**2 / 4) * u / 2 * step(level)])
    return k, log_or_zero(weights) - special.gammaln(k + 1)


def binomial_counts(n: int, low: float, high: float, level: int) -> tuple[Array, Array]:
    """Counts k of n for probabilities from low to high, and weights. The lattice is even in asin √(k/n)."""
    first = max(likely_range(n * low, 0)[0], n - likely_range(0, n * (1 - low))[1])
    last = min(n - likely_range(n * (1 - high), 0)[0], likely_range(0, n * high)[1])
    if last - first <= LISTED:
        return np.arange(max(first, 0), min(last, n) + 1.0), np.ones(min(last, n) + 1 - max(first, 0))
    spacing = step(level) / (2 * np.sqrt(n))
    start, stop = np.arcsin(np.sqrt(np.clip([first, last], 1, n - 1) / n))
    angles = np.arange(start, stop, spacing)
    ends = np.concatenate([np.arange(LAST_WHOLE + 1.0), n - np.arange(LAST_WHOLE + 1.0)])
    k = np.concatenate([ends, n * np.sin(angles) ** 2])
    share = lattice_share(k) * lattice_share(n - k)
    return k, np.concatenate([1 - share[: len(ends)], share[len(ends) :] * n * np.sin(2 * angles) * spacing])


def poisson_outcomes(counts: Array, means: Callable[[Array], Array]) -> Outcomes:
    """The outcomes with counts (K, outcomes): log p = Σ k log λ − λ."""

    def natural(theta: Array) -> tuple[Array, Array]:
        expected = means(theta)
        return log_or_zero(expected), expected.sum(axis=0)

    likelihood = exponential_family(counts.T.astype(float), natural)
    return Outcomes(np.zeros(counts.shape[1]), likelihood, summary(counts))


def multinomial_outcomes(counts: Any, p: Callable[[Array], Array]) -> Outcomes:
    """The outcomes with counts (outcomes, K), dense or sparse: log p = Σ k log p_k."""
    likelihood = exponential_family(counts, lambda theta: (log_or_zero(p(theta)), np.zeros(1)))
    return Outcomes(
        np.zeros(counts.shape[0]), likelihood, lambda rows: sparse.csr_array(counts[rows]).toarray().T
    )


def multinomial(p: Callable[[Array], Array], seen: Array, plan: Plan) -> Outcomes | None:
    """The tallies of n draws with probabilities p(θ) (K, m) like those `seen`, if they are few enough."""
    size, n, most = len(seen), int(plan.n), plan.most
    if size == 2:
        k, weights = binomial_counts(n, seen[1].min(), seen[1].max(), plan.level)
        counts = np.column_stack([n - k, k])
        log_weights = log_or_zero(weights) - np.log1p(n) - special.betaln(k + 1, n - k + 1)
    elif comb(n + size - 1, n) <= most:
        counts = compositions(n, size)
        factorials = sparse.csr_array((special.gammaln(counts.data + 1), counts.indices, counts.indptr))
        log_weights = special.gammaln(n + 1) - factorials.sum(axis=1)
    else:
        return None
    found = multinomial_outcomes(counts, p)._replace(log_weights=log_weights)
    return found if len(log_weights) <= most else None


def compositions(n: int, size: int) -> sparse.csr_array:
    """Every way to share n ≥ 1 among `size` categories, one per row."""
    if n < size:
        drawn = np.fromiter(chain.from_iterable(combinations_with_replacement(range(size), n)), int)
        return sparse.csr_array((np.ones(len(drawn)), (np.arange(len(drawn)) // n, drawn)))
    bars = np.fromiter(chain.from_iterable(combinations(range(n + size - 1), size - 1)), float)
    bars = bars.reshape(comb(n + size - 1, n), size - 1)
    return sparse.csr_array(np.diff(bars, axis=1, prepend=-1, append=n + size - 1) - 1)
