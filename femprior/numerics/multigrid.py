"""Multigrid: an approximate inverse of a large positive definite matrix, in time proportional to its size.

The levels under the given ones are found by smoothed aggregation (Vaněk, Mandel and Brezina, "Algebraic
multigrid by smoothed aggregation for second and fourth order elliptic problems").
"""

import numpy as np
from pyamg import amg_core
from pyamg.aggregation import standard_aggregation
from scipy import sparse

from femprior.arrays import Array
from femprior.numerics.lobpcg import Operator

COARSEST = 30_000  # matrix entries at which the levels end, for a factorisation
STRONG = 0.25  # of an unknown's strongest pull: only neighbours that pull so hard share its aggregate
DAMPING = 0.8  # of the Jacobi step that smooths the aggregates' edges


class Halves:
    """A symmetric matrix as its two triangles, each with the diagonal. A sweep then reads only one."""

    def __init__(self, lower: sparse.csr_array) -> None:
        self.lower, self.upper, self.diagonal = lower, lower.T.tocsr(), lower.diagonal()

    def dot(self, x: Array) -> Array:
        product = self.lower @ x
        product += self.upper @ x
        product -= self.diagonal * x
        return product

    def whole(self) -> sparse.csr_array:
        return self.lower + self.upper - sparse.diags_array(self.diagonal)


class Level:
    """A matrix, the map from the next coarser level's unknowns to its own, and that map's transpose."""

    def __init__(self, matrix: Halves, prolong: sparse.csr_array) -> None:
        self.matrix, self.prolong, self.restrict = matrix, prolong, prolong.T


def v_cycle(levels: list[Level], coarsest: Operator, load: Array) -> Array:
    """On each level, a Gauss-Seidel sweep on either side of the coarser levels' correction."""
    if not levels:
        return coarsest(load)
    level, a = levels[0], levels[0].matrix
    x = _substituted(a.upper, load, -1)
    x += level.prolong @ v_cycle(
        levels[1:], coarsest, level.restrict @ (a.diagonal * x - a.lower @ x)
    )
    rest = a.upper @ x
    x *= a.diagonal
    x += load
    x -= rest
    return _substituted(a.lower, x, 1)


def _substituted(triangle: sparse.csr_array, load: Array, step: int) -> Array:
    """The solution of a lower (step 1) or upper (step −1) triangular system."""
    x, rows = np.zeros_like(load), range(len(load))[::step]
    arrays = triangle.indptr, triangle.indices, triangle.data
    amg_core.gauss_seidel(*arrays, x, load, rows.start, rows.stop, step)
    return x


def coarsened(matrix: Halves) -> tuple[list[Level], sparse.csr_array]:
    """The levels from this matrix down, and the coarsest matrix."""
    levels: list[Level] = []
    whole = matrix.whole()
    while whole.nnz > COARSEST:
        prolong = _aggregated(whole)
        levels.append(
            Level(
                Halves(sparse.tril(whole, format="csr")) if levels else matrix, prolong
            )
        )
        whole = prolong.T.tocsr() @ (whole @ prolong)
    return levels, whole


def _aggregated(matrix: sparse.csr_array) -> sparse.csr_array:
    """Indicator functions of groups of unknowns, smoothed along the strong links only."""
    size, counts, pulls = matrix.shape[0], np.diff(matrix.indptr), -matrix.data
    least = STRONG * np.maximum.reduceat(pulls, matrix.indptr[:-1]).clip(0)
    strong = np.flatnonzero(pulls > least.repeat(counts))
    starts = np.searchsorted(strong, matrix.indptr).astype(np.int32)
    links = sparse.csr_array(
        (pulls[strong], matrix.indices[strong], starts), matrix.shape
    )
    groups, roots = standard_aggregation(links)
    groups.resize(size, len(roots))  # without any links, PyAMG gives one empty group
    ones = np.ones(size)
    links.data *= DAMPING / (links @ ones + (matrix @ ones).clip(0)).repeat(
        np.diff(starts)
    )
    return links @ groups + (1 - DAMPING) * groups
