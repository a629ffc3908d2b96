"""The quasi-interpolant: a continuous function from samples at quadrature points.

Each cell is projected in L² by itself, and the cells' values at each shared node are
averaged. Unlike interpolation, this never samples the boundary or a line of the mesh,
where a function is most likely to be singular. Polynomials are reproduced.

References
----------
Ern and Guermond, "Finite element quasi-interpolation and best approximation".
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from femprior.arrays import TINY, Array
from femprior.fem.element import Rule
from femprior.fem.samples import Samples, batches
from femprior.fem.space import Space


def quasi_interpolant(space: Space, rule: Rule, f: Callable[[Samples], Array]) -> Array:
    """The nodal values (..., b, cells) for a function with values (..., q, c).

    The rule must be exact to twice the order.
    """
    mesh = space.mesh
    to_nodal = projector(rule, space.order)
    parts = [(each.cells, to_nodal @ f(each)) for each in batches(mesh, rule)]
    nodal = np.empty((*parts[0][1].shape[:-1], mesh.size))
    for cells, values in parts:
        nodal[..., cells] = values

    # A cell's error is at most about its variation, so it is weighted by the inverse
    # square of that. A coarse cell in which f runs wild then spoils no neighbour.
    by_component = nodal.reshape(-1, *space.dofs.shape)
    variation = np.ptp(by_component, axis=1).max(axis=0)
    variation = variation / (variation.max() + TINY) + TINY**0.25
    weights = np.broadcast_to(variation**-2, space.dofs.shape)
    dofs = space.dofs.ravel().astype(np.intp)
    shares = weights.ravel() / np.bincount(dofs, weights.ravel())[dofs]
    for component in nodal.reshape(-1, dofs.size):
        np.bincount(dofs, shares * component).take(dofs, out=component, mode="clip")
    return nodal


@cache
def projector(rule: Rule, order: int) -> Array:
    """The matrix (b, q) from values at the points to the projection's nodal values."""
    table = rule.table(order)[0]
    weighted = table.T * rule.weights
    return np.linalg.solve(weighted @ table, weighted)
