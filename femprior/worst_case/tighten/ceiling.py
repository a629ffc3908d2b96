"""The dual problem: a number that no bound of the Gill-Levit family can pass.

For any continuous means c_j, with biases b_j = c_j − β_j, every such bound is at most the supremum over Θ of

    r = Σ b_j² + Σ ∇c_jᵀ (nF)⁻¹ ∇c_j.

Where F is singular, ∇c must vanish along its null directions, which floating point cannot do exactly. So F
is raised by a slack, and the ceiling by what that slack could hide.
"""

from dataclasses import dataclass
from functools import partial
from math import factorial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.setting import cholesky
from femprior.distributions import Profile
from femprior.fem.climb import Points, climb, everywhere
from femprior.fem.cone import least_peak
from femprior.fem.element import lagrange, lattice
from femprior.fem.function import Function
from femprior.fem.rows import Rows
from femprior.fem.space import Space
from femprior.problem import Problem

# The slack is the slope of c along a null direction, in units of √r per width of Θ. It can add up along a
# line of flux, and those are taken to be at most so many widths long; in one dimension that is certain.
LONGEST_PATH = {1: 1, 2: 4, 3: 4}
LEAST_SLACK = 1e-6  # below this its square is lost to rounding
DENSITY = {1: 4, 2: 2, 3: 2}  # sample points along an edge, per order
LEAST_POINTS = {1: 4096, 2: 16384, 3: 32768}  # among which the supremum is sought, on however few cells
POLE = 2  # r so many times its level between the points has a pole there, ...
BLIND = 1e-3  # ... in the cells where the slack is this share of F or more
MARGIN = 1e-9  # for the rim of each cell, which the search keeps clear of
EXCHANGES = 3  # solves on one mesh, each with the last one's worst points added


@dataclass(frozen=True, eq=False)
class Means:
    """c_j = anchor · β_j + a polynomial on each cell, with nodal values (k, b, cells)."""

    problem: Problem
    space: Space
    nodal: Array
    anchor: float  # 1 or 0
    centre: Array  # (k,): taken off β, so that no digits are lost
    slack: float

    def operator(self, points: Points, whiten: Array | None = None) -> tuple[Array, Array]:
        """Coefficients (1 + p, 1 + p, q, c) and an offset (1 + p, k, q, c) of a vector of length √r."""
        p, shape = self.problem.dimension, points.theta.shape[1:]
        whiten = whitener(self.problem, points, self.slack) if whiten is None else whiten
        coefficients = np.zeros((1 + p, 1 + p, *shape))
        coefficients[0, 0] = 1
        coefficients[1:, 1:] = np.einsum("abqc,dbqc->adqc", whiten, points.inverse)
        offset = np.zeros((1 + p, len(self.centre), *shape))
        if self.anchor:
            offset[1:] = np.einsum("abqc,kb->akqc", whiten, np.asarray(self.problem.linear_targets))
        else:
            offset[0] = self.centre[:, None, None] - points.shaped(self.problem.target_values(*points.at))
        return coefficients, offset

    def risk(self, points: Points) -> Array:
        """r (q, c) at the points."""
        coefficients, offset = self.operator(points)
        z = offset + np.einsum("rsqc,ksqc->rkqc", coefficients, points.jet(self.space.order, self.nodal))
        return np.einsum("rkqc,rkqc->qc", z, z)

    def parts(self, points: Points) -> tuple[Array, Array]:
        """The biases (k, q, c) and the gradients of the means (k, p, q, c)."""
        jet = points.jet(self.space.order, self.nodal)
        bias, slope = jet[:, 0], np.einsum("dbqc,kdqc->kbqc", points.inverse, jet[:, 1:])
        if self.anchor:
            return bias, slope + np.asarray(self.problem.linear_targets)[..., None, None]
        targets = points.shaped(self.problem.target_values(*points.at))
        return bias + self.centre[:, None, None] - targets, slope

    def profiles(self) -> dict[str, Profile]:
        """The bias of each target, as a function of θ."""
        several = len(self.nodal) > 1
        own = [Function(self.space.mesh, self.space.order, nodal.T) for nodal in self.nodal]
        return {
            f"bias{j if several else ''}": f
            if self.anchor
            else partial(_bias, self.problem, f, j, self.centre[j])
            for j, f in enumerate(own)
        }


