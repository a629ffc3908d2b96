"""`solve`: the ground-state prior and its bound.

This file checks the arguments and chooses between a mesh of Θ and a curve. The method
itself is `solve_on_mesh` in `ground/eigenproblem.py`, and its weak form stands in
`femprior/weak_form.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from femprior.bounds.checks import checked_tol, require_problem, warned
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.threads import single_threaded
from femprior.worst_case.circle import has_curve_on_circles, needs_curve, on_circles
from femprior.worst_case.curve.combination import with_combination_hint
from femprior.worst_case.ground.adaptive import Settings, ground_state
from femprior.worst_case.ground.continuation import ground_states
from femprior.worst_case.minimax.ambiguity import with_ambiguity_hint

# The highest order that a user may ask for, by dimension.
ORDER_LIMIT = {1: 30, 2: 20, 3: 10}
# Where ⟨P⟩ is this share of the energy, `tighten` tends to gain a third or more.
LARGE_PRIOR_INFORMATION = 0.15


def solve(
    problem: Problem,
    *,
    tol: float = 1e-4,
    order: int | None = None,
    adapt: bool = True,
    solver: str = "auto",
) -> Result:
    """A lower bound on the worst-case mean-square error of every estimator.

    It is the Gill-Levit bound ⟨N⟩² / (n⟨M⟩ + ⟨P⟩) of the prior ψ², where ψ is the
    finite-element ground state of the energy in the denominator. The bound is valid
    on any mesh: a result that misses `tol` is only weaker.

    Parameters
    ----------
    problem : Problem
        What is estimated, from what, and over which parameter space.
    tol : float
        The relative accuracy of the bound. The prior is resolved as well.
    order : int, optional
        The polynomial order of the finite elements. By default it is chosen to suit
        `tol`, or is 2 with `adapt=False`.
    adapt : bool
        If false, solve on exactly the given mesh. `tol` then governs the eigensolver
        and the quadrature.
    solver : {"auto", "arpack"}
        "arpack" forces ARPACK at any size. "auto" uses LAPACK instead on the smallest
        systems, and LOBPCG with multigrid on the largest.

    Returns
    -------
    Result
        The `bound` and the `prior` that proves it, with its `energy` and `terms`.

    Raises
    ------
    InputError
        If an argument is invalid, or Fisher information cannot bound this problem.

    Warns
    -----
    ConvergenceWarning
        If `tol` was missed. The result then has `converged=False`.

    References
    ----------
    M. Tsang, "Physics-inspired forms of the Bayesian Cramér-Rao bound" (2020).

    R. D. Gill and B. Y. Levit, "Applications of the van Trees inequality: a Bayesian
    Cramér-Rao bound" (1995).

    Examples
    --------
    One observation of a normal mean in (−1, 1) has the bound 1 / (1 + π²).

    >>> import femprior as fp
    >>> result = fp.solve(fp.Problem(fp.interval(-1, 1), fisher=1))
    >>> print(f"{result.bound:.4f}")
    0.0920
    """
    settings = _checked(problem, tol, order, adapt, solver)
    result = _with_tighten_hint(problem, unwarned(problem, settings))
    result = with_combination_hint(problem, result)
    return warned(with_ambiguity_hint(problem, result), tol)


@single_threaded
def unwarned(
    problem: Problem, settings: Settings, *, best_prior: bool = False
) -> Result:
    """`solve` for checked settings, without hints or warnings.

    With `best_prior`, the prior maximises the bound for this field even if N varies.
    """
    _require_solvable(problem)
    if has_curve_on_circles(problem) and settings.adapt:
        method = partial(unwarned, settings=settings, best_prior=best_prior)
        return on_circles(problem, method)
    if needs_curve(problem) and settings.adapt:
        # It is imported late, because scipy.spatial is slow to load.
        from femprior.worst_case.curve.hardest import hardest_curve

        return hardest_curve(problem, settings, best_prior=best_prior)
    return ground_state(problem, settings, best_prior=best_prior)


def solve_run(
    problem: Problem, ns: Sequence[float], **options: Any
) -> Iterator[Result]:
    """`solve` for each n, reusing meshes and factorisations between neighbours."""
    defaults = solve.__kwdefaults__ or {}
    settings = _checked(problem, **(defaults | options))
    _require_solvable(problem)
    results: Iterator[Result]
    if needs_curve(problem):
        results = (unwarned(problem.replace(n=n), settings) for n in ns)
    else:
        results = ground_states(problem, ns, settings)
    for result in results:
        hinted = with_combination_hint(problem, _with_tighten_hint(problem, result))
        yield warned(hinted, settings.tol)


def checked_order(problem: Problem, order: object) -> int:
    most = ORDER_LIMIT[min(problem.dimension, 3)]
    if not isinstance(order, Integral) or not 1 <= int(order) <= most:
        raise InputError(
            f"order is {order!r:.40}. Give a whole number from 1 to {most}, or leave "
            "it out."
        )
    return int(order)


def _checked(
    problem: Problem, tol: float, order: int | None, adapt: bool, solver: str
) -> Settings:
    require_problem(problem)
    if solver not in ("auto", "arpack"):
        raise InputError(f'solver is {solver!r:.40}. Give "auto" or "arpack".')
    tol = checked_tol(tol)
    if order is not None:
        order = checked_order(problem, order)
    return Settings(tol, order, adapt, solver)


def _require_solvable(problem: Problem) -> None:
    problem.require_regular()
    if problem.dimension > 3 and not needs_curve(problem):
        raise InputError(
            f"A direction for {len(problem.targets.names)} targets needs a mesh, and "
            f"meshes stop at 3 parameters; here there are {problem.dimension}. Leave "
            "it out, or take one target at a time, such as "
            f'target="{problem.names[0]}".'
        )


def _with_tighten_hint(problem: Problem, result: Result) -> Result:
    """The result, with a hint if `tighten` is likely to gain much."""
    assert result.terms is not None and result.energy is not None
    # An angle's ⟨P⟩ holds the circle's curvature, which no prior can lower.
    if problem.targets.has_angles:
        return result
    data_dominate = LARGE_PRIOR_INFORMATION * result.energy > result.terms.P
    if data_dominate and problem.direction != "natural":
        return result
    proviso = "" if problem.direction is None else ", with no direction given,"
    hint = f"tighten{proviso} is likely to give a much higher bound here."
    return replace(result, hint=hint)
