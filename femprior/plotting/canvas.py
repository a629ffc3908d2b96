"""What all pictures share: their axes, colours, scales and text."""

from collections.abc import Sequence
from math import ceil, floor, log10

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from femprior import rounding
from femprior.arrays import Array

# From Okabe and Ito's palette, which survives colour blindness and grey print.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
GREY = "#555555"
# Tick labels stay short: past this many digits, an offset or a power of ten moves into
# the axis label.
TICK_DIGITS = 3
# Values that span more than this factor get a logarithmic scale.
WIDE_RANGE = 30


def axes(ax: Axes | None, size: Sequence[float] = (6.0, 4.0), rows: int = 1) -> Axes:
    """The user's axes, or those of a new figure of this size in inches."""
    if ax is None:
        # Compressing several rows would shrink them all to the flattest map.
        layout = "compressed" if rows == 1 else "constrained"
        _, ax = pyplot.subplots(figsize=size, layout=layout)
    return ax


def panels(
    ax: Axes | None, count: int, columns: int, width: float, height: float
) -> list[Axes]:
    """A grid of axes, row by row, in the place of the user's axes.

    Those become the first panel. In a new figure each has this size in inches.
    """
    rows = ceil(count / columns)
    ax = axes(ax, (columns * width, rows * height), rows)
    if count == 1:
        return [ax]
    figure = ax.figure
    place = ax.get_subplotspec()
    if place is None:
        x0, y0, x1, y1 = ax.get_position().extents
        place = figure.add_gridspec(left=x0, right=x1, bottom=y0, top=y1)[0]
    # Without a layout engine, the gaps must leave room for the labels.
    gap = 0.06 if figure.get_constrained_layout() else 0.6
    grid = place.subgridspec(rows, columns, wspace=gap, hspace=gap)
    ax.set_subplotspec(grid[0])
    return [ax, *(figure.add_subplot(grid[i]) for i in range(1, count))]


def brief(text: str, width: int = 40) -> str:
    """A user's text, cut to fit a label and escaped so that it is not typeset."""
    if len(text) > width:
        text = text[: width - 1] + "…"
    return text.replace("$", r"\$")


def label_axis(axis: Axis, name: str, low: float, high: float) -> None:
    """Name an axis that runs from low to high.

    If that range is far from 0 or from size 1, the label reads "(x − 5000) / 10⁻⁶".
    """
    name = brief(name)
    width = high - low
    offset = 0.0
    if max(-low, high) > 10**TICK_DIGITS * width:
        # The number with the fewest digits that lies within a width of the range.
        middle = low + width / 2
        roundings = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
        offset = next(x for x in roundings if abs(x - middle) <= 1.5 * width)
    power = floor(log10(max(offset - low, high - offset)))
    if -TICK_DIGITS < power <= TICK_DIGITS:
        power = 0
    if offset:
        name += f" {'−' if offset > 0 else '+'} {abs(offset):,.15g}"
    if power:
        name = f"{f'({name})' if offset else name} / $10^{{{power}}}$"
    unit = 10.0**power
    axis.set_label_text(name)
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda x, _: coordinate((x - offset) / unit, width / unit))


def coordinate(value: float, width: float) -> str:
    return rounding.coordinate(value, width).replace("-", "−")


def scale_of(values: Array) -> Normalize:
    """A scale for positive values that may have zeros and poles.

    It is logarithmic if they span a wide range.
    """
    finite = values[np.isfinite(values)]
    least, small, large, most = np.quantile(
        finite if finite.size else 0, [0, 0.1, 0.9, 1]
    )
    low = max(least, small / WIDE_RANGE)
    high = min(most, large * WIDE_RANGE)
    if np.isclose(low, high, atol=0):
        return Normalize(0, 2 * high or 1)
    return LogNorm(low, high) if 0 < WIDE_RANGE * low < high else Normalize(low, high)


def colour_bar(ax: Axes, image: ScalarMappable, name: str, gap: float = 0.15) -> None:
    """A colour bar as high as the axes, `gap` inches to their right."""
    shift = ScaledTranslation(gap, 0, ax.figure.dpi_scale_trans)
    place = ax.inset_axes((1, 0, 0.04, 1), transform=ax.transAxes + shift)
    beyond = np.ma.array(image.get_array()).max() > 1.001 * image.get_clim()[1]
    ax.figure.colorbar(image, place, extend="max" if beyond else "neither")
    if isinstance(image.norm, LogNorm):
        place.set_ylabel(brief(name))
    else:
        label_axis(place.yaxis, name, *image.get_clim())


def legend(ax: Axes, *others: Axes, below: bool = False) -> None:
    """One row for the labelled artists of some axes, where it covers nothing."""
    ax.legend(
        handles=[
            handle
            for source in (*others, ax)
            for handle in source.get_legend_handles_labels()[0]
        ],
        loc="upper center" if below else "lower center",
        bbox_to_anchor=(0.5, 0 if below else 1),
        borderaxespad=3.8 if below else 0.1,
        ncols=4,
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
    )
