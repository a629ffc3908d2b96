"""The geometry of straight simplices, many at a time.

The reference simplex has the vertices 0, e₁, ..., eₚ, and its points are called ξ.
"""

from functools import cache
from itertools import combinations_with_replacement
from math import factorial

import numpy as np

from femprior.arrays import Array, strips


def barycentric(reference: Array) -> Array:
    """The barycentric coordinates (p + 1, ...) of reference points (p, ...)."""
    weights = np.empty((len(reference) + 1, *reference.shape[1:]))
    weights[0] = 1 - sum(reference)
    weights[1:] = reference
    return weights


@cache
def exponents(dimension: int, degree: int) -> Array:
    """The multi-indices α (p + 1, b) of that sum, in descending lexicographic order.

    Saved meshes depend on this order. At degree 1 they form the identity matrix.
    """
    # A monomial is a choice of factors among the barycentric coordinates.
    axes = range(dimension + 1)
    factors = np.array(list(combinations_with_replacement(axes, degree)))
    return np.equal.outer(axes, factors).sum(axis=2)


@cache
def lattice(dimension: int, steps: int) -> Array:
    """The evenly spaced reference points α / steps (p, b), the boundary included."""
    return exponents(dimension, steps)[1:] / steps


def inset(reference: Array, fraction: float | Array) -> Array:
    """Reference points (p, ...), moved by a fraction toward the simplex's centre."""
    return reference + fraction * (1 / (len(reference) + 1) - reference)


def into_simplex(reference: Array) -> Array:
    """Points (p, m), moved into the reference simplex if they lie outside."""
    reference = np.maximum(reference, 0)
    return reference / np.maximum(reference.sum(axis=0), 1)


def spanning_edges(corners: Array) -> Array:
    """The edges (p, p, ...) from the first of the corners (p, p + 1, ...): ∂x/∂ξ."""
    return corners[:, 1:] - corners[:, :1]


def signed_volumes(points: Array, cells: Array) -> Array:
    """The oriented measures of simplices (p + 1, cells) among points (p, vertices)."""
    determinants = np.empty(cells.shape[1])
    for part in strips(cells.shape[1], len(cells)):
        corners = points.take(cells[:, part], axis=1)
        determinants[part] = adjugate(spanning_edges(corners))[1]
    return determinants / factorial(len(points))


def adjugate(a: Array) -> tuple[Array, Array]:
    """The adjugates and determinants of matrices (p, p, ...) with p ≤ 3.

    For matrices this small, cofactors are many times faster than LAPACK.
    """
    p = len(a)
    out = np.ones(a.shape)
    if p == 2:
        for i, j in np.ndindex(2, 2):
            out[j, i] = a[i - 1, j - 1] if i == j else -a[i - 1, j - 1]
    elif p == 3:
        for i, j in np.ndindex(3, 3):
            out[j, i] = (
                a[i - 2, j - 2] * a[i - 1, j - 1] - a[i - 2, j - 1] * a[i - 1, j - 2]
            )
    return out, (a[0] * out[:, 0]).sum(axis=0)


def invert(a: Array) -> tuple[Array, Array]:
    """The inverses and determinants of matrices (p, p, ...) with p ≤ 3."""
    out, determinant = adjugate(a)
    out /= determinant
    return out, determinant
