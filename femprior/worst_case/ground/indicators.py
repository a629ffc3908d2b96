"""A posteriori indicators: how far a discrete energy is from the exact one, by cell.

They steer the refinement and decide `converged`. They have no part in the bound. The
main one continues the decay of ψ's expansion in orthogonal polynomials (Mavriplis,
"Adaptive mesh strategies for the spectral element method"). The others cover what that
expansion cannot show. The safety factors are empirical.
"""

from math import factorial

import numpy as np

from femprior.arrays import TINY, Array
from femprior.domains.mesh import Mesh
from femprior.fem.eigen import Eigenpair
from femprior.fem.estimate import Estimate, slope_spectrum, tail, value_spectrum
from femprior.fem.hp import HpDiscretisation
from femprior.fem.potential import HIDING_DEPTH, kinetic_scale, potential_range
from femprior.fem.samples import batches
from femprior.worst_case.ground.kernel import CellMatrices

# A slower decay per degree suggests a boundary layer that the cell does not resolve.
STALLED_DECAY = 0.4
# In one dimension a degree has a single mode, which can be small by chance.
SINGLE_MODE_SAFETY = 2.0
# By dimension. A coarse last cell shows too little of the slope at its far side.
TRUNCATION_SAFETY = {1: 8.0, 2: 3.0, 3: 2.0}
# The share of v's interpolation error that reaches the bound. The rest averages out.
FIELD_ERROR_SHARE = 0.3
# The error of a collapsing state is taken to fall like 1/order, with this margin.
COLLAPSE_SAFETY = 1.5


