"""The shifts h and exponents s of the test functions: reading the user's, and searching for the best."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.case import Case
from femprior.domains.domain import quasi_random, real_array
from femprior.errors import InputError

MOST_POINTS = 16  # test points: the overlaps to integrate grow with their square
# The best s is sought between this and 1 minus it.
LEAST_S = 0.01
# By dimension: how many resolutions across the prior the first grid of shifts can sample without a gap.
SCANNED = {1: 200, 2: 16, 3: 5}
# Candidates that are followed, and the factor by which n grows between looks at them.
BEAM, COOLING = 4, 16


class Shifts(NamedTuple):
    h: Array  # (J, p)
    s: Array  # (J,)

    def shown(self) -> dict[str, Any]:
        """h and s as the user would write them."""
        h = self.h[:, 0] if self.h.shape[1] == 1 else self.h
        return {"h": h[0] if len(h) == 1 else h, "s": self.s[0] if np.ptp(self.s) == 0 else self.s}


def given_shifts(h: Any, s: Any, p: int, test_points: Any) -> tuple[Array | None, Array | None, int]:
    """The user's h (J, p) and s (J,), either of which may be left to be optimised, and J."""
    if h is not None:
        h = real_array(h, "h", "0.5" if p == 1 else str([0.5] * p))
        if not h.size or h.ndim > 2 or (h.shape[-1:] != (p,) and (p > 1 or h.ndim > 1)):
            raise InputError(
                f"h has shape {h.shape}. Give a shift of {p} number(s), or a list of such shifts."
            )
        h = h.reshape(-1, p)
        if not h.any(axis=1).all():
            raise InputError("h is 0, which makes the test function 0. Give a small shift, or leave h out.")
    if s is not None and not (((s := real_array(s, "s", "0.5").ravel()) > 0) & (s < 1)).all():
        raise InputError(f"s is {s.squeeze()}, but must lie strictly between 0 and 1.")
    counts = {len(given) for given in (h, s if s is not None and len(s) != 1 else None) if given is not None}
    if test_points is not None:
        counts.add(int(test_points) if isinstance(test_points, int | np.integer) else 0)
    if len(counts) > 1:
        raise InputError("h, s and test_points disagree on the number of test points. Give one s per shift.")
    count = counts.pop() if counts else p
    if not 1 <= count <= MOST_POINTS:
        raise InputError(f"The number of test points must be a whole number from 1 to {MOST_POINTS}.")
    return h, None if s is None else np.broadcast_to(s, count), count


def climb(
    f: Callable[[Array], Array], starts: Array, steps: Array, rounds: int, tol: float
) -> tuple[Array, Array]:
    """Compass search from all starts (K, D) at once, for the largest f((C, D)) -> (C,). A step of 0 holds.

    It needs no derivative, so it copes with the kinks where a shifted support meets an edge.
    """
    z, values, steps = starts.copy(), f(starts), np.broadcast_to(steps, starts.shape).copy()
    free = np.eye(z.shape[1])[steps.any(axis=0)]
    moves, going = np.vstack([free, -free]), np.arange(len(z) if len(free) else 0)
    for _ in range(rounds):
        if not going.size:
            break
        trials = z[going, None] + steps[going, None] * moves
        found = f(trials.reshape(-1, z.shape[1])).reshape(len(going), -1)
        better, flat = found.max(axis=1) > values[going], np.abs(found - values[going, None]).max(axis=1)
        z[going[better]] = trials[better, found.argmax(axis=1)[better]]
        values[going] = np.maximum(values[going], found.max(axis=1))
        steps[going[~better]] /= 3
        going = going[flat > tol * values[going]]
    return z, values


def best_shifts(f: Callable[[Array, float], Array], case: Case, signed: bool = False) -> Array:
    """Shifts (K, p) at the highest peaks of f(shifts (C, p), n), the best first.

    Where two distant points look alike, f has a peak one resolution wide. At large n no grid finds it, so the
    search starts at an n that its grid resolves, and follows the peaks as n grows.
    """
    p, widths = case.problem.dimension, case.widths
    reach = np.minimum(2 * widths, np.ptp(case.problem.domain.bounds, axis=0))
    sharpness = max((reach / case.resolutions).max() / SCANNED[p], 1)
    grid = reach * (
        2 * quasi_random(p, int(np.clip((reach / case.resolutions).prod() * 2, 24 * p, 400))).T - 1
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
            np.abs(kept / sizes).max(axis=1, keepdims=True) / 2 * sizes, np.minimum(spacing, sizes)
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
        left = left[np.abs((candidates[left] - candidates[left[0]]) / sizes).max(axis=1) > 1]
    return candidates[chosen]


def polished(
    f: Callable[[Array, Array], Array], start: Shifts, case: Case, free: tuple[bool, bool], evaluations: int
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

    sizes = np.minimum(np.abs(start.h / case.resolutions).max(axis=1, keepdims=True), 1) * case.resolutions
    steps = np.append(0.3 * sizes * free[0], 0.13 * free[1])
    rounds = min(evaluations // max(2 * int(np.count_nonzero(steps)), 1), 80)
    if not rounds:
        return start
    (z,), _ = climb(unpacked, np.append(start.h, 0)[None], steps, rounds, 1e-8)
    return Shifts(z[:-1].reshape(count, p), start.s + z[-1])
