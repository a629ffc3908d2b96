"""What is known of a function once it has been resolved along all the edges of a mesh
of Θ.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from math import factorial

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import quasi_random, simplex_points
from femprior.domains.mesh import Mesh, adjugate, barycentric
from femprior.domains.refine import refine
from femprior.resolution.checks import CheckPoints
from femprior.resolution.enclosures import branch_and_bound
from femprior.resolution.layers import EVEN_STEPS, layer_edges
from femprior.resolution.panels import NOWHERE, Positions
from femprior.resolution.partition import Partition, partition
from femprior.resolution.subject import Simplices, Subject
from femprior.resolution.tolerance import Scales

# A mesh of triangles or tetrahedra is first refined to at least so many cells.
FEWEST_CELLS = 40
# The points that tell a function's range.
SCALE_POINTS = 256
# The check points on an interval. A function with several entries gets a quarter of
# them, and one whose cost passes CHEAP fewer still.
CHECKS = 2**13
CHEAP = 64
# The check points within triangles or tetrahedra, and the edges that are resolved
# together; both are divided by the cost of the function.
INNER_CHECKS = 2**15
BATCH = 2**15
# Any quadrature rule sees as much of an edge as so many even steps do.
FEW_STEPS = 3
# The steps of the lattice in a cell, with whose samples an enclosure is compared.
LATTICE_STEPS = 6
# Noise above this share of the range is coarser than single precision.
VISIBLE_NOISE = 1e-6
# The steps of a rounded function can be listed if there are at most so many.
MOST_STEPS = 2000
# A function is read on both sides of a point at these distances, in flat units. An edge
# that is narrower than the first counts as a jump.
WINDOWS = 2e-9 * 16.0 ** np.arange(3)
# From one window to the next, by a jump; even the cusp |x|^0.1 keeps only 0.76.
KEPT_HEIGHT = 0.8


class Resolution:
    """A function, resolved along the edges of a mesh.

    Any edge or wall that parts two regions of Θ crosses some of them. Within the cells,
    enclosures look for what does not. The mesh may also be a set of segments in a space
    of many dimensions.
    """

    def __init__(
        self, subject: Subject, mesh: Mesh, inherited: Scales | None = None
    ) -> None:
        while len(mesh.cells) > 2 and mesh.size < FEWEST_CELLS:
            mesh = refine(mesh)
        self.subject, self.mesh = subject, mesh
        margin = 4 * subject.margin if len(mesh.cells) > 2 else 0
        self.cells = Simplices.cells_of(mesh).inset(margin)
        self.edges = self.cells.edges()
        self._inherited = inherited

    @cached_property
    def partition(self) -> Partition:
        points = self._spread(SCALE_POINTS // (1 + self.subject.cost // CHEAP))
        values = CheckPoints.at(self.subject, self.edges, points).values
        scales = Scales.of(values, self.subject)
        if self._inherited is not None:
            noise = self._inherited.noise
            relative = self._inherited.relative_noise
            scales = replace(scales, noise=noise, relative_noise=relative)
        count = max(
            CHECKS // self.subject.cost,
            CHECKS // 4 * CHEAP // max(self.subject.cost, CHEAP),
        )
        checks = self._spread(count) if self.mesh.dimension == 1 else NOWHERE
        if self.cells.corners.shape[1] > 2 and self._is_cleared:
            return partition(
                replace(self.subject, enclosures=()), self.edges, scales, checks
            )
        return partition(self.subject, self.edges, scales, checks)

    @cached_property
    def _is_cleared(self) -> bool:
        """Whether the enclosures on the cells show nothing new, and so none on the
        edges would.
        """
        if not self.subject.enclosures:
            return False
        enclosures = self.subject.enclosures + self.subject.slope_enclosures
        leads = branch_and_bound(
            enclosures, self.cells, _lattice(self.cells.corners.shape[1], 2)
        )
        return not (leads.confirmed | leads.unbounded).any()

    @property
    def noise(self) -> Array:
        """The size (e,) of the steps in each entry that were taken for rounding."""
        return self.partition.scales.noise

    @property
    def is_noisy(self) -> bool:
        """Whether that rounding is much coarser than that of single precision."""
        scales = self.partition.scales
        return bool(
            scales.noise.max()
            > VISIBLE_NOISE * scales.spread.max()
            + self.subject.noise * scales.size.max()
        )

    @cached_property
    def literal(self) -> "Resolution":
        """The resolution that takes no step for rounding, if the steps are few enough
        to be listed.
        """
        scales = self.partition.scales
        if (
            self.mesh.dimension > 1
            or not (scales.noise * MOST_STEPS > scales.spread)[scales.spread > 0].any()
        ):
            return self
        return (
            Resolution(replace(self.subject, exact=True), self.mesh)
            if self.is_noisy
            else self
        )

    def breakpoints(self, graded: bool) -> Array:
        """The points θ (p, m) between the panels; with `graded`, also those around
        singular points.
        """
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
        """Points θ (p, m) at which the function jumps by more than its noise, in a cell
        or between two.
        """
        owners, joints = self._joints(graded=False)
        # A step at the end of an edge lies on a facet, or on the boundary.
        room = np.minimum(joints, 1 - joints) * self.edges[owners].widths
        owners, joints = owners[room > WINDOWS[0]], joints[room > WINDOWS[0]]
        edges, scales = self.edges[owners], self.partition.scales
        lengths = edges.widths

        def across_joints(distance: float) -> Array:
            fractions = joints + np.array([[-distance], [distance]]) / lengths
            return np.diff(edges.read(self.subject, fractions.clip(0, 1)), axis=1)[:, 0]

        least = scales.least_step[:, None]
        found = [facet_jumps(self.subject, self.mesh, least)]
        if len(joints):
            jumping = _jumping(across_joints, self.mesh, least)
            found.append(self._placed(Positions(owners[jumping], joints[jumping])))
        return np.hstack(found)

    @cached_property
    def has_hidden_features(self) -> bool:
        """Whether some feature is too narrow for the samples of a cell."""
        if self.mesh.dimension == 1:
            return len(self.partition.panels.owners) > len(self.edges)
        return bool(
            self._narrow_points.size
            or (not self._is_cleared and self.hiding(self.cells).any())
        )

    @property
    def is_overwhelming(self) -> bool:
        """Whether the work ran out on a formula's features that no samples show."""
        scales = self.partition.scales
        unseen = (scales.peak > 2 * scales.size).any()
        return bool(self.subject.enclosures and unseen and not self.partition.complete)

    @property
    def has_walls(self) -> bool:
        """Whether thin layers stretch across cells, rather than gather around one
        point.
        """
        extent = (
            np.ptp(self._narrow_points, axis=1) / self.mesh.scale
            if self._narrow_points.size
            else 0
        )
        return bool(np.max(extent) > self.mesh.widths.min() / 2)

    @cached_property
    def layer_points(self) -> Array:
        """Points θ (p, m) on the two sides of each thin layer."""
        return self._placed(layer_edges(self.subject, self.edges, self.partition))

    @cached_property
    def _narrow_points(self) -> Array:
        """The same for layers that would be thin in a larger cell."""
        return self._placed(
            layer_edges(self.subject, self.edges, self.partition, FEW_STEPS)
        )

    def layers(self, edges: Simplices, slivers: bool) -> Positions:
        """The two sides of each narrow feature on some segments."""
        size, found = max(BATCH // self.subject.cost, 1), []
        for start in range(0, len(edges), size):
            some = edges[start : start + size]
            resolved = partition(self.subject, some, self.partition.scales)
            points = layer_edges(self.subject, some, resolved, slivers=slivers)
            found.append(points._replace(owners=points.owners + start))
        return Positions.join(found)

    def hiding(self, cells: Simplices) -> Array:
        """Whether each cell holds a spike or a well that a lattice misses. A pole shows
        from afar.
        """
        corners = cells.corners.shape[1]
        lattice, hiding = _lattice(corners, LATTICE_STEPS), np.zeros(len(cells), bool)
        fine = _lattice(corners, EVEN_STEPS)
        on_edges = np.hstack([lattice, fine[:, np.count_nonzero(fine, axis=0) <= 2]])
        for enclosures in filter(
            None, [self.subject.enclosures, self.subject.slope_enclosures]
        ):
            suspects = np.arange(len(cells))
            # What shows along the edges is not hidden.
            for samples in (lattice, on_edges):
                if len(suspects):
                    leads = branch_and_bound(enclosures, cells[suspects], samples)
                    suspects = suspects[
                        np.setdiff1d(
                            leads.owners[leads.confirmed], leads.owners[leads.unbounded]
                        )
                    ]
            hiding[suspects] = True
        if not self.subject.enclosures and corners > 2:
            hiding |= self._surprising(cells, lattice)
        return hiding

    def _surprising(self, cells: Simplices, lattice: Array) -> Array:
        """The same for a function that has no enclosure, by check points as dense in
        every cell.
        """
        p, surprising = cells.mesh.dimension, np.zeros(len(cells), bool)
        volumes = np.abs(
            adjugate(cells.corners[:, 1:] - cells.corners[:, :1])[1]
        ) / factorial(p)
        wanted = (
            INNER_CHECKS / self.subject.cost * volumes / self.mesh.flat_volumes().sum()
        )
        levels = np.log2(np.maximum(wanted, 1)).round().astype(int)
        for level in np.unique(levels[wanted > lattice.shape[1]]):
            weights = np.hstack([lattice, barycentric(simplex_points(p, 2**level))])
            values = cells[levels == level].read_inside(self.subject, weights)
            seen, checked = np.split(values, [lattice.shape[1]], axis=1)
            least, most = seen.min(axis=1), seen.max(axis=1)
            with np.errstate(invalid="ignore"):
                beyond = np.maximum(
                    checked.max(axis=1) - most, least - checked.min(axis=1)
                )
                surprising[levels == level] = (
                    beyond > most - least + self.partition.scales.least_step[:, None]
                ).any(axis=0)
        return surprising

    def _joints(self, graded: bool) -> Positions:
        panels, singular = self.partition.panels, self.partition.singular
        plain = ~(panels.graded | np.roll(panels.graded, 1))
        chosen = (panels.low > 0) & (plain | graded)
        inner = (singular.fractions > 0) & (singular.fractions < 1)
        joints = Positions(panels.owners[chosen], panels.low[chosen])
        return Positions.join(
            [joints, Positions(singular.owners[inner], singular.fractions[inner])]
        )

    def _spread(self, count: int) -> Positions:
        """Points spread over the edges in proportion to their lengths, with no common
        period.
        """
        lengths = self.edges.widths
        ends = lengths.cumsum()
        along = (
            (np.arange(count) + 0.25 + quasi_random(1, count)[0] / 2) / count * ends[-1]
        )
        owners = ends.searchsorted(along)
        return Positions(owners, 1 - (ends[owners] - along) / lengths[owners])

    def _placed(self, points: Positions) -> Array:
        if not len(points.owners):
            return np.empty((self.mesh.dimension, 0))
        return self.edges[points.owners].at(points.fractions[None])[:, 0]


@cache
def _lattice(corners: int, steps: int) -> Array:
    """The barycentric coordinates (corners, q) of evenly spaced points in a simplex."""
    counts = np.indices((steps + 1,) * (corners - 1)).reshape(corners - 1, -1)
    return barycentric(counts[:, counts.sum(axis=0) <= steps] / steps).round(12)


def facet_jumps(subject: Subject, mesh: Mesh, least: Array | float) -> Array:
    """Points θ (p, m) at which a function steps by more than `least` (e, 1) from one
    cell to the next.
    """
    p = mesh.dimension
    if len(mesh.cells) <= p or not (shared := mesh.topology.f2t[1] >= 0).any():
        return np.empty((p, 0))
    # Any point of a facet will do that is unlikely to be special.
    shares = np.sqrt(np.arange(2, p + 2))
    middles = np.einsum(
        "avm,v->am",
        mesh.points[:, mesh.topology.facets[:, shared]],
        shares / shares.sum(),
    )
    sides = [Simplices.cells_of(mesh, cells) for cells in mesh.topology.f2t[:, shared]]

    def beside(cells: Simplices, distance: float) -> Array:
        inward = cells.corners.mean(axis=1) - middles
        flat = middles + inward * np.minimum(distance / np.abs(inward).max(axis=0), 1)
        return subject(mesh.place(flat, cells.roots), cells.roots)

    jumping = _jumping(
        lambda distance: beside(sides[1], distance) - beside(sides[0], distance),
        mesh,
        least,
    )
    return mesh.place(middles, sides[0].roots)[:, jumping]


def _jumping(
    change: Callable[[float], Array], mesh: Mesh, least: Array | float
) -> Array:
    """Whether changes (e, m) across windows keep their height as the window closes,
    apart from any slope.
    """
    with np.errstate(all="ignore"):
        near, middle, far = (
            change(window)
            for window in WINDOWS * max(1, 4 * mesh.rounding / WINDOWS[0])
        )
        inner = np.abs(16 * near - middle) / 15
        outer = np.abs(16 * middle - far) / 15
        # On a steep slope, the rounding of θ makes steps of its own.
        least = least + min(mesh.rounding / WINDOWS[0], 0.25) * np.abs(near)
        clear = np.minimum(inner, np.abs(near)) > least
        return np.asarray((clear & (inner > KEPT_HEIGHT * outer)).any(axis=0))
