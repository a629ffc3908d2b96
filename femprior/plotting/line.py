"""Pictures over one coordinate: a density above its potential, and a bias."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior, inner
from femprior.plotting.canvas import BLUE, GREEN, GREY, RED, label_axis, panels
from femprior.plotting.geometry import (
    bounding_box,
    clipped_maximum,
    inside_only,
    midpoints,
    zoom_and_peaks,
)
from femprior.plotting.scene import Scene

SAMPLES = 1500
# Room above the curves.
HEADROOM = 1.08
# The potential's axis reaches this many times the energy's height above the floor of
# the well.
WELL_HEIGHT = 4.0
# The share of the samples that may belong to the spikes beside mass at the ends.
SPIKE_SHARE = 0.015
# Masses lighter than this fraction of the heaviest are not drawn.
LIGHTEST = 5e-3


def draw_line(prior: MeshPrior, scene: Scene, ax: Axes | None) -> Axes:
    """The density of one parameter, with a zoom if it is narrow, and any bias."""
    box = bounding_box(prior.outline)
    window = zoom_and_peaks(prior, box)[0]
    windows = [box] if window is None else [box, window]
    count = len(windows) + bool(scene.biases)
    axs = panels(ax, [6.0] if count == 1 else [4.6] * count, [3.8])
    potential = scene.profiles.get("potential")
    roles = [""] if window is None else ["overview", "zoom"]
    for panel, shown, role in zip(axs, windows, roles, strict=False):
        # The points of the zoom are included, so that the overview shows a narrow peak.
        x = midpoints(shown[:, 0], SAMPLES)
        x = np.union1d(x, midpoints(windows[-1][:, 0], SAMPLES))
        values = None
        if potential is not None:
            values = inside_only(potential, prior.outline, x[None])
        density_panel(panel, prior, x, values, scene.energy, role)
        x_axis(panel, scene.names[0], *shown[:, 0])
        if prior.boundary is not None:
            end_masses(panel, prior.boundary.points[0], prior.boundary.weights)
    if window is not None:
        axs[1].set_title("zoom", fontsize="medium")
    if scene.biases:
        x = midpoints(windows[-1][:, 0], SAMPLES)
        biases = [inside_only(bias, prior.outline, x[None]) for bias in scene.biases]
        bias_panel(axs[-1], x, biases)
        x_axis(axs[-1], scene.names[0], *windows[-1][:, 0])
    return axs[0]


def x_axis(ax: Axes, name: str, low: float, high: float) -> None:
    """Let the horizontal axis run from low to high, with a small margin."""
    margin = 0.02 * (high - low)
    ax.set_xlim(low - margin, high + margin)
    label_axis(ax.xaxis, name, low, high)


def y_axis(ax: Axes, name: str, low: float, high: float) -> None:
    """Let the vertical axis run from low to somewhat above high."""
    high = low + HEADROOM * (high - low) if high > low else low + (abs(low) or 1)
    ax.set_ylim(low, high)
    label_axis(ax.yaxis, name, low, high)


def density_panel(
    ax: Axes,
    prior: MeshPrior | Curve,
    x: Array,
    potential: Array | None,
    energy: float | None,
    role: str = "",
) -> None:
    """ψ² at x, with the potential and the energy on a second axis.

    The role is "overview" or "zoom" in a picture that has both, and else empty.
    """
    psi = inner(prior)
    density = inside_only(psi, psi.mesh, x[None]) ** 2
    ax.plot(x, density, color=BLUE, label="prior")
    ax.fill_between(x, density, color=BLUE, alpha=0.2, linewidth=0)
    spikes = 0 if prior.layer is None else SPIKE_SHARE
    y_axis(ax, "prior density", 0, clipped_maximum(density, spikes))
    if potential is None or np.isnan(potential).all():
        return
    twin = ax.twinx()
    twin.plot(x, potential, color=GREY, linewidth=1.2, label="potential $nM$")
    low = np.nanmin(potential)
    high = float(np.nanquantile(potential, 0.9))
    if energy is not None:
        twin.axhline(
            energy, color=RED, linestyle="--", linewidth=1.2, label=r"energy $E_{\min}$"
        )
        low = min(low, energy)
        if role != "overview":
            high = min(high, low + WELL_HEIGHT * (energy - low))
        high = max(high, low + 1.3 * (energy - low))
    # The axis starts at 0 if the potential is flat or comes near 0.
    from_zero = low < 0.2 * high or high - low <= 1e-12 * high
    y_axis(twin, "potential", 0 if from_zero else low - 0.03 * (high - low), high)
    if role != "zoom":
        legend(twin, ax, twin)


def legend(ax: Axes, *sources: Axes) -> None:
    """One row above the axes, where it covers nothing."""
    handles = [
        handle for source in sources for handle in source.get_legend_handles_labels()[0]
    ]
    ax.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
        handlelength=1.6,
        borderaxespad=0.1,
    )


def end_masses(ax: Axes, places: Array, masses: Array) -> None:
    """Arrows for the masses at the ends of a density, labelled with their weights."""
    low, high = ax.get_xlim()
    where = ax.get_xaxis_transform()
    for place, mass in zip(places, masses, strict=True):
        if mass > LIGHTEST * masses.max() and low <= place <= high:
            height = 0.4 + 0.5 * mass / max(masses.max(), 0.5)
            left = place < (low + high) / 2
            ax.plot(
                [place] * 2,
                [0, height],
                color=RED,
                marker="^",
                markevery=[1],
                linewidth=2,
                transform=where,
            )
            box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1}
            label = ax.annotate(
                f"mass {mass:.3g}",
                (place, height),
                (7 if left else -7, 0),
                where,
                "offset points",
                bbox=box,
            )
            label.set(
                color=RED, size="small", ha="left" if left else "right", va="center"
            )


def bias_panel(ax: Axes, x: Array, biases: Sequence[Array]) -> None:
    for index, values in enumerate(biases):
        colour = GREEN if len(biases) == 1 else None
        ax.plot(x, values, color=colour, label=f"target {index + 1}")
    ax.axhline(0, color=GREY, linewidth=0.6)
    label_axis(ax.yaxis, "bias", *ax.get_ylim())
    if len(biases) > 1:
        legend(ax, ax)
