"""Where the mass of a density lies along the axis of its data, at each θ."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array
from femprior.errors import InputError
from femprior.fields.parameters import Parameters
from femprior.models.base import BoundModel, Violation, in_batches
from femprior.models.data_axis import DataAxis, quartiles
from femprior.models.panels import Integral, Panels, integrate, roughness

# The tolerance of the quadrature's error estimate, which is pessimistic by a factor 10 at a kink and 1e6
# where smooth; and the tolerance in searches.
TOL, ROUGH_TOL = 1e-8, 1e-3
# A panel with less mass than this is left out. A rare component above it can carry all the information.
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
HARMLESS = 1e-4
# Where no search finds such mass, the density's constant is taken to be rounded, up to
# these values of n·m. An excess is no sign of unknown mass, but could hide as much.
MOST_MISSING = 1e-2
MOST_EXCESS = 1.0
# A kink, a singular end or a special function can put the mass off by this much, in a
# density that is exact. No more than that is excused up to the second number as n.
ARITHMETIC = 1e-11
MOST_EXCUSED = 1e12


class LocatedDensity(BoundModel):
    """`pdf` takes points (1 + p, m) whose first row is the data. `read` gives its mass."""

    def __init__(
        self,
        parameters: Parameters,
        pdf: Callable[[Array], Array],
        low: float,
        high: float,
    ) -> None:
        super().__init__(parameters)
        self.pdf, self.axis = pdf, DataAxis(low, high)
        self.guides, self.further = parameters.samples[:, :1], np.empty(0)
        found = quartiles(self.search(self.guides))
        for guides in (
            parameters.samples[:, :1],
            parameters.samples,
            parameters.samples,
        ):
            y = self.axis.data(found)[0]
            self.axis = self.axis.fitted(found)
            self.landmarks = np.sort(self.axis.position(y), axis=0)
            found, self.guides = quartiles(self.mass(guides)), guides
        self.landmarks = found
        if not (
            whole := self.defined(parameters.samples)
        ).all():  # a distant peak, which may stay where it is
            peaks = occupied(self.mass(parameters.samples[:, [whole.argmin()]]))
            self.further = np.unique([peaks.low, peaks.high])

    def at(self, y: Array, theta: Array) -> Array:
        """p(y|θ) for data (q, m) and points (p, m). Overflow in a far tail is 0: the mass is checked."""
        points = np.empty((1 + len(theta), *y.shape))
        points[0], points[1:] = y, theta[:, None]
        with np.errstate(all="ignore"):
            p = np.broadcast_to(
                np.real(self.pdf(points.reshape(len(points), -1))), y.size
            ).reshape(y.shape)
        return p if np.isfinite(p).all() else np.nan_to_num(p, posinf=0, neginf=0)

    def along(self, u: Array, theta: Array) -> Array:
        """The density per unit of u."""
        y, stretch = self.axis.data(u)
        return self.at(y, theta) * stretch

    def guess(self, theta: Array) -> Panels:
        """Panels around the mass at the nearest point where it has been found."""
        a, b = (
            (x - self.guides[:, :1]) / self.parameters.width[:, None]
            for x in (theta, self.guides)
        )
        low, middle, high = self.landmarks[
            :, ((b**2).sum(axis=0) - 2 * a.T @ b).argmin(axis=1)
        ]
        return self.axis.around(middle, 0.6 * (high - low), self.further)

    def weigh(self, theta: Array, panels: Panels, tol: float = TOL) -> Integral:
        """The mass of p, and that of its negative part."""

        def parts(owners: Array, u: Array) -> Array:
            p = self.along(u, theta[:, owners])
            return np.array([p, np.maximum(-p, 0)])

        return integrate(parts, panels, theta.shape[1], tol, floor=tol**1.5)

    def require_mass(self, mass: Integral, theta: Array) -> None:
        total, negative = mass.value
        message = "pdf is negative for some data at {place} (with mass {value}). Check it, and its support."
        self.refuse(Violation(negative > INPUT_ROUNDING, -negative, message), theta)
        message = (
            "pdf has mass {value} at {place}, not 1. Check its constant factor, and give a support that "
            "holds all of its mass; a tight one, if the density is a narrow peak far from 0. If it is "
            "infinite at an end of the support, shift or mirror the data so that this end is 0."
        )
        self.refuse(Violation(~is_whole(mass), total, message), theta)

    def search(self, theta: Array) -> Integral:
        """The mass at one point, wherever it lies."""
        for panels in self.axis.searches(theta):
            mass = self.weigh(theta, panels)
            if mass.value[0, 0] > 1 or is_whole(mass)[0]:
                break
        self.require_mass(mass, theta)
        _, low, high = occupied(
            mass
        )  # a fine search leaves far more panels than the peaks need
        edges = np.concatenate(
            [np.setxor1d(low, high), np.sort(low)[:: len(low) // FEW_PANELS + 1]]
        )
        fewer = self.weigh(theta, Panels.between(edges[None]))
        return fewer if is_whole(fewer)[0] else mass

    def mass(self, theta: Array) -> Integral:
        """The mass at each point, on panels that resolve it, or an InputError if it is not 1.

        Where the first guess misses some, one point is searched, and its panels are tried at the others.
        """
        mass = self.weigh(theta, self.guess(theta))
        whole, parts = is_whole(mass), []
        if whole.all():
            return mass
        points = np.arange(theta.shape[1])
        while True:
            done = mass.panels.select(whole[mass.panels.owners])
            parts.append(done._replace(owners=points[done.owners]))
            if not (points := points[~whole]).size:
                return self.weigh(theta, Panels.join(parts))
            found = occupied(self.search(theta[:, points[:1]]))
            edges = np.concatenate([found.low, found.high, self.axis.limits])
            mass = self.weigh(
                theta[:, points], Panels.between(np.tile(edges, (len(points), 1)))
            )
            whole = is_whole(mass) | (points == points[0])

    def accurate_mass(self, theta: Array) -> Integral:
        """The mass that the model's integrals see at each point, to the last digits."""
        return self.weigh(theta, occupied(self.mass(theta)), FINE_TOL)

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
        found = self.weigh(theta, panels, FINE_TOL)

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
        if n * INPUT_ROUNDING <= HARMLESS:  # that much is checked at every use
            return
        mass, datum, place = self.overlooked
        if n * mass > HARMLESS:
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
        """The search for the mass has done it. On the boundary a density may well degenerate."""

    def defined(self, theta: Array) -> Array:
        def whole(points: Array) -> Array:
            return is_whole(self.weigh(points, self.guess(points)))

        with np.errstate(all="ignore"):  # outside Θ the formula may grow without limit
            return in_batches(whole, theta, self.size)


def is_whole(mass: Integral) -> Array:
    """Whether the mass is 1, as far as the quadrature can tell: it cannot follow a sinc² tail to its end."""
    allowed = INPUT_ROUNDING + np.minimum(mass.error[0], ROUGH_TOL)
    return (np.abs(mass.value[0] - 1) <= allowed) & (mass.value[1] <= INPUT_ROUNDING)


def occupied(mass: Integral, least: float = NO_MASS) -> Panels:
    """The panels that hold any mass."""
    panels = mass.panels
    return panels.select(np.abs(mass.series[0, 0]) * (panels.high - panels.low) > least)
