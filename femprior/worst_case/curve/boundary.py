"""The nearest points of Θ's boundary: to project onto Θ, and to linearise it.

Θ is a box, or the product of a base in the first d parameters and a box. The base is a
ball or a mesh. Distances are in widths of Θ.
"""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from femprior.arrays import TINY, Array
from femprior.domains.facets import Facets
from femprior.domains.mesh import invert
from femprior.domains.refine import refine
from femprior.domains.region import Region

# Projected points lie this far inside, since F may be undefined on the boundary.
INSET = 1e-9
# A curved boundary is cut into so many facets, which are then taken to be flat.
CURVED_FACETS = 500
# For each facet that is asked for, so many with the nearest centres are examined.
CANDIDATES = 12
# A point is constrained by at most so many facets.
MAX_FACETS = 6


class NearestPoints(NamedTuple):
    """Places just inside the base's boundary, `count` for each of m points."""

    points: Array  # (d, m, count)
    normals: Array  # (d, m, count): outward, of any length
    vertices: Array  # (d, m, count): the vertex of each facet that is nearest to them


class Boundary:
    """The boundary of a region."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.base_width = region.width[: region.meshed]

    def project(self, theta: Array) -> Array:
        """The points of Θ that are nearest to these (p, m)."""
        region = self.region
        margin = INSET * region.width
        theta = theta.clip(region.low + margin, region.high - margin)
        if region.base is not None:
            base = theta[: region.meshed]
            outside = ~region.base.contains(base)
            if outside.any():
                base[:, outside] = self.nearest(base[:, outside]).points[..., 0]
        return theta

    def nearest(self, theta: Array, count: int = 1) -> NearestPoints:
        """The nearest place on each of the facets nearest to points (d, m).

        A ball counts as one facet.
        """
        if self.region.facets is not None:
            return self._on_facets(theta, count)
        centre = self.region.low[: len(theta)] + self.base_width / 2
        normals = _unit(theta - centre)
        points = centre + (1 - INSET) * self.base_width / 2 * normals
        return NearestPoints(points[..., None], normals[..., None], points[..., None])

    def half_spaces(
        self, theta: Array, checked: Array, radius: float
    ) -> tuple[Array, Array, Array]:
        """Linear constraints, normal · move ≤ gap, that keep points (p, m) in Θ.

        They cover the boundary within `radius` of the points with the indices
        `checked`, and the point that comes nearest to each face of the box.

        Returns
        -------
        index : (k,) array
            The point that each constraint acts on.
        normal : (k, p) array
        gap : (k,) array
        """
        region = self.region
        p = len(theta)
        d = region.meshed
        above = (region.high - theta) / region.width
        below = (theta - region.low) / region.width
        gaps = np.vstack([above[d:], below[d:]])
        chosen = np.zeros(gaps.shape, bool)
        chosen[:, checked] = True
        chosen[np.arange(len(gaps)), gaps.argmin(axis=1)] = True
        face, index = (chosen & (gaps < radius)).nonzero()
        normal = np.vstack([np.eye(p)[d:], -np.eye(p)[d:]])[face]
        gap = gaps[face, index]
        if d:
            nearest = self.nearest(theta[:d, checked], MAX_FACETS)
            width = self.base_width[..., None]
            offsets = (nearest.points - theta[:d, checked, None]) / width
            normals = _unit(nearest.normals * width)
            gaps = (normals * offsets).sum(axis=0)
            # A facet that has its outer side to the point does not constrain it.
            near = (np.linalg.norm(offsets, axis=0) < radius) & (gaps > -2 * INSET)
            index = np.append(index, checked[near.nonzero()[0]])
            normal = np.vstack(
                [normal, np.pad(normals[:, near].T, [(0, 0), (0, p - d)])]
            )
            gap = np.append(gap, gaps[near])
        return index, normal, np.maximum(gap, 0)

    @cached_property
    def _facets(self) -> Facets:
        assert self.region.facets is not None
        mesh = self.region.facets.mesh
        while mesh.curved.any() and mesh.topology.outer.sum() < CURVED_FACETS:
            mesh = refine(mesh, mesh.topology.outer.nonzero()[1])
        return Facets(mesh)

    @cached_property
    def _corners(self) -> Array:
        """The vertices of the facets (facet, vertex, axis), in widths of Θ."""
        vertices = self._facets.mesh.vertices / self.base_width
        return vertices[:, self._facets.vertices].T

    @cached_property
    def _centres(self) -> KDTree:
        return KDTree(self._corners.mean(axis=1))

    def _on_facets(self, theta: Array, count: int) -> NearestPoints:
        facets = self._facets
        mesh = facets.mesh
        d, m = theta.shape
        scaled = (theta / self.base_width).T
        examined = min(CANDIDATES * count, len(self._corners))
        candidates = self._centres.query(scaled, examined)[1]
        offsets = self._corners[candidates] - scaled[:, None, None]
        weights, distances = _nearest_to_origin(offsets)
        best = np.arange(m)[:, None], distances.argsort(axis=1)[:, :count]
        chosen = candidates[best].ravel()
        weights = weights[best].reshape(-1, d).T

        # The same barycentric coordinates give a point on the true, curved facet.
        cells = facets.cells.corners[..., chosen]
        flat = (mesh.points[:, facets.vertices[:, chosen]] * weights).sum(axis=1)
        flat += INSET * (cells.mean(axis=1) - flat)
        roots = facets.roots[chosen]
        normals = facets.outward[:, chosen]
        if mesh.warp is not None:
            inverse = invert(mesh.warp.forward(flat, roots)[1])[0]
            normals = np.einsum("abm,am->bm", inverse, normals)
        vertices = facets.vertices[weights.argmax(axis=0), chosen]
        return NearestPoints(
            points=mesh.place(flat, roots).reshape(d, m, -1),
            normals=(normals / mesh.scale[:, None]).reshape(d, m, -1),
            vertices=mesh.vertices[:, vertices].reshape(d, m, -1),
        )


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=0) + TINY)


def _nearest_to_origin(simplices: Array) -> tuple[Array, Array]:
    """The point nearest to 0 on each simplex (m, k, vertex, axis).

    Returns its barycentric coordinates (m, k, vertex) and its distance (m, k). It is
    the foot of the perpendicular on one of the faces, so all faces are tried.
    """
    d = simplices.shape[2]
    best = np.zeros(simplices.shape[:3])
    least = np.full(simplices.shape[:2], np.inf)
    for size in range(1, d + 1):
        for first, *others in combinations(range(d), size):
            origin = simplices[:, :, [first]]
            sides = simplices[:, :, others] - origin
            gram = sides @ sides.swapaxes(2, 3)
            along = np.linalg.solve(gram, -sides @ origin.swapaxes(2, 3))[..., 0]
            weights = np.zeros_like(best)
            weights[..., others] = along
            weights[..., first] = 1 - along.sum(axis=2)
            foot = np.einsum("mkv,mkva->mka", weights, simplices)
            distance = np.linalg.norm(foot, axis=2)
            nearer = (distance < least) & (weights >= 0).all(axis=2)
            best[nearer] = weights[nearer]
            least[nearer] = distance[nearer]
    return best, least
