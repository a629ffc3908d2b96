"""Inequalities for the Bayes risk of a normal mean, by brute-force quadrature.

The sums run over a grid in the parameter (rows) and the observation (columns). The
test function is √(q(θ + h)/q(θ)) − √(q(θ − h)/q(θ)), where q is the joint density or
the likelihood.
"""

import numpy as np
from scipy import stats

from .quadrature import gauss

# Each prior's density, not normalised, and the points where it jumps or is cut off.
PRIORS = {
    "N(0, 1)": (stats.norm.pdf, (-12, 12)),
    "uniform in ±0.5": (lambda x: abs(x) < 0.5, (-0.5, 0.5)),
    "uniform in ±1": (lambda x: abs(x) < 1, (-1, 1)),
    "uniform on ±(0.5, 2)": (lambda x: abs(abs(x) - 1.25) < 0.75, (-2, -0.5, 0.5, 2)),
}


def on_grid(name, sigma, h):
    """θ, y, the probability of each pair, and the error of the posterior mean."""
    prior, edges = PRIORS[name]
    breaks = np.unique(np.add.outer(edges, (-h, 0, h)))
    theta, w = gauss(breaks, 120)
    mass = w * prior(theta)
    theta = theta[mass > 0, None]
    reach = edges[-1] + 12 * sigma
    y = np.linspace(-reach, reach, 801)
    joint = mass[mass > 0, None] * stats.norm.pdf(y, theta, sigma)
    joint /= joint.sum()
    error = theta - np.sum(joint * theta, axis=0) / joint.sum(axis=0)
    return theta, y, joint, error


def bayes_risk(name):
    """The mean squared error of the posterior mean, for σ = 1."""
    _, _, joint, error = on_grid(name, 1, 0)
    return np.sum(joint * error**2)


def weinstein(name, sigma, h, test, given):
    """The Cauchy-Schwarz bound, given nothing, the "data" or the "parameter"."""
    theta, y, joint, error = on_grid(name, sigma, h)
    prior, _ = PRIORS[name]

    def root_ratio(shift):
        ratio = np.exp(shift * (2 * (y - theta) - shift) / (2 * sigma**2))
        if test == "joint":
            ratio *= prior(theta + shift) / prior(theta)
        return np.sqrt(ratio)

    axis = {None: None, "data": 0, "parameter": 1}[given]
    marginal = joint.sum(axis, keepdims=True)

    def mean(values):
        return np.sum(joint * values, axis, keepdims=True) / marginal

    phi = root_ratio(h) - root_ratio(-h)
    if given != "parameter":
        phi -= mean(phi)
    square = mean(phi**2)
    # A ratio 0/0 counts as 0.
    return np.sum(marginal * mean(error * phi) ** 2 / np.where(square > 0, square, 1))
