"""What is known of a function once it is resolved along all the edges of a mesh."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.domains.sampling import quasi_random
from femprior.resolution.jumps import edge_jumps, facet_jumps
from femprior.resolution.layers import layer_edges
from femprior.resolution.panels import NOWHERE, Positions
from femprior.resolution.partition import Partition, partition
from femprior.resolution.spikes import has_needle, is_cleared, spikes
from femprior.resolution.subject import Simplices, Subject, segment_mesh
from femprior.resolution.tolerance import LARGE, Scales

# A mesh of triangles or tetrahedra is first refined to at least so many cells.
FEWEST_CELLS = 40
# The points that tell a function's range, and the check points on an interval. A
# function with several entries gets a quarter of the latter, and one whose cost passes
# CHEAP fewer of both.
SCALE_POINTS = 256
CHECKS = 2**13
CHEAP = 64
# The edges that are resolved together, divided by the cost of the function.
BATCH = 2**15
# Any quadrature rule sees as much of an edge as so many even steps do.
FEW_STEPS = 3
# Noise above this share of the range is coarser than single precision.
VISIBLE_NOISE = 1e-6
# An entry may be large between the samples, so none counts as smaller than this share
# of the largest.
LEAST_SIZE = 1e-4
# The steps of a rounded function can be listed if there are at most so many.
MOST_STEPS = 2000


class Resolution:
    """A function, resolved along the edges of a mesh.

    Any edge or wall that parts two regions of Θ crosses some of them. Within the cells,
    enclosures look for what does not. The mesh may also be a set of segments in a space
    of many dimensions.

    Parameters
    ----------
    inherited
        A resolution of the same function elsewhere, whose noise is known.
    """

    def __init__(
        self, subject: Subject, mesh: Mesh, inherited: "Resolution | None" = None
    ) -> None:
        self._has_faces = len(mesh.cells) > 2
        while self._has_faces and mesh.size < FEWEST_CELLS:
            mesh = refine(mesh)
        self.mesh = mesh
        self.cells = Simplices.cells_of(mesh).inset(
            4 * subject.margin * self._has_faces
        )
        self.edges = self.cells.edges()
        self._given = subject
        self._inherited = inherited
        self._costliness = max(subject.cost / CHEAP, 1)

    @cached_property
    def subject(self) -> Subject:
        """The function that is examined: the given one, or a sketch of its entries."""
        return self._given.sketched(self._sizes)

    @cached_property
    def partition(self) -> Partition:
        """The panels of the edges, on each of which a polynomial follows `subject`."""
        subject = self.subject
        scales = Scales.of(subject.summed(self._samples), subject)
        if self._inherited is not None:
            known = self._inherited.partition.scales
            scales = replace(
                scales, noise=known.noise, relative_noise=known.relative_noise
            )
        checks = NOWHERE
        if self.mesh.dimension == 1:
            share = max(1 / subject.cost, 1 / (4 * self._costliness))
            checks = self._spread(int(CHECKS * share))
        return partition(self._on_edges, self.edges, scales, checks)

    @cached_property
    def scales(self) -> Scales:
        """The range, the size and the noise of each entry of the given function."""
        found = self.partition.scales
        if self.subject.sketch is None:
            return found
        # An entry may hold all the noise of the sum that it is part of.
        sums = self.subject.sketch.indices
        return replace(
            Scales.of(self._samples, self._given),
            noise=found.noise[sums] * self._sizes,
            relative_noise=np.where(found.noise[sums], LARGE, 0),
        )

    @property
    def noise(self) -> Array:
        """The size (e,) of the steps in each entry that were taken for rounding."""
        return self.scales.noise

    @property
    def is_noisy(self) -> bool:
        """Whether that rounding is much coarser than that of single precision."""
        scales = self.scales
        expected = self.subject.noise * scales.size.max()
        return bool(scales.noise.max() > VISIBLE_NOISE * scales.spread.max() + expected)

    @cached_property
    def literal(self) -> "Resolution":
        """The resolution that takes no step for rounding, if the steps are few."""
        noise = self.scales.noise
        spread = self.scales.spread
        few_steps = ((noise * MOST_STEPS > spread) & (spread > 0)).any()
        if self.mesh.dimension == 1 and few_steps and self.is_noisy:
            return Resolution(replace(self._given, exact=True), self.mesh)
        return self

    def breakpoints(self, graded: bool) -> Array:
        """The points θ (p, m) between panels; with `graded`, also the graded ones."""
        return self._placed(self._joints(graded))

    @property
    def has_inner_singularity(self) -> bool:
        """Whether a kink, a jump or a pole lies within some edge."""
        return bool((np.abs(self.partition.singular.fractions - 0.5) < 0.5).any())

    @cached_property
    def singular_points(self) -> Array:
        """Points θ (p, m) at which the function has a kink, a jump or a pole."""
        return self._placed(self.partition.singular)

    @cached_property
    def jumps(self) -> Array:
        """Points θ (p, m) at which the function jumps by more than its noise."""
        owners, fractions = self._joints(graded=False)
        least = self.partition.scales.least_step[:, None]
        between_cells = facet_jumps(self.subject, self.mesh, least)
        in_cells = edge_jumps(self.subject, self.edges[owners], fractions, least)
        if not self._has_faces:
            return np.hstack([between_cells, in_cells])
        # An island lies between a corner of its cell and the point where it shows.
        owners, points = self._spikes
        inward = self.cells.corners[:, 0, owners], points
        ends = (self.mesh.place(each, self.cells.roots[owners]) for each in inward)
        return np.hstack([between_cells, in_cells, self.jumps_between(*ends)])

    def jumps_between(self, start: Array, stop: Array) -> Array:
        """The `jumps` on the segments between other points θ (p, m) and (p, m)."""
        if not start.size:
            return start
        return Resolution(self._given, segment_mesh(start, stop), self).jumps

    @cached_property
    def layer_points(self) -> Array:
        """Points θ (p, m) on the two sides of each thin layer."""
        return self._placed(layer_edges(self.subject, self.edges, self.partition))

    @property
    def has_hidden_features(self) -> bool:
        """Whether some feature is too narrow for the samples of a cell."""
        if self.mesh.dimension == 1:
            return len(self.partition.panels.owners) > len(self.edges)
        return len(self._cells_with_features) > 0

    @cached_property
    def is_overwhelming(self) -> bool:
        """Whether a formula's features are too many or too narrow to be followed."""
        scales = self.partition.scales
        unseen = (scales.peak > 2 * scales.size).any()
        many = self.subject.enclosures and unseen and not self.partition.complete
        return bool(many) or has_needle(self.subject, Simplices.cells_of(self.mesh))

    @property
    def has_walls(self) -> bool:
        """Whether thin layers stretch across cells, rather than gather at one point."""
        points = self._placed(self._narrow_layers).T / self.mesh.scale
        return len(points) > 0 and bool(
            np.ptp(points, axis=0).max() > self.mesh.widths.min() / 2
        )

    def may_meet(self, cells: Simplices) -> Array:
        """Whether each of some other cells lies near a narrow feature."""
        from scipy.spatial import KDTree  # it is slow to import

        if not self._has_faces:  # segments leave gaps between them
            return np.ones(len(cells), bool)
        own = self._cells_with_features.hulls().T / self.mesh.scale
        other = cells.hulls().T / self.mesh.scale
        distances = KDTree(own.mean(axis=1)).query(other.mean(axis=1), p=np.inf)[0]
        reach = np.ptp(own, axis=1).max() + np.ptp(other, axis=1).max(axis=1)
        return np.asarray(distances <= reach)

    def layers(self, edges: Simplices, slivers: bool) -> Positions:
        """The two sides of each thin layer on some segments."""
        size = max(BATCH // self.subject.cost, 1)
        found = []
        for start in range(0, len(edges), size):
            some = edges[start : start + size]
            resolved = partition(self._on_edges, some, self.partition.scales)
            points = layer_edges(self.subject, some, resolved, slivers=slivers)
            found.append(points._replace(owners=points.owners + start))
        return Positions.join(found)

    def spikes(self, cells: Simplices) -> tuple[Array, Array]:
        """Those of some cells that hold a spike or a well, and a flat point in each."""
        if self._is_cleared:
            cells = cells[:0]
        least = self.partition.scales.least_step[:, None]
        return spikes(self.subject, cells, least)

    @cached_property
    def _spikes(self) -> tuple[Array, Array]:
        return self.spikes(Simplices.cells_of(self.mesh))

    @cached_property
    def _samples(self) -> Array:
        """The given function's values (e, m) at points spread over the edges."""
        points = self._spread(int(SCALE_POINTS / np.sqrt(self._costliness)) + 1)
        return self._given(self._placed(points), self.edges.roots[points.owners])

    @cached_property
    def _sizes(self) -> Array:
        """The units (e,) of the entries in a sketch."""
        if self._inherited is not None:
            return self._inherited._sizes
        sizes = Scales.of(self._samples, self._given).size
        return sizes.clip(LEAST_SIZE * sizes.max() or 1)

    @cached_property
    def _is_cleared(self) -> bool:
        return is_cleared(self.subject, Simplices.cells_of(self.mesh))

    @cached_property
    def _on_edges(self) -> Subject:
        """Enclosures that show nothing new on the cells would not on their edges."""
        if self._has_faces and self._is_cleared:
            return replace(self.subject, enclosures=())
        return self.subject

    @cached_property
    def _narrow_layers(self) -> Positions:
        """The sides of the layers that would be thin in a larger cell."""
        return layer_edges(self.subject, self.edges, self.partition, FEW_STEPS)

    @cached_property
    def _cells_with_features(self) -> Simplices:
        layered = self._narrow_layers.owners % len(self.cells)
        return self.cells[np.union1d(layered, self._spikes[0])]

    def _joints(self, graded: bool) -> Positions:
        """The points between panels, singular ones among them."""
        panels = self.partition.panels
        plain = ~(panels.graded | np.roll(panels.graded, 1))
        chosen = (panels.low > 0) & (plain | graded)
        owners, fractions = self.partition.singular
        inner = (fractions > 0) & (fractions < 1)
        joints = Positions(panels.owners[chosen], panels.low[chosen])
        return Positions.join([joints, Positions(owners[inner], fractions[inner])])

    def _spread(self, count: int) -> Positions:
        """Points spread evenly over the edges, with no common period."""
        lengths = self.edges.widths
        ends = lengths.cumsum()
        jittered = np.arange(count) + 0.25 + quasi_random(1, count)[0] / 2
        along = jittered / count * ends[-1]
        owners = ends.searchsorted(along)
        return Positions(owners, 1 - (ends[owners] - along) / lengths[owners])

    def _placed(self, points: Positions) -> Array:
        if not len(points.owners):
            return np.empty((self.mesh.dimension, 0))
        return self.edges[points.owners].at(points.fractions[None])[:, 0]
