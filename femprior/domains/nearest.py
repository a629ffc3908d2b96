"""The nearest points on the boundary of a mesh."""

import numpy as np
import scipy  # loads its subpackages on first use

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.domains.simplex import barycentric, inset, invert, spanning_edges

# A curved boundary is cut into so many facets, which are then taken to be flat.
CURVED_FACETS = 500
CANDIDATES = 12  # so many facets with the nearest centres are examined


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
        self.width = np.ptp(mesh.vertices, axis=1, keepdims=True)
        self.corners = (mesh.vertices / self.width)[:, vertices]
        self.centres = scipy.spatial.KDTree(self.corners.mean(axis=1).T)

    def __call__(self, theta: Array, margin: float) -> tuple[Array, Array]:
        """See `Domain.nearest_boundary`."""
        p, m = theta.shape
        scaled = theta / self.width
        ranks = range(1, 1 + min(CANDIDATES, len(self.cells)))
        candidates = self.centres.query(scaled.T, ranks)[1].T
        offsets = self.corners[..., candidates] - scaled[:, None, None]
        weights, distances = _nearest_to_origin(offsets)
        best = distances.argmin(axis=0), np.arange(m)
        facets = candidates[best]

        # The same barycentric coordinates give a point on the true, curved facet.
        local = np.eye(p + 1)[:, self.local[:, facets]]
        in_cell = (local * weights[:, *best]).sum(axis=1)
        reference = inset(in_cell[1:, None], margin)
        points, inverse, _ = self.mesh.chart(reference, self.cells[facets])
        # The sum of the coordinates of the facet's own vertices grows outward.
        on_facet = local.sum(axis=1)
        normals = np.einsum("sm,sam->am", on_facet[1:] - on_facet[0], inverse[:, :, 0])
        return points[:, 0], normals


def _nearest_to_origin(simplices: Array) -> tuple[Array, Array]:
    """The point nearest to 0 on each simplex (axes, vertices, ...).

    Returns its barycentric coordinates (vertices, ...) and its squared distance. It is
    the foot of the perpendicular on the simplex itself, or else lies on a facet of it.
    """
    count = simplices.shape[1]
    if count == 1:
        return np.ones(simplices.shape[1:]), (simplices[:, 0] ** 2).sum(axis=0)
    sides = spanning_edges(simplices)
    gram = np.einsum("ai...,aj...->ij...", sides, sides)
    loads = np.einsum("aj...,a...->j...", sides, simplices[:, 0])
    best = barycentric(-(invert(gram)[0] * loads).sum(axis=1))
    least = ((simplices * best).sum(axis=1) ** 2).sum(axis=0)
    least[(best < 0).any(axis=0)] = np.inf
    for vertex in range(count):
        weights, distances = _nearest_to_origin(np.delete(simplices, vertex, axis=1))
        best = np.where(distances < least, np.insert(weights, vertex, 0, axis=0), best)
        least = np.minimum(distances, least)
    return best, least
