"""Spikes, wells and islands that lie within a cell, and cross none of its edges."""

from functools import cache
from math import factorial

import numpy as np

from femprior.arrays import Array
from femprior.domains import polynomial
from femprior.domains.sampling import simplex_points
from femprior.domains.simplex import adjugate, barycentric
from femprior.resolution.enclosures import branch_and_bound, enclosed
from femprior.resolution.layers import EVEN_STEPS
from femprior.resolution.subject import Simplices, Subject

# The check points within all the cells, divided by the cost of the function. A cell
# that would get fewer than its edges have samples needs none.
INNER_CHECKS = 2**15
EDGE_STEPS = 6
# Even at the width of rounding, a spike that is so many times the rest has an area.
NEEDLE = 1e8


def is_cleared(subject: Subject, cells: Simplices) -> bool:
    """Whether a formula's enclosures show nothing that a few samples do not."""
    if not subject.enclosures:
        return False
    samples = _on_edges(cells.corners.shape[1], 2)
    leads, in_doubt = branch_and_bound(subject.revealing, cells, samples, searches=1)
    return not (leads.confirmed.any() or len(in_doubt))


def has_needle(subject: Subject, cells: Simplices) -> bool:
    """Whether a formula has a tall, finite spike that is too narrow to be sampled."""
    if not subject.enclosures:
        return False
    samples = barycentric(simplex_points(cells.corners.shape[1] - 1, EDGE_STEPS))
    leads, _ = branch_and_bound(subject.enclosures, cells, samples, NEEDLE)
    return bool((leads.last & ~leads.at_pole).any())


def spikes(subject: Subject, cells: Simplices, least: Array) -> tuple[Array, Array]:
    """The cells (m,) and flat points (p, m) of values far outside those on the edges.

    A pole does not count, since it shows from afar. Nor, in a Python function, does
    a spike below `least` (e, 1).
    """
    found = [(np.empty(0, int), np.empty((cells.mesh.dimension, 0)))]
    if subject.enclosures and len(cells):
        found += _by_enclosures(subject, cells)
    elif cells.corners.shape[1] > 2 and len(cells):
        found += _by_check_points(subject, cells.inset(4 * subject.margin), least)
    owners, points = map(np.hstack, zip(*found, strict=True))
    return owners, points


def _by_enclosures(subject: Subject, cells: Simplices) -> list[tuple[Array, Array]]:
    """Search the formulas, and their terms in the cells where that decides nothing.

    The terms come second, since a peak exp(−x²)·exp(−y²) has two ridges among them.
    """
    samples = _on_edges(cells.corners.shape[1], EVEN_STEPS)
    inner = cells.inset(4 * subject.margin)
    leads, in_doubt = branch_and_bound(subject.revealing, inner, samples, searches=1)
    owners, points = leads.spikes()
    found = [(owners, points)]
    # Just inside a facet, a pole on it is finite, and yet masks what is lower.
    bounded = np.isfinite(enclosed(subject.enclosures, cells.hulls())).all(axis=(0, 1))
    undecided = np.union1d(in_doubt, np.flatnonzero(~bounded))
    undecided = np.setdiff1d(undecided, owners)
    if len(undecided):
        cells = cells[undecided]
        leads, in_doubt = branch_and_bound(subject.term_enclosures, cells, samples)
        owners, points = leads.spikes()
        found.append((undecided[owners], points))
        if subject.is_density:
            centres = cells.corners[..., in_doubt].mean(axis=1)
            found.append((undecided[in_doubt], centres))
    return found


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
