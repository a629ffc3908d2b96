"""Several of the lowest eigenvalues, with their multiplicities."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, eigsh

from femprior.arrays import Array
from femprior.fem.eigen import DENSE_SIZE
from femprior.fem.factor import Factor
from femprior.fem.form import Form
from femprior.numerics.matrices import expecting_definite

TOL = 1e-11  # ARPACK's relative residual; closer eigenvalues count as equal
SPARE_VECTORS = 30  # beyond the usual 2k, they make Lanczos quick on a crowded spectrum


@expecting_definite()
def lowest_eigenvalues(energy: Form, mass: Form, count: int) -> Array:
    """The `count` lowest eigenvalues of a positive definite pencil, in ascending order.

    A Krylov space holds only one vector of each eigenspace, so Lanczos can skip the
    copies of a repeated eigenvalue. The vectors found are therefore deflated, and the
    search is repeated from a new start until it finds nothing lower.
    """
    size = energy.space.size
    lanczos_vectors = 2 * count + SPARE_VECTORS
    if size <= DENSE_SIZE + count + lanczos_vectors:
        # The inverse problem keeps the lowest eigenvalues accurate on a graded mesh.
        inverses = eigh(mass.dense(), energy.dense(), eigvals_only=True)
        return 1 / inverses[::-1][:count]

    H = LinearOperator((size, size), energy.__matmul__, dtype=float)
    M = mass.matrix()
    inverse = Factor(energy.space, energy.blocks)
    random = np.random.default_rng(0)

    def lowest_outside(found: Array, k: int) -> tuple[Array, Array]:
        """The k lowest eigenpairs that are M-orthogonal to the columns of `found`."""

        def deflated(load: Array) -> Array:
            x = inverse(load - M @ (found @ (found.T @ load)))
            return x - found @ (found.T @ (M @ x))

        OPinv = LinearOperator((size, size), deflated, dtype=float)
        return eigsh(
            H, k, M, sigma=0, OPinv=OPinv, ncv=lanczos_vectors, tol=TOL, rng=random
        )

    values, vectors = lowest_outside(np.empty((size, 0)), count)
    for _ in range(count - 1):
        value, vector = lowest_outside(vectors, 1)
        highest = values.argmax()
        if value[0] >= (1 - TOL) * values[highest]:
            break
        values[highest] = value[0]
        vectors[:, highest] = vector[:, 0]
    return np.sort(values)
