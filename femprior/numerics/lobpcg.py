"""LOBPCG for the lowest eigenpair of H x = E M x.

SciPy's version stops on the residual's length, which says little about the eigenvalue
on a graded mesh. This one stops on an estimate of the eigenvalue's error.

References
----------
Knyazev, "Toward the optimal preconditioned eigensolver: locally optimal block
preconditioned conjugate gradient method".
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from femprior.arrays import Array, strips
from femprior.numerics.matrices import MatVec
from femprior.threads import both

# The factor on the reported error: the estimate falls short where the gap is small.
ERROR_SAFETY = 10
# An eigenvalue that is not sought may be off by this share of its gap to the lowest.
GAP_SHARE = 0.01
# Search directions whose eigenvalue in the Gram matrix is smaller are dropped.
DEPENDENT = 1e-13


@dataclass(frozen=True)
class Accuracy:
    """How accurate the lowest eigenpair must be.

    Attributes
    ----------
    tol : float
        The relative tolerance of the eigenvalue.
    observable : (size,) array, optional
        A function at the unknowns, whose mean under the state must be as accurate.
        Unlike the eigenvalue, that feels the vector's error at first order.
    """

    tol: float
    observable: Array | None = None


def lobpcg(
    energy: MatVec,
    mass: MatVec,
    precondition: MatVec,
    start: Array,
    wanted: Accuracy,
    steps: int,
) -> tuple[Array, float, float, bool]:
    """The lowest eigenpair.

    For a residual r, the correction w = precondition(r) estimates the vector's error,
    and rᵀw the eigenvalue's.

    Parameters
    ----------
    energy, mass, precondition : callable
        The products with H, with M, and with an approximate inverse of H.
    start : (m, size) array
        The first block of vectors.
    wanted : Accuracy
    steps : int
        The most iterations.

    Returns
    -------
    x : (size,) array
        The eigenvector, with xᵀMx = 1.
    value, error : float
        The eigenvalue, and an estimate of its absolute error.
    converged : bool

    Examples
    --------
    >>> H = np.array([2.0, 3.0, 5.0])
    >>> x, value, error, converged = lobpcg(
    ...     lambda x: H * x, lambda x: x, lambda x: x / H,
    ...     np.ones((1, 3)), Accuracy(1e-10), steps=10,
    ... )
    >>> print(round(value, 8), converged)
    2.0 True
    """
    m, size = start.shape
    # The search space has m iterates, then their m last steps, then m corrections.
    # `search` holds these vectors and their products with H and with M.
    search = np.zeros((3, 3 * m, size))
    vectors, times_H, times_M = search
    grams = np.zeros((2, 3 * m, 3 * m))
    is_update = np.arange(3 * m) >= m
    corrections = list(start)
    for step in range(steps):
        for row, w in enumerate(corrections, 2 * m):
            vectors[row] = w
            times_M[row], times_H[row] = both(
                partial(mass, w), partial(energy, w), size
            )
        for row, w in enumerate(corrections, 2 * m):
            grams[:, row] = grams[:, :, row] = search[1:] @ w

        values, to_iterates = _rayleigh_ritz(grams[0], grams[1], m)
        to_steps = to_iterates * is_update * (step > 0)
        combine = np.vstack([to_iterates, to_steps])
        grams[:, : 2 * m, : 2 * m] = combine @ grams @ combine.T
        for part in strips(size, 9 * m):
            search[:, : 2 * m, part] = combine @ search[:, :, part]

        residuals = times_H[:m] - values[:, None] * times_M[:m]
        corrections = [precondition(residual) for residual in residuals]
        errors = np.array([r @ w for r, w in zip(residuals, corrections, strict=True)])

        gaps = values - values[0]
        converged = bool((errors <= wanted.tol * values[0] + GAP_SHARE * gaps).all())
        if converged and wanted.observable is not None:
            weighted = wanted.observable * times_M[0]
            change = (
                2 * corrections[0] @ (weighted - vectors[0] @ weighted * times_M[0])
            )
            converged = abs(change) <= wanted.tol * np.abs(vectors[0] * weighted).sum()
        if converged:
            break
    x = vectors[0] / np.sqrt(vectors[0] @ times_M[0])
    return x, values[0], ERROR_SAFETY * abs(errors[0]), converged


def _rayleigh_ritz(energy: Array, mass: Array, count: int) -> tuple[Array, Array]:
    """The lowest Ritz values and vectors (count, k), from two Gram matrices (k, k).

    The basis behind them may be linearly dependent.
    """
    norms = np.sqrt(np.where(mass.diagonal() > 0, mass.diagonal(), np.inf))
    sizes, axes = np.linalg.eigh(mass / norms / norms[:, None])
    kept = sizes > DEPENDENT
    orthonormal = axes[:, kept] / np.sqrt(sizes[kept]) / norms[:, None]
    values, vectors = np.linalg.eigh(orthonormal.T @ energy @ orthonormal)
    return values[:count], (orthonormal @ vectors[:, :count]).T
