"""The integral curves of v through many seeds at once.

Each step is a Gauss collocation polynomial, found by Picard's iteration or, where v is stiff, by Newton's.
All curves advance together, with one call of v for each iteration, and v is never asked for outside Θ, which
SciPy's integrators would do.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.domains.paths import Paths, displacement, horner, stretched
from femprior.fem.element import quadrature
from femprior.worst_case.curve.flow import Flow

TERMS = 7  # of a piece's tangent
NODES = np.sort(quadrature(1, 2 * TERMS - 1).points[0])
FIT = np.linalg.inv(np.vander(NODES, increasing=True))
# From the tangents at the nodes to the displacements there.
INTEGRAL = (
    np.vander(NODES, TERMS + 1, increasing=True)[:, 1:] / np.arange(1, TERMS + 1)
) @ FIT
LINEARISED = [
    1,
    TERMS - 2,
]  # the nodes at which Newton's iteration takes Jacobians; it interpolates the rest
BETWEEN = np.vander(NODES, 2) @ np.linalg.inv(np.vander(NODES[LINEARISED]))
# The Taylor coefficients at t = 1, which predict the next piece. Higher ones would only amplify noise.
ONWARD = np.array([[comb(k, j) * (j < 5) for k in range(TERMS)] for j in range(TERMS)])
LEADING = comb(
    2 * TERMS - 2, TERMS - 1
)  # coefficient of the last Legendre polynomial on (0, 1)
FIRST_STEP, LONGEST_STEP = 0.25, 1.0  # in widths of Θ
GROWTH = 4  # at most, from one step to the next
AVERAGING = 30  # the last Legendre term may exceed the accuracy by this factor, since it averages out
SLOW = 0.5  # an iteration that gains less than this factor needs a shorter step
STIFF = 2  # a curve that has needed so many such steps changes to Newton's iteration
NEWTON_PARAMETERS = 8  # beyond so many, its Jacobians cost more than they save
PROBES = np.arange(1, 33)[:, None] / 32  # along a step that leaves Θ, to find where
OVERSHOOT = 1.1  # the last piece is extended by this factor, to reach the boundary
INLAND = 1e-4  # in widths of Θ: a curve that is stuck so far from the boundary has been given up
STALLED = 1e-6  # of its greatest speed: a curve this slow has met a zero of v
REST = 4  # it then stays there for so many times the s it took, since the prior's tail may reach that far
TURNS = 2  # of β along half a curve; one that closes on itself has then come round
CALLS_PER_DIGIT = 60  # of the accuracy; then a curve is given up, and ends where it is
PATIENCE = (
    0.7  # share of the calls after which a rough v is followed less and less closely
)
ROUGHEST = 0.01  # accuracy


@dataclass(frozen=True)
class Traced:
    """Curves inside Θ, with s = 0 at their seeds.

    An `endless` one closes on itself or runs into a zero of v. `abandoned` (2, m) marks the ends at which
    v was too rough to follow any further.
    """

    paths: Paths
    endless: Array
    abandoned: Array


def trace(
    flow: Flow, seeds: Array, accuracy: float, horizon: Array | float = np.inf
) -> Traced:
    """The curves through seeds (p, m) of Θ, until they leave it or |s| has passed the horizon."""
    count = seeds.shape[1]
    with np.errstate(all="ignore"):
        halves = _Halves(
            flow, seeds, accuracy, np.tile(np.broadcast_to(horizon, count), 2)
        )
        paths = halves.straight() if flow.constant is not None else halves.followed()
    barrier = flow.leaps if flow.problem.linear_targets is None else None
    shares = flow.region.shares(paths, accuracy / 10, barrier)
    cut = np.zeros(2 * count, bool)
    cut[(paths.owner + count * (paths.step > 0))[shares < 1]] = True
    endless, abandoned = (
        (flag & ~cut).reshape(2, -1) for flag in (halves.endless, halves.abandoned)
    )
    return Traced(paths.shortened(shares), endless.any(axis=0), abandoned)


class _Halves:
    """The backward halves of all curves, and then the forward ones, each with the piece it is working on."""

    def __init__(
        self, flow: Flow, seeds: Array, accuracy: float, horizon: Array
    ) -> None:
        self.flow, self.accuracy, self.horizon, self.count = (
            flow,
            accuracy,
            horizon,
            seeds.shape[1],
        )
        v = np.tile(flow.velocity(seeds), 2)
        self.point, self.fastest = np.tile(seeds, 2), flow.speed(v)
        self.crossing = (
            np.repeat([-1, 1], self.count) / self.fastest
        )  # the s that one width of Θ takes
        self.going = np.isfinite(self.crossing) & (self.crossing != 0)
        self.step, self.tangent = (
            FIRST_STEP * self.crossing,
            np.zeros((len(v), TERMS, 2 * self.count)),
        )
        self.tangent[:, 0] = self.heading = (
            v  # the tangent with which the last piece ended
        )
        self.ideal = np.zeros(
            2 * self.count
        )  # the step that the last piece could have taken
        self.s, self.trend, self.turns, self.setbacks = np.zeros((4, 2 * self.count))
        self.change, self.endless = (
            np.full(2 * self.count, np.inf),
            np.zeros(2 * self.count, bool),
        )
        self.abandoned = np.zeros(2 * self.count, bool)
        self.level = np.tile(flow.target(seeds), 2)
        self.pieces = [self._piece(np.empty(0, int))]

    def straight(self) -> Paths:
        self.step, self.tangent = OVERSHOOT * self.crossing, self.tangent[:, :1]
        self.pieces = [self._piece(np.flatnonzero(self.going))]
        self.going[:] = False
        return self._paths()

    def followed(self) -> Paths:
        calls = round(-CALLS_PER_DIGIT * np.log10(self.accuracy))
        for haste in np.linspace(-PATIENCE, 1 - PATIENCE, calls).clip(0) / (
            1 - PATIENCE
        ):
            if not self.going.any():
                break
            which, nodes = self._nodes_inside(np.flatnonzero(self.going))
            if len(which):
                self._iterate(
                    which, nodes, self.accuracy * (ROUGHEST / self.accuracy) ** haste
                )
            least = np.maximum(
                self.accuracy / 100 * np.abs(self.s), 1e-14 * np.abs(self.crossing)
            )
            if len(stuck := np.flatnonzero(self.going & ~(np.abs(self.step) > least))):
                self.going[stuck], self.abandoned[stuck] = False, self._is_inland(stuck)
        self.abandoned |= self.going
        return self._paths()

    def _is_inland(self, which: Array) -> Array:
        """Whether something else than the boundary has stopped these curves."""
        region, p = self.flow.region, len(self.point)
        around = INLAND * region.width * np.hstack([np.eye(p), -np.eye(p)])
        return np.asarray(
            region.contains(self.point[:, None, which] + around[..., None]).all(axis=0)
        )

    def _piece(self, which: Array) -> tuple[Array, ...]:
        return (
            which % self.count,
            self.s[which],
            self.step[which],
            self.point[:, which],
            self.tangent[..., which],
        )

    def _paths(self) -> Paths:
        paths = Paths(
            self.count,
            *(np.concatenate(part, axis=-1) for part in zip(*self.pieces, strict=True)),
        )
        return paths.pieces(np.lexsort((paths.lows, paths.owner)))

    def _along(self, which: Array, t: Array) -> Array:
        """Points (p, q, c) at t (q, 1) of the present pieces."""
        moved = displacement(self.tangent[..., which], t + np.zeros(len(which)))
        return self.point[:, None, which] + self.step[which] * moved

    def _stretch(self, which: Array, factor: Array) -> None:
        self.step[which] *= factor
        self.tangent[..., which] = stretched(self.tangent[..., which], factor)
        self.change[which] = np.inf

    def _nodes_inside(self, which: Array) -> tuple[Array, Array]:
        """Shorten the steps that leave Θ. Return those that do not, and their nodes."""
        nodes = self._along(which, NODES[:, None])
        inside = np.asarray(self.flow.region.contains(nodes).all(axis=0))
        if len(out := which[~inside]):
            passed = (
                self.flow.region.contains(self._along(out, PROBES))
                .cumprod(axis=0)
                .sum(axis=0)
            )
            self._stretch(
                out,
                np.where(
                    passed == len(PROBES), 0.5, np.maximum(passed, 0.1) / len(PROBES)
                ),
            )
            nodes[..., ~inside] = self._along(out, NODES[:, None])
            inside[~inside] = self.flow.region.contains(nodes[..., ~inside]).all(axis=0)
        return which[inside], nodes[..., inside]

    def _improved(self, which: Array, nodes: Array, old: Array) -> Array:
        """Better tangents (p, TERMS, c) at the nodes: v itself, or old + Δ with Δ − step · J ∫Δ = v − old."""
        flow, p, size = self.flow, len(nodes), len(nodes) * TERMS
        if p > NEWTON_PARAMETERS or self.setbacks[which].max() < STIFF:
            return flow.velocity(nodes.reshape(p, -1)).reshape(nodes.shape)
        width = flow.region.width[..., None]
        some = np.arange(nodes[0].size).reshape(TERMS, -1)[LINEARISED].ravel()
        v, slopes = flow.linearised(flow.velocity, nodes.reshape(p, -1), some)
        v, J = (
            v.reshape(nodes.shape),
            np.tensordot(BETWEEN, slopes.reshape(2, -1, p, p) / width[:, 0], 1),
        )
        feedback = np.einsum("icab,ij,c->ciajb", J, INTEGRAL, self.step[which]).reshape(
            -1, size, size
        )
        # Solving for Δ − (v − old) leaves a component of v that is constant exactly as it is.
        load = feedback @ ((v - old) / width).T.reshape(-1, size, 1)
        return (
            v
            + width
            * np.linalg.solve(np.eye(size) - feedback, load).reshape(-1, TERMS, p).T
        )

    def _iterate(self, which: Array, nodes: Array, accuracy: float) -> None:
        """Fit the pieces to v at their nodes (p, TERMS, c); then accept them, shorten them, or go on."""
        old = horner(self.tangent[..., which], NODES[:, None] + np.zeros(len(which)))
        v = self._improved(which, nodes, old)
        speed, size = self.flow.speed, self.flow.speed(v).max(axis=0)
        change = speed(v - old).max(axis=0) / size
        tangent = FIT @ (v - v[:, :1])
        tangent[:, 0] += v[:, 0]
        tail = speed(tangent[:, -1]) / size / LEADING / AVERAGING
        gain = np.where(
            np.isfinite(self.change[which]), change / self.change[which], SLOW
        )
        slowed = np.isfinite(self.change[which]) & (gain > 0.2)
        # A short piece may be less accurate. That lets a curve pass a jump in v.
        span = np.abs(self.s[which]) + 0.01 * np.abs(self.crossing[which])
        allowed = accuracy * np.maximum(1, 0.1 * span / np.abs(self.step[which]))
        room = 0.8 * (allowed / tail) ** (1 / (TERMS - 1))
        done = (change * np.minimum(gain, 1) <= allowed) & (tail <= allowed)
        wild = ~done & ~((change < 1) & (gain <= SLOW))
        self.setbacks[which] += wild
        short = wild | (~done & (tail > allowed + change / LEADING))
        self.tangent[..., which[~wild]], self.change[which] = (
            tangent[..., ~wild],
            change,
        )
        lost = which[wild & ~(change < 1)]
        self.tangent[:, 0, lost], self.tangent[:, 1:, lost] = self.heading[:, lost], 0
        self._stretch(which[short], np.where(wild, 0.3, room.clip(0.2, 0.7))[short])
        if done.any():
            self._accept(
                which[done], self._growth(which[done], room[done], slowed[done])
            )

    def _growth(self, which: Array, room: Array, slowed: Array) -> Array:
        """The next step over this one. As in Gustafsson's control, shrinking steps are expected to go on."""
        ideal = np.minimum(room, GROWTH) * np.abs(self.step[which])
        trend, self.ideal[which] = (
            np.nan_to_num(ideal / self.ideal[which]).clip(0.3, 1),
            ideal,
        )
        return np.minimum(room * trend, np.where(slowed, 1.5, GROWTH))

    def _accept(self, which: Array, growth: Array) -> None:
        flow = self.flow
        last, end, beyond = self._along(
            which, np.array([[NODES[-1]], [1], [OVERSHOOT]])
        ).swapaxes(0, 1)
        leaving = ~flow.region.contains(np.stack([end, beyond], axis=1)).all(axis=0)
        self._stretch(which[leaving], np.full(leaving.sum(), OVERSHOOT))
        self.pieces.append(self._piece(which))
        self.s[which] += self.step[which]
        self.going[which[leaving]] = False
        which, growth, last = which[~leaving], growth[~leaving], last[:, ~leaving]
        if not len(which):
            return
        self.point[:, which], self.tangent[..., which] = (
            end[:, ~leaving],
            ONWARD @ self.tangent[..., which],
        )
        self.heading[:, which] = self.tangent[:, 0, which]
        speed = flow.speed(self.heading[:, which])
        self._stretch(
            which, np.minimum(growth, LONGEST_STEP / np.abs(speed * self.step[which]))
        )
        self.tangent[
            :, 1:, which[flow.speed(self.tangent[:, 2:, which]).sum(axis=0) > 2 * speed]
        ] = 0
        level = flow.target(self.point[:, which])
        trend = np.sign(level - self.level[which])
        self.turns[which] += trend * self.trend[which] < 0
        self.level[which], self.trend[which] = level, trend
        self.fastest[which] = np.maximum(self.fastest[which], speed)
        stalled = speed < STALLED * self.fastest[which]
        self.endless[which] = stalled | (self.turns[which] >= TURNS)
        if len(resting := which[stalled]):
            self.step[resting], self.tangent[..., resting] = REST * self.s[resting], 0
            self.pieces.append(self._piece(resting))
        self.going[which] = ~self.endless[which] & (
            np.abs(self.s[which]) < self.horizon[which]
        )
