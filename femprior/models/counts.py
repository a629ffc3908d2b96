"""Models whose data are counts: Poisson, Bernoulli and categorical."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import special

from femprior.arrays import EPSILON, INPUT_ROUNDING, Array
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.derivative import exact_gradient
from femprior.fields.parameters import Parameters
from femprior.models import tallies
from femprior.models.base import Violation, inner_products, model_field
from femprior.models.explicit import Explicit
from femprior.models.families import (
    NORMAL_LIMIT,
    SUM_ROUNDING,
    TEST_ROUNDING,
    normal_confusion,
    require_digits,
)
from femprior.models.gram import Gram, displaced_gram, joint_gram, power_gram
from femprior.models.outcomes import (
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    as_data,
    as_draws,
    plain,
    product,
)
from femprior.models.zeros import EMPTY, NEGLIGIBLE_SHARE, Weights, probing_step
from femprior.resolution.domains import along_edges
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

# In overlaps a smaller weight counts as 0, so that ratios stay finite.
LEAST_WEIGHT = 1e-280
# The differentiator does not resolve a slope below this share of the largest.
LEAST_SLOPE = 2e-9
# A fit through noise gives a weight only where that is so many times the noise.
SIGNAL_TO_NOISE = 30


def deficits(p: Array, powers: Array) -> Array:
    """Σ_t w_t p_t − Π_t p_t^w_t (rows, ...) for p (T, ...) and powers w (rows, T).

    The product counts as 0 where p_0 = 0. It is written in log(p_t/p_0), so that it
    keeps its digits when the p_t are close.
    """
    shape = p.shape[1:]
    p = np.maximum(p, 0).reshape(len(p), -1)
    with np.errstate(all="ignore"):
        deficit = powers[:, 1:] @ (p[1:] - p[0])
        possible = np.flatnonzero(p[0] > LEAST_WEIGHT)
        first = p[0, possible]
        others = p[1:, possible]
        ratios = others / first
        logs = np.where(
            ratios > 0.5,
            np.log1p((others - first) / first),
            np.maximum(np.log(ratios), -1e6),
        )
        deficit[:, possible] -= first * np.expm1(powers[:, 1:] @ logs)
    return deficit.reshape(len(powers), *shape)


def log_of_rest(deficit: Array) -> Array:
    """log(1 − deficit), where rounding may take a real deficit just past 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return special.log1p(
            -deficit if np.iscomplexobj(deficit) else -np.minimum(deficit, 1)
        )


class Counts(Explicit):
    """Counts whose expected values w (K, m) give F = Σ ∇w∇wᵀ/w."""

    def __init__(
        self, parameters: Parameters, weights: Callable[[Array], Array]
    ) -> None:
        super().__init__(parameters)
        self.weights = weights
        self.scale = 1.0
        self.fields = (weights,) if isinstance(weights, Field) else ()
        self.size = len(self.read(parameters.samples[:, :1]))

    def read(self, theta: Array) -> Array:
        return self.weights(theta).real.reshape(-1, theta.shape[1])

    @cached_property
    def near_zeros(self) -> Weights:
        return Weights(
            self.relative, self.parameters, probing_step(self.typical / self.scale)
        )

    def relative(self, theta: Array) -> Array:
        return self.read(theta) / self.scale

    def formula(self, theta: Array, values: Array, slopes: Array) -> Array:
        """Σ ∇w∇wᵀ/w, with each term replaced by its limit where w touches zero."""
        w = values / self.scale
        slopes = slopes / self.scale
        if self.smoothing is not None:  # no limit at a zero can be taken through noise
            return self.scale * inner_products(
                slopes / np.sqrt(np.where(w > 0, w, EMPTY))
            )

        # An empty weight must not blow up a slope that is only the rounding of others.
        steepness = np.einsum("i,ikm,ikm->km", self.parameters.width**2, slopes, slopes)
        unresolved = steepness < LEAST_SLOPE**2 * steepness.max(axis=0)
        empty = (w <= 0) | ((w < EMPTY) & unresolved)
        total = (steepness / np.where(empty, EMPTY, w)).sum(axis=0)
        floored = (w <= 0) | (empty & (steepness > NEGLIGIBLE_SHARE * total * w))

        replaced, limit = self.near_zeros.limits(theta, w, slopes, total, floored)
        scores = slopes * (~replaced / np.sqrt(np.where(floored, EMPTY, w)))
        return self.scale * (inner_products(scores) + limit)

    def exact_slopes(self, theta: Array) -> Array:
        slopes = exact_gradient(self.fields[0], theta).real
        return slopes.reshape(len(theta), -1, theta.shape[1])

    @cached_property
    def amplitudes(self) -> list[Resolution]:
        return [along_edges(Subject(self._amplitudes, cost=self.size), self.domain)]

    def _amplitudes(self, theta: Array, roots: Array | None) -> Array:
        return np.sqrt(np.maximum(self.read(theta), 0))

    def smoothed(self, values: Array, fitted: Array) -> Array:
        """Near a zero a fit may fall below it, so the model's own weight is kept."""
        return np.where(fitted > SIGNAL_TO_NOISE * self.noise[:, None], fitted, values)

    def squared_distance(self, theta: Array, values: Array, change: Array) -> Array:
        """That of Hellinger, which stays finite at a zero."""
        w = np.maximum(values, 0)
        root_change = change / (np.sqrt(w + np.abs(change)) + np.sqrt(w))
        return np.nansum((2 * root_change) ** 2, axis=0)

    def expected(self, theta: Array) -> Array:
        return np.maximum(self.finite(theta), 0)

    def magnitudes(self, weights: Array) -> Array:
        """The sizes (K, m) of the numbers whose rounding the weights inherit."""
        return weights

    def count_rounding(self, means: Array) -> Array:
        """By how many standard errors (m,) rounding may move mean counts (K, m)."""
        return tallies.count_rounding(means, self.magnitudes(means))

    def require_testable(self, n: float) -> None:
        """Refuse an n at which rounding hides a standard error in most of Θ."""
        rounding = self.count_rounding(n * np.maximum(self.typical, 0))
        require_digits(np.median(rounding), n, TEST_ROUNDING)

    def every_count(
        self,
        makers: Sequence[Callable],
        request: SumRequest,
        data: Callable,
    ) -> Outcomes | None:
        """The product of the makers' outcomes, unless rounding spoils their sum."""
        rounding = self.count_rounding(request.n * self.expected(request.cover)).max()
        found = product(makers, request, data) if rounding <= SUM_ROUNDING else None
        return found and found._replace(rounding=rounding)


