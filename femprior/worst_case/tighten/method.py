"""`tighten`: the best bound of the Gill-Levit family."""

from dataclasses import replace
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import checked_tol, require_problem, warned
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.certificate.proof import FluxField, Proof
from femprior.distributions import MeshPrior, PointMasses
from femprior.domains.domain import MAX_MESHED
from femprior.fem.element import quadrature
from femprior.fem.maximise import in_every_cell
from femprior.fem.space import Space
from femprior.problem import Problem
from femprior.result import Result, Terms
from femprior.threads import single_threaded
from femprior.worst_case.ground.adaptive import Settings
from femprior.worst_case.minimax.confusion import with_confusion_hint
from femprior.worst_case.solve import unwarned
from femprior.worst_case.tighten.bracket import PrimalDual, bracket
from femprior.worst_case.tighten.discretisation import is_affordable
from femprior.worst_case.tighten.dual import Ceiling, DualSolution, lowest, solve_dual
from femprior.worst_case.tighten.polyline import PolylineSolution, best_polyline
from femprior.worst_case.tighten.shrinkage import (
    affine_target_ceiling,
    shrinkage_ceiling,
)
from femprior.worst_case.tighten.start import (
    centred_form,
    curve_along_flux,
    curve_at_hardest_point,
    curve_of_ground_state,
    first_mesh,
)

SOLVE_TOL = 1e-4  # the default of `solve`, whose bound the result is never below
# The tolerance of a ground state that only shows where the prior lies, and of a mesh
# that only gives the ceiling. Such a mesh gets this share of the usual work.
COARSE_TOL = 1e-2
CEILING_EFFORT = 0.25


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
    optimise = _best_prior_and_field if problem.direction is None else _best_prior
    result = optimise(problem, tol)
    assert result.ceiling is not None
    result = replace(
        result,
        method="tighten",
        # A ceiling below the bound has missed a feature of F, so it is dropped.
        ceiling=result.ceiling if result.ceiling >= result.bound else np.inf,
        converged=result.discretization_error <= tol,
        energy=None,
        hint=None,
    )
    return warned(with_confusion_hint(problem, result), tol)


@single_threaded
def _best_prior(problem: Problem, tol: float) -> Result:
    fine = Settings(min(tol, SOLVE_TOL))
    best = _highest(unwarned(problem, fine, best_prior=True), unwarned(problem, fine))
    ceiling, _ = _ceiling_for(centred_form(problem, best), best, best.bound, tol)
    profiles = {**best.profiles, **ceiling.biases}
    return replace(best, ceiling=ceiling.value, profiles=profiles)


@single_threaded
def _best_prior_and_field(problem: Problem, tol: float) -> Result:
    fine = Settings(min(tol, SOLVE_TOL))
    several = problem.dimension > 1
    ground = unwarned(problem, Settings(COARSE_TOL) if several else fine)
    form = centred_form(problem, ground)
    if several and len(problem.target_names) == 1:
        best, ceiling = _on_curves(form, ground, tol)
        error = best.discretization_error
    else:
        best, ceiling = _on_mesh(form, ground, tol)
        error = 1.0

    # Unless the gain over the coarse ground state is clear, the fine one may be better.
    if several and best.bound < (1.1 + 3 * ground.discretization_error) * ground.bound:
        ground = _highest(unwarned(problem, fine), ground)
    best = _highest(best, ground)
    if ceiling.value >= best.bound > 0:
        error = min(error, 1 - best.bound / ceiling.value)
    return replace(
        best, ceiling=ceiling.value, profiles=ceiling.biases, discretization_error=error
    )


def _highest(*results: Result) -> Result:
    return max(results, key=lambda result: result.bound)


def _on_mesh(form: FluxForm, ground: Result, tol: float) -> tuple[Result, Ceiling]:
    """The best bound and the ceiling, for one parameter or for several targets."""
    problem = form.problem
    ceiling = _shrinkage_if_final(problem, ground, ground.bound, tol, effort=1)
    if ceiling is not None:
        return ground, ceiling
    mesh = first_mesh(problem, ground)
    if _may_be_best(ground, tol):
        goal = ground.bound * (1 + tol)
        space = Space(mesh, 2, dirichlet=False)
        ceiling = solve_dual(problem, space, form.centre, tol / 3, goal).ceiling
        if ceiling.value <= goal:
            return ground, ceiling

    on_curves: list[Result] = []

    def try_curve(dual: DualSolution) -> float:
        on_curves.extend(_for_hardest_combination(problem, ground, dual, tol))
        return max((result.bound for result in on_curves), default=0)

    fallback = try_curve if problem.dimension > 1 else None
    solution = bracket(form, mesh, tol, ground.bound, fallback=fallback)
    best = _highest(_mesh_result(ground, solution), *on_curves)
    return best, _dual_or_shrinkage(solution.dual, best.bound, tol)


def _for_hardest_combination(
    problem: Problem, ground: Result, dual: DualSolution, tol: float
) -> list[Result]:
    """The result on the best curve for one combination a·β of the targets, if any.

    For a unit vector a, its bound holds for all the targets, with the fields a_j v. It
    is the best where the prior gathers on a curve, as it may along a null direction of
    F. Here a is the principal axis of the biases under the dual weights.
    """
    mesh = dual.means.space.mesh
    centres = in_every_cell(mesh, quadrature(mesh.dimension, 1).points)
    biases = dual.means.biases_and_gradients(centres)[0][:, 0]
    axis = np.linalg.eigh(biases * dual.weights @ biases.T)[1][:, -1]
    single = problem.replace(target=partial(_combination, problem, axis))
    start = unwarned(single, Settings(COARSE_TOL))
    results = []
    for polyline in _near_ground_state(centred_form(single, start), start, tol):
        result = _curve_result(ground, polyline)
        assert result.proof is not None
        proof = replace(result.proof, field=result.proof.field.mixed(axis[:, None]))
        results.append(replace(result, proof=proof))
    return results


