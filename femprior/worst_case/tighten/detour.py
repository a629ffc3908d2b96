"""Leading a polyline around the holes and re-entrant corners of Θ."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.region import Region
from femprior.domains.sampling import quasi_random

TRIALS = 128  # of a new node, for each segment that leaves Θ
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
    offsets[region.meshed :] = offsets[:, 0] = 0
    offsets = _lengths(region, stop - start) * offsets[:, None]

    # The first trials lie along the segment, and later ones around the best so far.
    best = start + uniform[0] * (stop - start)
    for scale in (1, 0.3, 0.1):
        trials = best + scale * offsets
        ways = np.zeros(trials.shape[1:])
        for end in (start, stop):
            ends = end.repeat(TRIALS, axis=2).reshape(p, -1)
            inside = region.holds_segments(ends, trials.reshape(p, -1))
            lengths = _lengths(region, trials - end)
            ways += np.where(inside.reshape(ways.shape), lengths, np.inf)
        best = np.take_along_axis(trials, ways.argmin(axis=1)[None, :, None], axis=2)
    found = np.isfinite(ways.min(axis=1))
    nodes = np.insert(nodes, leaving[found] + 1, best[:, found, 0], axis=1)
    parts = np.split(nodes, (leaving + found.cumsum())[~found] + 1, axis=1)
    return max(parts, key=lambda part: arc_lengths(region, part)[-1])


def _lengths(region: Region, vectors: Array) -> Array:
    return np.linalg.norm(vectors.T / region.width[:, 0], axis=-1).T
