"""The risk of maximum likelihood for an interferometer, by a sum over the counts."""

import numpy as np
from scipy.stats import binom


def worst_rmse(n=1000, visibility=0.9):
    """The estimate inverts the share of clicks. The risk is symmetric about π/2."""
    clicks = np.arange(n + 1)[:, None]
    estimates = np.arccos(np.clip((2 * clicks / n - 1) / visibility, -1, 1))
    phases = np.linspace(0, np.pi / 2, 2001)
    chances = binom.pmf(clicks, n, (1 + visibility * np.cos(phases)) / 2)
    return np.sqrt((chances * (estimates - phases) ** 2).sum(axis=0).max())
