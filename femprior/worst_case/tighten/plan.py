"""The meshes and orders on which the best prior is sought."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from femprior.arrays import Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.domains.mesh import Mesh, opposite_vertices
from femprior.domains.refine import Edges
from femprior.fem.boundary_layers import LayeredDiscretisation, fit_breaks, on_boundary

# Stage by stage: the orders of the fluxes and of the means, and the cells at which a pass takes too long.
STAGES = {
    1: ((4, 5, 1500), (5, 6, 1500), (6, 7, 1500), (7, 8, 1500)),
    2: ((1, 1, 48_000), (1, 2, 24_000), (2, 3, 12_000), (3, 4, 5000), (4, 5, 2500)),
    3: (
        (1, 1, 30_000),
        (1, 2, 15_000),
        (2, 3, 10_000),
        (2, 4, 3500),
        (3, 6, 1600),
        (4, 7, 600),
    ),
}
SMALL = {
    1: (96, 48, 24),
    2: (40_000, 2000, 500),
    3: (15_000, 5000, 1000),
}  # a first mesh skips a stage for each
USUAL_TOL = 0.01  # for which that is meant; a mesh counts as so many times larger as tol is above it
LARGEST = {
    1: 10**6,
    2: 300_000,
    3: 45_000,
}  # cells times targets, past which a factorisation takes minutes
SPREAD = 0.25  # a higher order pays if it takes this share of the cells to hold ...
BULK = 0.8  # ... this share of the error
SKIN = 0.05  # times tol: the relative thickness of the cells that hold the mass on the boundary
BENT = 0.05  # normals that spread this much, as a variance, meet in a ridge: two do at an angle of 26°
CROWDED = (
    0.1  # with this much mass on the boundary, some of it is likely to gather on ridges
)


@dataclass(frozen=True)
class Plan(LayeredDiscretisation):
    """A plan whose skin, with `ridges`, has skins of its own for mass on the edges and corners of Θ."""

    stage: int = 0
    ridges: bool = False

    @classmethod
    def first(cls, setting: FluxForm, mesh: Mesh, tol: float, effort: float) -> Self:
        """The plan to start from. `effort` scales the size at which refinement stops."""
        p, k = mesh.dimension, len(setting.centre)
        most = round(effort * STAGES[p][0][2] * min(p / k, 1) ** 2)
        plan = cls(
            mesh,
            STAGES[p][0][0],
            setting.break_indicator,
            most,
            2 if p == 1 else 0,
            SKIN * tol,
        )
        size = plan.mesh.size
        for _ in range(
            sum(size * k / p * max(tol / USUAL_TOL, 1) <= small for small in SMALL[p])
        ):
            plan = plan.raised()
        if size >= plan.max_cells:
            return plan
        return replace(
            plan, base=fit_breaks(mesh, setting.break_indicator, np.arange(mesh.size))
        )

    @cached_property
    def skinned(self) -> tuple[Mesh, Array]:
        """The mesh to solve on, and the cell of the graded mesh that holds each cell."""
        mesh, parents = Edges(self.graded[0]).grade(
            on_boundary(self.graded[0]), self.outer_thickness
        )
        for faces in range(2, mesh.dimension + 1 if self.ridges else 0):
            edges = Edges(mesh)
            mesh, last = edges.grade(
                _faces(mesh) >= faces,
                self.outer_thickness,
                np.logical_and(*on_boundary(mesh)[edges.ends]),
            )
            parents = parents[last]
        return mesh, parents

    @property
    def mesh(self) -> Mesh:
        return self.skinned[0]

    @property
    def means_order(self) -> int:
        return STAGES[self.base.dimension][self.stage][1]

    def raised(self) -> Self:
        """The next stage, on the same mesh."""
        (*_, before), (order, _, most) = STAGES[self.base.dimension][
            self.stage : self.stage + 2
        ]
        return replace(
            self,
            stage=self.stage + 1,
            order=order,
            max_cells=self.max_cells * most // before,
            previous_error=np.inf,
        )

    def improved(self, solution: Any) -> Self:
        """The next plan, from a `Bracket`: higher orders if they are low or the error is widespread."""
        p, errors = self.base.dimension, np.sort(solution.estimate.errors)[::-1]
        plan = replace(self, ridges=self.ridges or solution.boundary_mass > CROWDED)
        plan = plan if plan.fits else self
        higher = plan.raised() if self.stage + 1 < len(STAGES[p]) else None
        if higher is None or not higher.fits:
            return plan.finer(solution)
        if (
            self.stage < len(SMALL[p])
            or errors[: round(SPREAD * len(errors))].sum() < BULK * errors.sum()
        ):
            return higher
        finer = plan.finer(solution)
        return finer if finer.fits else higher

    def finer(self, solution: Any) -> Self:
        """The plan with a finer mesh. Its new edges are cut at breaks at once, which saves a pass."""
        plan = LayeredDiscretisation.improved(replace(self, fitted=True), solution)
        if plan.base is self.base:
            return plan
        fit = replace(
            plan,
            base=fit_breaks(plan.base, self.coefficient, np.arange(plan.base.size)),
        )
        return fit if fit.fits else plan


def within_reach(mesh: Mesh, targets: int) -> bool:
    """Whether the mesh, with its skin, is small enough for a plan."""
    return (
        mesh.size + mesh.dimension * mesh.topology.outer.sum()
    ) * targets <= LARGEST[mesh.dimension]


def _faces(mesh: Mesh) -> Array:
    """The number of independent normals of the boundary at each vertex: 2 on a ridge, p in a corner."""
    p, (facets, cells) = mesh.dimension, mesh.topology.outer.nonzero()
    local = np.array(mesh.topology.refdom.facets)[facets].T
    inverse = (
        mesh.chart(np.eye(p, p + 1, 1)[:, local], cells)[1] * mesh.scale[:, None, None]
    )
    slopes = np.concatenate([-inverse.sum(axis=0, keepdims=True), inverse])
    normals = slopes[
        opposite_vertices(mesh)[facets], :, :, np.arange(len(cells))
    ].transpose(2, 0, 1)
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    spread = np.zeros((mesh.points.shape[1], p, p))
    np.add.at(
        spread, mesh.cells[local, cells], normals[..., None] * normals[:, :, None]
    )
    sizes = np.linalg.eigvalsh(spread)
    return (sizes > BENT * sizes[:, -1:]).sum(axis=1)
