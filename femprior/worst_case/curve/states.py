"""The ground states of −4ψ'' + Vψ on many unit intervals at once, as the pieces of one mesh."""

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
_GAUSS = quadrature(1, 2 * ORDER + 2)
# Probes at both ends of a cell have no weight. They notice a jump, or a narrow well around a seed.
RULE = Rule(
    np.hstack([[[1e-7]], np.sort(_GAUSS.points), [[1 - 1e-7]]]),
    np.pad(_GAUSS.weights, 1),
)
_LEGENDRE = orthonormal(ORDER, RULE.points).T
MISFIT = np.eye(len(RULE.weights)) - _LEGENDRE @ _LEGENDRE.T * RULE.weights
SOLVES = 3  # with each factorisation
MOST_SHIFTS = 30
CONFINEMENT = 16 * np.pi**2  # a guess at P, from which the first tilt is taken


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells that tile intervals, listed by interval and from left to right, with V and N (q, c) at `RULE`."""

    owner: Array
    left: Array
    width: Array
    V: Array
    N: Array

    def __getitem__(self, which: Array | slice) -> "Cells":
        return Cells(*(part[..., which] for part in self.parts))

    @property
    def parts(self) -> tuple[Array, ...]:
        return self.owner, self.left, self.width, self.V, self.N

    @classmethod
    def join(cls, *groups: "Cells") -> "Cells":
        cells = cls(
            *(
                np.concatenate(part, axis=-1)
                for part in zip(*(g.parts for g in groups), strict=True)
            )
        )
        return cells[np.lexsort((cells.left, cells.owner))]

    @cached_property
    def starts(self) -> Array:
        """The first cell of each interval."""
        return np.flatnonzero(np.diff(self.owner, prepend=-1))

    @cached_property
    def index(self) -> Array:
        """Each cell's interval, counted among those that are present."""
        return np.diff(self.owner, prepend=self.owner[0]).astype(bool).cumsum()

    @cached_property
    def weights(self) -> Array:
        return RULE.weights[:, None] * self.width

    @property
    def points(self) -> Array:
        return self.left + RULE.points.T * self.width

    def total(self, values: Array) -> Array:
        """The sum over each interval of values (q, c)."""
        return np.add.reduceat(values.sum(axis=0), self.starts)

    def least(self, values: Array) -> Array:
        return np.minimum.reduceat(values.min(axis=0), self.starts)

    def at_top(self, key: Array, values: Array) -> Array:
        """The values (q, c) where the key (q, c) is largest in each interval."""
        cells = np.lexsort((-key.max(axis=0), self.owner))[self.starts]
        return values[key[:, cells].argmax(axis=0), cells]


