"""Gauss rules, and the polynomial basis of the Legendre-Galerkin method."""

from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_legendre


def gauss(breaks, count):
    """Nodes and weights, with `count` nodes between each break and the next."""
    t, w = roots_legendre(count)
    nodes = [a + (b - a) * (t + 1) / 2 for a, b in pairwise(breaks)]
    weights = [(b - a) * w / 2 for a, b in pairwise(breaks)]
    return np.concatenate(nodes), np.concatenate(weights)


def dirichlet_basis(interval, x, size):
    """Values and slopes, (points, size), of polynomials that vanish at both ends.

    They are the differences P_k − P_(k+2) of Legendre polynomials, as in Shen,
    "Efficient spectral-Galerkin method I".
    """
    a, b = interval
    t = 2 * (x - a) / (b - a) - 1
    P = legendre.legvander(t, size + 1)
    k = np.arange(size)
    scale = 1 / np.sqrt(4 * k + 6)
    values = P[:, :-2] - P[:, 2:]
    slopes = -(2 * k + 3) * P[:, 1:-1] * 2 / (b - a)
    return scale * values, scale * slopes
