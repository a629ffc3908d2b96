"""Assembled symmetric forms: dense matrices on the cells, and their sum."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger

from femprior.arrays import Array, strips
from femprior.fem.space import Space
from femprior.numerics.matrices import MatVec, summed, summed_densely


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

    def root(self) -> tuple[MatVec, MatVec]:
        """The products with R and with Rᵀ, where this positive definite form is RᵀR.

        R is rectangular: it stacks the Cholesky factors of the cells' blocks.
        """
        gather = self.space.gather
        scatter = self.space.scatter
        lower = np.linalg.cholesky(self.blocks)
        if self.factors is None:
            return (
                lambda x: (gather(x).T[:, None] @ lower).ravel(),
                lambda y: scatter((lower @ y.reshape(len(lower), -1, 1))[:, :, 0].T),
            )
        roots = np.sqrt(self.factors)
        return (
            lambda x: (lower.T @ gather(x) * roots).ravel(),
            lambda y: scatter(lower @ (y.reshape(len(lower), -1) * roots)),
        )

    def dense_blocks(self) -> Array:
        """The blocks (cells, b, b), written out."""
        if self.factors is None:
            return self.blocks
        return self.factors[:, None, None] * self.blocks

    def add_to(self, blocks: Array, multiples: Array) -> None:
        """Add a multiple (cells,) of each cell's block to other blocks, in place."""
        if self.factors is not None:  # a rank-one update, in one pass
            columns = blocks.reshape(len(blocks), -1).T
            dger(
                1,
                self.blocks.ravel(),
                multiples * self.factors,
                a=columns,
                overwrite_a=1,
            )
            return
        for part in strips(len(blocks), blocks[0].size):
            blocks[part] += multiples[part, None, None] * self.blocks[part]

    def matrix(self) -> sparse.csr_array:
        return summed(self.dense_blocks(), self.space.unknowns.T, self.space.size)

    def lower_triangle(self) -> sparse.csr_array:
        """The lower triangle of the `matrix`, in half the time and memory."""
        blocks = self.dense_blocks()
        space = self.space
        diagonal = space.scatter(np.einsum("cii->ic", blocks))
        total = sparse.diags_array(np.append(diagonal, 0), format="csr")
        cells, b, _ = blocks.shape
        i, j = np.tril_indices(b, -1)
        # Adding the cells in a few parts needs less memory.
        step = cells // space.mesh.dimension + 1
        for start in range(0, cells, step):
            part = slice(start, start + step)
            values = blocks[part].reshape(-1, b * b).take(i * b + j, axis=1)
            unknowns = np.ascontiguousarray(space.unknowns[:, part].T, dtype=np.int32)
            first = unknowns.take(i, axis=1).ravel()
            second = unknowns.take(j, axis=1).ravel()
            places = np.maximum(first, second), np.minimum(first, second, out=second)
            entries = sparse.coo_array((values.ravel(), places), total.shape)
            # SciPy then does not sort the entries. The sum merges repeated ones.
            entries.has_canonical_format = True
            total = total + entries.tocsr()
        # All entries of the unknowns that are held at zero lie in the last row.
        size = space.size
        total.resize(size, size + 1)
        return sparse.csr_array((total.data, total.indices, total.indptr), (size, size))

    def dense(self) -> Array:
        space = self.space
        return summed_densely(self.dense_blocks(), space.unknowns.T, space.size)

    def restricted(self, subspace: Space) -> "Form":
        """The Galerkin restriction to a space of no higher order on the same mesh."""
        if subspace is self.space:
            return self
        embed = subspace.element.values(self.space.element.nodes)
        cells = self.blocks.shape[:-2]
        flat = self.blocks.reshape(*cells, -1) @ np.kron(embed, embed)
        blocks = flat.reshape(*cells, subspace.element.size, -1)
        return Form(subspace, blocks, self.factors)
