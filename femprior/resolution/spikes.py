"""Spikes and wells that lie within a cell, and cross none of its edges."""

from functools import cache

import numpy as np

from femprior.arrays import Array
from femprior.domains import polynomial
from femprior.domains.sampling import simplex_points
from femprior.domains.simplex import adjugate, barycentric
from femprior.resolution.enclosures import branch_and_bound
from femprior.resolution.layers import EVEN_STEPS
from femprior.resolution.subject import Simplices, Subject

# The steps of the lattice that stands for the samples of a cell.
LATTICE_STEPS = 6
# The check points within all the cells, divided by the cost of the function.
INNER_CHECKS = 2**15


def is_cleared(subject: Subject, cells: Simplices) -> bool:
    """Whether a formula's enclosures show nothing that a few samples do not."""
    if not subject.enclosures:
        return False
    enclosures = subject.enclosures + subject.slope_enclosures
    leads = branch_and_bound(enclosures, cells, _lattice(cells.corners.shape[1], 2))
    return not (leads.confirmed | leads.unbounded).any()


def hides_spike(subject: Subject, cells: Simplices, least: Array) -> Array:
    """Whether each cell holds a spike or a well that a lattice misses.

    A pole does not count, since it shows from afar. Nor, in a Python function, does
    a spike below `least` (e, 1).
    """
    if subject.enclosures:
        return _by_enclosures(subject, cells)
    if cells.corners.shape[1] > 2:
        return _by_check_points(subject, cells, least)
    return np.zeros(len(cells), bool)


def _by_enclosures(subject: Subject, cells: Simplices) -> Array:
    corners = cells.corners.shape[1]
    lattice = _lattice(corners, LATTICE_STEPS)
    # What shows along the edges is not hidden. The small lattice clears most cells.
    fine = _lattice(corners, EVEN_STEPS)
    with_edges = np.hstack([lattice, fine[:, np.count_nonzero(fine, axis=0) <= 2]])
    hiding = np.zeros(len(cells), bool)
    for enclosures in (subject.enclosures, subject.slope_enclosures):
        suspects = np.arange(len(cells))
        for samples in (lattice, with_edges):
            if enclosures and len(suspects):
                leads = branch_and_bound(enclosures, cells[suspects], samples)
                poles = leads.owners[leads.unbounded]
                suspects = suspects[np.setdiff1d(leads.owners[leads.confirmed], poles)]
        hiding[suspects] |= bool(enclosures)
    return hiding


def _by_check_points(subject: Subject, cells: Simplices, least: Array) -> Array:
    """With check points that are about as dense in every cell."""
    p = cells.mesh.dimension
    lattice = _lattice(p + 1, LATTICE_STEPS)
    determinants = np.abs(adjugate(cells.corners[:, 1:] - cells.corners[:, :1])[1])
    shares = determinants / np.prod(range(1, p + 1)) / cells.mesh.flat_volumes().sum()
    wanted = INNER_CHECKS / subject.cost * shares
    levels = np.log2(np.maximum(wanted, 1)).round().astype(int)
    hiding = np.zeros(len(cells), bool)
    for level in np.unique(levels[wanted > lattice.shape[1]]):
        checks = barycentric(simplex_points(p, 2**level))
        seen = cells[levels == level].read_inside(subject, lattice)
        checked = cells[levels == level].read_inside(subject, checks)
        with np.errstate(invalid="ignore"):
            above = checked.max(axis=1) - seen.max(axis=1)
            below = seen.min(axis=1) - checked.min(axis=1)
            far = np.maximum(above, below) > np.ptp(seen, axis=1) + least
        hiding[levels == level] = far.any(axis=0)
    return hiding


@cache
def _lattice(corners: int, steps: int) -> Array:
    """The barycentric coordinates (corners, q) of evenly spaced points in a simplex."""
    return barycentric(polynomial.lattice(corners - 1, steps)).round(12)
