"""Models whose data are counts: Poisson, Bernoulli and categorical."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import special

from femprior.arrays import EPSILON, INPUT_ROUNDING, TINY, Array
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.parameters import Parameters
from femprior.models import count_draws, count_sums
from femprior.models.digits import SUM_ROUNDING, TEST_ROUNDING, require_digits
from femprior.models.explicit import FieldChange
from femprior.models.families import NORMAL_LIMIT, log_ratio, normal_testing_affinity
from femprior.models.gram import (
    Gram,
    displaced_gram,
    joint_gram,
    log_complement,
    power_gram,
)
from femprior.models.outcomes import Draws, Likelihood, Outcomes, SumRequest, plain
from femprior.models.quotients import Quotients
from femprior.models.regularity import CHECK_FORMULA, Violation
from femprior.models.user_data import as_counts, as_data, as_draws
from femprior.resolution.domains import along_edges
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

# In overlaps a smaller weight counts as 0, so that ratios stay finite.
LEAST_WEIGHT = 1e-280
# A fit through noise gives a weight only where that is so many times the noise.
SIGNAL_TO_NOISE = 30


def deficits(p: Array, powers: Array) -> Array:
    """Σ_t w_t p_t − Π_t p_t^w_t (rows, ...) for p (T, ...) and powers w (rows, T).

    The product counts as 0 where p_0 = 0. It is written in log(p_t/p_0), so that it
    keeps its digits when the p_t are close.
    """
    shape = p.shape[1:]
    p = np.maximum(p, 0).reshape(len(p), -1)
    possible = np.flatnonzero(p[0] > LEAST_WEIGHT)
    first = p[0, possible]
    logs = np.maximum(log_ratio(p[1:, possible], first), -1e6)
    with np.errstate(all="ignore"):
        deficit = powers[:, 1:] @ (p[1:] - p[0])
        deficit[:, possible] -= first * np.expm1(powers[:, 1:] @ logs)
    return deficit.reshape(len(powers), *shape)


class Counts(Quotients):
    """Counts whose expected values w (K, m), from `read`, give F = Σ ∇w∇wᵀ/w."""

    def __init__(
        self, parameters: Parameters, weights: Callable[[Array], Array]
    ) -> None:
        super().__init__(parameters)
        self.weights = weights
        self.fields = (weights,) if isinstance(weights, Field) else ()
        self.size = len(self.read(parameters.samples[:, :1]))

    def read(self, theta: Array) -> Array:
        return self.weights(theta).real.reshape(-1, theta.shape[1])

    def linearised(self, theta: Array, change: FieldChange) -> Array:
        slopes = change(self.fields[0], theta).real
        return slopes.reshape(len(theta), -1, theta.shape[1])

    def terms(self, values: Array, slopes: Array) -> tuple[Array, Array]:
        return slopes, values

    @cached_property
    def amplitudes(self) -> list[Resolution]:
        def roots(theta: Array, cells: Array | None) -> Array:
            return np.sqrt(self.read(theta).clip(0))

        return [along_edges(Subject(roots, cost=self.size), self.domain)]

    def smoothed(self, values: Array, fitted: Array) -> Array:
        """Near a zero a fit may fall below it, so the model's own weight is kept."""
        return np.where(fitted > SIGNAL_TO_NOISE * self.noise, fitted, values)

    def squared_distance(self, values: Array, change: Array) -> Array:
        """4 Σ (Δ√w)², as in Hellinger's distance, which stays finite at a zero."""
        w = values.clip(0)
        root_change = change / (np.sqrt(w + np.abs(change)) + np.sqrt(w) + TINY)
        return np.nansum((2 * root_change) ** 2, axis=0)

    def means(self, theta: Array, n: float = 1) -> Array:
        """The expected counts (K, m) of n observations."""
        return n * self.finite(theta).clip(0)

    def count_rounding(self, means: Array) -> Array:
        """By how many standard errors (m,) rounding may move mean counts (K, m)."""
        shares = self.magnitudes(means) / np.sqrt(means + 1)
        return EPSILON * np.linalg.norm(shares, axis=0)

    def require_testable(self, n: float) -> None:
        """Refuse an n at which rounding hides a standard error in most of Θ."""
        rounding = self.count_rounding(n * self.typical.clip(0))
        require_digits(np.median(rounding), n, TEST_ROUNDING)

    @abstractmethod
    def likely_counts(self, means: Array, request: SumRequest) -> Outcomes | None:
        """`outcomes` for means (K, m), with the counts (K, r) as their data."""

    @abstractmethod
    def drawn_counts(self, means: Array, n: float, draws: Draws) -> Array:
        """Random counts (K, r) with these means."""

    def summary(self, counts: Array) -> Array:
        """Counts (K, r) as users get them."""
        return plain(counts)

    def counts(self, data: Any, n: float) -> Array:
        """The counts (K, r) that have this summary."""
        return as_counts(as_draws(data, (self.size,)), np.inf)

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        means = self.means(request.cover, request.n)
        rounding = self.count_rounding(means).max()
        found = self.likely_counts(means, request) if rounding <= SUM_ROUNDING else None
        if found is None:
            return None

        def data(rows: Array) -> Array:
            summary = self.summary(found.data(rows))
            return summary if request.every else self.for_test(summary, request.n)

        return found._replace(data=data, rounding=rounding)

    def draw(self, theta: Array, n: float, draws: Draws) -> Array:
        means = self.means(theta, n)
        require_digits(self.count_rounding(means), n, TEST_ROUNDING)
        means = np.broadcast_to(means, (self.size, draws.count))
        return self.summary(self.drawn_counts(means, n, draws))

    def likelihood(self, data: Any, n: float) -> Likelihood:
        counts = self.counts(data, n)
        return count_sums.CountFamily().likelihood(counts.T, partial(self.means, n=n))

    def require_summable(self, data: Array, n: float) -> None:
        require_digits(self.count_rounding(self.counts(data, n)), n)


