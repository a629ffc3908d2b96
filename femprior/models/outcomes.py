"""Finite sets of outcomes that stand for all the data of n observations, by their sufficient statistics."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import hypot, prod
from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError

# Stands for log 0, so that a count of zero times it is zero. No true log-likelihood comes near it.
LOG_ZERO = -1e100
# Data further than this many standard deviations from the mean have probability under 1e-13.
REACH = 7.5

Table = Callable[[Array], Array]
"""From the numbers (r,) of some outcomes to their log-likelihoods (r, m) at fixed points θ."""


class Outcomes(NamedTuple):
    """Outcome y has probability exp(log_weights[y] + likelihood(θ)(y)), quadrature weight included."""

    log_weights: Array
    likelihood: Callable[[Array], Table]
    data: Callable[
        [Array], Any
    ]  # from the numbers of outcomes to what a user's test function receives
    rounding: float = 0.0  # how many standard errors rounding may move the data's mean


class SumRequest(NamedTuple):
    """What a set of outcomes is for."""

    cover: Array  # (p, m): it serves near these points
    n: float
    level: int = 0  # a higher level gives a finer rule
    most: int = 0  # the number of outcomes that can be afforded
    whole: bool = (
        False  # whether to keep the parts of the data that tell nothing about θ
    )


def combined(
    parts: Sequence[Outcomes], count: int, pick: Callable[[Array], Any], data: Callable
) -> Outcomes:
    """Independent parts. `pick` gives the outcome of each part for some of the `count` joint outcomes."""

    def likelihood(theta: Array) -> Table:
        tables = [part.likelihood(theta) for part in parts]
        return lambda rows: reduce(
            np.add, (t(own) for t, own in zip(tables, pick(rows), strict=True))
        )

    def gathered(rows: Array) -> Any:
        return data(
            [part.data(own) for part, own in zip(parts, pick(rows), strict=True)]
        )

    weights = (
        part.log_weights[own]
        for part, own in zip(parts, pick(np.arange(count)), strict=True)
    )
    rounding = hypot(*(part.rounding for part in parts))
    return Outcomes(reduce(np.add, weights), likelihood, gathered, rounding)


def product(
    makers: Sequence[Callable[[SumRequest], Outcomes | None]],
    request: SumRequest,
    data: Callable,
) -> Outcomes | None:
    """Every combination of the outcomes that the makers give, if the plan can afford them."""
    parts: list[Outcomes] = []
    for make in makers:
        part = make(
            request._replace(
                most=request.most // prod(len(part.log_weights) for part in parts)
            )
        )
        if part is None:
            return None
        parts.append(part)
    sizes = np.array([len(part.log_weights) for part in parts])
    strides = np.cumprod(sizes) // sizes
    return combined(
        parts, prod(sizes), lambda rows: rows // strides[:, None] % sizes[:, None], data
    )


def plain(values: Array) -> Array:
    """Data (d, outcomes) as a test function receives them: a single number comes without its axis."""
    return values[0] if len(values) == 1 else values


def summary(values: Array) -> Callable[[Array], Array]:
    """`Outcomes.data` for values (d, outcomes)."""
    return lambda rows: plain(values[:, rows])


def no_summary(rows: Array) -> Array:
    raise InputError(
        "A test function of your own needs data that one number or vector sums up, and this model has no "
        'such statistic beyond n = 1. Use test="likelihood" or test="joint".'
    )


def as_data(
    data: Any, n: float, entries: int, what: str = "", kind: type = float
) -> Array:
    """The user's data as (observations, entries): all n, or one row if `what` names a summary of them."""
    try:
        values: Array = np.asarray(data).astype(kind, casting="same_kind")
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all() or values.size not in (
        n * entries,
        entries if what else -1,
    ):
        other = f", or {what}" if what and n != 1 else ""
        raise InputError(
            f"data must hold n = {n:g} observation(s) of {entries} finite number(s) each{other}, "
            f"but is {data!r:.80}."
        )
    return values.reshape(-1, entries)


def log_or_zero(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(np.maximum(values, 0)), LOG_ZERO)


def step(level: int) -> float:
    """The spacing of data in standard deviations. On a normal curve, 0.9 already errs by only 1e-10."""
    return 0.9 / 1.3**level


class Draws:
    """Seeded random numbers: scrambled Sobol' points in the first dimensions, where they help, then plain."""

    DIMENSIONS = 64

    def __init__(self, count: int, seed: int) -> None:
        from scipy.stats import qmc

        self.count, self.generator = count, np.random.default_rng(seed)
        points = qmc.Sobol(self.DIMENSIONS, rng=self.generator).random(count) + 2.0**-31
        self.unused = points[
            points[:, 0].argsort()
        ].T  # in the order of θ, so that neighbours are alike

    def uniform(self, rows: int) -> Array:
        """The next dimensions (rows, count), strictly between 0 and 1."""
        taken, self.unused = self.unused[:rows], self.unused[rows:]
        return np.vstack(
            [taken, self.generator.uniform(1e-16, 1, (rows - len(taken), self.count))]
        )
