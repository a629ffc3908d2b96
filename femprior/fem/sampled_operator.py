"""A linear differential operator, applied to k functions of one space at the sample points of its cells."""

from types import SimpleNamespace

import numpy as np

from femprior.arrays import Array
from femprior.fem.factor import Factor
from femprior.fem.space import Space

RIDGE = 1e-14  # added to the diagonal, relatively: it outweighs rounding where the operator has a kernel
INNER_RIDGE = 1e-9  # the same for the columns inside a cell, before they are squared
BATCH = 2**16  # entries worked on at a time: they stay in the memory cache


class SampledOperator:
    """The map from unknowns x (size, k) to values z (cells, q, r, k), with r rows at each of q points.

    `coefficients` (r, s, q, cells) combine the s parts of the basis `table` (s, q, b) or (s, q, cells, b),
    such as a value and its derivatives. The unknowns inside each cell are changed so that their columns are
    orthonormal, and orthogonal to the rest; `original` changes them back. Otherwise a thin cell or a point
    of great weight would drown the other rows in rounding, once the operator is squared.
    """

    def __init__(self, space: Space, coefficients: Array, table: Array) -> None:
        self.space, self.outer = space, space.element.size - space.element.interior_dofs
        (r, _, q, cells), b = coefficients.shape, table.shape[-1]
        table = (
            table.swapaxes(0, 1)[None]
            if table.ndim == 3
            else table.transpose(2, 1, 0, 3)
        )
        self.local = np.empty((cells, q, r, b))
        self.flat = self.local.reshape(cells, -1, b)  # the same memory
        self.inside, self.ridge = (
            np.empty((cells, b - self.outer, b)),
            np.empty((cells, b, b)),
        )
        step = BATCH // (q * r * b) + 1
        for part in (slice(start, start + step) for start in range(0, cells, step)):
            own = np.ascontiguousarray(coefficients[..., part].transpose(3, 2, 0, 1))
            np.matmul(
                own, table[part] if len(table) > 1 else table, out=self.local[part]
            )
            self.inside[part], self.ridge[part] = _orthonormalise(
                self.flat[part], self.outer
            )

    def original(self, x: Array) -> Array:
        """The space's own unknowns for x."""
        inside = (self.inside @ self._gather(x)).reshape(-1, x.shape[1])
        return np.concatenate([x[: len(x) - len(inside)], inside])

    def _gather(self, x: Array) -> Array:
        return np.concatenate([x, np.zeros((1, x.shape[1]))]).take(
            self.space.unknowns.T, axis=0
        )

    def __matmul__(self, x: Array) -> Array:
        return (self.flat @ self._gather(x)).reshape(*self.local.shape[:3], -1)

    def adjoint(self, z: Array) -> Array:
        """The transposed map."""
        loads = self.flat.swapaxes(1, 2) @ z.reshape(*self.flat.shape[:2], -1)
        return np.array([self.space.scatter(load) for load in loads.T]).T

    def gram(self, weights: Array | None = None) -> Array:
        """The cell matrices (cells, b, b) of Σ w |z|² for one function, with weights w (cells, q)."""
        if weights is None:
            return self.flat.swapaxes(1, 2) @ self.flat + self.ridge
        flat = (self.local * np.sqrt(weights)[:, :, None, None]).reshape(
            self.flat.shape
        )
        return (
            flat.swapaxes(1, 2) @ flat + weights.min(axis=1)[:, None, None] * self.ridge
        )

    def least_squares(self, load: Array, weights: Array | None = None) -> Array:
        """The x that minimises Σ w |z|² − 2 load·x, with one factorisation for all k functions."""
        factor = Factor(self.space, _with_ridge(self.gram(weights)))
        return np.array([factor(column) for column in np.ascontiguousarray(load.T)]).T

    def coupled(self, weights: Array, factors: Array, vectors: Array) -> Factor:
        """The factors of Σ w |z|² + f (v·z)², for x.ravel(). The v are shaped like z; all f have one sign."""
        cells, q, _, b = self.local.shape
        k, space = vectors.shape[-1], self.space
        scaled = vectors * np.sqrt(np.abs(factors))[:, :, None, None]
        along = (self.local.swapaxes(2, 3) @ scaled).reshape(cells, q, b * k)
        blocks = (
            along.swapaxes(1, 2) @ along
        )  # NumPy sees the symmetry, and does half the work
        blocks *= np.sign(factors.sum())
        gram = self.gram(weights)
        for j in range(k):
            blocks[:, j::k, j::k] += gram
        unknowns = (space.unknowns[:, None] * k + np.arange(k)[:, None]).reshape(
            b * k, cells
        )
        element = SimpleNamespace(
            size=b * k, interior_dofs=space.element.interior_dofs * k
        )
        copies = SimpleNamespace(
            mesh=space.mesh, element=element, size=space.size * k, unknowns=unknowns
        )
        return Factor(copies, _with_ridge(blocks))  # type: ignore[arg-type]


def _orthonormalise(flat: Array, outer: int) -> tuple[Array, Array]:
    """Change the columns (cells, rows, b) in place; return the map to the old inner unknowns, and a ridge."""
    inner = flat[:, :, outer:]
    sizes = np.sqrt(np.einsum("crb,crb->cb", inner, inner))
    sizes = np.where(sizes > 0, INNER_RIDGE * sizes, 1)[:, :, None]
    steps = np.arange(inner.shape[2])
    packed = np.linalg.qr(
        np.concatenate([inner, sizes * (steps[:, None] == steps)], axis=1), mode="raw"
    )[0]
    inverse = np.linalg.inv(
        packed.mT[:, : len(steps)] * (steps[:, None] <= steps)
    )  # of QR's triangle
    inner[:] = inner @ inverse
    overlap = inner.swapaxes(1, 2) @ flat[:, :, :outer]
    flat[:, :, :outer] -= inner @ overlap
    inside = np.concatenate([-inverse @ overlap, inverse], axis=2)
    ridge = sizes * inside
    return inside, ridge.swapaxes(1, 2) @ ridge


def _with_ridge(blocks: Array) -> Array:
    diagonal = np.einsum("cii->ci", blocks)
    diagonal *= 1 + RIDGE
    diagonal[diagonal == 0] = 1  # the operator is zero on this cell
    return blocks
