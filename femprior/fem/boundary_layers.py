"""A plan for the adaptive loop that suits fluxes: their layers lie along the whole boundary."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import SHORTEST, Edges
from femprior.fem.adapt import MAX_ENTRIES, S, Solution, adapt
from femprior.resolution.meshes import cut_along_breaks
from femprior.resolution.subject import Coefficient

RATIO = 0.2  # of one layer's thickness to the next
MOST_LAYERS = 12
HELPED = 0.7  # new layers that leave more than this share of the error are followed by halving
CLINGING = 0.6  # the share of the error in the cells at the boundary from which layers are tried
BULK = {
    1: 0.95,
    2: 0.9,
    3: 0.7,
}  # the cells that are halved hold this share of the error
HOPELESS = (
    0.3  # refinement ends if cells that can be halved hold less of the error, ...
)
LEAST_GROWTH = 1.3  # ... or if the mesh has no room to grow by this factor
# A break this near to the end of an edge is left at its vertex: a sliver of a cell would harm the solvers.
NEAR_END = {1: 1e-7, 2: 1e-4, 3: 1e-4}


@dataclass(frozen=True)
class LayeredDiscretisation:
    """A `base` mesh, with `layers` graded toward the boundary and room for a `skin`, if a subclass adds that.

    Cells in error get vertices on the jumps and kinks of `rough`, or are halved, while the mesh has no more
    than `most` cells.
    """

    base: Mesh
    order: int
    coefficient: Coefficient
    max_cells: int
    layers: int = 0
    outer_thickness: float = 0.0
    previous_error: float = np.inf  # the error before the last layers were added
    fitted: bool = False  # whether the last change put vertices on breaks

    @cached_property
    def graded(self) -> tuple[Mesh, Array]:
        """The mesh without its skin, and the base cell of each cell."""
        mesh, parents = self.base, np.arange(self.base.size)
        if self.layers or self.outer_thickness:
            mesh, parents = _with_interior(mesh)
        for _ in range(self.layers):
            mesh, last = Edges(mesh).grade(on_boundary(mesh), RATIO)
            parents = parents[last]
        return mesh, parents

    @property
    def mesh(self) -> Mesh:
        return self.graded[0]

    @property
    def entries(self) -> int:
        """The work, on a scale on which `most` cells are all that the loop allows."""
        return MAX_ENTRIES * self.mesh.size**2 // max(self.max_cells, 1) ** 2 + (
            not self.max_cells
        )

    @property
    def fits(self) -> bool:
        return self.mesh.size <= self.max_cells

    def run(self, solve: Callable[[Self], S]) -> tuple[S, Self]:
        """The adaptive loop from this plan: its best solution, and the plan of that."""
        return adapt(self, solve, MAX_ENTRIES)

    def improved(self, solution: Solution) -> Self:
        """The next plan, from the errors of the cells of the graded mesh; a smaller step if need be."""
        (mesh, parents), errors = self.graded, solution.estimate.errors
        total, at_wall = errors.sum(), on_boundary(mesh)[mesh.cells].any(axis=0)
        by_cell = np.bincount(parents, errors * ~too_small(mesh), self.base.size)
        if (
            by_cell.sum() < HOPELESS * total
            or self.mesh.size * LEAST_GROWTH > self.max_cells
        ):
            return replace(self, max_cells=0)
        marked = _bulk(by_cell, BULK[mesh.dimension])
        if (
            not self.fitted
            and (fit := fit_breaks(self.base, self.coefficient, marked))
            is not self.base
        ):
            return replace(self, base=fit, fitted=True)
        # Layers pay where the error clings to the boundary, and as long as they help.
        clings = errors[at_wall].sum() > total * max(CLINGING, 1.2 * at_wall.mean())
        layers = min(self.layers + clings, MOST_LAYERS)
        if mesh.dimension > 1:
            deeper = replace(self, layers=layers, previous_error=total, fitted=False)
            if (
                layers > self.layers
                and total < HELPED * self.previous_error
                and deeper.fits
            ):
                return deeper
            layers = self.layers
        edges = Edges(self.base)
        for share in BULK[mesh.dimension] * 0.7 ** np.arange(4):
            plan = replace(
                self,
                base=edges.halve(_bulk(by_cell, share))[0],
                layers=layers,
                previous_error=np.inf,
                fitted=False,
            )
            if plan.fits:
                break
        return plan


def fit_breaks(mesh: Mesh, f: Coefficient, cells: Array) -> Mesh:
    """The mesh with a vertex wherever a break of f crosses an edge of these cells; itself if none does."""
    finer = cut_along_breaks(f, mesh, cells, NEAR_END[mesh.dimension])[0]
    return finer if finer.size > mesh.size else mesh


def _bulk(errors: Array, share: float) -> Array:
    """The fewest cells that hold this share of the error, and those alike to them by symmetry."""
    ranked = np.sort(errors)[::-1]
    return np.flatnonzero(
        errors >= 0.99 * ranked[np.searchsorted(ranked.cumsum(), share * ranked.sum())]
    )


def on_boundary(mesh: Mesh) -> Array:
    """Whether each vertex lies on the boundary."""
    outer = np.zeros(mesh.points.shape[1], bool)
    outer[mesh.topology.facets[:, mesh.topology.boundary_facets()]] = True
    return outer


def too_small(mesh: Mesh) -> Array:
    """The cells that rounding forbids to halve."""
    return mesh.widths <= SHORTEST * mesh.rounding


def _with_interior(mesh: Mesh) -> tuple[Mesh, Array]:
    """The mesh cut so that every cell has a vertex off the boundary, and the parents. Layers need that."""
    parents = np.arange(mesh.size)
    while (stuck := on_boundary(mesh)[mesh.cells].all(axis=0)).any():
        edges, topology = Edges(mesh), mesh.topology
        inner = np.ones(len(edges.lengths), bool)
        for facet, outer in zip(
            topology.elem.refdom.facets, topology.outer, strict=True
        ):
            inner[edges.of_cell[np.isin(edges.local, facet).all(axis=1)][:, outer]] = (
                False
            )
        chords = np.unique(edges.of_cell[:, stuck])
        chords = chords[inner[chords]]
        mesh, last = (
            edges.cut(chords) if chords.size else edges.halve(np.flatnonzero(stuck))
        )
        parents = parents[last]
    return mesh, parents
