"""The integrals of the Weiss-Weinstein bound, from overlaps of the likelihood.

The overlaps of n observations are n-th powers, so the work does not grow with n. In the
shapes, C counts candidates, J test points, and T = 2J + 1 the offsets 0, h_j and −h_j.
"""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.inequalities import explained_covariance
from femprior.bounds.likelihood.search import global_search
from femprior.bounds.likelihood.shifts import ShiftRequest, Shifts
from femprior.bounds.priors.iterated import IteratedQuadrature
from femprior.models.outcomes import LOG_ZERO, log_or_zero
from femprior.models.panels import two_rule_error
from femprior.progress import report

# By dimension: the relative tolerance of a panel.
TOL = {1: 1e-9, 2: 1e-7, 3: 1e-3}
# The rounding in a sum of exponentials, and the relative error of a model's overlaps.
SUM_ROUNDING = 2e-15
OVERLAP_ERROR = 1e-9
# The rounding of θ counts so many times more for the strips beside a discontinuity.
STRIP_ROUNDING = 32
# The logarithm of a term is capped here. One so large makes its test point useless.
LARGEST_EXPONENT = 200
# If not all discontinuities are known, so many sample points check the integrals. A
# strip that they miss is taken to be no larger than MISSED_POINTS of them.
CHECK_POINTS = 1 << 15
MISSED_POINTS = 8
# That check leaves so large an error that a finer tolerance than this is wasted.
CHECKED_TOL = 3e-3


class OverlapIntegrand:
    """The integrands over θ of V = E[βφᵀ] and W = E[φφᵀ].

    Here φ_j = (p(y,θ+h_j)/p(y,θ))^s − (p(y,θ−h_j)/p(y,θ))^(1−s). So V and W are sums of
    terms ∫∫ Π_t p(y, θ_t)^w_t dy dθ over the points θ_t = θ, θ + h_j and θ − h_j, taken
    only where p(y, θ) > 0. A term's integrand is Π_t π(θ_t)^w_t times an overlap.

    Attributes
    ----------
    powers
        The w (terms, T): first those of V's J terms, then one for each pair of ratios.
    pairs_to_w
        The matrix that takes the terms of the pairs to the entries of W.
    ends
        Where V, W and the priors π(θ_t) end among the components.
    """

    def __init__(self, case: Case, s: Array, n: float) -> None:
        self.case = case
        self.n = n
        self.count = count = len(s)
        self.targets = len(case.problem.target_names)
        self.ends = np.cumsum([self.targets * count, count**2, 2 * count + 1])

        ratios = np.diag(np.concatenate([s, 1 - s]))
        pairs = combinations_with_replacement(range(2 * count), 2)
        first, second = np.array(list(pairs)).T
        powers = np.vstack([ratios[:count], ratios[first] + ratios[second]])
        self.powers = np.column_stack([1 - powers.sum(axis=1), powers])

        signs = np.hstack([np.eye(count), -np.eye(count)])
        to_w = signs[:, None, first] * signs[:, second]
        to_w = (to_w + to_w.swapaxes(0, 1)) / np.where(first == second, 2, 1)
        # The terms nearly cancel for a short shift, so their rounding is added to W.
        rounding = SUM_ROUNDING + n * case.model.overlap_rounding
        diagonal = np.diag_indices(count)
        to_w[diagonal] += rounding * np.abs(to_w[diagonal])
        self.pairs_to_w = to_w.reshape(count**2, -1)

    def __call__(self, theta: Array, offsets: Array) -> Array:
        """The components at θ (p, m), with the offsets (m, T, p)."""
        case = self.case
        points = theta + offsets.transpose(1, 2, 0)
        priors = case.prior(np.hstack(list(points))).reshape(len(points), -1)
        values = np.zeros((self.ends[-1], theta.shape[1]))
        values[self.ends[1] :] = priors
        inside = np.flatnonzero(priors[0])
        if not inside.size:
            return values
        priors = priors[:, inside]
        points = points[..., inside]
        # The model may be undefined where the prior is 0, so θ stands in there.
        points = np.where(priors[:, None] > 0, points, points[0])

        logs = self.powers[:, 1:] @ log_or_zero(priors[1:] / priors[0])
        if self.n:
            log_overlaps = self.n * case.model.log_overlaps(points, self.powers)
            logs += np.where(logs > LOG_ZERO * 1e-9, log_overlaps, 0)
        cap = LARGEST_EXPONENT - np.log(priors[0] * case.widths.prod())
        terms = priors[0] * np.exp(np.minimum(logs, cap))

        ahead = terms[: self.count, None]
        beta = np.array([*map(case.problem.target_values, points[: self.count + 1])])
        v = np.where(ahead > 0, beta[1:] - beta[0], 0) * ahead
        w = self.pairs_to_w @ terms[self.count :]
        values[: self.ends[1], inside] = np.vstack([*v.swapaxes(0, 1), w])
        return values

    def unpack(self, integrals: Array) -> tuple[Array, Array, Array]:
        """V (C, k, J), W (C, J, J) and the priors' masses (C, T)."""
        v, w, masses, _ = np.split(integrals.T, self.ends, axis=1)
        shape = (len(v), -1, self.count)
        return v.reshape(shape), w.reshape(shape), masses

    def tolerances(self, integrals: Array, tol: float) -> Array:
        """The errors in (approximate) integrals that change the bound by about tol."""
        v, w, masses = self.unpack(integrals)
        norms = np.sqrt(np.abs(np.einsum("cjj->cj", w)))[:, None]
        root_bound = np.abs(v / np.maximum(norms, 1e-8)).max(axis=(1, 2), keepdims=True)
        negligible = 1e-12 * np.sqrt(self.case.target_variance / max(self.n, 1))
        parts = [
            np.broadcast_to(np.maximum(tol * root_bound, negligible) * norms, v.shape),
            tol * norms * norms.mT + SUM_ROUNDING,
            np.full(masses.shape, max(tol, 1e-2)),
        ]
        return np.hstack([part.reshape(len(v), -1) for part in parts]).T


