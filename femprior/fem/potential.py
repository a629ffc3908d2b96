"""What samples of the potential V of −Σ T_ab ∂_a ∂_b + V tell about each cell.

A quadratic is fitted to each cell's samples by least squares. It tells where V is
lowest, and how steep it is there, before anything is solved.
"""

from collections.abc import Callable
from functools import cache
from math import factorial
from typing import NamedTuple

import numpy as np

from femprior.arrays import TINY, Array
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import lattice
from femprior.fem.element import Rule, lagrange
from femprior.fem.samples import Samples, batches

# By dimension: the steps of the lattice on which the quadratic's minimum is sought.
FINE_STEPS = {1: 32, 2: 12, 3: 8}
# Between the samples, V may lie below the quadratic by so many times its worst misfit.
MISFIT_SAFETY = 10
# To hide a state from the elements, a well must be so many times deeper than its
# cell's kinetic scale.
HIDING_DEPTH = 8.0
# Relative differences in the potential below this are rounding.
NOISE = 1e-13

# Gives V (q, c) at the samples, and each cell's mean T (p, p, c) in reference
# coordinates.
Coefficients = Callable[[Samples], tuple[Array, Array]]


class CellPotentials(NamedTuple):
    """Arrays that end in the axis of the cells.

    Attributes
    ----------
    low
        The least sample of V.
    bottom
        A cautious estimate of the least V.
    spread
        The range of the samples, less their rounding.
    kinetic_scale
        The kinetic energy of a state of the cell's size.
    energy
        An estimate of the energy of a state around the cell's lowest point.
    steepness
        (∇Vᵀ T ∇V)^½ at that point.
    misfit
        The quadratic's largest error, as a share of the range.
    slope
        V's mean gradient (p, cells) in flat coordinates, divided by the range.
    """

    low: Array
    bottom: Array
    spread: Array
    kinetic_scale: Array
    energy: Array
    steepness: Array
    misfit: Array
    slope: Array


def kinetic_scale(tensor: Array) -> Array:
    """Σ ∇λᵀ T ∇λ over a cell's barycentric coordinates λ.

    This is the scale of the kinetic energy of a state of the cell's size.
    """
    return np.trace(tensor) + tensor.sum(axis=(0, 1))


def potential_range(potential: Array, dimension: int) -> Array:
    """Each cell's least sample of V (q, c), a cautious least V, and the samples' range.

    Between the samples V may go on falling as it does among the lowest ones, though not
    below zero.
    """
    low = potential.min(axis=0)
    high = potential.max(axis=0)
    rank = min(dimension + 1, len(potential) - 1)
    nearby = np.partition(potential, rank, axis=0)[rank]
    fall = 2 * (nearby - low)
    return np.array([low, np.maximum(low - fall, np.minimum(low, 0)), high - low])


def sample_potential(
    mesh: Mesh, coefficients: Coefficients, steps: int, cells: Array
) -> CellPotentials:
    """Describe V in some cells, from samples on a lattice of so many steps."""
    rule = _lattice_rule(mesh.dimension, steps)
    parts = [_described(part, coefficients) for part in batches(mesh, rule, cells)]
    if len(parts) == 1:
        return parts[0]
    return CellPotentials(*map(np.hstack, zip(*parts, strict=True)))


def _described(samples: Samples, coefficients: Coefficients) -> CellPotentials:
    mesh = samples.mesh
    p = mesh.dimension
    potential, tensor = coefficients(samples)
    kinetic = kinetic_scale(tensor)
    low, bottom, span = potential_range(potential, p)
    spread = np.maximum(span - NOISE * np.abs(low), 0)

    # Fit the quadratic to V, scaled to the range from 0 to 1.
    fit, fine_table = _quadratic_fit(samples.rule)
    scaled = (potential - low) / (span + TINY)
    nodal = fit @ scaled
    misfit = np.abs(samples.rule.table(2)[0] @ nodal - scaled).max(axis=0)

    # Its minimum may raise the estimate of the bottom.
    fitted = fine_table[0] @ nodal
    minimum = fitted.min(axis=0)
    fit_error = MISFIT_SAFETY * misfit + 1 / FINE_STEPS[p] ** 2
    bottom = np.maximum(bottom, low + (minimum - fit_error).clip(max=0) * span)
    lowest = fitted.argmin(axis=0)

    # Its gradient, at the minimum and on average.
    gradient = np.einsum("acb,bc->ac", fine_table[1:, lowest], nodal)
    squared = np.einsum("abc,ac,bc->c", tensor, gradient, gradient)
    steepness = np.sqrt(squared.clip(0)) * span
    mean_gradient = fine_table[1:].mean(axis=1) @ nodal
    slope = np.einsum("sac,sc->ac", mesh.affine[0][..., samples.cells], mean_gradient)
    slope *= mesh.scale[:, None]

    # The zero-point energy of a well of any shape at a vertex. The second term keeps it
    # from being too low where V is nearly flat.
    energy = low + 0.7 * np.sqrt(spread * kinetic) + 0.02 * kinetic
    return CellPotentials(
        low, bottom, spread, kinetic, energy, steepness, misfit, slope
    )


@cache
def _lattice_rule(dimension: int, steps: int) -> Rule:
    """A point near the centre, then a lattice with its boundary points last."""
    points = lattice(dimension, steps)
    inner = (points > 0).all(axis=0) & (points.sum(axis=0) < 1 - 0.5 / steps)
    near_centre = np.full((dimension, 1), 1 / (dimension + 1) + 0.01)
    points = np.hstack([near_centre, points[:, inner], points[:, ~inner]])
    count = points.shape[1]
    weights = np.full(count, 1 / count / factorial(dimension))
    return Rule(points, weights, probes=int((~inner).sum()))


@cache
def _quadratic_fit(rule: Rule) -> tuple[Array, Array]:
    """The quadratic basis's least-squares fit (b, q), and its table on a lattice."""
    p = len(rule.points)
    fine_table = lagrange(p, 2).tabulate(lattice(p, FINE_STEPS[p]))
    return np.linalg.pinv(rule.table(2)[0]), fine_table
