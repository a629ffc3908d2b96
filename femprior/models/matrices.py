"""Linear algebra on many small Hermitian matrices at once, with formulas for qubits."""

import numpy as np

from femprior.arrays import Array
from femprior.models.zeros import NOISE


def spectrum(a: Array) -> Array:
    """The ascending eigenvalues of Hermitian matrices (..., d, d). For qubits a formula is far quicker."""
    if a.shape[-1] != 2:
        return np.linalg.eigvalsh(np.nan_to_num(a))
    top, off = a[..., 0, 0].real, a[..., 1, 0]
    mean = (top + a[..., 1, 1].real) / 2
    radius = np.sqrt((top - mean) ** 2 + (off * off.conj()).real)
    values = np.array([mean - radius, mean + radius])
    return values.transpose(*range(1, values.ndim), 0)


def in_eigenbasis(rho: Array, operators: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues (d, m) of states (d, d, m), and operators (k, d, d, m) in their eigenvectors.

    For qubits one rotation is far quicker. Their small eigenvalue comes from the determinant, which keeps
    its digits in a nearly diagonal state.
    """
    if len(rho) != 2:
        values, vectors = np.linalg.eigh(np.moveaxis(rho, -1, 0))
        return values.T, np.moveaxis(
            vectors.conj().mT @ np.moveaxis(operators, -1, 1) @ vectors, 1, -1
        )
    top, bottom, off = rho[0, 0].real, rho[1, 1].real, rho[1, 0]
    coupling, half = off.real**2 + off.imag**2, np.abs(top - bottom) / 2
    radius = np.sqrt(half**2 + coupling)
    large, side = (top + bottom) / 2 + radius, np.where(radius > 0, half + radius, 1)
    up, down = np.where(top >= bottom, [side, off], [off.conj(), side]) / np.sqrt(
        side**2 + coupling
    )
    vectors = np.array([[-down.conj(), up], [up.conj(), down]])
    turned = np.einsum(
        "cam,kcbm->kabm",
        vectors.conj(),
        np.einsum("kcdm,dbm->kcbm", operators, vectors),
    )
    return np.array(
        [(top * bottom - coupling) / np.where(large > 0, large, 1), large]
    ), turned


def qubit_roots(rho: Array) -> Array:
    """Matrices A (m, 2, rank) with AA† = ρ (2, 2, m), by Cholesky's step from the larger diagonal entry."""
    top, bottom = rho[0, 0].real, rho[1, 1].real
    upper, pivot = top >= bottom, np.maximum(top, bottom)
    first = np.where(upper, rho[:, 0], rho[:, 1]) / np.sqrt(pivot)
    rest = (top * bottom - np.abs(rho[1, 0]) ** 2) / pivot
    rest = np.sqrt(np.where(rest > 4 * NOISE, rest, 0))
    roots = np.array([first, rest * [~upper, upper]] if rest.any() else [first]).T
    return roots / np.linalg.norm(roots, axis=(1, 2), keepdims=True)


def trace_norm(a: Array) -> Array:
    if min(a.shape[1:]) == 1:
        return np.linalg.norm(a, axis=(1, 2))
    return np.linalg.svd(a, compute_uv=False).sum(axis=1)


def kron(a: Array, b: Array) -> Array:
    """The tensor products of matrices (m, ·, ·)."""
    return np.einsum("mab,mcd->macbd", a, b).reshape(
        len(a), a.shape[1] * b.shape[1], -1
    )
