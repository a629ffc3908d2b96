"""The meshes and orders on which the best prior is sought.

The best prior often has mass on the boundary of Θ. To hold it, the mesh for the primal
problem has an outer layer of very thin cells.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from femprior.arrays import Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.domains.mesh import Mesh, opposite_vertices
from femprior.domains.refine import Edges
from femprior.fem.boundary_layers import LayeredDiscretisation, fit_breaks, on_boundary


class Stage(NamedTuple):
    """A pair of orders."""

    flux_order: int
    means_order: int
    max_cells: int  # beyond which a solve takes too long
    skip_up_to: int = 0  # a first mesh of so few cells skips this stage, at tol = 1%


# By dimension.
STAGES = {
    1: (
        Stage(4, 5, 1500, skip_up_to=96),
        Stage(5, 6, 1500, skip_up_to=48),
        Stage(6, 7, 1500, skip_up_to=24),
        Stage(7, 8, 1500),
    ),
    2: (
        Stage(1, 1, 48_000, skip_up_to=40_000),
        Stage(1, 2, 24_000, skip_up_to=2000),
        Stage(2, 3, 12_000, skip_up_to=500),
        Stage(3, 4, 5000),
        Stage(4, 5, 2500),
    ),
    3: (
        Stage(1, 1, 30_000, skip_up_to=15_000),
        Stage(1, 2, 15_000, skip_up_to=5000),
        Stage(2, 3, 10_000, skip_up_to=1000),
        Stage(2, 4, 3500),
        Stage(3, 6, 1600),
        Stage(4, 7, 600),
    ),
}
# By dimension: the cells times targets beyond which a factorisation takes minutes.
MAX_SIZE = {1: 10**6, 2: 300_000, 3: 45_000}
THICKNESS = 0.05  # of the outer layer, relative to the cells it is cut from; times tol
# With this much mass on the boundary, some is likely to lie on its edges and corners.
EDGE_MASS = 0.1


@dataclass(frozen=True)
class StagedDiscretisation(LayeredDiscretisation):
    """A mesh and a stage. With `edges`, Θ's edges and corners get thin cells too."""

    stage: int = 0
    edges: bool = False

    @classmethod
    def first(cls, form: FluxForm, mesh: Mesh, tol: float, effort: float) -> Self:
        """The one to start from. `effort` scales the size at which refinement stops."""
        p = mesh.dimension
        stages = STAGES[p]
        targets_per_axis = len(form.centre) / p
        first = cls(
            base=mesh,
            order=stages[0].flux_order,
            coefficient=form.break_indicator,
            max_cells=round(
                effort * stages[0].max_cells / max(targets_per_axis, 1) ** 2
            ),
            layers=2 if p == 1 else 0,
            outer_thickness=THICKNESS * tol,
        )
        cells = first.mesh.size
        # A loose tolerance does not need high orders, so the mesh counts as larger.
        size = cells * targets_per_axis * max(tol / 0.01, 1)
        while size <= stages[first.stage].skip_up_to:
            first = first._next_stage()
        return first._fitted() if cells < first.max_cells else first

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
        return self._stages[self.stage].means_order

    def improved(self, solution: Any) -> Self:
        """The next one, from a `PrimalDual`: a higher stage or a finer mesh."""
        current = self
        if solution.masses[solution.outer_layer].sum() > EDGE_MASS:
            with_edges = replace(self, edges=True)
            current = with_edges if with_edges.fits else self
        higher = current._next_stage() if self.stage + 1 < len(self._stages) else None
        if higher is None or not higher.fits:
            return current._finer(solution)

        # Refinement pays only at high orders, and if a quarter of the cells hold most
        # of the error.
        errors = np.sort(solution.estimate.errors)[::-1]
        widespread = errors[: round(len(errors) / 4)].sum() < 0.8 * errors.sum()
        if widespread or self._stages[self.stage].skip_up_to:
            return higher
        finer = current._finer(solution)
        return finer if finer.fits else higher

    @property
    def _stages(self) -> tuple[Stage, ...]:
        return STAGES[self.base.dimension]

    def _next_stage(self) -> Self:
        old, new = self._stages[self.stage : self.stage + 2]
        return replace(
            self,
            stage=self.stage + 1,
            order=new.flux_order,
            max_cells=self.max_cells * new.max_cells // old.max_cells,
            previous_error=np.inf,
        )

    def _fitted(self) -> Self:
        """With a vertex wherever an edge crosses a discontinuity of the coefficient."""
        cells = np.arange(self.base.size)
        return replace(self, base=fit_breaks(self.base, self.coefficient, cells))

    def _finer(self, solution: Any) -> Self:
        """With a finer mesh. That is fitted at once, which saves an adaptive step."""
        finer = LayeredDiscretisation.improved(replace(self, fitted=True), solution)
        if finer.base is self.base:
            return finer
        fitted = finer._fitted()
        return fitted if fitted.fits else finer


def is_affordable(mesh: Mesh, targets: int) -> bool:
    """Whether the mesh, with its outer layer, is small enough to solve on."""
    cells = mesh.size + mesh.dimension * mesh.topology.outer.sum()
    return bool(cells * targets <= MAX_SIZE[mesh.dimension])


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
