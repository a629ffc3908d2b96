"""The meshes and orders on which the best prior is sought.

The best prior often has mass on the boundary of Θ. To hold it, the mesh for the primal
problem has an outer layer of very thin cells.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Any, Self

import numpy as np

from femprior.arrays import Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.domains.mesh import Mesh, on_boundary, opposite_vertices
from femprior.domains.refine import Edges
from femprior.fem.boundary_layers import LayeredDiscretisation
from femprior.fem.breaks import fit_breaks
from femprior.worst_case.tighten.dual import POINTS_PER_ORDER

# By dimension: the orders of the fluxes and of the means, stage by stage.
STAGES = {
    1: ((4, 5), (5, 6), (6, 7), (7, 8)),
    2: ((1, 1), (1, 2), (2, 3), (3, 4), (4, 5)),
    3: ((1, 1), (1, 2), (2, 3), (2, 4), (3, 6), (4, 7)),
}
# Up to this stage, a higher order gains more than a finer mesh.
USUAL_STAGE = 3
CELL_WORK = 200  # that a cell takes at any order
# The outer layer takes this share, times tol, of the cells that it is cut from.
THICKNESS = 0.05
# With this much mass on the boundary, some is likely to lie on its edges and corners.
EDGE_MASS = 0.1


@dataclass(frozen=True)
class StagedDiscretisation(LayeredDiscretisation):
    """A mesh and a stage, which is a pair of orders in `STAGES`.

    With `edges`, Θ's edges and corners get thin cells too.
    """

    stage: int = 0
    edges: bool = False

    @classmethod
    def first(cls, form: FluxForm, mesh: Mesh, tol: float, work: float) -> Self:
        """The one to start from: of the usual stage, if this work allows it."""
        p = mesh.dimension
        first = cls(
            base=mesh,
            order=STAGES[p][0][0],
            coefficient=form.break_indicator,
            max_cells=0,
            layers=2 if p == 1 else 0,
            outer_thickness=THICKNESS * tol,
        )
        for stage in range(USUAL_STAGE, 0, -1):
            if (higher := first._at_stage(stage)).work <= work:
                return higher._fitted()
        return first

    @cached_property
    def with_outer_layer(self) -> tuple[Mesh, Array]:
        """The mesh of the primal problem, and the graded cell that holds each cell."""
        graded = self.graded[0]
        mesh, parents = Edges(graded).grade(on_boundary(graded), self.outer_thickness)
        if self.edges:
            for normals in range(2, mesh.dimension + 1):
                edges = Edges(mesh)
                toward = _independent_normals(mesh) >= normals
                along_boundary = np.logical_and(*on_boundary(mesh)[edges.ends])
                mesh, last = edges.grade(toward, self.outer_thickness, along_boundary)
                parents = parents[last]
        return mesh, parents

    @property
    def mesh(self) -> Mesh:
        return self.with_outer_layer[0]

    @property
    def means_order(self) -> int:
        return STAGES[self.base.dimension][self.stage][1]

    @property
    def work(self) -> int:
        """About the sample points times the basis functions, in both problems."""
        p = self.base.dimension
        points = comb(POINTS_PER_ORDER[p] * self.means_order + p, p)
        dual = points * comb(self.means_order + p, p)
        primal = 2 * p * comb(self.order + p, p) ** 2 + CELL_WORK
        return self.graded[0].size * dual + self.mesh.size * primal

    def after(self, solution: Any, work: float) -> Self | None:
        """A higher stage or a finer mesh, if one takes at most this work."""
        current = self._limited(work)
        if solution.masses[solution.outer_layer].sum() > EDGE_MASS:
            with_edges = replace(current, edges=True)
            current = with_edges if with_edges.fits else current
        higher = None
        if self.stage + 1 < len(STAGES[self.base.dimension]):
            higher = current._at_stage(self.stage + 1)._limited(work)
            higher = higher if higher.fits else None

        # Refinement pays only if a quarter of the cells hold most of the error.
        errors = np.sort(solution.estimate.errors)[::-1]
        widespread = errors[: round(len(errors) / 4)].sum() < 0.8 * errors.sum()
        if higher and (widespread or self.stage < USUAL_STAGE):
            return higher
        finer = current._finer(solution)
        return finer if finer and finer.fits else higher

    def _limited(self, work: float) -> Self:
        return self._on_same_mesh(max_cells=int(self.mesh.size * work / self.work))

    def _at_stage(self, stage: int) -> Self:
        order = STAGES[self.base.dimension][stage][0]
        return self._on_same_mesh(stage=stage, order=order, previous_error=np.inf)

    def _on_same_mesh(self, **changes: Any) -> Self:
        """A variant that shares the cached meshes, so the changes must keep those."""
        other = replace(self, **changes)
        vars(other).update(graded=self.graded, with_outer_layer=self.with_outer_layer)
        return other

    def _fitted(self) -> Self:
        """With a vertex wherever an edge crosses a discontinuity of the coefficient."""
        cells = np.arange(self.base.size)
        return replace(self, base=fit_breaks(self.base, self.coefficient, cells))

    def _finer(self, solution: Any) -> Self | None:
        """With a finer mesh. That is fitted at once, which saves an adaptive step."""
        finer = replace(self, fitted=True).improved(solution)
        if finer is None or finer.base is self.base:
            return finer
        fitted = finer._fitted()
        return fitted if fitted.fits else finer


def _independent_normals(mesh: Mesh) -> Array:
    """The rank of the boundary normals at each vertex: 2 on an edge, p at a corner."""
    p = mesh.dimension
    facets, cells = mesh.topology.outer.nonzero()
    local = np.array(mesh.topology.refdom.facets)[facets].T
    # A facet's normal is the gradient of the opposite vertex's barycentric coordinate.
    inverse = mesh.chart(np.eye(p, p + 1, 1)[:, local], cells)[1]
    inverse = inverse * mesh.scale[:, None, None]
    gradients = np.concatenate([-inverse.sum(axis=0, keepdims=True), inverse])
    normals = gradients[opposite_vertices(mesh)[facets], :, :, np.arange(len(cells))]
    normals = normals.transpose(2, 0, 1)
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)

    scatter = np.zeros((mesh.points.shape[1], p, p))
    np.add.at(
        scatter, mesh.cells[local, cells], normals[..., None] * normals[:, :, None]
    )
    values = np.linalg.eigvalsh(scatter)
    # By this threshold, two normals are independent from an angle of 26°.
    return (values > 0.05 * values[:, -1:]).sum(axis=1)
