"""The integrals of the Weiss-Weinstein bound, from overlaps of the likelihood.

The overlaps of n observations are n-th powers, so the work does not grow with n. In the
shapes, C counts candidates, J test points, and T = 2J + 1 the offsets 0, h_j and −h_j.
"""

from functools import cache, partial
from itertools import combinations_with_replacement

import numpy as np

from femprior.arrays import EPSILON, TINY, Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.cuts import cut_for_shifts
from femprior.bounds.likelihood.inequalities import explained_covariance
from femprior.bounds.likelihood.search import (
    MOST_ROUNDS,
    climb,
    first_steps,
    highest_peaks,
)
from femprior.bounds.likelihood.shifts import ShiftRequest, Shifts
from femprior.bounds.priors.quadrature import Cut, integrate, refined_at, uncut
from femprior.domains.mesh import Mesh
from femprior.models import BoundModel
from femprior.models.outcomes import LOG_ZERO, log_or_zero
from femprior.progress import report

# By dimension: the relative tolerance of the integrals, and the samples that stand for
# the prior in a global search.
TOL = {1: 1e-9, 2: 8e-7, 3: 3e-3}
SEARCH_SAMPLES = {1: 48, 2: 256, 3: 256}
# The rounding in a sum of exponentials, and the relative error of a model's overlaps.
SUM_ROUNDING = 10 * EPSILON
OVERLAP_ERROR = 1e-9
# The logarithm of a term is capped here. One so large makes its test point useless.
LARGEST_EXPONENT = 200
# Where the mesh is not cut beside every jump, so many sample points check the
# integrals. A strip that they miss is taken to hold at most this share of the prior.
CHECK_POINTS = 1 << 15
MISSED_MASS = 8 / CHECK_POINTS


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
    """

    def __init__(self, case: Case, model: BoundModel, s: Array, n: float) -> None:
        self.case = case
        self.model = model
        self.n = n
        self.count = count = len(s)

        ratios = np.diag(np.concatenate([s, 1 - s]))
        pairs = combinations_with_replacement(range(2 * count), 2)
        first, second = np.array(list(pairs)).T
        powers = np.vstack([ratios[:count], ratios[first] + ratios[second]])
        self.powers = np.column_stack([1 - powers.sum(axis=1), powers])

        signs = np.hstack([np.eye(count), -np.eye(count)])
        to_w = signs[:, None, first] * signs[:, second]
        to_w = (to_w + to_w.swapaxes(0, 1)) / np.where(first == second, 2, 1)
        # The terms nearly cancel for a short shift, so their rounding is added to W.
        rounding = SUM_ROUNDING + n * model.overlap_rounding
        diagonal = np.diag_indices(count)
        to_w[diagonal] += rounding * np.abs(to_w[diagonal])
        self.pairs_to_w = to_w.reshape(count**2, -1)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The rows of V and W (k + J, J, m) at θ_t (p, T, m), and the π(θ_t) (T, m)."""
        case = self.case
        points = case.problem.domain.wrap(points)
        priors = case.prior(points.reshape(len(points), -1)).reshape(points.shape[1:])
        rows = len(case.problem.target_names) + self.count
        values = np.zeros((rows, self.count, points.shape[2]))
        inside = np.flatnonzero(priors[0])
        if not inside.size:
            return values, priors
        own = priors[:, inside]
        points = points[..., inside].swapaxes(0, 1)
        # The model may be undefined where the prior is 0, so θ stands in there.
        points = np.where(own[:, None] > 0, points, points[0])

        logs = self.powers[:, 1:] @ log_or_zero(own[1:] / own[0])
        if self.n:
            log_overlaps = self.n * self.model.log_overlaps(points, self.powers)
            logs += np.where(logs > LOG_ZERO * 1e-9, log_overlaps, 0)
        cap = LARGEST_EXPONENT - np.log(own[0] * case.widths.prod())
        terms = own[0] * np.exp(np.minimum(logs, cap))

        ahead = terms[: self.count, None]
        beta = np.array([*map(case.problem.target_values, points[: self.count + 1])])
        v = np.where(ahead > 0, beta[1:] - beta[0], 0) * ahead
        w = self.pairs_to_w @ terms[self.count :]
        w = w.reshape(self.count, self.count, -1)
        values[..., inside] = np.vstack([v.swapaxes(0, 1), w])
        return values, priors


