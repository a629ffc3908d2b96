"""How far curves stay inside Θ.

A polynomial piece lies in the convex hull of its Bézier points. So it is taken to be
inside if they are, and if no boundary facet crosses the polygon through them. A piece
that fails this test is subdivided, and its parts are tested again (Lane and
Riesenfeld, "A theoretical development for the computer generation and display of
piecewise polynomial surfaces").
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.domains.facets import OVERHANG, Facets
from femprior.domains.mesh import ROUNDING
from femprior.domains.meshed import Meshed
from femprior.domains.paths import Paths
from femprior.domains.polynomial import subdivision

PARTS = 8  # into which a piece is subdivided
LEVELS = int(-np.log(ROUNDING) / np.log(PARTS)) - 1  # they stop just short of rounding
# A curve that hugs a curved boundary counts as leaving Θ past so many undecided parts.
MAX_UNDECIDED = 1024

# Whether a further obstacle may lie between each two points (p, m) and (p, m) of Θ.
Barrier = Callable[[Array, Array], Array]


class Parts(NamedTuple):
    """Parts of the pieces of some curves. Positions on a curve are given as |s|."""

    piece: Array  # (m,): the one that each is a part of
    begin: Array  # (m,)
    length: Array  # (m,)
    offsets: Array  # (p, k, m): the Bézier points, less the first point of the piece

    def subdivided(self) -> "Parts":
        p, k, _ = self.offsets.shape
        offsets = subdivision(k - 1, PARTS) @ self.offsets[:, None]
        begin = self.begin[:, None] + np.outer(self.length, range(PARTS)) / PARTS
        return Parts(
            self.piece.repeat(PARTS),
            begin.ravel(),
            self.length.repeat(PARTS) / PARTS,
            offsets.transpose(0, 2, 3, 1).reshape(p, k, -1),
        )


class Region:
    """A domain, with the geometric queries that curves in it need.

    Attributes
    ----------
    low, high, width : (p, 1) array
        The bounding box.
    meshed : int
        The number of leading parameters that do not belong to a box.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.base = domain.factors[0]
        self.low, self.high = domain.bounds[:, :, None]
        self.width = self.high - self.low
        self.meshed = 0 if self.base is None else self.base.dimension

    @cached_property
    def facets(self) -> Facets | None:
        """The boundary facets; None for boxes and balls, which are convex."""
        return Facets(self.base.mesh) if isinstance(self.base, Meshed) else None

    def contains(self, theta: Array) -> Array:
        """Whether each point (p, ...) lies in Θ. An angle may be on any turn."""
        inside = self.domain.contains(self.domain.wrap(theta.reshape(len(theta), -1)))
        return inside.reshape(theta.shape[1:])

    def clipped(self, theta: Array) -> Array:
        """Points (p, m), moved into the bounding box. Angles are wrapped.

        A parameter that does not belong to a box is moved by rounding errors only.
        """
        inner = self.domain.wrap(theta).clip(self.low, self.high)
        d = self.meshed
        slight = np.abs(inner[:d] - theta[:d]) < 1e-13 * self.width[:d]
        inner[:d] = np.where(slight, inner[:d], theta[:d])
        return inner

    def is_closed(self, path: Paths) -> bool:
        """Whether a curve ends where it began, if need be after turns of circles."""
        ends = path.at(path.ends[:, 0])[0]
        gap = self.domain.difference(ends[:, :1], ends[:, 1:])
        sizes = np.abs(ends).max(axis=1, keepdims=True) + self.width
        return bool((np.abs(gap) <= ROUNDING * sizes).all())

    def holds_segments(self, start: Array, stop: Array) -> Array:
        """Whether the straight segments between points (p, m) and (p, m) lie in Θ."""
        held = self.contains(start) & self.contains(stop)
        if self.facets is None:
            return held
        m = len(held)
        tangents = (stop - start)[:, None]
        lines = Paths(m, np.arange(m), np.zeros(m), np.ones(m), start, tangents)
        return held & (self.shares(lines, 1e-9) >= 1 - 1e-8)

    def shares(
        self, paths: Paths, precision: float, barrier: Barrier | None = None
    ) -> Array:
        """The fraction (pieces,) of each piece that is reached from s = 0 within Θ.

        A curve ends at most `precision` times |s| before the point where it leaves.
        """
        # Each curve has two branches, s < 0 and s > 0. Positions on them are in |s|.
        branch_of_piece = 2 * paths.owner + (paths.step > 0)
        reach = np.full(2 * paths.count, np.inf)
        # Subdividing cannot decide a part that is smaller than its sides' overhang.
        smallest = self.width * (self.facets.slack * OVERHANG / 2 if self.facets else 0)

        parts = Parts(
            np.arange(len(paths.owner)),
            np.abs(paths.start),
            np.abs(paths.step),
            paths.bezier_offsets(),
        )
        for level in range(LEVELS):
            if not len(parts.piece):
                break
            piece, begin, length, offsets = parts = parts.subdivided()
            branch = branch_of_piece[piece]
            bezier = paths.first[:, None, piece] + offsets

            # The last Bézier point lies on the curve, which has left if it is outside.
            inside = self.contains(bezier[:, 1:])
            np.minimum.at(reach, branch[~inside[-1]], (begin + length)[~inside[-1]])
            relevant = begin + length / 2 < reach[branch]
            undecided = relevant & ~inside.all(axis=0)
            rest = relevant & ~undecided
            if rest.any():
                undecided[rest] = self._blocked(bezier[..., rest], barrier)

            # A branch ends before an undecided part that is not subdivided further.
            counts = np.bincount(branch[undecided], minlength=len(reach))
            final = counts[branch] > MAX_UNDECIDED
            final |= (np.ptp(offsets, axis=1) <= smallest).all(axis=0)
            final |= (length < precision * begin) | (level == LEVELS - 1)
            np.minimum.at(reach, branch[final & undecided], begin[final & undecided])

            keep = undecided & (begin < reach[branch])
            parts = Parts(*(array[..., keep] for array in parts))
        reached = reach[branch_of_piece] - np.abs(paths.start)
        return (reached / np.abs(paths.step)).clip(0, 1)

    def _blocked(self, bezier: Array, barrier: Barrier | None) -> Array:
        """Whether a facet or the barrier may cross each of these parts (p, k, m)."""
        blocked = np.zeros(bezier.shape[2], bool)
        if self.facets is not None:
            blocked |= self.facets.crossed(bezier[: self.meshed])
        if barrier is not None:
            blocked |= barrier(self.clipped(bezier[:, 0]), self.clipped(bezier[:, -1]))
        return blocked
