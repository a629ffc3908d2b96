"""Places where the model or a target changes abruptly.

A test that compares θ with θ + h differs across such a cliff in a strip as thin as h. A quadrature that is
not told of the strip steps over it, and its bound comes out too high.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain

# The slope is read over this share of a stretch, twice near each end: one reading may hold the cliff itself.
SHORT = 1 / 64
# A stretch holds a cliff if it changes this many times more than those slopes account for.
STEEP = 2
# Such a stretch is split into this many parts, until it spans only so many floats.
PARTS, FLOATS = 8, 256
# Cliffs within so many such spans of each other are one.
SAME = 4
# The most cliffs that are followed.
MOST_CLIFFS = 128

Change = Callable[[Array, Array], Array]  # distances (k, m) between two sets of points (p, m) of Θ


class Cliffs(NamedTuple):
    points: Array  # (p, m)
    complete: bool  # whether they are all there are, which is known only in one dimension or if there is none

    def with_jumps(self, jumps: Array, domain: Domain, all_of_them: bool) -> "Cliffs":
        """With further points (p, m), such as jumps too small to stand out from the slope around them."""
        apart = np.abs(jumps[:, :, None] - self.points[:, None]) > SAME * _finest(domain)[:, None]
        if not (new := apart.any(axis=0).all(axis=1)).any():
            return self
        return Cliffs(
            np.hstack([self.points, jumps[:, new]]), self.complete and all_of_them and len(jumps) == 1
        )


def _finest(domain: Domain) -> Array:
    return FLOATS * np.spacing(np.abs(domain.bounds).max(axis=0))[:, None]


def find_cliffs(change: Change, domain: Domain, start: Array, stop: Array, looks: int) -> Cliffs:
    """The cliffs on stretches (p, m), each read at `looks` points beyond its start, by zooming in."""
    found, few, finest = [], True, _finest(domain)
    steep = _steep(change, domain, start, stop, looks)
    while steep.any():
        start, stop = start[:, steep][:, :MOST_CLIFFS], stop[:, steep][:, :MOST_CLIFFS]
        middle, wide = (start + stop) / 2, (np.abs(stop - start) > finest).any(axis=0)
        cuts = np.linspace(start, stop, PARTS + 1, axis=2)
        start, stop = cuts[..., :-1].reshape(len(cuts), -1), cuts[..., 1:].reshape(len(cuts), -1)
        steep = _steep(change, domain, start, stop, looks) & wide.repeat(PARTS)
        few &= steep.sum() <= MOST_CLIFFS
        found.append(middle[:, ~steep.reshape(-1, PARTS).any(axis=1)])
    # In several dimensions a cliff costs accuracy, so what one split smooths out is left to the quadrature.
    points = np.hstack([start[:, :0], *found[len(start) > 1 :]])
    return Cliffs(points[:, :MOST_CLIFFS], few and points.size <= MOST_CLIFFS * (len(points) == 1))


def _steep(change: Change, domain: Domain, start: Array, stop: Array, looks: int) -> Array:
    """Whether each stretch holds a cliff. One that leaves Θ holds none."""
    along = np.arange(1, looks + 1) / looks
    readings = np.array([SHORT, 2 * SHORT, 1 - 3 * SHORT, 1 - 2 * SHORT])
    shares = np.array([[*readings, *0 * along], [*readings + SHORT, *along]])[..., None]
    pairs = start[:, None, None] * (1 - shares) + stop[:, None, None] * shares
    steep = np.array(domain.contains(pairs.reshape(len(start), -1)).reshape(shares.size, -1).all(axis=0))
    if steep.any():
        first, second = pairs[..., steep].swapaxes(0, 1).reshape(2, len(start), -1)
        found = change(first, second).reshape(-1, looks + 4, steep.sum())
        slope = np.minimum(found[:, 0:4:2], found[:, 1:4:2]).max(axis=1)
        steep[steep] = (found[:, 4:].max(axis=1) * SHORT > STEEP * slope).any(axis=0)
    return steep
