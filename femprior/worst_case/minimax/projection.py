"""Projection onto Θ, which keeps the points of a search inside it."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.domains.meshed import outer_facets
from femprior.domains.sphere import Ball

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# A point is projected onto this many boundary facets, those with the nearest centres.
NEAREST_FACETS = 12


class Projection:
    """The map from any point to a near one of Θ, less a margin at its boundary.

    The margin is a share of Θ's width.
    """

    def __init__(self, domain: Domain, margin: float = 0.0) -> None:
        self.base = domain.factors[0]
        self.margin = margin
        low, high = domain.bounds[..., None]
        self.width = high - low
        self.low = low + margin * self.width
        self.high = high - margin * self.width

    def __call__(self, theta: Array) -> Array:
        if self.base is None:
            return theta.clip(self.low, self.high)
        d = self.base.dimension
        own = self._onto_ball if isinstance(self.base, Ball) else self._onto_mesh
        return np.vstack([own(theta[:d]), theta[d:].clip(self.low[d:], self.high[d:])])

    def _onto_ball(self, theta: Array) -> Array:
        assert isinstance(self.base, Ball)
        centre = self.base.center[:, None]
        radius = self.base.radius * (1 - 2 * self.margin)
        distance = np.linalg.norm(theta - centre, axis=0)
        moved = centre + (theta - centre) * (radius / distance.clip(radius))
        return np.where(distance > radius, moved, theta)

    def _onto_mesh(self, theta: Array) -> Array:
        assert self.base is not None
        outside = np.flatnonzero(~self.base.contains(theta))
        if not outside.size:
            return theta
        mesh = self.base.mesh
        corners, roots, tree = self._facets
        flat = (theta[:, outside].T - mesh.origin) / mesh.scale
        nearest = tree.query(flat, range(1, min(NEAREST_FACETS, len(roots)) + 1))[1]

        # Barycentric coordinates of the foot on each facet, clipped to stay on it.
        facets = corners[nearest, 1:]
        edges = facets[:, :, 1:] - facets[:, :, :1]
        offsets = flat[:, None] - facets[:, :, 0]
        rest = np.linalg.solve(edges @ edges.mT, edges @ offsets[..., None])[..., 0]
        weights = np.concatenate([1 - rest.sum(axis=2, keepdims=True), rest], 2).clip(0)
        weights /= weights.sum(axis=2, keepdims=True)
        feet = np.einsum("mfv,mfvd->mfd", weights, facets)

        best = np.linalg.norm(feet - flat[:, None], axis=2).argmin(axis=1)
        feet = feet[np.arange(len(best)), best]
        chosen = nearest[np.arange(len(best)), best]
        feet += self.margin * (corners[chosen].mean(axis=1) - feet)
        moved = theta.copy()
        moved[:, outside] = mesh.place(feet.T, roots[chosen])
        return moved

    @cached_property
    def _facets(self) -> tuple[Array, Array, "KDTree"]:
        """The corners (facets, d + 1, d) of the boundary's cells, the inner one first.

        Also the root cell of each, and a tree of the facets' centres.
        """
        from scipy.spatial import KDTree  # scipy.spatial is slow to import

        assert self.base is not None
        mesh = self.base.mesh
        cells, vertices = outer_facets(mesh)
        corners = mesh.points[:, vertices].T
        return corners, mesh.roots[cells], KDTree(corners[:, 1:].mean(axis=1))