class Poisson(Counts):
    """Independent counts. `read` gives their rates."""

    divisible = True

    def __init__(self, parameters: Parameters, rates: object) -> None:
        super().__init__(parameters, model_field(parameters, rates, "rates"))
        largest = np.nan_to_num(np.abs(self.read(parameters.samples))).max(axis=0)
        self.scale = float(np.median(largest)) or 1.0

    def violations(self, values: Array) -> Iterator[Violation]:
        least = values.min(axis=0)
        message = (
            "A Poisson rate is negative at {place} ({value}). Check its formula, or "
            "shrink the domain."
        )
        yield Violation(least < -1e-6 * INPUT_ROUNDING * self.scale, least, message)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """Σ_k (Π λ_t^w_t − Σ w_t λ_t)."""
        rates = np.array([self.expected(theta) for theta in thetas])
        return -deficits(rates, powers).sum(axis=1)

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = exp(−n Σ (Δ√λ)²/2)."""
        roots = np.sqrt(n * self.expected(theta))
        return displaced_gram(roots, 2 * EPSILON * roots, columns)

    def confusion(self, first: Array, second: Array, n: float) -> Array | None:
        """For means a < b, the best test decides for a up to k = (b − a)/log(b/a)."""
        self.require_testable(n)
        if self.size > 1:
            return None
        a, b = np.sort(
            [n * self.expected(first)[0], n * self.expected(second)[0]], axis=0
        )
        a = a * (1 - EPSILON)
        b = b * (1 + EPSILON)
        found = normal_confusion(
            2 * (b - a) / (np.sqrt(a) + np.sqrt(b) + LEAST_WEIGHT), a
        )
        small = a < NORMAL_LIMIT
        a = a[small]
        b = b[small]
        with np.errstate(all="ignore"):
            k = np.floor(np.nan_to_num((b - a) / np.log1p((b - a) / a)))
        found[small] = special.pdtrc(k, a) + special.pdtr(k, b)
        return found

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        cover = request.cover
        n = request.n

        def channel(index: int, seen: Array, request: SumRequest) -> Outcomes | None:
            def mean(theta: Array) -> Array:
                return n * self.expected(theta)[[index]]

            return tallies.poisson(mean, seen, request)

        makers = [
            partial(channel, *pair) for pair in enumerate(n * self.expected(cover))
        ]
        return self.every_count(makers, request, lambda parts: plain(np.array(parts)))

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        n = request.n
        means = n * self.expected(request.cover)[:, chosen]
        require_digits(self.count_rounding(means), n)
        counts = tallies.draw_poisson(means, draws)
        return tallies.counted(counts, lambda theta: n * self.expected(theta))

    def observed(self, data: Any, n: float) -> Outcomes:
        counts = whole(as_data(data, n, self.size, "their total"), np.inf).sum(axis=0)
        require_digits(self.count_rounding(counts[:, None]), n)
        return tallies.counted(counts[:, None], lambda theta: n * self.expected(theta))

    def draw(self, theta: Array, n: float, draws: Draws) -> Array:
        means = n * self.expected(theta)
        require_digits(self.count_rounding(means), n)
        return plain(tallies.draw_poisson(means.repeat(draws.count, axis=1), draws))

    def likelihood(self, data: Any, n: float) -> Likelihood:
        counts = whole(as_draws(data, (self.size,)), np.inf)
        return tallies.count_likelihood(counts, lambda theta: n * self.expected(theta))


class Categorical(Counts):
    """Independent trials with equally many results. Only `Bernoulli` has several."""

    trials = 1

    def violations(self, values: Array) -> Iterator[Violation]:
        least = values.min(axis=0)
        total = values.sum(axis=0)
        message = (
            "A probability is negative at {place} ({value}). Check its formula, or "
            "shrink the domain."
        )
        yield Violation(least < -INPUT_ROUNDING, least, message)
        message = (
            "The probabilities sum to {value} at {place}, not to 1. List every "
            "outcome, and normalise."
        )
        yield Violation(np.abs(total - 1) > INPUT_ROUNDING, total, message)

    def by_trial(self, theta: Array) -> Array:
        """The probabilities (trials, results, m)."""
        p = self.expected(theta).reshape(self.trials, -1, theta.shape[1])
        return p / p.sum(axis=1, keepdims=True)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        """Σ_trials log Σ_k Π p_t^w_t."""
        deficit = deficits(np.array([self.by_trial(theta) for theta in thetas]), powers)
        return log_of_rest(deficit.sum(axis=2)).sum(axis=1)

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = Π_trials (Σ √(pq))^n."""
        p = self.by_trial(theta)
        found = reduce(
            joint_gram, (power_gram(root, n, columns) for root in np.sqrt(p))
        )
        if not isinstance(self, Bernoulli):
            return found
        # The chance of failure, 1 − p, inherits the absolute rounding of p.
        moved = np.sqrt(p[:, 0] + EPSILON * p[:, 1]) - np.sqrt(p[:, 0])
        return found._replace(rounding=found.rounding + n * (moved**2).sum(axis=0))

    def confusion(self, first: Array, second: Array, n: float) -> Array | None:
        """With two results, the best test cuts the count where likelihoods cross."""
        self.require_testable(n)
        if self.trials > 1 or (n > 1 and self.size > 2):
            return None
        p = self.by_trial(first)[0]
        q = self.by_trial(second)[0]
        if n == 1:
            return np.minimum(p, q).sum(axis=0)
        rarer = (p + q).argmin(axis=0)
        a, b = np.sort([np.choose(rarer, p), np.choose(rarer, q)], axis=0)
        rounding = EPSILON * np.choose(rarer, self.magnitudes(np.maximum(p, q)))
        a = np.maximum(a - rounding, 0)
        b = np.minimum(b + rounding, 1)
        sine = (b - a) / (np.sqrt(b * (1 - a)) + np.sqrt(a * (1 - b)) + LEAST_WEIGHT)
        found = normal_confusion(2 * np.sqrt(n) * np.arcsin(np.minimum(sine, 1)), n * a)
        small = n * a < NORMAL_LIMIT
        a = a[small]
        b = b[small]
        with np.errstate(all="ignore"):
            share = 1 / (1 + np.log1p((b - a) / a) / np.log1p((b - a) / (1 - b)))
        k = np.clip(np.floor(n * np.nan_to_num(share)), 0, n - 1)
        found[small] = special.betainc(k + 1, n - k, a)
        found[small] += special.betaincc(k + 1, n - k, b)
        return found

    def summarise(self, counts: Array, single: bool = False) -> Array:
        """The summary of counts (trials, results, r), or the `single` result."""
        return counts[0].argmax(axis=0) if single else counts[0]

    def unsummarise(self, data: Any, n: float) -> Array:
        """The counts (size, r) that have this summary."""
        counts = whole(as_draws(data, (self.size,)), n)
        if not np.allclose(counts.sum(axis=0), n, rtol=1e-12):
            raise InputError(f"data must be counts that sum to n = {n:g}.")
        return counts

    def draw(self, theta: Array, n: float, draws: Draws) -> Array:
        require_digits(self.count_rounding(n * self.expected(theta)), n)
        p = self.by_trial(theta).repeat(draws.count, axis=2)
        return self.summarise(tallies.draw_multinomial(n, p, draws))

    def likelihood(self, data: Any, n: float) -> Likelihood:
        def means(theta: Array) -> Array:
            return n * self.by_trial(theta).reshape(self.size, -1)

        return tallies.count_likelihood(self.unsummarise(data, n), means)

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        cover = request.cover
        n = request.n

        def trial(index: int, p: Array, request: SumRequest) -> Outcomes | None:
            def chances(theta: Array) -> Array:
                return self.by_trial(theta)[index]

            if len(p) == 2:
                return tallies.binomial(chances, p, request)
            return tallies.multinomial(chances, len(p), request)

        makers = [partial(trial, *pair) for pair in enumerate(self.by_trial(cover))]
        return self.every_count(
            makers,
            request,
            lambda parts: self.summarise(np.array(parts), n == 1 and not request.every),
        )

    def tallied(self, counts: Array, n: float) -> Outcomes:
        """The outcomes with these counts (trials, results, outcomes)."""
        flat = counts.reshape(self.size, -1)
        require_digits(self.count_rounding(flat), n)

        def means(theta: Array) -> Array:
            return n * self.by_trial(theta).reshape(self.size, -1)

        found = tallies.counted(flat, means)
        return found._replace(
            data=lambda rows: self.summarise(counts[..., rows], n == 1)
        )

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        p = self.by_trial(request.cover)[..., chosen]
        return self.tallied(tallies.draw_multinomial(request.n, p, draws), request.n)

    def observed(self, data: Any, n: float) -> Outcomes:
        """From each observation's result, or from counts, which must sum to n."""
        given = np.ravel(data)
        if given.size == self.size and given.dtype.kind in "iuf" and given.sum() == n:
            counts = whole(given, n)
        else:
            results = whole(as_data(data, n, 1), self.size - 1)
            counts = np.bincount(results.ravel().astype(int), minlength=self.size)
        return self.tallied(counts[None, :, None], n)


