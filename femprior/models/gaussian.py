"""Normal models. A complex one is the real one of twice the size, √2·(Re y, Im y)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from femprior.arrays import EPSILON, INPUT_ROUNDING, Array, all_finite
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.derivative import exact_gradient
from femprior.fields.parameters import Parameters
from femprior.models.base import Violation, inner_products
from femprior.models.explicit import Explicit
from femprior.models.families import (
    SUM_ROUNDING,
    TEST_ROUNDING,
    Family,
    require_digits,
)
from femprior.models.gram import Gram, displaced_gram
from femprior.models.outcomes import (
    REACH,
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    as_data,
    as_draws,
    plain,
    step,
)

# Directions in which the mean moves by less than this many standard deviations tell
# nothing.
NO_SIGNAL = 1e-7


class Normal(Explicit):
    """What all normal models share.

    The covariance is kept in B blocks of size b: d blocks of size 1, or one of size d.
    """

    def __init__(
        self, parameters: Parameters, mean: Field, spread: Field, kind: str
    ) -> None:
        super().__init__(parameters)
        self.mean_field = mean
        self.spread = spread
        self.kind = kind
        self.fields = (mean, spread)
        self.full = kind == "covariance" and len(spread.shape) == 2
        self.complex = any(
            np.iscomplexobj(field(parameters.samples))
            for field in (mean, spread)[: 1 + self.full]
        )
        counts = (
            int(np.prod(mean.shape)),
            spread.shape[0] if self.full else int(np.prod(spread.shape)),
        )
        self.entries = max(counts)
        if set(counts) - {1, self.entries} or (
            self.full and spread.shape != (self.entries,) * 2
        ):
            raise InputError(
                f"mean has shape {mean.shape} and {kind} has shape {spread.shape}. For "
                "d observations give d means, and one sigma, d of them, or a d × d "
                "covariance."
            )
        self.d = self.size = self.entries * (1 + self.complex)

    def as_real(self, y: Array) -> Array:
        return np.sqrt(2) * np.concatenate([y.real, y.imag]) if self.complex else y

    def as_given(self, y: Array) -> Array:
        if not self.complex:
            return y
        return (y[: self.entries] + 1j * y[self.entries :]) / np.sqrt(2)

    def mean(self, theta: Array) -> Array:
        return self.as_mean(self.mean_field(theta))

    def as_mean(self, given: Array) -> Array:
        """The real mean (d, m) for values of the user's field, or for their slopes."""
        m = given.shape[-1]
        return self.as_real(np.broadcast_to(given.reshape(-1, m), (self.entries, m)))

    def mean_slopes(self, theta: Array) -> Array:
        return np.array(
            [self.as_mean(slope) for slope in exact_gradient(self.mean_field, theta)]
        )

    def covariance(self, theta: Array) -> Array:
        """The blocks (m, B, b, b). A negative sigma gives a negative variance."""
        given = self.spread(theta)
        return self.as_blocks(given * np.abs(given) if self.kind == "sigma" else given)

    def as_blocks(self, variances: Array) -> Array:
        """The blocks for variances, or a matrix, in the shape of the user's field."""
        if self.full:
            c = np.moveaxis(variances, -1, 0)
            if self.complex:
                c = np.block([[c.real, -c.imag], [c.imag, c.real]])
            return c[:, None]
        m = variances.shape[-1]
        variances = np.broadcast_to(variances.real.reshape(-1, m), (self.entries, m))
        return np.tile(variances.T, 1 + self.complex)[..., None, None]

    def covariance_violations(self, c: Array) -> Iterator[Violation]:
        size = np.sqrt(np.abs(np.einsum("mkaa->mka", c)))
        unit = np.nan_to_num(
            c / size[..., None] / size[..., None, :], posinf=2, neginf=-2
        )
        skew = np.abs(unit - unit.swapaxes(2, 3)).max(axis=(1, 2, 3))
        message = (
            "covariance is not symmetric (Hermitian) at {place}, by {value}. Check its "
            "off-diagonal terms."
        )
        yield Violation(skew > INPUT_ROUNDING, skew, message)
        if self.full:
            least = np.linalg.eigvalsh(unit)[:, 0, 0]
            message = (
                "covariance is not positive definite at {place} (scaled eigenvalue "
                "{value}). Check it."
            )
            yield Violation(least < -INPUT_ROUNDING, least, message)
        else:
            least = c.min(axis=(1, 2, 3))
            shown = -np.sqrt(np.abs(least)) if self.kind == "sigma" else least
            message = " is negative at {place} ({value}). It must be positive."
            yield Violation(least < 0, shown, self.kind + message)

    def normal_draws(self, theta: Array, count: int, draws: Draws, n: float) -> Array:
        """Means (count, entries, draws) of n observations each, at one point (p, 1)."""
        c = self.covariance(theta)
        root = (c @ whitener(c).mT)[0]
        noise = special.ndtri(draws.uniform(count * self.d))
        noise = root @ noise.reshape(count, *root.shape[:2], -1) / np.sqrt(n)
        y = self.mean(theta) + noise.reshape(count, self.d, -1)
        return self.as_given(y.swapaxes(0, 1)).swapaxes(0, 1)

    def require_noise(self, theta: Array) -> None:
        c = self.covariance(theta)
        for violation in self.covariance_violations(c):
            self.refuse(violation, theta)
        message = (
            f"{self.kind} is singular or not finite at {{place}}. Every observation "
            "needs some noise."
        )
        self.refuse(Violation(~all_finite(whitener(c).T), theta[0], message), theta)


