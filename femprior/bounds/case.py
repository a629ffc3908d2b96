"""A problem with a model and a prior: what all the likelihood bounds start from."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.bounds.prior import Prior, as_prior
from femprior.errors import ConvergenceWarning, InputError
from femprior.models import BoundModel
from femprior.problem import Problem

# A relative error of quadrature above this is worth a warning.
NOTABLE_ERROR = 0.02
# Added to the diagonal of a second moment scaled to 1. It outweighs rounding, so nothing is explained twice.
RIDGE = 1e-13


def model_of(problem: Problem, method: str) -> BoundModel:
    """The problem's model, if n observations of it make sense."""
    if not isinstance(problem, Problem):
        raise InputError(f"{method} takes an fp.Problem first, not {problem!r:.60}.")
    if problem.model is None:
        raise InputError(
            f"{method} needs a model: it uses the likelihood, and this problem has only a Fisher information. "
            "Give Problem(model=fp.models...), or use van_trees, gill_levit, solve or tighten."
        )
    if problem.n % 1 and not problem.model.divisible:
        raise InputError(
            f"{method} needs a whole number of observations of this model, but n is {problem.n:g}. "
            "Round it up, or use van_trees or gill_levit, which take any n."
        )
    return problem.model


@dataclass(frozen=True, eq=False)
class Case:
    problem: Problem
    model: BoundModel
    prior: Prior
    method: str

    @classmethod
    def of(cls, problem: Problem, prior: object, method: str) -> "Case":
        model = model_of(problem, method)
        return cls(problem, model, prior if isinstance(prior, Prior) else as_prior(problem, prior), method)

    @property
    def n(self) -> float:
        return self.problem.n

    def spread(self, count: int) -> Array:
        """Points (p, count) distributed like the prior, evenly and the same on every call."""
        mesh = self.prior.mesh
        per_cell = (4 * count / mesh.size) ** (1 / mesh.dimension)
        theta, weights = self.prior.rule(int(np.clip(2 * per_cell, 5, 41)))
        return theta[:, np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count * weights.sum())]

    @cached_property
    def widths(self) -> Array:
        """The width (p,) of a uniform prior with the same variance."""
        return np.sqrt(12) * self.prior.mean_and_deviation(lambda theta, _: theta)[1]

    @cached_property
    def resolutions(self) -> Array:
        """The step (p,) along each axis that n observations just resolve, about 1/√(nF); at most `widths`."""
        theta, found = self.spread(16), []
        for step in np.diag(self.widths):
            for _ in range(4):  # each try is exact if the distance is proportional to the step
                inside = self.problem.domain.contains(theta + step[:, None] / 64)
                start = theta[:, inside] if inside.any() else theta
                stop = start + inside.any() * step[:, None] / 64
                step = step / np.clip(64 * np.median(distance(self.model, self.n, start, stop)), 1, 1e4)
            found.append(step.max())
        return np.array(found)

    def warn_of(self, error: float, figure: float) -> None:
        if error > NOTABLE_ERROR * (figure + error) and error > 1e-9 * self.variance:
            message = f"{self.method}: the quadrature did not settle, and may be off by {error:.2g} in {figure:.3g}."
            warnings.warn(message + " A bound has had that taken off.", ConvergenceWarning, stacklevel=4)

    @cached_property
    def variance(self) -> float:
        """The summed prior variance of the targets, roughly."""
        return float((self.prior.mean_and_deviation(self.problem.target_values)[1] ** 2).sum())


def distance(model: BoundModel, n: float, first: Array, second: Array) -> Array:
    """√(−8n log ∫√(pq)): the distance between points in standard errors, √(n hᵀFh) for a short step h."""
    return np.sqrt(-8 * n * np.clip(model.log_fidelity(first, second), -50, 0))


def explained(v: Array, w: Array) -> Array:
    """V W⁻¹ Vᵀ (..., k, k) for V (..., k, J) and W (..., J, J). A test of no variance, or of infinite, adds 0."""
    size = np.einsum("...jj->...j", w)
    usable = (size > 1e-290) & np.isfinite(size) & np.isfinite(v).all(axis=-2)
    scale = usable / np.sqrt(np.where(usable, size, 1))
    v = np.where(usable[..., None, :], v, 0) * scale[..., None, :]
    if w.shape[-1] == 1:
        return v * v.mT
    w = np.where(usable[..., None] & usable[..., None, :], w, 0) * scale[..., None] * scale[..., None, :]
    values, vectors = np.linalg.eigh(w)
    root = v @ vectors / np.sqrt(np.abs(values) + RIDGE)[..., None, :]
    return root @ root.mT
