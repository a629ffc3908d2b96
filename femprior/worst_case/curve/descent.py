"""Refining a curve by sequential quadratic programming, for any number of parameters.

The bound is smooth in the seed and the two ends, and the walls of Θ are constraints on them. Every iterate is
a real curve inside Θ, which SciPy's constrained optimisers would not ensure.
"""

import numpy as np
from scipy.optimize import nnls

from femprior.arrays import Array
from femprior.worst_case.curve.cloud import Climb, Steps
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.variation import Variation
from femprior.worst_case.curve.walls import walls

MOST_STEPS = 150
POINTS = 1025  # along the prior's support, at which the walls are looked for
RADIUS = 0.3  # the longest move of any variable
LENGTHS = np.array([1, 2.5, 0.4, 0.1, 0.01])  # multiples of the step that are tried
BENDS = (
    0.03,
    1.0,
)  # a step d also keeps these multiples of |d|² from the walls, since curves bend
CENTRED = (
    0.15  # a seed nearer than this to an end of the support is moved to the summit
)
SOFTEST = 1e-8  # curvature that is assumed at first, relative to the greatest
CAUTION = 30  # the predicted gain may be this much too low, along a valley that has not been explored
PROBE = 1e-3  # in widths of Θ, for the first guess at the curvature


def quadratic_step(
    hessian: Array, gradient: Array, rows: Array, limits: Array
) -> tuple[Array, Array]:
    """The d that minimises gᵀd + dᵀHd/2 with rows · d ≤ limits, and the multipliers; zeros if there is none.

    It is a least-distance problem, as in Lawson and Hanson, Solving Least Squares Problems.
    """
    values, vectors = np.linalg.eigh(hessian)
    root = vectors / np.sqrt(np.maximum(values, 1e-14 * values[-1]))
    free, slopes = -root.T @ gradient, rows @ root
    size, norms = np.linalg.norm(free) + 1e-300, np.linalg.norm(slopes, axis=1) + 1e-100
    system = np.vstack([-slopes.T, (slopes @ free - limits) / size]) / norms
    weights = nnls(system, np.eye(len(system))[-1], maxiter=30 * len(rows))[0]
    if (room := 1 - system[-1] @ weights) < 1e-10:
        return 0 * gradient, 0 * limits
    multipliers = size * weights / room / norms
    return root @ (free - slopes.T @ multipliers), multipliers


class _Model:
    """The linearised bound and walls at one curve."""

    def __init__(self, flow: Flow, variation: Variation) -> None:
        self.variation, self.gradient, size = (
            variation,
            variation.gradient,
            len(variation.gradient),
        )
        ends = np.where(variation.walled, variation.path.ends[:, 0], variation.support)
        self.s = np.linspace(ends[0], ends[1], POINTS)
        self.point, self.normal, gaps = walls(flow.region, variation.path.at(self.s)[0])
        # A move of the seed along the curve changes nothing, so it is ruled out.
        along = np.append(variation.path.at(np.zeros(1))[1] / flow.region.width, [0, 0])
        self.gauge = np.outer(along, along) / (along @ along)
        self.rows = np.vstack([self.pushes(self), np.eye(size), -np.eye(size)])
        self.limits = np.append(gaps, np.full(2 * size, RADIUS))
        self.inner = np.pad((self.point > 0) & (self.point < POINTS - 1), (0, 2 * size))

    def pushes(self, other: "_Model") -> Array:
        """How each variable moves this curve toward another model's walls, (k, p + 2)."""
        nodes, motion = self.variation.s, self.variation.motion
        places = np.interp(self.s[other.point], nodes, np.arange(len(nodes)))
        below = np.minimum(places.astype(int), len(nodes) - 2)
        first, second = (
            (other.normal[:, None] @ motion[below + k])[:, 0] for k in (0, 1)
        )
        return first + (places - below)[:, None] * (second - first)

    def step(self, hessian: Array, margin: float = 0) -> tuple[Array, Array]:
        """The step, and the forces of the walls."""
        stiff = hessian + 100 * hessian.diagonal().max() * self.gauge
        step, forces = quadratic_step(
            stiff, self.gradient, self.rows, self.limits - margin * self.inner
        )
        return step, forces[: len(self.point)]


