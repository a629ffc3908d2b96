"""The coefficients of the Hamiltonian H(ψ, φ) = Σ ∫ D_jψ D_jφ + n ∫ M ψ φ.

Its second-order part is −div(T ∇ψ), with the diffusion tensor T = 4 Σ v_j v_jᵀ. Its
potential is nM. In shapes, k counts the targets, p the parameters, q the quadrature
points of a cell and c the cells.
"""

from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from femprior.arrays import Array, finite_or_zero
from femprior.bounds.direction import Direction, sampled_information
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.element import Rule
from femprior.fem.samples import Samples
from femprior.problem import Problem
from femprior.problem.semidefinite import information_along

# The least ratio of T's smallest eigenvalue to its largest in an elliptic operator.
ELLIPTICITY = 1e-7
# F is kept on a mesh with up to so many quadrature points.
CACHED_POINTS = 2**19

FisherCache = WeakKeyDictionary[Mesh, dict[tuple[Rule, bytes], Array]]
"""F on a mesh, by quadrature rule and batch of cells."""


@dataclass(frozen=True)
class Hamiltonian:
    """H for a problem's direction, or H − τN with a Lagrange `multiplier` τ.

    The Hamiltonians of one problem, at any n and τ, may share a `cache` of F.
    """

    direction: Direction
    multiplier: float = 0.0
    cache: FisherCache = field(default_factory=FisherCache)

    @property
    def problem(self) -> Problem:
        return self.direction.problem

    @cached_property
    def tensor(self) -> Array:
        """A typical T (p, p): its mean over the points at which v is not unusual.

        If the operator is not elliptic, this is a round tensor of the same size.
        """
        v = self.direction.sampled
        if v.shape[2] > 1:
            sizes = (self._scaled_field**2).sum(axis=(0, 1))
            v = v[..., sizes <= 2 * np.median(sizes[sizes > 0])]
        mean = 4 * np.einsum("kam,kbm->ab", v, v) / v.shape[2]
        if self.elliptic:
            return mean
        squares = self.problem.domain.mesh.scale**2
        return np.diag(squares) * np.mean(mean.diagonal() / squares)

    @cached_property
    def elliptic(self) -> bool:
        """Whether the fields span all directions.

        If they do not, the ground state collapses onto a curve or a surface.
        """
        k, p, _ = self.direction.sampled.shape
        if p == 1:
            return True
        if k < p:
            return False
        eigenvalues = np.linalg.svd(self._scaled_field.T, compute_uv=False) ** 2
        return bool((eigenvalues[:, -1] > ELLIPTICITY * eigenvalues[:, 0]).any())

    def v(self, samples: Samples) -> Array:
        """The direction (k, p, q, c). Where it is not finite, it counts as zero."""
        direction = self.direction
        F = self._fisher(samples) if direction.follows_fisher else None
        v = samples.shaped(direction(samples.points, samples.roots, F))
        return v if np.isfinite(v.sum()) else finite_or_zero(samples.finite(v))

    def M(self, samples: Samples, v: Array) -> Array:
        """M = Σ v_jᵀ F v_j (q, c), for v (k, p) or (k, p, q, c)."""
        if v.ndim > 2:
            v = v.reshape(*v.shape[:2], -1)
        with np.errstate(invalid="ignore", over="ignore"):
            M = information_along(self._fisher(samples), v)
        if not np.isfinite(M).all():
            raise InputError(
                "vᵀFv overflows. Use units in which fisher and direction are closer "
                "to 1."
            )
        return samples.shaped(M)

    def N(self, samples: Samples, v: Array) -> Array:
        """N = Σ v_j·∇β_j (q, c). Where it is not finite, it counts as zero."""
        u = samples.shaped(self.problem.targets.gradients(samples.points))
        return finite_or_zero(np.einsum("ka...,ka...->...", v, u))

    def potential(self, samples: Samples, v: Array) -> Array:
        """nM − τN (q, c)."""
        potential = self.problem.n * self.M(samples, v)
        if self.multiplier:
            potential -= self.multiplier * self.N(samples, v)
        return potential

    def coefficients(self, samples: Samples) -> tuple[Array, Array]:
        """The potential (q, c) and each cell's T (p, p, c), for the search of wells."""
        v = self.direction.constant
        if v is None:
            v = self.v(samples)
        tensor = mean_tensor(convection(samples, v)[:, :, :1])
        return self.potential(samples, v), tensor

    @property
    def _scaled_field(self) -> Array:
        """Typical values of v (k, p, m), in units of the domain's size."""
        return self.direction.sampled / self.problem.domain.mesh.scale[:, None]

    def _fisher(self, samples: Samples) -> Array:
        """F at the samples' points, from the cache if it can be."""
        mesh = samples.mesh
        large = mesh.size * len(samples.rule.weights) > CACHED_POINTS
        if large or samples.pieces is not None:
            return sampled_information(self.problem, samples)
        known = self.cache.setdefault(mesh, {})
        key = samples.rule, np.arange(mesh.size)[samples.cells].tobytes()
        if key not in known:
            known[key] = sampled_information(self.problem, samples).copy()
        return known[key]


def hamiltonian_of(problem: Problem) -> Hamiltonian:
    return Hamiltonian(Direction(problem).continuous)


def convection(samples: Samples, v: Array) -> Array:
    """The coefficients 2 v_j of ∇ψ in D_jψ, in reference coordinates (k, p, q, c)."""
    return np.einsum("sa...,ka...->ks...", 2 * samples.inverse, v)


def mean_tensor(w: Array) -> Array:
    """Each cell's mean T = Σ w_j w_jᵀ (p, p, c), from the `convection` w."""
    return np.einsum("ksqc,ktqc->stc", w, w) / w.shape[2]
