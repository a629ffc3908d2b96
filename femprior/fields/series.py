"""Tensor products of Chebyshev series on the cube [−1, 1]^p.

A series of e entries has the shape (e, terms along each axis).
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from femprior.arrays import BATCH, EPSILON, FEWEST_POINTS, Array

LAST_TERMS = 2  # of a series, which stand for its error


class Series(NamedTuple):
    coefficients: Array
    error: Array  # (e,)
    unresolved: Array  # (p,): the axes along which it needs more terms


def grid(counts: Array) -> Array:
    """The Chebyshev points (p, m), with so many (p,) along each axis."""
    axes = np.meshgrid(*map(chebyshev.chebpts2, counts), indexing="ij")
    return np.reshape(axes, (len(counts), -1))


def interpolating(values: Array, counts: Array, allowed: Array, least: Array) -> Series:
    """The series through values (e, m) on the `grid`, with its negligible terms cut.

    Its last terms may be as large as `allowed` (e,), and none below `least` is kept.
    """
    series = values.reshape(-1, *counts)
    for count in counts:
        series = np.tensordot(series, _to_series(count), (1, 1))

    error = np.zeros(len(values))
    unresolved = np.zeros(len(counts), bool)
    kept = []
    for axis, count in enumerate(counts):
        terms = np.abs(np.moveaxis(series, 1 + axis, 0))
        terms = terms.reshape(count, len(values), -1).max(axis=2)
        last = terms[-LAST_TERMS:].max(axis=0)
        unresolved[axis] = not (last <= allowed).all()
        # Terms at the level of rounding are dropped, as in Chebfun's chopping.
        rounding = np.maximum(np.minimum(allowed, 4 * last), least)
        kept.append(1 + np.flatnonzero((terms > rounding).any(axis=1)).max(initial=0))
        error += terms[min(kept[-1], count - LAST_TERMS) :].max(axis=0)
    return Series(series[:, *map(slice, kept)].copy(), error, unresolved)


def least_squares(values: Array, points: Array, degree: int, allowed: Array) -> Series:
    """The series of a total degree that is nearest to values (e, m) at points (p, m).

    The points may fill only a part of the cube. The fit is then ill-conditioned, but
    still accurate on that part (Adcock and Huybrechs, "Approximating smooth,
    multivariate functions on irregular domains").
    """
    p = len(points)
    degrees = np.argwhere(np.indices([degree + 1] * p).sum(axis=0) <= degree).T
    factors = chebyshev.chebvander(points, degree)
    basis = np.take_along_axis(factors, degrees[:, None], axis=2).prod(axis=0)
    weights = np.linalg.lstsq(basis, values.T, rcond=4 * EPSILON)[0]
    error = np.abs(basis @ weights - values.T).max(axis=0)
    series = np.zeros((len(values), *[degree + 1] * p), weights.dtype)
    series[:, *degrees] = weights.T
    return Series(series, error, np.full(p, not (error <= allowed).all()))


def series_at(series: Array, points: Array, slopes: bool = False) -> Array:
    """A series at points (p, m): values (1, e, m), or with `slopes` (1 + p, e, m).

    The sum is factorised, and the axis with most terms goes first.
    """
    p, m = points.shape
    order = np.argsort(series.shape[1:])
    series = np.ascontiguousarray(series.transpose(0, *(1 + order)))
    terms = series.shape[-1]
    rows = series.reshape(-1, terms)
    bases = chebyshev.chebvander(points[order], terms - 1).transpose(0, 2, 1)
    kinds = [bases, _to_derivative(terms).T @ bases] if slopes else [bases]
    tables = np.stack(kinds, axis=1)  # (p, kinds, terms, m)

    found = np.empty((1 + p * slopes, len(series), m), rows.dtype)
    size = max(BATCH // len(rows), FEWEST_POINTS)
    for start in range(0, m, size):
        *others, longest = tables[..., start : start + size]
        # The first partial sum is that of the values. Each axis adds its slope.
        sums = (rows @ longest).reshape(len(kinds), *series.shape[:-1], -1)
        for table in others[::-1]:
            table = table[:, : sums.shape[-2]]
            plain = np.einsum("...tm,tm->...m", sums, table[0])
            sloped = np.einsum("...tm,ktm->k...m", sums[0], table[1:])
            sums = np.concatenate([plain, sloped])
        found[[0, *(1 + order[::-1])][: len(sums)], :, start : start + size] = sums
    return found


@cache
def _to_series(count: int) -> Array:
    """The matrix from values at so many Chebyshev points to their series."""
    return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts2(count), count - 1))


@cache
def _to_derivative(count: int) -> Array:
    """The matrix from a series of so many terms to that of its derivative."""
    return chebyshev.chebder(np.eye(count + 1, count))
