"""Sums over counts: every count where they are small, else a sparse lattice."""

from collections.abc import Callable
from itertools import chain, combinations, combinations_with_replacement
from math import comb

import numpy as np
from scipy import sparse, special

from femprior.arrays import EPSILON, TINY, Array
from femprior.models.families import (
    Family,
    log_ratio,
    poisson_deviance,
)
from femprior.models.outcomes import (
    LOG_ZERO,
    REACH,
    Outcomes,
    SumRequest,
    Table,
    log_or_zero,
    step,
)

# In u = 2√k a count has standard deviation 1. Around u = HANDOVER the whole counts hand
# over to the lattice, by an error function of width BLEND: smooth on the scale of both,
# and complete by k = 4 and k = LAST_WHOLE.
HANDOVER = 11.5
BLEND = 1.5
LAST_WHOLE = 92
# Up to this many counts are simply listed.
LISTED = 400

Rule = tuple[Array, Array]
"""Counts (K, r), and the logarithms (r,) of their weights in a sum."""


class CountFamily(Family):
    """Independent Poisson counts. Given their total, they are multinomial."""

    def deviance(self, statistics: Array, means: Array) -> Array:
        return poisson_deviance(statistics, np.maximum(means, TINY)).sum(axis=1)

    def natural(self, means: Array, centre: Array) -> Array:
        return log_ratio(means, centre)

    def table(self, statistics: Array, means: Array) -> Table:
        table = super().table(statistics, np.maximum(means, TINY))
        if not (empty := (means <= 0).T.astype(float)).any():
            return table

        def possible(rows: Array) -> Array:
            return np.where(statistics[rows] @ empty > 0, LOG_ZERO, table(rows))

        return possible


def log_peak(k: Array | float) -> Array:
    """log(k^k e^(−k) / k!): the Poisson probability of k when its mean is k."""
    large = np.maximum(k, 30)
    series = np.polyval([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], large**-2.0) / large
    stirling = -np.log(2 * np.pi * large) / 2 - series
    return np.where(k < 30, special.xlogy(k, k) - k - special.gammaln(k + 1), stirling)


def lattice_share(k: Array) -> Array:
    return special.erfc((HANDOVER - 2 * np.sqrt(k)) / BLEND) / 2


def likely_range(means: Array) -> tuple[float, float]:
    """The counts that matter for these means.

    In 2√k, the lower tail is the heavier one.
    """
    least = max(np.sqrt(means.min()) - REACH / np.sqrt(2), 0) ** 2
    high = max(means.max(), TINY)
    guesses = np.linspace(high, (np.sqrt(high) + REACH / 2) ** 2 + 2, 64)
    most = guesses[poisson_deviance(guesses, high) < REACH**2 / 2].max()
    return np.floor(least), np.floor(most) + 2


def count_rule(
    first: float, last: float, n: float, request: SumRequest
) -> tuple[Array, Array] | None:
    """Counts k from first to last out of n, and weights that sum a smooth function.

    The lattice is even in 2√n·asin √(k/n), in which a binomial count has standard
    deviation 1. For Poisson counts n is infinite, and that is 2√k.
    """
    if last - first <= LISTED or request.every:
        if last - first >= request.most:
            return None
        k = first + np.arange(last - first + 1)
        return k, np.ones(len(k))
    n = min(n, last / EPSILON)
    spacing = step(request.level) / (2 * np.sqrt(n))
    start, stop = np.arcsin(np.sqrt(np.clip([first, last], 1, n - 1) / n))
    ends = np.concatenate(
        [np.arange(LAST_WHOLE + 1.0), n - np.arange(LAST_WHOLE + 1.0)]
    )
    ends = ends[(first <= ends) & (ends <= last)]
    if len(ends) + (stop - start) / spacing > request.most:
        return None
    angles = start + spacing * np.arange((stop - start) / spacing)
    k = np.concatenate([ends, n * np.sin(angles) ** 2])
    share = lattice_share(k) * lattice_share(n - k)
    on_lattice = share[len(ends) :] * n * np.sin(2 * angles) * spacing
    return k, np.concatenate([1 - share[: len(ends)], on_lattice])


def poisson(seen: Array, request: SumRequest) -> Rule | None:
    """The rule for one count with a mean like those `seen` (m,)."""
    rule = count_rule(*likely_range(seen), np.inf, request)
    if rule is None:
        return None
    k, weights = rule
    return k[None], log_or_zero(weights) + log_peak(k)


def binomial(seen: Array, request: SumRequest) -> Rule | None:
    """The rule for two results (2, m). Counting the rarer one keeps more digits."""
    n = request.n
    rarer = seen.sum(axis=1).argmin()
    first, last = likely_range(seen[rarer])
    fewest, most = likely_range(seen[1 - rarer])
    rule = count_rule(max(first, n - most), min(last, n - fewest), n, request)
    if rule is None:
        return None
    k, weights = rule
    counts = np.array([n - k, k] if rarer else [k, n - k])
    return counts, log_or_zero(weights) + log_peak(counts).sum(axis=0) - log_peak(n)


def independent(
    rule: Callable[[Array, SumRequest], Rule | None],
    seen: Array,
    means: Callable[[Array], Array],
    request: SumRequest,
) -> Outcomes | None:
    """The product of the rules for each entry of `seen`, unless it is too large."""
    counts = np.empty((0, 1))
    log_weights = np.zeros(1)
    for each in seen:
        so_far = len(log_weights)
        found = rule(each, request._replace(most=request.most // so_far))
        if found is None:
            return None
        own, logs = found
        counts = np.vstack([np.tile(counts, len(logs)), own.repeat(so_far, axis=1)])
        log_weights = np.add.outer(logs, log_weights).ravel()
    table = CountFamily().likelihood(counts.T, means).table
    return Outcomes(log_weights, table, lambda rows: counts[:, rows])


def multinomial(
    p: Callable[[Array], Array], size: int, request: SumRequest
) -> Outcomes | None:
    """Every tally of n draws with probabilities p(θ) (size, m), if they are few enough.

    Then n is too small for logarithms to cancel, and the counts can stay sparse.
    """
    n = int(request.n)
    if size > 1 and (n > request.most or comb(n + size - 1, n) > request.most):
        return None
    counts = compositions(n, size)
    factorials = counts.copy()
    factorials.data = special.gammaln(counts.data + 1)

    def likelihood(theta: Array) -> Table:
        logs = log_or_zero(p(theta))
        return lambda rows: counts[rows] @ logs

    log_weights = special.gammaln(request.n + 1) - factorials.sum(axis=1)
    return Outcomes(log_weights, likelihood, lambda rows: counts[rows].toarray().T)


def compositions(n: int, size: int) -> sparse.csr_array:
    """Every way to share n ≥ 1 among `size` categories, one per row."""
    if n < size:
        drawn = np.fromiter(
            chain.from_iterable(combinations_with_replacement(range(size), n)), int
        )
        return sparse.csr_array(
            (np.ones(len(drawn)), (np.arange(len(drawn)) // n, drawn))
        )
    bars = np.fromiter(
        chain.from_iterable(combinations(range(n + size - 1), size - 1)), float
    )
    bars = bars.reshape(comb(n + size - 1, n), size - 1)
    return sparse.csr_array(np.diff(bars, axis=1, prepend=-1, append=n + size - 1) - 1)
