"""The search for a mesh on which polynomials follow a prior's density."""

from functools import partial
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.density import Density
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine, with_vertices
from femprior.errors import InputError
from femprior.fem.boundary_layers import fit_breaks, too_small
from femprior.fem.cellwise import interpolate, read
from femprior.fem.element import quadrature
from femprior.resolution.meshes import resolving

# By dimension: the order of the polynomials, how closely they follow the density (in total mass), and the
# number of cells past which the search stops. Quadrature on the mesh is far more accurate than they are.
ORDER = {1: 15, 2: 7, 3: 5}
MISFIT = {1: 1e-9, 2: 1e-5, 3: 3e-3}
MOST_CELLS = {1: 4000, 2: 1500, 3: 4000}
ROUNDS = 120  # enough to halve a cell down to rounding at two places in turn
LAST_RESORT = 2**20  # points that look for the mass, if the mesh shows none
SEAMLESS = 1e-9  # of the mass: a step or a misfit that is too small to count as a jump
SURPRISE = 100  # a hint that finds this many times a cell's misfit has seen what the cell has not


class _Fit:
    """The interpolant π_h; and on each cell ∫|π − π_h|, ∫|π − (√π)_h²|, the volume and the mass."""

    def __init__(self, density: Density, mesh: Mesh) -> None:
        order = ORDER[mesh.dimension]
        rule = quadrature(mesh.dimension, degree(mesh.dimension))
        _, values, volume = read(mesh, density, rule.points)
        weights, basis = rule.weights * volume, rule.table(order)[0].T
        self.density, self.follower = (
            density,
            interpolate(mesh, order, partial(density, strict=False)),
        )
        nodal = self.follower.values
        guesses = nodal @ basis, (np.sqrt(np.maximum(nodal, 0)) @ basis) ** 2
        self.misfit, self.rough = (np.abs(values - guesses) * weights).sum(axis=2)
        self.volumes, self.masses = weights.sum(axis=1), (values * weights).sum(axis=1)
        self.mass = float(self.masses.sum())
        self.allowed = MISFIT[mesh.dimension] * self.mass

    def is_continuous(self) -> bool:
        """On an interval: whether π_h follows π too closely to hide a jump, and has none at a vertex."""
        mesh, ends = self.follower.mesh, self.follower.values[:, :2].T
        if mesh.dimension > 1:
            return False
        one_side = np.empty(mesh.points.shape[1])
        one_side[mesh.cells] = ends
        steps = np.abs(ends - one_side[mesh.cells]).max(axis=0)
        return bool(self.misfit.sum() + steps @ self.volumes <= SEAMLESS * self.mass)

    def notice(self, theta: Array) -> Array:
        """Raise each cell's misfit to what these points suggest. Return those that saw something new."""
        if not theta.size:
            return theta
        mesh = self.follower.mesh
        cells, reference = locate(mesh, theta)
        missed = np.abs(
            self.density(theta, None, False) - self.follower.within(cells, reference)
        )
        missed *= (
            self.volumes[cells] / SURPRISE * ((cells >= 0) & ~too_small(mesh)[cells])
        )
        new = missed > np.maximum(self.misfit[cells], self.allowed)
        np.maximum.at(self.misfit, cells[new], missed[new])
        return theta[:, new]

    def hints(self) -> Array:
        """The points where the prior says that its mass lies or, if none is seen, any that hold some."""
        density = self.density
        if self.mass or density(density.hints, None, False).any():
            return density.hints
        theta = density.problem.domain.sample(LAST_RESORT)
        return theta[:, density(theta, None, False) > 0]


class Survey(NamedTuple):
    mesh: Mesh
    broken: bool = False  # whether vertices had to be put on jumps or kinks
    smooth: bool = (
        False  # whether the density is known to have neither, apart from poles
    )
    masses: Array | None = (
        None  # of the cells by the rule of `degree`, if they are at hand
    )


def degree(dimension: int) -> int:
    return 2 * ORDER[dimension] + 1


def survey(density: Density, cells: int) -> Survey:
    """Refine until polynomials follow the density, with vertices on its breaks.

    An interval starts with so many `cells`, if it has fewer.
    """
    mesh = density.mesh
    if mesh.dimension == 1 and (parts := cells // mesh.size) > 1:
        mesh = with_vertices(mesh, mesh.at(np.arange(1, parts)[None] / parts))
    mesh, _, unresolved = resolving(density.resolutions, mesh)
    if unresolved.any():
        place = density.problem.place(
            mesh.vertices[:, mesh.cells[0, unresolved.argmax()]]
        )
        raise InputError(
            f"prior has a thin, curved ridge or valley near {place}, which no mesh of flat cells can follow. "
            "Change to parameters in which it is straight, or widen it."
        )
    most, watched = MOST_CELLS[mesh.dimension] + mesh.size, density.hints[:, :0]
    fitted = False
    broken = mesh.dimension == 1 and any(
        each.has_inner_singularity for each in density.resolutions
    )

    def root(theta: Array, roots: Array) -> Array:
        return np.sqrt(density(theta, roots, False))

    for _ in range(ROUNDS):
        fit = _Fit(density, mesh)
        fit.notice(watched)
        misfit, each = fit.misfit, fit.allowed / mesh.size
        suspects = np.flatnonzero(np.maximum(misfit, fit.rough) > each)
        if (
            not fitted
            and suspects.size
            and (finer := fit_breaks(mesh, root, suspects)) is not mesh
        ):
            mesh, fitted, broken = finer, True, True
            continue
        if mesh.size > most:
            break
        misfit[too_small(mesh)], fitted = 0, False
        if (
            misfit.sum() <= fit.allowed
            and not (watched := fit.notice(fit.hints())).size
        ):
            return Survey(mesh, broken, not broken and fit.is_continuous(), fit.masses)
        mesh = refine(mesh, misfit > max(each, misfit.max() / SURPRISE))
    return Survey(mesh, broken)
