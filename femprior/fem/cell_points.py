"""Points that differ from cell to cell, for searches and exchange methods."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.element import Rule
from femprior.fem.samples import NUDGE, Samples


class CellPoints(Samples):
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
    shared : int
        So many first points are the same in all cells.
    """

    cells: Array

    def __init__(
        self,
        mesh: Mesh,
        cells: Array,
        reference: Array,
        head: "CellPoints | None" = None,
    ) -> None:
        p = mesh.dimension
        super().__init__(mesh, Rule(reference, np.ones(reference.shape[1])), cells)
        self.head = head
        self.shared: int = head.shared if head else 0
        if reference.ndim == 2:
            self.shared = reference.shape[1]
        self._values: dict[Callable, Array] = {}

        centres = mesh.chart(np.full((p, 1), 1 / (p + 1)), cells)[0]
        # The rounding of θ, in reference coordinates.
        blur = mesh.slack * mesh.scale @ np.abs(self.inverse[:, :, 0]).sum(axis=0)
        self.theta += blur.clip(NUDGE, 0.5) * (centres - self.theta)

    @property
    def at(self) -> tuple[Array, Array]:
        """θ (p, q · c) and the root cells: the arguments of a field."""
        return self.points, self.roots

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

    def extended(self, reference: Array) -> "CellPoints":
        """These points and some more, (p, q) or (p, q, c)."""
        shape = *reference.shape[:2], len(self.cells)
        more = np.broadcast_to(np.atleast_3d(reference), shape)
        every = np.concatenate([self.per_cell, more], axis=1)
        return CellPoints(self.mesh, self.cells, every, head=self)

    def jet(self, order: int, nodal: Array) -> Array:
        """The values and reference derivatives (k, 1 + p, q, c) of k functions.

        Their nodal values are (k, b, all cells of the mesh).
        """
        return np.hstack([self.value(order, nodal)[:, None], self.slope(order, nodal)])


def in_every_cell(mesh: Mesh, reference: Array) -> CellPoints:
    """The same points (p, q) in every cell."""
    return CellPoints(mesh, np.arange(mesh.size), reference)
