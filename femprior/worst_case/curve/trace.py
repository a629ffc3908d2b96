"""The integral curves of v through many seeds at once.

Each step is a Gauss collocation polynomial, found by Newton's iteration, since v is
often stiff. All curves advance together, with one call of v for each iteration. SciPy's
integrators would call it for one curve at a time, and outside Θ.

References
----------
Hairer and Wanner, "Solving ordinary differential equations II", chapter IV.
"""

from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.domains.paths import Paths, displacement, stretched
from femprior.fem.element import quadrature
from femprior.worst_case.curve.flow import Flow, with_jacobian

# On a step, the tangent is a polynomial in t from 0 to 1, with so many terms.
STAGES = 6
NODES = np.sort(quadrature(1, 2 * STAGES - 1).points[0])
# From its coefficients to its values at the nodes, and from those to displacements.
POWERS = np.vander(NODES, STAGES, increasing=True)
FIT = np.linalg.inv(POWERS)
BUTCHER = NODES[:, None] * POWERS / np.arange(1, STAGES + 1) @ FIT
# Newton's iteration takes Jacobians at two nodes, and interpolates them linearly.
JACOBIAN_NODES = [1, STAGES - 2]
INTERPOLATE = np.vander(NODES, 2) @ np.linalg.inv(np.vander(NODES[JACOBIAN_NODES]))
# The Taylor coefficients at t = 1 predict the next step. High ones only amplify noise.
PREDICT = np.array(
    [[comb(k, j) * (j < 3) for k in range(STAGES)] for j in range(STAGES)]
)

MAX_ITERATIONS = 120
SHORTEST_STEP = 1e-12  # in widths of Θ
# A branch has met a zero of v where N falls to this share of its largest size.
STAGNANT = 1e-6


def trace(flow: Flow, seeds: Array, accuracy: float) -> tuple[Paths, Array]:
    """The curves through seeds (p, m), and whether each leaves Θ at both its ends.

    A curve that does not has met a zero of v, has closed on itself, or could not be
    followed. `accuracy` is the error of a step, in widths of Θ.
    """
    branches = _Branches(flow, seeds)
    # A curve that takes many steps, as along a jump of v, goes on less accurately.
    relaxation = np.linspace(-1, 1, MAX_ITERATIONS).clip(0)
    for allowed in accuracy * (0.01 / accuracy) ** relaxation:
        if branches.active.any():
            branches.iterate(np.flatnonzero(branches.active), allowed)
    paths = branches.paths()

    # Cut each branch where it leaves Θ, or where β jumps, since N misses a jump.
    jumps = flow.target_jumps if flow.problem.targets.slope is None else None
    shares = flow.region.shares(paths, accuracy / 10, jumps)
    cut = np.zeros((2, paths.count), bool)
    cut[(paths.step[shares < 1] > 0) * 1, paths.owner[shares < 1]] = True
    return paths.shortened(shares), cut[0] & cut[1]


