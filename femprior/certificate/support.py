"""Whether the cells that carry a prior lie in Θ.

A cell does if it has a point in Θ and the boundary of Θ does not pass through it.
Nor may a slit of Θ run between two cells.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from femprior.arrays import TINY, Array
from femprior.domains.domain import Domain
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import Meshed
from femprior.domains.region import Facets
from femprior.domains.sampling import simplex_points
from femprior.domains.simplex import barycentric, lattice
from femprior.fem.element import Rule
from femprior.fem.samples import batches

CURVED_STEPS = {1: 64, 2: 64, 3: 16}  # of the lattice where a boundary is curved
SLIT_POINTS = 8  # on each facet between two cells
TOUCHING = 16  # times the mesh's rounding: so slight an overlap is none


def point_outside(domain: Domain, mesh: Mesh) -> Array | None:
    """A point (p,) at which the mesh leaves Θ, or None."""
    p = mesh.dimension
    convex = not isinstance(domain.factors[0], Meshed)  # a box, a ball or their product
    curved = mesh.curved | (not convex and domain.mesh.warp is not None)
    on_rim = curved & mesh.topology.outer.any(axis=0)
    for cells, steps in ((~on_rim, 1), (on_rim, CURVED_STEPS[p])):
        points = np.hstack([np.full((p, 1), 1 / (p + 1)), lattice(p, steps)])
        points = points[:, [True, *(barycentric(points[:, 1:]).min(axis=0) < 1e-9)]]
        # As probes, the points are moved into their cell by more than their rounding.
        rule = Rule(points, np.ones(points.shape[1]), probes=points.shape[1])
        for samples in batches(mesh, rule, np.flatnonzero(cells)):
            if not (inside := domain.contains(samples.points)).all():
                return samples.points[:, inside.argmin()]
    if convex:
        return None
    facets = Facets(domain.mesh)
    cut = _cut_cell(facets, mesh)
    return _bridged_slit(facets, mesh) if cut is None else cut


def _cut_cell(facets: Facets, mesh: Mesh) -> Array | None:
    """A point (p,) of a boundary facet that passes through a cell, or None.

    Both are taken in the flat coordinates of Θ, in which its facets are straight.
    """
    corners = facets.flat(mesh.vertices[:, mesh.cells])
    if (lost := ~np.isfinite(corners).all(axis=0)).any():
        return mesh.vertices[:, mesh.cells[lost][0]]
    centres = corners.mean(axis=1)
    radii = np.linalg.norm(corners - centres[:, None], axis=0).max(axis=0)
    sizes = np.frexp(radii)[1]
    for size in np.unique(sizes):
        group = np.flatnonzero(sizes == size)
        cells, near = facets.near(centres[:, group], radii[group].max())
        walls = facets.mesh.points[:, facets.vertices[:, near]]
        slack = TOUCHING * facets.mesh.rounding
        if len(cut := _overlapping(corners[..., group[cells]], walls, slack)):
            wall = near[cut[:1]]
            return facets.mesh.place(facets.centres[:, wall], facets.roots[wall])[:, 0]
    return None


def _bridged_slit(facets: Facets, mesh: Mesh) -> Array | None:
    """A point (p,) of a slit at which two cells of the mesh are joined, or None."""
    slack = TOUCHING * facets.mesh.rounding
    outward = facets.outward / np.linalg.norm(facets.outward, axis=0)
    beyond = facets.mesh.place(facets.centres + slack * outward, facets.roots)
    is_slit = cell_of(facets.mesh, beyond) >= 0
    if not is_slit.any():
        return None
    p = mesh.dimension
    weights = barycentric(simplex_points(p - 1, SLIT_POINTS))
    sides = np.eye(p, p + 1, 1)[:, mesh.topology.refdom.facets]
    for side, outer in enumerate(mesh.topology.outer):
        theta = mesh.at(sides[:, side] @ weights, np.flatnonzero(~outer)).reshape(p, -1)
        flat = facets.flat(theta)
        points, walls = facets.near(flat, slack)
        depth, *along = facets.weights(flat[:, None, points], walls)[:, 0]
        on_wall = (np.abs(depth) < slack) & (np.min(along, axis=0) > 0)
        if len(found := points[on_wall & is_slit[walls]]):
            return theta[:, found[0]]
    return None


def _overlapping(cells: Array, walls: Array, slack: float) -> Array:
    """The pairs of a cell (p, p + 1, m) and a facet (p, p, m) that no plane parts.

    By the separating axis theorem, only planes along their edges need be tried.
    """
    p = len(cells)
    corners = np.concatenate([walls, cells], axis=1)
    pairs = np.arange(corners.shape[2])
    for edges in _edge_sets(p):
        own = corners[..., pairs]
        normal = _normal([own[:, a] - own[:, b] for a, b in edges], len(pairs))
        length = np.linalg.norm(normal, axis=0)
        heights = np.einsum("am,avm->vm", normal / (length + TINY), own)
        wall, cell = np.split(heights, [p])
        above = wall.max(axis=0) - cell.min(axis=0)
        below = cell.max(axis=0) - wall.min(axis=0)
        pairs = pairs[(np.minimum(above, below) > slack) | (length < TINY**0.5)]
    return pairs


def _edge_sets(p: int) -> Iterator[tuple[tuple[int, int], ...]]:
    """Every p − 1 edges of a facet and a cell, whose corners come in that order."""
    edges = [*combinations(range(p), 2), *combinations(range(p, 2 * p + 1), 2)]
    return combinations(edges, p - 1)


def _normal(edges: list[Array], count: int) -> Array:
    """A vector (p, count) at right angles to p − 1 vectors (p, count)."""
    if len(edges) == 2:
        return np.cross(edges[0], edges[1], axis=0)
    return np.array([edges[0][1], -edges[0][0]]) if edges else np.ones((1, count))
