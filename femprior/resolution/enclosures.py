"""Where a formula hides something from its samples, by interval branch and bound.

A simplex is cleared if the formula's enclosure on it stays near the range of the
samples. Otherwise it is divided. The excess of an enclosure that is merely pessimistic
soon vanishes, while a spike, a well or a pole keeps it at any width (Moore, Kearfott
and Cloud, "Introduction to Interval Analysis").
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.refine import local_edges
from femprior.resolution.subject import Enclosure, Simplices, real_rows

BISECTIONS = 3  # between two enclosures
# The parts of one simplex that are followed, those with the largest excess first. If
# they all come to nothing and a tall one was left out, the search starts again with a
# beam that is WIDENING times as wide, up to MOST_PARTS in all the simplices.
BEAM = 8
WIDENING = 8
MOST_PARTS = 2**13
MOST_SEARCHES = 8  # each widens the beam or sets aside the rows of one pole
UNDERFLOW = 1e-280  # smaller values are about to lose their digits
MARGIN = 1e-6  # an excess below this share of the value does not count


class Leads(NamedTuple):
    """The m parts that could not be cleared, at all levels of division.

    Attributes
    ----------
    owners, centres
        The simplex of each, and its centre (p, m) in flat coordinates.
    confirmed
        Whether the value at the centre is out of range itself.
    last
        Whether it is as small as rounding.
    at_pole
        Whether the search that met it ended in a pole, on whose flank it may lie.
    """

    owners: Array
    centres: Array
    confirmed: Array
    last: Array
    at_pole: Array

    @classmethod
    def join(cls, some: Sequence["Leads"]) -> "Leads":
        return cls(*map(np.hstack, zip(*some, strict=True)))

    def spikes(self) -> tuple[Array, Array]:
        """The simplices with a confirmed lead that is no pole's, and the first one."""
        chosen = self.confirmed & ~self.at_pole
        owners, first = np.unique(self.owners[chosen], return_index=True)
        return owners, self.centres[:, chosen][:, first]


@np.errstate(all="ignore")
def branch_and_bound(
    enclosures: Sequence[Enclosure],
    simplices: Simplices,
    samples: Array,
    taller: float = 0,
    searches: int = MOST_SEARCHES,
) -> tuple[Leads, Array]:
    """The leads to values outside those at barycentric coordinates (V, q).

    They must pass the range of those by its width, and by `taller` times the largest
    sample of any simplex. Beside them come the simplices that were left in doubt,
    since the work or the `searches` ran out.

    A row that is not cleared on a part as small as rounding is singular there. It would
    mask the other rows, so that simplex is searched again without it.
    """
    low, high = _enclosed_at(enclosures, simplices, simplices.inside(samples))
    sampled = np.array([np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1)])
    largest = np.fmax.reduce(np.abs(sampled), axis=(0, 2), initial=0)[:, None]
    largest[largest == 0] = 1  # as for a condition that holds at no sample
    overall = np.array([-largest, largest])
    sampled += taller * overall

    found = []
    owners = np.arange(len(simplices))
    beam = BEAM
    for _ in range(searches):
        leads, lost, singular = _beam_search(
            enclosures, simplices, owners, sampled, overall, beam
        )
        found.append(leads)
        sampled[:, singular] = [[-np.inf], [np.inf]]
        masked = singular.sum(axis=0) > 0
        owners = np.setdiff1d(np.flatnonzero(lost | masked), leads.spikes()[0])
        if not len(owners):
            break
        if not masked[owners].any():
            beam *= WIDENING
            if beam * len(owners) > MOST_PARTS:
                break
    return Leads.join(found), owners


