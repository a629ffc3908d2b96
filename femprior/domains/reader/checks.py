"""Refuse a mesh that does not cover a domain exactly once: a bound could be false.

If no cell is folded over itself or over a neighbour, any overlap shows at the
boundary. So the cells are compared across their facets, and the boundary is probed.
"""

from math import comb

import numpy as np

from femprior.arrays import Array, strips
from femprior.domains.curved import MARGIN, PolynomialWarp
from femprior.domains.locate import CellCharts, cell_of
from femprior.domains.mesh import ROUNDING, Mesh, opposite_vertices
from femprior.domains.meshed import outer_facets
from femprior.domains.reader.nodes import GENERIC, MEASURES, NEAR, SAME, Nodes
from femprior.domains.simplex import adjugate, exponents, spanning_edges
from femprior.errors import InputError

REMOVE = "Remove the cell at fault, or mesh the domain again."
FUSE = "Fuse the parts (BooleanFragments in gmsh) and mesh again."
MIN_HEIGHT = 1e-12  # of a cell, against its size
MAX_MISMATCH = 1e-7  # between the curved sides of neighbours, in flat coordinates
PROBES = 2**11  # on the boundary of a coarse mesh; a fine one gets a few on each facet


def check(mesh: Mesh, nodes: Nodes, allow_gaps: bool) -> None:
    """Raise `InputError` at the first fault of an unrefined mesh."""
    # The side (p + 1, cells), ±1, of each of its facets on which a cell lies.
    sides = _orientations(mesh, nodes) * (-1) ** opposite_vertices(mesh)[:, None]
    facets = mesh.topology.t2f.ravel()

    def worst(values: Array) -> str:
        vertices = mesh.topology.facets[:, values.argmax()]
        return nodes.describe(mesh.points[:, vertices].mean(axis=1))

    shared = np.bincount(facets)
    if shared.max() > 2:
        fault = f"{shared.max()} cells share a facet at {worst(shared)}"
        raise InputError(f"The mesh is non-manifold: {fault}. {REMOVE}")
    same_side = np.abs(np.bincount(facets, sides.ravel()))
    if same_side.max() > 1:
        fault = f"Cells are folded over each other at {worst(same_side)}."
        raise InputError(f"{fault} Mesh the domain again.")
    if isinstance(mesh.warp, PolynomialWarp):
        # The Jacobian may vanish at a corner, as where one quadrilateral is a disc.
        determinant, point = mesh.warp.least_jacobian
        if determinant < -MARGIN:
            raise InputError(
                f"The curved cell at {nodes.describe(point)} is folded over itself. "
                "Untangle the mesh (`gmsh -optimize_ho`), refine it there, or export "
                "it at order 1."
            )
        mismatches = np.where(shared == 2, _mismatches(mesh, mesh.warp, sides), 0)
        if mismatches.max() > max(100 * nodes.rounding, MAX_MISMATCH):
            raise InputError(
                "Two curved cells disagree on their common side at "
                f"{worst(mismatches)}, leaving a gap or an overlap. "
                "Export all cells at one order, with shared nodes."
            )
    _check_boundary(mesh, nodes, allow_gaps)


def _orientations(mesh: Mesh, nodes: Nodes) -> Array:
    """The sign of each cell's volume. A cell that has none is refused."""
    p = mesh.dimension
    signs = np.empty(mesh.size)
    for part in strips(mesh.size, p):
        corners = mesh.points.take(mesh.cells[:, part], axis=1)
        edges = spanning_edges(corners)
        normals, volumes = adjugate(edges)
        height = np.maximum(MIN_HEIGHT * np.abs(edges).max(axis=(0, 1)), 2 * ROUNDING)
        area = np.maximum(np.abs(normals).max(axis=(0, 1)), height ** (p - 1))
        degenerate = np.abs(volumes) <= height * area
        if degenerate.any():
            place = nodes.describe(corners[:, :, degenerate.argmax()].mean(axis=1))
            fault = f"The cell at {place} is degenerate, with zero {MEASURES[p]}."
            if nodes.rounding <= SAME:
                raise InputError(f"{fault} {REMOVE}")
            raise InputError(
                f"{fault} The coordinates have too few digits (float32?): subtract "
                "their offset, or export in float64."
            )
        signs[part] = np.sign(volumes)
    return signs


