"""Adaptive Lobatto quadrature of many 1-D integrals at once, each on its own panels.

SciPy's vectorised integrators share one partition among all integrands. Here every
integral has its kinks and jumps in a different place.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import Array

# The end nodes lie this share of a panel inside it: a jump on its edge is not seen, and
# any other is.
INSET = 1e-6
# Fifty halvings use up the digits of a float.
DEEPEST = 50


class Panels(NamedTuple):
    """Intervals, each with the number of the integral it belongs to."""

    owners: Array
    low: Array
    high: Array

    @classmethod
    def between(cls, edges: Array) -> "Panels":
        """The panels between edges (integrals, edges): unsorted, repeated or NaN."""
        edges = np.sort(edges, axis=1)
        owners, index = np.nonzero(edges[:, 1:] > edges[:, :-1])
        return cls(owners, edges[owners, index], edges[owners, index + 1])

    @classmethod
    def join(cls, parts: list["Panels"]) -> "Panels":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, chosen: Array) -> "Panels":
        return Panels(self.owners[chosen], self.low[chosen], self.high[chosen])

    def split(self, parts: int = 2) -> "Panels":
        edges = np.linspace(self.low, self.high, parts + 1, axis=1)
        return Panels(
            np.repeat(self.owners, parts), edges[:, :-1].ravel(), edges[:, 1:].ravel()
        )

    def at(self, unit: Array) -> Array:
        """The points (q, panels) that stand for points (q,) of [0, 1]."""
        return self.low + unit[:, None] * (self.high - self.low)

    def gauss(self, count: int) -> tuple[Array, Array]:
        """The nodes and weights of a Gauss rule on every panel, panel by panel."""
        nodes, weights = legendre.leggauss(count)
        points = self.at((nodes + 1) / 2).T
        return points.ravel(), np.outer(self.high - self.low, weights / 2).ravel()


class Integral(NamedTuple):
    value: Array  # (components, integrals)
    error: Array  # (components, integrals)
    panels: Panels
    series: Array  # (components, degree + 1, panels): Legendre coefficients

    @property
    def by_panel(self) -> Array:
        """The integrals (components, panels) over each panel."""
        return self.series[:, 0] * (self.panels.high - self.panels.low)


@cache
def lobatto(count: int) -> tuple[Array, Array]:
    """Lobatto's nodes on [0, 1], and the matrix from values to Legendre series."""
    # Newer versions of NumPy give the roots a complex type.
    inner = legendre.Legendre.basis(count - 1).deriv().roots().real
    nodes = np.concatenate([[2 * INSET - 1], inner, [1 - 2 * INSET]])
    return (nodes + 1) / 2, np.linalg.inv(legendre.legvander(nodes, count - 1))


def roughness(series: Array) -> Array:
    """The error of Legendre series (..., degree + 1, panels): their last two terms."""
    return np.abs(series[..., -2:, :]).sum(axis=-2)


def integrate(
    f: Callable[[Array, Array], Array],
    panels: Panels,
    count: int,
    tol: Array | float,
    *,
    floor: Array | float = 0.0,
    nodes: int = 21,
    most_panels: int = 256,
) -> Integral:
    """`count` integrals of f(owners (P,), x (nodes, P)) -> (components, nodes, P).

    A panel is divided until its error is below tol·∫|f| + floor in every component. An
    integral with more than `most_panels` unfinished is noise, or beyond reach: it is
    left as it is, with its error.
    """
    unit, to_series = lobatto(nodes)
    finished_panels = []
    finished_series = []
    finished_size: Array | float = 0.0  # ∫|f| over the finished panels
    for depth in range(DEEPEST + 1):
        values = f(panels.owners, panels.at(unit))
        width = panels.high - panels.low
        with np.errstate(invalid="ignore", over="ignore"):
            series = to_series @ values
            sizes = to_series[0] @ np.abs(values) * width
            size = finished_size + by_owner(sizes, panels.owners, count)
            allowed = (tol * size + floor)[:, panels.owners] + 1e-300
            excess = np.nan_to_num(roughness(series) * width / allowed)

        refine = excess.max(axis=0) > 1
        unfinished = np.bincount(panels.owners[refine], minlength=count)
        refine &= unfinished[panels.owners] <= most_panels
        refine &= (depth < DEEPEST) & (width > 8 * np.spacing(np.abs(panels.low)))
        done = ~refine
        finished_panels.append(panels.select(done))
        finished_series.append(series[..., done])
        if done.all():
            break
        finished_size += by_owner(sizes[:, done], panels.owners[done], count)
        worst = excess[:, refine].argmax(axis=0)
        panels = divided(panels.select(refine), unit, values[worst, :, refine])

    panels = Panels.join(finished_panels)
    series = np.concatenate(finished_series, axis=-1)
    width = panels.high - panels.low
    with np.errstate(invalid="ignore", over="ignore"):
        value = by_owner(series[:, 0] * width, panels.owners, count)
        error = by_owner(roughness(series) * width, panels.owners, count)
    return Integral(value, error, panels, series)


def divided(panels: Panels, unit: Array, values: Array) -> Panels:
    """The panels halved, or cut on both sides of a jump in values (panels, nodes)."""
    steps = np.abs(np.diff(values, axis=1))
    has_jump = steps.max(axis=1) > 0.7 * steps.sum(axis=1)
    gap = steps.argmax(axis=1)
    # For a jump near an end of the panel, the two cuts coincide.
    margin = len(unit) // 6
    around_jump = unit[np.clip([gap, gap + 1], margin, len(unit) - 1 - margin)]
    shares = np.where(has_jump, around_jump, 0.5)
    cuts = panels.low + shares * (panels.high - panels.low)
    parts = Panels.between(np.vstack([panels.low, cuts, panels.high]).T)
    return parts._replace(owners=panels.owners[parts.owners])


def two_rule_error(first: Array, second: Array, error: Array) -> Array:
    """The error of `first`, given its own estimate and the integral by another rule.

    Across many kinks the panels' own estimates add up to far more than the errors do,
    which mostly cancel. The two rules may agree by chance, so a share of those
    estimates always stays.
    """
    return np.minimum(error, 3 * np.abs(first - second) + error / 100)


def by_owner(values: Array, owners: Array, count: int) -> Array:
    """The sums (components, count) of values (components, panels)."""
    return np.array([np.bincount(owners, row, count) for row in values], float)


def covering(low: Array, high: Array, widths: Array) -> Panels:
    """Panels over the union of the intervals (low, high).

    No panel is wider than the `widths` of the intervals that it meets.
    """
    starts = []
    stops = []
    x = low.min()
    while (ahead := high > x).any():
        low = low[ahead]
        high = high[ahead]
        widths = widths[ahead]
        x = max(x, low.min())
        starts.append(x)
        x = max(np.maximum(low, x + widths).min(), np.nextafter(x, np.inf))
        x = min(x, high.max())
        stops.append(x)
    return Panels(np.zeros(len(starts), int), np.array(starts), np.array(stops))
