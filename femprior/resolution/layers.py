"""Thin layers: stretches of a segment on which a function changes faster than even samples would show."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import quasi_random
from femprior.resolution.partition import NO_POINTS, NODES, Partition, Points, Scales
from femprior.resolution.subject import Simplices, Subject

EVEN_STEPS = 24  # between the even samples
STEEPER = 2  # the factor by which a layer's slope passes any between them
THINNEST_UNCUT = (
    STEEPER * EVEN_STEPS
)  # so a layer is thinner than its segment over this
TAIL = 1e-5  # of the peak: a layer that has begun before its segment does, and rises less, is a tail
SLIVER = 1 / 200  # of a segment: a jump so near to its end bounds a layer
LONE_JUMP = 256  # rounding errors of θ: a layer that is thinner is a jump


def layer_edges(
    subject: Subject, segments: Simplices, resolved: Partition, steps: int = EVEN_STEPS
) -> Points:
    """Where each layer begins and ends, unless that is an end of its segment. `steps` part the even samples.

    A jump shows in any samples, so it counts only if another lies close by.
    """
    panels = resolved.panels
    in_split = np.bincount(panels.owners)[panels.owners] > 1
    if not in_split.any():
        return NO_POINTS
    panels, values = panels.take(in_split), resolved.values[..., in_split]
    split, numbers = np.unique(panels.owners, return_inverse=True)
    segments = segments[split]
    even = segments.read(
        subject, np.linspace(0, 1, steps + 1)[:, None].repeat(len(split), axis=1)
    )
    secants = np.diff(np.nan_to_num(even, posinf=0, neginf=0), axis=1) * steps
    trend = np.median(secants, axis=1)
    seen = np.abs(secants - trend[:, None]).max(axis=1)

    fractions = (panels.low + NODES[:, None] * (panels.high - panels.low)).T.ravel()
    owners, graded = numbers.repeat(len(NODES)), panels.graded.repeat(len(NODES))
    changes = np.diff(values.swapaxes(1, 2).reshape(len(values), -1))
    own = owners[1:]
    gaps = np.maximum(np.diff(fractions), 4 * segments.finest[own])
    # A wave can slip between even samples too, but its slope shows anywhere.
    anywhere = np.arange(len(split))[:, None] + quasi_random(1, EVEN_STEPS)
    met = np.searchsorted(owners + fractions, anywhere).clip(1, len(gaps)) - 1
    seen = np.maximum(
        seen,
        2 * np.median(np.abs(changes[:, met] / gaps[met] - trend[..., None]), axis=2),
    )
    least = resolved.scales.least_step[:, None]
    steep = (
        np.abs(changes - trend[:, own] * gaps) > STEEPER * seen[:, own] * gaps + least
    )
    # Far down its tails, a layer has ended.
    tallest = np.zeros((len(split), len(values)))
    np.maximum.at(tallest, numbers, np.ptp(values, axis=1).T)
    steep &= np.abs(changes) > TAIL**2 * tallest.T[:, own]
    steep = steep.any(axis=0) & (own == owners[:-1]) & ~graded[1:] & ~graded[:-1]

    first, last = (
        np.flatnonzero(np.diff(steep, prepend=False, append=False)).reshape(-1, 2).T
    )
    own, begin, end = owners[first], fractions[first], fractions[last]
    blur = LONE_JUMP * segments.finest[own]
    kept = (end - begin > blur) | _crowded(own, begin, end, 1 / steps)
    kept |= np.minimum(begin, 1 - end) < SLIVER  # the other side has been cut already
    climbed = (
        np.add.reduceat(np.abs(changes) * steep, first, axis=1)
        if len(first)
        else changes[:, :0]
    )
    faint = (climbed <= TAIL * _heights(resolved.scales)[:, None]).all(axis=0)
    kept &= ~(faint & ((begin < blur) | (end > 1 - blur)))
    sides, own, blur = (
        np.append(begin[kept], end[kept]),
        np.tile(own[kept], 2),
        np.tile(blur[kept], 2),
    )
    inner = np.abs(sides - 0.5) < 0.5 - blur
    return Points(split[own[inner]], sides[inner])


def _heights(scales: Scales) -> Array:
    """About the height (e,) of a function's tallest feature."""
    return scales.spread + scales.peak - scales.size


def _crowded(owners: Array, begin: Array, end: Array, gap: float) -> Array:
    """Whether another layer lies so close to each that no even sample need fall between them."""
    close = (owners[1:] == owners[:-1]) & (begin[1:] - end[:-1] < gap)
    return (
        np.append(close, False)[: len(owners)] | np.append(False, close)[: len(owners)]
    )
