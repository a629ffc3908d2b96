"""The field v of one target, and what is evaluated along its curves.

The model is only called inside Θ.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import Array, in_batches
from femprior.bounds.direction import Direction
from femprior.domains.region import Region
from femprior.problem import Problem
from femprior.problem.semidefinite import information_along

# The step of one-sided differences, in widths of Θ. It is above the noise of F.
DIFFERENCE_STEP = 2.0**-20
# A change of β between two close points is a jump if it is this share of β's range.
JUMP = 0.05


class Flow:
    """The problem's field v on its domain. Values may be infinite or NaN."""

    def __init__(self, direction: Direction) -> None:
        self.direction = direction
        self.problem = direction.problem
        self.project = self.problem.domain.project
        self.region = Region(self.problem.domain)

    def velocity(self, theta: Array) -> Array:
        """v (p, m) at points (p, m)."""
        if self.direction.constant is not None:
            return np.broadcast_to(self.direction.constant.T, theta.shape)
        return in_batches(self.direction, theta, len(theta) ** 2)[0]

    def speed(self, v: Array) -> Array:
        """The largest component of vectors (p, ...), in widths of Θ."""
        return (np.abs(v).T / self.region.width[:, 0]).T.max(axis=0)

    def target_rate(self, theta: Array, v: Array) -> Array:
        """N = v·∇β (m,)."""
        return (self.problem.targets.gradients(theta)[0] * v).sum(axis=0)

    def terms(self, theta: Array, v: Array | None = None) -> Array:
        """nM, N and the p components of v, for the field or for other vectors."""
        p = len(theta)

        def of_batch(given: Array) -> Array:
            theta = given[:p]
            F = self.problem.information(theta, strict=False)
            own = self.direction(theta, None, F) if v is None else given[None, p:]
            V = self.problem.n * information_along(F, own)
            return np.vstack([V, self.target_rate(theta, own[0]), own[0]])

        return in_batches(of_batch, theta if v is None else np.vstack([theta, v]), p**2)

    def target_jumps(self, start: Array, stop: Array) -> Array:
        """Whether β may jump between close points, as an angle does."""
        target = self.problem.targets.values
        return ~(np.abs(target(stop) - target(start))[0] <= JUMP * self._target_range)

    @cached_property
    def _target_range(self) -> float:
        targets = self.problem.targets.values(self.direction.samples)
        return float(np.ptp(targets)) or np.inf


def finite_information(problem: Problem, theta: Array) -> Array:
    """nF (p, p, m), made finite."""
    information = problem.information(theta, strict=False)
    information = np.nan_to_num(information, nan=0, posinf=1e30, neginf=-1e30)
    if information.ndim == 1:
        information = information * np.eye(len(theta))[..., None]
    return problem.n * information


def with_jacobian(
    region: Region,
    f: Callable[[Array], Array],
    points: Array,
    subset: Array | slice = slice(None),
) -> tuple[Array, Array]:
    """The values of f at points of Θ, and its derivatives (..., p, m) at m of them.

    Each difference is taken to a side that lies in Θ, and is 0 if neither does.
    """
    theta = points[:, subset]
    p, m = theta.shape
    moves = DIFFERENCE_STEP * region.width[..., None] * np.eye(p)[..., None]
    signs = np.where(region.contains(theta[:, None] + moves), 1, -1)
    signs *= region.contains(theta[:, None] + signs * moves)
    neighbours = (theta[:, None] + signs * moves).reshape(p, -1)
    values, moved = np.split(f(np.hstack([points, neighbours])), [-p * m], axis=-1)
    differences = moved.reshape(*moved.shape[:-1], p, m) - values[..., None, subset]
    slopes = differences * signs / (DIFFERENCE_STEP * region.width)
    return values, np.where(np.isfinite(slopes), slopes, 0)
