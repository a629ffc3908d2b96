"""The ways to give a prior, each as one checked function that is not yet normalised."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.element import quadrature
from femprior.fields import Field, as_field
from femprior.problem import Problem
from femprior.resolution.domains import of_coefficient
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution
from femprior.result import MeshPrior, Result

ROUNDING = 1e-12  # a negative value this small, against the largest, is a zero that was rounded
GLANCE = 256  # points that tell the size of the density
DRAWS = 256  # points drawn from a distribution, to show where its mass lies


@dataclass(frozen=True, eq=False)
class Density:
    """A multiple of the prior's density, with a mesh of Θ to start from and points where its mass lies."""

    problem: Problem
    formula: Callable[[Array, Array | None], Array]
    mesh: Mesh
    hints: Array  # (p, m), inside Θ

    @cached_property
    def resolutions(self) -> list[Resolution]:
        fields = [self.formula] if isinstance(self.formula, Field) else []
        subject = (
            Subject.of(self.formula, *fields)
            if fields
            else Subject(self.formula, exact=True)
        )
        constant = any(field.constant is not None for field in fields)
        return [] if constant else of_coefficient(subject, self.problem.domain)

    @cached_property
    def size(self) -> float:
        """That of its largest values, roughly."""
        glance = self.formula(self.problem.domain.sample(GLANCE), None)
        return float(glance[np.isfinite(glance)].max(initial=0))

    @property
    def resolved(self) -> bool:
        """Whether this is a result's density, a polynomial on each cell of `mesh`."""
        return self.mesh is not self.problem.domain.mesh

    def __call__(
        self, theta: Array, roots: Array | None = None, strict: bool = True
    ) -> Array:
        """The values (m,) at points of Θ. Unless `strict`, an infinite or undefined value counts as 0."""
        values = self.formula(theta, roots)
        if values.dtype.kind == "c":
            raise InputError(
                "prior is complex. Give a real density, such as abs(amplitude)^2."
            )
        if values.min(initial=0) >= 0 and values.max(initial=0) < np.inf:
            return values
        finite = np.isfinite(values)
        values, given = np.where(finite, values, 0), values
        wrong = (values < -ROUNDING * max(self.size, values.max())) | (strict & ~finite)
        if wrong.any():
            raise InputError(
                f"prior is {given[wrong][0]:.3g} at {self.problem.place(theta[:, wrong.argmax()])}. "
                "A density must be finite and not negative; write where(..., ..., 0) to cut it off."
            )
        return values.clip(0)


def as_density(problem: Problem, prior: Any) -> Density:
    """A field, a frozen `scipy.stats` distribution (or a list with one for each parameter) or a result."""
    mesh, hints = problem.domain.mesh, np.empty((problem.dimension, 0))
    formula: Callable[[Array, Array | None], Array]
    prior = prior.distribution if isinstance(prior, Result) else prior
    factors = list(prior) if isinstance(prior, list | tuple) and len(prior) else [prior]
    if isinstance(prior, MeshPrior):
        formula, own = partial(_squared, prior), prior.psi.mesh
        if own.dimension != problem.dimension:
            raise InputError(
                f"prior is a result with {own.dimension} parameter(s), and the problem has "
                f"{problem.dimension}. Give a result for the same parameters."
            )
        hints = own.at(quadrature(own.dimension, 1).points)[:, :, 0]
        mesh = own if _refines(own, hints, mesh) else mesh
    elif hasattr(prior, "peak") or (
        hasattr(prior, "pmf") and not hasattr(prior, "pdf")
    ):
        raise InputError(
            "prior lives on a curve or on separate points, so it has no density on the parameter space. "
            "Give a field, a continuous scipy.stats distribution, or a result with a density."
        )
    elif all(hasattr(factor, "pdf") for factor in factors):
        blocks = [_draw(factor) for factor in factors]
        formula, hints = (
            partial(_product, factors, [len(block) for block in blocks]),
            np.vstack(blocks),
        )
        if len(hints) != problem.dimension:
            raise InputError(
                f"prior is a distribution of {len(hints)} variable(s), and the problem has "
                f"{problem.dimension} parameter(s). Give a multivariate one, or a list with one for each."
            )
    else:
        formula = as_field(
            prior, what="prior", names=problem.names, domain=problem.domain
        )
        if formula.shape != ():
            raise InputError(
                f"prior has shape {formula.shape}. Give one number at each point: the density."
            )
    return Density(
        problem,
        formula,
        mesh,
        hints[:, problem.domain.contains(hints)] if hints.size else hints,
    )


def _squared(prior: MeshPrior, theta: Array, roots: Array | None) -> Array:
    return prior.psi(theta) ** 2


def _product(
    factors: list[Any], sizes: list[int], theta: Array, roots: Array | None
) -> Array:
    """The joint density of independent distributions of so many variables each."""
    blocks = np.split(theta, np.cumsum(sizes)[:-1])
    with np.errstate(all="ignore"):
        parts = [
            f.pdf(x[0] if len(x) == 1 else x.T)
            for f, x in zip(factors, blocks, strict=True)
        ]
        return np.prod([np.reshape(part, -1) for part in parts], axis=0)


def _draw(distribution: Any) -> Array:
    """Points (variables, DRAWS) from a distribution, the same on every call."""
    generator = np.random.default_rng(0)
    try:
        if hasattr(distribution, "rvs"):
            return np.reshape(
                distribution.rvs(size=DRAWS, random_state=generator), (DRAWS, -1)
            ).T
        return np.reshape(distribution.sample(DRAWS, rng=generator), (DRAWS, -1)).T
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"prior cannot be used as a distribution ({str(error).splitlines()[0]}). Freeze it with valid "
            "parameters, like scipy.stats.norm(0, 0.2)."
        ) from None


def _refines(fine: Mesh, centres: Array, root: Mesh) -> bool:
    """Whether a mesh, whose cells have these centres, is a refinement of the root mesh."""
    return (
        np.array_equal([fine.origin, fine.scale], [root.origin, root.scale])
        and (fine.warp is None) == (root.warp is None)
        and np.array_equal(fine.points[:, : root.points.shape[1]], root.points)
        and np.array_equal(cell_of(root, centres), fine.roots)
    )
