"""Linear algebra on many small Hermitian matrices, with quick formulas for qubits."""

import numpy as np

from femprior.arrays import Array
from femprior.models.zeros import WEIGHT_ROUNDING


def spectrum(a: Array) -> Array:
    """The ascending eigenvalues of Hermitian matrices (..., d, d)."""
    if a.shape[-1] != 2:
        return np.linalg.eigvalsh(np.nan_to_num(a))
    top = a[..., 0, 0].real
    off = a[..., 1, 0]
    mean = (top + a[..., 1, 1].real) / 2
    radius = np.sqrt((top - mean) ** 2 + (off * off.conj()).real)
    values = np.array([mean - radius, mean + radius])
    return values.transpose(*range(1, values.ndim), 0)


def in_eigenbasis(rho: Array, operators: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues (d, m) of states (d, d, m), and operators (k, d, d, m).

    The operators are returned in the states' eigenvectors. A qubit takes one Jacobi
    rotation. Its small eigenvalue comes from the determinant, which keeps its digits
    in a nearly diagonal state.
    """
    if len(rho) != 2:
        values, vectors = np.linalg.eigh(np.moveaxis(rho, -1, 0))
        turned = vectors.conj().mT @ np.moveaxis(operators, -1, 1) @ vectors
        return values.T, np.moveaxis(turned, 1, -1)
    top = rho[0, 0].real
    bottom = rho[1, 1].real
    off = rho[1, 0]
    coupling = off.real**2 + off.imag**2
    half = np.abs(top - bottom) / 2
    radius = np.sqrt(half**2 + coupling)
    large = (top + bottom) / 2 + radius
    small = (top * bottom - coupling) / np.where(large > 0, large, 1)

    side = np.where(radius > 0, half + radius, 1)
    norm = np.sqrt(side**2 + coupling)
    up, down = np.where(top >= bottom, [side, off], [off.conj(), side]) / norm
    vectors = np.array([[-down.conj(), up], [up.conj(), down]])
    applied = np.einsum("kcdm,dbm->kcbm", operators, vectors)
    turned = np.einsum("cam,kcbm->kabm", vectors.conj(), applied)
    return np.array([small, large]), turned


def qubit_roots(rho: Array) -> Array:
    """Matrices A (m, 2, rank) with AA† = ρ (2, 2, m), by pivoted Cholesky."""
    top = rho[0, 0].real
    bottom = rho[1, 1].real
    upper = top >= bottom
    pivot = np.maximum(top, bottom)
    first = np.where(upper, rho[:, 0], rho[:, 1]) / np.sqrt(pivot)
    rest = (top * bottom - np.abs(rho[1, 0]) ** 2) / pivot
    rest = np.sqrt(np.where(rest > 4 * WEIGHT_ROUNDING, rest, 0))
    roots = np.array([first, rest * [~upper, upper]] if rest.any() else [first]).T
    return roots / np.linalg.norm(roots, axis=(1, 2), keepdims=True)


def trace_norm(a: Array) -> Array:
    if min(a.shape[1:]) == 1:
        return np.linalg.norm(a, axis=(1, 2))
    return np.linalg.svd(a, compute_uv=False).sum(axis=1)


def kron(a: Array, b: Array) -> Array:
    """The tensor products of matrices (m, ·, ·)."""
    products = np.einsum("mab,mcd->macbd", a, b)
    return products.reshape(len(a), a.shape[1] * b.shape[1], -1)
