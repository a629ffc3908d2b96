"""Cutting each cell into equal small simplices, for pictures and exports.

See Freudenthal, "Simplizialzerlegungen von beschränkter Flachheit".
"""

from itertools import permutations

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.topology import distinct_columns


def divide(dimension: int, level: int) -> tuple[Array, Array]:
    """Freudenthal's division of a simplex into level^p parts.

    Returns the barycentric coordinates (p + 1, q) of the points, times `level`, and the
    vertices (p + 1, parts) of the parts.
    """
    # A cube splits into one simplex for each order in which a path takes the axes.
    corners = np.indices((level,) * dimension).reshape(dimension, 1, -1)
    steps = np.tri(dimension + 1, dimension, -1, dtype=int).T
    orders = permutations(range(dimension))
    paths = np.concatenate([corners + steps[list(axes), :, None] for axes in orders], 2)
    # The large simplex is the part of the grid whose coordinates descend.
    paths = paths[:, :, (np.diff(paths, axis=0) <= 0).all(axis=(0, 1))]
    points, index = distinct_columns(paths.reshape(dimension, -1))
    counts = -np.diff(points, axis=0, prepend=level, append=0)
    return counts, index.reshape(dimension + 1, -1)


def subdivide(mesh: Mesh, level: int) -> tuple[Array, Array, Array]:
    """One conforming mesh of the lattices of all cells.

    Returns the reference points (p, q); the place of each new vertex in the flattened
    (cells, q) array of all cells' points; and the new cells (p + 1, parts).
    """
    counts, parts = divide(mesh.dimension, level)
    # Neighbours know a shared point by the same vertices with the same weights.
    keys = mesh.cells[:, :, None].astype(np.int64) * level + counts[:, None]
    keys *= (counts > 0)[:, None]
    distinct, vertex = distinct_columns(np.sort(keys.reshape(len(keys), -1), axis=0))
    source = np.empty(distinct.shape[1], int)
    source[vertex] = np.arange(len(vertex))
    cells = vertex.reshape(mesh.size, -1)[:, parts].transpose(1, 0, 2)
    return counts[1:] / level, source, cells.reshape(len(parts), -1)
