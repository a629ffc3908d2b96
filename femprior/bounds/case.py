"""A problem with a model and a prior: what all the likelihood bounds start from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import require_problem
from femprior.bounds.priors.prior import Prior, as_prior
from femprior.certificate.overlap import required_model
from femprior.errors import InputError
from femprior.models import BoundModel
from femprior.problem import Problem
from femprior.resolution.survey import Resolution

# Added to the diagonal of a second moment scaled to 1. It outweighs rounding, so nothing is explained twice.
RIDGE = 1e-13
# A place with less of the prior than this needs no care.
LIKELY = 1e-12
# The most discontinuities that get edges of their own in an integral.
MOST_BREAKS = 128


class Breaks(NamedTuple):
    """Where the model or a target jumps or has a thin layer.

    A test that compares θ with θ + h differs across such a place in a strip as thin as h. A quadrature
    that is not told of the strip steps over it, and its bound comes out too high.
    """

    points: Array  # (p, m)
    complete: bool  # whether they are all there are, which is known only on an interval or if there is none


def model_of(problem: Problem, method: str) -> BoundModel:
    """The problem's model, if n observations of it make sense."""
    require_problem(problem)
    model = required_model(problem, method)
    if problem.n % 1 and not model.divisible:
        raise InputError(
            f"{method} needs a whole number of observations of this model, but n is {problem.n:g}. "
            "Round it up, or use van_trees or gill_levit, which take any n."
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


@dataclass(frozen=True, eq=False)
class Case(Experiment):
    prior: Prior

    @classmethod
    def of(cls, problem: Problem, prior: object, method: str) -> "Case":
        return cls(problem, model_of(problem, method), method, as_prior(problem, prior))

    @cached_property
    def rough(self) -> "Case":
        """The same, for searches: its overlaps are quicker and less exact."""
        return replace(self, model=self.model.coarse())

    @cached_property
    def rounding(self) -> float:
        """What the rounding of θ may do to a figure, relatively."""
        return float(
            (
                np.spacing(np.abs(self.problem.domain.bounds).max(axis=0))
                / self.resolutions
            ).sum()
        )

    @cached_property
    def uniform(self) -> bool:
        density = self.prior.inside(self.problem.domain.sample(256), strict=False)
        return bool(np.abs(density * self.problem.domain.measure - 1).max() < 0.01)

    def spread(self, count: int) -> Array:
        """Points (p, count) distributed like the prior, evenly and the same on every call."""
        if self.uniform:
            return self.problem.domain.sample(count)
        theta, weights = self.prior.low_rule
        if len(weights) < 2 * count:
            per_cell = (4 * count / self.prior.mesh.size) ** (1 / len(theta))
            theta, weights = self.prior.rule(int(min(2 * per_cell, 41)))
        return theta[
            :,
            np.searchsorted(
                np.cumsum(weights), (np.arange(count) + 0.5) / count * weights.sum()
            ),
        ]

    @cached_property
    def widths(self) -> Array:
        """The width (p,) of a uniform prior with the same variance."""
        return np.sqrt(12) * self.prior.mean_and_deviation(lambda theta, _: theta)[1]

    @cached_property
    def resolutions(self) -> Array:
        """The step (p,) along each axis that n observations just resolve, about 1/√(nF); at most `widths`."""
        shares, contains, found = (
            4.0 ** np.arange(-22, 1),
            self.problem.domain.contains,
            [],
        )
        start = np.tile(self.spread(5), len(shares))
        for axis, width in zip(np.eye(len(start)), self.widths, strict=True):
            step = np.outer(axis, width * shares.repeat(5))
            stop = np.where(contains(start + step), start + step, start - step)
            stop = np.where(contains(stop), stop, start)
            apart = np.median(
                distance(self.model.coarse(), self.n, start, stop).reshape(-1, 5),
                axis=1,
            )
            first = (apart > 1).argmax()
            found.append(
                width * shares[first] / min(apart[first], 4)
                if apart[first] > 1
                else width
            )
        return np.array(found)

    @property
    def surveys(self) -> list[Resolution]:
        """Those of the model and the targets, with every step that the likelihood takes."""
        return [each.literal for each in self.problem.resolutions]

    @cached_property
    def breaks(self) -> Breaks:
        """Those among the θ that the prior holds likely."""
        problem, resolutions = self.problem, self.surveys
        points = np.hstack(
            [np.hstack([each.jumps, each.layer_points]) for each in resolutions]
        )
        points = points[:, self.prior(points) * problem.domain.measure > LIKELY]
        if problem.dimension == 1:
            listed = points.size <= MOST_BREAKS
        else:
            listed = not (
                points.size or any(each.has_hidden_features for each in resolutions)
            )
        return Breaks(
            points[:, :MOST_BREAKS],
            listed and not any(each.is_noisy for each in resolutions),
        )

    @cached_property
    def variance(self) -> float:
        """The summed prior variance of the targets, roughly."""
        return float(
            (self.prior.mean_and_deviation(self.problem.target_values)[1] ** 2).sum()
        )


def distance(model: BoundModel, n: float, first: Array, second: Array) -> Array:
    """√(−8n log ∫√(pq)): the distance between points in standard errors, √(n hᵀFh) for a short step h."""
    return np.sqrt(-8 * n * np.clip(model.log_fidelity(first, second), -50, 0))


def explained(v: Array, w: Array) -> Array:
    """V W⁻¹ Vᵀ (..., k, k) for V (..., k, J) and W (..., J, J). A test of variance 0 or ∞ adds nothing."""
    size = np.einsum("...jj->...j", w)
    usable = (size > 1e-290) & np.isfinite(size) & np.isfinite(v).all(axis=-2)
    scale = usable / np.sqrt(np.where(usable, size, 1))
    v = np.where(usable[..., None, :], v, 0) * scale[..., None, :]
    if w.shape[-1] == 1:
        return v * v.mT
    w = (
        np.where(usable[..., None] & usable[..., None, :], w, 0)
        * scale[..., None]
        * scale[..., None, :]
    )
    values, vectors = np.linalg.eigh(w)
    root = v @ vectors / np.sqrt(np.abs(values) + RIDGE)[..., None, :]
    return root @ root.mT
