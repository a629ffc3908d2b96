"""The one kind of result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np
import skfem
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.distributions import Curve, Distribution, MeshPrior, Profile, at_coordinates
from femprior.result.skfem_mesh import skfem_mesh


class Terms(NamedTuple):
    """The averages over the prior in bound = N² / (n·M + P)."""

    N: float
    M: float
    P: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A lower bound on the mean-square error, and the prior that proves it.

    `profiles` holds functions of θ that go with the prior: "potential" (n·M), "volume" (√det g),
    "bias" (or "bias0", "bias1", … for several targets) and "risk".
    """

    method: str
    bound: float
    discretization_error: float
    converged: bool
    unknowns: int
    solver: str
    n: float
    names: tuple[str, ...]
    targets: tuple[str, ...]
    distribution: Distribution
    energy: float | None = None
    terms: Terms | None = None
    ceiling: float | None = None
    upper: float | None = None
    matrix: Array | None = None
    order: int | None = None
    hint: str | None = None
    profiles: Mapping[str, Profile] = field(default_factory=dict)

    @property
    def rmse(self) -> float:
        """The root of `bound`, in the target's units."""
        return sqrt(self.bound)

    @property
    def prior(self) -> Distribution:
        """The prior. Call it for the density, `prior(x, y, ...)`; point masses have `.points`, `.weights`."""
        return self.distribution

    @property
    def mode(self) -> Array:
        """The point (p,) where the prior peaks."""
        return self.distribution.peak

    @property
    def curve(self) -> Curve | None:
        """The curve that carries the prior, if it lives on one."""
        return self.distribution if isinstance(self.distribution, Curve) else None

    @cached_property
    def mesh(self) -> skfem.Mesh | None:
        """The final mesh, in the user's coordinates. For a curve it is the mesh of its parameter s."""
        if isinstance(self.distribution, MeshPrior | Curve):
            return skfem_mesh(self.distribution.psi.mesh)
        return None

    def wavefunction(self, *theta: ArrayLike) -> Array:
        """√ρ = ψ / (det g)^¼, the root of `invariant_prior`."""
        prior = self.distribution
        if not isinstance(prior, MeshPrior):
            prior(*theta)  # says why there is no density

        def root(points: Array) -> Array:
            psi = prior.psi(points)
            if "volume" in self.profiles and (inside := psi != 0).any():
                with np.errstate(divide="ignore"):
                    psi[inside] /= np.sqrt(np.abs(self.profiles["volume"](points[:, inside])))
            return psi

        return at_coordinates(root, len(self.names), theta)

    def invariant_prior(self, *theta: ArrayLike) -> Array:
        """ρ = π / √det g, the density per unit of the metric's volume. With no metric it is `prior`."""
        return self.wavefunction(*theta) ** 2
