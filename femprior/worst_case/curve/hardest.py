"""`solve` for one target among several parameters."""

from dataclasses import replace
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction
from femprior.certificate.curves import submodel
from femprior.domains.domain import MAX_MESHED
from femprior.problem import Problem
from femprior.progress import report_bound
from femprior.result import Result
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.lifting import lifted
from femprior.worst_case.curve.search import search
from femprior.worst_case.ground.adaptive import Settings, ground_state


def hardest_curve(
    problem: Problem, settings: Settings, *, best_prior: bool = False
) -> Result:
    """The certified bound of the integral curve of v on which it is largest."""
    direction = Direction(problem)
    result = _solve(Flow(direction), settings, best_prior)
    if result.converged or problem.dimension > MAX_MESHED:
        return result
    # Where F jumps, the default v may point at the jump from both sides, so that its
    # curves end there. The continuous field of the solver on meshes does not.
    continuous = direction.continuous
    if continuous is direction:
        return result
    other = _solve(Flow(continuous), settings, best_prior)
    return other if other.bound >= (1 - settings.tol) * result.bound else result


def _solve(flow: Flow, settings: Settings, best_prior: bool) -> Result:
    """Find the curve, and solve on it. Each step has half of the tolerance."""
    curve = search(flow, settings.tol, best_prior)
    line = submodel(flow.problem, curve.path, direction=1)
    finer = replace(settings, tol=settings.tol / 2)
    result = ground_state(line, finer, best_prior=curve.best_prior)
    report_bound(flow.problem, result.bound)
    error = min(result.discretization_error + curve.error, 1.0)
    return replace(
        lifted(flow.problem, line.path, result),
        profiles={"potential": partial(_potential, flow)},
        discretization_error=error,
        converged=result.converged and error <= settings.tol,
    )


@np.errstate(all="ignore")
def _potential(flow: Flow, theta: Array) -> Array:
    """nM at points (p, m)."""
    return flow.terms(theta)[0]
