"""A user's prior as a checked, normalised density on Θ, with a mesh that has found its features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.density import Density, as_density
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.errors import InputError
from femprior.fem.element import lagrange, quadrature
from femprior.fem.function import Function
from femprior.fem.jumps import Coefficient
from femprior.fem.walls import fit_breaks, too_small
from femprior.problem import Problem

# By dimension: the order of the polynomials, how closely they follow the density (in total mass), and the
# number of cells past which the search stops. Quadrature on the mesh is far more accurate than they are.
ORDER = {1: 11, 2: 7, 3: 5}
MISFIT = {1: 1e-9, 2: 1e-5, 3: 3e-3}
MOST_CELLS = {1: 4000, 2: 1500, 3: 4000}
ROUNDS = 120  # enough to halve a cell down to rounding at two places in turn
SCOUTS = {1: 2**13, 2: 2**15, 3: 2**15}  # points that look for peaks between the nodes
HINTED = 8  # times fewer are enough for a prior that points out its own mass
LAST_SCOUTS = 2**20  # if those see nothing
SURPRISE = 100  # a scout that finds this many times a cell's misfit has seen what the cell has not
INSET = 1e-9  # nodes lie this far inside their cell, so that a jump along a facet belongs to neither side
WORST_ERROR = 0.02  # a mass more uncertain than this is not that of a usable density


@dataclass(frozen=True, eq=False)
class Prior:
    """The density π on Θ. Its mass is 1 to within the relative `error`."""

    density: Density
    mesh: Mesh
    mass: float  # of `density`
    error: float
    broken: bool  # whether vertices had to be put on jumps or kinks

    def __call__(self, theta: Array) -> Array:
        """π (m,) at any points (p, m); 0 outside Θ."""
        inside = self.density.problem.domain.contains(theta)
        values = np.zeros(len(inside))
        if inside.any():
            values[inside] = self.inside(theta.compress(inside, axis=1), strict=False)
        return values

    def inside(self, theta: Array, roots: Array | None = None, strict: bool = True) -> Array:
        """π at points known to lie in Θ. Unless `strict`, an infinite or undefined value counts as 0."""
        return self.density(theta, roots, strict) / self.mass

    def root(self, theta: Array, roots: Array) -> Array:
        """√π at points of Θ or of its boundary."""
        return np.sqrt(self.inside(theta, roots, strict=False))

    def rule(self, degree: int) -> tuple[Array, Array]:
        """Points (p, m) where π > 0 and weights (m,) for averages over π, from that degree on each cell."""
        theta, weights = _weigh(self.mesh, self.inside, degree)
        keep = weights.ravel() > 0
        return theta.compress(keep, axis=1), weights.ravel()[keep]

    def mean_and_deviation(self, f: Callable[[Array, None], Array]) -> tuple[Array, Array]:
        """The means and standard deviations (k,) of a function with values (k, m), by a low rule."""
        theta, weights = self.low_rule
        values = f(theta, None)
        mean = values @ weights
        return mean, np.sqrt((values - mean[:, None]) ** 2 @ weights)

    @cached_property
    def low_rule(self) -> tuple[Array, Array]:
        """A cheap rule with weights that sum to 1, for the sizes of things."""
        theta, weights = self.rule(ORDER[self.mesh.dimension] + 1)
        return theta, weights / weights.sum()

    @cached_property
    def psi(self) -> Function:
        """√π as a polynomial on each cell."""
        return interpolate(self.mesh, ORDER[self.mesh.dimension], self.root)


def as_prior(problem: Problem, prior: object) -> Prior:
    """The prior that a field, a frozen `scipy.stats` distribution or a result describes on Θ."""
    if isinstance(prior, Prior):
        return prior
    density = as_density(problem, prior)
    mesh, broken = (density.mesh, False) if density.resolved else _survey(density)
    degree = 2 * ORDER[mesh.dimension] + 1
    rough, fine = (_weigh(mesh, density, d)[1].sum(axis=1) for d in (degree, degree + 4))
    mass, doubt = float(fine.sum()), np.abs(fine - rough)
    if not mass > 0:
        raise InputError(
            "prior is 0 at every point tried in the parameter space. If it is a very narrow peak, shrink the "
            "domain around it, or give it as a scipy.stats distribution."
        )
    doubt += np.where(too_small(mesh), fine, 0)
    if not doubt.sum() < WORST_ERROR * mass:
        place = problem.place(mesh.at(quadrature(mesh.dimension, 1).points)[:, doubt.argmax(), 0])
        raise InputError(
            f"prior cannot be normalised: its integral does not settle near {place}. Give a density with a "
            "finite integral, or change the parameter so that it is less singular."
        )
    return Prior(density, mesh, mass, float(doubt.sum() / mass), broken)


def evaluate(mesh: Mesh, f: Coefficient, reference: Array) -> Array:
    """The values (*shape, cells, q) of f at the same reference points (p, q) in every cell."""
    theta = mesh.at(reference)
    values = f(theta.reshape(len(theta), -1), np.repeat(mesh.roots, theta.shape[2]))
    return values.reshape(*values.shape[:-1], *theta.shape[1:])


@cache
def inner_nodes(dimension: int, order: int) -> tuple[Array, Array]:
    """The Lagrange nodes moved just inside the cell, and the matrix from values there to nodal values."""
    element = lagrange(dimension, order)
    nodes = element.nodes + INSET * (1 / (dimension + 1) - element.nodes)
    return nodes, np.linalg.inv(element.values(nodes)).T


def interpolate(mesh: Mesh, order: int, f: Coefficient) -> Function:
    """The interpolant of f on each cell by itself: it is continuous where f is, and may jump at facets."""
    nodes, to_nodal = inner_nodes(mesh.dimension, order)
    return Function(mesh, order, evaluate(mesh, f, nodes) @ to_nodal)


def _weigh(mesh: Mesh, f: Coefficient, degree: int) -> tuple[Array, Array]:
    """The points (p, cells · q) of a rule, and their terms (cells, q) in the integral of f."""
    reference, weights = quadrature(mesh.dimension, degree)
    terms = evaluate(mesh, f, reference) * weights * mesh.geometry(reference)[1]
    return mesh.at(reference).reshape(mesh.dimension, -1), terms


def _survey(density: Density) -> tuple[Mesh, bool]:
    """Refine until polynomials follow the density, with vertices on its breaks; and whether it has any."""
    mesh, p = density.mesh, density.mesh.dimension
    most, scouts, watched, fitted = MOST_CELLS[p] + mesh.size, _scouts(density), None, False
    broken = False

    def root(theta: Array, roots: Array) -> Array:
        return np.sqrt(density(theta, roots, False))

    for _ in range(ROUNDS):
        follower, misfit, rough, volumes, mass = _misfit(density, mesh)
        allowed = MISFIT[p] * mass
        if watched is not None:
            cells, surprise = _surprise(follower, volumes, *watched)
            np.maximum.at(misfit, cells, surprise)
        suspects = np.flatnonzero(np.maximum(misfit, rough) > allowed / mesh.size)
        if not fitted and suspects.size and (finer := fit_breaks(mesh, root, suspects)) is not mesh:
            mesh, fitted, broken = finer, True, True
            continue
        if mesh.size > most:
            break
        misfit[too_small(mesh)], fitted = 0, False
        if misfit.sum() <= allowed:
            cells, surprise = _surprise(follower, volumes, *scouts)
            seen = surprise > np.maximum(misfit[cells], allowed)
            if not (seen := seen & ~too_small(mesh)[cells]).any():
                break
            watched = scouts[0][:, seen], scouts[1][seen]
            np.maximum.at(misfit, cells, surprise)
        mesh = refine(mesh, misfit > max(allowed / mesh.size, misfit.max() / SURPRISE))
    return mesh, broken


def _misfit(density: Density, mesh: Mesh) -> tuple[Function, Array, Array, Array, float]:
    """The interpolant π_h; on each cell ∫|π − π_h|, ∫|π − (√π)_h²| and the volume; and the total mass."""
    order = ORDER[mesh.dimension]
    reference, weights = quadrature(mesh.dimension, 2 * order + 1)
    weights = weights * mesh.geometry(reference)[1]
    values = evaluate(mesh, density, reference)
    follower = interpolate(mesh, order, partial(density, strict=False))
    root = Function(mesh, order, np.sqrt(follower.values.clip(0)))
    misfit, rough = (
        (np.abs(values - guess) * weights).sum(axis=1)
        for guess in (follower.at(reference), root.at(reference) ** 2)
    )
    return follower, misfit, rough, weights.sum(axis=1), float((values * weights).sum())


def _scouts(density: Density) -> tuple[Array, Array]:
    """Points spread over Θ, and those that the prior itself points out, with the density there."""
    for count in (SCOUTS[density.mesh.dimension] // (HINTED if density.hints.size else 1), LAST_SCOUTS):
        theta = np.hstack([density.problem.domain.sample(count), density.hints])
        if (values := density(theta, None, False)).any():
            break
    return theta, values


def _surprise(follower: Function, volumes: Array, theta: Array, values: Array) -> tuple[Array, Array]:
    """The cell of each scout, and the mass that the scout suggests the interpolant has missed there."""
    cells, reference = locate(follower.mesh, theta)
    missed = np.abs(values - follower.within(cells, reference)) * volumes[cells] / SURPRISE
    return cells, np.where(cells < 0, 0, missed)
