"""The fast assembly of the weak form, for `solve`.

It gives the matrices of `femprior/weak_form.py`, and is tested against them.
scikit-fem evaluates an integrand for each pair of basis functions. Here the
coefficients of a whole batch of cells are multiplied once with tables of the reference
element, and the cell matrices are left unsummed, for static condensation.
"""

import numpy as np

from femprior.arrays import Array
from femprior.certificate.integrands import FINE
from femprior.certificate.proof import LagrangeField
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem import assembly
from femprior.fem.element import COMPACT_RULES, Rule, quadrature
from femprior.fem.form import Form
from femprior.fem.potential import kinetic_scale
from femprior.fem.projection import projector, quasi_interpolant
from femprior.fem.samples import Pieces, Samples, batches
from femprior.fem.space import Space
from femprior.worst_case.ground.hamiltonian import (
    Hamiltonian,
    convection,
    mean_tensor,
)

# The largest energy. Its square must not overflow.
MAX_ENERGY = 1e120
# Within a cell, the potential is cut off at this multiple of the cell's kinetic energy
# scale. A higher one would confine ψ no better, and would drown the rest in rounding.
MAX_POTENTIAL_RISE = 1e11
# This share of the kinetic energy scale keeps H positive definite where v vanishes.
REGULARISATION = 1e-12


class DiscreteHamiltonian:
    """The Hamiltonian on a finite-element space.

    A varying v is replaced by a continuous finite-element function, the `field`. That
    is a field in its own right, whose divergence is known exactly, so the bound holds
    however far it is from the given one.
    """

    def __init__(
        self, hamiltonian: Hamiltonian, space: Space, rule: Rule | None = None
    ) -> None:
        self.hamiltonian = hamiltonian
        self.space = space
        constant = hamiltonian.direction.constant
        self.constant = constant is not None
        order = space.order if self.constant else max(space.order, 2)
        self.rule = rule or _default_rule(space.mesh, order)
        if constant is None:
            own = space if order == space.order else Space(space.mesh, order)
            nodal = quasi_interpolant(own, self.rule, hamiltonian.v)
            self.field = LagrangeField(nodal, order)
        else:
            self.field = LagrangeField(constant)

    def v(self, samples: Samples) -> Array:
        """v (k, p, q, c), or (k, p) if it is constant."""
        return self.field.values if self.constant else self.field.at(samples)

    def potential(self, samples: Samples) -> Array:
        return self.hamiltonian.potential(samples, self.v(samples))

    def stiffness(self, samples: Samples, v: Array) -> tuple[Array, Array]:
        """The cell matrices Σ ∫ D_jψ D_jφ (c, b, b), and each cell's T (p, p, c)."""
        order = self.space.order
        w = convection(samples, v)
        tensor = mean_tensor(w)
        straight = samples.inverse.shape[2] == 1
        if self.constant and straight:
            blocks = assembly.constant_stiffness(order, tensor * samples.volume[0])
            return blocks, tensor
        # The coefficients in D_jψ: first that of ψ, and then those of ∇ψ.
        k, p = v.shape[:2]
        D = np.empty((k, 1 + p, *samples.theta.shape[1:]))
        D[:, 0] = self.field.divergence(samples)
        D[:, 1:] = w
        return assembly.squares(samples, order, D), tensor


class CellMatrices:
    """The cell matrices of H − shift · mass, and of the mass.

    The shift is just below the least potential at any quadrature point. It is taken
    off before the matrices are summed, so that a large n cancels no digits. In the
    cells that `pieces` subdivide, the potential is integrated on these pieces.

    Attributes
    ----------
    energy, mass
        The two sides of the eigenproblem. `energy` is positive definite.
    least_potential, mean_potential, volume
        Of each cell. The volume is relative to that of the reference cell.
    misfit
        The mean square of the part of the potential that no polynomial follows.
    tensor
        The mean T (p, p, cells), in reference coordinates.
    """

    def __init__(
        self, discrete: DiscreteHamiltonian, pieces: Pieces | None = None
    ) -> None:
        hamiltonian = discrete.hamiltonian
        space = discrete.space
        rule = discrete.rule
        mesh = space.mesh
        self.discrete = discrete
        self.least_potential = np.empty(mesh.size)
        self.mean_potential = np.empty(mesh.size)
        self.volume = np.empty(mesh.size)
        self.misfit = np.empty(mesh.size)
        self.tensor = np.empty((mesh.dimension, mesh.dimension, mesh.size))
        self.mass = assembly.mass(space, rule)

        undivided = np.ones(mesh.size, bool)
        if pieces is not None:
            undivided[pieces.cells] = False
        blocks = np.empty((mesh.size, space.element.size, space.element.size))
        shares = rule.weights / rule.weights.sum()
        basis = rule.table(space.order)[0]
        to_nodal = projector(rule, space.order)
        for samples in batches(mesh, rule):
            cells = samples.cells
            v = discrete.v(samples)
            potential = hamiltonian.potential(samples, v)
            self.least_potential[cells] = potential.min(axis=0)
            self.mean_potential[cells] = shares @ potential
            self.volume[cells] = samples.volume.mean(axis=0)
            energy, self.tensor[:, :, cells] = discrete.stiffness(samples, v)
            rise = self._rise(potential, cells)
            self.misfit[cells] = shares @ (rise - basis @ (to_nodal @ rise)) ** 2
            rise *= undivided[cells]
            energy += assembly.weighted_mass(samples, space.order, rise)
            blocks[cells] = energy

        self.shift = float(self.least_potential.min())
        if self.shift > MAX_ENERGY:
            raise InputError(
                f"n times the information is at least {self.shift:.3g}, past the limit "
                f"of {MAX_ENERGY:g}. Lower n, or measure the parameters in smaller "
                "units."
            )
        if pieces is not None:
            for samples in batches(mesh, rule, pieces):
                potential = discrete.potential(samples)
                self.shift = min(self.shift, potential.min())
                rise = self._rise(potential, samples.cells)
                parts = assembly.weighted_mass(samples, space.order, rise)
                np.add.at(blocks, np.asarray(samples.cells), parts)

        of_domain = np.sum(hamiltonian.tensor.diagonal() / mesh.scale**2)
        self.shift -= REGULARISATION * of_domain
        self.mass.add_to(blocks, self.least_potential - self.shift)
        self.energy = Form(space, blocks)

    def _rise(self, potential: Array, cells: Array | slice) -> Array:
        """The potential (q, c) above each cell's least one, with steep rises capped."""
        cap = MAX_POTENTIAL_RISE * kinetic_scale(self.tensor[:, :, cells])
        return np.minimum(potential - self.least_potential[cells], cap)


def _default_rule(mesh: Mesh, order: int) -> Rule:
    """A rule that is exact for a quadratic potential, or a linear one on fine grids."""
    p = mesh.dimension
    degree = 2 * order + (2 if mesh.size < FINE**p else 1)
    # Just past the last compact rule, one degree less needs far fewer points.
    if degree == COMPACT_RULES[p] + 1:
        degree -= 1
    return quadrature(p, degree)
