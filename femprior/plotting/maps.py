"""Pictures of two and three parameters: on the domain, or on slices of it."""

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
    boundary_pieces,
    bounding_box,
    clipped_maximum,
    inside_only,
    views,
    zoom_and_peaks,
)
from femprior.plotting.scene import Scene

DENSITY_COLOURS = "YlGnBu"
# Pixels along each side of a map, by dimension: the outline then covers their steps in
# print.
PIXELS = {2: 450, 3: 260}
# The share of a map's pixels that may belong to the spikes beside mass on the boundary.
SPIKE_SHARE = 0.05
# Mass on the boundary is shown if it is more than this.
NOTABLE_MASS = 1e-3
# It is averaged over a fraction of the view between these two.
SMOOTHING = (0.04, 0.2)
# It is drawn as a line up to this many points wide.
BOUNDARY_WIDTH = 6.0


class DomainMap:
    """Draws maps of one domain."""

    def __init__(self, mesh: Mesh, names: Sequence[str]) -> None:
        self.mesh = mesh
        self.names = names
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
        # Leave a margin on the sides where the view reaches the end of the domain.
        at_end = limits == self.box.T[list(view.axes)]
        margin = 0.04 * np.diff(limits) * at_end * [-1, 1]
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
            ticks = 5 if size >= 0.7 else 3
            label_axis(axis, self.names[index], low, high, ticks)
        if view.normal is not None:
            depth = np.ptp(view.window[:, view.normal])
            place = coordinate(view.point[view.normal], 10 * depth)
            ax.set_title(f"{self.names[view.normal]} = {place}", fontsize="medium")
        return image


def aspect(limits: Array) -> float:
    """The height of a panel over its width."""
    ratio = float(np.ptp(limits[1]) / np.ptp(limits[0]))
    return ratio if 1 / MAX_ASPECT <= ratio <= MAX_ASPECT else 0.75


def draw_map(prior: MeshPrior, scene: Scene, ax: Axes | None) -> Axes:
    """The prior, a zoom if it is narrow, and any bias. In 3-D each is three slices."""
    domain_map = DomainMap(prior.outline, scene.names)
    window, other_peaks = zoom_and_peaks(prior, domain_map.box)
    masses = prior.boundary if prior.boundary_mass > NOTABLE_MASS else None
    # A slice through a peak on the boundary could miss the domain.
    centre = deep_point(domain_map) if masses and window is None else prior.peak
    whole = views(domain_map.box, centre)
    close = [] if window is None else views(window, centre)
    axs = map_panels(ax, whole, 1 + bool(close) + bool(scene.biases))

    density = domain_map.pixels(inner(prior), whole + close) ** 2
    top = np.nanmax(density, initial=0) or 1
    if masses:
        top = colour_top(density[-len(whole) :], domain_map.box)
    for panel, view, pixels in zip(axs, whole + close, density, strict=False):
        image = domain_map.draw(panel, view, pixels, DENSITY_COLOURS, Normalize(0, top))
    extend = "max" if (density > top).any() else "neither"
    colour_bar(axs[len(density) - 1], image, "prior density", extend)
    for panel, view, zoomed in zip(axs, whole, close, strict=False):
        mark_zoom(panel, view, zoomed, np.column_stack([centre, other_peaks]))
    if len(close) == 1:
        axs[1].set_title("zoom", fontsize="medium")
    if masses:
        boundary_mass(axs[len(close) :], close or whole, domain_map.pieces, masses)
    if scene.biases:
        bias_maps(axs[len(density) :], close or whole, domain_map, scene)
    return axs[0]


def map_panels(ax: Axes | None, shown: Sequence[View], count: int) -> list[Axes]:
    """Room for this many maps of each view."""
    if len(shown) > 1:
        return panels(ax, [3.5] * len(shown), [3.4] * count)
    width = 5.6 if count == 1 else 4.6
    lowest = 1.5 if count == 1 else 3.0
    height = np.clip((width - 1.6) * aspect(shown[0].limits), lowest, 4.6)
    return panels(ax, [width] * count, [height + 0.9])


def deep_point(domain_map: DomainMap) -> Array:
    """The centre of the domain's box, or of the nearest cell if that lies outside."""
    mesh = domain_map.mesh
    centre = domain_map.box.mean(axis=0)
    if cell_of(mesh, centre[:, None]) >= 0:
        return centre
    points = mesh.at(np.full((mesh.dimension, 1), 1 / (mesh.dimension + 1)))[:, :, 0]
    return points[:, np.linalg.norm((points.T - centre) / mesh.scale, axis=1).argmin()]


