"""Where a formula hides something from its samples, by interval branch and bound.

A simplex is cleared if the formula's enclosure on it stays near the range of the samples. Otherwise it is
divided. The excess of an enclosure that is merely pessimistic soon vanishes, while a spike, a well or a
pole keeps it at any width (Moore, Kearfott and Cloud, "Introduction to Interval Analysis").
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.refine import local_edges
from femprior.resolution.subject import Enclosure, Simplices, real_rows

BISECTIONS = 3  # between two enclosures
BEAM = 8  # the parts of one simplex that are followed, those with the largest excess first
MARGIN = 1e-6  # of a value: the least excess that counts


class Leads(NamedTuple):
    """The parts that could not be cleared, at all levels of division."""

    owners: Array  # (m,): the simplex of each
    centres: Array  # (p, m), in flat coordinates
    confirmed: Array  # (m,): whether the value at the centre is out of range itself
    unbounded: Array  # (m,): whether the enclosure is still infinite at the scale of rounding


def branch_and_bound(enclosures: Sequence[Enclosure], simplices: Simplices, samples: Array) -> Leads:
    """The leads to values far outside those at some barycentric coordinates `samples` (V, q)."""
    seen = _at(enclosures, simplices, np.einsum("avm,vq->aqm", simplices.corners, samples))
    least, most = np.fmin.reduce(seen, axis=1), np.fmax.reduce(seen, axis=1)
    margin = most - least + MARGIN * np.maximum(-least, most) + np.finfo(float).tiny

    def excess(low: Array, high: Array, owners: Array) -> Array:
        """How many margins each interval reaches beyond the samples of its owner."""
        with np.errstate(all="ignore"):
            beyond = np.maximum(high - most[:, owners], least[:, owners] - low) / margin[:, owners]
        return np.fmax.reduce(beyond, axis=0, initial=0)

    owners, parts = np.arange(len(simplices)), simplices
    found = [Leads(owners[:0], simplices.corners[:, 0, :0], np.zeros(0, bool), np.zeros(0, bool))]
    while len(owners):
        scores = excess(*_enclosed(enclosures, parts.hulls()), owners)
        kept = _best_of_each(owners, scores)
        if not len(kept):
            break
        owners, parts = owners[kept], parts[kept]
        centres = parts.corners.mean(axis=1, keepdims=True)
        values = _at(enclosures, parts, centres)[:, 0]
        last = parts.finest > 0.1
        unbounded = last & np.isinf(scores[kept])
        found.append(Leads(owners, centres[:, 0], excess(values, values, owners) > 1, unbounded))
        owners, parts = owners[~last], parts[~last]
        for _ in range(BISECTIONS):
            owners, parts = np.tile(owners, 2), _bisected(parts)
    return Leads(*(np.concatenate(column, axis=-1) for column in zip(*found, strict=True)))


def _enclosed(enclosures: Sequence[Enclosure], hulls: Array) -> tuple[Array, Array]:
    """The low and the high bounds (d, m) of all the formulas."""
    with np.errstate(all="ignore"):
        lows, highs = zip(*(enclose(hulls) for enclose in enclosures), strict=True)
    return np.vstack([real_rows(low) for low in lows]), np.vstack([real_rows(high) for high in highs])


def _at(enclosures: Sequence[Enclosure], simplices: Simplices, flat: Array) -> Array:
    """The formulas' values (d, q, m) at flat points (p, q, m); NaN where they are not finite."""
    low, high = _enclosed(enclosures, simplices.placed(flat).reshape(len(flat), 1, -1))
    with np.errstate(all="ignore"):
        values = (low / 2 + high / 2).reshape(len(low), *flat.shape[1:])
    return np.where(np.isfinite(values), values, np.nan)


def _best_of_each(owners: Array, scores: Array) -> Array:
    """The parts with an excess above 1, up to BEAM of each owner."""
    suspects = np.flatnonzero(scores > 1)
    suspects = suspects[np.lexsort((-scores[suspects], owners[suspects]))]
    ranks = np.arange(len(suspects)) - np.searchsorted(owners[suspects], owners[suspects])
    return suspects[ranks < BEAM]


def _bisected(simplices: Simplices) -> Simplices:
    """The first halves of all the simplices and then the second, each cut across its longest edge."""
    corners, each = simplices.corners, np.arange(len(simplices))
    ends = local_edges(corners.shape[1] - 1)
    lengths = (np.diff(corners[:, ends], axis=2)[:, :, 0] ** 2).sum(axis=0)
    first, second = ends[lengths.argmax(axis=0)].T
    middles = (corners[:, first, each] + corners[:, second, each]) / 2
    halves = np.tile(corners, 2)
    halves[:, first, each] = middles
    halves[:, second, len(each) + each] = middles
    return replace(simplices, corners=halves, roots=np.tile(simplices.roots, 2))
