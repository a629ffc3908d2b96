"""A mesh as scikit-fem's users expect it: in their own coordinates."""

import numpy as np
import skfem

from femprior.domains.mesh import Mesh


def skfem_mesh(mesh: Mesh) -> skfem.Mesh:
    """The mesh in θ. Curved cells become quadratic ones."""
    straight = (skfem.MeshLine1, skfem.MeshTri1, skfem.MeshTet1)[mesh.dimension - 1]
    linear = straight(np.ascontiguousarray(mesh.vertices), mesh.cells, validate=False)
    if mesh.dimension == 1 or not mesh.curved.any():
        return linear
    bent = (skfem.MeshTri2, skfem.MeshTet2)[mesh.dimension - 2].from_mesh(linear)
    bent.doflocs[:, bent.dofs.element_dofs.T] = mesh.at(bent.elem.doflocs.T)
    return bent
