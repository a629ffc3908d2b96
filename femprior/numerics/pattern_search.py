"""Pattern search for maxima on the reference simplex, from many starts at once.

Each step evaluates a window of points around the best one so far, moves to the best of
them, and shrinks the window. No derivative is needed, so kinks and poles do no harm.
See Kolda, Lewis and Torczon, "Optimization by direct search: new perspectives on some
classical and modern methods".
"""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array

# By dimension: the points along each axis of the window.
WINDOW_POINTS = {1: 17, 2: 5, 3: 3}
# A window whose values differ by this share may hold a pole. It goes on shrinking,
# down to the half-width SMALLEST_WINDOW.
STEEP = 0.01
SMALLEST_WINDOW = 1e-10


def maximise_on_simplex(
    f: Callable[[Array, Array], Array],
    starts: Array,
    width: float,
    precision: float,
    level: float = 0.0,
) -> tuple[Array, Array]:
    """Maximise m functions that are not negative, each from its own start.

    A search ends early once it cannot give the largest of all m maxima.

    Parameters
    ----------
    f : callable
        ``f(which, points)`` gives the values (w, k) of the functions numbered
        `which` (k,), each at its own points (p, w, k).
    starts : (p, m) array
        Points of the simplex x ≥ 0, Σ x ≤ 1.
    width : float
        The half-width of the first window.
    precision : float
        The half-width of the last window at a smooth maximum.
    level : float
        A search also ends at a window whose values differ by less than this share.

    Returns
    -------
    maxima : (m,) array
    places : (p, m) array

    Examples
    --------
    >>> def bump(which, x):
    ...     return 1 - (x[0] - 0.3) ** 2
    >>> maxima, places = maximise_on_simplex(bump, np.array([[0.5]]), 0.5, 1e-8)
    >>> places.round(6)
    array([[0.3]])
    """
    p, count = starts.shape
    side = WINDOW_POINTS[p]
    window = 2 * np.indices((side,) * p).reshape(p, -1, 1) / (side - 1) - 1
    maxima = np.zeros(count)
    places = starts.copy()
    active = np.arange(count)
    while active.size and width > SMALLEST_WINDOW:
        trial = _into_simplex(places[:, None, active] + width * window)
        values = f(active, trial)
        maxima[active] = values.max(axis=0)
        places[:, active] = trial[:, values.argmax(axis=0), range(len(active))]

        variation = np.ptp(values, axis=0)
        may_win = maxima[active] >= maxima.max() - variation
        may_win &= variation > level * maxima[active]
        steep = variation > STEEP * maxima[active]
        active = active[(may_win & (width >= precision)) | steep]
        width *= min(0.5, 2 / (side - 1))
    return maxima, places


def _into_simplex(points: Array) -> Array:
    """Points (p, ...) with their negative barycentric coordinates set to zero."""
    first = (1 - points.sum(axis=0)).clip(0)
    others = points.clip(0)
    return others / (first + others.sum(axis=0))
