"""Evenly spread (quasi-random) points of the unit cube and the reference simplex."""

from functools import cache
from math import isqrt

import numpy as np

from femprior.arrays import Array


def quasi_random(dimension: int, count: int) -> Array:
    """Points (dimension, count) of low discrepancy in the open unit cube.

    They are the Kronecker sequence frac(k √prime) of Richtmyer, "The evaluation of
    definite integrals, and a quasi-Monte-Carlo method based on the properties of
    algebraic numbers".
    """
    multiples = _roots_of_primes(dimension) * np.arange(1, count + 1)
    return multiples - np.floor(multiples)


@cache
def _roots_of_primes(count: int) -> Array:
    # The d-th prime is about d ln d.
    candidates = range(2, 8 + count * (2 + count.bit_length()))
    primes = [k for k in candidates if all(k % j for j in range(2, isqrt(k) + 1))]
    return np.sqrt(primes[:count])[:, None]


def cube_to_simplex(cube: Array) -> Array:
    """Map uniform points (p, m) of the unit cube to uniform reference points."""
    return np.diff(np.sort(cube, axis=0), axis=0, prepend=0)


def simplex_points(dimension: int, count: int) -> Array:
    """Quasi-random points (dimension, count) in the reference simplex."""
    return cube_to_simplex(quasi_random(dimension, count))
