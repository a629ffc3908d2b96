"""The shifts from which a local search starts, found on samples of the prior."""

from functools import partial

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.inequalities import explained_covariance
from femprior.bounds.likelihood.overlap_integrals import OverlapIntegrand
from femprior.bounds.likelihood.search import (
    MOST_ROUNDS,
    climb,
    first_steps,
    highest_peaks,
)
from femprior.bounds.likelihood.shifts import ShiftRequest, Shifts
from femprior.progress import report

# By dimension: the samples that stand for the prior.
SAMPLES = {1: 48, 2: 256, 3: 256}
# The samples that are evaluated together, over all candidates.
BATCH = 8192
# Where the terms of V cancel, V² is taken for noise below so many times its variance.
NOISE = 8
# The factor on s for a second start.
UNEVEN = 0.8


def first_shifts(case: Case, request: ShiftRequest) -> list[Shifts]:
    """The user's shifts, or those of a global search.

    Near the end of an interval, an uneven s may allow quite other shifts than ½.
    """
    if request.h is not None:
        return [Shifts(request.h, request.s)]
    exponents = [request.s]
    if request.free_s and case.problem.dimension == 1:
        exponents.append(UNEVEN * request.s)
    return [Shifts(_searched(case, s), s) for s in exponents]


def _searched(case: Case, s: Array) -> Array:
    key = s.tobytes()
    if key not in case.found_shifts:
        h = _one_by_one(case, s)
        case.found_shifts[key] = h if h.shape[1] == 1 else _moved_together(case, s, h)
    return case.found_shifts[key]


def _one_by_one(case: Case, s: Array) -> Array:
    """Shifts (J, p) for the exponents (J,), each the best beside those before."""
    p = case.problem.dimension
    samples = case.sample(SAMPLES[p])
    chosen = np.empty((0, p))

    def with_one_more(n: float, shifts: Array) -> Array:
        h = np.hstack([np.tile(chosen.ravel(), (len(shifts), 1)), shifts])
        return _sampled_bounds(case, samples, s[: len(chosen) + 1], n, h)

    for done, exponent in enumerate(s):
        report("Searching for the best shifts", done=done, total=len(s))
        best = highest_peaks(with_one_more, case, signed=exponent != 0.5)[0]
        chosen = np.vstack([chosen, best])
    return chosen


def _moved_together(case: Case, s: Array, h: Array) -> Array:
    """The best shifts (J, p) near these, or near steps along the axes."""
    units = case.standard_errors
    samples = case.sample(SAMPLES[len(units)] * (32 // h.size + 1))
    starts = np.vstack([h, np.resize(np.diag(units), h.shape)])
    steps = first_steps(starts, units).reshape(2, -1)
    rounds = min(400 // h.size // len(h), MOST_ROUNDS)
    bounds = partial(_sampled_bounds, case, samples, s, case.n)
    found, values = climb(bounds, starts.reshape(2, -1), steps, rounds, 1e-2)
    h = found[values.argmax()].reshape(h.shape)
    # A step across an axis that the data hardly resolve is usually best left out.
    sizes = np.abs(h / units)
    return h * (sizes > 0.1 * sizes.max(axis=1, keepdims=True).clip(max=3))


def _sampled_bounds(case: Case, samples: Array, s: Array, n: float, h: Array) -> Array:
    """The bounds (C,) roughly, to compare the shifts (C, J · p) at any n."""
    integrand = OverlapIntegrand(case.coarse, s, n)
    count = samples.shape[1]
    bounds = []
    for some in np.array_split(h, min(len(h) * count // BATCH + 1, len(h))):
        terms = integrand.sampled(samples, some.reshape(len(some), len(s), -1))
        v, w = np.split(terms.mean(axis=3), [-len(s)], axis=1)
        variance = (np.abs(terms[:, : -len(s)]).mean(axis=3) ** 2 - v**2) / count
        v *= (1 - NOISE * variance / (v**2 + TINY)).clip(0)
        # The samples cannot see a strip that holds less than one of them.
        w += 2 / count * np.eye(len(s))
        bounds.append(np.einsum("ckk->c", explained_covariance(v, w)))
    return np.concatenate(bounds)
