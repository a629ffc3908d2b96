"""The Gill-Levit bound in terms of the fluxes σ_j = π v_j.

B = N² / ∫ s²/π
N = Σ ∫ σ_j·∇β_j = −Σ ∫ β_j div σ_j
s² = Σ n σ_jᵀ F σ_j + (div σ_j)²
"""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import TINY, Array, finite_or_zero
from femprior.bounds.direction import sampled_information
from femprior.errors import InputError
from femprior.fem.flux import piola
from femprior.fem.sampled_operator import SampledOperator
from femprior.fem.samples import Samples
from femprior.problem import Problem
from femprior.resolution.subject import Coefficient

# This power of F has a kink at a zero of any order up to 8.
KINK_POWER = 1 / 8


@dataclass(frozen=True, eq=False)
class FluxForm:
    """The coefficients of N and s for a problem.

    Attributes
    ----------
    centre
        A point (k,) near the targets' values under the prior. N is the same for any
        centre, but one near β loses no digits when the prior is narrow.
    root
        √π, if the prior is given.
    """

    problem: Problem
    centre: Array
    root: Coefficient | None = None

    def information(self, samples: Samples) -> Array:
        """nF at the samples: (q, c) or (p, p, q, c)."""
        values = sampled_information(self.problem, samples)
        return self.problem.n * samples.shaped(values)

    def targets(self, samples: Samples) -> Array:
        """β − centre (k, q, c)."""
        values = self.problem.targets.values(samples.points, samples.roots)
        values = samples.finite(samples.shaped(values))
        finite = np.isfinite(values).all(axis=0).ravel()
        if not finite.all():
            place = self.problem.place(samples.points[:, finite.argmin()])
            raise InputError(
                f"target is not finite at {place}. "
                "Give one that is defined on the whole domain."
            )
        return values - self.centre[:, None, None]

    def operator(
        self, samples: Samples, scale: Array, gradient: Array | None = None
    ) -> Array:
        """The coefficients of a `SampledOperator` z of σ with |z| = scale · s.

        Its first entry is scale · div σ + gradient·σ, and the rest are scale · Lᵀσ,
        where LLᵀ = nF.
        """
        p = self.problem.dimension
        to_divergence, to_field = piola(samples)
        factor = cholesky(self.information(samples), np.zeros((p, 1, 1)))
        coefficients = np.zeros((1 + p, 1 + p, *samples.theta.shape[1:]))
        coefficients[0, 0] = to_divergence * scale
        coefficients[1:, 1:] = np.einsum("baqc,bdqc->adqc", factor, to_field) * scale
        if gradient is not None:
            coefficients[0, 1:] = np.einsum("bqc,bdqc->dqc", gradient, to_field)
        return coefficients

    def load(
        self, rows: SampledOperator, samples: Samples, factor: Array | float
    ) -> Array:
        """The load (size, k) with N = load·x.

        `factor` times the first entry of the rows must be div σ times the weights of
        the quadrature.
        """
        z = np.zeros((*rows.local.shape[:3], len(self.centre)))
        z[:, :, 0] = -(self.targets(samples) * factor).T
        return rows.adjoint(z)

    def break_indicator(self, theta: Array, roots: Array) -> Array:
        """Numbers (e, m) that jump or kink where a mesh needs vertices.

        That is wherever F, a target or the prior does, and where F vanishes.
        """
        rows = self.problem.features.indicator(theta, roots)
        with np.errstate(invalid="ignore"):
            parts = [rows[0].clip(0) ** KINK_POWER, rows[1:]]
        if self.root is not None:
            parts.append(self.root(theta, roots))
        return finite_or_zero(np.vstack(parts))


def cholesky(information: Array, floor: Array) -> Array:
    """Lower triangular L (p, p, q, c) with LLᵀ = F + diag(floor).

    F is (q, c) or (p, p, q, c). It may be singular, which LAPACK would refuse.
    """
    p = len(floor)
    if information.ndim == 2:
        roots = np.sqrt(information.clip(0) + floor)
        return np.einsum("ab,aqc->abqc", np.eye(p), roots)
    diagonal = np.abs(np.einsum("aaqc->aqc", information))
    lower = np.zeros(information.shape)
    for a in range(p):
        eliminated = np.einsum("bkqc,kqc->bqc", lower[a:, :a], lower[a, :a])
        column = information[a:, a] - eliminated
        lower[a, a] = np.sqrt(column[0].clip(0) + floor[a] + TINY)
        # Only rounding can take an entry past the root of its row's diagonal.
        largest = np.sqrt(diagonal[a + 1 :])
        lower[a + 1 :, a] = (column[1:] / lower[a, a]).clip(-largest, largest)
    return lower
