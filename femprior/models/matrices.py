"""Linear algebra on many small matrices."""

import numpy as np

from femprior.arrays import Array


def spectrum(a: Array) -> Array:
    """The ascending eigenvalues of Hermitian matrices (..., d, d); quick for qubits."""
    if a.shape[-1] != 2:
        return np.linalg.eigvalsh(np.nan_to_num(a))
    top = a[..., 0, 0].real
    off = a[..., 1, 0]
    mean = (top + a[..., 1, 1].real) / 2
    radius = np.sqrt((top - mean) ** 2 + (off * off.conj()).real)
    return np.moveaxis(np.array([mean - radius, mean + radius]), 0, -1)


def kron(a: Array, b: Array) -> Array:
    """The tensor products of matrices (m, ·, ·)."""
    products = np.einsum("mab,mcd->macbd", a, b)
    return products.reshape(len(a), a.shape[1] * b.shape[1], -1)
