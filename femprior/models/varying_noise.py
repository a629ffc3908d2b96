"""The normal model whose covariance depends on θ.

Its sufficient statistics are the sample mean and the scatter matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from femprior.arrays import EPSILON, Array, all_finite, in_batches
from femprior.fields import Field
from femprior.fields.parameters import Parameters
from femprior.models.base import inner_products
from femprior.models.count_sums import log_peak
from femprior.models.digits import SUM_ROUNDING, TEST_ROUNDING, require_digits
from femprior.models.explicit import FieldChange
from femprior.models.families import (
    NORMAL_LIMIT,
    Family,
    normal_testing_affinity,
    poisson_deviance,
)
from femprior.models.gaussian import Normal, whitener
from femprior.models.gram import Gram, gram_log
from femprior.models.outcomes import (
    REACH,
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    no_summary,
    plain,
    step,
)
from femprior.models.panels import covering
from femprior.models.regularity import Violation
from femprior.models.user_data import as_data, as_draws


class VaryingNoise(Normal):
    """`read` gives the mean, and then the entries of the covariance's blocks."""

    def __init__(self, parameters: Parameters, mean: Field, spread: Field) -> None:
        super().__init__(parameters, mean, spread)
        self.blocks = (1, self.d) if self.full else (self.d, 1)
        self.size = self.d * (1 + self.blocks[1])
        self.overlap_rounding = 1e-15 * self.size
        self.require_noise(parameters.samples)

    def read(self, theta: Array) -> Array:
        return np.vstack(
            [self.mean(theta), self.covariance(theta).reshape(theta.shape[1], -1).T]
        )

    def unpack(self, values: Array) -> tuple[Array, Array]:
        """Values (..., size, m) as means (..., m, B, b, 1) and covariance blocks."""
        values = values.swapaxes(-1, -2)
        shape = (*values.shape[:-1], *self.blocks)
        mean = values[..., : self.d].reshape(*shape, 1)
        return mean, values[..., self.d :].reshape(*shape, self.blocks[1])

    def violations(self, values: Array) -> Iterator[Violation]:
        return self.covariance_violations(self.unpack(values)[1])

    def defined(self, theta: Array) -> Array:
        """Without noise there is no density, so the covariance must be regular."""
        defined = super().defined(theta)
        if defined.any():
            defined[defined] = all_finite(
                whitener(self.covariance(theta[:, defined])).T
            )
        return defined

    def formula(self, values: Array, slopes: Array) -> Array:
        """F_ij = ∂_iμᵀ C⁻¹ ∂_jμ + ½ tr(C⁻¹ ∂_iC C⁻¹ ∂_jC)."""
        w = whitener(self.unpack(values)[1])
        shift, stretch = self.unpack(slopes)
        shift = np.moveaxis(times(w, shift), 1, -1)
        stretch = np.moveaxis(congruent(w, stretch), 1, -1)
        return inner_products(shift) + inner_products(stretch) / 2

    def linearised(self, theta: Array, change: FieldChange) -> Array:
        slopes = change(self.noise_field, theta)
        if self.is_sigma:
            slopes = slopes * (2 * np.abs(self.noise_field(theta)))
        stretches = [
            self.as_blocks(slope).reshape(theta.shape[1], -1).T for slope in slopes
        ]
        return np.concatenate([self.mean_changes(theta, change), stretches], axis=1)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """½ (Σ w log|P_t| − log|P| − Σ w δ_tᵀP_tδ_t + bᵀP⁻¹b).

        P_t = C_t⁻¹ and δ_t = μ_t − μ_0 are in units of C_0. P is Σ w P_t, and b is
        Σ w P_t δ_t. The integral diverges unless P is positive definite.
        """
        means, c = self.unpack(np.array([self.finite(theta) for theta in thetas]))
        unit = whitener(c[0])
        w = whitener(congruent(unit, c))
        precisions = times(w.mT, w)
        white = times(w, times(unit, means - means[0]))
        log_determinants = np.log(eigenvalues(precisions)).sum(axis=(2, 3))
        own = log_determinants - (white**2).sum(axis=(2, 3, 4))
        p = np.tensordot(powers, precisions, 1)
        b = np.tensordot(powers, times(w.mT, white), 1)
        spectrum = eigenvalues(p)
        diverges = (spectrum.real <= 1e-12).any(axis=(2, 3))
        p[diverges] = np.eye(p.shape[-1])
        spectrum[diverges] = 1
        solved = np.linalg.solve(p, b) if self.full else b / p
        quadratic = (b * solved).sum(axis=(2, 3, 4))
        logs = (powers @ own - np.log(spectrum).sum(axis=(2, 3)) + quadratic) / 2
        return np.where(diverges, np.inf, logs)

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """log A = n (¼ Σ log(1 − e²) − |Δμ|²/8), in units of the mean covariance.

        The e are the eigenvalues of half the difference of the covariances.
        """
        values = self.finite(theta)
        means, c = self.unpack(values)
        self.require_noise(theta)

        def rows(chosen: Array) -> Array:
            mine = c[chosen]
            others = c[:columns, None]
            w = whitener((mine + others) / 2)
            shift = times(w, means[chosen] - means[:columns, None])
            stretch = eigenvalues(congruent(w, (mine - others) / 2))
            shape = gram_log(stretch**2).sum(axis=(2, 3))
            return shape / 4 - (shift**2).sum(axis=(2, 3, 4)) / 8

        log = n * in_batches(rows, np.arange(len(c)), self.size * columns).T
        work = log.size * (4000 + 200 * self.size if self.full else 15 * self.size)
        return Gram(log, self.moment_rounding(values, n) ** 2 / 4, work + 1e5)

    def testing_affinity(self, first: Array, second: Array, n: float) -> Array | None:
        """At large n, the normal limit. There the overlaps have too few digits."""
        if n < NORMAL_LIMIT:
            return None
        typical = np.median(self.moment_rounding(self.typical, n))
        require_digits(typical, n, TEST_ROUNDING)
        a = self.finite(first)
        b = self.finite(second)
        middle = (a + b) / 2
        distance = np.sqrt(n * self.squared_distance(middle, b - a))
        distance += 2 * self.moment_rounding(middle, n)
        return normal_testing_affinity(np.nan_to_num(distance, nan=np.inf), n / self.d)

    def moment_rounding(self, values: Array, n: float) -> Array:
        """By how many standard errors (m,) rounding may move what `read` gave."""
        mu, c = self.unpack(values)
        w = np.abs(whitener(c))
        parts = times(w, np.abs(mu)), congruent(w, np.abs(c))
        squares = sum((part**2).sum(axis=(1, 2, 3)) for part in parts)
        return 4 * EPSILON * np.sqrt(n * squares)  # a deviance takes several operations

    def summed(
        self, mean: Array, scatter: Array, n: float, full_rank: bool
    ) -> Outcomes:
        """The outcomes with sample means (r, B, b, 1) and scatters (r, B, b, b)."""
        family = NormalFamily(self, n, full_rank)
        table = family.likelihood(flattened(mean, scatter / n), self.finite).table
        given = plain(self.as_given(mean.reshape(len(mean), -1).T))
        data = (lambda rows: given[..., rows]) if n == 1 else no_summary
        return Outcomes(np.zeros(len(mean)), table, data)

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        """For d = 1: a lattice in the log of the scatter, and panels in the mean."""
        if self.d > 1 or request.every:
            return None
        cover, n, level, most, *_ = request
        mu, variance = values = self.finite(cover)
        rounding = self.moment_rounding(values, n).max()
        width = np.ptp(np.log(variance)) * np.sqrt(n / 2)  # in standard errors
        if not rounding <= SUM_ROUNDING or width > most:
            return None
        means = []
        scatters = []
        log_weights = []
        for scatter, log_weight, likely in scatter_rule(variance, n, level):
            sd = np.sqrt(variance[likely] / n)
            if np.ptp(mu[likely]) > most * sd.max():
                return None
            reach = REACH * sd
            widths = 6 * step(level) * sd
            panels = covering(mu[likely] - reach, mu[likely] + reach, widths)
            y, weights = panels.gauss(12)
            means.append(y)
            scatters.append(np.full(len(y), scatter))
            log_weights.append(np.log(weights * np.sqrt(n / (2 * np.pi))) + log_weight)
            most -= len(y)
            if most < 0:
                return None
        mean, spread = (
            np.concatenate(part).reshape(-1, 1, 1, 1) for part in (means, scatters)
        )
        found = self.summed(mean, spread, n, full_rank=n > 1)
        weights = np.concatenate(log_weights)
        return found._replace(log_weights=weights, rounding=rounding)

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        """The scatter is Wishart-distributed, and drawn by Bartlett's decomposition."""
        n = request.n
        values = self.finite(request.cover)
        require_digits(self.moment_rounding(values, n), n)
        mu, c = self.unpack(values)
        mu = mu[chosen]
        root = np.linalg.cholesky(c)[chosen]
        b = self.blocks[1]
        noise = draws.normal(self.d).T.reshape(mu.shape)
        freedom = np.maximum(n - 1 - np.arange(b), 0)
        if n < NORMAL_LIMIT:
            chi = np.sqrt(draws.generator.gamma(freedom / 2, 2, root.shape[:-1]))
        else:  # by Wilson and Hilferty's cube root, as the gamma sampler loses digits
            spread = np.sqrt(2 / (9 * freedom))
            cube_root = draws.generator.normal(1 - spread**2, spread, root.shape[:-1])
            chi = np.sqrt(freedom * cube_root**3)
        below = np.tril(draws.generator.standard_normal(root.shape), -1)
        bartlett = below + chi[..., None] * np.eye(b)
        factor = times(root, bartlett * (freedom > 0))
        mean = mu + times(root, noise) / np.sqrt(n)
        return self.summed(mean, times(factor, factor.mT), n, full_rank=n > 2 * b)

    def draw(self, theta: Array, n: float, draws: Draws) -> Array:
        """All n observations, as (n, entries, draws) or (n, draws)."""
        self.require_noise(theta)
        root = np.linalg.cholesky(self.covariance(theta))
        noise = draws.normal(int(n) * self.d).reshape(int(n), *self.blocks, -1)
        y = self.mean(theta) + (root @ noise).reshape(int(n), self.d, -1)
        y = self.as_given(y.swapaxes(0, 1))
        return y[0] if self.entries == 1 else y.swapaxes(0, 1)

    def likelihood(self, data: Any, n: float) -> Likelihood:
        given = as_draws(data, (int(n), self.entries), self.data_type)
        y = self.as_real(given.swapaxes(0, 1)).reshape(*self.blocks, int(n), -1)
        y = np.moveaxis(y, -1, 0)
        mean = y.mean(axis=-1, keepdims=True)
        statistics = flattened(mean, (y - mean) @ (y - mean).mT / n)
        family = NormalFamily(self, n, full_rank=False)
        return family.likelihood(statistics, self.finite)

    def as_draw(self, data: Any, n: float) -> Array:
        return as_data(data, n, self.entries, kind=self.data_type).T


