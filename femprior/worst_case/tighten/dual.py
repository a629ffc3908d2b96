"""The dual problem: a ceiling that no bound of the Gill-Levit family can pass.

For any continuous means c_j, with biases b_j = c_j − β_j, every such bound is at most
the supremum over Θ of the biased Cramér-Rao bound

    r = Σ b_j² + Σ ∇c_jᵀ (nF)⁻¹ ∇c_j.

Where F is singular, see `regularisation`.

References
----------
Ben-Haim and Eldar, "A lower bound on the Bayesian MSE based on the optimal bias
function".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import factorial
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Profile
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import lattice
from femprior.fem.cell_points import CellPoints, in_every_cell
from femprior.fem.element import lagrange
from femprior.fem.function import Function
from femprior.fem.maximise import cell_maxima
from femprior.fem.sampled_operator import SampledOperator
from femprior.fem.space import Space
from femprior.fields.derivative import rough_slopes
from femprior.numerics.cone import minimise_largest_norm
from femprior.problem import Problem
from femprior.worst_case.tighten.regularisation import (
    choose_epsilon,
    choose_regularisation,
    inverse_cholesky,
)

# By dimension: the sample points along an edge, per order. With fewer, r oscillates
# between them.
POINTS_PER_ORDER = {1: 4, 2: 3, 3: 2}
# By dimension: the least number of points among which a supremum is sought.
MIN_CHECK_POINTS = {1: 4096, 2: 16384, 3: 32768}
# A supremum is raised by this share, since its search keeps just inside each cell.
MARGIN = 1e-9
# The rounds of the exchange method on one mesh: usually, and while r has poles.
EXCHANGES = 2
MOST_EXCHANGES = 5
POLE_RATIO = 2  # r has a pole where it is so many times above its sampled maximum


class Ceiling(NamedTuple):
    """A number that no bound of the family can pass, and the biases that prove it."""

    value: float
    biases: dict[str, Profile]


def lowest(*ceilings: Ceiling) -> Ceiling:
    return min(ceilings, key=lambda ceiling: ceiling.value)


def named_biases(biases: Sequence[Profile]) -> dict[str, Profile]:
    """The targets' biases, under their names among a result's profiles."""
    if len(biases) == 1:
        return {"bias": biases[0]}
    return {f"bias{j}": bias for j, bias in enumerate(biases)}


@dataclass(frozen=True, eq=False)
class EstimatorMeans:
    """The means c_j, by a finite-element function for each target.

    That function is c_j − centre_j or, with `holds_bias`, the bias of an affine target.
    The choice keeps it small, so that no digits are lost.
    """

    problem: Problem
    space: Space
    nodal: Array  # (k, b, cells)
    holds_bias: bool
    centre: Array  # (k,)
    epsilon: float  # of the regularisation

    def operator(
        self, points: CellPoints, inverse_root: Array | None = None
    ) -> tuple[Array, Array]:
        """The affine map to the vector (b, L⁻¹∇c) of length √r, where L Lᵀ = nF.

        Returns the coefficients (1 + p, 1 + p, q, c) of the functions' values and
        reference derivatives, and the offset (1 + p, k, q, c).
        """
        p, *shape = points.theta.shape
        if inverse_root is None:
            inverse_root = inverse_cholesky(self.problem, points, self.epsilon)
        coefficients = np.zeros((1 + p, 1 + p, *shape))
        coefficients[0, 0] = 1
        coefficients[1:, 1:] = np.einsum(
            "abqc,dbqc->adqc", inverse_root, points.inverse
        )
        offset = np.zeros((1 + p, len(self.centre), *shape))
        if self.holds_bias:
            offset[1:] = np.einsum("abqc,kb->akqc", inverse_root, self._target_slopes)
        else:
            offset[0] = self._centre_bias(points)
        return coefficients, offset

    def risk(self, points: CellPoints) -> Array:
        """r (q, c) at the points."""
        coefficients, offset = self.operator(points)
        jet = points.jet(self.space.order, self.nodal)
        z = offset + np.einsum("rsqc,ksqc->rkqc", coefficients, jet)
        return np.einsum("rkqc,rkqc->qc", z, z)

    def biases_and_gradients(self, points: CellPoints) -> tuple[Array, Array]:
        """The biases (k, q, c), and the gradients of the means (k, p, q, c)."""
        jet = points.jet(self.space.order, self.nodal)
        values = jet[:, 0]
        gradients = np.einsum("dbqc,kdqc->kbqc", points.inverse, jet[:, 1:])
        if self.holds_bias:
            return values, gradients + self._target_slopes[..., None, None]
        return values + self._centre_bias(points), gradients

    def profiles(self) -> dict[str, Profile]:
        """The bias of each target, as a function of θ."""
        biases: list[Profile] = []
        for j, nodal in enumerate(self.nodal):
            function = Function(self.space.mesh, self.space.order, nodal.T)
            bias = partial(_bias, self.problem, function, j, self.centre[j])
            biases.append(function if self.holds_bias else bias)
        return named_biases(biases)

    @property
    def _target_slopes(self) -> Array:
        return np.asarray(self.problem.targets.slope)

    def _centre_bias(self, points: CellPoints) -> Array:
        return self.centre[:, None, None] - points.cached(self.problem.targets.values)


@dataclass(frozen=True, eq=False)
class DualSolution:
    """Some means, and their largest r."""

    means: EstimatorMeans
    sampled: float  # at the sample points
    highest: float  # at any point that was tried
    supremum: float = np.inf  # the ceiling, if it has been sought and is valid

    @property
    def ceiling(self) -> Ceiling:
        biases = self.means.profiles() if self.supremum < np.inf else {}
        return Ceiling(self.supremum, biases)


@rough_slopes()
def solve_dual(
    problem: Problem, space: Space, centre: Array, tol: float
) -> DualSolution:
    """The means with the least largest r at sample points, to about tol."""
    points = _sample_points(space)
    epsilon = choose_epsilon(problem, points, tol)
    start = _first_means(problem, space, centre, epsilon, points)
    root = inverse_cholesky(problem, points, epsilon)
    means = _minimax_means(start, points, root, tol)
    sampled = means.risk(points).max()
    return DualSolution(means, sampled, sampled)


def with_supremum(dual: DualSolution, tol: float, goal: float) -> DualSolution:
    """The means with the least supremum of r over Θ, if that is a ceiling.

    This is an exchange method: the worst point of each cell is added to the sample
    points, and r is minimised again. It stops early at a value of `goal`, or if that
    is beyond the reach of the space.
    """
    problem = dual.means.problem
    space = dual.means.space
    mesh = space.mesh
    points = _sample_points(space)
    regularisation = choose_regularisation(problem, points, tol)
    if not (regularisation.valid and has_ceiling(problem, mesh)):
        return dual
    factor = regularisation.factor * (1 + tol / 10 + MARGIN)
    points = points.extended(regularisation.weakest)
    # Narrow valleys of F give r narrow ridges, which take more points to find.
    steps = (POINTS_PER_ORDER[mesh.dimension] + 1) * space.order - 1
    in_valleys = regularisation.weakest.shape[1] > 1
    checks = check_points(problem, mesh, steps, 8 if in_valleys else 1)

    best = dual
    means = replace(dual.means, epsilon=regularisation.epsilon)
    sampled = dual.sampled
    frozen = np.zeros(mesh.size, bool)
    frozen_root = np.zeros(1)
    for exchange in count():
        added = points.per_cell[:, points.shared :]
        maxima, worst = cell_maxima(means.risk, checks.extended(added), tol / 10)
        value = float(max(maxima.max(), sampled) * factor)
        if value < best.supremum:
            best = DualSolution(means, sampled, maxima.max(), value)

        # Another exchange about halves the excess between the points. That pays if it
        # would reach the goal, or if this excess is the main part of the shortfall.
        excess = maxima.max() - sampled
        shortfall = value - goal
        worthwhile = min(2 * shortfall, shortfall / 2 + 2 * tol * sampled)
        poles = (maxima > POLE_RATIO * sampled) & (exchange > 0)
        most = MOST_EXCHANGES if poles.any() else EXCHANGES
        if shortfall <= 0 or excess < worthwhile or exchange >= most:
            break
        points = points.extended(worst)
        root = inverse_cholesky(problem, points, means.epsilon)
        # A polynomial cannot be flat along a curve of zeros of F unless it is flat on
        # the whole cell. To force that, F is frozen at the cell's worst point.
        frozen_root = np.where(frozen, frozen_root, root[:, :, -1:])
        frozen |= poles
        root = np.where(frozen, frozen_root, root)
        means = _minimax_means(means, points, root, tol)
        sampled = means.risk(points).max()
    return best


def _sample_points(space: Space) -> CellPoints:
    """The points at which r is minimised."""
    p = space.mesh.dimension
    steps = POINTS_PER_ORDER[p] * space.order + (p == 3)
    return in_every_cell(space.mesh, lagrange(p, steps).nodes)


def has_ceiling(problem: Problem, mesh: Mesh) -> bool:
    """Whether a supremum that is sought inside the cells of this mesh is one over Θ.

    It is not if the mesh leaves out a part of Θ, or if a target has a pole at a vertex,
    as log x has.
    """
    if not problem.features.covers_domain:
        return False
    with np.errstate(all="ignore"):
        return not np.isinf(problem.targets.values(mesh.vertices)).any()


def check_points(
    problem: Problem, mesh: Mesh, steps: int, factor: int = 1
) -> CellPoints:
    """Points among which to seek a supremum, with at least so many steps per edge.

    In all there are at least `factor` times the usual least number, which is lower for
    a model with hundreds of entries.
    """
    p = mesh.dimension
    cost = max(problem.model.size / 256 if problem.model else 1, 1)
    per_cell = factor * MIN_CHECK_POINTS[p] / mesh.size / cost
    steps = max(steps, round((factorial(p) * per_cell) ** (1 / p)))
    return in_every_cell(mesh, lattice(p, steps))


def _first_means(
    problem: Problem, space: Space, centre: Array, epsilon: float, points: CellPoints
) -> EstimatorMeans:
    """Constant means or, for affine targets, unbiased ones if their risk is lower."""
    constant = EstimatorMeans(problem, space, np.zeros(0), False, centre, epsilon)
    if problem.targets.slope is None:
        return constant
    return min(
        constant,
        replace(constant, holds_bias=True),
        key=lambda means: (means.operator(points)[1] ** 2).sum(axis=(0, 1)).max(),
    )


def _minimax_means(
    start: EstimatorMeans, points: CellPoints, inverse_root: Array, tol: float
) -> EstimatorMeans:
    """The means with the least largest r at these points."""
    space = start.space
    coefficients, offset = start.operator(points, inverse_root)
    operator = SampledOperator(space, coefficients, points.basis(space.order))
    x, _ = minimise_largest_norm(operator, offset.transpose(3, 2, 0, 1), tol / 4)
    nodal = np.stack([space.gather(column) for column in operator.original(x).T])
    return replace(start, nodal=nodal)


def _bias(
    problem: Problem, mean: Function, target: int, centre: float, theta: Array
) -> Array:
    return mean(theta) + centre - problem.targets.values(theta)[target]
