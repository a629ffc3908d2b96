"""Fitting a mesh to the jumps and kinks of a function."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges

Scalar = Callable[[Array, Array], Array]  # (theta (p, m), roots (m,)) -> (m,)

STEPS = 32  # samples along a window; the next window is the 4 steps around the largest second difference
ZOOMS = 17  # eight-fold each: down to rounding
TRIALS = 7  # zooms during which a kink still stands well above rounding
SMOOTH_DECAY = 1 / 32  # per zoom, a second difference keeps 1/64 if smooth and at least 1/16 at a kink
NOISE = 1e-12  # a relative second difference that rounding can explain
INSET = 1e-10  # edges are searched this far inside a cell, in case a jump runs along them
NEAR_END = 1e-7  # a break this near to the end of an edge is at its vertex


def fit_breaks(mesh: Mesh, f: Scalar, cells: Array) -> Mesh:
    """The mesh with a vertex wherever a jump or kink of f crosses an edge of these cells (indices).

    That fits a straight break exactly, and a curved one by its chords. With no break, it is the same mesh.
    """
    edges = Edges(mesh)
    chosen, first = np.unique(edges.of_cell[:, cells], return_index=True)
    owners = cells[first % len(cells)]
    start, stop = mesh.points[:, edges.ends[0, chosen]], mesh.points[:, edges.ends[1, chosen]]
    along = stop - start
    inward = INSET * (mesh.corners(owners).mean(axis=2) - (start + stop) / 2)
    found, fractions = _zoom(mesh, f, start + inward, along, mesh.roots[owners])
    inner = np.minimum(fractions, 1 - fractions) > NEAR_END
    inner &= np.minimum(fractions, 1 - fractions) * edges.lengths[chosen[found]] > NOISE
    return edges.cut(chosen[found[inner]], fractions[inner])[0] if inner.any() else mesh


def _zoom(mesh: Mesh, f: Scalar, start: Array, along: Array, roots: Array) -> tuple[Array, Array]:
    """Which of the flat segments (p, m) hold a break, and at what fraction of their length."""
    alive = np.arange(len(roots))
    low, width, before = np.full(len(alive), INSET), 1 - 2 * INSET, np.zeros(len(alive))
    for zoom in range(ZOOMS):
        if not alive.size:
            break
        flat = start[:, alive, None] + along[:, alive, None] * (
            low[:, None] + np.linspace(0, width, STEPS + 1)
        )
        within = np.repeat(roots[alive], STEPS + 1)
        values = f(mesh.place(flat.reshape(len(flat), -1), within), within).reshape(len(alive), -1)
        bend = np.abs(np.diff(values, 2))
        low = low + width / STEPS * np.clip(bend.argmax(axis=1) - 1, 0, STEPS - 4)
        width *= 4 / STEPS
        if zoom < TRIALS:
            most = bend.max(axis=1)
            rough = most > np.maximum(SMOOTH_DECAY * before, NOISE * np.abs(values).max(axis=1))
            alive, low, before = alive[rough], low[rough], most[rough]
    return alive, low + width / 2
