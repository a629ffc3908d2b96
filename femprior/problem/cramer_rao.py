"""The ordinary Cramér-Rao bound, also for a singular or infinite Fisher information."""

import numpy as np

from femprior.arrays import EPSILON, Array
from femprior.fields.derivative import GRADIENT_ERROR

# With the diagonal scaled to 1, an eigenvalue below p times this is only rounding.
SINGULAR = 1e-14


@np.errstate(all="ignore")
def cramer_rao(information: Array, gradients: Array) -> Array:
    """C = Σ_j u_jᵀ F⁺ u_j (m,) from F (p, p, m) and u (k, p, m).

    It is infinite where some u_j lies outside the range of F.
    """
    # Scale the diagonal to 1. A parameter with an infinite entry is known exactly.
    diagonal = np.einsum("iim->im", information)
    regular = (diagonal > 0) & (diagonal < np.inf)
    scale = np.where(regular, diagonal**-0.5, 0)
    unit = np.where(regular & regular[:, None], information * scale * scale[:, None], 0)
    undefined = np.isnan(diagonal).any(axis=0) | ~np.isfinite(unit).all(axis=(0, 1))

    values, vectors = np.linalg.eigh(np.where(undefined, 0, unit).T)
    weights = np.einsum("mia,kim->kma", vectors, gradients * scale) ** 2
    in_range = values > SINGULAR * len(diagonal)
    # The eigenvalues are lowered by their rounding, so that a ceiling can rest on C.
    coupling = np.abs(np.triu(unit.T, 1)).sum(axis=(1, 2))
    values -= 4 * EPSILON * np.sqrt(coupling)[:, None]
    total = np.where(in_range, weights / values, 0).sum(axis=(0, 2))

    in_null_space = np.where(in_range, 0, weights).sum(axis=2)
    infinite = (in_null_space > GRADIENT_ERROR**2 * weights.sum(axis=2)).any(axis=0)
    infinite |= ((diagonal == 0) & (gradients != 0)).any(axis=(0, 1))
    return np.where(undefined, np.nan, np.where(infinite, np.inf, total))
