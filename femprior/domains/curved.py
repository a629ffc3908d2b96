"""The curved (isoparametric) cells of a mesh file, as a warp."""

from functools import cached_property

import numpy as np

from femprior.arrays import Array, strips
from femprior.domains.grid import Grid
from femprior.domains.locate import CellCharts
from femprior.domains.mesh import identity_warp
from femprior.domains.polynomial import PiecewisePolynomial, bernstein_coefficients
from femprior.domains.simplex import adjugate, barycentric, lattice

# Of the map on a simplex. It allows triangles of order 12 and hexahedra of order 6.
MAX_DEGREE = 12
# Of a cell's size: room around it for points that rounding has put just outside.
MARGIN = 1e-6
# Five steps of Newton's method are usual. Where the Jacobian vanishes at a corner, each
# step gains only one bit.
MAX_NEWTON_STEPS = 60
# A step this much shorter than the residual has run into the side of its cell.
STALLED = 1e-3


class PolynomialWarp:
    """x + u(x), where the displacement u is a polynomial on each curved root cell.

    Parameters
    ----------
    is_curved : (roots,) array of bool
        On the other roots u is zero. The private methods count only the curved ones,
        and call them `cells`.
    corners : (p, p + 1, cells) array
        The flat vertices of the curved roots.
    displacements : (cells, p, b) array
        u at the b points of each one's `lattice`.
    degree : int
    """

    def __init__(
        self, is_curved: Array, corners: Array, displacements: Array, degree: int
    ) -> None:
        self.is_curved = is_curved
        self.degree = degree
        self.simplices = CellCharts(corners)
        self.displacement = PiecewisePolynomial(self.simplices, displacements, degree)
        self._cell_of_root = is_curved.cumsum(dtype=np.int32) - 1

    def curved(self, roots: Array) -> Array:
        return self.is_curved[roots]

    def forward(self, flat: Array, roots: Array) -> tuple[Array, Array]:
        curved = self.is_curved[roots]
        cells = self._cell_of_root[roots[curved]]
        if curved.all():
            return self._forward(flat, cells)
        unit, jacobian = identity_warp(flat)
        unit[..., curved], jacobian[..., curved] = self._forward(
            flat[..., curved], cells
        )
        return unit, jacobian

    def backward(self, unit: Array, slack: float) -> Array:
        flat = unit.copy()

        def holds(points: Array, cells: Array) -> Array:
            # Newton's method is dear, so first ask if the cell can reach the point.
            target = unit.take(points, axis=1)
            least = self._least_weights.take(cells, axis=1)
            found = self.simplices.hold(target, cells, 4 * slack, least)
            solutions, errors = self._invert(target[:, found], cells[found], slack)
            solved = errors <= 4 * slack
            found[found] = solved
            flat[:, points[found]] = solutions[:, solved]
            return found

        # A point in no curved cell is its own preimage. But if it lies where a curved
        # cell was before it was warped, it is outside the domain.
        rest = np.flatnonzero(self._grid.search(unit, holds) < 0)
        vacated = self.simplices.find(unit[:, rest]) >= 0
        flat[:, rest[vacated]] = np.nan
        return flat

    def backward_in(self, unit: Array, roots: Array, slack: float) -> Array:
        """`backward`, for points (p, m) that are known to lie in these roots (m,)."""
        flat = unit.copy()
        curved = self.is_curved[roots]
        cells = self._cell_of_root[roots[curved]]
        flat[:, curved] = self._invert(unit[:, curved], cells, slack)[0]
        return flat

    @cached_property
    def least_jacobian(self) -> tuple[float, Array]:
        """The least determinant on a lattice in every cell, and its unit point (p,)."""
        p, _, count = self.simplices.corners.shape
        weights = barycentric(lattice(p, self.degree + 2)).T
        minima = []
        for part in strips(count, len(weights)):
            cells = np.arange(count)[part]
            flat = weights @ self.simplices.corners[..., cells]
            unit, jacobians = self._forward(flat, cells)
            determinants = adjugate(jacobians)[1]
            point = unit.reshape(p, -1)[:, determinants.argmin()].copy()
            minima.append((float(determinants.min()), point))
        return min(minima, key=lambda pair: pair[0])

    @cached_property
    def bounding_boxes(self) -> Array:
        """The low and high ends (2, p, cells) of a box around each curved cell."""
        bezier = self._bezier_points()
        margin = MARGIN * np.ptp(bezier, axis=1)
        return np.array([bezier.min(axis=1) - margin, bezier.max(axis=1) + margin])

    def _bezier_points(self) -> Array:
        """The Bézier points (p, b, cells), whose convex hull holds each curved cell."""
        corners = self.simplices.corners
        nodes = barycentric(lattice(len(corners), self.degree)).T @ corners
        shifts = bernstein_coefficients(
            self.displacement.values, len(corners), self.degree
        )
        return nodes + shifts.transpose(1, 2, 0)

    @cached_property
    def _least_weights(self) -> Array:
        """Lower bounds (p + 1, cells) on the barycentric coordinates of each image."""
        bezier = self._bezier_points()
        weights = self.simplices.weights(bezier, np.arange(bezier.shape[2]))
        return weights.min(axis=1) - MARGIN

    @cached_property
    def _grid(self) -> Grid:
        return Grid(*self.bounding_boxes)

    def _forward(self, flat: Array, cells: Array) -> tuple[Array, Array]:
        table = self.displacement(flat, cells, gradients=True)
        for axis, row in enumerate(table):  # add the identity map and its Jacobian
            row[0] += flat[axis]
            row[1 + axis] += 1
        return table[:, 0], table[:, 1:]

    def _invert(self, unit: Array, cells: Array, slack: float) -> tuple[Array, Array]:
        """The preimages of points (p, m) in the cells (m,), by Newton's method.

        Each iterate is projected into its cell. Also returns the norms (m,) of the
        residuals, which are below `slack` unless a cell holds no preimage.
        """
        flat = self.simplices.project(unit.copy(), cells)
        errors = np.zeros(len(cells))
        active = np.arange(len(cells))
        for _ in range(MAX_NEWTON_STEPS):
            if not active.size:
                break
            old = flat.take(active, axis=1)
            image, jacobian = self._forward(old, cells[active])
            residual = unit.take(active, axis=1) - image
            errors[active] = error = np.abs(residual).max(axis=0)
            cofactors, determinant = adjugate(jacobian)
            step = np.einsum("abm,bm->am", cofactors, residual)
            step /= np.maximum(determinant, slack)
            new = self.simplices.project(old + step, cells[active])
            moved = np.abs(new - old).max(axis=0)
            continuing = (error > slack / 4) & (moved > STALLED * error)
            active = active[continuing]
            flat[:, active] = new[:, continuing]
        return flat, errors
