"""Piecewise polynomials on a mesh."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array, strips
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import lattice
from femprior.fem.element import Lagrange, lagrange
from femprior.numerics.pattern_search import maximise_on_simplex

# The peak is sought in so many cells, those with the largest nodal values.
PEAK_CELLS = 32
# Within this distance of a smooth maximum, a function is flat to rounding.
PEAK_PRECISION = np.sqrt(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Function:
    """A polynomial on each cell of a mesh.

    Attributes
    ----------
    mesh : Mesh
    order : int
    values : (cells, b) array
        The values at each cell's Lagrange nodes.

    Examples
    --------
    >>> import femprior as fp
    >>> from femprior.fem.cellwise import interpolate
    >>> mesh = fp.interval(0, 1).mesh
    >>> f = interpolate(mesh, 3, lambda theta, roots: theta[0] ** 2 * (1 - theta[0]))
    >>> f(np.array([[0.5, 2.0]])).round(6)
    array([0.125, 0.   ])
    >>> f.peak().round(6)
    array([0.666667])
    """

    mesh: Mesh
    order: int
    values: Array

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
        values = np.empty(len(cells))
        for part in strips(len(cells), self.element.size):
            basis = self.element.values(reference[:, part])
            values[part] = np.einsum("mb,mb->m", basis, self.values[cells[part]])
        return values

    def at(self, reference: Array) -> Array:
        """The values (cells, q) at the same reference points (p, q) in every cell."""
        return self.values @ self.element.values(reference).T

    def peak(self) -> Array:
        """The point θ (p,) where the absolute value is largest."""
        p = self.mesh.dimension
        cells = np.argsort(-np.abs(self.values).max(axis=1), kind="stable")[:PEAK_CELLS]
        steps = 2 * self.order
        grid = lattice(p, steps)
        on_grid = np.abs(self.values[cells] @ self.element.values(grid).T)

        def magnitude(which: Array, points: Array) -> Array:
            owners = np.tile(cells[which], points.shape[1])
            values = self.within(owners, points.reshape(p, -1))
            return np.abs(values).reshape(points.shape[1:])

        starts = grid[:, on_grid.argmax(axis=1)]
        maxima, places = maximise_on_simplex(
            magnitude, starts, 1 / steps, PEAK_PRECISION
        )
        best = [maxima.argmax()]
        return self.mesh.at(places[:, best], cells[best])[:, 0, 0]
