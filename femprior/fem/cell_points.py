"""Points that differ from cell to cell, for searches and exchange methods."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.element import lagrange, orthonormal
from femprior.fem.samples import NUDGE


class CellPoints:
    """q points in each of c cells, which may differ from cell to cell.

    The points are moved just inside their cells, to their own side of a discontinuity.

    Parameters
    ----------
    mesh : Mesh
    cells : (c,) array
    reference : (p, q, c) array, or (p, q) if all cells have the same points
    head : CellPoints, optional
        The first of these points. What has been evaluated there is used again.

    Attributes
    ----------
    theta : (p, q, c) array
    inverse : (p, p, q or 1, c) array
        ∂ξ/∂θ, for the reference coordinates ξ.
    shared : int
        So many first points are the same in all cells.
    """

    def __init__(
        self,
        mesh: Mesh,
        cells: Array,
        reference: Array,
        head: "CellPoints | None" = None,
    ) -> None:
        p = mesh.dimension
        self.mesh = mesh
        self.cells = cells
        self.reference = reference
        self.head = head
        self.shared: int = head.shared if head else 0
        if reference.ndim == 2:
            self.shared = reference.shape[1]
        self._values: dict[Callable, Array] = {}

        theta, self.inverse, _ = mesh.chart(reference, cells)
        centres = mesh.chart(np.full((p, 1), 1 / (p + 1)), cells)[0]
        # The rounding of θ, in reference coordinates.
        blur = mesh.slack * mesh.scale @ np.abs(self.inverse[:, :, 0]).sum(axis=0)
        self.theta = theta + blur.clip(NUDGE, 0.5) * (centres - theta)

    @cached_property
    def at(self) -> tuple[Array, Array]:
        """θ (p, q · c) and the root cells: the arguments of a field."""
        p, q, _ = self.theta.shape
        return self.theta.reshape(p, -1), np.tile(self.mesh.roots[self.cells], q)

    @property
    def per_cell(self) -> Array:
        """The reference coordinates (p, q, c)."""
        return np.broadcast_to(np.atleast_3d(self.reference), self.theta.shape)

    def cached(self, field: Callable[..., Array], *more: object) -> Array:
        """The values (..., q, c) of field(θ, roots, *more), cached for each field."""
        if field not in self._values:
            parts = [self.head.cached(field, *more)] if self.head else []
            done = self.head.theta[0].size if self.head else 0
            theta, roots = self.at
            if done < roots.size:
                values = field(theta[:, done:], roots[done:], *more)
                parts.append(values.reshape(*values.shape[:-1], -1, len(self.cells)))
            whole = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-2)
            self._values[field] = whole
        return self._values[field]

    def shaped(self, values: Array) -> Array:
        """Values (..., q · c) of a field, as (..., q, c)."""
        return values.reshape(*values.shape[:-1], *self.theta.shape[1:])

    def extended(self, reference: Array) -> "CellPoints":
        """These points and some more, (p, q) or (p, q, c)."""
        shape = *reference.shape[:2], len(self.cells)
        more = np.broadcast_to(np.atleast_3d(reference), shape)
        every = np.concatenate([self.per_cell, more], axis=1)
        return CellPoints(self.mesh, self.cells, every, head=self)

    def basis(self, order: int) -> Array:
        """The Lagrange basis and its reference derivatives (1 + p, q, c, b).

        The axis c has length 1 if all cells have the same points.
        """
        p, q, _ = self.theta.shape
        table = lagrange(p, order).tabulate(self.reference.reshape(p, -1))
        return table.reshape(1 + p, q, -1, table.shape[-1])

    def jet(self, order: int, nodal: Array) -> Array:
        """The values and reference derivatives (k, 1 + p, q, c) of k functions.

        Their nodal values are (k, b, all cells of the mesh).
        """
        p, q, c = self.theta.shape
        element = lagrange(p, order)
        to_modes = np.concatenate([element.modes[None], element.derivative_modes])
        modes = to_modes @ nodal[:, None, :, self.cells]
        table = orthonormal(order, self.reference.reshape(p, -1))
        table = table.reshape(element.size, q, -1)
        # One matrix product for each cell gives (c, q, k · (1 + p)).
        by_cell = table.T @ modes.reshape(-1, element.size, c).T
        return by_cell.T.reshape(len(nodal), 1 + p, q, c)


def in_every_cell(mesh: Mesh, reference: Array) -> CellPoints:
    """The same points (p, q) in every cell."""
    return CellPoints(mesh, np.arange(mesh.size), reference)
