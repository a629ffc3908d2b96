"""What samples of the potential V of −Σ T_ab ∂_a ∂_b + V tell about each cell, before anything is solved."""

from collections.abc import Callable
from functools import cache
from math import factorial
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, barycentric
from femprior.domains.refine import local_edges
from femprior.fem.element import Rule, lagrange, lattice
from femprior.fem.samples import Samples, batches

FINE_STEPS = {
    1: 32,
    2: 12,
    3: 8,
}  # of the lattice on which a quadratic's least value is sought
MISFITS = (
    10  # times its worst misfit, V may lie below the quadratic between the samples
)
SMOOTH = 0.02  # of V's range: with a smaller misfit, the quadratic's curvature is taken for V's
HIDING_DEPTH = 8.0  # times its stiffness: a cell needs a well so deep to hide a state from the elements
POLE = 1e4  # a sample so many times higher than the lowest few lies at a pole
FLAT = 1e-13  # of the potential: lesser heights are its rounding
TINY = 1e-300

Coefficients = Callable[[Samples], tuple[Array, Array]]
"""V (q, c) at the samples, and the mean (p, p, c) of T in each cell, in reference coordinates."""


class CellPotentials(NamedTuple):
    """Arrays that end in the axis of the cells."""

    low: Array  # the least sample of V
    bottom: Array  # a cautious guess at the least V
    spread: Array  # the range of the samples
    stiffness: Array
    energy: Array  # a guess at that of a state around the cell's lowest point
    steepness: Array  # (∇Vᵀ T ∇V)^½ at that point
    bend: Array  # the greatest ½ V″ ℓ² along an edge of length ℓ; 0 unless V is smooth
    misfit: Array  # of a quadratic, as a share of the range
    place: Array  # (p, cells): the lowest point, in flat coordinates
    slope: Array  # (p, cells): V's mean gradient in flat coordinates, over the range


def stiffness(tensor: Array) -> Array:
    """Σ ∇λᵀ T ∇λ over a cell's barycentric coordinates λ: the energy scale of a state of the cell's size."""
    return np.trace(tensor) + tensor.sum(axis=(0, 1))


def potential_range(potential: Array, dimension: int) -> Array:
    """Each cell's least sample of V (q, c), a cautious guess at its least V, and the samples' range.

    V may go on falling as it does among the lowest samples, though not below zero. On the flank of a pole
    it falls by the same factor instead.
    """
    low, high = potential.min(axis=0), potential.max(axis=0)
    rank = min(dimension + 1, len(potential) - 1)
    nearby = np.partition(potential, rank, axis=0)[rank]
    flank = (high / POLE > nearby) & (low > 0)
    fall = (
        2
        * (nearby - low)
        * np.divide(low, 2 * nearby, out=np.ones(len(low)), where=flank)
    )
    return np.array([low, np.maximum(low - fall, np.minimum(low, 0)), high - low])


def survey(
    mesh: Mesh, coefficients: Coefficients, steps: int, cells: Array
) -> CellPotentials:
    """Of some cells, each sampled on a lattice of so many steps."""
    parts = [
        _surveyed(part, coefficients)
        for part in batches(mesh, _rule(mesh.dimension, steps), cells)
    ]
    return (
        parts[0]
        if len(parts) == 1
        else CellPotentials(*map(np.hstack, zip(*parts, strict=True)))
    )


def _surveyed(samples: Samples, coefficients: Coefficients) -> CellPotentials:
    """Where a quadratic fits the samples, it tells more about V than they do."""
    potential, tensor = coefficients(samples)
    p, mesh, stiff = len(tensor), samples.mesh, stiffness(tensor)
    low, bottom, span = potential_range(potential, p)
    fit, table, hessians = _quadratic(samples.rule)
    rise = (potential - low) / (span + TINY)
    nodal = fit @ rise
    misfit, fitted = (
        np.abs(samples.rule.table(2)[0] @ nodal - rise).max(axis=0),
        table[0] @ nodal,
    )
    least = fitted.min(axis=0).clip(max=0)
    doubt = MISFITS * misfit + 1 / FINE_STEPS[p] ** 2
    bottom = np.maximum(bottom, low + (fitted.min(axis=0) - doubt).clip(max=0) * span)
    lowest = fitted.argmin(axis=0)
    place = np.einsum(
        "acv,vc->ac",
        mesh.corners(samples.cells),
        barycentric(lattice(p, FINE_STEPS[p])[:, lowest]),
    )
    there = np.einsum("acb,bc->ac", table[1:, lowest], nodal)
    steepness = np.sqrt(np.einsum("abc,ac,bc->c", tensor, there, there).clip(0)) * span
    spread = np.maximum(span - FLAT * np.abs(low), 0)
    scale = np.sqrt(spread * stiff)
    form = hessians @ nodal / 2 * (misfit < SMOOTH)
    harmonic = scale * _root_trace(
        np.einsum("abc,bdc->adc", tensor / (stiff + TINY), form)
    )
    edges = np.subtract(*np.eye(p + 1, p, -1)[local_edges(p).T])
    bend = np.einsum("ea,eb,abc->ec", edges, edges, form).max(axis=0) * spread
    # The first guess suits any well at a vertex, and its last term keeps it from below.
    energy = low + np.maximum(0.7 * scale + 0.02 * stiff, least * span + harmonic)
    slope = np.einsum(
        "sac,sc->ac", mesh.affine[0][..., samples.cells], table[1:].mean(axis=1) @ nodal
    )
    return CellPotentials(
        low,
        bottom,
        spread,
        stiff,
        energy,
        steepness,
        bend,
        misfit,
        place,
        slope * mesh.scale[:, None],
    )


def _root_trace(a: Array) -> Array:
    """tr √A for matrices (p, p, c): the energy of an oscillator. It is up to a sixth too high if p = 3."""
    p, trace = len(a), np.trace(a).clip(0)
    pairs = trace**2 - np.einsum("abc,bac->c", a, a)
    return np.sqrt(trace + np.sqrt(p * (p - 1) * pairs.clip(0)))


@cache
def _rule(dimension: int, steps: int) -> Rule:
    points = lattice(dimension, steps)
    inner = (points > 0).all(axis=0) & (points.sum(axis=0) < 1 - 0.5 / steps)
    centre = np.full((dimension, 1), 1 / (dimension + 1) + 0.01)
    points = np.hstack([centre, points[:, inner], points[:, ~inner]])
    return Rule(
        points,
        np.full(points.shape[1], 1 / points.shape[1] / factorial(dimension)),
        int((~inner).sum()),
    )


@cache
def _quadratic(rule: Rule) -> tuple[Array, Array, Array]:
    """The least-squares fit (b, q) of quadratics to samples, their table on a lattice, and their Hessians."""
    p = len(rule.points)
    element = lagrange(p, 2)
    hessians = np.einsum(
        "an,bnm->abm", element.nodal_slopes[:, 0], element.nodal_slopes
    )
    return (
        np.linalg.pinv(rule.table(2)[0]),
        element.tabulate(lattice(p, FINE_STEPS[p])),
        hessians,
    )
