"""Pieces of cells, on which an integral is taken when a whole cell is too coarse."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, barycentric, invert
from femprior.domains.refine import local_edges, split
from femprior.fem.samples import Pieces
from femprior.resolution.subject import Simplices


def as_simplices(mesh: Mesh, pieces: Pieces) -> Simplices:
    """The pieces in the mesh's flat coordinates."""
    vertices = mesh.points[:, mesh.cells[:, pieces.cells]]
    corners = np.einsum("avm,vwm->awm", vertices, barycentric(pieces.corners))
    return Simplices(mesh, corners, mesh.roots[pieces.cells])


def as_pieces(mesh: Mesh, finer: Mesh, cells: Array) -> Pieces:
    """The cells of a finer mesh, as pieces of the `cells` of this one that hold them."""
    vertices = mesh.points[:, mesh.cells[:, cells]]
    to_reference = invert(vertices[:, 1:] - vertices[:, :1])[0]
    return Pieces(
        cells,
        np.einsum(
            "abm,bvm->avm", to_reference, finer.points[:, finer.cells] - vertices[:, :1]
        ),
    )


def cut_pieces(
    pieces: Pieces, fractions: Array, ranks: Array | None = None
) -> tuple[Pieces, Array]:
    """Pieces cut at the `fractions` (edges, m) that are numbers, highest rank first; and their parents."""
    p, _, m = pieces.corners.shape
    edge, owner = np.isfinite(fractions).nonzero()
    if ranks is not None:
        order = ranks[edge, owner].argsort(kind="stable")
        edge, owner = edge[order], owner[order]
    start, stop = (pieces.corners[:, ends, owner] for ends in local_edges(p)[edge].T)
    points = np.hstack(
        [pieces.corners.reshape(p, -1), start + fractions[edge, owner] * (stop - start)]
    )
    new_vertices = np.zeros(fractions.shape, np.intp)
    new_vertices[edge, owner] = (p + 1) * m + np.arange(len(edge))
    cells, parents = split(np.arange((p + 1) * m).reshape(p + 1, m), new_vertices)
    return Pieces(pieces.cells[parents], points[:, cells]), parents
