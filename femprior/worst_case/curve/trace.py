"""The integral curves of v through many seeds at once.

Each step is a Gauss collocation polynomial. It is found by Picard's iteration or, where
v is stiff, by Newton's. All curves advance together, with one call of v for each
iteration. SciPy's integrators would evaluate v outside Θ; this one never does.

References
----------
Hairer and Wanner, "Solving ordinary differential equations II", chapter IV.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.domains.paths import Paths, displacement, horner, stretched
from femprior.fem.element import quadrature
from femprior.worst_case.curve.flow import Flow

# The collocation method. On a step, the tangent is a polynomial in t from 0 to 1.
STAGES = 7
NODES = np.sort(quadrature(1, 2 * STAGES - 1).points[0])
# From the tangents at the nodes to their coefficients, and to the displacements there.
_POWERS = np.vander(NODES, STAGES + 1, increasing=True)
FIT = np.linalg.inv(_POWERS[:, :-1])
BUTCHER = _POWERS[:, 1:] / np.arange(1, STAGES + 1) @ FIT
# Newton's iteration takes Jacobians at two nodes, and interpolates them linearly.
JACOBIAN_NODES = [1, STAGES - 2]
INTERPOLATE = np.vander(NODES, 2) @ np.linalg.inv(np.vander(NODES[JACOBIAN_NODES]))
# The Taylor coefficients at t = 1 predict the next step. High ones only amplify noise.
PREDICT = np.array([[comb(k, j) for k in range(STAGES)] for j in range(STAGES)])
PREDICT[5:] = 0
# The leading coefficient of the last Legendre polynomial on (0, 1).
LEADING = comb(2 * STAGES - 2, STAGES - 1)

# The control of the step.
MAX_GROWTH = 4  # from one step to the next
MAX_CONTRACTION = 0.5  # an iteration that converges more slowly needs a shorter step
STIFF_FAILURES = 2  # after so many such failures, Newton's iteration takes over
MAX_NEWTON_PARAMETERS = 8  # beyond these, its Jacobians cost more than they save
OVERSHOOT = 1.1  # the last piece is extended by this factor, to reach the boundary

# Where a curve ends inside Θ.
STAGNANT = 1e-6  # of its greatest speed: a curve this slow has met a zero of v
ITERATIONS_PER_DIGIT = 60  # of the accuracy; after these a curve is abandoned


@dataclass(frozen=True)
class TracedCurves:
    """m curves inside Θ, with s = 0 at their seeds."""

    paths: Paths
    endless: Array  # (m,): whether each closes on itself, or runs into a zero of v
    abandoned: Array  # (2, m): the ends at which v was too irregular to follow


def trace(
    flow: Flow, seeds: Array, accuracy: float, horizon: Array | float = np.inf
) -> TracedCurves:
    """The curves through seeds (p, m), until they leave Θ or |s| passes the horizon."""
    count = seeds.shape[1]
    with np.errstate(all="ignore"):
        integrator = _Integrator(flow, seeds, np.broadcast_to(horizon, count))
        if flow.constant is None:
            integrator.run(accuracy)
        else:
            integrator.run_straight()
        paths = integrator.paths()

    # Cut each branch where it leaves Θ, or where β jumps, since N misses a jump.
    jumps = flow.target_jumps if flow.problem.linear_targets is None else None
    shares = flow.region.shares(paths, accuracy / 10, jumps)
    branch = paths.owner + count * (paths.step > 0)
    whole = np.ones(2 * count, bool)
    whole[branch[shares < 1]] = False
    return TracedCurves(
        paths.shortened(shares),
        endless=(integrator.endless & whole).reshape(2, -1).any(axis=0),
        abandoned=(integrator.abandoned & whole).reshape(2, -1),
    )


class _Integrator:
    """The state of 2m branches: the backward ones of m curves, then the forward ones.

    Methods take the indices `which` of the c branches that they act on.
    """

    def __init__(self, flow: Flow, seeds: Array, horizon: Array) -> None:
        self.flow = flow
        p, self.count = seeds.shape
        branches = 2 * self.count
        v = np.tile(flow.velocity(seeds), 2)
        # The signed s in which a branch would cross Θ at its first speed.
        self.time_scale = np.repeat([-1, 1], self.count) / flow.speed(v)
        self.horizon = np.tile(horizon, 2)
        self.active = np.isfinite(self.time_scale) & (self.time_scale != 0)

        # The piece that each branch is working on, as in `Paths`.
        self.s = np.zeros(branches)
        self.step = self.time_scale / 4
        self.point = np.tile(seeds, 2)
        self.tangent = np.zeros((p, STAGES, branches))
        self.tangent[:, 0] = v
        self.pieces = [self._piece(np.empty(0, int))]

        # For the control of the step.
        self.last_tangent = v  # at the end of the last piece
        self.last_ideal_step = np.zeros(branches)
        self.last_change = np.full(branches, np.inf)  # in the last iteration
        self.failures = np.zeros(branches, int)

        # To recognise a branch that never leaves Θ.
        self.top_speed = flow.speed(v)
        self.target = np.tile(flow.target(seeds), 2)
        self.target_trend = np.zeros(branches)
        self.target_turns = np.zeros(branches, int)
        self.endless = np.zeros(branches, bool)
        self.abandoned = np.zeros(branches, bool)

    def run_straight(self) -> None:
        """For a constant v, each branch is one straight piece across all of Θ."""
        self.step = OVERSHOOT * self.time_scale
        self.tangent = self.tangent[:, :1]
        self.pieces = [self._piece(np.flatnonzero(self.active))]

    def run(self, accuracy: float) -> None:
        """Integrate until all branches have ended, or the iterations are used up."""
        iterations = round(-ITERATIONS_PER_DIGIT * np.log10(accuracy))
        # In the last 30% of them, the accuracy is gradually relaxed to 1%.
        relaxation = np.linspace(-0.7, 0.3, iterations).clip(0) / 0.3
        for relaxed in accuracy * (0.01 / accuracy) ** relaxation:
            if not self.active.any():
                break
            which, nodes = self._nodes_inside(np.flatnonzero(self.active))
            if len(which):
                self._iterate(which, nodes, relaxed)
            least_step = np.maximum(
                accuracy / 100 * np.abs(self.s), 1e-14 * np.abs(self.time_scale)
            )
            stuck = np.flatnonzero(self.active & ~(np.abs(self.step) > least_step))
            if len(stuck):
                self.active[stuck] = False
                self.abandoned[stuck] = ~self._at_boundary(stuck)
        self.abandoned |= self.active

    def paths(self) -> Paths:
        fields = zip(*self.pieces, strict=True)
        paths = Paths(self.count, *(np.concatenate(field, axis=-1) for field in fields))
        return paths.pieces(np.lexsort((paths.lows, paths.owner)))

    def _piece(self, which: Array) -> tuple[Array, ...]:
        arrays = (self.s, self.step, self.point, self.tangent)
        return which % self.count, *(array[..., which] for array in arrays)

    def _points(self, which: Array, t: Array) -> Array:
        """The points (p, q, c) at t (q,) on the present pieces."""
        t = t[:, None] + np.zeros(len(which))
        moved = self.step[which] * displacement(self.tangent[..., which], t)
        return self.point[:, None, which] + moved

    def _at_boundary(self, which: Array) -> Array:
        region = self.flow.region
        axes = np.eye(len(self.point))
        moves = 1e-4 * region.width * np.hstack([axes, -axes])
        inside = region.contains(self.point[:, None, which] + moves[..., None])
        return np.asarray(~inside.all(axis=0))

    def _scale_step(self, which: Array, factor: Array) -> None:
        self.step[which] *= factor
        self.tangent[..., which] = stretched(self.tangent[..., which], factor)
        self.last_change[which] = np.inf

    def _nodes_inside(self, which: Array) -> tuple[Array, Array]:
        """Shorten the steps that leave Θ. Return those now inside, and their nodes."""
        contains = self.flow.region.contains
        nodes = self._points(which, NODES)
        inside = np.asarray(contains(nodes).all(axis=0))
        leaving = which[~inside]
        if len(leaving):
            t = np.arange(1, 33) / 32
            passed = contains(self._points(leaving, t)).cumprod(axis=0).sum(axis=0)
            share = np.maximum(passed, 0.1) / len(t)
            self._scale_step(leaving, np.where(share < 1, share, 0.5))
            nodes[..., ~inside] = self._points(leaving, NODES)
            inside[~inside] = contains(nodes[..., ~inside]).all(axis=0)
        return which[inside], nodes[..., inside]

    def _next_tangents(self, which: Array, nodes: Array, old: Array) -> Array:
        """The next iterate (p, STAGES, c) of the tangents at the nodes.

        Picard's is v itself. Newton's is old + Δ, where Δ − step · J ∫Δ = v − old.
        """
        flow = self.flow
        p = len(nodes)
        points = nodes.reshape(p, -1)
        if p > MAX_NEWTON_PARAMETERS or self.failures[which].max() < STIFF_FAILURES:
            return flow.velocity(points).reshape(nodes.shape)
        subset = np.arange(points.shape[1]).reshape(STAGES, -1)[JACOBIAN_NODES].ravel()
        v, J = flow.with_jacobian(flow.velocity, points, subset)
        v = v.reshape(nodes.shape)
        J = np.tensordot(INTERPOLATE, J.reshape(2, -1, p, p) / flow.region.width, 1)
        size = p * STAGES
        coupling = np.einsum("icab,ij,c->ciajb", J, BUTCHER, self.step[which])
        coupling = coupling.reshape(-1, size, size)
        # Solving for Δ − (v − old) leaves a constant component of v exactly as it is.
        width = flow.region.width[..., None]
        load = coupling @ ((v - old) / width).T.reshape(-1, size, 1)
        correction = np.linalg.solve(np.eye(size) - coupling, load)
        return v + width * correction.reshape(-1, STAGES, p).T

    def _iterate(self, which: Array, nodes: Array, accuracy: float) -> None:
        """One iteration. Then each piece is accepted, shortened, or iterated again."""
        speed = self.flow.speed
        old = horner(self.tangent[..., which], NODES[:, None] + np.zeros(len(which)))
        new = self._next_tangents(which, nodes, old)
        tangent = FIT @ (new - new[:, :1])
        tangent[:, 0] += new[:, 0]

        # The error of the iteration, from its rate of contraction.
        scale = speed(new).max(axis=0)
        change = speed(new - old).max(axis=0) / scale
        repeated = np.isfinite(self.last_change[which])
        contraction = change / self.last_change[which]
        contraction[~repeated] = MAX_CONTRACTION
        iteration_error = change * np.minimum(contraction, 1)
        self.last_change[which] = change
        # That of truncation is well below the last Legendre term, which averages out.
        truncation_error = speed(tangent[:, -1]) / scale / LEADING / 30
        # A short piece may be less accurate. That lets a curve pass a jump in v.
        length = np.abs(self.s[which]) + 0.01 * np.abs(self.time_scale[which])
        allowed = accuracy * np.maximum(1, 0.1 * length / np.abs(self.step[which]))

        accepted = (iteration_error <= allowed) & (truncation_error <= allowed)
        failed = ~accepted & ~((change < 1) & (contraction <= MAX_CONTRACTION))
        too_long = ~accepted & (truncation_error > allowed + change / LEADING)
        self.failures[which] += failed
        self.tangent[..., which[~failed]] = tangent[..., ~failed]
        # After divergence, start again from a straight line.
        diverged = which[failed & ~(change < 1)]
        self.tangent[..., diverged] = 0
        self.tangent[:, 0, diverged] = self.last_tangent[:, diverged]

        factor = 0.8 * (allowed / truncation_error) ** (1 / (STAGES - 1))
        rejected = failed | too_long
        reduction = np.where(failed, 0.3, factor.clip(0.2, 0.7))
        self._scale_step(which[rejected], reduction[rejected])
        if accepted.any():
            slow = repeated & (contraction > 0.2)
            growth = self._growth(which[accepted], factor[accepted], slow[accepted])
            self._accept(which[accepted], growth)

    def _growth(self, which: Array, factor: Array, slow: Array) -> Array:
        """The next step over this one, from the factor that its error would allow.

        As in Gustafsson's predictive control, a shrinking trend is expected to go on.
        A step whose iteration was slow grows little.
        """
        ideal_step = np.minimum(factor, MAX_GROWTH) * np.abs(self.step[which])
        trend = np.nan_to_num(ideal_step / self.last_ideal_step[which]).clip(0.3, 1)
        self.last_ideal_step[which] = ideal_step
        return np.minimum(factor * trend, np.where(slow, 1.5, MAX_GROWTH))

    def _accept(self, which: Array, growth: Array) -> None:
        """Store the pieces, and begin the next one on the branches that stay in Θ."""
        ends = self._points(which, np.array([1, OVERSHOOT]))
        leaving = ~self.flow.region.contains(ends).all(axis=0)
        self._scale_step(which[leaving], np.full(leaving.sum(), OVERSHOOT))
        self.pieces.append(self._piece(which))
        self.s[which] += self.step[which]
        self.active[which[leaving]] = False
        if leaving.all():
            return

        which = which[~leaving]
        self.point[:, which] = ends[:, 0, ~leaving]
        self.tangent[..., which] = PREDICT @ self.tangent[..., which]
        self.last_tangent[:, which] = self.tangent[:, 0, which]
        speed = self.flow.speed(self.last_tangent[:, which])
        # No step is longer than Θ is wide.
        limit = 1 / np.abs(speed * self.step[which])
        self._scale_step(which, np.minimum(growth[~leaving], limit))
        # A prediction that bends sharply is worse than a straight line.
        bending = self.flow.speed(self.tangent[:, 2:, which]).sum(axis=0)
        self.tangent[:, 1:, which[bending > 2 * speed]] = 0

        self._detect_endless(which, speed)
        within_horizon = np.abs(self.s[which]) < self.horizon[which]
        self.active[which] = within_horizon & ~self.endless[which]

    def _detect_endless(self, which: Array, speed: Array) -> None:
        """Mark the branches that have come full circle, or have met a zero of v."""
        target = self.flow.target(self.point[:, which])
        trend = np.sign(target - self.target[which])
        self.target_turns[which] += trend * self.target_trend[which] < 0
        self.target[which] = target
        self.target_trend[which] = trend
        self.top_speed[which] = np.maximum(self.top_speed[which], speed)
        stagnant = speed < STAGNANT * self.top_speed[which]
        # Once around a closed curve, β passes both its maximum and its minimum.
        self.endless[which] = stagnant | (self.target_turns[which] >= 2)
        # At a zero, a long piece that stands still makes room for the prior's tail.
        resting = which[stagnant]
        if len(resting):
            self.step[resting] = 4 * self.s[resting]
            self.tangent[..., resting] = 0
            self.pieces.append(self._piece(resting))
