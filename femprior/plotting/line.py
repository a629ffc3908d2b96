"""Panels over one coordinate: a density above its potential, and a bias."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior, interior_psi
from femprior.plotting.canvas import BLUE, GREEN, GREY, RED, label_axis, legend
from femprior.plotting.geometry import DrawnDomain

# The points of a line.
SAMPLES = 600
# Masses lighter than this fraction of the heaviest are not drawn.
LIGHTEST = 5e-3


def x_axis(ax: Axes, name: str, low: float, high: float) -> None:
    """Let the horizontal axis run from low to high, with a small margin."""
    margin = 0.02 * (high - low)
    ax.set_xlim(low - margin, high + margin)
    label_axis(ax.xaxis, name, low, high)


def y_axis(ax: Axes, name: str, low: float, high: float) -> None:
    """Let the vertical axis run from low to somewhat above high."""
    high = low + (1.08 * (high - low) or 1)
    ax.set_ylim(low, high)
    label_axis(ax.yaxis, name, low, high)


def density_top(prior: MeshPrior | Curve, density: Array, box: Array) -> float:
    """The top of the scale for evenly spread samples of a density in a box (2, p).

    Next to mass on the boundary the density is unbounded, so the spikes that hold a
    quarter of its mass may be cut off. A density with next to no mass looks empty.
    """
    values = density[density > 0]
    top = values.max(initial=0)
    if prior.layer is None or not top:
        return top or 1
    usual = np.quantile(values, 0.75, weights=values, method="inverted_cdf")
    return max(min(top, 1.5 * usual), 0.2 / np.ptp(box, axis=0).prod())


def density_panel(
    ax: Axes, prior: MeshPrior | Curve, space: DrawnDomain, x: Array
) -> None:
    """ψ² at x, on an interval."""
    density = space.values(interior_psi(prior), x[None]) ** 2
    ax.plot(x, density, color=BLUE, label="prior")
    ax.fill_between(x, density, color=BLUE, alpha=0.2, linewidth=0)
    x_axis(ax, space.names[0], x[0], x[-1])
    y_axis(ax, "prior density", 0, density_top(prior, density, space.box))


def potential_axis(
    ax: Axes, x: Array, potential: Array, energy: float | None, close: bool
) -> None:
    """The potential and the energy on a second axis. A `close` one shows the well."""
    finite = potential[np.isfinite(potential)]
    if not finite.size:
        return
    twin = ax.twinx()
    twin.plot(x, potential, color=GREY, linewidth=1.2, label="potential $nM$")
    low, high = np.quantile(finite, [0, 0.9])
    if energy is not None:
        twin.axhline(energy, color=RED, ls="--", lw=1.2, label=r"energy $E_{\min}$")
        low = min(low, energy)
        depth = energy - low
        high = np.clip(high, low + 1.3 * depth, low + 4 * depth if close else None)
    # The axis starts at 0 if the potential is flat or comes near 0.
    from_zero = low < 0.2 * high or np.isclose(low, high, 1e-12, 0)
    y_axis(twin, "potential", 0 if from_zero else low - 0.03 * (high - low), high)
    legend(twin, ax)


def end_masses(ax: Axes, places: Array, masses: Array) -> None:
    """Arrows for the masses at the ends of a density, labelled with their weights."""
    middle = np.mean(ax.get_xlim())
    where = ax.get_xaxis_transform()
    for place, mass in zip(places, masses, strict=True):
        if mass > LIGHTEST * masses.max():
            height = 0.4 + 0.5 * mass
            ax.plot(
                [place] * 2, [0, height], "^-", c=RED, markevery=[1], transform=where
            )
            ax.annotate(
                f"  mass {mass:.3g}  ",
                (place, height),
                xycoords=where,
                color=RED,
                size="small",
                ha="left" if place < middle else "right",
            )


def bias_panel(ax: Axes, name: str, x: Array, biases: Sequence[Array]) -> None:
    for index, values in enumerate(biases):
        colour = GREEN if len(biases) == 1 else None
        ax.plot(x, values, color=colour, label=f"target {index + 1}")
    ax.axhline(0, color=GREY, linewidth=0.6)
    x_axis(ax, name, x[0], x[-1])
    label_axis(ax.yaxis, "bias", *ax.get_ylim())
    if len(biases) > 1:
        legend(ax)
