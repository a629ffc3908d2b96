"""Quadrature points in a batch of cells: what integrands are evaluated on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, barycentric, invert
from femprior.fem.element import Rule, lagrange, orthonormal

BATCH = 2**15  # points at a time: their arrays stay in the memory cache
FEWEST = 64  # whole cells at a time, which share the reading of a large table
NUDGE = (
    1e-10  # a probe sits this share of its cell inside it, or more if rounding needs it
)


@dataclass(frozen=True)
class Pieces:
    """Simplices within cells: the cells (m,), and the corners (p, p + 1, m) in reference coordinates."""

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
    """A rule's q points in each of c cells, or pieces of cells. Arrays end in the axes (q, c).

    `theta` (p, q, c) are the points and `volume` their Jacobian determinant. `inverse` (p, p, q, c) is
    ∂ξ/∂θ for the cell's reference coordinates ξ. On straight cells these two have one row for all q.
    """

    def __init__(self, mesh: Mesh, rule: Rule, where: Array | slice | Pieces) -> None:
        self.mesh, self.rule = mesh, rule
        self._by_order: dict[int, Array] = {}
        self.pieces = where if isinstance(where, Pieces) else None
        self.cells = where.cells if isinstance(where, Pieces) else where
        self.reference = (
            rule.points
            if self.pieces is None
            else barycentric(rule.points).T @ self.pieces.corners
        )
        self.theta, self.inverse, self.volume = mesh.chart(self.reference, self.cells)
        own_inverse = self.inverse[:, :, 0]
        if self.pieces is not None:
            into_piece, share = invert(
                self.pieces.corners[:, 1:] - self.pieces.corners[:, :1]
            )
            self.volume = self.volume * np.abs(share)
            own_inverse = np.einsum("abc,bdc->adc", into_piece, own_inverse)
        if rule.probes:
            blur = mesh.rounding * mesh.scale @ np.abs(own_inverse).sum(axis=0)
            probes = self.theta[:, -rule.probes :]
            probes += blur.clip(NUDGE, 0.5) * (
                probes.mean(axis=1, keepdims=True) - probes
            )

    @property
    def points(self) -> Array:
        """θ as a plain list of points (p, q · c)."""
        return self.theta.reshape(len(self.theta), -1)

    @cached_property
    def roots(self) -> Array:
        """The root cell (q · c,) of each of the `points`."""
        return (
            self.mesh.roots[self.cells][None]
            .repeat(self.theta.shape[1], axis=0)
            .ravel()
        )

    @cached_property
    def weights(self) -> Array:
        return self.rule.weights[:, None] * self.volume

    def shaped(self, values: Array) -> Array:
        """Values (..., q · c) at the `points`, as (..., q, c)."""
        return values.reshape(*values.shape[:-1], *self.theta.shape[1:])

    def finite(self, values: Array) -> Array:
        """The values (..., q, c), with a probe's replaced by the cell's first where it is not finite."""
        if self.rule.probes and not np.isfinite(
            values[..., -self.rule.probes :, :].sum()
        ):
            inner = (
                np.arange(values.shape[-2])[:, None]
                < values.shape[-2] - self.rule.probes
            )
            return np.where(inner | np.isfinite(values), values, values[..., :1, :])
        return values

    def value(self, order: int, nodal: Array) -> Array:
        """The values (..., q, c) of functions with nodal values (..., b, all cells of the mesh)."""
        if self.pieces is None:
            return self.rule.table(order)[0] @ nodal[..., self.cells]
        modes = lagrange(self.mesh.dimension, order).modes @ nodal[..., self.cells]
        return np.einsum("bqc,...bc->...qc", self._polynomials(order), modes)

    def slope(self, order: int, nodal: Array) -> Array:
        """Their derivatives (..., p, q, c) by the reference coordinates."""
        own = nodal[..., self.cells][..., None, :, :]
        if self.pieces is None:
            return self.rule.table(order)[1:] @ own
        modes = lagrange(self.mesh.dimension, order).derivative_modes @ own
        return np.einsum("bqc,...bc->...qc", self._polynomials(order), modes)

    def basis(self, order: int) -> Array:
        """The basis and its reference derivatives (1 + p, q, c, b); c has length 1 in whole cells."""
        if self.pieces is None:
            return self.rule.table(order)[:, :, None]
        table = lagrange(self.mesh.dimension, order).tabulate(
            self.reference.reshape(len(self.theta), -1)
        )
        return table.reshape(len(table), *self.theta.shape[1:], -1)

    def _polynomials(self, order: int) -> Array:
        if order not in self._by_order:
            flat = self.reference.reshape(len(self.theta), -1)
            self._by_order[order] = self.shaped(orthonormal(order, flat))
        return self._by_order[order]


def batches(
    mesh: Mesh, rule: Rule, where: Array | Pieces | None = None
) -> Iterator[Samples]:
    """Samples of some cells or pieces in their order or, by default, of all cells, curved ones last."""
    step = max(1 if isinstance(where, Pieces) else FEWEST, BATCH // len(rule.weights))
    if where is None and mesh.curved.any():
        yield from batches(mesh, rule, np.flatnonzero(~mesh.curved))
        where = np.flatnonzero(mesh.curved)
    count = (
        mesh.size
        if where is None
        else len(where.cells if isinstance(where, Pieces) else where)
    )
    for start in range(0, count, step):
        part = slice(start, start + step)
        yield Samples(mesh, rule, part if where is None else where[part])
