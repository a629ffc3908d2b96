"""A user's prior as a checked, normalised density on Θ, with a mesh to resolve it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.density import SAMPLE_POINTS, as_density
from femprior.bounds.priors.quadrature import DEGREE, integrate, uncut
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.boundary_layers import THINNEST, too_small
from femprior.fem.cellwise import interpolate, joined, weigh
from femprior.problem import Problem
from femprior.resolution.meshes import cut_along_breaks, resolving
from femprior.resolution.subject import Coefficient
from femprior.resolution.survey import Resolution

# By dimension: the relative error of the mass at which its mesh is fine enough. It is
# an overestimate, since it comes from a polynomial of half the rule's degree.
TOL = {1: 1e-10, 2: 1e-6, 3: 1e-2}
MOST_POINTS = 300_000  # a few thousand cells
# A density whose mass has a larger relative error is taken to have no finite integral.
LARGEST_MASS_ERROR = 0.02
# Below this share of its usual size, a density's jump or negative value is rounding.
ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Prior:
    """The density π on Θ.

    Attributes
    ----------
    formula, mass
        π is their ratio.
    mesh
        A mesh on which polynomials follow π.
    error
        The relative error of `mass`.
    """

    problem: Problem
    formula: Coefficient
    mesh: Mesh
    mass: float = 1.0
    error: float = 0.0

    def __call__(self, theta: Array) -> Array:
        """π (m,) at any points (p, m); 0 outside Θ."""
        domain = self.problem.domain
        theta = domain.wrap(theta)
        inside = domain.contains(theta)
        values = np.zeros(len(inside))
        if inside.any():
            values[inside] = self.inside(theta.compress(inside, axis=1))
        return values

    def inside(
        self, theta: Array, roots: Array | None = None, strict: bool = False
    ) -> Array:
        """π at points of Θ. Unless `strict`, a value that is not finite counts as 0."""
        given = self.formula(theta, roots)
        if given.dtype.kind == "c":
            raise InputError(
                "prior is complex. Give a real density, such as abs(amplitude)^2."
            )
        if given.min(initial=0) >= 0 and given.max(initial=0) < np.inf:
            return given / self.mass
        finite = np.isfinite(given)
        values = np.where(finite, given, 0)
        wrong = values < -ROUNDING * max(self._largest_sample, values.max())
        wrong |= strict & ~finite
        if wrong.any():
            place = self.problem.place(theta[:, wrong.argmax()])
            raise InputError(
                f"prior is {given[wrong][0]:.3g} at {place}. A density must be finite "
                "and not negative; write where(..., ..., 0) to cut it off."
            )
        return values.clip(0) / self.mass

    def root(self, theta: Array, roots: Array | None) -> Array:
        """√π at points of Θ."""
        return np.sqrt(self.inside(theta, roots))

    def rule(self, degree: int) -> tuple[Array, Array]:
        """Points (p, m) and positive weights (m,) that sum to 1."""
        theta, weights = weigh(self.mesh, self.inside, degree)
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
        theta, weights = self.coarse_rule
        if steps.max() <= max(tol, ROUNDING) * (self.inside(theta) @ weights):
            return None
        nodes = self.mesh.at(root.element.nodes)
        return nodes.reshape(len(nodes), -1)[:, steps.argmax()]

    @cached_property
    def _largest_sample(self) -> float:
        values = self.formula(self.problem.domain.sample(SAMPLE_POINTS), None)
        return float(values[np.isfinite(values)].max(initial=0))


def as_prior(problem: Problem, prior: object) -> Prior:
    """The prior that anything `PriorLike` describes on Θ."""
    if isinstance(prior, Prior):
        return prior
    formula, mesh, resolutions = as_density(problem, prior)
    unnormalised = Prior(problem, formula, mesh)
    if resolutions is not None:
        mesh = _fitted_mesh(unnormalised, resolutions)

    checked = partial(unnormalised.inside, strict=True)
    degree = DEGREE[mesh.dimension] + 4
    coarse = weigh(mesh, checked, degree)[1].sum(axis=1)
    fine = weigh(mesh, checked, degree + 4)[1].sum(axis=1)
    mass = float(fine.sum())
    if not mass > 0:
        raise InputError(
            "prior is 0 at every point tried in the parameter space. If it is a very "
            "narrow peak, shrink the domain around it, or give it as a formula or a "
            "scipy.stats distribution."
        )
    # A cell that was halved down to rounding holds a pole, so its mass is unknown.
    errors = np.where(too_small(mesh), fine, np.abs(fine - coarse))
    if not errors.sum() < LARGEST_MASS_ERROR * mass:
        place = problem.place(mesh.vertices[:, mesh.cells[0, errors.argmax()]])
        raise InputError(
            f"prior cannot be normalised: its integral does not settle near {place}. "
            "Give a density with a finite integral, or change the parameter so that "
            "it is less singular."
        )
    return replace(unnormalised, mesh=mesh, mass=mass, error=errors.sum() / mass)


def _fitted_mesh(prior: Prior, resolutions: list[Resolution]) -> Mesh:
    """The prior's mesh, cut at its jumps and kinks and refined to integrate it."""
    mesh, _, unresolved = resolving(resolutions, prior.mesh, graded=True)
    p = mesh.dimension
    if unresolved.any():
        place = prior.problem.place(
            mesh.vertices[:, mesh.cells[0, unresolved.argmax()]]
        )
        raise InputError(
            f"prior has a thin, curved ridge or valley near {place}, which no mesh of "
            "flat cells can follow. Change to parameters in which it is straight, or "
            "widen it."
        )

    def along_breaks(part: Mesh) -> tuple[Mesh, Array]:
        return cut_along_breaks(prior.inside, part, np.arange(part.size), THINNEST[p])

    cut = along_breaks if p > 1 else uncut
    allowance = partial(np.multiply, TOL[p])
    return cut(integrate(prior.inside, mesh, allowance, MOST_POINTS, cut).mesh)[0]
