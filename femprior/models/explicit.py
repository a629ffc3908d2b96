"""Models whose information is a formula in the numbers that `read` gives, and in their
slopes.
"""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from femprior.arrays import EPSILON, Array
from femprior.fields.derivative import Gradient
from femprior.models.base import BoundModel, Rounding, all_finite
from femprior.models.smoothing import Smoothing

# Of the model's change across Θ: a slope below this may be taken for 0.
NEGLIGIBLE = 1e-9
# Of that change: with larger steps in its values, a model is smoothed before it is
# differentiated.
NOISY = 1e-10
# A fit does not serve for a value whose own noise is so many times below the fit's.
FINER = 100


class Explicit(BoundModel):
    """The slopes are exact for formulas. Otherwise they are differences, or those of a
    fit through noise.
    """

    def primitive(self, theta: Array, check: bool = False) -> Array:
        """The numbers (..., m) that are differentiated."""
        return self.checked(theta) if check else self.read(theta)

    def signature(self, theta: Array) -> Array:
        return self.primitive(theta, check=True)

    @abstractmethod
    def formula(self, theta: Array, values: Array, slopes: Array) -> Array:
        """F (p, p, m), from the values (..., m) of the `primitive` and their slopes (p,
        ..., m).
        """

    @abstractmethod
    def exact_slopes(self, theta: Array) -> Array:
        """The slopes of the `primitive`, if all the `fields` have a derivative."""

    def differences(self, theta: Array, values: Array) -> Array:
        """The same by difference quotients."""
        return self._gradient(theta, values)

    @cached_property
    def _gradient(self) -> Gradient:
        return Gradient(self.primitive, self.domain, self.negligible)

    @cached_property
    def negligible(self) -> float:
        values = self.primitive(self.parameters.samples)
        return NEGLIGIBLE * float(np.abs(values - values[..., :1]).max())

    def information(self, theta: Array) -> Array:
        values = self.primitive(theta, check=True)
        # A formula that loses digits to cancellation loses more in its derivative.
        if self.subject.exact and not self.resolution.noise.any():
            slopes = self.exact_slopes(theta)
            # At the tip of a cone they are not finite, and differences take one side.
            known = np.broadcast_to(all_finite(slopes), values.shape)
        elif self.smoothing is not None:
            fitted, slopes, known = self._fit(theta, values)
            values = np.where(known, self.smoothed(values, fitted), values)
        else:
            return self.formula(theta, values, self.differences(theta, values))
        rest = ~known.reshape(-1, theta.shape[1]).all(axis=0)
        if rest.any():
            found = self.differences(theta[:, rest], self.primitive(theta[:, rest]))
            on_step = (found == 0) & np.isfinite(slopes[..., rest])
            slopes = slopes.copy()
            slopes[..., rest] = np.where(
                known[..., rest] | on_step, slopes[..., rest], found
            )
        return self.formula(theta, values, slopes)

    def _fit(self, theta: Array, values: Array) -> tuple[Array, Array, Array]:
        """The values and slopes of the smooth model, and in which entries they serve.

        The fit is as exact as an entry's largest values. Its much smaller ones may be
        more exact by themselves, which matters unless other entries are noisier still.
        """
        assert self.smoothing is not None
        fit = self.smoothing(theta, values.reshape(-1, theta.shape[1]))
        # At a removable singularity the values are only rounding. If the fit meets
        # them right beside it, it has missed no net change.
        missed = ~fit.close.all(axis=0)
        if missed.any():
            beside = self.parameters.beside(theta[:, missed])
            fit.close[:, missed] |= self.smoothing(beside, self._rows(beside)).close
        own = 2 * FINER * self.half_steps(values)
        noise = np.broadcast_to(self.noise.reshape(*values.shape[:-1], 1), values.shape)
        with np.errstate(all="ignore"):
            added = self.squared_distance(theta, values, noise)
            harmless = added <= self.squared_distance(theta, values, own)
        serves = fit.close & ((noise <= own) | harmless).reshape(fit.close.shape)
        slopes = fit.slopes.reshape(len(theta), *values.shape)
        return fit.values.reshape(values.shape), slopes, serves.reshape(values.shape)

    def smoothed(self, values: Array, fitted: Array) -> Array:
        """The values that go with the slopes of a fit."""
        return fitted

    @cached_property
    def noise(self) -> Array:
        """The size (e,) of the steps in each entry that changes at all."""
        scales = self.resolution.scales
        floats = np.spacing(scales.size) * (scales.spread > 0)
        return self.per_entry(np.maximum(scales.noise, floats))

    @cached_property
    def smoothing(self) -> Smoothing | None:
        spread = self.per_entry(self.resolution.scales.spread)
        # An entry that hardly changes is judged by the others, or by a standard error.
        change = np.maximum(spread, min(spread.max(), 1))
        if (self.noise <= NOISY * change).all():
            return None
        return Smoothing(self._rows, self.domain, 6 * self.noise + NOISY * change)

    def per_entry(self, scale: Array) -> Array:
        """A scale (e,) of the signature, as one of the `primitive`."""
        return scale

    @cached_property
    def rounding(self) -> Rounding:
        """The largest of the errors that rounding may cause in the values."""
        theta = self.parameters.samples
        values = self.primitive(theta)
        errors = [self.spacing(values)]
        if self.resolution.noise.any():
            errors.append(self.half_steps(values))
        if self.smoothing is not None:
            fitted, _, serves = self._fit(theta, values)
            errors.append((fitted - values) * serves)
        with np.errstate(all="ignore"):
            squares = [self.squared_distance(theta, values, each) for each in errors]
        distances = np.sqrt(np.nan_to_num(squares).max(axis=0))
        own = Rounding(float(distances.max()), theta[:, distances.argmax()])
        return max(own, super().rounding, key=lambda rounding: rounding.distance)

    def spacing(self, values: Array) -> Array:
        """How far rounding to floats may have moved the values."""
        return np.spacing(np.abs(values)) / 2

    def half_steps(self, values: Array) -> Array:
        """How far the steps that were taken for rounding may have moved them."""
        sizes = np.abs(values).reshape(-1, values.shape[-1])
        relative = self.per_entry(self.resolution.scales.relative_noise)
        steps = np.maximum(relative, EPSILON)[:, None] * sizes
        return np.minimum(steps, self.noise[:, None]).reshape(values.shape) / 2

    def squared_distance(self, theta: Array, values: Array, change: Array) -> Array:
        """That (m,) of a small change, in standard errors of one observation."""
        slopes = np.broadcast_to(change, (len(theta), *change.shape))
        return self.formula(theta, values, slopes)[0, 0]

    def _rows(self, theta: Array) -> Array:
        return self.primitive(theta).reshape(-1, theta.shape[1])
