"""Cut cells into simplices, so that neighbours agree on their common face."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import adjugate
from femprior.domains.reader.cells import Block, Shape
from femprior.domains.reader.nodes import Frame, slant_order
from femprior.errors import InputError

SLIVER = 0.02  # a piece this much smaller than its cell's average is worth another way of cutting


@dataclass(frozen=True, eq=False)
class Pieces:
    """The simplices of a block: their corners (p + 1, pieces) within their cell, and that cell.

    The number one past the last corner stands for the cell's centre.
    """

    block: Block
    local: Array
    cells: Array


def split_all(blocks: list[Block], nodes: Frame, merged: Array) -> list[Pieces]:
    """Corners are ranked by position, not by number, so that the numbering of a file does not matter."""
    ranks = merged
    if not all(block.shape.is_simplex for block in blocks):
        ranks = slant_order(nodes.flat)[0].argsort().astype(np.int32)[merged]
    return [_split(block, nodes, ranks) for block in blocks]


def _split(block: Block, nodes: Frame, ranks: Array) -> Pieces:
    """Join each cell's lowest corner to the faces opposite, each cut from its own lowest corner."""
    shape, count = block.shape, block.nodes.shape[1]
    if shape.is_simplex:
        local = np.arange(shape.size, dtype=np.int16)[:, None].repeat(count, axis=1)
        return Pieces(block, local, np.arange(count))
    rank, corners = ranks[block.corners], nodes.flat[:, block.corners]
    local, cells = _cones(shape, rank, rank.argmin(axis=0))
    quality = _quality(corners, local, cells)
    if (poor := np.flatnonzero(quality < SLIVER)).size:
        other, parents, second = _second_try(shape, rank[:, poor], corners[:, :, poor])
        better = second > quality[poor]
        quality[poor[better]] = second[better]
        kept, added = ~np.isin(cells, poor[better]), better[parents]
        local, cells = (
            np.hstack([local[:, kept], other[:, added]]),
            np.append(cells[kept], poor[parents[added]]),
        )
    if quality.min() <= 0:
        raise InputError(
            f"The {shape.name} cell at {nodes.place(corners[:, :, quality.argmin()].mean(axis=1))} is "
            "self-crossing, folded or has no size. List its corners in order, or mesh the domain again."
        )
    order = cells.argsort(kind="stable")
    return Pieces(block, local[:, order], cells[order])


def _second_try(shape: Shape, rank: Array, corners: Array) -> tuple[Array, Array, Array]:
    """Cut flat cells by Delaunay's rule and solid ones from their centres. Their faces are cut as before."""
    if shape.dimension == 2:
        local, cells = _delaunay(corners)
    else:
        local, cells = _cones(shape, rank, np.full(rank.shape[1], shape.size))
        corners = np.concatenate([corners, corners.mean(axis=1, keepdims=True)], axis=1)
    return local, cells, _quality(corners, local, cells)


def _cones(shape: Shape, rank: Array, apex: Array) -> tuple[Array, Array]:
    """The simplices from each cell's apex to the faces that do not touch it, less the collapsed ones."""
    everyone = np.arange(len(apex))
    apex_rank = np.vstack([rank, np.full(len(apex), -1)])[apex, everyone]
    local, cells = [], []
    for face in map(np.array, shape.faces):
        away = np.flatnonzero((rank[face] != apex_rank).all(axis=0))
        lowest = rank[face][:, away].argmin(axis=0) if len(face) == 4 else np.zeros(len(away), int)
        for steps in ([0, 1],) if len(face) == 2 else ([0, 1, 2], [0, 2, 3])[: len(face) - 2]:
            facet = face[(lowest + np.array(steps)[:, None]) % len(face)]
            facet_rank = rank[facet, away]
            whole = (facet_rank != np.roll(facet_rank, 1, axis=0)).all(axis=0)
            local.append(np.vstack([apex[away], facet])[:, whole].astype(np.int16))
            cells.append(away[whole])
    return np.hstack(local), np.concatenate(cells)


def _quality(corners: Array, local: Array, cells: Array) -> Array:
    """The smallest piece of each cell over its average piece; not positive if their orientations differ."""
    count = corners.shape[2]
    vertices = corners.reshape(len(corners), -1).take(local.astype(np.intp) * count + cells, axis=1)
    volumes = adjugate(vertices[:, 1:] - vertices[:, :1])[1]
    pieces, total = np.bincount(cells, minlength=count), np.bincount(cells, volumes, count)
    quality = np.where(total == 0, 0.0, 1.0)
    np.minimum.at(quality, cells, volumes * (pieces / np.where(total == 0, np.inf, total))[cells])
    return quality


def _delaunay(corners: Array) -> tuple[Array, Array]:
    """The constrained Delaunay triangles of polygons (2, corners, cells); none for those that cross."""
    import shapely  # most meshes do without it

    polygons = shapely.polygons(corners.T)
    polygons[~shapely.is_valid(polygons)] = None
    triangles, cells = shapely.get_parts(shapely.constrained_delaunay_triangles(polygons), return_index=True)
    vertices = shapely.get_coordinates(shapely.orient_polygons(triangles)).reshape(-1, 4, 2)[:, :3]
    matches = (vertices.T[:, :, None] == corners[:, None, :, cells]).all(axis=0)
    return matches.argmax(axis=1).astype(np.int16), cells
