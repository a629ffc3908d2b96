"""The nearest points on the boundary of a mesh."""

from itertools import combinations

import numpy as np
import scipy  # loads its subpackages on first use

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, barycentric
from femprior.domains.refine import refine

# A curved boundary is cut into so many facets, which are then taken to be flat.
CURVED_FACETS = 500
CANDIDATES = 24  # so many facets with the nearest centres are examined


class NearestFacets:
    """A search among the boundary facets of a mesh. Distances are in widths of it."""

    def __init__(self, mesh: Mesh) -> None:
        while mesh.curved.any() and mesh.topology.outer.sum() < CURVED_FACETS:
            mesh = refine(mesh, mesh.topology.outer.nonzero()[1])
        self.mesh = mesh
        sides, self.cells = mesh.topology.outer.nonzero()
        # Each facet's vertices (p, facets), by their local numbers in its cell.
        self.local = np.array(mesh.topology.refdom.facets)[sides].T
        vertices = mesh.cells[self.local, self.cells]
        self.width = np.ptp(mesh.vertices, axis=1)
        self.corners = mesh.vertices[:, vertices].T / self.width
        self.centres = scipy.spatial.KDTree(self.corners.mean(axis=1))

    def __call__(self, theta: Array, margin: float) -> tuple[Array, Array]:
        """See `Domain.nearest_boundary`."""
        p, m = theta.shape
        scaled = theta.T / self.width
        ranks = range(1, 1 + min(CANDIDATES, len(self.cells)))
        candidates = self.centres.query(scaled, ranks)[1]
        offsets = self.corners[candidates] - scaled[:, None, None]
        weights, distances = _nearest_to_origin(offsets)
        best = np.arange(m), distances.argmin(axis=1)
        facets = candidates[best]

        # The same barycentric coordinates give a point on the true, curved facet.
        local = np.eye(p + 1)[self.local[:, facets]]
        in_cell = np.einsum("fv,vfw->wf", weights[best], local)
        in_cell += margin * (1 / (p + 1) - in_cell)
        points, inverse, _ = self.mesh.chart(in_cell[1:, None], self.cells[facets])
        # The coordinates of the facet's own vertices grow outward.
        gradients = barycentric(inverse[:, :, 0])
        gradients[0] -= 1
        normals = np.einsum("vfw,waf->af", local, gradients)
        return points[:, 0], normals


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
            along = np.linalg.solve(sides @ sides.mT, -sides @ origin.mT)[..., 0]
            weights = np.zeros_like(best)
            weights[..., others] = along
            weights[..., first] = 1 - along.sum(axis=2)
            foot = np.einsum("mkv,mkva->mka", weights, simplices)
            distance = np.linalg.norm(foot, axis=2)
            nearer = (distance < least) & (weights >= 0).all(axis=2)
            best[nearer] = weights[nearer]
            least[nearer] = distance[nearer]
    return best, least
