"""A linear differential operator, applied to k functions of one space at the sample points of its cells."""

from types import SimpleNamespace

import numpy as np

from femprior.arrays import Array
from femprior.fem.factor import Factor
from femprior.fem.space import Space

RIDGE = 1e-14  # added to the diagonal, relatively: it outweighs rounding where the operator has a kernel


class Rows:
    """The map from unknowns x (size, k) to values z (cells, q, r, k), with r rows at each of q points.

    `coefficients` (r, s, q, cells) combine the s parts of the basis `table` (s, q, b) or (s, q, cells, b),
    such as a value and its derivatives.
    """

    def __init__(self, space: Space, coefficients: Array, table: Array) -> None:
        self.space = space
        table = table.swapaxes(0, 1) if table.ndim == 3 else table.transpose(2, 1, 0, 3)
        self.local = np.ascontiguousarray(coefficients.transpose(3, 2, 0, 1)) @ table  # (cells, q, r, b)
        self.flat = self.local.reshape(len(self.local), -1, table.shape[-1])

    def __matmul__(self, x: Array) -> Array:
        own = np.vstack([x, np.zeros(x.shape[1])]).take(self.space.unknowns.T, axis=0)
        return (self.flat @ own).reshape(*self.local.shape[:3], -1)

    def adjoint(self, z: Array) -> Array:
        """The transposed map."""
        loads = self.flat.swapaxes(1, 2) @ z.reshape(*self.flat.shape[:2], -1)
        return np.stack([self.space.scatter(load) for load in loads.T], axis=1)

    def gram(self, weights: Array | None = None) -> Array:
        """The cell matrices (cells, b, b) of Σ w |z|² for one function, with weights w (cells, q)."""
        flat = self.flat
        if weights is not None:
            flat = (self.local * np.sqrt(weights)[:, :, None, None]).reshape(flat.shape)
        return flat.swapaxes(1, 2) @ flat

    def least_squares(self, load: Array, weights: Array | None = None) -> Array:
        """The x that minimises Σ w |z|² − 2 load·x, with one factorisation for all k functions."""
        factor = Factor(self.space, _with_ridge(self.gram(weights)))
        return np.stack([factor(column) for column in np.ascontiguousarray(load.T)], axis=1)

    def coupled(self, weights: Array, factors: Array, vectors: Array) -> Factor:
        """The factors of Σ w |z|² + f (v·z)², for x.ravel(). The vectors v have the shape of z."""
        cells, q, _, b = self.local.shape
        k, space = vectors.shape[-1], self.space
        along = (self.local.swapaxes(2, 3) @ vectors).reshape(cells, q, b * k)
        blocks = (along.swapaxes(1, 2) * factors[:, None]) @ along
        gram = _with_ridge(self.gram(weights))
        for j in range(k):
            blocks[:, j::k, j::k] += gram
        unknowns = (space.unknowns[:, None] * k + np.arange(k)[:, None]).reshape(b * k, cells)
        element = SimpleNamespace(size=b * k, interior_dofs=space.element.interior_dofs * k)
        copies = SimpleNamespace(mesh=space.mesh, element=element, size=space.size * k, unknowns=unknowns)
        return Factor(copies, _with_ridge(blocks))  # type: ignore[arg-type]


def _with_ridge(blocks: Array) -> Array:
    diagonal = np.einsum("cii->ci", blocks)
    diagonal *= 1 + RIDGE
    diagonal[diagonal == 0] = 1  # the operator is zero on this cell
    return blocks
