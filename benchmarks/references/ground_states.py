"""Ground states and their bounds, by the Legendre-Galerkin method or in closed form.

The energy is the least of ∫ (v'ψ + 2vψ')² + n F v² ψ², over ψ that vanish at both
ends and have ∫ ψ² = 1. The bound is <N>²/E, where N is v times the target's slope.
"""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import brentq, minimize_scalar
from scipy.special import jv

from .quadrature import dirichlet_basis, gauss

SIZE = 80


def matrices(interval, information, v=np.ones_like, dv=np.zeros_like, u=np.ones_like):
    """The matrices of the energy, of N and of the mass. `information` is n F."""
    x, w = gauss(interval, 3 * SIZE)
    psi, slope = dirichlet_basis(interval, x, SIZE)
    D = dv(x)[:, None] * psi + 2 * v(x)[:, None] * slope

    def weighted(values, weight):
        return values.T @ ((w * weight)[:, None] * values)

    H = weighted(D, 1) + weighted(psi, information(x) * v(x) ** 2)
    return H, weighted(psi, v(x) * u(x)), weighted(psi, 1)


def ground_state(H, N, mass):
    """The energy and the bound. The largest 1/E is better conditioned than least E."""
    inverses, states = eigh(mass, H)
    energy = 1 / inverses[-1]
    psi = states[:, -1]
    mean = (psi @ N @ psi) / (psi @ mass @ psi)
    return {"energy": energy, "bound": mean**2 / energy}


def best_prior(H, N, mass):
    """The best bound with this v: the top eigenvalue of 2tN − t²H, at the best t."""

    def loss(log_t):
        t = np.exp(log_t)
        return -eigh(2 * t * N - t**2 * H, mass, eigvals_only=True)[-1]

    scan = np.linspace(-8, 0, 33)
    best = min(scan, key=loss)
    return -minimize_scalar(loss, bounds=(best - 0.25, best + 0.25)).fun


def proportion(figure):
    """(0, 1), F = 1/(x(1 − x)), n = 10."""
    return ground_state(*matrices((0, 1), lambda x: 10 / (x * (1 - x))))[figure]


def step():
    """(0, 1), n F jumps from 0 to 400 at 1/3: a sine meets a hyperbolic sine."""

    def mismatch(energy):
        k = np.sqrt(energy) / 2
        kappa = np.sqrt(400 - energy) / 2
        return k / np.tan(k / 3) + kappa / np.tanh(2 * kappa / 3)

    return brentq(mismatch, 100, 350, xtol=1e-12)


def natural(figure):
    """(0, 3), F = 1 + x², n = 50, v = 1/F."""
    forms = matrices(
        (0, 3),
        lambda x: 50 * (1 + x**2),
        v=lambda x: 1 / (1 + x**2),
        dv=lambda x: -2 * x / (1 + x**2) ** 2,
    )
    return best_prior(*forms) if figure == "best" else ground_state(*forms)[figure]


def square_target(figure):
    """(1, 2), F = 1, n = 10, target x², v = 1/(2x)."""
    forms = matrices(
        (1, 2),
        lambda x: 10,
        v=lambda x: 1 / (2 * x),
        dv=lambda x: -1 / (2 * x**2),
        u=lambda x: 2 * x,
    )
    return ground_state(*forms)[figure]


def unit_field(figure):
    """(1, 2), F = 1, n = 10, target x², v = 1."""
    forms = matrices((1, 2), lambda x: 10, u=lambda x: 2 * x)
    return best_prior(*forms) if figure == "best" else ground_state(*forms)[figure]


def parabolic_well():
    """The energy on (−1, 1) with F = 1 + x² and n = 100."""
    return ground_state(*matrices((-1, 1), lambda x: 100 * (1 + x**2)))["energy"]


def half_oscillator():
    """The bound on (0, 2) with F = x²/8 and n = 1e4."""
    return ground_state(*matrices((0, 2), lambda x: 1e4 * x**2 / 8))["bound"]


def camera_information(x):
    """F of two equal sources at ±x/2 with unit Gaussian blur: the trapezoid rule."""
    y, spacing = np.linspace(-14, 14, 561, retstep=True)
    left = y + np.asarray(x)[..., None] / 2
    right = y - np.asarray(x)[..., None] / 2
    blur_left = np.exp(-(left**2) / 2) / np.sqrt(8 * np.pi)
    blur_right = np.exp(-(right**2) / 2) / np.sqrt(8 * np.pi)
    slope = (right * blur_right - left * blur_left) / 2
    return spacing * np.sum(slope**2 / (blur_left + blur_right), axis=-1)


def camera(n):
    """The energy of that model on (0, 4)."""
    forms = matrices((0, 4), lambda x: n * camera_information(x))
    return ground_state(*forms)["energy"]


def ball(p, radius=1):
    """The bound for F = 1 on a ball of p ≤ 3 dimensions, from a Bessel zero."""
    zero = brentq(lambda x: jv(p / 2 - 1, x), 1, 4)
    return p**2 / (p + 4 * (zero / radius) ** 2)
