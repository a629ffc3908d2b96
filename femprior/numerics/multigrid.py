"""A multigrid V-cycle: an approximate inverse of a large positive definite matrix.

Coarse levels come from smoothed aggregation. PyAMG supplies the aggregates and the
Gauss-Seidel sweep. Its own cycle takes 1.5 to 1.8 times as long as this one, in which
each sweep reads only one triangle of the matrix.

References
----------
Vaněk, Mandel and Brezina, "Algebraic multigrid by smoothed aggregation for second and
fourth order elliptic problems".
"""

import numpy as np
from pyamg import amg_core
from pyamg.aggregation import standard_aggregation
from scipy import sparse

from femprior.arrays import Array
from femprior.numerics.matrices import MatVec

# A matrix with no more entries is factored, and not coarsened further.
COARSEST_ENTRIES = 30_000
# A connection is strong if it has this share of the strongest one in its row.
STRENGTH_THRESHOLD = 0.25
# The damping of the Jacobi step that smooths the tentative prolongator.
JACOBI_DAMPING = 0.8


class SplitMatrix:
    """A symmetric matrix as its lower and upper triangles, each with the diagonal."""

    def __init__(self, lower: sparse.csr_array) -> None:
        self.lower = lower
        self.upper = lower.T.tocsr()
        self.diagonal = lower.diagonal()

    def dot(self, x: Array) -> Array:
        product = self.lower @ x
        product += self.upper @ x
        product -= self.diagonal * x
        return product

    def whole(self) -> sparse.csr_array:
        return self.lower + self.upper - sparse.diags_array(self.diagonal)


class GridLevel:
    """A matrix, the prolongation from the next coarser level, and the restriction."""

    def __init__(self, matrix: SplitMatrix, prolong: sparse.csr_array) -> None:
        self.matrix = matrix
        self.prolong = prolong
        self.restrict = prolong.T


def v_cycle(levels: list[GridLevel], solve_coarsest: MatVec, load: Array) -> Array:
    """A backward Gauss-Seidel sweep, the coarse correction, and a forward sweep."""
    if not levels:
        return solve_coarsest(load)
    level, *coarser = levels
    a = level.matrix
    x = _solve_triangular(a.upper, load, -1)
    # Since upper·x = load, the residual needs only the strictly lower triangle.
    coarse_residual = level.restrict @ (a.diagonal * x - a.lower @ x)
    x += level.prolong @ v_cycle(coarser, solve_coarsest, coarse_residual)
    # Form load − (strictly upper triangle)·x in place.
    upper_x = a.upper @ x
    x *= a.diagonal
    x += load
    x -= upper_x
    return _solve_triangular(a.lower, x, 1)


def _solve_triangular(triangle: sparse.csr_array, load: Array, step: int) -> Array:
    """The solution of a lower (step 1) or upper (step −1) triangular system."""
    x = np.zeros_like(load)
    rows = range(len(load))[::step]
    arrays = triangle.indptr, triangle.indices, triangle.data
    amg_core.gauss_seidel(*arrays, x, load, rows.start, rows.stop, step)
    return x


def coarsened(matrix: SplitMatrix) -> tuple[list[GridLevel], sparse.csr_array]:
    """The levels from this matrix down, by Galerkin products, and the last matrix."""
    levels: list[GridLevel] = []
    whole = matrix.whole()
    while whole.nnz > COARSEST_ENTRIES:
        if levels:
            matrix = SplitMatrix(sparse.tril(whole, format="csr"))
        prolong = _smoothed_aggregation(whole)
        levels.append(GridLevel(matrix, prolong))
        whole = prolong.T.tocsr() @ (whole @ prolong)
    return levels, whole


def _smoothed_aggregation(matrix: sparse.csr_array) -> sparse.csr_array:
    """The aggregates' indicator functions, smoothed along strong connections only."""
    size = matrix.shape[0]
    strengths = -matrix.data
    strongest = np.maximum.reduceat(strengths, matrix.indptr[:-1]).clip(0)
    thresholds = (STRENGTH_THRESHOLD * strongest).repeat(np.diff(matrix.indptr))
    strong = np.flatnonzero(strengths > thresholds)
    starts = np.searchsorted(strong, matrix.indptr).astype(np.int32)
    connections = sparse.csr_array(
        (strengths[strong], matrix.indices[strong], starts), matrix.shape
    )
    # PyAMG expects a symmetric pattern. A link counts if it is strong at either end.
    aggregates, roots = standard_aggregation(connections + connections.T)
    # Without any connections, PyAMG gives one empty aggregate.
    aggregates.resize(size, len(roots))

    # Jacobi's step uses the filtered matrix, whose diagonal takes up the weak entries.
    ones = np.ones(size)
    diagonal = connections @ ones + (matrix @ ones).clip(0)
    connections.data *= JACOBI_DAMPING / diagonal.repeat(np.diff(starts))
    return connections @ aggregates + (1 - JACOBI_DAMPING) * aggregates
