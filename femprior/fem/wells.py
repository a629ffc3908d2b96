"""Refining a mesh where the potential V of −Σ T_ab ∂_a ∂_b + V has wells, before anything is solved.

A coarse mesh can settle in the wrong well, and its error estimate would never know. So every cell that
could hold the ground state is refined until it could show it.
"""

from collections.abc import Callable
from functools import cache
from math import factorial

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges
from femprior.fem.element import Rule, lattice
from femprior.fem.samples import Samples, batches

FIRST_SAMPLES = {1: 4096, 2: 8192, 3: 32768}  # spread over Θ; a well that none of them feels is not found
LEAST_STEPS = 3  # of the lattice in a cell
# A cell is too coarse where V varies by more than UNEVEN times its stiffness, and the state's height over
# the bottom is more than DEEP times that. In a quadratic well this leaves cells 2 to 4 widths across.
UNEVEN, DEEP = 5.0, 2.2
HIDDEN = 8.0  # times its stiffness: a cell needs a well so deep to hide a state from the elements
LESSER = 0.7  # at a peak lower than this, a state counts the errors of that well less than half
TAILS = 4.0  # times its height over the bottom, up to which potential the state's tails are followed
MARGIN = 2.0  # cells are left out where the density is predicted to be below tol by this many e-folds
FLAT = 1e-13  # of the potential: lesser heights are its rounding
MAX_ROUNDS = 120

Coefficients = Callable[[Samples], tuple[Array, Array]]
"""V (q, c) at the samples, and the mean (p, p, c) of T in each cell, in reference coordinates."""


def stiffness(tensor: Array) -> Array:
    """Σ ∇λᵀ T ∇λ over a cell's barycentric coordinates λ: the energy scale of a state of the cell's size."""
    return np.trace(tensor) + tensor.sum(axis=(0, 1))


def heights(potential: Array, dimension: int) -> Array:
    """Each cell's least sample of V (q, c), a cautious guess at its least V, and the samples' range.

    V may go on falling as it does among the lowest samples, though not below zero.
    """
    low, high = potential.min(axis=0), potential.max(axis=0)
    rank = min(dimension + 1, len(potential) - 1)
    nearby = np.partition(potential, rank, axis=0)[rank]
    return np.array([low, np.maximum(low - 2 * (nearby - low), np.minimum(low, 0)), high - low])


def hidden_depth(
    potential: Callable[[Array], Array], lows: Array, stiff: Array, energy: float, p: int
) -> Array:
    """How far below `energy` a state could lie that is too narrow for its cell; 0 in most cells.

    `potential(cells)` gives samples (q, cells) of V, and `lows` one more in each cell.
    """
    limit, depth = HIDDEN * stiff, np.zeros(len(lows))
    if len(suspects := np.flatnonzero(energy - min(lows.min(), 0) > limit)):
        _, bottom, spread = heights(np.vstack([potential(suspects), lows[suspects]]), p)
        depth[suspects] = np.where(np.minimum(energy - bottom, spread) > limit[suspects], energy - bottom, 0)
    return depth


def lesser_peaks(mesh: Mesh, sizes: Array) -> Array:
    """Which cells hold a local maximum of a state's size (cells,) that is well below the greatest."""
    around = np.zeros(mesh.points.shape[1])
    for vertices in mesh.cells:
        np.maximum.at(around, vertices, sizes)
    return (sizes >= around.take(mesh.cells).max(axis=0)) & (sizes < LESSER * sizes.max())


@cache
def _survey_rule(dimension: int, steps: int) -> Rule:
    points = lattice(dimension, steps)
    inner = (points > 0).all(axis=0) & (points.sum(axis=0) < 1 - 0.5 / steps)
    centre = np.full((dimension, 1), 1 / (dimension + 1) + 0.01)
    points = np.hstack([centre, points[:, inner], points[:, ~inner]])
    return Rule(
        points, np.full(points.shape[1], 1 / points.shape[1] / factorial(dimension)), int((~inner).sum())
    )


def follow_wells(mesh: Mesh, coefficients: Coefficients, tol: float, max_cells: int) -> tuple[Mesh, Array]:
    """Halve cells until those near the lowest wells are about as wide as the state there.

    It also returns each cell's barrier: −inf where the state may reach to within `tol`, else the least V.
    """
    p = mesh.dimension
    steps = round((factorial(p) * FIRST_SAMPLES[p] / mesh.size) ** (1 / p))
    table, fresh = np.empty((4, mesh.size)), np.arange(mesh.size)
    for rounds_left in reversed(range(MAX_ROUNDS)):
        steps = max(1 << max(steps, 1).bit_length() - 1, LEAST_STEPS)
        for samples in batches(mesh, _survey_rule(p, steps), fresh):
            potential, tensor = coefficients(samples)
            table[:3, samples.cells], table[3, samples.cells] = heights(potential, p), stiffness(tensor)
        low, bottom, spread, stiff = table
        spread = np.maximum(spread - FLAT * np.abs(low), 0)
        # The root is exact for a quadratic well at a vertex; the last term keeps the guess from below.
        energy = (low + 0.7 * np.sqrt(spread * stiff) + 0.02 * stiff).min()
        height = max(energy - low.min(), FLAT * energy)
        depth = np.maximum(height, np.minimum(energy - bottom, spread) / 4)
        with np.errstate(divide="ignore", invalid="ignore"):
            shrink = np.maximum((UNEVEN * stiff / spread) ** 0.25, (DEEP * stiff / depth) ** 0.5)
        coarse = np.flatnonzero((bottom < energy + TAILS / p * height) & (shrink < 1))
        # In a round quadratic well the density falls like exp(−p V / height).
        reach = (MARGIN - np.log(tol)) / p * height
        if not len(coarse) or not rounds_left:
            break
        finer, parents = Edges(mesh).halve(coarse, shrink[coarse], bottom <= energy + 2 * reach)
        if finer.size > max_cells:
            break
        mesh, table, steps = finer, table[:, parents], steps // 2
        fresh = np.flatnonzero(np.bincount(parents)[parents] > 1)
    return mesh, np.where(bottom <= energy + reach, -np.inf, bottom)
