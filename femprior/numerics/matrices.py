"""Sums of small dense blocks, and library factorisations of such sums.

In a list of each block's unknowns, the number `size` marks one that is held at zero.
Its row and column are left out.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrs
from scipy.sparse.linalg import splu

from femprior.arrays import Array

# The product of a matrix, or of its inverse, with a vector.
MatVec = Callable[[Array], Array]


class Indefinite(ArithmeticError):
    """The matrix is not positive definite."""


@contextmanager
def expecting_definite() -> Iterator[None]:
    """Raise `Indefinite` for any failure of LAPACK, SuperLU or ARPACK in this block.

    On a positive definite matrix they do not fail. The last two raise RuntimeErrors.
    """
    try:
        yield
    except (np.linalg.LinAlgError, RuntimeError) as error:
        raise Indefinite from error


def summed_densely(blocks: Array, unknowns: Array, size: int) -> Array:
    """The dense sum of blocks (cells, b, b) on `unknowns` (cells, b)."""
    width = size + 1
    places = (unknowns[:, :, None] * width + unknowns[:, None]).ravel()
    return np.bincount(places, blocks.ravel(), width**2).reshape(width, width)[:-1, :-1]


def summed(blocks: Array, unknowns: Array, size: int) -> sparse.csr_array:
    """The sparse sum of blocks (cells, b, b) on `unknowns` (cells, b)."""
    b = unknowns.shape[1]
    rows = unknowns.repeat(b, axis=1).ravel()
    columns = np.tile(unknowns, b).ravel()
    total = sparse.csr_array((blocks.ravel(), (rows, columns)), (size + 1, size + 1))
    return total[:-1, :-1]


def dense_cholesky(matrix: Array) -> MatVec:
    """The solver for a positive definite matrix; any other raises `LinAlgError`."""
    upper = np.linalg.cholesky(matrix).T
    return lambda load: dpotrs(upper, load)[0]


def superlu(matrix: sparse.csr_array) -> "sparse.linalg.SuperLU":
    """LU factors in a symmetric ordering without pivoting: in effect, Cholesky's."""
    return splu(
        matrix.T,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
