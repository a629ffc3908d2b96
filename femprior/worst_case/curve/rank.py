"""The bounds of the curves through many seeds: accurate for the best, and rough for those far behind."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from femprior.arrays import Array
from femprior.domains.grid import runs
from femprior.domains.paths import Paths
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.states import RULE, Cells, States
from femprior.worst_case.curve.trace import Traced, trace

BEHIND = 0.03  # of its distance from the best, to which a curve's bound is resolved
MOST_ROUNDS, MOST_CELLS = 24, 200  # of refinement; on one curve
NARROWEST = 1e-9  # cell, relative to its curve
FAR = 100  # a cell with so many times its share of the error is cut in four, not in two
SUPPORT = 1e-10  # of the peak density: where the prior ends for the search
OUTLINE = 256  # points that stand for a curve when distances are measured
HUGE = 1e100  # stands for a potential that is not finite

_POWERS = np.vander(RULE.points[0, 1:-1] - 0.5, increasing=True)
_SLOPES = np.polynomial.polynomial.polyvander(
    RULE.points[0] - 0.5, len(_POWERS) - 2
) @ (np.polynomial.polynomial.polyder(np.linalg.inv(_POWERS)))


@dataclass(frozen=True, eq=False)
class Ranked:
    """Curves with their bounds (m,) and its relative errors; the bound is 0 where there is no curve.

    The prior peaks at s = `peak`, and is negligible outside the range `support` (2, m).
    """

    seeds: Array
    traced: Traced
    bound: Array
    error: Array
    peak: Array
    support: Array
    cells: Cells


@dataclass(frozen=True, eq=False)
class Candidate:
    """One of the ranked curves."""

    among: Ranked
    index: int

    @property
    def bound(self) -> float:
        return float(self.among.bound[self.index])

    @property
    def seed(self) -> Array:
        return self.among.seeds[:, [self.index]]

    @property
    def path(self) -> Paths:
        return self.among.traced.paths.curve(self.index)

    @property
    def cells(self) -> Cells:
        return self.among.cells[self.among.cells.owner == self.index]

    @property
    def summit(self) -> tuple[Array, Array]:
        """The point and the tangent (p, 1) where the prior peaks."""
        return self.among.traced.paths.at(self.among.peak[[self.index]], self.index)

    def distances(self, points: Array, width: Array) -> Array:
        """How far points (p, m) are from the prior's support, in these widths (p, 1)."""
        s = self.among.support[0, self.index] + np.linspace(0, self.extent, OUTLINE)
        return cdist(
            (points / width).T, (self.among.traced.paths.at(s, self.index)[0] / width).T
        ).min(axis=1)

    @property
    def extent(self) -> float:
        """The length in s of the prior's support."""
        return float(np.ptp(self.among.support[:, self.index]))


def rank_seeds(
    flow: Flow,
    seeds: Array,
    tilted: bool,
    accuracy: float,
    horizon: Array | float = np.inf,
) -> Ranked:
    return rank(flow, seeds, trace(flow, seeds, accuracy, horizon), tilted, accuracy)


def rank(
    flow: Flow, seeds: Array, traced: Traced, tilted: bool, accuracy: float
) -> Ranked:
    """By the bound of each curve's ground state or, if `tilted`, of its best prior."""
    paths = traced.paths
    bound, error, peak, first, last = np.zeros((5, paths.count))
    cells = _sampled(flow, paths, *_first_cells(paths))
    finished = [cells[:0]]
    for remaining in range(MOST_ROUNDS, -1, -1):
        if not len(cells.owner):
            break
        states, curves = States(cells, tilted, accuracy), cells.owner[cells.starts]
        errors, (low, high) = states.errors(), paths.ends[:, cells.owner]
        bound[curves], error[curves] = (
            np.nan_to_num(states.bound),
            cells.total(errors[None]),
        )
        s = low + (high - low) * cells.points
        peak[curves] = cells.at_top(states.density, s)
        faint = states.density < -SUPPORT * cells.least(-states.density)[cells.index]
        faint[[0, -1]] = faint[
            [1, -2]
        ]  # ψ is zero at a curve's end, even if the prior reaches it
        first[curves], last[curves] = (
            sign * cells.least(np.where(faint, np.inf, sign * s)) for sign in (1, -1)
        )
        allowed = np.maximum(accuracy, BEHIND * (1 - bound / (bound.max() + 1e-300)))[
            cells.owner
        ]
        counts = np.bincount(cells.index)[cells.index]
        excess = errors * counts / allowed
        marked = (
            (excess > 1) & (error[cells.owner] > allowed) & (cells.width > NARROWEST)
        )
        marked &= (counts < MOST_CELLS) & (remaining > 0)
        going = cells.total(marked[None])[cells.index] > 0
        finished.append(cells[~going])
        parts = np.where(excess[marked] > FAR, 4, 2)
        owner, left, width = (part[marked].repeat(parts) for part in cells.parts[:3])
        width = width / parts.repeat(parts)
        children = _sampled(
            flow, paths, owner, left + width * runs(0 * parts, parts), width
        )
        cells = Cells.join(cells[going & ~marked], children)
    return Ranked(
        seeds,
        traced,
        bound,
        error,
        peak,
        np.array([first, last]),
        Cells.join(*finished),
    )


def _first_cells(paths: Paths) -> tuple[Array, Array, Array]:
    """Two cells on each side of the seed, or four in all if the seed is at an end."""
    curves = np.unique(paths.owner)
    low, high = paths.ends[:, curves]
    seed = -low / (high - low)
    seed[np.minimum(seed, 1 - seed) < 1e-4] = 0.5
    nodes = np.array([0 * seed, seed / 2, seed, (1 + seed) / 2, 0 * seed + 1]).T
    return curves.repeat(4), nodes[:, :-1].ravel(), np.diff(nodes).ravel()


def _sampled(
    flow: Flow, paths: Paths, owner: Array, left: Array, width: Array
) -> Cells:
    """The cells with V = nM and N, from each curve's own tangent when it is scaled to unit length in s."""
    shape = (len(RULE.weights), len(owner))
    if not len(owner):
        return Cells(owner, left, width, np.empty(shape), np.empty(shape))
    low, high = paths.ends[:, owner]
    s = low + (high - low) * (left + RULE.points.T * width)
    theta, tangent = paths.at(s.ravel(), np.tile(owner, len(s)))
    tangent *= np.tile(high - low, len(s))
    with np.errstate(all="ignore"):
        V = flow.problem.n * flow.information(theta, tangent).reshape(shape)
        if flow.problem.linear_targets is not None:
            N = (flow.problem.linear_targets @ tangent).reshape(shape)
        else:
            target = flow.target(theta).reshape(shape)[1:-1]
            N = _SLOPES @ (target - target[0]) / width
    V[[0, -1]] = np.where(V[[0, -1]] < HUGE, V[[0, -1]], V[[1, -2]])
    return Cells(
        owner, left, width, np.where(V < HUGE, V, HUGE), np.where(np.isfinite(N), N, 0)
    )
