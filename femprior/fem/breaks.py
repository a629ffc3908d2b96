"""Fitting a mesh to the jumps and kinks of a function."""

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.jumps import Coefficient, fitted

# A break this near to the end of an edge is left at its vertex: a sliver of a cell would harm the solvers.
NEAR_END = {1: 1e-7, 2: 1e-4, 3: 1e-4}


def fit_breaks(mesh: Mesh, f: Coefficient, cells: Array) -> Mesh:
    """The mesh with a vertex wherever a break of f crosses an edge of these cells; itself if none does."""
    finer = fitted(f, mesh, cells, NEAR_END[mesh.dimension])[0]
    return finer if finer.size > mesh.size else mesh
