"""The Fisher information of a density, and the checks that it bounds anything."""

from functools import cached_property, partial

import numpy as np

from femprior.arrays import TINY, Array, finite_or_zero, in_batches
from femprior.domains.domain import MAX_MESHED
from femprior.fields.derivative import gradient
from femprior.fields.formula import Formula
from femprior.fields.series import grid
from femprior.models.base import StatisticalModel
from femprior.models.counts import Categorical
from femprior.models.density_overlaps import EXAMINED, MOST_UNFINISHED, DensityOverlaps
from femprior.models.fits import PiecewiseFit, exponents
from femprior.models.mass import (
    COARSE_TOL,
    FINE_TOL,
    TOL,
    occupied,
)
from femprior.models.outcomes import (
    SumRequest,
)
from femprior.models.panels import (
    INSET,
    Integral,
    integrate,
)
from femprior.models.regularity import Steps, Violation
from femprior.resolution.subject import Subject

# Halving a step four times divides 1 − ∫√(pq) by 256 if the model is regular, by 16 if
# it has a moving jump, and by about 215 if it has a moving edge of finite slope, whose
# information is infinite.
REGULAR_RATIO = 236
# The largest relative misfit of a table of F.
COARSEST_FIT = 1e-2
# A smaller density is close to underflow, and its score counts as 0.
LEAST_DENSITY = 1e-290


class DensityInformation(DensityOverlaps):
    """A density whose moments show how it changes with θ, and that has an F."""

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
        nodes = (1 + grid(np.full(p, exponents(p).max() + 4))) / 2
        noise = self.resolution.noise[:, None]
        # A fit need be no better than the quadrature, which is poor for sinc².
        fisher, errors = self._integrated(self.parameters.samples[:, :EXAMINED])
        shares = errors / (np.einsum("aam->am", fisher) + TINY)
        allowed = np.clip(shares.max(axis=0).min(), TOL / 4, COARSEST_FIT)

        def rows(theta: Array) -> Array:
            fisher = StatisticalModel.fisher(self, theta).reshape(p * p, -1)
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
        found = integrate(
            terms, panels, m, TOL, floor=floor, most_panels=MOST_UNFINISHED
        )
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
            return finite_or_zero(slopes) * factor

        # Scaled so, a far tail need not be differentiated to many digits.
        def scaled(points: Array) -> Array:
            own_y, own_factor = np.vsplit(points[len(theta) :], 2)
            return self.at(own_y, points[: len(theta)]) * own_factor

        points = np.vstack([theta, y, factor])
        enough = (self._faint @ self.parameters.width) / 100
        return gradient(scaled, points, self.domain, density * factor, enough=enough)


def _enclosed(formula: Formula, data: Array, vertices: Array) -> tuple[Array, Array]:
    """Bounds (..., m) on a formula at each datum, on hulls with vertices (p, V, m)."""
    p, corners, m = vertices.shape
    points = np.empty((1 + p, corners, len(data), m))
    points[0] = data[:, None]
    points[1:] = vertices[:, :, None]
    low, high = formula.enclose(points.reshape(1 + p, corners, -1))
    return low.reshape(-1, m), high.reshape(-1, m)
