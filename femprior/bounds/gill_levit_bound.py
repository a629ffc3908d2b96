"""The Gill-Levit bound for a given prior, with given fields or with the best."""

from dataclasses import replace

import numpy as np

from femprior.bounds.checks import warned
from femprior.bounds.direction import Direction
from femprior.bounds.fisher.admissibility import violations, violations_along_axes
from femprior.bounds.fisher.best_field import best_field
from femprior.bounds.fisher.flux_form import finite_or_zero
from femprior.bounds.fisher.given_field import interpolate_given_fields
from femprior.bounds.fisher.steps import as_result, certify, prepare, tolerance
from femprior.bounds.priors.density import PriorLike
from femprior.bounds.priors.prior import Prior
from femprior.fem.boundary_layers import too_small
from femprior.problem import Problem
from femprior.resolution.meshes import avoiding
from femprior.result import Result
from femprior.threads import single_threaded

# A prior counts as continuous if its jumps could change a bound by less than this.
NEGLIGIBLE_JUMP = 1e-7


def gill_levit(
    problem: Problem, prior: PriorLike, *, tol: float | None = None
) -> Result:
    """The Gill-Levit bound on the Bayes risk, <N>² / (n<M> + <P>).

    Parameters
    ----------
    problem : Problem
        It must be regular. Its `direction` is the field v; if it has none, the best
        field is found.
    prior : field, scipy.stats distribution or Result
        A density, which need not be normalised. With the best field it may jump, and
        need not vanish on the boundary.
    tol : float, optional
        The relative accuracy: by default 1e-6, or 1e-4 with three parameters.

    Returns
    -------
    Result
        `terms` holds <N>, <M> and <P>.

    Raises
    ------
    InputError
        If the flux of a given `direction` jumps or crosses the boundary, or if its <P>
        is infinite.

    References
    ----------
    Gill and Levit, "Applications of the van Trees inequality: a Bayesian Cramér-Rao
    bound".

    Tsang, "Physics-inspired forms of the Bayesian Cramér-Rao bound".

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(-1, 1), fisher=1)
    >>> round(fp.bounds.gill_levit(problem, 1).bound, 4)  # 1 − tanh 1
    0.2384
    """
    tol = tolerance(problem, tol)
    method = _with_best_fields if problem.direction is None else _with_given_fields
    return warned(method(problem, prior, tol), tol)


@single_threaded
def _with_best_fields(problem: Problem, given: PriorLike, tol: float) -> Result:
    form, prior = prepare(problem, given)
    mesh, covers = avoiding(problem.resolutions, prior.mesh)
    prior = replace(prior, mesh=mesh)
    solution, certificate, error = best_field(form, prior, _is_continuous(prior), tol)
    # The Bayes risk is at least that of the part of the prior that the mesh holds.
    left_out = 0 if covers else max(1 - certificate.sums.mass - prior.error, 0)
    result = as_result(
        "gill_levit",
        problem,
        solution.proof,
        certificate,
        tol,
        consistency_error=solution.density_error + left_out,
        suboptimality=error,
    )
    return replace(
        result, unknowns=solution.unknowns, order=solution.flux.order, solver="splu"
    )


@single_threaded
def _with_given_fields(problem: Problem, given: PriorLike, tol: float) -> Result:
    form, prior = prepare(problem, given)
    direction = Direction(problem)
    theta, weights = prior.coarse_rule
    gains = finite_or_zero(direction(theta, None) * problem.target_gradients(theta))
    gain = float(np.abs(gains.sum(axis=(0, 1))) @ weights) or 1
    found = violations(prior, direction, problem.target_values, gain, varying=True)
    faults = [
        "The flux of prior × direction crosses the boundary",
        "The flux of prior × direction jumps",
        "The flux of prior × direction vanishes so steeply that <P> is infinite",
    ]
    remedy = (
        "Leave direction out, and the best field is found for any prior; or give a "
        "direction that has no component across that place, or a prior that vanishes "
        "smoothly there."
    )
    lost = found.tolerated(problem, tol, faults, remedy)

    proof, error = interpolate_given_fields(form, prior, direction, tol)
    certificate = certify(problem, proof, max(tol, error))
    return as_result(
        "gill_levit", problem, proof, certificate, tol, consistency_error=lost + error
    )


def _is_continuous(prior: Prior) -> bool:
    # Only a pole makes the prior's mesh halve cells down to rounding.
    if too_small(prior.mesh).any():
        return False
    return violations_along_axes(prior).jump.size < NEGLIGIBLE_JUMP
