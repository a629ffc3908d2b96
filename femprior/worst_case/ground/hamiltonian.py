"""The D-operator: H(ψ, φ) = Σ ∫ D_jψ D_jφ + n ∫ M ψ φ, with D_jψ = (div v_j) ψ + 2 v_j·∇ψ."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction, information_along
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.element import Rule
from femprior.fem.samples import Samples
from femprior.problem import Problem

FLAT = 1e-7  # an operator whose weakest direction is this much weaker than its strongest is not elliptic
REMEMBERED = 2000  # cells, up to which F at their samples takes little room


@dataclass(frozen=True)
class Hamiltonian:
    """H for a problem's direction. With a `tilt` τ it is H − τN, whose ground state suits a varying N.

    Hamiltonians at several n may share a `memory` of F on small meshes.
    """

    direction: Direction
    tilt: float = 0.0
    memory: WeakKeyDictionary[Mesh, dict[tuple[Rule, bytes], Array]] | None = None

    @property
    def problem(self) -> Problem:
        return self.direction.problem

    @cached_property
    def tensor(self) -> Array:
        """A typical 4 Σ v_j v_jᵀ (p, p)."""
        v = self.direction.sampled
        sizes = ((v / self.problem.domain.mesh.scale[:, None]) ** 2).sum(axis=(0, 1))
        v = v[..., sizes <= 2 * np.median(sizes[sizes > 0])] if len(sizes) > 1 else v
        return 4 * np.einsum("kam,kbm->ab", v, v) / v.shape[2]

    @cached_property
    def elliptic(self) -> bool:
        """Whether the fields span all directions. If not, the state collapses onto a curve or a surface."""
        v = self.direction.sampled
        if len(v) < v.shape[1] or v.shape[1] == 1:
            return v.shape[1] == 1
        sizes = (
            np.linalg.svd(
                (v / self.problem.domain.mesh.scale[:, None]).T, compute_uv=False
            )
            ** 2
        )
        return bool((sizes[:, -1] > FLAT * sizes[:, 0]).any())

    def information(self, samples: Samples, v: Array) -> Array:
        """M (q, c) for v (k, p) or (k, p, q, c)."""
        problem, v = self.problem, v if v.ndim == 2 else v.reshape(*v.shape[:2], -1)
        with np.errstate(invalid="ignore", over="ignore"):
            M = information_along(self._fisher(samples), v)
        M = samples.finite(samples.shaped(M))
        if not np.isfinite(M.sum()):
            # The strict call names the fault, or steps aside from a single point such as sin(x)/x at 0.
            bad, M = np.flatnonzero(~np.isfinite(M)), M.copy()
            F = problem.information(samples.points[:, bad], samples.roots[bad])
            with np.errstate(over="ignore"):
                M.flat[bad] = information_along(F, v if v.ndim == 2 else v[..., bad])
            if not np.isfinite(M).all():
                raise InputError(
                    "vᵀFv overflows. Use units in which fisher and direction are closer to 1."
                )
        return M

    def _fisher(self, samples: Samples) -> Array:
        problem, mesh = self.problem, samples.mesh
        roots = samples.roots if problem.domain.data else None
        if self.memory is None or samples.pieces is not None or mesh.size > REMEMBERED:
            return problem.information(samples.points, roots, strict=False)
        known, key = (
            self.memory.setdefault(mesh, {}),
            (samples.rule, np.arange(mesh.size)[samples.cells].tobytes()),
        )
        if key not in known:
            known[key] = problem.information(samples.points, roots, strict=False).copy()
        return known[key]

    def potential(self, samples: Samples, v: Array) -> Array:
        """nM − τN (q, c)."""
        potential = self.problem.n * self.information(samples, v)
        if self.tilt:
            u = samples.shaped(self.problem.target_gradients(samples.points))
            potential -= self.tilt * np.nan_to_num(
                np.einsum("ka...,ka...->...", v, u), posinf=0, neginf=0
            )
        return potential

    def survey(self, samples: Samples) -> tuple[Array, Array]:
        """The potential and each cell's tensor, for the search for wells."""
        v = self.direction.constant
        if v is None:
            v = samples.shaped(self.direction(samples.points, samples.roots))
            v = np.nan_to_num(
                np.where(np.isfinite(v), v, v[:, :, :1]), posinf=0, neginf=0
            )
        return self.potential(samples, v), mean_tensor(
            reference_field(samples, v)[:, :, :1]
        )


def reference_field(samples: Samples, v: Array) -> Array:
    """2 v in reference coordinates (k, p, q, c)."""
    return np.einsum("sa...,ka...->ks...", 2 * samples.inverse, v)


def mean_tensor(convection: Array) -> Array:
    """The mean (p, p, c) of Σ w_j w_jᵀ over the samples of fields w (k, p, q, c)."""
    return np.einsum("ksqc,ktqc->stc", convection, convection) / convection.shape[2]
