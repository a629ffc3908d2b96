"""The field v of one target, and what is evaluated along its curves. The model is only called inside Θ."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import Direction
from femprior.domains.region import Region
from femprior.problem.submodel import ENTRIES, information_on

NOISE = 1e-9  # a component of v this small beside the largest is dropped, so that curves stay on a face
STEP = (
    2.0**-22
)  # of difference quotients, in widths of Θ. A search needs few digits, and F may be costly.
LEAP = 0.05  # of the target's range: a change this large between two close points is a jump


class Flow:
    """The problem's direction on its domain."""

    def __init__(self, direction: Direction) -> None:
        self.direction, self.problem = direction, direction.problem
        self.region = Region(self.problem.domain)
        self.constant = (
            None if direction.constant is None else self._cleaned(direction.constant.T)
        )

    def velocity(self, theta: Array) -> Array:
        """v (p, m) at points (p, m) of Θ. It may be infinite or NaN."""
        if self.constant is not None:
            return np.broadcast_to(self.constant, theta.shape)
        return self._cleaned(
            self._chunked(lambda points: self.direction(points)[0], theta)
        )

    def speed(self, v: Array) -> Array:
        """The largest component of vectors (p, ...), in widths of Θ."""
        return (np.abs(v).T / self.region.width[:, 0]).T.max(axis=0)

    def information(self, theta: Array, v: Array, strict: bool = False) -> Array:
        """M = vᵀFv (m,) for vectors (p, m), rounded up where its terms cancel."""
        return information_on(self.problem, self.region.clipped(theta), v, strict)

    def progress(self, theta: Array, v: Array) -> Array:
        """N = v·∇β (m,)."""
        return self._chunked(
            lambda at, v: (self.problem.target_gradients(at)[0] * v).sum(axis=0),
            theta,
            v,
        )

    def target(self, theta: Array) -> Array:
        """β (m,)."""
        return self.problem.target_values(self.region.clipped(theta))[0]

    def leaps(self, start: Array, stop: Array) -> Array:
        """Whether β may jump between points, as an angle does. N would be wrong there, so curves stop."""
        with np.errstate(invalid="ignore"):
            return ~(
                np.abs(self.target(stop) - self.target(start))
                <= LEAP * self._target_range
            )

    def linearised(
        self,
        f: Callable[[Array], Array],
        points: Array,
        some: Array | slice = slice(None),
    ) -> tuple[Array, Array]:
        """f at points, and at some m of them its slopes (m, k, p) per width of Θ, taken from inside Θ."""
        region, theta, (p, count) = self.region, points[:, some], points.shape
        moves = (STEP * region.width * np.eye(p))[:, :, None]
        signs = np.where(region.contains(theta[:, None] + moves), 1, -1)
        signs *= region.contains(theta[:, None] + signs * moves)
        beside = (theta[:, None] + signs * moves).reshape(p, -1)
        with np.errstate(invalid="ignore"):
            values, moved = np.hsplit(f(np.hstack([points, beside])), [count])
            slopes = (
                (moved.reshape(len(moved), p, -1) - values[:, None, some])
                * signs
                / STEP
            )
        return values, np.where(np.isfinite(slopes), slopes, 0).transpose(2, 0, 1)

    @cached_property
    def _target_range(self) -> float:
        return float(np.ptp(self.target(self.direction.samples))) or np.inf

    def _cleaned(self, v: Array) -> Array:
        return np.where(np.abs(v) < NOISE * self.speed(v) * self.region.width, 0.0, v)

    def _chunked(self, f: Callable[..., Array], theta: Array, *others: Array) -> Array:
        size, arrays = (
            max(ENTRIES // len(theta) ** 2, 1),
            (self.region.clipped(theta), *others),
        )
        with np.errstate(all="ignore"):
            parts = [
                f(*(a[:, i : i + size] for a in arrays))
                for i in range(0, theta.shape[1], size)
            ]
        return np.concatenate(parts, axis=-1)
