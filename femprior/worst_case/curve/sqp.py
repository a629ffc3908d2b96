"""Improving a seed by sequential quadratic programming, with a damped BFGS Hessian.

The bound is smooth in the variables of `sensitivity`, and the boundary of Θ constrains
them. Every iterate is a real curve inside Θ. SciPy's constrained optimisers do not
ensure that, and the model may be undefined outside.

References
----------
Nocedal and Wright, "Numerical optimization", chapter 18.
"""

import numpy as np
from scipy.optimize import nnls

from femprior.arrays import Array
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.local import Incumbent, Trials
from femprior.worst_case.curve.rank import Candidate
from femprior.worst_case.curve.sensitivity import Sensitivity

MAX_STEPS = 150
TRUST_RADIUS = 0.3  # the longest move of any variable
# The points along the prior's support that are constrained to Θ. Those in `CHECKED`
# always are, and the others where they come nearest to a face of the box.
POINTS = 1025
CHECKED = np.linspace(0, POINTS - 1, 9).astype(int)
CONDITION = 1e8  # the largest condition number of the first Hessian
# In a valley that has not been explored, the predicted gain may be so much too low.
SAFETY = 30


def sqp(flow: Flow, best: Incumbent, tol: float, best_prior: bool) -> Trials:
    """Improve the curve until the predicted gain is within tol, or no trial gains."""
    region = flow.region
    previous: _LocalModel | None = None
    hessian = None
    failures = 0
    for iteration in range(MAX_STEPS):
        # A seed near an end of the support controls the curve badly, so it is replaced.
        low, high = best.curve.support
        if min(-low, high) < 0.15 * (high - low):
            (recentred,) = yield region.clipped(best.curve.peak)
            if recentred and recentred.bound >= (1 - tol) * best.curve.bound:
                best.curve = recentred
                previous = None

        curve = best.curve
        model = _LocalModel(flow, curve, best_prior)
        if hessian is None:
            hessian = _first_hessian(flow, curve.seed, model.sensitivity)
        if previous is not None:
            multipliers = model.step(hessian)[1]
            hessian = _damped_bfgs(hessian, *model.secant(previous, multipliers))
        step = model.step(hessian)[0]
        predicted = -float(model.gradient @ step)
        if SAFETY * predicted <= tol:
            best.predicted_gain = tol
            return

        moves = model.trial_steps(hessian, step)[:-2]
        trials = yield region.clipped(curve.seed + region.width * moves)
        best.offer(trials)
        gain = best.curve.bound / curve.bound - 1
        best.predicted_gain = max(predicted, gain) if iteration >= 2 else np.inf
        failures = failures + 1 if gain < min(tol, predicted) / SAFETY else 0
        if failures == 2:
            best.predicted_gain = predicted
            return
        previous = model
        if gain <= 0:  # restart
            previous = hessian = None


def quadratic_step(
    hessian: Array, gradient: Array, rows: Array, limits: Array
) -> tuple[Array, Array]:
    """The d that minimises gᵀd + dᵀHd/2 with rows · d ≤ limits, and its multipliers.

    Both are zero if there is no such d. The problem is reduced to one of least distance
    and solved by NNLS (Lawson and Hanson, "Solving least squares problems").
    """
    values, vectors = np.linalg.eigh(hessian)
    inverse_root = vectors / np.sqrt(np.maximum(values, 1e-14 * values[-1]))
    unconstrained = -inverse_root.T @ gradient
    rows = rows @ inverse_root
    scale = np.linalg.norm(unconstrained) + 1e-300
    row_norms = np.linalg.norm(rows, axis=1) + 1e-100
    violations = (rows @ unconstrained - limits) / scale
    system = np.vstack([-rows.T, violations]) / row_norms
    weights = nnls(system, np.eye(len(system))[-1], maxiter=30 * len(rows))[0]
    residual = 1 - system[-1] @ weights
    if residual < 1e-10:
        return np.zeros_like(gradient), np.zeros_like(limits)
    multipliers = scale * weights / residual / row_norms
    return inverse_root @ (unconstrained - rows.T @ multipliers), multipliers


