"""The exact ball."""

from collections.abc import Sequence
from itertools import product
from math import lgamma, log, pi

import numpy as np
import scipy  # loads its subpackages on first use

from femprior.arrays import TINY, Array
from femprior.domains.boxes import interval
from femprior.domains.domain import Domain
from femprior.domains.mesh import ROUNDING, Mesh
from femprior.domains.validation import real_array, require_extent
from femprior.errors import InputError


class BallWarp:
    """The map from the cross-polytope |x|₁ ≤ 1 onto the unit ball,

        y = x / √(1 − (2 − r) q),  where r = |x|₁ and q = r² − |x|₂².

    It is analytic on each orthant, and the factor 2 − r keeps its poles well away
    from the sphere. The roots are the orthants: bit p − 1 − i of a root's number says
    whether xᵢ is negative there.
    """

    def curved(self, roots: Array) -> Array:
        return np.ones(len(roots), bool)

    def forward(self, flat: Array, roots: Array) -> tuple[Array, Array]:
        p = len(flat)
        bits = np.arange(p)[::-1].reshape(p, *[1] * (flat.ndim - 1))
        signs = 1.0 - 2 * (roots >> bits & 1)
        r = (signs * flat).sum(axis=0)
        q = r**2 - (flat**2).sum(axis=0)
        factor = 1 / np.sqrt(1 - (2 - r) * q)
        gradient = ((2 - r) * (signs * r - flat) - signs * q / 2) * (factor * factor**2)
        jacobian = flat[:, None] * gradient
        for axis in range(p):
            jacobian[axis, axis] += factor
        return flat * factor, jacobian

    def backward(self, unit: Array, slack: float) -> Array:
        """x = y / t, where t³ − (1 + 2q) t + r q = 0 with the r and q of y.

        t is the largest root, by Viète's trigonometric formula. Outside the ball it
        is constant along each ray.
        """
        inside = unit / np.maximum(np.linalg.norm(unit, axis=0), 1)
        r = np.abs(inside).sum(axis=0)
        q = r**2 - (inside**2).sum(axis=0)
        a = np.sqrt((1 + 2 * q) / 3)
        angle = np.arccos(-r * q / (2 * a**2 * a)) / 3
        return unit / (2 * a * np.cos(angle))


class Ball(Domain):
    """The points within a radius of a centre."""

    def __init__(self, center: Array, radius: float) -> None:
        self.center = center
        self.radius = radius
        self.names = (None,) * len(center)
        self.periodic = np.zeros(len(center), bool)

    @property
    def bounds(self) -> Array:
        return np.array([self.center - self.radius, self.center + self.radius])

    def contains(self, theta: Array) -> Array:
        slack = ROUNDING * (self.radius + np.abs(self.center).max())
        with np.errstate(over="ignore"):
            distances = np.linalg.norm(theta - self.center[:, None], axis=0)
        return distances <= self.radius + slack

    def nearest_boundary(
        self, theta: Array, margin: float = 0.0
    ) -> tuple[Array, Array]:
        center = self.center[:, None]
        offsets = theta - center
        normals = offsets / (np.linalg.norm(offsets, axis=0) + TINY)
        return center + (1 - 2 * margin) * self.radius * normals, normals

    def _moments(self) -> tuple[float, Array, Array]:
        p = self.dimension
        unit_volume = np.exp(p * log(pi) / 2 - lgamma(p / 2 + 1))
        volume = unit_volume * np.float64(self.radius) ** p
        return float(volume), self.center, np.eye(p) * self.radius**2 / (p + 2)

    def _mesh(self) -> Mesh:
        # Vertex 0 is the centre, and the vertices 2i + 1 and 2i + 2 are ±eᵢ.
        p = self.dimension
        points = np.hstack([np.zeros((p, 1)), np.kron(np.eye(p), [1, -1])])
        negative = np.array(list(product((0, 1), repeat=p)))
        cells = np.vstack([np.zeros(2**p), (2 * np.arange(p) + 1 + negative).T])
        scale = np.full(p, self.radius)
        return Mesh.unrefined(points, cells, self.center, scale, BallWarp())

    def _from_cube(self, cube: Array) -> Array:
        normal = scipy.special.ndtri(cube[1:])
        distance = self.radius * cube[0] ** (1 / self.dimension)
        return self.center[:, None] + distance * normal / np.linalg.norm(normal, axis=0)


def ball(center: float | Sequence[float], radius: float) -> Domain:
    """The points within a radius of a centre: an interval, a disc or a solid ball.

    Its mesh follows the sphere exactly, at every level of refinement.

    Parameters
    ----------
    center : float or sequence of float
        One number for each parameter.
    radius : float
        A positive number.

    Returns
    -------
    Domain

    Examples
    --------
    >>> import femprior as fp
    >>> round(fp.ball((3, 4), 1).measure, 6)
    3.141593
    """
    middle = np.atleast_1d(real_array(center, "The centre of a ball", "(0, 0)"))
    size = real_array(radius, "The radius of a ball", "1.5")
    if middle.ndim != 1 or not middle.size:
        fault = f"The centre of a ball is {center!r:.80}."
        raise InputError(f"{fault} Give one number for each parameter.")
    if size.ndim or size <= 0:
        raise InputError(
            f"The radius of a ball is {radius!r:.80}. Give one positive number."
        )
    domain = Ball(middle, float(size))
    require_extent(domain.bounds, "The ball")
    return domain if middle.size > 1 else interval(*domain.bounds[:, 0])
