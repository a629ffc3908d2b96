"""Errors against the values of a sweep."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from femprior.arrays import Array
from femprior.plotting.canvas import BLUE, GREEN, GREY, RED, WIDE_RANGE, axes, brief

COLOURS = (BLUE, RED, GREEN, GREY, "#CC79A7", "#E69F00")
MOST_MARKED = 40  # the markers of more points would merge


class ErrorCurve(NamedTuple):
    """One method's mean-square errors."""

    label: str
    mse: Array
    standard_error: Array
    is_bound: bool


def draw(
    name: str,
    x: Array,
    series: Sequence[ErrorCurve],
    target: str,
    rate: float | None,
    ax: Axes | None,
) -> Axes:
    """Bounds as solid lines and other figures dotted, against numbers or texts x.

    With a rate, the errors are squared and get a dashed tangent at the largest x.
    """
    ax = axes(ax)
    # Each line of a sweep has its scale for an id, which later sweeps then follow.
    earlier = [line.get_gid() for line in ax.lines if line.get_gid() in ("MSE", "RMSE")]
    usual = "RMSE" if rate is None else "MSE"
    scale = str(earlier[0]) if earlier else usual
    power = 1 if scale == "MSE" else 0.5
    numeric = x.dtype.kind != "U"
    order = x.argsort() if numeric else np.arange(len(x))
    places = x[order].astype(float) if numeric else order
    for i, (label, mse, error, is_bound) in enumerate(series, len(earlier)):
        colour = COLOURS[i % len(COLOURS)]
        marker, dashes = ("o", "-") if is_bound else ("s", ":")
        style = (marker if len(x) <= MOST_MARKED else "") + (dashes if numeric else "")
        y = mse[order] ** power
        ax.plot(
            places, y, style or ".", color=colour, ms=4, label=brief(label), gid=scale
        )
        if error.any():
            low, high = (mse + np.outer([-2, 2], error)).clip(0)[:, order] ** power
            ax.vlines(places, low, high, color=colour)
    positive = places[places > 0]
    if rate is not None and np.isfinite(rate) and len(positive) > 1:
        n = np.geomspace(positive[0], positive[-1])
        tangent = y[-1] * (n / n[-1]) ** (power * rate)
        shown = tangent <= 3 * y.max()
        label = f"rate $n^{{{_exponent(power * rate)}}}$"
        ax.plot(n[shown], tangent[shown], "--", color=colour, linewidth=1, label=label)

    if not numeric:
        ax.set_xticks(places, [brief(text, 20) for text in x])
    elif positive.size and (name == "n" or _is_geometric(places)):
        if places[0] > 0:
            ax.set_xscale("log")
        else:  # 0 has no logarithm
            ax.set_xscale("symlog", linthresh=positive[0])
    low, high = ax.dataLim.intervaly
    if name == "n" or 0 < 10 * low < high:
        ax.set_yscale("log")
    ax.set_xlabel("number of observations $n$" if name == "n" else brief(name))
    ax.set_ylabel(f"{scale} of {brief(target, 24)}")
    ax.grid(True, color="0.9", linewidth=0.6)
    _legend(ax, scale)
    return ax


def _legend(ax: Axes, scale: str) -> None:
    """Left to itself, Matplotlib omits the labels that start with an underscore."""
    usual = ax.get_legend_handles_labels()[0]
    lines = [line for line in ax.lines if line.get_gid() == scale or line in usual]
    handles = list(dict.fromkeys(lines + usual))
    ax.legend(handles, [str(handle.get_label()) for handle in handles], frameon=False)


def _is_geometric(x: Array) -> bool:
    """Whether ascending values span a wide range, and crowd toward its low end."""
    return bool(0 < WIDE_RANGE * x[0] < x[-1] and 4 * np.median(x) < x[-1])


def _exponent(rate: float) -> str:
    """A small fraction such as -1/2 if the rate rounds to one, else two decimals."""
    fraction = Fraction(rate).limit_denominator(4)
    return str(fraction) if abs(fraction - rate) < 0.005 else f"{rate:.2f}"
