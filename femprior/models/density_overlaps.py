"""The overlaps of a density, as integrals over the panels that hold its mass."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial

import numpy as np

from femprior.arrays import EPSILON, INPUT_ROUNDING, TINY, Array, in_batches
from femprior.fields import Field
from femprior.fields.formula import Formula
from femprior.fields.parameters import Parameters
from femprior.models.base import StatisticalModel
from femprior.models.counts import deficits
from femprior.models.data_axis import DataAxis
from femprior.models.digits import TEST_ROUNDING, require_digits
from femprior.models.gram import Gram, log_complement, power_gram
from femprior.models.mass import (
    COARSE_TOL,
    FINE_TOL,
    NEGLIGIBLE_CHANCE,
    NO_MASS,
    TOL,
    LocatedDensity,
    occupied,
)
from femprior.models.outcomes import (
    SumRequest,
)
from femprior.models.panels import (
    Integral,
    Panels,
    covering,
    integrate,
    roughness,
)
from femprior.models.regularity import Violation
from femprior.models.ripples import displaced_mass
from femprior.resolution.subject import real_rows

# At so many points of Θ, the quadrature itself is examined.
EXAMINED = 8
# An integral with more unfinished panels than this is left as it is, with its error.
MOST_UNFINISHED = 64


class DensityOverlaps(LocatedDensity):
    """A density that can be compared at several points of Θ."""

    overlap_tol = TOL / 10

    def __init__(
        self,
        parameters: Parameters,
        pdf: Callable[[Array], Array],
        axis: DataAxis,
        ends: list[Field],
        formula: Formula | None,
    ) -> None:
        """The `formula`, if there is one, is the pdf in the data and parameters."""
        super().__init__(parameters, pdf, axis, ends)
        self.formula = formula
        parameter_axes = range(1, 1 + self.domain.dimension)
        self.derivative = formula and formula.derivative(parameter_axes)

    def over_mass(
        self, f: Callable, thetas: Array, tol: Array | float, floor: float = 0.0
    ) -> Integral:
        """The integrals of f, which compares the densities at points (T, p, m).

        Its first component must be the first of them, and the panels cover its mass.
        """
        nodes = 21 if np.min(tol) < COARSE_TOL else 13

        def over(panels: Panels) -> Integral:
            count = thetas.shape[2]
            return integrate(
                f,
                panels,
                count,
                tol,
                floor=floor,
                nodes=nodes,
                most_panels=MOST_UNFINISHED,
            )

        found = over(self.guess(*thetas))
        if (np.abs(found.value[0] - 1) > INPUT_ROUNDING + 3 * found.error[0]).any():
            found = over(self.mass(thetas[0]).panels)
        return found

    @cached_property
    def _displaced(self) -> Array:
        return displaced_mass(self, self.formula, self.parameters.samples[:, :EXAMINED])

    def require_accounted(self, n: float) -> None:
        super().require_accounted(n)
        noticed = n * self.copies * self._displaced > NEGLIGIBLE_CHANCE
        message = (
            "pdf has a narrow feature that displaces the mass {value} at {place}. Its "
            f"integrals miss that, and n = {n:g} observations would not. Bin the data "
            "for fp.models.categorical."
        )
        theta = self.parameters.samples
        self.refuse(theta, Violation(noticed, self._displaced, message))

    def coarse(self) -> StatisticalModel:
        coarse = copy(self)
        coarse.overlap_tol = COARSE_TOL
        return coarse

    def _deficits(self, thetas: Array, powers: Array, tol: Array | float) -> Array:
        """1 − the overlaps (rows, m), integrated on the panels of θ_0.

        Mass beyond those panels overlaps with nothing. A row may vanish but for
        rounding, so a distance that sets its scale is added to it during quadrature.
        """
        count = len(thetas)

        def terms(owners: Array, u: Array) -> Array:
            y, stretch = self.axis.data(u)
            p = np.array([self.at(y, theta[:, owners]) for theta in thetas]) * stretch
            apart = ((p[1:] - p[0]) ** 2 / (np.abs(p[1:] + p[0]) + TINY)).sum(0) / 8
            rows = real_rows(deficits(p, powers).reshape(len(powers), -1))
            return np.concatenate([p, [apart], rows.reshape(-1, *u.shape) + apart])

        value, error, *_ = self.over_mass(terms, thetas, tol, NO_MASS / 100)
        masses = value[:count]
        incomplete = masses < 1 - 10 * (INPUT_ROUNDING + error[:count])
        # Overlaps with a negative power may diverge, so their error counts upward.
        margin = np.where(powers[:, :1].real < 0, error[count + 1 :][: len(powers)], 0)
        with np.errstate(invalid="ignore"):
            deficit, imaginary = np.split(
                value[count + 1 :] - value[count], [len(powers)]
            )
            if len(imaginary):
                deficit = deficit + 1j * imaginary
            deficit = deficit + powers @ (incomplete * (1 - masses)) - margin
        return np.where(np.isnan(deficit), -np.inf, deficit)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        size = self.size * (len(thetas) + len(powers))
        deficit = partial(self._deficits, powers=powers, tol=self.overlap_tol)
        return log_complement(in_batches(deficit, thetas, size // 16))

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = (∫ √(pq))^n, from the Legendre series of each √p on common panels.

        The tails of the series and any missing mass count n times in its error.
        """
        tol = float(np.clip(100 * TOL / max(n, 1), FINE_TOL, TOL))
        evaluations = 0

        def roots(_: Array, u: Array) -> Array:
            nonlocal evaluations
            evaluations += u.size * theta.shape[1]
            p = self.along(u.reshape(-1, 1), theta)
            return np.sqrt(p.clip(0)).T.reshape(-1, *u.shape)

        def expand(panels: Panels) -> tuple[Integral, Array]:
            common = covering(panels.low, panels.high, panels.high - panels.low)
            most_panels = MOST_UNFINISHED + 4 * theta.shape[1]
            found = integrate(roots, common, 1, tol, most_panels=most_panels)
            degrees = np.arange(found.series.shape[1])[:, None]
            norms = np.sqrt((found.panels.high - found.panels.low) / (2 * degrees + 1))
            return found, (found.series * norms).reshape(theta.shape[1], -1)

        found, vectors = expand(self.guess(theta))
        if (np.abs((vectors**2).sum(axis=1) - 1) > INPUT_ROUNDING).any():
            found, vectors = expand(occupied(self.mass(theta)))
        masses = (vectors**2).sum(axis=1)
        tails = roughness(found.series) ** 2 @ (found.panels.high - found.panels.low)
        gram = power_gram(vectors.T / np.sqrt(masses), n, columns)
        own_error = n * (2 * tails + np.abs(1 - masses) + self._displaced.max())
        error = (own_error[:, None] + own_error[:columns]).clip(max=2)
        return gram._replace(work=gram.work + 60 * evaluations + 1e6, error=error)

    def testing_affinity(self, first: Array, second: Array, n: float) -> Array | None:
        def least(pairs: Array) -> Array:
            def terms(owners: Array, u: Array) -> Array:
                p, q = (self.along(u, theta[:, owners]) for theta in pairs)
                return np.array([p, np.minimum(p, q)])

            found = self.over_mass(terms, pairs, TOL / 10, TOL / 10)
            return found.value[1] - found.error[1]

        require_digits(EPSILON * np.sqrt(n), n, TEST_ROUNDING)
        if n != 1:
            return None
        return in_batches(least, np.array([first, second]), self.size)

    def discretised(
        self, request: SumRequest
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Quadrature nodes y (K,) for a request, and their probabilities θ → (K, m)."""
        cover = request.cover[:, :: request.cover.shape[1] // 512 + 1]
        owners, low, high = occupied(
            self.mass(cover), min(FINE_TOL, NEGLIGIBLE_CHANCE / request.n)
        )
        width = np.ptp(self.quantiles, axis=0).min()
        # Kinks and edges that move with θ are everywhere, so only those of the first
        # point get panels narrower than this.
        spread = np.ptp(self.quantiles)
        finest = np.clip(spread / 128, width / (16 * request.n), width / 4)
        panels = covering(low, high, np.maximum(high - low, finest * (owners > 0)))
        u, weights = panels.gauss(round(12 * 1.5**request.level))

        def probabilities(theta: Array) -> Array:
            p = self.along(u[:, None], theta).clip(0) * weights[:, None]
            return p / (p.sum(axis=0) + TINY)

        return self.axis.data(u)[0], probabilities
