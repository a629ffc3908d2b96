"""Pictures of point masses, linked where their data can be confused."""

from itertools import combinations

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize

from femprior.arrays import Array
from femprior.distributions import PointMasses
from femprior.plotting.canvas import BLUE, GREEN, RED, colour_bar, label_axis, panels
from femprior.plotting.geometry import (
    View,
    boundary_pieces,
    bounding_box,
    inside_only,
    midpoints,
    zoom,
)
from femprior.plotting.line import LIGHTEST, SAMPLES, legend, x_axis, y_axis
from femprior.plotting.maps import aspect
from femprior.plotting.scene import Scene

LINK_COLOURS = ListedColormap(colormaps["Oranges"](np.linspace(0.25, 1, 256)))
# A link is drawn if it has this share of the strongest one's strength, and is among so
# many of the strongest.
WEAKEST_LINK = 0.05
MOST_LINKS = 150
# The width of the strongest link in points, and the area of the heaviest mass.
LINK_WIDTH = 3.0
MASS_AREA = 130.0
# Up to so many masses are drawn at full size.
FEW = 30
MOST_PLANES = 3


def draw_masses(prior: PointMasses, scene: Scene, ax: Axes | None) -> Axes:
    """The masses on Θ or on pairs of parameters, with a zoom if they lie close."""
    prior = heavy_part(prior)
    box = frame(prior)
    window = close_up(prior.points, box)
    windows = [box] if window is None else [box, window]
    if len(prior.points) == 1:
        axs = panels(ax, [6.4] if window is None else [5.2, 5.2], [3.8])
        for panel, shown in zip(axs, windows, strict=True):
            links = on_line(panel, prior, scene, shown[:, 0])
    else:
        planes = informative_planes(prior, scene)
        views = [View(pair, each, prior.peak) for each in windows for pair in planes]
        if len(planes) > 1:
            axs = panels(ax, [3.8] * len(planes), [3.3] * len(windows))
        else:
            axs = panels(ax, [6.0] if window is None else [5.0, 5.0], [4.2])
        for panel, view in zip(axs, views, strict=True):
            links = on_plane(panel, prior, scene, view)
    if window is not None:
        axs[len(axs) // 2].set_title("zoom", fontsize="medium", loc="left")
    if prior.overlaps is not None and len(links.get_segments()):
        offset = 0.2 if len(prior.points) == 1 and "risk" in scene.profiles else 0.0
        colour_bar(axs[-1], links, "overlap of the data", offset=offset)
    return axs[0]


def heavy_part(prior: PointMasses) -> PointMasses:
    """The masses that are heavy enough to be seen."""
    heavy = prior.weights > LIGHTEST * prior.weights.max()
    overlaps = None if prior.overlaps is None else prior.overlaps[np.ix_(heavy, heavy)]
    points = prior.points[:, heavy]
    return PointMasses(points, prior.weights[heavy], prior.outline, overlaps)


def frame(prior: PointMasses) -> Array:
    """The box (2, p) around Θ or, if Θ has no mesh, around the points."""
    if prior.outline is not None:
        return bounding_box(prior.outline)
    low = prior.points.min(axis=1)
    high = prior.points.max(axis=1)
    room = np.where(high > low, 0, np.where(low == 0, 1, np.abs(low) / 10))
    return np.array([low - room, high + room])


def close_up(points: Array, box: Array) -> Array | None:
    """A window (2, p) on the points, or None if they fill enough of the box."""
    widths = np.ptp(box, axis=0)
    share = (np.ptp(points, axis=1) / widths).max()
    middle = (points.min(axis=1) + points.max(axis=1)) / 2
    return zoom(middle[:, None] + np.outer(share * widths, [-0.5, 0.5]), box)


def informative_planes(prior: PointMasses, scene: Scene) -> list[tuple[int, int]]:
    """The pairs of parameters to show: all of them up to three parameters.

    With more, the first axis is the most varied target. It is paired with the other
    targets, and then with the nuisance parameters that vary most with it.
    """
    p = len(prior.points)
    if p <= 3:
        return list(combinations(range(p), 2))
    roots = np.sqrt(prior.weights / prior.weights.sum())
    centred = prior.points - (prior.points @ roots**2)[:, None]
    sizes = np.abs(prior.points).max(axis=1).clip(1e-300)
    deviations = np.linalg.norm(centred * roots, axis=1)
    # A parameter that the search has left nearly constant shows nothing.
    varied = deviations > 1e-6 * sizes
    is_target = np.isin(np.arange(p), scene.targets)
    lead = int(np.lexsort([deviations, is_target, varied])[-1])
    # Each relative deviation is weighted by the share that a parabola explains.
    powers = np.vander(centred[lead] / (deviations[lead] or 1), 3) * roots[:, None]
    explained = ((centred * roots @ np.linalg.qr(powers).Q) ** 2).sum(axis=1)
    scores = explained / np.where(varied, deviations * sizes, np.inf)
    ranked = np.lexsort([scores, is_target, varied])[::-1]
    return [(lead, int(other)) for other in ranked[ranked != lead][:MOST_PLANES]]


def strongest_links(prior: PointMasses) -> tuple[Array, Array, Array]:
    """Pairs (2, l) of masses, their overlaps A and their strengths, the strongest last.

    The strength is √(π_i π_j) A_ij, as a share of the largest.
    """
    pairs = np.array(np.triu_indices(len(prior.weights), 1))
    if prior.overlaps is None:
        return pairs[:, :0], np.empty(0), np.empty(0)
    overlaps = prior.overlaps[tuple(pairs)]
    strengths = np.sqrt(prior.weights[pairs].prod(axis=0)) * overlaps
    strengths /= strengths.max(initial=0) or 1
    order = strengths.argsort()[-MOST_LINKS:]
    order = order[strengths[order] > WEAKEST_LINK]
    return pairs[:, order], overlaps[order], strengths[order]


def draw_links(
    ax: Axes,
    paths: Array,
    overlaps: Array,
    widths: Array,
) -> LineCollection:
    """Paths (l, q, 2), coloured by their overlaps."""
    links = LineCollection(list(paths), linewidths=widths, zorder=1.5)
    links.set(array=overlaps, cmap=LINK_COLOURS, norm=Normalize(0, 1))
    ax.add_collection(links, autolim=False)
    return links


def crowding(prior: PointMasses) -> float:
    """The factor by which marks shrink when there are many."""
    return max(min(FEW / len(prior.weights), 1) ** 0.5, 0.35)


def on_line(ax: Axes, prior: PointMasses, scene: Scene, ends: Array) -> LineCollection:
    """Stems joined by arches, under the risk of their Bayes estimator if known."""
    x = prior.points[0]
    weights = prior.weights
    size = crowding(prior)
    ax.vlines(x, 0, weights, color=BLUE, linewidth=1.8 * size)
    ax.plot(x, weights, "o", color=BLUE, markersize=6 * size, label="prior")

    (first, second), overlaps, strengths = strongest_links(prior)
    t = np.linspace(0, 1, 25)[:, None]
    gaps = x[second] - x[first]
    heights = 0.25 * weights.max() * np.sqrt(np.abs(gaps) / (np.ptp(x) or 1))
    arches = weights[first] * (1 - t) + weights[second] * t + 4 * t * (1 - t) * heights
    paths = np.array([x[first] + t * gaps, arches]).T
    links = draw_links(ax, paths, overlaps, LINK_WIDTH * size * strengths)

    x_axis(ax, scene.names[0], *ends)
    risk = scene.profiles.get("risk")
    top = arches.max(initial=weights.max())
    y_axis(ax, "prior mass", 0, top * (1 if risk is None else 1.3))
    mesh = prior.outline or getattr(risk, "mesh", None)
    if risk is not None and mesh is not None:
        twin = ax.twinx()
        x = midpoints(ends, SAMPLES)
        values = inside_only(risk, mesh, x[None])
        twin.plot(x, values, color=GREEN, label="risk of its Bayes estimator")
        twin.axhline(scene.bound, color=RED, ls="--", linewidth=1.2, label="bound")
        y_axis(twin, "mean-square error", 0, np.nanmax(values, initial=scene.bound))
        legend(twin, ax, twin)
    return links


def on_plane(ax: Axes, prior: PointMasses, scene: Scene, view: View) -> LineCollection:
    """Discs with the areas of the masses, projected on two axes, and their links."""
    points = prior.points[list(view.axes)]
    size = crowding(prior)
    areas = MASS_AREA * size**2 * prior.weights / prior.weights.max()
    x, y = points
    ax.scatter(x, y, areas, BLUE, edgecolors="white", linewidths=0.4, zorder=3)
    pairs, overlaps, strengths = strongest_links(prior)
    links = draw_links(ax, points[:, pairs].T, overlaps, LINK_WIDTH * size * strengths)

    limits = view.limits + 0.06 * np.diff(view.limits) * [-1, 1]
    ax.set(xlim=limits[0], ylim=limits[1])
    if prior.outline is not None and len(prior.points) == 2:
        outline = list(view.outline(boundary_pieces(prior.outline)))
        boundary = LineCollection(outline, color="black", linewidth=1, zorder=1)
        ax.add_collection(boundary, autolim=False)
        ax.set_box_aspect(aspect(limits))
    for axis, index in zip((ax.xaxis, ax.yaxis), view.axes, strict=True):
        low, high = view.window[:, index]
        label_axis(axis, scene.names[index], low, high, ticks=5)
    return links
