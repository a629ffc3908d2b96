"""The reference simplex: Lagrange elements of any order, and quadrature with positive weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from math import comb

import basix
import numpy as np
import skfem
from skfem.refdom import RefLine, RefTet, RefTri

from femprior.arrays import Array

CELLS = {
    1: basix.CellType.interval,
    2: basix.CellType.triangle,
    3: basix.CellType.tetrahedron,
}
# Xiao and Gimbutas's rules have positive weights and few points, up to these degrees.
COMPACT_RULES = {1: -1, 2: 30, 3: 15}


class Lagrange(skfem.ElementH1):
    """A scikit-fem element tabulated by basix. It is continuous where cells list their vertices ascending."""

    def __init__(self, dimension: int, order: int) -> None:
        self.dimension, self.order, self.maxdeg = dimension, order, order
        self.refdom = (RefLine, RefTri, RefTet)[dimension - 1]
        cell = CELLS[dimension]
        element = basix.create_element(
            basix.ElementFamily.P, cell, order, basix.LagrangeVariant.gll_warped
        )
        dofs = {
            tuple(vertices): numbers
            for level, numbering in zip(
                basix.topology(cell), element.entity_dofs, strict=True
            )
            for vertices, numbers in zip(level, numbering, strict=True)
        }
        corners = list(range(dimension + 1))
        edges = self.refdom.edges if dimension == 3 else []
        facets = self.refdom.facets if dimension > 1 else []
        layout = [*([corner] for corner in corners), *edges, *facets, corners]
        permutation = [dof for vertices in layout for dof in dofs[tuple(vertices)]]
        self.nodal_dofs, self.interior_dofs = 1, comb(order - 1, dimension)
        self.edge_dofs = order - 1 if edges else 0
        self.facet_dofs = comb(order - 1, dimension - 1) if facets else 0
        self.dofnames = ["u"] * (
            1 + self.edge_dofs + self.facet_dofs + self.interior_dofs
        )
        self.doflocs = np.asarray(element.points)[permutation]
        self.nodes: Array = np.ascontiguousarray(self.doflocs.T)
        self.size = len(permutation)
        # Column i holds basis function i in orthonormal polynomials, which are listed by degree.
        self.modes: Array = np.asarray(element.coefficient_matrix)[permutation].T.copy()
        owners = [set(vertices) for vertices in layout for _ in dofs[tuple(vertices)]]
        self.on_facet = np.array(
            [[owner <= set(facet) for facet in self.refdom.facets] for owner in owners]
        )

    def __reduce__(self) -> tuple:
        return lagrange, (self.dimension, self.order)

    def values(self, reference: Array) -> Array:
        """The basis functions (q, b) at points (p, q)."""
        return orthonormal(self.order, reference).T @ self.modes

    def tabulate(self, reference: Array) -> Array:
        """The basis functions and their derivatives (1 + p, q, b) at points (p, q)."""
        polynomials = orthonormal(self.order, reference).T
        return np.concatenate(
            [(polynomials @ self.modes)[None], polynomials @ self.derivative_modes]
        )

    @cached_property
    def derivative_modes(self) -> Array:
        """The derivatives of the basis functions in orthonormal polynomials, (p, modes, b)."""
        points, weights = quadrature(self.dimension, 2 * self.order)
        table = basix.polynomials.tabulate_polynomial_set(
            CELLS[self.dimension],
            basix.PolysetType.standard,
            self.order,
            1,
            np.ascontiguousarray(points.T),
        )
        return (table[0] * weights) @ table[1:].transpose(0, 2, 1) @ self.modes

    @cached_property
    def nodal_slopes(self) -> Array:
        """The derivatives of the basis functions (p, nodes, b) at the nodes."""
        return self.tabulate(self.nodes)[1:]

    def lbasis(self, X: Array, i: int) -> tuple[Array, Array]:
        table = self.tabulate(X.reshape(len(X), -1))[:, :, i].reshape(-1, *X.shape[1:])
        return table[0], table[1:]


@cache
def lagrange(dimension: int, order: int) -> Lagrange:
    return Lagrange(dimension, order)


def orthonormal(degree: int, reference: Array) -> Array:
    """The polynomials (modes, q) that are orthonormal on the reference simplex, listed by degree."""
    points = np.ascontiguousarray(reference.T, dtype=float)
    kind = basix.PolynomialType.legendre
    return np.asarray(
        basix.tabulate_polynomials(kind, CELLS[len(reference)], degree, points)
    )


@dataclass(frozen=True, eq=False)
class Rule:
    """Points (p, q) of the reference simplex and their weights (q,). It unpacks into these two."""

    points: Array
    weights: Array
    probes: int = 0  # so many last points lie on the cell's boundary
    _tables: dict[int, Array] = field(default_factory=dict, repr=False)

    def __iter__(self) -> Iterator[Array]:
        return iter((self.points, self.weights))

    def table(self, order: int) -> Array:
        """The Lagrange basis of that order and its derivatives (1 + p, q, b) at the points."""
        if order not in self._tables:
            table = lagrange(len(self.points), order).tabulate(self.points)
            table[np.abs(table) < 1e-14] = (
                0  # exactly, for a coefficient that is infinite on the boundary
            )
            self._tables[order] = table
        return self._tables[order]


@cache
def quadrature(dimension: int, degree: int) -> Rule:
    """A rule that is exact to that degree. Its weights are positive: a negative one can flatter a bound."""
    compact = 0 < degree <= COMPACT_RULES[dimension]
    kind = (
        basix.QuadratureType.xiao_gimbutas
        if compact
        else basix.QuadratureType.gauss_jacobi
    )
    points, weights = basix.make_quadrature(CELLS[dimension], degree, rule=kind)
    return Rule(np.ascontiguousarray(np.transpose(points)), np.asarray(weights))


@cache
def lattice(dimension: int, steps: int) -> Array:
    """Evenly spaced points (p, q) of the closed reference simplex."""
    grid = np.indices((steps + 1,) * dimension).reshape(dimension, -1)
    return grid[:, grid.sum(axis=0) <= steps] / steps
