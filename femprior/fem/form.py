"""Symmetric forms: dense matrices on the cells, and their sum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger

from femprior.arrays import Array
from femprior.fem.space import Space
from femprior.numerics.matrices import summed, summed_densely

STRIP = 2**15  # nodal values multiplied at a time: they stay in the memory cache


@dataclass(frozen=True)
class Form:
    """A symmetric matrix on a space: the sum of the cells' `blocks` (cells, b, b).

    With `factors` (cells,), every cell has a multiple of the one block (b, b).
    """

    space: Space
    blocks: Array
    factors: Array | None = None

    def __matmul__(self, x: Array) -> Array:
        padded, total = np.append(x, 0.0), np.zeros(len(x) + 1)
        b, cells = self.space.unknowns.shape
        for first in range(0, cells, STRIP // b):
            part = slice(first, first + STRIP // b)
            own = np.ascontiguousarray(self.space.unknowns[:, part])
            if self.factors is None:
                loads = (self.blocks[part] @ padded.take(own).T[:, :, None])[:, :, 0].T
            else:
                loads = self.blocks @ padded.take(own) * self.factors[part]
            np.add.at(total, own.ravel(), loads.ravel())
        return total[:-1]

    def root(self) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """Products with R and with Rᵀ, where this positive definite form is RᵀR and R acts cell by cell."""
        space, lower = self.space, np.linalg.cholesky(self.blocks)
        if self.factors is None:
            return (
                lambda x: (space.gather(x).T[:, None] @ lower).ravel(),
                lambda y: space.scatter(
                    (lower @ y.reshape(len(lower), -1, 1))[:, :, 0].T
                ),
            )
        roots = np.sqrt(self.factors)
        return (
            lambda x: (lower.T @ space.gather(x) * roots).ravel(),
            lambda y: space.scatter(lower @ (y.reshape(len(lower), -1) * roots)),
        )

    def dense_blocks(self) -> Array:
        """The blocks (cells, b, b), written out."""
        return (
            self.blocks
            if self.factors is None
            else self.factors[:, None, None] * self.blocks
        )

    def add_to(self, blocks: Array, multiples: Array) -> None:
        """Add a multiple (cells,) of each cell's block to other blocks, in place."""
        if self.factors is None:
            blocks += multiples[:, None, None] * self.blocks
        else:  # a rank-one update needs no temporary array
            flat = blocks.reshape(len(blocks), -1).T
            dger(
                1.0,
                self.blocks.ravel(),
                multiples * self.factors,
                a=flat,
                overwrite_a=True,
            )

    def matrix(self) -> sparse.csr_array:
        return summed(self.dense_blocks(), self.space.unknowns, self.space.size)

    def dense(self) -> Array:
        return summed_densely(
            self.dense_blocks(), self.space.unknowns.T, self.space.size
        )

    def lowered(self, lower: Space) -> "Form":
        """The same form on a space of no higher order."""
        if lower is self.space:
            return self
        values = lower.element.values(self.space.element.nodes)
        blocks = self.blocks.reshape(*self.blocks.shape[:-2], -1) @ np.kron(
            values, values
        )
        return Form(
            lower,
            blocks.reshape(*blocks.shape[:-1], lower.element.size, -1),
            self.factors,
        )