class States:
    """The state of each interval. If `tilted`, it is that of V − τN at the τ = 2H/N that maximises N²/H.

    `density` (q, c) is ψ²; `energy`, `N` and `bound` belong to it whether or not it has converged.
    """

    def __init__(self, cells: Cells, tilted: bool, accuracy: float) -> None:
        self.cells, size = cells, len(cells.owner)
        # Each cell is a unit cell of the mesh; the coefficients carry its true width.
        lefts = np.arange(size) + cells.index
        points = np.arange(lefts[-1] + 2.0)[None]
        ends = np.array([lefts, lefts + 1], np.int32)
        self.space = Space(
            Mesh(points, ends, np.zeros(1), np.ones(1), np.arange(size)), ORDER
        )
        self.samples = Samples(self.space.mesh, RULE, slice(None))
        self.tensor = 4 / cells.width[None, None]
        self.stiffness = assembly.constant_stiffness(ORDER, self.tensor)
        self.mass = Form(self.space, assembly.mass(self.space).blocks, cells.width)
        self.home = np.empty(self.space.size + 1, int)  # the interval of each unknown
        self.home[self.space.unknowns] = cells.index
        self.home = self.home[:-1]
        self.tilt = np.zeros(len(cells.starts))
        if tilted:
            H = cells.V + CONFINEMENT
            self.tilt = cells.at_top(
                cells.N**2 / H, 2 * H / np.where(cells.N == 0, np.inf, cells.N)
            )
        self._converge(tilted, accuracy)

    @property
    def potential(self) -> Array:
        return self.cells.V - self.tilt[self.cells.index] * self.cells.N

    @property
    def bound(self) -> Array:
        return self.N**2 / self.energy

    def mean(self, values: Array) -> Array:
        return self.cells.total(self.cells.weights * self.density * values)

    def _converge(self, tilted: bool, accuracy: float) -> None:
        """Inverse iteration, with shifts that rise to just under each lowest eigenvalue."""
        cells, x, previous = self.cells, np.ones(self.space.size), None
        shift = cells.least(self.potential[1:-1])
        for _ in range(MOST_SHIFTS):
            x, residual = self._inverse_iteration(np.abs(x), shift)
            settled = residual <= np.sqrt(accuracy) * 0.01 * self.P
            if tilted:
                miss = (
                    2 * self.energy / np.where(self.N == 0, np.inf, self.N) - self.tilt
                )
                # The plain step τ ← 2H/N always gains; the secant lengthens it where it creeps.
                slope = (
                    -1
                    if previous is None
                    else (miss - previous[1]) / (self.tilt - previous[0] + 1e-300)
                )
                limit = np.abs(self.tilt) / 2 + np.abs(miss) * (self.tilt == 0)
                step = (miss / np.clip(-slope, 0.05, 1)).clip(-limit, limit)
                settled &= np.abs(step * miss) <= 0.1 * accuracy * self.tilt**2
                previous, self.tilt = (self.tilt, miss), self.tilt + step
                residual += np.abs(step) * np.sqrt(
                    self.mean((cells.N - self.N[cells.index]) ** 2)
                )
            if settled.all():
                return
            shift = (
                self.energy
                - self.tilt * self.N
                - 2 * residual
                - 1e-3 * self.P
                - 1e-14 * self.energy
            )
            shift = np.maximum(shift, cells.least(self.potential[1:-1]))

    def _inverse_iteration(self, x: Array, shift: Array) -> tuple[Array, Array]:
        """A better state, and the norm of its residual."""
        cells = self.cells
        shifted = (self.potential - shift[cells.index]) * cells.width
        factor = Factor(
            self.space,
            self.stiffness + assembly.weighted_mass(self.samples, ORDER, shifted),
        )
        load = self.mass @ x
        for _ in range(SOLVES):
            y = factor(load)
            new = self.mass @ y
            norm, overlap = (
                np.sqrt(np.bincount(self.home, y * new)),
                np.bincount(self.home, y * load),
            )
            x, load = y / norm[self.home], new / norm[self.home]
        self.psi = self.space.gather(x)
        self.density = self.samples.value(ORDER, self.psi) ** 2
        self.kinetic = slope_spectrum(self.space.element, self.psi, self.tensor)
        self.P = cells.total(self.kinetic)
        self.energy, self.N = self.P + self.mean(cells.V), self.mean(cells.N)
        return x, np.sqrt(np.maximum(1 - (overlap / norm) ** 2, 0)) / norm

    def errors(self) -> Array:
        """What each cell may cost the bound, relatively: through ψ, quadrature, or a hidden well."""
        cells, potential = self.cells, self.potential
        level, energy = (
            (self.energy - self.tilt * self.N)[cells.index],
            self.energy[cells.index],
        )
        height, stiff = RULE.weights @ np.abs(potential - level), 8 / cells.width**2
        mass = value_spectrum(self.space.element, self.psi)[1:] * cells.width
        own = tail(self.kinetic + height * mass).errors * np.maximum(
            2 * np.sqrt(height / stiff) / ORDER**2, 1
        )
        misfit = np.abs(MISFIT @ cells.V) / energy
        misfit += 2 * np.abs(MISFIT @ cells.N) / (np.abs(self.N[cells.index]) + 1e-300)
        low, second, third = np.sort(potential, axis=0)[:3]
        depth = level - (low - 2 * (np.maximum(second, third) - low))
        hidden = np.where(
            np.minimum(depth, np.ptp(potential, axis=0)) > 8 * UNEVEN * stiff, depth, 0
        )
        return (own + hidden) / energy + (misfit * self.density).mean(
            axis=0
        ) * cells.width / 4
