"""Polynomials on simplices, in Bernstein's basis.

With barycentric coordinates λ and a multi-index α, Bα = (degree! / α!) λ^α. There
are b of them. A polynomial lies in the convex hull of its coefficients in this basis,
which for a curve or a cell are called its Bézier points.

See Farin, "Curves and Surfaces for CAGD", chapters 4, 5 and 17.
"""

from functools import cache
from math import factorial, prod
from operator import getitem

import numpy as np
from numpy.polynomial.polynomial import polyvander

from femprior.arrays import Array, strips
from femprior.domains.locate import CellCharts
from femprior.domains.simplex import barycentric, exponents, lattice


def _monomials(weights: Array, degree: int) -> Array:
    """λ^α (b, ...) at barycentric coordinates λ (p + 1, ...)."""
    alphas = exponents(len(weights) - 1, degree)
    powers = np.moveaxis(polyvander(weights, degree), -1, 1)
    return np.asarray(prod(map(getitem, powers, alphas)))


def _multinomials(dimension: int, degree: int) -> Array:
    """degree! / α! (b,)."""
    alphas = exponents(dimension, degree).T
    return np.array(
        [factorial(degree) / prod(map(factorial, alpha)) for alpha in alphas]
    )


def bernstein_basis(weights: Array, degree: int) -> Array:
    """The polynomials Bα (q, b) at barycentric coordinates (p + 1, q)."""
    return _monomials(weights, degree).T * _multinomials(len(weights) - 1, degree)


@cache
def bernstein_on_lattice(dimension: int, degree: int, steps: int) -> Array:
    """The polynomials Bα (points, b) on the lattice with so many steps. Read only."""
    return bernstein_basis(barycentric(lattice(dimension, steps)), degree)


def bernstein_coefficients(values: Array, dimension: int, degree: int) -> Array:
    """The coefficients (..., b) of the polynomials with these values on the lattice."""
    inverse = np.linalg.inv(bernstein_on_lattice(dimension, degree, degree).T)
    return (values.reshape(-1, len(inverse)) @ inverse).reshape(values.shape)


@cache
def subdivision(degree: int, parts: int) -> Array:
    """Matrices (parts, b, b) from a curve's Bézier points to those of its equal parts.

    Point k of the part [s, t] is the curve's blossom at s, ..., s, t, ..., t, with t
    taken k times. The entries are exact if `parts` is a power of two.
    """
    matrices = np.empty((parts, degree + 1, degree + 1))
    for part, k in np.ndindex(parts, degree + 1):
        row = np.ones(1)
        for t in [part / parts] * (degree - k) + [(part + 1) / parts] * k:
            row = np.convolve(row, [1 - t, t])
        matrices[part, k] = row
    return matrices


class PiecewisePolynomial:
    """A polynomial on each simplex, with k components.

    `values` (cells, k, b) gives it on each cell's lattice. It is evaluated by the
    last step of de Casteljau's algorithm: with coefficients c and with
    gᵢ = Σ c[α + eᵢ] Bα, summed over the α of one degree less,

        f = Σ λᵢ gᵢ  and  ∂f/∂ξᵢ = degree · (gᵢ − g₀).
    """

    def __init__(self, simplices: CellCharts, values: Array, degree: int) -> None:
        self.simplices = simplices
        self.values = values
        self.degree = degree
        p = len(simplices.corners)
        index = {tuple(alpha): k for k, alpha in enumerate(exponents(p, degree).T)}
        lower = exponents(p, degree - 1).T
        raised = [
            [index[tuple(alpha + e)] for alpha in lower]
            for e in np.eye(p + 1, dtype=int)
        ]
        table = bernstein_coefficients(values, p, degree).take(raised, axis=2)
        table *= _multinomials(p, degree - 1)
        self._table = table.reshape(len(values), -1, len(lower))  # g = table @ λ^α

    def __call__(self, flat: Array, cells: Array, gradients: bool = False) -> Array:
        """The values (k, 1, ..., m) at points (p, ..., m) in the cells (m,).

        With `gradients` the second axis has length 1 + p, and the derivatives follow.
        """
        p, *inner, count = flat.shape
        k = self.values.shape[1]
        q = prod(inner)
        points = flat.reshape(p, q, count)
        out = np.empty((k, 1 + gradients * p, q, count), self.values.dtype)
        for part in strips(count, q * (p + 1)):
            weights = self.simplices.weights(points[..., part], cells[part])
            monomials = _monomials(weights, self.degree - 1).transpose(2, 0, 1)
            g = self._table.take(cells[part], axis=0) @ monomials
            g = g.transpose(1, 2, 0).copy().reshape(k, *weights.shape)
            out[:, 0, :, part] = np.einsum("kiqc,iqc->kqc", g, weights)
            if gradients:
                inverse = self.degree * self.simplices.inverse.take(cells[part], axis=2)
                differences = g[:, 1:] - g[:, :1]
                out[:, 1:, :, part] = np.einsum("kiqc,iac->kaqc", differences, inverse)
        return out.reshape(*out.shape[:2], *inner, count)