class OverlapIntegrals:
    """The Weiss-Weinstein bound of a case, for any test points."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.dimension = case.problem.dimension
        jumps = case.discontinuities.points[0] if self.dimension == 1 else ()
        self.quadrature = IteratedQuadrature(case.prior, jumps)
        self.sample = cache(case.sample)

    def bound(self, shifts: Shifts, quick: bool = False) -> tuple[Array, float]:
        """V W⁻¹ Vᵀ less all that the errors could add, and its trace before that.

        A `quick` answer serves a search, and is not to be reported.
        """
        case = self.case
        h = shifts.h[None]
        integrand = OverlapIntegrand(case, shifts.s, case.n)
        tol = TOL[self.dimension] * (10 if quick else 1)
        if self.dimension > 1 and not case.discontinuities.complete:
            tol = CHECKED_TOL
        values, errors = self._integrate(integrand, h, tol, 12 if quick else None)
        (v,), (w,), (masses,) = integrand.unpack(values)
        (v_error,), (w_error,), (mass_errors,) = integrand.unpack(errors)
        uncorrected = float(np.trace(explained_covariance(v, w)))

        if not case.discontinuities.complete:
            # The quadrature may step over a strip, which sampling hits by its size.
            (v_sampled,), (w_sampled,) = self._sample_means(integrand, h, CHECK_POINTS)
            missed = MISSED_POINTS / CHECK_POINTS
            noise = missed + np.sqrt(missed * np.abs(np.diag(w_sampled)))
            v_error = v_error + np.abs(v_sampled - v)
            w_error = w_error + np.abs(w_sampled - w) + np.diag(noise)

        # Raise W's diagonal until it dominates its error. Each shifted prior has mass
        # 1, so any other integral of one shows a part that the quadrature has missed.
        explained_mass = mass_errors + 2 * case.prior.error + 1e-13
        missed_mass = max((np.abs(masses - 1) - explained_mass).max(), 0)
        norms = np.sqrt(np.maximum(np.diag(w), TINY))
        dominant = (w_error / norms).sum(axis=1) * norms
        w = w + np.diag(dominant + 2 * missed_mass + OVERLAP_ERROR * norms**2)

        # The rounding of θ + h makes the shift a little other than h.
        ulp = (case.ulps / case.widths).sum()
        if case.discontinuities.points.size:
            ulp *= STRIP_ROUNDING
        lengths = np.abs(shifts.h / case.widths).max(axis=1)
        v_error = v_error + np.abs(v) * ulp / np.maximum(lengths, ulp)

        # The trace is convex in V, so it lies above its tangent, of slope 2VW⁻¹.
        matrix = explained_covariance(v, w)
        inverse = explained_covariance(np.eye(len(w)), w)
        loss = 2 * (np.abs(v @ inverse) * v_error).sum()
        safe_share = np.maximum(1 - loss / np.maximum(np.trace(matrix), TINY), 0)
        return matrix * safe_share / (1 + case.prior.error), uncorrected

    def approximate(self, h: Array, s: Array, n: float, samples: int = 256) -> Array:
        """The bounds (C,) roughly, to compare the shifts (C, J, p) at any n."""
        integrand = OverlapIntegrand(self.case.coarse, s, n)
        if self.dimension == 1 and self.case.discontinuities.complete:
            v, w, _ = integrand.unpack(self._first_pass(integrand, _offsets(h), 8))
            ridge = 1e-8
        else:
            v, w = self._sample_means(integrand, h, samples)
            # The samples cannot see a strip that holds less than one of them.
            ridge = 2 / samples
        return np.einsum("ckk->c", explained_covariance(v, w + ridge * np.eye(len(s))))

    def first_shifts(self, request: ShiftRequest) -> Shifts:
        """The user's shifts, or a greedy choice: each the best beside those before."""
        if request.h is not None:
            return Shifts(request.h, request.s)
        chosen = np.empty((0, self.dimension))

        def with_one_more(n: float, shifts: Array) -> Array:
            before = np.tile(chosen, (len(shifts), 1, 1))
            h = np.concatenate([before, shifts[:, None]], axis=1)
            return self.approximate(h, request.s[: len(chosen) + 1], n)

        for done, s in enumerate(request.s):
            report("Searching for the best shifts", done=done, total=len(request.s))
            best = global_search(with_one_more, self.case, signed=s != 0.5)[0]
            chosen = np.vstack([chosen, best])
        return Shifts(chosen, request.s)

    def _first_pass(
        self, integrand: OverlapIntegrand, offsets: Array, most_jumps: int | None
    ) -> Array:
        """The integrals by a low rule, with no panel divided."""
        return self.quadrature(
            lambda theta, which: integrand(theta, offsets[which]),
            offsets,
            np.full((integrand.ends[-1], len(offsets)), np.inf),
            min(self.quadrature.nodes_per_panel(offsets) - 2, 7),
            most_jumps,
        )[0]

    def _integrate(
        self, integrand: OverlapIntegrand, h: Array, tol: float, most_jumps: int | None
    ) -> tuple[Array, Array]:
        """The integrals and their errors. With `most_jumps` both are less certain."""
        offsets = _offsets(h)
        atol = integrand.tolerances(
            self._first_pass(integrand, offsets, most_jumps), tol
        )

        def f(theta: Array, which: Array) -> Array:
            return integrand(theta, offsets[which])

        nodes = self.quadrature.nodes_per_panel(offsets)
        values, errors = self.quadrature(f, offsets, atol, nodes, most_jumps)
        if self.dimension > 1 and most_jumps is None:
            other = self.quadrature(f, offsets, atol, nodes - 1)[0]
            errors = two_rule_error(values, other, errors)
        return values, errors

    def _sample_means(
        self, integrand: OverlapIntegrand, h: Array, count: int
    ) -> tuple[Array, Array]:
        """V and W by importance sampling from the mixture of the shifted priors.

        That mixture keeps every term bounded.
        """
        means = []
        batches = min(len(h) * count // 8192 + 1, len(h))
        for offsets in np.array_split(_offsets(h), batches):
            component = np.arange(count) % offsets.shape[1]
            theta = self.sample(count).T - offsets[:, component]
            theta = theta.reshape(-1, self.dimension).T
            values = integrand(theta, np.repeat(offsets, count, axis=0))
            mixture = values[integrand.ends[1] :].mean(axis=0)
            values /= np.maximum(mixture, TINY)
            means.append(values.reshape(len(values), -1, count).mean(axis=2))
        return integrand.unpack(np.hstack(means))[:2]


def _offsets(h: Array) -> Array:
    """0, the shifts (C, J, p) and their negatives: (C, T, p)."""
    return np.concatenate([np.zeros_like(h[:, :1]), h, -h], axis=1)
