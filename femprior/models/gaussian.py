"""Normal models. A complex one is the real one of twice the size, √2·(Re y, Im y)."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from scipy import special

from femprior.arrays import EPSILON, INPUT_ROUNDING, Array, all_finite
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.parameters import Parameters
from femprior.models.base import inner_products
from femprior.models.digits import SUM_ROUNDING, TEST_ROUNDING, require_digits
from femprior.models.explicit import Explicit, FieldChange
from femprior.models.families import Family
from femprior.models.gram import Gram, displaced_gram
from femprior.models.outcomes import (
    REACH,
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    plain,
    step,
)
from femprior.models.regularity import Violation
from femprior.models.user_data import as_data, as_draws

# Directions in which the mean moves by less than this many standard deviations tell
# nothing.
NO_SIGNAL = 1e-7


class Normal(Explicit):
    """What all normal models share. The `spread` is their sigma or covariance.

    The covariance is kept in B blocks of size b: d blocks of size 1, or one of size d.
    """

    def __init__(self, parameters: Parameters, mean: Field, spread: Field) -> None:
        super().__init__(parameters)
        self.mean_field = mean
        self.noise_field = spread
        self.fields = (mean, spread)
        self.is_sigma = spread.what == "sigma"
        self.full = not self.is_sigma and len(spread.shape) == 2
        self.complex = np.iscomplexobj(mean(parameters.samples)) or (
            self.full and np.iscomplexobj(spread(parameters.samples))
        )
        sides = spread.shape if self.full else (prod(spread.shape),)
        counts = {prod(mean.shape), *sides}
        self.entries = max(counts)
        if counts - {1, self.entries} or (self.full and min(sides) < self.entries):
            raise InputError(
                f"mean has shape {mean.shape} and {spread.what} has shape "
                f"{spread.shape}. For d observations give d means, and one sigma, d of "
                "them, or a d × d covariance."
            )
        self.d = self.size = self.entries * (1 + self.complex)
        self.data_type = complex if self.complex else float

    def as_real(self, y: Array) -> Array:
        """Values (entries, ...) as real ones (d, ...)."""
        if not self.complex:
            return y
        parts = np.concatenate([y.real, y.imag])
        parts *= np.sqrt(2)
        return parts

    def as_given(self, y: Array) -> Array:
        """The inverse of `as_real`."""
        if not self.complex:
            return y
        return (y[: self.entries] + 1j * y[self.entries :]) / np.sqrt(2)

    def _as_entries(self, given: Array) -> Array:
        """A user's field, or its slopes on one axis, as (entries, m)."""
        m = given.shape[-1]
        return np.broadcast_to(given.reshape(-1, m), (self.entries, m))

    def mean(self, theta: Array) -> Array:
        """The real mean (d, m)."""
        return self.as_real(self._as_entries(self.mean_field(theta)))

    def mean_changes(self, theta: Array, change: FieldChange) -> Array:
        slopes = change(self.mean_field, theta)
        return np.array([self.as_real(self._as_entries(slope)) for slope in slopes])

    def covariance(self, theta: Array) -> Array:
        """The blocks (m, B, b, b). A negative sigma gives a negative variance."""
        given = self.noise_field(theta)
        return self.as_blocks(given * np.abs(given) if self.is_sigma else given)

    def as_blocks(self, variances: Array) -> Array:
        """The blocks for variances, or a matrix, in the shape of the user's field."""
        if not self.full:
            rows = self._as_entries(variances.real).T
            return np.tile(rows, 1 + self.complex)[..., None, None]
        c = np.moveaxis(variances, -1, 0)[:, None]
        return np.block([[c.real, -c.imag], [c.imag, c.real]]) if self.complex else c

    def covariance_violations(self, c: Array) -> Iterator[Violation]:
        if not self.full:
            least = c.min(axis=(1, 2, 3))
            shown = -np.sqrt(np.abs(least)) if self.is_sigma else least
            message = " is negative at {place} ({value}). It must be positive."
            yield Violation(least < 0, shown, self.noise_field.what + message)
            return
        size = np.sqrt(np.abs(np.einsum("mkaa->mka", c)))[..., None]
        correlation = np.nan_to_num(c / size / size.mT, posinf=2, neginf=-2)
        skew = np.abs(correlation - correlation.mT).max(axis=(1, 2, 3))
        message = (
            "covariance is not symmetric (Hermitian) at {place}, by {value}. Check its "
            "off-diagonal terms."
        )
        yield Violation(skew > INPUT_ROUNDING, skew, message)
        least = np.linalg.eigvalsh(correlation)[:, 0, 0]
        message = (
            "covariance is not positive definite at {place} (scaled eigenvalue "
            "{value}). Check it."
        )
        yield Violation(least < -INPUT_ROUNDING, least, message)

    @np.errstate(all="ignore")
    def require_noise(self, theta: Array) -> None:
        c = self.covariance(theta)
        message = (
            f"{self.noise_field.what} is singular or out of range at {{place}}. Every "
            "observation needs some noise, with a variance between 1e-300 and 1e300."
        )
        decades = np.abs(np.log10(np.einsum("mkaa->kam", c)))
        regular = all_finite(whitener(c).T) & (decades <= 300).all(axis=(0, 1))
        singular = Violation(~regular, theta[0], message)
        self.refuse(theta, *self.covariance_violations(c), singular)


