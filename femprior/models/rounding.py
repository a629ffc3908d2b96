"""A change that is lost to rounding inside a model, as that of 1 + x for x < 1e-18.

Such a model is constant on Θ. Unlike one that truly is, it climbs in steps farther out.
"""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain

# In widths of Θ: where the first change is looked for. A float has 53 bits.
DISTANCES = np.append(0, 2.0 ** np.arange(56))
# In multiples of the distance to that change: where the steps are counted.
READINGS = np.linspace(1, 16, 256)


def hidden_step(
    f: Callable[[Array], Array], domain: Domain, axis: int
) -> tuple[Array, Array] | None:
    """Two points across a step, if f (e, m) is constant on an axis only by rounding."""
    start, other = np.hsplit(domain.sample(16), 2)
    unit = np.eye(len(start))[:, [axis]]
    moved = np.where(unit, other, start)
    inside = domain.contains(moved)
    if not inside.any() or not np.array_equal(f(start[:, inside]), f(moved[:, inside])):
        return None

    origin = start[:, :1]
    width = unit * np.ptp(domain.bounds[:, axis])

    def changes(distances: Array) -> Array:
        """The numbers of the intervals between the distances on which f changes."""
        values = f(origin + width * distances)
        return np.flatnonzero(np.diff(values).any(axis=0))

    for first in DISTANCES[1 + changes(DISTANCES)[:1]]:
        # Stairs go on to the end, with a plateau after every step.
        steps = changes(first * READINGS)
        if len(steps) > 2 and min(np.diff(steps)) > 1 and 2 * steps[-1] > len(READINGS):
            return origin, origin + width * first
    return None
