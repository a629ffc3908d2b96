"""Direct solution of symmetric positive definite systems, with static condensation."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.space import Space
from femprior.numerics.matrices import (
    Indefinite,
    MatVec,
    dense_cholesky,
    expecting_definite,
    summed,
    summed_densely,
    superlu,
)
from femprior.numerics.multifrontal import BlockSource, MultifrontalCholesky

# Up to so many unknowns, one dense matrix is quickest.
DENSE_SYSTEM = 150
# The multifrontal method overtakes SuperLU once a cell's boundary has so many unknowns,
# and their number times that of all unknowns is so large.
MULTIFRONTAL_CELL = 6
MULTIFRONTAL_SYSTEM = 30_000


class Factor:
    """The factors of a sum of cell matrices. Call it with a load to solve.

    Static condensation eliminates the unknowns inside each cell, in dense batches.
    What remains is the Schur complement on the skeleton, the unknowns that cells share.

    Parameters
    ----------
    space : Space
    blocks : (cells, b · components, b · components) array
    check : bool
        Whether to make sure that the matrix is positive definite.
    components : int
        The number of coupled functions. Their unknowns are interleaved.

    Raises
    ------
    Indefinite
        If the matrix is singular or, with `check`, not positive definite.
    """

    def __init__(
        self, space: Space, blocks: Array, *, check: bool = False, components: int = 1
    ) -> None:
        inner = components * space.element.interior_dofs
        outer = components * space.element.size - inner
        self.skeleton_size = components * space.skeleton_size
        unknowns = space.unknowns[: outer // components].T
        if components > 1:
            interleaved = unknowns[:, :, None] * components + np.arange(components)
            unknowns = interleaved.reshape(len(unknowns), outer)
        self.unknowns = np.minimum(unknowns, self.skeleton_size)
        interior = blocks[:, outer:, outer:]
        coupling = blocks[:, outer:, :outer]

        def schur(cells: Array | slice) -> Array:
            own = blocks[cells, :outer, :outer]
            if not inner:
                return own
            return own - coupling[cells].swapaxes(1, 2) @ self.extension[cells]

        with expecting_definite():
            if check:
                np.linalg.cholesky(interior)
            self.interior_inverse = np.linalg.inv(interior)
            self.extension = self.interior_inverse @ coupling
            if self.skeleton_size:
                self.solve_skeleton = self._skeleton_solver(space.mesh, schur, check)

    def _skeleton_solver(self, mesh: Mesh, schur: BlockSource, check: bool) -> MatVec:
        unknowns = self.unknowns
        size = self.skeleton_size
        outer = unknowns.shape[1]
        large = outer >= MULTIFRONTAL_CELL and outer * size >= MULTIFRONTAL_SYSTEM
        try:
            if size <= DENSE_SYSTEM:
                matrix = summed_densely(schur(slice(None)), unknowns, size)
                return dense_cholesky(matrix)
            if large and mesh.dimension > 1:
                graph = mesh.corners().sum(axis=2), mesh.topology.neighbours()
                return MultifrontalCholesky(*graph, schur, unknowns, size).solve
        except np.linalg.LinAlgError:
            # SuperLU can go on past a pivot that rounding has made negative.
            if check:
                raise
        lu = superlu(summed(schur(slice(None)), unknowns, size))
        # The pivots show the inertia only if rows and columns were permuted alike.
        symmetric = np.array_equal(lu.perm_r, lu.perm_c)
        if check and not (symmetric and (lu.U.diagonal() > 0).all()):
            raise Indefinite
        return lu.solve

    def __call__(self, load: Array) -> Array:
        size = self.skeleton_size
        interior_load = load[size:].reshape(len(self.extension), 1, -1)
        # The last entry stands for the unknowns that are held at zero.
        x = np.zeros(size + 1)
        if size:
            moved = (interior_load @ self.extension).ravel()
            condensed = np.bincount(self.unknowns.ravel(), moved, size + 1)
            x[:-1] = self.solve_skeleton(load[:size] - condensed[:-1])
        interior = (interior_load @ self.interior_inverse).ravel()
        interior -= (self.extension @ x.take(self.unknowns)[:, :, None]).ravel()
        return np.concatenate([x[:-1], interior])
