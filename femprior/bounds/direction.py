"""The vector fields v_j along which a bound varies the parameters, one per target.

In shapes, k counts the targets, p the parameters and m the points. u_j = ∇β_j is the
gradient of target j.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import EPSILON, Array, all_finite
from femprior.domains.sampling import quasi_random
from femprior.domains.simplex import invert
from femprior.errors import InputError
from femprior.fem.samples import Samples
from femprior.numerics.smoothing import smoothed
from femprior.problem import Problem

SAMPLES = 256  # points of Θ on which a field is judged as a whole
# Where u has a zero, the default field is capped below this share of its typical |u|.
CAP = 0.6
# Places where |u|² is below this share of its largest value, such as the tails of a
# bump, do not count as typical.
NEGLIGIBLE_SLOPE = 1e-4
# |u|² has a zero if it falls by this factor while a search closes in on its minimum.
VANISHING = 1e-3
# A default field that jumps is smoothed on a grid of so many points. Each is weighted
# by this power of its risk.
GRID_POINTS = 2**15
HARDNESS_POWER = 4


def prior_information(problem: Problem) -> Array:
    """G = (π²/3) Cov(Θ)⁻¹, the information of a cosine-squared prior as large as Θ."""
    covariance = problem.domain.covariance
    deviations = np.sqrt(covariance.diagonal())
    scale = np.outer(deviations, deviations)
    return np.pi**2 / 3 * np.linalg.inv(covariance / scale) / scale


def sampled_information(problem: Problem, samples: Samples) -> Array:
    """The finite F at the samples' m points: (m,) or (p, p, m)."""
    roots = samples.roots if problem.domain.data else None
    F = problem.information(samples.points, roots, strict=False)
    if np.isfinite(F.sum()):
        return F
    # A strict evaluation reports the fault to the user, or else steps aside from a
    # removable singularity such as that of sin(x)/x.
    F = samples.finite(samples.shaped(F)).reshape(F.shape).copy()
    bad = ~all_finite(F)
    if bad.any():
        F[..., bad] = problem.information(samples.points[:, bad], samples.roots[bad])
    return F


