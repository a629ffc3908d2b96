"""A user's prior as a checked, normalised density on Θ, with a mesh that has found its features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.density import Density, as_density
from femprior.bounds.priors.meshing import ORDER, Survey, degree, survey
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.boundary_layers import too_small
from femprior.fem.cellwise import weigh
from femprior.fem.element import quadrature
from femprior.problem import Problem

WORST_ERROR = 0.02  # a mass more uncertain than this is not that of a usable density


@dataclass(frozen=True, eq=False)
class Prior:
    """The density π on Θ. Its mass is 1 to within the relative `error`."""

    density: Density
    mesh: Mesh
    mass: float  # of `density`
    error: float
    broken: bool  # whether vertices had to be put on jumps or kinks
    smooth: bool  # whether it is known to have neither, apart from poles

    def __call__(self, theta: Array) -> Array:
        """π (m,) at any points (p, m); 0 outside Θ."""
        inside = self.density.problem.domain.contains(theta)
        values = np.zeros(len(inside))
        if inside.any():
            values[inside] = self.inside(theta.compress(inside, axis=1), strict=False)
        return values

    def inside(
        self, theta: Array, roots: Array | None = None, strict: bool = True
    ) -> Array:
        """π at points known to lie in Θ. Unless `strict`, an infinite or undefined value counts as 0."""
        return self.density(theta, roots, strict) / self.mass

    def root(self, theta: Array, roots: Array) -> Array:
        """√π at points of Θ or of its boundary."""
        return np.sqrt(self.inside(theta, roots, strict=False))

    def rule(self, degree: int) -> tuple[Array, Array]:
        """Points (p, m) where π > 0 and weights (m,) for averages over π, from that degree on each cell."""
        theta, weights = weigh(self.mesh, self.inside, degree)
        return theta[:, weights > 0], weights[weights > 0]

    def mean_and_deviation(
        self, f: Callable[[Array, None], Array]
    ) -> tuple[Array, Array]:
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


def as_prior(problem: Problem, prior: object, cells: int = 1) -> Prior:
    """The prior that a field, a frozen `scipy.stats` distribution or a result describes on Θ.

    Its mesh of an interval has at least so many `cells`.
    """
    if isinstance(prior, Prior):
        return prior
    density = as_density(problem, prior)
    mesh, broken, smooth, rough = (
        Survey(density.mesh) if density.resolved else survey(density, cells)
    )
    if rough is None:
        rough = weigh(mesh, density, degree(mesh.dimension))[1].sum(axis=1)
    fine = weigh(mesh, density, degree(mesh.dimension) + 4)[1].sum(axis=1)
    mass, doubt = float(fine.sum()), np.abs(fine - rough)
    if not mass > 0:
        raise InputError(
            "prior is 0 at every point tried in the parameter space. If it is a very narrow peak, shrink the "
            "domain around it, or give it as a scipy.stats distribution."
        )
    doubt += np.where(too_small(mesh), fine, 0)
    if not doubt.sum() < WORST_ERROR * mass:
        place = problem.place(
            mesh.at(quadrature(mesh.dimension, 1).points)[:, doubt.argmax(), 0]
        )
        raise InputError(
            f"prior cannot be normalised: its integral does not settle near {place}. Give a density with a "
            "finite integral, or change the parameter so that it is less singular."
        )
    return Prior(density, mesh, mass, float(doubt.sum() / mass), broken, smooth)