class Poisson(Counts):
    """Independent counts. `read` gives their rates."""

    divisible = True

    def __init__(self, parameters: Parameters, rates: Field) -> None:
        super().__init__(parameters, rates)
        largest = np.nan_to_num(np.abs(self.read(parameters.samples))).max(axis=0)
        self.scale = float(np.median(largest)) or 1.0

    def violations(self, values: Array) -> Iterator[Violation]:
        least = values.min(axis=0)
        message = "A Poisson rate is negative at {place} ({value}). " + CHECK_FORMULA
        yield Violation(least < -1e-6 * INPUT_ROUNDING * self.scale, least, message)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """Σ_k (Π λ_t^w_t − Σ w_t λ_t)."""
        rates = np.array([self.means(theta) for theta in thetas])
        return -deficits(rates, powers).sum(axis=1)

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = exp(−n Σ (Δ√λ)²/2)."""
        roots = np.sqrt(self.means(theta, n))
        return displaced_gram(roots, 2 * EPSILON * roots, columns)

    @np.errstate(all="ignore")
    def testing_affinity(self, first: Array, second: Array, n: float) -> Array | None:
        """For means a < b, the best test decides for a up to k = (b − a)/log(b/a)."""
        self.require_testable(n)
        if self.size > 1:
            return None
        a, b = np.sort([self.means(first, n)[0], self.means(second, n)[0]], axis=0)
        a = a * (1 - EPSILON)
        b = b * (1 + EPSILON)
        found = normal_testing_affinity(2 * (b - a) / (np.sqrt(a) + np.sqrt(b)), a)
        small = a < NORMAL_LIMIT
        k = np.floor(np.nan_to_num((b - a) / log_ratio(b, a)))[small]
        found[small] = special.pdtrc(k, a[small]) + special.pdtr(k, b[small])
        return found

    def likely_counts(self, means: Array, request: SumRequest) -> Outcomes | None:
        expected = partial(self.means, n=request.n)
        return count_sums.independent(count_sums.poisson, means, expected, request)

    def drawn_counts(self, means: Array, n: float, draws: Draws) -> Array:
        return count_draws.draw_poisson(means, draws)

    def as_draw(self, data: Any, n: float) -> Array:
        return as_counts(as_data(data, n, self.size, "their total"), np.inf).sum(axis=1)


class Categorical(Counts):
    """Independent trials with equally many results. Only `Bernoulli` has several."""

    trials = 1

    def violations(self, values: Array) -> Iterator[Violation]:
        least = values.min(axis=0)
        message = "A probability is negative at {place} ({value}). " + CHECK_FORMULA
        yield Violation(least < -INPUT_ROUNDING, least, message)
        total = values.sum(axis=0)
        message = (
            "The probabilities sum to {value} at {place}, not to 1. List every "
            "outcome, and normalise."
        )
        yield Violation(np.abs(total - 1) > INPUT_ROUNDING, total, message)

    def by_trial(self, values: Array) -> Array:
        """Values (K, m) as (trials, results, m)."""
        return values.reshape(self.trials, -1, values.shape[1])

    def means(self, theta: Array, n: float = 1) -> Array:
        p = self.by_trial(super().means(theta))
        return n * (p / p.sum(axis=1, keepdims=True)).reshape(self.size, -1)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """Σ_trials log Σ_k Π p_t^w_t."""
        p = np.array([self.by_trial(self.means(theta)) for theta in thetas])
        return log_complement(deficits(p, powers).sum(axis=2)).sum(axis=1)

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = Π_trials (Σ √(pq))^n."""
        p = self.means(theta)
        grams = (power_gram(root, n, columns) for root in self.by_trial(np.sqrt(p)))
        found = reduce(joint_gram, grams)
        moved = self.squared_distance(p, EPSILON * self.magnitudes(p)) / 4
        return found._replace(rounding=found.rounding + n * moved)

    @np.errstate(all="ignore")
    def testing_affinity(self, first: Array, second: Array, n: float) -> Array | None:
        """With two results, the best test cuts the count where likelihoods cross."""
        self.require_testable(n)
        if self.trials > 1 or (n > 1 and self.size > 2):
            return None
        p = self.means(first)
        q = self.means(second)
        if n == 1:
            return np.minimum(p, q).sum(axis=0)
        rarer = (p + q).argmin(axis=0)
        a, b = np.sort([np.choose(rarer, p), np.choose(rarer, q)], axis=0)
        rounding = EPSILON * np.choose(rarer, self.magnitudes(np.maximum(p, q)))
        a = np.maximum(a - rounding, 0)
        b = np.minimum(b + rounding, 1)
        sine = (b - a) / (np.sqrt(b * (1 - a)) + np.sqrt(a * (1 - b)))
        found = normal_testing_affinity(
            2 * np.sqrt(n) * np.arcsin(sine.clip(max=1)), n * a
        )
        small = n * a < NORMAL_LIMIT
        share = 1 / (1 + log_ratio(b, a) / np.log1p((b - a) / (1 - b)))
        k = np.clip(np.floor(n * np.nan_to_num(share)), 0, n - 1)[small]
        found[small] = special.betainc(k + 1, n - k, a[small])
        found[small] += special.betaincc(k + 1, n - k, b[small])
        return found

    def likely_counts(self, means: Array, request: SumRequest) -> Outcomes | None:
        if self.size != 2 * self.trials:
            return count_sums.multinomial(self.means, self.size, request)
        seen = self.by_trial(means)
        expected = partial(self.means, n=request.n)
        return count_sums.independent(count_sums.binomial, seen, expected, request)

    def drawn_counts(self, means: Array, n: float, draws: Draws) -> Array:
        p = self.by_trial(means)
        return count_draws.draw_multinomial(n, p, draws).reshape(means.shape)

    def counts(self, data: Any, n: float) -> Array:
        counts = super().counts(data, n)
        if not np.allclose(counts.sum(axis=0), n, rtol=1e-12):
            raise InputError(f"data must be counts that sum to n = {n:g}.")
        return counts

    def for_test(self, data: Array, n: float) -> Array:
        """One observation is the number of its result."""
        return data.reshape(self.size, -1).argmax(axis=0) if n == 1 else data

    def as_draw(self, data: Any, n: float) -> Array:
        """From each observation's result, or from counts, which must sum to n."""
        given = np.ravel(data)
        if given.size == self.size and given.dtype.kind in "iuf" and given.sum() == n:
            return given
        results = as_counts(as_data(data, n, 1), self.size - 1)
        return np.bincount(results.ravel().astype(int), minlength=self.size)


