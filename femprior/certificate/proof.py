"""A proof of a Gill-Levit bound: a prior ψ², and one vector field for each target.

Each kind of field gives, at the samples of a quadrature, the two things that the bound
is made of:

    V_j = ψ v_j      and      D_jψ = (div v_j) ψ + 2 v_j·∇ψ      (Tsang 2020, eq. 3.5).

The flux of field j is then ψ V_j, and its divergence is ψ D_jψ. All are piecewise
polynomials or their quotients, so no derivative is numerical.
"""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.domains.paths import Paths
from femprior.fem.flux import Flux
from femprior.fem.function import Function
from femprior.fem.samples import Samples
from femprior.weak_form import D


@dataclass(frozen=True, eq=False)
class LagrangeField:
    """Fields v_j, with constant `values` (k, p) or nodal ones (k, p, b, cells)."""

    values: Array
    order: int = 0

    def __call__(self, samples: Samples, psi: Function) -> tuple[Array, Array]:
        """v (k, p, q, c) and Dψ (k, q, c). A constant v has axes of length 1."""
        v = self.at(samples)
        value = samples.value(psi.order, psi.values.T)
        return v, D(value, gradient(samples, psi), v, self.divergence(samples))

    def divergence(self, samples: Samples) -> Array:
        """div v_j (k, q, c), or zeros (k, 1, 1) for constant fields."""
        if not self.order:
            return np.zeros((len(self.values), 1, 1))
        slopes = samples.slope(self.order, self.values)
        return np.einsum("kas...,sa...->k...", slopes, samples.inverse)

    def at(self, samples: Samples) -> Array:
        return (
            samples.value(self.order, self.values)
            if self.order
            else self.values[..., None, None]
        )

    def mixed(self, matrix: Array) -> "LagrangeField":
        """The fields Σ_j matrix_ij v_j."""
        return replace(self, values=np.tensordot(matrix, self.values, 1))


@dataclass(frozen=True, eq=False)
class FluxField:
    """Raviart-Thomas fields: the fluxes ψ² v_j or, if `weighted`, the v_j.

    Fluxes leave the prior free to jump, and to stay positive on the boundary.
    """

    flux: Flux
    weighted: bool = False

    @property
    def values(self) -> Array:
        return self.flux.nodal

    @property
    def order(self) -> int:
        return self.flux.order

    def mixed(self, matrix: Array) -> "FluxField":
        """The fields Σ_j matrix_ij v_j."""
        return replace(
            self, flux=Flux(self.order, np.tensordot(matrix, self.values, 1))
        )


@dataclass(frozen=True, eq=False)
class Proof:
    """ψ, which need not be normalised, and the fields on its mesh.

    With a `path`, they are functions of its parameter s. With a `floor` (cells,), the
    prior's root is max(|ψ|, floor).
    """

    psi: Function
    field: LagrangeField | FluxField
    path: Paths | None = None
    floor: Array | None = None

    def at(self, samples: Samples) -> tuple[Array, Array, Array]:
        """ψ (q, c), Dψ (k, q, c) and V (k, p, q, c)."""
        psi = samples.value(self.psi.order, self.psi.values.T)
        if self.floor is not None:
            psi = np.maximum(np.abs(psi), self.floor[samples.cells])
        if isinstance(self.field, LagrangeField):
            v, derivative = self.field(samples, self.psi)
            return psi, derivative, psi * v
        divergence, vectors = self.field.flux(samples)
        if self.field.weighted:
            derivative = D(psi, gradient(samples, self.psi), vectors, divergence)
            return psi, derivative, psi * vectors
        # Where no flux passes, the prior may vanish.
        passes = self.field.values[..., samples.cells].any(axis=(0, 1, 2))
        with np.errstate(divide="ignore"):
            scale = np.where(passes, 1 / psi, 0)
        return psi, scale * divergence, scale * vectors


def gradient(samples: Samples, f: Function) -> Array:
    """∇f (p, q, c)."""
    return np.einsum(
        "sa...,s...->a...", samples.inverse, samples.slope(f.order, f.values.T)
    )
