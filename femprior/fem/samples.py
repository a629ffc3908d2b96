"""Quadrature points in a batch of cells: what integrands are evaluated on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import CACHE_ENTRIES, Array
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import barycentric, invert
from femprior.fem.element import Rule, lagrange, orthonormal

# A batch has up to so many points, which outweigh the interpreter's overhead,
BATCH = 4 * CACHE_ENTRIES
# and so many pairs of points in a cell, since the cell matrices grow like these.
BATCH_PAIRS = 2**23
# But it has at least so many whole cells, which share the reading of a large table.
FEWEST_CELLS = 64
# A point on a cell's boundary moves inside by this share, or more if rounding needs it.
# It then lies on the cell's own side of a discontinuity along the facet.
NUDGE = 1e-10


@dataclass(frozen=True)
class Pieces:
    """Simplices within cells.

    Attributes
    ----------
    cells : (m,) array
    corners : (p, p + 1, m) array
        The vertices, in the reference coordinates of their cell.
    """

    cells: Array
    corners: Array

    @classmethod
    def whole(cls, dimension: int, cells: Array) -> "Pieces":
        corners = np.eye(dimension, dimension + 1, 1)[:, :, None]
        return cls(cells, np.repeat(corners, len(cells), axis=2))

    @classmethod
    def join(cls, parts: "list[Pieces]") -> "Pieces":
        return cls(
            np.concatenate([p.cells for p in parts]),
            np.concatenate([p.corners for p in parts], 2),
        )

    def __getitem__(self, which: Array | slice) -> "Pieces":
        return Pieces(self.cells[which], self.corners[:, :, which])


class Samples:
    """A rule's q points in each of c cells, or pieces of cells.

    In pieces, or if the rule's points are (p, q, c), each has its own reference points.

    Attributes
    ----------
    theta : (p, q, c) array
        The points.
    volume : (q, c) array
        The Jacobian determinant of the map from the reference simplex.
    inverse : (p, p, q, c) array
        ∂ξ/∂θ, for the cell's reference coordinates ξ. On straight cells, this and
        `volume` have one row for all q.
    """

    def __init__(self, mesh: Mesh, rule: Rule, where: Array | slice | Pieces) -> None:
        self.mesh = mesh
        self.rule = rule
        self._by_order: dict[int, Array] = {}
        self.pieces = where if isinstance(where, Pieces) else None
        self.cells = where.cells if isinstance(where, Pieces) else where
        self.reference = rule.points
        if self.pieces is not None:
            self.reference = barycentric(rule.points).T @ self.pieces.corners
        self.theta, self.inverse, self.volume = mesh.chart(self.reference, self.cells)
        own_inverse = self.inverse[:, :, 0]
        if self.pieces is not None:
            corners = self.pieces.corners
            into_piece, share = invert(corners[:, 1:] - corners[:, :1])
            self.volume = self.volume * np.abs(share)
            own_inverse = np.einsum("abc,bdc->adc", into_piece, own_inverse)
        if rule.probes:
            # The rounding of θ, as a share of the cell or piece.
            blur = mesh.rounding * mesh.scale @ np.abs(own_inverse).sum(axis=0)
            probes = self.theta[:, -rule.probes :]
            centres = probes.mean(axis=1, keepdims=True)
            probes += blur.clip(NUDGE, 0.5) * (centres - probes)

    @property
    def points(self) -> Array:
        """θ as a plain list of points (p, q · c)."""
        return self.theta.reshape(len(self.theta), -1)

    @cached_property
    def roots(self) -> Array:
        """The root cell (q · c,) of each of the `points`."""
        roots = self.mesh.roots[self.cells]
        return roots[None].repeat(self.theta.shape[1], axis=0).ravel()

    @cached_property
    def weights(self) -> Array:
        return self.rule.weights[:, None] * self.volume

    def shaped(self, values: Array) -> Array:
        """Values (..., q · c) at the `points`, as (..., q, c)."""
        return values.reshape(*values.shape[:-1], *self.theta.shape[1:])

    def finite(self, values: Array) -> Array:
        """The values (..., q, c), made finite on the cells' boundaries.

        A probe's value that is not finite is replaced by its cell's first value.
        """
        probes = self.rule.probes
        if probes and not np.isfinite(values[..., -probes:, :].sum()):
            q = values.shape[-2]
            inner = np.arange(q)[:, None] < q - probes
            return np.where(inner | np.isfinite(values), values, values[..., :1, :])
        return values

    def value(self, order: int, nodal: Array) -> Array:
        """The values (..., q, c) from nodal values (..., b, all cells of the mesh)."""
        own = nodal[..., self.cells]
        if self.reference.ndim == 2:
            return self.rule.table(order)[0] @ own
        return self._from_modes(order, lagrange(self.mesh.dimension, order).modes @ own)

    def slope(self, order: int, nodal: Array) -> Array:
        """Their derivatives (..., p, q, c) by the reference coordinates."""
        own = nodal[..., self.cells][..., None, :, :]
        if self.reference.ndim == 2:
            return self.rule.table(order)[1:] @ own
        modes = lagrange(self.mesh.dimension, order).derivative_modes @ own
        return self._from_modes(order, modes)

    def basis(self, order: int) -> Array:
        """The basis and its reference derivatives (1 + p, q, c, b).

        The axis c has length 1 if all cells have the same reference points.
        """
        if self.reference.ndim == 2:
            return self.rule.table(order)[:, :, None]
        p = self.mesh.dimension
        table = lagrange(p, order).tabulate(self.reference.reshape(p, -1))
        return table.reshape(len(table), *self.theta.shape[1:], -1)

    def _from_modes(self, order: int, modes: Array) -> Array:
        """The values (..., q, c) from coefficients (..., b, c) of `orthonormal`."""
        if order not in self._by_order:
            flat = self.reference.reshape(len(self.theta), -1)
            self._by_order[order] = self.shaped(orthonormal(order, flat))
        # One matrix product for each cell.
        by_cell = self._by_order[order].T @ modes.reshape(-1, *modes.shape[-2:]).T
        return by_cell.T.reshape(*modes.shape[:-2], *self.theta.shape[1:])


def batches(
    mesh: Mesh, rule: Rule, where: Array | Pieces | None = None
) -> Iterator[Samples]:
    """Samples of some cells or pieces, in their order.

    By default they are of all cells, with the curved ones last.
    """
    q = len(rule.weights)
    step = max(min(BATCH // q, BATCH_PAIRS // q**2), FEWEST_CELLS)
    if isinstance(where, Pieces):  # each piece has a table of its own
        step = CACHE_ENTRIES // q + 1
    if where is None and mesh.curved.any():
        yield from batches(mesh, rule, np.flatnonzero(~mesh.curved))
        where = np.flatnonzero(mesh.curved)
    cells = where.cells if isinstance(where, Pieces) else where
    count = mesh.size if cells is None else len(cells)
    for start in range(0, count, step):
        part = slice(start, start + step)
        yield Samples(mesh, rule, part if where is None else where[part])
