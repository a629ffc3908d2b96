"""LOBPCG (Knyazev, "Toward the optimal preconditioned eigensolver").

SciPy's stops on the residual's length, which says little about the eigenvalue on a graded mesh.
"""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array

INDEPENDENT = 1e-13  # search directions whose Gram eigenvalue is smaller are dropped

Operator = Callable[[Array], Array]


def lobpcg(
    energy: Operator, mass: Operator, precondition: Operator, start: Array, tol: float, steps: int
) -> tuple[Array, float, bool]:
    """The lowest vector and value from the start vectors (m, size), and whether `tol` was met.

    For the residual r, rᵀ·precondition(r) estimates the eigenvalue's error, and serves as the stopping rule.
    """
    m = len(start)
    # Rows: the iterates, their last steps, and the preconditioned residuals; plain, times H and times M.
    plain, by_energy, by_mass = basis = np.zeros((3, 3 * m, start.shape[1]))
    fresh = start
    for _ in range(steps):
        for row, vector in enumerate(fresh, 2 * m):
            plain[row], by_energy[row], by_mass[row] = vector, energy(vector), mass(vector)
        values, mix = _ritz(plain @ by_energy.T, plain @ by_mass.T, m)
        step = mix * (np.arange(3 * m) >= m) * (fresh is not start)
        for rows in basis:
            rows[: 2 * m] = np.vstack([mix, step]) @ rows
        residuals = by_energy[:m] - values[:, None] * by_mass[:m]
        fresh = np.array([precondition(residual) for residual in residuals])
        errors = np.einsum("ij,ij->i", residuals, fresh)
        # A higher state needs only enough accuracy to be sure that it stays higher.
        if (errors <= tol * values[0] + 0.01 * (values - values[0])).all():
            return plain[0].copy(), values[0], True
    return plain[0].copy(), values[0], False


def _ritz(energy: Array, mass: Array, count: int) -> tuple[Array, Array]:
    """The lowest values and vectors (count, k) of a small pencil whose basis may be dependent."""
    norms = np.sqrt(np.where(mass.diagonal() > 0, mass.diagonal(), np.inf))
    sizes, axes = np.linalg.eigh(mass / norms / norms[:, None])
    kept = sizes > INDEPENDENT
    basis = axes[:, kept] / np.sqrt(sizes[kept]) / norms[:, None]
    values, vectors = np.linalg.eigh(basis.T @ energy @ basis)
    return values[:count], (basis @ vectors[:, :count]).T
