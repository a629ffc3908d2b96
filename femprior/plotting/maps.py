"""Pictures of two and three parameters: the prior on the domain, or on slices through its peak."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, Normalize
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from femprior.arrays import Array
from femprior.distributions import MeshPrior, PointMasses, Profile, inner
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh
from femprior.plotting.canvas import RED, colour_bar, coordinate, label_axis, panels
from femprior.plotting.geometry import (
    MAX_ASPECT,
    View,
    below_rim,
    boundary_pieces,
    bounding_box,
    inside_only,
    specks,
    views,
)
from femprior.plotting.scene import Scene

DENSITY_COLOURS = "YlGnBu"
# Pixels along each side of a map, by dimension: the outline then covers their steps in
# print.
PIXELS = {2: 450, 3: 260}
# The share of a map's pixels that may belong to the rim beside mass on the boundary.
RIM_SHARE = 0.05
# Mass on the boundary is shown if it is more than this,
NOTABLE_MASS = 1e-3
# averaged over a fraction of the view between these two,
SMOOTHING = (0.04, 0.2)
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
        self,
        ax: Axes,
        view: View,
        pixels: Array,
        colours: str | Colormap,
        norm: Normalize,
    ) -> AxesImage:
        """One view, with the outline of the domain and labelled axes."""
        limits = view.limits
        image = ax.imshow(
            pixels,
            colours,
            norm,
            origin="lower",
            extent=tuple(limits.ravel()),
            aspect="auto",
        )
        outline = LineCollection(
            list(view.outline(self.pieces)),
            color="black",
            linewidth=1,
            capstyle="round",
        )
        ax.add_collection(outline, autolim=False)
        margin = (
            0.04 * np.diff(limits) * (limits == self.box.T[list(view.axes)]) * [-1, 1]
        )
        ax.set(
            xlim=limits[0] + margin[0],
            ylim=limits[1] + margin[1],
            box_aspect=aspect(limits + margin),
        )
        ax.spines[["top", "right"]].set_visible(not margin.any())
        sizes = (1 / aspect(limits), aspect(limits))
        for axis, index, (low, high), size in zip(
            (ax.xaxis, ax.yaxis), view.axes, limits, sizes, strict=True
        ):
            label_axis(
                axis, self.names[index], low, high, ticks=5 if size >= 0.7 else 3
            )
        if view.normal is not None:
            place = coordinate(
                view.point[view.normal], 10 * np.ptp(view.window[:, view.normal])
            )
            ax.set_title(f"{self.names[view.normal]} = {place}", fontsize="medium")
        return image


def aspect(limits: Array) -> float:
    """The height of a panel over its width."""
    ratio = float(np.ptp(limits[1]) / np.ptp(limits[0]))
    return ratio if 1 / MAX_ASPECT <= ratio <= MAX_ASPECT else 0.75


def draw_map(prior: MeshPrior, scene: Scene, ax: Axes | None) -> Axes:
    """The prior, then a zoom if it is a speck, then the bias: side by side, or as rows of three slices."""
    atlas = Atlas(prior.outline, scene.names)
    window, rivals = specks(prior, atlas.box)
    masses = prior.boundary if prior.boundary_mass > NOTABLE_MASS else None
    # A slice through a peak on the boundary could miss the domain.
    centre = deep_point(atlas) if masses and window is None else prior.peak
    whole = views(atlas.box, centre)
    close = [] if window is None else views(window, centre)
    axs = map_panels(ax, whole, 1 + bool(close) + bool(scene.biases))

    density = atlas.pixels(inner(prior), whole + close) ** 2
    top = (
        colour_top(density[-len(whole) :], atlas.box)
        if masses
        else np.nanmax(density, initial=0) or 1
    )
    for panel, view, pixels in zip(axs, whole + close, density, strict=False):
        image = atlas.draw(panel, view, pixels, DENSITY_COLOURS, Normalize(0, top))
    colour_bar(
        axs[len(density) - 1],
        image,
        "prior density",
        "max" if (density > top).any() else "neither",
    )
    for panel, view, zoomed in zip(axs, whole, close, strict=False):
        mark_speck(panel, view, zoomed, np.column_stack([centre, rivals]))
    if len(close) == 1:
        axs[1].set_title("zoom", fontsize="medium")
    if masses:
        boundary_mass(axs[len(close) :], close or whole, atlas.pieces, masses)
    if scene.biases:
        bias_maps(axs[len(density) :], close or whole, atlas, scene)
    return axs[0]


def map_panels(ax: Axes | None, shown: Sequence[View], count: int) -> list[Axes]:
    """Room for this many maps of each view."""
    if len(shown) > 1:
        return panels(ax, [3.5] * len(shown), [3.4] * count)
    width = 5.6 if count == 1 else 4.6
    height = np.clip(
        (width - 1.6) * aspect(shown[0].limits), 1.5 if count == 1 else 3.0, 4.6
    )
    return panels(ax, [width] * count, [height + 0.9])


def deep_point(atlas: Atlas) -> Array:
    """The centre of the domain's box or, if that lies outside, the middle of the cell nearest to it."""
    mesh, centre = atlas.mesh, atlas.box.mean(axis=0)
    if cell_of(mesh, centre[:, None]) >= 0:
        return centre
    points = mesh.at(np.full((mesh.dimension, 1), 1 / (mesh.dimension + 1)))[:, :, 0]
    return points[:, np.linalg.norm((points.T - centre) / mesh.scale, axis=1).argmin()]


