"""Continuous piecewise polynomial curves θ(s), many at a time."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import comb

import numpy as np
from numpy.polynomial.polynomial import polyval

from femprior.arrays import Array


def horner(coefficients: Array, t: Array) -> Array:
    """Σ c_k t^k (p, ..., c) by Horner's rule, for c_k (p, terms, c) and t (..., c)."""
    p, terms, _ = coefficients.shape
    by_power = coefficients.swapaxes(0, 1).reshape(terms, p, *[1] * (t.ndim - 1), -1)
    return polyval(t, by_power, tensor=False)


def displacement(tangent: Array, t: Array) -> Array:
    """∫ Σ c_k t^k dt from 0 to t."""
    return t * horner(tangent / np.arange(1, tangent.shape[1] + 1)[:, None], t)


def stretched(tangent: Array, factor: Array) -> Array:
    """The coefficients (p, terms, c) of t ↦ tangent(factor · t), for factors (c,)."""
    return tangent * factor ** np.arange(tangent.shape[1])[:, None]


@dataclass(frozen=True, eq=False)
class Paths:
    """Curves made of pieces, which are listed by curve and by ascending s.

    A piece starts at the point `first` at s = `start`. At s = start + t · step, for t
    from 0 to 1, its tangent dθ/ds is the polynomial in t with the coefficients
    `tangent`. A step may be negative.
    """

    count: int  # the number of curves
    owner: Array  # (pieces,): the curve of each
    start: Array  # (pieces,)
    step: Array  # (pieces,)
    first: Array  # (p, pieces)
    tangent: Array  # (p, terms, pieces)

    @classmethod
    def polyline(cls, s: Array, points: Array) -> "Paths":
        """One curve that runs straight between points (p, m) at ascending s (m,)."""
        step = np.diff(s)
        tangent = (np.diff(points) / step)[:, None]
        return cls(1, np.zeros(len(step), int), s[:-1], step, points[:, :-1], tangent)

    def pieces(self, which: Array) -> "Paths":
        """Some of the pieces, chosen by a mask or by indices."""
        arrays = (self.owner, self.start, self.step, self.first, self.tangent)
        return Paths(self.count, *(array[..., which] for array in arrays))

    def curve(self, index: int) -> "Paths":
        """One of the curves."""
        own = self.pieces(self.owner == index)
        return replace(own, count=1, owner=np.zeros_like(own.owner))

    def shortened(self, shares: Array) -> "Paths":
        """Only the first share (pieces,) of each piece."""
        tangent = stretched(self.tangent, shares)
        shorter = replace(self, step=self.step * shares, tangent=tangent)
        return shorter.pieces(shares > 0)

    @cached_property
    def lows(self) -> Array:
        """The least s of each piece."""
        return self.start + np.minimum(self.step, 0)

    @cached_property
    def ends(self) -> Array:
        """The range of s (2, count) on each curve; (inf, −inf) if it has no piece."""
        ends = np.outer([np.inf, -np.inf], np.ones(self.count))
        np.minimum.at(ends[0], self.owner, self.lows)
        np.maximum.at(ends[1], self.owner, self.start + np.maximum(self.step, 0))
        return ends

    def at(self, s: Array, owner: Array | int = 0) -> tuple[Array, Array]:
        """The points and the tangents (p, m) at s (m,) on these curves."""
        # Complex numbers sort by their real part first: by curve, and then by s.
        keys = self.owner + 1j * self.lows
        piece = keys.searchsorted(owner + 1j * s, "right") - 1
        piece = np.maximum(piece, self.owner.searchsorted(owner))
        step = self.step[piece]
        tangent = self.tangent.take(piece, axis=2)
        t = ((s - self.start[piece]) / step).clip(0, 1)
        points = self.first.take(piece, axis=1) + step * displacement(tangent, t)
        return points, horner(tangent, t)

    def bezier_offsets(self) -> Array:
        """The Bézier points (p, terms + 1, pieces) of each piece, less `first`."""
        degree = self.tangent.shape[1]
        # Entry (i, k − 1) is the i-th Bernstein coefficient of t^k / k.
        matrix = np.empty((degree + 1, degree))
        for i, k in product(range(degree + 1), range(1, degree + 1)):
            matrix[i, k - 1] = comb(i, k) / comb(degree, k) / k
        return self.step * (matrix @ self.tangent)