class UnitNormal(Family):
    """Normal statistics with unit covariance."""

    def deviance(self, statistics: Array, means: Array) -> Array:
        return ((statistics - means) ** 2).sum(axis=1) / 2

    def natural(self, means: Array, centre: Array) -> Array:
        return means - centre


class FixedNoise(Normal):
    """A constant covariance. `read` gives each mean over its standard deviation.

    The correlation is taken out later, since that drowns a small entry in the rounding
    of a large one.
    """

    divisible = True

    def __init__(self, parameters: Parameters, mean: Field, spread: Field) -> None:
        super().__init__(parameters, mean, spread)
        point = parameters.samples[:, :1]
        self.require_noise(point)
        c = self.covariance(point)[0]
        self.deviations = np.sqrt(np.einsum("kaa->ka", c)).reshape(-1, 1)
        self.decorrelation = whitener(c)[0] * self.deviations.T

    def read(self, theta: Array) -> Array:
        return self.mean(theta) / self.deviations

    def linearised(self, theta: Array, change: FieldChange) -> Array:
        return self.mean_changes(theta, change) / self.deviations

    def white(self, values: Array) -> Array:
        """Values (..., d, m) like those of `read`, where the noise is N(0, I)."""
        return self.decorrelation @ values if self.full else values

    def _as_data(self, white: Array) -> Array:
        """The data, as users see them, for whitened values (d, r)."""
        values = np.linalg.solve(self.decorrelation, white) if self.full else white
        return plain(self.as_given(self.deviations * values))

    def formula(self, values: Array, slopes: Array) -> Array:
        """F = ∇μᵀ C⁻¹ ∇μ."""
        return inner_products(self.white(slopes))

    def means(self, theta: Array, n: float = 1) -> Array:
        """The whitened means (d, m) of n observations, in standard errors."""
        return np.sqrt(n) * self.white(self.finite(theta))

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """½ |Σ w_t δ_t|² − ½ Σ w_t |δ_t|², with δ_t = μ_t − μ_0."""
        means = np.array([self.finite(theta) for theta in thetas])
        products = inner_products(self.white(means[1:] - means[0]))
        w = powers[:, 1:]
        pairs = w[:, :, None] * (w[:, None] - np.eye(w.shape[1]))
        return np.tensordot(pairs, products) / 2

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = exp(−n |Δμ|²/8), with the mean in units of the noise."""
        values = np.sqrt(n) * self.finite(theta)
        sizes = np.abs(self.decorrelation) @ np.abs(values) if self.full else values
        return displaced_gram(self.white(values) / 2, EPSILON * sizes, columns)

    def testing_affinity(self, first: Array, second: Array, n: float) -> Array:
        """2Q(√n·|μ₁ − μ₂|/2)."""
        typical = np.sqrt(n) * np.median(_rounding(self.white(self.typical)))
        require_digits(typical, n, TEST_ROUNDING)
        a = self.means(first, n)
        b = self.means(second, n)
        distance = np.linalg.norm(a - b, axis=0) + _rounding(a) + _rounding(b)
        return special.erfc(distance / np.sqrt(8))

    def _signal(self, means: Array, whole: bool) -> tuple[Array, Array]:
        """A centre (d, 1) and a basis (r, d) of the space in which the means differ."""
        centre = means.mean(axis=1, keepdims=True)
        if whole:
            return centre, np.eye(self.d)
        triangle = np.linalg.qr((means - centre).T, mode="r")
        basis = np.linalg.svd(triangle, full_matrices=False).Vh
        reach = np.abs(basis @ (means - centre)).max(axis=1)
        moves = reach > max(NO_SIGNAL, 4 * _rounding(means).max())
        return centre, basis[moves if moves.any() else [0]]

    def _projected(self, z: Array, centre: Array, basis: Array, n: float) -> Outcomes:
        """The outcomes z (r, count): a whitened mean's coordinates in such a space."""

        def means(theta: Array) -> Array:
            return basis @ (self.means(theta, n) - centre)

        def data(rows: Array) -> Array:
            return self._as_data((centre + basis.T @ z[:, rows]) / np.sqrt(n))

        table = UnitNormal().likelihood(z.T, means).table
        return Outcomes(np.zeros(z.shape[1]), table, data)

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        """The trapezoidal rule, on a lattice around the means."""
        means = self.means(request.cover, request.n)
        rounding = _rounding(means).max()
        if rounding > SUM_ROUNDING or request.every:
            return None
        centre, basis = self._signal(means, request.whole)
        spacing = step(request.level)
        z = lattice_near(basis @ (means - centre), spacing, request.most)
        if z is None:
            return None
        log_weights = np.full(z.shape[1], len(z) * np.log(spacing / np.sqrt(2 * np.pi)))
        found = self._projected(z, centre, basis, request.n)
        return found._replace(log_weights=log_weights, rounding=rounding)

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        """Noise is drawn only in the directions in which the mean moves.

        Quasi-random numbers are most even in few dimensions.
        """
        means = self.means(request.cover, request.n)
        require_digits(_rounding(means), request.n)
        centre, basis = self._signal(means, request.whole)
        z = (basis @ (means - centre))[:, chosen] + draws.normal(len(basis))
        return self._projected(z, centre, basis, request.n)

    def draw(self, theta: Array, n: float, draws: Draws) -> Array:
        means = self.means(theta, n)
        require_digits(_rounding(means), n, TEST_ROUNDING)
        return self._as_data((means + draws.normal(self.d)) / np.sqrt(n))

    def _statistics(self, data: Any, n: float) -> Array:
        """The whitened means (d, r) of data sets, in standard errors."""
        y = self.as_real(as_draws(data, (self.entries,), self.data_type))
        return np.sqrt(n) * self.white(y / self.deviations)

    def likelihood(self, data: Any, n: float) -> Likelihood:
        z = self._statistics(data, n)
        return UnitNormal().likelihood(z.T, lambda theta: self.means(theta, n))

    def require_summable(self, data: Array, n: float) -> None:
        require_digits(_rounding(self._statistics(data, n)), n)

    def as_draw(self, data: Any, n: float) -> Array:
        return as_data(data, n, self.entries, "their mean", self.data_type).mean(axis=1)


