"""`minimax`: the highest lower bound on the minimax risk that femprior can prove."""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import checked_tol, require_problem
from femprior.certificate.overlap import (
    centred_targets,
    overlap_estimate,
    required_model,
    whole_n,
)
from femprior.certificate.rounding import hidden_rounding
from femprior.distributions import PointMasses
from femprior.domains.domain import MAX_MESHED
from femprior.errors import InputError
from femprior.muting import muted
from femprior.problem import Problem
from femprior.result import Result
from femprior.result.summary import OVERLAP_SOLVER
from femprior.threads import single_threaded
from femprior.worst_case.minimax.bracket import exact_bracket
from femprior.worst_case.minimax.objective import OverlapObjective
from femprior.worst_case.minimax.search import MOST_POINTS, BestMasses, search, spread
from femprior.worst_case.solve import solve
from femprior.worst_case.tighten.method import tighten

# The search keeps the first of these shares of Θ from its boundary at which it can run.
# Many models fail on the boundary itself, as σ = x does at 0.
MARGINS = (0.0, 1e-9, 1e-6)
# `solve` is quick for one or two parameters and a model of at most so many numbers.
SMALL_MODEL = 64
# A prior whose variance is so many times its bound spans about 20 standard errors.
WIDE = 16.0
# The Cramér-Rao variance is sampled at this many points of Θ.
VARIANCE_POINTS = 64
# Its maximum may pass the largest sample by this factor.
SAMPLING = 1.25
# It has a narrow peak where it passes the known bound by this factor.
PEAK = 2.0
# In several dimensions `tighten` takes minutes to do better than this.
TIGHTEN_TOL = 1e-2


def minimax(problem: Problem, *, tol: float = 1e-3) -> Result:
    """The highest lower bound on the minimax risk that femprior can prove.

    It is the best of three arguments, and the printed result says which: the overlap
    bound of the points that are hardest to tell apart; their exact Bayes risk, where
    the data can be summed; and a Fisher bound, where the prior is too wide for points.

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
        is the worst risk of an actual estimator, and infinite if none is known. In that
        case `converged` says only whether the search has settled, and otherwise
        whether the bracket is narrower than `tol`. Neither gives a warning.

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
    required_model(problem, "minimax")
    return _highest(problem.replace(n=whole_n(problem)), tol)


@single_threaded
def _highest(problem: Problem, tol: float) -> Result:
    # On an interval the bracket needs no start, and is far quicker than the search.
    bracket = _bracket(problem, tol, None) if problem.dimension == 1 else None
    if bracket is not None and bracket.converged:
        return _with_overlaps(problem, bracket)
    best, value = _overlap_result(problem, _searched(problem, tol), tol)
    assert isinstance(best.prior, PointMasses)
    model = required_model(problem, "minimax")
    if best.bound == 0 and hidden_rounding(model, best.mode, problem.n) > 1:
        _refuse_rounding(problem, best.mode)
    if problem.dimension > 1:
        bracket = _bracket(problem, tol, best.prior)
    candidates = [best] if bracket is None else [best, bracket]
    known = max(result.bound for result in candidates)
    closed = bracket is not None and bracket.converged
    if not closed and _fisher_could_win(problem, best, known, tol):
        candidates += _fisher_results(problem, known, tol)
    best = max(candidates, key=lambda result: result.bound)
    if value > 0 and best.bound == 0:
        _refuse_rounding(problem, best.mode)
    best = _with_overlaps(problem, best)
    best = replace(best, method="minimax", ceiling=None, hint=None)

    upper = np.inf if bracket is None or bracket.upper is None else bracket.upper
    # An upper end below the bound has missed a feature that the bound saw.
    if not best.bound <= upper < np.inf:
        return replace(best, upper=np.inf)
    width = upper / best.bound - 1 if best.bound else np.inf
    return replace(
        best, upper=upper, discretization_error=width, converged=width <= tol
    )


def _refuse_rounding(problem: Problem, point: Array) -> NoReturn:
    required_model(problem, "minimax").require_accounted(problem.n)
    raise InputError(
        f"The model's rounding near {problem.place(point)} could hide all that "
        f"n = {problem.n:g} observations tell. Subtract large offsets, as in "
        "1e17 + x, and write small probabilities themselves, as sin(x)^2 for "
        "1 - cos(x)^2."
    )


def _searched(problem: Problem, tol: float) -> BestMasses:
    """The search, as close to the boundary of Θ as the model can be evaluated."""
    for margin in MARGINS[:-1]:
        try:
            return search(OverlapObjective(problem, margin), tol)
        except InputError:
            continue
    return search(OverlapObjective(problem, MARGINS[-1]), tol)


def _overlap_result(
    problem: Problem, found: BestMasses, tol: float
) -> tuple[Result, float]:
    """The result for these masses, and its bound before the error was taken off."""
    points, weights, _ = found.masses
    order = np.lexsort(points[::-1])
    outline = problem.domain.mesh if problem.dimension <= MAX_MESHED else None
    masses = PointMasses(points[:, order], weights[order], outline)
    value, error = overlap_estimate(problem, masses)
    shortfall = found.gain + (min(error / value, 1) if value > 0 else 1)
    result = Result(
        method="minimax",
        bound=max(value - error, 0.0),
        discretization_error=shortfall,
        converged=shortfall <= tol,
        unknowns=points.size + weights.size,
        solver=OVERLAP_SOLVER,
        n=problem.n,
        names=problem.names,
        targets=problem.target_names,
        distribution=masses,
    )
    return result, value


def _bracket(problem: Problem, tol: float, start: PointMasses | None) -> Result | None:
    """The exact bracket, unless it is out of reach or rests on the model's rounding."""
    try:
        result = exact_bracket(problem, tol, start)
    except InputError:  # if the fault lies in the model, the search names it
        return None
    if result is None or not isinstance(result.prior, PointMasses):
        return result
    # The error of the overlap bound of a few masses shows what the model's rounding
    # costs.
    prior = result.prior
    heaviest = np.argsort(-prior.weights)[:16]
    masses = PointMasses(prior.points[:, heaviest], prior.weights[heaviest])
    _, error = overlap_estimate(problem, masses)
    return result if error <= max(tol, 1e-4) * result.bound else None


