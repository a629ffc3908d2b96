"""Improving a seed without derivatives.

This copes with kinks of the bound, where a curve ends in a corner, and with jumps,
where one touches a hole. Its cost grows quickly with the number of parameters.

References
----------
Rubinstein and Kroese, "The cross-entropy method".
"""

import numpy as np
from scipy.linalg import null_space
from scipy.special import ndtri

from femprior.arrays import Array
from femprior.domains.domain import quasi_random
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.local import Incumbent, Trials
from femprior.worst_case.curve.rank import Candidate
from femprior.worst_case.curve.seeds import first_occurrences

# The seeds of a round, and the elite among them, in units of the dimension plus one.
POPULATION = 12
ELITE = 1.5
# The elite's spread is widened by this factor, against premature convergence.
INFLATION = 1.3
# This share of the last covariance is kept, so that no direction is lost at once.
SMOOTHING = 0.05
MAX_ROUNDS = 80
STALL_ROUNDS = 10  # without progress, after which only noise is being searched
SMALLEST = 1e-14  # distance between curves that is not rounding, in widths of Θ


def cross_entropy(
    flow: Flow, best: Incumbent, radius: float, tol: float, axes: int
) -> Trials:
    """Draw seeds from a normal distribution, and fit the next one to the best of them.

    The first has the standard deviation `radius`, in widths of Θ, in the first `axes`
    parameters. The search ends when the bounds of the elite agree within `tol`.
    """
    region = flow.region
    tangent = best.curve.at(best.curve.mode)[1] / region.width
    root = radius * np.eye(len(tangent), axes)  # of the covariance
    if not tangent[axes:].any():
        # Moving a seed along its curve changes nothing.
        root = root @ null_space(tangent[:axes].T)
    dimension = root.shape[1]
    if not dimension:
        return
    elite_size = round(ELITE * (dimension + 1)) + 1
    normal = ndtri(quasi_random(dimension, POPULATION * (dimension + 1) * MAX_ROUNDS))
    elite = [best.curve]
    history: list[tuple[float, float]] = []
    for draws in np.split(normal, MAX_ROUNDS, axis=1):
        centre = best.curve
        seeds = region.clipped(centre.peak + region.width * (root @ draws))
        curves = yield np.unique(seeds, axis=1)
        elite = sorted([*elite, *filter(None, curves)], key=lambda curve: -curve.bound)
        best.offer(elite[:1])

        # Different seeds may lie on one curve, which counts once.
        crossings = _crossings(flow, best.curve, [centre, *elite[: 3 * elite_size]])
        offsets = crossings[:, 1:] - crossings[:, :1]
        offsets[axes:] = 0
        chosen = first_occurrences((offsets / np.abs(root).max()).round(4))[:elite_size]
        elite = [elite[index] for index in chosen]

        spread = INFLATION * offsets[:, chosen] / np.sqrt(len(chosen))
        both = np.hstack([spread, np.sqrt(SMOOTHING) * root])
        vectors, sizes, _ = np.linalg.svd(both, full_matrices=False)
        root = (vectors * sizes)[:, :dimension]

        collapsed = sizes[0] < SMALLEST
        best.predicted_gain = np.inf
        if len(elite) == elite_size or collapsed:
            best.predicted_gain = 1 - elite[-1].bound / elite[0].bound
        history.append((best.predicted_gain, elite[0].bound))
        if best.predicted_gain <= tol or collapsed or _stalled(history):
            return


def poll(flow: Flow, best: Incumbent) -> Trials:
    """Try a few seeds nearby, in case a gradient has missed a saddle or a jump."""
    peak = best.curve.peak
    radii = np.repeat([3e-2, 1e-3, 3e-5], 4)
    moves = flow.region.width * radii * (2 * quasi_random(len(peak), len(radii)) - 1)
    curves = yield flow.region.clipped(peak + np.hstack([moves, -moves]))
    best.offer(curves)


def _stalled(history: list[tuple[float, float]]) -> bool:
    """Whether the last rounds neither halved the predicted gain nor achieved it."""
    if len(history) <= STALL_ROUNDS:
        return False
    old_gain, old_bound = history[-STALL_ROUNDS]
    gain, bound = history[-1]
    return gain > old_gain / 2 and bound < old_bound * (1 + gain)


def _crossings(flow: Flow, best: Candidate, curves: list[Candidate]) -> Array:
    """Where curves cross the plane that is normal to the best one at its peak.

    The offsets (p, m) from that peak are in widths of Θ, by Newton's method in s.
    """
    width = flow.region.width
    origin, tangent = best.at(best.mode)
    normal = tangent / width / np.linalg.norm(tangent / width)
    offsets = []
    for curve in curves:
        s = curve.mode
        for _ in range(4):
            point, tangent = curve.at(s)
            offset = (point - origin) / width
            height = np.vdot(normal, offset)
            rate = np.vdot(normal, tangent / width)
            if rate <= 0 or abs(height) < SMALLEST:
                break
            s = s - height / rate
        offsets.append(offset - normal * height)
    return np.hstack(offsets)
