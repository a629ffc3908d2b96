"""Ziv-Zakai and Weiss-Weinstein for a uniform prior, by a scan of the shift h.

In both models here, two values h apart give means that are `distance(h)` standard
errors apart, wherever they lie. The formulas are those of Ben-Haim and Eldar, "A lower
bound on the Bayesian MSE based on the optimal bias function".
"""

import numpy as np
from scipy.special import ndtr

POINTS = 100_001


def ziv_zakai(radius, distance=np.abs):
    """The bound with its valleys filled. By default the model is a normal mean."""
    h = np.linspace(0, 2 * radius, POINTS)
    confusion = (1 - h / (2 * radius)) * 2 * ndtr(-distance(h) / 2)
    filled = np.maximum.accumulate(confusion[::-1])[::-1]
    return np.trapezoid(h * filled, h) / 2


def weiss_weinstein(radius, distance=np.abs):
    """The bound with s = ½ and the best single shift."""
    h = np.linspace(0, 2 * radius, POINTS)[1:-1]

    def shared_mass(h):
        return np.maximum(1 - h / (2 * radius), 0)

    def overlap(h):
        return shared_mass(h) * np.exp(-(distance(h) ** 2) / 8)

    return np.max((h * overlap(h)) ** 2 / (2 * (shared_mass(h) - overlap(2 * h))))
