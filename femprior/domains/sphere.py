"""The exact ball."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import lgamma, log, pi

import numpy as np
import scipy  # loads its subpackages on first use

from femprior.arrays import Array
from femprior.domains.domain import ROUNDING, Box, Domain, real_array, require_extent
from femprior.domains.mesh import Mesh
from femprior.errors import InputError

NEWTON_STEPS = 4  # from a start within 10% these reach rounding


@dataclass(frozen=True, eq=False)
class BallWarp:
    """The map y = x/√(1 − (2 − r) q), r = |x|₁, q = r² − |x|₂², from the cross-polytope onto the ball.

    It is analytic on each orthant, and the factor 2 − r keeps its poles well away from the sphere.
    Bit p − 1 − i of a root's number says whether xᵢ is negative there.
    """

    def curved(self, roots: Array) -> Array:
        return np.ones(len(roots), bool)

    def forward(self, flat: Array, roots: Array) -> tuple[Array, Array]:
        p = len(flat)
        signs = 1.0 - 2 * (roots >> np.arange(p)[::-1].reshape(p, *[1] * (flat.ndim - 1)) & 1)
        r = (signs * flat).sum(axis=0)
        q = r**2 - (flat**2).sum(axis=0)
        stretch = 1 / np.sqrt(1 - (2 - r) * q)
        jacobian = flat[:, None] * (((2 - r) * (signs * r - flat) - signs * q / 2) * (stretch * stretch**2))
        for axis in range(p):
            jacobian[axis, axis] += stretch
        return flat * stretch, jacobian

    def backward(self, unit: Array, slack: float) -> Array:
        """x = s y, where s² (1 + (2 − s r) q) = 1 with the r and q of y. Outside the ball s is constant."""
        inside = unit / np.maximum(np.linalg.norm(unit, axis=0), 1)
        r = np.abs(inside).sum(axis=0)
        q = r**2 - (inside**2).sum(axis=0)
        s = 1 / np.sqrt(1 + q)  # exact on the sphere
        for _ in range(NEWTON_STEPS):
            s -= (s * (1 + (2 - s * r) * q) - 1 / s) / (2 + (4 - 3 * s * r) * q)
        return s * unit


class Ball(Domain):
    """The points within a radius of a centre."""

    def __init__(self, center: Array, radius: float) -> None:
        self.center, self.radius, self.names = center, radius, (None,) * len(center)

    @property
    def bounds(self) -> Array:
        return np.array([self.center - self.radius, self.center + self.radius])

    def contains(self, theta: Array) -> Array:
        slack = ROUNDING * (self.radius + np.abs(self.center).max())
        with np.errstate(over="ignore"):
            return np.linalg.norm(theta - self.center[:, None], axis=0) <= self.radius + slack

    def _moments(self) -> tuple[float, Array, Array]:
        p = self.dimension
        volume = np.exp(p * log(pi) / 2 - lgamma(p / 2 + 1)) * np.float64(self.radius) ** p
        return float(volume), self.center, np.eye(p) * self.radius**2 / (p + 2)

    def _mesh(self) -> Mesh:
        p = self.dimension
        points = np.hstack([np.zeros((p, 1)), np.kron(np.eye(p), [1, -1])])
        tips = np.array(list(product((0, 1), repeat=p))).T + 1 + 2 * np.arange(p)[:, None]
        cells = np.vstack([np.zeros(2**p), tips]).astype(np.int32)
        roots = np.arange(2**p, dtype=np.int32)
        return Mesh(points, cells, self.center, np.full(p, self.radius), roots, BallWarp())

    def _spread(self, unit: Array) -> Array:
        normal = scipy.special.ndtri(unit[1:])
        distance = self.radius * unit[0] ** (1 / self.dimension)
        return self.center[:, None] + distance * normal / np.linalg.norm(normal, axis=0)


def ball(center: float | Sequence[float], radius: float) -> Domain:
    """The exact ball: an interval, a disc or a solid sphere, as `center` has 1, 2 or 3 entries."""
    middle = np.atleast_1d(real_array(center, "The centre of a ball", "(0, 0)"))
    size = real_array(radius, "The radius of a ball", "1.5")
    if middle.ndim != 1 or not middle.size:
        raise InputError(f"The centre of a ball is {center!r:.80}. Give one number for each parameter.")
    if size.ndim or size <= 0:
        raise InputError(f"The radius of a ball is {radius!r:.80}. Give one positive number.")
    domain = Ball(middle, float(size))
    require_extent(domain.bounds, "The ball")
    return domain if middle.size > 1 else Box(domain.bounds, domain.names)
