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
    last, unbounded
        Whether it is as small as rounding, and whether its enclosure is then infinite.
    """

    owners: Array
    centres: Array
    confirmed: Array
    last: Array
    unbounded: Array

    @classmethod
    def join(cls, some: Sequence["Leads"]) -> "Leads":
        return cls(*(np.concatenate(each, axis=-1) for each in zip(*some, strict=True)))

    def spikes(self) -> tuple[Array, Array]:
        """The simplices with a confirmed lead and no pole, and the first such lead."""
        chosen = self.confirmed & ~np.isin(self.owners, self.owners[self.unbounded])
        owners, first = np.unique(self.owners[chosen], return_index=True)
        return owners, self.centres[:, chosen][:, first]


@np.errstate(all="ignore")
def branch_and_bound(
    enclosures: Sequence[Enclosure],
    simplices: Simplices,
    samples: Array,
    taller: float = 0,
) -> tuple[Leads, Array]:
    """The leads to values outside those at barycentric coordinates (V, q).

    They must pass the range of those by its width, and by `taller` times the largest
    sample of any simplex. Beside them come the simplices that were left in doubt,
    since the work ran out.
    """
    low, high = enclosed_at(enclosures, simplices, samples.T @ simplices.corners)
    sampled = np.array([np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1)])
    largest = np.fmax.reduce(np.abs(sampled), axis=(0, 2), initial=0)[:, None]
    largest[largest == 0] = 1  # as for a condition that holds at no sample
    overall = np.array([-largest, largest])
    sampled += taller * overall

    found = []
    owners = np.arange(len(simplices))
    beam = BEAM
    while True:
        leads, lost = _beam_search(
            enclosures, simplices, owners, sampled, overall, beam
        )
        found.append(leads)
        owners = np.setdiff1d(lost, leads.owners[leads.confirmed | leads.last])
        beam *= WIDENING
        if not 0 < beam * len(owners) <= MOST_PARTS:
            return Leads.join(found), owners


def _beam_search(
    enclosures: Sequence[Enclosure],
    simplices: Simplices,
    owners: Array,
    sampled: Array,
    overall: Array,
    beam: int,
) -> tuple[Leads, Array]:
    """The leads within the simplices `owners`, and those that lost a tall part.

    The samples have the range `sampled` (2, d, m) in each simplex. A tall part's
    enclosure passes the range `overall` (2, d, 1) by its width.
    """
    known = sampled.copy()  # the range with the values at the leads too
    lost = np.zeros(len(simplices), bool)
    parts = simplices[owners]
    nothing = np.zeros((3, 0), bool)
    found = [Leads(owners[:0], simplices.corners[:, 0, :0], *nothing)]
    while len(owners):
        low, high = _enclosed(enclosures, parts.hulls())
        scores = _excess(low, high, known[..., owners])
        kept, left = _best_of_each(owners, scores, beam)
        if not len(kept):
            break
        lost[owners[left[_excess(low[:, left], high[:, left], overall) > 1]]] = True
        owners = owners[kept]
        parts = parts[kept]

        centres = parts.corners.mean(axis=1, keepdims=True)
        low, high = enclosed_at(enclosures, parts, centres)[:, :, 0]
        np.fmin.at(known[0].T, owners, low.T)
        np.fmax.at(known[1].T, owners, high.T)
        last = parts.finest > 0.1
        confirmed = _excess(high, low, sampled[..., owners]) > 1
        unbounded = last & np.isinf(scores[kept])
        found.append(Leads(owners, centres[:, 0], confirmed, last, unbounded))

        owners = np.tile(owners[~last], 2**BISECTIONS)
        parts = parts[~last]
        for _ in range(BISECTIONS):
            parts = bisected(parts)
    return Leads.join(found), np.flatnonzero(lost)


def _excess(low: Array, high: Array, ranges: Array) -> Array:
    """The most widths of a range (2, d, m) by which intervals (d, m) pass it."""
    least, most = ranges
    margin = most - least + MARGIN * np.maximum(-least, most) + UNDERFLOW
    beyond = np.maximum(high - most, least - low)
    # Only an infinite interval gets an infinite excess.
    ratios = np.where(np.isfinite(beyond), np.minimum(beyond / margin, 1e300), beyond)
    return np.fmax.reduce(ratios, axis=0, initial=0)


def _enclosed(enclosures: Sequence[Enclosure], hulls: Array) -> Array:
    """The low and the high bounds (2, d, m) of all the formulas."""
    bounds = [[real_rows(end) for end in enclose(hulls)] for enclose in enclosures]
    return np.concatenate(bounds, axis=1)


def enclosed_at(
    enclosures: Sequence[Enclosure], simplices: Simplices, flat: Array
) -> Array:
    """The bounds (2, d, q, m) at flat points (p, q, m), or NaN if one is not finite."""
    bounds = _enclosed(enclosures, simplices.placed(flat).reshape(len(flat), 1, -1))
    bounds = np.where(np.isfinite(bounds).all(axis=0), bounds, np.nan)
    return bounds.reshape(2, bounds.shape[1], *flat.shape[1:])


def _best_of_each(owners: Array, scores: Array, beam: int) -> tuple[Array, Array]:
    """The parts with an excess above 1: up to `beam` of each owner, and the rest."""
    suspects = np.flatnonzero(scores > 1)
    suspects = suspects[np.lexsort((-scores[suspects], owners[suspects]))]
    ordered = owners[suspects]
    ranks = np.arange(len(suspects)) - ordered.searchsorted(ordered)
    return suspects[ranks < beam], suspects[ranks >= beam]


def bisected(simplices: Simplices) -> Simplices:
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
