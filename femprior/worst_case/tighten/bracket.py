"""Refining a mesh until the bound of the primal problem meets the dual's ceiling."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.certificate.gill_levit import Certificate, gill_levit_bound
from femprior.certificate.proof import FluxField, Proof
from femprior.domains.mesh import Mesh, on_boundary
from femprior.domains.simplex import barycentric
from femprior.fem.cell_points import CellPoints
from femprior.fem.element import Rule, quadrature
from femprior.fem.estimate import Estimate
from femprior.fem.samples import Samples
from femprior.fem.space import Space
from femprior.fields.derivative import rough_slopes
from femprior.numerics.matrices import Indefinite
from femprior.problem import Problem
from femprior.problem.submodel import Submodel
from femprior.progress import report, report_bound
from femprior.worst_case.tighten.discretisation import StagedDiscretisation
from femprior.worst_case.tighten.dual import (
    Ceiling,
    DualSolution,
    lowest,
    solve_dual,
    with_supremum,
)
from femprior.worst_case.tighten.primal import (
    PrimalSolution,
    flux_norm,
    quadrature_masses,
    solve_primal,
)

MIN_TOL = 2e-8  # below this, the thickness of the outer layer is lost in rounding
# The unit of work, as a discretisation counts it: about a second of computing.
WORK = 1e6
PATIENCE = 3  # the steps over which progress is judged
# By dimension: the cells times targets beyond which a factorisation takes minutes.
MAX_SIZE = {1: 10**6, 2: 300_000, 3: 45_000}


@dataclass(frozen=True, eq=False)
class Step:
    """A prior and fluxes on one discretisation."""

    discretisation: StagedDiscretisation
    primal: PrimalSolution
    estimate: Estimate | None = None  # of each cell's share of the gap

    @property
    def outer_layer(self) -> Array:
        """The mask of the thin cells that hold the mass on the boundary."""
        mesh = self.primal.psi.mesh
        return np.asarray(on_boundary(mesh)[mesh.cells].any(axis=0))

    @cached_property
    def masses(self) -> Array:
        """∫ψ² on each cell."""
        return quadrature_masses(self.primal.psi)[1].sum(axis=1)


def is_affordable(problem: Problem) -> bool:
    """Whether the problem's mesh, with its outer layer, is small enough to solve on."""
    mesh = problem.features.mesh
    cells = mesh.size + mesh.dimension * mesh.topology.outer.sum()
    return bool(cells * len(problem.targets.names) <= MAX_SIZE[mesh.dimension])


