"""Pictures of two and three parameters: the prior on the domain, or on slices through its peak."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, Normalize
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from scipy.spatial import KDTree

from femprior.arrays import Array
from femprior.distributions import MeshPrior, PointMasses, Profile, inner
from femprior.domains.mesh import Mesh
from femprior.plotting.canvas import RED, colour_bar, coordinate, label_axis, panels
from femprior.plotting.geometry import (
    MAX_ASPECT,
    View,
    boundary_pieces,
    bounding_box,
    inside_only,
    specks,
    views,
)
from femprior.plotting.scene import Scene

DENSITY_COLOURS = "YlGnBu"
# Pixels along each side of a map, by dimension: the outline then covers their steps in print.
PIXELS = {2: 450, 3: 260}
# Mass on the boundary is averaged over this fraction of the domain's size,
SMOOTHING = 0.05
# and drawn as a line up to this many points wide.
BOUNDARY_WIDTH = 6.0


class Atlas:
    """Draws maps of one domain."""

    def __init__(self, mesh: Mesh, names: Sequence[str]) -> None:
        self.mesh, self.names = mesh, names
        self.pieces = boundary_pieces(mesh)
        self.box = bounding_box(mesh)

    def pixels(self, profile: Profile, shown: Sequence[View]) -> Array:
        """The profile (views, rows, columns) in each view."""
        count = PIXELS[self.mesh.dimension]
        theta = np.hstack([view.grid(count) for view in shown])
        return inside_only(profile, self.mesh, theta).reshape(-1, count, count)

    def draw(
        self, ax: Axes, view: View, pixels: Array, colours: str | Colormap, norm: Normalize
    ) -> AxesImage:
        """One view, with the outline of the domain and labelled axes."""
        limits = view.limits
        image = ax.imshow(pixels, colours, norm, origin="lower", extent=tuple(limits.ravel()), aspect="auto")
        outline = LineCollection(
            list(view.outline(self.pieces)), color="black", linewidth=1, capstyle="round"
        )
        ax.add_collection(outline, autolim=False)
        margin = 0.04 * np.diff(limits) * (limits == self.box.T[list(view.axes)]) * [-1, 1]
        ax.set(xlim=limits[0] + margin[0], ylim=limits[1] + margin[1], box_aspect=aspect(limits + margin))
        ax.spines[["top", "right"]].set_visible(not margin.any())
        sizes = (1 / aspect(limits), aspect(limits))
        for axis, index, (low, high), size in zip(
            (ax.xaxis, ax.yaxis), view.axes, limits, sizes, strict=True
        ):
            label_axis(axis, self.names[index], low, high, ticks=5 if size >= 0.7 else 3)
        if view.normal is not None:
            place = coordinate(view.point[view.normal], 10 * np.ptp(view.window[:, view.normal]))
            ax.set_title(f"{self.names[view.normal]} = {place}", fontsize="medium")
        return image


def aspect(limits: Array) -> float:
    """The height of a panel over its width."""
    ratio = float(np.ptp(limits[1]) / np.ptp(limits[0]))
    return ratio if 1 / MAX_ASPECT <= ratio <= MAX_ASPECT else 0.75


def draw_map(prior: MeshPrior, scene: Scene, ax: Axes | None) -> Axes:
    """The prior, then a zoom if it is a speck, then the bias: side by side, or as rows of three slices."""
    atlas = Atlas(prior.outline, scene.names)
    window, peaks = specks(inner(prior), atlas.box)
    # A slice through a peak on the boundary could miss the domain.
    on_boundary = prior.boundary_mass > 0.01
    window, centre = (None, deep_point(atlas)) if on_boundary else (window, prior.peak)
    whole = views(atlas.box, centre)
    close = [] if window is None else views(window, centre)
    rows = 1 + bool(close) + bool(scene.biases)
    if len(whole) == 1:
        width = 5.6 if rows == 1 else 4.6
        height = np.clip((width - 1.6) * aspect(whole[0].limits), 3.0 if close else 1.5, 4.6) + 0.9
        axs = panels(ax, [width] * rows, [height])
    else:
        axs = panels(ax, [3.5] * 3, [3.4] * rows)

    density = atlas.pixels(inner(prior), whole + close) ** 2
    norm = Normalize(0, density_ceiling(density, prior, atlas))
    for panel, view, pixels in zip(axs, whole + close, density, strict=False):
        image = atlas.draw(panel, view, pixels, DENSITY_COLOURS, norm)
    colour_bar(axs[len(density) - 1], image, "prior density")
    for panel, view, zoomed in zip(axs, whole, close, strict=False):
        mark_speck(panel, view, zoomed, np.column_stack([centre, peaks[:, 1:]]))
    if len(close) == 1:
        axs[1].set_title("zoom", fontsize="medium")
    if prior.boundary is not None and prior.boundary_mass > 1e-3:
        boundary_mass(axs, whole, atlas, prior.boundary)
    if scene.biases:
        bias_maps(axs[len(density) :], whole, atlas, scene)
    return axs[0]


def deep_point(atlas: Atlas) -> Array:
    """The centre of the domain's box or, if that lies outside, the middle of the cell nearest to it."""
    mesh, centre = atlas.mesh, atlas.box.mean(axis=0)
    if np.isfinite(inside_only(lambda theta: theta[0], mesh, centre[:, None])).all():
        return centre
    middles = mesh.at(np.full((mesh.dimension, 1), 1 / (mesh.dimension + 1)))[:, :, 0]
    return middles[:, np.linalg.norm((middles.T - centre) / mesh.scale, axis=1).argmin()]