@dataclass(frozen=True)
class Direction:
    """The problem's direction, as a function from points (p, m) to values (k, p, m).

    The default is v_j = k A⁻¹u_j / Σ u_iᵀA⁻¹u_i, with A = nF + G. It has
    N = Σ v_j·u_j = k everywhere, so that the ground state maximises the bound. If a
    function `inverse` is given, its matrices (p, p, m) stand for A⁻¹.
    """

    problem: Problem
    inverse: Callable[[Array], Array] | None = None

    def __call__(
        self, theta: Array, roots: Array | None = None, F: Array | None = None
    ) -> Array:
        """The values. They may be infinite or NaN at single points, such as poles.

        `F` is the information at the points, if that is already known.
        """
        problem = self.problem
        given = problem.direction
        if given is not None and not isinstance(given, str):
            return given(theta, roots).real
        u = problem.targets.gradients(theta)
        if given == "gradient":
            return u
        with np.errstate(all="ignore"):
            if given is None and problem.dimension == 1:
                return self._normalised(u, u)
            if self.inverse is not None:
                v = np.einsum("abm,kbm->kam", self.inverse(theta), u)
                return self._normalised(v, u)
            if F is None:
                F = problem.information(theta, roots, strict=False)
            if given == "natural":
                return self._natural(F, u)
            return self._normalised(self._regularised(F, u), u)

    def at(self, n: float) -> "Direction":
        """The direction at another n. What does not depend on n is carried over."""
        if n == self.problem.n:
            return self
        other = Direction(self.problem.replace(n=n))
        for name in ("samples", "capped", "_G", "_F", "_deviations"):
            if name in vars(self):
                vars(other)[name] = vars(self)[name]
        return other

    @cached_property
    def continuous(self) -> "Direction":
        """This direction, or a smoothed one if it is the default and F jumps.

        There the default jumps too, and its divergence would keep the prior away. So
        A⁻¹ is averaged over about a standard error, with most weight on the points
        where estimation is hardest. A faint jump thus changes the field little, and at
        a strong one the harder side keeps its field.
        """
        problem = self.problem
        varies = self.follows_fisher and self.constant is None
        if (
            problem.direction is not None
            or not varies
            or not problem.features.has_jumps
        ):
            return self
        domain = problem.domain
        p = problem.dimension
        side = round(GRID_POINTS ** (1 / p))
        low, high = domain.bounds[..., None]
        grid = (
            low + (high - low) * (np.indices((side,) * p).reshape(p, -1) + 0.5) / side
        )
        # The samples serve a domain so thin that the grid misses it.
        theta = np.hstack([grid[:, domain.contains(grid)], self.samples])

        axes = np.broadcast_to(np.eye(p)[..., None], (p, *theta.shape))
        inverse = self._regularised(problem.information(theta), axes)
        u = problem.targets.gradients(theta)
        risk = np.nan_to_num(np.einsum("kam,abm,kbm->m", u, inverse, u), posinf=0)
        weights = (risk / risk.max()) ** HARDNESS_POWER
        errors = np.sqrt(inverse.diagonal().T @ weights / weights.sum())
        shapes = inverse / (inverse.diagonal() @ self._deviations**-2)
        average = smoothed(domain, side, theta, shapes, weights, errors / 2)
        return Direction(problem, average)

    @property
    def follows_fisher(self) -> bool:
        """Whether the field is made from a varying F."""
        problem = self.problem
        if problem.constant_information:
            return False
        if problem.direction is None:
            return problem.dimension > 1 and self.inverse is None
        return problem.direction == "natural"

    @cached_property
    def samples(self) -> Array:
        return self.problem.domain.sample(SAMPLES)

    @cached_property
    def sampled(self) -> Array:
        """Typical values (k, p, m): the constant, or those at the `samples`."""
        return self._at_samples if self.constant is None else self.constant[..., None]

    @cached_property
    def constant(self) -> Array | None:
        """The value (k, p), if the field is constant."""
        problem = self.problem
        given = problem.direction
        if given is not None and not isinstance(given, str):
            return None if given.constant is None else given.constant.real.astype(float)
        if problem.targets.slope is None:
            return None
        if given == "gradient":
            return problem.targets.slope
        if given is None and (problem.dimension == 1 or problem.constant_information):
            return self(self.samples[:, :1])[..., 0]

        scaled = self._at_samples / self._deviations[:, None]
        rounding = 500 * EPSILON * np.abs(scaled).max()
        if np.abs(scaled - scaled[..., :1]).max() > rounding:
            return None
        # The samples may have missed a small feature of F. The default is free to
        # ignore it, but the natural field must follow F everywhere.
        if given == "natural" and self.follows_fisher:
            return None
        return self._at_samples[..., 0]

    @cached_property
    def capped(self) -> bool:
        """Whether this is the default field and u has a zero.

        The field would be infinite there. It is capped instead, so that N varies.
        """
        problem = self.problem
        if problem.direction is not None or problem.targets.slope is not None:
            return False
        points = self.samples
        slopes = self._squared_slope_at(points)
        if slopes.min() > 0.5 * np.median(slopes):
            return False

        # A pattern search for the least slope, in a box that shrinks at each level.
        p = problem.dimension
        pattern = 2 * quasi_random(p, 8 * 2 ** min(p, 4)) - 1
        medians = []
        for level in range(8):
            best = points[:, [slopes.argmin()]]
            trials = best + pattern * self._deviations[:, None] * 0.3**level
            points = np.hstack([best, trials[:, problem.domain.contains(trials)]])
            slopes = self._squared_slope_at(points)
            medians.append(np.median(slopes))
        # The median in the third box is typical of the neighbourhood of the minimum.
        return bool(slopes.min() <= VANISHING * medians[2])

    def _normalised(self, v: Array, u: Array) -> Array:
        """The multiple of v with N = k, or with less near a zero of u."""
        k = len(u)
        N = np.einsum("kam,kam->m", u, v)
        if not self.capped:
            return v * (k / N)
        slope = self._squared_slope(u)
        damping = slope / (slope + CAP**2 * self._typical_squared_slope)
        return v * np.where(N > 0, k * damping / N, 0)

    def _natural(self, F: Array, u: Array) -> Array:
        """F⁻¹u_j (Tsang 2020, eq. 2.29)."""
        return u / F if F.ndim == 1 else self._solve(_as_matrices(F, u.shape[1]), u)

    def _regularised(self, F: Array, u: Array) -> Array:
        """(nF + G)⁻¹u_j."""
        A = _as_matrices(self.problem.n * F, u.shape[1]) + self._G[..., None]
        return self._solve(A, u)

    def _solve(self, A: Array, u: Array) -> Array:
        """A⁻¹u_j, with each parameter in units of its standard deviation over Θ."""
        p = len(A)
        units = self._deviations[:, None]
        A = A * (units * units[:, None])
        trace = np.trace(A)
        A /= trace
        # F may vanish along a parameter that no target depends on.
        for i in range(p):
            A[i, i, A[i, i] == 0] = 1
        if p <= 3:
            solution = np.einsum("ab...,kb...->ka...", invert(A)[0], units * u)
        else:
            solution = np.linalg.solve(A.T, (units * u).T).T
        return units / trace * solution

    @cached_property
    def _at_samples(self) -> Array:
        """The values that are finite. A field with none, or only zeros, is refused."""
        values = self(self.samples, None, self._F if self.follows_fisher else None)
        values = values[:, :, all_finite(values)]
        if not values.any():
            problem = self.problem
            raise InputError(
                f"The target {', '.join(problem.targets.names)} has no gradient to "
                f"follow, as at {problem.place(self.samples[:, 0])}, so Fisher "
                "information bounds nothing. Use a smooth target, or fp.minimax."
            )
        return values

    @cached_property
    def _F(self) -> Array:
        return self.problem.information(self.samples, strict=False)

    @cached_property
    def _deviations(self) -> Array:
        return np.sqrt(self.problem.domain.covariance.diagonal())

    @cached_property
    def _G(self) -> Array:
        return prior_information(self.problem)

    def _squared_slope(self, u: Array) -> Array:
        """Σ u_jᵀ Cov(Θ) u_j: |u|² in a form that does not depend on the units."""
        return (u * (self.problem.domain.covariance @ u)).sum(axis=(0, 1))

    def _squared_slope_at(self, theta: Array) -> Array:
        slopes = self._squared_slope(self.problem.targets.gradients(theta))
        return np.nan_to_num(slopes, nan=np.inf)

    @cached_property
    def _typical_squared_slope(self) -> float:
        slopes = self._squared_slope(self.problem.targets.gradients(self.samples))
        if not slopes.any():
            return 1.0
        return float(np.median(slopes[slopes > NEGLIGIBLE_SLOPE * slopes.max()]))


def _as_matrices(F: Array, p: int) -> Array:
    return F * np.eye(p)[:, :, None] if F.ndim == 1 else F
