"""A function on the plane of two parameters, or on slices of more."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, Normalize
from scipy import ndimage

from femprior.arrays import Array
from femprior.distributions import ModelProfile, Profile
from femprior.plotting.canvas import (
    RED,
    brief,
    colour_bar,
    coordinate,
    label_axis,
    panels,
)
from femprior.plotting.geometry import DrawnDomain, View, grids
from femprior.plotting.peaks import MAX_ASPECT

# The pixels of a map, or of its three slices together. The outline then covers their
# steps in print.
PIXELS = 200_000
# Any other function than the prior is evaluated at fewer points, and interpolated.
FEWEST_EVALUATIONS = 100
MOST_EVALUATIONS = 10_000
# Between these limits their costs add up to this, which takes about half a second.
WORK = 3_000_000


def affordable(profile: Profile) -> int:
    """At how many points a picture evaluates the profile."""
    cost = profile.cost if isinstance(profile, ModelProfile) else 1
    return int(np.clip(WORK // cost, FEWEST_EVALUATIONS, MOST_EVALUATIONS))


def map_panels(ax: Axes | None, views: Sequence[View], count: int) -> list[Axes]:
    """Room for this many maps of each view."""
    if len(views) > 1:
        return panels(ax, count * len(views), len(views), 3.8, 3.4)
    height = np.clip(4 * aspect(views[0].limits), 1.5, 4.6)
    return panels(ax, count, count, 5.6, height + 1)


def aspect(limits: Array) -> float:
    """The height of a panel over its width."""
    width, height = np.ptp(limits, axis=1)
    return height / width if 1 / MAX_ASPECT <= height / width <= MAX_ASPECT else 0.75


def frame(ax: Axes, space: DrawnDomain, view: View) -> None:
    """The outline of Θ in one view, if it has a mesh, and the labelled axes."""
    limits = view.limits + 0.04 * np.diff(view.limits) * [-1, 1]
    ax.set(xlim=limits[0], ylim=limits[1], box_aspect=aspect(limits))
    for axis, index in zip((ax.xaxis, ax.yaxis), view.axes, strict=True):
        label_axis(axis, space.names[index], *view.window[:, index])
    if space.mesh is not None:
        segments(ax, view.outline(space.boundary)[view.axes], color="k", linewidth=1)
        ax.spines[["top", "right"]].set_visible(False)


def segments(ax: Axes, paths: Array, **style: Any) -> LineCollection:
    """Draw m polygonal lines (2, m, vertices)."""
    lines = LineCollection(list(paths.transpose(1, 2, 0)), capstyle="round", **style)
    ax.add_collection(lines, autolim=False)
    return lines


def rings(ax: Axes, points: Array, label: str) -> None:
    """Mark points (2, m), or one point (2,)."""
    ax.plot(
        *points, "o", color=RED, mfc="none", ms=11, mew=1.5, label=label, clip_on=False
    )


def draw_maps(
    axs: Sequence[Axes],
    space: DrawnDomain,
    views: Sequence[View],
    values: Array,
    colours: str | Colormap,
    norm: Normalize,
    name: str,
) -> None:
    """Values (views, side, side) on the `grids` of some views, with one colour bar."""
    fine = grids(views, PIXELS)
    for i, (ax, view, pixels) in enumerate(zip(axs, views, values, strict=False)):
        if 2 * len(pixels) < fine.shape[-1]:
            # Infinite values take the last colour.
            pixels = enlarged(np.minimum(pixels, norm.inverse(1.01)), fine.shape[-1])
            pixels[~space.holds(fine[:, i])] = np.nan
        extent = tuple(view.limits.flat)
        image = ax.imshow(
            pixels, colours, norm, aspect="auto", origin="lower", extent=extent
        )
        frame(ax, space, view)
        widths = np.ptp(view.window, axis=0)
        held = [
            f"{space.names[j]} = {coordinate(view.point[j], 10 * widths[j])}"
            for j in view.fixed
        ]
        ax.set_title(brief(", ".join(held)), fontsize="medium")
    colour_bar(ax, image, name)


def enlarged(pixels: Array, side: int) -> Array:
    """Bilinear interpolation on a finer grid. A NaN takes the nearest value first."""
    nearest = ndimage.distance_transform_edt(np.isnan(pixels), return_indices=True)[1]
    filled = pixels[tuple(nearest)]
    factor = side / len(pixels)
    return ndimage.zoom(filled, factor, order=1, mode="nearest", grid_mode=True)
