"""The steps that `van_trees` and `gill_levit` share, from the input to the result."""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import checked_tol, require_problem
from femprior.bounds.fisher.flux_form import FluxForm, finite_or_zero
from femprior.bounds.priors.prior import Prior, as_prior
from femprior.certificate.gill_levit import Certificate, gill_levit_bound
from femprior.certificate.proof import Proof
from femprior.errors import InputError
from femprior.fem.estimate import Estimate
from femprior.problem import Problem
from femprior.result import MeshPrior, Result

# By dimension: the default tolerance, and the cells that take minutes to factorise.
DEFAULT_TOL = {1: 1e-6, 2: 1e-6, 3: 1e-4}
LARGEST_MESH = {1: 10**6, 2: 250_000, 3: 50_000}
# So many cells of an interval cost no more than two, and resolve a bell-shaped prior.
FIRST_CELLS = 8


@dataclass(frozen=True, eq=False)
class RefinementStep:
    """What the adaptive loop reads of a solution on one mesh."""

    estimate: Estimate

    @property
    def error(self) -> float:
        """The estimated error, in units of the tolerance."""
        return float(self.estimate.errors.sum())

    @property
    def score(self) -> float:
        return -self.error

    @property
    def jumps(self) -> Array:
        return np.empty(0, int)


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
    prior = as_prior(problem, given, FIRST_CELLS)
    centre = finite_or_zero(prior.mean_and_deviation(problem.target_values)[0])
    return FluxForm(problem, centre, prior.root), prior


def certify(problem: Problem, proof: Proof, error: float) -> Certificate:
    """The certificate, with a quadrature whose error is small beside this one."""
    return gill_levit_bound(problem, proof, error / 8, matrix=True)


def as_result(
    method: str,
    problem: Problem,
    proof: Proof,
    certificate: Certificate,
    tol: float,
    *,
    consistency_error: float,
    suboptimality: float = 0.0,
) -> Result:
    """The result of a certified proof. Both errors are relative.

    The `consistency_error` comes from the difference between the proof's prior or field
    and the user's. It could raise the bound, and so is taken off. The `suboptimality`
    of a field can only lower it.
    """
    safe_share = max(0.0, 1 - float(consistency_error))
    error = min(max(consistency_error, suboptimality) + certificate.error, 1)
    psi = replace(proof.psi, values=proof.psi.values / np.sqrt(certificate.sums.mass))
    matrix = safe_share * certificate.matrix
    return Result(
        method=method,
        bound=safe_share * certificate.bound,
        matrix=matrix if len(matrix) > 1 else None,
        discretization_error=error,
        converged=error <= tol,
        n=problem.n,
        names=problem.names,
        targets=problem.target_names,
        distribution=MeshPrior(psi),
        proof=replace(proof, psi=psi),
        terms=certificate.terms,
        unknowns=psi.values.size,
        order=psi.order,
        solver="quadrature",
    )
