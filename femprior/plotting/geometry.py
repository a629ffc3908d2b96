"""What pictures need from a mesh: outlines, slices, pixels, and where to zoom."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior, Profile, inner
from femprior.domains.lattice import divide
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import components
from femprior.errors import InputError
from femprior.fem.element import lattice
from femprior.fem.function import Function

# Below this fraction of its peak a density cannot be told from 0 by eye.
VISIBLE = 1e-3
# Even beside a tall spike, a zoom shows this much of the mass.
SHOWN_MASS = 0.99
# The density is unbounded next to mass on the boundary. Its scale then ends at this
# multiple of the highest density elsewhere.
CLIP_FACTOR = 1.5
# A separate peak is marked if it reaches this fraction of the highest.
NOTABLE_PEAK = 0.1
# A prior gets a zoom if it spans less than this fraction of some parameter's range.
ZOOM_BELOW = 0.1
# Past this ratio of its sides a window is stretched to fill its panel, and no longer
# drawn to scale.
MAX_ASPECT = 4.0
# A zoom shows this much of the prior's width again on each side.
MARGIN = 0.15
# The extent of more cells than this is that of their corners. Fewer are sampled inside.
FEW_CELLS = 3000
# About this many flat pieces make the boundary of a curved domain look smooth, by
# dimension.
BOUNDARY_PIECES = {2: 2_000, 3: 20_000}


def bounding_box(mesh: Mesh) -> Array:
    """The low and high corners (2, p) of the box around a mesh."""
    points = mesh.vertices
    if mesh.warp is not None and mesh.dimension > 1:
        points = boundary_pieces(mesh).reshape(mesh.dimension, -1)
    if not np.isfinite(points).all():
        raise InputError(
            "The result's mesh does not fit its curved boundary: its file is damaged. "
            "Save it again."
        )
    return np.array([points.min(axis=1), points.max(axis=1)])


def boundary_pieces(mesh: Mesh) -> Array:
    """The corners (p, pieces, p) of segments or triangles that follow the boundary."""
    p = mesh.dimension
    outer = mesh.topology.outer
    level = 1
    if mesh.warp is not None:
        level = int(np.ceil((BOUNDARY_PIECES[p] / outer.sum()) ** (1 / (p - 1))))
    counts, parts = divide(p - 1, level)
    vertices = np.eye(p, p + 1, 1)
    pieces = []
    for facet, cells in zip(mesh.topology.refdom.facets, outer, strict=True):
        if cells.any():
            points = mesh.at(vertices[:, facet] @ counts / level, np.flatnonzero(cells))
            pieces.append(points[:, :, parts.T].reshape(p, -1, p))
    return np.concatenate(pieces, axis=1)


def inside_only(profile: Profile, mesh: Mesh, theta: Array) -> Array:
    """The profile at points (p, m); NaN outside the mesh and where it is infinite."""
    cells, reference = locate(mesh, theta)
    inside = cells >= 0
    values = np.full(len(cells), np.nan)
    if isinstance(profile, Function) and profile.mesh is mesh:
        values[inside] = profile.within(cells[inside], reference[:, inside])
    elif inside.any():
        values[inside] = profile(theta[:, inside])
    return np.where(np.isfinite(values), values, np.nan)


def midpoints(ends: Array, count: int) -> Array:
    """The centres of equal parts of a range. At its ends a profile may be undefined."""
    return ends[0] + (ends[1] - ends[0]) * (np.arange(count) + 0.5) / count


@dataclass(frozen=True)
class View:
    """A rectangle: two axes of a window (2, p), in the plane through a point (p,)."""

    axes: tuple[int, int]
    window: Array
    point: Array

    @property
    def limits(self) -> Array:
        """The low and the high end (2, 2) of each of the two axes."""
        return self.window.T[list(self.axes)]

    @property
    def normal(self) -> int | None:
        """The axis that is held fixed, if there is one."""
        return 3 - sum(self.axes) if len(self.point) == 3 else None

    def embed(self, plane: Array) -> Array:
        """The points θ (p, m) with these coordinates (2, m) in the plane."""
        theta = np.repeat(self.point[:, None], plane.shape[1], axis=1)
        theta[list(self.axes)] = plane
        return theta

    def grid(self, count: int) -> Array:
        """The centres θ (p, count²) of a grid of pixels, row by row from below."""
        plane = np.meshgrid(*(midpoints(ends, count) for ends in self.limits))
        return self.embed(np.reshape(plane, (2, -1)))

    def outline(self, pieces: Array) -> Array:
        """The segments (m, 2 ends, 2 axes) in which the plane meets the boundary."""
        if self.normal is None:
            return pieces.transpose(1, 2, 0)
        height = pieces[self.normal] - self.point[self.normal]
        following = np.roll(height, -1, axis=1)
        # The plane crosses two edges of each triangle that it cuts.
        piece, corner = np.nonzero((height > 0) != (following > 0))
        fall = height[piece, corner] - following[piece, corner]
        fraction = height[piece, corner] / fall
        in_plane = pieces[list(self.axes)]
        start = in_plane[:, piece, corner]
        stop = in_plane[:, piece, (corner + 1) % 3]
        return (start + fraction * (stop - start)).T.reshape(-1, 2, 2)


def views(window: Array, point: Array) -> list[View]:
    """The plane itself, or the three slices through a point, moved into the window."""
    margin = 1e-6 * (window[1] - window[0])
    point = np.clip(point, window[0] + margin, window[1] - margin)
    return [
        View(axes, window, point)
        for axes in ((0, 1), (0, 2), (1, 2))
        if axes[1] < len(point)
    ]


def zoom_and_peaks(prior: MeshPrior | Curve, box: Array) -> tuple[Array | None, Array]:
    """A window (2, p) on the density if it needs a zoom, and its other peaks (p, m)."""
    psi = inner(prior)
    mesh = psi.mesh
    heights = np.abs(psi.values).max(axis=1)

    # The cells to show, the highest first: those that are visible or hold the mass.
    cells = np.argsort(-heights, kind="stable")
    mass = ((psi.values**2).mean(axis=1) * mesh.flat_volumes())[cells].cumsum()
    last_needed = cells[mass.searchsorted(SHOWN_MASS * mass[-1])]
    floor = min(np.sqrt(VISIBLE) * heights.max(), heights[last_needed])
    cells = cells[heights[cells] >= floor]

    # Each connected part of them has one peak.
    part = connected_labels(mesh, cells)
    tops = np.unique(part, return_index=True)[1]
    tops = tops[heights[cells[tops]] ** 2 >= NOTABLE_PEAK * heights.max() ** 2]
    nodes = np.abs(psi.values[cells[tops]]).argmax(axis=1)
    peaks = mesh.at(psi.element.nodes, cells[tops])[:, np.arange(len(tops)), nodes]
    main = np.linalg.norm((peaks.T - psi.peak()) / mesh.scale, axis=1).argmin()
    others = np.delete(peaks, main, axis=1)

    if prior.boundary_mass >= SHOWN_MASS:
        return None, others
    # With mass on the boundary the highest part may be a mere spike, so all are shown.
    if prior.layer is None:
        cells = cells[part == part[tops[main]]]
    return zoom(above(psi, cells, floor), box), others


def connected_labels(mesh: Mesh, cells: Array) -> Array:
    """A label for each of some cells, equal for those that a chain of them joins."""
    corners = mesh.cells[:, cells]
    firsts = np.tile(corners[0], len(corners))
    return components(mesh.points.shape[1], corners.ravel(), firsts)[corners[0]]


def above(psi: Function, cells: Array, floor: float) -> Array:
    """Points (p, m) that span the part of these cells where |ψ| passes the floor."""
    mesh = psi.mesh
    if len(cells) > FEW_CELLS:
        return mesh.vertices[:, mesh.cells[:, cells].ravel()]
    reference = lattice(mesh.dimension, 2 * psi.order + 2)
    values = psi.values[cells] @ psi.element.values(reference).T
    return mesh.at(reference, cells)[:, np.abs(values) >= floor]


def clipped_maximum(density: Array, share: float) -> float:
    """The top of a density's scale, where this share of the samples may be spikes."""
    values = density[np.isfinite(density)]
    if not values.size:
        return 0.0
    return min(values.max(), CLIP_FACTOR * np.quantile(values, 1 - share))


def zoom(points: Array, box: Array) -> Array | None:
    """A window (2, p) around points (p, m), or None if they fill enough of the box."""
    if not points.size:
        return None
    low, high = points.min(axis=1), points.max(axis=1)
    width = high - low
    if not (width > 0).all() or (width > ZOOM_BELOW * (box[1] - box[0])).all():
        return None
    if width.max() <= MAX_ASPECT * width.min():
        width = width.max()
    return np.clip((low + high) / 2 + np.outer([-1, 1], width) * (0.5 + MARGIN), *box)
