"""The field v of one target, and what is evaluated along its curves.

The model is only called inside Θ.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction
from femprior.domains.region import Region
from femprior.problem.submodel import ENTRIES, information_on
from femprior.worst_case.curve.boundary import Boundary

# A component of v this small beside the largest is dropped, so that a curve on a face
# of Θ stays on it.
NEGLIGIBLE = 1e-9
# The step of forward differences, in widths of Θ.
DIFFERENCE_STEP = 2.0**-22
# A change of β between two close points is a jump if it is this share of β's range.
JUMP = 0.05


class Flow:
    """The problem's field v on its domain."""

    def __init__(self, direction: Direction) -> None:
        self.direction = direction
        self.problem = direction.problem
        self.region = Region(self.problem.domain)
        self.boundary = Boundary(self.region)
        self.constant: Array | None = None
        if direction.constant is not None:
            self.constant = self._without_noise(direction.constant.T)

    def velocity(self, theta: Array) -> Array:
        """v (p, m) at points (p, m) of Θ. It may be infinite or NaN."""
        if self.constant is not None:
            return np.broadcast_to(self.constant, theta.shape)
        v = self._in_batches(lambda points: self.direction(points)[0], theta)
        return self._without_noise(v)

    def speed(self, v: Array) -> Array:
        """The largest component of vectors (p, ...), in widths of Θ."""
        return (np.abs(v).T / self.region.width[:, 0]).T.max(axis=0)

    def information(self, theta: Array, v: Array, strict: bool = False) -> Array:
        """M = vᵀFv (m,) for vectors (p, m), rounded up where its terms cancel."""
        return information_on(self.problem, self.region.clipped(theta), v, strict)

    def target(self, theta: Array) -> Array:
        """β (m,)."""
        return self.problem.target_values(self.region.clipped(theta))[0]

    def target_rate(self, theta: Array, v: Array) -> Array:
        """N = v·∇β (m,)."""

        def rate(theta: Array, v: Array) -> Array:
            return (self.problem.target_gradients(theta)[0] * v).sum(axis=0)

        return self._in_batches(rate, theta, v)

    def target_jumps(self, start: Array, stop: Array) -> Array:
        """Whether β may jump between close points, as an angle does."""
        with np.errstate(invalid="ignore"):
            change = np.abs(self.target(stop) - self.target(start))
            return ~(change <= JUMP * self._target_range)

    def with_jacobian(
        self,
        f: Callable[[Array], Array],
        points: Array,
        subset: Array | slice = slice(None),
    ) -> tuple[Array, Array]:
        """f at points, and its Jacobians (m, k, p) per width of Θ at m of them.

        Each difference is taken to a side that lies in Θ, and is 0 if neither does.
        """
        p, count = points.shape
        theta = points[:, None, subset]
        moves = (DIFFERENCE_STEP * self.region.width * np.eye(p))[:, :, None]
        signs = np.where(self.region.contains(theta + moves), 1, -1)
        signs *= self.region.contains(theta + signs * moves)
        neighbours = (theta + signs * moves).reshape(p, -1)
        with np.errstate(invalid="ignore"):
            values, moved = np.hsplit(f(np.hstack([points, neighbours])), [count])
            differences = moved.reshape(len(moved), p, -1) - values[:, None, subset]
            slopes = differences * signs / DIFFERENCE_STEP
        return values, np.where(np.isfinite(slopes), slopes, 0).transpose(2, 0, 1)

    @cached_property
    def _target_range(self) -> float:
        return float(np.ptp(self.target(self.direction.samples))) or np.inf

    def _without_noise(self, v: Array) -> Array:
        noise = NEGLIGIBLE * self.speed(v) * self.region.width
        return np.where(np.abs(v) < noise, 0.0, v)

    def _in_batches(self, f: Callable[..., Array], theta: Array, *more: Array) -> Array:
        """f(θ, *more), on so few points at a time that their matrices F fit memory."""
        p, count = theta.shape
        size = max(ENTRIES // p**2, 1)
        arrays = (self.region.clipped(theta), *more)
        with np.errstate(all="ignore"):
            batches = [
                f(*(array[:, first : first + size] for array in arrays))
                for first in range(0, count, size)
            ]
        return np.concatenate(batches, axis=-1)