def _combination(problem: Problem, axis: Array, *theta: Array) -> Array:
    targets = problem.target_values(np.reshape(theta, (len(theta), -1)))
    return (axis @ targets).reshape(np.shape(theta[0]))


def _near_ground_state(
    form: FluxForm, ground: Result, tol: float
) -> list[PolylineSolution]:
    """The best polyline near the ground state's curve, if there is one."""
    if ground.curve is None:
        return []
    polyline = best_polyline(form, curve_of_ground_state(ground.curve), tol)
    return [polyline] if polyline else []


def _on_curves(form: FluxForm, ground: Result, tol: float) -> tuple[Result, Ceiling]:
    """The best bound and the ceiling, for one target among several parameters.

    Up to three starts are tried, for as long as the ceiling leaves room for a gain.
    """
    problem = form.problem
    polylines = _near_ground_state(form, ground, tol)

    def known() -> float:
        return max([ground.bound, *(polyline.bound for polyline in polylines)])

    def search_from(start: Array) -> None:
        polylines.extend(filter(None, [best_polyline(form, start, tol)]))

    ceiling, on_mesh = _ceiling_for(form, ground, known(), tol)
    results = [replace(ground, discretization_error=1.0)]
    if on_mesh is not None:
        results.append(_mesh_result(ground, on_mesh))
        if ceiling.value > known() * (1 + tol):
            start = curve_along_flux(problem, on_mesh)
            tried = any(polyline.passes_near(start) for polyline in polylines)
            if not tried or ceiling.value > known() * (1 + COARSE_TOL):
                search_from(start)
        if ceiling.value > known() * (1 + max(tol, COARSE_TOL)):
            search_from(curve_at_hardest_point(problem))

    results += [_curve_result(ground, polyline) for polyline in polylines]
    best = _highest(*results)
    # A curve that is within tol of the best shows as well how much is left to gain.
    close = [result for result in results if result.bound >= best.bound * (1 - tol)]
    error = min(result.discretization_error for result in close)
    return replace(best, discretization_error=error), ceiling


def _ceiling_for(
    form: FluxForm, ground: Result, known: float, tol: float
) -> tuple[Ceiling, PrimalDual | None]:
    """The ceiling for a known bound, and the solution on a mesh if that took one."""
    problem = form.problem
    affine = affine_target_ceiling(problem, tol)
    if problem.dimension > MAX_MESHED or affine.value <= known * (1 + tol):
        return affine, None
    if problem.dimension > 1:
        tol = max(tol, COARSE_TOL)
    shrinkage = _shrinkage_if_final(problem, ground, known, tol, CEILING_EFFORT)
    if shrinkage is not None:
        return lowest(affine, shrinkage), None
    solution = bracket(form, first_mesh(problem, ground), tol, known, CEILING_EFFORT)
    ceiling = _dual_or_shrinkage(solution.dual, max(known, solution.bound), tol)
    return lowest(affine, ceiling), solution


def _may_be_best(ground: Result, tol: float) -> bool:
    """Whether n is so large that the ground state may be within tol of the best."""
    if not (ground.terms and ground.energy):
        return False
    return bool(2 * tol * ground.energy > ground.terms.P)


def _shrinkage_if_final(
    problem: Problem, ground: Result, known: float, tol: float, effort: float
) -> Ceiling | None:
    """The ceiling of shrinkage, if a better one is too costly or is not needed."""
    mesh = problem.resolved_mesh
    if not is_affordable(mesh, round(len(ground.targets) / effort)):
        return shrinkage_ceiling(problem, mesh, tol)
    if _may_be_best(ground, tol):
        ceiling = shrinkage_ceiling(problem, mesh, tol)
        if ceiling.value <= known * (1 + tol):
            return ceiling
    return None


def _dual_or_shrinkage(dual: DualSolution, bound: float, tol: float) -> Ceiling:
    """The dual's ceiling; if that misses tol, the ceiling of shrinkage competes."""
    ceiling = dual.ceiling
    if ceiling.value <= bound * (1 + tol):
        return ceiling
    means = dual.means
    return lowest(ceiling, shrinkage_ceiling(means.problem, means.space.mesh, tol))


def _mesh_result(ground: Result, solution: PrimalDual) -> Result:
    psi = solution.primal.psi
    layer = solution.outer_layer
    centre = quadrature(psi.mesh.dimension, 1).points
    points = psi.mesh.at(centre, np.flatnonzero(layer))[:, :, 0]
    boundary = PointMasses(points, solution.masses[layer])
    return replace(
        _with_solution(ground, solution),
        distribution=MeshPrior(psi, boundary=boundary, layer=layer),
        proof=Proof(psi, FluxField(solution.primal.flux)),
        discretization_error=1.0,
    )


def _curve_result(ground: Result, polyline: PolylineSolution) -> Result:
    primal = polyline.solution.primal
    return replace(
        _with_solution(ground, polyline.solution),
        distribution=polyline.prior(),
        proof=Proof(primal.psi, FluxField(primal.flux), polyline.path),
        discretization_error=polyline.error,
    )


def _with_solution(ground: Result, solution: PrimalDual) -> Result:
    """With the solution's numbers. Its field is scaled to ⟨N⟩ = 1 for each target."""
    N, M, P = solution.primal.certificate.terms
    scale = len(ground.targets) / (N or 1)
    return replace(
        ground,
        bound=solution.bound,
        terms=Terms(N * scale, M * scale**2, P * scale**2),
        unknowns=solution.primal.unknowns,
        order=solution.primal.flux.order,
        solver="interior point",
        matrix=None,
    )
