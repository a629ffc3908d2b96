"""How a curve and its bound change, to first order, with its seed and its two ends.

There are p + 2 variables: the move of the seed in widths of Θ, and the moves of the
ends of the prior's support in lengths of that support.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import expm

from femprior.arrays import Array
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.rank import Candidate
from femprior.worst_case.curve.states import CurveStates

ACCURACY = 1e-12  # of the states, which are differenced


class Sensitivity:
    """The derivatives of a curve and of its bound B by the p + 2 variables.

    Attributes
    ----------
    gradient : (p + 2,) array
        That of −log B.
    s : (m,) array
        Points along the prior's support.
    motion : (m, p, p + 2) array
        The derivatives of θ(s), in widths of Θ.
    reaches_end : (2,) array
        Whether the prior reaches each end of the curve.
    energy, kinetic_share : float
        The energy H, and P/H.
    """

    def __init__(self, flow: Flow, curve: Candidate, best_prior: bool) -> None:
        self.flow = flow
        self.path = curve.path
        self.support = curve.support
        cells = curve.cells
        states = CurveStates(cells, best_prior, ACCURACY)
        low, high = self.path.ends[:, 0]
        length = high - low
        self.energy = float(states.energy[0] / length**2)
        self.kinetic_share = float(states.P[0] / states.energy[0])

        # Use the Gauss points in the support, and the check points at the curve's ends.
        s = (low + length * cells.points).T
        used = (s >= self.support[0]) & (s <= self.support[1])
        used[1:, 0] = False
        used[:-1, -1] = False
        self.s = s[used]
        self.reaches_end = np.array([used[0, 0], used[-1, -1]])
        V = cells.V.T[used]
        N = cells.N.T[used]

        theta, tangent = self.path.at(self.s)
        jacobians = flow.with_jacobian(self._fields, flow.region.clipped(theta))[1]
        self.motion = self._motion(jacobians[:, :-2], tangent)
        dV, dN = np.einsum("mka,mab->kmb", jacobians[:, -2:], self.motion)
        # On the unit interval, V scales with the squared length and N with the length.
        stretch = np.append(np.zeros(len(theta)), [-1, 1])
        dV = length**2 * dV + 2 * np.outer(V, stretch)
        dN = length * dN + np.outer(N, stretch)

        # By the Hellmann-Feynman theorem, the change of the state itself drops out.
        mass = (cells.weights * states.density).T[used]
        self.gradient = mass @ (dV / states.energy - 2 * dN / states.N)
        if best_prior or np.ptp(N) <= ACCURACY * abs(states.N[0]):
            return
        # But a ground state is stationary for H only, not for ⟨N⟩. The response of ⟨N⟩
        # to V equals that of the density to a potential N, which takes one difference.
        step = 1e-3 * states.P[0] / np.ptp(N)
        perturbed = replace(cells, V=cells.V + step * (cells.N - cells.N.min()))
        change = CurveStates(perturbed, False, ACCURACY).density - states.density
        response = (cells.weights * change).T[used] / step
        self.gradient -= 2 * response @ dV / states.N

    def _fields(self, theta: Array) -> Array:
        """v in widths of Θ, nM and N, as the rows of an array (p + 2, m)."""
        flow = self.flow
        v = flow.velocity(theta)
        N = np.ones(theta.shape[1])  # as the default field is scaled
        if flow.problem.direction is not None or flow.direction.capped:
            N = flow.target_rate(theta, v)
        V = flow.problem.n * flow.information(theta, v)
        return np.vstack([v / flow.region.width, V, N])

    def _motion(self, jacobians: Array, tangent: Array) -> Array:
        """Solve the variational equation dJ/ds = (∂v/∂θ) J from J = I at the seed."""
        s = self.s
        p = len(tangent)
        by_seed = np.tile(np.eye(p), (len(s), 1, 1))
        if jacobians.any():
            for nodes in (np.flatnonzero(s >= 0), np.flatnonzero(s < 0)[::-1]):
                # A second-order Magnus method, with exponents that cannot overflow.
                previous = np.append(nodes[:1], nodes[:-1])
                means = (jacobians[nodes] + jacobians[previous]) / 2
                exponents = means * np.diff(s[nodes], prepend=0)[:, None, None]
                J = np.eye(p)
                for node, exponent in zip(nodes, exponents.clip(-5, 5), strict=True):
                    J = expm(exponent) @ J
                    by_seed[node] = J
        # Moving an end stretches the support evenly.
        shares = np.array([self.support[1] - s, s - self.support[0]])
        by_ends = np.einsum("am,km->mak", tangent / self.flow.region.width, shares)
        return np.dstack([by_seed, by_ends])
