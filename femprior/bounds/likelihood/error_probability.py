"""How often the best test confuses two equally likely hypotheses: 2·P_e = ∫ min(p, q) dy, or less."""

import numpy as np

from femprior.arrays import Array
from femprior.models import BoundModel
from femprior.models.base import in_batches

# The minorant below repeats in the log-likelihood ratio with this period, which costs 2·exp(−PERIOD/2), and
# has this many frequencies, which brings the Ziv-Zakai bound within about 0.5% of its exact value.
PERIOD, FREQUENCIES = 24.0, 48


def confusion(model: BoundModel, n: float, first: Array, second: Array) -> Array:
    """2·P_e after n observations where it is known exactly, and otherwise a lower bound on it."""
    exact = model.confusion(first, second, n) if n else np.ones(first.shape[1])
    if exact is not None:
        return np.clip(exact, 0, 1)
    log_fidelity = n * (
        np.minimum(model.log_fidelity(first, second), 0) - model.overlap_rounding
    )
    least = by_fidelity(log_fidelity)
    if model.classical and (near := log_fidelity > -PERIOD / 2).any():
        pairs = np.array([first, second])[..., near]
        spectral = in_batches(
            lambda batch: by_spectrum(model, n, batch),
            pairs,
            model.size * FREQUENCIES // 4,
        )
        least[near] = np.fmax(least[near], spectral)
    return least


def by_fidelity(log_fidelity: Array) -> Array:
    """1 − √(1 − f²) (Fuchs and van de Graaf), which is exact for pure states."""
    return np.exp(2 * log_fidelity) / (1 + np.sqrt(-np.expm1(2 * log_fidelity)))


def by_spectrum(model: BoundModel, n: float, pairs: Array) -> Array:
    """A lower bound from the overlaps M(t) = ∫ p^(½−it) q^(½+it) dy, whose n-th powers hold at any n.

    min(p, q) = √(pq)·exp(−|L|/2) with L = log(q/p). Put Graham and Vaaler's band-limited minorant of the
    exponential in its place, made periodic, and the integral becomes a short sum of M(t)^n. The copies in
    the other periods add at most 2r/(1 − r), with r = exp(−PERIOD/2).
    """
    u, decay = np.arange(FREQUENCIES) / FREQUENCIES, PERIOD / FREQUENCIES / 2
    sinh, cosh, sine = np.sinh(decay / 2), np.cosh(decay / 2), np.sin(np.pi * u)
    spectrum = (
        (1 - u) * sinh * np.cos(np.pi * u) + decay / (2 * np.pi) * sine * cosh
    ) / (sinh**2 + sine**2)
    power = 0.5 + 2j * np.pi * np.arange(FREQUENCIES) / PERIOD
    logs = model.log_overlaps(pairs, np.column_stack([1 - power, power]))
    waves = np.exp(n * logs.real) * np.cos(n * logs.imag)
    return (spectrum * np.where(u, 2, 1)) @ waves / FREQUENCIES - 2 / np.expm1(
        PERIOD / 2
    )
