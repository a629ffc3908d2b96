"""Leading a polyline around the holes and re-entrant corners of Θ."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.region import Region
from femprior.domains.sampling import quasi_random

TRIALS = 256  # of a new node, for each segment that leaves Θ
MARGIN = 1e-9  # in widths of Θ: nodes keep inside, since F may fail on the boundary


def arc_lengths(region: Region, nodes: Array) -> Array:
    """The length of a polyline (p, m) up to each node, in widths of Θ."""
    return np.append(0, _lengths(region, np.diff(nodes)).cumsum())


def with_detours(region: Region, nodes: Array) -> Array:
    """A polyline inside Θ, from one (p, m) whose nodes are inside.

    A segment that leaves Θ gets a new node: of some points near it, the one that gives
    the shortest way inside. Where none does, the polyline is cut, and its longest part
    is returned.
    """
    leaving = np.flatnonzero(~region.holds_segments(nodes[:, :-1], nodes[:, 1:]))
    if not leaving.size:
        return nodes
    p = len(nodes)
    start, stop = nodes[:, leaving, None], nodes[:, leaving + 1, None]
    uniform = quasi_random(1 + p, TRIALS)
    offsets = (2 * uniform[1:] - 1) * np.geomspace(1e-3, 1, TRIALS) * region.width
    offsets[region.meshed :] = 0
    chords = _lengths(region, stop - start)
    trials = start + uniform[0] * (stop - start) + chords * offsets[:, None]

    ways = np.zeros(trials.shape[1:])
    for end in (start, stop):
        ends = end.repeat(TRIALS, axis=2).reshape(p, -1)
        inside = region.holds_segments(ends, trials.reshape(p, -1)).reshape(ways.shape)
        ways += np.where(inside, _lengths(region, trials - end), np.inf)
    best = trials[:, np.arange(len(leaving)), ways.argmin(axis=1)]
    found = np.isfinite(ways.min(axis=1))
    nodes = np.insert(nodes, leaving[found] + 1, best[:, found], axis=1)
    parts = np.split(nodes, (leaving + found.cumsum())[~found] + 1, axis=1)
    return max(parts, key=lambda part: arc_lengths(region, part)[-1])


def _lengths(region: Region, vectors: Array) -> Array:
    return np.linalg.norm(vectors.T / region.width[:, 0], axis=-1).T
