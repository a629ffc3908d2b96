"""How far curves stay inside Θ.

A polynomial piece lies in the convex hull of its Bézier points. So it is inside if they are, and if no
boundary facet crosses the polygon through them. A piece that fails this test is divided and tested again.
"""

from collections.abc import Callable
from functools import cache, cached_property
from math import comb

import numpy as np
from scipy.spatial import KDTree

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.domains.locate import Charts, cell_of, invertible, rounding
from femprior.domains.mesh import Mesh, barycentric
from femprior.domains.meshed import Meshed, outer_facets
from femprior.domains.paths import Paths
from femprior.domains.polynomial import lattice

PARTS = 8  # into which a doubtful piece is divided
LEVELS = 15  # of division: down to rounding
MOST_DOUBTFUL = 1024  # pieces of a curve that hugs a curved boundary; beyond that it counts as leaving
SHIFT, OVERHANG = 16, 2048  # in units of rounding: see `Facets.crossed`
HULL_TESTS = 10**7  # of a vertex against a facet, up to which it pays to find the convex hull
CURVED_DEGREE = 3  # at least, of a piece's image in the flat coordinates of a curved mesh
ASTRAY = 8  # times its miss at three points: how far that polynomial may lie from the image, even at a kink
BULGE_STEPS, BULGE = 6, 1.5  # a facet is read on this lattice, and may bulge by this factor more in between

Barrier = Callable[[Array, Array], Array]
"""Whether something else than the boundary may lie between points (p, m) and (p, m) of Θ."""


@cache
def _bernstein(degree: int, points: int) -> Array:
    """The Bernstein polynomials (points, degree + 1) at evenly spaced points."""
    t, k = np.linspace(0, 1, points)[:, None], np.arange(degree + 1)
    return np.array([comb(degree, i) for i in k]) * t**k * (1 - t) ** (degree - k)


@cache
def _division(degree: int) -> Array:
    """The matrices (PARTS, degree + 1, degree + 1) that give the Bézier points of a piece's parts."""
    matrices = np.empty((PARTS, degree + 1, degree + 1))
    for part, row in np.ndindex(PARTS, degree + 1):
        weights = np.ones(1)
        for t in [part / PARTS] * (degree - row) + [(part + 1) / PARTS] * row:
            weights = np.convolve(weights, [1 - t, t])
        matrices[part, row] = weights
    return matrices


