"""Edge detection: where on a segment a function jumps, has a kink, or is steepest.

The method is that of Pachón, Platte and Trefethen, "Piecewise-smooth chebfuns": zoom in
on the largest second difference. How fast that shrinks tells what lies there.
"""

from typing import NamedTuple

import numpy as np

from femprior.arrays import TINY, Array
from femprior.resolution.subject import Simplices, Subject

# Each step keeps two of so many parts; a prime, so that rounded values do not look
# smooth.
SECTIONS = 17
# In one step a second difference keeps its size at a jump, and 1/16 or more of it at a
# kink. Where the function is smooth it keeps 1/64. These ratios lie between the three.
JUMP_RATIO = 1 / 2
KINK_RATIO = 1 / 32
# An edge that spans fewer rounding errors of θ is a singular point.
UNRESOLVABLE = 2000
# So is one that spans fewer of the function's margins.
MARGINS = 64


class Edge(NamedTuple):
    """What the zoom found on each segment, in fractions of its length.

    Attributes
    ----------
    place
        Where the zoom ended.
    width
        That of the last window in which the function did not look smooth; else 1.
    sharp_steps
        How many of the last steps in a row saw a kink or worse.
    height
        The second difference (e, m) at a jump or a pole, and 0 where there is none.
    finest, narrowest
        The rounding of θ, and the least width of an edge that is no singular point.
    """

    place: Array
    width: Array
    sharp_steps: Array
    height: Array
    finest: Array
    narrowest: Array

    @property
    def is_singular(self) -> Array:
        """Whether the function never turned smooth, down to the scale of rounding."""
        return (self.sharp_steps > 0) | (self.width < self.narrowest)

    @property
    def is_jump(self) -> Array:
        return np.asarray(self.height.any(axis=0))


@np.errstate(all="ignore")
def detect_edges(
    subject: Subject, segments: Simplices, absolute: Array | float, relative: float = 0
) -> Edge:
    """Follow second differences until they sink below a tolerance, or into rounding.

    Parameters
    ----------
    absolute
        The tolerance: a number, or one (e, m) for each entry and segment. A segment
        whose tolerance is infinite is passed over.
    relative
        A share of the value that is added to it.
    """
    count = len(segments)
    absolute = np.broadcast_to(absolute, np.shape(absolute) or (1, count))
    place = np.full(count, 0.5)
    width = np.ones(count)
    sharp_steps = np.zeros(count, int)
    height = np.zeros((1, count))

    # The segments that are still followed, with the start of their window.
    going = np.flatnonzero(np.isfinite(absolute).any(axis=0))
    low = np.zeros(len(going))
    window = 1.0
    previous = np.full(len(going), np.inf)
    while len(going):
        fractions = low + window * np.linspace(0, 1, SECTIONS + 1)[:, None]
        values = segments[going].read(subject, fractions)
        bends = np.nan_to_num(np.abs(np.diff(values, 2, axis=1)), posinf=0)
        tolerance = absolute[:, None, going] + relative * np.abs(values[:, 1:-1]) + TINY
        # θ is rounded too, which blurs a steep function.
        rises = np.sort(np.abs(np.diff(values, axis=1)), axis=1)
        rounding = SECTIONS * segments.finest[going] / window
        blur = rises[:, [SECTIONS // 2]] * np.minimum(rounding / 4, 4)
        visible = bends * (bends > tolerance + blur)
        scores = (visible if relative else visible / tolerance).max(axis=0)

        part = scores.argmax(axis=0)
        score = scores.max(axis=0)
        clear = score > 0
        sharp = score > KINK_RATIO * previous
        sharp_steps[going[clear]] = (sharp_steps[going[clear]] + 1) * sharp[clear]
        width[going[sharp]] = window
        place[going[clear]] = _centroid(fractions[1:-1], scores, part)[clear]
        jumps = (rounding > 1) & (score > JUMP_RATIO * previous)
        if jumps.any():
            height = np.broadcast_to(height, (len(values), count)).copy()
            height[:, going[jumps]] = visible[:, part[jumps], np.flatnonzero(jumps)]

        onward = clear & (rounding <= 1)
        going = going[onward]
        low = (low + window / SECTIONS * part)[onward]
        window *= 2 / SECTIONS
        previous = score[onward]
    narrowest = segments.share(MARGINS * subject.margin)
    narrowest = np.maximum(narrowest, UNRESOLVABLE * segments.finest)
    return Edge(place, width, sharp_steps, height, segments.finest, narrowest)


def _centroid(fractions: Array, scores: Array, part: Array) -> Array:
    """The centre of the second differences around the largest: a kink's exact place."""
    near = scores * (np.abs(np.arange(len(scores))[:, None] - part) <= 1)
    near /= near.max(axis=0)
    offset = (near * (fractions - fractions[0])).sum(axis=0) / near.sum(axis=0)
    return np.asarray(fractions[0] + offset)
