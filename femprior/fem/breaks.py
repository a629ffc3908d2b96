"""Vertices on the jumps and kinks of a coefficient, which no polynomial follows."""

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.resolution.meshes import cut_along_breaks
from femprior.resolution.subject import Coefficient

# By dimension: a discontinuity closer to a vertex, as a share of the edge, is not cut.
# So thin a cell would harm the solvers.
THINNEST = {1: 1e-7, 2: 1e-4, 3: 1e-4}


def fit_breaks(mesh: Mesh, f: Coefficient, cells: Array) -> Mesh:
    """The mesh with a vertex wherever f jumps or kinks on an edge of these cells.

    If there is no such place, it is the same object.
    """
    finer = cut_along_breaks(f, mesh, cells, THINNEST[mesh.dimension])[0]
    return finer if finer.size > mesh.size else mesh
