"""Ceilings from means that are functions of the targets alone. They need no slack where F is singular."""

from functools import partial

import numpy as np
from scipy.optimize import minimize

from femprior.arrays import Array
from femprior.bounds.moments import TINY
from femprior.bounds.setting import Setting
from femprior.distributions import Profile
from femprior.domains import interval
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.fem.climb import Points, climb
from femprior.problem import Problem
from femprior.worst_case.tighten.bracket import bracket
from femprior.worst_case.tighten.ceiling import MARGIN, bounded, named, survey

Top = tuple[float, dict[str, Profile]]  # a ceiling, and the biases that prove it


def by_target(problem: Problem, tol: float) -> Top:
    """A ceiling for one affine target among several parameters, which needs no mesh; else infinite.

    It is that of a problem in the target, over its range and with the least information that Θ has about it:
    1/C if F is constant, and otherwise 0, since no search could be sure of more.
    """
    slope, domain = problem.linear_targets, problem.domain
    if slope is None or len(slope) > 1 or problem.dimension == 1:
        return np.inf, {}
    middle = domain.bounds.mean(axis=0)
    if not (half := float(np.abs(slope[0]) @ np.ptp(domain.bounds, axis=0)) / 2):
        return 0.0, {}
    constant = problem.constant_information and problem.n > 0
    fisher = 1 / problem.cramer_rao(*domain.sample(1)[:, 0]) if constant else 0
    reduced = Problem(interval(-half, half), fisher)
    found = bracket(Setting(reduced, np.zeros(1)), refine(reduced.domain.mesh), tol / 2)
    bias = found.ceiling.means.profiles()["bias"]
    return found.ceiling.value, {"bias": partial(_through_target, bias, slope, middle, half)}


def by_shrinking(problem: Problem, mesh: Mesh) -> Top:
    """The ceiling R²C/(R² + C) of the targets shrunk toward a point.

    R is their largest distance from that point, and C the largest Cramér-Rao bound, which may be infinite.
    """
    if not bounded(problem, mesh):
        return np.inf, {}
    grid = survey(mesh, 2)
    values = problem.target_values(*grid.at)
    middle, size = (
        (np.nanmax(values, axis=1) + np.nanmin(values, axis=1)) / 2,
        np.nanstd(values, axis=1).max(),
    )
    offsets = (values.T - middle) / (size + TINY)
    shift = minimize(
        lambda x: np.nanmax(((offsets - x) ** 2).sum(axis=1)), 0 * middle + 0.1, method="Nelder-Mead"
    )
    middle += size * shift.x
    spread = climb(partial(_distance, problem, middle), grid)[0].max()
    unbiased = climb(partial(_cramer_rao, problem), grid)[0].max()
    kept = 1 / (1 + spread / (unbiased + TINY))
    biases = [partial(_shrunk, problem, j, centre, kept) for j, centre in enumerate(middle)]
    return float(spread * kept * (1 + MARGIN)), named(biases)


def _distance(problem: Problem, middle: Array, points: Points) -> Array:
    return points.shaped(np.nansum((problem.target_values(*points.at) - middle[:, None]) ** 2, axis=0))


def _cramer_rao(problem: Problem, points: Points) -> Array:
    return points.shaped(np.nan_to_num(problem.cramer_rao(*points.at[0]), nan=0, posinf=1 / TINY))


def _shrunk(problem: Problem, target: int, centre: float, share: float, theta: Array) -> Array:
    return share * (centre - problem.target_values(theta)[target])


def _through_target(bias: Profile, slope: Array, middle: Array, half: float, theta: Array) -> Array:
    return bias((slope @ (theta - middle[:, None])).clip(-half, half))
