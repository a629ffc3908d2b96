"""Refining a mesh until the bound of the primal problem meets the dual's ceiling."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.domains.mesh import Mesh, barycentric
from femprior.fem.boundary_layers import on_boundary
from femprior.fem.element import Rule, quadrature
from femprior.fem.estimate import Estimate
from femprior.fem.maximise import CellPoints
from femprior.fem.samples import Samples
from femprior.fem.space import Space
from femprior.numerics.matrices import Indefinite
from femprior.worst_case.tighten.discretisation import StagedDiscretisation
from femprior.worst_case.tighten.dual import DualSolution, solve_dual
from femprior.worst_case.tighten.primal import (
    PrimalSolution,
    flux_norm,
    quadrature_masses,
    solve_primal,
)

MIN_TOL = 2e-8  # below this, the thickness of the outer layer is lost in rounding
# A relative gap this wide after two steps suggests that the best prior is on a curve.
WIDE_GAP = 0.12
# A finer mesh that raises the ceiling by this factor has been spoilt by rounding.
SPOILT = 1.1
NO_ERROR = Estimate(np.zeros(1), np.ones(1))

Fallback = Callable[[DualSolution], float]


@dataclass(frozen=True, eq=False)
class PrimalDual:
    """The solutions of both problems, as the adaptive loop needs them."""

    discretisation: StagedDiscretisation
    primal: PrimalSolution
    dual: DualSolution
    estimate: Estimate = NO_ERROR
    jumps = np.empty(0, int)  # the discretisation finds them itself

    @property
    def bound(self) -> float:
        return self.primal.certificate.bound

    @property
    def score(self) -> float:
        return self.bound

    @property
    def outer_layer(self) -> Array:
        """The mask of the thin cells that hold the mass on the boundary."""
        mesh = self.primal.psi.mesh
        return np.asarray(on_boundary(mesh)[mesh.cells].any(axis=0))

    @cached_property
    def masses(self) -> Array:
        """∫ψ² on each cell."""
        return quadrature_masses(self.primal.psi)[1].sum(axis=1)


def bracket(
    form: FluxForm,
    mesh: Mesh,
    tol: float,
    known: float = 0,
    effort: float = 1,
    fallback: Fallback | None = None,
) -> PrimalDual:
    """The highest bound and the lowest ceiling that refinement of this mesh gives.

    It ends when the ceiling is within tol of the bound, or of one that is `known`
    already. If the gap stays wide, `fallback` is asked once for a higher bound.
    """
    tol = max(tol, MIN_TOL)
    solver = _PrimalDualSolver(form, tol, known, fallback)
    StagedDiscretisation.first(form, mesh, tol, effort).run(solver.solve)
    assert solver.best is not None
    dual = min(solver.duals, key=lambda dual: (not dual.valid, dual.value))
    return replace(solver.best, dual=dual)


@dataclass
class _PrimalDualSolver:
    """The step of the adaptive loop, and what it remembers of earlier steps."""

    form: FluxForm
    tol: float
    known: float  # the highest bound so far
    fallback: Fallback | None
    duals: list[DualSolution] = field(default_factory=list)
    best: PrimalDual | None = None

    @property
    def gap(self) -> float:
        """The relative duality gap."""
        ceiling = min((dual.value for dual in self.duals), default=np.inf)
        return ceiling / (self.known + TINY) - 1

    def solve(self, discretisation: StagedDiscretisation) -> PrimalDual:
        form = self.form
        tol = self.tol
        mesh = discretisation.mesh
        degree = 2 * discretisation.order + (5 if mesh.dimension == 1 else 1)
        primal = solve_primal(form, mesh, discretisation.order, degree, tol)
        self.known = max(self.known, primal.certificate.bound)
        if self.gap > tol:
            graded = discretisation.graded[0]
            space = Space(graded, discretisation.means_order, dirichlet=False)
            goal = self.known * (1 + tol)
            self.duals.append(
                solve_dual(form.problem, space, form.centre, tol / 3, goal)
            )
        dual = self.duals[-1]
        solution = PrimalDual(discretisation, primal, dual)
        if self.best is None or solution.bound >= self.best.bound:
            self.best = solution

        if self.fallback and len(self.duals) >= 2 and self.gap > max(WIDE_GAP, tol):
            self.known = max(self.known, self.fallback(dual))
            self.fallback = None
        if self.gap <= tol:
            return solution
        lowest_ceiling = (1 + self.gap) * self.known
        if dual.sampled > SPOILT * lowest_ceiling > 0 and not dual.frozen:
            raise Indefinite  # which ends the loop
        errors = min(self.gap, 1e9) / tol * self._shares_of_gap(solution, degree + 2)
        return replace(solution, estimate=Estimate(errors, np.ones(len(errors))))

    def _shares_of_gap(self, solution: PrimalDual, degree: int) -> Array:
        """The error indicator: each graded cell's share of the duality gap."""
        dual = solution.dual
        mesh, parents = solution.discretisation.with_outer_layer
        samples = Samples(mesh, quadrature(mesh.dimension, degree), slice(None))
        gaps = np.bincount(parents, _complementarity(self.form, solution, samples))
        # A higher bound may be known, so that less is left to gain.
        left = max(dual.sampled / (self.known + TINY) - 1, self.gap / 10)
        gaps *= min(1, left / (gaps.sum() + TINY))

        # At the optimum, the dual weights are the prior. Cells with far more weight
        # than mass hold the ceiling up although the prior does not see them.
        unmatched = (dual.weights - 2 * np.bincount(parents, solution.masses)).clip(0)
        shares = gaps + gaps.sum() * unmatched / max(1 - unmatched.sum(), 0.1)

        # r may also pass its sampled maximum between the points. An earlier ceiling may
        # have been lower, so this counts for at most the gap.
        excess = (dual.overshoot / dual.sampled).clip(max=self.gap)
        shares += excess**2 * excess.max() / ((excess**2).sum() + TINY)
        return shares / shares.sum()


