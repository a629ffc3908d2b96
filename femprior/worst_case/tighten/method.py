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
from femprior.problem import Problem
from femprior.progress import report_bound
from femprior.result import Result, Terms
from femprior.threads import single_threaded
from femprior.worst_case import solve
from femprior.worst_case.circle import has_curve_on_circles, on_circles
from femprior.worst_case.curve.lifting import lifted
from femprior.worst_case.ground.adaptive import Settings
from femprior.worst_case.minimax.confusion import with_confusion_hint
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
    hardest_segment,
)

SOLVE_TOL = 1e-4  # the default of `solve`, whose bound the result is never below
# The tolerance of a ground state that only shows where the prior lies, and of a mesh
# that only gives the ceiling.
COARSE_TOL = 2e-2
# The units of work for a mesh that gives the best bound. Any other gets one.
LEADING_EFFORT = 10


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
    return warned(with_confusion_hint(problem, unwarned(problem, tol)), tol)


@single_threaded
def unwarned(problem: Problem, tol: float) -> Result:
    """`tighten` for a checked tol, without hints or warnings."""
    optimise = _best_prior_and_field if problem.direction is None else _best_prior
    result, ceiling = optimise(problem, tol)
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


def _best_prior(problem: Problem, tol: float) -> tuple[Result, Ceiling]:
    fine = Settings(min(tol, SOLVE_TOL))
    best = solve.unwarned(problem, fine, best_prior=True)
    best = _highest(best, solve.unwarned(problem, fine))
    return best, _on_mesh(centred_form(problem, best), best, best, tol)[1]


def _best_prior_and_field(problem: Problem, tol: float) -> tuple[Result, Ceiling]:
    fine = Settings(min(tol, SOLVE_TOL))
    several = problem.dimension > 1 and len(problem.targets.estimated) > 1
    ground = solve.unwarned(problem, Settings(COARSE_TOL) if several else fine)
    form = centred_form(problem, ground)
    best = replace(ground, discretization_error=1.0)
    if has_curve_on_circles(problem):
        best = on_circles(problem, partial(_on_one_curve, tol=tol))
        best = _highest(
            best, replace(ground, discretization_error=best.discretization_error)
        )
    elif ground.curve is not None:
        best = _or_on_curve(form, best, curve_of_ground_state(ground.curve), tol)
    best, ceiling = _on_mesh(form, ground, best, tol)

    error = best.discretization_error if ground.curve is not None else 1.0
    # Unless the gain over the coarse ground state is clear, the fine one may be better.
    if several and best.bound < (1.1 + 3 * ground.discretization_error) * ground.bound:
        best = _highest(best, solve.unwarned(problem, fine))
    if ceiling.value >= best.bound > 0:
        error = min(error, 1 - best.bound / ceiling.value)
    return replace(best, profiles={}, discretization_error=error), ceiling


def _on_one_curve(problem: Problem, tol: float) -> Result:
    """The best result near the ground state's curve, or on a problem's only axis."""
    if problem.dimension == 1:
        return unwarned(problem, tol)
    ground = solve.unwarned(problem, Settings(COARSE_TOL))
    assert ground.curve is not None
    known = replace(ground, discretization_error=1.0)
    start = curve_of_ground_state(ground.curve)
    return _or_on_curve(centred_form(problem, ground), known, start, tol)


def _highest(*results: Result) -> Result:
    return max(results, key=lambda result: result.bound)


def _on_mesh(
    form: FluxForm, ground: Result, best: Result, tol: float
) -> tuple[Result, Ceiling]:
    """The better of a known result and that on a mesh, and the lowest ceiling."""
    problem = form.problem
    ceiling = affine_target_ceiling(problem, tol)
    if problem.dimension > MAX_MESHED or ceiling.value <= best.bound * (1 + tol):
        return best, ceiling
    curve_tol = tol
    if problem.dimension > 1 and (ground.curve or problem.direction is not None):
        tol = max(tol, COARSE_TOL)  # the mesh serves mainly for the ceiling
    shrinkage = cache(partial(shrinkage_ceiling, problem, tol))
    # At large n, shrinkage is close to the best, and so is the ground state.
    assert ground.terms is not None and ground.energy is not None
    large_n = 2 * tol * ground.energy > ground.terms.P
    suffices = large_n and shrinkage().value <= best.bound * (1 + tol)
    if suffices or not is_affordable(problem):
        return best, lowest(ceiling, shrinkage())

    bracket = Bracket(form, first_mesh(problem, ground), tol, best.bound)
    bracket.refine()
    if not bracket.is_closed and problem.dimension > 1:
        # The best prior may lie on a curve, as it does along a null direction of F.
        best = _or_on_curve(form, best, hardest_segment(problem), curve_tol)
        bracket.known = max(bracket.known, best.bound)
    if bracket.leads:
        bracket.refine(LEADING_EFFORT)
    ceiling = lowest(ceiling, bracket.ceiling())
    if not bracket.is_closed:
        ceiling = lowest(ceiling, shrinkage())
    return _or_on_bracket(best, bracket), ceiling


def _or_on_curve(form: FluxForm, known: Result, start: Array, tol: float) -> Result:
    """The better of a known result and that on the best polyline near a start."""
    problem = form.problem
    polyline = best_polyline(problem, start, tol)
    if polyline is None:
        return known
    if polyline.estimate > known.bound * (1 + tol / 2):
        line = submodel(problem, polyline.path)
        on_line = FluxForm(line, form.centre)
        bracket = Bracket(on_line, line.resolved_mesh, tol / 2, known.bound)
        bracket.refine()
        gap = bracket.ceiling().value / (bracket.known + TINY) - 1
        error = float(np.clip(polyline.error + gap, 0, 1))
        if bracket.best is not None:
            report_bound(problem, bracket.known)
            known = lifted(problem, line.path, _or_on_bracket(known, bracket))
    else:
        # A curve that is as good shows as well how much is left to gain.
        error = polyline.error + abs(polyline.estimate / (known.bound + TINY) - 1) / 2
    return replace(known, discretization_error=min(error, known.discretization_error))


def _or_on_bracket(known: Result, bracket: Bracket) -> Result:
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
