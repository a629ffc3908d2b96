"""The supremum of a function on a mesh, by branch and bound.

The function is interpolated on each simplex. A polynomial lies below its largest
Bernstein coefficient, and halving the simplex closes that gap quadratically (Garloff,
"Convergent bounds for the range of multivariate polynomials"). The terms of the two
highest degrees stand for the error of the interpolant, and are added.
"""

from collections.abc import Callable
from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import special

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.polynomial import bernstein_basis
from femprior.domains.refine import local_edges
from femprior.domains.simplex import barycentric, exponents, inset, lattice
from femprior.fem.element import lagrange, orthonormal

# The degree of the interpolants, by dimension.
DEGREES = {1: 8, 2: 6, 3: 8}
# Nodes keep this share of a cell from its sides, where the function may jump or fail.
INSET = 1e-9
# The bound may pass the supremum by this share of a tolerance, or of the supremum's
# height above a floor. Precision costs more in more dimensions.
SHARES = {1: 0.02, 2: 0.1, 3: 0.4}
# The most coefficients that are kept at a time.
MOST_COEFFICIENTS = 4e6


class BernsteinMatrices:
    """Matrices for the b Bernstein coefficients of a polynomial on a simplex."""

    def __init__(self, dimension: int) -> None:
        self.degree = degree = DEGREES[dimension]
        self.powers = exponents(dimension, degree)
        self.nodes = barycentric(inset(lagrange(dimension, degree).nodes, INSET))
        self.to_values = bernstein_basis(self.nodes, degree)
        self.from_values = np.linalg.inv(self.to_values)

        # From nodal values to those of the two highest degrees, on a finer lattice.
        low = comb(degree - 2 + dimension, dimension)
        to_modes = np.linalg.inv(orthonormal(degree, self.nodes[1:]).T)
        readings = orthonormal(degree, lattice(dimension, 2 * degree)).T
        # The error is a multiple of those. Where the function is smooth that is far
        # too much, but it is what a kink needs.
        self.to_tail = 2 ** (3 - dimension) * readings[:, low:] @ to_modes[low:]

        # For each edge: the corners and coefficients of the halves, and differences
        # along it: of second order, and of the order of the tail.
        edges = local_edges(dimension)
        self.halves = [[self._half(i, j), self._half(j, i)] for i, j in edges]
        self.second_differences, self.high_differences = (
            np.array([self._differences(i, j, order) for i, j in edges])
            for order in (2, degree - 1)
        )

    def _half(self, kept: int, moved: int) -> tuple[Array, Array]:
        corners = np.eye(len(self.powers))
        corners[[kept, moved], moved] = 0.5
        values = bernstein_basis(corners @ self.nodes, self.degree)
        return corners, self.from_values @ values

    def _differences(self, i: int, j: int, order: int) -> Array:
        shifts = self.powers[:, None] - self.powers[:, self.powers[i] >= order, None]
        steps = shifts[j]
        on_edge = (shifts[i] == -steps) & (np.abs(shifts).sum(axis=0) == 2 * steps)
        return on_edge * (-1.0) ** steps * special.comb(order, steps)


bernstein_matrices = cache(BernsteinMatrices)


class BernsteinPatches(NamedTuple):
    """Simplices inside the cells of a mesh, each with a polynomial and its error."""

    cells: Array  # (m,)
    corners: Array  # (m, p, p + 1), in flat coordinates
    coefficients: Array  # (m, b)
    errors: Array  # (m,)

    def select(self, chosen: Array) -> "BernsteinPatches":
        return BernsteinPatches(*(part[chosen] for part in self))

    def halved(self, differences: Array) -> "BernsteinPatches":
        """The halves of each, across the edge with the largest of these differences."""
        basis = bernstein_matrices(self.corners.shape[1])
        chosen = np.abs(differences @ self.coefficients.T).max(axis=1).argmax(axis=0)
        parts = []
        for edge, halves in enumerate(basis.halves):
            own = self.select(chosen == edge)
            for corners, restriction in halves:
                coefficients = own.coefficients @ restriction.T
                moved = own.corners @ corners
                parts.append((own.cells, moved, coefficients, own.errors))
        return BernsteinPatches(*map(np.concatenate, zip(*parts, strict=True)))


