"""A change that is lost to rounding inside a model, as that of 1 + x on a range of
1e-18.

Such a model is constant on Θ. Unlike one that truly is, it climbs in steps farther out.
"""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain

TRIED = 8  # points at which a model must be constant along an axis
DOUBLINGS = 56  # of the range; a float has 53 bits
SPAN = 16  # times the distance to the first change, over which the steps are counted
READINGS = 256


def hidden_steps(
    f: Callable[[Array], Array], domain: Domain, axis: int
) -> tuple[Array, Array, float] | None:
    """If f (e, m) is constant along an axis only by rounding: two points that differ,
    and Θ's share.
    """
    points = domain.sample(2 * TRIED)
    start, moved = points[:, :TRIED], points[:, :TRIED].copy()
    moved[axis] = points[axis, TRIED:]
    moved = np.where(domain.contains(moved), moved, start)
    if (moved == start).all() or not np.array_equal(f(start), f(moved)):
        return None
    step = np.ptp(domain.bounds, axis=0)[:, None] * np.eye(len(start))[:, [axis]]
    origin, distances = start[:, :1], 2.0 ** np.arange(DOUBLINGS)
    values = f(origin + step * np.append(0, distances))
    changed = (values[:, 1:] != values[:, :1]).any(axis=0)
    if not changed.any():
        return None
    first = distances[changed.argmax()]
    values = f(origin + step * first * np.linspace(1, SPAN, READINGS))
    changes = np.flatnonzero((values[:, 1:] != values[:, :-1]).any(axis=0))
    # Stairs go on to the end, with a plateau after every step.
    if len(changes) < 3 or np.diff(changes).min() < 2 or changes[-1] < READINGS / 2:
        return None
    return origin, origin + step * first, 1 / first
