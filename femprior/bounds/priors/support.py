"""Where the support of a prior ends: the breakpoints for quadrature along each axis."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.density import SAMPLE_POINTS
from femprior.bounds.priors.prior import Prior
from femprior.domains.mesh import adjugate

# A curved end of the support is bracketed among so many points of a line, and then
# bisected so often. The number of points is odd, so as to hit the middle of a ball.
LINE_POINTS = 49
BISECTIONS = 26
# The most planes across one axis that become breakpoints.
MOST_PLANES = 8
# The pairs of a line and a facet that are intersected at a time.
BATCH = 1 << 18


class AxisBreakpoints(NamedTuple):
    """The breakpoints along one axis that are the same for every line."""

    jumps: Array  # where the prior may jump on a whole plane
    extent: Array  # the ends of the axis, and of the prior's mass if that is narrower


class Support:
    """The part of Θ in which a prior is positive."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.domain = prior.domain
        self.mesh = prior.domain.mesh

    @cached_property
    def is_polytope(self) -> bool:
        """Whether it is all of Θ, and Θ has straight facets."""
        return self.mesh.warp is None and bool(
            self.prior(self.domain.sample(2 * SAMPLE_POINTS)).all()
        )

    @cached_property
    def has_varying_ends(self) -> bool:
        """Whether its ends along the first axis differ from line to line."""
        if self.domain.dimension == 1:
            return False
        return not (self.is_polytope and self.domain.is_box)

    @cached_property
    def breakpoints(self) -> list[AxisBreakpoints]:
        """Those of each axis. On an interval they are the prior's vertices."""
        if self.domain.dimension == 1:
            return [AxisBreakpoints(np.sort(self.prior.mesh.vertices[0]), np.empty(0))]
        return [
            AxisBreakpoints(self._jump_planes(axis), self._extent(axis))
            for axis in range(self.domain.dimension)
        ]

    def ends(self, others: Array) -> Array:
        """Where lines along the first axis enter and leave the support.

        The lines have the other coordinates (p − 1, lines). The answer has a row for
        each, padded with NaN.
        """
        count = others.shape[1]
        found = [] if self.is_polytope else [self._ends_by_bisection(others)]
        if self.mesh.warp is None:
            step = BATCH // self._facets[0].shape[1] + 1
            for first in range(0, count, step):
                lines, x = self._ends_on_facets(others[:, first : first + step])
                found.append((first + lines, x))
        lines, x = map(np.concatenate, zip(*found, strict=True))
        per_line = np.bincount(lines, minlength=count)
        filled = np.arange(per_line.max()) < per_line[:, None]
        table = np.full(filled.shape, np.nan)
        table[filled] = x[np.argsort(lines, kind="stable")]
        return table

    def _jump_planes(self, axis: int) -> Array:
        """The planes of the boundary across an axis on which the prior jumps to 0."""
        if axis == 0 and self.has_varying_ends:
            return np.empty(0)
        boundary = self.mesh.vertices[axis, self.mesh.topology.boundary_nodes()]
        places, counts = np.unique(boundary, return_counts=True)
        fullest = np.argsort(-counts, kind="stable")[:MOST_PLANES]
        planes = places[fullest[counts[fullest] >= self.domain.dimension]]
        return np.array([place for place in planes if self._jumps_at(axis, place)])

    def _jumps_at(self, axis: int, place: float) -> bool:
        step = 1e-9 * np.ptp(self.domain.bounds[:, axis])
        sides = np.tile(self.domain.sample(SAMPLE_POINTS), (2, 1, 1))
        sides[:, axis] = [[place - step], [place + step]]
        before, after = map(self.prior, sides)
        differs = np.abs(before - after) * self.domain.measure > 1e-10
        return bool(differs[before * after == 0].any())

    def _extent(self, axis: int) -> Array:
        theta, weights = self.prior.coarse_rule
        ends = self.domain.bounds[:, axis]
        low, median, high = np.quantile(
            theta[axis], [1e-9, 0.5, 1 - 1e-9], weights=weights, method="inverted_cdf"
        )
        if high - low < 0.8 * np.ptp(ends):
            return np.append(ends, [low, median, high])
        return np.append(ends, median) if axis and not self.domain.is_box else ends

    @cached_property
    def _facets(self) -> tuple[Array, Array]:
        """The first coordinates (p, F) of the boundary's facets, and maps (p, p, F).

        A map takes 1 and the other coordinates of a line, from Θ's centre, to the
        barycentric weights of the point where the line meets the facet's plane. Facets
        that are parallel to the lines are left out.
        """
        mesh = self.mesh
        facets = mesh.topology.facets[:, mesh.topology.boundary_facets()]
        corners = mesh.vertices[:, facets]
        homogeneous = corners - mesh.origin[:, None, None]
        homogeneous[0] = 1
        inverse, determinant = adjugate(homogeneous)
        kept = np.abs(determinant) > 1e-14 * mesh.scale[1:].prod()
        return corners[0][:, kept], inverse[..., kept] / determinant[kept]

    def _ends_on_facets(self, others: Array) -> tuple[Array, Array]:
        """The lines that meet a straight facet of the boundary, and where."""
        x, to_weights = self._facets
        centred = others - self.mesh.origin[1:, None]
        homogeneous = np.vstack([np.ones(others.shape[1]), centred])
        weights = to_weights.swapaxes(1, 2) @ homogeneous
        facet, line = np.nonzero((weights >= 0).all(axis=0))
        return line, (weights[:, facet, line] * x[:, facet]).sum(axis=0)

    def _ends_by_bisection(self, others: Array) -> tuple[Array, Array]:
        """The lines on which the prior starts or stops, and where."""
        low, high = self.domain.bounds[:, 0]
        count = others.shape[1]
        grid = low + (high - low) * np.linspace(-1e-3, 1 + 1e-3, LINE_POINTS)
        points = np.vstack([np.tile(grid, count), others.repeat(LINE_POINTS, axis=1)])
        positive = self.prior(points).reshape(count, -1) > 0
        line, index = np.nonzero(positive[:, 1:] != positive[:, :-1])
        x = grid[index]
        step = grid[1] - grid[0]
        for _ in range(BISECTIONS if len(line) else 0):
            step /= 2
            at_middle = self.prior(np.vstack([x + step, others[:, line]])) > 0
            x = x + step * (at_middle == positive[line, index])
        return line, x
