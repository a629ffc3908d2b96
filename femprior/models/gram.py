"""Gram matrices: the inner products of the unit vectors that stand for n observations.

The vector is √p for a likelihood, the ket for a pure state, and a purification for a
mixed one. All are worked out from distances, which keep their digits at any n.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from femprior.arrays import EPSILON, Array
from femprior.models.outcomes import LOG_ZERO

# |a|² + |b|² − 2a·b has lost too many digits if it is below this share of its terms.
CANCELLED = 1e-3


class Gram(NamedTuple):
    """Some columns of the Gram matrix A_ij = ⟨ψ_i|ψ_j⟩ of m points."""

    log: Array  # (m, columns): log A
    rounding: Array  # (m,): the squared distance by which rounding may move each ψ
    work: float  # the cost, roughly in nanoseconds; it depends on the sizes alone
    error: Array | float = 0.0  # (m, columns): any further absolute error of A


def squared_distances(vectors: Array, columns: int) -> Array:
    """|v_i − v_j|² (m, columns) for vectors (d, m), each to about twelve digits."""
    if np.iscomplexobj(vectors):
        vectors = np.vstack([vectors.real, vectors.imag])
    if len(vectors) > 8:
        centred = vectors - vectors[:, :1]
        norms = np.einsum("km,km->m", centred, centred)
        terms = norms[:, None] + norms[:columns]
        distances = terms - 2 * (centred.T @ centred[:, :columns])
        i, j = np.nonzero(np.tril(distances < CANCELLED * terms, -1))
        if len(i) <= 4 * len(norms):
            differences = vectors.take(i, axis=1) - vectors.take(j, axis=1)
            distances[i, j] = np.einsum("km,km->m", differences, differences)
            lower = np.tril(distances[:columns], -1)
            distances[:columns] = lower + lower.T
            return distances
    from scipy.spatial.distance import cdist  # slow to import

    rows = np.ascontiguousarray(vectors.T)
    return cdist(rows, rows[:columns], "sqeuclidean")


def product_work(vectors: Array, columns: int) -> float:
    """The cost of evaluating vectors (d, m), and of their `squared_distances`."""
    return (
        vectors.size * (35 + columns / 12) + 15.0 * vectors.shape[1] * columns + 2.5e4
    )


def displaced_gram(vectors: Array, errors: Array, columns: int) -> Gram:
    """A = exp(−|v_i − v_j|²/2), for vectors (d, m) and their absolute errors."""
    log = -squared_distances(vectors, columns) / 2
    return Gram(log, (errors**2).sum(axis=0), product_work(vectors, columns))


def power_gram(vectors: Array, n: float, columns: int) -> Gram:
    """A = ⟨v_i|v_j⟩^n for unit vectors (d, m), as (1 − |v_i − v_j|²/2 + i Im)^n."""
    deficit = squared_distances(vectors, columns) / 2
    rounding = np.full(vectors.shape[1], n * (2 * EPSILON) ** 2)
    work = product_work(vectors, columns)
    if not np.iscomplexobj(vectors):
        return Gram(n * gram_log(deficit), rounding, work)
    # With u = v − v_0, Im⟨v_i|v_j⟩ = Im(⟨u_i|u_j⟩ + ⟨u_i|v_0⟩ + ⟨v_0|u_j⟩).
    offsets = vectors - vectors[:, :1]
    along = (vectors[:, 0].conj() @ offsets).imag
    imag = (offsets.conj().T @ offsets[:, :columns]).imag
    imag += along[:columns] - along[:, None]
    np.fill_diagonal(imag, 0)
    modulus = n * gram_log(deficit * (2 - deficit) - imag**2) / 2
    phase = n * np.arctan2(imag, 1 - deficit)
    reach = 4 * n * EPSILON * np.linalg.norm(offsets, axis=0)
    error = (reach[:, None] + reach[:columns]) * np.exp(modulus)
    return Gram(modulus + 1j * phase, rounding, 4 * work, error)


@np.errstate(all="ignore")
def log_complement(deficit: Array) -> Array:
    """log(1 − deficit), where rounding may take a real deficit just past 1."""
    return special.log1p(-deficit if np.iscomplexobj(deficit) else -deficit.clip(max=1))


def gram_log(deficit: Array) -> Array:
    """log(1 − deficit) for an entry of a Gram matrix: finite, and not positive."""
    with np.errstate(divide="ignore"):
        return np.maximum(np.log1p(-deficit.clip(0, 1)), LOG_ZERO)


def joint_gram(first: Gram, second: Gram) -> Gram:
    """The Gram matrix of two independent experiments."""
    return Gram(
        first.log + second.log,
        first.rounding + second.rounding,
        first.work + second.work,
        first.error + second.error,
    )
