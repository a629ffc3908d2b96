"""Pictures of point masses, linked where their data can be confused."""

import re
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize

from femprior.arrays import TINY, Array
from femprior.distributions import PointMasses
from femprior.plotting.canvas import BLUE, GREEN, RED, colour_bar, legend, panels
from femprior.plotting.geometry import DrawnDomain, View, around, midpoints
from femprior.plotting.line import LIGHTEST, SAMPLES, x_axis, y_axis
from femprior.plotting.maps import frame, map_panels, segments
from femprior.plotting.peaks import with_zoom
from femprior.plotting.scene import Scene

ORANGES = ListedColormap(colormaps["Oranges"](np.linspace(0.25, 1, 256)))
# A link is drawn if it has this share of the strongest one's strength, and is among so
# many of the strongest.
WEAKEST_LINK = 0.05
MOST_LINKS = 150


class Network(NamedTuple):
    """The masses that can be seen, and their strongest links."""

    points: Array  # (p, m)
    weights: Array  # (m,)
    pairs: Array  # (links, 2): the masses that each link joins
    ends: Array  # (p, links, 2): their points, the short way round any circle
    overlaps: Array  # (links,)
    strengths: Array  # √(π_i π_j) times the overlap, as a share of the largest

    @classmethod
    def of(cls, prior: PointMasses) -> "Network":
        heavy = np.flatnonzero(prior.weights > LIGHTEST * prior.weights.max())
        points = prior.points[:, heavy]
        weights = prior.weights[heavy]
        overlaps = np.zeros((0, 0))
        if prior.overlaps is not None:
            overlaps = np.triu(prior.overlaps[np.ix_(heavy, heavy)], 1)
        pairs = np.argwhere(overlaps)
        strengths = np.sqrt(weights[pairs].prod(axis=1)) * overlaps[tuple(pairs.T)]
        strengths /= strengths.max(initial=TINY)
        links = strengths.argsort()[-MOST_LINKS:]
        links = links[strengths[links] > WEAKEST_LINK]
        # A link across the cut of a circle is drawn from both of its ends.
        ends = points[:, pairs[links]]
        is_cut = (around(prior.outline, ends, ends[..., :1]) != ends).any(axis=(0, 2))
        drawn = np.vstack([pairs[links], pairs[links[is_cut], ::-1]])
        links = np.append(links, links[is_cut])
        ends = around(prior.outline, points[:, drawn], points[:, drawn[:, :1]])
        shown = overlaps[tuple(pairs[links].T)]
        return cls(points, weights, drawn, ends, shown, strengths[links])

    @property
    def size(self) -> float:
        """The factor by which marks shrink when there are many."""
        return float(np.clip(np.sqrt(30 / len(self.weights)), 0.35, 1))

    def draw_links(self, ax: Axes, paths: Array) -> LineCollection:
        """Paths (2, links, vertices), coloured by their overlaps."""
        links = segments(ax, paths, lw=3 * self.size * self.strengths, zorder=1.5)
        links.set(array=self.overlaps, cmap=ORANGES, norm=Normalize(0, 1))
        return links


def draw_masses(prior: PointMasses, scene: Scene, ax: Axes | None) -> Axes:
    """The masses on Θ or on pairs of parameters, with a zoom if they lie close."""
    network = Network.of(prior)
    space, shown = _space_and_windows(prior, network.points, scene)
    p = len(network.points)
    if p == 1:
        axs = panels(ax, len(shown), len(shown), 6.4, 3.8)
        for panel, window in zip(axs, shown, strict=True):
            links = on_line(panel, network, scene, window[:, 0])
            if "risk" in scene.profiles and space.mesh is not None:
                risk_axis(panel, space, scene, midpoints(window[:, 0], SAMPLES))
    else:
        planes = informative_planes(network, scene)
        views = [View(pair, window, prior.peak) for window in shown for pair in planes]
        axs = map_panels(ax, views[: len(planes)], len(shown))
        for panel, view in zip(axs, views, strict=True):
            links = on_plane(panel, network, view)
            # The outline of a slice would mislead in a projection.
            frame(panel, space if p == 2 else replace(space, mesh=None), view)
    if network.pairs.size:
        # The risk has its axis on the right too.
        gap = 0.9 if "risk" in scene.profiles and p == 1 else 0.15
        colour_bar(axs[-1], links, "overlap of the data", gap)
    return axs[0]


