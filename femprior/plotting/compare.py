"""Bounds on the Bayes risk as bars, against the risk itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from femprior.plotting.canvas import BLUE, GREY, RED, axes, brief, legend
from femprior.rounding import rounded_down

# A figure that is no bound is cut off at this multiple of the others, so that it does
# not squash them.
OFF_SCALE = 1.5


def draw(
    rows: Sequence[tuple[str, str, float, float | None]],
    targets: Sequence[str],
    ax: Axes | None,
) -> Axes:
    """Draw rows of (method, kind, mean-square error, standard error) as RMSE."""
    bars = [
        (name, kind, np.sqrt(mse))
        for name, kind, mse, _ in rows
        if name != "bayes_risk"
    ]
    ax = axes(ax, (7.5, 1.4 + 0.32 * len(bars)))
    largest = max((mse for _, kind, mse, _ in rows if kind != "not a bound"), default=0)
    limit = OFF_SCALE * np.sqrt(largest) or 1
    for kind in dict.fromkeys(kind for _, kind, _ in bars):
        places = [place for place, bar in enumerate(bars) if bar[1] == kind]
        values = np.array([bars[place][2] for place in places])
        look: dict[str, Any]
        if kind == "lower bound":
            look = {"color": BLUE}
            texts = [rounded_down(value, 4) for value in values]
        else:
            look = {"color": "white", "edgecolor": GREY, "hatch": "///"}
            texts = [f"→ {v:.4g}" if v > limit else f"{v:.4g}" for v in values]
        drawn = ax.barh(places, np.minimum(values, limit), 0.66, label=kind, **look)
        backing = {"color": "white", "pad": 0.5}
        ax.bar_label(drawn, texts, padding=4, fontsize="small", bbox=backing)
    for name, kind, mse, standard_error in rows:
        if name == "bayes_risk":
            _risk_line(ax, kind, mse, standard_error or 0)
    ax.set_yticks(range(len(bars)), [name for name, _, _ in bars])
    ax.set_ylim(len(bars) - 0.4, -0.6)
    ax.set_xlim(0, 1.13 * ax.get_xlim()[1])
    ax.set_xlabel(f"root-mean-square error of {brief(', '.join(targets), 24)}")
    legend(ax)
    return ax


def _risk_line(ax: Axes, kind: str, mse: float, standard_error: float) -> None:
    """The Bayes risk, in a band of two standard errors each way."""
    rmse = np.sqrt(mse)
    ax.axvline(rmse, color=RED, label=f"Bayes risk ({kind}): {rmse:.4g}")
    if standard_error:
        interval = mse + np.array([-2, 2]) * standard_error
        low, high = np.sqrt(interval.clip(0))
        ax.axvspan(low, high, color=RED, alpha=0.2, linewidth=0)
