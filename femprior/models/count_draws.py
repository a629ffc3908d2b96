"""Random Poisson and multinomial counts, accurate also where they are huge."""

import numpy as np
from scipy import special

from femprior.arrays import TINY, Array
from femprior.models.families import NORMAL_LIMIT
from femprior.models.outcomes import Draws

# Up to this many binomial counts are drawn by inverting their distribution, which is
# slow but keeps quasi-random points even.
INVERTED = 4
# Among more trials than this, a count that is not large is drawn as a Poisson count.
MOST_TRIALS = 1e13


def draw_counts(trials: Array, p: Array, draws: Draws, invert: bool) -> Array:
    """Binomial counts (rows, samples) with p ≤ ½; if p is 0, Poisson of mean `trials`.

    Library samplers lose their digits on large counts. Those come from the normal
    limit, with Cornish and Fisher's correction for skewness.
    """
    from scipy import stats

    means = np.where(p > 0, trials * p, trials)
    large = means > NORMAL_LIMIT
    rare = ~large & ((p == 0) | (trials > MOST_TRIALS))
    rest = ~large & ~rare
    counts = np.empty(means.shape)
    if invert:
        uniform = draws.uniform(len(means))
        z = special.ndtri(uniform[large])
        counts[rare] = poisson_quantile(uniform[rare], means[rare])
        counts[rest] = stats.binom.ppf(uniform[rest], trials[rest], p[rest])
    else:
        z = draws.generator.standard_normal(large.sum())
        counts[rare] = draws.generator.poisson(means[rare])
        counts[rest] = draws.generator.binomial(trials[rest].astype(np.int64), p[rest])
    deviation = np.sqrt(means * (1 - p))[large]
    skew = (1 - 2 * p[large]) * (z * z - 1) / 6
    counts[large] = np.round(means[large] + deviation * z + skew)
    return counts


def poisson_quantile(u: Array, means: Array) -> Array:
    """The least counts whose distribution function reaches u, far quicker than SciPy's.

    It steps from Cornish and Fisher's guess, which is nearly always right.
    """
    z = special.ndtri(u)
    k = np.floor(means + np.sqrt(means) * z + (z * z + 2) / 6).clip(0)
    low = np.arange(len(k))
    high = np.flatnonzero(k)
    while (high := high[special.pdtr(k[high] - 1, means[high]) >= u[high]]).size:
        k[high] -= 1
    while (low := low[special.pdtr(k[low], means[low]) < u[low]]).size:
        k[low] += 1
    return k


def draw_poisson(means: Array, draws: Draws) -> Array:
    """Poisson counts with these means (K, samples).

    Quasi-random draws are inverted, so that nearby means give nearly the same data.
    """
    return draw_counts(means, np.zeros(means.shape), draws, bool(draws.unused.size))


def draw_multinomial(n: float, p: Array, draws: Draws) -> Array:
    """Tallies of n draws with relative chances (trials, results, samples).

    Each count is binomial given those before it. The likeliest result comes last and
    takes the rest, so that its rounding does not reach the small counts.
    """
    trials, results, samples = p.shape
    invert = trials * (results - 1) <= INVERTED
    if not invert and 0 < n < NORMAL_LIMIT:
        chances = (p / p.sum(axis=1, keepdims=True)).mT
        return draws.generator.multinomial(int(n), chances).mT.astype(float)
    order = p.argsort(axis=1, kind="stable")
    p = np.take_along_axis(p, order, axis=1)
    shares = p / (np.cumsum(p[:, ::-1], axis=1)[:, ::-1] + TINY)
    left = np.full((trials, samples), float(n))
    counts = np.empty(p.shape)
    for k in range(results - 1):
        share = shares[:, k]
        counts[:, k] = draw_counts(left * (share > 0), share, draws, invert)
        left -= counts[:, k]
    counts[:, -1] = left
    return np.take_along_axis(counts, order.argsort(axis=1), axis=1)
