"""The search for the best shifts h and exponents s of the test functions."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.bounds.case import Case
from femprior.bounds.likelihood.shifts import Shifts
from femprior.domains.domain import quasi_random

# The best s is sought between this and 1 minus it.
LEAST_S = 0.01
# By dimension: how many resolutions across the prior the first grid of shifts can sample without a gap.
SCANNED = {1: 200, 2: 16, 3: 5}
# Candidates that are followed, and the factor by which n grows between looks at them.
BEAM, COOLING = 4, 16


def climb(
    f: Callable[[Array], Array], starts: Array, steps: Array, rounds: int, tol: float
) -> tuple[Array, Array]:
    """Compass search from all starts (K, D) at once, for the largest f((C, D)) -> (C,). A step of 0 holds.

    It needs no derivative, so it copes with the kinks where a shifted support meets an edge.
    """
    z, values, steps = (
        starts.copy(),
        f(starts),
        np.broadcast_to(steps, starts.shape).copy(),
    )
    free = np.eye(z.shape[1])[steps.any(axis=0)]
    moves, going = np.vstack([free, -free]), np.arange(len(z) if len(free) else 0)
    for _ in range(rounds):
        if not going.size:
            break
        trials = z[going, None] + steps[going, None] * moves
        found = f(trials.reshape(-1, z.shape[1])).reshape(len(going), -1)
        better, flat = (
            found.max(axis=1) > values[going],
            np.abs(found - values[going, None]).max(axis=1),
        )
        z[going[better]] = trials[better, found.argmax(axis=1)[better]]
        values[going] = np.maximum(values[going], found.max(axis=1))
        steps[going[~better]] /= 3
        going = going[flat > tol * values[going]]
    return z, values


def best_shifts(
    f: Callable[[Array, float], Array], case: Case, signed: bool = False
) -> Array:
    """Shifts (K, p) at the highest peaks of f(shifts (C, p), n), the best first.

    Where two distant points look alike, f has a peak one resolution wide. At large n no grid finds it, so the
    search starts at an n that its grid resolves, and follows the peaks as n grows.
    """
    p, widths = case.problem.dimension, case.widths
    reach = np.minimum(2 * widths, np.ptp(case.problem.domain.bounds, axis=0))
    sharpness = max((reach / case.resolutions).max() / SCANNED[p], 1)
    grid = reach * (
        2
        * quasi_random(
            p, int(np.clip((reach / case.resolutions).prod() * 2, 24 * p, 400))
        ).T
        - 1
    )
    spacing = reach / len(grid) ** (1 / p)
    rays = np.vstack([np.eye(p), grid[: 4 * (p - 1)] / reach, -np.eye(p)[: p * signed]])
    if not signed:  # h and −h are the same test
        grid *= np.sign(grid[:, :1])
    n, kept = case.n / sharpness**2, grid
    while True:
        sizes = np.minimum(case.resolutions * sharpness, widths)
        near = (2.0 ** np.arange(-5, 4)[:, None, None] * rays * sizes).reshape(-1, p)
        candidates = np.vstack([kept, near])
        kept = distinct_best(candidates, f(candidates, n), sizes)
        steps = np.minimum(
            np.abs(kept / sizes).max(axis=1, keepdims=True) / 2 * sizes,
            np.minimum(spacing, sizes),
        )
        kept, values = climb(lambda shifts, n=n: f(shifts, n), kept, steps, 8, 1e-2)  # type: ignore[misc]
        if sharpness == 1:
            return kept[np.argsort(-values)]
        sharpness = max(sharpness / np.sqrt(COOLING), 1)
        n = case.n / sharpness**2


def distinct_best(candidates: Array, values: Array, sizes: Array) -> Array:
    """The best candidates that lie more than a resolution apart."""
    chosen: list[int] = []
    left = np.argsort(-values, kind="stable")
    while left.size and len(chosen) < BEAM:
        chosen.append(left[0])
        left = left[
            np.abs((candidates[left] - candidates[left[0]]) / sizes).max(axis=1) > 1
        ]
    return candidates[chosen]


def polished(
    f: Callable[[Array, Array], Array],
    start: Shifts,
    case: Case,
    free: tuple[bool, bool],
    evaluations: int,
) -> Shifts:
    """Climb f(h (C, J, p), s (J,)) from `start`, in the shifts and in a common s, where each is `free`."""
    count, p = start.h.shape

    def unpacked(z: Array) -> Array:
        values = np.zeros(len(z))
        for change in np.unique(z[:, -1]):
            same, s = z[:, -1] == change, start.s + change
            if not change or LEAST_S <= s[0] <= 1 - LEAST_S:
                values[same] = f(z[same, :-1].reshape(-1, count, p), s)
        return values

    sizes = (
        np.minimum(np.abs(start.h / case.resolutions).max(axis=1, keepdims=True), 1)
        * case.resolutions
    )
    steps = np.append(0.3 * sizes * free[0], 0.13 * free[1])
    rounds = min(evaluations // max(2 * int(np.count_nonzero(steps)), 1), 80)
    if not rounds:
        return start
    (z,), _ = climb(unpacked, np.append(start.h, 0)[None], steps, rounds, 1e-8)
    return Shifts(z[:-1].reshape(count, p), start.s + z[-1])
