"""`tighten`: the best bound of the Gill-Levit family."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.checks import checked_tol, require_problem, warned
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.certificate.curves import submodel
from femprior.certificate.proof import FluxField, Proof
from femprior.distributions import MeshPrior, PointMasses
from femprior.domains.domain import MAX_MESHED
from femprior.fem.element import quadrature
from femprior.numerics.matrices import Indefinite
from femprior.problem import Problem
from femprior.progress import report_bound
from femprior.result import Result, Terms
from femprior.threads import single_threaded
from femprior.worst_case import solve
from femprior.worst_case.circle import has_curve_on_circles, needs_curve, on_circles
from femprior.worst_case.curve.combination import (
    hardest_combination,
    with_combination_hint,
)
from femprior.worst_case.curve.lifting import lifted
from femprior.worst_case.ground.adaptive import Settings
from femprior.worst_case.minimax.ambiguity import with_ambiguity_hint
from femprior.worst_case.tighten.bracket import Bracket, is_affordable
from femprior.worst_case.tighten.dual import Ceiling, lowest
from femprior.worst_case.tighten.polyline import best_polyline
from femprior.worst_case.tighten.shrinkage import (
    affine_target_ceiling,
    shrinkage_ceiling,
)
from femprior.worst_case.tighten.start import (
    centred_form,
    curve_of_ground_state,
    first_mesh,
)

SOLVE_TOL = 1e-4  # the default of `solve`, whose bound the result is never below
CEILING_TOL = 2e-2  # of a mesh that serves mainly for the ceiling
# The units of `bracket.WORK` for a mesh that gives the best bound. Any other gets one.
LEADING_EFFORT = 16


def tighten(problem: Problem, *, tol: float = 1e-2) -> Result:
    """The highest lower bound of the Gill-Levit family: the best prior and field.

    The bound is never below that of `solve`, and is valid whether or not it has
    converged.

    Parameters
    ----------
    problem : Problem
        What is estimated, from what, and over which parameter space. If it fixes
        `direction`, only the prior is chosen.
    tol : float, optional
        The relative accuracy of `bound`.

    Returns
    -------
    Result
        Its `ceiling` is a number that no prior and field on Θ can pass, or infinite
        where none is known.

    Warns
    -----
    ConvergenceWarning
        If `tol` is missed.

    References
    ----------
    Gill and Levit, "Applications of the van Trees inequality: a Bayesian Cramér-Rao
    bound".

    Ben-Haim and Eldar, "A lower bound on the Bayesian MSE based on the optimal bias
    function".

    Examples
    --------
    For ten tosses of a coin, the bound is the minimax risk 1/(4(1 + √10)²).

    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), "1/(x*(1 - x))", n=10)
    >>> result = fp.tighten(coin, tol=1e-4)
    >>> print(f"{result.bound:.5f} {result.ceiling:.5f}")
    0.01443 0.01443
    """
    require_problem(problem)
    tol = checked_tol(tol)
    result = tightened(problem, _solved(problem, tol), tol)
    result = with_combination_hint(problem, result)
    return warned(with_ambiguity_hint(problem, result), tol)


@single_threaded
def tightened(problem: Problem, ground: Result, tol: float) -> Result:
    """`tighten` from the result of `solve`, without checks, hints or warnings."""
    optimise = _best_prior_and_field if problem.direction is None else _best_prior
    result, ceiling = optimise(problem, ground, tol)
    return replace(
        result,
        method="tighten",
        # A ceiling below the bound has missed a feature of F, so it is dropped.
        ceiling=ceiling.value if ceiling.value >= result.bound else np.inf,
        profiles={**result.profiles, **ceiling.biases},
        converged=result.discretization_error <= tol,
        energy=None,
        hint=None,
    )


def _best_prior(problem: Problem, ground: Result, tol: float) -> tuple[Result, Ceiling]:
    best = _highest(_solved(problem, tol, best_prior=True), ground)
    return best, _improved_on_mesh(problem, best, tol)[1]


def _best_prior_and_field(
    problem: Problem, ground: Result, tol: float
) -> tuple[Result, Ceiling]:
    known = _best_on_curve(problem, ground, tol) if needs_curve(problem) else ground
    best, ceiling = _improved_on_mesh(problem, known, tol)
    # For several targets, only a ceiling can tell what a curve leaves to gain.
    one_of_several = problem.dimension > len(problem.targets.estimated) == 1
    error = best.discretization_error if one_of_several else 1.0
    if ceiling.value >= best.bound > 0:
        error = min(error, 1 - best.bound / ceiling.value)
    return replace(best, profiles={}, discretization_error=error), ceiling


def _solved(problem: Problem, tol: float, best_prior: bool = False) -> Result:
    return solve.unwarned(problem, Settings(min(tol, SOLVE_TOL)), best_prior=best_prior)


def _highest(*results: Result) -> Result:
    return max(results, key=lambda result: result.bound)


def _best_on_curve(problem: Problem, ground: Result, tol: float) -> Result:
    """The best result near the ground state's curve, or on a problem's only axis."""
    if problem.dimension == 1:
        return tightened(problem, ground, tol)
    if has_curve_on_circles(problem):
        found = on_circles(
            problem, lambda own: _best_on_curve(own, _solved(own, tol), tol)
        )
        error = found.discretization_error
        return _highest(found, replace(ground, discretization_error=error))
    assert ground.curve is not None
    known = replace(ground, discretization_error=1.0)
    start = curve_of_ground_state(ground.curve)
    return _improved_on_polyline(problem, known, start, tol)


def _improved_on_mesh(
    problem: Problem, known: Result, tol: float
) -> tuple[Result, Ceiling]:
    """The better of a known result and that on a mesh, and the lowest ceiling."""
    ceiling = affine_target_ceiling(problem, tol)
    if problem.dimension > MAX_MESHED or ceiling.value <= known.bound * (1 + tol):
        return known, ceiling
    mesh_tol = tol
    if problem.dimension > 1 and (known.curve or problem.direction is not None):
        mesh_tol = max(tol, CEILING_TOL)
    shrinkage = cache(partial(shrinkage_ceiling, problem, mesh_tol))
    # At large n, shrinkage is close to the best, and so is the ground state.
    assert known.terms is not None
    large_n = 2 * mesh_tol * problem.n * known.terms.M > known.terms.P
    suffices = large_n and shrinkage().value <= known.bound * (1 + mesh_tol)
    if suffices or not is_affordable(problem):
        return known, lowest(ceiling, shrinkage())

    form = centred_form(problem, known)
    try:
        bracket = Bracket(form, first_mesh(problem, known), tol, known.bound, mesh_tol)
    except Indefinite:
        return known, lowest(ceiling, shrinkage())
    bracket.refine()
    if bracket.is_wide and problem.dimension > 1 and not known.curve:
        # The best prior may lie on a curve, as it does along a null direction of F.
        start = hardest_combination(problem).segment
        known = _improved_on_polyline(problem, known, start, tol)
        bracket.known = max(bracket.known, known.bound)
    if bracket.leads:
        bracket.refine(LEADING_EFFORT)
    if not bracket.is_closed:
        bracket.ceiling = lowest(ceiling, bracket.ceiling, shrinkage())
    bracket.certify()
    return _improved_by_bracket(known, bracket), bracket.ceiling


def _improved_on_polyline(
    problem: Problem, known: Result, start: Array, tol: float
) -> Result:
    """The better of a known result and that on the best polyline near a start."""
    form = centred_form(problem, known)
    # No curve can show an error that is as small as the rounding of its targets.
    if known.rmse < np.spacing(np.abs(form.centre).max()) / tol:
        return known
    polyline = best_polyline(problem, start, tol)
    if polyline is None:
        return known
    if polyline.estimate > known.bound * (1 + tol / 2):
        line = submodel(problem, polyline.path)
        on_line = FluxForm(line, form.centre)
        try:
            bracket = Bracket(on_line, line.features.mesh, tol / 2, known.bound)
        except Indefinite:
            return known
        bracket.refine()
        bracket.certify()
        gap = bracket.ceiling.value / (bracket.known + TINY) - 1
        error = float(np.clip(polyline.error + gap, 0, 1))
        if bracket.best is not None:
            report_bound(problem, bracket.known)
            known = lifted(problem, line.path, _improved_by_bracket(known, bracket))
    else:
        # A curve that is as good shows as well how much is left to gain.
        error = polyline.error + abs(polyline.estimate / (known.bound + TINY) - 1) / 2
    return replace(known, discretization_error=min(error, known.discretization_error))


def _improved_by_bracket(known: Result, bracket: Bracket) -> Result:
    """The better of a known result and the bracket's, whose field has ⟨N⟩ = k."""
    if bracket.best is None or bracket.best[1].bound <= known.bound:
        return known
    step, certificate = bracket.best
    psi = step.primal.psi
    layer = step.outer_layer
    centre = quadrature(psi.mesh.dimension, 1).points
    points = psi.mesh.at(centre, np.flatnonzero(layer))[:, :, 0]
    boundary = PointMasses(points, step.masses[layer])
    N, M, P = certificate.terms
    scale = len(known.targets) / N
    return replace(
        known,
        bound=certificate.bound,
        terms=Terms(N * scale, M * scale**2, P * scale**2),
        distribution=MeshPrior(psi, boundary=boundary, layer=layer),
        proof=Proof(psi, FluxField(step.primal.flux)),
        unknowns=step.primal.unknowns,
        order=step.primal.flux.order,
        solver="interior point",
        matrix=None,
    )
