"""The textbook script: scikit-fem's forms, and ARPACK in shift-invert mode at 0."""

from collections.abc import Callable

import skfem
from grids import Grid
from scipy.sparse.linalg import eigsh
from skfem.helpers import dot, grad

KINDS = {2: (skfem.MeshTri, skfem.ElementTriP2), 3: (skfem.MeshTet, skfem.ElementTetP2)}


def on_given(grid: Grid, n: float) -> Callable[[], float]:
    """The lowest E of −4Δψ + n|x|²ψ = Eψ with quadratic elements."""
    shape, element = KINDS[grid[0].shape[1]]
    mesh = shape(*(array.T.copy() for array in grid))

    def energy() -> float:
        basis = skfem.Basis(mesh, element())
        H = skfem.BilinearForm(
            lambda u, v, w: 4 * dot(grad(u), grad(v)) + n * dot(w.x, w.x) * u * v
        )
        mass = skfem.BilinearForm(lambda u, v, w: u * v)
        H, mass = skfem.condense(
            H.assemble(basis), mass.assemble(basis), D=basis.get_dofs(), expand=False
        )
        return eigsh(H, k=1, M=mass, sigma=0)[0][0]

    return energy
