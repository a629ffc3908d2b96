"""A bound against the number of observations."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from matplotlib.axes import Axes

from femprior.arrays import Array
from femprior.plotting.canvas import BLUE, GREEN, GREY, RED, axes, brief

COLOURS = (BLUE, RED, GREEN, GREY, "#CC79A7", "#E69F00")
MOST_MARKERS = 40  # beyond this they hide the line
GID = "femprior-sweep"


def draw(
    n: Array,
    bound: Array,
    rate: float,
    targets: Sequence[str],
    label: str | None,
    ax: Axes | None,
) -> Axes:
    """The bound on log-log axes, with a dashed tangent at the largest n."""
    ax = axes(ax)
    n, first = np.unique(n, return_index=True)
    bound = bound[first]
    colour = COLOURS[sum(line.get_gid() == GID for line in ax.lines) % len(COLOURS)]
    marker = "o" if len(n) <= MOST_MARKERS else ""
    name = brief(label or "lower bound")
    ax.plot(n, bound, color=colour, marker=marker, markersize=4, label=name, gid=GID)
    positive = n[n > 0]
    if len(positive) > 1 and np.isfinite(rate):
        ends = positive[[0, -1]]
        if rate < 0:
            # The tangent starts where it is three times the largest bound, if not
            # later.
            height = 3 * bound.max() / bound[-1]
            ends[0] = max(ends[0], ends[1] * height ** (1 / rate))
        tangent = bound[-1] * (ends / ends[1]) ** rate
        ax.plot(
            ends,
            tangent,
            "--",
            color=colour,
            linewidth=1,
            label=f"rate $n^{{{_exponent(rate)}}}$",
        )
    if n[0] > 0:
        ax.set_xscale("log")
    elif len(positive):  # n = 0 has no logarithm
        ax.set_xscale("symlog", linthresh=positive[0])
    ax.set_yscale("log")
    ax.set_xlabel("number of observations $n$")
    ax.set_ylabel(f"worst-case MSE of {brief(', '.join(targets), 24)}")
    ax.grid(True, color="0.9", linewidth=0.6)
    # Left to itself, Matplotlib omits the labels that start with an underscore.
    usual = ax.get_legend_handles_labels()[0]
    lines = [line for line in ax.lines if line.get_gid() == GID or line in usual]
    others = [handle for handle in usual if handle not in lines]
    handles = [*lines, *others]
    labels = [str(handle.get_label()) for handle in handles]
    ax.legend(handles, labels, frameon=False)
    return ax


def _exponent(rate: float) -> str:
    """A small fraction such as -1/2 if the rate rounds to one, else two decimals."""
    fraction = Fraction(rate).limit_denominator(4)
    return str(fraction) if abs(fraction - rate) < 0.005 else f"{rate:.2f}"
