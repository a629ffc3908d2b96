"""Refining a mesh where the potential V of −Σ T_ab ∂_a ∂_b + V has wells, before anything is solved.

A coarse mesh can settle in the wrong well, and its error estimate would never know. So every cell that
could hold the ground state is refined until it could show it.
"""

from math import factorial
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges
from femprior.fem.potential import (
    FLAT,
    HIDING_DEPTH,
    SMOOTH,
    TINY,
    CellPotentials,
    Coefficients,
    survey,
)

FIRST_SAMPLES = {
    1: 4096,
    2: 8192,
    3: 32768,
}  # spread over Θ; a well that none of them feels is not found
LEAST_STEPS = 3  # of the lattice in a cell
# A cell is too coarse where V varies by more than UNEVEN times its stiffness, and the state's height over
# the bottom is more than DEEP · order · tol^(1/order) times that, within DEPTHS. In a quadratic well this
# leaves cells 2 to 4 widths across, on which that order usually meets the tolerance.
UNEVEN, DEEP, DEPTHS = 5.0, 2.0, (1.2, 2.6)
# A sliver is stiff however long it is. So V's bend along its edges is limited to BENT times that depth, where
# 2 would be the same for a fat cell, as long as this counts its stiffness at most SLIVER times less.
BENT, SLIVER = 2.2, 3.0
# Cells are left out where the density is predicted to be below tol by this many e-folds. The prediction is
# the more cautious the more directions a well has.
MARGIN = {1: 4.0, 2: 2.0, 3: 0.5}
FASTEST = 1.5  # times its fall in a round quadratic well: the most that the density is trusted to fall
ELONGATED = 3.0  # cells are stretched like a state whose squared length is over so many squared widths
LONGEST = 0.2  # in flat units: a state that is longer has features of its own along its length
ROUGH_REACH = 3.0  # times its height: cells up to here are kept around a rough well, whose energy is unsure
MOST = 0.8  # with so many cells kept, leaving out others that are not far higher risks more than it saves
MAX_ROUNDS = 120


class Wells(NamedTuple):
    """A mesh that has found the wells, and the `stretch` of flat coordinates in which its cells are fat.

    Each cell's `barrier` is −inf where the state may reach to within the tolerance, else the least V.
    V is `rough` if, where the state lies, it is far from a quadratic in some cell.
    """

    mesh: Mesh
    excluded_potential: Array
    stretch: Array | None = None
    anharmonic: bool = False


def follow_wells(
    mesh: Mesh,
    coefficients: Coefficients,
    tensor: Array | None,
    order: int,
    tol: float,
    max_cells: int,
) -> Wells:
    """Halve cells until those near the lowest wells are about as wide as the state there.

    Given the typical `tensor` T of an elliptic operator, they become long where the state is long.
    """
    p = mesh.dimension
    reach, stretch = MARGIN[p] - np.log(tol), None
    steps = round((factorial(p) * FIRST_SAMPLES[p] / mesh.size) ** (1 / p))
    steps = 1 << max(steps, 1).bit_length() - 1
    deep = np.clip(DEEP * order * tol ** (1 / order), *DEPTHS)
    cells = survey(mesh, coefficients, max(steps, LEAST_STEPS), np.arange(mesh.size))
    for rounds_left in reversed(range(MAX_ROUNDS)):
        energy = cells.energy.min()
        height = max(energy - cells.low.min(), FLAT * energy)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            folds = _folds(cells, energy, height)
            shrink = _shrink(cells, energy, height, deep, np.exp(-folds / order))
        coarse = np.flatnonzero((folds < reach) & (shrink < 1))
        if tensor is not None and p > 1 and (len(coarse) or stretch is not None):
            stretch = _stretch(
                cells, folds < reach, tensor / np.outer(mesh.scale, mesh.scale), height
            )
        if not len(coarse) or not rounds_left:
            break
        finer, parents = Edges(mesh, stretch).halve(
            coarse, shrink[coarse], folds <= 2 * reach
        )
        if not mesh.size < finer.size <= max_cells:
            break
        mesh, cells, steps = (
            finer,
            CellPotentials(*(column[..., parents] for column in cells)),
            steps // 2,
        )
        fresh = np.flatnonzero(np.bincount(parents)[parents] > 1)
        surveyed = survey(mesh, coefficients, max(steps, LEAST_STEPS), fresh)
        for column, new in zip(cells, surveyed, strict=True):
            column[..., fresh] = new
    rough = bool(
        (cells.misfit * (cells.spread > height))[cells.bottom <= energy].max(initial=0)
        > SMOOTH
    )
    reached = (folds <= reach) | (
        cells.bottom <= energy + (ROUGH_REACH if rough else 1) * height
    )
    if reached.mean() > MOST:
        reached |= cells.bottom <= energy + ROUGH_REACH**2 * height
    return Wells(mesh, np.where(reached, -np.inf, cells.bottom), stretch, rough)


