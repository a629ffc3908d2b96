"""Conforming refinement of simplex meshes in any dimension, by cutting edges."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.topology import entities

SHORTEST = 100  # times the rounding of the coordinates: shorter edges are not halved


def local_edges(dimension: int) -> Array:
    """The pairs of vertices (edges, 2) of a simplex."""
    return np.array(list(combinations(range(dimension + 1), 2)))


def long_edges(lengths: Array, shrink: Array | float = 0.5) -> Array:
    """Which edges (edges, cells) to halve for a cell's diameter to shrink by about this factor."""
    return lengths > np.clip(shrink, 0.55, 0.99) * lengths.max(axis=0)


class Edges:
    """The edges of a mesh. Every refinement returns the finer mesh and the parent of each of its cells.

    Cells are kept fat as they look after the linear map `stretch` (p, p), in which edges have their `spans`.
    """

    def __init__(self, mesh: Mesh, stretch: Array | None = None) -> None:
        self.mesh = mesh
        self.local = local_edges(mesh.dimension)
        self.ends, self.of_cell = entities(mesh.cells, self.local.tolist())
        steps = mesh.points.take(self.ends[1], axis=1) - mesh.points.take(self.ends[0], axis=1)
        self.lengths = np.sqrt((steps**2).sum(axis=0))
        self.spans = self.lengths if stretch is None else np.sqrt(((stretch @ steps) ** 2).sum(axis=0))

    def cut(self, edges: Array, fractions: Array | float = 0.5) -> tuple[Mesh, Array]:
        """Put a vertex on each of these edges, at that fraction from its first end.

        Every cell is cut across its chosen edges, the longest first. All cells that share a facet see
        its edges in the same order, so they cut it alike and the mesh stays conforming.
        """
        mesh, count = self.mesh, self.mesh.points.shape[1]
        start, stop = mesh.points[:, self.ends[0, edges]], mesh.points[:, self.ends[1, edges]]
        order = np.argsort(self.spans[edges], kind="stable")
        points = np.hstack([mesh.points, (start + fractions * (stop - start))[:, order]])
        new_vertex = np.zeros(len(self.lengths), np.int32)
        new_vertex[edges[order]] = np.arange(count, count + len(edges))
        cells, parents = split(mesh.cells, new_vertex[self.of_cell])
        return replace(mesh, points=points, cells=np.sort(cells, axis=0), roots=mesh.roots[parents]), parents

    def bisect(self, chosen: Array, fat: Array | bool = True) -> tuple[Mesh, Array]:
        """Halve the edges in a mask, and the longest edge of every cell that is cut and must stay `fat`."""
        rank = self.spans.argsort(kind="stable").argsort()
        longest = np.take_along_axis(self.of_cell, rank[self.of_cell].argmax(axis=0)[None], axis=0)[0]
        chosen = chosen.copy()
        while (missing := longest[chosen[self.of_cell].any(axis=0) & ~chosen[longest] & fat]).size:
            chosen[missing] = True
        return self.cut(np.flatnonzero(chosen))

    def halve(
        self, cells: Array, shrink: Array | float = 0.5, fat: Array | bool = True
    ) -> tuple[Mesh, Array]:
        """Halve the diameter of some cells, or only `shrink` each by a factor. Short edges stay whole."""
        edges = self.of_cell[:, cells]
        chosen = np.zeros(len(self.lengths), bool)
        chosen[edges[long_edges(self.spans[edges], shrink)]] = True
        return self.bisect(chosen & (self.lengths > SHORTEST * self.mesh.rounding), fat)

    def grade(self, vertices: Array, ratio: float, among: Array | bool = True) -> tuple[Mesh, Array]:
        """Add a layer of cells around the vertices in a mask, thinner by `ratio` as far as rounding allows.

        Where these vertices form a line or a surface, the layer is thin across it only. Only the edges
        in the mask `among` are cut.
        """
        first, second = vertices[self.ends]
        room = SHORTEST * self.mesh.rounding / 2 / self.lengths
        edges = np.flatnonzero((first != second) & (room < 0.5) & among)
        fractions = np.maximum(ratio, room[edges])
        return self.cut(edges, np.where(first[edges], fractions, 1 - fractions))


def split(cells: Array, new_vertices: Array) -> tuple[Array, Array]:
    """Cut cells at the new vertices (edges, cells) on their edges, highest number first; 0 means none."""
    local = local_edges(len(cells) - 1)
    touches = np.array([(local == corner).any(axis=1) for corner in range(len(cells))]).T
    parents = np.arange(cells.shape[1])
    cells, pending = cells.copy(), new_vertices.copy()
    while (todo := np.flatnonzero(pending.any(axis=0))).size:
        edge = pending[:, todo].argmax(axis=0)
        vertex, (first, second) = pending[edge, todo], local[edge].T
        twins, twins_pending = cells[:, todo], pending[:, todo] * ~touches[:, second]
        twins[second, np.arange(len(todo))] = vertex
        cells[first, todo] = vertex
        pending[:, todo] *= ~touches[:, first]
        cells, pending = np.hstack([cells, twins]), np.hstack([pending, twins_pending])
        parents = np.concatenate([parents, parents[todo]])
    order = parents.argsort(kind="stable")  # children stay together, for the memory cache
    return np.ascontiguousarray(cells[:, order]), parents[order]


def refine(mesh: Mesh, cells: Array | None = None) -> Mesh:
    """The mesh with some cells (a mask or indices; by default all) halved in diameter."""
    return Edges(mesh).halve(np.arange(mesh.size) if cells is None else cells)[0]


def with_vertices(mesh: Mesh, places: Array) -> Mesh:
    """A straight mesh of intervals with further vertices at those of these places that lie in it."""
    return cut_at(mesh, places)[0]


def cut_at(mesh: Mesh, places: Array) -> tuple[Mesh, Array]:
    """That mesh, and the parent of each of its cells."""
    old, (low, high) = mesh.points[0], np.sort(mesh.points[0, mesh.cells], axis=0)
    points = np.concatenate([old, np.ravel(places - mesh.origin[0]) / mesh.scale[0]])
    (rising, numbers), order = np.unique(points, return_index=True), low.argsort()
    parents = order[np.maximum(low[order].searchsorted(rising[:-1], side="right") - 1, 0)]
    kept = np.flatnonzero((rising[:-1] >= low[parents]) & (rising[1:] <= high[parents]))
    new = numbers >= len(old)
    numbers[new] = len(old) + np.arange(new.sum())
    cells = np.sort(numbers[[kept, kept + 1]], axis=0).astype(np.int32)
    points = np.concatenate([old, rising[new]])[None]
    return replace(mesh, points=points, cells=cells, roots=mesh.roots[parents[kept]]), parents[kept]
