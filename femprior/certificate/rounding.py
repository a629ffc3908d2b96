"""Rounding inside a model, as in 1 + x on a range of 1e-18, which its digits hide.

It turns the model into a staircase. So step along each axis until the values first
change: the height of that step is the size of the rounding.
"""

import numpy as np

from femprior.arrays import EPSILON, Array
from femprior.errors import InputError
from femprior.models import BoundModel

# The step grows by this factor, until it is so many times as long as Θ.
GROWTH = 32.0
FARTHEST = 1e12
# A jump of a squared distance below this is no feature of one observation.
IMPERCEPTIBLE = 1e-12


def hidden_rounding(model: BoundModel, point: Array, n: float) -> float:
    """The squared distance by which rounding may move n observations at a point (p,).

    A staircase is taken to be meant, as that of a quantiser is, if its steps are
    perceptible, wider than the rounding of 1 + θ, and narrower than Θ. A formula that
    is continuous there cannot mean one.
    """
    total = 0.0
    for part in model.parts:
        for axis, extent in enumerate(part.parameters.width):
            ahead, rise = _first_change(part, point, axis, +1, n)
            behind, fall = _first_change(part, point, axis, -1, n)
            height = min(rise, fall)
            narrowest = 8 * EPSILON * max(1, abs(point[axis]))
            meant = height >= IMPERCEPTIBLE and narrowest < ahead + behind < extent
            if meant and part.subject.exact:
                stair = np.outer([-behind, ahead], np.eye(len(point))[axis]) + point
                meant = not part.subject.is_continuous(stair.T[..., None])
            total += 0 if meant else n * part.copies * height
    return total


def _first_change(
    model: BoundModel, point: Array, axis: int, sign: int, n: float
) -> tuple[float, float]:
    """How far along an axis the model stays the same, and its squared jump there."""

    def jump(step: float) -> float:
        pair = np.column_stack([point, point])
        pair[axis, 1] += sign * step
        return -2 * float(model.gram(pair, 1, 1).log[1, 0].real)

    extent = model.parameters.width[axis]
    spacing = float(np.spacing(max(abs(point[axis]), extent)))
    low = 0.0
    high = spacing
    try:
        while not (height := jump(high)):
            low = high
            high *= GROWTH
            if high > FARTHEST * extent:
                return np.inf, 0.0
        # Bisection tells a jump from a slope that starts there.
        while high - low > max(spacing, EPSILON * high) and n * height > EPSILON:
            middle = (low + high) / 2
            if found := jump(middle):
                high = middle
                height = found
            else:
                low = middle
    except InputError:  # the model ends first, as it may beyond Θ
        return np.inf, 0.0
    return high, height
