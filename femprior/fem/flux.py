"""Raviart-Thomas fields, whose normal flux is continuous, and zero on the boundary.

References
----------
Raviart and Thomas, "A mixed finite element method for 2nd order elliptic problems".
"""

from dataclasses import dataclass
from functools import cache

import basix
import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import invert
from femprior.fem.element import CELLS, lagrange
from femprior.fem.samples import Samples
from femprior.fem.space import Space


@dataclass(frozen=True, eq=False)
class RaviartThomas:
    """The element on the reference simplex.

    `nodal` (1 + p, nodes, b) holds each basis field's divergence and components at the
    Lagrange nodes. The basis lists the fluxes through each facet, in scikit-fem's order
    of facets, and then the interior.
    """

    nodal: Array
    facet_dofs: int
    interior_dofs: int

    @property
    def size(self) -> int:
        return self.nodal.shape[2]


@cache
def raviart_thomas(dimension: int, order: int) -> RaviartThomas:
    """The element whose divergence has degree order − 1."""
    scalar = lagrange(dimension, order)
    cell = CELLS[dimension]
    if dimension == 1:
        return RaviartThomas(scalar.tabulate(scalar.nodes)[::-1], 1, order - 1)
    element = basix.create_element(
        basix.ElementFamily.RT, cell, order, basix.LagrangeVariant.legendre
    )
    dofs = dict(
        zip(map(tuple, basix.topology(cell)[-2]), element.entity_dofs[-2], strict=True)
    )
    facets = [dofs[tuple(facet)] for facet in scalar.refdom.facets]
    interior = element.entity_dofs[-1][0]
    table = np.asarray(element.tabulate(1, np.ascontiguousarray(scalar.nodes.T)))
    table = table[:, :, [*np.ravel(facets), *interior]]
    divergence = np.einsum("anba->nb", table[1:])
    nodal = np.concatenate([divergence[None], table[0].transpose(2, 0, 1)])
    return RaviartThomas(nodal, len(facets[0]), len(interior))


class FluxSpace(Space):
    """Fields with no flux through the boundary, or any facet of the `closed` cells.

    `closed` is a mask. The Piola map keeps the flux exact on curved cells too.
    """

    def __init__(self, mesh: Mesh, order: int, closed: Array | None = None) -> None:
        self.mesh = mesh
        self.order = order
        self.flux = raviart_thomas(mesh.dimension, order)
        self.element = self.flux  # type: ignore[assignment]
        facets = mesh.topology.t2f
        each = self.flux.facet_dofs
        inner = self.flux.interior_dofs
        is_open = np.bincount(facets.ravel()) == 2
        if closed is not None:
            is_open[facets[:, closed]] = False
        shared = each * int(is_open.sum())
        self.size = shared + inner * mesh.size
        first = each * (is_open.cumsum() - 1)[facets][:, None]
        on_facets = np.where(
            is_open[facets][:, None], first + np.arange(each)[:, None], self.size
        )
        inside = shared + np.arange(inner * mesh.size).reshape(mesh.size, inner).T
        self.unknowns = np.concatenate([on_facets.reshape(-1, mesh.size), inside])

    def table(self, samples: Samples) -> Array:
        """The basis's reference divergence and components (1 + p, q, b)."""
        return samples.rule.table(self.order)[0] @ self.flux.nodal

    def field(self, x: Array) -> "Flux":
        """The k fields with unknowns x (size, k)."""
        own = np.array([self.gather(column) for column in x.T])
        return Flux(self.order, self.flux.nodal @ own[:, None])


@dataclass(frozen=True, eq=False)
class Flux:
    """k Raviart-Thomas fields.

    `nodal` (k, 1 + p, nodes, cells) holds their reference divergence and components at
    the Lagrange nodes.
    """

    order: int
    nodal: Array

    def __call__(self, samples: Samples) -> tuple[Array, Array]:
        """The divergences (k, q, c) and the fields (k, p, q, c)."""
        reference = samples.value(self.order, self.nodal)
        scale, matrix = piola(samples)
        fields = np.einsum("abqc,kbqc->kaqc", matrix, reference[:, 1:])
        return scale * reference[:, 0], fields


def piola(samples: Samples) -> tuple[Array, Array]:
    """The contravariant Piola map: 1/det J (q, c) and J/det J (p, p, q, c).

    These take a reference divergence and a reference field to those on Θ.
    """
    jacobian, scale = invert(samples.inverse)
    return scale, jacobian * scale
