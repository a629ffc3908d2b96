"""The weak form of the D-operator, as scikit-fem forms.

For the prior ψ², the denominator of the Gill-Levit bound is quadratic in ψ:

    n⟨M⟩ + ⟨P⟩ = n · potential(ψ, ψ) + stiffness(ψ, ψ),    with mass(ψ, ψ) = 1.

Its least value E_min, among all ψ that vanish on the boundary, is the lowest
eigenvalue of the wave equation (3.9). The bound is then ⟨N⟩² / E_min.

The equation numbers are Tsang's. He has one target; here the sums run over one
vector field v_j for each of k targets. The forms take their coefficients at the
quadrature points: `v` (k, p, cells, points), `div_v` (k, cells, points), and
`M` = Σ v_jᵀ F v_j (cells, points).

References
----------
M. Tsang, "Physics-inspired forms of the Bayesian Cramér-Rao bound" (2020), section III.

Examples
--------
A normal mean in (−1, 1), with F = v = n = 1, has E_min = 1 + π² = 10.8696.

>>> import skfem
>>> from scipy.sparse.linalg import eigsh
>>> mesh = skfem.MeshLine(np.linspace(-1, 1, 41))
>>> basis = skfem.Basis(mesh, skfem.ElementLineP2())
>>> one = np.ones_like(basis.dx)
>>> H = stiffness.assemble(basis, v=one[None, None], div_v=0)
>>> H += potential.assemble(basis, M=one)
>>> pencil = skfem.condense(H, mass.assemble(basis), D=basis.get_dofs(), expand=False)
>>> energies, _ = eigsh(pencil[0], 1, pencil[1], sigma=0)
>>> print(f"{energies[0]:.4f}")
10.8696
"""

import numpy as np
from skfem import BilinearForm, DiscreteField
from skfem.assembly.form.form import FormExtraParams

from femprior.arrays import Array


def D(psi: Array, grad_psi: Array, v: Array, div_v: Array | float) -> Array:
    """D_jψ = (div v_j) ψ + 2 v_j·∇ψ, with one row for each field (eq. 3.5)."""
    return div_v * psi + 2 * np.einsum("ja...,a...->j...", v, grad_psi)


@BilinearForm
def stiffness(psi: DiscreteField, phi: DiscreteField, w: FormExtraParams) -> Array:
    """⟨P⟩ = Σ ∫ (D_jψ)² (eq. 3.4)."""
    D_psi = D(psi, psi.grad, w.v, w.div_v)
    D_phi = D(phi, phi.grad, w.v, w.div_v)
    return (D_psi * D_phi).sum(axis=0)


@BilinearForm
def potential(psi: DiscreteField, phi: DiscreteField, w: FormExtraParams) -> Array:
    """⟨M⟩ = ∫ M ψ² (eq. 3.3)."""
    return w.M * psi * phi


@BilinearForm
def mass(psi: DiscreteField, phi: DiscreteField, w: FormExtraParams) -> Array:
    """∫ ψ², which is 1 for a prior (eq. 3.6)."""
    return psi * phi
