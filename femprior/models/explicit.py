"""Models whose information is a formula in a few numbers and their slopes.

The slopes are exact for formulas, and numerical for Python functions. Between the steps
of a rounded function every difference quotient is 0, so there they are those of a
least-squares fit.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import BATCH, EPSILON, Array, all_finite
from femprior.domains.sampling import quasi_random
from femprior.fields import Field
from femprior.fields.derivative import Gradient, exact_gradient
from femprior.fields.stencils import beside
from femprior.models.base import StatisticalModel
from femprior.models.fits import Fit, PiecewiseFit, exponents
from femprior.models.regularity import Rounding, Steps

# Steps above this share of the model's range are noise that must be smoothed. A slope
# that changes the model by less than ten times this share may be taken for 0.
NOISY = 1e-10
# A fit through noise takes this many points for each of its terms.
OVERSAMPLING = 8
# A value is kept in place of the fit if its own noise is this many times smaller.
FINER = 100
# Differences may miss a change across Θ of up to this many units in the last place.
LOST_UNITS = 64
# The misfit is sampled at this many points, which meet all but the smallest boxes.
MISFIT_POINTS = 256

FieldChange = Callable[[Field, Array], Array]
"""From a field and points (p, m) to p changes (p, *shape, m), such as its slopes."""


class Explicit(StatisticalModel):
    """A model whose `signature`, of `size` numbers, is differentiated."""

    @abstractmethod
    def formula(self, values: Array, slopes: Array) -> Array:
        """F (p, p, m), from the signature (e, m) and its slopes (p, e, m)."""

    @abstractmethod
    def linearised(self, theta: Array, change: FieldChange) -> Array:
        """The changes (p, e, m) of the signature for small changes of the `fields`."""

    def squared_distance(self, values: Array, change: Array) -> Array:
        """The squared size (m,) of a small change, in one datum's standard errors."""
        return self.formula(values, change[None])[0, 0]

    def fisher(self, theta: Array) -> Array:
        if self._has_exact_slopes or theta.shape[1] * self.size <= BATCH:
            return super().fisher(theta)
        # In this order, a batch meets few patches of an interpolant.
        order = theta[0].argsort()
        fisher = np.empty((len(theta), *theta.shape))
        fisher[..., order] = super().fisher(theta[:, order])
        return fisher

    def information(self, theta: Array) -> Array:
        return self.formula(*self.with_slopes(theta))

    def with_slopes(self, theta: Array) -> tuple[Array, Array]:
        """The signature (e, m) and its slopes (p, e, m)."""
        values = self.signature(theta)
        if self._has_exact_slopes:
            slopes = self.linearised(theta, exact_gradient)
            # At the tip of a cone they are not finite, and differences take one side.
            if (tips := ~all_finite(slopes)).any():
                slopes = slopes.copy()
                slopes[..., tips] = self._numerical_slopes(
                    theta[:, tips], values[:, tips]
                )
            return values, slopes
        if self.smoothing is None:
            return values, self._numerical_slopes(theta, values)

        fit, serves = self._fit(theta, values)
        slopes = fit.slopes
        if (rest := ~serves.all(axis=0)).any():
            found = self._numerical_slopes(theta[:, rest], values[:, rest])
            # Differences that contradict the fit have seen only a part of one stair.
            contradicts = (
                np.abs(found - slopes[..., rest]) > fit.slope_errors[..., rest]
            )
            on_stair = (found == 0) | (contradicts & fit.accepted[:, rest])
            kept = serves[:, rest] | on_stair
            slopes[..., rest] = np.where(kept, slopes[..., rest], found)
        return np.where(serves, self.smoothed(values, fit.values), values), slopes

    @cached_property
    def _has_exact_slopes(self) -> bool:
        """Whether the model is a formula without noise.

        One that loses digits to cancellation loses more in its derivative.
        """
        noise = self.per_entry(self.resolution.noise)
        return self.subject.exact and bool((noise <= self._ignored_noise).all())

    @cached_property
    def _numerical_slopes(self) -> Gradient:
        return Gradient(self.unchecked, self.domain, 10 * NOISY * self.spread.max())

    def unchecked(self, theta: Array) -> Array:
        """The signature, without the checks of validity."""
        return self.essential(self.read(theta))

    def per_entry(self, scale: Array) -> Array:
        """A scale of the resolution's real rows, as one (e, 1) of the signature."""
        return scale[:, None]

    @cached_property
    def spread(self) -> Array:
        """The range (e, 1) of each entry."""
        return self.per_entry(self.resolution.scales.spread)

    @cached_property
    def noise(self) -> Array:
        """The size (e, 1) of the steps in each entry that changes at all."""
        scales = self.resolution.scales
        floats = np.spacing(scales.size) * (scales.spread > 0)
        return self.per_entry(np.maximum(scales.noise, floats))

    @cached_property
    def _ignored_noise(self) -> Array:
        """The size (e, 1) of steps that need no smoothing.

        An entry that hardly changes is judged by the others, or by a standard error.
        """
        return NOISY * np.maximum(self.spread, min(self.spread.max(), 1))

    @cached_property
    def _allowed_misfit(self) -> Array:
        return 6 * self.noise + self._ignored_noise

    @cached_property
    def smoothing(self) -> PiecewiseFit | None:
        """The fit through the noise of the signature, if it has any."""
        if (self.noise <= self._ignored_noise).all():
            return None
        p = self.domain.dimension
        even = quasi_random(p, OVERSAMPLING * len(exponents(p)))
        nodes = np.sin(np.pi / 2 * even) ** 2  # with Chebyshev's density
        entries = len(self.noise)
        return PiecewiseFit(self.unchecked, entries, self.domain, nodes, self._is_close)

    def _is_close(self, fitted: Array, misfit: Array, halvings: int) -> Array:
        """Whether the fit on a box is accepted.

        A misfit that could be noise may be a kink, so a large box must do better.
        """
        share = (1 / 8, 1 / 2, 1)[min(halvings // 4, 2)]
        return np.asarray((misfit <= share * self._allowed_misfit).all())

    def _fit(self, theta: Array, values: Array) -> tuple[Fit, Array]:
        """The fit that stands for the smooth model, and in which entries it serves.

        The fit is as exact as an entry's largest values. Its much smaller ones may be
        more exact by themselves, which matters unless other entries are noisier still.
        """
        fit = self._close_fit(theta, values)
        # At a removable singularity the values are only rounding. If the fit meets
        # them right beside it, it has missed no net change.
        close = fit.accepted
        missed = ~close.all(axis=0)
        if missed.any():
            near = beside(self.domain, theta[:, missed])
            close[:, missed] |= self._close_fit(near, self.unchecked(near)).accepted
        own_noise = 2 * FINER * self._half_steps(values)
        added = self.squared_distance(values, self.noise + 0 * own_noise)
        harmless = added <= self.squared_distance(values, own_noise)
        return fit, close & (harmless | (self.noise <= own_noise))

    def _close_fit(self, theta: Array, values: Array) -> Fit:
        """The fit, accepted in the entries (e, m) where it meets the values."""
        assert self.smoothing is not None
        fit = self.smoothing(theta, values.dtype.type, slopes=True)
        meets = np.abs(fit.values - values) <= self._allowed_misfit
        return fit._replace(accepted=fit.accepted & meets)

    def smoothed(self, values: Array, fitted: Array) -> Array:
        """The values that go with the slopes of a fit."""
        return fitted

    @cached_property
    def rounding(self) -> Rounding:
        """The largest of the errors that rounding may cause in the values."""
        floats = self._distances(np.spacing(self.magnitudes(self._typical)) / 2)
        distances = np.maximum(floats, self._smoothed_out)
        even = Rounding(distances.max(), self.parameters.samples[:, distances.argmax()])
        return max(self._lone_steps, even, key=lambda each: each.distance)

    @np.errstate(all="ignore")
    def hidden_rounding(self, point: Array, n: float) -> float:
        """For a formula, enclosures also show it in one entry while others change."""
        by_stairs = super().hidden_rounding(point, n)
        if not self.subject.exact:
            return by_stairs
        theta = point[:, None]
        errors = self.linearised(theta, _usual_rounding)[0]
        squared = self.squared_distance(self.signature(theta), errors).item()
        return max(by_stairs, n * self.copies * np.nan_to_num(squared, posinf=0) / 4)

    def steps(self, n: float) -> Steps:
        root = np.sqrt(n * self.copies)
        fine = root * self._smoothed_out.max()
        lone = root * self._lone_steps.distance
        return Steps(0 if lone else fine, lone + super().steps(n).lone)

    @cached_property
    @np.errstate(all="ignore")
    def _lone_steps(self) -> Rounding:
        """The largest error from smoothing out isolated steps, which form no staircase.

        Several that lie close together leave a larger misfit than any one of them.
        """
        distance = self._smoothed_out.max()
        theta = self.parameters.samples
        if not distance or self._is_staircase:
            return Rounding(0.0, theta[:, 0])
        if self.smoothing is None:
            return Rounding(distance, theta[:, self._smoothed_out.argmax()])
        theta = self.domain.sample(MISFIT_POINTS)
        values = self.signature(theta)
        fit, serves = self._fit(theta, values)
        own, largest = (
            np.nan_to_num(self.squared_distance(values, errors * serves))
            for errors in (fit.values - values, fit.misfit)
        )
        return Rounding(max(distance, largest.max() ** 0.5), theta[:, own.argmax()])

    @cached_property
    def faint_steps(self) -> float:
        """A slope that differences lose in an entry's rounding counts as a step too."""
        if self._has_exact_slopes:
            return super().faint_steps
        values, slopes = self.with_slopes(self.parameters.samples)
        lost = ~slopes.any(axis=0) & (self.spread > 0)
        errors = LOST_UNITS * np.spacing(np.abs(values)) * lost
        return max(super().faint_steps, self._distances(errors).max())

    def step_distance(self, heights: Array) -> float:
        errors = np.broadcast_to(self.per_entry(heights), self._typical.shape)
        return float(self._distances(errors).max())

    @cached_property
    def _typical(self) -> Array:
        """The signature at the samples of Θ."""
        return self.essential(self.typical)

    @np.errstate(all="ignore")
    def _distances(self, errors: Array) -> Array:
        """The standard errors (m,) of changes (e, m) at the samples."""
        return np.sqrt(np.nan_to_num(self.squared_distance(self._typical, errors)))

    @cached_property
    @np.errstate(all="ignore")
    def _smoothed_out(self) -> Array:
        """The standard errors (m,) of the steps that were taken for rounding."""
        values = self._typical
        distances = np.zeros(values.shape[1])
        if self.resolution.noise.any():
            distances = self._distances(self._half_steps(values))
        if self.smoothing is None:
            return distances
        fit, serves = self._fit(self.parameters.samples, values)
        return np.maximum(distances, self._distances((fit.values - values) * serves))

    @cached_property
    @np.errstate(all="ignore")
    def _is_staircase(self) -> bool:
        """Whether the noisy entries leave their slopes within a fraction of a step."""
        theta = self.parameters.samples
        noisy = self.noise > self._ignored_noise
        toward = np.roll(theta, 1, axis=1) - theta
        change = noisy * np.einsum("am,aem->em", toward, self.with_slopes(theta)[1])
        length = self._distances(change)
        share = np.fmin(self._smoothed_out / length / 8, 1)
        moved = self.unchecked(self.domain.project(theta + share * toward))
        misfit = self._distances(noisy * (moved - self._typical) - share * change)
        return bool(np.mean(misfit > share * length / 4) > 1 / 2)

    def magnitudes(self, values: Array) -> Array:
        """The sizes (e, m) of the numbers whose rounding the values inherit."""
        return np.abs(values)

    def _half_steps(self, values: Array) -> Array:
        """How far the steps that were taken for rounding may have moved the values."""
        relative = self.per_entry(self.resolution.scales.relative_noise)
        steps = np.maximum(relative, EPSILON) * np.abs(values)
        return np.minimum(steps, self.noise) / 2


def _usual_rounding(field: Field, theta: Array) -> Array:
    """A formula's rounding, as p equal changes: a quarter of its enclosure's width."""
    return np.array([field.rounding(theta) / 4] * len(theta))
