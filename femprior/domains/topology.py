"""scikit-fem's simplex meshes, with a faster search for their edges and facets."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import skfem

from femprior.arrays import Array
from femprior.errors import InputError


def distinct_columns(columns: Array) -> tuple[Array, Array]:
    """The distinct columns of an integer array, and each column's index among them.

    This is `np.unique` along axis 1, many times faster: each column is packed into one
    integer, whose digits are its entries.
    """
    key = columns[0].astype(np.int64)
    base = int(columns.max(initial=0)) + 1
    for row in columns[1:]:
        if (int(key.max(initial=0)) + 1) * base >= 2**63:
            # Another digit would overflow, so replace the keys by their ranks.
            key = np.unique(key, return_inverse=True)[1]
        key = key * base + row
    order = key.argsort()
    key = key[order]
    new = np.ones(len(key), bool)
    new[1:] = key[1:] != key[:-1]
    index = np.empty(len(key), np.int32)
    index[order] = new.cumsum(dtype=np.int32) - 1
    return columns.take(order[new], axis=1), index


def seam(points: Array, axis: int) -> Array:
    """For each vertex at the high end of an axis, its copy at the low end; else −1."""
    low = np.flatnonzero(points[axis] == points[axis].min())
    high = np.flatnonzero(points[axis] == points[axis].max())
    others = np.delete(points, axis, axis=0)
    if not np.array_equal(others[:, low], others[:, high]):
        raise InputError(
            "The mesh is damaged: the two ends of its circle do not match. Compute the "
            "result again."
        )
    copies = np.full(points.shape[1], -1, np.int32)
    copies[high] = low
    return copies


def glued(simplices: Array, seams: Sequence[Array]) -> Array:
    """Simplices (vertices, ...), with those in a seam all taken at its low end."""
    for copies in seams:
        moved = copies[simplices]
        simplices = np.where((moved >= 0).all(axis=0), moved, simplices)
    return simplices


def entities(
    cells: Array, local: Sequence[Sequence[int]], seams: Sequence[Array] = ()
) -> tuple[Array, Array]:
    """The edges or facets of cells with ascending vertices.

    `local` lists those of one cell, by its local vertex numbers. Returns the vertices
    (k, entities) of the distinct ones, and which of these each cell has (local, cells).
    """
    columns = cells[np.transpose(local)].reshape(len(local[0]), -1)
    distinct, index = distinct_columns(glued(columns, seams))
    return distinct, index.reshape(len(local), -1)


class Topology(skfem.Mesh):
    """A scikit-fem mesh whose cells list their vertices in ascending order."""

    seams: Sequence[Array] = ()

    def build_entities(
        self, t: Array, indices: Sequence[Sequence[int]] | None, sort: bool = True
    ) -> tuple:
        return (None, None) if indices is None else entities(t, indices, self.seams)

    @cached_property
    def outer(self) -> Array:
        """Whether each facet (p + 1, cells) of each cell lies on the boundary."""
        return (np.bincount(self.t2f.ravel()) == 1)[self.t2f]

    def neighbours(self) -> Array:
        """The pairs of cells (2, m) that share a facet."""
        facets = self.t2f.ravel()
        cells = np.tile(np.arange(self.nelements, dtype=np.int32), len(self.t))
        owner = np.empty(facets.max() + 1, np.int32)  # one of the cells at each facet
        owner[facets] = cells
        return np.array([cells, owner[facets]]).compress(cells != owner[facets], axis=1)

    def boundary_facets(self) -> Array:
        return np.sort(self.t2f[self.outer])


class _Lines(Topology, skfem.MeshLine1):
    pass


class _Triangles(Topology, skfem.MeshTri1):
    pass


class _Tetrahedra(Topology, skfem.MeshTet1):
    pass


def topology(points: Array, cells: Array, seams: Sequence[Array]) -> Topology:
    """The scikit-fem mesh of these points and ascending cells."""
    kind = (_Lines, _Triangles, _Tetrahedra)[len(points) - 1]
    mesh = kind(
        np.ascontiguousarray(points),
        np.ascontiguousarray(cells),
        sort_t=False,
        validate=False,
    )
    mesh.seams = seams
    return mesh
