"""The meshes and orders on which the best prior is sought."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds.setting import Setting
from femprior.domains.mesh import Mesh
from femprior.fem.element import lagrange
from femprior.fem.walls import WallPlan, fit_breaks, layered, on_boundary

ORDERS = {1: (4, 7), 2: (1, 5), 3: (1, 4)}  # of the fluxes: the least and the greatest
MEANS_ORDER = {1: 2, 2: 4, 3: 6, 4: 7}  # in three dimensions, where cells are too few for a low one
# A first mesh gains an order for each of these sizes that it does not pass. That is enough for 1%, or in
# one dimension for 1e-4.
SMALL = {1: (96, 48, 24), 2: (4000, 500), 3: (1000,)}
MOST_CELLS = {1: 1500, 2: 24_000, 3: 13_500}  # at which refinement stops, at the least order, ...
DEARER = {1: 1, 2: 2, 3: 2.6}  # ... and so many times fewer with each further one
LARGEST = {1: 10**6, 2: 300_000, 3: 45_000}  # cells times targets, past which a factorisation takes minutes
SPREAD = 0.25  # a higher order pays if it takes this share of the cells to hold ...
BULK = 0.8  # ... this share of the error
SKIN = 0.05  # times tol: the relative thickness of the cells that hold the mass on the boundary
BENT = 0.05  # normals that spread this much, as a variance, meet in a ridge: two do at an angle of 26°
CROWDED = 0.1  # with this much mass on the boundary, some of it is likely to gather on ridges


@dataclass(frozen=True)
class Plan(WallPlan):
    """A plan whose skin, with `ridges`, has skins of its own for mass on the edges and corners of Θ."""

    ridges: bool = False

    @classmethod
    def first(cls, setting: Setting, mesh: Mesh, tol: float, effort: float) -> "Plan":
        """The plan to start from. `effort` scales the size at which refinement stops."""
        p, k = mesh.dimension, len(setting.centre)
        plan = cls(mesh, ORDERS[p][0], setting.rough, 0, 2 if p == 1 else 0, SKIN * tol)
        raised = sum(plan.mesh.size * max(k / p, 1) <= size for size in SMALL[p])
        most = round(effort * MOST_CELLS[p] * min(p / k, 1) ** 2 / DEARER[p] ** raised)
        if plan.mesh.size < most:
            mesh = fit_breaks(mesh, setting.rough, np.arange(mesh.size))
        return replace(plan, base=mesh, order=plan.order + raised, most=most)

    @cached_property
    def skinned(self) -> tuple[Mesh, Array]:
        """The mesh to solve on, and the cell of the graded mesh that holds each cell."""
        mesh, parents = layered(self.graded[0], self.skin, on_boundary(self.graded[0]))
        for faces in range(2, mesh.dimension + 1 if self.ridges else 0):
            mesh, last = layered(mesh, self.skin, _faces(mesh) >= faces, on_boundary(mesh))
            parents = parents[last]
        return mesh, parents

    @property
    def mesh(self) -> Mesh:
        return self.skinned[0]

    @property
    def means_order(self) -> int:
        """One above the fluxes', but in three dimensions more, or on very many cells none."""
        if self.base.dimension < 3:
            return self.order + 1
        return MEANS_ORDER[self.order] - (self.order == 1 and self.base.size > MOST_CELLS[3] / 3)

    def improved(self, solution: Any) -> WallPlan:
        """The next plan, from a `Bracket`: a higher order if the error is widespread, else a finer mesh."""
        p, errors = self.base.dimension, np.sort(solution.estimate.errors)[::-1]
        plan = replace(self, ridges=self.ridges or solution.boundary_mass > CROWDED)
        plan = plan if plan.fits else self
        higher = replace(plan, order=plan.order + 1, most=round(plan.most / DEARER[p]), missed=np.inf)
        allowed = p > 1 and higher.order <= ORDERS[p][1] and higher.fits
        if allowed and errors[: round(SPREAD * len(errors))].sum() < BULK * errors.sum():
            return higher
        finer = WallPlan.improved(plan, solution)
        return higher if allowed and not finer.fits else finer


def within_reach(mesh: Mesh, targets: int) -> bool:
    """Whether the mesh, with its skin, is small enough for a plan."""
    return (mesh.size + mesh.dimension * mesh.topology.outer.sum()) * targets <= LARGEST[mesh.dimension]


def _faces(mesh: Mesh) -> Array:
    """The number of independent normals of the boundary at each vertex: 2 on a ridge, p in a corner."""
    p, (facets, cells) = mesh.dimension, mesh.topology.outer.nonzero()
    local = np.array(lagrange(p, 1).refdom.facets)[facets].T
    inverse = mesh.chart(np.eye(p, p + 1, 1)[:, local], cells)[1] * mesh.scale[:, None, None]
    slopes = np.concatenate([-inverse.sum(axis=0, keepdims=True), inverse])
    normals = slopes[p * (p + 1) // 2 - local.sum(axis=0), :, :, np.arange(len(cells))].transpose(2, 0, 1)
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    spread = np.zeros((mesh.points.shape[1], p, p))
    np.add.at(spread, mesh.cells[local, cells], normals[..., None] * normals[:, :, None])
    sizes = np.linalg.eigvalsh(spread)
    return (sizes > BENT * sizes[:, -1:]).sum(axis=1)
