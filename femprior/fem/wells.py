"""A priori refinement where the potential V of −Σ T_ab ∂_a ∂_b + V has wells.

A coarse mesh can settle in the wrong well, and its error estimate would never know. So
every cell that could hold the ground state is refined until it could show it. Cells at
a large Agmon distance from the wells are left out, since the state is negligible there.

The state's *height* is its predicted energy E above the least V.

References
----------
Agmon, "Lectures on exponential decay of solutions of second-order elliptic equations".
"""

from math import factorial
from typing import NamedTuple

import numpy as np

from femprior.arrays import TINY, Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges
from femprior.fem.potential import (
    HIDING_DEPTH,
    NOISE,
    CellPotentials,
    Coefficients,
    sample_potential,
)

# By dimension: the first samples over all Θ. A well that affects none is not found.
# An interval needs few, since its narrow features already have cells of their own.
FIRST_SAMPLES = {1: 256, 2: 8192, 3: 32768}
# The fewest steps of the lattice of samples in a cell.
LEAST_STEPS = 3
MAX_ROUNDS = 120

# A cell is too coarse if V varies in it by more than UNEVEN times its kinetic scale,
# and the height is also too many times that scale. The ratio that is allowed is
# HEIGHT_RATIO · order · tol^(1/order), within HEIGHT_RATIO_RANGE. In a harmonic well
# this leaves cells 2 to 4 widths across, on which that order usually meets `tol`.
UNEVEN = 5.0
HEIGHT_RATIO = 2.0
HEIGHT_RATIO_RANGE = 1.2, 2.6

# By dimension: cells are left out where the density is predicted to be so many e-folds
# below `tol`. The prediction itself is more cautious in more dimensions.
DECAY_MARGIN = {1: 4.0, 2: 2.0, 3: 0.5}
# The density is trusted to fall at most so many times as fast as in a round well.
FASTEST_DECAY = 1.5

# Cells are stretched like the state if its squared aspect ratio is above this.
ELONGATED = 3.0
# A state that is longer, in flat coordinates, has features of its own along its length.
LONGEST = 0.2
# A quadratic that fits V to this share of its range gives a reliable direction of ∇V.
GOOD_FIT = 0.02


class Wells(NamedTuple):
    """A mesh that resolves the wells.

    Attributes
    ----------
    mesh : Mesh
    excluded_potential : (cells,) array
        −inf in the cells that the state may reach, and the least V in the others.
    stretch : (p, p) array, optional
        The linear map of flat coordinates in which the cells are shape-regular.
    """

    mesh: Mesh
    excluded_potential: Array
    stretch: Array | None = None


def follow_wells(
    mesh: Mesh,
    coefficients: Coefficients,
    tensor: Array,
    order: int,
    tol: float,
    max_cells: int,
) -> Wells:
    """Halve cells until those near the lowest wells are about as wide as the state.

    Parameters
    ----------
    mesh : Mesh
    coefficients : callable
        Gives V and T at samples.
    tensor : (p, p) array
        The typical T, by which cells become long where the state is long.
    order : int
    tol : float
        The order of the elements, and the relative error that they are to reach.
    max_cells : int

    Returns
    -------
    Wells
    """
    p = mesh.dimension
    negligible = DECAY_MARGIN[p] - np.log(tol)
    ratio = np.clip(HEIGHT_RATIO * order * tol ** (1 / order), *HEIGHT_RATIO_RANGE)
    stretch = None
    # The lattice's steps are a power of two, and are halved along with the cells.
    steps = round((factorial(p) * FIRST_SAMPLES[p] / mesh.size) ** (1 / p))
    steps = 2 ** (max(steps, 1).bit_length() - 1)
    every = np.arange(mesh.size)
    cells = sample_potential(mesh, coefficients, max(steps, LEAST_STEPS), every)

    for rounds_left in reversed(range(MAX_ROUNDS)):
        energy = cells.energy.min()
        height = max(energy - cells.low.min(), NOISE * energy)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            decay = _agmon_decay(cells, energy, height)
            shrink = _shrink(cells, energy, height, ratio, np.exp(-decay / order))
        near = decay < negligible
        coarse = np.flatnonzero(near & (shrink < 1))
        # If there is no room for all, the lowest go first.
        room = max(max_cells - mesh.size, 0) // 2 ** (p + 1)
        coarse = coarse[cells.low[coarse].argsort(kind="stable")[:room]]
        if p > 1 and (len(coarse) or stretch is not None):
            flat_tensor = tensor / np.outer(mesh.scale, mesh.scale)
            stretch = _stretch(cells, near, flat_tensor, height)
        if not len(coarse) or not rounds_left:
            break
        finer, parents = Edges(mesh, stretch).halve(coarse, shrink[coarse])
        if finer.size == mesh.size:
            break

        # Only the cells that have been cut are sampled again.
        mesh = finer
        steps //= 2
        cells = CellPotentials(*(column[..., parents] for column in cells))
        cut = np.flatnonzero(np.bincount(parents)[parents] > 1)
        sampled = sample_potential(mesh, coefficients, max(steps, LEAST_STEPS), cut)
        for column, new in zip(cells, sampled, strict=True):
            column[..., cut] = new

    kept = (decay <= negligible) | (cells.bottom <= energy + height)
    return Wells(mesh, np.where(kept, -np.inf, cells.bottom), stretch)


