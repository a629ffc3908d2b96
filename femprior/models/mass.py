"""Where the mass of a density lies along the axis of its data, at each θ."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array
from femprior.errors import InputError
from femprior.fields.parameters import Parameters
from femprior.models.base import BoundModel, Violation, in_batches
from femprior.models.data_axis import DataAxis, central_quantiles
from femprior.models.panels import Integral, Panels, integrate, roughness

# The tolerance of the quadrature's error estimate, which is pessimistic by a factor of
# 10 at a kink, and of 1e6 where the density is smooth.
TOL = 1e-8
# The tolerance for overlaps that only guide a search.
COARSE_TOL = 1e-3
# A panel with less mass than this is left out. A rare component above it can carry all
# the information.
NO_MASS = 1e-22
# What a search finds is merged into about this many panels.
FEW_PANELS = 24
# The mass is integrated to this tolerance, once, at so many points of Θ; and at a few
# of them the whole axis is searched for more.
FINE_TOL = 1e-14
WEIGHED_POINTS = 512
SEARCHED_POINTS = 3
# Unknown mass m can lower the risk by the chance n·m that a datum falls in it. That
# chance is always harmless below this.
NEGLIGIBLE_CHANCE = 1e-4
# Where no search finds such mass, the density's constant is taken to be rounded, up to
# these values of n·m. An excess is no sign of unknown mass, but could hide as much.
MOST_MISSING = 1e-2
MOST_EXCESS = 1.0
# A kink, a singular end or a special function can put the mass off by this much, in a
# density that is exact. No more than that is excused up to the second number as n.
ARITHMETIC = 1e-11
MOST_EXCUSED = 1e12


class LocatedDensity(BoundModel):
    """`pdf` takes points (1 + p, m) with the data first. `read` gives its mass."""

    def __init__(
        self,
        parameters: Parameters,
        pdf: Callable[[Array], Array],
        low: float,
        high: float,
    ) -> None:
        super().__init__(parameters)
        samples = parameters.samples
        self.pdf = pdf
        self.axis = DataAxis(low, high)
        # The points of Θ at which the mass has been found; `quantiles` (3, m) are its
        # central quantiles there, in u.
        self.known_points = samples[:, :1]
        # Edges in u that all panels get.
        self.fixed_edges = np.empty(0)

        # Fit the axis to the mass and find the mass on the new axis, in turn.
        found = central_quantiles(self.search(self.known_points))
        for known_points in (samples[:, :1], samples, samples):
            y, _ = self.axis.data(found)
            self.axis = self.axis.fitted(found)
            self.quantiles = np.sort(self.axis.position(y), axis=0)
            found = central_quantiles(self.mass(known_points))
            self.known_points = known_points
        self.quantiles = found

        whole = self.defined(samples)
        if not whole.all():
            # The guess misses a distant peak, which may well not move with θ.
            peaks = occupied(self.mass(samples[:, [whole.argmin()]]))
            self.fixed_edges = np.unique([peaks.low, peaks.high])

    def at(self, y: Array, theta: Array) -> Array:
        """p(y|θ) for data (q, m) and points (p, m).

        Overflow in a far tail counts as 0. That is safe, since the mass is checked.
        """
        points = np.empty((1 + len(theta), *y.shape))
        points[0] = y
        points[1:] = theta[:, None]
        with np.errstate(all="ignore"):
            p = np.real(self.pdf(points.reshape(len(points), -1)))
            p = np.broadcast_to(p, y.size).reshape(y.shape)
        return p if np.isfinite(p).all() else np.nan_to_num(p, posinf=0, neginf=0)

    def along(self, u: Array, theta: Array) -> Array:
        """The density per unit of u."""
        y, stretch = self.axis.data(u)
        return self.at(y, theta) * stretch

    def guess(self, theta: Array) -> Panels:
        """Panels around the mass at the nearest point where it has been found."""
        a, b = (
            (x - self.known_points[:, :1]) / self.parameters.width[:, None]
            for x in (theta, self.known_points)
        )
        nearest = ((b**2).sum(axis=0) - 2 * a.T @ b).argmin(axis=1)
        low, middle, high = self.quantiles[:, nearest]
        return self.axis.around(middle, 0.6 * (high - low), self.fixed_edges)

    def mass_on(self, theta: Array, panels: Panels, tol: float = TOL) -> Integral:
        """The mass of p, and that of its negative part."""

        def parts(owners: Array, u: Array) -> Array:
            p = self.along(u, theta[:, owners])
            return np.array([p, np.maximum(-p, 0)])

        return integrate(parts, panels, theta.shape[1], tol, floor=tol**1.5)

    def require_mass(self, mass: Integral, theta: Array) -> None:
        total, negative = mass.value
        message = (
            "pdf is negative for some data at {place} (with mass {value}). Check it, "
            "and its support."
        )
        self.refuse(Violation(negative > INPUT_ROUNDING, -negative, message), theta)
        message = (
            "pdf has mass {value} at {place}, not 1. Check its constant factor, and "
            "give a support that holds all of its mass; a tight one, if the density is "
            "a narrow peak far from 0. If it is infinite at an end of the support, "
            "shift or mirror the data so that this end is 0."
        )
        self.refuse(Violation(~is_whole(mass), total, message), theta)

    def search(self, theta: Array) -> Integral:
        """The mass at one point, wherever it lies."""
        for panels in self.axis.searches(theta):
            mass = self.mass_on(theta, panels)
            if mass.value[0, 0] > 1 or is_whole(mass)[0]:
                break
        self.require_mass(mass, theta)
        # A fine search leaves far more panels than the peaks need.
        _, low, high = occupied(mass)
        edges = np.concatenate(
            [np.setxor1d(low, high), np.sort(low)[:: len(low) // FEW_PANELS + 1]]
        )
        fewer = self.mass_on(theta, Panels.between(edges[None]))
        return fewer if is_whole(fewer)[0] else mass

    def mass(self, theta: Array) -> Integral:
        """The mass at each point, on panels that resolve it; an InputError if not 1.

        Where the first guess misses some, one point is searched, and its panels are
        tried at the others.
        """
        mass = self.mass_on(theta, self.guess(theta))
        whole = is_whole(mass)
        parts = []
        if whole.all():
            return mass
        points = np.arange(theta.shape[1])
        while True:
            done = mass.panels.select(whole[mass.panels.owners])
            parts.append(done._replace(owners=points[done.owners]))
            points = points[~whole]
            if not points.size:
                return self.mass_on(theta, Panels.join(parts))
            found = occupied(self.search(theta[:, points[:1]]))
            edges = np.concatenate([found.low, found.high, self.axis.limits])
            mass = self.mass_on(
                theta[:, points], Panels.between(np.tile(edges, (len(points), 1)))
            )
            whole = is_whole(mass) | (points == points[0])

    def accurate_mass(self, theta: Array) -> Integral:
        """The mass that the model's integrals see at each point, to the last digit."""
        return self.mass_on(theta, occupied(self.mass(theta)), FINE_TOL)

    @cached_property
    def missing(self) -> tuple[Array, Array]:
        """Points (p, m) of Θ, and how much less than 1 the mass (m,) certainly is."""

        def missing(theta: Array) -> Array:
            mass = self.accurate_mass(theta)
            deficit = 1 - mass.value[0]
            error = mass.error[0] + FINE_TOL
            return deficit - np.clip(deficit, -error, error)

        theta = self.domain.sample(WEIGHED_POINTS)
        return theta, in_batches(missing, theta, self.size)

    def overlooked_at(self, theta: Array) -> tuple[float, float]:
        """The mass that only the finest search finds at θ, and a datum in it."""
        seen = self.accurate_mass(theta)
        *_, finest = self.axis.searches(theta)
        edges = np.unique([*seen.panels.low, *seen.panels.high, *self.axis.limits])
        panels = Panels.between(np.concatenate([edges, finest.low, finest.high])[None])
        found = self.mass_on(theta, panels, FINE_TOL)

        def binned(mass: Integral, sign: int) -> Array:
            """The mass between the edges, with its error added or taken off."""
            _, low, high = mass.panels
            series = mass.series[0]
            error = roughness(series) + ARITHMETIC * np.abs(series[0])
            shares = (series[0] + sign * error) * (high - low)
            return np.bincount(edges.searchsorted(low, "right") - 1, shares, len(edges))

        known = binned(seen, 1)
        gain = binned(found, -1) - known - seen.error[0, 0] * (known > 0)
        _, low, high = found.panels
        there = edges.searchsorted(low, "right") - 1 == gain.argmax()
        heaviest = (found.series[0, 0] * (high - low) * there).argmax()
        return float(gain.max()), float(self.axis.data(low[heaviest])[0])

    @cached_property
    def overlooked(self) -> tuple[float, float, str]:
        """The most of such mass where most is missing, a datum in it, and the place."""
        theta, missing = self.missing
        points = theta.T[np.argsort(-missing, kind="stable")[:SEARCHED_POINTS]]
        found = [self.overlooked_at(point[:, None]) for point in points]
        worst = found.index(max(found))
        return *found[worst], self.parameters.place(points[worst])

    def require_accounted(self, n: float) -> None:
        n *= self.copies
        if n * INPUT_ROUNDING <= NEGLIGIBLE_CHANCE:  # that much is checked at every use
            return
        mass, datum, place = self.overlooked
        if n * mass > NEGLIGIBLE_CHANCE:
            raise InputError(
                f"pdf has mass {mass:.2g} near data={datum:.4g} at {place}, in a faint "
                f"component or a far tail. Its integrals miss that mass, and n = {n:g} "
                "observations would not. Give the component as a model of its own, or "
                "bin the data for fp.models.categorical."
            )
        theta, missing = self.missing
        if n <= MOST_EXCUSED:
            missing = missing * (np.abs(missing) > ARITHMETIC)
        message = (
            f"pdf has mass 1 − {{value}} at {{place}}, and n = {n:g} observations "
            "would notice the missing mass. Give its constant factor without rounding, "
            "and a support that holds its tails. If it has a faint, narrow component, "
            "give that as a model of its own."
        )
        self.refuse(Violation(n * missing > MOST_MISSING, missing, message), theta)
        message = (
            f"pdf has mass 1 + {{value}} at {{place}}, which could hide data among "
            f"n = {n:g} observations. Give its constant factor without rounding."
        )
        self.refuse(Violation(-n * missing > MOST_EXCESS, -missing, message), theta)

    def read(self, theta: Array) -> Array:
        return self.mass(theta).value[:1]

    def validate(self) -> None:
        """Finding the mass has checked it. On Θ's boundary a density may degenerate."""

    def defined(self, theta: Array) -> Array:
        def whole(points: Array) -> Array:
            return is_whole(self.mass_on(points, self.guess(points)))

        with np.errstate(all="ignore"):  # outside Θ the formula may grow without limit
            return in_batches(whole, theta, self.size)


def is_whole(mass: Integral) -> Array:
    """Whether the mass is 1 within the quadrature's error, which is large for sinc²."""
    allowed = INPUT_ROUNDING + np.minimum(mass.error[0], COARSE_TOL)
    return (np.abs(mass.value[0] - 1) <= allowed) & (mass.value[1] <= INPUT_ROUNDING)


def occupied(mass: Integral, least: float = NO_MASS) -> Panels:
    """The panels that hold any mass."""
    panels = mass.panels
    return panels.select(np.abs(mass.series[0, 0]) * (panels.high - panels.low) > least)
