"""The meshes on which femprior and its peers race.

Each is a pair: points (vertices, p) and cells (cells, p + 1).
"""

from functools import cache
from itertools import permutations

import numpy as np

Grid = tuple[np.ndarray, np.ndarray]
JITTER = 0.15  # of the spacing, so that no solver can exploit a regular grid


def cube(dimension: int, side: int) -> Grid:
    """The Kuhn triangulation of (−1, 1)^p with so many cells along each axis."""
    shape = (side + 1,) * dimension
    points = np.indices(shape).reshape(dimension, -1).T * (2 / side) - 1
    lowest = np.arange(len(points)).reshape(shape)[(slice(side),) * dimension]
    strides = (side + 1) ** np.arange(dimension)[::-1]
    paths = np.array([np.cumsum([0, *steps]) for steps in permutations(strides)])
    return points, (lowest.reshape(-1, 1, 1) + paths).reshape(-1, dimension + 1)


def notched(dimension: int, side: int) -> Grid:
    """The cube less the orthant x > 0 > y, z: the L-shape, or the Fichera corner."""
    points, cells = cube(dimension, side)
    centres = points[cells].mean(axis=1)
    kept = cells[(centres[:, 0] < 0) | (centres[:, 1:] > 0).any(axis=1)]
    used, numbers = np.unique(kept, return_inverse=True)
    return points[used], numbers.reshape(kept.shape)


def boundary(cells: np.ndarray) -> np.ndarray:
    """The facets (facets, p) that belong to one cell only."""
    cells = np.sort(cells, axis=1)
    facets = np.concatenate(
        [np.delete(cells, corner, axis=1) for corner in range(cells.shape[1])]
    )
    keys = np.ravel_multi_index(facets.T, (cells.max() + 1,) * facets.shape[1])
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return facets[first[counts == 1]]


def jittered(grid: Grid, side: int) -> Grid:
    points, cells = grid
    moves = np.random.default_rng(0).uniform(-JITTER, JITTER, points.shape) * 2 / side
    moves[boundary(cells)] = 0
    return points + moves, cells


@cache
def given(name: str) -> Grid:
    """The mesh named after its shape and its number of quadratic unknowns."""
    shape, dimension, side = {
        "L200k": (notched, 2, 256),
        "L1M": (notched, 2, 576),
        "C100k": (cube, 3, 24),
    }[name]
    return jittered(shape(dimension, side), side)
