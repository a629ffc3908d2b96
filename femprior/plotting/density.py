"""Pictures of a prior with a density on Θ."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from scipy.spatial import KDTree

from femprior.arrays import Array
from femprior.distributions import MeshPrior, PointMasses, interior_psi
from femprior.plotting import line
from femprior.plotting.canvas import RED, legend, panels
from femprior.plotting.geometry import DrawnDomain, View, grids, midpoints, slices
from femprior.plotting.maps import (
    PIXELS,
    affordable,
    draw_maps,
    map_panels,
    rings,
    segments,
)
from femprior.plotting.peaks import VISIBLE, other_peaks, windows
from femprior.plotting.scene import Scene


def draw_line(prior: MeshPrior, scene: Scene, ax: Axes | None) -> Axes:
    """The density of one parameter, with a zoom if it is narrow, and any bias."""
    space = DrawnDomain.of(prior.outline, scene.names)
    shown = windows(prior, space.box)
    count = len(shown) + bool(scene.biases)
    axs = panels(ax, count, count, 6 if count == 1 else 4.8, 3.8)
    # Each panel has the points of the zoom, so that the whole shows a narrow peak too.
    close = midpoints(shown[-1][:, 0], line.SAMPLES)
    for panel, window in zip(axs, shown, strict=False):
        x = np.union1d(close.clip(*window), midpoints(window[:, 0], line.SAMPLES))
        line.density_panel(panel, prior, space, x)
        if scene.ties.size and panel is axs[0]:
            rings(panel, scene.ties * [[1], [0]], "as hard")
        if prior.boundary is not None:
            line.end_masses(panel, prior.boundary.points[0], prior.boundary.weights)
        if profile := scene.profiles.get("potential"):
            x = x[:: 1 + len(shown) * len(x) // affordable(profile)]
            potential = space.values(profile, x[None])
            line.potential_axis(panel, x, potential, scene.energy, window is shown[-1])
    if scene.biases:
        biases = [space.values(bias, close[None]) for bias in scene.biases]
        line.bias_panel(axs[-1], scene.names[0], close, biases)
    return axs[0]


def draw_map(prior: MeshPrior, scene: Scene, ax: Axes | None) -> Axes:
    """The prior, a zoom if it is narrow, and any bias. In 3-D each is three slices."""
    space = DrawnDomain.of(prior.outline, scene.names)
    shown = windows(prior, space.box)
    masses = prior.boundary if prior.boundary_mass > VISIBLE else None
    # A slice through a peak on the boundary could miss the domain.
    centre = prior.peak
    if masses and len(shown) == 1:
        centre = np.average(masses.points, axis=1, weights=masses.weights)
    views = [slices(window, centre) for window in shown]
    axs = map_panels(ax, views[0], len(shown) + bool(scene.biases))
    rows = np.reshape(np.array(axs), (-1, len(views[0])))

    psi = interior_psi(prior)
    densities = [space.values(psi, grids(row, PIXELS)) ** 2 for row in views]
    top = line.density_top(prior, densities[-1], space.box)
    scale = Normalize(0, top)
    for row, each, density in zip(rows, views, densities, strict=False):
        draw_maps(row, space, each, density, "YlGnBu", scale, "prior density")
    peaks = np.column_stack([prior.peak, other_peaks(prior), scene.ties])
    if peaks.shape[1] > 1 or len(shown) > 1:
        for panel, view in zip(rows[0], views[0], strict=True):
            rings(panel, peaks[view.axes], "hardest")
        legend(ax=axs[0], below=True)
    if masses:
        boundary_mass(rows[len(shown) - 1], space, views[-1], masses)
    if scene.biases:
        visible = densities[-1] > VISIBLE * min(top, np.nanmax(densities[-1]))
        bias_maps(rows[-1], space, views[-1], scene, visible)
    return axs[0]


def boundary_mass(
    axs: Sequence[Axes], space: DrawnDomain, views: Sequence[View], masses: PointMasses
) -> None:
    """Thicken the outline in proportion to a Gaussian kernel estimate of the mass."""
    size = np.ptp(views[0].window, axis=0)
    tree = KDTree(masses.points.T / size)
    outlines = [view.outline(space.boundary) for view in views]
    places = np.hstack(outlines).mean(axis=2).T / size
    # The kernel is wide enough to bridge the gaps between the masses.
    reach = np.clip(1.5 * tree.query(places)[0].max(initial=0), 0.04, 0.2)
    near = KDTree(places).sparse_distance_matrix(tree, 3 * reach, output_type="ndarray")
    kernel = np.exp(-0.5 * (near["v"] / reach) ** 2)
    amounts = np.bincount(near["i"], masses.weights[near["j"]] * kernel, len(places))
    widths = 6 * amounts / (amounts.max(initial=0) or 1)
    for ax, view, outline in zip(axs, views, outlines, strict=True):
        own, widths = np.split(widths, [outline.shape[1]])
        segments(ax, outline[view.axes], color=RED, linewidths=own, zorder=1.5)
    label = f"mass on the boundary: {masses.weights.sum():.3g}"
    axs[0].plot([], [], color=RED, linewidth=4, label=label)
    legend(axs[0], below=True)


def bias_maps(
    axs: Sequence[Axes],
    space: DrawnDomain,
    views: Sequence[View],
    scene: Scene,
    shown: Array,
) -> None:
    """The bias of one target, or its length for several, at the pixels that are shown.

    The prior does not determine it elsewhere. If the targets are the parameters,
    arrows show its direction.
    """
    theta = grids(views, PIXELS)
    biases = np.full((len(scene.biases), *shown.shape), np.nan)
    biases[:, shown] = [bias(theta[:, shown]) for bias in scene.biases]
    length = np.linalg.norm(biases, axis=0)
    top = np.nanmax(length, initial=0) or 1
    if len(biases) == 1:
        draw_maps(axs, space, views, biases[0], "PRGn", Normalize(-top, top), "bias")
        return
    name = "length of the bias"
    draw_maps(axs, space, views, length, "Greens", Normalize(0, top), name)
    if scene.targets == scene.names:
        step = shown.shape[-1] // 16
        for i, (ax, view) in enumerate(zip(axs, views, strict=True)):
            few = np.s_[view.axes, i, step // 2 :: step, step // 2 :: step]
            ax.quiver(*theta[few], *biases[few], angles="xy", scale=16 * top)