def _folds(cells: CellPotentials, energy: float, height: float) -> Array:
    """By how many e-folds the state's density has fallen at each cell: 2 (V − E)^(3/2) / (∇Vᵀ T ∇V)^½.

    That is the leading term along the axes of a quadratic well, and too little between them. It says nothing
    on a plateau, so it is limited by the fall p (V − E) / height in a round well.
    """
    above = np.maximum(cells.bottom - energy, 0)
    round_well = FASTEST * len(cells.slope) * above / (height + TINY)
    return np.fmin(2 * above / cells.steepness * np.sqrt(above), round_well)


def _shrink(
    cells: CellPotentials, energy: float, height: float, deep: float, share: Array
) -> Array:
    """The factor by which each cell is too wide. In the tails only a `share` of the state's height counts."""
    depth = np.maximum(
        height * share / deep,
        np.minimum(energy - cells.bottom, cells.spread) / HIDING_DEPTH,
    )
    squared = np.maximum(
        np.sqrt(UNEVEN * cells.stiffness / cells.spread), cells.stiffness / depth
    )
    roomy = (
        cells.energy - cells.low < 2 * height
    )  # the state does not enter a narrower valley
    bent = BENT * deep * height / np.abs(share * cells.bend.clip(0) * roomy)
    return np.sqrt(np.fmin(squared, np.maximum(bent, squared / SLIVER)))


def _stretch(
    cells: CellPotentials, near: Array, tensor: Array, height: float
) -> Array | None:
    """The map of flat coordinates that makes the state about round, if it is far from that.

    Where T is the identity, the state's inverse squared widths are about height · √S, for the scatter S of
    the directions of ∇V around it. But it is no longer than LONGEST, or than the low ground within Θ.
    """
    sizes, axes = np.linalg.eigh(tensor)
    root = axes * np.sqrt(sizes.clip(FLAT * sizes[-1]))
    slopes, root_inverse = root.T @ cells.slope[:, near], np.linalg.inv(root)
    weights = 1 / (SMOOTH + cells.misfit[near])
    slopes *= weights / (np.linalg.norm(slopes, axis=0) + TINY)
    scatter, axes = np.linalg.eigh(slopes @ slopes.T)
    scatter += (
        (weights * cells.misfit[near]) ** 2
    ).sum()  # a poor fit leaves the direction in doubt
    axes *= (scatter.clip(0) / (scatter[-1] + TINY)) ** 0.25
    places = root_inverse @ cells.place[:, cells.low <= cells.low.min() + 3 * height]
    extent = np.linalg.inv(height * np.cov(places, bias=True) + np.eye(len(tensor)))
    sizes, axes = np.linalg.eigh(
        height * root_inverse.T @ (axes @ axes.T + extent) @ root_inverse
    )
    sizes = sizes.clip(0) + LONGEST**-2
    return (
        (axes * np.sqrt(sizes / sizes[-1])).T
        if sizes[-1] > ELONGATED * sizes[0]
        else None
    )
