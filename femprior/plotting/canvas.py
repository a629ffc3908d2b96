"""What all pictures share: where they are drawn, their colours, their text, and how they are saved."""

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
BLUE, RED, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#555555"
PRINT_DPI = 200
# Tick labels stay short: past this many digits, an offset or a power of ten moves into
# the axis label.
TICK_DIGITS = 3


def axes(ax: Axes | None, size: Sequence[float] = (6.0, 4.0)) -> Axes:
    """The user's axes, or those of a new figure of this size in inches."""
    return (
        ax if ax is not None else pyplot.subplots(figsize=size, layout="constrained")[1]
    )


def panels(
    ax: Axes | None,
    widths: Sequence[float],
    heights: Sequence[float],
    count: int | None = None,
) -> list[Axes]:
    """A grid of axes, row by row, in the place of the user's axes, which become the first of them.

    The widths and heights are inches in a new figure, and proportions otherwise.
    """
    ax = axes(ax, (sum(widths), sum(heights)))
    if len(widths) == len(heights) == 1:
        return [ax]
    figure, box = ax.figure, ax.get_position()
    place = (
        ax.get_subplotspec()
        or figure.add_gridspec(left=box.x0, right=box.x1, bottom=box.y0, top=box.y1)[0]
    )
    gap = (
        0.06 if figure.get_constrained_layout() else 0.6
    )  # room for labels, where no layout engine makes it
    grid = place.subgridspec(
        len(heights),
        len(widths),
        width_ratios=widths,
        height_ratios=heights,
        wspace=gap,
        hspace=gap,
    )
    ax.set_subplotspec(grid[0])
    return [
        ax,
        *(
            figure.add_subplot(grid[i])
            for i in range(1, count or len(widths) * len(heights))
        ),
    ]


def literal(text: str) -> str:
    """A user's text, escaped so that matplotlib does not typeset it as mathematics."""
    return text.replace("$", r"\$")


def brief(text: str, width: int = 40) -> str:
    """A user's text, cut to fit a label."""
    return literal(text if len(text) <= width else text[: width - 1] + "…")


def label_axis(axis: Axis, name: str, low: float, high: float, ticks: int = 6) -> None:
    """Name an axis that runs from low to high. Far from 0 or from size 1, it reads "(x − 5000) / 10⁻⁶"."""
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_label_text(name)
    if not 0 < high - low < float("inf"):
        return
    offset = (
        roundest(low, high) if max(-low, high) > 10**TICK_DIGITS * (high - low) else 0.0
    )
    power = floor(log10(max(offset - low, high - offset)))
    if offset:
        name = f"{name} {'−' if offset > 0 else '+'} {abs(offset):,.15g}"
    if -TICK_DIGITS < power <= TICK_DIGITS:
        power = 0
    else:
        name = f"{f'({name})' if offset else name} / $10^{{{power}}}$"
    axis.set_label_text(name)
    axis.set_major_formatter(
        FuncFormatter(
            lambda value, _: coordinate(
                (value - offset) / 10.0**power, (high - low) / 10.0**power
            )
        )
    )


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
    suffix = Path(path).suffix
    if suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes().keys() - {
        "pgf"
    }:  # needs LaTeX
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
