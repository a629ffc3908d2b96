"""Ground states for a run of neighbouring n, each on the mesh and from the state of the one before."""

from collections.abc import Iterator, Sequence

from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.ground.meshed import Settings, as_result, ground_state, operator_of, solve_from
from femprior.worst_case.ground.state import Pass, solve_on

RESERVE = 0.1  # a new mesh is made for this share of the tolerance, so that it lasts for several values
NEIGHBOURS = 3.0  # values of n further apart than this factor share nothing


def ground_states(problem: Problem, ns: Sequence[float], settings: Settings) -> Iterator[Result]:
    """Every result passes the same checks as one solved alone; where it fails them, a new mesh is made."""
    previous: Pass | None = None
    tol = settings.tol
    for index, n in enumerate(ns):
        variant = problem.replace(n=n)
        operator = operator_of(variant)
        if operator.direction.capped:
            yield ground_state(variant, settings)
            continue
        if previous is not None:
            last = not settings.adapt
            previous = solve_on(
                operator, previous.plan, tol, settings.solver, last=last, start=previous.state
            )
        lasting = index + 1 < len(ns) and n / NEIGHBOURS <= ns[index + 1] <= n * NEIGHBOURS
        if previous is None or (settings.adapt and previous.estimate.errors.sum() > 1):
            reserve = RESERVE if lasting and settings.adapt and operator.elliptic and tol > 1e-10 else 1
            previous = solve_from(settings, operator, reserve * tol).judged_by(1 / reserve)
        result = as_result(operator, previous, settings)
        previous = previous if lasting else None
        yield result