class ErrorEstimator:
    """The indicators of an eigenpair, with nodal values `psi` (b, cells) and mass 1.

    Attributes
    ----------
    energy
        The eigenvalue, with the matrices' shift added back.
    kinetic, mass, spectrum
        The kinetic energy, ∫ ψ² and the whole energy by degree (degrees, cells).
    height
        The distance of each cell's potential from the energy.
    kinetic_scale
        The kinetic energy scale of a state as large as the cell.
    oscillation
        The error from the part of the potential that no polynomial follows.
    """

    def __init__(
        self, matrices: CellMatrices, eigenpair: Eigenpair, psi: Array
    ) -> None:
        self.matrices = matrices
        self.discrete = matrices.discrete
        self.space = matrices.discrete.space
        self.eigenpair = eigenpair
        self.psi = psi
        self.energy = matrices.shift + eigenpair.value

        element = self.space.element
        mean = matrices.mean_potential
        variation = (mean - matrices.least_potential) / 2
        self.height = np.maximum(np.abs(mean - self.energy), variation)
        self.kinetic = slope_spectrum(element, psi, matrices.tensor * matrices.volume)
        self.mass = value_spectrum(element, psi) * matrices.volume
        self.spectrum = self.kinetic + self.height * self.mass[1:]
        self.kinetic_scale = kinetic_scale(matrices.tensor)
        # It is used as a divisor, and v may vanish on a whole cell.
        self.kinetic_scale += 1e-60 * self.kinetic_scale.max() + TINY
        # A residual r lets the energy fall by ∫ r² over the energy of the next modes.
        next_modes = self.kinetic_scale * self.space.order**2 + self.height
        self.oscillation = matrices.misfit * self.mass.sum(axis=0) / next_modes

    def from_decay(self, corner_exponents: Array) -> Estimate:
        """The error from the decay of the energy with the polynomial degree."""
        series = tail(self.spectrum, np.isfinite(corner_exponents))
        errors = series.errors * self._unresolved_layer_factor(series.decay)
        if self.space.mesh.dimension == 1:
            errors *= SINGLE_MODE_SAFETY
        estimate = Estimate(errors, series.decay)
        if self.discrete.constant:
            return estimate
        return estimate + self._interpolation_error()

    def from_higher(self, higher: "ErrorEstimator", corner_exponents: Array) -> Array:
        """The hierarchical estimate: the gain of a higher order, plus its own error."""
        gain = abs(higher.energy - self.energy)
        top = higher.spectrum[-1]
        remaining = higher.from_decay(corner_exponents).errors
        return gain * top / (top.sum() + TINY) + remaining

    def from_collapse(self, other: "ErrorEstimator") -> Array:
        """The error of a collapsing state, from the energy at a neighbouring order.

        It is charged to the tenth of the cells that hold most of the state.
        """
        gain = abs(other.energy - self.energy)
        error = COLLAPSE_SAFETY * max(self.space.order, 2) * gain
        mass = self.mass.sum(axis=0)
        mass *= mass >= np.quantile(mass, 0.9)
        return error * mass / mass.sum()

    def from_data(self) -> Estimate:
        """The effect of features of the potential that leave no trace in ψ.

        A collapsing state is too far from converged for these to matter.
        """
        errors = np.zeros(self.space.mesh.size)
        if self.discrete.hamiltonian.elliptic:
            errors = self.oscillation + self._hidden_well_depth()
        return Estimate(errors, np.ones(len(errors)))

    def truncation_error(self, hp: HpDiscretisation) -> Array:
        """The cost of holding ψ at zero in the cells that were left out of the mesh.

        It is the kinetic energy density on the artificial boundary, times the depth to
        which ψ would have tunnelled. It is infinite if the potential in those cells is
        not above the energy.
        """
        mesh = self.space.mesh
        element = self.space.element
        p = mesh.dimension
        if hp.kept.all():
            return np.zeros(mesh.size)
        excluded = hp.excluded_potential[np.isfinite(hp.excluded_potential)]
        excess = excluded.min() - self.energy
        if excess <= 0:
            return np.full(mesh.size, np.inf)

        touches_excluded = np.zeros(mesh.points.shape[1], bool)
        touches_excluded[hp.whole[0].cells[:, ~hp.kept]] = True
        artificial = touches_excluded[mesh.cells][element.refdom.facets].all(axis=1)
        facets, cells = (mesh.topology.outer & artificial).nonzero()

        slopes = element.nodal_slopes @ self.psi[:, cells]
        tensor = self.matrices.tensor[:, :, cells]
        nodes = element.on_facet[:, facets]
        weights = nodes / nodes.sum(axis=0)
        density = np.einsum("abc,anc,bnc,nc->c", tensor, slopes, slopes, weights)
        area = self.matrices.volume[cells] / factorial(p - 1)
        depth = np.sqrt(kinetic_scale(tensor) / (2 * p * excess))
        errors = TRUNCATION_SAFETY[p] * density * area * depth
        return np.bincount(cells, errors, mesh.size)

    def _unresolved_layer_factor(self, decay: Array) -> Array:
        """A cell too coarse for the layer in which ψ dies away keeps ψ out altogether.

        It then shows less error than it causes.
        """
        layers_per_cell = np.sqrt(self.height / self.kinetic_scale)
        factor = np.maximum(2 * layers_per_cell / self.space.order**2, 1)
        return np.where(decay > STALLED_DECAY, factor, 1)

    def _hidden_well_depth(self) -> Array:
        """How far below the energy a state may lie that is too narrow for its cell."""
        mesh = self.space.mesh
        needed = HIDING_DEPTH * self.kinetic_scale
        least = self.matrices.least_potential.min()
        suspects = np.flatnonzero(self.energy - min(least, 0) > needed)
        depth = np.zeros(mesh.size)
        for samples in batches(mesh, self.discrete.rule, suspects):
            cells = samples.cells
            potential = self.discrete.potential(samples)
            _, bottom, spread = potential_range(potential, mesh.dimension)
            below = self.energy - bottom
            depth[cells] = np.where(np.minimum(below, spread) > needed[cells], below, 0)
        # The depths of several wells do not add up.
        return depth * (depth.max() / (depth.sum() + TINY))

    def _interpolation_error(self) -> Estimate:
        """The effect of interpolating v: of first order, and of second in div v."""
        space = self.space
        v = self.discrete.field.values / space.mesh.scale[:, None, None]
        spectrum = value_spectrum(space.element, v).sum(axis=(0, 1))
        sizes = spectrum.sum(axis=0) + TINY
        squared = tail(spectrum[1:] / sizes)
        mass = self.mass.sum(axis=0)
        energy = self.kinetic.sum(axis=0) + self.height * mass
        first = FIELD_ERROR_SHARE * np.sqrt(squared.errors) * energy
        second = squared.errors * self.kinetic_scale * space.order**2 * mass
        # Where its error passes a neighbour's v, the field keeps ψ out like a wall.
        walls = squared.errors * sizes > -largest_nearby(space.mesh, -sizes)
        if walls.any():
            second += walls * largest_nearby(space.mesh, energy)
        by_values = Estimate(first, np.sqrt(squared.decay))
        return Estimate(second, squared.decay) + by_values


def largest_nearby(mesh: Mesh, values: Array) -> Array:
    """For each cell, the largest of the values in the cells that it touches."""
    cells = mesh.joined_cells
    at_vertices = np.full(mesh.points.shape[1], -np.inf)
    for vertices in cells:
        np.maximum.at(at_vertices, vertices, values)
    return at_vertices.take(cells).max(axis=0)
