"""What pictures need from a domain: its outline, slices of it, and points in those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Profile
from femprior.domains.freudenthal import divide
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh
from femprior.errors import InputError

# About this many flat pieces make a boundary look smooth, by dimension.
BOUNDARY_PIECES = {2: 2_000, 3: 20_000}


@dataclass(frozen=True)
class DrawnDomain:
    """Θ as a picture knows it."""

    names: Sequence[str]
    box: Array  # the low and the high corner (2, p)
    contains: Callable[[Array], Array]
    mesh: Mesh | None = None

    @classmethod
    def of(cls, mesh: Mesh, names: Sequence[str]) -> "DrawnDomain":
        points = mesh.vertices
        if mesh.warp is not None and mesh.dimension > 1:
            points = boundary_pieces(mesh).reshape(mesh.dimension, -1)
        if not np.isfinite(points).all():
            raise InputError(
                "The result's mesh does not fit its curved boundary: its file is "
                "damaged. Save it again."
            )
        box = np.array([points.min(axis=1), points.max(axis=1)])
        return cls(names, box, lambda theta: cell_of(mesh, theta) >= 0, mesh)

    @cached_property
    def boundary(self) -> Array:
        assert self.mesh is not None
        return boundary_pieces(self.mesh)

    def holds(self, theta: Array) -> Array:
        """Whether each point (p, ...) lies in Θ."""
        return self.contains(theta.reshape(len(theta), -1)).reshape(theta.shape[1:])

    def values(self, profile: Profile, theta: Array) -> Array:
        """The profile (...) at points (p, ...), and NaN outside Θ."""
        theta = around(self.mesh, theta, self.box.mean(axis=0))
        inside = self.holds(theta)
        values = np.full(inside.shape, np.nan)
        if inside.any():
            values[inside] = profile(theta[:, inside])
        return values


def around(mesh: Mesh | None, theta: Array, centre: Array) -> Array:
    """Points (p, ...), moved by whole turns of each circle to be nearest the centre."""
    if mesh is None:
        return theta
    theta = theta.copy()
    for axis in mesh.periodic:
        period = np.ptp(mesh.vertices[axis])
        theta[axis] -= period * np.round((theta[axis] - centre[axis]) / period)
    return theta


def boundary_pieces(mesh: Mesh) -> Array:
    """The corners (p, pieces, p) of segments or triangles that follow the boundary."""
    p = mesh.dimension
    mesh = mesh.cut_open()
    outer = mesh.topology.outer
    level = int(np.ceil((BOUNDARY_PIECES[p] / outer.sum()) ** (1 / (p - 1))))
    counts, parts = divide(p - 1, level)
    vertices = np.eye(p, p + 1, 1)
    points = [
        mesh.at(vertices[:, facet] @ counts / level, np.flatnonzero(cells))
        for facet, cells in zip(mesh.topology.refdom.facets, outer, strict=True)
        if cells.any()
    ]
    return np.concatenate(points, axis=1)[:, :, parts.T].reshape(p, -1, p)


def midpoints(ends: Array, count: int) -> Array:
    """The centres of equal parts of a range. At its ends a profile may be undefined."""
    return np.linspace(ends[0], ends[1], 2 * count + 1)[1::2]


@dataclass(frozen=True)
class View:
    """A rectangle: two axes of a window (2, p), in the plane through a point (p,)."""

    axes: list[int]
    window: Array
    point: Array

    @property
    def limits(self) -> Array:
        """The low and the high end (2, 2) of each of the two axes."""
        return self.window.T[self.axes]

    @property
    def fixed(self) -> Array:
        """The other axes."""
        return np.delete(np.arange(len(self.point)), self.axes)

    def grid(self, side: int) -> Array:
        """The centres θ (p, side, side) of a grid of pixels, row by row from below."""
        theta = np.multiply.outer(self.point, np.ones((side, side)))
        theta[self.axes] = np.meshgrid(*midpoints(self.limits.T, side).T)
        return theta

    def outline(self, pieces: Array) -> Array:
        """The segments (p, m, 2) in which the plane meets the boundary."""
        if not self.fixed.size:
            return pieces
        height = pieces[self.fixed[0]] - self.point[self.fixed[0]]
        following = np.roll(height, -1, axis=1)
        # The plane crosses two edges of each triangle that it cuts.
        piece, corner = np.nonzero((height > 0) != (following > 0))
        fraction = height[piece, corner] / (height - following)[piece, corner]
        start = pieces[:, piece, corner]
        stop = pieces[:, piece, (corner + 1) % 3]
        return (start + fraction * (stop - start)).reshape(3, -1, 2)


def slices(window: Array, point: Array, axes: Sequence[int] = (0, 1, 2)) -> list[View]:
    """The plane itself, or three slices through a point, moved into the window."""
    margin = 1e-6 * (window[1] - window[0])
    point = np.clip(point, window[0] + margin, window[1] - margin)
    pairs = combinations(axes[: len(point)], 2)
    return [View(list(pair), window, point) for pair in pairs]


def grids(views: Sequence[View], pixels: int) -> Array:
    """The centres (p, views, side, side) of about this many pixels in all."""
    side = max(round((pixels / len(views)) ** 0.5), 2)
    return np.stack([view.grid(side) for view in views], axis=1)
