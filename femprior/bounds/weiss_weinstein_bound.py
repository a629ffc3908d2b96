"""The Weiss-Weinstein bound, which needs only overlaps of the likelihood and so works at any n."""

from functools import cache, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds.answers import Bound
from femprior.bounds.case import Case, explained
from femprior.bounds.likelihood.search import best_shifts, polished
from femprior.bounds.likelihood.shifts import Shifts
from femprior.bounds.priors.iterated import Iterated
from femprior.models.outcomes import LOG_ZERO, log_or_zero
from femprior.models.panels import two_rule_error
from femprior.progress import report

# By dimension: the tolerance of a panel's error estimate.
TOL = {1: 1e-9, 2: 1e-7, 3: 1e-3}
# The points that stand for the prior while shifts are compared in several dimensions, and then adjusted.
SKETCH, CLOSER_SKETCH = 256, 2048
# The last climb may evaluate this many numbers of the model: a few tenths of a second.
POLISH_WORK = 3e6
# Rounding in a sum of exponentials, and the relative error of a model's overlaps.
ROUNDING, OVERLAP_ERROR = 2e-15, 1e-9
# Rounding counts so many times more for the thin strips beside a break.
BLURRED = 32
# A term this large makes its test point useless.
LARGEST_EXPONENT = 200
# The points that look for the strips along breaks that have no edges, and how many a strip may slip through.
LOOKOUTS, SLIPPED = 1 << 15, 8
# Their doubt is so large that in several dimensions a finer quadrature than this is not worth its cost.
SAMPLED_TOL = 3e-3


class Moments:
    """V = E[βφᵀ] and W = E[φφᵀ] for φ_j = (p(y,θ+h_j)/p(y,θ))^s − (p(y,θ−h_j)/p(y,θ))^(1−s).

    Each is a sum of terms ∫∫ Π_t p(y, θ_t)^w_t dy dθ over the points θ_t = θ, θ + h_j, θ − h_j, taken only
    where p(y, θ) > 0. The terms are ∫ Π_t π(θ_t)^w_t · overlap^n dθ.
    """

    def __init__(self, case: Case, s: Array, n: float) -> None:
        self.case, self.n, self.count = case, n, len(s)
        self.k, single = (
            len(case.problem.target_names),
            np.diag(np.concatenate([s, 1 - s])),
        )
        self.first, self.second = np.array(
            list(combinations_with_replacement(range(2 * len(s)), 2))
        ).T
        powers = np.vstack([single[: len(s)], single[self.first] + single[self.second]])
        self.powers = np.column_stack([1 - powers.sum(axis=1), powers])
        signs = np.hstack([np.eye(len(s)), -np.eye(len(s))])
        pairs = signs[:, None, self.first] * signs[:, self.second]
        pairs = (pairs + pairs.swapaxes(0, 1)) / np.where(
            self.first == self.second, 2, 1
        )
        rounding = ROUNDING + n * case.model.overlap_rounding
        pairs[range(len(s)), range(len(s))] += rounding * np.abs(
            pairs[range(len(s)), range(len(s))]
        )
        self.to_w = pairs.reshape(len(s) ** 2, -1)
        self.sizes = np.cumsum([self.k * len(s), len(s) ** 2, 2 * len(s) + 1])

    def __call__(self, theta: Array, offsets: Array) -> Array:
        """The integrands of V and W and the priors π(θ_t), at θ (p, m) with offsets (m, T, p)."""
        points = theta + offsets.transpose(1, 2, 0)
        priors = self.case.prior(np.hstack(list(points))).reshape(len(points), -1)
        out = np.zeros((self.sizes[-1], theta.shape[1]))
        out[self.sizes[1] :] = priors
        if (held := np.flatnonzero(priors[0])).size:
            priors, points = priors[:, held], points[..., held]
            points = np.where(priors[:, None] > 0, points, points[0])
            logs = self.powers[:, 1:] @ log_or_zero(priors[1:] / priors[0])
            if self.n:
                overlaps = self.n * self.case.model.log_overlaps(points, self.powers)
                logs += np.where(logs > LOG_ZERO * 1e-9, overlaps, 0)
            terms = priors[0] * np.exp(
                np.minimum(
                    logs, LARGEST_EXPONENT - np.log(priors[0] * self.case.widths.prod())
                )
            )
            beta = np.array(
                [self.case.problem.target_values(at) for at in points[: self.count + 1]]
            )
            gains = (
                np.where(terms[: self.count, None] > 0, beta[1:] - beta[0], 0)
                * terms[: self.count, None]
            )
            out[: self.sizes[1], held] = np.vstack(
                [*gains.swapaxes(0, 1), self.to_w @ terms[self.count :]]
            )
        return out

    def unpack(self, values: Array) -> tuple[Array, Array, Array]:
        """V (C, k, J), W (C, J, J) and the masses (C, T) in integrals (components, C)."""
        v, w, masses, _ = np.split(values.T, self.sizes, axis=1)
        return v.reshape(len(v), self.k, -1), w.reshape(len(w), self.count, -1), masses

    def floors(self, rough: Array, tol: float) -> Array:
        """The errors (components, C) that change the bound by about `tol`."""
        v, w, masses = self.unpack(rough)
        size = np.sqrt(np.abs(np.einsum("cjj->cj", w)))
        best = np.max(
            np.abs(v) / np.maximum(size, 1e-8)[:, None], axis=(1, 2), keepdims=True
        )
        v = np.maximum(
            tol * best, 1e-12 * np.sqrt(self.case.variance / max(self.n, 1))
        ) * (size[:, None] + 0 * v)
        w = tol * size[:, None] * size[..., None] + ROUNDING
        return np.hstack(
            [v.reshape(len(v), -1), w.reshape(len(w), -1), 0 * masses + max(tol, 1e-2)]
        ).T


