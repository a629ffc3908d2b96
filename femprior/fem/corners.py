"""Corner and edge singularities, and geometrically graded layers of cells around them.

Near a corner (2-D) or an edge (3-D) of interior angle ω, a solution grows like r^λ with
the exponent λ = π/ω. Geometric grading restores exponential convergence in the order.

References
----------
Guo and Babuška, "The h-p version of the finite element method".
"""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, on_boundary, opposite_vertices
from femprior.domains.refine import Edges, local_edges
from femprior.domains.topology import distinct_columns

# By dimension: each layer's thickness over that of the one around it. The deep layers
# hold little of the solution, so they can be graded more steeply.
GRADING = {
    1: np.empty(0),
    2: np.maximum(0.3 * 0.85 ** np.arange(12), 0.12),
    3: np.maximum(0.18 * 0.65 ** np.arange(9), 0.1),
}
# Below this exponent a corner is singular, whatever the solution looks like so far.
STRONG_EXPONENT = 0.9
# An exponent this close to a whole number gives too weak a singularity to matter.
NEAR_INTEGER = 0.04
# The exponent of a right angle. Sharper corners hold too little of the solution.
LARGEST_EXPONENT = 2.0
# By dimension: larger exponents get no layers. Along the many obtuse edges of a solid,
# plain refinement costs less.
GRADED_EXPONENT = {1: 0.0, 2: LARGEST_EXPONENT, 3: STRONG_EXPONENT}


@dataclass(frozen=True)
class Corners:
    """The singular corners (2-D) or edges (3-D) of a mesh, both called ridges.

    Attributes
    ----------
    exponents : (vertices,) array
        The least λ at each vertex; infinite where nothing is singular.
    ridges : (p − 1, m) array
        The vertices of the ridges that may get layers.
    """

    exponents: Array
    ridges: Array

    def touching(self, mesh: Mesh) -> Array:
        """The least exponent at each cell's vertices, on this mesh or a refinement."""
        # Vertices that refinement has added are clipped to the appended entry.
        padded = np.append(self.exponents, np.inf)
        return padded.take(mesh.cells, mode="clip").min(axis=0)


def find_corners(mesh: Mesh, tensor: Array) -> Corners:
    """The singular ridges for −Σ T_ab ∂_a ∂_b, in whose metric angles are measured."""
    p = mesh.dimension
    exponents = np.full(mesh.points.shape[1], np.inf)
    if p == 1:
        return Corners(exponents, np.empty((0, 0), int))

    # A ridge is a cell without one pair of vertices. The facets opposite these two
    # meet in it. Only ridges whose vertices are all on the boundary can be singular.
    pairs = local_edges(p)
    local = np.array([[v for v in range(p + 1) if v not in pair] for pair in pairs])
    which, cells = on_boundary(mesh)[mesh.cells][local].all(axis=1).nonzero()
    midpoints = np.eye(p, p + 1, 1)[:, local].mean(axis=2)
    inverse = mesh.chart(midpoints[:, None, which], cells)[1][:, :, 0]
    normals = np.concatenate([-inverse.sum(axis=0, keepdims=True), inverse])
    a, b = (normals[vertex, :, np.arange(len(cells))] for vertex in pairs[which].T)

    def dot(u: Array, v: Array) -> Array:
        return ((u @ tensor) * v).sum(axis=1)

    cosines = -dot(a, b) / np.sqrt(dot(a, a) * dot(b, b))
    ridges, index = distinct_columns(mesh.cells[local[which].T, cells])
    angles = np.bincount(index, np.arccos(cosines.clip(-1, 1)))
    powers = np.pi / np.maximum(angles, 1e-9)

    # A full turn is either an interior ridge, or the tip of a slit. Only the second
    # lies in a facet of the boundary.
    facet_opposite = np.argsort(opposite_vertices(mesh))
    in_facet = mesh.topology.outer[facet_opposite[pairs[which].T], cells].any(axis=0)
    singular = np.bincount(index, in_facet) > 0
    singular &= powers < LARGEST_EXPONENT
    singular &= np.abs(powers - powers.round()) > NEAR_INTEGER
    for vertices in ridges[:, singular]:
        np.minimum.at(exponents, vertices, powers[singular])
    return Corners(exponents, ridges[:, singular & (powers < GRADED_EXPONENT[p])])


def deepened(layers: Array, excess: Array, exponents: Array, dimension: int) -> Array:
    """The numbers of layers that make each error `excess` times smaller.

    The error goes like h^(2λ), for the innermost width h.
    """
    depths = np.append(0, -np.log(GRADING[dimension]).cumsum())
    wanted = depths[layers] + np.log(excess.clip(1)) / (2 * exponents)
    return depths[:-1].searchsorted(wanted)


def graded(mesh: Mesh, corners: Corners, layers: Array) -> tuple[Mesh, Array]:
    """The mesh with so many layers at each singular vertex, and each cell's parent."""
    singular = corners.exponents < GRADED_EXPONENT[mesh.dimension]
    layers = layers * singular
    parents = np.arange(mesh.size)
    edges = Edges(mesh)
    # An edge between two singular vertices must be halved before it can be graded
    # toward either end, unless it is itself a singular ridge.
    chords = singular[edges.ends].all(axis=0) & (layers[edges.ends] > 0).any(axis=0)
    if mesh.dimension == 3:
        key = np.array([len(singular), 1])
        chords &= ~np.isin(key @ edges.ends, key @ corners.ridges)
    if chords.any():
        mesh, parents = edges.cut(np.flatnonzero(chords))
    for layer, ratio in enumerate(GRADING[mesh.dimension][: layers.max()]):
        if edges.mesh is not mesh:
            edges = Edges(mesh)
        added = 0, mesh.points.shape[1] - len(layers)
        along_ridge = np.logical_and(*np.pad(singular, added)[edges.ends])
        mesh, last = edges.grade(np.pad(layers > layer, added), ratio, ~along_ridge)
        parents = parents[last]
    return mesh, parents
