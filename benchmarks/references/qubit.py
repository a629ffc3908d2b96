"""QuanEstimation's documented qubit, by quadrature.

Its Bloch vector is (cos²x, sin x, sin x cos x), and its prior N(0, 0.2²) on
(−π/2, π/2). The tails that this cuts off hold 4e-15 of the mass.
"""

import numpy as np
from scipy import stats
from scipy.linalg import solve_sylvester

from . import given_priors
from .quadrature import gauss

RANGE = (-np.pi / 2, np.pi / 2)
SIGMA = 0.2
PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def prior(x):
    return stats.norm.pdf(x, scale=SIGMA)


def bloch(x):
    return np.array([np.cos(x) ** 2, np.sin(x), np.sin(x) * np.cos(x)])


def fisher(x):
    """The state is pure, so F is the squared speed of the Bloch vector."""
    return 1 + np.cos(x) ** 2


def van_trees():
    x, w = gauss(RANGE, 100)
    return 1 / (np.sum(w * prior(x) * fisher(x)) + 1 / SIGMA**2)


def gill_levit():
    return given_priors.gill_levit(RANGE, fisher, prior, lambda x: -x / SIGMA**2)


def bayes_risk():
    """Personick, "Application of quantum estimation theory to analog communication"."""
    x, w = gauss(RANGE, 100)
    mass = w * prior(x)
    states = (np.eye(2) + np.einsum("kx,kij->xij", bloch(x), PAULI)) / 2
    mean = np.tensordot(mass, states, 1)
    moment = np.tensordot(mass * x, states, 1)
    estimator = solve_sylvester(mean, mean, 2 * moment)
    return mass @ x**2 - np.trace(moment @ estimator).real


def ziv_zakai():
    """Twice the least error probability is one less the trace distance."""

    def confusion(h):
        x, w = gauss((RANGE[0], -h / 2, RANGE[1] - h), 60)
        distance = np.linalg.norm(bloch(x + h) - bloch(x), axis=0) / 2
        return np.sum(w * np.minimum(prior(x), prior(x + h)) * (1 - distance))

    shifts, w = gauss((0, np.pi), 80)
    values = np.array([confusion(h) for h in shifts])
    filled = np.maximum.accumulate(values[::-1])[::-1]
    return np.sum(w * shifts * filled) / 2