def descent(flow: Flow, climb: Climb, goal: float, tilted: bool) -> Steps:
    """Improve the curve until the predicted gain is within the goal, or no trial gains."""
    region, hessian, last, failures = flow.region, None, None, 0
    for count in range(MOST_STEPS):
        low, high = climb.best.among.support[:, climb.best.index]
        if min(-low, high) < CENTRED * (high - low):
            (same,) = yield region.clipped(climb.best.summit[0])
            if same and same.bound >= (1 - goal) * climb.best.bound:
                climb.best, last = same, None
        curve = climb.best
        model = _Model(flow, Variation(flow, curve, tilted))
        if hessian is None:
            hessian = _first_hessian(flow, curve.seed, model.variation)
        step, forces = model.step(hessian)
        if last is not None:
            hessian = _updated(
                hessian,
                *_secant(last[0], model, (curve.seed - last[1]) / region.width, forces),
            )
            step = model.step(hessian)[0]
        predicted = -float(model.gradient @ step)
        if CAUTION * predicted <= goal:
            climb.hope = goal
            return
        trials = [np.outer(step, LENGTHS)]
        if (model.limits - model.rows @ step < step @ step)[model.inner].any():
            trials += [
                np.outer(model.step(hessian, bend * (step @ step))[0], [1, 0.3])
                for bend in BENDS
            ]
        if region.facets is not None and region.facets.hollow.any():
            # The walls do not foresee a re-entrant corner. The box axes can still gain while the others wait.
            pinned = np.diag(
                hessian.diagonal().max()
                / SOFTEST
                * (np.arange(len(step)) < region.meshed)
            )
            trials.append(np.outer(model.step(hessian + pinned)[0], [1, 0.3]))
            trials[-1][: region.meshed] = 0
        curves = yield region.clipped(
            curve.seed + region.width * np.hstack(trials)[:-2]
        )
        climb.offer([trial for trial in curves if trial])
        gain = climb.best.bound / curve.bound - 1
        climb.hope = max(predicted, gain) if count >= 2 else np.inf
        failures = failures + 1 if gain < min(goal, predicted) / CAUTION else 0
        if failures == 2:
            climb.hope = predicted
            return
        last, hessian = ((model, curve.seed), hessian) if gain > 0 else (None, None)


def _first_hessian(flow: Flow, seed: Array, variation: Variation) -> Array:
    """From the curvature of M at the seed, from P ∝ 1/length², and from the size of the gradient."""
    region, p = flow.region, len(seed)
    moves = PROBE * region.width * np.eye(p)
    signs = np.append(np.where(region.contains(seed + 2 * moves), 1, -1), 0)
    moves, (i, j) = np.pad(moves, ((0, 0), (0, 1))) * signs, np.triu_indices(p + 1)
    points = seed + moves[:, i] + moves[:, j]
    inside, M = region.contains(points), np.full((p + 1, p + 1), np.nan)
    points, i, j = points[:, inside], i[inside], j[inside]
    M[i, j] = M[j, i] = flow.information(points, flow.velocity(points))
    with np.errstate(all="ignore"):
        curvature = (
            (M - M[-1] - M[:, -1:] + M[-1, -1]) * np.outer(signs, signs) / PROBE**2
        )
        curvature *= flow.problem.n / variation.energy
    values, vectors = np.linalg.eigh(
        np.where(np.isfinite(curvature), curvature, 0)[:p, :p]
    )
    hessian = np.diag(
        np.abs(variation.gradient) / RADIUS
        + np.append(np.zeros(p), [6 * variation.kinetic] * 2)
    )
    hessian[:p, :p] += vectors * np.abs(values) @ vectors.T
    return hessian + SOFTEST * hessian.diagonal().max() * np.eye(p + 2)


def _secant(
    old: _Model, new: _Model, move: Array, forces: Array
) -> tuple[Array, Array]:
    """The step that was taken, and the change in the gradient of the Lagrangian."""
    before, after = old.variation, new.variation
    length = np.ptp(after.support)
    ends = (after.support - before.support) / length * (before.walled & after.walled)
    units = np.append(np.ones(len(move)), [length / np.ptp(before.support)] * 2)
    change = (
        new.gradient
        + forces @ new.pushes(new)
        - (old.gradient + forces @ old.pushes(new)) * units
    )
    return np.append(move, ends), change


def _updated(hessian: Array, move: Array, change: Array) -> Array:
    """BFGS, with Powell's damping to keep it positive definite."""
    expected = hessian @ move
    assumed, found = move @ expected, move @ change
    if not assumed > 0:
        return hessian
    if found < 0.2 * assumed:
        change = expected + (change - expected) * 0.8 * assumed / (assumed - found)
    return (
        hessian
        + np.outer(change, change) / (move @ change)
        - np.outer(expected, expected) / assumed
    )
