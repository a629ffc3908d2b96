"""Pictures of a prior on a curve."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize

from femprior.arrays import Array
from femprior.distributions import Curve, inner
from femprior.domains.mesh import Mesh
from femprior.plotting.canvas import BLUE, RED, colour_bar, panels
from femprior.plotting.geometry import midpoints, views, zoom_and_peaks
from femprior.plotting.line import (
    SAMPLES,
    bias_panel,
    density_panel,
    end_masses,
    x_axis,
)
from femprior.plotting.maps import DomainMap, legend_below
from femprior.plotting.scene import Scene

ALONG = "position $s$ along the curve"
# Up to this many parameters get a line each; more get a row each in an image.
MAX_LINES = 8
# A potential that spans more than this factor is coloured by its logarithm.
LOG_RANGE = 30.0
# The curve is drawn up to this many points wide, where its density is highest.
CURVE_WIDTH = 7.0


def draw_curve(curve: Curve, scene: Scene, ax: Axes | None) -> Axes:
    """Where the curve runs, and the density and any bias along it."""
    ends = curve.s[[0, -1]]
    bias = curve.with_bias(scene.profiles).bias
    window = zoom_and_peaks(curve, ends[:, None])[0]
    shown = ends if window is None else window[:, 0]
    maps = 3 if curve.outline and len(curve.points) == 3 else 1
    count = maps + 1 + (bias is not None)
    columns = 2 if count in (2, 4) else 3
    axs = panels(ax, [4.8] * columns, [3.9] * (1 + (maps > 1)), count)
    if curve.outline is None or len(curve.points) == 1:
        parameters(axs[0], curve, scene.names)
    else:
        on_domain(axs[:maps], curve, curve.outline, scene)
    s = midpoints(shown, SAMPLES)
    potential = None
    if curve.potential is not None:
        potential = np.interp(s, curve.s, curve.potential)
    density_panel(axs[maps], curve, s, potential, scene.energy)
    if bias is not None:
        bias_panel(axs[-1], s, [np.interp(s, curve.s, bias)])
    for panel in axs[maps:]:
        x_axis(panel, ALONG, *shown)
    end_masses(axs[maps], ends, np.array(curve.end_masses))
    return axs[0]


def on_domain(axs: Sequence[Axes], curve: Curve, mesh: Mesh, scene: Scene) -> None:
    """The curve over the potential.

    With three parameters it is projected onto the three slices through its peak.
    """
    domain_map = DomainMap(mesh, scene.names)
    shown = views(domain_map.box, curve.peak)
    potential = scene.profiles.get("potential")
    values = domain_map.pixels(
        potential or (lambda theta: np.zeros(theta.shape[1])), shown
    )
    greys = ListedColormap(colormaps["Greys"](np.linspace(0.06, 0.7, 256)))
    norm = potential_scale(values)
    s = np.linspace(curve.s[0], curve.s[-1], 400)
    points = curve.at(s)
    density = inner(curve)((s[None, 1:] + s[None, :-1]) / 2) ** 2
    widths = 1 + (CURVE_WIDTH - 1) * density / max(density.max(), 1 / (s[-1] - s[0]))
    for ax, view, pixels in zip(axs, shown, values, strict=True):
        image = domain_map.draw(ax, view, pixels, greys, norm)
        path = points[list(view.axes)].T
        segments = np.stack([path[:-1], path[1:]], axis=1)
        line = LineCollection(list(segments), color=BLUE, linewidths=widths)
        line.set_capstyle("round")
        ax.add_collection(line)
        arrow = {"arrowstyle": "-|>", "color": BLUE, "shrinkB": 0}
        ax.annotate("", path[-1], path[-4], arrowprops=arrow)
        ax.plot(
            *curve.peak[list(view.axes)],
            "o",
            color=RED,
            markeredgecolor="white",
            markersize=7,
            label="peak",
        )
    axs[-1].plot([], [], color=BLUE, linewidth=3, label="curve, as wide as its density")
    legend_below(axs[-1])
    if potential is not None:
        colour_bar(axs[len(axs) // 2], image, "potential $nM$")


def potential_scale(values: Array) -> Normalize:
    """Colours from the least potential to nearly the largest, which may be infinite."""
    if np.isnan(values).all():
        return Normalize(0, 1)
    low, high = np.nanquantile(values, [0, 0.98])
    if high - low <= 1e-9 * abs(high):
        return Normalize(0, 4 * high or 1)
    return LogNorm(low, high) if 0 < LOG_RANGE * low < high else Normalize(low, high)


def parameters(ax: Axes, curve: Curve, names: Sequence[str]) -> None:
    """Each parameter along the curve, from the low end of its range to the high end."""
    s = np.linspace(curve.s[0], curve.s[-1], 400)
    low, high = curve.bounds[:, :, None]
    fractions = (curve.at(s) - low) / (high - low)
    name = "place in the parameter's range"
    if len(names) <= MAX_LINES:
        styles = ("-", "--", "-.", ":")  # parameters often run on top of each other
        lines = [
            ax.plot(s, row, linestyle=styles[i % 4])[0]
            for i, row in enumerate(fractions)
        ]
        ax.legend(
            lines,
            names,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize="small",
        )
        ax.set(ylim=(-0.04, 1.04), ylabel=name)
        ax.set_yticks([0, 0.25, 0.5, 0.75, 1], ["low", "", "middle", "", "high"])
        x_axis(ax, ALONG, s[0], s[-1])
        return
    extent = (s[0], s[-1], len(names) - 0.5, -0.5)
    image = ax.imshow(
        fractions,
        "coolwarm",
        vmin=0,
        vmax=1,
        extent=extent,
        aspect="auto",
        interpolation="nearest",
    )
    step = len(names) // 21 + 1
    ax.set_yticks(range(0, len(names), step), names[::step], fontsize="small")
    x_axis(ax, ALONG, s[0], s[-1])
    ax.set(xlim=extent[:2], ylabel="parameter")
    colour_bar(ax, image, name).set_ticks([0, 0.5, 1], labels=["low", "middle", "high"])
