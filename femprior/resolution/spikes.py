"""Spikes, wells and islands that lie within a cell, and cross none of its edges."""

from functools import cache
from math import factorial

import numpy as np

from femprior.arrays import Array
from femprior.domains import polynomial
from femprior.domains.sampling import simplex_points
from femprior.domains.simplex import adjugate, barycentric
from femprior.resolution.enclosures import bisected, branch_and_bound, enclosed_at
from femprior.resolution.layers import EVEN_STEPS
from femprior.resolution.subject import Simplices, Subject

# The check points within all the cells, divided by the cost of the function. A cell
# that would get fewer than its edges have samples needs none.
INNER_CHECKS = 2**15
EDGE_STEPS = 6
# Even at the width of rounding, a spike that is so many times the rest has an area.
NEEDLE = 1e8
DENSITY_PARTS = 2**12  # of all the cells together


def is_cleared(subject: Subject, cells: Simplices) -> bool:
    """Whether a formula's enclosures show nothing that a few samples do not."""
    if not subject.enclosures or subject.is_density:
        return False
    enclosures = subject.enclosures + subject.slope_enclosures
    samples = _on_edges(cells.corners.shape[1], 2)
    leads, in_doubt = branch_and_bound(enclosures, cells, samples)
    return not (len(in_doubt) or (leads.confirmed | leads.unbounded).any())


def has_needle(subject: Subject, cells: Simplices) -> bool:
    """Whether a formula has a tall, finite spike that is too narrow to be sampled."""
    if not subject.enclosures:
        return False
    samples = barycentric(simplex_points(cells.corners.shape[1] - 1, EDGE_STEPS))
    leads, _ = branch_and_bound(subject.enclosures, cells, samples, NEEDLE)
    poles = leads.owners[leads.unbounded]
    return np.setdiff1d(leads.owners[leads.last], poles).size > 0


def spikes(subject: Subject, cells: Simplices, least: Array) -> tuple[Array, Array]:
    """The cells (m,) and flat points (p, m) of values far outside those on the edges.

    A pole does not count, since it shows from afar. Nor, in a Python function, does
    a spike below `least` (e, 1).
    """
    found = [(np.empty(0, int), np.empty((cells.mesh.dimension, 0)))]
    if subject.enclosures and len(cells):
        terms = subject.term_enclosures
        for each in filter(None, (subject.enclosures, subject.slope_enclosures, terms)):
            found.append(_by_enclosures(each, cells))
        if subject.is_density:
            found.append(_in_parts(subject.enclosures, cells, terms))
        if terms:
            found.append(_in_parts(terms, cells))
    elif cells.corners.shape[1] > 2 and len(cells):
        found += _by_check_points(subject, cells, least)
    owners, points = map(np.hstack, zip(*found, strict=True))
    return owners, points


def _by_enclosures(enclosures: tuple, cells: Simplices) -> tuple[Array, Array]:
    suspects = np.arange(len(cells))
    for steps in (EDGE_STEPS, EVEN_STEPS):  # the few samples clear most cells
        samples = _on_edges(cells.corners.shape[1], steps)
        leads, _ = branch_and_bound(enclosures, cells[suspects], samples)
        owners, points = leads.spikes()
        suspects = suspects[owners]
        if not len(suspects):
            break
    return suspects, points


def _in_parts(
    enclosures: tuple, cells: Simplices, terms: tuple = ()
) -> tuple[Array, Array]:
    """The cells with a small part that holds a spike, or is left in doubt.

    A pole masks a spike within its own part, so the bounded `terms` are searched apart.
    """
    parts = cells
    while len(parts) < DENSITY_PARTS:
        parts = bisected(parts)
    samples = _on_edges(cells.corners.shape[1], 2)
    leads, in_doubt = branch_and_bound(enclosures, parts, samples)
    # Enclosures are always poor beside points where a formula is undefined.
    around = 3 * samples - 2 / len(samples)  # on a part of three times the size
    doubtful = parts[in_doubt]
    points = around.T @ doubtful.corners
    bounds = enclosed_at(enclosures, doubtful, points)
    is_defined = np.isfinite(bounds).all(axis=(0, 1, 2))
    if terms:  # a denominator may vanish between the points, as in exp(−1/(1 − r²))
        signs = np.sign(enclosed_at(terms, doubtful, points).mean(axis=0))
        is_defined &= (np.ptp(signs, axis=1) < 2).all(axis=0)
    chosen = np.union1d(leads.spikes()[0], in_doubt[is_defined])
    return chosen % len(cells), parts[chosen].corners.mean(axis=1)


@np.errstate(invalid="ignore")
def _by_check_points(
    subject: Subject, cells: Simplices, least: Array
) -> list[tuple[Array, Array]]:
    """With check points that are about as dense in every cell."""
    p = cells.mesh.dimension
    edges = _on_edges(p + 1, EDGE_STEPS)
    vertices = edges.argmax(axis=1)
    determinants = np.abs(adjugate(cells.corners[:, 1:] - cells.corners[:, :1])[1])
    shares = determinants / factorial(p) / cells.mesh.flat_volumes().sum()
    wanted = INNER_CHECKS / subject.cost * shares
    levels = np.log2(np.maximum(wanted, 1)).round().astype(int)
    found = []
    for level in np.unique(levels[wanted > edges.shape[1]]):
        chosen = np.flatnonzero(levels == level)
        weights = np.hstack([edges, barycentric(simplex_points(p, 2**level))])
        values = cells[chosen].read_inside(subject, weights)
        # A slope must not mask a spike, so the linear interpolant is taken off.
        bends = np.abs(values - weights.T @ values[:, vertices])
        seen, inner = np.hsplit(bends, [edges.shape[1]])
        far = (inner > 3 * seen.max(axis=1, keepdims=True) + least[:, None]).any(axis=0)
        hides = far.any(axis=0)
        at = weights[:, edges.shape[1] + far.argmax(axis=0)]
        points = (cells.corners[..., chosen] * at).sum(axis=1)
        found.append((chosen[hides], points[:, hides]))
    return found


@cache
def _on_edges(corners: int, steps: int) -> Array:
    """The barycentric coordinates (corners, q) of even steps on a simplex's edges."""
    points = barycentric(polynomial.lattice(corners - 1, steps)).round(12)
    return points[:, np.count_nonzero(points, axis=0) <= 2]
