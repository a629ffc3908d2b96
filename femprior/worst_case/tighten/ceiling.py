"""The dual problem: a number that no bound of the Gill-Levit family can pass.

For any continuous means c_j, with biases b_j = c_j − β_j, every such bound is at most the supremum over Θ of

    r = Σ b_j² + Σ ∇c_jᵀ (nF)⁻¹ ∇c_j.

Where F is singular, it is raised by a slack; see `slack`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import factorial

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Profile
from femprior.domains.mesh import Mesh
from femprior.fem.element import lagrange, lattice
from femprior.fem.function import Function
from femprior.fem.maximise import CellPoints, cell_maxima, in_every_cell
from femprior.fem.sampled_operator import SampledOperator
from femprior.fem.space import Space
from femprior.numerics.cone import minimise_largest_norm
from femprior.problem import Problem
from femprior.worst_case.tighten.slack import choose_slack, whitener

DENSITY = {
    1: 4,
    2: 3,
    3: 2,
}  # sample points along an edge, per order; with fewer, r swings between them
LEAST_POINTS = {
    1: 4096,
    2: 16384,
    3: 32768,
}  # among which the supremum is sought, on however few cells
CLOSER = 8  # times as many where F has narrow valleys, which give r narrow ridges
POLE = 1.1  # where r stays so many times its level, the whole cell is given the F of the worst place
MARGIN = 1e-9  # for the rim of each cell, which the search keeps clear of
EXCHANGES = 3  # solves on one mesh, each with the last one's worst points added; two more if poles remain


@dataclass(frozen=True, eq=False)
class Means:
    """c_j = anchor · β_j + a polynomial on each cell, with nodal values (k, b, cells)."""

    problem: Problem
    space: Space
    nodal: Array
    anchor: float  # 1 or 0
    centre: Array  # (k,): taken off β, so that no digits are lost
    slack: float

    def operator(
        self, points: CellPoints, whiten: Array | None = None
    ) -> tuple[Array, Array]:
        """Coefficients (1 + p, 1 + p, q, c) and an offset (1 + p, k, q, c) of a vector of length √r."""
        p, shape = self.problem.dimension, points.theta.shape[1:]
        whiten = (
            whitener(self.problem, points, self.slack) if whiten is None else whiten
        )
        coefficients = np.zeros((1 + p, 1 + p, *shape))
        coefficients[0, 0] = 1
        coefficients[1:, 1:] = np.einsum("abqc,dbqc->adqc", whiten, points.inverse)
        offset = np.zeros((1 + p, len(self.centre), *shape))
        if self.anchor:
            offset[1:] = np.einsum(
                "abqc,kb->akqc", whiten, np.asarray(self.problem.linear_targets)
            )
        else:
            offset[0] = self.centre[:, None, None] - points.kept(
                self.problem.target_values
            )
        return coefficients, offset

    def risk(self, points: CellPoints) -> Array:
        """r (q, c) at the points."""
        coefficients, offset = self.operator(points)
        z = offset + np.einsum(
            "rsqc,ksqc->rkqc", coefficients, points.jet(self.space.order, self.nodal)
        )
        return np.einsum("rkqc,rkqc->qc", z, z)

    def parts(self, points: CellPoints) -> tuple[Array, Array]:
        """The biases (k, q, c) and the gradients of the means (k, p, q, c)."""
        jet = points.jet(self.space.order, self.nodal)
        bias, slope = (
            jet[:, 0],
            np.einsum("dbqc,kdqc->kbqc", points.inverse, jet[:, 1:]),
        )
        if self.anchor:
            return bias, slope + np.asarray(self.problem.linear_targets)[
                ..., None, None
            ]
        targets = points.kept(self.problem.target_values)
        return bias + self.centre[:, None, None] - targets, slope

    def profiles(self) -> dict[str, Profile]:
        """The bias of each target, as a function of θ."""
        own = [
            Function(self.space.mesh, self.space.order, nodal.T) for nodal in self.nodal
        ]
        if self.anchor:
            return named(own)
        return named(
            [
                partial(_bias, self.problem, f, j, self.centre[j])
                for j, f in enumerate(own)
            ]
        )


@dataclass(frozen=True, eq=False)
class Ceiling:
    """The supremum of r for some means, and where a finer mesh could lower it."""

    value: float
    sure: bool  # whether it is proved; else it only tells where and how far to refine
    level: float  # the largest r at the sample points
    means: Means
    blinded: bool  # whether some cells were given the F of their worst place
    pressure: Array  # (cells,): each cell's share in holding up the largest r at the sample points
    overshoot: Array  # (cells,): by how much r passes that between the sample points, or blinding raised it


def lowest_ceiling(
    problem: Problem, space: Space, centre: Array, tol: float, enough: float
) -> Ceiling:
    """The means of this space whose largest r is least, to about tol, if it could be as low as `enough`."""
    mesh, p = space.mesh, problem.dimension
    steps = DENSITY[p] * space.order + (p == 3)
    points = in_every_cell(mesh, lagrange(p, steps).nodes)
    slack = choose_slack(problem, points, tol)
    checks = survey(
        mesh, steps + space.order - 1, CLOSER if slack.weakest.shape[1] > 1 else 1
    )
    anchors = (0, 1) if problem.linear_targets is not None else (0,)
    trials = [
        Means(problem, space, np.zeros(0), anchor, centre, slack.size)
        for anchor in anchors
    ]
    start = min(
        trials,
        key=lambda means: (means.operator(points)[1] ** 2).sum(axis=(0, 1)).max(),
    )
    sure, lowest = slack.sure and bounded(problem, mesh), np.inf
    best, worst, blind, frozen = (
        None,
        slack.weakest,
        np.zeros(mesh.size, bool),
        np.zeros(1),
    )
    for attempt in range(EXCHANGES + 2):
        points = points.extended(worst)
        means, pressure = _level(
            start,
            points,
            np.where(blind, frozen, whitener(problem, points, slack.size)),
            tol,
        )
        level = means.risk(points).max()
        lowest = min(lowest, level)
        if not sure:
            return Ceiling(
                level * slack.factor,
                False,
                level,
                means,
                False,
                pressure,
                np.zeros(mesh.size),
            )
        tops, worst = cell_maxima(
            means.risk, checks.extended(points.each[:, points.shared :])
        )
        value = float(max(tops.max(), level) * slack.factor * (1 + MARGIN))
        if best is None or value < best.value:
            overshoot = np.maximum(tops - level, blind * (level - lowest))
            best = Ceiling(
                value, True, level, means, bool(blind.any()), pressure, overshoot
            )
        # Another solve halves what lies between the points. It pays if that is enough, or the main fault.
        between, miss = tops.max() - level, value - enough
        if miss <= 0 or between < min(2 * miss, miss / 2 + 2 * tol * level):
            break
        # No polynomial is flat along a curve of zeros of F, unless it is flat on the whole cell.
        poles = (tops > POLE * level) & (attempt > 0) & ~blind
        if attempt + 1 >= EXCHANGES and not poles.any():
            break
        frozen = np.where(
            blind,
            frozen,
            whitener(problem, CellPoints(mesh, points.cells, worst), slack.size),
        )
        blind |= poles
    assert best is not None
    return best


def bounded(problem: Problem, mesh: Mesh) -> bool:
    """Whether no target has a pole at a vertex, such as that of log x, which the points inside would miss.

    A mesh that leaves out a part of Θ bounds nothing from above either.
    """
    if not problem.is_resolved:
        return False
    with np.errstate(all="ignore"):
        return not np.isinf(problem.target_values(mesh.vertices)).any()


def survey(mesh: Mesh, steps: int, closer: int = 1) -> CellPoints:
    """Points among which to seek a supremum: so many steps along each edge, or more on few cells."""
    p = mesh.dimension
    return in_every_cell(
        mesh,
        lattice(
            p,
            max(
                steps,
                round((factorial(p) * closer * LEAST_POINTS[p] / mesh.size) ** (1 / p)),
            ),
        ),
    )


def named(biases: Sequence[Profile]) -> dict[str, Profile]:
    """The targets' biases, by their names among a result's profiles."""
    return {
        f"bias{j if len(biases) > 1 else ''}": bias for j, bias in enumerate(biases)
    }


def _level(
    start: Means, points: CellPoints, whiten: Array, tol: float
) -> tuple[Means, Array]:
    """The means with the least largest r at these points, and each cell's share in it."""
    space = start.space
    coefficients, offset = start.operator(points, whiten)
    rows = SampledOperator(space, coefficients, points.basis(space.order))
    x, shares = minimise_largest_norm(rows, offset.transpose(3, 2, 0, 1), tol / 4)
    nodal = np.stack([space.gather(column) for column in rows.original(x).T])
    return replace(start, nodal=nodal), shares.sum(axis=1)


def _bias(
    problem: Problem, mean: Function, target: int, centre: float, theta: Array
) -> Array:
    return mean(theta) + centre - problem.target_values(theta)[target]
