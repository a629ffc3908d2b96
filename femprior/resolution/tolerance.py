"""How closely a polynomial must follow a function, and what counts as its rounding."""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.resolution.enclosures import UNDERFLOW
from femprior.resolution.panels import LEBESGUE, NODES

EPSILON = np.finfo(float).eps
# A feature below this share of a function's range is ignored.
ACCURACY = 1e-10
# The tails of a peak are followed down to this share of it.
FAINTEST = 1e-40
# A jump below this share of the range may be the rounding of the values.
ROUNDING_STEP = 0.01
# So may larger ones, if there are at least so many of like size.
MANY_STEPS = 12


@dataclass(frozen=True)
class Scales:
    """The scales (e,) of each entry of a function.

    Attributes
    ----------
    spread, size
        Its range and its largest absolute value, on even samples of Θ.
    peak
        The largest absolute value that has been met anywhere.
    noise
        The height of the steps that are taken for rounding.
    """

    spread: Array
    size: Array
    peak: Array
    noise: Array

    @classmethod
    def of(cls, values: Array, noise: float) -> "Scales":
        """From values (e, m) spread over Θ, with noise of this share of the largest."""
        values = np.where(np.isfinite(values), values, np.nan)
        least = np.nan_to_num(np.fmin.reduce(values, axis=1))
        most = np.nan_to_num(np.fmax.reduce(values, axis=1))
        size = np.maximum(most, -least)
        return cls(most - least, size, size, np.full(len(size), noise * size.max()))

    @property
    def height(self) -> Array:
        """About that of the tallest feature, also if even samples miss it."""
        return self.spread + self.peak - self.size

    @property
    def least_step(self) -> Array:
        """The smallest step that stands clear of every tolerance."""
        rounding = 1000 * EPSILON * self.size
        return 100 * ACCURACY * self.spread + rounding + 4 * self.noise

    def tolerance(self, values: Array, finest: Array) -> Array:
        """The misfit (e, m) that is allowed on panels with values (e, nodes, m).

        `finest` is the share of each panel to which θ is rounded.
        """
        size = np.abs(values).max(axis=1)
        change = np.maximum(np.ptp(values, axis=1), self.spread[:, None])
        wanted = ACCURACY * np.minimum(size, change)
        slopes = np.diff(values, axis=1) / np.diff(NODES)[:, None]
        rounding = 16 * EPSILON * size + np.abs(slopes).max(axis=1) * finest / 16
        floor = 2 * self.noise + FAINTEST * self.peak + UNDERFLOW
        return wanted + LEBESGUE * rounding + floor[:, None]

    def meeting(self, values: Array) -> "Scales":
        """The scales after these values (e, nodes, m) have been met."""
        return replace(
            self, peak=np.maximum(self.peak, np.abs(values).max(axis=(1, 2)))
        )

    def with_noise(self, noise: Array) -> "Scales":
        return replace(self, noise=np.maximum(self.noise, noise))

    def rounding_among(self, jumps: Array, exact: bool) -> Array:
        """The highest (e,) of some jumps (e, m) that may be rounding.

        A function that is `exact` means its jumps, unless they are as small as the
        rounding of floats: that of its largest entry, or of a 1 that has cancelled.
        """
        floats = 64 * EPSILON
        small = ROUNDING_STEP * self.spread
        limit = np.maximum(floats * self.size.max(), np.minimum(floats, small))
        if not exact:
            numerous = np.count_nonzero(jumps, axis=1) >= MANY_STEPS
            limit = np.maximum(
                limit, np.where(numerous, self.spread / MANY_STEPS, small)
            )
        return (jumps * (jumps <= limit[:, None])).max(axis=1, initial=0)
