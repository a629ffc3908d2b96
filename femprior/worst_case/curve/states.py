"""The bound of a curve, from the ground state of −4ψ'' + Vψ along it.

These states only rank curves, so they use spectral elements with a lumped mass
(Patera, "A spectral element method for fluid dynamics").
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg import eigh
from scipy.optimize import minimize_scalar

from femprior.arrays import TINY, Array

ORDER = 7
# The Gauss-Lobatto nodes on (0, 1), and the maps from values there to the Legendre
# coefficients, to the integral and to the derivatives.
_ROOTS = np.hstack([-1, legendre.Legendre.basis(ORDER).deriv().roots().real, 1])
NODES = (1 + _ROOTS) / 2
TO_MODES = np.linalg.inv(legendre.legvander(_ROOTS, ORDER))
WEIGHTS = TO_MODES[0]
DIFFERENTIATE = 2 * legendre.legvander(_ROOTS, ORDER - 1) @ legendre.legder(TO_MODES)

# The prior's support ends where its density falls below this share of the peak.
SUPPORT = 1e-8


@dataclass(frozen=True, eq=False)
class State:
    """The ground state of the potential V − τN, with ψ = 0 at both ends.

    With the Lagrange multiplier τ = 2⟨H⟩/⟨N⟩ it is the prior with the largest bound.
    """

    vertices: Array  # (c + 1,), ascending in s
    V: Array  # (c, q): nM at the nodes of each cell
    N: Array  # (c, q)
    multiplier: float = 0.0

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.vertices)[:, None]

    @cached_property
    def potential(self) -> Array:
        """V − τN (c, q), raised or lowered to the least value 0."""
        potential = self.V - self.multiplier * self.N
        return potential - potential.min()

    @cached_property
    def psi(self) -> Array:
        """ψ (c, q), with ∫ψ² = 1."""
        index = ORDER * np.arange(len(self.V))[:, None] + np.arange(ORDER + 1)
        weights = WEIGHTS * self.widths
        mass = np.bincount(index.ravel(), weights.ravel())
        H = np.diag(np.bincount(index.ravel(), (weights * self.potential).ravel()))
        stiffness = 4 * DIFFERENTIATE.T * WEIGHTS @ DIFFERENTIATE
        blocks = stiffness / self.widths[..., None]
        np.add.at(H, (index[:, :, None], index[:, None]), blocks)
        # The largest eigenvalue of the inverse keeps its digits on a graded mesh.
        pencil = np.diag(mass[1:-1]), H[1:-1, 1:-1]
        # LAPACK may fail, or select none of several eigenvalues that tie.
        psi = np.pad(np.ones(len(mass) - 2), 1)
        with suppress(ValueError, IndexError):
            psi[1:-1] = eigh(*pencil, subset_by_index=[len(mass) - 3] * 2)[1][:, 0]
        return psi[index] / np.sqrt(mass @ psi**2)

    @cached_property
    def masses(self) -> Array:
        """The prior's mass (c, q) at each node."""
        return WEIGHTS * self.widths * self.psi**2

    @cached_property
    def energy(self) -> float:
        P = 4 * ((self.psi @ DIFFERENTIATE.T) ** 2 * WEIGHTS / self.widths).sum()
        return P + np.vdot(self.masses, self.V)

    @cached_property
    def rate(self) -> float:
        """⟨N⟩."""
        return float(np.vdot(self.masses, self.N))

    @property
    def bound(self) -> float:
        return np.nan_to_num(self.rate**2 / self.energy)

    @cached_property
    def errors(self) -> Array:
        """The relative error (c,) that each cell may cause, from Legendre tails."""
        values = np.array([self.psi, self.V, self.N])
        tails = np.abs(values @ TO_MODES[-2:].T).sum(axis=2)
        # Where a series decays, its terms that the rule misses are smaller still.
        psi = tails[0]
        V, N = (tails * np.minimum(1, 10 * tails / (np.ptp(values, axis=2) + TINY)))[1:]
        widths = self.widths[:, 0]
        stiffness = 4 * ORDER**2 / widths + np.ptp(self.potential, axis=1) * widths
        quadrature = V / self.energy + N / (abs(self.rate) + TINY)
        return psi**2 * stiffness / self.energy + quadrature * self.masses.sum(axis=1)

    @cached_property
    def support(self) -> Array:
        """The vertices of the cells outside which the prior is negligible."""
        heights = (self.psi**2).max(axis=1)
        cells = np.flatnonzero(heights > SUPPORT * heights.max())
        return self.vertices[cells[0] : cells[-1] + 2]

    @property
    def mode(self) -> float:
        """The s at which the prior peaks."""
        return nodes(self.vertices)[np.abs(self.psi).argmax()]

    def with_best_prior(self) -> Self:
        """The multiplier is sought around that of the best point of the curve."""
        H = self.V + (4 * np.pi / np.ptp(self.vertices)) ** 2
        best = (self.N**2 / H).argmax()
        guess = 2 * H.flat[best] / (self.N.flat[best] or np.inf)
        found = minimize_scalar(
            lambda x: -replace(self, multiplier=guess * np.exp(x)).bound,
            bounds=(-2, 3),
            options={"xatol": 1e-3},
        )
        return replace(self, multiplier=guess * np.exp(found.x))


def nodes(vertices: Array, reference: Array = NODES) -> Array:
    """The same reference points in every cell, ascending."""
    return (vertices[:-1, None] + np.diff(vertices)[:, None] * reference).ravel()


def state_of(vertices: Array, terms: Array, multiplier: float = 0.0) -> State:
    """The state for the `Flow.terms` at the nodes, which need not be finite."""
    V, N = terms[:2].reshape(2, -1, ORDER + 1)
    finite = np.isfinite(V + N)
    # A potential that is not finite becomes a wall, far above all finite values.
    wall = 1e30 * V.max(initial=np.ptp(vertices) ** -2, where=finite)
    V = np.where(finite, V, min(wall, 1 / TINY))
    # A pole at an end does no harm, since ψ vanishes there.
    V.flat[[0, -1]] = np.minimum(V.flat[[0, -1]], 4 * V.flat[[1, -2]])
    return State(vertices, V, np.where(finite, N, 0), multiplier)
