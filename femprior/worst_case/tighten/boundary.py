"""Keeping points and polylines inside Θ."""

from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine

INSET = 1e-9  # points are kept this far inside, since F may be undefined on the boundary
CURVED_FACETS = 500  # a curved boundary is cut into so many facets, to find the nearest place on it
NEIGHBOURS = 12  # facets tried for each point
DETOURS = 12  # rounds in which a polyline is led around what it cuts through
CLEARANCE = 1.5  # a detour passes as many times deeper inside as the polyline was outside; 1 grazes a circle


class Fence:
    """The map from any point to the nearest one of Θ, in units of Θ's widths."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self.base = domain, domain.factors[0]
        self.low, high = domain.bounds[:, :, None]
        self.widths = high - self.low

    def __call__(self, theta: Array) -> Array:
        """The nearest points (p, m) of Θ."""
        theta = theta.clip(self.low + INSET * self.widths, self.low + (1 - INSET) * self.widths)
        if self.base is not None and (outside := ~self.base.contains(theta[: self.base.dimension])).any():
            theta[: self.base.dimension, outside] = self._nearest(theta[: self.base.dimension, outside])
        return theta

    def around(self, nodes: Array) -> Array:
        """A polyline (p, m) inside Θ, from one whose nodes are: with detours, or else its longest sound stretch."""
        for _ in range(DETOURS):
            segments, places = strays(self.domain, nodes)
            if not segments.size:
                return nodes
            nearest = self(places)
            nodes = np.insert(nodes, segments + 1, self(nearest + CLEARANCE * (nearest - places)), axis=1)
        stretches = np.split(nodes, strays(self.domain, nodes)[0] + 1, axis=1)
        return max(stretches, key=lambda stretch: self.distances(stretch)[-1])

    def distances(self, nodes: Array) -> Array:
        """The length of a polyline up to each of its nodes."""
        return np.append(0, np.linalg.norm(np.diff(nodes) / self.widths, axis=0).cumsum())

    @cached_property
    def _facets(self) -> tuple[Mesh, Array, Array, Array, KDTree]:
        """A mesh of the base, the vertices (d, facets) and cell of each boundary facet, their places, and a tree."""
        assert self.base is not None
        mesh = self.base.mesh
        while mesh.curved.any() and mesh.topology.outer.sum() < CURVED_FACETS:
            mesh = refine(mesh, mesh.topology.outer.any(axis=0))
        local, cells = mesh.topology.outer.nonzero()
        vertices = mesh.topology.facets[:, mesh.topology.t2f[local, cells]]
        corners = (mesh.vertices / self.widths[: mesh.dimension])[:, vertices]
        return mesh, vertices, cells, corners, KDTree(corners.mean(axis=1).T)

    def _nearest(self, theta: Array) -> Array:
        mesh, vertices, cells, corners, tree = self._facets
        d, scaled = mesh.dimension, theta / self.widths[: mesh.dimension]
        near = tree.query(scaled.T, list(range(1, min(NEIGHBOURS, len(cells)) + 1)))[1]
        offsets = (corners[:, :, near] - scaled[:, None, :, None]).transpose(
            2, 3, 1, 0
        )  # (m, near, vertex, axis)
        trials = []
        for face in (list(face) for size in range(1, d + 1) for face in combinations(range(d), size)):
            sides = offsets[:, :, face[1:]] - offsets[:, :, face[:1]]
            along = np.linalg.solve(sides @ sides.swapaxes(2, 3), -sides @ offsets[:, :, face[0], :, None])[
                ..., 0
            ]
            weights = np.zeros(offsets.shape[:3])
            weights[:, :, face] = np.concatenate([1 - along.sum(axis=2, keepdims=True), along], axis=2).clip(
                0
            )
            trials.append(weights / weights.sum(axis=2, keepdims=True))
        weights = np.concatenate(trials, axis=1)
        gaps = np.einsum("mnv,mnva->mna", weights, np.tile(offsets, (1, len(trials), 1, 1)))
        best, each = (gaps**2).sum(axis=2).argmin(axis=1), np.arange(len(near))
        facet = near[each, best % near.shape[1]]
        flat = np.einsum("avm,mv->am", mesh.points[:, vertices[:, facet]], weights[each, best])
        flat += INSET * (mesh.corners(cells[facet]).mean(axis=2) - flat)
        return mesh.place(flat, mesh.roots[cells[facet]])


def strays(domain: Domain, nodes: Array) -> tuple[Array, Array]:
    """The segments of a polyline that leave Θ, and a point (p, segments) outside Θ on each."""
    t = np.linspace(0, 1, 65)[1:-1]
    points = nodes[:, :-1, None] + np.diff(nodes)[:, :, None] * t
    outside = ~domain.contains(points.reshape(len(nodes), -1)).reshape(-1, len(t))
    segments = np.flatnonzero(outside.any(axis=1))
    middle = (outside.cumsum(axis=1) * 2 >= outside.sum(axis=1, keepdims=True)).argmax(axis=1)
    return segments, points[:, segments, middle[segments]]
