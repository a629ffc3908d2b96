"""The steps that `van_trees` and `gill_levit` share, from the input to the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import TINY, Array, finite_or_zero
from femprior.bounds.checks import checked_tol, require_problem
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.bounds.priors.prior import Prior, as_prior
from femprior.certificate.gill_levit import Certificate, gill_levit_bound
from femprior.certificate.proof import FluxField, Proof
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.errors import InputError
from femprior.fem.adapt import entries
from femprior.fem.boundary_layers import LayeredDiscretisation
from femprior.fem.estimate import Estimate
from femprior.problem import Problem
from femprior.result import MeshPrior, Result

# By dimension: the default tolerance, the cells at which refinement stops, and the
# cells that take minutes to factorise.
DEFAULT_TOL = {1: 1e-6, 2: 1e-6, 3: 1e-4}
MOST_CELLS = {1: 5000, 2: 10_000, 3: 7000}
LARGEST_MESH = {1: 10**6, 2: 250_000, 3: 50_000}
# So many cells of an interval cost no more than two, and resolve a bell-shaped prior.
FIRST_CELLS = 8
# The share of tol that goes to the certificate's quadrature. The proof gets the rest.
QUADRATURE_SHARE = 1 / 8


@dataclass(frozen=True, eq=False)
class Candidate:
    """A proof on one mesh, which the adaptive loop may improve.

    Attributes
    ----------
    errors
        The relative error of the bound that each cell causes.
    consistency_error
        The part of their sum that comes from the difference between the proof's prior
        or field and the user's. It could raise the bound, and so is taken off.
    tol
        That of the bound.
    certificate
        The proof's, if it is known already.
    """

    proof: Proof
    errors: Array
    consistency_error: float
    tol: float
    certificate: Certificate | None = None
    jumps = np.empty(0, int)

    @property
    def estimate(self) -> Estimate:
        aim = (1 - 2 * QUADRATURE_SHARE) * self.tol
        return Estimate(self.errors / aim, np.ones(len(self.errors)))

    @property
    def score(self) -> float:
        return -self.errors.sum()


def tolerance(problem: Problem, tol: float | None) -> float:
    require_problem(problem)
    return DEFAULT_TOL[min(problem.dimension, 3)] if tol is None else checked_tol(tol)


def prepare(problem: Problem, given: object) -> tuple[FluxForm, Prior]:
    """The problem's coefficients and the normalised prior."""
    problem.require_regular()
    mesh = problem.domain.mesh
    if mesh.size > LARGEST_MESH[mesh.dimension]:
        raise InputError(
            f"The mesh has {mesh.size:,} cells, and this bound takes up to "
            f"{LARGEST_MESH[mesh.dimension]:,} in {mesh.dimension} dimension(s). Give "
            "a coarser mesh of the same domain: it is refined as needed."
        )
    prior = as_prior(problem, given)
    theta, weights = prior.coarse_rule
    centre = finite_or_zero(problem.targets.values(theta) @ weights)
    return FluxForm(problem, centre, prior.root), prior


def affordable_order(mesh: Mesh, order: int, most_entries: float) -> int:
    """That order, lowered until the cell matrices have at most so many entries."""
    while order > 3 and entries(mesh.size, mesh.dimension, order) > most_entries:
        order -= 1
    return order


def adapted(
    form: FluxForm, mesh: Mesh, candidate_on: Callable[[Mesh], Candidate]
) -> Candidate:
    """The first candidate that meets the tolerance on a refined mesh, or the best."""
    while mesh.dimension == 1 and mesh.size < FIRST_CELLS:
        mesh = refine(mesh)
    most_cells = max(MOST_CELLS[mesh.dimension], 2 * mesh.size)
    start = LayeredDiscretisation(mesh, 1, form.break_indicator, most_cells)
    return start.run(lambda each: candidate_on(each.mesh))


def certify(problem: Problem, found: Candidate) -> Certificate:
    """The certificate, with a quadrature whose error is small beside the proof's."""
    quadrature_tol = QUADRATURE_SHARE * np.clip(found.errors.sum(), found.tol, 1)
    return found.certificate or gill_levit_bound(
        problem, found.proof, quadrature_tol, matrix=True
    )


def as_result(
    method: str, problem: Problem, prior: Prior, found: Candidate, lost: float = 0
) -> Result:
    """The certified bound, less what a flux that has `lost` so much could add.

    The error of the prior's mass is taken off too. No finer mesh would lessen it.
    """
    certificate = certify(problem, found)
    gain = max(abs(certificate.sums.N.trace()), certificate.sums.least_gain, TINY)
    taken_off = found.consistency_error + 2 * lost / gain
    safe_share = max(0.0, 1 - float(taken_off + prior.error))
    error = max(found.errors.sum(), taken_off) + certificate.error
    psi = found.proof.psi
    psi = replace(psi, values=psi.values / np.sqrt(certificate.sums.mass))
    matrix = safe_share * certificate.matrix
    return Result(
        method=method,
        bound=safe_share * certificate.bound,
        matrix=matrix if len(matrix) > 1 else None,
        discretization_error=float(min(error, 1)),
        converged=bool(error <= found.tol),
        n=problem.n,
        names=problem.names,
        targets=problem.targets.names,
        distribution=MeshPrior(psi),
        proof=replace(found.proof, psi=psi),
        terms=certificate.terms,
        unknowns=psi.values.size,
        order=psi.order,
        solver="splu" if isinstance(found.proof.field, FluxField) else "quadrature",
    )
