"""The ground states of −4ψ'' + Vψ on many unit intervals at once.

The intervals are the pieces of one mesh, so one factorisation serves them all.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem import assembly
from femprior.fem.element import Rule, orthonormal, quadrature
from femprior.fem.estimate import slope_spectrum, tail, value_spectrum
from femprior.fem.factor import Factor
from femprior.fem.form import Form
from femprior.fem.samples import Samples
from femprior.fem.space import Space
from femprior.fem.wells import UNEVEN

ORDER = 7
# A Gauss rule, and a check point without weight at each end of the cell. These reveal
# a jump, or a narrow well around a seed.
_GAUSS = quadrature(1, 2 * ORDER + 2)
RULE = Rule(
    np.hstack([[[1e-7]], np.sort(_GAUSS.points), [[1 - 1e-7]]]),
    np.pad(_GAUSS.weights, 1),
)
# From values at the rule's points to what their Legendre projection leaves over.
_LEGENDRE = orthonormal(ORDER, RULE.points).T
_REMAINDER = np.eye(len(RULE.weights)) - _LEGENDRE @ _LEGENDRE.T * RULE.weights

MAX_SHIFTS = 30
SOLVES_PER_SHIFT = 3


@dataclass(frozen=True, eq=False)
class CurveCells:
    """Cells that tile unit intervals, listed by interval and from left to right."""

    owner: Array  # (c,): the curve that each belongs to
    left: Array  # (c,)
    width: Array  # (c,)
    V: Array  # (q, c): nM at the points of `RULE`
    N: Array  # (q, c): the derivative of the target there

    def __getitem__(self, which: Array | slice) -> "CurveCells":
        return CurveCells(*(array[..., which] for array in self._arrays))

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.owner, self.left, self.width, self.V, self.N

    @classmethod
    def join(cls, *groups: "CurveCells") -> "CurveCells":
        fields = zip(*(group._arrays for group in groups), strict=True)
        cells = cls(*(np.concatenate(field, axis=-1) for field in fields))
        return cells[np.lexsort((cells.left, cells.owner))]

    @cached_property
    def starts(self) -> Array:
        """The first cell of each interval."""
        return np.flatnonzero(np.diff(self.owner, prepend=-1))

    @cached_property
    def interval(self) -> Array:
        """Each cell's interval, counted among those that are present."""
        return np.diff(self.owner, prepend=self.owner[0]).astype(bool).cumsum()

    @cached_property
    def weights(self) -> Array:
        return RULE.weights[:, None] * self.width

    @property
    def points(self) -> Array:
        return self.left + RULE.points.T * self.width

    def sum(self, values: Array) -> Array:
        """The sum of values (q, c) over each interval."""
        return np.add.reduceat(values.sum(axis=0), self.starts)

    def min(self, values: Array) -> Array:
        """The least of values (q, c) in each interval."""
        return np.minimum.reduceat(values.min(axis=0), self.starts)

    def max(self, values: Array) -> Array:
        return -self.min(-values)

    def at_max(self, key: Array, values: Array) -> Array:
        """The value (q, c) at the point of each interval where the key is largest."""
        cells = np.lexsort((-key.max(axis=0), self.owner))[self.starts]
        return values[key[:, cells].argmax(axis=0), cells]


