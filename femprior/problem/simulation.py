"""Simulated data of a problem."""

from numbers import Integral
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.models import StatisticalModel
from femprior.models.outcomes import Draws

# The most numbers in one simulation, which take 800 MB.
MOST_NUMBERS = 10**8


def with_likelihood(
    model: StatisticalModel | None, n: float, method: str
) -> StatisticalModel:
    """The model, if n observations of it are data that have a likelihood."""
    if model is None or not model.classical:
        raise InputError(
            f"{method} needs a likelihood. Give Problem(model=...), and a measurement "
            "with every quantum state."
        )
    if n % 1 and not model.divisible:
        raise InputError(
            f"{method} needs a whole number of observations of this model, but n is "
            f"{n:g}. Round it up."
        )
    return model


def numbers_in_data(model: StatisticalModel, n: float, theta: Array) -> float:
    """The size of one data set. Data without a summary grow in proportion to n."""
    if not n:
        raise InputError("At n = 0 there are no data. Give n above 0.")
    total = 0.0
    for part in model.parts:
        one, two = (part.draw(theta, k, Draws(1, 0, quasi=False)).size for k in (1, 2))
        total += one + (n * part.copies - 1) * (two - one)
    return total


def require_room(numbers: float) -> None:
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"The simulated data would be {numbers:.2g} numbers, and the limit is "
            f"{MOST_NUMBERS:.0e}. Draw fewer observations, or bin the data for "
            "fp.models.categorical."
        )


def checked_seed(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed is {seed!r:.40}. Give a whole number from 0 up, a NumPy generator "
            "or None."
        ) from None


def simulate(
    model: StatisticalModel | None, n: float, theta: Array, size: int, seed: Any
) -> Any:
    """`size` independent data sets at one point (p, 1)."""
    model = with_likelihood(model, n, "simulate")
    if theta.shape[1] != 1:
        raise InputError("simulate takes one point: give a number for each parameter.")
    if not isinstance(size, Integral) or size < 1:
        raise InputError(f"size is {size!r:.40}. Give a whole number from 1 up.")
    require_room(size * numbers_in_data(model, n, theta))
    return model.draw(theta, n, Draws(size, checked_seed(seed), quasi=False))


def simulate_at(model: StatisticalModel, n: float, theta: Array) -> Any:
    """One data set at each of the points (p, m), the same on every call."""
    draws = Draws(1, 0, quasi=False)
    return joined([model.draw(point[:, None], n, draws) for point in theta.T])


def joined(data: list[Any]) -> Any:
    """Several batches of data sets as one."""
    if isinstance(data[0], tuple):
        return tuple(np.concatenate(part, axis=-1) for part in zip(*data, strict=True))
    return np.concatenate(data, axis=-1)
