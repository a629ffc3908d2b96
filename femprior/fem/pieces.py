"""Pieces of cells, for composite quadrature where a whole cell is too coarse."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import local_edges, split
from femprior.domains.simplex import barycentric, invert
from femprior.fem.samples import Pieces
from femprior.resolution.subject import Simplices


def as_simplices(mesh: Mesh, pieces: Pieces) -> Simplices:
    """The pieces in the mesh's flat coordinates."""
    vertices = mesh.points[:, mesh.cells[:, pieces.cells]]
    corners = np.einsum("avm,vwm->awm", vertices, barycentric(pieces.corners))
    return Simplices(mesh, corners, mesh.roots[pieces.cells])


def as_pieces(mesh: Mesh, finer: Mesh, cells: Array) -> Pieces:
    """The cells of a finer mesh, as pieces of the `cells` of this one."""
    vertices = mesh.points[:, mesh.cells[:, cells]]
    to_reference = invert(vertices[:, 1:] - vertices[:, :1])[0]
    offsets = finer.points[:, finer.cells] - vertices[:, :1]
    return Pieces(cells, np.einsum("abm,bvm->avm", to_reference, offsets))


def cut_pieces(
    pieces: Pieces, fractions: Array, ranks: Array | None = None
) -> tuple[Pieces, Array]:
    """The pieces cut at `fractions` (edges, m) of their edges, and each one's parent.

    An edge whose fraction is NaN is not cut. Edges of higher rank are cut first.
    """
    p, _, m = pieces.corners.shape
    edge, owner = np.isfinite(fractions).nonzero()
    if ranks is not None:
        order = ranks[edge, owner].argsort(kind="stable")
        edge = edge[order]
        owner = owner[order]
    start, stop = (pieces.corners[:, ends, owner] for ends in local_edges(p)[edge].T)
    cuts = start + fractions[edge, owner] * (stop - start)
    points = np.hstack([pieces.corners.reshape(p, -1), cuts])
    new_vertices = np.zeros(fractions.shape, np.intp)
    new_vertices[edge, owner] = (p + 1) * m + np.arange(len(edge))
    cells, parents = split(np.arange((p + 1) * m).reshape(p + 1, m), new_vertices)
    return Pieces(pieces.cells[parents], points[:, cells]), parents
