"""Where the support of a prior ends, as edges for quadrature along each axis."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.prior import Prior
from femprior.domains.mesh import adjugate

# Ends that no straight facet gives are sought at this many points of a line (an odd number, to hit the middle
# of a ball), and then halved in on so often.
SCAN, HALVINGS = 49, 26
# Planes across an axis that may get an edge: those that hold most vertices of the boundary.
MOST_WALLS = 8
PAIRS = 1 << 18  # of a line and a facet, at a time


class Marks(NamedTuple):
    jumps: Array  # where the prior may jump on a whole plane
    outline: Array  # the ends of the axis, and of the mass if that is narrower


class Support:
    def __init__(self, prior: Prior) -> None:
        self.prior, self.domain = prior, prior.density.problem.domain
        self.p, self.root = self.domain.dimension, self.domain.mesh

    @cached_property
    def needs_scan(self) -> bool:
        return (
            self.root.warp is not None or not self.prior(self.domain.sample(512)).all()
        )

    @cached_property
    def has_ends(self) -> bool:
        """Whether the ends along the first axis differ from line to line."""
        return self.p > 1 and (self.needs_scan or not self.domain.is_box)

    @cached_property
    def marks(self) -> list[Marks]:
        if self.p == 1:
            return [Marks(np.sort(self.prior.mesh.vertices[0]), np.empty(0))]
        return [Marks(self.walls(axis), self.outline(axis)) for axis in range(self.p)]

    def walls(self, axis: int) -> Array:
        if axis == 0 and self.has_ends:
            return np.empty(0)
        rim = self.root.vertices[axis, self.root.topology.boundary_nodes()]
        places, counts = np.unique(rim, return_counts=True)
        most = np.argsort(-counts, kind="stable")[:MOST_WALLS]
        return np.array(
            [
                place
                for place in places[most[counts[most] >= self.p]]
                if self.jumps(axis, place)
            ]
        )

    def jumps(self, axis: int, place: float) -> bool:
        """Whether the support ends with a jump on some of the plane across an axis."""
        step, sides = (
            1e-9 * np.ptp(self.domain.bounds[:, axis]),
            np.tile(self.domain.sample(256), (2, 1, 1)),
        )
        sides[:, axis] = [[place - step], [place + step]]
        before, after = self.prior(sides[0]), self.prior(sides[1])
        return bool(
            (np.abs(before - after) * self.domain.measure > 1e-10)[
                before * after == 0
            ].any()
        )

    def outline(self, axis: int) -> Array:
        (theta, weights), ends = self.prior.low_rule, self.domain.bounds[:, axis]
        mass = np.quantile(
            theta[axis], [1e-9, 0.5, 1 - 1e-9], weights=weights, method="inverted_cdf"
        )
        if np.ptp(mass) < 0.8 * np.ptp(ends):
            return np.append(ends, mass)
        return np.append(ends, mass[1]) if axis and not self.domain.is_box else ends

    def ends(self, others: Array) -> Array:
        """Where the lines along the first axis through (p − 1, M) cross the edge: (M, E), padded with NaN."""
        found = [self.scanned(others)] if self.needs_scan else []
        if self.root.warp is None:
            step = PAIRS // self.facets[0].shape[1] + 1
            found += [
                self.crossings(others[:, at : at + step], at)
                for at in range(0, others.shape[1], step)
            ]
        lines, x = map(np.concatenate, zip(*found, strict=True))
        order, counts = (
            np.argsort(lines, kind="stable"),
            np.bincount(lines, minlength=others.shape[1]),
        )
        table = np.full((len(counts), counts.max()), np.nan)
        table[np.arange(counts.max()) < counts[:, None]] = x[order]
        return table

    @cached_property
    def facets(self) -> tuple[Array, Array]:
        """The first coordinates (p, F) of the boundary's facets, and the maps (p, p, F) to their weights.

        A map takes 1 and the other coordinates of a line, from Θ's centre, to the barycentric weights of the
        point where it meets the facet. Facets that lie along the lines are left out.
        """
        topology = self.root.topology
        corners = self.root.vertices[:, topology.facets[:, topology.boundary_facets()]]
        across = (corners - self.root.origin[:, None, None])[1:]
        inverse, determinant = adjugate(
            np.concatenate([np.ones_like(corners[:1]), across])
        )
        kept = np.abs(determinant) > 1e-14 * self.root.scale[1:].prod()
        return corners[0][:, kept], inverse[..., kept] / determinant[kept]

    def crossings(self, others: Array, first: int) -> tuple[Array, Array]:
        """The lines, counted from `first`, that meet a straight facet, and where."""
        x, to_weights = self.facets
        lines = np.vstack(
            [np.ones(others.shape[1]), others - self.root.origin[1:, None]]
        )
        weights = to_weights.swapaxes(1, 2) @ lines
        facet, line = np.nonzero((weights >= 0).all(axis=0))
        return line + first, (weights[:, facet, line] * x[:, facet]).sum(axis=0)

    def scanned(self, others: Array) -> tuple[Array, Array]:
        """The lines on which the prior starts or stops, and where."""
        (low, high), count = self.domain.bounds[:, 0], others.shape[1]
        scan = low + (high - low) * np.linspace(-1e-3, 1 + 1e-3, SCAN)
        held = (
            self.prior(
                np.vstack([np.tile(scan, count), others.repeat(SCAN, axis=1)])
            ).reshape(count, -1)
            > 0
        )
        line, index = np.nonzero(held[:, 1:] != held[:, :-1])
        x, step = scan[index], scan[1] - scan[0]
        for _ in range(HALVINGS if len(line) else 0):
            step /= 2
            x = x + step * (
                (self.prior(np.vstack([x + step, others[:, line]])) > 0)
                == held[line, index]
            )
        return line, x
