"""Jumps: changes that keep their height as a window closes around them."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.resolution.subject import Simplices, Subject

# A function is read on both sides of a point at these distances, in flat units. An edge
# that is narrower than the first counts as a jump.
WIDENING = 16.0
WINDOWS = 2e-9 * WIDENING ** np.arange(3)
# From one window to the next, by a jump; even the cusp |x|^0.1 keeps only 0.76.
KEPT_HEIGHT = 0.8


def edge_jumps(
    subject: Subject, edges: Simplices, fractions: Array, least: Array
) -> Array:
    """Those points θ (p, m), one on each edge, with a jump above `least` (e, 1)."""
    # A step at the end of an edge lies on a facet, or on the boundary.
    inner = np.minimum(fractions, 1 - fractions) * edges.widths > WINDOWS[0]
    edges = edges[inner]
    fractions = fractions[inner]
    if not len(edges):
        return np.empty((edges.mesh.dimension, 0))

    def change(distance: float) -> Array:
        sides = fractions + np.array([[-distance], [distance]]) / edges.widths
        return np.diff(edges.read(subject, sides.clip(0, 1)), axis=1)[:, 0]

    return edges.at(fractions[None])[:, 0, _is_jump(change, edges.mesh, least)]


def facet_jumps(subject: Subject, mesh: Mesh, least: Array | float) -> Array:
    """Points θ (p, m) with a jump above `least` (e, 1) from one cell to the next."""
    p = mesh.dimension
    if len(mesh.cells) <= p:
        return np.empty((p, 0))
    topology = mesh.cut_open().topology
    shared = topology.f2t[1] >= 0
    if not shared.any():
        return np.empty((p, 0))
    # Any point of a facet will do that is unlikely to be special.
    shares = np.sqrt(np.arange(2, p + 2))
    points = shares @ mesh.points[:, topology.facets[:, shared]] / shares.sum()
    first, second = (Simplices.cells_of(mesh, side) for side in topology.f2t[:, shared])

    def beside(cells: Simplices, distance: float) -> Array:
        inward = cells.corners.mean(axis=1) - points
        flat = points + inward * np.minimum(distance / np.abs(inward).max(axis=0), 1)
        return subject(mesh.place(flat, cells.roots), cells.roots)

    def change(distance: float) -> Array:
        return beside(second, distance) - beside(first, distance)

    return mesh.place(points, first.roots)[:, _is_jump(change, mesh, least)]


@np.errstate(all="ignore")
def _is_jump(
    change: Callable[[float], Array], mesh: Mesh, least: Array | float
) -> Array:
    """Whether changes (e, m) across a window keep their height as it closes."""
    near, middle, far = map(change, WINDOWS * max(1, 4 * mesh.rounding / WINDOWS[0]))
    # Richardson extrapolation takes off what is due to a slope.
    inner = np.abs(WIDENING * near - middle) / (WIDENING - 1)
    outer = np.abs(WIDENING * middle - far) / (WIDENING - 1)
    # On a steep slope, the rounding of θ and a kink off centre make steps of their own.
    least = least + np.clip(mesh.rounding / WINDOWS[0], 0.01, 0.25) * np.abs(near)
    clear = np.minimum(inner, np.abs(near)) > least
    return np.asarray((clear & (inner > KEPT_HEIGHT * outer)).any(axis=0))