class Supremum(NamedTuple):
    upper: float  # the function does not pass it
    peaks: Array  # (p, cells): the highest point found in each cell
    heights: Array  # (cells,): the function there
    values: Array  # (cells, b): the function at the Lagrange nodes of the mesh
    evaluations: int


def supremum(
    f: Callable[[Array], Array],
    mesh: Mesh,
    floor: float,
    tol: float,
    most: float,
) -> Supremum:
    """A bound on f(θ) over the mesh, and the peaks that rise above `floor`.

    The bound exceeds the supremum by a fraction of `tol`, or of its height above
    `floor`. If that takes more than `most` further evaluations, it is looser.
    """
    basis = bernstein_matrices(mesh.dimension)
    size = len(basis.to_values)
    share = SHARES[mesh.dimension]

    def place(flat: Array, cells: Array) -> Array:
        return mesh.place(flat, mesh.roots[cells])

    def interpolated(cells: Array, corners: Array) -> BernsteinPatches:
        widths = np.ptp(corners, axis=2).max(axis=1)
        # The nodes of a narrow simplex must not be rounded onto its sides.
        shares = np.minimum(mesh.rounding / 4 / widths, 0.5)[:, None, None]
        corners = corners + shares * (corners.mean(axis=2, keepdims=True) - corners)
        flat = (corners @ basis.nodes).swapaxes(0, 1).reshape(mesh.dimension, -1)
        values = f(place(flat, cells.repeat(size))).reshape(-1, size)
        # Where rounding leaves no room between the nodes, as at a jump, they tell all.
        tiny = widths < mesh.rounding
        coefficients = values @ basis.from_values.T
        coefficients[tiny] = values[tiny].max(axis=1, keepdims=True)
        errors = np.abs(values @ basis.to_tail.T).max(axis=1) * ~tiny
        return BernsteinPatches(cells, corners, coefficients, errors)

    patches = interpolated(np.arange(mesh.size), mesh.corners().swapaxes(0, 1))
    first = patches.coefficients @ basis.to_values.T
    heights = np.full(mesh.size, -np.inf)
    peaks = np.empty((mesh.size, mesh.dimension))
    upper = -np.inf
    evaluations = 0
    while len(patches.cells):
        values = patches.coefficients @ basis.to_values.T
        tops = values.max(axis=1)
        # A slight gain is not worth a peak that rounding may move across a jump.
        higher = tops > heights[patches.cells] + share * tol / 100
        gains = np.where(higher, tops, -np.inf)
        np.maximum.at(heights, patches.cells, gains)
        best = gains == heights[patches.cells]
        nodes = basis.nodes[:, values[best].argmax(axis=1)]
        peaks[patches.cells[best]] = np.einsum(
            "mpv,vm->mp", patches.corners[best], nodes
        )

        margin = share * max(tol, heights.max() - floor)
        bounds = patches.coefficients.max(axis=1) + patches.errors
        goals = np.maximum(heights[patches.cells], floor) + margin
        undecided = bounds > goals
        # Where the interpolant's error takes half of the room, f is evaluated anew.
        inexact = undecided & (2 * patches.errors > goals - tops)
        evaluations += 2 * size * inexact.sum()
        if evaluations > most or undecided.sum() * size > MOST_COEFFICIENTS:
            undecided[:] = inexact[:] = False
        upper = max(upper, bounds[~undecided].max(initial=-np.inf))

        parts = [patches.select(undecided & ~inexact).halved(basis.second_differences)]
        if inexact.any():
            halves = patches.select(inexact).halved(basis.high_differences)
            parts.append(interpolated(halves.cells, halves.corners))
        patches = BernsteinPatches(*map(np.concatenate, zip(*parts, strict=True)))
    theta = place(peaks.T, np.arange(mesh.size))
    evaluations = first.size + min(evaluations, int(most))
    return Supremum(float(upper), theta, heights, first, evaluations)
