"""Finite sets of outcomes that stand for all the data of n observations.

An outcome is a value of the sufficient statistics.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from femprior.arrays import Array
from femprior.errors import InputError

# Stands for log 0, so that a count of zero times it is zero. No true log-likelihood
# comes near it.
LOG_ZERO = -1e100
# Data further than this many standard deviations from the mean have probability under
# 1e-13.
REACH = 7.5

Table = Callable[[Array], Array]
"""From the indices (r,) of outcomes to their log-likelihoods (r, m) at fixed θ."""


class Outcomes(NamedTuple):
    """Outcome y has probability exp(log_weights[y] + likelihood(θ)(y)).

    That includes its quadrature weight.
    """

    log_weights: Array
    likelihood: Callable[[Array], Table]
    # From the indices of outcomes to what a user's test function receives.
    data: Callable[[Array], Any]
    # By how many standard errors rounding may move the data's mean.
    rounding: float = 0.0


class SumRequest(NamedTuple):
    """What a rule for the sum over the data must serve, and what it may cost."""

    cover: Array  # (p, m): it must be accurate near these points
    n: float
    level: int = 0  # a higher level gives a finer rule
    most: int = 0  # the number of outcomes that can be afforded
    whole: bool = False  # whether to keep parts of the data that tell nothing about θ
    # Whether to list every possible value of the data, as `draw` gives them. Then the
    # sum is exact for any function. A model with continuous data has no such list.
    every: bool = False


@dataclass(frozen=True)
class Likelihood:
    """log p(y|θ) for `count` data sets y, up to a function of y."""

    count: int
    table: Callable[[Array], Table]  # from points (p, m), for all pairs
    paired: Callable[[Array, Array], Array]  # from indices (c,) and their points (p, c)


def plain(values: Array) -> Array:
    """Data (d, outcomes) as a test function gets them: without the axis if d = 1."""
    return values[0] if len(values) == 1 else values


def no_summary(rows: Array) -> Array:
    raise InputError(
        "A test function of your own needs data that one number or vector sums up, and "
        "this model has no such statistic beyond n = 1. "
        'Use test="likelihood" or test="joint".'
    )


def log_or_zero(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(np.maximum(values, 0)), LOG_ZERO)


def step(level: int) -> float:
    """The spacing of data in standard deviations. On a normal, 0.9 errs by 1e-10."""
    return 0.9 / 1.3**level


class Draws:
    """Seeded random numbers. If `quasi`, the first are scrambled Sobol' points."""

    DIMENSIONS = 64  # of the Sobol' points; any further ones are pseudo-random

    def __init__(self, count: int, seed: Any, quasi: bool = True) -> None:
        self.count = count
        self.generator = np.random.default_rng(seed)
        self.unused = np.empty((0, count))
        if not quasi:
            return
        from scipy.stats import qmc

        points = qmc.Sobol(self.DIMENSIONS, rng=self.generator).random(count) + 2.0**-31
        # The first coordinate chooses θ. Sorting by it makes neighbouring draws alike.
        self.unused = points[points[:, 0].argsort()].T

    def uniform(self, rows: int) -> Array:
        """The next dimensions (rows, count), strictly between 0 and 1."""
        taken = self.unused[:rows]
        self.unused = self.unused[rows:]
        rest = self.generator.uniform(1e-16, 1, (rows - len(taken), self.count))
        return np.vstack([taken, rest])

    def normal(self, rows: int) -> Array:
        """The next dimensions (rows, count), with the standard normal distribution."""
        return special.ndtri(self.uniform(rows))
