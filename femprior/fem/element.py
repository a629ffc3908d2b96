"""The reference simplex: Lagrange elements of any order, and quadrature rules."""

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
# By dimension: up to this degree there are rules with positive weights and few points
# (Xiao and Gimbutas, "A numerical algorithm for the construction of efficient
# quadrature rules in two and higher dimensions").
COMPACT_RULES = {1: -1, 2: 30, 3: 15}


class Lagrange(skfem.ElementH1):
    """A scikit-fem element of any order, tabulated by Basix.

    It is continuous on meshes whose cells list their vertices in ascending order.

    Attributes
    ----------
    size : int
        The number b of basis functions: those of the vertices first, then those of the
        edges, the facets and the interior.
    nodes : (p, b) array
        Warped Gauss-Lobatto points, at which interpolation is well conditioned.
    modes : (b, b) array
        Column i holds basis function i in the polynomials of `orthonormal`.
    on_facet : (b, facets) array of bool
        Whether each node lies on each facet.
    """

    def __init__(self, dimension: int, order: int) -> None:
        self.dimension = dimension
        self.order = self.maxdeg = order
        self.refdom = (RefLine, RefTri, RefTet)[dimension - 1]
        cell = CELLS[dimension]
        element = basix.create_element(
            basix.ElementFamily.P, cell, order, basix.LagrangeVariant.gll_warped
        )
        # Basix and scikit-fem list the entities differently, so match their vertices.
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
        self.nodal_dofs = 1
        self.interior_dofs = comb(order - 1, dimension)
        self.edge_dofs = order - 1 if edges else 0
        self.facet_dofs = comb(order - 1, dimension - 1) if facets else 0
        names = 1 + self.edge_dofs + self.facet_dofs + self.interior_dofs
        self.dofnames = ["u"] * names
        self.doflocs = np.asarray(element.points)[permutation]
        self.nodes: Array = np.ascontiguousarray(self.doflocs.T)
        self.size = len(permutation)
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
        """The basis functions' derivatives (p, modes, b) in orthonormal polynomials."""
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
        """Basis function i and its gradient, as scikit-fem asks for them."""
        table = self.tabulate(X.reshape(len(X), -1))[:, :, i].reshape(-1, *X.shape[1:])
        return table[0], table[1:]


@cache
def lagrange(dimension: int, order: int) -> Lagrange:
    """The element, made only once."""
    return Lagrange(dimension, order)


def orthonormal(degree: int, reference: Array) -> Array:
    """The reference simplex's orthonormal polynomials (modes, q), listed by degree."""
    points = np.ascontiguousarray(reference.T, dtype=float)
    kind = basix.PolynomialType.legendre
    return np.asarray(
        basix.tabulate_polynomials(kind, CELLS[len(reference)], degree, points)
    )


@dataclass(frozen=True, eq=False)
class Rule:
    """A quadrature rule on the reference simplex. It unpacks into points and weights.

    Attributes
    ----------
    points : (p, q) array
    weights : (q,) array
    probes : int
        So many last points lie on the simplex's boundary.
    """

    points: Array
    weights: Array
    probes: int = 0
    _tables: dict[int, Array] = field(default_factory=dict, repr=False)

    def __iter__(self) -> Iterator[Array]:
        return iter((self.points, self.weights))

    def table(self, order: int) -> Array:
        """The Lagrange basis and its derivatives (1 + p, q, b) at the points."""
        if order not in self._tables:
            table = lagrange(len(self.points), order).tabulate(self.points)
            # Zeros must be exact, since a coefficient may be infinite on the boundary.
            table[np.abs(table) < 1e-14] = 0
            self._tables[order] = table
        return self._tables[order]


@cache
def quadrature(dimension: int, degree: int) -> Rule:
    """A rule that is exact to that degree.

    Its weights are positive, since a negative one could make a bound too high.
    """
    kind = basix.QuadratureType.gauss_jacobi
    if 0 < degree <= COMPACT_RULES[dimension]:
        kind = basix.QuadratureType.xiao_gimbutas
    points, weights = basix.make_quadrature(CELLS[dimension], degree, rule=kind)
    return Rule(np.ascontiguousarray(np.transpose(points)), np.asarray(weights))
