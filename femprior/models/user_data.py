"""The data that a user gives, checked and laid out as arrays."""

from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError


def _numbers(data: Any, kind: type) -> Array | None:
    """The user's data as an array, if they are finite numbers of this kind."""
    try:
        values: Array = np.asarray(data).astype(kind, casting="same_kind")
    except (TypeError, ValueError):
        return None
    return values if np.isfinite(values).all() else None


def as_data(
    data: Any, n: float, entries: int, summary: str = "", kind: type = float
) -> Array:
    """The user's data as (entries, observations): all n, or one named `summary`."""
    values = _numbers(data, kind)
    if values is None or values.size / entries not in (n, 1 if summary else n):
        other = f", or {summary}" if summary and n != 1 else ""
        raise InputError(
            f"data must hold n = {n:g} observation(s) of {entries} finite number(s) "
            f"each{other}, but is {data!r:.80}."
        )
    return values.reshape(-1, entries).T


def as_draws(data: Any, shape: tuple[int, ...], kind: type = float) -> Array:
    """The user's data sets as (*shape, r). Axes of length 1 may be left out."""
    values = _numbers(data, kind)
    if values is not None:
        given = values.squeeze().shape
        if tuple(length for length in shape if length != 1) in (given, given[:-1]):
            return values.reshape(*shape, -1)
    raise InputError(
        f"data must be finite numbers of shape ({', '.join(map(str, shape))}, "
        f"draws), as problem.simulate gives them, but is {data!r:.80}."
    )


def as_counts(values: Array, most: float) -> Array:
    """The user's data, if they are whole numbers from 0 to `most`."""
    bad = (values != np.round(values)) | (values < 0) | (values > most)
    if bad.any():
        raise InputError(
            f"data must be whole numbers from 0 to {most:g} here, but holds "
            f"{values[bad][0]:g}."
        )
    return values
