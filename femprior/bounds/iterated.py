"""Integrals over θ whose integrand jumps where θ + h leaves the prior's support, on any domain.

They are iterated, one parameter inside the next. Along the innermost, the ends of the support and of its
shifted copies are found first, so that even the thin strip left by a tiny shift has a panel of its own.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.bounds.prior import Prior
from femprior.models.base import in_batches
from femprior.models.panels import Panels, integrate

# A line is scanned for the support's ends at this many points, and each end is then halved in on so often.
SCAN, HALVINGS = 48, 26
# Planes across an outer axis that get an edge: those that hold most vertices of the boundary.
MOST_WALLS = 8
# By dimension, the unfinished panels of one integral past which it is left as it is.
CROWD = {1: 256, 2: 24, 3: 4}


class Iterated:
    def __init__(self, prior: Prior) -> None:
        self.prior, self.domain = prior, prior.density.problem.domain
        self.p = self.domain.dimension
        self.theta, self.weights = prior.low_rule
        self.work = 0  # the number of points evaluated so far

    @cached_property
    def has_inner_ends(self) -> bool:
        return not self.domain.is_box or not self.prior(self.domain.sample(512)).all()

    @cached_property
    def marks(self) -> list[tuple[Array, Array]]:
        """For each axis, the places where the prior may jump, and those that only outline its mass."""
        if self.p == 1:
            return [(np.sort(self.prior.mesh.vertices[0]), np.empty(0))]
        marks, root = [], self.domain.mesh
        rim = root.vertices[:, root.topology.boundary_nodes()]
        for axis, (low, high) in enumerate(self.domain.bounds.T):
            places, counts = np.unique(rim[axis], return_counts=True)
            most = np.argsort(-counts, kind="stable")[: MOST_WALLS * (axis > 0 and root.warp is None)]
            walls = places[most[counts[most] >= self.p]] if not self.domain.is_box else []
            mass = np.quantile(self.theta[axis], [1e-9, 0.5, 1 - 1e-9], weights=self.weights, method="inverted_cdf")
            marks.append((np.unique([low, high, *walls]), mass if np.ptp(mass) < (high - low) / 2 else mass[:0]))
        return marks

    def ends(self, others: Array) -> Array:
        """Where the lines along the first axis, at the other coordinates (p − 1, M), meet the support's edge."""
        low, high = self.domain.bounds[:, 0]
        scan, count = np.linspace(low, high, SCAN), others.shape[1]
        held = self.prior(np.vstack([np.tile(scan, count), np.repeat(others, SCAN, axis=1)])).reshape(count, -1) > 0
        crossed = held[:, 1:] != held[:, :-1]
        line, index = np.nonzero(crossed)
        x, step = scan[index], scan[1] - scan[0]
        for _ in range(HALVINGS if len(line) else 0):
            step /= 2
            x = x + step * ((self.prior(np.vstack([x + step, others[:, line]])) > 0) == held[line, index])
        found = np.full((count, crossed.sum(axis=1).max()), np.nan)
        found[line, np.cumsum(crossed, axis=1)[line, index] - 1] = x
        self.work += SCAN * count // 8
        return found

    def edges(self, axis: int, others: Array, offsets: Array, most: int | None) -> Array:
        """The edges (M, E) along an axis, for integrals whose supports are moved back by offsets (M, T, p)."""
        jumps, outline = self.marks[axis]
        if most and len(jumps) > most:
            jumps = jumps[np.linspace(0, len(jumps) - 1, most).astype(int)]
        count = len(offsets)
        edges = [(jumps - offsets[:, :, axis, None]).reshape(count, -1), np.tile(outline, (count, 1))]
        if axis == 0 and self.p > 1 and self.has_inner_ends:
            moved = (others[:, :, None] + np.moveaxis(offsets[:, :, 1:], 2, 0)).reshape(self.p - 1, -1)
            lines, which = np.unique(moved, axis=1, return_inverse=True)
            edges.append((self.ends(lines)[which.ravel()] - offsets[:, :, 0].reshape(-1, 1)).reshape(count, -1))
        return np.hstack(edges)

    def __call__(
        self,
        f: Callable[[Array, Array], Array],
        offsets: Array,
        floor: Array,
        nodes: int,
        most: int | None = None,
    ) -> tuple[Array, Array]:
        """∫ f(θ (p, m), which (m,)) dθ and its error (components, C), for C sets of offsets (C, T, p).

        A panel is good enough when its error is below `floor` (components, C). `most` limits the edges that
        the prior gives, for a quick and less certain answer.
        """
        extent = np.ptp(self.domain.bounds, axis=0)

        def along(axis: int, others: Array, which: Array) -> Array:
            def integrand(owners: Array, x: Array) -> Array:
                owners = np.tile(owners, len(x))
                points = np.vstack([x.ravel(), others[:, owners], which[owners]])
                if axis:
                    values = in_batches(lambda at: along(axis - 1, at[:-1], at[-1].astype(int)), points, 256)
                else:
                    self.work += x.size
                    values = in_batches(lambda at: f(at[:-1], at[-1].astype(int)), points, len(floor) // 4 + 1)
                return values.reshape(-1, *x.shape)

            allowed = floor[:, which] / (4 * extent[axis + 1 :]).prod()
            allowed = np.vstack([allowed, allowed + np.inf]) if axis else allowed  # the inner errors ride along
            panels = Panels.between(self.edges(axis, others, offsets[which], most))
            found = integrate(integrand, panels, len(which), 0, floor=allowed, nodes=nodes, crowd=CROWD[self.p])
            inner = np.abs(found.value[len(floor) :]) if axis else 0
            return np.vstack([found.value[: len(floor)], found.error[: len(floor)] + inner])

        found = along(self.p - 1, np.empty((0, len(offsets))), np.arange(len(offsets)))
        return found[: len(floor)], found[len(floor) :]
