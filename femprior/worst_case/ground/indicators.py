"""How far a discrete ground state's energy is from the converged one, cell by cell."""

from math import factorial

import numpy as np

from femprior.arrays import Array
from femprior.certificate.rules import misfit
from femprior.domains.mesh import adjugate
from femprior.fem.estimate import Estimate, slope_spectrum, tail, value_spectrum
from femprior.fem.hp import HpDiscretisation
from femprior.fem.potential import HIDING_DEPTH, potential_range, stiffness
from femprior.fem.samples import Samples, batches
from femprior.worst_case.ground.kernel import HUGE, Assembled, Discrete

STALLED = 0.4  # a spectrum that decays more slowly in a high potential belongs to a cell that acts as a wall
NEXT_MODES = 1.0  # their stiffness, in units of the cell's times order²
SLENDER = 10  # a cell so many times stiffer than a round one of its volume counts up to 4 times
SHARP = 0.75  # at a corner of a smaller exponent, the spectrum's tail is longer in proportion
LONE = 2.0  # in one dimension a degree has a single mode, which can be small by chance
LEAK_SAFETY = {
    1: 8.0,
    2: 3.0,
    3: 2.0,
}  # a coarse last cell shows too little of the slope at its far side
FIRST_ORDER = 0.3  # share of v's interpolation error that reaches the bound; most of it averages out


class Residuals:
    """What the certificate's samples show of the potential nM in each cell.

    `squares` is ∫ r² for the part r of nMψ that no polynomial follows, as at a jump. `lows` is the least nM.
    """

    def __init__(self, n: float, cells: int) -> None:
        self.n = n
        self.squares, self.lows = np.empty((2, cells))

    def __call__(self, samples: Samples, M: Array, psi: Array) -> None:
        left = (self.n * misfit(samples, (M - M[0]) * psi)).clip(-HUGE, HUGE) * (
            psi != 0
        )
        self.squares[samples.cells] = np.einsum(
            "qc,qc,qc->c", left, left, samples.weights
        )
        self.lows[samples.cells] = self.n * M.min(axis=0)


