"""Cell matrices: products of coefficients with tables of the basis, for a whole batch of cells at once."""

from functools import cache

import numpy as np

from femprior.arrays import Array
from femprior.fem.element import Rule, quadrature
from femprior.fem.form import Form
from femprior.fem.samples import Samples, batches
from femprior.fem.space import Space

SMALL_TABLE = (
    2**19
)  # entries up to which a table of all products of two basis functions is kept


@cache
def _products(rule: Rule, order: int) -> Array:
    """w_q φ_i φ_j at each point, (q, b · b)."""
    values = rule.table(order)[0]
    return np.einsum("q,qi,qj->qij", rule.weights, values, values).reshape(
        len(values), -1
    )


@cache
def _slope_products(dimension: int, order: int) -> Array:
    """∫ ∂_a φ_i ∂_b φ_j on the reference simplex, (p · p, b · b)."""
    rule = quadrature(dimension, 2 * order - 2)
    slopes = rule.table(order)[1:]
    return ((slopes * rule.weights[:, None]).swapaxes(1, 2)[:, None] @ slopes).reshape(
        dimension**2, -1
    )


def weighted_mass(samples: Samples, order: int, coefficient: Array) -> Array:
    """∫ c φ_i φ_j (cells, b, b), for c (q, cells) at the samples."""
    values = samples.basis(order)[0]
    q, _, b = values.shape
    if not coefficient.any():
        return np.zeros((coefficient.shape[1], b, b))
    if samples.pieces is None and q * b * b <= SMALL_TABLE:
        return (
            (coefficient * samples.volume).T @ _products(samples.rule, order)
        ).reshape(-1, b, b)
    values, weights = (
        values.swapaxes(0, 1),
        np.ascontiguousarray((coefficient * samples.weights).T),
    )
    if (
        weights.min() >= 0
    ):  # NumPy halves the work in the product of a matrix with its own transpose
        values = values * np.sqrt(weights)[:, :, None]
        return values.swapaxes(1, 2) @ values
    return (values.swapaxes(1, 2) * weights[:, None]) @ values


def constant_stiffness(order: int, tensor: Array) -> Array:
    """∫ Σ T_ab ∂_a φ_i ∂_b φ_j dξ (cells, b, b) on the reference simplex, for constant T (p, p, cells)."""
    table = _slope_products(len(tensor), order)
    b = round(table.shape[1] ** 0.5)
    return (tensor.reshape(len(table), -1).T @ table).reshape(-1, b, b)


def squares(samples: Samples, order: int, operators: Array) -> Array:
    """Σ_r ∫ L_r φ_i L_r φ_j (cells, b, b) for L_r = a_0 + Σ a_s ∂/∂ξ_s, with a (r, 1 + p, q, cells)."""
    basis = samples.basis(order)
    r, s, q, c = operators.shape
    b = basis.shape[-1]
    if samples.pieces is None and s * s * q * b * b <= SMALL_TABLE:
        tensor = np.einsum("rsqc,rtqc->stqc", operators * samples.weights, operators)
        return (tensor.reshape(-1, c).T @ _mixed_products(samples.rule, order)).reshape(
            c, b, b
        )
    scaled = operators * np.sqrt(samples.weights)
    rows = (scaled.transpose(3, 2, 0, 1) @ basis.transpose(2, 1, 0, 3)).reshape(
        c, q * r, b
    )
    return rows.swapaxes(1, 2) @ rows


@cache
def _mixed_products(rule: Rule, order: int) -> Array:
    """All products of basis functions and their derivatives at each point, ((1 + p)² · q, b · b)."""
    table = rule.table(order)
    return np.einsum("sqi,tqj->stqij", table, table).reshape(-1, table.shape[2] ** 2)


def mass(space: Space, rule: Rule | None = None) -> Form:
    """∫ φ_i φ_j; on curved cells by this rule."""
    mesh, element = space.mesh, space.element
    if not mesh.curved.any():
        return Form(space, element.modes.T @ element.modes, mesh.affine[1])
    blocks = np.empty((mesh.size, element.size, element.size))
    for samples in batches(
        mesh, rule or quadrature(mesh.dimension, 2 * space.order + 2)
    ):
        blocks[samples.cells] = weighted_mass(
            samples, space.order, np.ones(samples.theta.shape[1:])
        )
    return Form(space, blocks)
