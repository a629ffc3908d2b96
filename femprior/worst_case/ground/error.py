"""How far a discrete ground state's energy is from the converged one, cell by cell."""

import numpy as np

from femprior.arrays import Array
from femprior.fem.estimate import Estimate, slope_spectrum, tail, value_spectrum
from femprior.fem.wells import hidden_depth, stiffness
from femprior.worst_case.ground.operator import Assembled, Discrete

STRONG = 0.9  # corners of a smaller exponent are singular whatever the spectrum of their cells says
STALLED = 0.4  # a spectrum that decays more slowly in a high potential belongs to a cell that acts as a wall
FIRST_ORDER = 0.3  # share of v's interpolation error that reaches the bound; most of it averages out


class Spectra:
    """The energy of a state (nodal values `psi`, mass 1) in each cell, by polynomial degree."""

    def __init__(self, discrete: Discrete, assembled: Assembled, psi: Array, energy: float) -> None:
        self.discrete, self.assembled, self.energy = discrete, assembled, energy
        element, weights = discrete.space.element, discrete.rule.weights
        self.kinetic = slope_spectrum(element, psi, assembled.tensor * assembled.volume)
        self.mass = value_spectrum(element, psi) * assembled.volume
        self.height = weights / weights.sum() @ np.abs(assembled.potential - energy)
        self.total = self.kinetic + self.height * self.mass[1:]

    def estimate(self, exponents: Array) -> Estimate:
        """The error in the energy, given the exponent of the corner that each cell touches."""
        assembled, order = self.assembled, self.discrete.order
        own, stiff = tail(self.total, exponents < STRONG), stiffness(assembled.tensor)
        # A cell too coarse for the layer in which ψ dies away shuts ψ out, and so shows less than it costs.
        wall = np.where(own.decay > STALLED, np.maximum(2 * np.sqrt(self.height / stiff) / order**2, 1), 1)
        errors, decay = own.errors * wall, own.decay
        if self.discrete.nodal is not None:
            field = self._field_estimate(self.discrete.nodal, stiff)
            errors, decay = errors + field.errors, np.where(field.errors > errors, field.decay, decay)
        hidden = hidden_depth(assembled.potential, assembled.tensor, self.energy)
        return Estimate(np.maximum(errors, hidden), np.where(hidden > errors, 1, decay))

    def _field_estimate(self, nodal: Array, stiff: Array) -> Estimate:
        """The effect of interpolating v, which is of first order, and of second order in its divergence."""
        space = self.discrete.space
        spectrum = value_spectrum(space.element, nodal / space.mesh.scale[:, None, None]).sum(axis=(0, 1))
        own = tail(spectrum[1:] / (spectrum.sum(axis=0) + 1e-300))
        mass = self.mass.sum(axis=0)
        first = FIRST_ORDER * np.sqrt(own.errors) * (self.kinetic.sum(axis=0) + self.height * mass)
        second = own.errors * stiff * space.order**2 * mass
        return Estimate(first + second, np.where(first > second, np.sqrt(own.decay), own.decay))
