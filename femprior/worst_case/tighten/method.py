"""`tighten`: the best bound of the Gill-Levit family."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import checked_tol, require_problem, warned
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.certificate.proof import FluxField, Proof
from femprior.distributions import MeshPrior, PointMasses, Profile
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
from femprior.worst_case.tighten.bracket import Bracket, bracket
from femprior.worst_case.tighten.ceiling import Ceiling, lowest_ceiling
from femprior.worst_case.tighten.path import Path, best_path, crossing, route
from femprior.worst_case.tighten.plain import Top, by_shrinking, by_target, lower
from femprior.worst_case.tighten.plan import within_reach
from femprior.worst_case.tighten.start import centred, first_mesh, nearly_best

SOLVE_TOL = 1e-4  # `solve`'s own default: the result is never below what that gives
ROUGH_TOL = 1e-2  # of a ground state that only shows where the prior lies, and of a ceiling on the side
CLEAR_GAIN = 1.1  # a bound so many times the rough ground state's is surely above the exact one's
SIDE_EFFORT = 0.25  # the share of the usual work for a mesh that only gives the ceiling


def tighten(problem: Problem, *, tol: float = 1e-2) -> Result:
    """The highest lower bound of the Gill-Levit family: the best prior and the best field together.

    If the problem fixes `direction`, only the prior is chosen. `.ceiling` is a number that no prior and
    field on Θ can pass; it is infinite where none is known. The bound is never below that of `solve`, and
    is valid whether or not it has converged.

    Args:
        problem: what is estimated, from what, and over which parameter space.
        tol: the relative accuracy of `bound`.
    """
    require_problem(problem)
    tol = checked_tol(tol)
    result = (_best_pair if problem.direction is None else _best_prior)(problem, tol)
    return warned(with_confusion_hint(problem, result), tol)


@single_threaded
def _best_prior(problem: Problem, tol: float) -> Result:
    fine = Settings(min(tol, SOLVE_TOL))
    ground = unwarned(problem, fine)
    best = max(
        unwarned(problem, fine, best_prior=True),
        ground,
        key=lambda result: result.bound,
    )
    ceiling, biases = _side_ceiling(centred(problem, best), best, tol, best.bound)[0]
    return _finished(
        best,
        ceiling,
        {**best.profiles, **biases},
        converged=best.discretization_error <= tol,
    )


@single_threaded
def _best_pair(problem: Problem, tol: float) -> Result:
    fine = Settings(min(tol, SOLVE_TOL))
    ground = unwarned(problem, fine if problem.dimension == 1 else Settings(ROUGH_TOL))
    setting = centred(problem, ground)
    on_curve = problem.dimension > 1 and len(problem.target_names) == 1
    best, (ceiling, biases) = (_on_curve if on_curve else _on_mesh)(
        setting, ground, tol
    )
    if (
        problem.dimension > 1
        and best.bound < (CLEAR_GAIN + 3 * ground.discretization_error) * ground.bound
    ):
        ground = max(unwarned(problem, fine), ground, key=lambda result: result.bound)
    error = best.discretization_error if on_curve else 1
    best = max(best, ground, key=lambda result: result.bound)
    if ceiling >= best.bound > 0:
        error = min(error, 1 - best.bound / ceiling)
    return _finished(
        best, ceiling, biases, discretization_error=error, converged=error <= tol
    )


def _finished(
    result: Result, ceiling: float, profiles: dict[str, Profile], **changes: Any
) -> Result:
    """A ceiling below the bound has missed a feature of F that the bound saw, so it is dropped."""
    ceiling = ceiling if ceiling >= result.bound else np.inf
    return replace(
        result,
        method="tighten",
        ceiling=ceiling,
        energy=None,
        hint=None,
        profiles=profiles,
        **changes,
    )


def _on_mesh(setting: FluxForm, ground: Result, tol: float) -> tuple[Result, Top]:
    problem, enough = setting.problem, ground.bound * (1 + tol)
    if top := _without_mesh(ground, problem, ground.bound, tol, 1):
        return ground, top
    mesh = first_mesh(problem, ground)
    if nearly_best(ground, tol):
        ceiling = lowest_ceiling(
            problem, Space(mesh, 2, dirichlet=False), setting.centre, tol / 3, enough
        )
        if ceiling.sure and ceiling.value <= enough:
            return ground, (ceiling.value, ceiling.means.profiles())
    curves: list[Result] = []

    def rival(found: Bracket) -> float:
        axis = _hardest_axis(problem, found)
        single = problem.replace(target=partial(_projected, problem, axis))
        start = unwarned(single, Settings(ROUGH_TOL))
        for path in _paths_from(centred(single, start), start, tol):
            curve = _result(ground, path.best, path, 1.0)
            assert curve.proof is not None
            curves.append(
                replace(
                    curve,
                    proof=replace(
                        curve.proof, field=curve.proof.field.mixed(axis[:, None])
                    ),
                )
            )
        return max([0, *(curve.bound for curve in curves)])

    found = bracket(
        setting, mesh, tol, ground.bound, rival=rival if problem.dimension > 1 else None
    )
    best = max(
        [_result(ground, found, None, 1.0), *curves], key=lambda result: result.bound
    )
    return best, _top(found.ceiling, best.bound, tol)


def _hardest_axis(problem: Problem, found: Bracket) -> Array:
    """The unit vector a (k,) along the biases that hold up the ceiling.

    Bounds for the one target a·β are bounds for all the targets, with the fields a_j v. They are the best
    where the prior gathers on a curve, as it may along a null direction of F, and no mesh can follow that.
    """
    ceiling = found.ceiling
    centres = in_every_cell(
        ceiling.means.space.mesh, quadrature(problem.dimension, 1).points
    )
    biases = ceiling.means.parts(centres)[0][:, 0]
    return np.linalg.eigh(biases * ceiling.pressure @ biases.T)[1][:, -1]


def _projected(problem: Problem, axis: Array, *theta: Array) -> Array:
    return (axis @ problem.target_values(np.reshape(theta, (len(theta), -1)))).reshape(
        np.shape(theta[0])
    )


def _paths_from(setting: FluxForm, ground: Result, tol: float) -> list[Path]:
    """The best path near the ground state's curve, if there is one."""
    if ground.curve is None:
        return []
    held = np.flatnonzero(ground.curve.density > 1e-8 * ground.curve.density.max())
    path = best_path(
        setting, ground.curve.points[:, max(held[0] - 1, 0) : held[-1] + 2], tol
    )
    return [path] if path else []


