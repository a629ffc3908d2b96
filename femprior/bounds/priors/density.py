"""The ways to give a prior, each as one checked function that is not yet normalised."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from femprior.arrays import Array
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.element import quadrature
from femprior.fields import Field, FieldLike, as_field
from femprior.problem import Problem
from femprior.resolution.domains import of_coefficient
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution
from femprior.result import MeshPrior, Result

# A negative value this small, against the largest, is a zero that was rounded.
ROUNDED_ZERO = 1e-12
# The number of sample points that show how large a function is, or where it is not 0.
SAMPLE_POINTS = 256


class ScipyDistribution(Protocol):
    """A frozen, continuous `scipy.stats` distribution."""

    def pdf(self, x: Any, /) -> Any: ...


PriorLike: TypeAlias = (
    "FieldLike | ScipyDistribution | Sequence[ScipyDistribution] | Result"
)
"""A density, a distribution, a list of independent distributions, or a result."""


@dataclass(frozen=True, eq=False)
class UnnormalisedDensity:
    """A multiple of the prior's density.

    Attributes
    ----------
    formula
        The unchecked values (m,) at points (p, m) and, if known, their root cells.
    mesh
        A mesh of Θ to start from.
    check_points
        Points (p, m) of Θ where the prior is known to have mass. There may be none.
    """

    problem: Problem
    formula: Callable[[Array, Array | None], Array]
    mesh: Mesh
    check_points: Array

    @cached_property
    def resolutions(self) -> list[Resolution]:
        """Its jumps, spikes and poles."""
        if not isinstance(self.formula, Field):
            subject = Subject(self.formula, exact=True)
        elif self.formula.constant is None:
            subject = Subject.of(self.formula, self.formula)
        else:
            return []
        return of_coefficient(subject, self.problem.domain)

    @cached_property
    def scale(self) -> float:
        """Its largest value at some sample points."""
        values = self.formula(self.problem.domain.sample(SAMPLE_POINTS), None)
        return float(values[np.isfinite(values)].max(initial=0))

    @property
    def is_piecewise_polynomial(self) -> bool:
        """Whether it is a polynomial on each cell of `mesh`, as a result's is."""
        return self.mesh is not self.problem.domain.mesh

    def __call__(
        self, theta: Array, roots: Array | None = None, strict: bool = True
    ) -> Array:
        """The values (m,) in Θ. Unless `strict`, one that is not finite counts as 0."""
        given = self.formula(theta, roots)
        if given.dtype.kind == "c":
            raise InputError(
                "prior is complex. Give a real density, such as abs(amplitude)^2."
            )
        if given.min(initial=0) >= 0 and given.max(initial=0) < np.inf:
            return given
        finite = np.isfinite(given)
        values = np.where(finite, given, 0)
        negative = values < -ROUNDED_ZERO * max(self.scale, values.max())
        wrong = negative | (strict & ~finite)
        if wrong.any():
            place = self.problem.place(theta[:, wrong.argmax()])
            raise InputError(
                f"prior is {given[wrong][0]:.3g} at {place}. A density must be finite "
                "and not negative; write where(..., ..., 0) to cut it off."
            )
        return values.clip(0)


def as_density(problem: Problem, prior: Any) -> UnnormalisedDensity:
    """The density of anything that is `PriorLike`."""
    if isinstance(prior, Result):
        prior = prior.distribution
    if isinstance(prior, MeshPrior):
        return _of_result(problem, prior)
    is_discrete = hasattr(prior, "pmf") and not hasattr(prior, "pdf")
    if is_discrete or hasattr(prior, "peak"):  # a result's curve or point masses
        raise InputError(
            "prior lives on a curve or on separate points, so it has no density on the "
            "parameter space. Give a field, a continuous scipy.stats distribution, or "
            "a result with a density."
        )
    factors = prior if isinstance(prior, list | tuple) and len(prior) else [prior]
    if all(hasattr(factor, "pdf") for factor in factors):
        return _of_distributions(problem, factors)
    field = as_field(prior, what="prior", names=problem.names, domain=problem.domain)
    if field.shape != ():
        raise InputError(
            f"prior has shape {field.shape}. "
            "Give one number at each point: the density."
        )
    no_points = np.empty((problem.dimension, 0))
    return UnnormalisedDensity(problem, field, problem.domain.mesh, no_points)


def _of_result(problem: Problem, prior: MeshPrior) -> UnnormalisedDensity:
    mesh = prior.psi.mesh
    if mesh.dimension != problem.dimension:
        raise InputError(
            f"prior is a result with {mesh.dimension} parameter(s), and the problem "
            f"has {problem.dimension}. Give a result for the same parameters."
        )
    centres = mesh.at(quadrature(mesh.dimension, 1).points)[:, :, 0]
    if not _refines(mesh, centres, problem.domain.mesh):
        mesh = problem.domain.mesh
    inside = centres[:, problem.domain.contains(centres)]
    return UnnormalisedDensity(problem, partial(_squared, prior), mesh, inside)


def _of_distributions(problem: Problem, factors: Sequence[Any]) -> UnnormalisedDensity:
    blocks = [_draw(factor) for factor in factors]
    draws = np.vstack(blocks)
    if len(draws) != problem.dimension:
        raise InputError(
            f"prior is a distribution of {len(draws)} variable(s), and the problem has "
            f"{problem.dimension} parameter(s). Give a multivariate one, or a list "
            "with one for each."
        )
    formula = partial(_product, factors, [len(block) for block in blocks])
    inside = draws[:, problem.domain.contains(draws)]
    return UnnormalisedDensity(problem, formula, problem.domain.mesh, inside)


def _squared(prior: MeshPrior, theta: Array, roots: Array | None) -> Array:
    return prior.psi(theta) ** 2


def _product(
    factors: Sequence[Any], sizes: list[int], theta: Array, roots: Array | None
) -> Array:
    """The joint density of independent distributions of so many variables each."""
    blocks = np.split(theta, np.cumsum(sizes)[:-1])
    with np.errstate(all="ignore"):
        parts = [
            np.reshape(factor.pdf(x[0] if len(x) == 1 else x.T), -1)
            for factor, x in zip(factors, blocks, strict=True)
        ]
        return np.prod(parts, axis=0)


def _draw(distribution: Any) -> Array:
    """Points (variables, SAMPLE_POINTS) from a distribution, the same on every call."""
    generator = np.random.default_rng(0)
    try:
        if hasattr(distribution, "rvs"):
            draws = distribution.rvs(size=SAMPLE_POINTS, random_state=generator)
        else:
            draws = distribution.sample(SAMPLE_POINTS, rng=generator)
        return np.reshape(draws, (SAMPLE_POINTS, -1)).T
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"prior cannot be used as a distribution ({str(error).splitlines()[0]}). "
            "Freeze it with valid parameters, like scipy.stats.norm(0, 0.2)."
        ) from None


def _refines(fine: Mesh, centres: Array, root: Mesh) -> bool:
    """Whether a mesh whose cells have these centres is a refinement of `root`."""
    return (
        np.array_equal([fine.origin, fine.scale], [root.origin, root.scale])
        and (fine.warp is None) == (root.warp is None)
        and np.array_equal(fine.points[:, : root.points.shape[1]], root.points)
        and np.array_equal(cell_of(root, centres), fine.roots)
    )
