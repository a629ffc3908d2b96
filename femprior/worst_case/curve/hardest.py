"""`solve` for one target among several parameters, or for too many for a mesh."""

from dataclasses import replace

from femprior.bounds.direction import Direction
from femprior.certificate.curves import submodel
from femprior.problem import Problem
from femprior.progress import report_bound
from femprior.result import Result
from femprior.worst_case.curve.combination import with_one_target
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.lifting import lifted
from femprior.worst_case.curve.search import search
from femprior.worst_case.ground.adaptive import Settings, ground_state
from femprior.worst_case.ground.outcome import potential_profile


def hardest_curve(
    problem: Problem, settings: Settings, *, best_prior: bool = False
) -> Result:
    """The certified bound of the integral curve of v on which it is largest.

    The search and the solve on its curve have half of the tolerance each.
    """
    single, weights = with_one_target(problem)
    flow = Flow(Direction(single))
    curve = search(flow, settings.tol, best_prior)
    line = submodel(problem, curve.path, direction=weights[:, None])
    finer = replace(settings, tol=settings.tol / 2)
    result = ground_state(line, finer, best_prior=curve.best_prior)
    report_bound(problem, result.bound)
    error = min(result.discretization_error + curve.error, 1.0)
    return replace(
        lifted(problem, line.path, result),
        profiles={"potential": potential_profile(flow.direction)},
        discretization_error=error,
        converged=result.converged and error <= settings.tol,
    )
