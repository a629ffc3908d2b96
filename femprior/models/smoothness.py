"""Whether a model of one parameter is a polynomial, to rounding.

Such a model has no jump and no narrow feature. One value at each point shows that, where looking at its
information takes seven, so the searches for both are then spared.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from femprior.arrays import Array

DEGREE = 48  # enough for six periods of a wave, or a normal curve with a sixteenth of Θ as its deviation
WITNESSES = 2304  # as close together as the lattice on which the information is searched otherwise
JITTER = 0.25  # of their spacing, so that no wave has the same value at all of them
MISFIT, NOISE = 1e-13, 1e-15  # of each entry's own size, and of the largest
# The information of a polynomial model is still read at about three points for each degree.
CLOSENESS = 1 / 16


@cache
def _scheme() -> tuple[Array, Array]:
    """Points of [0, 1], the nodes first; and the matrix from values at the nodes to those at the rest."""
    nodes, steps = chebyshev.chebpts2(DEGREE + 1), np.arange(WITNESSES)
    witnesses = 2 * (steps + 0.5 + JITTER * (steps * np.sqrt(2) % 1 - 0.5)) / WITNESSES - 1
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, DEGREE))
    return (np.append(nodes, witnesses) + 1) / 2, chebyshev.chebvander(witnesses, DEGREE) @ to_series


def is_polynomial(f: Callable[[Array], Array], low: float, high: float) -> bool:
    """Whether every entry of f (1, m) -> (..., m) equals its interpolant between low and high."""
    unit, to_witnesses = _scheme()
    values = f(np.minimum(low + (high - low) * unit, high)[None]).reshape(-1, len(unit))
    values = np.vstack([values.real, values.imag]) if np.iscomplexobj(values) else values
    at_nodes, misfit = values[:, : DEGREE + 1], values[:, DEGREE + 1 :]
    sizes, misfit = np.abs(at_nodes).max(axis=1), at_nodes @ to_witnesses.T - misfit
    return bool((np.abs(misfit, out=misfit).max(axis=1) <= MISFIT * sizes + NOISE * sizes.max()).all())
