"""The normal model whose covariance depends on θ. Its sufficient statistics are the mean and the scatter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from femprior.arrays import Array
from femprior.fields import Field
from femprior.models.base import Fault, Setting, all_finite, gram
from femprior.models.explicit import HIDDEN
from femprior.models.gaussian import Normal, whitener
from femprior.models.outcomes import (
    REACH,
    Draws,
    Outcomes,
    Plan,
    as_data,
    exponential_family,
    no_summary,
    step,
    summary,
)
from femprior.models.panels import covering
from femprior.models.polynomial import Polynomial


class VaryingNoise(Normal):
    """`read` gives the mean, and then the entries of the covariance's blocks."""

    def __init__(self, setting: Setting, mean: Field, spread: Field, kind: str) -> None:
        super().__init__(setting, mean, spread, kind)
        self.blocks = (1, self.d) if self.full else (self.d, 1)
        self.size = self.d * (1 + self.blocks[1])
        self.overlap_rounding = 1e-15 * self.size
        with np.errstate(all="ignore"):
            self.require_noise(setting.samples)

    def read(self, theta: Array) -> Array:
        return np.vstack([self.mean(theta), self.covariance(theta).reshape(theta.shape[1], -1).T])

    def unpack(self, values: Array) -> tuple[Array, Array]:
        """The means (..., m, B, b, 1) and covariances (..., m, B, b, b) in values (..., size, m)."""
        values = values.swapaxes(-1, -2)
        shape = (*values.shape[:-1], *self.blocks, -1)
        return values[..., : self.d].reshape(shape), values[..., self.d :].reshape(shape)

    def faults(self, values: Array) -> Iterator[Fault]:
        return self.covariance_faults(self.unpack(values)[1])

    def defined(self, theta: Array) -> Array:
        """Without noise there is no density, though the information may be infinite on Θ's boundary."""
        defined = super().defined(theta)
        if defined.any():
            defined[defined] = all_finite(whitener(self.covariance(theta[:, defined])).T)
        return defined

    def formula(self, theta: Array, values: Array, slopes: Array) -> Array:
        """F_ij = ∂_iμᵀ C⁻¹ ∂_jμ + ½ tr(C⁻¹ ∂_iC C⁻¹ ∂_jC)."""
        w = whitener(self.unpack(values)[1])
        shift, stretch = self.unpack(slopes)
        shift, stretch = times(w, shift), times(times(w, stretch), w.mT)
        return gram(np.moveaxis(shift, 1, -1)) + gram(np.moveaxis(stretch, 1, -1)) / 2

    def least_information(self, polynomial: Polynomial) -> Array:
        """With the misfit in units of the least noise."""
        precision = (whitener(self.unpack(polynomial.values)[1]) ** 2).sum(axis=(1, 2, 3))
        shift, stretch = np.split(polynomial.allowed, [self.d])
        return np.asarray(precision * (shift**2).sum() + (precision * stretch.sum()) ** 2) / HIDDEN**2

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """½ (Σ w log|P_t| − log|P| − Σ w δ_tᵀP_tδ_t + bᵀP⁻¹b), with P = Σ w P_t and b = Σ w P_t δ_t.

        P_t = C_t⁻¹ and δ_t = μ_t − μ_0 are in units of C_0. The integral diverges unless P is positive.
        """
        means, c = self.unpack(np.array([self.finite(theta) for theta in thetas]))
        unit = whitener(c[0])
        w = whitener(times(times(unit, c), unit.mT))
        precisions, white = times(w.mT, w), times(w, times(unit, means - means[0]))
        own = np.log(eigenvalues(precisions)).sum(axis=(2, 3)) - (white**2).sum(axis=(2, 3, 4))
        p, b = np.tensordot(powers, precisions, 1), np.tensordot(powers, times(w.mT, white), 1)
        spectrum = eigenvalues(p)
        diverges = (spectrum.real <= 1e-12).any(axis=(2, 3))
        p[diverges], spectrum[diverges] = np.eye(p.shape[-1]), 1
        pull = (b * (np.linalg.solve(p, b) if self.full else b / p)).sum(axis=(2, 3, 4))
        return np.where(diverges, np.inf, (powers @ own - np.log(spectrum).sum(axis=(2, 3)) + pull) / 2)

    def summed(self, mean: Array, scatter: Array, n: float) -> Outcomes:
        """The outcomes with sample means (r, B, b, 1) and scatter matrices (r, B, b, b)."""
        centre = np.median(mean, axis=0)
        y = mean - centre
        moments = [part.reshape(len(y), -1) for part in (n * y, -(scatter + n * y * y.mT) / 2)]

        def natural(theta: Array) -> tuple[Array, Array]:
            mu, c = self.unpack(self.finite(theta))
            w = whitener(c)
            white, precision = times(w, mu - centre), times(w.mT, w)
            eta = np.hstack([part.reshape(len(w), -1) for part in (times(w.mT, white), precision)])
            log_det = np.linalg.slogdet(c)[1] if self.full else np.log(c[..., 0, 0])
            return eta.T, n / 2 * ((white**2).sum(axis=(1, 2, 3)) + log_det.sum(axis=1))

        data = summary(self.as_given(mean.reshape(len(y), -1).T)) if n == 1 else no_summary
        return Outcomes(np.zeros(len(y)), exponential_family(np.hstack(moments), natural), data)

    def outcomes(self, plan: Plan) -> Outcomes | None:
        """For one real number: a lattice in the logarithm of the scatter, and panels in the mean for each."""
        if self.d > 1:
            return None
        cover, n, level, most, _ = plan
        mu, variance = self.finite(cover)
        means, scatters, log_weights = [], [], []
        for scatter, log_weight, likely in scatter_rule(variance, n, level):
            sd = np.sqrt(variance[likely] / n)
            y, weights = covering(
                mu[likely] - REACH * sd, mu[likely] + REACH * sd, 6 * step(level) * sd
            ).gauss(12)
            means.append(y)
            scatters.append(np.full(len(y), scatter))
            log_weights.append(np.log(weights * np.sqrt(n / (2 * np.pi))) + log_weight)
            if (most := most - len(y)) < 0:
                return None
        mean, spread = (np.concatenate(part).reshape(-1, 1, 1, 1) for part in (means, scatters))
        found = self.summed(mean, spread, n)
        return found._replace(log_weights=np.concatenate(log_weights))

    def simulate(self, plan: Plan, chosen: Array, draws: Draws) -> Outcomes:
        """The scatter has Wishart's distribution, drawn by Bartlett's decomposition."""
        n, (mu, c) = plan.n, self.unpack(self.finite(plan.cover))
        mu, root, b = mu[chosen], np.linalg.cholesky(c)[chosen], self.blocks[1]
        noise = special.ndtri(draws.uniform(self.d)).T.reshape(mu.shape)
        freedom = np.maximum(n - 1 - np.arange(b), 0)
        chi = np.sqrt(2 * draws.generator.standard_gamma(freedom / 2, root.shape[:-1]))
        bartlett = np.tril(draws.generator.standard_normal(root.shape), -1) + chi[..., None] * np.eye(b)
        factor = times(root, bartlett * (freedom > 0))
        return self.summed(mu + times(root, noise) / np.sqrt(n), times(factor, factor.mT), n)

    def observed(self, data: Any, n: float) -> Outcomes:
        given = as_data(data, n, self.entries, kind=complex if self.complex else float)
        y = self.as_real(given.T).T.reshape(len(given), *self.blocks, 1)
        mean = y.mean(axis=0, keepdims=True)
        found = self.summed(mean, ((y - mean) * (y - mean).mT).sum(axis=0, keepdims=True), n)
        return found._replace(data=summary(given.reshape(-1, 1)))


def scatter_rule(variances: Array, n: float, level: int) -> Iterator[tuple[float, float, Array]]:
    """Values S of σ²χ²(n − 1), log(dS · S^(a−1) / (2^a Γ(a))) with a = (n − 1)/2, and where S is likely."""
    if n == 1:
        yield 0.0, 0.0, np.ones(len(variances), bool)
        return
    a, tail = (n - 1) / 2, special.ndtr(-REACH)
    low, high = (np.log(2 * variances * f(a, tail)) for f in (special.gammaincinv, special.gammainccinv))
    spacing = step(level) / np.sqrt(a + 2)
    for u in np.arange(low.min(), high.max(), spacing):
        if (likely := (low <= u) & (u <= high)).any():
            yield np.exp(u), np.log(spacing) + a * (u - np.log(2)) - special.gammaln(a), likely


def times(a: Array, b: Array) -> Array:
    """a @ b, which is far quicker as a plain product for blocks of size 1."""
    return a * b if a.shape[-1] == 1 else a @ b


def eigenvalues(a: Array) -> Array:
    if a.shape[-1] == 1:
        return a[..., 0].copy()
    return np.linalg.eigvals(a) if np.iscomplexobj(a) else np.linalg.eigvalsh(a)