def _with_overlaps(problem: Problem, result: Result) -> Result:
    """The result with the overlaps of its point masses, unless they are too many."""
    masses = result.prior
    if not isinstance(masses, PointMasses) or len(masses.weights) > 2 * MOST_POINTS:
        return result
    model = required_model(problem, "minimax")
    gram = model.gram(masses.points, problem.n, len(masses.weights))
    return replace(result, distribution=replace(masses, overlaps=np.exp(gram.log.real)))


def _fisher_could_win(
    problem: Problem, points: Result, known: float, tol: float
) -> bool:
    """Whether a Fisher bound may pass the `known` one by more than tol.

    Where it is quick, it is always tried. Elsewhere the most that it can give is
    estimated: the bound for the largest Cramér-Rao variance, on the whole range of the
    targets. On narrow priors the overlap bound is the higher one, except for mixed
    states, so only a wide prior elsewhere in Θ can pass narrow masses.
    """
    model = required_model(problem, "minimax")
    if problem.dimension <= 2 and model.size <= SMALL_MODEL:
        return True
    objective = OverlapObjective(problem, MARGINS[-1])
    mode = objective.project(points.mode[:, None])
    theta = np.hstack([mode, spread(objective, VARIANCE_POINTS)])
    try:
        variances = objective.cramer_rao(theta)
    except InputError:  # the model fails on the boundary, which a Fisher bound may not
        return True
    # Between the samples it rises no further than it varies among them.
    largest = variances.max()
    typical = np.median(variances)
    variance = largest
    if typical < largest:
        variance = min(SAMPLING * largest, 2 * largest - typical)
    width = np.linalg.norm(np.ptp(problem.target_values(theta), axis=1))
    if not (model.classical and _is_narrow(problem, points)):
        width += 4 * np.sqrt(variance)  # about what mass on the boundary gains
    elif variance > PEAK * known:
        # A peak that held a wide prior would have drawn the points away.
        variance = typical
    with np.errstate(divide="ignore"):
        ceiling = 1 / (1 / variance + (2 * np.pi / width) ** 2)
    return not ceiling <= known * (1 + tol)


def _is_narrow(problem: Problem, points: Result) -> bool:
    """Whether the search has settled on masses that span few standard errors."""
    masses = points.prior
    assert isinstance(masses, PointMasses)
    beta = centred_targets(problem, masses.points, masses.weights)
    return points.converged and (beta**2 @ masses.weights).sum() < WIDE * points.bound


def _fisher_results(problem: Problem, known: float, tol: float) -> list[Result]:
    """The results of `solve` and, if it could gain enough, `tighten`."""
    results = []
    coarse = tol if problem.dimension == 1 else max(tol, TIGHTEN_TOL)
    try:
        with muted():
            ground = solve(problem, tol=min(tol, 1e-4))
            results.append(ground)
            # On a range of w standard errors, the prior's share of the information is
            # about (2π/w)². `tighten` gains about as much as a range of w + 4 would.
            terms = ground.terms
            share = terms.P / (problem.n * terms.M + terms.P) if terms else 1.0
            predicted = ground.bound * (1 + 2 * share**1.5)
            if predicted > max(known, ground.bound) * (1 + coarse):
                results.append(tighten(problem, tol=coarse))
    except InputError:  # the model is not regular, or the targets need too large a mesh
        pass
    return results
