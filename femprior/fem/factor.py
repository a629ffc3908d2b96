"""Direct solution of symmetric positive definite systems."""

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrs

from femprior.arrays import Array
from femprior.fem.space import Space
from femprior.numerics.matrices import Indefinite, summed, summed_densely, superlu
from femprior.numerics.multifrontal import Blocks, MultifrontalCholesky

# Dense fronts overtake SuperLU from so many unknowns on a cell's boundary, and so many times those in all.
WIDE_CELL, LARGE_SYSTEM = 6, 30_000
TINY_SYSTEM = 150  # unknowns, up to which one dense matrix is quickest


class Factor:
    """Solves with the sum of blocks (cells, b, b) on a space.

    The unknowns inside each cell are eliminated first, in dense batches, and then the rest is factored.
    With `check`, a matrix that is not positive definite raises `Indefinite`.
    """

    def __init__(self, space: Space, blocks: Array, *, check: bool = False) -> None:
        cells, inner = space.mesh.size, space.element.interior_dofs
        outer = space.element.size - inner
        self.shared = space.size - cells * inner
        self.unknowns = np.minimum(space.unknowns[:outer].T, self.shared)
        interior, coupling = blocks[:, outer:, outer:], blocks[:, outer:, :outer]

        def schur(cells: Array | slice) -> Array:
            own = blocks[cells, :outer, :outer]
            return (
                own - coupling[cells].swapaxes(1, 2) @ self.extension[cells]
                if inner
                else own
            )

        try:
            if check:
                np.linalg.cholesky(interior)
            self.inverse = np.linalg.inv(interior)
            self.extension = self.inverse @ coupling
            self.lu = self._factored(space, schur, check) if self.shared else None
        except (np.linalg.LinAlgError, RuntimeError) as error:
            raise Indefinite from error

    def _factored(
        self, space: Space, schur: Blocks, check: bool
    ) -> "_Dense | MultifrontalCholesky | sparse.linalg.SuperLU":
        outer, every = self.unknowns.shape[1], slice(None)
        try:
            if self.shared <= TINY_SYSTEM:
                return _Dense(summed_densely(schur(every), self.unknowns, self.shared))
            if (
                space.mesh.dimension > 1
                and outer >= WIDE_CELL
                and outer * self.shared >= LARGE_SYSTEM
            ):
                return MultifrontalCholesky(
                    space.mesh, schur, self.unknowns, self.shared
                )
        except (
            np.linalg.LinAlgError
        ):  # SuperLU can go on past a pivot that rounding has made negative
            if check:
                raise
        lu = superlu(summed(schur(every), self.unknowns.T, self.shared))
        if check and not (lu.U.diagonal() > 0).all():
            raise Indefinite
        return lu

    def __call__(self, load: Array) -> Array:
        inside = load[self.shared :].reshape(len(self.inverse), 1, -1)
        x = np.zeros(self.shared + 1)
        if self.lu:
            passed = np.bincount(
                self.unknowns.ravel(), (inside @ self.extension).ravel(), len(x)
            )
            x[:-1] = self.lu.solve(load[: self.shared] - passed[:-1])
        own = (inside @ self.inverse).ravel() - (
            self.extension @ x.take(self.unknowns)[:, :, None]
        ).ravel()
        return np.concatenate([x[:-1], own])


class _Dense:
    def __init__(self, matrix: Array) -> None:
        self.upper = np.linalg.cholesky(matrix).T

    def solve(self, load: Array) -> Array:
        return dpotrs(self.upper, load)[0]
