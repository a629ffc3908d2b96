"""A model given by its probability density for one real number."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from femprior.arrays import EPSILON, INPUT_ROUNDING, Array, upper_triangle
from femprior.errors import InputError
from femprior.fields.derivative import gradient
from femprior.fields.formula import Formula
from femprior.fields.parameters import Parameters
from femprior.models import tallies
from femprior.models.base import (
    NOT_REGULAR,
    BoundModel,
    Violation,
    in_batches,
)
from femprior.models.counts import Categorical, deficits, log_of_rest
from femprior.models.families import TEST_ROUNDING, require_digits
from femprior.models.gram import Gram, power_gram
from femprior.models.mass import (
    COARSE_TOL,
    NEGLIGIBLE_CHANCE,
    TOL,
    LocatedDensity,
    occupied,
)
from femprior.models.outcomes import (
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    as_data,
    as_draws,
    log_or_zero,
    no_summary,
    summary,
)
from femprior.models.panels import Integral, Panels, covering, integrate, roughness
from femprior.models.table import FisherTable
from femprior.resolution.subject import Subject

# The search for jumps keeps this share of Θ from its ends, where a density may shrink
# to a point.
MARGIN = 1e-6
# Halving a step four times divides 1 − ∫√(pq) by 256 if the model is regular, by 16 if
# it has a moving jump, and by about 215 if it has a moving edge of finite slope, whose
# information is infinite.
REGULAR_RATIO = 236
# A formula is enclosed at so many values of the data.
ENCLOSED_DATA = 9
# A density is checked for a moving edge at so many points of Θ.
EDGE_POINTS = 256
# Data are drawn from a histogram with so many bins in each panel. Its distribution
# function errs by about the inverse square.
BINS = 1024


class DensityModel(LocatedDensity):
    """Information, overlaps and outcomes, as integrals over the panels with mass."""

    size = 256
    overlap_tol = TOL / 10

    def __init__(
        self,
        parameters: Parameters,
        pdf: Callable[[Array], Array],
        low: float,
        high: float,
        formula: Formula | None,
    ) -> None:
        """The `formula`, if there is one, is the pdf in the data and parameters."""
        super().__init__(parameters, pdf, low, high)
        self.formula = formula
        self.derivative = formula and formula.derivative(
            range(1, 1 + self.domain.dimension)
        )

    @cached_property
    def subject(self) -> Subject:
        """Its moments. A formula is enclosed at some typical data."""
        u = np.quantile(self.quantiles, np.linspace(0, 1, ENCLOSED_DATA))
        data, _ = self.axis.data(u)
        values, slopes = (
            (partial(_enclosed, f, data),) if f else ()
            for f in (self.formula, self.derivative)
        )
        exact = self.derivative is not None
        return Subject(
            self._signature, values, slopes, exact, noise=10 * TOL, cost=self.size
        )

    @cached_property
    def binned(self) -> Categorical | None:
        """If the density is noisy in θ: its probabilities at fixed data, smoothed."""
        scales = self.resolution.scales
        if scales.noise.max() <= self.subject.noise * scales.size.max():
            return None
        _, probabilities = self.discretised(SumRequest(self.parameters.samples, 1))
        counts = Categorical(self.parameters, probabilities)
        counts.validate()
        return counts

    def require_precise(self, n: float) -> None:
        super().require_precise(n)
        if self.binned is not None:
            self.binned.require_precise(n * self.copies)

    def fisher(self, theta: Array) -> Array:
        """Each value costs a quadrature, so a box with p ≤ 2 gets a table."""
        if self.binned is not None:
            return self.binned.fisher(theta)
        if not self.domain.is_box or self.domain.dimension > 2:
            return super().fisher(theta)
        with np.errstate(all="ignore"):
            return in_batches(self.table, theta, 1)

    @cached_property
    def table(self) -> FisherTable:
        return FisherTable(
            partial(BoundModel.fisher, self), self.moments, self.domain.bounds
        )

    def information(self, theta: Array) -> Array:
        """F = ∫ ∇p∇pᵀ/p dy, with any error beyond the tolerance added."""
        p, m = theta.shape
        rows, columns = upper_triangle(p)

        def terms(owners: Array, u: Array) -> Array:
            y, stretch = self.axis.data(u)
            points = np.vstack([theta[:, owners], y])
            density = self.at(y, points[:p])
            if self.derivative is None:
                slopes = gradient(
                    lambda near: self.at(near[p:], near[:p]),
                    points,
                    self.domain,
                    density,
                )
            else:
                slopes = np.nan_to_num(
                    self.derivative(y, *points[:p]).real, posinf=0, neginf=0
                )
            slopes = slopes * np.where(
                density > 1e-290, np.sqrt(stretch) / np.sqrt(density), 0
            )
            return slopes[rows] * slopes[columns]

        width = self.parameters.width
        floor = TOL**3 / (width[rows] * width[columns])[:, None]
        panels = occupied(self.mass(theta))
        found = integrate(terms, panels, m, TOL, floor=floor, crowd=64)
        excess_error = np.maximum(found.error - 16 * TOL * found.value, 0)
        entries = found.value + excess_error * (rows == columns)[:, None]
        fisher = np.empty((p, p, m))
        fisher[rows, columns] = fisher[columns, rows] = entries
        return fisher

    def moments(self, theta: Array) -> Array:
        """Some moments of the distribution, and ∫p² to follow a narrow one's shape."""
        middle = np.median(self.quantiles)
        width = np.ptp(self.quantiles)

        def terms(owners: Array, u: Array) -> Array:
            p = self.along(u, theta[:, owners])
            z = (u - middle) / width
            near = p * np.exp(-(z**2))
            return np.array(
                [near * (2 + z), near, near * (2 + np.sin(7 * z)), near * p * width]
            )

        return integrate(terms, occupied(self.mass(theta)), theta.shape[1], TOL).value

    def signature(self, theta: Array) -> Array:
        """The moments, just inside Θ."""
        margins = MARGIN * np.outer([1, -1], self.parameters.width)
        low, high = (self.domain.bounds + margins)[..., None]
        inner = theta.clip(low, high)
        movable = self.domain.contains(inner) & self.domain.contains(theta)
        return self.moments(np.where(movable, inner, theta))

    def require_regular(self) -> None:
        """Over a short step h, 1 − ∫√(pq) must be hᵀFh/8, and shrink like h²."""
        if self.binned is not None:
            # An edge that moves past the fixed data makes their probabilities jump.
            self.binned.require_regular()
            return
        theta = self.domain.sample(EDGE_POINTS)
        random = np.random.default_rng(0).standard_normal(theta.shape)
        direction = self.parameters.width[:, None] * random
        step = 1e-4 * direction
        inside = self.domain.contains(theta + step)
        theta = theta[:, inside]
        step = step[:, inside]

        def distance(step: Array) -> Array:
            pairs = np.array([theta, theta + step])
            return self.overlap_deficits(pairs, np.array([[0.5, 0.5]]), 1e-13)[0]

        # Shorten the steps until the distance is about 1e-9.
        step = step * np.sqrt(1e-9 / np.clip(distance(step), 1e-9, 1e-3))
        far = distance(step)
        near = distance(step / 16)
        fisher = super().fisher(theta + step / 2)
        expected = np.einsum("im,ijm,jm->m", step, fisher, step) / 8
        edge = (far > 1e-18) & ((far < REGULAR_RATIO * near) | (far > 1.001 * expected))
        message = (
            "The model is not regular: near {place} its density has an edge that moves "
            "with θ, "
        )
        self.refuse(Violation(edge, far, message + NOT_REGULAR), theta)
        super().require_regular()

    def over_mass(
        self, f: Callable, theta: Array, tol: float, floor: Array | float
    ) -> tuple[Array, Array]:
        """The integrals of f and their errors, over the data where p(y|θ) has mass.

        That density must be the first component of f.
        """
        nodes = 21 if tol < COARSE_TOL else 13

        def over(panels: Panels) -> Integral:
            count = theta.shape[1]
            return integrate(f, panels, count, tol, floor=floor, nodes=nodes, crowd=64)

        found = over(self.guess(theta))
        if (np.abs(found.value[0] - 1) > INPUT_ROUNDING + 3 * found.error[0]).any():
            found = over(self.mass(theta).panels)
        return found.value, found.error

    def coarse(self) -> BoundModel:
        coarse = copy(self)
        coarse.overlap_tol = COARSE_TOL
        return coarse

    def overlap_deficits(self, thetas: Array, powers: Array, tol: float) -> Array:
        """1 − the overlaps (rows, m), integrated on the panels of θ_0.

        Mass beyond those panels overlaps with nothing. A row may vanish but for
        rounding, so a distance that sets its scale is added to it during quadrature.
        """
        count = len(thetas)
        rows = len(powers)
        complex_powers = np.iscomplexobj(powers)

        def terms(owners: Array, u: Array) -> Array:
            y, stretch = self.axis.data(u)
            p = np.array([self.at(y, theta[:, owners]) for theta in thetas]) * stretch
            deficit = deficits(p, powers)
            apart = ((p[1:] - p[0]) ** 2 / (np.abs(p[1:] + p[0]) + 1e-300)).sum(0) / 8
            imaginary = deficit.imag + apart if complex_powers else p[:0]
            return np.concatenate([p, [apart], deficit.real + apart, imaginary])

        value, error = self.over_mass(terms, thetas[0], tol, 1e-24)
        masses = value[:count]
        incomplete = masses < 1 - 10 * (INPUT_ROUNDING + error[:count])
        beyond = np.where(incomplete, 1 - masses, 0)
        # Overlaps with a negative power may diverge, so their error counts upward.
        singular = powers[:, :1].real < 0
        margin = np.where(singular, error[count + 1 :][:rows], 0)
        with np.errstate(invalid="ignore"):
            deficit = value[count + 1 :] - value[count]
            if complex_powers:
                deficit = deficit[:rows] + 1j * deficit[rows:]
            deficit = deficit + powers @ beyond - margin
        return np.where(np.isnan(deficit), -np.inf, deficit)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        size = self.size * (len(thetas) + len(powers))
        deficit = partial(self.overlap_deficits, powers=powers, tol=self.overlap_tol)
        return log_of_rest(in_batches(deficit, thetas, size // 16))

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = (∫ √(pq))^n, from the Legendre series of each √p on common panels.

        The tails of the series and any missing mass count n times in its error.
        """
        tol = float(np.clip(100 * TOL / max(n, 1), 1e-14, TOL))
        evaluations = 0

        def roots(_: Array, u: Array) -> Array:
            nonlocal evaluations
            evaluations += u.size * theta.shape[1]
            y, stretch = self.axis.data(u.reshape(-1, 1))
            p = self.at(np.broadcast_to(y, (len(y), theta.shape[1])), theta)
            return np.sqrt(p.clip(0) * stretch).T.reshape(-1, *u.shape)

        def expand(panels: Panels) -> tuple[Integral, Array]:
            common = covering(panels.low, panels.high, panels.high - panels.low)
            found = integrate(roots, common, 1, tol, crowd=64 + 4 * theta.shape[1])
            degrees = np.arange(found.series.shape[1])[:, None]
            norms = np.sqrt((found.panels.high - found.panels.low) / (2 * degrees + 1))
            return found, (found.series * norms).reshape(theta.shape[1], -1)

        found, vectors = expand(self.guess(theta))
        if (np.abs((vectors**2).sum(axis=1) - 1) > INPUT_ROUNDING).any():
            found, vectors = expand(occupied(self.mass(theta)))
        masses = (vectors**2).sum(axis=1)
        tails = roughness(found.series) ** 2 @ (found.panels.high - found.panels.low)
        gram = power_gram(vectors.T / np.sqrt(masses), n, columns)
        own_error = n * (2 * tails + np.abs(1 - masses))
        error = (own_error[:, None] + own_error[:columns]).clip(max=2)
        return gram._replace(work=gram.work + 60 * evaluations + 1e6, error=error)

    def confusion(self, first: Array, second: Array, n: float) -> Array | None:
        def least(pairs: Array) -> Array:
            def terms(owners: Array, u: Array) -> Array:
                p, q = (self.along(u, theta[:, owners]) for theta in pairs)
                return np.array([p, np.minimum(p, q)])

            value, error = self.over_mass(terms, pairs[0], TOL / 10, TOL / 10)
            return value[1] - error[1]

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
            self.mass(cover), min(1e-14, NEGLIGIBLE_CHANCE / request.n)
        )
        width = np.ptp(self.quantiles, axis=0).min()
        # Kinks and edges that move with θ are everywhere, so only those of the first
        # point get panels narrower than this.
        spread = np.ptp(self.quantiles)
        finest = np.clip(spread / 128, width / (16 * request.n), width / 4)
        panels = covering(low, high, np.maximum(high - low, finest * (owners > 0)))
        u, weights = panels.gauss(round(12 * 1.5**request.level))
        y, stretch = self.axis.data(u)

        def probabilities(theta: Array) -> Array:
            p = self.at(np.broadcast_to(y[:, None], (len(y), theta.shape[1])), theta)
            p = np.maximum(p, 0) * (weights * stretch)[:, None]
            return p / np.maximum(p.sum(axis=0), 1e-300)

        return y, probabilities

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        if request.every:
            return None
        y, probabilities = self.discretised(request)
        found = tallies.multinomial(probabilities, len(y), request)
        data = summary(y[None]) if request.n == 1 else no_summary
        return found and found._replace(data=data)

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        y, probabilities = self.discretised(request)
        require_digits(EPSILON * np.sqrt(request.n), request.n)
        p = probabilities(request.cover)[None, :, chosen]
        counts = tallies.draw_multinomial(request.n, p, draws)[0]
        found = tallies.counted(counts, lambda theta: request.n * probabilities(theta))
        data = summary(y[None, counts.argmax(axis=0)]) if request.n == 1 else no_summary
        return found._replace(data=data)

    def observed(self, data: Any, n: float) -> Outcomes:
        y = as_data(data, n, 1)
        if ((y < self.axis.low) | (y > self.axis.high)).any():
            raise InputError(
                f"data must lie in the support ({self.axis.low:g}, {self.axis.high:g})."
            )

        def total(theta: Array) -> Array:
            p = self.at(np.broadcast_to(y, (len(y), theta.shape[1])), theta)
            return log_or_zero(p).sum(axis=0)

        def likelihood(theta: Array) -> Callable[[Array], Array]:
            table = in_batches(total, theta, len(y))[None]
            return lambda rows: table[rows]

        return Outcomes(np.zeros(1), likelihood, summary(y))

    def draw(self, theta: Array, n: float, draws: Draws) -> Array:
        """By inverting the distribution function."""
        panels = occupied(self.mass(theta))
        _, low, high = panels.select(panels.low.argsort()).split(BINS)
        density = self.along((low + high)[:, None] / 2, theta)[:, 0]
        below = np.append(0, np.cumsum(density.clip(0) * (high - low)))
        levels = below[-1] * draws.uniform(int(n))
        k = below.searchsorted(levels) - 1
        return self.axis.data(low[k] + (levels - below[k]) / density[k])[0]

    def likelihood(self, data: Any, n: float) -> Likelihood:
        y = as_draws(data, (int(n),))

        def paired(rows: Array, theta: Array) -> Array:
            def total(chosen: Array) -> Array:
                return log_or_zero(self.at(y[:, rows[chosen]], theta[:, chosen])).sum(0)

            return in_batches(total, np.arange(len(rows)), len(y))

        def table(theta: Array, rows: Array) -> Array:
            pairs = rows.repeat(theta.shape[1]), np.tile(theta, len(rows))
            return paired(*pairs).reshape(len(rows), -1)

        return Likelihood(y.shape[1], lambda theta: partial(table, theta), paired)


def _enclosed(formula: Formula, data: Array, vertices: Array) -> tuple[Array, Array]:
    """Bounds (..., m) on a formula at each datum, on hulls with vertices (p, V, m)."""
    p, corners, m = vertices.shape
    points = np.empty((1 + p, corners, len(data), m))
    points[0] = data[:, None]
    points[1:] = vertices[:, :, None]
    low, high = formula.enclose(points.reshape(1 + p, corners, -1))
    return low.reshape(-1, m), high.reshape(-1, m)
