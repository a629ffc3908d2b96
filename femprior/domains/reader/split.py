"""Cut cells into simplices, so that neighbours agree on their common face.

The corners are ranked. Each cell is cut from its lowest corner, and so is each face:
the pulling triangulation. See Dompierre, Labbé, Vallet and Camarero, "How to subdivide
pyramids, prisms and hexahedra into tetrahedra".
"""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.reader.cells import Block, Shape
from femprior.domains.reader.nodes import Nodes, heights_of
from femprior.domains.simplex import adjugate, spanning_edges
from femprior.errors import InputError

# A simplex this much smaller than the average in its cell calls for another cut.
SLIVER = 0.02


@dataclass(frozen=True, eq=False)
class Triangulation:
    """The simplices of a block.

    `local` (p + 1, simplices) gives their vertices as corners of their cell, where the
    number one past the last corner is the centre. `cells` (simplices,) gives the cell.
    """

    block: Block
    local: Array
    cells: Array


def triangulate(
    blocks: list[Block], nodes: Nodes, merged: Array
) -> list[Triangulation]:
    """The simplices of each block.

    Corners are ranked by position, so that the numbering of a file does not matter.
    """
    ranks = merged
    if not all(block.shape.is_simplex for block in blocks):
        ranks = heights_of(nodes.flat).argsort().argsort().astype(np.int32)[merged]
    return [_triangulate(block, nodes, ranks) for block in blocks]


def _triangulate(block: Block, nodes: Nodes, ranks: Array) -> Triangulation:
    shape = block.shape
    count = block.nodes.shape[1]
    if shape.is_simplex:
        local = np.arange(shape.size, dtype=np.int16)[:, None].repeat(count, axis=1)
        return Triangulation(block, local, np.arange(count))
    rank = ranks[block.corners]
    corners = nodes.flat[:, block.corners]
    local, cells = _cones(shape, rank, rank.argmin(axis=0))
    quality = _quality(corners, local, cells)
    poor = np.flatnonzero(quality < SLIVER)
    if poor.size:
        new_local, new_cells, new_quality = _recut(
            shape, rank[:, poor], corners[..., poor]
        )
        better = new_quality > quality[poor]
        quality[poor[better]] = new_quality[better]
        kept = ~np.isin(cells, poor[better])
        added = better[new_cells]
        local = np.hstack([local[:, kept], new_local[:, added]])
        cells = np.append(cells[kept], poor[new_cells[added]])
    if quality.min() <= 0:
        place = nodes.describe(corners[..., quality.argmin()].mean(axis=1))
        raise InputError(
            f"The {shape.name} cell at {place} is self-crossing, folded or has no "
            "size. List its corners in order, or mesh the domain again."
        )
    order = cells.argsort(kind="stable")
    return Triangulation(block, local[:, order], cells[order])


def _recut(shape: Shape, rank: Array, corners: Array) -> tuple[Array, Array, Array]:
    """Another cut and its quality: Delaunay's in the plane, or else from the centre.

    The faces are cut as before.
    """
    if shape.dimension == 2:
        local, cells = _delaunay(corners)
    else:
        local, cells = _cones(shape, rank, np.full(rank.shape[1], shape.size))
        corners = np.concatenate([corners, corners.mean(axis=1, keepdims=True)], axis=1)
    return local, cells, _quality(corners, local, cells)


def _cones(shape: Shape, rank: Array, apex: Array) -> tuple[Array, Array]:
    """The simplices from each cell's apex to the faces that do not touch it.

    Corners of equal rank (corners, cells) coincide, and their simplices are left out.
    """
    count = len(apex)
    apex_rank = np.vstack([rank, np.full(count, -1)])[apex, np.arange(count)]
    local = []
    cells = []
    for face in map(np.array, shape.faces):
        away = np.flatnonzero((rank[face] != apex_rank).all(axis=0))
        if len(face) == 4:
            lowest = rank[face][:, away].argmin(axis=0)
            halves = np.array([[0, 1, 2], [0, 2, 3]])
            facets = face[(lowest + halves[..., None]) % 4]
        else:
            facets = face[None, :, None].repeat(len(away), axis=2)
        for facet in facets:
            facet_rank = rank[facet, away]
            distinct = (facet_rank != np.roll(facet_rank, 1, axis=0)).all(axis=0)
            local.append(np.vstack([apex[away], facet])[:, distinct].astype(np.int16))
            cells.append(away[distinct])
    return np.hstack(local), np.concatenate(cells)


def _quality(corners: Array, local: Array, cells: Array) -> Array:
    """The volume of each cell's smallest simplex over their average.

    It is not positive if their orientations differ.
    """
    p, _, count = corners.shape
    places = local.astype(np.intp) * count + cells
    vertices = corners.reshape(p, -1).take(places, axis=1)
    volumes = adjugate(spanning_edges(vertices))[1]
    total = np.bincount(cells, volumes, count)
    simplices = np.bincount(cells, minlength=count)
    per_average = simplices / np.where(total == 0, np.inf, total)
    quality = np.where(total == 0, 0.0, 1.0)
    np.minimum.at(quality, cells, volumes * per_average[cells])
    return quality


def _delaunay(corners: Array) -> tuple[Array, Array]:
    """The constrained Delaunay triangles of the valid polygons (2, corners, cells)."""
    import shapely  # most meshes do without it

    polygons = shapely.polygons(corners.T)
    polygons[~shapely.is_valid(polygons)] = None
    collections = shapely.constrained_delaunay_triangles(polygons)
    triangles, cells = shapely.get_parts(collections, return_index=True)
    rings = shapely.get_coordinates(shapely.orient_polygons(triangles))
    vertices = rings.reshape(-1, 4, 2)[:, :3]  # a ring repeats its first vertex
    matches = (vertices.T[:, :, None] == corners[:, None, :, cells]).all(axis=0)
    return matches.argmax(axis=1).astype(np.int16), cells
