"""Polynomials on the cells of a straight mesh, in Bernstein's basis."""

from functools import cache
from itertools import product
from math import comb, factorial, prod

import numpy as np

from femprior.arrays import Array
from femprior.domains.locate import Charts
from femprior.domains.mesh import barycentric

BATCH = 2**13  # points evaluated at once: their arrays stay in the memory cache


@cache
def exponents(dimension: int, degree: int) -> Array:
    """The powers (p + 1, b) of the barycentric weights in each term. At degree 1 they are the identity."""
    powers = product(range(degree, -1, -1), repeat=dimension + 1)
    return np.array([term for term in powers if sum(term) == degree]).T


def lattice(dimension: int, degree: int) -> Array:
    """The evenly spaced points (p, b) of the reference simplex whose values fix a polynomial."""
    return exponents(dimension, degree)[1:] / degree


def monomials(weights: Array, degree: int) -> Array:
    """The terms λ^α (b, ...) at barycentric weights λ (p + 1, ...), in the order of `exponents`."""
    if degree < 2:
        return weights if degree else np.ones((1, *weights.shape[1:]))
    lower, p = monomials(weights, degree - 1), len(weights) - 1
    terms, start = np.empty((comb(degree + p, p), *weights.shape[1:])), 0
    for axis, weight in enumerate(weights):
        count = comb(degree - 1 + p - axis, p - axis)  # the last lower terms, which lack the earlier weights
        np.multiply(lower[-count:], weight, out=terms[start : start + count])
        start += count
    return terms


def multinomials(dimension: int, degree: int) -> Array:
    """The factors degree!/α! (b,) that make the monomials Bernstein's polynomials Bα."""
    return np.array(
        [factorial(degree) / prod(map(factorial, term)) for term in exponents(dimension, degree).T]
    )


def controls(values: Array, dimension: int, degree: int) -> Array:
    """Bernstein coefficients (..., b) from values (..., b) on the lattice. They enclose the polynomial."""
    basis = multinomials(dimension, degree)[:, None] * monomials(
        barycentric(lattice(dimension, degree)), degree
    )
    return (values.reshape(-1, len(basis)) @ np.linalg.inv(basis)).reshape(values.shape)


class Piecewise:
    """Polynomials with k components and the values (cells, k, b) on each cell's lattice."""

    def __init__(self, charts: Charts, values: Array, degree: int) -> None:
        self.charts, self.values, self.degree = charts, values, degree
        p = self.dimension = len(charts.corners)
        number = {tuple(term): index for index, term in enumerate(exponents(p, degree).T)}
        lower = exponents(p, degree - 1).T
        raised = [[number[tuple(term + step)] for term in lower] for step in np.eye(p + 1, dtype=int)]
        table = controls(values, p, degree).take(raised, axis=2) * multinomials(p, degree - 1)
        self.table = table.reshape(len(values), -1, len(lower))

    def __call__(self, flat: Array, cells: Array, slopes: bool = False) -> Array:
        """Values (k, 1, ..., m) at points (p, ..., m) in the cells (m,); with `slopes`, (k, 1 + p, ..., m).

        By de Casteljau's last step: with gᵢ = Σ c[α + eᵢ] Bα, f = Σ λᵢgᵢ and ∂f/∂ξᵢ = degree · (gᵢ − g₀).
        """
        (p, *inner, count), k = flat.shape, self.values.shape[1]
        q = prod(inner)
        points, step = flat.reshape(p, q, count), 1 + BATCH // q
        out = np.empty((k, 1 + slopes * p, q, count), self.values.dtype)
        for start in range(0, count, step):
            part = slice(start, start + step)
            reference, inverse = self.charts(points[..., part], cells[part])
            weights = barycentric(reference)
            g = self.table.take(cells[part], axis=0) @ monomials(weights, self.degree - 1).transpose(2, 0, 1)
            g = g.transpose(1, 2, 0).copy().reshape(k, *weights.shape)
            out[:, 0, :, part] = np.einsum("kiqc,iqc->kqc", g, weights)
            if slopes:
                out[:, 1:, :, part] = np.einsum("kiqc,iac->kaqc", g[:, 1:] - g[:, :1], self.degree * inverse)
        return out.reshape(*out.shape[:2], *inner, count)
