"""What every method checks before it starts, and warns of when it ends."""

import warnings
from numbers import Real

from femprior.errors import ConvergenceWarning, InputError
from femprior.problem import Problem
from femprior.result import Result

FINEST_TOL = 1e-12  # rounding takes over below this


def require_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise InputError(
            f"The problem is {problem!r:.60}. Make one with fp.Problem(domain, fisher)."
        )


def checked_tol(tol: object) -> float:
    if not isinstance(tol, Real) or not FINEST_TOL <= float(tol) < 1:
        raise InputError(
            f"tol is {tol!r:.40}. "
            f"It is relative: give a number from {FINEST_TOL:g} to below 1."
        )
    return float(tol)


def warned(result: Result, tol: float) -> Result:
    """The result, with a warning at the caller's caller if it has not converged."""
    if not result.converged:
        warnings.warn(
            f"{result.method} did not reach tol={tol:g}: its estimated error is "
            f"{result.discretization_error:.2g}. "
            "The bound is valid, but may be weaker by that much.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return result
