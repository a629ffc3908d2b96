"""A user's prior as a checked, normalised density on Θ, with a mesh to resolve it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.density import Density, as_density
from femprior.bounds.priors.quadrature import (
    DEGREE,
    cut_along_plane,
    integrate,
    refined_at,
    uncut,
)
from femprior.domains.mesh import Mesh
from femprior.domains.refine import too_small
from femprior.errors import InputError
from femprior.fem.breaks import THINNEST
from femprior.fem.cellwise import interpolate, joined, quadrature_terms
from femprior.fem.space import Space
from femprior.fields import Field
from femprior.problem import Problem
from femprior.resolution.domains import of_coefficient
from femprior.resolution.meshes import cut_along_breaks, resolving
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

# By dimension: the relative error of the mass at which its mesh is fine enough. It is
# an overestimate, since it comes from a polynomial of half the rule's degree.
TOL = {2: 2e-5, 3: 1e-2}
MOST_POINTS = 300_000  # a few thousand cells
# A cell that holds draws from the prior may be so many standard deviations wide.
WIDEST_CELL = 6
# So many draws beside another one show a peak of its own.
NEIGHBOURS = 3
# Halving cannot follow a peak that is so many times longer than wide. It is cut out at
# these numbers of standard deviations.
SLENDER = 30
CUTS = np.array([-24, -8, -3, 0, 3, 8, 24])
# A density whose mass has a larger relative error is taken to have no finite integral.
LARGEST_MASS_ERROR = 0.02
# At a pole like 1/√x the finer rule gains on the coarser in every cell, and still
# lacks about so many times that gain.
SLOW_CONVERGENCE = 5
# In the cell of a pole like x^(a − 1) itself, it lacks 4/a times the gain.
AT_POLE = 40
# Below this share of its usual size, a density's jump is rounding.
ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Prior:
    """The density π on Θ.

    Attributes
    ----------
    density, mass
        π is their ratio.
    mesh
        A mesh on which polynomials follow π.
    error
        The relative error of `mass`.
    has_breakpoints
        Whether π has jumps or kinks, if Θ is an interval.
    """

    density: Density
    mass: float
    mesh: Mesh
    error: float
    has_breakpoints: bool

    def __call__(self, theta: Array) -> Array:
        """π (m,) at any points (p, m); 0 outside Θ."""
        domain = self.density.problem.domain
        theta = domain.wrap(theta)
        inside = domain.contains(theta)
        values = np.zeros(len(inside))
        if inside.any():
            values[inside] = self.inside(theta.compress(inside, axis=1))
        return values

    def inside(self, theta: Array, roots: Array | None = None) -> Array:
        """π at points of Θ. A value that is not finite counts as 0."""
        return self.density(theta, roots) / self.mass

    def root(self, theta: Array, roots: Array | None) -> Array:
        """√π at points of Θ."""
        return np.sqrt(self.inside(theta, roots))

    def rule(self, degree: int) -> tuple[Array, Array]:
        """Points (p, m) and positive weights (m,) that sum to 1."""
        theta, weights = quadrature_terms(self.mesh, self.inside, degree)
        return theta[:, weights > 0], weights[weights > 0] / weights.sum()

    @cached_property
    def coarse_rule(self) -> tuple[Array, Array]:
        """A cheap rule, for scales and starting values."""
        return self.rule(DEGREE[self.mesh.dimension] // 2 + 2)

    @cached_property
    def deviations(self) -> Array:
        """The standard deviations (p,) of the parameters."""
        theta, weights = self.coarse_rule
        return np.sqrt((theta - (theta @ weights)[:, None]) ** 2 @ weights)

    def jump(self, tol: float = ROUNDING) -> Array | None:
        """A point (p,) where π jumps by more than this share of its usual size.

        The mesh has facets on the jumps, or at least vertices if they are curved.
        """
        root = interpolate(self.mesh, 3, self.root)
        steps = np.abs(root.values**2 - joined(root).values ** 2)
        if self.mesh.dimension > 1:
            # Where π has an infinite slope, its cells disagree on the boundary.
            space = Space(self.mesh, 3)
            steps *= space.free[space.dofs].T
        theta, weights = self.coarse_rule
        if steps.max() <= max(tol, ROUNDING) * (self.inside(theta) @ weights):
            return None
        nodes = self.mesh.at(root.element.nodes)
        return nodes.reshape(len(nodes), -1)[:, steps.argmax()]


def as_prior(problem: Problem, prior: object) -> Prior:
    """The prior that anything `PriorLike` describes on Θ."""
    if isinstance(prior, Prior):
        return prior
    density = as_density(problem, prior)
    mesh, resolutions = _first_mesh(density)
    if resolutions is not None:
        mesh = _fitted_mesh(density, mesh, resolutions)

    checked = partial(density, strict=True)
    # Few cells, such as the large and curved ones of a ball, afford a triangle's rule.
    per_axis = int((MOST_POINTS / mesh.size) ** (1 / mesh.dimension))
    affordable = min(2 * per_axis, DEGREE[2] + 4)
    degree = max(DEGREE[mesh.dimension] + 4, affordable)
    coarse = quadrature_terms(mesh, checked, degree)[1].sum(axis=1)
    fine = quadrature_terms(mesh, checked, degree + 4)[1].sum(axis=1)
    mass = float(fine.sum())
    if not mass > 0:
        raise InputError(
            "prior is 0 at every point tried in the parameter space. Check that its "
            "mass lies in the domain. If it is a Python function with a very narrow "
            "peak, give it as a formula or a scipy.stats distribution."
        )
    # A cell that was halved down to rounding holds a pole.
    errors = np.abs(fine - coarse) * np.where(too_small(mesh), AT_POLE, 1)
    error = errors.sum() + SLOW_CONVERGENCE * max(mass - coarse.sum(), 0)
    if not error < LARGEST_MASS_ERROR * mass:
        place = problem.place(mesh.vertices[:, mesh.cells[0, errors.argmax()]])
        raise InputError(
            f"prior cannot be normalised: its integral does not settle near {place}. "
            "Give a density with a finite integral, or change the parameter so that "
            "it is less singular."
        )
    lacking = density.least_mass - mass
    if lacking > SLOW_CONVERGENCE * error + ROUNDING * mass:
        raise InputError(
            f"prior has the probability {lacking:.2g} in a peak or a ridge that is too "
            "narrow for samples to find. Give its density as a formula."
        )
    error = max(error, lacking)
    has_breakpoints = mesh.dimension == 1 and any(
        each.has_inner_singularity for each in resolutions or ()
    )
    return Prior(density, mass, mesh, float(error / mass), has_breakpoints)


def _first_mesh(density: Density) -> tuple[Mesh, list[Resolution] | None]:
    """A mesh that shows where the mass lies, and the density's jumps, spikes and poles.

    Those are None if it is a polynomial on each cell.
    """
    domain = density.problem.domain
    mesh = density.mesh or domain.mesh
    formula = density.formula
    if density.draws is not None:
        mesh = _around_draws(mesh, density.draws, domain.wrap(density.draws))
        subject = Subject(formula, exact=True)
        return mesh, [Resolution(subject, mesh)] if mesh.dimension == 1 else []
    if isinstance(formula, Field) and formula.constant is None:
        subject = replace(Subject.of(formula, formula), is_density=True)
        return mesh, [each.literal for each in of_coefficient(subject, domain)]
    return mesh, None


def _around_draws(mesh: Mesh, draws: Array, wrapped: Array) -> Mesh:
    """The mesh refined at draws (p, m), and cut across the axes where they are thin."""
    flat = draws / mesh.scale[:, None]
    deviations = flat.std(axis=1)
    is_thin = SLENDER * deviations < min(deviations.max(), 1)
    mesh = refined_at(mesh, wrapped, WIDEST_CELL * _peak_widths(flat[~is_thin]))
    for axis in np.flatnonzero(is_thin).tolist():
        for place in np.median(wrapped[axis]) + draws[axis].std() * CUTS:
            mesh = cut_along_plane(axis, place, mesh)[0]
    return mesh


def _peak_widths(draws: Array) -> Array:
    """The width (m,) of the peak in which each of some draws (p, m) lies.

    It is their least standard deviation, unless a draw's neighbours show a narrower
    peak, as in a mixture.
    """
    p, count = draws.shape
    centred = draws - draws.mean(axis=1, keepdims=True)
    least_deviation = np.linalg.norm(centred, -2) / np.sqrt(count)
    distances = np.linalg.norm(draws[..., None] - draws[:, None], axis=0)
    spacing = np.sort(distances)[:, NEIGHBOURS]
    local = spacing * count ** (1 / p)
    # Points that were resampled from a rule may coincide, and others crowd by chance.
    is_peak = (local > 0) & (local < least_deviation / WIDEST_CELL)
    return np.where(is_peak, local, least_deviation)


def _fitted_mesh(density: Density, mesh: Mesh, resolutions: list[Resolution]) -> Mesh:
    """The mesh cut at the density's jumps and kinks, and refined to integrate it."""
    mesh, _, unresolved = resolving(resolutions, mesh, graded=True)
    p = mesh.dimension
    if unresolved.any():
        place = density.problem.place(
            mesh.vertices[:, mesh.cells[0, unresolved.argmax()]]
        )
        raise InputError(
            f"prior may have a narrow peak or a thin, curved ridge near {place}, which "
            "the mesh cannot follow. Give a peak as a scipy.stats distribution. For a "
            "ridge, change to parameters in which it is straight, or widen it."
        )
    if p == 1:
        return mesh

    def along_breaks(part: Mesh) -> tuple[Mesh, Array]:
        return cut_along_breaks(density, part, np.arange(part.size), THINNEST[p])

    allowance = partial(np.multiply, TOL[p])
    fitted = along_breaks(mesh)[0]
    cut = along_breaks if fitted.size > mesh.size else uncut
    found = integrate(density, fitted, allowance, MOST_POINTS, cut, graded=True)
    return mesh if found.mesh.size == mesh.size else along_breaks(found.mesh)[0]
