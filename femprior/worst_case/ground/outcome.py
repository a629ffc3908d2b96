"""The result of the last pass: whether it has converged, and whether its bound is proved."""

from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction, information_along
from femprior.distributions import Profile
from femprior.errors import InputError
from femprior.fem.jumps import poles
from femprior.result import MeshPrior, Result
from femprior.worst_case.ground.operator import Operator
from femprior.worst_case.ground.state import Pass

DIVERGENT = 1e-5  # a doubt that remains at the scale of rounding; |θ|^(−1/2) leaves less
UNEVEN, POLE_CELLS = 1e-4, 64  # of the mean potential, a misfit that may be a pole; cells searched
RESOLVED = 100  # times the tolerance, within which the prior must be if refinement ran out before it met it


def as_result(operator: Operator, final: Pass, tol: float, adapted: bool) -> Result:
    problem, certificate = operator.problem, final.certificate
    _require_integrable(operator, final)
    converged = final.state.converged and certificate.doubt <= tol
    if adapted or not operator.elliptic:
        converged &= final.error <= tol
    if adapted:
        converged &= final.estimate.errors.sum() <= RESOLVED
    profiles: dict[str, Profile] = {"potential": partial(_potential, operator.direction)}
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
        distribution=MeshPrior(final.psi),
        profiles=profiles,
    )


def _require_integrable(operator: Operator, final: Pass) -> None:
    """No sum of samples bounds an integral that diverges, so there would be no proof.

    A pole too faint for the quadrature to follow is sought in the cells where M is least like a polynomial.
    """
    problem, certificate = operator.problem, final.certificate
    mean, point = problem.n * certificate.terms.M, certificate.unsettled
    suspects = [point] if point is not None and certificate.doubt >= DIVERGENT else []
    if len(uneven := np.flatnonzero(np.sqrt(certificate.residuals) > UNEVEN * mean)):
        worst = uneven[np.argsort(certificate.residuals[uneven])[-POLE_CELLS:]]
        suspects.extend(poles(operator.rough, final.plan.mesh, worst).T)
    for point in suspects:
        if _potential(operator.direction, point[:, None])[0] * DIVERGENT <= mean:
            continue
        if abs(final.psi(point[:, None])[0]) <= DIVERGENT**0.5 * np.abs(final.nodal).max():
            continue
        raise InputError(
            f"fisher is infinite at {problem.place(point)}, inside the domain, and cannot be integrated "
            "there. Let the domain end at that point, or change to parameters in which it is finite."
        )


def _potential(direction: Direction, theta: Array) -> Array:
    """nM at points (p, m)."""
    problem = direction.problem
    with np.errstate(all="ignore"):
        return problem.n * information_along(problem.information(theta, strict=False), direction(theta))
