"""`solve` for one target among several parameters."""

from dataclasses import replace

from femprior.bounds.direction import Direction
from femprior.certificate.curves import submodel
from femprior.domains.domain import MAX_MESHED
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.lifting import lifted
from femprior.worst_case.curve.search import search
from femprior.worst_case.ground.adaptive import Settings, ground_state, hamiltonian_of

FINAL_SHARE = (
    0.5  # of the tolerance, for the solve on the curve; the search has the rest
)


def hardest_curve(
    problem: Problem, settings: Settings, *, best_prior: bool = False
) -> Result:
    """The certified bound of the integral curve of v on which it is largest."""
    result = _along(Flow(Direction(problem)), settings, best_prior)
    if result.converged or problem.dimension > MAX_MESHED:
        return result
    # Where F jumps, the default v may point at the jump from both sides, and its curves end there.
    continuous = hamiltonian_of(problem).direction
    if continuous.frozen is None:
        return result
    other = _along(Flow(continuous), settings, best_prior)
    return other if other.bound >= (1 - settings.tol) * result.bound else result


def _along(flow: Flow, settings: Settings, best_prior: bool) -> Result:
    found = search(flow, settings.tol, best_prior)
    line = submodel(flow.problem, found.path, direction=1)
    final = replace(settings, tol=FINAL_SHARE * settings.tol)
    result = lifted(flow, line.path, ground_state(line, final, best_prior=found.tilted))
    error = min(result.discretization_error + found.error, 1.0)
    return replace(
        result,
        discretization_error=error,
        converged=result.converged and error <= settings.tol,
    )
