"""Kernel regression on a grid: a smooth function from values that may jump.

References
----------
Knutsson and Westin, "Normalized and differential convolution".
"""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain

# The kernel is at least so many steps of the grid wide, which hides the grid.
LEAST_WIDTH = 1.5


def smoothed(
    domain: Domain, side: int, theta: Array, values: Array, weights: Array, width: Array
) -> Callable[[Array], Array]:
    """The weighted mean of the values under a Gaussian kernel, as a cubic spline.

    It is a convex combination of the values, and so keeps matrices positive definite.

    Parameters
    ----------
    domain : Domain
    side : int
        The boxes of the grid along each axis of the domain's bounds.
    theta, values, weights : arrays (p, m), (..., m) and (m,)
        Each point counts at the centre of its box.
    width : (p,) array
        The kernel's standard deviations.

    Returns
    -------
    callable
        From points (p, m) to values (..., m).
    """
    from scipy import ndimage  # It is slow to load.

    low, high = domain.bounds[..., None]
    step = (high - low) / side
    boxes = ((theta - low) / step).astype(int).clip(0, side - 1)
    rows = np.vstack([weights, weights * values.reshape(-1, len(weights))])
    shape = (side,) * len(theta)
    places = np.ravel_multi_index(boxes, shape)
    grids = [np.bincount(places, row, prod(shape)).reshape(shape) for row in rows]

    widths = np.maximum(width / step[:, 0], LEAST_WIDTH)
    modes = np.where(domain.periodic, "wrap", "constant").tolist()
    # Where the kernel has fallen to rounding, the mean of all the values takes over.
    sums = np.array(
        [
            ndimage.gaussian_filter(grid, widths, mode=modes, truncate=8)
            + 1e-12 * grid.mean()
            for grid in grids
        ]
    )
    means = (sums[1:] / sums[0]).reshape(*values.shape[:-1], *shape)
    return partial(_spline, means, low + step / 2, step)


def _spline(coefficients: Array, first: Array, step: Array, theta: Array) -> Array:
    """The cubic B-spline with its coefficients at the points first + i · step."""
    from scipy.ndimage import map_coordinates

    index = (theta - first) / step
    grids = coefficients.reshape(-1, *coefficients.shape[-len(theta) :])
    values = [
        map_coordinates(grid, index, prefilter=False, mode="nearest") for grid in grids
    ]
    return np.reshape(values, (*coefficients.shape[: -len(theta)], -1))