class UnitNormal(Family):
    """Normal statistics with unit covariance."""

    def deviance(self, statistics: Array, means: Array) -> Array:
        return ((statistics - means) ** 2).sum(axis=1) / 2

    def natural(self, means: Array, centre: Array) -> Array:
        return means - centre


class FixedNoise(Normal):
    """A constant covariance. `read` gives the mean in units of the noise."""

    divisible = True

    def __init__(
        self, parameters: Parameters, mean: Field, spread: Field, kind: str
    ) -> None:
        super().__init__(parameters, mean, spread, kind)
        with np.errstate(all="ignore"):
            self.require_noise(parameters.samples[:, :1])
        self.whitener = whitener(self.covariance(parameters.samples[:, :1]))[0]

    def whiten(self, y: Array) -> Array:
        return self.whitener[0] @ y if self.full else self.whitener[:, 0] * y

    def read(self, theta: Array) -> Array:
        return self.whiten(self.mean(theta))

    def primitive(self, theta: Array, check: bool = False) -> Array:
        """The mean, whitened unless the covariance is full.

        Whitening would then drown a small entry in the rounding of a large one.
        """
        return self.mean(theta) if self.full else self.read(theta)

    def exact_slopes(self, theta: Array) -> Array:
        slopes = self.mean_slopes(theta)
        return slopes if self.full else self.whiten(slopes)

    def formula(self, theta: Array, values: Array, slopes: Array) -> Array:
        """F = ∇μᵀ C⁻¹ ∇μ."""
        return inner_products(self.whiten(slopes) if self.full else slopes)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """½ |Σ w_t δ_t|² − ½ Σ w_t |δ_t|², with δ_t = μ_t − μ_0."""
        means = np.array([self.finite(theta) for theta in thetas])
        products = inner_products(means[1:] - means[0])
        w = powers[:, 1:]
        pairs = w[:, :, None] * w[:, None] - w[:, :, None] * np.eye(w.shape[1])
        return np.tensordot(pairs, products) / 2

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = exp(−n |Δμ|²/8), with the mean in units of the noise."""
        given = self._if_finite(self.mean(theta), theta)
        means = self.whiten(given)
        sizes = np.abs(self.whitener[0]) @ np.abs(given) if self.full else means
        return displaced_gram(
            np.sqrt(n) / 2 * means, np.sqrt(n) * EPSILON * sizes, columns
        )

    def confusion(self, first: Array, second: Array, n: float) -> Array:
        """2Q(√n·|μ₁ − μ₂|/2)."""
        require_digits(np.median(self.mean_rounding(self.typical, n)), n, TEST_ROUNDING)
        a = self.finite(first)
        b = self.finite(second)
        distance = np.sqrt(n) * np.linalg.norm(a - b, axis=0)
        rounding = self.mean_rounding(a, n) + self.mean_rounding(b, n)
        return special.erfc((distance + rounding) / np.sqrt(8))

    def mean_rounding(self, means: Array, n: float) -> Array:
        """By how many standard errors (m,) rounding may move whitened means."""
        return EPSILON * np.sqrt(n) * np.linalg.norm(means, axis=0)

    def signal(self, request: SumRequest) -> tuple[Array, Array, Array]:
        """The subspace in which the means of the request's points differ.

        It returns a centre, a basis (r, d), and the z of `projected` for each point.
        """
        means = self.finite(request.cover)
        centre = means.mean(axis=1, keepdims=True)
        if request.whole:
            basis = np.eye(self.d)
        else:
            triangle = np.linalg.qr((means - centre).T, mode="r")
            basis = np.linalg.svd(triangle, full_matrices=False).Vh
            reach = np.abs(basis @ (means - centre)).max(axis=1)
            rounding = self.mean_rounding(means, request.n).max()
            moves = np.sqrt(request.n) * reach > max(NO_SIGNAL, 4 * rounding)
            basis = basis[moves if moves.any() else [0]]
        return centre, basis, np.sqrt(request.n) * basis @ (means - centre)

    def projected(self, z: Array, centre: Array, basis: Array, n: float) -> Outcomes:
        """The outcomes z = √n·basis·(ȳ − centre), normal with unit covariance."""

        def means(theta: Array) -> Array:
            return np.sqrt(n) * basis @ (self.finite(theta) - centre)

        def data(rows: Array) -> Array:
            y = centre + basis.T @ z[:, rows] / np.sqrt(n)
            y = (
                np.linalg.solve(self.whitener[0], y)
                if self.full
                else y / self.whitener[:, 0]
            )
            return plain(self.as_given(y))

        log_weights = np.full(z.shape[1], -len(z) * np.log(2 * np.pi) / 2)
        return Outcomes(log_weights, UnitNormal().likelihood(z.T, means), data)

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        rounding = self.mean_rounding(self.finite(request.cover), request.n).max()
        if rounding > SUM_ROUNDING or request.every:
            return None
        centre, basis, means = self.signal(request)
        z = lattice_near(means, step(request.level), request.most)
        if z is None:
            return None
        found = self.projected(z, centre, basis, request.n)
        log_weights = found.log_weights + len(z) * np.log(step(request.level))
        return found._replace(log_weights=log_weights, rounding=rounding)

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        require_digits(
            self.mean_rounding(self.finite(request.cover), request.n), request.n
        )
        centre, basis, means = self.signal(request)
        z = means[:, chosen] + special.ndtri(draws.uniform(len(basis)))
        return self.projected(z, centre, basis, request.n)

    def observed(self, data: Any, n: float) -> Outcomes:
        y = as_data(
            data, n, self.entries, "their mean", complex if self.complex else float
        )
        centre = self.whiten(self.as_real(y.mean(axis=0)[:, None]))
        require_digits(self.mean_rounding(centre, n), n)
        return self.projected(np.zeros((self.d, 1)), centre, np.eye(self.d), n)

    def draw(self, theta: Array, n: float, draws: Draws) -> Array:
        require_digits(self.mean_rounding(self.finite(theta), n), n)
        return plain(self.normal_draws(theta, 1, draws, n)[0])

    def likelihood(self, data: Any, n: float) -> Likelihood:
        y = as_draws(data, (self.entries,), complex if self.complex else float)
        z = np.sqrt(n) * self.whiten(self.as_real(y))
        return UnitNormal().of_data(z.T, lambda theta: np.sqrt(n) * self.finite(theta))


def lattice_near(points: Array, spacing: float, most: int) -> Array | None:
    """The points (r, count) of a cubic lattice within REACH of any of these.

    None if there are more than `most`.
    """
    from scipy.spatial import KDTree

    r = len(points)
    reach = int(REACH / spacing) + 1
    if (1.5 * reach) ** r > most:
        return None
    cells = np.round(points / spacing).astype(int)
    low = cells.min(axis=1, keepdims=True) - reach
    shape = cells.max(axis=1) + reach + 1 - low[:, 0]
    if np.prod(shape, dtype=float) > 2.0**62:
        return None
    codes = np.unique(np.ravel_multi_index(tuple(cells - low), shape))
    for axis in range(r):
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


def whitener(c: Array) -> Array:
    """Matrices W with WᵀW = C⁻¹ for blocks (..., b, b); not finite if C is singular."""
    with np.errstate(all="ignore"):
        size = np.sqrt(np.einsum("...aa->...a", c))[..., None, :]
        if c.shape[-1] == 1:
            return 1 / size
        values, vectors = np.linalg.eigh(np.nan_to_num(c / size / size.mT))
        roots = np.sqrt(np.where(values > 1e-15, values, 0))
        return vectors.mT / roots[..., None] / size
