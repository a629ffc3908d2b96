"""How a curve and its bound change, to first order, with its seed and with the two ends of its prior.

The p + 2 variables are the seed's move in widths of Θ, and the ends' moves in lengths of the prior's support.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import expm

from femprior.arrays import Array
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.rank import Candidate
from femprior.worst_case.curve.states import States

ACCURACY = 1e-12  # of the states
NUDGE = (
    1e-3  # of P: the change in the potential by which the state's response is measured
)


class Variation:
    """`gradient` (p + 2,) is that of −log B, and `motion` (m, p, p + 2) that of the curve at `s` (m,)."""

    def __init__(self, flow: Flow, curve: Candidate, tilted: bool) -> None:
        self.flow, self.path, self.support = (
            flow,
            curve.path,
            curve.among.support[:, curve.index],
        )
        cells, (low, high) = curve.cells, self.path.ends[:, 0]
        states, length = States(cells, tilted, ACCURACY), high - low
        s = (low + length * cells.points).T
        used = (s >= self.support[0]) & (s <= self.support[1])
        used[1:, 0] = used[:-1, -1] = (
            False  # of the probes, only those at the curve's ends
        )
        self.s, self.kinetic = s[used], float(states.P[0] / states.energy[0])
        self.energy = float(states.energy[0] / length**2)
        self.walled = np.array(
            [used[0, 0], used[-1, -1]]
        )  # whether the prior reaches each end
        theta, tangent = self.path.at(self.s)
        slopes = flow.linearised(self._values, flow.region.clipped(theta))[1]
        self.motion = self._motion(slopes[:, :-2], tangent)
        stretch = np.append(np.zeros(len(theta)), [-1, 1])
        dV, dN = np.einsum("mka,mab->kmb", slopes[:, -2:], self.motion)
        dV = length**2 * dV + 2 * np.outer(cells.V.T[used], stretch)
        dN = length * dN + np.outer(cells.N.T[used], stretch)
        mass = (cells.weights * states.density).T[used]
        self.gradient = mass @ (dV / states.energy - 2 * dN / states.N)
        if not tilted and (spread := np.ptp(cells.N.T[used])) > ACCURACY * abs(
            states.N[0]
        ):
            # A ground state is not stationary for N. By symmetry, N's response to V is the density's to N.
            size = NUDGE * states.P[0] / spread
            moved = States(
                replace(cells, V=cells.V + size * (cells.N - cells.N.min())),
                False,
                ACCURACY,
            )
            response = (cells.weights * (moved.density - states.density)).T[used] / size
            self.gradient -= 2 * response @ dV / states.N

    def _values(self, theta: Array) -> Array:
        """v in widths of Θ, nM and N, (p + 2, m)."""
        flow = self.flow
        v, N = flow.velocity(theta), np.ones(theta.shape[1])
        if flow.problem.direction is not None or flow.direction.capped:
            N = flow.progress(theta, v)
        return np.vstack(
            [v / flow.region.width, flow.problem.n * flow.information(theta, v), N]
        )

    def _motion(self, jacobians: Array, tangent: Array) -> Array:
        """From dJ/ds = (∂v/∂θ) J, with J the identity at the seed."""
        s, p = self.s, len(tangent)
        J = np.tile(np.eye(p), (len(s), 1, 1))
        if jacobians.any():
            for side in (np.flatnonzero(s >= 0), np.flatnonzero(s < 0)[::-1]):
                before, total = np.append(side[:1], side[:-1]), np.eye(p)
                steps = (
                    (jacobians[side] + jacobians[before])
                    / 2
                    * np.diff(s[side], prepend=0)[:, None, None]
                )
                for node, step in zip(side, steps.clip(-5, 5), strict=True):
                    J[node] = total = expm(step) @ total
        shares = np.array([self.support[1] - s, s - self.support[0]])
        return np.dstack(
            [J, np.einsum("am,km->mak", tangent / self.flow.region.width, shares)]
        )