@dataclass(frozen=True)
class NormalFamily(Family):
    """The sample mean and covariance of n observations, laid out as `read` has them.

    Unless the sample covariance has `full_rank`, the likelihood has no largest value.
    """

    model: VaryingNoise
    n: float
    full_rank: bool

    def deviance(self, statistics: Array, means: Array) -> Array:
        y, sample = self.model.unpack(statistics.T)
        mu, c = self.model.unpack(means.T)
        w = whitener(c)
        ratios = eigenvalues(congruent(w, sample))
        if self.full_rank:
            spread = poisson_deviance(1.0, np.maximum(ratios, 1e-300)).sum(axis=(1, 2))
        else:
            spread = ratios.sum(axis=(1, 2)) + np.linalg.slogdet(c)[1].sum(axis=1)
        return self.n / 2 * ((times(w, y - mu) ** 2).sum(axis=(1, 2, 3)) + spread)

    def natural(self, means: Array, centre: Array) -> Array:
        mu, c = self.model.unpack(means.T)
        mu_0, c_0 = self.model.unpack(centre.T)
        precision, precision_0 = (times(w.mT, w) for w in (whitener(c), whitener(c_0)))
        change = times(times(precision, c - c_0), precision_0)
        return self.n * flattened(times(precision, mu - mu_0), change / 2)

    def centred(self, statistics: Array, centre: Array) -> Array:
        y, excess = self.model.unpack((statistics - centre).T)
        return flattened(y, excess + y * y.mT)