@dataclass(frozen=True, eq=False)
class Ceiling:
    """The supremum of r for some means, and where a finer mesh could lower it."""

    value: float
    level: float  # the largest r at the sample points
    means: Means
    pressure: Array  # (cells,): each cell's share in holding up the largest r at the sample points
    overshoot: Array  # (cells,): by how much r passes that between the sample points


def lowest_ceiling(problem: Problem, space: Space, centre: Array, tol: float, enough: float) -> Ceiling:
    """The means of this space whose largest r is least, to about tol, if it could be as low as `enough`."""
    mesh, p = space.mesh, problem.dimension
    slack = max(tol / LONGEST_PATH[p], LEAST_SLACK)
    steps = DENSITY[p] * space.order + (p > 1)
    points = everywhere(mesh, lagrange(p, steps).nodes)
    trials = [Means(problem, space, np.zeros(0), anchor, centre, slack) for anchor in (0, 1)]
    trials = trials if problem.linear_targets is not None else trials[:1]
    start = min(trials, key=lambda means: (means.operator(points)[1] ** 2).sum(axis=(0, 1)).max())
    weakness, weakest = climb(partial(_weakness, problem, slack), points, few=True)
    hidden = LONGEST_PATH[p] * slack * min(slack * np.sqrt(weakness.max()), 1)
    checks = max(steps + space.order - 1, round((factorial(p) * LEAST_POINTS[p] / mesh.size) ** (1 / p)))
    best, blind, zeros = None, np.zeros(mesh.size, bool), Points(mesh, points.cells, weakest)
    for attempt in range(EXCHANGES):
        points = points.extended(weakest)
        whiten = np.where(blind, whitener(problem, zeros, slack), whitener(problem, points, slack))
        means, pressure = _level(start, points, whiten, tol)
        level = means.risk(points).max()
        tops, weakest = climb(
            means.risk, everywhere(mesh, lattice(p, checks)).extended(points.each[:, points.shared :])
        )
        value = float(tops.max()) * (1 + hidden / 2) ** 2 * (1 + MARGIN)
        if best is None or value < best.value:
            best = Ceiling(value, level, means, pressure, (tops - level).clip(0))
        # Another solve halves what lies between the points. It pays if that is enough, or the main fault.
        between, miss = tops.max() - level, value - enough
        if miss <= 0 or between < min(2 * miss, miss / 2 + 2 * tol * level):
            break
        # No polynomial is flat along a curve of zeros of F, unless it is flat on the whole cell.
        if attempt and p > 1 and tops.max() > POLE * level:
            blind = weakness * slack**2 > BLIND
    assert best is not None
    return best


def whitener(problem: Problem, points: Points, slack: float) -> Array:
    """The inverse (p, p, q, c) of the Cholesky factor of nF + (slack/width)²."""
    p, widths = problem.dimension, np.ptp(problem.domain.bounds, axis=0)
    information = problem.information(*points.at, strict=False)
    finite = np.isfinite(information.reshape(-1, information.shape[-1]).sum(axis=0))
    information = points.shaped(problem.n * np.where(finite, information, 0))
    lower = cholesky(information, (slack / widths[:, None, None]) ** 2)
    inverse = np.zeros((p, p, *points.theta.shape[1:]))
    for a in range(p):
        known = np.einsum("bqc,bdqc->dqc", lower[a, :a], inverse[:a])
        inverse[a] = (np.eye(p)[a, :, None, None] - known) / lower[a, a]
    return inverse * points.shaped(finite)  # a point where F is infinite or undefined constrains nothing


def _level(start: Means, points: Points, whiten: Array, tol: float) -> tuple[Means, Array]:
    """The means with the least largest r at these points, and each cell's share in it."""
    space = start.space
    coefficients, offset = start.operator(points, whiten)
    rows = Rows(space, coefficients, points.basis(space.order))
    x, shares = least_peak(rows, offset.transpose(3, 2, 0, 1), tol / 4)
    nodal = np.stack([space.gather(column) for column in rows.original(x).T])
    return Means(start.problem, space, nodal, start.anchor, start.centre, start.slack), shares.sum(axis=1)


def _weakness(problem: Problem, slack: float, points: Points) -> Array:
    widths = np.ptp(problem.domain.bounds, axis=0)
    return ((whitener(problem, points, slack) / widths[:, None, None]) ** 2).sum(axis=(0, 1))


def _bias(problem: Problem, mean: Function, target: int, centre: float, theta: Array) -> Array:
    return mean(theta) + centre - problem.target_values(theta)[target]
