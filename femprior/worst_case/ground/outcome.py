"""The result of the last pass: whether it has converged, and whether its bound is proved."""

from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction, information_along
from femprior.distributions import Profile
from femprior.errors import InputError
from femprior.result import MeshPrior, Result
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.step import Pass

RESOLVED = 100  # times the tolerance, within which the prior must be if refinement ran out before it met it


def as_result(operator: Hamiltonian, final: Pass, tol: float, adapted: bool) -> Result:
    problem, certificate = operator.problem, final.certificate
    if certificate.pole is not None:
        raise InputError(
            f"fisher is infinite at {problem.place(certificate.pole)}, inside the domain, and cannot be "
            "integrated there. Let the domain end at that point, or change to parameters in which "
            "it is finite."
        )
    proof = final.proof
    converged = final.state.converged and certificate.error <= tol
    if adapted or not operator.elliptic:
        converged &= final.error <= tol
    if adapted:
        converged &= final.estimate.errors.sum() <= RESOLVED
    profiles: dict[str, Profile] = {
        "potential": partial(_potential, operator.direction)
    }
    if problem.has_metric:
        profiles["volume"] = problem.metric_volume
    return Result(
        method="solve",
        bound=certificate.bound,
        energy=certificate.energy,
        terms=certificate.terms,
        discretization_error=float(final.error),
        converged=bool(converged),
        unknowns=len(final.state.x),
        order=final.plan.order,
        solver=final.state.solver,
        n=problem.n,
        names=problem.names,
        targets=problem.target_names,
        distribution=MeshPrior(proof.psi),
        proof=proof,
        profiles=profiles,
    )


def _potential(direction: Direction, theta: Array) -> Array:
    """nM at points (p, m)."""
    problem = direction.problem
    with np.errstate(all="ignore"):
        return problem.n * information_along(
            problem.information(theta, strict=False), direction(theta)
        )