def _space_and_windows(
    prior: PointMasses, points: Array, scene: Scene
) -> tuple[DrawnDomain, list[Array]]:
    """Θ, or else a box around the points (p, m); and that box with any zoom."""
    low = points.min(axis=1)
    high = points.max(axis=1)
    # Files of format 1 hold the mesh only with the risk.
    mesh = prior.outline or getattr(scene.profiles.get("risk"), "mesh", None)
    if mesh is None:
        room = (low == high) * (np.abs(low) / 10 + (low == 0))
        space = DrawnDomain(
            scene.names, np.array([low - room, high + room]), np.isfinite
        )
    else:
        space = DrawnDomain.of(mesh, scene.names)
    # A zoom has the shape of the whole.
    widths = np.ptp(space.box, axis=0)
    share = ((high - low) / widths).max()
    corners = (low + high + np.outer([-share, share], widths)) / 2
    return space, with_zoom(space.box, corners.T)


def informative_planes(network: Network, scene: Scene) -> list[list[int]]:
    """The pairs of parameters to show: all of them up to three parameters.

    With more, the first axis is the most varied target. It is paired with the other
    targets, and then with the nuisance parameters that vary most with it.
    """
    points = network.points
    if len(points) <= 3:
        return list(map(list, combinations(range(len(points)), 2)))
    words = [*scene.targets, *re.findall(r"\w+", " ".join(scene.targets))]
    is_target = np.isin(scene.names, words)
    centred = points - points.mean(axis=1, keepdims=True)
    deviations = centred.std(axis=1) + TINY
    relative = deviations / (np.abs(points).max(axis=1) + 1e-200)
    # A parameter that the search has left nearly constant shows nothing.
    varied = relative > 1e-6
    lead = np.lexsort([deviations, is_target, varied])[-1]
    # Each relative deviation is weighted by the share that a parabola explains.
    standard = centred / deviations[:, None]
    explained = ((standard @ np.linalg.qr(np.vander(standard[lead], 3)).Q) ** 2).sum(1)
    ranked = np.lexsort([explained * relative, is_target, varied])[::-1]
    return [[lead, other] for other in ranked[ranked != lead][:3]]


def on_line(ax: Axes, network: Network, scene: Scene, ends: Array) -> LineCollection:
    """Stems, joined by arches."""
    x = network.points[0]
    weights = network.weights
    ax.vlines(x, 0, weights, color=BLUE, linewidth=1.8 * network.size)
    ax.plot(x, weights, "o", color=BLUE, markersize=6 * network.size, label="prior")
    t = np.linspace(0, 1, 25)
    paths = np.array([network.ends[0], weights[network.pairs]]) @ [1 - t, t]
    spans = np.ptp(paths[0], axis=1) / (np.ptp(x) or 1)
    paths[1] += weights.max() * np.outer(np.sqrt(spans), t * (1 - t))
    x_axis(ax, scene.names[0], *ends)
    y_axis(ax, "prior mass", 0, 1.3 * paths[1].max(initial=weights.max()))
    return network.draw_links(ax, paths)


def risk_axis(ax: Axes, space: DrawnDomain, scene: Scene, x: Array) -> None:
    """The risk of the masses' Bayes estimator, and the bound, on a second axis."""
    twin = ax.twinx()
    risk = space.values(scene.profiles["risk"], x[None])
    twin.plot(x, risk, color=GREEN, label="risk of its Bayes estimator")
    twin.axhline(scene.bound, color=RED, ls="--", linewidth=1.2, label="bound")
    y_axis(twin, "mean-square error", 0, np.nanmax(risk, initial=scene.bound))
    legend(twin, ax)


def on_plane(ax: Axes, network: Network, view: View) -> LineCollection:
    """Discs with the areas of the masses, projected on two axes, and their links."""
    points = network.points[view.axes]
    areas = 130 * network.size**2 * network.weights / network.weights.max()
    ax.scatter(
        points[0], points[1], areas, BLUE, edgecolors="white", linewidths=0.4, zorder=3
    )
    return network.draw_links(ax, network.ends[view.axes])
