"""The largest value of a function on each cell of a mesh."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.cell_points import CellPoints
from femprior.numerics.pattern_search import maximise_on_simplex

# Searches start from the best grid point in each of the best cells, and from the best
# grid points of the whole mesh.
BEST_CELLS = 4096
BEST_POINTS = 64
# By dimension: how closely a smooth maximum is located, in reference coordinates.
# The error in its value is about the square of this.
PRECISION = {1: 1e-8, 2: 1e-4, 3: 4e-3}
# A cell has a sharp maximum if its values on the grid differ by more than this factor.
SHARP = 4


def cell_maxima(
    f: Callable[[CellPoints], Array],
    grid: CellPoints,
    tol: float,
    sharp_only: bool = False,
) -> tuple[Array, Array]:
    """The largest value of f in each cell, by pattern search from the best of a grid.

    Parameters
    ----------
    f : callable
        Gives values (q, c) that are not negative.
    grid : CellPoints
        Points in all cells.
    tol : float
        The share by which the largest of all may fall short.
    sharp_only : bool
        Whether to search only the cells that have a sharp maximum.

    Returns
    -------
    maxima : (cells,) array
    places : (p, 1, cells) array
        Their reference coordinates.
    """
    p = grid.mesh.dimension
    values = f(grid)
    q, count = values.shape
    points = grid.per_cell.reshape(p, -1)
    best = values.argmax(axis=0) * count + np.arange(count)
    maxima = values.ravel()[best]
    places = points[:, best]

    best_cells = np.argsort(-maxima, kind="stable")[:BEST_CELLS]
    if sharp_only:
        sharp = maxima[best_cells] > SHARP * values.min(axis=0)[best_cells]
        starts = best[best_cells[sharp]]
    else:
        best_points = np.argsort(-values.ravel(), kind="stable")[:BEST_POINTS]
        starts = np.union1d(best[best_cells], best_points)
    if starts.size:
        cells = starts % count
        width = 2 * q ** (-1 / p)
        found, ends = pattern_search(f, grid.mesh, cells, points[:, starts], width, tol)
        np.maximum.at(maxima, cells, found)
        highest = found >= maxima[cells]
        places[:, cells[highest]] = ends[:, highest]
    return maxima, places[:, None]


def pattern_search(
    f: Callable[[CellPoints], Array],
    mesh: Mesh,
    cells: Array,
    starts: Array,
    width: float,
    tol: float,
) -> tuple[Array, Array]:
    """Local maxima (m,) of f ≥ 0 and their places (p, m), from a start in each cell."""

    def in_cells(which: Array, reference: Array) -> Array:
        return f(CellPoints(mesh, cells[which], reference))

    return maximise_on_simplex(in_cells, starts, width, PRECISION[mesh.dimension], tol)
