"""Leading a polyline around the holes and re-entrant corners of Θ."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.paths import Paths
from femprior.domains.region import Region
from femprior.worst_case.curve.boundary import Boundary

MAX_ROUNDS = 12
# A new node lies so many times as far inside Θ as the segment was outside. With a
# factor of 1, the new segments would graze a circular hole.
CLEARANCE = 1.5
PRECISION = 1e-9  # of a segment, to which its exit from Θ is found


def arc_lengths(region: Region, nodes: Array) -> Array:
    """The length of a polyline (p, m) up to each node, in widths of Θ."""
    return np.append(0, np.linalg.norm(np.diff(nodes) / region.width, axis=0).cumsum())


def with_detours(boundary: Boundary, nodes: Array) -> Array:
    """A polyline inside Θ, from one (p, m) whose nodes are inside.

    Each segment that leaves Θ gets a new node. If some rounds of that do not suffice,
    the longest part that stays inside is returned.
    """
    region = boundary.region
    d = region.meshed
    if region.facets is None or nodes.shape[1] < 2:
        return nodes
    for attempt in range(MAX_ROUNDS + 1):
        leaving = np.flatnonzero(~region.holds_segments(nodes[:, :-1], nodes[:, 1:]))
        if not leaving.size or attempt == MAX_ROUNDS:
            break
        shares = _share_outside(region, nodes[:, leaving], nodes[:, leaving + 1])
        found = np.isfinite(shares)
        if not found.any():  # as at a slit
            break
        segments = leaving[found]
        chords = np.diff(nodes)[:, segments]
        added = nodes[:, segments] + shares[found] * chords
        at_corners = d == 2 and attempt < 2
        added[:d] = _inside(boundary, added[:d], chords[:d], shares[found], at_corners)
        nodes = np.insert(nodes, segments + 1, boundary.project(added), axis=1)
    parts = np.split(nodes, leaving + 1, axis=1)
    return max(parts, key=lambda part: arc_lengths(region, part)[-1])


def _share_outside(region: Region, start: Array, stop: Array) -> Array:
    """A share (m,) of each segment at which it is outside Θ; NaN if none is found."""
    m = start.shape[1]
    both_ways = np.hstack([stop - start, start - stop])[:, None]
    ends = np.hstack([start, stop])
    rays = Paths(
        2 * m, np.arange(2 * m), np.zeros(2 * m), np.ones(2 * m), ends, both_ways
    )
    forward, backward = region.shares(rays, PRECISION).reshape(2, m)
    # Try the middle between the first exit and the last entry, then nearer the exit.
    shares = forward + np.outer(0.5 ** np.arange(1, 25), 1 - backward - forward)
    outside = ~region.contains(start[:, None] + shares * (stop - start)[:, None])
    first = shares[outside.argmax(axis=0), np.arange(m)]
    return np.where(outside.any(axis=0), first, np.nan)


def _inside(
    boundary: Boundary, points: Array, chords: Array, shares: Array, at_corners: bool
) -> Array:
    """New nodes for points (d, m) outside Θ, which lie at these shares of their chords.

    A point is reflected in the boundary. With `at_corners`, it goes instead to the
    vertex that its chord cuts off, if that lies beside the chord.
    """
    nearest = boundary.nearest(points)
    feet = nearest.points[..., 0]
    reflected = feet + CLEARANCE * (feet - points)
    if not at_corners:
        return reflected
    margin = 1e-5
    to_corner = nearest.vertices[..., 0] - points
    squared = (chords**2).sum(axis=0)
    along = shares + (to_corner * chords).sum(axis=0) / squared
    beside = (margin < along) & (along < 1 - margin)
    beside &= (to_corner**2).sum(axis=0) < squared
    return np.where(beside, points + (1 + margin) * to_corner, reflected)
