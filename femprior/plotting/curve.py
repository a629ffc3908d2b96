"""Pictures of a prior on a curve."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from femprior.distributions import Curve, interior_psi
from femprior.plotting import line
from femprior.plotting.canvas import BLUE, brief, legend, panels, scale_of
from femprior.plotting.geometry import DrawnDomain, around, grids, midpoints, slices
from femprior.plotting.maps import (
    affordable,
    draw_maps,
    frame,
    rings,
    segments,
)
from femprior.plotting.peaks import windows
from femprior.plotting.scene import Scene

ALONG = "position s along the curve"
GREYS = ListedColormap(colormaps["Greys"](np.linspace(0.06, 0.7, 256)))
ARROW = {"arrowstyle": "-|>", "color": BLUE, "shrinkA": 0, "shrinkB": 0}
# So many parameters get a colour and a name. Those that move less are grey.
MOST_NAMED = 8


def draw_curve(curve: Curve, scene: Scene, ax: Axes | None) -> Axes:
    """Where the curve runs, and the density and any bias along it."""
    bias = curve.with_bias(scene.profiles).bias
    maps = 3 if curve.outline and len(curve.points) == 3 else 1
    count = maps + 1 + (bias is not None)
    axs = panels(ax, count, 2 if count in (2, 4) else 3, 4.8, 3.9)
    if curve.outline is None or len(curve.points) == 1:
        parameters(axs[0], curve, scene.names)
    else:
        on_domain(axs[:maps], curve, DrawnDomain.of(curve.outline, scene.names), scene)

    along = DrawnDomain.of(curve.psi.mesh, [ALONG])
    s = midpoints(windows(curve, along.box)[-1][:, 0], line.SAMPLES)
    line.density_panel(axs[maps], curve, along, s)
    line.end_masses(axs[maps], along.box[:, 0], np.array(curve.end_masses))
    if curve.potential is not None:
        potential = np.interp(s, curve.s, curve.potential)
        line.potential_axis(axs[maps], s, potential, scene.energy, close=True)
    if bias is not None:
        line.bias_panel(axs[-1], ALONG, s, [np.interp(s, curve.s, bias)])
    return axs[0]


def on_domain(
    axs: Sequence[Axes], curve: Curve, space: DrawnDomain, scene: Scene
) -> None:
    """The curve over the potential.

    With three parameters it is projected onto the three slices through its peak.
    """
    views = slices(space.box, curve.peak)
    if "potential" in scene.profiles:
        potential = scene.profiles["potential"]
        values = space.values(potential, grids(views, affordable(potential)))
        draw_maps(axs, space, views, values, GREYS, scale_of(values), "potential nM")
    s = midpoints(curve.s[[0, -1]], line.SAMPLES)
    points = around(space.mesh, curve.at(s), space.box.mean(axis=0))
    starts = points[:, :-1]
    steps = np.stack([starts, around(space.mesh, points[:, 1:], starts)], axis=2)
    density = interior_psi(curve)(s[None, 1:]) ** 2
    widths = 1 + 6 * density / max(density.max(), 1 / np.ptp(s))
    for ax, view in zip(axs, views, strict=True):
        if not ax.images:
            frame(ax, space, view)
        segments(ax, steps[view.axes], color=BLUE, linewidths=widths)
        tail, head = steps[view.axes, -1].T
        ax.annotate("", head, tail, arrowprops=ARROW)
        rings(ax, curve.peak[view.axes], "peak")
    ax.plot([], [], color=BLUE, linewidth=3, label="curve, as wide as its density")
    legend(ax, below=True)


def parameters(ax: Axes, curve: Curve, names: Sequence[str]) -> None:
    """Each parameter along the curve, from the low end of its range to the high end."""
    low, high = curve.bounds
    fractions = (curve.points.T - low) / (high - low)
    named = np.sort(np.argsort(-np.ptp(fractions, axis=0))[:MOST_NAMED])
    ax.plot(curve.s, np.delete(fractions, named, axis=1), color="0.8")
    styles = ("-", "--", "-.", ":")  # parameters often run on top of each other
    lines = [ax.plot(curve.s, fractions[:, i], styles[i % 4])[0] for i in named]
    labels = [brief(names[i]) for i in named]
    ax.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    ax.set(ylim=(-0.04, 1.04), ylabel="place in the parameter's range")
    ax.set_yticks([0, 0.5, 1], ["low", "middle", "high"])
    line.x_axis(ax, ALONG, curve.s[0], curve.s[-1])
