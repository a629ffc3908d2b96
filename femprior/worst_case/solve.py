"""`solve`: the ground-state prior and its bound."""

import warnings
from dataclasses import replace
from numbers import Integral, Real

from femprior.errors import ConvergenceWarning, InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.ground.meshed import Settings, ground_state

FINEST_TOL = 1e-12  # rounding takes over below this
MAX_ORDER = {1: 30, 2: 20, 3: 10}  # that a user may ask for
LOOSE = 0.15  # where P is this share of the energy, `tighten` has been seen to gain a third or more


def solve(
    problem: Problem, *, tol: float = 1e-4, order: int | None = None, adapt: bool = True, solver: str = "auto"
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
    require_problem(problem)
    if solver not in ("auto", "arpack"):
        raise InputError(f'solver is {solver!r:.40}. Give "auto" or "arpack".')
    order = None if order is None else checked_order(problem, order)
    return warned(_advised(problem, unwarned(problem, Settings(checked_tol(tol), order, adapt, solver))), tol)


def unwarned(problem: Problem, settings: Settings, *, best_prior: bool = False) -> Result:
    """`solve` for checked settings. With `best_prior`, the prior that maximises the bound for this field."""
    problem.require_regular()
    if problem.dimension > 3 and len(problem.target_names) > 1:
        raise InputError(
            f"{len(problem.target_names)} targets at once need a mesh, and meshes stop at 3 parameters; here "
            f'there are {problem.dimension}. Take one target at a time, such as target="{problem.names[0]}".'
        )
    return ground_state(problem, settings, best_prior=best_prior)


def require_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"The problem is {problem!r:.60}. Make one with fp.Problem(domain, fisher).")


def checked_tol(tol: object) -> float:
    if not isinstance(tol, Real) or not FINEST_TOL <= float(tol) < 1:
        raise InputError(f"tol is {tol!r:.40}. It is relative: give a number from {FINEST_TOL:g} to below 1.")
    return float(tol)


def checked_order(problem: Problem, order: object) -> int:
    most = MAX_ORDER[min(problem.dimension, 3)]
    if not isinstance(order, Integral) or not 1 <= int(order) <= most:
        raise InputError(f"order is {order!r:.40}. Give a whole number from 1 to {most}, or leave it out.")
    return int(order)


def warned(result: Result, tol: float) -> Result:
    """The result, with a warning at the caller's caller if it has not converged."""
    if not result.converged:
        warnings.warn(
            f"{result.method} did not reach tol={tol:g}: its estimated error is "
            f"{result.discretization_error:.2g}. The bound is valid, but may be weaker by that much.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return result


def _advised(problem: Problem, result: Result) -> Result:
    assert result.terms is not None and result.energy is not None
    if result.terms.P < LOOSE * result.energy and problem.direction != "natural":
        return result
    free = "" if problem.direction is None else ", with no direction given,"
    return replace(result, hint=f"tighten{free} is likely to give a much higher bound here.")
