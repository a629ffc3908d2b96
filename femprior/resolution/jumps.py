"""Jumps: changes that keep their height as a window closes around them."""

import numpy as np

from femprior.arrays import Array, finite_or_zero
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

    steps = _windows(edges.mesh) / edges.widths
    sides = (fractions + np.vstack([-steps, steps])).clip(0, 1)
    is_jump = _is_jump(edges.read(subject, sides), edges.mesh, least)
    return edges.at(fractions[None])[:, 0, is_jump]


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
    cells = Simplices.cells_of(mesh, topology.f2t[:, shared].ravel())
    starts = np.tile(points, 2)
    inward = cells.corners.mean(axis=1) - starts
    steps = np.minimum(_windows(mesh) / np.abs(inward).max(axis=0), 1)
    theta = cells.placed(starts[:, None] + inward[:, None] * steps)
    values = np.hstack(np.dsplit(cells.read_at(subject, theta), 2))
    roots = cells.roots[: points.shape[1]]
    return mesh.place(points, roots)[:, _is_jump(values, mesh, least)]


def _windows(mesh: Mesh) -> Array:
    """The distances (3, 1), wider where rounding would blur them."""
    return WINDOWS[:, None] * max(1, 4 * mesh.rounding / WINDOWS[0])


@np.errstate(all="ignore")
def _is_jump(values: Array, mesh: Mesh, least: Array | float) -> Array:
    """Whether values (e, 6, m) before and after the windows keep their difference."""
    near, middle, far = np.subtract(*np.hsplit(values, 2)).swapaxes(0, 1)
    # Richardson extrapolation takes off what is due to a slope.
    inner = np.abs(WIDENING * near - middle) / (WIDENING - 1)
    outer = np.abs(WIDENING * middle - far) / (WIDENING - 1)
    # On a steep slope, the rounding of θ and a kink off centre make steps of their own.
    # At a peak, the slopes of the two sides cancel in `near`.
    sides = np.abs(values[:, 1::3] - values[:, ::3]).sum(axis=1) / (WIDENING - 1)
    rise = np.fmax(np.abs(near), finite_or_zero(sides))
    least = least + np.clip(mesh.rounding / WINDOWS[0], 0.01, 0.25) * rise
    clear = np.minimum(inner, np.abs(near)) > least
    return np.asarray((clear & (inner > KEPT_HEIGHT * outer)).any(axis=0))