class _Branches:
    """The backward branches of m curves, then their forward ones.

    Each works on one piece, as in `Paths`. Methods act on the c branches `which`.
    """

    def __init__(self, flow: Flow, seeds: Array) -> None:
        self.flow = flow
        p, self.count = seeds.shape
        self.point = np.tile(seeds, 2)
        self.heading = np.tile(flow.velocity(seeds), 2)  # the tangent at `point`
        self.s = np.zeros(2 * self.count)
        self.step = np.repeat([-0.6, 0.6], self.count) / flow.speed(self.heading)
        self.tangent = np.zeros((p, STAGES, 2 * self.count))
        self.tangent[:, 0] = self.heading
        self.active = np.isfinite(self.step) & (self.step != 0)
        self.pieces = [self._piece(np.empty(0, int))]
        # Once around a closed curve, N changes its sign twice.
        self.rate = flow.target_rate(self.point, self.heading)
        self.top_rate = np.abs(self.rate)
        self.turns = np.zeros(2 * self.count, int)

    def iterate(self, which: Array, allowed: float) -> None:
        """One iteration. Then each piece is accepted, or else shortened."""
        speed = self.flow.speed
        old = POWERS @ self.tangent[..., which]
        new = self._newton_iterate(which, old)
        tangent = FIT @ (new - new[:, :1])
        tangent[:, 0] += new[:, 0]

        # Newton's iteration squares the error. That of truncation is well below the
        # last term of the tangent's Legendre series.
        scale = speed(old).max(axis=0)
        change = speed(new - old).max(axis=0) / scale
        tail = speed(tangent[:, -1]) / scale / comb(2 * STAGES - 2, STAGES - 1) / 30
        length = scale * np.abs(self.step[which])
        accepted = np.maximum(change**2, tail) * length <= allowed
        factor = 0.8 * (allowed / (tail * length)) ** (1 / STAGES)

        diverged = ~accepted & ~(change < 0.5)
        self.tangent[..., which] = tangent
        self._straighten(which[diverged])
        reduction = np.where(diverged, 0.2, factor.clip(0.2, 0.95))
        if not accepted.all():
            self._shorten(which[~accepted], reduction[~accepted])
        if accepted.any():
            self._accept(which[accepted], factor[accepted].clip(0.5, 4))
        self.active[which] &= length > SHORTEST_STEP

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

    def _scale_step(self, which: Array, factor: Array) -> None:
        self.step[which] *= factor
        self.tangent[..., which] = stretched(self.tangent[..., which], factor)

    def _straighten(self, which: Array) -> None:
        self.tangent[..., which] = 0
        self.tangent[:, 0, which] = self.heading[:, which]

    def _shorten(self, which: Array, factor: Array) -> None:
        """By this factor, or so that the piece leaves Θ just after its last node."""
        t = np.arange(1, 65) / 64
        inside = self.flow.region.contains(self._points(which, t))
        leaves = np.where(inside.all(axis=0), 1, t[inside.argmin(axis=0)])
        self._scale_step(which, np.where(leaves < 0.95, leaves, factor))

    def _newton_iterate(self, which: Array, old: Array) -> Array:
        """Tangents old + Δ (p, STAGES, c), where Δ − step · J ∫Δ = v − old."""
        flow = self.flow
        if flow.direction.constant is not None:
            return old
        p = len(old)
        nodes = self._points(which, NODES).reshape(p, -1)
        inside = flow.project(nodes)
        subset = np.arange(nodes.shape[1]).reshape(STAGES, -1)[JACOBIAN_NODES].ravel()
        v, J = with_jacobian(flow.region, flow.velocity, inside, subset)
        J = (INTERPOLATE @ J.reshape(p, p, 2, -1)).reshape(p, p, -1)
        # Beyond Θ, the field is continued linearly.
        v = (v + np.einsum("abm,bm->am", J, nodes - inside)).reshape(old.shape)
        width = flow.region.width[..., None]
        J = (J * width[:, 0] / width).reshape(p, *old.shape)
        coupling = np.einsum("abic,ij,c->ciajb", J, BUTCHER, self.step[which])
        coupling = coupling.reshape(-1, p * STAGES, p * STAGES)
        # Solving for Δ − (v − old) leaves a constant component of v exactly as it is.
        load = coupling @ ((v - old) / width).T.reshape(-1, p * STAGES, 1)
        try:
            correction = np.linalg.solve(np.eye(p * STAGES) - coupling, load)
        except np.linalg.LinAlgError:
            return old * np.nan  # so that the steps are shortened
        return v + width * correction.reshape(-1, STAGES, p).T

    def _accept(self, which: Array, growth: Array) -> None:
        """Store the pieces, and begin the next one on the branches that go on."""
        flow = self.flow
        self.pieces.append(self._piece(which))
        self.point[:, which] = self._points(which, np.ones(1))[:, 0]
        self.tangent[..., which] = PREDICT @ self.tangent[..., which]
        self.heading[:, which] = self.tangent[:, 0, which]
        self.s[which] += self.step[which]
        self._scale_step(which, growth)

        ends = self.point[:, which]
        rate = flow.target_rate(flow.project(ends), self.heading[:, which])
        self.turns[which] += rate * self.rate[which] < 0
        self.rate[which] = rate
        self.top_rate[which] = np.maximum(self.top_rate[which], np.abs(rate))
        moving = np.abs(rate) > STAGNANT * self.top_rate[which]
        unclosed = self.turns[which] < 2
        self.active[which] = flow.region.contains(ends) & moving & unclosed
