"""The D-operator on a finite-element space, and its cell matrices."""

import numpy as np

from femprior.arrays import Array
from femprior.certificate.integrands import FINE
from femprior.certificate.proof import LagrangeField
from femprior.domains.mesh import inset
from femprior.errors import InputError
from femprior.fem import assembly
from femprior.fem.element import COMPACT_RULES, Rule, quadrature
from femprior.fem.form import Form
from femprior.fem.potential import stiffness as cell_stiffness
from femprior.fem.samples import BATCH, Pieces, Samples, batches
from femprior.fem.space import Space
from femprior.worst_case.ground.hamiltonian import (
    Hamiltonian,
    mean_tensor,
    reference_field,
)

HUGE = 1e120  # the largest energy, whose square must not overflow
STEEPEST = 1e11  # times a cell's stiffness: a higher wall in it shuts ψ out no better, and rounding would win
DEFINITE = 1e-12  # of the kinetic energy's scale, added so that H stays definite where v vanishes
# Where v cannot be had at a node, it is extrapolated from two depths or, if unbounded, taken at the third.
INSETS = (1e-5, 2e-5, 1e-2)


class Discrete:
    """The operator on a space.

    A varying v is replaced by its continuous interpolant. That is a field in its own right, whose
    divergence is known exactly, so the bound holds however far it is from the given one.
    """

    def __init__(
        self, operator: Hamiltonian, space: Space, rule: Rule | None = None
    ) -> None:
        self.operator, self.space, self.order = operator, space, space.order
        self.degree = 2 * space.order + (
            2 if space.mesh.size < FINE**space.mesh.dimension else 1
        )
        lean = (
            self.degree - 1 == COMPACT_RULES[space.mesh.dimension]
        )  # a degree less, far fewer points
        self.rule = rule or quadrature(space.mesh.dimension, self.degree - lean)
        self.constant = operator.direction.constant
        self.field_order = max(space.order, 2)
        self.nodal = None if self.constant is not None else self._interpolated()

    @property
    def interpolant(self) -> LagrangeField:
        """The field that the operator is made of."""
        if self.nodal is None:
            return LagrangeField(self.operator.direction.sampled[..., 0])
        return LagrangeField(self.nodal, self.field_order)

    def field(self, samples: Samples) -> Array:
        """v, as (k, p) or (k, p, q, c)."""
        if self.nodal is None:
            return self.operator.direction.sampled[..., 0]
        return samples.value(self.field_order, self.nodal)

    def derivative(self, samples: Samples, v: Array) -> Array:
        """The coefficients (k, 1 + p, q, c) of D_j: div v_j, and then 2 v_j in reference coordinates."""
        convection = reference_field(samples, v)
        coefficients = np.zeros((len(v), 1 + v.shape[1], *samples.theta.shape[1:]))
        coefficients[:, 1:] = convection
        if self.nodal is not None:
            slopes = samples.slope(self.field_order, self.nodal)
            coefficients[:, 0] = np.einsum(
                "kas...,sa...->k...", slopes, samples.inverse
            )
        return coefficients

    def stiffness(self, samples: Samples, v: Array) -> tuple[Array, Array]:
        """Σ ∫ D_jφ D_jφ' (c, b, b), and the mean tensor (p, p, c) of its second-order part."""
        if self.nodal is None and samples.inverse.shape[2] == 1:
            tensor = mean_tensor(reference_field(samples, v))
            return assembly.constant_stiffness(
                self.order, tensor * samples.volume[0]
            ), tensor
        coefficients = self.derivative(samples, v)
        return assembly.squares(samples, self.order, coefficients), mean_tensor(
            coefficients[:, 1:]
        )

    def _interpolated(self) -> Array:
        """The nodal values (k, p, b, cells) of v."""
        mesh, direction = self.space.mesh, self.operator.direction
        space = (
            self.space
            if self.field_order == self.order
            else Space(mesh, self.field_order)
        )
        local, cells = space.homes

        def at_nodes(which: Array, depth: float) -> Array:
            parts = []
            for part in np.array_split(which, 1 + len(which) // BATCH):
                nodes = space.element.nodes[:, None, local[part]]
                theta = mesh.chart(inset(nodes, depth), cells[part])[0][:, 0]
                parts.append(direction(theta, mesh.roots[cells[part]]))
            return np.dstack(parts)

        # F may be infinite on the boundary, and anything at all a rounding error beyond it.
        used = np.bincount(space.dofs.ravel(), minlength=len(cells)) > 0
        plain = np.flatnonzero(space.free if direction.follows_fisher else used)
        values = np.full((*direction.sampled.shape[:2], len(cells)), np.nan)
        if len(plain):
            values[:, :, plain] = at_nodes(plain, 0)
        if len(rest := np.flatnonzero(used & ~np.isfinite(values).all(axis=(0, 1)))):
            near, next_, far = (
                np.nan_to_num(at_nodes(rest, depth), posinf=0, neginf=0)
                for depth in INSETS
            )
            unbounded = np.abs(near).max(axis=(0, 1)) > 1.1 * np.abs(next_).max(
                axis=(0, 1)
            )
            values[:, :, rest] = np.where(unbounded, far, 2 * near - next_)
        return values.take(space.dofs, axis=2)


class Assembled:
    """H − floor · mass on a space, where the `floor` is the least potential that any quadrature point saw.

    The cells that `pieces` tile are integrated on these. Each cell's least and mean potential are kept in
    `lows` and `means`, and its mean `tensor` (p, p, cells) and `volume` factor.
    """

    def __init__(self, discrete: Discrete, pieces: Pieces | None = None) -> None:
        space, rule, operator = discrete.space, discrete.rule, discrete.operator
        mesh, b, divided = (
            space.mesh,
            space.element.size,
            np.zeros(space.mesh.size, bool),
        )
        self.lows, self.means, self.volume = np.empty((3, mesh.size))
        self.tensor = np.empty((mesh.dimension, mesh.dimension, mesh.size))
        self.mass, blocks = assembly.mass(space, rule), np.empty((mesh.size, b, b))
        divided[[] if pieces is None else pieces.cells] = True
        for samples in batches(mesh, rule):
            cells, v = samples.cells, discrete.field(samples)
            potential = operator.potential(samples, v)
            self.lows[cells] = potential.min(axis=0)
            self.means[cells] = rule.weights / rule.weights.sum() @ potential
            self.volume[cells] = samples.volume.mean(axis=0)
            stiffness, self.tensor[:, :, cells] = discrete.stiffness(samples, v)
            above = self._above_low(potential, cells) * ~divided[cells]
            stiffness += assembly.weighted_mass(samples, space.order, above)
            blocks[cells] = stiffness
        self.floor = float(self.lows.min())
        if self.floor > HUGE:
            raise InputError(
                f"n times the information is at least {self.floor:.3g}, past the limit of {HUGE:g}. "
                "Lower n, or measure the parameters in smaller units."
            )
        for samples in batches(mesh, rule, pieces) if pieces is not None else ():
            potential = operator.potential(samples, discrete.field(samples))
            self.floor = min(self.floor, potential.min())
            part = assembly.weighted_mass(
                samples, space.order, self._above_low(potential, samples.cells)
            )
            np.add.at(blocks, np.asarray(samples.cells), part)
        self.floor -= DEFINITE * np.sum(operator.tensor.diagonal() / mesh.scale**2)
        self.mass.add_to(blocks, self.lows - self.floor)
        self.energy = Form(space, blocks)

    def _above_low(self, potential: Array, cells: Array | slice) -> Array:
        """The potential above each cell's least, so that a large n cancels no digits; walls are cut off."""
        return np.minimum(
            potential - self.lows[cells],
            STEEPEST * cell_stiffness(self.tensor[:, :, cells]),
        )