class Bracket:
    """A bound and a ceiling on a mesh, which `refine` brings within tol of each other.

    Steps are guided by values at sample points. Only when those have met, or at the
    end, is the bound certified and the supremum sought. The bracket counts as closed
    at the larger of `tol` and `gap`, but `tol` alone sets the limit on the work.

    Attributes
    ----------
    known : float
        The highest certified bound, from here or from elsewhere.
    best : (Step, Certificate) or None
        The step with the highest bound, of those that were certified.
    ceiling : Ceiling
        The lowest one, likewise.
    """

    def __init__(
        self, form: FluxForm, mesh: Mesh, tol: float, known: float = 0, gap: float = 0
    ) -> None:
        problem = form.problem
        self.form = form
        self.tol = max(tol, gap, MIN_TOL)
        self.known = known
        self.best: tuple[Step, Certificate] | None = None
        self.ceiling = Ceiling(np.inf, {})
        # A smaller tol gets more work. More targets or a larger model use it up faster.
        cost = (1 + len(problem.targets.names)) / 3
        cost *= 1 + (mesh.dimension * problem.model.size / 16 if problem.model else 0)
        self._unit = WORK * np.clip(0.01 / tol, 1, 100) ** 0.5 / cost
        self._spent = 0.0
        self._history: list[tuple[float, float]] = []  # of the bound and the gap
        first = StagedDiscretisation.first(form, mesh, self.tol, self._unit / 2)
        self._solve_primal(first)
        self._solve_dual()

    @property
    def is_closed(self) -> bool:
        return self.ceiling.value <= self.known * (1 + self.tol)

    @property
    def leads(self) -> bool:
        """Whether the last step promises clearly more than is known."""
        return self._step.primal.estimate > self.known * (1 + self.tol / 2)

    @property
    def is_wide(self) -> bool:
        """Whether the sample values leave room for a gain of some per cent."""
        level = max(self.known, self._step.primal.estimate)
        wide = self._dual.sampled > level * (1 + 3 * min(self.tol, 0.01))
        return wide and not self.is_closed

    def refine(self, effort: float = 1) -> None:
        """Solve both problems by turns, until the gap closes or the work is spent."""
        # Rounding can make a matrix indefinite where F spans dozens of decades.
        with suppress(Indefinite):
            while True:
                level = max(self.known, self._step.primal.estimate)
                # Half of tol is left for the excess of r between the sample points.
                if self._dual.sampled <= level * (1 + self.tol / 2):
                    self.certify()
                if self.is_closed:
                    return
                discretisation = self._step.discretisation
                if self._dual_on is not discretisation:
                    self._solve_dual()
                    continue
                top = self._dual.highest
                self._history.append((level, top / (level + TINY) - 1))
                if self._stagnates():
                    return
                step = replace(self._step, estimate=self._errors())
                finer = discretisation.after(step, effort * self._unit - self._spent)
                if finer is None:
                    return
                report(f"the gap is open; solving on {finer.mesh.size:,} cells")
                self._solve_primal(finer)

    def _stagnates(self) -> bool:
        """Whether the gap hardly narrows, or much work goes to the ceiling alone."""
        if len(self._history) <= PATIENCE:
            return False
        old_bound, old_gap = self._history[-1 - PATIENCE]
        bound, gap = self._history[-1]
        settled = bound < old_bound * (1 + self.tol)
        return abs(gap) > 0.8 * old_gap or (settled and self._spent > 4 * self._unit)

    def _solve_primal(self, discretisation: StagedDiscretisation) -> None:
        mesh = discretisation.mesh
        self._spent += discretisation.work
        primal = solve_primal(self.form, mesh, discretisation.order, self.tol)
        self._step = Step(discretisation, primal)
        self._certified = False

    def _solve_dual(self) -> None:
        form = self.form
        on = self._step.discretisation
        space = Space(on.graded[0], on.means_order, dirichlet=False)
        self._dual = solve_dual(form.problem, space, form.centre, self.tol / 4)
        self._dual_on = on
        self._supremum_sought = False

    def certify(self) -> None:
        """Certify the last bound, and seek the last supremum, if they may gain."""
        problem = self.form.problem
        if not self._certified and (self.leads or self.best is not None):
            self._certified = True
            primal = self._step.primal
            proof = Proof(primal.psi, FluxField(primal.flux))
            certificate = gill_levit_bound(problem, proof, self.tol / 10)
            report_bound(problem, certificate.bound)
            if certificate.bound > self.known:
                self.known = certificate.bound
                self.best = self._step, certificate
        if isinstance(problem, Submodel):
            # The ceiling of one curve is not reported, so sample values will do.
            self.ceiling = Ceiling(self._dual.sampled, {})
            return
        # A ceiling far above the bound says little, so its work must be cheap.
        useful = self.known * (1 + self._unit / WORK)
        highest = min(self.ceiling.value, useful) if self.ceiling.biases else np.inf
        may_lower = self._dual.sampled < highest
        if may_lower and not (self._supremum_sought or self.is_closed):
            self._supremum_sought = True
            self._spent += 2 * self._dual_on.work
            goal = self.known * (1 + self.tol)
            with suppress(Indefinite):
                self._dual = with_supremum(self._dual, self.tol / 4, goal)
            self.ceiling = lowest(self.ceiling, self._dual.ceiling)

    @rough_slopes()
    def _errors(self) -> Estimate:
        """The error indicator: each graded cell's share of the duality gap."""
        step = self._step
        dual = self._dual
        mesh, parents = step.discretisation.with_outer_layer
        rule = quadrature(mesh.dimension, 2 * step.discretisation.order + 3)
        samples = Samples(mesh, rule, slice(None))
        gaps = np.bincount(parents, _complementarity(self.form, step, dual, samples))
        return Estimate(gaps, np.ones(len(gaps)))


def _complementarity(
    form: FluxForm, step: Step, dual: DualSolution, samples: Samples
) -> Array:
    """The relative duality gap, as an integral over each cell of the primal mesh.

    With t² the sampled maximum of r, the function t·s − Σ (σ·∇c + b div σ) is nowhere
    negative, and its integral is t∫s − N. To that comes the distance of ψ² from s.
    """
    primal = step.primal
    discretisation = step.discretisation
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
