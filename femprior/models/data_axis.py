"""The axis of a density's data, and the search for the density's mass along it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from femprior.arrays import Array
from femprior.models.panels import Integral, Panels

# The first panels end this many widths from the middle of the mass. Beyond 7 the steps
# are for heavy tails.
EDGES = np.array([-np.inf, -100, -16, -6.5, -2.8, 0, 2.8, 6.5, 16, 100, np.inf])
# How far u runs toward an infinite end (data of 1e60 scales), and toward a finite one
# (the smallest float).
FAR = 140.0
NEAR = 700.0


@dataclass(frozen=True)
class DataAxis:
    """A map from u onto the support, under which the density decays exponentially.

    That holds for power-law tails and singular ends alike. The map is sinh on the whole
    line, exp on a half-line and the logistic function on an interval.
    """

    low: float
    high: float
    centre: float = 0.0
    # The default is so small that a first search is even in log|y|, in any units.
    scale: float = 1e-30

    @property
    def finite_ends(self) -> int:
        return int(np.isfinite([self.low, self.high]).sum())

    @property
    def limits(self) -> tuple[float, float]:
        return [(-FAR, FAR), (-NEAR, FAR), (-NEAR, NEAR)][self.finite_ends]

    def data(self, u: Array) -> tuple[Array, Array]:
        """y(u) and |dy/du|."""
        if self.finite_ends == 0:
            return self.centre + self.scale * np.sinh(u), self.scale * np.cosh(u)
        if self.finite_ends == 1:
            distance = np.exp(u)
            if np.isfinite(self.low):
                return self.low + distance, distance
            return self.high - distance, distance
        share = special.expit(-np.abs(u))
        distance = (self.high - self.low) * share
        y = np.where(u < 0, self.low + distance, self.high - distance)
        return y, distance * (1 - share)

    def position(self, y: Array) -> Array:
        """u(y), or NaN outside the support."""
        with np.errstate(all="ignore"):
            if self.finite_ends == 0:
                return np.arcsinh((y - self.centre) / self.scale)
            if self.finite_ends == 1:
                return np.log(y - self.low if np.isfinite(self.low) else self.high - y)
            return np.log((y - self.low) / (self.high - y))

    def fitted(self, quantiles: Array) -> "DataAxis":
        """The axis that is nearly linear across the positions u of typical data."""
        y = self.data(quantiles)[0]
        centre = float(np.median(y))
        scale = float(4 * np.ptp(y))
        # A centre of 0 keeps small data exact.
        return replace(self, centre=centre * (abs(centre) > scale), scale=scale)

    def around(self, middle: Array, width: Array, fixed_edges: Array) -> Panels:
        """Panels for masses with middles and widths (m,) in u, and common edges."""
        own = middle[:, None] + width[:, None] * EDGES
        edges = np.hstack([own, np.tile(fixed_edges, (len(middle), 1))])
        return Panels.between(np.clip(edges, *self.limits))

    def searches(self, theta: Array) -> Iterator[Panels]:
        """Ever finer panels over the whole axis.

        They are graded toward 0 and the parameters, which often mark the mass.
        """
        whole = np.arange(self.limits[0], self.limits[1] + 1)
        steps = np.outer([-1, 1], 8.0 ** -np.arange(18)).ravel()
        whole = np.append(whole[(np.abs(whole) <= FAR) | (whole % 20 == 0)], steps)
        near = self.position(theta.T[:, :, None] * (1 + steps))
        near = np.clip(near.reshape(theta.shape[1], -1), *self.limits)
        panels = Panels.between(np.hstack([np.tile(whole, (len(near), 1)), near]))
        return (panels.split(parts) for parts in (1, 16, 256))


def central_quantiles(mass: Integral) -> Array:
    """The positions (3, m) below which 16%, 50% and 84% of each mass lie, roughly."""
    panels = mass.panels
    found = []
    shares = np.maximum(mass.series[0, 0], 0) * (panels.high - panels.low)
    for owner in range(mass.value.shape[1]):
        own = np.flatnonzero(panels.owners == owner)
        own = own[np.argsort(panels.low[own])]
        below = np.cumsum(shares[own])
        ends = np.column_stack([panels.low[own], panels.high[own]]).ravel()
        levels = np.column_stack([below - shares[own], below]).ravel()
        found.append(np.interp(np.array([0.16, 0.5, 0.84]) * below[-1], levels, ends))
    return np.array(found).T
