"""Symmetric forms: dense matrices on the cells, and their sparse sum.

Cell matrices are products of coefficients with tables of the basis, for a whole batch of cells at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger

from femprior.arrays import Array
from femprior.fem.element import Rule, quadrature
from femprior.fem.samples import Samples, batches
from femprior.fem.space import Space

SMALL_TABLE = 2**19  # entries up to which a table of all products of two basis functions is kept


@dataclass(frozen=True)
class Form:
    """A symmetric matrix on a space: the sum of the cells' `blocks` (cells, b, b).

    With `factors` (cells,), every cell has a multiple of the one block (b, b).
    """

    space: Space
    blocks: Array
    factors: Array | None = None

    def __matmul__(self, x: Array) -> Array:
        nodal = self.space.gather(x)
        if self.factors is None:
            return self.space.scatter((self.blocks @ nodal.T[:, :, None])[:, :, 0].T)
        loads = self.blocks @ nodal
        loads *= self.factors
        return self.space.scatter(loads)

    def root(self) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """Products with R and with Rᵀ, where this positive definite form is RᵀR and R acts cell by cell."""
        space, lower = self.space, np.linalg.cholesky(self.blocks)
        if self.factors is None:
            return (
                lambda x: (space.gather(x).T[:, None] @ lower).ravel(),
                lambda y: space.scatter((lower @ y.reshape(len(lower), -1, 1))[:, :, 0].T),
            )
        roots = np.sqrt(self.factors)
        return (
            lambda x: (lower.T @ space.gather(x) * roots).ravel(),
            lambda y: space.scatter(lower @ (y.reshape(len(lower), -1) * roots)),
        )

    def dense_blocks(self) -> Array:
        """The blocks (cells, b, b), written out."""
        return self.blocks if self.factors is None else self.factors[:, None, None] * self.blocks

    def add_to(self, blocks: Array, multiples: Array) -> None:
        """Add a multiple (cells,) of each cell's block to other blocks, in place."""
        if self.factors is None:
            blocks += multiples[:, None, None] * self.blocks
        else:  # a rank-one update needs no temporary array
            flat = blocks.reshape(len(blocks), -1).T
            dger(1.0, self.blocks.ravel(), multiples * self.factors, a=flat, overwrite_a=True)

    def matrix(self) -> sparse.csr_array:
        return summed(self.dense_blocks(), self.space.unknowns, self.space.size)

    def dense(self) -> Array:
        return summed_densely(self.dense_blocks(), self.space.unknowns.T, self.space.size)

    def lowered(self, lower: Space) -> "Form":
        """The same form on a space of no higher order."""
        if lower is self.space:
            return self
        values = lower.element.values(self.space.element.nodes)
        blocks = self.blocks.reshape(*self.blocks.shape[:-2], -1) @ np.kron(values, values)
        return Form(lower, blocks.reshape(*blocks.shape[:-1], lower.element.size, -1), self.factors)


def summed_densely(blocks: Array, unknowns: Array, size: int) -> Array:
    """The dense sum of blocks (cells, b, b) on `unknowns` (cells, b), without those numbered `size`."""
    width = size + 1
    places = (unknowns[:, :, None] * width + unknowns[:, None]).ravel()
    return np.bincount(places, blocks.ravel(), width**2).reshape(width, width)[:-1, :-1]


def summed(blocks: Array, unknowns: Array, size: int) -> sparse.csr_array:
    """The sparse sum of blocks (cells, b, b) on `unknowns` (b, cells), without those numbered `size`.

    The blocks' rows already are a sparse matrix; one sparse product adds them up, without any sorting.
    """
    cells, b, _ = blocks.shape
    own = np.ascontiguousarray(unknowns.T, dtype=np.int32)
    starts = np.arange(cells * b + 1, dtype=np.int32)
    rows = sparse.csr_array(
        (blocks.ravel(), own.repeat(b, axis=0).ravel(), starts * b), (cells * b, size + 1)
    )
    total = sparse.csc_array((np.ones(cells * b), own.ravel(), starts), (size + 1, cells * b)).tocsr() @ rows
    end = total.indptr[size]
    data, columns = total.data[:end], total.indices[:end]
    held = np.flatnonzero(columns == size)
    data[held], columns[held] = 0, 0
    matrix = sparse.csr_array((data, columns, total.indptr[:-1]), (size, size))
    matrix.eliminate_zeros()
    return matrix


@cache
def _products(rule: Rule, order: int) -> Array:
    """w_q φ_i φ_j at each point, (q, b · b)."""
    values = rule.table(order)[0]
    return np.einsum("q,qi,qj->qij", rule.weights, values, values).reshape(len(values), -1)


@cache
def _slope_products(dimension: int, order: int) -> Array:
    """∫ ∂_a φ_i ∂_b φ_j on the reference simplex, (p · p, b · b)."""
    rule = quadrature(dimension, 2 * order - 2)
    slopes = rule.table(order)[1:]
    return ((slopes * rule.weights[:, None]).swapaxes(1, 2)[:, None] @ slopes).reshape(dimension**2, -1)


def weighted_mass(samples: Samples, order: int, coefficient: Array) -> Array:
    """∫ c φ_i φ_j (cells, b, b), for c (q, cells) at the samples."""
    values = samples.basis(order)[0]
    q, _, b = values.shape
    if not coefficient.any():
        return np.zeros((coefficient.shape[1], b, b))
    if samples.pieces is None and q * b * b <= SMALL_TABLE:
        return ((coefficient * samples.volume).T @ _products(samples.rule, order)).reshape(-1, b, b)
    values = values.swapaxes(0, 1)
    return (values.swapaxes(1, 2) * (coefficient * samples.weights).T[:, None]) @ values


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
        return (tensor.reshape(-1, c).T @ _mixed_products(samples.rule, order)).reshape(c, b, b)
    scaled = operators * np.sqrt(samples.weights)
    rows = (scaled.transpose(3, 2, 0, 1) @ basis.transpose(2, 1, 0, 3)).reshape(c, q * r, b)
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
    for samples in batches(mesh, rule or quadrature(mesh.dimension, 2 * space.order + 2)):
        blocks[samples.cells] = weighted_mass(samples, space.order, np.ones(samples.theta.shape[1:]))
    return Form(space, blocks)
