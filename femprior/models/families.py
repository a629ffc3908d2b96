"""Log-likelihoods of exponential families that keep their digits at any n.

The textbook form T(y)·η(θ) − A(θ) is a small difference of terms of size n. The
deviance, which is the log-likelihood less its largest value, has no such terms (Loader,
"Fast and accurate computation of binomial probabilities").
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import special

from femprior.arrays import EPSILON, TINY, Array, strips
from femprior.models.outcomes import Likelihood, Table

# The rounding error that a log-likelihood may have.
LOG_TOL = 1e-10
# Above this variance of a count, or this n, the normal approximation is used. Its
# relative error is then below the inverse of this number.
NORMAL_LIMIT = 1e8


class Family(ABC):
    """An exponential family. Statistics and their means are rows of D numbers."""

    @abstractmethod
    def deviance(self, statistics: Array, means: Array) -> Array:
        """−log p(y|θ) (r,) up to a function of y, for rows (r, D) that broadcast."""

    @abstractmethod
    def natural(self, means: Array, centre: Array) -> Array:
        """The natural parameters (m, D), less those at the centre (1, D)."""

    def centred(self, statistics: Array, centre: Array) -> Array:
        """The statistics (r, D) that multiply `natural`. They vanish at the centre."""
        return statistics - centre

    def table(self, statistics: Array, means: Array) -> Table:
        """Minus the deviance of statistics (outcomes, D) from each of the means (m, D).

        Expanded around a centre, the whole table is one matrix product. Far from the
        centre its terms cancel, so there the entries that matter are computed singly.
        """
        centre = means.mean(axis=0, keepdims=True)
        natural = self.natural(means, centre).T
        partition = self.deviance(centre, means) - self.deviance(centre, centre)
        factors = np.vstack([natural, -partition, np.full(len(means), -1.0)])

        def table(rows: Array) -> Array:
            own = statistics[rows]
            base = self.deviance(own, centre)
            centred = self.centred(own, centre)
            terms = np.column_stack([centred, np.ones(len(own)), base])
            logs = terms @ factors
            largest = np.abs(terms.T, order="C").max(axis=1, initial=0)
            error = 2 * EPSILON * largest @ np.abs(factors)
            if (inexact := error > LOG_TOL).any():
                # Below this, a likelihood is 0 beside the largest.
                least = (logs - error).max(axis=1, keepdims=True) + np.log(TINY)
                pairs = np.argwhere(inexact & (logs + error > least))
                for strip in strips(len(pairs), means.shape[1]):
                    row, column = pairs[strip].T
                    logs[row, column] = -self.deviance(own[row], means[column])
            return logs

        return table

    def likelihood(
        self, statistics: Array, means: Callable[[Array], Array]
    ) -> Likelihood:
        """The likelihood of statistics (outcomes, D), whose means(θ) are (D, m)."""

        def table(theta: Array) -> Table:
            return self.table(statistics, means(theta).T)

        def paired(rows: Array, theta: Array) -> Array:
            return -self.deviance(statistics[rows], means(theta).T)

        return Likelihood(len(statistics), table, paired)


def log_ratio(a: Array, b: Array) -> Array:
    """log(a/b) for positive numbers, to full precision also where they are close."""
    with np.errstate(all="ignore"):
        close = np.abs(a - b) < b / 2
        return np.where(close, np.log1p((a - b) / b), np.log(a) - np.log(b))


def poisson_deviance(k: Array | float, mean: Array | float) -> Array:
    """k log(k/mean) + mean − k for mean > 0, by Loader's series if they are close."""
    v = (k - mean) / (k + mean)
    square = v * v
    series = 0.0 * v
    for power in range(17, 1, -2):
        series = (series + 1 / power) * square
    direct = k * (np.log(np.where(k > 0, k, 1)) - np.log(mean)) + mean - k
    return np.where(square < 0.01, v * (k - mean + 2 * k * series), direct)


def normal_testing_affinity(distance: Array, variance: Array | float) -> Array:
    """2·P_e for two hypotheses so many standard errors apart, in the normal limit.

    The Edgeworth terms of first order cancel between the two kinds of error. What is
    left is below the inverse of the count's variance, or of n, and is taken off.
    """
    return special.erfc(distance / np.sqrt(8)) * (1 - 1 / np.maximum(variance, 1))
