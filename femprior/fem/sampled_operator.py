"""A linear differential operator at sample points, for least squares and cone programs.

Its normal equations are assembled cell by cell, like a stiffness matrix.
"""

import numpy as np

from femprior.arrays import Array, strips
from femprior.fem.factor import Factor
from femprior.fem.space import Space

# Tikhonov regularisation, which outweighs rounding where the operator has a kernel.
# The first is relative to the diagonal of the normal equations. The second is relative
# to the columns of a cell's interior unknowns, before they are squared.
RIDGE = 1e-14
INTERIOR_RIDGE = 1e-9


class SampledOperator:
    """The map from the unknowns x (size, k) of k functions to z (cells, q, r, k).

    The operator has r components, and each cell q points. This is a `LinearMap` of
    `numerics.cone`, where its methods are specified.

    The unknowns inside each cell are changed so that their columns are orthonormal,
    and orthogonal to the rest; `original` changes them back. Otherwise, in the normal
    equations, rounding from a thin cell or a heavy point would swamp the other rows.

    Parameters
    ----------
    space : Space
    coefficients : (r, s, q, cells) array
        How each component combines the s parts of the table.
    table : (s, q, b) or (s, q, cells, b) array
        Parts of the basis functions, such as their values and derivatives.
    """

    def __init__(self, space: Space, coefficients: Array, table: Array) -> None:
        r, _, q, cells = coefficients.shape
        b = table.shape[-1]
        inner = space.element.interior_dofs
        self.space = space
        self.shape = cells, q, r
        # Two views of the cells' matrices: by point, and with all rows in one axis.
        self.local = np.empty((cells, q, r, b))
        self.flat = self.local.reshape(cells, -1, b)
        self.to_interior = np.empty((cells, inner, b))
        self.ridge = np.empty((cells, b, b))

        table = table[:, :, None] if table.ndim == 3 else table
        table = np.broadcast_to(table.transpose(2, 1, 0, 3), (cells, q, len(table), b))
        for part in strips(cells, q * r * b):
            own = np.ascontiguousarray(coefficients[..., part].transpose(3, 2, 0, 1))
            np.matmul(own, table[part], out=self.local[part])
            self.to_interior[part], self.ridge[part] = _orthonormalise(
                self.flat[part], b - inner
            )

    def original(self, x: Array) -> Array:
        """The space's own unknowns for x."""
        interior = (self.to_interior @ self._gather(x)).reshape(-1, x.shape[1])
        return np.concatenate([x[: self.space.skeleton_size], interior])

    def _gather(self, x: Array) -> Array:
        padded = np.concatenate([x, np.zeros((1, x.shape[1]))])
        return padded.take(self.space.unknowns.T, axis=0)

    def __matmul__(self, x: Array) -> Array:
        return (self.flat @ self._gather(x)).reshape(*self.shape, -1)

    def adjoint(self, z: Array) -> Array:
        loads = self.flat.mT @ z.reshape(*self.flat.shape[:2], -1)
        return np.array([self.space.scatter(load) for load in loads.T]).T

    def gram(self, weights: Array | None = None) -> Array:
        """The cell matrices (cells, b, b) of Σ w |z|², for k = 1 and w (cells, q)."""
        if weights is None:
            return self.flat.mT @ self.flat + self.ridge
        scaled = self.local * np.sqrt(weights)[:, :, None, None]
        scaled = scaled.reshape(self.flat.shape)
        return scaled.mT @ scaled + weights.min(axis=1)[:, None, None] * self.ridge

    def least_squares(self, load: Array, weights: Array | None = None) -> Array:
        # The k functions are not coupled, so one factorisation serves them all.
        factor = Factor(self.space, _with_ridge(self.gram(weights)))
        return np.array([factor(column) for column in np.ascontiguousarray(load.T)]).T

    def factorised(self, weights: Array, factors: Array, vectors: Array) -> Factor:
        cells, q, _, k = vectors.shape
        scaled = vectors * np.sqrt(np.abs(factors))[:, :, None, None]
        along = (self.local.mT @ scaled).reshape(cells, q, -1)
        # NumPy halves the work in the product of a matrix with its own transpose.
        blocks = along.mT @ along
        blocks *= np.sign(factors.sum())
        gram = self.gram(weights)
        for j in range(k):
            blocks[:, j::k, j::k] += gram
        return Factor(self.space, _with_ridge(blocks), components=k)


def _orthonormalise(flat: Array, outer: int) -> tuple[Array, Array]:
    """Orthonormalise the columns after the first `outer` of (cells, rows, b), in place.

    Returns the map from a cell's new unknowns to its old interior ones, and the cell
    matrices of the regularisation.
    """
    inner = flat[:, :, outer:]
    count = inner.shape[2]
    norms = np.sqrt(np.einsum("crb,crb->cb", inner, inner))
    damping = np.where(norms > 0, INTERIOR_RIDGE * norms, 1)[:, :, None]
    damped = np.concatenate([inner, damping * np.eye(count)], axis=1)
    inverse_R = np.linalg.inv(np.linalg.qr(damped, mode="r"))
    inner[:] = inner @ inverse_R

    # One step of block Gram-Schmidt makes the other columns orthogonal to these.
    overlap = inner.mT @ flat[:, :, :outer]
    flat[:, :, :outer] -= inner @ overlap
    to_interior = np.concatenate([-inverse_R @ overlap, inverse_R], axis=2)
    penalty = damping * to_interior
    return to_interior, penalty.mT @ penalty


def _with_ridge(blocks: Array) -> Array:
    """The cell matrices, regularised in place."""
    diagonal = np.einsum("cii->ci", blocks)
    diagonal *= 1 + RIDGE
    # Where the operator vanishes on a cell, any positive pivot will do.
    diagonal[diagonal == 0] = 1
    return blocks
