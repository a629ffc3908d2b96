"""The ordinary Cramér-Rao bound, for a Fisher information that may be singular or infinite."""

import numpy as np

from femprior.arrays import Array

SINGULAR = 1e-14  # per parameter: an eigenvalue that is only rounding, once the diagonal is scaled to 1
UNSEEN = 1e-7  # the share of a gradient in the null space that the error of a derivative can explain


def cramer_rao(information: Array, gradients: Array) -> Array:
    """C = Σ_j u_jᵀ F⁺ u_j (m,) from F (p, p, m) and u (k, p, m); inf where some u_j is outside F's range."""
    with np.errstate(all="ignore"):
        diagonal = np.einsum("iim->im", information)
        regular = (diagonal > 0) & (
            diagonal < np.inf
        )  # an infinite entry: that parameter is known exactly
        scale = np.where(regular, diagonal**-0.5, 0)
        unit = np.where(
            regular & regular[:, None], information * scale * scale[:, None], 0
        )
        undefined = np.isnan(diagonal).any(axis=0) | ~np.isfinite(unit).all(axis=(0, 1))
        values, vectors = np.linalg.eigh(np.where(undefined, 0, unit).T)
        weights = np.einsum("mia,kim->kma", vectors, gradients * scale) ** 2
        seen = values > SINGULAR * len(diagonal)
        unseen = (
            np.where(seen, 0, weights).sum(axis=2) > UNSEEN**2 * weights.sum(axis=2)
        ).any(axis=0)
        unseen |= ((diagonal == 0) & (gradients != 0)).any(axis=(0, 1))
        total = np.where(seen, weights / values, 0).sum(axis=(0, 2))
    return np.where(undefined, np.nan, np.where(unseen, np.inf, total))
