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
from femprior.models.mass import HARMLESS, ROUGH_TOL, TOL, LocatedDensity, occupied
from femprior.models.outcomes import (
    Draws,
    Outcomes,
    SumRequest,
    as_data,
    log_or_zero,
    no_summary,
    summary,
)
from femprior.models.panels import Integral, Panels, covering, integrate, roughness
from femprior.models.table import Table
from femprior.resolution.subject import Subject

# The search for jumps keeps this share of Θ from its ends, where a density may shrink to a point.
MARGIN = 1e-6
# Halving a step four times divides 1 − ∫√(pq) by 256 if the model is regular, by 16 if it has a moving
# jump, and by about 215 if it has a moving edge of finite slope, whose information is infinite.
REGULAR_RATIO = 236
ENCLOSED_DATA = 9
EDGE_POINTS = 256  # of Θ, at which a density is checked for a moving edge


class DensityModel(LocatedDensity):
    """Its information, overlaps and outcomes are integrals over the panels that hold its mass."""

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
        """The `formula`, if there is one, is the pdf in the data and the parameters."""
        super().__init__(parameters, pdf, low, high)
        self.formula = formula
        self.derivative = formula and formula.derivative(
            range(1, 1 + self.domain.dimension)
        )

    @cached_property
    def subject(self) -> Subject:
        """Its moments. A formula is enclosed at some typical data."""
        data = self.axis.data(
            np.quantile(self.landmarks, np.linspace(0, 1, ENCLOSED_DATA))
        )[0]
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
        """If the density is noisy in θ: its probabilities at fixed data, which are smoothed."""
        scales = self.resolution.partition.scales
        if scales.noise.max() <= self.subject.noise * scales.size.max():
            return None
        counts = Categorical(
            self.parameters, self.discretised(SumRequest(self.parameters.samples, 1))[1]
        )
        counts.validate()
        return counts

    def require_precise(self, n: float) -> None:
        super().require_precise(n)
        if self.binned is not None:
            self.binned.require_precise(n)

    def fisher(self, theta: Array) -> Array:
        """Every value costs a quadrature, so on a box of one or two parameters they come from a table."""
        if self.binned is not None:
            return self.binned.fisher(theta)
        if not self.domain.is_box or self.domain.dimension > 2:
            return super().fisher(theta)
        with np.errstate(all="ignore"):
            return in_batches(self.table, theta, 1)

    @cached_property
    def table(self) -> Table:
        return Table(partial(BoundModel.fisher, self), self.moments, self.domain.bounds)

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

        floor = (
            TOL**3
            / (self.parameters.width[rows] * self.parameters.width[columns])[:, None]
        )
        found = integrate(
            terms, occupied(self.mass(theta)), m, TOL, floor=floor, crowd=64
        )
        fisher = np.empty((p, p, m))
        doubt = (
            np.maximum(found.error - 16 * TOL * found.value, 0)
            * (rows == columns)[:, None]
        )
        fisher[rows, columns] = fisher[columns, rows] = found.value + doubt
        return fisher

    def moments(self, theta: Array) -> Array:
        """Some moments of the distribution, and ∫p², which sees the shape of a narrow one."""
        middle, width = np.median(self.landmarks), np.ptp(self.landmarks)

        def terms(owners: Array, u: Array) -> Array:
            p, z = self.along(u, theta[:, owners]), (u - middle) / width
            near = p * np.exp(-(z**2))
            return np.array(
                [near * (2 + z), near, near * (2 + np.sin(7 * z)), near * p * width]
            )

        return integrate(terms, occupied(self.mass(theta)), theta.shape[1], TOL).value

    def signature(self, theta: Array) -> Array:
        """The moments, just inside Θ."""
        low, high = (
            self.domain.bounds[..., None]
            + MARGIN * np.outer([1, -1], self.parameters.width)[..., None]
        )
        inner = theta.clip(low, high)
        return self.moments(
            np.where(
                self.domain.contains(inner) & self.domain.contains(theta), inner, theta
            )
        )

    def require_regular(self) -> None:
        """Over a short step 1 − ∫√(pq) must shrink with the step's square, as the Fisher information says."""
        if (
            self.binned is not None
        ):  # an edge that moves past the fixed data makes them jump
            self.binned.require_regular()
            return
        theta = self.domain.sample(EDGE_POINTS)
        direction = self.parameters.width[:, None] * np.random.default_rng(
            0
        ).standard_normal(theta.shape)
        step = 1e-4 * direction
        inside = self.domain.contains(theta + step)
        theta, step = theta[:, inside], step[:, inside]

        def distance(step: Array) -> Array:
            return self.lost(
                np.array([theta, theta + step]), np.array([[0.5, 0.5]]), 1e-13
            )[0]

        step = step * np.sqrt(1e-9 / np.clip(distance(step), 1e-9, 1e-3))
        far, near = distance(step), distance(step / 16)
        expected = (
            np.einsum("im,ijm,jm->m", step, super().fisher(theta + step / 2), step) / 8
        )
        edge = (far > 1e-18) & ((far < REGULAR_RATIO * near) | (far > 1.001 * expected))
        message = "The model is not regular: near {place} its density has an edge that moves with θ, "
        self.refuse(Violation(edge, far, message + NOT_REGULAR), theta)
        super().require_regular()

    def over_mass(
        self, f: Callable, theta: Array, tol: float, floor: Array | float
    ) -> tuple[Array, Array]:
        """Integrals and their errors wherever p(y|θ) has mass. That density is f's first component."""
        nodes = 21 if tol < ROUGH_TOL else 13
        found = integrate(
            f,
            self.guess(theta),
            theta.shape[1],
            tol,
            floor=floor,
            nodes=nodes,
            crowd=64,
        )
        if (np.abs(found.value[0] - 1) > INPUT_ROUNDING + 3 * found.error[0]).any():
            found = integrate(
                f,
                self.mass(theta).panels,
                theta.shape[1],
                tol,
                floor=floor,
                nodes=nodes,
                crowd=64,
            )
        return found.value, found.error

    def coarse(self) -> BoundModel:
        rough = copy(self)
        rough.overlap_tol = ROUGH_TOL
        return rough

    def lost(self, thetas: Array, powers: Array, tol: float) -> Array:
        """1 − the overlaps (rows, m), on the panels of θ_0. What lies beyond them overlaps with nothing.

        A row may vanish but for rounding, so all are integrated on top of a distance that sets their scale.
        """
        count, rows, complex_powers = len(thetas), len(powers), np.iscomplexobj(powers)

        def terms(owners: Array, u: Array) -> Array:
            y, stretch = self.axis.data(u)
            p = np.array([self.at(y, theta[:, owners]) for theta in thetas]) * stretch
            lost, apart = (
                deficits(p, powers),
                ((p[1:] - p[0]) ** 2 / (np.abs(p[1:] + p[0]) + 1e-300)).sum(0) / 8,
            )
            return np.concatenate(
                [
                    p,
                    [apart],
                    lost.real + apart,
                    lost.imag + apart if complex_powers else p[:0],
                ]
            )

        value, error = self.over_mass(terms, thetas[0], tol, 1e-24)
        unseen = np.where(
            value[:count] < 1 - 10 * (INPUT_ROUNDING + error[:count]),
            1 - value[:count],
            0,
        )
        singular = (
            powers[:, :1].real < 0
        )  # these may diverge, so their error is counted upward
        with np.errstate(invalid="ignore"):
            lost = value[count + 1 :] - value[count]
            lost = lost[:rows] + 1j * lost[rows:] if complex_powers else lost
            lost = (
                lost
                + powers @ unseen
                - np.where(singular, error[count + 1 :][:rows], 0)
            )
        return np.where(np.isnan(lost), -np.inf, lost)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        size, tol = self.size * (len(thetas) + len(powers)), self.overlap_tol
        return log_of_rest(
            in_batches(lambda batch: self.lost(batch, powers, tol), thetas, size // 16)
        )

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
        doubt = n * (2 * tails + np.abs(1 - masses))
        error = (doubt[:, None] + doubt[:columns]).clip(max=2)
        return gram._replace(work=gram.work + 60 * evaluations + 1e6, error=error)

    def confusion(self, first: Array, second: Array, n: float) -> Array | None:
        def least(pairs: Array) -> Array:
            def terms(owners: Array, u: Array) -> Array:
                p, q = (self.along(u, theta[:, owners]) for theta in pairs)
                return np.array([p, np.minimum(p, q)])

            value, error = self.over_mass(terms, pairs[0], TOL / 10, TOL / 10)
            return value[1] - error[1]

        require_digits(EPSILON * np.sqrt(n), n, TEST_ROUNDING)
        return (
            in_batches(least, np.array([first, second]), self.size) if n == 1 else None
        )

    def discretised(
        self, request: SumRequest
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Quadrature nodes y (K,) that serve the whole plan, and their probabilities θ -> (K, m)."""
        cover = request.cover[:, :: request.cover.shape[1] // 512 + 1]
        owners, low, high = occupied(self.mass(cover), min(1e-14, HARMLESS / request.n))
        width = np.ptp(self.landmarks, axis=0).min()
        # Kinks and edges that move are everywhere, so only those of one point are followed all the way.
        finest = np.clip(
            np.ptp(self.landmarks) / 128, width / (16 * request.n), width / 4
        ) * (owners > 0)
        u, weights = covering(low, high, np.maximum(high - low, finest)).gauss(
            round(12 * 1.5**request.level)
        )
        y, stretch = self.axis.data(u)

        def probabilities(theta: Array) -> Array:
            p = self.at(np.broadcast_to(y[:, None], (len(y), theta.shape[1])), theta)
            p = np.maximum(p, 0) * (weights * stretch)[:, None]
            return p / np.maximum(p.sum(axis=0), 1e-300)

        return y, probabilities

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        y, probabilities = self.discretised(request)
        found = tallies.multinomial(probabilities, len(y), request)
        return found and found._replace(
            data=summary(y[None]) if request.n == 1 else no_summary
        )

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
            return log_or_zero(
                self.at(np.broadcast_to(y, (len(y), theta.shape[1])), theta)
            ).sum(axis=0)

        def likelihood(theta: Array) -> Callable[[Array], Array]:
            table = in_batches(total, theta, len(y))[None]
            return lambda rows: table[rows]

        return Outcomes(np.zeros(1), likelihood, summary(y))


def _enclosed(formula: Formula, data: Array, vertices: Array) -> tuple[Array, Array]:
    """The bounds (..., m) of a formula at each of the data, on hulls with vertices (p, V, m)."""
    p, corners, m = vertices.shape
    points = np.empty((1 + p, corners, len(data), m))
    points[0], points[1:] = data[:, None], vertices[:, :, None]
    low, high = formula.enclose(points.reshape(1 + p, corners, -1))
    return low.reshape(-1, m), high.reshape(-1, m)
