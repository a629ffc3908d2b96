"""From a mesh file to a domain."""

from typing import Any

import meshio
import numpy as np
import skfem

from femprior.domains.domain import Domain
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import Meshed


def read_mesh(source: Any) -> Domain:
    """The domain that a clean simplex mesh covers: a path, a `meshio.Mesh` or a `skfem.Mesh`."""
    if isinstance(source, skfem.Mesh):
        return Meshed(Mesh.from_cells(source.p, source.t))
    if not isinstance(source, meshio.Mesh):
        source = meshio.read(source, "gmsh" if str(source).endswith(".msh") else None)
    p = max(block.dim for block in source.cells)
    cells = np.vstack([block.data for block in source.cells if block.dim == p])
    return Meshed(Mesh.from_cells(source.points.T[:p], cells.T))
