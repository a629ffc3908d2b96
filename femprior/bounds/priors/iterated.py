"""Integrals over θ whose integrand jumps where θ + h leaves the prior's support, on any domain.

They are iterated, one parameter inside the next. Along the innermost, the ends of the support and of its
shifted copies are found first, so that even the thin strip left by a tiny shift has a panel of its own.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.prior import Prior
from femprior.bounds.priors.support import Support
from femprior.models.base import in_batches
from femprior.models.panels import Panels, integrate

# By dimension: the unfinished panels of one integral past which it is left as it is, how often a panel may be
# divided, and about how many nodes an axis starts with. The work is the product over the axes.
CROWD, DEEPEST, NODES = (
    {1: 256, 2: 24, 3: 4},
    {1: 48, 2: 16, 3: 1},
    {1: 10_000, 2: 120, 3: 56},
)


class Iterated:
    def __init__(self, prior: Prior, breaks: Array | tuple[()] = ()) -> None:
        """With one parameter, the integrand may also jump where θ + h meets one of the `breaks`."""
        self.support, self.breaks = Support(prior), breaks
        self.p, self.bounds = self.support.p, self.support.domain.bounds
        self.work = 0  # the number of points evaluated so far

    def nodes(self, offsets: Array) -> int:
        """The nodes per panel, for offsets (C, T, p): fewer where many shifts make many panels."""
        panels = [
            len(jumps) * len(np.unique(offsets[0, :, axis]))
            + len(outline)
            - 2 * bool(len(jumps))
            - 1
            for axis, (jumps, outline) in enumerate(self.support.marks)
        ]
        return int(np.clip(NODES[self.p] / max(*panels, 2), 6, 25 - 4 * self.p))

    def edges(self, axis: int, others: Array, offsets: Array, most: int) -> Array:
        """The edges (M, E) along an axis, for integrals whose supports are moved by −offsets (M, T, p)."""
        (jumps, outline), along = self.support.marks[axis], offsets[:, :, axis]
        if 0 < most < len(jumps):
            jumps = jumps[np.linspace(0, len(jumps) - 1, most).astype(int)]
        jumps = np.append(jumps, self.breaks)
        reach = self.bounds[:, axis] + np.abs(along).max(axis=1, keepdims=True) * [
            -1,
            1,
        ]
        edges = [
            reach,
            np.tile(outline, (len(along), 1)),
            *(jumps - along.T[..., None]),
        ]
        if axis == 0 and self.support.has_ends:
            moved = (others[:, :, None] + np.moveaxis(offsets[:, :, 1:], 2, 0)).reshape(
                self.p - 1, -1
            )
            lines, which = np.unique(moved, axis=1, return_inverse=True)
            ends = self.support.ends(lines)[which.ravel()] - along.reshape(-1, 1)
            edges.append(ends.reshape(len(along), ends.size // len(along)))
        return np.hstack(edges)

    def __call__(
        self,
        f: Callable[[Array, Array], Array],
        offsets: Array,
        floor: Array,
        nodes: int,
        most: int = 0,
    ) -> tuple[Array, Array]:
        """∫ f(θ (p, m), which (m,)) dθ and its error (components, C), for C sets of offsets (C, T, p).

        A panel is good enough when its error is below `floor` (components, C). `most` limits the edges that
        the prior gives, for a quick and less certain answer.
        """
        extent, count = np.ptp(self.bounds, axis=0), len(floor)

        def within(axis: int, points: Array) -> Array:
            """The integrals over the first `axis` + 1 parameters, and below them their errors.

            `points` holds the other coordinates, and last the number of the set of offsets.
            """
            others, which = points[:-1], points[-1].astype(int)
            if axis < 0:
                self.work += len(which)
                return f(others, which)

            def integrand(owners: Array, x: Array) -> Array:
                inner = np.vstack([x.ravel(), points[:, np.tile(owners, len(x))]])
                values = in_batches(
                    partial(within, axis - 1), inner, 256 if axis else count // 4
                )
                return values.reshape(-1, *x.shape)

            allowed = floor[:, which] / (4 * extent[axis + 1 :]).prod()
            if axis:  # the inner errors ride along, and divide no panel
                allowed = np.vstack([allowed, allowed + np.inf])
            panels = Panels.between(self.edges(axis, others, offsets[which], most))
            limits = {
                "nodes": nodes,
                "crowd": CROWD[self.p],
                "deepest": DEEPEST[self.p] + 2 * (axis == 0),
            }
            value, error, *_ = integrate(
                integrand, panels, len(which), 0, floor=allowed, **limits
            )
            return np.vstack(
                [value[:count], error[:count] + (np.abs(value[count:]) if axis else 0)]
            )

        found = within(self.p - 1, np.arange(len(offsets))[None])
        return found[:count], found[count:]