def _beam_search(
    enclosures: Sequence[Enclosure],
    simplices: Simplices,
    owners: Array,
    sampled: Array,
    overall: Array,
    beam: int,
) -> tuple[Leads, Array, Array]:
    """The leads within the simplices `owners`, and what stopped the search.

    The samples have the range `sampled` (2, d, m) in each simplex. Beside the leads
    come whether each simplex (m,) lost a tall part, and whether each row (d, m) is
    singular in it. A tall part's enclosure passes the range `overall` (2, d, 1) by
    its width.
    """
    known = sampled.copy()  # the range with the values at the leads too
    lost = np.zeros(len(simplices), bool)
    at_rounding = np.zeros(sampled.shape[1:])  # the excess on the smallest parts
    parts = simplices[owners]
    nothing = np.zeros((2, 0), bool)
    found = [(owners[:0], simplices.corners[:, 0, :0], *nothing)]
    while len(owners):
        low, high = enclosed(enclosures, parts.hulls())
        excess = _excess(low, high, known[..., owners])
        kept, left = _best_of_each(owners, excess.max(axis=0, initial=0), beam)
        if not len(kept):
            break
        is_tall = _excess(low[:, left], high[:, left], overall) > 1
        lost[owners[left[(is_tall & (excess[:, left] > 1)).any(axis=0)]]] = True
        owners = owners[kept]
        parts = parts[kept]
        last = parts.finest > 0.1
        np.maximum.at(at_rounding.T, owners[last], excess[:, kept[last]].T)

        centres = parts.corners.mean(axis=1, keepdims=True)
        low, high = _enclosed_at(enclosures, parts, centres)[:, :, 0]
        confirmed = (_excess(high, low, sampled[..., owners]) > 1).any(axis=0)
        found.append((owners, centres[:, 0], confirmed & ~last, last))
        np.fmin.at(known[0].T, owners, low.T)
        np.fmax.at(known[1].T, owners, high.T)

        owners = np.tile(owners[~last], 2**BISECTIONS)
        parts = parts[~last]
        for _ in range(BISECTIONS):
            parts = _bisected(parts)
    owners, centres, confirmed, last = map(np.hstack, zip(*found, strict=True))
    at_pole = np.isinf(at_rounding.max(axis=0, initial=0))[owners]
    return Leads(owners, centres, confirmed, last, at_pole), lost, at_rounding > 1


def _excess(low: Array, high: Array, ranges: Array) -> Array:
    """The widths (d, m) of a range (2, d, m) by which intervals (d, m) pass it."""
    least, most = ranges
    margin = most - least + MARGIN * np.maximum(-least, most) + UNDERFLOW
    beyond = np.maximum(high - most, least - low)
    # Only an infinite interval gets an infinite excess.
    ratios = np.where(np.isfinite(beyond), np.minimum(beyond / margin, 1e300), beyond)
    return np.fmax(ratios, 0)


def enclosed(enclosures: Sequence[Enclosure], hulls: Array) -> Array:
    """The low and the high bounds (2, d, m) of all the formulas."""
    bounds = [[real_rows(end) for end in enclose(hulls)] for enclose in enclosures]
    return np.concatenate(bounds, axis=1)


def _enclosed_at(
    enclosures: Sequence[Enclosure], simplices: Simplices, flat: Array
) -> Array:
    """The bounds (2, d, q, m) at flat points (p, q, m), or NaN if one is not finite."""
    bounds = enclosed(enclosures, simplices.placed(flat).reshape(len(flat), 1, -1))
    bounds = np.where(np.isfinite(bounds).all(axis=0), bounds, np.nan)
    return bounds.reshape(2, bounds.shape[1], *flat.shape[1:])


def _best_of_each(owners: Array, scores: Array, beam: int) -> tuple[Array, Array]:
    """The parts with an excess above 1: up to `beam` of each owner, and the rest."""
    suspects = np.flatnonzero(scores > 1)
    suspects = suspects[np.lexsort((-scores[suspects], owners[suspects]))]
    ordered = owners[suspects]
    ranks = np.arange(len(suspects)) - ordered.searchsorted(ordered)
    return suspects[ranks < beam], suspects[ranks >= beam]


def _bisected(simplices: Simplices) -> Simplices:
    """All first halves and then all second ones, cut across the longest edge."""
    corners = simplices.corners
    each = np.arange(len(simplices))
    ends = local_edges(corners.shape[1] - 1)
    lengths = (np.diff(corners[:, ends], axis=2)[:, :, 0] ** 2).sum(axis=0)
    first, second = ends[lengths.argmax(axis=0)].T
    middles = (corners[:, first, each] + corners[:, second, each]) / 2
    halves = np.tile(corners, 2)
    halves[:, first, each] = middles
    halves[:, second, len(each) + each] = middles
    return replace(simplices, corners=halves, roots=np.tile(simplices.roots, 2))
