"""Corners and edges of the boundary at which solutions are singular, and layers of cells around them."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, opposite_vertices
from femprior.domains.refine import Edges, local_edges
from femprior.domains.topology import distinct_columns

# Of each layer's thickness to that of the one around it. Deep layers hold little, so they can be steeper.
RATIOS = {
    1: np.empty(0),
    2: np.maximum(0.3 * 0.85 ** np.arange(12), 0.12),
    3: np.maximum(0.18 * 0.65 ** np.arange(9), 0.1),
}
STRONG = 0.9  # corners of a smaller exponent are singular whatever the solution looks like so far
REGULAR = 0.04  # an exponent this close to a whole number gives too weak a singularity to matter
LARGEST_EXPONENT = (
    2.0  # that of a right angle; sharper corners hold too little of the solution
)
# Larger exponents get no layers: in 3-D, plain refinement along many obtuse edges costs less.
LAYERED = {1: 0.0, 2: LARGEST_EXPONENT, 3: STRONG}


@dataclass(frozen=True)
class Corners:
    """Near a corner (2-D) or an edge (3-D) of interior angle ω, a solution grows like r^(π/ω).

    `exponents` holds π/ω for each vertex, infinite where nothing is singular. `hinges` (p − 1, m) lists
    the vertices of the corners or edges that may get layers.
    """

    exponents: Array
    hinges: Array

    def touching(self, mesh: Mesh) -> Array:
        """The least exponent at a vertex of each cell, of this mesh or a refinement of it."""
        return (
            np.append(self.exponents, np.inf).take(mesh.cells, mode="clip").min(axis=0)
        )


def find_corners(mesh: Mesh, tensor: Array) -> Corners:
    """The singular corners for the operator −Σ T_ab ∂_a ∂_b, in whose metric angles are measured."""
    p, exponents = mesh.dimension, np.full(mesh.points.shape[1], np.inf)
    if p == 1:
        return Corners(exponents, np.empty((0, 0), int))
    topology, outer = mesh.topology, np.zeros(len(exponents), bool)
    outer[topology.facets[:, topology.boundary_facets()]] = True
    # A hinge is what is left of a cell without one pair of vertices; its angle lies between their facets.
    pairs = local_edges(p)
    rest = np.array(
        [[vertex for vertex in range(p + 1) if vertex not in pair] for pair in pairs]
    )
    pair, cells = outer[mesh.cells][rest].all(axis=1).nonzero()
    middles = np.eye(p, p + 1, 1)[:, rest].mean(axis=2)
    inverse = mesh.chart(middles[:, None, pair], cells)[1][:, :, 0]
    normals = np.concatenate([-inverse.sum(axis=0, keepdims=True), inverse])
    first, second = (normals[ends, :, np.arange(len(cells))] for ends in pairs[pair].T)
    aa, ab, bb = (
        ((a @ tensor) * b).sum(axis=1)
        for a, b in [(first, first), (first, second), (second, second)]
    )
    angles = np.arccos((-ab / np.sqrt(aa * bb)).clip(-1, 1))
    hinges, index = distinct_columns(mesh.cells[rest[pair].T, cells])
    power = np.pi / np.maximum(np.bincount(index, angles), 1e-9)
    # A full turn is either a hinge inside the domain or the tip of a slit.
    facet_without = np.argsort(opposite_vertices(mesh))
    on_boundary = (
        np.bincount(
            index, topology.outer[facet_without[pairs[pair].T], cells].any(axis=0)
        )
        > 0
    )
    singular = (
        on_boundary
        & (power < LARGEST_EXPONENT)
        & (np.abs(power - power.round()) > REGULAR)
    )
    for vertices in hinges[:, singular]:
        np.minimum.at(exponents, vertices, power[singular])
    return Corners(exponents, hinges[:, singular & (power < LAYERED[p])])


def deepened(layers: Array, excess: Array, exponents: Array, dimension: int) -> Array:
    """The layers that make each error `excess` times smaller. It goes like the innermost width to the 2λ."""
    depths = np.append(0, -np.log(RATIOS[dimension]).cumsum())
    return depths[:-1].searchsorted(
        depths[layers] + np.log(excess.clip(1)) / (2 * exponents)
    )


def graded(mesh: Mesh, corners: Corners, layers: Array) -> tuple[Mesh, Array]:
    """The mesh with so many layers at each singular vertex, and the parent of each cell."""
    singular, parents = (
        corners.exponents < LAYERED[mesh.dimension],
        np.arange(mesh.size),
    )
    edges, layers = Edges(mesh), layers * singular
    # An edge between two singular vertices can be graded from neither end until it is halved.
    chords = singular[edges.ends].all(axis=0) & (layers[edges.ends] > 0).any(axis=0)
    if len(corners.hinges) == 2:
        key = np.array([len(singular), 1])
        chords &= ~np.isin(key @ edges.ends, key @ corners.hinges)
    if chords.any():
        mesh, parents = edges.cut(np.flatnonzero(chords))
    for layer, ratio in enumerate(RATIOS[mesh.dimension][: layers.max()]):
        edges = edges if edges.mesh is mesh else Edges(mesh)
        new = 0, mesh.points.shape[1] - len(layers)
        first, second = np.pad(singular, new)[edges.ends]
        mesh, last = edges.grade(np.pad(layers > layer, new), ratio, ~(first & second))
        parents = parents[last]
    return mesh, parents
