"""A model given by its probability density for one real number."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from femprior.arrays import EPSILON, INPUT_ROUNDING, TINY, Array, in_batches
from femprior.domains.domain import MAX_MESHED
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.derivative import gradient
from femprior.fields.formula import Formula
from femprior.fields.parameters import Parameters
from femprior.models import count_draws, count_sums
from femprior.models.base import BoundModel
from femprior.models.counts import Categorical, deficits
from femprior.models.data_axis import DataAxis
from femprior.models.digits import TEST_ROUNDING, require_digits
from femprior.models.fits import PiecewiseFit, exponents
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
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    log_or_zero,
    no_summary,
)
from femprior.models.panels import (
    INSET,
    Integral,
    Panels,
    covering,
    integrate,
    roughness,
)
from femprior.models.regularity import Steps, Violation
from femprior.models.ripples import displaced_mass
from femprior.models.user_data import as_data, as_draws
from femprior.resolution.subject import Subject, real_rows

# Halving a step four times divides 1 − ∫√(pq) by 256 if the model is regular, by 16 if
# it has a moving jump, and by about 215 if it has a moving edge of finite slope, whose
# information is infinite.
REGULAR_RATIO = 236
# Data are drawn from a histogram with so many bins in each panel. Its distribution
# function errs by about the inverse square.
BINS = 1024
# At so many points of Θ, the quadrature itself is examined.
EXAMINED = 8
# The largest relative misfit of a table of F.
COARSEST_FIT = 1e-2
# An integral with more unfinished panels than this is left as it is, with its error.
MOST_UNFINISHED = 64
# A smaller density is close to underflow, and its score counts as 0.
LEAST_DENSITY = 1e-290


class DensityModel(LocatedDensity):
    """Information, overlaps and outcomes, as integrals over the panels with mass."""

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
                f, panels, count, tol, floor=floor, nodes=nodes, crowd=MOST_UNFINISHED
            )

        found = over(self.guess(*thetas))
        if (np.abs(found.value[0] - 1) > INPUT_ROUNDING + 3 * found.error[0]).any():
            found = over(self.mass(thetas[0]).panels)
        return found

    def _inside(self, theta: Array) -> Array:
        """The points, moved off the box around Θ, where a density may degenerate."""
        margins = INSET * np.outer([1, -1], self.parameters.width)
        inner = theta.clip(*(self.domain.bounds + margins)[..., None])
        movable = self.domain.contains(inner) & self.domain.contains(theta)
        return np.where(movable, inner, theta)

    def signature(self, theta: Array) -> Array:
        return self._moments(self._inside(theta))

    def _moments(self, theta: Array) -> Array:
        return self._integrals(theta, self._has_tame_tails).value[1:]

    @cached_property
    def _has_tame_tails(self) -> bool:
        """Whether the quadrature resolves the tails. Those of sinc² are too wavy."""
        found = self._integrals(self.parameters.samples[:, :EXAMINED], tails=True)
        return bool(found.error.max() < 100 * TOL)

    def _integrals(self, theta: Array, tails: bool) -> Integral:
        """The mass, and then moments such that any change in the density shows in one.

        One follows a narrow density's shape, and the product with the density q at a
        fixed point of Θ follows fine fringes. With `tails`, the others are moments of
        p/√(p + q). Like √p it weighs a rare component by its information, but it has no
        kinks at p's zeros.
        """
        middle = np.median(self.quantiles)
        width = np.ptp(self.quantiles)
        fixed = self.parameters.samples[:, :1].repeat(theta.shape[1], axis=1)

        def terms(owners: Array, u: Array) -> Array:
            p, q = (np.abs(self.along(u, at[:, owners])) for at in (theta, fixed))
            z = (u - middle) / width
            near = p * np.exp(-(z**2))
            amplitude = p / np.sqrt(width * (p + q) + FINE_TOL) if tails else near
            phase = 7 * np.arcsinh(z)
            waves = 2 + np.array([np.tanh(z), np.sin(phase), np.cos(phase)])
            return np.array([p, *(amplitude * waves), width * p * near, width * p * q])

        return self.over_mass(terms, np.array([theta, fixed]), TOL, TOL / 100)

    @cached_property
    def subject(self) -> Subject:
        """The density's moments. A formula is also enclosed at nine typical data."""
        data, _ = self.axis.data(np.quantile(self.quantiles, np.linspace(0, 1, 9)))
        values, slopes = (
            (partial(_enclosed, f, data),) if f else ()
            for f in (self.formula, self.derivative)
        )
        exact = self.derivative is not None
        return Subject(
            self._signature, values, slopes, exact=exact, noise=10 * TOL, cost=self.size
        )

    @cached_property
    def binned(self) -> Categorical | None:
        """If the density is noisy in θ: its probabilities at fixed data, smoothed."""
        scales = self.resolution.scales
        if scales.noise.max() <= self.subject.noise * scales.size.max():
            return None
        _, probabilities = self.discretised(SumRequest(self.parameters.samples, 1))
        counts = Categorical(self.parameters, probabilities)
        counts.copies = self.copies
        counts.validate()
        return counts

    def require_precise(self, n: float) -> None:
        super().require_precise(n)
        if self.binned is not None:
            self.binned.require_precise(n)

    def steps(self, n: float) -> Steps:
        return super().steps(n) if self.binned is None else self.binned.steps(n)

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

    def require_regular(self) -> None:
        """Over a short step h, 1 − ∫√(pq) must shrink like h².

        That is checked in every panel on which the moments are smooth.
        """
        if self.binned is not None:
            # An edge that moves past the fixed data makes their probabilities jump.
            self.binned.require_regular()
            return
        super().require_regular()
        panels = self.resolution.partition.panels.of(self.resolution.edges)
        panels = panels[panels.finest <= max(1e-5, panels.finest.min())]
        count = -(-self.parameters.samples.shape[1] // len(panels))
        places = (np.arange(count)[:, None] + 1 / np.e) / count

        def points(steps: Array) -> Array:
            theta = panels.at(places + steps.reshape(-1, len(panels)))
            return self._inside(theta.reshape(len(theta), -1))

        def distance(steps: Array) -> Array:
            # To find a thin strip between two edges, the two masses need many digits.
            tol = np.array([[10 * FINE_TOL] * 2 + [COARSE_TOL / 10] * 2]).T
            pairs = np.array([points(-steps), points(steps)])
            return self._deficits(pairs, np.array([[0.5, 0.5]]), tol)[0]

        # Shorten the steps until the distance is about 1e-9, as far as θ has digits.
        steps = np.full(count * len(panels), 1e-4)
        steps *= np.sqrt(1e-9 / distance(steps).clip(1e-9, 1e-3))
        steps = steps.clip(np.tile(16 * panels.finest, count), places.min())
        far = distance(steps)
        edge = (far > 1e-18) & (far < REGULAR_RATIO * distance(steps / 16))
        message = (
            "The model is not regular: near {place} its density has an edge that moves "
            f"with θ, {self.irregular_remedy}"
        )
        self.refuse(points(0 * steps), Violation(edge, far, message))

    @cached_property
    def _faint(self) -> Array:
        """The score (p,) of a change in θ across Θ that the moments hardly show."""
        change = min(self.resolution.scales.spread.max(), 1)
        return TOL * max(change, TOL) / self.parameters.width

    @np.errstate(all="ignore")
    def fisher(self, theta: Array) -> Array:
        if self.binned is not None:
            return self.binned.fisher(theta)
        if not self.domain.is_box or self.domain.dimension > MAX_MESHED:
            return super().fisher(theta)
        return in_batches(self._looked_up, theta, len(theta) ** 2)

    @cached_property
    def _table(self) -> PiecewiseFit:
        """Each F costs a quadrature, so it is fitted where it is asked for often.

        The moments must be fitted too, and the nodes reach the corners of each box. So
        no steep stretch hides between two nodes.
        """
        p = self.domain.dimension
        unit = (1 + chebyshev.chebpts2(exponents(p).max() + 4)) / 2
        nodes = unit[np.indices([len(unit)] * p).reshape(p, -1)]
        noise = self.resolution.noise[:, None]
        # A fit need be no better than the quadrature, which is poor for sinc².
        fisher, errors = self._integrated(self.parameters.samples[:, :EXAMINED])
        shares = errors / (np.einsum("aam->am", fisher) + TINY)
        allowed = np.clip(shares.max(axis=0).min(), TOL / 4, COARSEST_FIT)

        def rows(theta: Array) -> Array:
            fisher = BoundModel.fisher(self, theta).reshape(p * p, -1)
            return np.vstack([fisher, in_batches(self._moments, theta, self.size)])

        def accepts(fitted: Array, misfit: Array, halvings: int) -> Array:
            share, _ = self._misfit_share(fitted, misfit)
            return (share <= allowed) & (misfit[p * p :] <= noise).all()

        entries = p * p + len(noise)
        return PiecewiseFit(rows, entries, self.domain, nodes, accepts, nodes.shape[1])

    def _misfit_share(self, fitted: Array, misfit: Array) -> tuple[Array, Array]:
        """The misfit (m,) of F's rows, relative to a diagonal (p, m), and that one."""
        p = self.domain.dimension
        diagonal = np.abs(fitted[: p * p : p + 1]) + self._faint[:, None] ** 2 / TOL
        scales = np.sqrt(diagonal)
        shares = misfit[: p * p].reshape(p, p, -1) / scales / scales[:, None]
        return shares.max(axis=(0, 1)), diagonal

    def _looked_up(self, theta: Array) -> Array:
        """F from the table, with its error added; or else by quadrature."""
        p = len(theta)
        fit = self._table(theta)
        share, diagonal = self._misfit_share(fit.values, fit.misfit)
        fisher = fit.values[: p * p].reshape(p, p, -1)
        fisher += np.eye(p)[..., None] * (2 * p * share * diagonal)
        if not fit.accepted.all():
            fisher[..., ~fit.accepted] = super().fisher(theta[:, ~fit.accepted])
        return fisher

    def information(self, theta: Array) -> Array:
        """F = ∫ ∇p∇pᵀ/p dy, with any error beyond the tolerance added."""
        fisher, errors = self._integrated(theta)
        return fisher + np.eye(len(theta))[..., None] * errors

    def _integrated(self, theta: Array) -> tuple[Array, Array]:
        """F (p, p, m), and the error (p, m) of its diagonal beyond the tolerance."""
        p, m = theta.shape
        rows, columns = np.triu_indices(p)

        def terms(owners: Array, u: Array) -> Array:
            scores = self._scores(u, theta[:, owners])
            return scores[rows] * scores[columns]

        floor = (self._faint[rows] * self._faint[columns])[:, None]
        panels = occupied(self.mass(theta))
        found = integrate(terms, panels, m, TOL, floor=floor, crowd=MOST_UNFINISHED)
        excess_error = np.maximum(found.error - 16 * TOL * found.value, 0)
        fisher = np.empty((p, p, m))
        fisher[rows, columns] = fisher[columns, rows] = found.value
        return fisher, excess_error[rows == columns]

    def _scores(self, u: Array, theta: Array) -> Array:
        """∇p/√p (p, q, m) for the density per unit of u, at positions (q, m)."""
        y, stretch = self.axis.data(u)
        density = self.at(y, theta)
        factor = np.where(
            density > LEAST_DENSITY, np.sqrt(stretch) / np.sqrt(density), 0
        )
        if self.derivative is not None:
            slopes = self.derivative(y, *theta).real
            return np.nan_to_num(slopes, posinf=0, neginf=0) * factor

        # Scaled so, a far tail need not be differentiated to many digits.
        def scaled(points: Array) -> Array:
            own_y, own_factor = np.vsplit(points[len(theta) :], 2)
            return self.at(own_y, points[: len(theta)]) * own_factor

        points = np.vstack([theta, y, factor])
        enough = (self._faint @ self.parameters.width) / 100
        return gradient(scaled, points, self.domain, density * factor, enough=enough)

    def coarse(self) -> BoundModel:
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
            crowd = MOST_UNFINISHED + 4 * theta.shape[1]
            found = integrate(roots, common, 1, tol, crowd=crowd)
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

    def confusion(self, first: Array, second: Array, n: float) -> Array | None:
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
        found = count_sums.count_likelihood(
            counts, lambda theta: n * probabilities(theta)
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


def _enclosed(formula: Formula, data: Array, vertices: Array) -> tuple[Array, Array]:
    """Bounds (..., m) on a formula at each datum, on hulls with vertices (p, V, m)."""
    p, corners, m = vertices.shape
    points = np.empty((1 + p, corners, len(data), m))
    points[0] = data[:, None]
    points[1:] = vertices[:, :, None]
    low, high = formula.enclose(points.reshape(1 + p, corners, -1))
    return low.reshape(-1, m), high.reshape(-1, m)
