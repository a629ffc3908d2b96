"""LOBPCG (Knyazev, "Toward the optimal preconditioned eigensolver").

SciPy's stops on the residual's length, which says little about the eigenvalue on a graded mesh.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.threads import both

CAUTION = (
    10  # rᵀ·precondition(r) falls short of the error where the next eigenvalue is close
)
SURE = 0.01  # of its distance above another value, the error allowed to a state that is not sought
STRIP = 4096  # unknowns updated at a time, in place and within the memory cache
INDEPENDENT = 1e-13  # search directions whose Gram eigenvalue is smaller are dropped

Operator = Callable[[Array], Array]


@dataclass(frozen=True)
class Accuracy:
    """The relative `tol` of the lowest value, and of `sensitivity` times its vector in the mass's norm.

    A state above the lowest, or above the `ceiling`, needs only enough accuracy to be sure that it stays so.
    """

    tol: float
    sensitivity: float = 0.0
    ceiling: float = np.inf


def lobpcg(
    energy: Operator,
    mass: Operator,
    precondition: Operator,
    start: Array,
    wanted: Accuracy,
    steps: int,
) -> tuple[Array, float, float, bool]:
    """From start vectors (m, size): the lowest vector and value, the value's error, and if both will do.

    For the residual r, w = precondition(r) estimates the vector's error, and rᵀw the value's.
    """
    m, rows = len(start), np.arange(3 * len(start))
    # Rows: the iterates, their last steps, and the preconditioned residuals; plain, times H and times M.
    basis = np.zeros((3, 3 * m, start.shape[1]))
    grams, fresh = np.zeros((2, 3 * m, 3 * m)), list(start)
    for step in range(steps):
        for row, vector in enumerate(fresh, 2 * m):
            basis[0, row] = vector
            basis[2, row], basis[1, row] = both(
                partial(mass, vector), partial(energy, vector), len(vector)
            )
        for row, vector in enumerate(fresh, 2 * m):
            grams[:, row] = grams[:, :, row] = basis[1:] @ vector
        values, mix = _ritz(grams[0], grams[1], m)
        mix = np.vstack([mix, mix * (rows >= m) * (step > 0)])
        grams[:, : 2 * m, : 2 * m] = mix @ grams @ mix.T
        for first in range(0, basis.shape[2], STRIP):
            strip = basis[:, :, first : first + STRIP]
            strip[:, : 2 * m] = mix @ strip
        residuals = basis[1, :m] - values[:, None] * basis[2, :m]
        fresh = [precondition(residual) for residual in residuals]
        errors = np.array(
            [
                residual @ vector
                for residual, vector in zip(residuals, fresh, strict=True)
            ]
        )
        # A start of lower order has no high degrees yet, and would show no error of the mesh.
        leads = values - (min(values[0], wanted.ceiling) if step else values[0])
        converged = bool((errors <= wanted.tol * values[0] + SURE * leads).all())
        if converged and wanted.sensitivity and not leads[0]:
            converged = bool(
                wanted.sensitivity**2 * (fresh[0] @ mass(fresh[0])) <= wanted.tol**2
            )
        if converged:
            break
    x = basis[0, 0]
    return x / np.sqrt(x @ basis[2, 0]), values[0], CAUTION * abs(errors[0]), converged


def _ritz(energy: Array, mass: Array, count: int) -> tuple[Array, Array]:
    """The lowest values and vectors (count, k) of a small pencil whose basis may be dependent."""
    norms = np.sqrt(np.where(mass.diagonal() > 0, mass.diagonal(), np.inf))
    sizes, axes = np.linalg.eigh(mass / norms / norms[:, None])
    kept = sizes > INDEPENDENT
    basis = axes[:, kept] / np.sqrt(sizes[kept]) / norms[:, None]
    values, vectors = np.linalg.eigh(basis.T @ energy @ basis)
    return values[:count], (basis @ vectors[:, :count]).T
