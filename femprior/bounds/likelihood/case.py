"""A problem with a model and a prior: what all the likelihood bounds start from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import require_problem
from femprior.bounds.priors.density import SAMPLE_POINTS
from femprior.bounds.priors.prior import Prior, as_prior
from femprior.certificate.overlap import required_model
from femprior.errors import InputError
from femprior.models import BoundModel
from femprior.models.states import NO_LIKELIHOOD
from femprior.problem import Problem
from femprior.resolution.survey import Resolution

# A discontinuity is ignored where the prior is below this share of a uniform one.
NEGLIGIBLE_DENSITY = 1e-12
# The most discontinuities that get panel edges of their own in an integral.
MOST_DISCONTINUITIES = 128


class Discontinuities(NamedTuple):
    """Where the model or a target jumps or has a thin layer.

    A test function that compares θ with θ + h differs across such a place in a strip as
    thin as h. A quadrature that is not told of the strip steps over it, and its bound
    comes out too high.

    The list can be `complete` only on an interval, or if it is empty.
    """

    points: Array  # (p, m)
    complete: bool


def model_of(problem: Problem, method: str) -> BoundModel:
    """The problem's model, if n observations of it make sense."""
    require_problem(problem)
    model = required_model(problem, method)
    if problem.n % 1 and not model.divisible:
        raise InputError(
            f"{method} needs a whole number of observations of this model, but n is "
            f"{problem.n:g}. Round it up, or use van_trees or gill_levit, which take "
            "any n."
        )
    model.require_accounted(problem.n)
    return model


@dataclass(frozen=True, eq=False)
class Experiment:
    """A problem, its model, and the name of the method that works on it."""

    problem: Problem
    model: BoundModel
    method: str

    @property
    def n(self) -> float:
        return self.problem.n

    def require_likelihood(self) -> None:
        """Refuse a quantum state without a measurement."""
        if not self.model.classical:
            raise InputError(NO_LIKELIHOOD)


@dataclass(frozen=True, eq=False)
class Case(Experiment):
    """An experiment with a prior, and the scales that these set."""

    prior: Prior

    @classmethod
    def of(cls, problem: Problem, prior: object, method: str) -> "Case":
        return cls(problem, model_of(problem, method), method, as_prior(problem, prior))

    @cached_property
    def coarse(self) -> "Case":
        """The same, for searches: its overlaps are quicker and less exact."""
        return replace(self, model=self.model.coarse())

    @cached_property
    def widths(self) -> Array:
        """The widths (p,) of a uniform prior with the same variances."""
        return np.sqrt(12) * self.prior.deviations

    @cached_property
    def standard_errors(self) -> Array:
        """The step (p,) along each axis that n observations just resolve.

        It is about 1/√(nF), and at most the prior's width.
        """
        contains = self.problem.domain.contains
        ratio = 4.0
        fractions = ratio ** np.arange(-22, 1)
        points = 5
        start = np.tile(self.sample(points), len(fractions))
        found = self.widths.copy()
        for axis, unit in enumerate(np.eye(len(start))):
            lengths = self.widths[axis] * fractions
            step = np.outer(unit, lengths.repeat(points))
            stop = np.where(contains(start + step), start + step, start - step)
            stop = np.where(contains(stop), stop, start)
            distances = distance(self.coarse.model, self.n, start, stop)
            typical = np.median(distances.reshape(-1, points), axis=1)
            first = (typical > 1).argmax()
            if typical[first] > 1:
                found[axis] = lengths[first] / min(typical[first], ratio)
        return found

    @cached_property
    def target_variance(self) -> float:
        """The summed prior variance of the targets, roughly."""
        deviations = self.prior.mean_and_deviation(self.problem.target_values)[1]
        return float((deviations**2).sum())

    @cached_property
    def ulps(self) -> Array:
        """The spacing (p,) of floating-point numbers in Θ."""
        return np.spacing(np.abs(self.problem.domain.bounds).max(axis=0))

    @property
    def rounding(self) -> float:
        """The relative error that the rounding of θ may cause in a risk."""
        return float((self.ulps / self.standard_errors).sum())

    def sample(self, count: int) -> Array:
        """Points (p, count) that follow the prior evenly, the same on every call."""
        if self._is_uniform:
            return self.problem.domain.sample(count)
        theta, weights = self.prior.coarse_rule
        if len(weights) < 2 * count:
            nodes_per_axis = (4 * count / self.prior.mesh.size) ** (1 / len(theta))
            theta, weights = self.prior.rule(int(min(2 * nodes_per_axis, 41)))
        quantiles = (np.arange(count) + 0.5) / count * weights.sum()
        return theta[:, np.searchsorted(np.cumsum(weights), quantiles)]

    @cached_property
    def _is_uniform(self) -> bool:
        domain = self.problem.domain
        density = self.prior.inside(domain.sample(SAMPLE_POINTS), strict=False)
        return bool(np.abs(density * domain.measure - 1).max() < 0.01)

    @property
    def resolutions(self) -> list[Resolution]:
        """The features of the model and targets, with every step of the likelihood."""
        return [each.literal for each in self.problem.resolutions]

    @cached_property
    def discontinuities(self) -> Discontinuities:
        """Those at which the prior has mass."""
        found = self.resolutions
        points = np.hstack([np.hstack([r.jumps, r.layer_points]) for r in found])
        relative_density = self.prior(points) * self.problem.domain.measure
        points = points[:, relative_density > NEGLIGIBLE_DENSITY]
        if any(each.is_noisy for each in found):
            complete = False
        elif self.problem.dimension == 1:
            complete = points.size <= MOST_DISCONTINUITIES
        else:
            complete = not (points.size or any(r.has_hidden_features for r in found))
        return Discontinuities(points[:, :MOST_DISCONTINUITIES], complete)


def distance(model: BoundModel, n: float, first: Array, second: Array) -> Array:
    """The distance between points in standard errors: √(−8n log ∫√(pq)).

    For a short step h it is √(n hᵀFh).
    """
    return np.sqrt(-8 * n * np.clip(model.log_fidelity(first, second), -50, 0))
