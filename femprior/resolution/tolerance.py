"""How closely a polynomial must follow a function, and what counts as its rounding."""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import EPSILON, Array
from femprior.resolution.enclosures import UNDERFLOW
from femprior.resolution.panels import LEBESGUE, NODES
from femprior.resolution.subject import Subject

# The tails of a peak are followed down to this share of it.
FAINTEST = 1e-40
# A jump below this share of the range may be the rounding of the values.
ROUNDING_STEP = 0.01
# So may larger ones, if there are at least so many of like size.
MANY_STEPS = 12
# A jump below this share of the value is taken for cancellation, even in a formula.
CANCELLED = 1e-6
# The relative noise of a value that is no more than noise.
LARGE = 1e30


@dataclass(frozen=True)
class Scales:
    """The scales (e,) of each entry of a function.

    Attributes
    ----------
    spread, size
        Its range and its largest absolute value, on even samples of Θ.
    peak
        The largest absolute value that has been met anywhere.
    noise, relative_noise
        The height of the steps that are taken for rounding, and their largest share of
        the value. Fixed decimals are bounded by the first, and floats by the second.
    accuracy
        That of the `Subject`.
    """

    spread: Array
    size: Array
    peak: Array
    noise: Array
    relative_noise: Array
    accuracy: float

    @classmethod
    def of(cls, values: Array, subject: Subject) -> "Scales":
        """From a function's values (e, m) spread over Θ."""
        values = np.where(np.isfinite(values), values, np.nan)
        least = np.nan_to_num(np.fmin.reduce(values, axis=1))
        most = np.nan_to_num(np.fmax.reduce(values, axis=1))
        size = np.maximum(most, -least)
        noise = np.full(len(size), subject.noise * size.max())
        relative = min(subject.relative_noise, LARGE) * (noise > 0)
        return cls(most - least, size, size, noise, relative, subject.accuracy)

    def noise_at(self, sizes: Array) -> Array:
        """The noise (e, m) in values of these sizes (e, m)."""
        return np.minimum(self.noise[:, None], self.relative_noise[:, None] * sizes)

    @property
    def height(self) -> Array:
        """About that of the tallest feature, also if even samples miss it."""
        return self.spread + self.peak - self.size

    @property
    def least_feature(self) -> Array:
        """The smallest that stands clear of the accuracy."""
        return 100 * self.accuracy * self.spread

    @property
    def least_step(self) -> Array:
        """The smallest step that stands clear of the rounding and the noise too."""
        return self.least_feature + 1000 * EPSILON * self.size + 4 * self.noise

    def tolerance(self, values: Array, finest: Array) -> Array:
        """The misfit (e, m) that is allowed on panels with values (e, nodes, m).

        `finest` is the share of each panel to which θ is rounded.
        """
        size = np.abs(values).max(axis=1)
        change = np.maximum(np.ptp(values, axis=1), self.spread[:, None])
        wanted = self.accuracy * np.minimum(size, change)
        slopes = np.diff(values, axis=1) / np.diff(NODES)[:, None]
        rounding = 16 * EPSILON * size + np.abs(slopes).max(axis=1) * finest / 16
        # An entry that changes sign has no more digits near 0 than elsewhere.
        signed = self.spread > self.size
        floor = FAINTEST * self.peak + UNDERFLOW + 2 * EPSILON * self.spread * signed
        return wanted + LEBESGUE * rounding + 2 * self.noise_at(size) + floor[:, None]

    def meeting(self, values: Array) -> "Scales":
        """The scales after these values (e, nodes, m) have been met."""
        return replace(
            self, peak=np.maximum(self.peak, np.abs(values).max(axis=(1, 2)))
        )

    def with_noise(self, heights: Array, sizes: Array) -> "Scales":
        """The scales with noise of these heights (e, m), in values of these sizes."""
        shares = heights / np.maximum(sizes, heights / LARGE + UNDERFLOW)
        return replace(
            self,
            noise=np.maximum(self.noise, heights.max(axis=1)),
            relative_noise=np.maximum(self.relative_noise, shares.max(axis=1)),
        )

    def is_rounding(self, heights: Array, sizes: Array, exact: bool) -> Array:
        """Whether each of some jumps (e, m), in values of these sizes, may be rounding.

        A function that is `exact` means its jumps, unless they are as small as the
        rounding of floats: that of its largest entry, of a 1 that has cancelled, or of
        a value that has lost some digits.
        """
        floats = 64 * EPSILON
        small = ROUNDING_STEP * self.spread
        limit = np.maximum(floats * self.size.max(), np.minimum(floats, small))
        if not exact:
            numerous = np.count_nonzero(heights, axis=1) >= MANY_STEPS
            coarse = np.where(numerous, self.spread / MANY_STEPS, small)
            limit = np.maximum(limit, coarse)
        return heights <= np.maximum(limit[:, None], CANCELLED * sizes)
