"""The minimax risk of a normal mean in a small ball, by quadrature.

The uniform prior on the boundary is least favourable up to a radius of 1.05 in one
dimension (Casella and Strawderman, "Estimating a bounded normal mean"), and further in
two and three (Berry, "Minimax estimation of a bounded normal mean vector").
"""

import numpy as np
from scipy.special import iv

from .quadrature import gauss


def normal_mean(p, radius=1):
    """The Bayes risk of that prior: radius² less the estimate's mean square."""
    length, w = gauss((0, 14), 100)
    z = radius * length
    # The length of the observation has the noncentral chi distribution.
    density = length * (length / radius) ** (p / 2 - 1) * iv(p / 2 - 1, z)
    density *= np.exp(-(length**2 + radius**2) / 2)
    estimate = radius * iv(p / 2, z) / iv(p / 2 - 1, z)
    return radius**2 - np.sum(w * density * estimate**2)


def on_cube(p):
    """On (−1, 1)^p the coordinates are p separate problems."""
    return p * normal_mean(1)


def on_circle(sigma):
    """On the unit circle the uniform prior is least favourable, by symmetry."""
    return sigma**2 * normal_mean(2, 1 / sigma)