class OverlapIntegrals:
    """The Weiss-Weinstein bound of a case, for any test points.

    The `model` is that of the case, or its `coarse` one for a search.
    """

    def __init__(self, case: Case, model: BoundModel) -> None:
        self.case = case
        self.model = model
        self.dimension = case.problem.dimension
        self.sample = cache(case.sample)

    def bound(self, shifts: Shifts, work: float) -> tuple[Array, float, float]:
        """V W⁻¹ Vᵀ less all that errors could add, that loss, and the work it took."""
        case = self.case
        count = len(shifts.s)
        integrand = OverlapIntegrand(case, self.model, shifts.s, case.n)
        offsets = _offsets(shifts.h).T[..., None]

        def f(theta: Array, roots: Array) -> Array:
            """V and W, and below them a check whose integral is 0.

            It shows the mass of a shifted prior that the quadrature misses.
            """
            values, priors = integrand(theta[:, None] + offsets)
            shifted = priors[1:] * (priors[0] > 0)
            unshifted = np.roll(priors[0] * (priors[1:] > 0), count, axis=0)
            return np.vstack([values.reshape(-1, len(priors[0])), shifted - unshifted])

        def unpacked(integrals: Array) -> list[Array]:
            return np.split(integrals.reshape(-1, count), [-2 - count, -2])

        def allowance(integrals: Array) -> Array:
            """The errors that change the bound by about tol."""
            v, w, _checks = unpacked(integrals)
            tol = TOL[self.dimension] if case.is_cut_at_jumps else MISSED_MASS**0.5
            norms = np.sqrt(np.abs(w.diagonal()) + count * SUM_ROUNDING / tol)
            gain = np.abs(v / norms).max() + EPSILON * np.abs(shifts.h).max()
            sizes = np.concatenate([np.full(len(v), gain), norms, [np.inf, np.inf]])
            return tol * np.outer(sizes, norms).ravel()

        mesh = self._mesh(shifts.h)
        cut: Cut = partial(cut_for_shifts, case, shifts.h)
        if self.dimension == 1 or case.problem.domain.is_box:
            # These cuts are exact, and so need not be made afresh in smaller cells.
            mesh = cut(mesh)[0]
            cut = uncut
        cost = (self.model.size + 16) * (2 * count + 1)
        found = integrate(f, mesh, allowance, work / cost, cut)
        v, w, checks = unpacked(found.values)
        v_error, w_error, check_errors = unpacked(found.errors)
        uncorrected = np.trace(explained_covariance(v, w))

        if not case.is_cut_at_jumps:
            # The quadrature may step over a strip, which sampling hits by its size.
            (v_sampled,), (w_sampled,) = self._means(
                integrand, shifts.h[None], CHECK_POINTS
            )
            noise = MISSED_MASS + np.sqrt(MISSED_MASS * np.abs(w_sampled.diagonal()))
            v_error = v_error + np.abs(v_sampled - v)
            w_error = w_error + np.abs(w_sampled - w) + np.diag(noise)

        # Raise W's diagonal until it dominates its error.
        missed_mass = (np.abs(checks) - check_errors - SUM_ROUNDING).max(initial=0)
        norms = np.sqrt(np.maximum(w.diagonal(), TINY))
        dominant = (w_error / norms).sum(axis=1) * norms
        w = w + np.diag(dominant + 2 * missed_mass + OVERLAP_ERROR * norms**2)

        # The rounding of θ + h makes the shift, and each strip, a little other than h.
        lengths = np.abs(shifts.h / mesh.scale).max(axis=1)
        v_error = v_error + np.abs(v) * mesh.rounding / (lengths + mesh.rounding)

        # The trace is convex in V, so it lies above its tangent, of slope 2VW⁻¹.
        matrix = explained_covariance(v, w)
        inverse = explained_covariance(np.eye(count), w)
        loss = 2 * (np.abs(v @ inverse) * v_error).sum()
        matrix *= max(1 - loss / (np.trace(matrix) + TINY) - case.prior.error, 0)
        return matrix, max(uncorrected - np.trace(matrix), 0), found.points * cost

    def starts(self, request: ShiftRequest) -> list[Shifts]:
        """The user's shifts, or those of a global search.

        Near the end of an interval, an uneven s may allow quite other shifts than ½.
        """
        if request.h is not None:
            return [Shifts(request.h, request.s)]
        exponents = [request.s]
        if request.free_s and self.dimension == 1:
            exponents.append(0.8 * request.s)
        return [Shifts(self._greedy_shifts(s), s) for s in exponents]

    def _greedy_shifts(self, s: Array) -> Array:
        """Shifts (J, p), each the best beside those before."""
        case = self.case
        chosen = np.empty((0, self.dimension))

        def with_one_more(n: float, shifts: Array) -> Array:
            before = np.tile(chosen.ravel(), (len(shifts), 1))
            h = np.hstack([before, shifts])
            return self._approximate(s[: len(chosen) + 1], n, h)

        for done, exponent in enumerate(s):
            report("Searching for the best shifts", done=done, total=len(s))
            best = highest_peaks(with_one_more, case, signed=exponent != 0.5)[0]
            chosen = np.vstack([chosen, best])
        if self.dimension == 1:
            return chosen

        # Quadrature is too slow to guide all the shifts, so the samples do.
        together = partial(self._approximate, s, case.n, finer=32 // chosen.size + 1)
        along_axes = np.resize(np.diag(case.standard_errors), chosen.shape)
        starts = np.vstack([chosen, along_axes])
        steps = first_steps(starts, case.standard_errors).reshape(2, -1)
        rounds = min(400 // chosen.size // len(chosen), MOST_ROUNDS)
        h, values = climb(together, starts.reshape(steps.shape), steps, rounds, 1e-2)
        h = h[values.argmax()].reshape(chosen.shape)
        # A shift that is nearly along an axis is usually best exactly so.
        sizes = np.abs(h / case.standard_errors)
        return h * (sizes > 0.1 * sizes.max(axis=1, keepdims=True))

    def _mesh(self, h: Array) -> Mesh:
        """That of the case, made as fine at θ ± h as it is at θ."""
        mesh = self.case.mesh
        if self.dimension == 1:
            return mesh
        inner_points = mesh.at(np.full((self.dimension, 1), 0.25))
        shifted = (inner_points + _offsets(h).T[:, None]).reshape(self.dimension, -1)
        widths = 4 * mesh.widths.repeat(2 * len(h) + 1)
        return refined_at(mesh, self.case.problem.domain.wrap(shifted), widths)

    def _approximate(self, s: Array, n: float, h: Array, finer: int = 1) -> Array:
        """The bounds (C,) roughly, to compare the shifts (C, J · p) at any n."""
        integrand = OverlapIntegrand(self.case, self.model, s, n)
        samples = finer * SEARCH_SAMPLES[self.dimension]
        v, w = self._means(integrand, h.reshape(len(h), len(s), -1), samples)
        # The samples cannot see a strip that holds less than one of them.
        ridge = 2 / samples * np.eye(len(s))
        return np.einsum("ckk->c", explained_covariance(v, w + ridge))

    def _means(self, integrand: OverlapIntegrand, h: Array, count: int) -> list[Array]:
        """V (C, k, J) and W (C, J, J), by importance sampling.

        The samples are from the mixture of the shifted priors, which bounds every term.
        """
        means = []
        for some in np.array_split(h, min(len(h) * count // 8192 + 1, len(h))):
            offsets = _offsets(some).T  # (p, T, C)
            components = offsets[:, np.arange(count) % offsets.shape[1]]
            theta = self.sample(count)[..., None] - components
            points = theta[:, None] + offsets[:, :, None]
            values, priors = integrand(points.reshape(*offsets.shape[:2], -1))
            values /= priors.mean(axis=0) + TINY
            means.append(values.reshape(*values.shape[:2], count, -1).mean(axis=2))
        return np.split(np.moveaxis(np.dstack(means), 2, 0), [-h.shape[1]], axis=1)


def _offsets(h: Array) -> Array:
    """0, the shifts (..., J, p) and their negatives: (..., T, p)."""
    return np.concatenate([np.zeros_like(h[..., :1, :]), h, -h], axis=-2)
