"""The bounds of many curves: accurate for the best, and coarse for those far behind."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial
from scipy.spatial.distance import cdist

from femprior.arrays import TINY, Array
from femprior.domains.grid import runs
from femprior.domains.paths import Paths
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.states import RULE, CurveCells, CurveStates
from femprior.worst_case.curve.trace import TracedCurves, trace

# A curve's bound is resolved to this share of its distance from the best bound.
RESOLUTION = 0.03
# The limits of refinement: rounds, cells on a curve, and a cell's share of its curve.
MAX_ROUNDS = 24
MAX_CELLS = 200
MIN_WIDTH = 1e-9
# The prior's support ends where its density falls below this share of the peak.
SUPPORT = 1e-10
HUGE = 1e100  # stands for a potential that is not finite

# From values at the Gauss points of a cell to derivatives at all points of the rule.
_X = RULE.points[0] - 0.5
_FIT = np.linalg.inv(np.vander(_X[1:-1], increasing=True))
_DIFFERENTIATE = polynomial.polyvander(_X, len(_FIT) - 2) @ polynomial.polyder(_FIT)


@dataclass(frozen=True, eq=False)
class RankedCurves:
    """m curves with their bounds."""

    seeds: Array  # (p, m)
    traced: TracedCurves
    bound: Array  # (m,): 0 where there is no curve
    error: Array  # (m,): the relative error of the bound
    mode: Array  # (m,): the s at which the prior peaks
    support: Array  # (2, m): the range of s outside which it is negligible
    cells: CurveCells


@dataclass(frozen=True, eq=False)
class Candidate:
    """One of the ranked curves."""

    among: RankedCurves
    index: int

    @property
    def bound(self) -> float:
        return float(self.among.bound[self.index])

    @property
    def error(self) -> float:
        return float(self.among.error[self.index])

    @property
    def seed(self) -> Array:
        return self.among.seeds[:, [self.index]]

    @property
    def support(self) -> Array:
        return self.among.support[:, self.index]

    @property
    def path(self) -> Paths:
        return self.among.traced.paths.curve(self.index)

    @property
    def cells(self) -> CurveCells:
        return self.among.cells[self.among.cells.owner == self.index]

    @property
    def mode(self) -> Array:
        """The s (1,) at which the prior peaks."""
        return self.among.mode[[self.index]]

    @property
    def peak(self) -> Array:
        """The point θ (p, 1) at which it does."""
        return self.at(self.mode)[0]

    def at(self, s: Array) -> tuple[Array, Array]:
        """The points and the tangents (p, m) at s (m,)."""
        return self.among.traced.paths.at(s, self.index)

    def distances(self, points: Array, width: Array) -> Array:
        """How far points (p, m) are from the prior's support, in widths (p, 1)."""
        own = self.at(np.linspace(self.support[0], self.support[1], 256))[0]
        return cdist((points / width).T, (own / width).T).min(axis=1)


def rank_seeds(
    flow: Flow,
    seeds: Array,
    best_prior: bool,
    accuracy: float,
    horizon: Array | float = np.inf,
) -> RankedCurves:
    """Trace the curves through seeds (p, m) up to |s| = horizon, and rank them."""
    traced = trace(flow, seeds, accuracy, horizon)
    return rank(flow, seeds, traced, best_prior, accuracy)


def rank(
    flow: Flow, seeds: Array, traced: TracedCurves, best_prior: bool, accuracy: float
) -> RankedCurves:
    """The bound of each curve's ground state or best prior, by h-refinement."""
    paths = traced.paths
    bound, error, mode = np.zeros((3, paths.count))
    support = np.zeros((2, paths.count))
    cells = _first_cells(flow, paths)
    finished = [cells[:0]]
    for rounds_left in range(MAX_ROUNDS, -1, -1):
        if not len(cells.owner):
            break
        states = CurveStates(cells, best_prior, accuracy)
        errors = states.errors()
        curves = cells.owner[cells.starts]
        bound[curves] = np.nan_to_num(states.bound)
        error[curves] = cells.sum(errors[None])
        mode[curves], support[:, curves] = _mode_and_support(paths, states)

        # Mark the cells that have more than an equal share of the error allowed.
        behind = 1 - bound / (bound.max() + TINY)
        allowed = np.maximum(accuracy, RESOLUTION * behind)[cells.owner]
        counts = np.bincount(cells.interval)[cells.interval]
        excess = errors * counts / allowed
        marked = (excess > 1) & (error[cells.owner] > allowed)
        marked &= (cells.width > MIN_WIDTH) & (counts < MAX_CELLS) & (rounds_left > 0)

        unfinished = cells.sum(marked[None])[cells.interval] > 0
        finished.append(cells[~unfinished])
        parts = np.where(excess[marked] > 100, 4, 2)
        children = _subdivided(flow, paths, cells[marked], parts)
        cells = CurveCells.join(cells[unfinished & ~marked], children)
    cells = CurveCells.join(*finished)
    return RankedCurves(seeds, traced, bound, error, mode, support, cells)


def _mode_and_support(paths: Paths, states: CurveStates) -> tuple[Array, Array]:
    cells = states.cells
    low, high = paths.ends[:, cells.owner]
    s = low + (high - low) * cells.points
    negligible = states.density < SUPPORT * cells.max(states.density)[cells.interval]
    # ψ is zero at the end of a curve even if the prior reaches it, so the check points
    # count as their neighbours do.
    negligible[[0, -1]] = negligible[[1, -2]]
    first = cells.min(np.where(negligible, np.inf, s))
    last = cells.max(np.where(negligible, -np.inf, s))
    return cells.at_max(states.density, s), np.array([first, last])


def _first_cells(flow: Flow, paths: Paths) -> CurveCells:
    """Two cells on each side of the seed, or four equal ones if it is at an end."""
    curves = np.unique(paths.owner)
    low, high = paths.ends[:, curves]
    seed = -low / (high - low)
    seed[np.minimum(seed, 1 - seed) < 1e-4] = 0.5
    nodes = np.array([0 * seed, seed / 2, seed, (1 + seed) / 2, 0 * seed + 1]).T
    left = nodes[:, :-1].ravel()
    return _sampled(flow, paths, curves.repeat(4), left, np.diff(nodes).ravel())


def _subdivided(
    flow: Flow, paths: Paths, cells: CurveCells, parts: Array
) -> CurveCells:
    """Each cell cut into so many equal parts (c,)."""
    width = (cells.width / parts).repeat(parts)
    left = cells.left.repeat(parts) + width * runs(0 * parts, parts)
    return _sampled(flow, paths, cells.owner.repeat(parts), left, width)


def _sampled(
    flow: Flow, paths: Paths, owner: Array, left: Array, width: Array
) -> CurveCells:
    """These cells with their V and N, when each curve's s is scaled to length 1."""
    shape = (len(RULE.weights), len(owner))
    if not len(owner):
        return CurveCells(owner, left, width, np.empty(shape), np.empty(shape))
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
            N = _DIFFERENTIATE @ (target - target[0]) / width
    # A check point that hits a pole takes the value of its neighbour.
    V[[0, -1]] = np.where(V[[0, -1]] < HUGE, V[[0, -1]], V[[1, -2]])
    V = np.where(V < HUGE, V, HUGE)
    return CurveCells(owner, left, width, V, np.where(np.isfinite(N), N, 0))