class CurveStates:
    """The ground state of each interval or, with `best_prior`, its best prior.

    The best prior maximises N²/H, where H is the energy. It is the ground state of the
    potential V − τN, with the Lagrange multiplier τ = 2H/N.

    Attributes
    ----------
    density : (q, c) array
        ψ².
    P, energy, N, bound : (intervals,) array
        Those of this density, whether or not the iteration has converged.
    """

    def __init__(self, cells: CurveCells, best_prior: bool, accuracy: float) -> None:
        self.cells = cells
        # The mesh has cells of width 1, with a gap after each interval. The true widths
        # are in the coefficients.
        size = len(cells.owner)
        lefts = np.arange(size) + cells.interval
        points = np.arange(lefts[-1] + 2.0)[None]
        ends = np.array([lefts, lefts + 1], np.int32)
        mesh = Mesh(points, ends, np.zeros(1), np.ones(1), np.arange(size))
        self.space = Space(mesh, ORDER)
        self.samples = Samples(mesh, RULE, slice(None))
        self.tensor = 4 / cells.width[None, None]
        self.stiffness = assembly.constant_stiffness(ORDER, self.tensor)
        self.mass = Form(self.space, assembly.mass(self.space).blocks, cells.width)
        interval_of = np.empty(self.space.size + 1, int)
        interval_of[self.space.unknowns] = cells.interval
        self.interval_of_unknown = interval_of[:-1]

        self.multiplier = np.zeros(len(cells.starts))
        self._last_secant_point: tuple[Array, Array] | None = None
        if best_prior:
            # Start from the best single point, with the P of half an interval.
            H = cells.V + 16 * np.pi**2
            self.multiplier = cells.at_max(
                cells.N**2 / H, _ideal_multiplier(H, cells.N)
            )
        self._converge(best_prior, accuracy)

    @property
    def potential(self) -> Array:
        """V − τN (q, c)."""
        return self.cells.V - self.multiplier[self.cells.interval] * self.cells.N

    @property
    def eigenvalue(self) -> Array:
        """The Rayleigh quotient for that potential."""
        return self.energy - self.multiplier * self.N

    @property
    def bound(self) -> Array:
        return self.N**2 / self.energy

    def mean(self, values: Array) -> Array:
        """The mean of values (q, c) under each interval's density."""
        return self.cells.sum(self.cells.weights * self.density * values)

    def errors(self) -> Array:
        """The relative error that each cell may cause in its interval's bound."""
        cells = self.cells
        potential = self.potential
        eigenvalue = self.eigenvalue[cells.interval]
        energy = self.energy[cells.interval]
        stiffness = 8 / cells.width**2

        # The error of ψ is the tail of its Legendre series in the energy norm. That is
        # too low where ψ has a layer thinner than the polynomials resolve.
        height = RULE.weights @ np.abs(potential - eigenvalue)
        mass = value_spectrum(self.space.element, self.psi)[1:] * cells.width
        layer_factor = np.maximum(2 * np.sqrt(height / stiffness) / ORDER**2, 1)
        approximation = tail(self.kinetic + height * mass).errors * layer_factor

        # A well may lie between the points. Its depth is extrapolated from the lowest.
        lowest, _, third = np.sort(potential, axis=0)[:3]
        depth = eigenvalue - (lowest - 2 * (third - lowest))
        binds = np.minimum(depth, np.ptp(potential, axis=0)) > 8 * UNEVEN * stiffness
        hidden_well = np.where(binds, depth, 0)

        # The error of quadrature comes from the parts of V and N beyond the order.
        N = np.abs(self.N[cells.interval]) + 1e-300
        remainder = np.abs(_REMAINDER @ cells.V) / energy
        remainder += 2 * np.abs(_REMAINDER @ cells.N) / N
        integration = (remainder * self.density).mean(axis=0) * cells.width / 4
        return (approximation + hidden_well) / energy + integration

    def _converge(self, best_prior: bool, accuracy: float) -> None:
        """Inverse iteration, with shifts that rise to just under each eigenvalue."""
        cells = self.cells
        x = np.ones(self.space.size)
        shift = cells.min(self.potential[1:-1])
        for _ in range(MAX_SHIFTS):
            x, residual = self._inverse_iteration(np.abs(x), shift)
            converged = residual <= np.sqrt(accuracy) * 0.01 * self.P
            if best_prior:
                step, settled = self._update_multiplier(accuracy)
                converged &= settled
                variance = self.mean((cells.N - self.N[cells.interval]) ** 2)
                residual += np.abs(step) * np.sqrt(variance)
            if converged.all():
                return
            # Below the lowest eigenvalue, the shifted matrix is positive definite.
            margin = 2 * residual + 1e-3 * self.P + 1e-14 * self.energy
            shift = np.maximum(
                self.eigenvalue - margin, cells.min(self.potential[1:-1])
            )

    def _update_multiplier(self, accuracy: float) -> tuple[Array, Array]:
        """Move τ toward 2H/N. Return the step, and whether it was negligible.

        The fixed-point step always raises the bound. The secant method lengthens it
        where it converges slowly.
        """
        tau = self.multiplier
        defect = _ideal_multiplier(self.energy, self.N) - tau
        step = defect
        if self._last_secant_point is not None:
            last_tau, last_defect = self._last_secant_point
            slope = (defect - last_defect) / (tau - last_tau + 1e-300)
            step = defect / np.clip(-slope, 0.05, 1)
        limit = np.abs(np.where(tau == 0, defect, tau / 2))
        step = step.clip(-limit, limit)
        self._last_secant_point = tau, defect
        self.multiplier = tau + step
        return step, np.abs(step * defect) <= 0.1 * accuracy * tau**2

    def _inverse_iteration(self, x: Array, shift: Array) -> tuple[Array, Array]:
        """Improve the states x. Return them, and the norm of each residual."""
        cells = self.cells
        interval = self.interval_of_unknown
        shifted = (self.potential - shift[cells.interval]) * cells.width
        blocks = self.stiffness + assembly.weighted_mass(self.samples, ORDER, shifted)
        solve = Factor(self.space, blocks)
        load = self.mass @ x
        for _ in range(SOLVES_PER_SHIFT):
            y = solve(load)
            next_load = self.mass @ y
            norm = np.sqrt(np.bincount(interval, y * next_load))
            cosine = np.bincount(interval, y * load) / norm
            x = y / norm[interval]
            load = next_load / norm[interval]
        self.psi = self.space.gather(x)
        self.density = self.samples.value(ORDER, self.psi) ** 2
        self.kinetic = slope_spectrum(self.space.element, self.psi, self.tensor)
        self.P = cells.sum(self.kinetic)
        self.energy = self.P + self.mean(cells.V)
        self.N = self.mean(cells.N)
        return x, np.sqrt(np.maximum(1 - cosine**2, 0)) / norm


def _ideal_multiplier(energy: Array, N: Array) -> Array:
    """τ = 2H/N, or 0 where N = 0."""
    return 2 * energy / np.where(N == 0, np.inf, N)
