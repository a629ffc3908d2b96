"""A plan for the adaptive loop that suits fluxes: their layers lie along the whole boundary."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.locate import rounding
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges
from femprior.fem.adapt import Solution, entries
from femprior.fem.breaks import fit_breaks
from femprior.fem.jumps import Coefficient

RATIO = 0.2  # of one layer's thickness to the next
MOST_LAYERS = 12
HELPED = 0.7  # new layers that leave more than this share of the error are followed by halving
BULK = 0.9  # the cells that are halved hold this share of the error
SMALLEST = 256  # times the rounding of θ: the narrowest cell whose quadrature points are distinct


@dataclass(frozen=True)
class WallPlan:
    """A `base` mesh, with `layers` graded toward the boundary and then, if `skin` > 0, one that much thinner.

    Cells in error get vertices on the jumps and kinks of `rough`, or are halved. `copies` says how many
    times the work of one Lagrange function a pass takes.
    """

    base: Mesh
    order: int
    rough: Coefficient
    layers: int = 0
    skin: float = 0.0
    copies: float = 1
    missed: float = np.inf  # the error before the last layers were added
    fitted: bool = False  # whether the last change put vertices on breaks

    @cached_property
    def graded(self) -> tuple[Mesh, Array]:
        """The mesh without its skin, and the base cell of each cell."""
        mesh, parents = self.base, np.arange(self.base.size)
        if self.layers or self.skin:
            mesh, parents = _with_interior(mesh)
        for _ in range(self.layers):
            mesh, last = _layered(mesh, RATIO)
            parents = parents[last]
        return mesh, parents

    @cached_property
    def skinned(self) -> tuple[Mesh, Array]:
        """The mesh to solve on, and the cell of the graded mesh that holds each cell."""
        mesh = self.graded[0]
        return _layered(mesh, self.skin) if self.skin else (mesh, np.arange(mesh.size))

    @property
    def mesh(self) -> Mesh:
        return self.skinned[0]

    @property
    def entries(self) -> int:
        return round(self.copies * entries(self.mesh.size, self.mesh.dimension, self.order))

    def improved(self, solution: Solution) -> "WallPlan":
        """The next plan, from the errors of the cells of the graded mesh."""
        (mesh, parents), errors = self.graded, solution.estimate.errors
        total, at_wall = errors.sum(), on_boundary(mesh)[mesh.cells].any(axis=0)
        by_cell = np.bincount(parents, errors, self.base.size) * ~too_small(self.base)
        ranked = np.sort(by_cell)[::-1]
        least = ranked[np.searchsorted(ranked.cumsum(), BULK * ranked.sum())]
        marked = np.flatnonzero(by_cell >= 0.99 * least)  # cells alike by symmetry go together
        if not self.fitted and (fit := fit_breaks(self.base, self.rough, marked)) is not self.base:
            return replace(self, base=fit, fitted=True)
        # Layers pay where the error clings to the boundary, and lies along much of it.
        clings = errors[at_wall].sum() > total * max(0.6, 1.2 * at_wall.mean())
        if clings and total < HELPED * self.missed and self.layers < MOST_LAYERS and mesh.dimension > 1:
            return replace(self, layers=self.layers + 1, missed=total, fitted=False)
        edges = Edges(self.base)
        finer = edges.halve(marked)[0]
        if clings and mesh.dimension == 1:
            return replace(self, base=finer, layers=min(self.layers + 1, MOST_LAYERS), fitted=False)
        return replace(self, base=finer, missed=np.inf, fitted=False)


def on_boundary(mesh: Mesh) -> Array:
    """Whether each vertex lies on the boundary."""
    outer = np.zeros(mesh.points.shape[1], bool)
    outer[mesh.topology.facets[:, mesh.topology.boundary_facets()]] = True
    return outer


def too_small(mesh: Mesh) -> Array:
    """The cells that rounding forbids to halve."""
    return np.ptp(mesh.corners(), axis=2).max(axis=0) < SMALLEST * rounding(mesh)


def _layered(mesh: Mesh, ratio: float) -> tuple[Mesh, Array]:
    """The mesh with one more layer along the boundary, as thin as rounding allows, and the parents."""
    edges, outer = Edges(mesh), on_boundary(mesh)
    first, second = outer[edges.ends]
    room = SMALLEST * rounding(mesh) / edges.lengths
    chosen = np.flatnonzero((first != second) & (room < 0.5))
    fractions = np.maximum(ratio, room[chosen])
    return edges.cut(chosen, np.where(first[chosen], fractions, 1 - fractions))


def _with_interior(mesh: Mesh) -> tuple[Mesh, Array]:
    """The mesh cut so that every cell has a vertex off the boundary, and the parents. Layers need that."""
    parents = np.arange(mesh.size)
    while (stuck := on_boundary(mesh)[mesh.cells].all(axis=0)).any():
        edges, topology = Edges(mesh), mesh.topology
        inner = np.ones(len(edges.lengths), bool)
        for facet, outer in zip(topology.elem.refdom.facets, topology.outer, strict=True):
            inner[edges.of_cell[np.isin(edges.local, facet).all(axis=1)][:, outer]] = False
        chords = np.unique(edges.of_cell[:, stuck])
        chords = chords[inner[chords]]
        mesh, last = edges.cut(chords) if chords.size else edges.halve(stuck)
        parents = parents[last]
    return mesh, parents
