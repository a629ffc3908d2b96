"""`minimax`: the best of three lower bounds on the minimax risk."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from femprior.bounds.checks import checked_tol, require_problem
from femprior.certificate.overlap import overlap_estimate, required_model, whole_n
from femprior.distributions import PointMasses
from femprior.domains.domain import MAX_MESHED
from femprior.errors import InputError
from femprior.estimators import posterior_mean
from femprior.problem import Problem
from femprior.progress import report_bound
from femprior.result import Result
from femprior.result.summary import OVERLAP_SOLVER
from femprior.threads import single_threaded
from femprior.worst_case import solve
from femprior.worst_case.ground.adaptive import Settings
from femprior.worst_case.minimax.bracket import RiskBracket, exact_bracket
from femprior.worst_case.minimax.objective import OverlapObjective
from femprior.worst_case.minimax.search import MOST_POINTS, search
from femprior.worst_case.tighten.method import SOLVE_TOL, tightened

# In several dimensions `tighten` takes long to do better than this.
TIGHTEN_TOL = 1e-2
INSIDE_THE_CIRCLE = (
    "upper is for estimates that may lie inside the circle. The angle from .estimator "
    "can have a larger risk: measure it with fp.risk."
)


@single_threaded
def minimax(problem: Problem, *, tol: float = 1e-3) -> Result:
    """A lower bound on the minimax risk: the worst error that no estimator avoids.

    It is the best of three arguments, and the printed result says which: the overlap
    bound of the points that are hardest to tell apart; their exact Bayes risk, where
    the data can be summed; and a Fisher bound, where the prior is too wide for points.
    Right at the threshold of one parameter, `bounds.ziv_zakai` can be higher still.

    Parameters
    ----------
    problem : Problem
        It must have a model, which need not be regular. Its n is rounded up if the
        model needs a whole number. For a quantum state without a measurement, the bound
        holds for every measurement.
    tol : float
        The relative width of the bracket, or else the gain at which the search stops.

    Returns
    -------
    Result
        `bound` is the lower bound. `prior.points` (p, m), `prior.weights` and
        `prior.overlaps` are the point masses, unless a Fisher bound was higher. `upper`
        is the worst risk of `estimator`, and infinite if none is known. In that case
        `converged` says only whether the search has settled, and otherwise whether the
        bracket is narrower than `tol`. Neither gives a warning.

    References
    ----------
    P. J. Kempthorne, "Numerical specification of discrete least favorable prior
    distributions".

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(-1, 1), model=fp.models.normal("x"))
    >>> round(fp.minimax(problem).bound, 3)
    0.45
    """
    require_problem(problem)
    tol = checked_tol(tol)
    model = required_model(problem, "minimax")
    whole = problem.replace(n=whole_n(problem))
    results = []
    for result in _arguments(whole, tol):
        report_bound(problem, result.bound)
        results.append(result)
    best = max(results, key=lambda result: result.bound)
    masses = best.prior
    if isinstance(masses, PointMasses) and len(masses.weights) <= 2 * MOST_POINTS:
        gram = model.gram(masses.points, whole.n, len(masses.weights))
        masses = replace(masses, overlaps=np.exp(gram.log.real))
    best = replace(best, method="minimax", distribution=masses, ceiling=None, hint=None)

    bracket = min(results, key=lambda result: result.upper or np.inf)
    # An upper end below the bound has missed a feature that the bound saw.
    if bracket.upper is None or bracket.upper < best.bound:
        return replace(best, upper=np.inf)
    width = _width(best.bound, bracket.upper)
    return replace(
        best,
        upper=bracket.upper,
        estimator=posterior_mean(whole, bracket) if model.classical else None,
        discretization_error=width,
        converged=width <= tol,
        hint=INSIDE_THE_CIRCLE if problem.targets.has_angles else None,
    )


def _arguments(problem: Problem, tol: float) -> Iterator[Result]:
    """The result of each argument in turn, until the exact bracket closes."""
    # On an interval the bracket needs no start, and is far quicker than the search.
    overlap = start = None
    if problem.dimension > 1:
        yield (overlap := _overlap_result(problem, tol))
        start = cast(PointMasses, overlap.prior).points
    bracket = None
    with suppress(InputError):  # if the fault lies in the model, the search names it
        bracket = exact_bracket(problem, tol, start)
    if bracket:
        yield (exact := _bracket_result(problem, bracket, tol))
        if exact.converged:
            return
    if overlap is None:
        yield (overlap := _overlap_result(problem, tol))
    known = max(overlap.bound, bracket.lower if bracket else 0)
    with suppress(InputError):  # the model is not regular, or needs too large a mesh
        yield from _fisher_results(problem, known, tol)


def _overlap_result(problem: Problem, tol: float) -> Result:
    (points, weights, _), gain = search(OverlapObjective(problem), tol)
    order = np.lexsort(points[::-1])
    outline = problem.domain.mesh if problem.dimension <= MAX_MESHED else None
    masses = PointMasses(points[:, order], weights[order], outline)
    value, error = overlap_estimate(problem, masses)
    model = required_model(problem, "minimax")
    if value <= error and (value or model.hidden_rounding(masses.peak, problem.n) > 1):
        model.require_accounted(problem.n)
        raise InputError(
            f"The model's rounding near {problem.place(masses.peak)} could hide all "
            f"that n = {problem.n:g} observations tell. Lower n. Or subtract large "
            "offsets, as in 1e17 + x, and write small probabilities themselves, as "
            "sin(x)^2 for 1 - cos(x)^2."
        )
    shortfall = gain + (error / value if value > 0 else 1)
    bound = max(value - error, 0.0)
    return _of_masses(problem, masses, bound, shortfall, tol, OVERLAP_SOLVER)


def _bracket_result(problem: Problem, bracket: RiskBracket, tol: float) -> Result:
    lower, upper, masses, risk = bracket
    width = _width(lower, upper)
    result = _of_masses(problem, masses, lower, width, tol, "interior point")
    return replace(result, upper=upper, profiles={"risk": risk})


def _of_masses(
    problem: Problem,
    masses: PointMasses,
    bound: float,
    shortfall: float,
    tol: float,
    solver: str,
) -> Result:
    return Result(
        method="minimax",
        bound=bound,
        discretization_error=shortfall,
        converged=shortfall <= tol,
        unknowns=masses.points.size + masses.weights.size,
        solver=solver,
        n=problem.n,
        names=problem.names,
        targets=problem.targets.names,
        distribution=masses,
    )


def _width(lower: float, upper: float) -> float:
    return float(upper / lower - 1) if lower else np.inf if upper else 0.0


def _fisher_results(problem: Problem, known: float, tol: float) -> Iterator[Result]:
    """The results of `solve` and, if it could gain enough, `tighten`."""
    ground = solve.unwarned(problem, Settings(min(tol, SOLVE_TOL)))
    yield ground
    # On a range of w standard errors, the prior's share of the information is about
    # (2π/w)². `tighten` gains about as much as a range of w + 4 would.
    terms = ground.terms
    share = terms.P / (problem.n * terms.M + terms.P) if terms else 1.0
    coarse = tol if problem.dimension == 1 else max(tol, TIGHTEN_TOL)
    if ground.bound * (1 + 2 * share**1.5) > max(known, ground.bound) * (1 + coarse):
        yield tightened(problem, ground, coarse)
