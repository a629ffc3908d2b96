"""Thin layers: where a function changes faster than even samples would show."""

from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.sampling import quasi_random
from femprior.resolution.panels import NODES, NOWHERE, Positions
from femprior.resolution.partition import Partition
from femprior.resolution.subject import Simplices, Subject

# A layer is STEEPER times as steep as any of the even steps along its segment.
EVEN_STEPS = 24
STEEPER = 2
# So what is thicker than its segment over this is no layer.
THINNEST_UNCUT = STEEPER * EVEN_STEPS
# What reaches into a segment and rises by less than this share of the tallest feature
# is only the tail of a layer.
TAIL = 1e-5
# A layer that spans fewer rounding errors of θ is a jump.
JUMP_WIDTH = 256
# A jump within this share of a segment's end may be the second side of a layer.
SLIVER = 1 / 200


class _Steps(NamedTuple):
    """The nodes of all panels in a row, and the steps from each to the next."""

    owners: Array  # (nodes,)
    fractions: Array  # (nodes,)
    lengths: Array  # (nodes − 1,)
    changes: Array  # (e, nodes − 1)
    usable: Array  # (nodes − 1,): within one segment, and not beside a singular point


def layer_edges(
    subject: Subject,
    segments: Simplices,
    resolved: Partition,
    count: int = EVEN_STEPS,
    slivers: bool = False,
) -> Positions:
    """Where each layer begins and ends, unless that is an end of its segment.

    The segments are sampled in `count` even steps. A jump shows in any samples, so it
    counts only if another lies close by or, with `slivers`, if an end does.
    """
    owners = resolved.panels.owners
    in_split = np.bincount(owners)[owners] > 1
    if not in_split.any():
        return NOWHERE
    panels = resolved.panels.take(in_split)
    values = resolved.values[..., in_split]
    split, numbers = np.unique(panels.owners, return_inverse=True)
    segments = segments[split]

    owners = numbers.repeat(len(NODES))
    fractions = (panels.low + NODES[:, None] * (panels.high - panels.low)).T.ravel()
    plain = ~panels.graded.repeat(len(NODES))
    steps = _Steps(
        owners,
        fractions,
        lengths=np.maximum(np.diff(fractions), 4 * segments.finest[owners[1:]]),
        changes=np.diff(values.swapaxes(1, 2).reshape(len(values), -1)),
        usable=(owners[1:] == owners[:-1]) & plain[1:] & plain[:-1],
    )
    tallest = np.zeros((len(split), len(values)))
    np.maximum.at(tallest, numbers, np.ptp(values, axis=1).T)
    # Far down its tails, a layer has ended.
    noticeable = np.abs(steps.changes) > TAIL**2 * tallest.T[:, owners[1:]]
    surplus = _surplus(subject, segments, steps, count)
    steep = noticeable & (surplus > resolved.scales.least_step[:, None])
    steep = steep.any(axis=0) & steps.usable
    if not steep.any():
        return NOWHERE
    found = _sides(
        steps,
        steep,
        segments.finest,
        resolved.scales.height,
        1 / count,
        SLIVER * slivers,
    )
    return found._replace(owners=split[found.owners])


def _surplus(subject: Subject, segments: Simplices, steps: _Steps, count: int) -> Array:
    """By how much each step (e, m) passes what even samples of its segment allow."""
    even = np.linspace(0, 1, count + 1)[:, None].repeat(len(segments), axis=1)
    values = np.nan_to_num(segments.read(subject, even), posinf=0, neginf=0)
    secants = np.diff(values, axis=1) * count
    trend = np.median(secants, axis=1)
    seen = np.abs(secants - trend[:, None]).max(axis=1)

    # A wave can slip between even samples too, but its slope shows anywhere.
    anywhere = np.arange(len(segments))[:, None] + quasi_random(1, EVEN_STEPS)
    met = np.searchsorted(steps.owners + steps.fractions, anywhere)
    met = met.clip(1, len(steps.lengths)) - 1
    slopes = steps.changes[:, met] / steps.lengths[met]
    seen = np.maximum(seen, 2 * np.median(np.abs(slopes - trend[..., None]), axis=2))

    own = steps.owners[1:]
    departure = np.abs(steps.changes - trend[:, own] * steps.lengths)
    return departure - STEEPER * seen[:, own] * steps.lengths


def _sides(
    steps: _Steps,
    steep: Array,
    finest: Array,
    height: Array,
    spacing: float,
    sliver: float,
) -> Positions:
    """The ends of those runs of steep steps that are layers."""
    bounds = np.flatnonzero(np.diff(steep, prepend=False, append=False))
    first, last = bounds.reshape(-1, 2).T
    owners = steps.owners[first]
    begin = steps.fractions[first]
    end = steps.fractions[last]
    blur = JUMP_WIDTH * finest[owners]
    clearance = np.minimum(begin, 1 - end)

    close = (owners[1:] == owners[:-1]) & (begin[1:] - end[:-1] < spacing)
    crowded = np.append(close, False) | np.append(False, close) | (clearance < sliver)
    rise = np.add.reduceat(np.abs(steps.changes) * steep, first, axis=1)
    is_tail = (clearance < blur) & (rise <= TAIL * height[:, None]).all(axis=0)
    is_layer = ((end - begin > blur) | crowded) & ~is_tail

    sides = np.array([begin, end])
    kept = is_layer & (np.minimum(sides, 1 - sides) > blur)
    return Positions(np.array([owners, owners])[kept], sides[kept])