def _agmon_decay(cells: CellPotentials, energy: float, height: float) -> Array:
    """By how many e-folds the density has fallen at each cell: twice Agmon's distance.

    The local estimate 2 (V − E)^(3/2) / (∇Vᵀ T ∇V)^½ is the leading term along the axes
    of a harmonic well, and too little between them. It says nothing on a plateau, so it
    is limited by the fall p (V − E) / height in a round well.
    """
    p = len(cells.slope)
    above = np.maximum(cells.bottom - energy, 0)
    local = 2 * above / cells.steepness * np.sqrt(above)
    return np.fmin(local, FASTEST_DECAY * p * above / (height + TINY))


def _shrink(
    cells: CellPotentials, energy: float, height: float, ratio: float, share: Array
) -> Array:
    """The factor by which each cell's width must shrink; at least 1 if it need not.

    `ratio` is the height that a cell can resolve, over its kinetic scale. In the tails
    of the state, only a `share` of the height counts. Each test gives a squared factor.
    """
    hidden_depth = np.minimum(energy - cells.bottom, cells.spread)
    wanted_scale = np.maximum(height * share / ratio, hidden_depth / HIDING_DEPTH)
    by_scale = cells.kinetic_scale / wanted_scale
    by_variation = np.sqrt(UNEVEN * cells.kinetic_scale / cells.spread)
    return np.sqrt(np.maximum(by_variation, by_scale))


def _stretch(
    cells: CellPotentials, near: Array, tensor: Array, height: float
) -> Array | None:
    """The map of flat coordinates that makes the state round; None if it nearly is.

    In coordinates where T is the identity, the state's inverse squared widths are about
    height · √S, for the scatter matrix S of the directions of ∇V in the cells `near`
    it. But it is no longer than LONGEST.
    """
    sizes, axes = np.linalg.eigh(tensor)
    root = axes * np.sqrt(sizes.clip(NOISE * sizes[-1]))

    # A cell's direction counts for less, and is less certain, if its fit is poor.
    weights = 1 / (GOOD_FIT + cells.misfit[near])
    directions = root.T @ cells.slope[:, near]
    lengths = np.linalg.norm(directions, axis=0)
    directions *= weights / np.where(lengths > 0, lengths, 1)
    scatter, axes = np.linalg.eigh(directions @ directions.T)
    scatter += ((weights * cells.misfit[near]) ** 2).sum()
    axes *= (scatter.clip(0) / (scatter[-1] + TINY)) ** 0.25

    in_flat = np.linalg.solve(root.T, axes)
    metric = height * in_flat @ in_flat.T
    sizes, axes = np.linalg.eigh(metric)
    sizes = sizes.clip(0) + LONGEST**-2
    if sizes[-1] > ELONGATED * sizes[0]:
        return (axes * np.sqrt(sizes / sizes[-1])).T
    return None
