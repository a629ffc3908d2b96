"""Piecewise polynomials on a mesh."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh, barycentric
from femprior.fem.element import Lagrange, lagrange, lattice, orthonormal

CHUNK = (
    2**14
)  # points evaluated at a time, so that their polynomials stay in the memory cache
PEAK_CELLS = (
    32  # the cells with the largest nodal values, among which the peak is sought
)
PEAK_ZOOMS = (
    24  # each halves the search window; a maximum is flat to rounding within 1e-8
)


@dataclass(frozen=True, eq=False)
class Function:
    """A polynomial on each cell, given by its values (cells, b) at the Lagrange nodes."""

    mesh: Mesh
    order: int
    values: Array

    @classmethod
    def sample(
        cls, mesh: Mesh, order: int, f: Callable[[Array, Array], Array]
    ) -> "Function":
        """The interpolant of f(theta, roots)."""
        theta = mesh.at(lagrange(mesh.dimension, order).nodes)
        values = f(theta.reshape(len(theta), -1), np.repeat(mesh.roots, theta.shape[2]))
        return cls(mesh, order, np.reshape(values, theta.shape[1:]))

    @property
    def element(self) -> Lagrange:
        return lagrange(self.mesh.dimension, self.order)

    def __call__(self, theta: Array) -> Array:
        """The values (m,) at points (p, m); 0 outside the mesh."""
        cells, reference = locate(self.mesh, theta)
        inside = np.flatnonzero(cells >= 0)
        values = np.zeros(len(cells))
        values[inside] = self.within(cells[inside], reference[:, inside])
        return values

    def within(self, cells: Array, reference: Array) -> Array:
        """The values (m,) at one reference point (p, m) in each of the cells (m,)."""
        modes, rows = (
            (self.values, cells)
            if len(cells) > self.mesh.size
            else (self.values[cells], None)
        )
        modes = modes @ self.element.modes.T
        values = np.empty(len(cells))
        for start in range(0, len(cells), CHUNK):
            part = slice(start, start + CHUNK)
            own = modes[part] if rows is None else modes.take(rows[part], axis=0)
            values[part] = np.einsum(
                "bm,mb->m", orthonormal(self.order, reference[:, part]), own
            )
        return values

    def at(self, reference: Array) -> Array:
        """The values (cells, q) at the same reference points (p, q) in every cell."""
        return self.values @ self.element.values(reference).T

    def peak(self) -> Array:
        """The point θ (p,) where the absolute value is largest."""
        p = self.mesh.dimension
        cells = np.argsort(-np.abs(self.values).max(axis=1), kind="stable")[:PEAK_CELLS]
        grid = lattice(p, 2 * self.order)
        best = grid[
            :, np.abs(self.values[cells] @ self.element.values(grid).T).argmax(axis=1)
        ]
        stencil = np.indices((3,) * p).reshape(p, 1, -1) - 1.0
        for zoom in range(PEAK_ZOOMS):
            weights = barycentric(
                best[:, :, None] + stencil * 0.5**zoom / (2 * self.order)
            ).clip(0)
            trial = weights[1:] / weights.sum(axis=0)
            heights = np.abs(
                self.within(np.repeat(cells, 3**p), trial.reshape(p, -1))
            ).reshape(len(cells), -1)
            best = trial[:, np.arange(len(cells)), heights.argmax(axis=1)]
        top = heights.max(axis=1).argmax()
        return self.mesh.at(best[:, [top]], cells[[top]])[:, 0, 0]
