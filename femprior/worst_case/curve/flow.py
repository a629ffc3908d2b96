"""The field v of one target, and what is evaluated along its curves.

The model is only called inside Θ.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction, information_along
from femprior.domains.region import Region
from femprior.models.base import in_batches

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
        return (self.problem.target_gradients(theta)[0] * v).sum(axis=0)

    def terms(self, theta: Array, v: Array | None = None) -> Array:
        """nM and N (2, m), for the field or for other vectors (p, m)."""
        p = len(theta)

        def potential(both: Array) -> Array:
            F = self.problem.information(both[:p], strict=False)
            return self.problem.n * information_along(F, both[None, p:])

        v = self.velocity(theta) if v is None else v
        V = in_batches(potential, np.vstack([theta, v]), p**2)
        return np.array([V, self.target_rate(theta, v)])

    def target_jumps(self, start: Array, stop: Array) -> Array:
        """Whether β may jump between close points, as an angle does."""
        target = self.problem.target_values
        return ~(np.abs(target(stop) - target(start))[0] <= JUMP * self._target_range)

    @cached_property
    def _target_range(self) -> float:
        targets = self.problem.target_values(self.direction.samples)
        return float(np.ptp(targets)) or np.inf


def with_jacobian(
    region: Region, f: Callable[[Array], Array], theta: Array
) -> tuple[Array, Array]:
    """The values (..., m) of f at points of Θ, and its derivatives (..., p, m).

    Each difference is taken to a side that lies in Θ, and is 0 if neither does.
    """
    p, m = theta.shape
    moves = DIFFERENCE_STEP * region.width[..., None] * np.eye(p)[..., None]
    signs = np.where(region.contains(theta[:, None] + moves), 1, -1)
    signs *= region.contains(theta[:, None] + signs * moves)
    neighbours = (theta[:, None] + signs * moves).reshape(p, -1)
    values = f(np.hstack([theta, neighbours]))
    values = values.reshape(*values.shape[:-1], 1 + p, m)
    differences = values[..., 1:, :] - values[..., :1, :]
    slopes = differences * signs / (DIFFERENCE_STEP * region.width)
    return values[..., 0, :], np.where(np.isfinite(slopes), slopes, 0)
