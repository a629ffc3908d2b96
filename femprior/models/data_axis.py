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

    def fitted(self, typical: Array) -> "DataAxis":
        """The axis that is nearly linear across some typical data."""
        centre = float(np.median(typical))
        scale = float(4 * np.ptp(typical))
        # A centre of 0 keeps small data exact.
        return replace(self, centre=centre * (abs(centre) > scale), scale=scale)

    def around(self, middle: Array, width: Array, further: Array) -> Panels:
        """Panels for masses with middles and widths (m,) in u, and edges (q, m)."""
        edges = np.vstack([middle + width * EDGES[:, None], further])
        return Panels.between(edges.T.clip(*self.limits))

    def searches(self, point: Array) -> Iterator[Panels]:
        """Ever finer panels over the whole axis.

        They are graded toward 0 and the parameters (p, 1), which often mark the mass.
        """
        steps = np.outer([-1, 1], 8.0 ** -np.arange(18)).ravel()
        marks = self.position(point * (1 + steps)).ravel()
        even = np.append(np.arange(-FAR, FAR), np.linspace(-NEAR, NEAR, 71))
        edges = np.concatenate([even, steps, marks]).clip(*self.limits)
        return (Panels.between(edges[None]).split(parts) for parts in (1, 16, 256))

    def central_data(self, mass: Integral) -> Array:
        """The data (3, m) beyond which 16%, 50% and 84% of each mass lie, roughly."""
        owners, low, high = mass.panels
        order = np.lexsort((low, owners))
        shares = (mass.by_panel[0] / mass.value[0, owners])[order]
        # The distribution functions, one on top of the other.
        levels = np.append(0, np.cumsum(shares)).repeat(2)[1:-1]
        ends = np.column_stack([low, high])[order].ravel()
        wanted = np.add.outer([0.16, 0.5, 0.84], np.arange(mass.value.shape[1]))
        return self.data(np.interp(wanted, levels, ends))[0]
