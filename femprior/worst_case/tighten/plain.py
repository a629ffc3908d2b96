"""Ceilings from means that are functions of the targets alone. They need no slack where F is singular."""

from functools import partial

import numpy as np
from scipy.optimize import minimize

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.distributions import Profile
from femprior.domains import interval
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.fem.maximise import CellPoints, cell_maxima
from femprior.problem import Problem
from femprior.resolution.meshes import has_jumps
from femprior.worst_case.tighten.bracket import bracket
from femprior.worst_case.tighten.ceiling import MARGIN, bounded, named, survey

SLOPE_ERROR = (
    1e-6  # of the Cramér-Rao bound, where the targets' gradients are numerical
)

Top = tuple[float, dict[str, Profile]]  # a ceiling, and the biases that prove it


def by_target(problem: Problem, tol: float) -> Top:
    """A ceiling for one affine target among several parameters, which needs no mesh; else infinite.

    Its information is 1/C if F is constant, and otherwise 0, since no search could be sure of more.
    """
    slope, domain = problem.linear_targets, problem.domain
    if slope is None or len(slope) > 1 or problem.dimension == 1:
        return np.inf, {}
    inside, half = (
        domain.sample(1),
        float(np.abs(slope[0]) @ np.ptp(domain.bounds, axis=0)) / 2,
    )
    middle = problem.target_values(inside)[:, 0] + slope @ (
        domain.bounds.mean(axis=0) - inside[:, 0]
    )
    unbiased = (
        problem.cramer_rao(*inside[:, 0]) if problem.constant_information else np.inf
    )
    return _reduced(problem, middle[0], half, unbiased, tol)


def by_shrinking(problem: Problem, mesh: Mesh, tol: float) -> Top:
    """The ceiling R²C/(R² + C) of the targets shrunk toward a point, or a lower one for a single target.

    R is their largest distance from that point. C is the largest Cramér-Rao bound, or infinite if they jump.
    """
    if not bounded(problem, mesh):
        return np.inf, {}
    grid = survey(mesh, 2)
    middle = _middle(problem.target_values(*grid.at))
    spread = cell_maxima(partial(_distance, problem, middle), grid)[0].max()
    broken = problem.linear_targets is None and has_jumps(problem.target_values, mesh)
    unbiased = (
        np.inf if broken else cell_maxima(partial(cramer_rao, problem), grid)[0].max()
    )
    unbiased *= 1 + SLOPE_ERROR * (problem.linear_targets is None)
    share = 1 / (1 + spread / (unbiased + TINY))
    biases = [
        partial(_shrunk, problem, j, centre, share) for j, centre in enumerate(middle)
    ]
    top = float(spread * share * (1 + MARGIN)), named(biases)
    if len(middle) > 1 or not tol**2 < share < 1 - tol:
        return top
    return lower(top, _reduced(problem, middle[0], np.sqrt(spread), unbiased, tol))


def lower(first: Top, second: Top) -> Top:
    return second if second[0] < first[0] else first


def _reduced(
    problem: Problem, middle: float, half: float, unbiased: float, tol: float
) -> Top:
    """The ceiling of a problem in the target alone, over its range and with this Cramér-Rao bound."""
    reduced = Problem(interval(-half, half), 1 / unbiased)
    ceiling = bracket(
        FluxForm(reduced, np.zeros(1)), refine(reduced.domain.mesh), tol / 2
    ).ceiling
    return ceiling.value, {
        "bias": partial(
            _through, problem, ceiling.means.profiles()["bias"], middle, half
        )
    }


def _middle(values: Array) -> Array:
    """About the centre (k,) of the smallest ball around these points (k, m)."""
    values = values[:, np.isfinite(values).all(axis=0)].T
    middle, size = (
        (values.max(axis=0) + values.min(axis=0)) / 2,
        np.ptp(values, axis=0).max() + TINY,
    )
    offsets, simplex = (
        (values - middle) / size,
        np.eye(len(middle) + 1, len(middle)) / 10,
    )
    found = minimize(
        lambda x: ((offsets - x) ** 2).sum(axis=1).max(),
        simplex[-1],
        method="Nelder-Mead",
        options={"initial_simplex": simplex, "xatol": 1e-3},
    )
    return middle + size * found.x


def _distance(problem: Problem, middle: Array, points: CellPoints) -> Array:
    return points.shaped(
        np.nansum((problem.target_values(*points.at) - middle[:, None]) ** 2, axis=0)
    )


def cramer_rao(problem: Problem, points: CellPoints) -> Array:
    """The Cramér-Rao bound (q, c), huge where a target cannot be identified."""
    return points.shaped(
        np.nan_to_num(problem.cramer_rao(*points.at[0]), nan=0, posinf=1 / TINY)
    )


def _shrunk(
    problem: Problem, target: int, centre: float, share: float, theta: Array
) -> Array:
    return share * (centre - problem.target_values(theta)[target])


def _through(
    problem: Problem, bias: Profile, middle: float, half: float, theta: Array
) -> Array:
    return bias((problem.target_values(theta) - middle).clip(-half, half))