def offsets_of(h: Array) -> Array:
    """0, the shifts (C, J, p) and their negatives."""
    return np.concatenate([0 * h[:, :1], h, -h], axis=1)


class WeissWeinstein:
    def __init__(self, case: Case) -> None:
        self.case, self.p = case, case.problem.dimension
        self.integrate = Iterated(
            case.prior, case.breaks.points[0] if self.p == 1 else ()
        )
        self.spread = cache(case.spread)

    def integrals(
        self, moments: Moments, h: Array, tol: float, most: int
    ) -> tuple[Array, Array]:
        """The integrals and their errors; the final ones, unless `most` limits the edges from the prior."""
        offsets = offsets_of(h)

        def run(floor: Array, nodes: int) -> tuple[Array, Array]:
            return self.integrate(
                lambda theta, which: moments(theta, offsets[which]),
                offsets,
                floor,
                nodes,
                most,
            )

        nodes = self.integrate.nodes(offsets)
        rough = run(np.full((moments.sizes[-1], len(h)), np.inf), min(nodes - 2, 7))
        if tol == np.inf:
            return rough
        floors = moments.floors(rough[0], tol)
        values, errors = run(floors, nodes)
        if self.p > 1 and not most:
            errors = two_rule_error(values, run(floors, nodes - 1)[0], errors)
        return values, errors

    def matrices(self, h: Array, s: Array, quick: bool = False) -> tuple[Array, Array]:
        """V W⁻¹ Vᵀ (C, k, k) for shifts (C, J, p), less what the errors could add, and its plain trace."""
        moments, case = Moments(self.case, s, self.case.n), self.case
        tol = (
            TOL[self.p] * (10 if quick else 1)
            if case.breaks.complete or self.p == 1
            else SAMPLED_TOL
        )
        values, errors = self.integrals(moments, h, tol, 12 * quick)
        (v, w, masses), (v_error, w_error, mass_error) = (
            moments.unpack(values),
            moments.unpack(errors),
        )
        plain = np.einsum("ckk->c", explained(v, w))
        if not case.breaks.complete:
            v_gap, w_gap = self.overlooked(moments, h, v, w)
            v_error, w_error = v_error + v_gap, w_error + w_gap
        unseen = np.maximum(
            np.abs(masses - 1) - mass_error - 2 * case.prior.error - 1e-13, 0
        ).max(axis=1)
        size = np.sqrt(np.maximum(np.einsum("cjj->cj", w), 1e-300))
        doubt = (
            (w_error / size[:, None]).sum(axis=2) * size
            + 2 * unseen[:, None]
            + OVERLAP_ERROR * size**2
        )
        w = w + doubt[..., None] * np.eye(len(s))
        # Rounding of θ + h makes the shift a little other than h.
        ulp = (
            np.spacing(np.abs(case.problem.domain.bounds).max(axis=0)) / case.widths
        ).sum()
        ulp *= BLURRED if case.breaks.points.size else 1
        v_error = (
            v_error
            + np.abs(v)
            * (ulp / np.maximum(np.abs(h / case.widths).max(axis=2), ulp))[:, None]
        )
        matrix, largest_loss = explained(v, w), worst_loss(v, w, v_error)
        share = 1 - largest_loss / np.maximum(np.einsum("ckk->c", matrix), 1e-300)
        return matrix * (np.maximum(share, 0) / (1 + case.prior.error))[
            :, None, None
        ], plain

    def sampled(self, moments: Moments, h: Array, count: int) -> tuple[Array, Array]:
        """V and W by sampling the mixture of the shifted priors, which keeps every term bounded."""
        means = []
        for offsets in np.array_split(
            offsets_of(h), min(len(h) * count // 8192 + 1, len(h))
        ):
            theta = (
                self.spread(count).T - offsets[:, np.arange(count) % offsets.shape[1]]
            )
            values = moments(
                theta.reshape(-1, self.p).T, np.repeat(offsets, count, axis=0)
            )
            values /= np.maximum(values[moments.sizes[1] :].mean(axis=0), 1e-300)
            means.append(values.reshape(len(values), -1, count).mean(axis=2))
        return moments.unpack(np.hstack(means))[:2]

    def overlooked(
        self, moments: Moments, h: Array, v: Array, w: Array
    ) -> tuple[Array, Array]:
        """What the quadrature may have missed of V and W along breaks: sampling has no blind spots."""
        seen_v, seen_w = self.sampled(moments, h, LOOKOUTS)
        chance = SLIPPED / LOOKOUTS + np.sqrt(SLIPPED / LOOKOUTS * np.abs(seen_w))
        return np.abs(seen_v - v), np.abs(seen_w - w) + chance * np.eye(w.shape[-1])

    def sketch(self, h: Array, s: Array, n: float, count: int = SKETCH) -> Array:
        """The bound (C,) roughly, to compare shifts (C, J, p).

        In several dimensions it is sampled. The points cannot see a strip that holds less than one of them,
        so W is raised by that.
        """
        moments = Moments(self.case.rough, s, n)
        if self.p == 1 and self.case.breaks.complete:
            v, w, _ = moments.unpack(self.integrals(moments, h, np.inf, 8)[0])
            return np.einsum("ckk->c", explained(v, w + 1e-8 * np.eye(len(s))))
        v, w = self.sampled(moments, h, count)
        return np.einsum("ckk->c", explained(v, w + 2 / count * np.eye(len(s))))

    def roughly_best(self, s: Array | None, count: int) -> Shifts:
        """Test points chosen one at a time, each by a global search beside those before it."""
        s, h = np.full(count, 0.5) if s is None else s, np.empty((0, self.p))

        def beside(shifts: Array, n: float) -> Array:
            stacked = np.concatenate(
                [np.tile(h, (len(shifts), 1, 1)), shifts[:, None]], axis=1
            )
            return self.sketch(stacked, s[: len(h) + 1], n)

        for j in range(count):
            report("Searching for the best shifts", done=j, total=count)
            h = np.vstack([h, best_shifts(beside, self.case, signed=s[j] != 0.5)[0]])
        return Shifts(h, s)

    def best(self, h: Array | None, s: Array | None, count: int) -> Shifts:
        """The shifts and exponents, with whichever is None optimised."""
        free = (h is None, s is None)
        start = (
            self.roughly_best(s, count)
            if h is None
            else Shifts(h, np.full(count, 0.5) if s is None else s)
        )
        if not any(free):
            return start

        def bound(h: Array, s: Array) -> Array:
            return np.einsum("ckk->c", self.matrices(h, s, quick=True)[0])

        sampled = not self.case.breaks.complete
        if (self.p > 1 or sampled) and free[0]:
            closer = partial(self.sketch, n=self.case.n, count=CLOSER_SKETCH)
            start = polished(
                closer,
                start,
                self.case,
                (True, False),
                2400 // (self.case.model.size + 8),
            )
            sizes = np.abs(
                start.h / self.case.resolutions
            )  # what is nearly along an axis is best exactly so
            start = start._replace(
                h=start.h * (sizes > 0.08 * sizes.max(axis=1, keepdims=True))
            )
        if sampled:  # the quadrature is too blind to guide a search
            return start
        before, value = self.integrate.work, bound(start.h[None], start.s)[0]
        affordable = int(
            POLISH_WORK
            / ((self.integrate.work - before) * (self.case.model.size + 8) * count / 8)
        )
        small = np.abs(start.h / self.case.resolutions).max() < 1
        for _ in range(
            min(6, affordable + 2) * (free[0] and small)
        ):  # the best are often as small as can be
            if (smaller := bound(start.h[None] / 5, start.s)[0]) <= value:
                break
            start, value = Shifts(start.h / 5, start.s), smaller
        return polished(
            bound, start, self.case, free, max(affordable, 24 * (self.p == 1))
        )

    def bound(self, h: Array | None, s: Array | None, count: int) -> Bound:
        shifts = self.best(h, s, count)
        (matrix,), (plain,) = self.matrices(shifts.h[None], shifts.s)
        bound, half = float(np.trace(matrix)), np.full(count, 0.5)
        # Away from s = ½, W can diverge at a point that the search's coarse rule does not reach.
        moved = s is None and shifts.s[0] != 0.5
        lost = moved and bound < self.sketch(shifts.h[None], half, self.case.n)[0] / 2
        if lost and (even := self.bound(h, half, count)).bound > bound:
            return even
        error = max(float(plain) - bound, 0.0)
        details: dict[str, Any] = {
            "method": self.case.method,
            "targets": self.case.problem.target_names,
        }
        return Bound(
            bound=bound, matrix=matrix, error=error, **details, **shifts.shown()
        )


def worst_loss(v: Array, w: Array, v_error: Array) -> Array:
    """The most that errors in V can take from tr V W⁻¹ Vᵀ: 2 Σ |V W⁻¹| · errors, as the trace is convex."""
    inverse = explained(np.broadcast_to(np.eye(w.shape[-1]), w.shape), w)
    return 2 * (np.abs(v @ inverse) * v_error).sum(axis=(1, 2))
