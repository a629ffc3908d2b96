"""The search for the best shifts h and exponents s. Any that it finds give a bound."""

from collections.abc import Callable
from functools import partial

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.shifts import ShiftRequest, Shifts
from femprior.domains.sampling import quasi_random
from femprior.result import Answer

# By dimension: the standard errors across Θ that the first grid covers without a gap.
GRID_WIDTH = {1: 200, 2: 16, 3: 5}
# The number of peaks that are followed.
PEAKS = 4
# The lengths in standard errors at which shifts are tried, the likeliest first. The
# best are often as short as rounding allows.
TRIAL_LENGTHS = (1e-3, 1, 0.3, 2, 0.05, 5)
# The best s is sought between this and 1 minus it.
LEAST_S = 0.01
MOST_ROUNDS = 12  # of a local search

Objective = Callable[[Shifts], tuple[float, float]]
"""From test points to their bound, and the share of a search's work that it took."""


def climb(
    f: Callable[[Array], Array], starts: Array, steps: Array, rounds: int, tol: float
) -> tuple[Array, Array]:
    """Maximise f((C, D)) -> (C,) from all starts (K, D), until it is level to tol.

    This is a compass search, which copes with kinks and with a sampled f. Each round
    also tries the vertex of the parabolas through its points. See Kolda, Lewis and
    Torczon, "Optimization by direct search". It returns the points and their values.
    """
    points = starts.copy()
    steps = steps.copy()
    values = f(points)
    size = points.shape[1]
    compass = np.vstack([np.eye(size), -np.eye(size)])
    active = np.arange(len(points))
    for _ in range(rounds):
        centres = points[active]
        own_steps = steps[active]
        levels = values[active, None]
        trials = centres[:, None] + own_steps[:, None] * compass
        found = f(trials.reshape(-1, size)).reshape(len(active), -1)
        ahead, behind = np.hsplit(found, 2)
        curvature = np.maximum(2 * levels - ahead - behind, abs(ahead - behind) / 6)
        vertices = centres + own_steps * (ahead - behind) / (2 * curvature + TINY)

        trials = np.hstack([centres[:, None], vertices[:, None], trials])
        found = np.column_stack([levels, f(vertices), found])
        points[active] = trials[range(len(active)), found.argmax(axis=1)]
        values[active] = found.max(axis=1)
        moves = np.abs((points[active] - centres) / own_steps).max(axis=1)
        steps[active] *= moves.clip(0.25, 1.5)[:, None]
        active = active[np.ptp(found, axis=1) > tol * values[active]]
        if not active.size:
            break
    return points, values


def first_steps(h: Array, units: Array) -> Array:
    """The steps (J, p) from shifts h: a share of a unit (p,), or of a shorter h."""
    lengths = np.abs(h / units).max(axis=1, keepdims=True)
    return 0.3 * lengths.clip(TINY, 1) * units


def highest_peaks(
    f: Callable[[float, Array], Array], case: Case, signed: bool = False
) -> Array:
    """Shifts (K, p) at the highest peaks of f(n, shifts (C, p)), the best first.

    Where two distant points look alike, f has a peak one standard error wide. At large
    n no grid finds it, so this is a continuation in n: it starts at an n that its grid
    resolves, and follows the peaks as n grows. Unless `signed`, −h is the same as h.
    """
    p = case.problem.dimension
    reach = np.minimum(2 * case.widths, np.ptp(case.problem.domain.bounds, axis=0))
    across = reach / case.standard_errors
    grid = 2 * quasi_random(p, int(np.clip(2 * across.prod(), 12 * p, 400))).T - 1
    # Short shifts lie along the axes and a few other rays, in standard errors.
    rays = np.vstack([np.eye(p), grid[: 4 * (p - 1)]])
    short = np.kron(2.0 ** np.arange(-3, 4)[:, None], rays)
    if signed:
        short = np.vstack([short, -short])
    else:
        grid *= np.sign(grid[:, :1])

    peaks = reach * grid
    # The factor by which a stage's standard errors exceed the true ones.
    widening = max(across.max() / GRID_WIDTH[p], 1)
    while True:
        at_n = partial(f, case.n / widening**2)
        units = np.minimum(case.standard_errors * widening, case.widths)
        candidates = np.vstack([peaks, short * units])
        peaks = _distinct_best(candidates, at_n(candidates), units)
        peaks, values = climb(at_n, peaks, first_steps(peaks, units), 8, tol=1e-2)
        if widening == 1:
            return peaks[np.argsort(-values)]
        widening = max(widening / 4, 1)


def _distinct_best(candidates: Array, values: Array, units: Array) -> Array:
    """The best candidates that lie more than a unit apart."""
    chosen: list[int] = []
    left = np.argsort(-values, kind="stable")
    while left.size and len(chosen) < PEAKS:
        chosen.append(left[0])
        distances = np.abs((candidates[left] - candidates[left[0]]) / units).max(axis=1)
        left = left[distances > 1]
    return candidates[chosen]


def best_bound(
    case: Case,
    request: ShiftRequest,
    starts: list[Shifts],
    objective: Objective,
    bound: Callable[[Shifts], Answer],
) -> Answer:
    """The `bound` at the best test points that a local search finds from the starts.

    The search varies what the request leaves free: the shifts, a common s, or both.
    """
    start, *others = starts
    if not (request.free_h or request.free_s):
        return bound(start)
    best = start
    expected, share = objective(start)
    trials = int(1 / share)
    # Try a few lengths along the first shifts, or along the axes if there are p shifts.
    rays = start.h / np.abs(start.h / case.standard_errors).max(axis=1, keepdims=True)
    if len(rays) == case.problem.dimension:
        rays = np.diag(case.standard_errors)
    if request.free_h:
        others += [Shifts(each * rays, start.s) for each in TRIAL_LENGTHS[: trials + 1]]
    for other in others:
        if (value := objective(other)[0]) > expected:
            best = other
            expected = value

    # The variables are h and the first s.
    steps = np.append(first_steps(best.h, case.standard_errors), 0.1)
    free = np.append(np.full(best.h.size, request.free_h), request.free_s)
    origin = np.append(best.h, best.s[0])

    def shifts_at(x: Array) -> Shifts:
        moved = origin.copy()
        moved[free] = x
        # Further digits of s are noise, which would hide the usual optimum of ½.
        s = np.full_like(request.s, moved[-1]).clip(LEAST_S, 1 - LEAST_S).round(4)
        return Shifts(
            moved[:-1].reshape(len(s), -1), s if request.free_s else request.s
        )

    def f(points: Array) -> Array:
        return np.array([objective(shifts_at(x))[0] for x in points])

    if rounds := min(trials // (2 * free.sum() + 1), MOST_ROUNDS):
        x, (expected,) = climb(f, origin[None, free], steps[None, free], rounds, 3e-4)
        best = shifts_at(x[0])
    if request.free_h and (best.s == 0.5).all():
        # Then −h is the same as h, and the positive one is reported.
        best = Shifts(np.where(best.h[:, :1] < 0, -best.h, best.h), best.s)
    found = bound(best)
    # Away from s = ½, E[φ²] can diverge where the search's rule does not see it.
    if (best.s != request.s).any() and found.mse < 0.99 * expected:
        fixed = request._replace(free_s=False)
        at_half = best_bound(case, fixed, [start], objective, bound)
        return max(found, at_half, key=lambda each: each.mse)
    return found
