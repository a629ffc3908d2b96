"""Where the mass of a density lies along the axis of its data, at each θ.

Every integral over the data starts from panels that are guessed from a nearby θ. It
counts only if the density sums to 1 on them, and otherwise the axis is searched.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array, finite_or_zero, in_batches
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.parameters import Parameters
from femprior.models.base import StatisticalModel
from femprior.models.data_axis import DataAxis
from femprior.models.panels import Integral, Panels, integrate
from femprior.models.regularity import Violation

# The tolerance of the quadrature's error estimate, which is pessimistic by a factor of
# 10 at a kink, and of 1e6 where the density is smooth. The second is for overlaps that
# only guide a search, and the third for the mass that very many data would notice.
TOL = 1e-8
COARSE_TOL = 1e-3
FINE_TOL = 1e-14
# A panel with less mass than this is left out. A rare component above it can carry all
# the information.
NO_MASS = 1e-22
# Unknown mass m can lower the risk by the chance n·m that a datum falls in it. That is
# harmless below this. Where no search finds such mass, the density's constant is taken
# to be rounded, and n·m may be 100 times larger.
NEGLIGIBLE_CHANCE = 1e-4
# A kink, a singular end or a special function can put the mass off by this much, in a
# density that is exact. That is excused unless ten observations would fall in it.
MASS_ROUNDING = 1e-11


class LocatedDensity(StatisticalModel):
    """`pdf` takes points (1 + p, m) with the data first. `read` gives its mass.

    Attributes
    ----------
    ends
        The lower and the upper end of the support, if they move with θ.
    known_points, quantiles
        Points (p, m) of Θ at which the mass has been found, and its central quantiles
        (3, m) there, as positions u on the `axis`.
    """

    size = 256  # roughly the nodes of one quadrature

    def __init__(
        self,
        parameters: Parameters,
        pdf: Callable[[Array], Array],
        axis: DataAxis,
        ends: list[Field],
    ) -> None:
        super().__init__(parameters)
        samples = parameters.samples
        self.pdf = pdf
        self.axis = axis
        self.ends = ends
        self.known_points = samples[:, :1]
        self.fixed_edges = np.empty(0)

        # Fit the axis to the mass and find the mass on the new axis, in turn.
        mass = self._search(self.known_points)
        for points in (samples[:, :1], samples, samples):
            typical = self.axis.central_data(mass)
            self.axis = self.axis.fitted(typical)
            self.quantiles = np.sort(self.axis.position(typical), axis=0)
            mass = self.mass(points)
            self.known_points = points

        # The guess misses a distant peak, which may well not move with θ.
        for missed in np.flatnonzero(~self.defined(samples))[:1]:
            peaks = occupied(self._search(samples[:, [missed]]))
            self.fixed_edges = np.union1d(peaks.low, peaks.high)

    @np.errstate(all="ignore")
    def _raw(self, y: Array, theta: Array) -> Array:
        points = np.empty((1 + len(theta), len(y), theta.shape[1]))
        points[0] = y
        points[1:] = theta[:, None]
        p = self.pdf(points.reshape(len(points), -1)).real.reshape(points.shape[1:])
        if not self.ends:
            return p
        low, high = (end(theta) for end in self.ends)
        return np.where((low <= y) & (y <= high), p, 0)

    def at(self, y: Array, theta: Array) -> Array:
        """p(y|θ) (q, m) for data (q, m) or (q, 1), and points (p, m).

        Overflow in a far tail counts as 0. That is safe, since the mass is checked.
        """
        p = self._raw(y, theta)
        return p if np.isfinite(p).all() else finite_or_zero(p)

    def along(self, u: Array, theta: Array) -> Array:
        """The density per unit of u."""
        y, stretch = self.axis.data(u)
        return self.at(y, theta) * stretch

    def guess(self, theta: Array, *others: Array) -> Panels:
        """Panels around the mass at the nearest point where it has been found.

        They have edges where the support ends, also at the `others` of each point.
        """
        ends = [end(each) for end in self.ends for each in (theta, *others)]
        fixed = np.tile(self.fixed_edges[:, None], theta.shape[1])
        edges = np.vstack([fixed, *map(self.axis.position, ends)])
        origin = self.known_points[:, :1]
        width = self.parameters.width[:, None]
        known = (self.known_points - origin) / width
        distances = (known**2).sum(axis=0) - 2 * ((theta - origin) / width).T @ known
        low, middle, high = self.quantiles[:, distances.argmin(axis=1)]
        return self.axis.around(middle, 0.6 * (high - low), edges)

    def _mass_on(self, theta: Array, panels: Panels, tol: float = TOL) -> Integral:
        """The mass of p, and that of its negative part."""

        def parts(owners: Array, u: Array) -> Array:
            p = self.along(u, theta[:, owners])
            return np.array([p, np.maximum(-p, 0)])

        return integrate(parts, panels, theta.shape[1], tol, floor=tol**1.5)

    def mass(self, theta: Array) -> Integral:
        """The mass at each point, on panels that resolve it; an InputError if not 1.

        Where the guess misses some, one point is searched, and its panels are tried at
        the others.
        """
        mass = self._mass_on(theta, self.guess(theta))
        normalised = is_normalised(mass)
        points = np.arange(theta.shape[1])
        parts = []
        while not normalised.all():
            done = mass.panels.select(normalised[mass.panels.owners])
            parts.append(done._replace(owners=points[done.owners]))
            points = points[~normalised]
            _, low, high = occupied(self._search(theta[:, points[:1]]))
            edges = np.tile([*low, *high, *self.axis.limits], (len(points), 1))
            mass = self._mass_on(theta[:, points], Panels.between(edges))
            normalised = is_normalised(mass) | (points == points[0])
        if not parts:
            return mass
        parts.append(mass.panels._replace(owners=points[mass.panels.owners]))
        return self._mass_on(theta, Panels.join(parts))

    def _search(self, point: Array) -> Integral:
        """The mass at one point (p, 1), wherever it lies."""
        for panels in self.axis.searches(point):
            mass = self._mass_on(point, panels)
            if mass.value[0, 0] > 1 or is_normalised(mass)[0]:
                break
        if not is_normalised(mass)[0]:
            self._refuse_mass(mass, point)
        # A fine search leaves far more panels than the peaks need: try two dozen.
        _, low, high = occupied(mass)
        edges = np.append(np.setxor1d(low, high), np.sort(low)[:: len(low) // 24 + 1])
        fewer = self._mass_on(point, Panels.between(edges[None]))
        return fewer if is_normalised(fewer)[0] else mass

    def _refuse_mass(self, mass: Integral, point: Array) -> None:
        total, negative = mass.value
        message = (
            "pdf is negative for some data at {place} (with mass {value}). Check it, "
            "and its support."
        )
        self.refuse(point, Violation(negative > INPUT_ROUNDING, -negative, message))
        message = (
            f"pdf has mass {total[0]:.8g} at {self.parameters.place(point)}, not 1. "
            "Check its constant factor, and give a support that holds all of its mass; "
            "a tight one, if the density is a narrow peak far from 0. If it is "
            "infinite at an end of the support, shift or mirror the data so that this "
            "end is 0. For whole-number data, use fp.models.categorical."
        )
        y = self.axis.data(mass.panels.low[:, None])[0]
        failing = y[~np.isfinite(self._raw(y, point))]
        if failing.size and total < 1:
            message += (
                f" It is not finite at data={min(failing, key=abs):.4g}. If it has "
                "mass there, a factor overflows: join the exponentials, and use scaled "
                "functions such as i0e(z) = exp(-z)*i0(z)."
            )
        raise InputError(message)

    def read(self, theta: Array) -> Array:
        return self.mass(theta).value[:1]

    def validate(self) -> None:
        """Finding the mass has checked it. On Θ's boundary a density may degenerate."""

    @np.errstate(all="ignore")  # outside Θ the formula may grow without limit
    def defined(self, theta: Array) -> Array:
        def normalised(points: Array) -> Array:
            return is_normalised(self._mass_on(points, self.guess(points)))

        return in_batches(normalised, theta, self.size)

    def _seen_mass(self, theta: Array) -> Integral:
        """The mass that the model's integrals see at each point, to the last digit."""
        return self._mass_on(theta, occupied(self.mass(theta)), FINE_TOL)

    @cached_property
    def _missing(self) -> tuple[Array, Array]:
        """Points (p, m) of Θ, and how much less than 1 the mass (m,) certainly is."""
        theta = self.domain.sample(512)
        mass = self._seen_mass(theta)
        deficit = 1 - mass.value[0]
        error = mass.error[0] + FINE_TOL
        return theta, deficit - deficit.clip(-error, error)

    @cached_property
    def _overlooked(self) -> tuple[Array, float]:
        """The point where most is missing, and the mass that only a search finds."""
        theta, missing = self._missing
        point = theta[:, [missing.argmax()]]
        seen = self._seen_mass(point)
        _, low, high = seen.panels
        *_, finest = self.axis.searches(point)
        edges = np.concatenate([low, high, finest.low, finest.high])
        found = self._mass_on(point, Panels.between(edges[None]), FINE_TOL)
        starts = found.panels.low
        begun = np.sort(low).searchsorted(starts, "right")
        outside = begun == np.sort(high).searchsorted(starts, "right")
        gain = (found.value - found.error - seen.value - seen.error)[0, 0]
        return point, max(gain - MASS_ROUNDING, found.by_panel[0, outside].sum())

    def require_accounted(self, n: float) -> None:
        n *= self.copies
        if n * INPUT_ROUNDING <= NEGLIGIBLE_CHANCE:  # that much is checked at every use
            return
        point, mass = self._overlooked
        if n * mass > NEGLIGIBLE_CHANCE:
            raise InputError(
                f"pdf has mass {mass:.2g} in a faint component or a far tail, at "
                f"{self.parameters.place(point)}. Its integrals miss that mass, and "
                f"n = {n:g} observations would not. Bin the data for "
                "fp.models.categorical."
            )
        theta, missing = self._missing
        excused = (np.abs(missing) <= MASS_ROUNDING) & (n <= 10 / MASS_ROUNDING)
        # An excess is no sign of unknown mass, but could hide as much.
        noticed = (n * missing > 100 * NEGLIGIBLE_CHANCE) | (n * missing < -1)
        message = (
            f"The mass of pdf is off by {{value}} at {{place}}, which n = {n:g} "
            "observations would notice. Give its constant factor without rounding, and "
            "a support that holds its tails. If it has a faint, narrow component, bin "
            "the data for fp.models.categorical."
        )
        self.refuse(theta, Violation(noticed & ~excused, -missing, message))


def is_normalised(mass: Integral) -> Array:
    """Whether the mass is 1 within the quadrature's error, which is large for sinc²."""
    allowed = INPUT_ROUNDING + np.minimum(mass.error[0], COARSE_TOL)
    return (np.abs(mass.value[0] - 1) <= allowed) & (mass.value[1] <= INPUT_ROUNDING)


def occupied(mass: Integral, least: float = NO_MASS) -> Panels:
    """The panels that hold any mass."""
    return mass.panels.select(np.abs(mass.by_panel[0]) > least)
