"""The boundary facets of a mesh, and whether pieces of curves cross them.

A piece is given by its Bézier points (p, k, m), and the line through them is its
control polygon. Every test errs to the side of reporting a crossing.
"""

from functools import cached_property

import numpy as np
import scipy  # loads its subpackages on first use

from femprior.arrays import Array
from femprior.domains.locate import CellCharts, cell_of, flatten
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import outer_facets
from femprior.domains.polynomial import bernstein_on_lattice
from femprior.domains.simplex import barycentric, lattice

# In units of rounding: how far a control polygon is moved off any vertex that it may
# pass through, and by how much its sides are lengthened so that they leave no gaps.
PERTURBATION = 16
OVERHANG = 128 * PERTURBATION
# In a curved mesh the flat image of a piece is replaced by an interpolant. Even at a
# kink, its error is below this multiple of its errors at three check points.
INTERPOLATION_SAFETY = 8
# A curved facet is sampled on a lattice of so many steps. Between these points it may
# bulge further, by at most this factor.
BULGE_STEPS = 6
BULGE_SAFETY = 1.5


class Facets:
    """The boundary facets of a mesh, in its flat coordinates.

    Attributes
    ----------
    vertices : (p, facets) array
    roots : (facets,) array
        The root cell behind each facet.
    outward : (p, facets) array
        An outward normal, whose length is one over the height of the cell.
    """

    def __init__(self, mesh: Mesh) -> None:
        mesh = mesh.cut_open()
        cells, vertices = outer_facets(mesh)
        self.mesh = mesh
        self.slack = mesh.slack
        self.vertices = vertices[1:]
        self.roots = mesh.roots[cells]
        self.cells = CellCharts(mesh.points[:, vertices])
        self.outward = self.cells.inverse.sum(axis=0)
        self.centres, self.radii = _bounding_spheres(self.cells.corners[:, 1:])
        # Facets whose radii agree within a factor of 4 share a k-d tree, so that a few
        # large ones do not widen the search among many small ones.
        sizes = np.ceil(np.log2(self.radii + self.slack) / 2)
        groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._trees = [
            (group, scipy.spatial.KDTree(self.centres[:, group].T)) for group in groups
        ]

    def flat(self, theta: Array) -> Array:
        """The flat coordinates of points (p, ...)."""
        return flatten(self.mesh, theta.reshape(len(theta), -1)).reshape(theta.shape)

    def weights(self, flat: Array, facets: Array) -> Array:
        """Barycentric coordinates (p + 1, k, m) of points (p, k, m) at facets (m,).

        The first is the depth: 0 on the facet, and positive on its inner side.
        """
        return self.cells.weights(flat, facets)

    def near(self, flat: Array, radius: float) -> tuple[Array, Array]:
        """Pairs of a point (p, m) and a facet, among them all within the radius."""
        own = scipy.spatial.KDTree(flat.T, balanced_tree=False, compact_nodes=False)
        points = []
        facets = []
        for group, tree in self._trees:
            distance = radius + self.radii[group].max()
            pairs = own.sparse_distance_matrix(tree, distance, output_type="ndarray")
            points.append(pairs["i"])
            facets.append(group[pairs["j"]])
        return np.hstack(points), np.hstack(facets)

    @cached_property
    def _bulges(self) -> Array:
        """How far the warp moves each facet, in barycentric coordinates (p + 1, f)."""
        assert self.mesh.warp is not None
        weights = barycentric(lattice(self.mesh.dimension, BULGE_STEPS))
        weights = weights[:, weights[0] < 0.5 / BULGE_STEPS]  # those on the facet
        unit = self.mesh.warp.forward(weights.T @ self.cells.corners, self.roots)[0]
        moves = self.weights(unit, np.arange(len(self.roots))) - weights[..., None]
        return BULGE_SAFETY * np.abs(moves).max(axis=1)

    def _flat_polygons(self, bezier: Array) -> tuple[Array, Array]:
        """The control polygons (p, k, m) in flat coordinates, and errors (p, ·, m)."""
        if self.mesh.warp is None:
            return self.flat(bezier), np.zeros_like(bezier[:, :1])
        # Interpolate, at least by a cubic, at every other point of a lattice. Check at
        # the first, middle and last of the points between.
        own_degree = bezier.shape[1] - 1
        degree = max(own_degree, 3)
        checks = [1, degree | 1, -2]
        own = bernstein_on_lattice(1, own_degree, 2 * degree)
        basis = bernstein_on_lattice(1, degree, 2 * degree)
        flat = self.flat(np.vstack([own[::2], own[checks]]) @ bezier)
        offsets = flat - flat[:, :1]
        polygons = np.linalg.inv(basis[::2]) @ offsets[:, : degree + 1]
        errors = offsets[:, degree + 1 :] - basis[checks] @ polygons
        return flat[:, :1] + polygons, INTERPOLATION_SAFETY * errors

    def _candidates(self, polygons: Array, errors: Array) -> tuple[Array, Array, Array]:
        """The pairs of a piece and a facet that no simple test keeps apart.

        Also, for each pair, whether the polygon is too inexact to decide it.
        """
        margin = 2 * OVERHANG * self.slack
        centres, radii = _bounding_spheres(polygons)
        radii += margin + np.linalg.norm(errors, axis=0).max(axis=0)
        pieces, facets = self.near(centres, radii.max())
        distances = np.linalg.norm(centres[:, pieces] - self.centres[:, facets], axis=0)
        close = distances <= radii[pieces] + self.radii[facets]
        pieces = pieces[close]
        facets = facets[close]

        # The barycentric coordinates of a polygon, and their errors from two sources.
        weights = self.weights(polygons[..., pieces], facets)
        slopes = np.abs(self.cells.inverse[..., facets]).sum(axis=(0, 1))
        from_rounding = margin * slopes
        from_warp = np.zeros((1, len(pieces)))
        if self.mesh.warp is not None:
            moved = self.weights((polygons[:, :1] + errors)[..., pieces], facets)
            from_warp = np.abs(moved - weights[:, :1]).max(axis=1)
            # A piece that is longer than a facet may have no point in its cell. Then
            # the interpolant knows nothing of its bulge.
            from_warp += self._bulges[:, facets] * (radii[pieces] > self.radii[facets])
        error = from_rounding + from_warp
        meets = weights[0].min(axis=0) < error[0]
        meets &= (weights.max(axis=1) > -error).all(axis=0)
        return pieces[meets], facets[meets], (from_warp[0] > from_rounding)[meets]

    def _exits(
        self, start: Array, stop: Array, move: Array, facets: Array
    ) -> tuple[Array, Array]:
        """Where segments (p, k, m), once moved, pass outward through their facets (m,).

        Returns the index into `facets` of each passage, and its θ before the move.
        """
        a = self.weights(start + move, facets)
        b = self.weights(stop + move, facets)
        outward = (a[0] >= 0) & (b[0] < 0)
        within_facet = (a[0] * b[1:] - b[0] * a[1:] >= 0).all(axis=0)
        side, pair = (outward & within_facet).nonzero()
        fraction = a[0, side, pair] / (a[0] - b[0])[side, pair]
        flat = start[:, side, pair] + fraction * (stop - start)[:, side, pair]
        return pair, self.mesh.place(flat, self.roots[facets[pair]])

    def crossed(self, bezier: Array) -> Array:
        """Whether each piece's control polygon, or its chord, may leave by a facet.

        To touch a corner is not to cross, but to pass through a vertex of a slit is.
        So a polygon is perturbed either way in a generic direction. It passes if one
        copy does not cross, and lies in the mesh at the place where the other does.
        """
        polygons, errors = self._flat_polygons(bezier)
        undecided = ~np.isfinite(polygons.sum(axis=(0, 1)) + errors.sum(axis=(0, 1)))
        polygons[..., undecided] = errors[..., undecided] = 0
        pieces, facets, inexact = self._candidates(polygons, errors)
        undecided[pieces[inexact]] = True

        p, _, count = polygons.shape
        start, stop = _segments(polygons[..., pieces], OVERHANG * self.slack)
        shift = PERTURBATION * self.slack * np.sqrt([1, 0.3, 0.7])[:p, None, None]
        crossed = np.zeros((2, count), bool)
        beside_exit = np.zeros((p, count))
        for copy, move in enumerate([shift, -shift]):
            pair, theta = self._exits(start, stop, move, facets)
            crossed[copy, pieces[pair]] = True
            beside_exit[:, pieces[pair]] = theta - move[:, 0] * self.mesh.scale[:, None]
        once = crossed[0] != crossed[1]
        if once.any():
            crossed[:, once] = cell_of(self.mesh, beside_exit[:, once]) < 0
        return crossed.all(axis=0) | undecided


def _segments(polygons: Array, overhang: float) -> tuple[Array, Array]:
    """The starts and stops of the sides and the chord of polygons (p, k, m).

    Each is lengthened at both ends by `overhang`.
    """
    last = polygons.shape[1] - 1
    start = polygons[:, [*range(last), 0]]
    stop = polygons[:, [*range(1, last + 1), last]]
    extra = (stop - start) * overhang / (np.abs(stop - start).max(axis=0) + 1e-300)
    return start - extra, stop + extra


def _bounding_spheres(points: Array) -> tuple[Array, Array]:
    """The centres (p, m) and radii (m,) of spheres around sets of points (p, k, m)."""
    centres = points.mean(axis=1)
    return centres, np.linalg.norm(points - centres[:, None], axis=0).max(axis=0)
