"""A model given by its probability density for one real number."""

from functools import partial
from typing import Any

import numpy as np

from femprior.arrays import EPSILON, Array, in_batches
from femprior.errors import InputError
from femprior.models import count_draws, count_sums
from femprior.models.density_information import DensityInformation
from femprior.models.digits import require_digits
from femprior.models.mass import (
    occupied,
)
from femprior.models.outcomes import (
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    log_or_zero,
    no_summary,
)
from femprior.models.user_data import as_data, as_draws

# Data are drawn from a histogram with so many bins in each panel. Its distribution
# function errs by about the inverse square.
BINS = 1024


class DensityModel(DensityInformation):
    """A density with its outcomes, its draws and their likelihood."""

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        if request.every:
            return None
        y, probabilities = self.discretised(request)
        found = count_sums.multinomial(probabilities, len(y), request)
        return found and found._replace(data=y.take if request.n == 1 else no_summary)

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        """Counts at the nodes of a quadrature, whose cost does not grow with n."""
        n = request.n
        require_digits(EPSILON * np.sqrt(n), n)
        y, probabilities = self.discretised(request)
        p = probabilities(request.cover)[None, :, chosen]
        counts = count_draws.draw_multinomial(n, p, draws)[0]
        found = count_sums.CountFamily().likelihood(
            counts.T, lambda theta: n * probabilities(theta)
        )
        data = y[counts.argmax(axis=0)].take if n == 1 else no_summary
        return Outcomes(np.zeros(draws.count), found.table, data)

    def as_draw(self, data: Any, n: float) -> Array:
        return as_data(data, n, 1)[0]

    def draw(self, theta: Array, n: float, draws: Draws) -> Array:
        """All n observations (n, draws), by inverting the distribution function."""
        panels = occupied(self.mass(theta))
        _, low, high = panels.select(panels.low.argsort()).split(BINS)
        density = self.along((low + high)[:, None] / 2, theta)[:, 0]
        below = np.append(0, np.cumsum(density.clip(0) * (high - low)))
        levels = below[-1] * draws.uniform(int(n))
        k = below.searchsorted(levels) - 1
        return self.axis.data(low[k] + (levels - below[k]) / density[k])[0]

    def likelihood(self, data: Any, n: float) -> Likelihood:
        y = as_draws(data, (int(n),))
        if ((y < self.axis.low) | (y > self.axis.high)).any():
            raise InputError(
                f"data must lie in the support ({self.axis.low:g}, {self.axis.high:g})."
            )

        def paired(rows: Array, theta: Array) -> Array:
            def total(chosen: Array) -> Array:
                return log_or_zero(self.at(y[:, rows[chosen]], theta[:, chosen])).sum(0)

            return in_batches(total, np.arange(len(rows)), len(y))

        def table(theta: Array, rows: Array) -> Array:
            pairs = rows.repeat(theta.shape[1]), np.tile(theta, len(rows))
            return paired(*pairs).reshape(len(rows), -1)

        return Likelihood(y.shape[1], lambda theta: partial(table, theta), paired)
