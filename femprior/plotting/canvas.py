"""What all pictures share: where they are drawn, their colours, their text, and how they are saved."""

from collections.abc import Sequence

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from femprior.errors import InputError
from femprior.storage.atomic import PathLike, atomic

# From Okabe and Ito's palette, which survives colour blindness and grey print.
BLUE, RED, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#555555"
PRINT_DPI = 200


def axes(ax: Axes | None, size: Sequence[float] = (6.0, 4.0)) -> Axes:
    """The user's axes, or those of a new figure of this size in inches."""
    return ax if ax is not None else pyplot.subplots(figsize=size, layout="constrained")[1]


def literal(text: str) -> str:
    """A user's text, escaped so that matplotlib does not typeset it as mathematics."""
    return text.replace("$", r"\$")


def require_picture_format(suffix: str) -> None:
    formats = FigureCanvasBase.get_supported_filetypes()
    if suffix[1:].lower() not in formats:
        raise InputError(f"'{suffix}' is no picture format. End the file's name in .png, .pdf or .svg.")


def save_picture(ax: Axes, path: PathLike) -> None:
    """Write the figure that holds these axes, and close it."""
    figure = ax.figure
    assert isinstance(figure, Figure)
    with atomic(path) as scratch:
        require_picture_format(scratch.suffix)
        figure.savefig(scratch, dpi=PRINT_DPI)
    pyplot.close(figure)
