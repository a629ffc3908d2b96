"""hp-adaptivity for a ground state.

From each cell's error and its decay with the order, the next discretisation raises the
order, halves cells, adds layers at corners, or cuts along discontinuities. All cells
have the same order. Errors are in units of the tolerance.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from math import log10

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges
from femprior.fem.adapt import Solution, entries
from femprior.fem.breaks import THINNEST
from femprior.fem.corners import (
    GRADED_EXPONENT,
    GRADING,
    STRONG_EXPONENT,
    Corners,
    deepened,
    find_corners,
    graded,
)
from femprior.fem.estimate import Estimate
from femprior.resolution.meshes import cut_along_breaks
from femprior.resolution.subject import Coefficient

# By dimension: the highest order that is chosen. Higher ones cost more than refinement.
MAX_ORDER = {1: 16, 2: 12, 3: 8}
# By dimension: the first order is lowered until its cell matrices have so few entries.
FIRST_ENTRIES = {1: 10**5, 2: 10**6, 3: 3 * 10**6}
# Even with layers, so many tetrahedra can be factored quickly at a high order.
FEW_TETRAHEDRA = 200
# The error that is aimed at, so that a prediction that is a little off still succeeds.
TARGET = 0.5
# Below this order, halving cells does better than layers.
LAYER_ORDER = 4
# By dimension: with more cells at corners, the solution is likely to be far from most.
FEW_CORNER_CELLS = {1: 0, 2: 24, 3: 60}
# Layers cut from a triangle this wide, in flat coordinates, would have poor angles.
WIDE_TRIANGLE = 0.75
# The relative error at a corner is at most about this times (1 − λ)² (h / order²)^(2λ).
CORNER_ERROR = 12.0
# A cell at a corner whose error decays more slowly is dominated by the singularity.
SLOW_DECAY = 0.2


def first_order(cells: int, p: int, tol: float) -> int:
    """About the order at which a mesh fitted to the solution meets `tol`."""
    digits = -log10(tol)
    wanted = 5 + digits if p == 1 else 2 + 0.9 * digits
    if p == 3 and cells > FEW_TETRAHEDRA:
        wanted -= 0.5
    order = min(round(wanted), MAX_ORDER[p])
    while order > 2 and entries(cells, p, order) > FIRST_ENTRIES[p]:
        order -= 1
    return max(order, 2)


@dataclass(frozen=True)
class HpDiscretisation:
    """A mesh and an order, in a form that can be improved.

    The base mesh is only ever halved, so it stays shape-regular. The layers at corners
    and the cuts along discontinuities are laid over it afresh at each step.

    Attributes
    ----------
    base : Mesh
    order : int
    tensor : (p, p) array
        The operator's typical second-order part, which sets the corners' exponents.
    coefficient : callable
        The function along whose discontinuities cells are cut.
    fixed_order : bool
    layers : (base cells,) array of int
        The number of layers toward each cell's singular vertices.
    jumps : (base cells,) array of bool
        The cells to cut.
    excluded_potential : (base cells,) array
        The least potential in each cell that is left out because the state cannot
        reach it, and −inf in the cells that are solved on.
    stretch : (p, p) array, optional
        The linear map of flat coordinates in which cells are kept shape-regular.
    """

    base: Mesh
    order: int
    tensor: Array
    coefficient: Coefficient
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
        coefficient: Coefficient,
        *,
        fixed_order: bool,
    ) -> "HpDiscretisation":
        """The whole of this mesh, without layers or cuts."""
        layers = np.zeros(mesh.size, int)
        jumps = np.zeros(mesh.size, bool)
        nothing = np.full(mesh.size, -np.inf)
        return cls(
            mesh, order, tensor, coefficient, fixed_order, layers, jumps, nothing
        )

    @cached_property
    def corners(self) -> Corners:
        return find_corners(self.base, self.tensor)

    @cached_property
    def whole(self) -> tuple[Mesh, Array]:
        """The mesh of all Θ, and the base cell of each of its cells."""
        mesh = self.base
        parents = np.arange(mesh.size)
        if self.layers.any():
            at_vertices = np.zeros(mesh.points.shape[1], int)
            by_corner = np.tile(self.layers, len(mesh.cells))
            np.maximum.at(at_vertices, mesh.cells.ravel(), by_corner)
            mesh, parents = graded(mesh, self.corners, at_vertices)
        if self.jumps.any():
            cells = np.flatnonzero(self.jumps[parents])
            thinnest = THINNEST[mesh.dimension]
            mesh, last = cut_along_breaks(self.coefficient, mesh, cells, thinnest)
            parents = parents[last]
        return mesh, parents

    @cached_property
    def kept(self) -> Array:
        """Which cells of the `whole` mesh are solved on."""
        return np.isinf(self.excluded_potential)[self.whole[1]]

    @cached_property
    def mesh(self) -> Mesh:
        """The mesh to solve on."""
        mesh = self.whole[0]
        return mesh if self.kept.all() else mesh.part(self.kept)

    @cached_property
    def parents(self) -> Array:
        """The base cell of each cell of `mesh`."""
        return self.whole[1][self.kept]

    @cached_property
    def exponents(self) -> Array:
        """For each cell of `mesh`, the least exponent of a corner that it touches."""
        return self.corners.touching(self.mesh)

    @property
    def entries(self) -> int:
        return entries(self.mesh.size, self.mesh.dimension, self.order)

    def with_corner_layers(self, tol: float) -> "HpDiscretisation":
        """Add a priori the layers that a few strong corners need, to spare a solve."""
        p = self.base.dimension
        strong = self.exponents < STRONG_EXPONENT
        cells = self.parents[strong]
        if self.order < LAYER_ORDER or not 0 < len(cells) <= FEW_CORNER_CELLS[p]:
            return self
        widths = self.base.widths[cells]
        # Tetrahedra are too costly to halve in advance.
        if p == 2 and widths.max() > WIDE_TRIANGLE:
            return self._halved(cells, 0.5).with_corner_layers(tol)
        exponents = self.exponents[strong]
        strength = CORNER_ERROR * (1 - exponents) ** 2
        errors = strength * (widths / self.order**2) ** (2 * exponents)
        layers = self.layers.copy()
        layers[cells] = deepened(layers[cells], errors / tol, exponents, p)
        return replace(self, layers=layers)

    def with_scaled_potential(self, factor: float) -> "HpDiscretisation":
        """The same mesh and space, for a potential so many times higher."""
        # Unlike `replace`, a copy keeps the cached properties.
        other = copy(self)
        vars(other)["excluded_potential"] = self.excluded_potential * factor
        return other

    def improved(self, solution: Solution) -> "HpDiscretisation":
        """The discretisation that is predicted to meet the tolerance, or to near it."""
        estimate = solution.estimate
        if np.isinf(estimate.truncation).any():
            return replace(self, excluded_potential=np.full(self.base.size, -np.inf))
        errors = estimate.errors - estimate.truncation

        # Each remedy in turn takes over the errors of its cells.
        jumps = self.jumps.copy()
        jumps[self.parents[solution.jumps]] = True
        errors[(jumps & ~self.jumps)[self.parents]] = 0
        at_corners = self._needing_layers(errors, estimate.decay)
        better = replace(
            self,
            layers=self._deeper_layers(errors, at_corners),
            jumps=jumps,
            excluded_potential=self._fewer_excluded(estimate),
        )
        errors[at_corners] = 0
        if errors.sum() > TARGET:
            better = better._h_or_p_refined(errors, estimate.decay, self.parents)
        return better

    def _needing_layers(self, errors: Array, decay: Array) -> Array:
        """The mask of the cells whose error is best reduced by layers at a corner."""
        p = self.base.dimension
        chosen = (self.exponents < STRONG_EXPONENT) | (decay > SLOW_DECAY)
        chosen &= self.exponents < GRADED_EXPONENT[p]
        chosen &= self.layers[self.parents] < len(GRADING[p])
        worthwhile = self.order >= LAYER_ORDER and errors[chosen].sum() > TARGET / 2
        return chosen & worthwhile

    def _deeper_layers(self, errors: Array, chosen: Array) -> Array:
        """The layers that bring the chosen cells' errors down to half the target."""
        layers = self.layers.copy()
        if chosen.any():
            cells = self.parents[chosen]
            errors = errors[chosen]
            level = _equidistributed(errors, TARGET / 2)
            excess = np.minimum(errors / level, errors.sum() / TARGET)
            exponents = self.exponents[chosen]
            wanted = deepened(layers[cells], excess, exponents, self.base.dimension)
            np.maximum.at(layers, cells, wanted)
        return layers

    def _fewer_excluded(self, estimate: Estimate) -> Array:
        """`excluded_potential`, once the cells beside a truncation error are kept."""
        truncation = np.asarray(estimate.truncation)
        if truncation.sum() <= TARGET / 2:
            return self.excluded_potential
        marked = truncation > 0.1 * _equidistributed(truncation, TARGET / 4)
        vertices = self.base.cells[:, self.parents[marked]]
        beside = np.isin(self.base.cells, vertices).any(axis=0)
        return np.where(beside, -np.inf, self.excluded_potential)

    def _h_or_p_refined(
        self, errors: Array, decay: Array, parents: Array
    ) -> "HpDiscretisation":
        """A higher order if that should do and costs less, and else smaller cells."""
        p = self.base.dimension
        # One step aims to gain at most four digits.
        level = max(_equidistributed(errors, TARGET), 1e-4 * errors.max())
        marked = np.flatnonzero(errors > level)
        # The error of a smooth solution goes like h^(2·order). Other cells are halved.
        smooth_shrink = (level / errors[marked]) ** (0.5 / self.order)
        shrink = np.where(decay[marked] > 2 * SLOW_DECAY, 0.5, smooth_shrink)
        # Keeping the mesh conforming about doubles the number of new cells.
        new_cells = 2 * (shrink.clip(0.5, 0.8) ** -p - 1).sum()
        growth = 1 + new_cells / len(errors)

        # A higher order is preferred up to 1.5 times the cost of the finer mesh.
        affordable = 1.5 * growth * entries(1, p, self.order)
        highest = self.order if self.fixed_order else MAX_ORDER[p]
        for order in range(self.order + 1, highest + 1):
            if entries(1, p, order) > affordable:
                break
            if errors @ decay ** (order - self.order) <= TARGET:
                return replace(self, order=order)

        return self._halved(parents[marked], shrink)

    def _halved(self, cells: Array, shrink: Array | float) -> "HpDiscretisation":
        finer, parents = Edges(self.base, self.stretch).halve(cells, shrink)
        return replace(
            self,
            base=finer,
            layers=self.layers[parents],
            jumps=self.jumps[parents],
            excluded_potential=self.excluded_potential[parents],
        )


def _equidistributed(errors: Array, total: float) -> float:
    """The level at which the errors, each cut off there, sum to `total`."""
    ascending = np.sort(errors)
    sums_below = ascending.cumsum() - ascending
    counts_above = np.arange(len(errors), 0, -1)
    return float(((total - sums_below) / counts_above).max())
