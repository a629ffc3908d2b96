"""What pictures need from a mesh: outlines, slices, pixels, and the place of a speck."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior, Profile, inner
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import components
from femprior.errors import InputError
from femprior.fem.element import lattice
from femprior.fem.function import Function
from femprior.storage.lattice import divide

# Below this fraction of its peak a density cannot be told from 0 by eye.
VISIBLE = 1e-3
# Even beside a tall spike, a zoom shows this much of the mass.
SHOWN_MASS = 0.99
# Beside mass on the boundary, a scale ends at this multiple of the highest density away
# from it.
RIM_FACTOR = 1.5
# A separate peak is marked if it reaches this fraction of the highest.
RIVAL = 0.1
# A prior is a speck if its visible part spans less than this fraction of some
# parameter's range.
SPECK = 0.1
# Past this ratio of its sides a window is stretched to fill its panel, and no longer
# drawn to scale.
MAX_ASPECT = 4.0
# A zoom shows this much of the speck's width again on each side.
MARGIN = 0.15
# A speck of more cells than this is measured by their corners; one of fewer, by points
# inside them.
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
    """The corners (p, pieces, p) of segments or triangles that follow the boundary, curved or not."""
    p, outer = mesh.dimension, mesh.topology.outer
    level = (
        1
        if mesh.warp is None
        else int(np.ceil((BOUNDARY_PIECES[p] / outer.sum()) ** (1 / (p - 1))))
    )
    counts, parts = divide(p - 1, level)
    vertices = np.eye(p, p + 1, 1)
    pieces = [
        mesh.at(vertices[:, facet] @ counts / level, np.flatnonzero(cells))[
            :, :, parts.T
        ].reshape(p, -1, p)
        for facet, cells in zip(mesh.topology.refdom.facets, outer, strict=True)
        if cells.any()
    ]
    return np.concatenate(pieces, axis=1)


def inside_only(profile: Profile, mesh: Mesh, theta: Array) -> Array:
    """The profile at the points that lie in the mesh, and NaN at the others and where it is infinite."""
    cells, reference = locate(mesh, theta)
    inside, values = cells >= 0, np.full(len(cells), np.nan)
    if isinstance(profile, Function) and profile.mesh is mesh:
        values[inside] = profile.within(cells[inside], reference[:, inside])
    elif inside.any():
        values[inside] = profile(theta[:, inside])
    return np.where(np.isfinite(values), values, np.nan)


def midpoints(ends: Array, count: int) -> Array:
    """The centres of equal parts of a range: never its ends, where a profile may be undefined."""
    return ends[0] + (ends[1] - ends[0]) * (np.arange(count) + 0.5) / count


@dataclass(frozen=True)
class View:
    """The rectangle that two axes span in a window (2, p), in the plane through a point (p,)."""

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
        return self.embed(
            np.reshape(
                np.meshgrid(*(midpoints(ends, count) for ends in self.limits)), (2, -1)
            )
        )

    def outline(self, pieces: Array) -> Array:
        """The segments (segments, 2 ends, 2 axes) in which the plane meets the boundary."""
        if self.normal is None:
            return pieces.transpose(1, 2, 0)
        height = pieces[self.normal] - self.point[self.normal]
        following = np.roll(height, -1, axis=1)
        piece, corner = np.nonzero(
            (height > 0) != (following > 0)
        )  # two edges of each triangle that is cut
        fraction = height[piece, corner] / (
            height[piece, corner] - following[piece, corner]
        )
        start, stop = (
            pieces[list(self.axes)][:, piece, end] for end in (corner, (corner + 1) % 3)
        )
        return (start + fraction * (stop - start)).T.reshape(-1, 2, 2)


def views(window: Array, point: Array) -> list[View]:
    """The plane itself, or the three slices through a point. A point on the window's face is moved inside."""
    margin = 1e-6 * (window[1] - window[0])
    point = np.clip(point, window[0] + margin, window[1] - margin)
    return [
        View(axes, window, point)
        for axes in ((0, 1), (0, 2), (1, 2))
        if axes[1] < len(point)
    ]


def specks(prior: MeshPrior | Curve, box: Array) -> tuple[Array | None, Array]:
    """A window (2, p) on the highest part of the density, if that is a speck, and the other peaks (p, m)."""
    psi = inner(prior)
    mesh, heights = psi.mesh, np.abs(psi.values).max(axis=1)
    cells = np.argsort(-heights, kind="stable")
    mass = ((psi.values**2).mean(axis=1) * mesh.flat_volumes())[cells].cumsum()
    floor = min(
        np.sqrt(VISIBLE) * heights.max(),
        heights[cells[mass.searchsorted(SHOWN_MASS * mass[-1])]],
    )
    cells = cells[heights[cells] >= floor]
    part = touching(mesh, cells)
    tops = np.unique(part, return_index=True)[1]
    tops = tops[heights[cells[tops]] ** 2 >= RIVAL * heights.max() ** 2]
    nodes = np.abs(psi.values[cells[tops]]).argmax(axis=1)
    peaks = mesh.at(psi.element.nodes, cells[tops])[:, np.arange(len(tops)), nodes]
    main = np.linalg.norm((peaks.T - psi.peak()) / mesh.scale, axis=1).argmin()
    # Beside a layer, the highest part may be a mere spike.
    points = above(
        psi, cells[part == part[tops[main]]] if prior.layer is None else cells, floor
    )
    return zoom(points, box) if prior.boundary_mass < SHOWN_MASS else None, np.delete(
        peaks, main, axis=1
    )


def touching(mesh: Mesh, cells: Array) -> Array:
    """A label for each of some cells, equal for those that a chain of them joins."""
    corners = mesh.cells[:, cells]
    return components(
        mesh.points.shape[1], corners.ravel(), np.tile(corners[0], len(corners))
    )[corners[0]]


def above(psi: Function, cells: Array, floor: float) -> Array:
    """Points (p, m) that span the part of these cells where |ψ| passes the floor."""
    mesh = psi.mesh
    if len(cells) > FEW_CELLS:
        return mesh.vertices[:, mesh.cells[:, cells].ravel()]
    reference = lattice(mesh.dimension, 2 * psi.order + 2)
    return mesh.at(reference, cells)[
        :, np.abs(psi.values[cells] @ psi.element.values(reference).T) >= floor
    ]


def below_rim(density: Array, share: float) -> float:
    """The top of the scale for a density that soars beside the boundary, in this share of the samples."""
    values = density[np.isfinite(density)]
    return (
        min(values.max(), RIM_FACTOR * np.quantile(values, 1 - share))
        if values.size
        else 0.0
    )


def zoom(points: Array, box: Array) -> Array | None:
    """A window (2, p) around points (p, m) if they are a speck in the box."""
    if not points.size:
        return None
    low, high = points.min(axis=1), points.max(axis=1)
    width = high - low
    if not (width > 0).all() or (width > SPECK * (box[1] - box[0])).all():
        return None
    if width.max() <= MAX_ASPECT * width.min():
        width = width.max()
    return np.clip((low + high) / 2 + np.outer([-1, 1], width) * (0.5 + MARGIN), *box)
