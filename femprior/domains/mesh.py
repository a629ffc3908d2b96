"""The simplex mesh on which everything is computed."""

from dataclasses import dataclass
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
        """The images (p, m) of points (p, m) in the root cells (m,), and the Jacobians (p, p, m)."""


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
    def topology(self) -> Topology:
        """The scikit-fem mesh in flat coordinates, for its edges and facets."""
        return topology(self.points, self.cells)

    @cached_property
    def curved(self) -> Array:
        """Whether each cell is curved."""
        return np.zeros(self.size, bool) if self.warp is None else self.warp.curved(self.roots)

    def corners(self, cells: Array | slice = slice(None)) -> Array:
        """The flat vertices (p, cells, p + 1) of some cells."""
        return self.points.take(self.cells[:, cells].T, axis=1)

    def place(self, flat: Array, roots: Array) -> Array:
        """The points θ (p, m) that flat points (p, m) in the root cells (m,) stand for."""
        unit = flat if self.warp is None else self.warp.forward(flat, roots)[0]
        return self.origin[:, None] + self.scale[:, None] * unit

    def at(self, reference: Array, cells: Array | slice = slice(None)) -> Array:
        """θ (p, cells, q) at the points (p, q) of the reference simplex, in each of some cells."""
        corners, weights = self.corners(cells), barycentric(reference)
        if self.warp is None:
            return (self.origin[:, None, None] + self.scale[:, None, None] * corners) @ weights
        flat = corners @ weights
        roots = np.repeat(self.roots[cells], flat.shape[2])
        return self.place(flat.reshape(len(flat), -1), roots).reshape(flat.shape)

    def geometry(self, reference: Array, cells: Array | slice = slice(None)) -> tuple[Array, Array]:
        """The inverse Jacobian ∂ξ/∂θ (p, p, cells, q) and |det ∂θ/∂ξ| (cells, q) at reference points ξ.

        Where all these cells are straight, the last axis has length 1.
        """
        corners = self.corners(cells)
        jacobian = (corners[:, :, 1:] - corners[:, :, :1]).transpose(0, 2, 1)[..., None]
        if self.warp is not None and self.curved[cells].any():
            flat = corners @ barycentric(reference)
            roots = np.repeat(self.roots[cells], flat.shape[2])
            bend = self.warp.forward(flat.reshape(len(flat), -1), roots)[1].reshape(len(flat), *flat.shape)
            jacobian = np.einsum("abcq,bdc->adcq", bend, jacobian[..., 0])
        inverse, determinant = invert(jacobian * self.scale[:, None, None, None])
        return inverse, np.abs(determinant)

    @cached_property
    def vertices(self) -> Array:
        """θ (p, vertices) at the vertices."""
        roots = np.zeros(self.points.shape[1], np.int32)
        roots[self.cells] = self.roots
        return self.place(self.points, roots)

    def flat_volumes(self) -> Array:
        """The measure of each cell in flat coordinates."""
        corners = self.corners()
        edges = (corners[:, :, 1:] - corners[:, :, :1]).transpose(0, 2, 1)
        return np.abs(adjugate(edges)[1]) / factorial(self.dimension)


def barycentric(reference: Array) -> Array:
    """The weights (p + 1, ...) of the vertices at points (p, ...) of the reference simplex."""
    return np.concatenate([1 - reference.sum(axis=0, keepdims=True), reference])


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
