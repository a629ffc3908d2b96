"""The part of Θ that a search may visit, with its samples and distances."""

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.problem.problem import Problem

# Many models fail on the boundary itself, as σ = x does at 0. Points keep from it the
# first of these shares of Θ at which the model and the targets can be evaluated.
MARGINS = (0.0, 1e-9, 1e-6)


class SearchSpace:
    """Θ less a margin. Nothing here depends on where a circle is cut.

    Attributes
    ----------
    width, low, high : (p, 1) ndarray
        The box around it. A circle has no ends.
    """

    def __init__(self, problem: Problem) -> None:
        self.domain = domain = problem.domain
        self.periodic = domain.periodic[:, None]
        low, high = domain.bounds[..., None]
        self.width = high - low
        for margin in MARGINS:
            self.margin = margin
            if _can_evaluate(problem, self.spread(64)[:, :16]):
                break
        inset = np.where(self.periodic, -np.inf, self.margin * self.width)
        self.low = low + inset
        self.high = high - inset

    def project(self, theta: Array) -> Array:
        """The nearest points to these (p, ...)."""
        flat = theta.reshape(len(theta), -1)
        return self.domain.project(flat, self.margin).reshape(theta.shape)

    def spread(self, count: int) -> Array:
        """Points (p, count) all over Θ. Up to a quarter lie on its boundary."""
        domain = self.domain
        inner = domain.sample(count) - self.periodic * domain.bounds[0][:, None]
        # Some are thrown out of Θ and projected back. The farthest land in corners.
        thrown = inner[:, : count // 4]
        offsets = (thrown - domain.centroid[:, None]) * ~self.periodic
        reach = np.abs(offsets / self.width).max(axis=0).clip(1e-9)
        stretch = 0.6 * 4.0 ** (np.arange(len(reach)) % 3) / reach
        boundary = self.project(thrown + (stretch - 1) * offsets)
        first = np.sort(np.unique(boundary, axis=1, return_index=True)[1])
        return np.hstack([boundary[:, first], domain.wrap(inner[:, len(first) :])])

    def spacing(self, count: int) -> float:
        """The distance between so many spread points, in widths."""
        return count ** (-1 / len(self.width))

    def distance(self, first: Array, second: Array) -> Array:
        """The distances (m,) between points (p, m), in widths of Θ."""
        return np.linalg.norm(
            self.domain.difference(first, second) / self.width, axis=0
        )

    def embedded(self, theta: Array) -> Array:
        """Points (p, m) in units of Θ's widths, with each circle laid in a plane."""
        unit = theta / self.width
        circles = np.exp(2j * np.pi * unit[self.domain.periodic]) / (2 * np.pi)
        lines = (theta - self.domain.centroid[:, None]) / self.width
        return np.vstack([lines[~self.domain.periodic], circles.real, circles.imag])


def _can_evaluate(problem: Problem, theta: Array) -> bool:
    assert problem.model is not None
    try:
        problem.model.gram(theta, 1, 1)
        return bool(np.isfinite(problem.targets.values(theta)).all())
    except InputError:
        return False
