"""`solve` for one target among several parameters."""

from dataclasses import replace

from femprior.bounds.direction import Direction
from femprior.domains.domain import MAX_MESHED
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.search import search
from femprior.worst_case.curve.submodel import Submodel
from femprior.worst_case.ground.meshed import Settings, ground_state, operator_of

FINAL_SHARE = 0.5  # of the tolerance, for the solve on the curve; the search has the rest


def hardest_curve(problem: Problem, settings: Settings, *, best_prior: bool = False) -> Result:
    """The certified bound of the integral curve of v on which it is largest."""
    flow = Flow(operator_of(problem).direction if problem.dimension <= MAX_MESHED else Direction(problem))
    found = search(flow, settings.tol, best_prior)
    submodel = Submodel(flow, found.path)
    final = replace(settings, tol=FINAL_SHARE * settings.tol)
    result = submodel.lifted(ground_state(submodel.problem(), final, best_prior=found.tilted))
    error = min(result.discretization_error + found.error, 1.0)
    return replace(result, discretization_error=error, converged=result.converged and error <= settings.tol)
