"""Where a density lies: its separate peaks, and the window that shows the highest."""

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior, interior_psi
from femprior.domains.meshed import components
from femprior.fem.function import Function
from femprior.plotting.geometry import around

# Below this fraction of its peak a density cannot be told from 0 by eye.
VISIBLE = 1e-3
# Even beside a tall spike, a zoom shows this much of the mass.
SHOWN_MASS = 0.99
# A separate peak counts from this fraction of the highest, and a prior gets a zoom if
# it spans less than this fraction of some parameter's range.
NOTABLE = 0.1
MOST_PEAKS = 50
# Past this ratio of its sides a window is stretched to fill its panel, and no longer
# drawn to scale.
MAX_ASPECT = 4


def other_peaks(prior: MeshPrior) -> Array:
    """The notable peaks (p, m) that a valley parts from the mode."""
    psi = interior_psi(prior)
    cells, parts, _ = _visible_parts(psi)
    tops = cells[np.sort(np.unique(parts, return_index=True)[1])[:MOST_PEAKS]]
    heights = (psi.values[tops] ** 2).max(axis=1)
    notable = tops[heights >= NOTABLE * heights[0], None]
    peaks = np.array(
        [
            Function(psi.mesh.part(top), psi.order, psi.values[top]).peak()
            for top in notable
        ]
    )
    distances = np.linalg.norm((peaks - prior.peak) / psi.mesh.scale, axis=1)
    return np.delete(peaks, distances.argmin(), axis=0).T


def windows(prior: MeshPrior | Curve, box: Array) -> list[Array]:
    """The box (2, p) and, if the density fills little of it, a window on its peak."""
    if prior.boundary_mass >= SHOWN_MASS:
        return [box]
    psi = interior_psi(prior)
    cells, parts, floor = _visible_parts(psi)
    peak = psi.peak()
    nodes = around(psi.mesh, psi.mesh.at(psi.element.nodes, cells), peak)
    shown = np.abs(psi.values[cells]) >= floor
    # With mass on the boundary the highest part may be a mere spike, so all are shown.
    if prior.layer is None:
        distances = np.linalg.norm((nodes.T - peak) / psi.mesh.scale, axis=2)
        shown[parts != parts[distances.min(axis=0).argmin()]] = False
    return with_zoom(box, nodes[:, shown])


def with_zoom(box: Array, points: Array) -> list[Array]:
    """The box (2, p) and, if points (p, m) fill little of it, a window around them."""
    width = np.ptp(points, axis=1)
    middle = points.min(axis=1) + width / 2
    if not width.all() or (width > NOTABLE * np.ptp(box, axis=0)).all():
        return [box]
    if width.max() <= MAX_ASPECT * width.min():
        width = width.max()
    # Only points on a circle lie beyond the box, and then the window follows them.
    low = np.minimum(box[0], points.min(axis=1))
    high = np.maximum(box[1], points.max(axis=1))
    return [box, np.clip(middle + np.outer([-0.7, 0.7], width), low, high)]


def _visible_parts(psi: Function) -> tuple[Array, Array, float]:
    """The cells that are visible or hold the mass, the highest first.

    With them come the labels of their connected parts, and the least |ψ| that counts.
    """
    mesh = psi.mesh
    heights = np.abs(psi.values).max(axis=1)
    cells = np.argsort(-heights, kind="stable")
    mass = ((psi.values**2).mean(axis=1) * mesh.flat_volumes())[cells].cumsum()
    last_needed = cells[mass.searchsorted(SHOWN_MASS * mass[-1])]
    floor = min(np.sqrt(VISIBLE) * heights.max(), heights[last_needed])
    cells = cells[heights[cells] >= floor]
    corners = mesh.joined_cells[:, cells]
    firsts = np.tile(corners[0], len(corners))
    labels = components(mesh.points.shape[1], corners.ravel(), firsts)
    return cells, labels[corners[0]], floor
