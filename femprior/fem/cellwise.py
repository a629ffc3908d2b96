"""A function of θ at the same reference points in every cell, and its interpolant."""

from functools import cache

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import inset
from femprior.fem.element import lagrange, quadrature
from femprior.fem.function import Function
from femprior.fem.space import Space
from femprior.resolution.subject import Coefficient

# Interpolation nodes lie this far inside their cell, so that each cell sees its own
# side of a discontinuity along a facet.
INSET = 1e-9


def evaluate_in_cells(
    mesh: Mesh, f: Coefficient, reference: Array, cells: Array | slice = slice(None)
) -> tuple[Array, Array, Array]:
    """Evaluate f at the reference points (p, q) in each of some cells.

    Returns θ (p, cells, q), the values (*shape, cells, q), and the Jacobian
    determinants (cells, q), or (cells, 1) if the cells are straight.
    """
    theta, _, volume = mesh.chart(reference, cells)
    theta = np.ascontiguousarray(theta.swapaxes(1, 2))
    values = f(theta.reshape(len(theta), -1), mesh.roots[cells].repeat(theta.shape[2]))
    return theta, values.reshape(*values.shape[:-1], *theta.shape[1:]), volume.T


def quadrature_terms(mesh: Mesh, f: Coefficient, degree: int) -> tuple[Array, Array]:
    """The points (p, cells, q) of a quadrature, and their terms (cells, q) in ∫ f."""
    reference, weights = quadrature(mesh.dimension, degree)
    theta, values, volume = evaluate_in_cells(mesh, f, reference)
    return theta, values * weights * volume


def nodal_values(mesh: Mesh, order: int, f: Coefficient) -> Array:
    """The nodal values (*shape, cells, b) of f's interpolant on each cell by itself."""
    nodes, to_nodal = _inner_nodes(mesh.dimension, order)
    return evaluate_in_cells(mesh, f, nodes)[1] @ to_nodal


def interpolate(mesh: Mesh, order: int, f: Coefficient) -> Function:
    """The interpolant of a scalar f(θ, roots), which is continuous where f is."""
    return Function(mesh, order, nodal_values(mesh, order, f))


def joined(f: Function) -> Function:
    """The continuous function with f's mean at each shared node (Oswald averaging)."""
    if f.mesh.dimension == 1:
        shared = f.mesh.joined_cells
    else:
        shared = Space(f.mesh, f.order, dirichlet=False).dofs
    nodes = shared.T.ravel()
    values = f.values.copy()
    own = values[:, : len(shared)]
    means = np.bincount(nodes, own.ravel())[nodes] / np.bincount(nodes)[nodes]
    own[:] = means.reshape(own.shape)
    return Function(f.mesh, f.order, values)


@cache
def _inner_nodes(dimension: int, order: int) -> tuple[Array, Array]:
    """The inset Lagrange nodes, and the matrix from values there to nodal values."""
    element = lagrange(dimension, order)
    nodes = inset(element.nodes, INSET)
    return nodes, np.linalg.inv(element.values(nodes)).T
