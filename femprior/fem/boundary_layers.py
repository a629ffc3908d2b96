"""Adaptivity for fluxes, which have boundary layers along the whole boundary.

Cells are marked by Dörfler's bulk criterion. They are cut at discontinuities, or the
mesh is graded geometrically toward the boundary, or they are halved.

References
----------
Dörfler, "A convergent adaptive algorithm for Poisson's equation".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, on_boundary
from femprior.domains.refine import Edges, too_small
from femprior.fem.adapt import S, Solution, adapt
from femprior.fem.breaks import fit_breaks
from femprior.resolution.subject import Coefficient

# Each layer's thickness over that of the next one inward.
GRADING = 0.2
MAX_LAYERS = 12
# Layers are tried once the cells at the boundary hold this share of the error.
BOUNDARY_SHARE = 0.6
# After a new layer that leaves more than this share of the error, cells are halved.
LAYER_GAIN = 0.7
# By dimension: Dörfler's parameter, the share of the error in the marked cells.
BULK = {1: 0.95, 2: 0.9, 3: 0.7}
# Refinement ends if the cells that can still be halved hold a smaller share of the
# error, or if the mesh has no room to grow by LEAST_GROWTH.
LEAST_REDUCIBLE = 0.3
LEAST_GROWTH = 1.3


@dataclass(frozen=True)
class LayeredDiscretisation:
    """A mesh with layers along its boundary, and an order.

    Attributes
    ----------
    base : Mesh
        The mesh without the layers.
    order : int
    coefficient : callable
        The function at whose jumps and kinks marked cells get vertices.
    max_cells : int
        The largest mesh to solve on.
    layers : int
    outer_thickness : float
        The relative thickness of one more, outermost layer that a subclass adds.
    previous_error : float
        The error before the last layer was added.
    fitted : bool
        Whether the last change put vertices on discontinuities.
    """

    base: Mesh
    order: int
    coefficient: Coefficient
    max_cells: int
    layers: int = 0
    outer_thickness: float = 0.0
    previous_error: float = np.inf
    fitted: bool = False

    @cached_property
    def graded(self) -> tuple[Mesh, Array]:
        """The mesh with its `layers`, and the base cell of each cell."""
        mesh = self.base
        parents = np.arange(mesh.size)
        if self.layers or self.outer_thickness:
            mesh, parents = with_interior_vertices(mesh)
        for _ in range(self.layers):
            mesh, last = Edges(mesh).grade(on_boundary(mesh), GRADING)
            parents = parents[last]
        return mesh, parents

    @property
    def mesh(self) -> Mesh:
        return self.graded[0]

    @property
    def entries(self) -> int:
        """The work of a solve, taken as the square of the number of cells."""
        return self.mesh.size**2

    @property
    def fits(self) -> bool:
        return self.mesh.size <= self.max_cells

    def run(self, solve: Callable[[Self], S]) -> S:
        """The best solution of the adaptive loop from here."""
        return adapt(self, solve, self.max_cells**2)

    def improved(self, solution: Solution) -> Self | None:
        """The next one, from the errors of the `graded` cells; None if none helps."""
        mesh, parents = self.graded
        p = mesh.dimension
        errors = solution.estimate.errors
        total = errors.sum()
        reducible = np.bincount(parents, errors * ~too_small(mesh), self.base.size)
        has_room = self.mesh.size * LEAST_GROWTH <= self.max_cells
        # An error that is NaN also ends the refinement.
        if not (has_room and reducible.sum() >= LEAST_REDUCIBLE * total):
            return None

        if not self.fitted:
            marked = _doerfler_marking(reducible, BULK[p])
            cut = fit_breaks(self.base, self.coefficient, marked)
            if cut is not self.base:
                return replace(self, base=cut, fitted=True)

        # The cells at the boundary must also hold clearly more than their even share.
        outer = on_boundary(mesh)[mesh.cells].any(axis=0)
        needs_layer = errors[outer].sum() > total * max(
            BOUNDARY_SHARE, 1.2 * outer.mean()
        )
        needs_layer &= self.layers < MAX_LAYERS
        layers = self.layers
        if needs_layer and p == 1:
            # On an interval a layer costs two cells, so it comes with the halving.
            layers += 1
        elif needs_layer and total < LAYER_GAIN * self.previous_error:
            deeper = replace(
                self, layers=layers + 1, previous_error=total, fitted=False
            )
            if deeper.fits:
                return deeper

        # Halve the marked cells, or fewer if the mesh would grow too large.
        edges = Edges(self.base)
        for share in BULK[p] * 0.7 ** np.arange(4):
            base = edges.halve(_doerfler_marking(reducible, share))[0]
            finer = replace(
                self, base=base, layers=layers, previous_error=np.inf, fitted=False
            )
            if finer.fits:
                break
        return finer


def _doerfler_marking(errors: Array, share: float) -> Array:
    """The fewest cells that hold this share of the error, and any nearly tied.

    Taking the ties keeps a symmetric mesh symmetric.
    """
    descending = np.sort(errors)[::-1]
    last = np.searchsorted(descending.cumsum(), share * descending.sum())
    return np.flatnonzero(errors >= 0.99 * descending[last])


def with_interior_vertices(mesh: Mesh) -> tuple[Mesh, Array]:
    """The mesh cut until each cell has a vertex off the boundary, and the parents.

    Layers are cut across the edges that lead from the boundary to such a vertex.
    """
    parents = np.arange(mesh.size)
    while True:
        lacking = on_boundary(mesh)[mesh.cells].all(axis=0)
        if not lacking.any():
            return mesh, parents
        edges = Edges(mesh)
        facets = mesh.topology.elem.refdom.facets
        interior = np.ones(len(edges.lengths), bool)
        for facet, outer in zip(facets, mesh.topology.outer, strict=True):
            in_facet = np.isin(edges.local, facet).all(axis=1)
            interior[edges.of_cell[in_facet][:, outer]] = False
        chords = np.unique(edges.of_cell[:, lacking])
        chords = chords[interior[chords]]
        if chords.size:
            mesh, last = edges.cut(chords)
        else:
            mesh, last = edges.halve(np.flatnonzero(lacking))
        parents = parents[last]