def _mismatches(mesh: Mesh, warp: PolynomialWarp, sides: Array) -> Array:
    """How far apart the two cells of each facet put one generic point of it."""
    p = mesh.dimension
    curved = np.flatnonzero(mesh.curved)
    weights = GENERIC[:p] / GENERIC[:p].sum()
    differences = np.zeros((mesh.topology.facets.shape[1], p))
    for facet, vertex in enumerate(opposite_vertices(mesh)):
        flat = mesh.corners(curved) @ np.insert(weights, vertex, 0)
        displacement = (warp.forward(flat, curved)[0] - flat) * sides[facet, curved]
        np.add.at(differences, mesh.topology.t2f[facet, curved], displacement.T)
    return np.abs(differences).max(axis=1)


def _check_boundary(mesh: Mesh, nodes: Nodes, allow_gaps: bool) -> None:
    """No probe, a point just outside a boundary facet, may lie in another cell."""
    p = mesh.dimension
    points, outward, cells = _boundary_points(mesh)
    distances = np.full(points.shape[2], MARGIN)
    # Gaps are sought from the centre of a facet only, as a sharp notch is no gap.
    distances[0] = MARGIN if allow_gaps else NEAR
    steps = (outward * distances).reshape(p, -1)
    owners = cells.repeat(len(distances))
    unit = mesh.unscaled()
    probes = unit.place(points.reshape(p, -1) + steps, owners)
    nearby = np.arange(mesh.size) if mesh.warp else _cells_near(mesh, probes)
    found = cell_of(unit.part(nearby), probes)
    above_rounding = np.abs(steps).max(axis=0) > 200 * ROUNDING
    hits = np.flatnonzero((found >= 0) & (nearby[found] != owners) & above_rounding)
    if not hits.size:
        return

    # The other cell overlaps if it reaches across the facet. Otherwise it only touches.
    others = CellCharts(mesh.points[:, mesh.cells[:, nearby[found[hits]]]])
    inside = (points - NEAR * outward).reshape(p, -1)[:, hits]
    across = (others.weights(inside, np.arange(len(hits))) > 0).all(axis=0)
    place = nodes.describe(probes[:, hits[across.argmax()]])
    if across.any():
        raise InputError(f"Cells overlap at {place}. {FUSE}")
    raise InputError(
        f"The mesh is non-conforming at {place}: cells touch without sharing nodes "
        f"(hanging nodes, a seam that does not match, or a tiny gap). {FUSE} "
        "If a gap is meant, use --no-merge or merge=False."
    )


def _boundary_points(mesh: Mesh) -> tuple[Array, Array, Array]:
    """Points (p, facets, q) of the boundary facets, outward vectors, and the cells.

    The first point of a facet is its centre, and the others form a lattice.
    """
    p = mesh.dimension
    cells, vertices = outer_facets(mesh)
    corners = mesh.points[:, vertices]
    apex = corners[:, 0, :, None]
    facet = corners[:, 1:].swapaxes(1, 2)
    affordable = (k for k in range(2, 32) if comb(k + p - 1, k) * len(cells) <= PROBES)
    steps = max(affordable, default=1)
    # Shrink the lattice a little, to keep it off the edges of the facet.
    weights = 0.95 * exponents(p - 1, steps) / steps + 0.05 / p
    points = facet @ np.hstack([np.full((p, 1), 1 / p), weights])
    outward = points - apex
    if p > 1:  # a long cell on a short facet must not reach across a notch
        size = np.ptp(facet, axis=2).max(axis=0)[:, None]
        outward *= np.minimum(1, size / np.abs(outward).max(axis=0))
    return points, outward, cells


def _cells_near(mesh: Mesh, points: Array) -> Array:
    """The cells that may hold some of these points; at least one.

    In a raster whose pixels are as wide as the widest cell, each vertex of such a cell
    lies in a pixel next to that of the point. This spares the inner cells of a large
    mesh the cost of point location.
    """
    p = mesh.dimension
    width = mesh.widths.max()
    strides = 2 ** (20 * np.arange(p))  # pixels that share a number only add cells
    marked = strides @ np.floor(points / width).astype(int)
    own = strides @ np.floor(mesh.points / width).astype(int)
    neighbours = strides @ (np.indices([3] * p).reshape(p, -1) - 1)
    is_near = np.isin(own, np.unique(marked)[:, None] + neighbours)
    chosen = np.asarray(is_near.take(mesh.cells).all(axis=0))
    chosen[0] = True
    return np.flatnonzero(chosen)
