"""The simplex mesh on which everything is computed.

A point has four kinds of coordinates, each of which is mapped onto the next:

reference
    ξ in the reference simplex, with the vertices 0, e₁, ..., eₚ.
flat
    In a mesh of straight simplices, centred and scaled to a size of about 1.
unit
    After the mesh's *warp* has curved the cells. Without a warp, the same as flat.
θ
    The user's parameters, origin + scale · unit.

The cells of the unrefined mesh are called *roots*.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from femprior.arrays import Array
from femprior.domains.simplex import barycentric, invert, signed_volumes, spanning_edges
from femprior.domains.topology import Topology, glued, seam, topology

# The relative error that a few operations leave in a coordinate.
ROUNDING = 8 * np.finfo(float).eps


class Warp(Protocol):
    """A continuous map from flat to unit coordinates, smooth on each root cell."""

    def curved(self, roots: Array) -> Array:
        """Whether each root cell is curved. On the others the map is the identity."""

    def forward(self, flat: Array, roots: Array) -> tuple[Array, Array]:
        """Images of points (p, ..., m) in roots (m,), and Jacobians (p, p, ..., m)."""

    def backward(self, unit: Array, slack: float) -> Array:
        """The preimages of points (p, m), to within the distance `slack`.

        A point outside the domain gives NaN, or a point outside the flat mesh.
        """


@dataclass(frozen=True, eq=False)
class Mesh:
    """Straight simplices in flat coordinates, and θ = origin + scale · warp(flat).

    Refinement happens in flat coordinates, so it keeps curved cells curved and loses
    no digits to an offset. Every cell lists its vertices in ascending order, so that
    neighbours orient their common edges and faces alike. Elements above order 2
    depend on that.

    On a `periodic` axis, the two end faces are glued into a *seam*. They are copies of
    each other, with their vertices in the same order.
    """

    points: Array  # (p, vertices)
    cells: Array  # (p + 1, cells), int32
    origin: Array  # (p,)
    scale: Array  # (p,)
    roots: Array  # (cells,): the root that holds each cell
    warp: Warp | None = None
    periodic: tuple[int, ...] = ()

    @classmethod
    def unrefined(
        cls,
        points: Array,
        cells: Array,
        origin: Array,
        scale: Array,
        warp: Warp | None = None,
    ) -> "Mesh":
        """The mesh in which each cell is its own root. The cells must be ascending."""
        points = np.ascontiguousarray(points)
        cells = np.ascontiguousarray(cells, np.int32)
        roots = np.arange(cells.shape[1], dtype=np.int32)
        return cls(points, cells, origin, scale, roots, warp)

    @classmethod
    def from_cells(cls, theta: Array, cells: Array) -> "Mesh":
        """The straight mesh with the vertices `theta` (p, vertices)."""
        flat, origin, scale = normalise(theta)
        return cls.unrefined(flat, np.sort(cells, axis=0), origin, scale)

    @property
    def dimension(self) -> int:
        return len(self.points)

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.cells.shape[1]

    @cached_property
    def slack(self) -> float:
        """How far the rounding of θ can move a point, in flat coordinates."""
        return float(ROUNDING * (2 + np.abs(self.origin / self.scale).max() / 4))

    @cached_property
    def rounding(self) -> float:
        """A flat distance at which two points surely differ in θ: a few `slack`."""
        return float(8 * ROUNDING * (1 + np.abs(self.origin / self.scale).max()))

    @cached_property
    def topology(self) -> Topology:
        """The scikit-fem mesh in flat coordinates, for its edges and facets.

        A facet in a seam is an interior one, and lists the vertices at the low end.
        """
        return topology(self.points, self.cells, self.seams)

    @cached_property
    def seams(self) -> list[Array]:
        """For each periodic axis, the result of `topology.seam`."""
        return [seam(self.points, axis) for axis in self.periodic]

    @cached_property
    def joined_cells(self) -> Array:
        """`cells`, with one number for all copies of a vertex in a seam."""
        return glued(self.cells[None], self.seams)[0]

    def cut_open(self) -> "Mesh":
        """The same cells, with a boundary in place of each seam."""
        return replace(self, periodic=()) if self.periodic else self

    @cached_property
    def curved(self) -> Array:
        """Whether each cell is curved."""
        if self.warp is None:
            return np.zeros(self.size, bool)
        return self.warp.curved(self.roots)

    def part(self, cells: Array) -> "Mesh":
        """Some of the cells. All vertices stay, with their numbers."""
        chosen = np.ascontiguousarray(self.cells[:, cells])
        return replace(self, cells=chosen, roots=self.roots[cells])

    def unscaled(self) -> "Mesh":
        """The same mesh, with its unit coordinates for θ."""
        return replace(
            self, origin=np.zeros(self.dimension), scale=np.ones(self.dimension)
        )

    def corners(self, cells: Array | slice = slice(None)) -> Array:
        """The flat vertices (p, cells, p + 1) of some cells."""
        return self.points.take(self.cells[:, cells].T, axis=1)

    def place(self, flat: Array, roots: Array) -> Array:
        """θ (p, m) at flat points (p, m) in the root cells (m,)."""
        unit = flat if self.warp is None else self.warp.forward(flat, roots)[0]
        return self.origin[:, None] + self.scale[:, None] * unit

    def inside(self, cells: Array, weights: Array) -> Array:
        """θ (p, m) at barycentric coordinates (p + 1, m) in the cells (m,)."""
        corners = self.points.take(self.cells.take(cells, axis=1), axis=1)
        return self.place((corners * weights).sum(axis=1), self.roots[cells])

    def chart(
        self, reference: Array, cells: Array | slice = slice(None)
    ) -> tuple[Array, Array, Array]:
        """The map from the reference simplex onto some cells, at q points ξ.

        The points are the same (p, q) in each cell, or each has its own (p, q, cells).
        Returns θ (p, q, cells), ∂ξ/∂θ (p, p, q, cells) and |det ∂θ/∂ξ| (q, cells).
        If all these cells are straight, the axis q of the last two has length 1.
        """
        straight = self.warp is None or not self.curved[cells].any()
        vertices = self._unwarped if straight else self.points
        corners = vertices.take(self.cells[:, cells], axis=1)
        weights = barycentric(reference)
        if reference.ndim == 2:
            points = weights.T @ corners
        else:
            points = np.einsum("vqc,avc->aqc", weights, corners)
        inverse = self.affine[0][..., cells]
        determinant = self.affine[1][cells]
        if self.warp is None or straight:
            return points, inverse[:, :, None], determinant[None]

        # The chain rule: ∂ξ/∂θ = ∂ξ/∂flat · ∂flat/∂unit / scale.
        unit, jacobian = self.warp.forward(points, self.roots[cells])
        warp_inverse, warp_determinant = invert(jacobian)
        scale = self.scale[:, None, None]
        flat_inverse = np.multiply(inverse, scale[:, 0], order="C")
        inverse = np.einsum("abc,bdqc->adqc", flat_inverse, warp_inverse) / scale
        theta = self.origin[:, None, None] + scale * unit
        return theta, inverse, determinant * np.abs(warp_determinant)

    @cached_property
    def _unwarped(self) -> Array:
        """θ (p, vertices) as it would be without the warp."""
        return self.origin[:, None] + self.scale[:, None] * self.points

    def at(self, reference: Array, cells: Array | slice = slice(None)) -> Array:
        """θ (p, cells, q) at reference points (p, q), in each of some cells."""
        if self.warp is None:
            corners = self._unwarped.take(self.cells[:, cells].T, axis=1)
            return corners @ barycentric(reference)
        return self.chart(reference, cells)[0].swapaxes(1, 2)

    @cached_property
    def affine(self) -> tuple[Array, Array]:
        """∂ξ/∂θ (p, p, cells) and |det ∂θ/∂ξ| (cells,) without the warp."""
        corners = (self.points * self.scale[:, None]).take(self.cells, axis=1)
        inverse, determinant = invert(spanning_edges(corners))
        return inverse, np.abs(determinant)

    @cached_property
    def vertices(self) -> Array:
        """θ (p, vertices) at the vertices."""
        roots = np.zeros(self.points.shape[1], np.int32)
        roots[self.cells] = self.roots
        return self.place(self.points, roots)

    @cached_property
    def widths(self) -> Array:
        """The largest extent of each cell along a flat axis."""
        return np.ptp(self.points.take(self.cells, axis=1), axis=1).max(axis=0)

    def flat_volumes(self) -> Array:
        """The measure of each cell in flat coordinates."""
        return np.abs(signed_volumes(self.points, self.cells))


def normalise(theta: Array) -> tuple[Array, Array, Array]:
    """Points (p, m) centred and scaled axis by axis, with that origin and scale."""
    low = theta.min(axis=1)
    high = theta.max(axis=1)
    origin = (low + high) / 2
    # Division by a power of two is exact.
    scale = 2.0 ** np.round(np.log2((high - low) / 2))
    return (theta - origin[:, None]) / scale[:, None], origin, scale


def on_boundary(mesh: Mesh) -> Array:
    """Whether each vertex lies on the boundary."""
    outer = np.zeros(mesh.points.shape[1], bool)
    outer[mesh.topology.facets[:, mesh.topology.boundary_facets()]] = True
    return outer


def opposite_vertices(mesh: Mesh) -> Array:
    """The local number of the vertex that lies opposite each facet of a cell."""
    return sum(range(mesh.dimension + 1)) - np.sum(mesh.topology.refdom.facets, axis=1)


@np.errstate(invalid="ignore")  # a point may be infinite
def wrapped(points: Array, bounds: Array, periodic: Array) -> Array:
    """Points (p, ...), moved by whole turns into bounds (2, p) on the periodic axes."""
    points = np.array(points, float)
    for axis in np.flatnonzero(periodic):
        low, high = bounds[:, axis]
        x = points[axis, ...]
        beyond = (x < low) | (x > high)
        x[beyond] = low + (x[beyond] - low) % (high - low)
    return points


def identity_warp(flat: Array) -> tuple[Array, Array]:
    """What `Warp.forward` gives for the identity, as new arrays."""
    return flat.copy(), np.multiply.outer(np.eye(len(flat)), np.ones(flat.shape[1:]))
