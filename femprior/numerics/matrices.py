"""Sums of small dense blocks, and SuperLU for positive definite matrices."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from femprior.arrays import Array


class Indefinite(ArithmeticError):
    """The matrix is not positive definite."""


def summed_densely(blocks: Array, unknowns: Array, size: int) -> Array:
    """The dense sum of blocks (cells, b, b) on `unknowns` (cells, b), without those numbered `size`."""
    width = size + 1
    places = (unknowns[:, :, None] * width + unknowns[:, None]).ravel()
    return np.bincount(places, blocks.ravel(), width**2).reshape(width, width)[:-1, :-1]


def summed(blocks: Array, unknowns: Array, size: int) -> sparse.csr_array:
    """The sparse sum of blocks (cells, b, b) on `unknowns` (b, cells), without those numbered `size`.

    The blocks' rows already are a sparse matrix; one sparse product adds them up, without any sorting.
    """
    cells, b, _ = blocks.shape
    own = np.ascontiguousarray(unknowns.T, dtype=np.int32)
    starts = np.arange(cells * b + 1, dtype=np.int32)
    rows = sparse.csr_array(
        (blocks.ravel(), own.repeat(b, axis=0).ravel(), starts * b),
        (cells * b, size + 1),
    )
    total = (
        sparse.csc_array(
            (np.ones(cells * b), own.ravel(), starts), (size + 1, cells * b)
        ).tocsr()
        @ rows
    )
    end = total.indptr[size]
    data, columns = total.data[:end], total.indices[:end]
    held = np.flatnonzero(columns == size)
    data[held], columns[held] = 0, 0
    matrix = sparse.csr_array((data, columns, total.indptr[:-1]), (size, size))
    matrix.eliminate_zeros()
    return matrix


def superlu(matrix: sparse.csr_array) -> "sparse.linalg.SuperLU":
    """With a symmetric ordering and no pivoting, this is a Cholesky factorisation in all but name."""
    return splu(
        matrix.T,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
