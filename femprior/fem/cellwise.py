"""A function of θ, read at the same reference points in every cell."""

from functools import cache

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, inset
from femprior.fem.element import lagrange, quadrature
from femprior.fem.function import Function
from femprior.fem.space import Space
from femprior.resolution.subject import Coefficient

INSET = 1e-9  # nodes lie this far inside their cell, so that a jump along a facet belongs to neither side


def read(
    mesh: Mesh, f: Coefficient, reference: Array, cells: Array | slice = slice(None)
) -> tuple[Array, Array, Array]:
    """θ (p, cells, q), the values (*shape, cells, q) of f, and the Jacobian determinants (cells, q or 1)."""
    if mesh.warp is None:
        theta, volume = mesh.at(reference, cells), mesh.affine[1][None, cells]
    else:
        theta, _, volume = mesh.chart(reference, cells)
        theta = np.ascontiguousarray(theta.swapaxes(1, 2))
    values = f(theta.reshape(len(theta), -1), mesh.roots[cells].repeat(theta.shape[2]))
    return theta, values.reshape(*values.shape[:-1], *theta.shape[1:]), volume.T


def weigh(mesh: Mesh, f: Coefficient, degree: int) -> tuple[Array, Array]:
    """The points (p, cells, q) of a rule, and their terms (cells, q) in the integral of f."""
    reference, weights = quadrature(mesh.dimension, degree)
    theta, values, volume = read(mesh, f, reference)
    return theta, values * weights * volume


def nodal_values(mesh: Mesh, order: int, f: Coefficient) -> Array:
    """Those (*shape, cells, b) of f's interpolant on each cell by itself, which is continuous where f is."""
    nodes, to_nodal = _inner_nodes(mesh.dimension, order)
    return read(mesh, f, nodes)[1] @ to_nodal


def interpolate(mesh: Mesh, order: int, f: Coefficient) -> Function:
    """That interpolant, of a scalar f."""
    return Function(mesh, order, nodal_values(mesh, order, f))


def joined(f: Function) -> Function:
    """The continuous function that has the mean of f's values at each node that cells share."""
    shared = (
        f.mesh.cells
        if f.mesh.dimension == 1
        else Space(f.mesh, f.order, dirichlet=False).dofs
    )
    values, nodes = f.values.copy(), shared.T.ravel()
    own = values[:, : len(shared)]
    own[:] = (
        np.bincount(nodes, own.ravel())[nodes] / np.bincount(nodes)[nodes]
    ).reshape(own.shape)
    return Function(f.mesh, f.order, values)


@cache
def _inner_nodes(dimension: int, order: int) -> tuple[Array, Array]:
    """The Lagrange nodes moved just inside the cell, and the matrix from values there to nodal values."""
    element = lagrange(dimension, order)
    nodes = inset(element.nodes, INSET)
    return nodes, np.linalg.inv(element.values(nodes)).T
