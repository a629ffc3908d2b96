"""What all pictures share: their axes, colours and text, and how they are saved."""

from collections.abc import Sequence
from math import floor, log10
from pathlib import Path

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from femprior import rounding
from femprior.errors import InputError
from femprior.storage.atomic import PathLike, atomic

# From Okabe and Ito's palette, which survives colour blindness and grey print.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
GREY = "#555555"
PRINT_DPI = 200
# Tick labels stay short: past this many digits, an offset or a power of ten moves into
# the axis label.
TICK_DIGITS = 3


def axes(ax: Axes | None, size: Sequence[float] = (6.0, 4.0)) -> Axes:
    """The user's axes, or those of a new figure of this size in inches."""
    if ax is None:
        _, ax = pyplot.subplots(figsize=size, layout="constrained")
    return ax


def panels(
    ax: Axes | None,
    widths: Sequence[float],
    heights: Sequence[float],
    count: int | None = None,
) -> list[Axes]:
    """A grid of axes, row by row, in the place of the user's axes.

    Those become the first panel. The widths and heights are inches in a new figure, and
    proportions otherwise.
    """
    ax = axes(ax, (sum(widths), sum(heights)))
    if len(widths) == len(heights) == 1:
        return [ax]
    figure = ax.figure
    place = ax.get_subplotspec()
    if place is None:
        x0, y0, x1, y1 = ax.get_position().extents
        place = figure.add_gridspec(left=x0, right=x1, bottom=y0, top=y1)[0]
    # Without a layout engine, the gaps must leave room for the labels.
    gap = 0.06 if figure.get_constrained_layout() else 0.6
    grid = place.subgridspec(
        len(heights),
        len(widths),
        width_ratios=widths,
        height_ratios=heights,
        wspace=gap,
        hspace=gap,
    )
    ax.set_subplotspec(grid[0])
    count = count or len(widths) * len(heights)
    return [ax, *(figure.add_subplot(grid[i]) for i in range(1, count))]


def brief(text: str, width: int = 40) -> str:
    """A user's text, cut to fit a label and escaped so that it is not typeset."""
    if len(text) > width:
        text = text[: width - 1] + "…"
    return text.replace("$", r"\$")


def label_axis(axis: Axis, name: str, low: float, high: float, ticks: int = 6) -> None:
    """Name an axis that runs from low to high.

    If that range is far from 0 or from size 1, the label reads "(x − 5000) / 10⁻⁶".
    """
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_label_text(name)
    if not 0 < high - low < float("inf"):
        return
    far_from_zero = max(-low, high) > 10**TICK_DIGITS * (high - low)
    offset = roundest(low, high) if far_from_zero else 0.0
    power = floor(log10(max(offset - low, high - offset)))
    if offset:
        name = f"{name} {'−' if offset > 0 else '+'} {abs(offset):,.15g}"
    if -TICK_DIGITS < power <= TICK_DIGITS:
        power = 0
    else:
        name = f"{f'({name})' if offset else name} / $10^{{{power}}}$"
    axis.set_label_text(name)
    unit = 10.0**power

    def tick_label(value: float, _: int) -> str:
        return coordinate((value - offset) / unit, (high - low) / unit)

    axis.set_major_formatter(FuncFormatter(tick_label))


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits in a range, or within its width of it."""
    middle = (low + high) / 2
    candidates = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(
        value for value in candidates if abs(value - middle) <= 1.5 * (high - low)
    )


def coordinate(value: float, width: float) -> str:
    return rounding.coordinate(value, width).replace("-", "−")


def colour_bar(
    ax: Axes,
    image: ScalarMappable,
    name: str,
    extend: str = "neither",
    offset: float = 0.0,
) -> Colorbar:
    """A colour bar as high as the axes, `offset` of their width to their right."""
    width = 0.045 * max(ax.get_box_aspect() or 1, 0.6)
    place = ax.inset_axes((1 + offset + width, 0, width, 1))
    bar = ax.figure.colorbar(image, cax=place, extend=extend)
    if isinstance(image.norm, LogNorm):
        bar.set_label(name)
    else:
        label_axis(bar.ax.yaxis, name, *image.get_clim())
    return bar


def require_picture_format(path: PathLike) -> None:
    # The format pgf needs LaTeX.
    formats = FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}
    if Path(path).suffix[1:].lower() not in formats:
        raise InputError(
            f"{path} names no picture format. "
            "End the file's name in .png, .pdf or .svg."
        )


def save_picture(ax: Axes, path: PathLike) -> None:
    """Write the figure that holds these axes, and close it."""
    require_picture_format(path)
    figure = ax.figure
    assert isinstance(figure, Figure)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=PRINT_DPI, bbox_inches="tight")
    pyplot.close(figure)
