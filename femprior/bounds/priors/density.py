"""The ways to give a prior, each as a density that is not yet normalised."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from femprior.arrays import EPSILON, Array
from femprior.bounds.priors.quadrature import evenly_drawn
from femprior.distributions import Curve, MeshPrior, PointMasses
from femprior.domains import Domain
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.cellwise import quadrature_terms
from femprior.fields import FieldLike, as_field
from femprior.problem import Problem
from femprior.resolution.subject import Coefficient, Simplices
from femprior.result import Result

# The number of sample points that show where a density lies, or how large it is.
SAMPLE_POINTS = 256
# A negative value this small, against the largest, is a zero that was rounded.
ROUNDED_ZERO = 1e-12


class ScipyDistribution(Protocol):
    """A frozen, continuous `scipy.stats` distribution."""

    def pdf(self, x: Any, /) -> Any: ...


PriorLike: TypeAlias = (
    "FieldLike | ScipyDistribution | Sequence[ScipyDistribution] | Result"
)
"""A density, a distribution, a list of independent distributions, or a result."""


@dataclass(frozen=True, eq=False)
class Density:
    """A multiple of the prior's density, in any dimension.

    Attributes
    ----------
    formula
        Its unchecked values.
    draws
        Points (p, m) drawn from it, if known. They point out a peak, however narrow.
    mesh
        A mesh of Θ on whose cells it is a polynomial, if there is one.
    least_mass
        What its integral over Θ is known to reach.
    """

    problem: Problem
    formula: Coefficient
    draws: Array | None = None
    mesh: Mesh | None = None
    least_mass: float = 0.0

    def __call__(
        self, theta: Array, roots: Array | None = None, strict: bool = False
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
        wrong = values < -ROUNDED_ZERO * max(self._largest_sample, values.max())
        wrong |= strict & ~finite
        if wrong.any():
            place = self.problem.place(theta[:, wrong.argmax()])
            raise InputError(
                f"prior is {given[wrong][0]:.3g} at {place}. A density must be finite "
                "and not negative; write where(..., ..., 0) to cut it off."
            )
        return values.clip(0)

    @cached_property
    def _largest_sample(self) -> float:
        values = self.formula(self.problem.domain.sample(SAMPLE_POINTS), None)
        return float(values[np.isfinite(values)].max(initial=0))


def distribution_of(prior: object) -> Any:
    """The distribution of a result. Any other prior is returned as it is."""
    return prior.distribution if isinstance(prior, Result) else prior


def as_density(problem: Problem, prior: Any) -> Density:
    """The density of anything that is `PriorLike`."""
    prior = distribution_of(prior)
    if isinstance(prior, Density):
        return prior
    if isinstance(prior, MeshPrior):
        return _of_result(problem, prior)
    is_discrete = hasattr(prior, "pmf") and not hasattr(prior, "pdf")
    if is_discrete or isinstance(prior, Curve | PointMasses):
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
    return Density(problem, field)


def _of_result(problem: Problem, prior: MeshPrior) -> Density:
    mesh = prior.psi.mesh
    if mesh.dimension != problem.dimension:
        raise InputError(
            f"prior is a result with {mesh.dimension} parameter(s), and the problem "
            f"has {problem.dimension}. Give a result for the same parameters."
        )
    formula = partial(_squared, prior)
    if _refines(mesh, problem.domain.mesh):
        return Density(problem, formula, mesh=mesh)
    draws = evenly_drawn(
        *quadrature_terms(mesh, formula, prior.psi.order), SAMPLE_POINTS
    )
    return Density(problem, formula, draws)


class _Dirichlet(NamedTuple):
    """SciPy's Dirichlet distribution, without the last share, which the others fix."""

    frozen: Any

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.frozen.rvs(count, rng)[:, :-1]

    def pdf(self, x: Array) -> Array:
        """The density (m,) at points (m, p); SciPy's refuses those off the simplex."""
        inside = (x > 0).all(axis=1) & (x.sum(axis=1) < 1)
        values = np.zeros(len(x))
        if inside.any():
            values[inside] = self.frozen.pdf(x[inside].T)
        return values


def _of_distributions(problem: Problem, given: Sequence[Any]) -> Density:
    factors = [
        _Dirichlet(each) if type(each).__name__ == "dirichlet_frozen" else each
        for each in given
    ]
    generator = np.random.default_rng(0)
    blocks = [_draw(factor, generator) for factor in factors]
    draws = np.vstack(blocks)
    if len(draws) != problem.dimension:
        raise InputError(
            f"prior is a distribution of {len(draws)} variable(s), and the problem has "
            f"{problem.dimension} parameter(s). Give one of as many variables, a "
            "list with one for each, or its density as a formula."
        )
    formula = partial(_product, factors, [len(block) for block in blocks])
    least_mass = _least_mass(problem.domain, factors, draws)
    return Density(problem, formula, draws, least_mass=least_mass)


def _least_mass(domain: Domain, factors: Sequence[Any], draws: Array) -> float:
    """The probability of Θ, or else the share of draws in it less 5 standard errors."""
    is_product = len(factors) == domain.dimension and domain.is_box
    if is_product and all(hasattr(factor, "cdf") for factor in factors):
        levels = [
            [factor.cdf(end) for end in ends]
            for factor, ends in zip(factors, domain.bounds.T, strict=True)
        ]
        return float(np.diff(np.reshape(levels, (-1, 2))).prod()) - EPSILON**0.5
    inside = domain.contains(draws) & (domain.wrap(draws) == draws).all(axis=0)
    return float(inside.mean() - 2.5 / np.sqrt(len(inside)))


def _squared(prior: MeshPrior, theta: Array, roots: Array | None) -> Array:
    return prior.psi(theta) ** 2


@np.errstate(all="ignore")
def _product(
    factors: Sequence[Any], sizes: list[int], theta: Array, roots: Array | None
) -> Array:
    """The joint density of independent distributions of so many variables each.

    A distribution with arrays for its parameters gives a density for each variable.
    """
    blocks = np.split(theta, np.cumsum(sizes)[:-1])
    columns = [
        np.reshape(factor.pdf(x.T), (theta.shape[1], -1 if x.size else 1))
        for factor, x in zip(factors, blocks, strict=True)
    ]
    return np.hstack(columns).prod(axis=1)


def _draw(distribution: Any, generator: np.random.Generator) -> Array:
    """Points (variables, SAMPLE_POINTS) from a distribution."""
    try:
        if hasattr(distribution, "rvs"):
            # Only a univariate one has `support`, which has its parameters' shape.
            low = distribution.support()[0] if hasattr(distribution, "support") else 0
            size = (SAMPLE_POINTS, *np.shape(low))
            draws = distribution.rvs(size=size, random_state=generator)
        else:
            draws = distribution.sample(SAMPLE_POINTS, rng=generator)
        return np.asarray_chkfinite(draws).reshape(SAMPLE_POINTS, -1).T
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"prior cannot be used as a distribution ({str(error).splitlines()[0]}). "
            "Freeze it with valid parameters, like scipy.stats.norm(0, 0.2), or give "
            "its density as a function."
        ) from None


def _refines(fine: Mesh, root: Mesh) -> bool:
    """Whether the first mesh was made by refining the second."""
    centres = Simplices.cells_of(fine).centres
    return (
        np.array_equal([fine.origin, fine.scale], [root.origin, root.scale])
        and (fine.warp is None, fine.periodic) == (root.warp is None, root.periodic)
        and np.array_equal(fine.points[:, : root.points.shape[1]], root.points)
        and np.array_equal(cell_of(root, centres), fine.roots)
    )
