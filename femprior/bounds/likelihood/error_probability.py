"""The least error probability P_e of a test between two equally likely hypotheses."""

from functools import partial

import numpy as np

from femprior.arrays import Array, in_batches
from femprior.models import StatisticalModel

# The minorant in `_from_overlaps` has this period in the log-likelihood ratio, which
# costs 2 exp(−PERIOD/2). With so many frequencies, the Ziv-Zakai bound comes within
# about 0.5% of its exact value.
PERIOD = 24.0
FREQUENCIES = 48


def twice_error_probability(
    model: StatisticalModel, n: float, first: Array, second: Array
) -> Array:
    """2P_e = ∫ min(p, q) dy after n observations, or a lower bound if it is unknown."""
    exact = model.testing_affinity(first, second, n) if n else np.ones(first.shape[1])
    if exact is not None:
        return np.clip(exact, 0, 1)
    log_fidelity = np.minimum(model.log_fidelity(first, second), 0)
    log_fidelity = n * (log_fidelity - model.overlap_rounding)
    lower = from_fidelity(log_fidelity)
    near = log_fidelity > -PERIOD / 2
    if model.classical and near.any():
        pairs = np.array([first, second])[..., near]
        cost = model.size * FREQUENCIES // 4
        sharper = in_batches(partial(_from_overlaps, model, n), pairs, cost)
        lower[near] = np.fmax(lower[near], sharper)
    return lower


def from_fidelity(log_fidelity: Array) -> Array:
    """The lower bound 1 − √(1 − f²) on 2P_e, which is exact for pure states.

    See Fuchs and van de Graaf, "Cryptographic distinguishability measures for
    quantum-mechanical states".
    """
    return np.exp(2 * log_fidelity) / (1 + np.sqrt(-np.expm1(2 * log_fidelity)))


def _from_overlaps(model: StatisticalModel, n: float, pairs: Array) -> Array:
    """A lower bound on 2P_e from the overlaps M(t) = ∫ p^(½−it) q^(½+it) dy.

    min(p, q) = √(pq) exp(−|L|/2), with L = log(q/p). Replace the exponential by its
    band-limited minorant (Graham and Vaaler, "A class of extremal functions for the
    Fourier transform"), made periodic. The integral then becomes a short sum of M(t)^n.
    The copies in the other periods add at most 2r/(1 − r), with r = exp(−PERIOD/2).
    """
    u = np.arange(FREQUENCIES) / FREQUENCIES
    decay = PERIOD / FREQUENCIES / 2
    sinh = np.sinh(decay / 2)
    sine = np.sin(np.pi * u)
    spectrum = (1 - u) * sinh * np.cos(np.pi * u)
    spectrum += decay / (2 * np.pi) * sine * np.cosh(decay / 2)
    spectrum /= sinh**2 + sine**2
    # Each positive frequency also stands for its negative.
    spectrum[1:] *= 2

    powers = 0.5 + 2j * np.pi * np.arange(FREQUENCIES) / PERIOD
    logs = model.log_overlaps(pairs, np.column_stack([1 - powers, powers]))
    real_parts = np.exp(n * logs.real) * np.cos(n * logs.imag)
    other_periods = 2 / np.expm1(PERIOD / 2)
    return spectrum @ real_parts / FREQUENCIES - other_periods
