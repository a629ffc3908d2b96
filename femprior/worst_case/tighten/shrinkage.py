"""Ceilings from means that are functions of the targets alone.

Such means need no regularisation where F is singular.
"""

from functools import partial

import numpy as np

from femprior.arrays import TINY, Array, all_finite
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.distributions import Profile
from femprior.domains import interval
from femprior.domains.refine import refine
from femprior.domains.simplex import lattice
from femprior.fem.cell_points import CellPoints, in_every_cell
from femprior.fem.maximise import cell_maxima
from femprior.problem import Problem
from femprior.resolution.meshes import has_jumps
from femprior.worst_case.tighten.bracket import Bracket
from femprior.worst_case.tighten.dual import (
    MARGIN,
    Ceiling,
    check_points,
    has_ceiling,
    lowest,
    named_biases,
)

# The relative error of the Cramér-Rao bound, from numerical derivatives.
CRAMER_RAO_ERROR = 1e-6


def affine_target_ceiling(problem: Problem, tol: float) -> Ceiling:
    """A ceiling for one affine target among several parameters; else infinite.

    It needs no mesh. If F is constant, it uses the Cramér-Rao bound. Otherwise it uses
    only the target's range, since no search could be sure of the least information.
    """
    slope = problem.targets.slope
    if slope is None or len(slope) > 1 or problem.dimension == 1:
        return Ceiling(np.inf, {})
    bounds = problem.domain.bounds
    point = problem.domain.sample(1)
    to_centre = bounds.mean(axis=0) - point[:, 0]
    centre = problem.targets.values(point)[0, 0] + slope[0] @ to_centre
    radius = float(np.abs(slope[0]) @ np.ptp(bounds, axis=0)) / 2
    variance = np.inf
    if problem.constant_information:
        variance = problem.cramer_rao(*point[:, 0])
    return _normal_mean_ceiling(problem, centre, radius, variance, tol)


def shrinkage_ceiling(problem: Problem, tol: float) -> Ceiling:
    """The ceiling R²C/(R² + C) of linear shrinkage, or a lower one for one target.

    The targets are shrunk toward the middle of their ranges, from which they are at
    most R away. C is the largest Cramér-Rao bound, or infinite if the targets jump.
    """
    mesh = problem.features.mesh
    if not has_ceiling(problem, mesh):
        return Ceiling(np.inf, {})
    grid = check_points(problem, mesh, 2)
    values = problem.targets.values(*grid.at)
    values = values[:, all_finite(values)]
    centre = (values.min(axis=1) + values.max(axis=1)) / 2
    R2 = cell_maxima(partial(_squared_distance, problem, centre), grid, 0)[0].max()
    C = np.inf
    # Where a first look finds C far above R², it would lower the ceiling too little.
    first_look = in_every_cell(mesh, lattice(mesh.dimension, 1))
    helps = tol * _cramer_rao(problem, first_look).max() < R2
    affine = problem.targets.slope is not None
    if helps and (
        affine
        or not has_jumps(problem.targets.values, mesh, problem.features.resolutions)
    ):
        maxima = cell_maxima(partial(_cramer_rao, problem), grid, tol / 10)[0]
        C = maxima.max() * (1 + max(tol / 10, CRAMER_RAO_ERROR))

    shrinkage = 1 / (1 + R2 / (C + TINY))
    biases = [
        partial(_shrinkage_bias, problem, j, value, shrinkage)
        for j, value in enumerate(centre)
    ]
    linear = Ceiling(float(R2 * shrinkage * (1 + MARGIN)), named_biases(biases))
    # With very much or very little information, linear shrinkage is within tol.
    if len(centre) > 1 or not tol**2 < shrinkage < 1 - tol:
        return linear
    return lowest(linear, _normal_mean_ceiling(problem, centre[0], np.sqrt(R2), C, tol))


def _cramer_rao(problem: Problem, points: CellPoints) -> Array:
    """The Cramér-Rao bound (q, c); huge where a target cannot be identified."""
    values = problem.cramer_rao(*points.at[0])
    return points.shaped(np.nan_to_num(values, nan=0, posinf=1 / TINY))


def _normal_mean_ceiling(
    problem: Problem, centre: float, radius: float, variance: float, tol: float
) -> Ceiling:
    """The ceiling if the target, in this range, were observed with this variance."""
    reduced = Problem(interval(-radius, radius), 1 / variance)
    mesh = refine(reduced.domain.mesh)
    bracket = Bracket(FluxForm(reduced, np.zeros(1)), mesh, tol / 2)
    bracket.refine()
    bracket.certify()
    ceiling = bracket.ceiling
    if not ceiling.biases:
        return ceiling
    bias = partial(_bias_by_target, problem, ceiling.biases["bias"], centre, radius)
    return Ceiling(ceiling.value, {"bias": bias})


def _squared_distance(problem: Problem, centre: Array, points: CellPoints) -> Array:
    offsets = problem.targets.values(*points.at) - centre[:, None]
    return points.shaped(np.nansum(offsets**2, axis=0))


def _shrinkage_bias(
    problem: Problem, target: int, centre: float, shrinkage: float, theta: Array
) -> Array:
    return shrinkage * (centre - problem.targets.values(theta)[target])


def _bias_by_target(
    problem: Problem, bias: Profile, centre: float, radius: float, theta: Array
) -> Array:
    return bias((problem.targets.values(theta) - centre).clip(-radius, radius))
