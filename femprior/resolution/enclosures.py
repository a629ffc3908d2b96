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
# The parts of one simplex that are followed, those with the largest excess first.
BEAM = 8
UNDERFLOW = 1e-280  # smaller values are about to lose their digits
MARGIN = 1e-6  # of a value: the least excess that counts


class Leads(NamedTuple):
    """The parts that could not be cleared, at all levels of division."""

    owners: Array  # (m,): the simplex of each
    centres: Array  # (p, m), in flat coordinates
    confirmed: Array  # (m,): whether the value at the centre is out of range itself
    # (m,): whether the enclosure is still infinite at the scale of rounding.
    unbounded: Array


def branch_and_bound(
    enclosures: Sequence[Enclosure], simplices: Simplices, samples: Array
) -> Leads:
    """The leads to values far outside those at some barycentric coordinates `samples`
    (V, q).
    """
    low, high = _at(
        enclosures, simplices, np.einsum("avm,vq->aqm", simplices.corners, samples)
    )
    sampled = np.array([np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1)])
    known = sampled.copy()  # with the values at the leads
    owners, parts = np.arange(len(simplices)), simplices
    found = [
        Leads(
            owners[:0],
            simplices.corners[:, 0, :0],
            np.zeros(0, bool),
            np.zeros(0, bool),
        )
    ]
    while len(owners):
        scores = _excess(*_enclosed(enclosures, parts.hulls()), known[..., owners])
        kept = _best_of_each(owners, scores)
        if not len(kept):
            break
        owners, parts = owners[kept], parts[kept]
        centres = parts.corners.mean(axis=1, keepdims=True)
        low, high = _at(enclosures, parts, centres)[:, :, 0]
        np.fmin.at(known[0].T, owners, low.T)
        np.fmax.at(known[1].T, owners, high.T)
        last = parts.finest > 0.1
        confirmed = _excess(high, low, sampled[..., owners]) > 1
        found.append(
            Leads(owners, centres[:, 0], confirmed, last & np.isinf(scores[kept]))
        )
        owners, parts = owners[~last], parts[~last]
        for _ in range(BISECTIONS):
            owners, parts = np.tile(owners, 2), _bisected(parts)
    return Leads(
        *(np.concatenate(column, axis=-1) for column in zip(*found, strict=True))
    )


def _excess(low: Array, high: Array, ranges: Array) -> Array:
    """By how many times its own width each interval (d, m) reaches beyond a range (2,
    d, m), at most.
    """
    least, most = ranges
    with np.errstate(all="ignore"):
        margin = most - least + MARGIN * np.maximum(-least, most) + UNDERFLOW
        beyond = np.maximum(high - most, least - low)
        ratios = np.where(
            np.isfinite(beyond), np.minimum(beyond / margin, 1e300), beyond
        )
    return np.fmax.reduce(ratios, axis=0, initial=0)


def _enclosed(enclosures: Sequence[Enclosure], hulls: Array) -> tuple[Array, Array]:
    """The low and the high bounds (d, m) of all the formulas."""
    with np.errstate(all="ignore"):
        lows, highs = zip(*(enclose(hulls) for enclose in enclosures), strict=True)
    return np.vstack([real_rows(low) for low in lows]), np.vstack(
        [real_rows(high) for high in highs]
    )


def _at(enclosures: Sequence[Enclosure], simplices: Simplices, flat: Array) -> Array:
    """The low and the high bounds (2, d, q, m) at flat points (p, q, m); NaN where they
    are not finite.
    """
    bounds = np.array(
        _enclosed(enclosures, simplices.placed(flat).reshape(len(flat), 1, -1))
    )
    return np.where(np.isfinite(bounds).all(axis=0), bounds, np.nan).reshape(
        2, -1, *flat.shape[1:]
    )


def _best_of_each(owners: Array, scores: Array) -> Array:
    """The parts with an excess above 1, up to BEAM of each owner."""
    suspects = np.flatnonzero(scores > 1)
    suspects = suspects[np.lexsort((-scores[suspects], owners[suspects]))]
    ranks = np.arange(len(suspects)) - np.searchsorted(
        owners[suspects], owners[suspects]
    )
    return suspects[ranks < BEAM]


def _bisected(simplices: Simplices) -> Simplices:
    """The first halves of all the simplices and then the second, each cut across its
    longest edge.
    """
    corners, each = simplices.corners, np.arange(len(simplices))
    ends = local_edges(corners.shape[1] - 1)
    lengths = (np.diff(corners[:, ends], axis=2)[:, :, 0] ** 2).sum(axis=0)
    first, second = ends[lengths.argmax(axis=0)].T
    middles = (corners[:, first, each] + corners[:, second, each]) / 2
    halves = np.tile(corners, 2)
    halves[:, first, each] = middles
    halves[:, second, len(each) + each] = middles
    return replace(simplices, corners=halves, roots=np.tile(simplices.roots, 2))