class Bernoulli(Categorical):
    """Trials with two results. `read` gives 1 − p and p for each in turn."""

    def __init__(self, parameters: Parameters, p: Field) -> None:
        super().__init__(parameters, p)
        self.trials = self.size // 2

    def read(self, theta: Array) -> Array:
        return _with_failures(super().read(theta), 1)

    def linearised(self, theta: Array, change: FieldChange) -> Array:
        return _with_failures(super().linearised(theta, change), 0)

    def violations(self, values: Array) -> Iterator[Violation]:
        p = values[values.argmin(axis=0) | 1, np.arange(values.shape[1])]
        message = "p is {value} at {place}, outside [0, 1]. " + CHECK_FORMULA
        yield Violation(np.abs(p - 0.5) > 0.5 + INPUT_ROUNDING, p, message)

    def magnitudes(self, values: Array) -> Array:
        """1 − p has the rounding error of p."""
        return np.maximum(values, values[1::2].repeat(2, axis=0))

    def summary(self, counts: Array) -> Array:
        """The number of successes."""
        return plain(counts[1::2])

    def counts(self, data: Any, n: float) -> Array:
        return _with_failures(as_counts(as_draws(data, (self.trials,)), n), n)

    for_test = Counts.for_test

    def as_draw(self, data: Any, n: float) -> Array:
        given = as_data(data, n, self.trials, "the number of successes")
        return as_counts(given, n if given.shape[1] == 1 else 1).sum(axis=1)


def _with_failures(successes: Array, total: float) -> Array:
    """Successes (..., trials, m), each after the failures that make up the total."""
    pairs = np.stack([total - successes, successes], axis=-2)
    return pairs.reshape(*successes.shape[:-2], -1, successes.shape[-1])
