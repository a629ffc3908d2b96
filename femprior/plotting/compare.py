"""Bounds on the Bayes risk as bars, against the risk itself."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from femprior.plotting.canvas import BLUE, GREY, RED, axes, brief
from femprior.rounding import rounded_down

# A figure that is no bound is cut off at this multiple of the others, so that it does
# not squash them.
OFF_SCALE = 1.5


def draw(
    rows: Sequence[tuple[str, str, float, float | None]],
    targets: Sequence[str],
    ax: Axes | None,
) -> Axes:
    """Rows of a method, its kind, its mean-square error and a standard error, drawn as roots."""
    bars = [
        (name, kind, np.sqrt(mse))
        for name, kind, mse, _ in rows
        if name != "bayes_risk"
    ]
    ax = axes(ax, (7.5, 1.4 + 0.32 * len(bars)))
    limit = (
        OFF_SCALE
        * np.sqrt(max((row[2] for row in rows if row[1] != "not a bound"), default=0))
        or 1
    )
    for kind in dict.fromkeys(kind for _, kind, _ in bars):
        places = [place for place, bar in enumerate(bars) if bar[1] == kind]
        values = np.array([bars[place][2] for place in places])
        is_bound = kind == "lower bound"
        look: dict = (
            {"color": BLUE}
            if is_bound
            else {"color": "white", "edgecolor": GREY, "hatch": "///"}
        )
        drawn = ax.barh(places, np.minimum(values, limit), 0.66, label=kind, **look)
        texts = [
            rounded_down(v, 4) if is_bound else f"{'→ ' * int(v > limit)}{v:.4g}"
            for v in values
        ]
        ax.bar_label(
            drawn,
            texts,
            padding=4,
            fontsize="small",
            bbox={"color": "white", "pad": 0.5},
        )
    for name, kind, mse, standard_error in rows:
        if name == "bayes_risk":
            ax.axvline(
                np.sqrt(mse),
                color=RED,
                label=f"Bayes risk ({kind}): {np.sqrt(mse):.4g}",
            )
            if standard_error:
                low, high = np.sqrt(
                    np.maximum(mse + np.array([-2, 2]) * standard_error, 0)
                )
                ax.axvspan(low, high, color=RED, alpha=0.2, linewidth=0)
    ax.set_yticks(range(len(bars)), [name for name, _, _ in bars])
    ax.set_ylim(len(bars) - 0.4, -0.6)
    ax.set_xlim(0, 1.13 * ax.get_xlim()[1])
    ax.set_xlabel(f"root-mean-square error of {brief(', '.join(targets), 24)}")
    ax.legend(
        frameon=False,
        ncols=3,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        fontsize="small",
    )
    return ax