class _LocalModel:
    """The linearisation of −log B and of the constraints at one curve."""

    def __init__(self, flow: Flow, curve: Candidate, best_prior: bool) -> None:
        self.region = flow.region
        self.seed = curve.seed
        self.sensitivity = Sensitivity(flow, curve, best_prior)
        self.gradient = self.sensitivity.gradient
        path = self.sensitivity.path
        ends = np.where(self.sensitivity.reaches_end, path.ends[:, 0], curve.support)
        self.s = np.linspace(ends[0], ends[1], POINTS)
        self.index, self.normal, gaps = flow.boundary.half_spaces(
            path.at(self.s)[0], CHECKED, TRUST_RADIUS
        )

        # The constraints of the boundary come first, and then the trust region's.
        identity = np.eye(len(self.gradient))
        self.rows = np.vstack([self.jacobian(self), identity, -identity])
        self.limits = np.append(gaps, np.full(2 * len(identity), TRUST_RADIUS))
        between_ends = (self.index > 0) & (self.index < POINTS - 1)
        self.between_ends = np.pad(between_ends, (0, 2 * len(identity)))
        # A move of the seed along the curve changes nothing, so it is penalised.
        along = np.append(path.at(np.zeros(1))[1] / self.region.width, [0, 0])
        self.along = np.outer(along, along) / (along @ along)

    def jacobian(self, other: "_LocalModel") -> Array:
        """The Jacobian (k, p + 2) at this curve of the other's boundary constraints."""
        nodes = self.sensitivity.s
        motion = self.sensitivity.motion
        position = np.interp(self.s[other.index], nodes, np.arange(len(nodes)))
        below = np.minimum(position.astype(int), len(nodes) - 2)
        lower = (other.normal[:, None] @ motion[below])[:, 0]
        upper = (other.normal[:, None] @ motion[below + 1])[:, 0]
        return lower + (position - below)[:, None] * (upper - lower)

    def step(self, hessian: Array, margin: float = 0) -> tuple[Array, Array]:
        """The step, and the Lagrange multipliers of the boundary's constraints.

        Between its ends, the curve keeps the margin from the boundary.
        """
        hessian = hessian + 100 * hessian.diagonal().max() * self.along
        limits = self.limits - margin * self.between_ends
        step, multipliers = quadratic_step(hessian, self.gradient, self.rows, limits)
        return step, multipliers[: len(self.index)]

    def trial_steps(self, hessian: Array, step: Array) -> Array:
        """The steps (p + 2, m) of a line search, which are all tried at once."""
        trials = [np.outer(step, [1, 2.5, 0.4, 0.1, 0.01])]
        # The linear constraints are wrong by about |step|², since curves bend.
        squared = float(step @ step)
        if (self.limits - self.rows @ step < squared)[self.between_ends].any():
            for margin in (0.03 * squared, squared):
                trials.append(np.outer(self.step(hessian, margin)[0], [1, 0.3]))
        # They also miss a re-entrant corner. A step in the box's axes alone is safe.
        facets = self.region.facets
        if facets is not None and facets.hollow.any():
            fixed = np.arange(len(step)) < self.region.meshed
            penalty = np.diag(CONDITION * hessian.diagonal().max() * fixed)
            trials.append(np.outer(self.step(hessian + penalty)[0] * ~fixed, [1, 0.3]))
        return np.hstack(trials)

    def secant(self, old: "_LocalModel", multipliers: Array) -> tuple[Array, Array]:
        """The step from the old curve, and the change in the Lagrangian's gradient."""
        before = old.sensitivity
        after = self.sensitivity
        length = np.ptp(after.support)
        seed_move = (self.seed - old.seed) / self.region.width
        end_moves = (after.support - before.support) / length
        end_moves *= before.reaches_end & after.reaches_end

        new_gradient = self.gradient + multipliers @ self.jacobian(self)
        old_gradient = old.gradient + multipliers @ old.jacobian(self)
        old_gradient[-2:] *= length / np.ptp(before.support)  # to the new unit
        return np.append(seed_move, end_moves), new_gradient - old_gradient


def _first_hessian(flow: Flow, seed: Array, sensitivity: Sensitivity) -> Array:
    """A positive definite guess at the Hessian of −log B."""
    p = len(seed)
    # At first, no variable is to move further than the trust radius.
    diagonal = np.abs(sensitivity.gradient) / TRUST_RADIUS
    diagonal[p:] += 6 * sensitivity.kinetic_share  # as P ∝ 1/length²
    hessian = np.diag(diagonal)
    with np.errstate(all="ignore"):
        curvature = _hessian_of_M(flow, seed) * flow.problem.n / sensitivity.energy
    values, vectors = np.linalg.eigh(np.where(np.isfinite(curvature), curvature, 0))
    hessian[:p, :p] += vectors * np.abs(values) @ vectors.T
    return hessian + hessian.diagonal().max() / CONDITION * np.eye(p + 2)


def _hessian_of_M(flow: Flow, theta: Array) -> Array:
    """By one-sided differences, per width of Θ; NaN where these would leave Θ."""
    region = flow.region
    p = len(theta)
    h = 1e-3
    moves = h * region.width * np.eye(p)
    signs = np.where(region.contains(theta + 2 * moves), 1, -1)
    # M[i, j] is taken after the moves i and j, of which the last is no move.
    moves = np.hstack([moves * signs, np.zeros((p, 1))])
    i, j = np.triu_indices(p + 1)
    points = theta + moves[:, i] + moves[:, j]
    inside = region.contains(points)
    points = points[:, inside]
    M = np.full((p + 1, p + 1), np.nan)
    values = flow.information(points, flow.velocity(points))
    M[i[inside], j[inside]] = M[j[inside], i[inside]] = values
    differences = M[:p, :p] - M[p, :p] - M[:p, p:] + M[p, p]
    return differences * np.outer(signs, signs) / h**2


def _damped_bfgs(hessian: Array, s: Array, y: Array) -> Array:
    """The BFGS update for a step s and a change y in the gradient.

    Powell's damping keeps it positive definite.
    """
    Hs = hessian @ s
    sHs = s @ Hs
    if not sHs > 0:
        return hessian
    if s @ y < 0.2 * sHs:
        y = Hs + (y - Hs) * 0.8 * sHs / (sHs - s @ y)
    return hessian + np.outer(y, y) / (s @ y) - np.outer(Hs, Hs) / sHs
