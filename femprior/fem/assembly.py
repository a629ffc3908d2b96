"""Cell matrices, for a whole batch of cells at once.

Where the table is small enough, a cell matrix is the product of its coefficients with a
reference tensor, which holds all products of two basis functions. Otherwise it is the
Gram matrix of the weighted basis at the quadrature points.

References
----------
Kirby and Logg, "A compiler for variational forms".
"""

from functools import cache
from math import isqrt

import numpy as np

from femprior.arrays import Array, strips
from femprior.fem.element import Rule, quadrature
from femprior.fem.form import Form
from femprior.fem.samples import Samples, batches
from femprior.fem.space import Space

# The most entries in a reference tensor. A larger one is slower than the Gram matrix.
LARGEST_TENSOR = 2**19


def mass(space: Space, rule: Rule | None = None) -> Form:
    """∫ φ_i φ_j; on curved cells by this rule."""
    mesh = space.mesh
    element = space.element
    if not mesh.curved.any():
        return Form(space, element.modes.T @ element.modes, mesh.affine[1])
    rule = rule or quadrature(mesh.dimension, 2 * space.order + 2)
    blocks = np.empty((mesh.size, element.size, element.size))
    for samples in batches(mesh, rule):
        ones = np.ones(samples.theta.shape[1:])
        blocks[samples.cells] = weighted_mass(samples, space.order, ones)
    return Form(space, blocks)


def weighted_mass(samples: Samples, order: int, coefficient: Array) -> Array:
    """∫ c φ_i φ_j (cells, b, b), for c (q, cells) at the samples."""
    q, b = samples.rule.table(order).shape[1:]
    if not coefficient.any():
        return np.zeros((coefficient.shape[1], b, b))
    if samples.pieces is None and q * b * b <= LARGEST_TENSOR:
        reference = _mass_tensor(samples.rule, order)
        return ((coefficient * samples.volume).T @ reference).reshape(-1, b, b)
    positive = squares(samples, order, np.sqrt(coefficient.clip(0))[None, None])
    if coefficient.min() >= 0:
        return positive
    return positive - weighted_mass(samples, order, -coefficient.clip(max=0))


def constant_stiffness(order: int, tensor: Array) -> Array:
    """∫ ∇φ_iᵀ T ∇φ_j dξ (cells, b, b) on the reference simplex; T is (p, p, cells)."""
    reference = _stiffness_tensor(len(tensor), order)
    b = isqrt(reference.shape[1])
    return (tensor.reshape(len(reference), -1).T @ reference).reshape(-1, b, b)


def squares(samples: Samples, order: int, operators: Array) -> Array:
    """Σ_r ∫ L_r φ_i L_r φ_j (cells, b, b), for first-order operators L_r.

    `operators` (r, 1 + p, q, cells) holds the a of each L = a_0 + Σ a_s ∂/∂ξ_s. It may
    also hold a_0 alone.
    """
    r, s, q, c = operators.shape
    basis = samples.basis(order)[:s]
    b = basis.shape[-1]
    if samples.pieces is None and s * s * q * b * b <= LARGEST_TENSOR:
        products = np.einsum("rsqc,rtqc->stqc", operators * samples.weights, operators)
        reference = _first_order_tensor(samples.rule, order)
        return (products.reshape(-1, c).T @ reference).reshape(c, b, b)
    scaled = (operators * np.sqrt(samples.weights)).transpose(3, 2, 0, 1)
    basis = np.broadcast_to(basis.transpose(2, 1, 0, 3), (c, q, s, b))
    blocks = np.empty((c, b, b))
    for part in strips(c, q * r * b):
        # A broadcast product is quicker than a matrix product over one term.
        rows = (np.matmul if s > 1 else np.multiply)(scaled[part], basis[part])
        rows = rows.reshape(-1, q * r, b)
        # NumPy halves the work in the product of a matrix with its own transpose.
        np.matmul(rows.mT, rows, out=blocks[part])
    return blocks


@cache
def _mass_tensor(rule: Rule, order: int) -> Array:
    """w_q φ_i φ_j at each point, (q, b · b)."""
    values = rule.table(order)[0]
    products = np.einsum("q,qi,qj->qij", rule.weights, values, values)
    return products.reshape(len(values), -1)


@cache
def _stiffness_tensor(dimension: int, order: int) -> Array:
    """∫ ∂_a φ_i ∂_b φ_j on the reference simplex, (p · p, b · b)."""
    rule = quadrature(dimension, 2 * order - 2)
    slopes = rule.table(order)[1:]
    weighted = slopes * rule.weights[:, None]
    return (weighted.mT[:, None] @ slopes).reshape(dimension**2, -1)


@cache
def _first_order_tensor(rule: Rule, order: int) -> Array:
    """All products of the basis and its derivatives, ((1 + p)² · q, b · b)."""
    table = rule.table(order)
    return np.einsum("sqi,tqj->stqij", table, table).reshape(-1, table.shape[2] ** 2)