def _complementarity(form: FluxForm, solution: PrimalDual, samples: Samples) -> Array:
    """The relative duality gap, as an integral over each cell of the primal mesh.

    With t² the sampled maximum of r, the function t·s − Σ (σ·∇c + b div σ) is nowhere
    negative, and its integral is t∫s − N. To that comes the distance of ψ² from s.
    """
    primal = solution.primal
    dual = solution.dual
    discretisation = solution.discretisation
    mesh, parents = discretisation.with_outer_layer
    points = _in_parents(mesh, samples.rule, discretisation.graded[0], parents)
    biases, gradients = dual.means.biases_and_gradients(points)
    divergence, flux = primal.flux(samples)
    pairing = (flux * gradients).sum(axis=(0, 1)) + (biases * divergence).sum(axis=0)

    s = flux_norm(form, primal.flux, samples)
    total = (s * samples.weights).sum()
    density = samples.value(primal.psi.order, primal.psi.values.T) ** 2
    of_fluxes = 2 * np.abs(s - pairing / np.sqrt(dual.sampled)) / total
    of_prior = (s / total - density) ** 2 / density
    return ((of_fluxes + of_prior) * samples.weights).sum(axis=0)


def _in_parents(mesh: Mesh, rule: Rule, coarse: Mesh, parents: Array) -> CellPoints:
    """The rule's points in a mesh's cells, as points of the mesh that it refines."""
    flat = barycentric(rule.points).T @ mesh.points[:, mesh.cells]
    offsets = flat - coarse.points[:, None, coarse.cells[0, parents]]
    inverse = coarse.affine[0][..., parents]
    reference = np.einsum("abc,b,bqc->aqc", inverse, coarse.scale, offsets)
    return CellPoints(coarse, parents, reference)
