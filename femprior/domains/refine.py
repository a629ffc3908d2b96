"""Conforming refinement of simplex meshes in any dimension, by cutting edges.

Halving keeps cells shape regular by longest-edge bisection (Rivara, "Algorithms for
refining triangular grids suitable for adaptive and multigrid techniques"). Grading
adds the geometric layers of hp methods (Schwab, "p- and hp-Finite Element Methods").
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.topology import distinct_columns, entities, glued

# Edges shorter than this many times the rounding of the coordinates are not halved.
SHORTEST = 100


def local_edges(dimension: int) -> Array:
    """The pairs of vertices (edges, 2) of a simplex."""
    return np.array(list(combinations(range(dimension + 1), 2)))


def too_small(mesh: Mesh) -> Array:
    """The cells that rounding forbids to halve."""
    return mesh.widths <= SHORTEST * mesh.rounding


def long_edges(lengths: Array, shrink: Array | float = 0.5) -> Array:
    """Which edges (edges, cells) to halve, to shrink diameters by about this factor."""
    return lengths > np.clip(shrink, 0.55, 0.99) * lengths.max(axis=0)


class Edges:
    """The edges of a mesh, and the refinements that cut them.

    Every refinement returns the finer mesh and the parent of each of its cells. Cells
    are kept shape regular as they look after the linear map `stretch` (p, p).

    Attributes
    ----------
    ends : (2, edges) array
        The vertices of each edge, the lower number first.
    of_cell : (local edges, cells) array
        The edges of each cell, in the order of `local`.
    lengths, spans : (edges,) array
        The length of each edge in flat coordinates, and after `stretch`.
    copy_of : (edges,) array
        A label that the copies of an edge in a seam share. They are cut alike.
    """

    def __init__(self, mesh: Mesh, stretch: Array | None = None) -> None:
        self.mesh = mesh
        self.local = local_edges(mesh.dimension)
        self.ends, self.of_cell = entities(mesh.cells, self.local.tolist())
        steps = mesh.points.take(self.ends[1], axis=1)
        steps -= mesh.points.take(self.ends[0], axis=1)
        self.lengths = self.spans = np.linalg.norm(steps, axis=0)
        if stretch is not None:
            self.spans = np.linalg.norm(stretch @ steps, axis=0)
        self.copy_of = np.arange(len(self.lengths))
        if mesh.periodic:
            self.copy_of = distinct_columns(glued(self.ends, mesh.seams))[1]
            spans = np.empty_like(self.spans)
            spans[self.copy_of] = self.spans  # not even rounding may tell them apart
            self.spans = spans[self.copy_of]

    def cut(self, edges: Array, fractions: Array | float = 0.5) -> tuple[Mesh, Array]:
        """Put a vertex on each of these edges, at that fraction from its first end.

        Every cell is cut across its chosen edges, the longest first. Two cells that
        share a facet see its edges in the same order, so they cut it alike and the
        mesh stays conforming.

        No cell of the result is flat. Where rounding puts a child's vertices in one
        plane, that child is left out: it covers nothing. The cut itself must stay,
        since the cells beside it may need that vertex on a jump.
        """
        mesh = self.mesh
        if mesh.periodic:
            by_label = np.full(len(self.lengths), np.nan)
            by_label[self.copy_of[edges]] = fractions
            edges = np.flatnonzero(np.isfinite(by_label[self.copy_of]))
            fractions = by_label[self.copy_of[edges]]
        start, stop = mesh.points[:, self.ends[:, edges]].swapaxes(0, 1)
        order = np.argsort(self.spans[edges], kind="stable")
        added = start + fractions * (stop - start)
        points = np.hstack([mesh.points, added[:, order]])
        new_vertex = np.zeros(len(self.lengths), np.int32)
        new_vertex[edges[order]] = np.arange(mesh.points.shape[1], points.shape[1])
        cells, parents = split(mesh.cells, new_vertex[self.of_cell])
        cells.sort(axis=0)
        finer = replace(mesh, points=points, cells=cells, roots=mesh.roots[parents])
        if (has_volume := finer.flat_volumes() > 0).all():
            return finer, parents
        return finer.part(has_volume), parents[has_volume]

    def bisect(self, chosen: Array) -> tuple[Mesh, Array]:
        """Halve the edges in a mask, and the longest edge of every cell that is cut."""
        rank = self.spans.argsort(kind="stable").argsort()
        longest = rank[self.of_cell].argmax(axis=0)
        longest = self.of_cell[longest, np.arange(self.mesh.size)]
        chosen = chosen.copy()
        while True:
            if self.mesh.periodic:
                chosen = np.isin(self.copy_of, self.copy_of[chosen])
            incomplete = chosen[self.of_cell].any(axis=0) & ~chosen[longest]
            if not incomplete.any():
                return self.cut(np.flatnonzero(chosen))
            chosen[longest[incomplete]] = True

    def halve(self, cells: Array, shrink: Array | float = 0.5) -> tuple[Mesh, Array]:
        """Halve the diameter of some cells, or only `shrink` each by a factor."""
        edges = self.of_cell[:, cells]
        chosen = np.zeros(len(self.lengths), bool)
        chosen[edges[long_edges(self.spans[edges], shrink)]] = True
        chosen &= self.lengths > SHORTEST * self.mesh.rounding
        return self.bisect(chosen)

    def grade(
        self, vertices: Array, ratio: float, among: Array | bool = True
    ) -> tuple[Mesh, Array]:
        """Add a layer of cells around the vertices in a mask, thinner by `ratio`.

        Where these vertices form a line or a surface, the layer is thin across it
        only. It is never thinner than rounding allows. Only the edges in the mask
        `among` are cut.
        """
        first, second = vertices[self.ends]
        least_fraction = SHORTEST * self.mesh.rounding / 2 / self.lengths
        edges = np.flatnonzero((first != second) & (least_fraction < 0.5) & among)
        fractions = np.maximum(ratio, least_fraction[edges])
        return self.cut(edges, np.where(first[edges], fractions, 1 - fractions))


def split(cells: Array, new_vertices: Array) -> tuple[Array, Array]:
    """Cut cells at the new vertices (local edges, cells), the highest number first.

    An entry 0 leaves its edge whole. Returns the children and the parent of each.
    """
    local = local_edges(len(cells) - 1)
    # Whether each local edge avoids each corner.
    avoids = (local[:, :, None] != np.arange(len(cells))).all(axis=1)
    parents = np.arange(cells.shape[1])
    cells = cells.copy()
    pending = new_vertices.copy()
    while pending.any():
        # The new vertex replaces one end of its edge in the cell, and the other end in
        # a copy of it. Each child still has to cut the edges that it keeps whole.
        todo = np.flatnonzero(pending.any(axis=0))
        edge = pending[:, todo].argmax(axis=0)
        vertex = pending[edge, todo]
        first, second = local[edge].T
        copies = cells[:, todo]
        copies[second, np.arange(len(todo))] = vertex
        copies_pending = pending[:, todo] * avoids[:, second]
        cells[first, todo] = vertex
        pending[:, todo] *= avoids[:, first]
        cells = np.hstack([cells, copies])
        pending = np.hstack([pending, copies_pending])
        parents = np.concatenate([parents, parents[todo]])
    order = parents.argsort(kind="stable")  # siblings stay together, for the cache
    return np.ascontiguousarray(cells[:, order]), parents[order]


def refine(mesh: Mesh, cells: Array | None = None) -> Mesh:
    """The mesh with some cells halved in diameter: a mask, indices, or else all."""
    return Edges(mesh).halve(np.arange(mesh.size) if cells is None else cells)[0]


def cut_at(mesh: Mesh, places: Array) -> tuple[Mesh, Array]:
    """A straight mesh of intervals cut at the places θ, and the parent of each cell."""
    old = mesh.points[0]
    added = np.ravel(places - mesh.origin[0]) / mesh.scale[0]
    added = added[(added > old.min()) & (added < old.max())]
    x, numbers = np.unique(np.concatenate([old, added]), return_index=True)
    new = numbers >= len(old)
    numbers[new] = len(old) + np.arange(new.sum())

    # Each gap between successive x is a cell, if it lies in a cell of the old mesh.
    low, high = np.sort(old[mesh.cells], axis=0)
    order = low.argsort()
    parents = order[np.maximum(low[order].searchsorted(x[:-1], side="right") - 1, 0)]
    kept = np.flatnonzero((x[:-1] >= low[parents]) & (x[1:] <= high[parents]))
    parents = parents[kept]
    cells = np.sort(numbers[[kept, kept + 1]], axis=0).astype(np.int32)
    points = np.concatenate([old, x[new]])[None]
    return replace(mesh, points=points, cells=cells, roots=mesh.roots[parents]), parents