def _rounding(means: Array) -> Array:
    """By how many standard errors (m,) rounding may move whitened means (d, m)."""
    return EPSILON * np.linalg.norm(means, axis=0)


def lattice_near(points: Array, spacing: float, most: int) -> Array | None:
    """The points (r, count) of a cubic lattice within REACH of any of these.

    None if there are more than `most`.
    """
    from scipy.spatial import KDTree

    reach = int(REACH / spacing) + 1
    cells = np.round(points / spacing).astype(int)
    low = cells.min(axis=1, keepdims=True) - reach
    shape = cells.max(axis=1) + reach + 1 - low[:, 0]
    if len(points) * np.log(1.5 * reach) > np.log1p(most) or np.log2(shape).sum() > 62:
        return None
    codes = np.unique(np.ravel_multi_index(tuple(cells - low), shape))
    for axis in range(len(points)):
        steps = np.prod(shape[axis + 1 :]) * np.arange(-reach, reach + 1)
        codes = np.sort(codes[:, None] + steps, axis=None)
        codes = codes[np.diff(codes, prepend=-1) > 0]  # far quicker than np.unique
        if len(codes) > 2 * most:
            return None
    z = (np.array(np.unravel_index(codes, shape)) + low) * spacing
    tree = KDTree(points.T)
    distances, _ = tree.query(z.T, eps=0.05, distance_upper_bound=1.05 * REACH)
    z = z[:, distances < np.inf]
    return z if z.shape[1] <= most else None


@np.errstate(all="ignore")
def whitener(c: Array) -> Array:
    """Matrices W with WᵀW = C⁻¹ for blocks (..., b, b); not finite if C is singular."""
    size = np.sqrt(np.einsum("...aa->...a", c))[..., None, :]
    if c.shape[-1] == 1:
        return 1 / size
    values, vectors = np.linalg.eigh(np.nan_to_num(c / size / size.mT))
    roots = np.sqrt(np.where(values > 1e-15, values, 0))
    return vectors.mT / roots[..., None] / size
