"""Adaptive refinement of a mesh until polynomials follow a prior's density."""

from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.density import UnnormalisedDensity
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine, with_vertices
from femprior.errors import InputError
from femprior.fem.boundary_layers import fit_breaks, too_small
from femprior.fem.cellwise import interpolate, read
from femprior.fem.element import quadrature
from femprior.resolution.meshes import resolving

# By dimension: the order of the interpolant, its L¹ error relative to the mass, and the
# number of new cells at which refinement stops. Quadrature on the mesh is far more
# accurate than the interpolant.
ORDER = {1: 15, 2: 7, 3: 5}
TOL = {1: 1e-9, 2: 1e-5, 3: 3e-3}
MOST_CELLS = {1: 4000, 2: 1500, 3: 4000}
# Enough steps to halve a cell down to rounding, at two places in turn.
MOST_STEPS = 120
# The number of sample points that look for the mass, if the mesh shows none.
SEARCH_POINTS = 2**20
# An error that is smaller than another by this factor can be ignored beside it.
DOMINANCE = 100


def rule_degree(dimension: int) -> int:
    """The degree of the quadrature that measures the interpolant's error."""
    return 2 * ORDER[dimension] + 1


def mesh_for_density(
    density: UnnormalisedDensity, least_cells: int
) -> tuple[Mesh, bool]:
    """The refined mesh, and whether it has vertices on jumps or kinks of the density.

    An interval starts with `least_cells`, if it has fewer.
    """
    mesh = _first_mesh(density, least_cells)
    most_cells = mesh.size + MOST_CELLS[mesh.dimension]
    has_breakpoints = mesh.dimension == 1 and any(
        each.has_inner_singularity for each in density.resolutions
    )

    def root(theta: Array, roots: Array) -> Array:
        return np.sqrt(density(theta, roots, strict=False))

    failed_points = density.check_points[:, :0]
    just_cut = False
    for _ in range(MOST_STEPS):
        fit = _DensityInterpolant(density, mesh)
        fit.check_at(failed_points)
        allowed_per_cell = fit.allowed / mesh.size
        unresolved = np.maximum(fit.errors, fit.root_errors) > allowed_per_cell
        if unresolved.any() and not just_cut:
            cut = fit_breaks(mesh, root, np.flatnonzero(unresolved))
            if cut is not mesh:
                mesh = cut
                just_cut = has_breakpoints = True
                continue
        just_cut = False
        if mesh.size > most_cells:
            break
        fit.errors[too_small(mesh)] = 0
        if fit.errors.sum() <= fit.allowed:
            failed_points = fit.check_at(fit.check_points())
            if not failed_points.size:
                break
        threshold = max(allowed_per_cell, fit.errors.max() / DOMINANCE)
        mesh = refine(mesh, fit.errors > threshold)
    return mesh, has_breakpoints


def _first_mesh(density: UnnormalisedDensity, least_cells: int) -> Mesh:
    """A mesh on which no narrow feature of the density lies between the nodes."""
    mesh = density.mesh
    parts = least_cells // mesh.size
    if mesh.dimension == 1 and parts > 1:
        mesh = with_vertices(mesh, mesh.at(np.arange(1, parts)[None] / parts))
    mesh, _, unresolved = resolving(density.resolutions, mesh)
    if unresolved.any():
        vertex = mesh.vertices[:, mesh.cells[0, unresolved.argmax()]]
        raise InputError(
            "prior has a thin, curved ridge or valley near "
            f"{density.problem.place(vertex)}, which no mesh of flat cells can follow. "
            "Change to parameters in which it is straight, or widen it."
        )
    return mesh


class _DensityInterpolant:
    """The interpolant π_h of a density π on a mesh.

    Attributes
    ----------
    errors, root_errors
        ∫|π − π_h| and ∫|π − (√π)_h²| on each cell.
    allowed
        The tolerance for the sum of `errors`.
    """

    def __init__(self, density: UnnormalisedDensity, mesh: Mesh) -> None:
        order = ORDER[mesh.dimension]
        self.density = density
        self.interpolant = interpolate(mesh, order, partial(density, strict=False))

        rule = quadrature(mesh.dimension, rule_degree(mesh.dimension))
        _, values, volume = read(mesh, density, rule.points)
        weights = rule.weights * volume
        basis = rule.table(order)[0].T
        nodal = self.interpolant.values
        through_root = (np.sqrt(nodal.clip(0)) @ basis) ** 2
        self.errors = (np.abs(values - nodal @ basis) * weights).sum(axis=1)
        self.root_errors = (np.abs(values - through_root) * weights).sum(axis=1)
        self.volumes = weights.sum(axis=1)
        self.mass = float((values * weights).sum())
        self.allowed = TOL[mesh.dimension] * self.mass

    def check_at(self, theta: Array) -> Array:
        """Raise `errors` where points show far larger ones, and return those points."""
        if not theta.size:
            return theta
        mesh = self.interpolant.mesh
        cells, reference = locate(mesh, theta)
        refinable = (cells >= 0) & ~too_small(mesh)[cells]
        exact = self.density(theta, strict=False)
        pointwise = np.abs(exact - self.interpolant.within(cells, reference))
        errors = refinable * pointwise * self.volumes[cells] / DOMINANCE
        failed = errors > np.maximum(self.errors[cells], self.allowed)
        np.maximum.at(self.errors, cells[failed], errors[failed])
        return theta[:, failed]

    def check_points(self) -> Array:
        """The density's own or, if no mass has been seen yet, any that have some."""
        density = self.density
        if self.mass or density(density.check_points, strict=False).any():
            return density.check_points
        theta = density.problem.domain.sample(SEARCH_POINTS)
        return theta[:, density(theta, strict=False) > 0]
