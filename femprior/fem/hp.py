"""A ground state's next mesh: raise the order, halve cells, add layers at corners, or cut along jumps."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from math import log10

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges
from femprior.fem.adapt import Solution, entries
from femprior.fem.corners import (
    LAYERED,
    RATIOS,
    STRONG,
    Corners,
    deepened,
    find_corners,
    graded,
)
from femprior.fem.estimate import Estimate
from femprior.fem.space import Space
from femprior.resolution.meshes import cut_along_breaks
from femprior.resolution.subject import Coefficient

MAX_ORDER = {
    1: 16,
    2: 12,
    3: 8,
}  # that is chosen; higher ones cost more than refinement
FIRST_ENTRIES = {
    1: 10**5,
    2: 10**6,
    3: 3 * 10**6,
}  # the first order is lowered until its matrices fit this
FEW_TETRAHEDRA = (
    200  # even with layers, so many can be factored quickly at a high order
)
AIM = 0.5  # share of the tolerance aimed at, so that a prediction that is a little off still succeeds
LAYER_ORDER = 4  # below this order halving beats layers
FEW_CORNER_CELLS = {
    1: 0,
    2: 24,
    3: 60,
}  # with more, the solution is likely to be far from most corners
WIDE = 0.75  # in flat units: a triangle that spans much of Θ; tetrahedra are too dear to halve in advance
CORNER_ERROR = 12.0  # times (1 − λ)² (h / order²)^(2λ): a little over the relative error at an exposed corner
SLOW_DECAY = 0.2  # per order: a corner's cell that gains less than this is dominated by the singularity
# A jump closer to a vertex is left to the quadrature: such thin cells would harm the solvers.
THINNEST = {1: 1e-7, 2: 1e-4, 3: 1e-3}


def first_order(cells: int, p: int, tol: float, rough: bool = False) -> int:
    """About the order at which a mesh fitted to the solution meets `tol`, or less on a large mesh.

    Where cells are many, or a `rough` potential will need that, tetrahedra get half an order less.
    """
    digits = -log10(tol)
    less = 0.5 * (p == 3 and (rough or cells > FEW_TETRAHEDRA))
    order = min(round(5 + digits if p == 1 else 2 + 0.9 * digits - less), MAX_ORDER[p])
    while order > 2 and entries(cells, p, order) > FIRST_ENTRIES[p]:
        order -= 1
    return max(order, 2)


@dataclass(frozen=True)
class HpDiscretisation:
    """How to make a pass's mesh and space.

    The `base` mesh is only ever halved, so its cells stay fat, as seen after a `stretch`. The `layers` at
    corners and the cuts along `jumps`, both given per base cell, are laid over it afresh. Corners are those
    of the operator with the constant `tensor`, and jumps those of `rough`. Base cells with a finite
    `barrier`, the potential that keeps the solution out of them, are left out.
    """

    base: Mesh
    order: int
    tensor: Array
    rough: Coefficient
    fixed_order: bool
    layers: Array
    jumps: Array
    excluded_potential: Array
    stretch: Array | None = None

    @classmethod
    def first(
        cls,
        mesh: Mesh,
        order: int,
        tensor: Array,
        rough: Coefficient,
        *,
        fixed_order: bool,
    ) -> "HpDiscretisation":
        none = np.zeros(mesh.size, int)
        return cls(
            mesh,
            order,
            tensor,
            rough,
            fixed_order,
            none,
            none > 0,
            np.full(mesh.size, -np.inf),
        )

    @cached_property
    def corners(self) -> Corners:
        return find_corners(self.base, self.tensor)

    @cached_property
    def whole(self) -> tuple[Mesh, Array]:
        """The mesh of all Θ, and the base cell of each of its cells."""
        mesh, parents = self.base, np.arange(self.base.size)
        if self.layers.any():
            layers = np.zeros(len(self.corners.exponents), int)
            np.maximum.at(
                layers, mesh.cells.ravel(), np.tile(self.layers, len(mesh.cells))
            )
            mesh, parents = graded(mesh, self.corners, layers)
        if self.jumps.any():
            mesh, last = cut_along_breaks(
                self.rough,
                mesh,
                np.flatnonzero(self.jumps[parents]),
                THINNEST[mesh.dimension],
            )
            parents = parents[last]
        return mesh, parents

    @cached_property
    def kept(self) -> Array:
        """Which cells of the `whole` mesh are solved on."""
        return np.isinf(self.excluded_potential)[self.whole[1]]

    @cached_property
    def built(self) -> tuple[Mesh, Array]:
        """The mesh to solve on, and the base cell of each of its cells."""
        mesh, parents = self.whole
        if self.kept.all():
            return mesh, parents
        return mesh.part(self.kept), parents[self.kept]

    @property
    def mesh(self) -> Mesh:
        return self.built[0]

    @cached_property
    def space(self) -> Space:
        """The functions on `mesh` that vanish on its boundary."""
        return Space(self.mesh, self.order)

    @cached_property
    def exponents(self) -> Array:
        """For each cell of `mesh`, the exponent of the strongest singular corner that it touches."""
        return self.corners.touching(self.mesh)

    @property
    def entries(self) -> int:
        return entries(self.mesh.size, self.mesh.dimension, self.order)

    def with_corner_layers(self, tol: float) -> "HpDiscretisation":
        """With the layers that a few strong corners or edges usually need, which spares a pass."""
        cells = self.built[1][self.exponents < STRONG]
        p = self.base.dimension
        if self.order < LAYER_ORDER or not 0 < len(cells) <= FEW_CORNER_CELLS[p]:
            return self
        if (
            p == 2 and self.base.widths[cells].max() > WIDE
        ):  # layers cut from such cells have poor angles
            return self._halved(cells, 0.5).with_corner_layers(tol)
        power, layers = self.exponents[self.exponents < STRONG], self.layers.copy()
        error = (
            CORNER_ERROR
            * (1 - power) ** 2
            * (self.base.widths[cells] / self.order**2) ** (2 * power)
        )
        layers[cells] = deepened(layers[cells], error / tol, power, p)
        return self._passing_corners(replace(self, layers=layers))

    def _passing_corners(self, plan: "HpDiscretisation") -> "HpDiscretisation":
        """The other plan, spared the search for corners if its base is the same."""
        if plan.base is self.base:
            vars(plan)["corners"] = self.corners
        return plan

    def with_scaled_potential(self, factor: float) -> "HpDiscretisation":
        """The same mesh and space, for a potential so many times higher."""
        other = copy(self)
        vars(other)["excluded_potential"] = self.excluded_potential * factor
        return other

    def improved(self, solution: Solution) -> "HpDiscretisation":
        """The plan that is predicted to meet the tolerance, or to come a good step closer."""
        parents, estimate = self.built[1], solution.estimate
        if np.isinf(estimate.truncation).any():
            return replace(self, excluded_potential=np.full(self.base.size, -np.inf))
        errors, jumps = estimate.errors - estimate.truncation, self.jumps.copy()
        jumps[parents[solution.jumps]] = True
        errors[jumps[parents] & ~self.jumps[parents]] = (
            0  # first see what cutting along the jump achieves
        )
        layered = (self.exponents < STRONG) | (estimate.decay > SLOW_DECAY)
        layered &= self.exponents < LAYERED[self.base.dimension]
        layered &= self.order >= LAYER_ORDER
        layered &= self.layers[parents] < len(RATIOS[self.base.dimension])
        layered &= errors[layered].sum() > AIM / 2
        plan = replace(
            self,
            layers=self._layers(errors, layered),
            jumps=jumps,
            excluded_potential=self._barrier(estimate),
        )
        errors[layered] = 0
        if errors.sum() > AIM:
            plan = plan._finer(errors, estimate.decay, parents)
        return self._passing_corners(plan)

    def _layers(self, errors: Array, layered: Array) -> Array:
        """As many as bring the errors of the `layered` cells down to their share of the tolerance."""
        layers, parents = self.layers.copy(), self.built[1][layered]
        if layered.any():
            own = errors[layered]
            excess = np.minimum(own / _level(own, AIM / 2), own.sum() / AIM)
            wanted = deepened(
                self.layers[parents],
                excess,
                self.exponents[layered],
                self.base.dimension,
            )
            np.maximum.at(layers, parents, wanted)
        return layers

    def _barrier(self, estimate: Estimate) -> Array:
        """Take in the neighbours of the cells that leak."""
        if np.sum(estimate.truncation) <= AIM / 2:
            return self.excluded_potential
        leaky = self.built[1][
            estimate.truncation > 0.1 * _level(np.asarray(estimate.truncation), AIM / 4)
        ]
        return np.where(
            np.isin(self.base.cells, self.base.cells[:, leaky]).any(axis=0),
            -np.inf,
            self.excluded_potential,
        )

    def _finer(self, errors: Array, decay: Array, parents: Array) -> "HpDiscretisation":
        """A higher order, if that is predicted to do and to cost less than halving cells."""
        p, level = self.base.dimension, max(_level(errors, AIM), 1e-4 * errors.max())
        marked = np.flatnonzero(errors > level)
        # An error shrinks like h^(2·order) where it decays quickly with the order, else like a low power.
        shrink = np.where(
            decay[marked] > SLOW_DECAY * 2,
            0.5,
            (level / errors[marked]) ** (0.5 / self.order),
        )
        growth = 1 + 2 * (shrink.clip(0.5, 0.8) ** -p - 1).sum() / len(errors)
        for order in range(self.order + 1, 0 if self.fixed_order else MAX_ORDER[p] + 1):
            if entries(1, p, order) > 1.5 * growth * entries(1, p, self.order):
                break
            if errors @ decay ** (order - self.order) <= AIM:
                return replace(self, order=order)
        # Where halving alone would take many passes, the order rises with it.
        far = (
            self.order < LAYER_ORDER
            and errors.sum() > 4**self.order
            and not self.fixed_order
        )
        return replace(self._halved(parents[marked], shrink), order=self.order + far)

    def _halved(self, cells: Array, shrink: Array | float) -> "HpDiscretisation":
        finer, old = Edges(self.base, self.stretch).halve(cells, shrink)
        return replace(
            self,
            base=finer,
            layers=self.layers[old],
            jumps=self.jumps[old],
            excluded_potential=self.excluded_potential[old],
        )


def _level(errors: Array, total: float) -> float:
    """The level at which the errors, each cut off there, sum to `total`."""
    ordered = np.sort(errors)
    return float(
        ((total - (ordered.cumsum() - ordered)) / np.arange(len(errors), 0, -1)).max()
    )