def _on_curve(setting: FluxForm, ground: Result, tol: float) -> tuple[Result, Top]:
    """The best of the curves that start from the ground state's and from the flux on a mesh."""
    problem, paths = setting.problem, _paths_from(setting, ground, tol)
    known = max([path.best.bound for path in paths] + [ground.bound])
    top, meshed = _side_ceiling(setting, ground, tol, known)
    results = [ground]
    if meshed is not None:
        if top[0] > known * (1 + tol):
            start, close = route(problem, meshed), top[0] <= known * (1 + ROUGH_TOL)
            if not (close and any(path.follows(start) for path in paths)):
                paths += filter(None, [best_path(setting, start, tol)])
        if top[0] > max([path.best.bound for path in paths] + [known]) * (
            1 + max(tol, ROUGH_TOL)
        ):
            paths += filter(None, [best_path(setting, crossing(problem), tol)])
        results.append(_result(ground, meshed, None, 1.0))
    results = [replace(result, discretization_error=1.0) for result in results]
    curves = [_result(ground, path.best, path, path.error) for path in paths]
    best = max(results + curves, key=lambda result: result.bound)
    # A curve that falls just short of the best tells as well how much is left to gain.
    errors = [
        c.discretization_error for c in curves if c.bound > best.bound * (1 - tol)
    ]
    return replace(
        best, discretization_error=min([best.discretization_error, *errors])
    ), top


def _side_ceiling(
    setting: FluxForm, ground: Result, tol: float, known: float
) -> tuple[Top, Bracket | None]:
    """The ceiling for a bound that was found otherwise, and the solution on a mesh if one was needed."""
    problem = setting.problem
    top = by_target(problem, tol)
    if problem.dimension > MAX_MESHED or top[0] <= known * (1 + tol):
        return top, None
    tol = tol if problem.dimension == 1 else max(tol, ROUGH_TOL)
    if plain := _without_mesh(ground, problem, known, tol, SIDE_EFFORT):
        return lower(top, plain), None
    found = bracket(setting, first_mesh(problem, ground), tol, known, SIDE_EFFORT)
    return lower(top, _top(found.ceiling, max(known, found.bound), tol)), found


def _without_mesh(
    ground: Result, problem: Problem, known: float, tol: float, effort: float
) -> Top | None:
    """The ceiling of shrinking, if the mesh is too large for a better one or if none is needed."""
    mesh = problem.resolved_mesh
    large = not within_reach(mesh, round(len(ground.targets) / effort))
    if not (large or nearly_best(ground, tol)):
        return None
    top = by_shrinking(problem, mesh, tol)
    return top if large or top[0] <= known * (1 + tol) else None


def _top(ceiling: Ceiling, bound: float, tol: float) -> Top:
    """The ceiling if it is proved, or that of shrinking if it is lower."""
    means = ceiling.means
    top = (ceiling.value, means.profiles()) if ceiling.sure else (np.inf, {})
    if top[0] <= bound * (1 + tol):
        return top
    return lower(top, by_shrinking(means.problem, means.space.mesh, tol))


def _mesh_prior(found: Bracket) -> MeshPrior:
    mesh, layer = found.psi.mesh, found.layer
    centres = mesh.at(quadrature(mesh.dimension, 1).points, np.flatnonzero(layer))[
        :, :, 0
    ]
    return MeshPrior(
        found.psi, boundary=PointMasses(centres, found.masses[layer]), layer=layer
    )


def _result(ground: Result, found: Bracket, path: Path | None, error: float) -> Result:
    """The result for a solution on Θ or on a path, with its terms scaled to have <N> = k."""
    gain, potential, kinetic = found.certificate.terms
    scale = len(ground.targets) / (gain or 1)
    return replace(
        ground,
        bound=found.bound,
        discretization_error=error,
        unknowns=found.unknowns,
        solver="interior point",
        distribution=path.curve() if path else _mesh_prior(found),
        proof=Proof(found.psi, FluxField(found.flux), path.line if path else None),
        terms=Terms(gain * scale, potential * scale**2, kinetic * scale**2),
        order=found.flux.order,
        matrix=None,
    )
