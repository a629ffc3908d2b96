"""The search for the best shifts h and exponents s. Any that it finds give a bound."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize

from femprior.arrays import TINY, Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.shifts import Shifts
from femprior.domains.domain import quasi_random

# The best s is sought between this and 1 minus it.
LEAST_S = 0.01
# By dimension: the standard errors across Θ that the first grid covers without a gap.
GRID_WIDTH = {1: 200, 2: 16, 3: 5}
# The number of peaks that are followed, and the factor in n from one stage to the next.
PEAKS = 4
N_GROWTH = 16


def global_search(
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
    grid_size = int(np.clip(2 * across.prod(), 24 * p, 400))
    unit_grid = 2 * quasi_random(p, grid_size).T - 1
    spacing = reach / grid_size ** (1 / p)

    # Short shifts lie along the axes and a few other rays, in standard errors.
    rays = np.vstack([np.eye(p), unit_grid[: 4 * (p - 1)]])
    peaks = reach * unit_grid
    if signed:
        rays = np.vstack([rays, -np.eye(p)])
    else:
        peaks *= np.sign(peaks[:, :1])
    short = (2.0 ** np.arange(-5, 4)[:, None, None] * rays).reshape(-1, p)

    # The factor by which a stage's standard errors exceed the true ones.
    widening = max(across.max() / GRID_WIDTH[p], 1)
    while True:
        at_n = partial(f, case.n / widening**2)
        units = np.minimum(case.standard_errors * widening, case.widths)
        candidates = np.vstack([peaks, short * units])
        peaks = _distinct_best(candidates, at_n(candidates), units)
        half_lengths = np.abs(peaks / units).max(axis=1, keepdims=True) / 2 * units
        steps = np.minimum(half_lengths, np.minimum(spacing, units))
        peaks, values = compass_search(at_n, peaks, steps, rounds=8, tol=1e-2)
        if widening == 1:
            return peaks[np.argsort(-values)]
        widening = max(widening / np.sqrt(N_GROWTH), 1)


def _distinct_best(candidates: Array, values: Array, units: Array) -> Array:
    """The best candidates that lie more than a unit apart."""
    chosen: list[int] = []
    left = np.argsort(-values, kind="stable")
    while left.size and len(chosen) < PEAKS:
        chosen.append(left[0])
        distances = np.abs((candidates[left] - candidates[left[0]]) / units).max(axis=1)
        left = left[distances > 1]
    return candidates[chosen]


def compass_search(
    f: Callable[[Array], Array], starts: Array, steps: Array, rounds: int, tol: float
) -> tuple[Array, Array]:
    """Climb f((C, D)) -> (C,) from all starts (K, D) at once, until it is level to tol.

    Unlike `local_search`, it fits no model to f, and so copes with a sampled one.
    It returns the points (K, D) and their values.
    """
    points = starts.copy()
    steps = steps.copy()
    size = points.shape[1]
    moves = np.vstack([np.eye(size), -np.eye(size)])
    values = f(points)
    active = np.arange(len(points))
    for _ in range(rounds):
        trials = points[active, None] + steps[active, None] * moves
        found = f(trials.reshape(-1, size)).reshape(len(active), -1)
        variation = np.abs(found - values[active, None]).max(axis=1)
        better = found.max(axis=1) > values[active]
        points[active[better]] = trials[better, found.argmax(axis=1)[better]]
        values[active[better]] = found.max(axis=1)[better]
        steps[active[~better]] /= 3
        active = active[variation > tol * values[active]]
        if not active.size:
            break
    return points, values


def first_steps(h: Array, case: Case) -> Array:
    """The steps (J, p) from h: a share of a standard error, or of a shorter h."""
    lengths = np.abs(h / case.standard_errors).max(axis=1, keepdims=True)
    return 0.3 * np.minimum(lengths, 1) * case.standard_errors


def local_search(
    f: Callable[[Shifts], float],
    start: Shifts,
    case: Case,
    evaluations: int,
    *,
    free_h: bool,
    free_s: bool,
) -> Shifts:
    """Maximise f over the shifts, a common exponent, or both, by COBYQA.

    That needs no derivative, which f lacks where a shifted support meets an edge. See
    Ragonneau, "Model-Based Derivative-Free Optimization Methods and Software".
    """
    # The variables are the changes from the start, in units of the first steps.
    h_steps = first_steps(start.h, case)
    s_step = 0.13
    bounds = [(-np.inf, np.inf)] * start.h.size if free_h else []
    if free_s:
        low, high = (np.array([LEAST_S, 1 - LEAST_S]) - start.s[0]) / s_step
        bounds.append((low, high))
    # Its first quadratic model takes two evaluations for each variable.
    if not 0 < 2 * len(bounds) <= evaluations:
        return start

    def moved(x: Array) -> Shifts:
        h_change = x[: start.h.size].reshape(start.h.shape) if free_h else 0
        s_change = x[-1] if free_s else 0
        return Shifts(start.h + h_steps * h_change, start.s + s_step * s_change)

    found = minimize(
        lambda x: -np.log(max(f(moved(x)), TINY)),
        np.zeros(len(bounds)),
        method="COBYQA",
        bounds=bounds,
        options={"maxfev": evaluations + 1, "final_tr_radius": 1e-4},
    )
    h, s = moved(found.x)
    # Further digits of s are noise, which would hide the usual optimum of exactly ½.
    return Shifts(h, s.round(4) if free_s else s)
