"""A user's prior as a checked, normalised density on Θ, with a mesh to resolve it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.density import UnnormalisedDensity, as_density
from femprior.bounds.priors.meshing import ORDER, mesh_for_density, rule_degree
from femprior.domains.domain import Domain
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.boundary_layers import too_small
from femprior.fem.cellwise import weigh
from femprior.fem.element import quadrature
from femprior.problem import Problem

# A density whose mass has a larger relative error is taken to have no finite integral.
LARGEST_MASS_ERROR = 0.02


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
        Whether the mesh has vertices on jumps or kinks of π.
    """

    density: UnnormalisedDensity
    mass: float
    mesh: Mesh
    error: float
    has_breakpoints: bool

    @property
    def domain(self) -> Domain:
        return self.density.problem.domain

    def __call__(self, theta: Array) -> Array:
        """π (m,) at any points (p, m); 0 outside Θ."""
        inside = self.domain.contains(theta)
        values = np.zeros(len(inside))
        if inside.any():
            values[inside] = self.inside(theta.compress(inside, axis=1), strict=False)
        return values

    def inside(
        self, theta: Array, roots: Array | None = None, strict: bool = True
    ) -> Array:
        """π at points of Θ. Unless `strict`, a value that is not finite counts as 0."""
        return self.density(theta, roots, strict) / self.mass

    def root(self, theta: Array, roots: Array) -> Array:
        """√π at points of Θ or of its boundary."""
        return np.sqrt(self.inside(theta, roots, strict=False))

    def rule(self, degree: int) -> tuple[Array, Array]:
        """Points (p, m) and positive weights (m,) for averages over π."""
        theta, weights = weigh(self.mesh, self.inside, degree)
        return theta[:, weights > 0], weights[weights > 0]

    @cached_property
    def coarse_rule(self) -> tuple[Array, Array]:
        """A cheap rule with weights that sum to 1, for scales and starting values."""
        theta, weights = self.rule(ORDER[self.mesh.dimension] + 1)
        return theta, weights / weights.sum()

    def mean_and_deviation(
        self, f: Callable[[Array, None], Array]
    ) -> tuple[Array, Array]:
        """The means and standard deviations (k,) of f (k, m), by the coarse rule."""
        theta, weights = self.coarse_rule
        values = f(theta, None)
        mean = values @ weights
        return mean, np.sqrt((values - mean[:, None]) ** 2 @ weights)

    @cached_property
    def deviations(self) -> Array:
        """The standard deviations (p,) of the parameters."""
        return self.mean_and_deviation(lambda theta, _: theta)[1]


def as_prior(problem: Problem, prior: object, least_cells: int = 1) -> Prior:
    """The prior that anything `PriorLike` describes on Θ.

    Its mesh of an interval has at least `least_cells`.
    """
    if isinstance(prior, Prior):
        return prior
    density = as_density(problem, prior)
    if density.is_piecewise_polynomial:
        mesh = density.mesh
        has_breakpoints = False
    else:
        mesh, has_breakpoints = mesh_for_density(density, least_cells)

    degree = rule_degree(mesh.dimension)
    coarse = weigh(mesh, density, degree)[1].sum(axis=1)
    fine = weigh(mesh, density, degree + 4)[1].sum(axis=1)
    mass = float(fine.sum())
    if not mass > 0:
        raise InputError(
            "prior is 0 at every point tried in the parameter space. If it is a very "
            "narrow peak, shrink the domain around it, or give it as a scipy.stats "
            "distribution."
        )
    # A cell that was halved down to rounding holds a pole, so its mass is unknown.
    errors = np.abs(fine - coarse) + np.where(too_small(mesh), fine, 0)
    if not errors.sum() < LARGEST_MASS_ERROR * mass:
        centres = mesh.at(quadrature(mesh.dimension, 1).points)[:, :, 0]
        raise InputError(
            "prior cannot be normalised: its integral does not settle near "
            f"{problem.place(centres[:, errors.argmax()])}. Give a density with a "
            "finite integral, or change the parameter so that it is less singular."
        )
    return Prior(density, mass, mesh, float(errors.sum() / mass), has_breakpoints)
