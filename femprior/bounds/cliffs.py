"""Places where the model or a target changes abruptly.

A test that compares θ with θ + h differs across such a cliff in a strip as thin as h. A quadrature that is
not told of the strip steps over it, and its bound comes out too high.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain

# The slope is read over this share of a stretch, near each of its ends.
SHORT = 1 / 64
# A stretch holds a cliff if it changes this many times more than those slopes account for.
STEEP = 2
# Such a stretch is split into this many parts, until it spans only so many floats.
PARTS, FLOATS = 8, 256
# The most cliffs that are followed.
MOST_CLIFFS = 128


class Cliffs(NamedTuple):
    points: Array  # (p, m)
    complete: bool  # whether they are all there are, which is known only in one dimension or if there is none


def find_cliffs(change: Callable[[Array, Array], Array], domain: Domain, start: Array, stop: Array) -> Cliffs:
    """The cliffs on stretches (p, m), by zooming in. `change` gives distances (k, m) between points of Θ."""
    finest = FLOATS * np.spacing(np.abs(domain.bounds).max(axis=0))[:, None]
    found, few = [], True
    steep = _steep(change, domain, start, stop)
    while steep.any():
        start, stop = start[:, steep][:, :MOST_CLIFFS], stop[:, steep][:, :MOST_CLIFFS]
        middle, wide = (start + stop) / 2, (np.abs(stop - start) > finest).any(axis=0)
        cuts = np.linspace(start, stop, PARTS + 1, axis=2)
        start, stop = cuts[..., :-1].reshape(len(cuts), -1), cuts[..., 1:].reshape(len(cuts), -1)
        steep = _steep(change, domain, start, stop) & wide.repeat(PARTS)
        few &= steep.sum() <= MOST_CLIFFS
        found.append(middle[:, ~steep.reshape(-1, PARTS).any(axis=1)])
    points = np.hstack([start[:, :0], *found[1:]])  # what one split smooths out, any quadrature sees
    return Cliffs(points[:, :MOST_CLIFFS], few and points.size <= MOST_CLIFFS * (len(points) == 1))


def _steep(change: Callable[[Array, Array], Array], domain: Domain, start: Array, stop: Array) -> Array:
    """Whether each stretch holds a cliff. One that leaves Θ holds none."""
    shares = np.array([[0, SHORT, 1 - 2 * SHORT], [1, 2 * SHORT, 1 - SHORT]])[..., None]
    pairs = start[:, None, None] * (1 - shares) + stop[:, None, None] * shares
    steep = np.array(domain.contains(pairs.reshape(len(start), -1)).reshape(6, -1).all(axis=0))
    if steep.any():
        first, second = pairs[..., steep].swapaxes(0, 1).reshape(2, len(start), -1)
        whole, *ends = change(first, second).reshape(-1, 3, steep.sum()).swapaxes(0, 1)
        steep[steep] = (whole * SHORT > STEEP * np.maximum(*ends)).any(axis=0)
    return steep
