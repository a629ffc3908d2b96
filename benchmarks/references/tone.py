"""RMSEs for a tone's frequency, uniform in ±250 Hz, by quadrature and simulation.

The data are √SNR exp(2πi f k/1000), for k = 0, ..., 31, in complex noise of variance 1.
"""

import numpy as np
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from . import overlaps, shifts
from .quadrature import gauss

RADIUS = 250
PHASE_RATES = 2 * np.pi * np.arange(32) / 1000
DECIBELS = -10


def mean(f, decibels=DECIBELS):
    """The real and imaginary parts, in units of their noise: (frequencies, 64)."""
    phases = np.outer(f, PHASE_RATES)
    amplitude = np.sqrt(2 * 10 ** (decibels / 10))
    return amplitude * np.hstack([np.cos(phases), np.sin(phases)])


def distance(h):
    return np.linalg.norm(mean(h) - mean(0), axis=1)


def cramer_rao():
    return 1 / np.sqrt(2 * 10 ** (DECIBELS / 10) * np.sum(PHASE_RATES**2))


def weiss_weinstein():
    return np.sqrt(shifts.weiss_weinstein(RADIUS, distance))


def ziv_zakai():
    return np.sqrt(shifts.ziv_zakai(RADIUS, distance))


def overlap(decibels):
    f, w = gauss((-RADIUS, RADIUS), 500)
    means = mean(f, decibels)
    products = means @ means.T
    squared_distance = 2 * (products[0, 0] - products)
    return np.sqrt(overlaps.bound([f], w, np.exp(-squared_distance / 8)))


def bayes_risk():
    """From the posterior variance at half a million Sobol points: good to 0.02 Hz."""
    f, w = gauss((-RADIUS, RADIUS), 256)
    means = mean(f)
    # Only the noise along the means matters. Its principal axes come first, where
    # Sobol points are the most even.
    axes = np.linalg.svd(np.sqrt(w)[:, None] * means, full_matrices=False).Vh
    sobol = qmc.Sobol(1 + len(axes), bits=52, seed=0)
    variances = []
    for _ in range(256):
        u = sobol.random(2048)
        data = mean(RADIUS * (2 * u[:, 0] - 1)) + ndtri(u[:, 1:]) @ axes
        posterior = softmax(data @ means.T + np.log(w), axis=1)
        variances.append(np.mean(posterior @ f**2 - (posterior @ f) ** 2))
    return np.sqrt(np.mean(variances))
