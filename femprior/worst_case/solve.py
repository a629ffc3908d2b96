"""`solve`: the ground-state prior and its bound."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from femprior.bounds.checks import checked_tol, require_problem, warned
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.threads import single_threaded
from femprior.worst_case.ground.adaptive import Settings, ground_state
from femprior.worst_case.ground.continuation import ground_states
from femprior.worst_case.minimax.confusion import with_confusion_hint

MAX_ORDER = {1: 30, 2: 20, 3: 10}  # that a user may ask for
LOOSE = 0.15  # where P is this share of the energy, `tighten` has been seen to gain a third or more


def solve(
    problem: Problem,
    *,
    tol: float = 1e-4,
    order: int | None = None,
    adapt: bool = True,
    solver: str = "auto",
) -> Result:
    """A lower bound on the worst-case mean-square error of every estimator, and the prior that proves it.

    The bound is valid on any mesh. A result that misses `tol` is only weaker; it comes with
    `converged=False` and a `ConvergenceWarning`.

    Args:
        problem: what is estimated, from what, and over which parameter space.
        tol: the relative accuracy of `bound`. The prior is resolved as well.
        order: of the finite elements. By default it is chosen, or 2 with `adapt=False`.
        adapt: if false, solve on exactly the given mesh; `tol` then governs the eigensolver and quadrature.
        solver: "auto", or "arpack" to force ARPACK at any size.
    """
    settings = _checked(problem, tol, order, adapt, solver)
    result = _advised(problem, unwarned(problem, settings))
    return warned(with_confusion_hint(problem, result), tol)


def solve_run(
    problem: Problem, ns: Sequence[float], **options: Any
) -> Iterator[Result]:
    """`solve` with these options for each n, reusing meshes and factorisations between neighbours."""
    settings = _checked(problem, **{**(solve.__kwdefaults__ or {}), **options})
    _require_solvable(problem)
    on_mesh = problem.dimension == 1 or len(problem.target_names) > 1
    alone = (unwarned(problem.replace(n=n), settings) for n in ns)
    for result in ground_states(problem, ns, settings) if on_mesh else alone:
        yield warned(_advised(problem, result), settings.tol)


def _checked(
    problem: Problem, tol: float, order: int | None, adapt: bool, solver: str
) -> Settings:
    require_problem(problem)
    if solver not in ("auto", "arpack"):
        raise InputError(f'solver is {solver!r:.40}. Give "auto" or "arpack".')
    return Settings(
        checked_tol(tol),
        None if order is None else checked_order(problem, order),
        adapt,
        solver,
    )


@single_threaded
def unwarned(
    problem: Problem, settings: Settings, *, best_prior: bool = False
) -> Result:
    """`solve` for checked settings. With `best_prior`, the prior that maximises the bound for this field."""
    _require_solvable(problem)
    if problem.dimension > 1 and len(problem.target_names) == 1 and settings.adapt:
        from femprior.worst_case.curve.hardest import (
            hardest_curve,
        )  # scipy.spatial is slow to import

        return hardest_curve(problem, settings, best_prior=best_prior)
    return ground_state(problem, settings, best_prior=best_prior)


def _require_solvable(problem: Problem) -> None:
    problem.require_regular()
    if problem.dimension > 3 and len(problem.target_names) > 1:
        raise InputError(
            f"{len(problem.target_names)} targets at once need a mesh, and meshes stop at 3 parameters; here "
            f'there are {problem.dimension}. Take one target at a time, such as target="{problem.names[0]}".'
        )


def checked_order(problem: Problem, order: object) -> int:
    most = MAX_ORDER[min(problem.dimension, 3)]
    if not isinstance(order, Integral) or not 1 <= int(order) <= most:
        raise InputError(
            f"order is {order!r:.40}. Give a whole number from 1 to {most}, or leave it out."
        )
    return int(order)


def _advised(problem: Problem, result: Result) -> Result:
    assert result.terms is not None and result.energy is not None
    if LOOSE * result.energy > result.terms.P and problem.direction != "natural":
        return result
    free = "" if problem.direction is None else ", with no direction given,"
    return replace(
        result, hint=f"tighten{free} is likely to give a much higher bound here."
    )