def density_ceiling(density: Array, prior: MeshPrior, atlas: Atlas) -> float:
    """The top of the colour scale. A density that holds next to no mass is not blown up to fill it."""
    uniform = 1 / np.prod(np.ptp(atlas.box, axis=0))
    return max(np.nanmax(density, initial=0), 0.1 * uniform)


def mark_speck(ax: Axes, view: View, zoomed: View, peaks: Array) -> None:
    """Frame the zoomed window, or ring the peaks where a frame would be too small to see."""
    fractions = np.ptp(zoomed.limits, axis=1) / np.ptp(view.limits, axis=1)
    framed = fractions.max() > 0.06
    if framed:
        ax.add_patch(
            Rectangle(tuple(zoomed.limits[:, 0]), *np.ptp(zoomed.limits, axis=1), fill=False, color=RED)
        )
    x, y = peaks[list(view.axes), int(framed) :]
    ax.plot(x, y, "o", color=RED, fillstyle="none", markersize=11, markeredgewidth=1.3)
    ax.plot(x, y, ".", color="#081d58", markersize=4)


def boundary_mass(axs: Sequence[Axes], shown: Sequence[View], atlas: Atlas, masses: PointMasses) -> None:
    """Thicken the outline in proportion to the mass near it."""
    size = np.ptp(atlas.box, axis=0)
    tree = KDTree(masses.points.T / size)
    lines, amounts = [], []
    for view in shown:
        segments = short_segments(view.outline(atlas.pieces), size[list(view.axes)] * SMOOTHING / 8)
        middles = KDTree(view.embed(segments.mean(axis=1).T).T / size)
        near = middles.sparse_distance_matrix(tree, 3 * SMOOTHING, output_type="ndarray")
        weights = masses.weights[near["j"]] * np.exp(-0.5 * (near["v"] / SMOOTHING) ** 2)
        lines.append(segments)
        amounts.append(np.bincount(near["i"], weights, len(segments)))
    most = np.concatenate(amounts).max(initial=0) or 1
    for ax, segments, amount in zip(axs, lines, amounts, strict=False):
        widths = BOUNDARY_WIDTH * amount / most
        ax.add_collection(
            LineCollection(list(segments), color=RED, linewidths=widths, capstyle="round", zorder=1.5)
        )
    axs[0].plot([], [], color=RED, linewidth=4, label=f"mass on the boundary: {masses.weights.sum():.3g}")
    legend_below(axs[0])


def legend_below(ax: Axes) -> None:
    """A legend under the axis label, where it covers nothing."""
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=3.8,
        ncols=2,
        frameon=False,
        fontsize="small",
    )


def short_segments(segments: Array, longest: Array) -> Array:
    """The segments (m, 2, 2), cut into equal parts that span at most `longest` (2,) along the axes."""
    start, step = segments[:, 0], segments[:, 1] - segments[:, 0]
    parts = np.ceil(np.abs(step / longest).max(axis=1, initial=0)).astype(int)
    owner = np.repeat(np.arange(len(parts)), parts)
    rank = np.arange(len(owner)) - (parts.cumsum() - parts)[owner]
    fractions = (rank[:, None] + [0, 1]) / parts[owner, None]
    return start[owner, None] + fractions[:, :, None] * step[owner, None]


def bias_maps(axs: Sequence[Axes], shown: Sequence[View], atlas: Atlas, scene: Scene) -> None:
    """The bias of one target, or its length for several; with arrows if there is a target for each axis."""
    values, count = atlas.pixels(scene.bias, shown), len(scene.biases)
    top = np.nanmax(np.abs(values), initial=0) or 1
    colours, norm = ("PRGn", Normalize(-top, top)) if count == 1 else ("Greens", Normalize(0, top))
    for ax, view, pixels in zip(axs, shown, values, strict=True):
        image = atlas.draw(ax, view, pixels, colours, norm)
        if count == atlas.mesh.dimension:
            theta = view.grid(11)
            u, v = (np.ma.masked_invalid(inside_only(scene.biases[i], atlas.mesh, theta)) for i in view.axes)
            ax.quiver(*theta[list(view.axes)], u, v, angles="xy", pivot="middle", scale=13 * top, width=0.006)
    colour_bar(axs[-1], image, "bias" if count == 1 else "length of the bias")