class Facets:
    """The boundary facets of a mesh, in its flat coordinates."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.slack = mesh, rounding(mesh)
        cells, vertices = outer_facets(mesh)
        self.vertices, self.roots, corners = vertices[1:], mesh.roots[cells], mesh.points[:, vertices]
        self.charts = Charts(corners)
        self.outward = self.charts.table[:, 1:].sum(axis=1).T  # the slope of the height above each facet
        self.centres = centres = corners[:, 1:].mean(axis=1)
        self.radii = radii = np.linalg.norm(corners[:, 1:] - centres[:, None], axis=0).max(axis=0)
        sizes = np.ceil(np.log2(radii + self.slack) / 2)  # facets of like size share a tree
        groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self.trees = [(group, KDTree(centres[:, group].T), radii[group].max()) for group in groups]

    def flat(self, theta: Array) -> Array:
        mesh = self.mesh
        unit = (theta.reshape(len(theta), -1) - mesh.origin[:, None]) / mesh.scale[:, None]
        if mesh.warp is not None:
            unit = invertible(mesh.warp).backward(unit, self.slack)
        return unit.reshape(theta.shape)

    def weights(self, flat: Array, facets: Array) -> Array:
        """Barycentric coordinates (d + 1, k, m) of points (d, k, m); the first is the depth inside."""
        return barycentric(self.charts(flat, facets)[0])

    def near(self, centres: Array, radius: float) -> tuple[Array, Array]:
        """Pairs of a point (d, m) and a facet, among them all within the radius."""
        own = KDTree(centres.T, balanced_tree=False, compact_nodes=False)
        found = [
            (group, own.sparse_distance_matrix(tree, radius + size, output_type="ndarray"))
            for group, tree, size in self.trees
        ]
        return np.hstack([pairs["i"] for _, pairs in found]), np.hstack([g[pairs["j"]] for g, pairs in found])

    @cached_property
    def hollow(self) -> Array:
        """Whether each facet may hide the mesh from itself: it is curved, or not on the convex hull."""
        points = self.mesh.points[:, np.unique(self.vertices)]
        if self.mesh.warp is not None or points.shape[1] * len(self.roots) > HULL_TESTS:
            return np.ones(len(self.roots), bool)
        apexes = self.charts.corners[:, 0]
        heights = (self.outward.T @ points).max(axis=1) - (self.outward * apexes).sum(axis=0)
        return heights > 1 + SHIFT * self.slack * np.abs(self.outward).sum(axis=0)

    @cached_property
    def bulges(self) -> Array:
        """How far the warp moves the points of each facet, in barycentric coordinates (d + 1, facets)."""
        assert self.mesh.warp is not None
        weights = barycentric(lattice(self.mesh.dimension, BULGE_STEPS))
        weights = weights[:, weights[0] < 0.5 / BULGE_STEPS]
        moved = self.mesh.warp.forward(weights.T @ self.charts.corners, self.roots)[0]
        return BULGE * np.abs(self.weights(moved, np.arange(len(self.roots))) - weights[..., None]).max(
            axis=1
        )

    def _flattened(self, controls: Array) -> tuple[Array, Array]:
        """Pieces as Bézier polygons (d, k, m) in flat coordinates, and how far (d, ·, m) they may miss."""
        if self.mesh.warp is None:
            return self.flat(controls), np.zeros_like(controls[:, :1])
        degree = max(controls.shape[1] - 1, CURVED_DEGREE)
        nodes, checks = slice(None, None, 2), [1, degree | 1, -2]
        own, fitted = (_bernstein(k, 2 * degree + 1) for k in (controls.shape[1] - 1, degree))
        flat = self.flat(np.vstack([own[nodes], own[checks]]) @ controls)
        start, offsets = flat[:, :1], flat - flat[:, :1]
        polygon = np.linalg.inv(fitted[nodes]) @ offsets[:, : degree + 1]
        return start + polygon, ASTRAY * (offsets[:, degree + 1 :] - fitted[checks] @ polygon)

    def _touching(self, flat: Array, misses: Array) -> tuple[Array, Array, Array]:
        """The pairs of a polygon (d, k, m) and a facet that no simple test keeps apart.

        Also the pieces that come nearer to a facet than their polygons are exact. One that is longer than a
        curved facet may have no point in its cell, and so know nothing of its bulge.
        """
        centres, margin = flat.mean(axis=1), 2 * OVERHANG * self.slack
        radii = np.linalg.norm(flat - centres[:, None], axis=0).max(axis=0)
        radii += margin + np.linalg.norm(misses, axis=0).max(axis=0)
        pieces, facets = self.near(centres, radii.max())
        close = np.linalg.norm(centres[:, pieces] - self.centres[:, facets], axis=0)
        close = self.hollow[facets] & (close <= radii[pieces] + self.radii[facets])
        pieces, facets = pieces[close], facets[close]
        weights, doubt = self.weights(flat[..., pieces], facets), np.zeros((1, len(pieces)))
        rounded = margin * np.abs(self.charts.table[facets, 1:]).sum(axis=(1, 2))
        if self.mesh.warp is not None:
            doubt = np.abs(self.weights((flat[:, :1] + misses)[..., pieces], facets) - weights[:, :1]).max(
                axis=1
            )
            doubt += self.bulges[:, facets] * (radii[pieces] > self.radii[facets])
        blur = rounded + doubt
        meets = (weights[0].min(axis=0) < blur[0]) & (weights.max(axis=1) > -blur).all(axis=0)
        return pieces[meets], facets[meets], pieces[meets & (doubt[0] > rounded)]

    def crossed(self, controls: Array) -> Array:
        """Whether the Bézier polygons (d, k, m) of pieces, or their chords, may pass out through a facet.

        To touch a corner is not to cross, but to pass through a vertex of a slit is. So a polygon is moved
        a little either way, and passes if one copy does not cross, and is inside where the other does. Its
        sides overhang, so that they leave no gaps.
        """
        flat, misses = self._flattened(controls)
        lost = ~np.isfinite(flat.sum(axis=(0, 1)) + misses.sum(axis=(0, 1)))
        flat[..., lost] = misses[..., lost] = 0
        pieces, facets, unsure = self._touching(flat, misses)
        lost[unsure] = True
        last = flat.shape[1] - 1
        start, stop = (
            flat[:, [*range(last), 0]][..., pieces],
            flat[:, [*range(1, last + 1), last]][..., pieces],
        )
        along = stop - start
        along *= OVERHANG * self.slack / (np.abs(along).max(axis=0) + 1e-300)
        shift = SHIFT * self.slack * np.sqrt([1, 0.3, 0.7])[: len(flat), None, None]
        crossed, other = np.zeros((2, len(lost)), bool), np.zeros((len(flat), len(lost)))
        for copy, moved in zip(crossed, (shift, -shift), strict=True):
            a, b = self.weights(start - along + moved, facets), self.weights(stop + along + moved, facets)
            side, pair = ((a[0] >= 0) & (b[0] < 0) & (a[0] * b[1:] - b[0] * a[1:] >= 0).all(axis=0)).nonzero()
            copy[pieces[pair]] = True
            share = a[0, side, pair] / (a[0] - b[0])[side, pair]
            meeting = (start - along)[:, side, pair] + share * (stop - start + 2 * along)[:, side, pair]
            other[:, pieces[pair]] = self.mesh.place(meeting, self.roots[facets[pair]])
            other[:, pieces[pair]] -= moved[:, 0] * self.mesh.scale[:, None]
        if len(once := np.flatnonzero(crossed.sum(axis=0) == 1)):
            crossed[:, once] = cell_of(self.mesh, other[:, once]) < 0
        return crossed[0] & crossed[1] | lost


class Region:
    """Θ as curves meet it."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self.base = domain, domain.factors[0]
        self.low, self.high = domain.bounds[:, :, None]
        self.width = self.high - self.low
        self.meshed = 0 if self.base is None else self.base.dimension  # so many first axes are not a box's

    @cached_property
    def facets(self) -> Facets | None:
        """None for boxes and balls, which are convex."""
        return Facets(self.base.mesh) if isinstance(self.base, Meshed) else None

    @cached_property
    def grain(self) -> Array:
        """The extent (p, 1) of a piece below which dividing it settles no doubt: its sides overhang more."""
        return self.width * (0 if self.facets is None else OVERHANG * self.facets.slack / 2)

    def contains(self, theta: Array) -> Array:
        """For points (p, ...)."""
        return self.domain.contains(theta.reshape(len(theta), -1)).reshape(theta.shape[1:])

    def clipped(self, theta: Array) -> Array:
        """Points (p, m), moved into the ranges of the box axes, and of the others if only rounding is out."""
        inner = theta.clip(self.low, self.high)
        d = self.meshed
        inner[:d] = np.where(np.abs(inner[:d] - theta[:d]) < 1e-13 * self.width[:d], inner[:d], theta[:d])
        return inner

    def holds_segments(self, start: Array, stop: Array) -> Array:
        """Whether the straight segments between points (p, m) and (p, m) lie in Θ."""
        held = self.contains(start) & self.contains(stop)
        if self.facets is None:
            return held
        count = len(held)
        lines = Paths(
            count, np.arange(count), np.zeros(count), np.ones(count), start, (stop - start)[:, None]
        )
        return held & (self.shares(lines, 1e-9) >= 1 - 1e-8)

    def shares(self, paths: Paths, precision: float, barrier: Barrier | None = None) -> Array:
        """The share (pieces,) of each piece that is reached from s = 0 without leaving Θ."""
        half = 2 * paths.owner + (paths.step > 0)
        reach = np.full(2 * paths.count, np.inf)  # in |s|, of each half of each curve
        piece, offsets = np.arange(len(half)), paths.controls()
        begin, length = np.abs(paths.start), np.abs(paths.step)
        for level in range(LEVELS):
            if not len(piece):
                break
            offsets = (_division(offsets.shape[1] - 1) @ offsets[:, None]).transpose(0, 2, 3, 1)
            offsets = offsets.reshape(*offsets.shape[:2], -1)
            begin = (begin[:, None] + length[:, None] * np.arange(PARTS) / PARTS).ravel()
            piece, length = piece.repeat(PARTS), length.repeat(PARTS) / PARTS
            own, controls = half[piece], paths.first[:, None, piece] + offsets
            inside = self.contains(controls[:, 1:])
            np.minimum.at(reach, own[~inside[-1]], (begin + length)[~inside[-1]])
            relevant = begin + length / 2 < reach[own]
            doubtful = relevant & ~inside.all(axis=0)
            if len(rest := np.flatnonzero(relevant & ~doubtful)):
                doubtful[rest] = self._blocked(controls[..., rest], barrier)
            crowded = np.bincount(own[doubtful], minlength=len(reach))[own] > MOST_DOUBTFUL
            tiny = (np.ptp(offsets, axis=1) <= self.grain).all(axis=0)
            final = doubtful & (crowded | tiny | (length < precision * begin) | (level == LEVELS - 1))
            np.minimum.at(reach, own[final], begin[final])
            keep = doubtful & (begin < reach[own])
            piece, offsets, begin, length = piece[keep], offsets[..., keep], begin[keep], length[keep]
        return ((reach[half] - np.abs(paths.start)) / np.abs(paths.step)).clip(0, 1)

    def _blocked(self, controls: Array, barrier: Barrier | None) -> Array:
        blocked = np.zeros(controls.shape[2], bool)
        if self.facets is not None and self.facets.hollow.any():
            blocked |= self.facets.crossed(controls[: self.meshed])
        if barrier is not None:
            blocked |= barrier(self.clipped(controls[:, 0]), self.clipped(controls[:, -1]))
        return blocked
