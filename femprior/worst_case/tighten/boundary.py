"""Keeping points and polylines inside Θ."""

from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.domains.mesh import adjugate
from femprior.domains.refine import refine

INSET = (
    1e-9  # points are kept this far inside, since F may be undefined on the boundary
)
CURVED_FACETS = (
    500  # a curved boundary is cut into so many facets, to find the nearest place on it
)
NEIGHBOURS = 12  # facets tried for each point
DETOURS = 12  # rounds in which a polyline is led around what it cuts through
CLEARANCE = 1.5  # a detour passes so many times deeper inside than the polyline was outside; 1 grazes a circle
ROOM = 1e-5  # a detour around a corner keeps this share of its depth clear of it
PROBES = 16  # points tested on each segment, beside those between its crossings of the facets


class Fence:
    """The map from any point to the nearest one of Θ, in units of Θ's widths."""

    def __init__(self, domain: Domain) -> None:
        base = domain.factors[0]
        self.low, high = domain.bounds[:, :, None]
        self.widths = high - self.low
        self.outline = None if base is None else Outline(base)

    def __call__(self, theta: Array) -> Array:
        """The nearest points (p, m) of Θ."""
        theta = theta.clip(
            self.low + INSET * self.widths, self.low + (1 - INSET) * self.widths
        )
        if (outline := self.outline) and (
            outside := ~outline.domain.contains(theta[: outline.d])
        ).any():
            theta[: outline.d, outside] = outline.nearest(theta[: outline.d, outside])[
                0
            ]
        return theta

    def around(self, nodes: Array) -> Array:
        """A polyline (p, m) inside Θ from one whose nodes are: with detours, or its longest sound part."""
        if (outline := self.outline) is None:
            return nodes
        for attempt in range(DETOURS):
            segments, along = outline.strays(nodes[: outline.d])
            if not segments.size:
                return nodes
            chords = np.diff(nodes)[:, segments]
            places = nodes[:, segments] + along * chords
            stray, chords = places[: outline.d], chords[: outline.d]
            nearest, corner = outline.nearest(stray)
            # The first choice is the corner that the segment cuts off, if that lies beside it.
            share = ((corner - stray) * chords).sum(axis=0) / (chords**2).sum(axis=0)
            close = np.linalg.norm(corner - stray, axis=0) < np.linalg.norm(
                chords, axis=0
            )
            beside = (
                close
                & (np.abs(along + share - 0.5) < 0.5 - ROOM)
                & (attempt < 2 and outline.d == 2)
            )
            stray[:] = np.where(
                beside,
                corner + ROOM * (corner - stray),
                nearest + CLEARANCE * (nearest - stray),
            )
            nodes = np.insert(nodes, segments + 1, self(places), axis=1)
        parts = np.split(nodes, outline.strays(nodes[: outline.d])[0] + 1, axis=1)
        return max(parts, key=lambda part: self.distances(part)[-1])

    def distances(self, nodes: Array) -> Array:
        """The length of a polyline up to each of its nodes."""
        return np.append(
            0, np.linalg.norm(np.diff(nodes) / self.widths, axis=0).cumsum()
        )


class Outline:
    """The boundary facets of a meshed domain in d dimensions."""

    def __init__(self, domain: Domain) -> None:
        mesh = domain.mesh
        while mesh.curved.any() and mesh.topology.outer.sum() < CURVED_FACETS:
            mesh = refine(mesh, mesh.topology.outer.nonzero()[1])
        self.domain, self.mesh, self.d = domain, mesh, mesh.dimension
        self.widths = np.ptp(domain.bounds, axis=0)[:, None]
        local, self.cells = mesh.topology.outer.nonzero()
        self.vertices = mesh.topology.facets[:, mesh.topology.t2f[local, self.cells]]
        self.corners = (mesh.vertices / self.widths)[
            :, self.vertices
        ]  # (axis, vertex, facet)
        self.tree = KDTree(self.corners.mean(axis=1).T)

    def nearest(self, theta: Array) -> tuple[Array, Array]:
        """The nearest points (d, m) just inside the boundary, and the vertex nearest to each of them."""
        mesh, scaled = self.mesh, theta / self.widths
        near = self.tree.query(
            scaled.T, list(range(1, min(NEIGHBOURS, len(self.cells)) + 1))
        )[1]
        offsets = (self.corners[:, :, near] - scaled[:, None, :, None]).transpose(
            2, 3, 1, 0
        )
        faces = [
            list(face)
            for size in range(self.d)
            for face in combinations(range(self.d), size + 1)
        ]
        weights = np.stack(
            [_foot(offsets, face) for face in faces]
        )  # (face, m, near, vertex)
        gaps = (np.einsum("fmnv,mnva->mfna", weights, offsets) ** 2).sum(axis=3)
        (face, best), each = (
            np.divmod(gaps.reshape(len(near), -1).argmin(axis=1), near.shape[1]),
            range(len(near)),
        )
        facet, weights = near[each, best], weights[face, each, best]
        flat = np.einsum("avm,mv->am", mesh.points[:, self.vertices[:, facet]], weights)
        flat += INSET * (mesh.corners(self.cells[facet]).mean(axis=2) - flat)
        corner = mesh.vertices[:, self.vertices[weights.argmax(axis=1), facet]]
        return mesh.place(flat, mesh.roots[self.cells[facet]]), corner

    def strays(self, nodes: Array) -> tuple[Array, Array]:
        """The segments of a polyline that leave the domain, and a fraction at which each is outside."""
        start, stop = (ends / self.widths for ends in (nodes[:, :-1], nodes[:, 1:]))
        low, high = (
            np.minimum(start, stop)[:, :, None],
            np.maximum(start, stop)[:, :, None],
        )
        boxes = self.corners.min(axis=1)[:, None], self.corners.max(axis=1)[:, None]
        segments, facets = (
            ((low <= boxes[1]) & (high >= boxes[0])).all(axis=0).nonzero()
        )
        first = self.corners[:, :1, facets]
        inverse, size = adjugate(
            np.hstack(
                [(stop - start)[:, None, segments], self.corners[:, 1:, facets] - first]
            )
        )
        crossing = (inverse[0] * (first[:, 0] - start[:, segments])).sum(
            axis=0
        ) / np.where(size, size, np.inf)
        # Between two crossings of the facets' planes, a segment is wholly inside or wholly outside.
        count = start.shape[1]
        cuts = np.unique(
            np.append(
                segments + crossing.clip(0, 1), np.arange(PROBES * count + 1) / PROBES
            )
        )
        owner, along = np.divmod((cuts[1:] + cuts[:-1]) / 2, 1)
        owner = owner.astype(int).clip(max=count - 1)
        outside = ~self.domain.contains(
            nodes[:, owner] + along * np.diff(nodes)[:, owner]
        )
        strays, begin, many = np.unique(
            owner[outside], return_index=True, return_counts=True
        )
        return strays, along[outside][begin + many // 2]


def _foot(offsets: Array, face: list[int]) -> Array:
    """The weights of the vertices (..., vertex, axis) at a point of a face: its nearest to 0, if inside."""
    sides = offsets[:, :, face[1:]] - offsets[:, :, face[:1]]
    along = np.linalg.solve(
        sides @ sides.swapaxes(2, 3), -sides @ offsets[:, :, face[0], :, None]
    )[..., 0]
    weights = np.zeros(offsets.shape[:3])
    weights[:, :, face] = np.dstack([1 - along.sum(axis=2, keepdims=True), along]).clip(
        0
    )
    return weights / weights.sum(axis=2, keepdims=True)