class Bernoulli(Categorical):
    """Trials with two results. `read` gives 1 − p and p for each in turn."""

    def __init__(self, parameters: Parameters, p: object) -> None:
        super().__init__(parameters, model_field(parameters, p, "p"))
        self.trials = self.size // 2

    def read(self, theta: Array) -> Array:
        p = super().read(theta)
        return np.stack([1 - p, p], axis=1).reshape(-1, theta.shape[1])

    def exact_slopes(self, theta: Array) -> Array:
        slopes = super().exact_slopes(theta)
        pairs = np.stack([-slopes, slopes], axis=2)
        return pairs.reshape(len(theta), -1, theta.shape[1])

    def spacing(self, values: Array) -> Array:
        """1 − p has the error of p."""
        return super().spacing(values[1::2]).repeat(2, axis=0)

    def violations(self, values: Array) -> Iterator[Violation]:
        low = values[1::2].min(axis=0)
        high = values[1::2].max(axis=0)
        message = (
            "p is {value} at {place}, outside [0, 1]. Check its formula, or shrink the "
            "domain."
        )
        yield Violation(
            (low < -INPUT_ROUNDING) | (high > 1 + INPUT_ROUNDING),
            np.where(low < -INPUT_ROUNDING, low, high),
            message,
        )

    def magnitudes(self, weights: Array) -> Array:
        """1 − p has the rounding error of p."""
        return np.maximum(weights, weights[1::2].repeat(2, axis=0))

    def summarise(self, counts: Array, single: bool = False) -> Array:
        """The number of successes."""
        return plain(counts[:, 1])

    def unsummarise(self, data: Any, n: float) -> Array:
        wins = whole(as_draws(data, (self.trials,)), n)
        return np.stack([n - wins, wins], axis=1).reshape(self.size, -1)

    def observed(self, data: Any, n: float) -> Outcomes:
        given = as_data(data, n, self.trials, "the number of successes")
        wins = whole(given, n if len(given) == 1 else 1).sum(axis=0)
        return self.tallied(np.stack([n - wins, wins], axis=1)[..., None], n)


def whole(values: Array, most: float) -> Array:
    """The user's data, if they are whole numbers from 0 to `most`."""
    bad = (values != np.round(values)) | (values < 0) | (values > most)
    if bad.any():
        raise InputError(
            f"data must be whole numbers from 0 to {most:g} here, but holds "
            f"{values[bad][0]:g}."
        )
    return values