def colour_top(density: Array, box: Array) -> float:
    """The top of the colour scale, for a prior with mass on the boundary.

    It leaves out the spikes next to that mass. It is at least a fifth of the uniform
    density, so that a density with next to no mass looks empty.
    """
    return max(
        clipped_maximum(density, SPIKE_SHARE), 0.2 / np.prod(np.ptp(box, axis=0))
    )


def mark_zoom(ax: Axes, view: View, zoomed: View, peaks: Array) -> None:
    """Frame the zoomed window, or ring the peaks if a frame would be too small."""
    fractions = np.ptp(zoomed.limits, axis=1) / np.ptp(view.limits, axis=1)
    framed = fractions.max() > 0.06
    if framed:
        corner = tuple(zoomed.limits[:, 0])
        width, height = np.ptp(zoomed.limits, axis=1)
        ax.add_patch(Rectangle(corner, width, height, fill=False, color=RED))
    x, y = peaks[list(view.axes), int(framed) :]
    ax.plot(x, y, "o", color=RED, fillstyle="none", markersize=11, markeredgewidth=1.3)
    ax.plot(x, y, ".", color="#081d58", markersize=4)


def boundary_mass(
    axs: Sequence[Axes], shown: Sequence[View], pieces: Array, masses: PointMasses
) -> None:
    """Thicken the outline in proportion to a Gaussian kernel estimate of the mass."""
    from scipy.spatial import KDTree

    size = np.ptp(shown[0].window, axis=0)
    tree = KDTree(masses.points.T / size)
    lines = [short_segments(view, pieces) for view in shown]
    middles = [
        view.embed(line.mean(axis=1).T) for view, line in zip(shown, lines, strict=True)
    ]
    places = np.hstack(middles).T / size

    # The kernel is wide enough to bridge the gaps between the masses.
    reach = np.clip(1.5 * tree.query(places)[0].max(initial=0), *SMOOTHING)
    near = KDTree(places).sparse_distance_matrix(tree, 3 * reach, output_type="ndarray")
    kernel = np.exp(-0.5 * (near["v"] / reach) ** 2)
    amounts = np.bincount(near["i"], masses.weights[near["j"]] * kernel, len(places))
    widths = BOUNDARY_WIDTH * amounts / (amounts.max(initial=0) or 1)

    by_view = np.split(widths, np.cumsum([len(line) for line in lines]))
    for ax, line, width in zip(axs, lines, by_view, strict=False):
        outline = LineCollection(list(line), color=RED, linewidths=width, zorder=1.5)
        outline.set_capstyle("round")
        ax.add_collection(outline)
    label = f"mass on the boundary: {masses.weights.sum():.3g}"
    axs[0].plot([], [], color=RED, linewidth=4, label=label)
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
    """The outline (m, 2, 2) within the view, in parts of a hundredth of its size."""
    import shapely

    low = view.limits[:, 0]
    size = np.ptp(view.limits, axis=1)
    lines = shapely.linestrings((view.outline(pieces) - low) / size)
    lines = shapely.clip_by_rect(lines, -0.05, -0.05, 1.05, 1.05)
    lines = shapely.segmentize(lines[shapely.length(lines) > 0], 0.01)
    points, line = shapely.get_coordinates(lines, return_index=True)
    segments = np.stack([points[:-1], points[1:]], axis=1)[line[:-1] == line[1:]]
    return low + size * segments


def bias_maps(
    axs: Sequence[Axes], shown: Sequence[View], domain_map: DomainMap, scene: Scene
) -> None:
    """The bias of one target, or its length for several.

    With a target for each axis, arrows show its direction.
    """
    values = domain_map.pixels(scene.bias, shown)
    count = len(scene.biases)
    top = np.nanmax(np.abs(values), initial=0) or 1
    colours = "PRGn" if count == 1 else "Greens"
    norm = Normalize(-top if count == 1 else 0, top)
    for ax, view, pixels in zip(axs, shown, values, strict=True):
        image = domain_map.draw(ax, view, pixels, colours, norm)
        if count == domain_map.mesh.dimension:
            theta = view.grid(10)
            u, v = (
                np.ma.masked_invalid(
                    inside_only(scene.biases[i], domain_map.mesh, theta)
                )
                for i in view.axes
            )
            ax.quiver(
                *theta[list(view.axes)], u, v, angles="xy", scale=12 * top, width=0.006
            )
    colour_bar(axs[-1], image, "bias" if count == 1 else "length of the bias")