def flattened(mean: Array, covariance: Array) -> Array:
    """Rows (r, size) from means (r, B, b, 1) and covariances (r, B, b, b)."""
    return np.hstack([part.reshape(len(part), -1) for part in (mean, covariance)])


def scatter_rule(
    variances: Array, n: float, level: int
) -> Iterator[tuple[float, float, Array]]:
    """Values S of σ²χ²(n − 1), the logarithms of their weights, and where S is likely.

    A weight includes all factors of the joint density that the deviance leaves out,
    apart from √(n/2π).
    """
    if n == 1:
        yield 0.0, 0.0, np.ones(len(variances), bool)
        return
    a = (n - 1) / 2
    tail = special.ndtr(-REACH)
    if n < NORMAL_LIMIT:
        quantiles = special.gammaincinv(a, tail), special.gammainccinv(a, tail)
        ends = np.array(quantiles) / a
    else:
        ends = 1 + np.array([-REACH, REACH]) / np.sqrt(a)
    least = variances.min()
    low, high = np.log(ends[:, None] * (variances / least))
    spacing = step(level) / np.sqrt(a + 2)
    constant = np.log(spacing * a) + log_peak(a) + a * np.log1p(0.5 / a) - 0.5
    for u in np.arange(low.min(), high.max(), spacing):
        if (likely := (low <= u) & (u <= high)).any():
            scatter = 2 * a * least * np.exp(u)
            yield scatter, constant - np.log(scatter / n) / 2, likely


def times(a: Array, b: Array) -> Array:
    """a @ b, which is far quicker as a plain product for blocks of size 1."""
    return a * b if a.shape[-1] == 1 else a @ b


def congruent(w: Array, c: Array) -> Array:
    """W C Wᵀ."""
    return times(times(w, c), w.mT)


def eigenvalues(a: Array) -> Array:
    if a.shape[-1] == 1:
        return a[..., 0].copy()
    return np.linalg.eigvals(a) if np.iscomplexobj(a) else np.linalg.eigvalsh(a)
