"""Rounding inside a model, as in 1 + x on a range of 1e-18, which its digits hide.

It turns the model into a staircase. So step along an axis until the values first
change: the height of that step is the size of the rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from femprior.arrays import EPSILON, Array
from femprior.errors import InputError

# The search's stride grows by this factor, until it is so many times as long as Θ.
GROWTH = 32.0
FARTHEST = 1e12
# A jump of a squared distance below this is no feature of one observation.
IMPERCEPTIBLE = 1e-12

Distance = Callable[[Array], float]
"""The squared distance between the data at two points (p, 2)."""


class Stair(NamedTuple):
    """The stretch of an axis on which a model stays the same."""

    ends: Array  # (p, 2)
    height: float  # the squared distance of the lower of the two steps that end it
    # Whether it could be that of a quantiser: perceptible, wider than the rounding of
    # 1 + θ, and narrower than Θ.
    plausible: bool


def stair(distance: Distance, point: Array, side: Array, least: float) -> Stair:
    """The stair that holds a point (p,), along a side (p,) of the box around Θ.

    A height below `least` may be overestimated, up to that.
    """
    ahead, rise = _first_change(distance, point, side, least)
    behind = 0.0
    fall = rise
    if rise > least:
        behind, fall = _first_change(distance, point, -side, least)
    height = min(rise, fall)
    narrowest = 8 * EPSILON * np.abs(point[side > 0]).max(initial=1) / side.max()
    plausible = height >= IMPERCEPTIBLE and narrowest < ahead + behind < 1
    return Stair(point[:, None] + np.outer(side, [-behind, ahead]), height, plausible)


def _first_change(
    distance: Distance, point: Array, side: Array, least: float
) -> tuple[float, float]:
    """The distance to the first change, in lengths of `side`, and its squared jump."""

    def jump(share: float) -> float:
        return distance(np.column_stack([point, point + share * side]))

    width = np.abs(side).max()
    spacing = np.spacing(max(np.abs(point * side).max() / width, width)) / width
    low = 0.0
    high = spacing
    try:
        while not (height := jump(high)):
            low = high
            high *= GROWTH
            if high > FARTHEST:
                return FARTHEST, 0.0
        # Bisection tells a jump from a slope that starts there.
        while high - low > max(spacing, EPSILON * high) and height > least:
            middle = (low + high) / 2
            if found := jump(middle):
                high = middle
                height = found
            else:
                low = middle
    except InputError:  # the model ends first, as it may beyond Θ
        return FARTHEST, 0.0
    return high, height
