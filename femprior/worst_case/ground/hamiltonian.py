"""The coefficients of the Hamiltonian H(ψ, φ) = Σ ∫ D_jψ D_jφ + n ∫ M ψ φ.

Its second-order part is −div(T ∇ψ), with the diffusion tensor T = 4 Σ v_j v_jᵀ. Its
potential is nM. In shapes, k counts the targets, p the parameters, q the quadrature
points of a cell and c the cells.
"""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction, information_along
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.element import Rule, lattice
from femprior.fem.samples import Samples
from femprior.problem import Problem
from femprior.resolution.meshes import has_jumps

# The least ratio of T's smallest eigenvalue to its largest in an elliptic operator.
ELLIPTICITY = 1e-7
# Up to so many cells, F at their quadrature points takes little memory.
CACHED_CELLS = 2000
# Where F jumps, the region in which estimation is hardest is sought on so many points.
FROZEN_SAMPLES = 2**14

FisherCache = WeakKeyDictionary[Mesh, dict[tuple[Rule, bytes], Array]]
"""F on a mesh, by quadrature rule and batch of cells."""


@dataclass(frozen=True)
class Hamiltonian:
    """H for a problem's direction, or H − τN with a Lagrange `multiplier` τ.

    The Hamiltonians of one problem at several n may share a `cache` of F.
    """

    direction: Direction
    multiplier: float = 0.0
    cache: FisherCache | None = None

    @property
    def problem(self) -> Problem:
        return self.direction.problem

    @cached_property
    def tensor(self) -> Array:
        """A typical T (p, p): its mean over the points at which v is not unusual."""
        v = self.direction.sampled
        if v.shape[2] > 1:
            sizes = (self._scaled_field**2).sum(axis=(0, 1))
            v = v[..., sizes <= 2 * np.median(sizes[sizes > 0])]
        return 4 * np.einsum("kam,kbm->ab", v, v) / v.shape[2]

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

    def M(self, samples: Samples, v: Array) -> Array:
        """M = Σ v_jᵀ F v_j (q, c), for v (k, p) or (k, p, q, c)."""
        if v.ndim > 2:
            v = v.reshape(*v.shape[:2], -1)
        with np.errstate(invalid="ignore", over="ignore"):
            M = information_along(self._fisher(samples), v)
        M = samples.finite(samples.shaped(M))
        if np.isfinite(M.sum()):
            return M

        # A strict evaluation of F reports the fault to the user, or else steps aside
        # from a removable singularity such as that of sin(x)/x.
        bad = np.flatnonzero(~np.isfinite(M))
        F = self.problem.information(samples.points[:, bad], samples.roots[bad])
        M = M.copy()
        with np.errstate(over="ignore"):
            M.flat[bad] = information_along(F, v if v.ndim == 2 else v[..., bad])
        if not np.isfinite(M).all():
            raise InputError(
                "vᵀFv overflows. Use units in which fisher and direction are closer "
                "to 1."
            )
        return M

    def potential(self, samples: Samples, v: Array) -> Array:
        """nM − τN (q, c)."""
        potential = self.problem.n * self.M(samples, v)
        if self.multiplier:
            u = samples.shaped(self.problem.target_gradients(samples.points))
            N = np.einsum("ka...,ka...->...", v, u)
            potential -= self.multiplier * finite_or_zero(N)
        return potential

    def coefficients(self, samples: Samples) -> tuple[Array, Array]:
        """The potential (q, c) and each cell's T (p, p, c), for the search of wells."""
        v = self.direction.constant
        if v is None:
            v = samples.shaped(self.direction(samples.points, samples.roots))
            at_first_point = v[:, :, :1]
            v = finite_or_zero(np.where(np.isfinite(v), v, at_first_point))
        tensor = mean_tensor(convection(samples, v)[:, :, :1])
        return self.potential(samples, v), tensor

    @property
    def _scaled_field(self) -> Array:
        """Typical values of v (k, p, m), in units of the domain's size."""
        return self.direction.sampled / self.problem.domain.mesh.scale[:, None]

    def _fisher(self, samples: Samples) -> Array:
        problem = self.problem
        mesh = samples.mesh
        roots = samples.roots if problem.domain.data else None
        if self.cache is None or samples.pieces is not None or mesh.size > CACHED_CELLS:
            return problem.information(samples.points, roots, strict=False)
        known = self.cache.setdefault(mesh, {})
        key = samples.rule, np.arange(mesh.size)[samples.cells].tobytes()
        if key not in known:
            known[key] = problem.information(samples.points, roots, strict=False).copy()
        return known[key]


class HamiltonianFamily:
    """A problem's Hamiltonian at any n. Where F jumps, the default v is kept smooth."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.direction = Direction(problem)

    def at(self, n: float) -> Hamiltonian:
        direction = self.direction.at(n)
        default = self.problem.direction is None
        varies_with_fisher = direction.follows_fisher and direction.constant is None
        if default and varies_with_fisher and self._fisher_jumps:
            direction = direction.freeze(*_interior_lattice(self.problem.domain.mesh))
        return Hamiltonian(direction)

    @cached_property
    def _fisher_jumps(self) -> bool:
        return has_jumps(self.problem.indicator, self.problem.domain.mesh)


def hamiltonian_of(problem: Problem) -> Hamiltonian:
    return HamiltonianFamily(problem).at(problem.n)


def convection(samples: Samples, v: Array) -> Array:
    """The coefficients 2 v_j of ∇ψ in D_jψ, in reference coordinates (k, p, q, c)."""
    return np.einsum("sa...,ka...->ks...", 2 * samples.inverse, v)


def mean_tensor(w: Array) -> Array:
    """Each cell's mean T = Σ w_j w_jᵀ (p, p, c), from the `convection` w."""
    return np.einsum("ksqc,ktqc->stc", w, w) / w.shape[2]


def finite_or_zero(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _interior_lattice(mesh: Mesh) -> tuple[Array, Array]:
    """Points (p, m) on a lattice just inside each cell, and their root cells (m,)."""
    p = mesh.dimension
    steps = max(2, round((FROZEN_SAMPLES / mesh.size) ** (1 / p)))
    theta = mesh.chart(0.01 / (p + 1) + 0.99 * lattice(p, steps))[0]
    return theta.reshape(p, -1), np.tile(mesh.roots, theta.shape[1])
