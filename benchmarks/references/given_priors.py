"""The best Gill-Levit bound for a given prior, by Galerkin's method or in closed form.

It is the largest 2<v> − <F v² + (v' + s v)²> over fields v that vanish at both ends,
where s is the slope of the prior's logarithm.
"""

import numpy as np
from scipy.special import iv, ivp

from .quadrature import dirichlet_basis, gauss

SIZE = 60


def gill_levit(interval, fisher, prior, score):
    """The bound, for a prior that need not be normalised."""
    x, w = gauss(interval, 4 * SIZE)
    mass = w * prior(x) / np.sum(w * prior(x))
    v, slope = dirichlet_basis(interval, x, SIZE)
    divergence = slope + score(x)[:, None] * v
    # Least squares keeps the digits that the normal equations would lose where the
    # prior is small.
    root = np.sqrt(mass)[:, None]
    system = np.vstack([root * np.sqrt(fisher(x))[:, None] * v, root * divergence])
    right = np.concatenate([np.sqrt(mass / fisher(x)), np.zeros_like(x)])
    best = np.linalg.lstsq(system, right)[0]
    return 2 * mass @ v @ best - np.sum((system @ best) ** 2)


def sine_squared():
    """(0, 1), F = 1, prior sin²(πx)."""
    return gill_levit(
        (0, 1),
        np.ones_like,
        lambda x: np.sin(np.pi * x) ** 2,
        lambda x: 2 * np.pi / np.tan(np.pi * x),
    )


def absolute_value():
    """(−1, 1), F = 1, prior |x|. No flux can cross 0, so each half stands alone."""
    return gill_levit((0, 1), np.ones_like, lambda x: x, lambda x: 1 / x)


def quadratic_information():
    """(0, 1), F = 4x², a uniform prior."""
    return gill_levit((0, 1), lambda x: 4 * x**2, np.ones_like, np.zeros_like)


def uniform_ball(p):
    """The unit ball, F = 1. The best bias is radial, like r^(1 − p/2) I_(p/2)(r)."""
    value = iv(p / 2, 1)
    slope = ivp(p / 2, 1) + (1 - p / 2) * value
    return p * (1 - value / slope)