class Spectra:
    """The energy of a state (nodal values `psi`, mass 1) in each cell, by polynomial degree."""

    def __init__(
        self, discrete: Discrete, assembled: Assembled, psi: Array, energy: float
    ) -> None:
        self.discrete, self.assembled, self.psi, self.energy = (
            discrete,
            assembled,
            psi,
            energy,
        )
        element = discrete.space.element
        self.kinetic = slope_spectrum(element, psi, assembled.tensor * assembled.volume)
        self.mass = value_spectrum(element, psi) * assembled.volume
        self.height = np.maximum(
            np.abs(assembled.means - energy), (assembled.means - assembled.lows) / 2
        )
        self.stiffness = stiffness(assembled.tensor)
        self.stiffness += (
            1e-60 * self.stiffness.max() + 1e-300
        )  # v may vanish on a whole cell
        self.total = self.kinetic + self.height * self.mass[1:]

    def estimate(self, exponents: Array) -> Estimate:
        """The error in the energy, given the exponent of the corner that each cell touches."""
        assembled, order = self.assembled, self.discrete.order
        space, stiff = self.discrete.space, self.stiffness
        outer = (space.unknowns[: len(space.mesh.cells)] == space.size).any(axis=0)
        own = tail(self.total, np.isfinite(exponents), outer)
        # A cell too coarse for the layer in which ψ dies away shuts ψ out, and so shows less than it costs.
        wall = np.where(
            own.decay > STALLED,
            np.maximum(2 * np.sqrt(self.height / stiff) / order**2, 1),
            1,
        )
        # In a slender cell the elements can lock, with as little to show for it.
        p = space.mesh.dimension
        roundness = np.abs(adjugate(assembled.tensor / stiff)[1]) ** (1 / p) * 2 * p
        errors = (
            own.errors
            * wall
            * np.maximum(SHARP / exponents, 1)
            / np.clip(SLENDER * roundness, 0.25, 1)
        )
        errors, decay = errors * (LONE if p == 1 else 1), own.decay
        if self.discrete.nodal is not None:
            field = self._field_estimate(self.discrete.nodal, stiff)
            errors, decay = (
                errors + field.errors,
                np.where(field.errors > errors, field.decay, decay),
            )
        return Estimate(errors, decay)

    def with_unseen(
        self, estimate: Estimate, residuals: Residuals, jumps: Array
    ) -> Estimate:
        """Add what leaves no trace in the spectrum: a jump near a cell's boundary, or too narrow a well.

        A residual r in a cell lets the energy fall by ∫ r² over the stiffness of the next modes.
        """
        assembled, operator = self.assembled, self.discrete.operator
        lows = assembled.lows if operator.tilt else residuals.lows
        more = self._hidden_depth(lows)
        if operator.elliptic:
            next_modes = NEXT_MODES * self.stiffness * self.discrete.order**2
            more += residuals.squares / (next_modes + self.height)
        # A wall inside a cell can shut ψ out of the cell's low part too.
        steepness = self.height / (self.stiffness * self.discrete.order**4)
        share = assembled.volume / assembled.volume[lows < self.energy].sum(
            initial=assembled.volume.min()
        )
        locked = np.minimum(self.total[-1] * steepness, 4 * self.kinetic.sum() * share)
        more += np.where((lows < self.energy) & (steepness > 10), locked, 0)
        more[jumps] += estimate.errors[jumps]  # their spectra decay only slowly
        return Estimate(
            estimate.errors + more, np.where(more > estimate.errors, 1, estimate.decay)
        )

    def _hidden_depth(self, lows: Array) -> Array:
        """How far below the energy a state could lie that is too narrow for its cell; 0 in most cells.

        `lows` is one more sample of the potential in each cell, besides the quadrature's.
        """
        discrete, limit, depth = (
            self.discrete,
            HIDING_DEPTH * self.stiffness,
            np.zeros(len(lows)),
        )
        mesh, suspects = (
            discrete.space.mesh,
            np.flatnonzero(self.energy - min(lows.min(), 0) > limit),
        )
        for part in batches(mesh, discrete.rule, suspects):
            cells, potential = (
                part.cells,
                discrete.operator.potential(part, discrete.field(part)),
            )
            _, bottom, spread = potential_range(
                np.vstack([potential, lows[cells]]), mesh.dimension
            )
            below = self.energy - bottom
            depth[cells] = np.where(np.minimum(below, spread) > limit[cells], below, 0)
        return depth

    def leaks(self, plan: HpDiscretisation) -> Array:
        """What it costs to hold ψ at zero beyond the plan's cells: its kinetic energy density there, times
        the depth to which it would have reached. It is infinite where the cells left out are no barrier."""
        space, assembled = self.discrete.space, self.assembled
        mesh, p = space.mesh, space.mesh.dimension
        if plan.kept.all():
            return np.zeros(mesh.size)
        wall = (
            plan.excluded_potential[np.isfinite(plan.excluded_potential)].min()
            - self.energy
        )
        if wall <= 0:
            return np.full(mesh.size, np.inf)
        beyond = np.zeros(mesh.points.shape[1], bool)
        beyond[plan.whole[0].cells[:, ~plan.kept]] = True
        facets, cells = (
            mesh.topology.outer
            & beyond[mesh.cells][space.element.refdom.facets].all(axis=1)
        ).nonzero()
        slopes, tensor = (
            space.element.nodal_slopes @ self.psi[:, cells],
            assembled.tensor[:, :, cells],
        )
        nodes = space.element.on_facet[:, facets]
        density = np.einsum(
            "abc,anc,bnc,nc->c", tensor, slopes, slopes, nodes / nodes.sum(axis=0)
        )
        layer = (
            assembled.volume[cells]
            / factorial(p - 1)
            * np.sqrt(stiffness(tensor) / (2 * p * wall))
        )
        return np.bincount(cells, LEAK_SAFETY[p] * density * layer, mesh.size)

    def _field_estimate(self, nodal: Array, stiff: Array) -> Estimate:
        """The effect of interpolating v, which is of first order, and of second order in its divergence."""
        space = self.discrete.space
        spectrum = value_spectrum(
            space.element, nodal / space.mesh.scale[:, None, None]
        ).sum(axis=(0, 1))
        own = tail(spectrum[1:] / (spectrum.sum(axis=0) + 1e-300))
        mass = self.mass.sum(axis=0)
        first = (
            FIRST_ORDER
            * np.sqrt(own.errors)
            * (self.kinetic.sum(axis=0) + self.height * mass)
        )
        second = own.errors * stiff * space.order**2 * mass
        return Estimate(
            first + second, np.where(first > second, np.sqrt(own.decay), own.decay)
        )
