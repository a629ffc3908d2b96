"""Ground states for a run of neighbouring n, each on the mesh and from the state of the one before."""

from collections.abc import Iterator, Sequence

from femprior.fem.adapt import Plan
from femprior.fem.eigen import State
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.ground.meshed import Operators, Settings, as_result, ground_state, solve_from
from femprior.worst_case.ground.state import solve_on

NEIGHBOURS = 3.0  # values of n further apart than this factor share nothing
RESERVE = 0.06  # a mesh is refined for this share of the tolerance, so that it lasts for several values
OVERGROWN = 3  # a mesh whose matrices have grown so much since it was made is made afresh


def ground_states(problem: Problem, ns: Sequence[float], settings: Settings) -> Iterator[Result]:
    """Every result passes the same checks as one solved alone."""
    operators, tol = Operators(problem), settings.tol
    plan: Plan | None = None
    state: State | None = None
    before, most = 0.0, 0
    for n, following in zip(ns, [*ns[1:], -1.0], strict=False):
        operator = operators.at(n)
        if operator.direction.capped or not operator.elliptic:
            yield ground_state(operator.problem, settings)
            continue
        if plan is None:
            final = solve_from(settings, operator, tol)
            most = OVERGROWN * final.plan.entries
        else:
            final = solve_on(operator, plan, tol, settings.solver, last=not settings.adapt, start=state)
            if settings.adapt and final.estimate.errors.sum() > 1:
                final = solve_from(settings, operator, tol, plan.improved(final.judged_by(RESERVE)))
        yield as_result(operator, final, settings)
        used = float(final.estimate.errors.sum())
        growth = used / before if final.plan is plan and before else 1.5
        plan, state, before = final.plan, final.state, used
        if not n / NEIGHBOURS <= following <= n * NEIGHBOURS:
            plan = None
        elif settings.adapt and used * growth > 0.9:  # refine before a pass is wasted
            plan, state, before = plan.improved(final.judged_by(RESERVE)), None, 0.0
        plan = plan.raised(following / n) if plan and n and plan.entries <= most else None