def colour_top(density: Array, box: Array) -> float:
    """The top of the colour scale beside mass on the boundary, where the density rises without limit.

    It leaves out that rim, and does not blow up a density that holds next to no mass.
    """
    return max(below_rim(density, RIM_SHARE), 0.2 / np.prod(np.ptp(box, axis=0)))


def mark_speck(ax: Axes, view: View, zoomed: View, peaks: Array) -> None:
    """Frame the zoomed window, or ring the peaks where a frame would be too small to see."""
    fractions = np.ptp(zoomed.limits, axis=1) / np.ptp(view.limits, axis=1)
    framed = fractions.max() > 0.06
    if framed:
        ax.add_patch(
            Rectangle(
                tuple(zoomed.limits[:, 0]),
                *np.ptp(zoomed.limits, axis=1),
                fill=False,
                color=RED,
            )
        )
    x, y = peaks[list(view.axes), int(framed) :]
    ax.plot(x, y, "o", color=RED, fillstyle="none", markersize=11, markeredgewidth=1.3)
    ax.plot(x, y, ".", color="#081d58", markersize=4)


def boundary_mass(
    axs: Sequence[Axes], shown: Sequence[View], pieces: Array, masses: PointMasses
) -> None:
    """Thicken the outline in proportion to the mass near it, smoothed over the gaps between the masses."""
    from scipy.spatial import KDTree

    size = np.ptp(shown[0].window, axis=0)
    tree, lines = (
        KDTree(masses.points.T / size),
        [short_segments(view, pieces) for view in shown],
    )
    places = (
        np.hstack(
            [
                view.embed(line.mean(axis=1).T)
                for view, line in zip(shown, lines, strict=True)
            ]
        ).T
        / size
    )
    reach = np.clip(1.5 * tree.query(places)[0].max(initial=0), *SMOOTHING)
    near = KDTree(places).sparse_distance_matrix(tree, 3 * reach, output_type="ndarray")
    amounts = np.bincount(
        near["i"],
        masses.weights[near["j"]] * np.exp(-0.5 * (near["v"] / reach) ** 2),
        len(places),
    )
    widths = np.split(
        BOUNDARY_WIDTH * amounts / (amounts.max(initial=0) or 1),
        np.cumsum([*map(len, lines)]),
    )
    for ax, line, width in zip(axs, lines, widths, strict=False):
        ax.add_collection(
            LineCollection(
                list(line), color=RED, linewidths=width, capstyle="round", zorder=1.5
            )
        )
    axs[0].plot(
        [],
        [],
        color=RED,
        linewidth=4,
        label=f"mass on the boundary: {masses.weights.sum():.3g}",
    )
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


def short_segments(view: View, pieces: Array) -> Array:
    """The outline (m, 2, 2) within the view, cut into parts that are short against the view."""
    import shapely

    low, size = view.limits[:, 0], np.ptp(view.limits, axis=1)
    lines = shapely.clip_by_rect(
        shapely.linestrings((view.outline(pieces) - low) / size),
        -0.05,
        -0.05,
        1.05,
        1.05,
    )
    lines = lines[shapely.length(lines) > 0]
    points, line = shapely.get_coordinates(
        shapely.segmentize(lines, 0.01), return_index=True
    )
    return (
        low + size * np.stack([points[:-1], points[1:]], axis=1)[line[:-1] == line[1:]]
    )


def bias_maps(
    axs: Sequence[Axes], shown: Sequence[View], atlas: Atlas, scene: Scene
) -> None:
    """The bias of one target, or its length for several; with arrows if there is a target for each axis."""
    values, count = atlas.pixels(scene.bias, shown), len(scene.biases)
    top = np.nanmax(np.abs(values), initial=0) or 1
    colours, norm = (
        ("PRGn", Normalize(-top, top)) if count == 1 else ("Greens", Normalize(0, top))
    )
    for ax, view, pixels in zip(axs, shown, values, strict=True):
        image = atlas.draw(ax, view, pixels, colours, norm)
        if count == atlas.mesh.dimension:
            theta = view.grid(10)
            u, v = (
                np.ma.masked_invalid(inside_only(scene.biases[i], atlas.mesh, theta))
                for i in view.axes
            )
            ax.quiver(
                *theta[list(view.axes)], u, v, angles="xy", scale=12 * top, width=0.006
            )
    colour_bar(axs[-1], image, "bias" if count == 1 else "length of the bias")
