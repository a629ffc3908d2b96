"""The last step of the adaptive loop, as a `Result`."""

from dataclasses import replace
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction
from femprior.certificate.proof import LagrangeField, Proof
from femprior.distributions import ModelProfile, Profile
from femprior.errors import InputError
from femprior.fem.function import Function
from femprior.problem.semidefinite import information_along
from femprior.result import MeshPrior, Result
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.step import AdaptiveStep

# If refinement ran out after the bound met the tolerance, the result has converged as
# long as the prior is within this multiple of it.
PRIOR_TOL_FACTOR = 100


def as_result(
    hamiltonian: Hamiltonian, last: AdaptiveStep, tol: float, adapted: bool
) -> Result:
    problem = hamiltonian.problem
    certificate = last.certificate
    if certificate.pole is not None:
        raise InputError(
            f"fisher is infinite at {problem.place(certificate.pole)}, inside the "
            "domain, and cannot be integrated there. Let the domain end at that point, "
            "or change to parameters in which it is finite."
        )
    eigenpair = last.state.eigenpair
    error = min(last.error + certificate.error, 1.0)
    converged = eigenpair.converged and certificate.error <= tol
    if adapted or not hamiltonian.elliptic:
        converged &= error <= tol
    if adapted:
        converged &= last.estimate.errors.sum() <= PRIOR_TOL_FACTOR

    profiles = {"potential": potential_profile(hamiltonian.direction)}
    if problem.has_metric:
        profiles["volume"] = problem.metric_volume
    proof = _proof_on_domain(last)
    return Result(
        method="solve",
        bound=certificate.bound,
        energy=certificate.energy,
        terms=certificate.terms,
        discretization_error=float(error),
        converged=bool(converged),
        unknowns=len(eigenpair.x),
        order=last.hp.order,
        solver=eigenpair.solver,
        n=problem.n,
        names=problem.names,
        targets=problem.targets.names,
        distribution=MeshPrior(proof.psi),
        proof=proof,
        ties=np.transpose(last.ties) if last.ties else None,
        profiles=profiles,
    )


def _proof_on_domain(step: AdaptiveStep) -> Proof:
    """ψ with mass 1, and v. Both are extended by zero to the cells left out."""
    mesh, _ = step.hp.whole
    kept = step.hp.kept

    def extended(nodal: Array) -> Array:
        if kept.all():
            return nodal
        values = np.zeros((*nodal.shape[:-1], mesh.size))
        values[..., kept] = nodal
        return values

    psi = step.state.proof.psi.values.T / np.sqrt(step.certificate.sums.mass)
    field = step.state.proof.field
    assert isinstance(field, LagrangeField)
    if field.order:
        field = replace(field, values=extended(field.values))
    return Proof(Function(mesh, step.hp.order, extended(psi).T), field)


def potential_profile(direction: Direction) -> Profile:
    """nM, as a function of θ."""
    return ModelProfile(partial(_potential, direction), direction.problem.cost)


def _potential(direction: Direction, theta: Array) -> Array:
    problem = direction.problem
    with np.errstate(all="ignore"):
        F = problem.information(theta, strict=False)
        return problem.n * information_along(F, direction(theta))
