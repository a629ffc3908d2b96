"""The simplex mesh on which everything is computed."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import factorial
from typing import Protocol

import numpy as np

from femprior.arrays import Array
from femprior.domains.topology import Topology, topology


class Warp(Protocol):
    """A continuous map from a straight mesh onto a curved domain, smooth on each root cell."""

    def curved(self, roots: Array) -> Array:
        """Whether each root cell is bent at all. On the others the map is the identity."""

    def forward(self, flat: Array, roots: Array) -> tuple[Array, Array]:
        """The images of points (p, ..., m) in the root cells (m,), and the Jacobians (p, p, ..., m)."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """Straight simplices in *flat* coordinates of size about 1, and the map θ = origin + scale · warp(flat).

    Refinement happens in flat coordinates, so it keeps curved cells curved and loses no digits to an
    offset. Every cell lists its vertices in ascending order: elements above order 2 depend on it.
    """

    points: Array  # (p, vertices)
    cells: Array  # (p + 1, cells), int32
    origin: Array  # (p,)
    scale: Array  # (p,)
    roots: Array  # (cells,): the cell of the unrefined mesh that holds each cell
    warp: Warp | None = None

    @classmethod
    def from_cells(cls, theta: Array, cells: Array) -> "Mesh":
        """The straight mesh with vertices `theta` (p, vertices), centred and scaled axis by axis."""
        low, high = theta.min(axis=1), theta.max(axis=1)
        origin = (low + high) / 2
        scale = 2.0 ** np.round(np.log2((high - low) / 2))  # a power of two divides without rounding
        flat = np.ascontiguousarray((theta - origin[:, None]) / scale[:, None])
        ascending = np.ascontiguousarray(np.sort(cells, axis=0), dtype=np.int32)
        return cls(flat, ascending, origin, scale, np.arange(cells.shape[1], dtype=np.int32))

    @property
    def dimension(self) -> int:
        return len(self.points)

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.cells.shape[1]

    @cached_property
    def rounding(self) -> float:
        """A flat distance at which two points are surely told apart in θ."""
        return float(64 * np.finfo(float).eps * (1 + np.abs(self.origin / self.scale).max()))

    @cached_property
    def topology(self) -> Topology:
        """The scikit-fem mesh in flat coordinates, for its edges and facets."""
        return topology(self.points, self.cells)

    @cached_property
    def curved(self) -> Array:
        """Whether each cell is curved."""
        return np.zeros(self.size, bool) if self.warp is None else self.warp.curved(self.roots)

    def part(self, cells: Array) -> "Mesh":
        """Some of the cells. All vertices stay, with their numbers."""
        return replace(self, cells=np.ascontiguousarray(self.cells[:, cells]), roots=self.roots[cells])

    def corners(self, cells: Array | slice = slice(None)) -> Array:
        """The flat vertices (p, cells, p + 1) of some cells."""
        return self.points.take(self.cells[:, cells].T, axis=1)

    def place(self, flat: Array, roots: Array) -> Array:
        """The points θ (p, m) that flat points (p, m) in the root cells (m,) stand for."""
        unit = flat if self.warp is None else self.warp.forward(flat, roots)[0]
        return self.origin[:, None] + self.scale[:, None] * unit

    def chart(self, reference: Array, cells: Array | slice = slice(None)) -> tuple[Array, Array, Array]:
        """θ (p, q, cells), ∂ξ/∂θ (p, p, q, cells) and |det ∂θ/∂ξ| (q, cells) at reference points ξ.

        The points are the same (p, q) in each cell, or each cell has its own (p, q, cells). Where all
        these cells are straight, the Jacobians' axis q has length 1.
        """
        straight, weights = self.warp is None or not self.curved[cells].any(), barycentric(reference)
        corners = (self._unwarped if straight else self.points).take(self.cells[:, cells], axis=1)
        points = weights.T @ corners if reference.ndim == 2 else np.einsum("vqc,avc->aqc", weights, corners)
        inverse, determinant = self.affine[0][..., cells], self.affine[1][cells]
        if self.warp is None or straight:
            return points, inverse[:, :, None], determinant[None]
        origin, scale = self.origin[:, None, None], self.scale[:, None, None]
        bent, bend = self.warp.forward(points, self.roots[cells])
        unbend, stretch = invert(bend)
        inverse = np.einsum("abc,bdqc->adqc", np.multiply(inverse, scale[:, 0], order="C"), unbend) / scale
        return origin + scale * bent, inverse, determinant * np.abs(stretch)

    @cached_property
    def _unwarped(self) -> Array:
        return self.origin[:, None] + self.scale[:, None] * self.points

    def at(self, reference: Array, cells: Array | slice = slice(None)) -> Array:
        """θ (p, cells, q) at the points (p, q) of the reference simplex, in each of some cells."""
        if self.warp is None:
            return self._unwarped.take(self.cells[:, cells].T, axis=1) @ barycentric(reference)
        return self.chart(reference, cells)[0].swapaxes(1, 2)

    def geometry(self, reference: Array, cells: Array | slice = slice(None)) -> tuple[Array, Array]:
        """∂ξ/∂θ (p, p, cells, q) and |det ∂θ/∂ξ| (cells, q): those of `chart`, cell by cell."""
        _, inverse, determinant = self.chart(reference, cells)
        return inverse.swapaxes(2, 3), determinant.T

    @cached_property
    def affine(self) -> tuple[Array, Array]:
        """∂ξ/∂θ (p, p, cells) and |det ∂θ/∂ξ| (cells,) of the cells before they are warped."""
        corners = (self.points * self.scale[:, None]).take(self.cells, axis=1)
        inverse, determinant = invert(corners[:, 1:] - corners[:, :1])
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


def signed_volumes(points: Array, cells: Array) -> Array:
    """The measures of simplices (p + 1, cells) among points (p, vertices), with their orientations' signs."""
    parts = (points.take(part, axis=1) for part in np.array_split(cells, 1 + cells.size // 2**16, axis=1))
    return np.hstack([adjugate(part[:, 1:] - part[:, :1])[1] for part in parts]) / factorial(len(points))


def barycentric(reference: Array) -> Array:
    """The weights (p + 1, ...) of the vertices at points (p, ...) of the reference simplex."""
    weights = np.empty((len(reference) + 1, *reference.shape[1:]))
    weights[0], weights[1:] = 1 - sum(reference), reference
    return weights


def inset(reference: Array, fraction: float | Array) -> Array:
    """Points (p, ...) of the reference simplex, moved by a fraction toward its centre."""
    return reference + fraction * (1 / (len(reference) + 1) - reference)


def opposite_vertices(mesh: Mesh) -> Array:
    """The vertex of a cell that lies opposite each of its facets."""
    return sum(range(mesh.dimension + 1)) - np.sum(mesh.topology.refdom.facets, axis=1)


def unmoved(flat: Array) -> tuple[Array, Array]:
    """What `Warp.forward` gives for the identity, as new arrays."""
    return flat.copy(), np.multiply.outer(np.eye(len(flat)), np.ones(flat.shape[1:]))


def adjugate(a: Array) -> tuple[Array, Array]:
    """The adjugates and determinants of matrices (p, p, ...) with p ≤ 3; many times faster than LAPACK."""
    p = len(a)
    out = np.ones(a.shape)
    if p == 2:
        out[0, 0], out[0, 1], out[1, 0], out[1, 1] = a[1, 1], -a[0, 1], -a[1, 0], a[0, 0]
    elif p == 3:
        for i, j in np.ndindex(3, 3):
            out[j, i] = a[i - 2, j - 2] * a[i - 1, j - 1] - a[i - 2, j - 1] * a[i - 1, j - 2]
    return out, (a[0] * out[:, 0]).sum(axis=0)


def invert(a: Array) -> tuple[Array, Array]:
    """The inverses and determinants of matrices (p, p, ...) with p ≤ 3."""
    out, determinant = adjugate(a)
    out /= determinant
    return out, determinant
