"""The problem's side of the Gill-Levit bound, in terms of the fluxes σ_j = π v_j:

B = N² / ∫ s²/π,     N = Σ ∫ σ_j·∇β_j = −Σ ∫ β_j div σ_j,     s² = Σ n σ_jᵀ F σ_j + (div σ_j)².
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fem.flux import piola
from femprior.fem.sampled_operator import SampledOperator
from femprior.fem.samples import Samples
from femprior.problem import Problem
from femprior.resolution.subject import Coefficient

ROUNDING = 1e-14  # F is known to no better, relative to its diagonal
ROOT = 1 / 8  # this power of F has a kink at a zero of any order up to 8
GLANCE = 32  # points that tell the size of a function


@dataclass(frozen=True, eq=False)
class FluxForm:
    """A problem, a `centre` (k,) near the targets' values under the prior, and the prior's root if given.

    N is the same for any centre, but one near β loses no digits when the prior is narrow.
    """

    problem: Problem
    centre: Array
    root: Coefficient | None = None

    def information(self, samples: Samples) -> Array:
        """n·F at the samples: (q, c) or (p, p, q, c). Only a probe may find it infinite."""
        problem = self.problem
        values = samples.finite(
            samples.shaped(problem.information(samples.points, samples.roots, False))
        )
        if not np.isfinite(values).all():
            # This steps off a single such point, or else raises and names the place.
            values = samples.shaped(problem.information(samples.points, samples.roots))
        return problem.n * values

    def targets(self, samples: Samples) -> Array:
        """β − centre (k, q, c)."""
        values = samples.finite(
            samples.shaped(self.problem.target_values(samples.points, samples.roots))
        )
        if not (finite := np.isfinite(values).all(axis=0).ravel()).all():
            place = self.problem.place(samples.points[:, finite.argmin()])
            raise InputError(
                f"target is not finite at {place}. Give one that is defined on the whole domain."
            )
        return values - self.centre[:, None, None]

    def break_indicator(self, theta: Array, roots: Array) -> Array:
        """A scalar (m,) that jumps or kinks wherever F, a target or the prior does, and where F vanishes."""
        return self._scales @ self._parts(theta, roots)

    def operator(
        self, samples: Samples, scale: Array, drift: Array | None = None
    ) -> Array:
        """The coefficients of `SampledOperator` with |z| = scale · s. The first row is scale · div σ + drift·σ."""
        p, (to_divergence, to_field) = self.problem.dimension, piola(samples)
        root = cholesky(self.information(samples), np.zeros((p, 1, 1)))
        coefficients = np.zeros((1 + p, 1 + p, *samples.theta.shape[1:]))
        coefficients[0, 0] = to_divergence * scale
        coefficients[1:, 1:] = np.einsum("baqc,bdqc->adqc", root, to_field) * scale
        if drift is not None:
            coefficients[0, 1:] = np.einsum("bqc,bdqc->dqc", drift, to_field)
        return coefficients

    def load(
        self, rows: SampledOperator, samples: Samples, factor: Array | float
    ) -> Array:
        """The load (size, k) with N = load·x, where `factor` times the first row is w · div σ."""
        z = np.zeros((*rows.local.shape[:3], len(self.centre)))
        z[:, :, 0] = -(self.targets(samples) * factor).T
        return rows.adjoint(z)

    @cached_property
    def _scales(self) -> Array:
        sizes = np.abs(self._parts(self.problem.domain.sample(GLANCE), None)).max(
            axis=1
        )
        return np.sqrt(np.arange(2, 2 + len(sizes))) / np.where(sizes > 0, sizes, 1)

    def _parts(self, theta: Array, roots: Array | None) -> Array:
        information = self.problem.information(theta, roots, strict=False)
        with np.errstate(invalid="ignore"):
            if information.ndim > 1:
                mix = np.sqrt(np.arange(2, 2 + len(theta))) * np.ptp(
                    self.problem.domain.bounds, axis=0
                )
                information = np.einsum(
                    "ab,abm->m", np.outer(mix, mix) + np.diag(mix**2), information
                )
            parts = [information.clip(0) ** ROOT]
        if self.problem.linear_targets is None:
            parts += list(
                self.problem.target_values(theta, roots) - self.centre[:, None]
            )
        if self.root is not None:
            parts.append(self.root(theta, roots))  # type: ignore[arg-type]
        return np.nan_to_num(parts, nan=0, posinf=0, neginf=0)


def cholesky(information: Array, floor: Array) -> Array:
    """Lower triangular L (p, p, q, c) with L Lᵀ = F + diag(floor), for F (q, c) or (p, p, q, c)."""
    p = len(floor)
    if information.ndim == 2:
        return np.einsum(
            "ab,aqc->abqc", np.eye(p), np.sqrt(information.clip(0) + floor)
        )
    lower = np.zeros(information.shape)
    for a in range(p):
        column = information[a:, a] - np.einsum(
            "bkqc,kqc->bqc", lower[a:, :a], lower[a, :a]
        )
        least = floor[a] + ROUNDING * np.abs(information[a, a]) + np.finfo(float).tiny
        lower[a, a] = np.sqrt(column[0].clip(0) + least)
        most = np.sqrt(
            np.abs(np.einsum("aaqc->aqc", information)[a + 1 :])
        )  # only rounding could pass it
        lower[a + 1 :, a] = (column[1:] / lower[a, a]).clip(-most, most)
    return lower
