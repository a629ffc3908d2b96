"""Recheck a saved bound with scikit-fem and NumPy alone.

Any ψ that vanishes on the boundary and any continuous fields v_j prove the bound

    N² / (n M + P),   N = <Σ v_j·∇β_j>,   M = <Σ v_jᵀ F v_j>,   P = Σ ∫ (D_jψ)²,

where D_jψ = (div v_j) ψ + 2 v_j·∇ψ, and <·> is the mean over the prior ψ². Here the
targets β are x and y on an L-shaped domain, and F = 1 + x² + y² times the identity.
"""

import numpy as np
import skfem

import femprior as fp

# femprior only makes the file. At order 2 its nodes are those of scikit-fem's element.
problem = fp.Problem("meshes/lshape.msh", fisher="1 + x^2 + y^2", n=100)
fp.solve(problem, order=2, tol=1e-2).save("run.npz")

run = np.load("run.npz")
assert run["field/kind"] == "lagrange"
assert run["field/order"] == run["density/psi/order"] == 2
folder = f"meshes/{run['density/psi/mesh']}/"
points = run[folder + "origin"] + run[folder + "scale"] * run[folder + "points"].T
mesh = skfem.MeshTri(points.T.copy(), run[folder + "cells"])
basis = skfem.Basis(mesh, skfem.ElementTriP2(), intorder=10)  # exact for this F
x, y = basis.global_coordinates()
assert not ((x > 0) & (y < 0)).any() and np.abs(points).max() <= 1  # inside the L


def function(nodal, zeros=()):
    """The continuous function with these values (6, cells), and 0 at some nodes."""
    values = basis.zeros()
    values[basis.element_dofs] = nodal
    values[np.array(zeros, int)] = 0
    return basis.interpolate(values)


psi = function(run["density/psi/values"].T, zeros=basis.get_dofs().all())
prior = psi**2 * basis.dx
N = M = P = 0.0
for j, components in enumerate(run["field/values"]):
    v = [function(nodal) for nodal in components]
    divergence = v[0].grad[0] + v[1].grad[1]
    derivative = divergence * psi + 2 * (v[0] * psi.grad[0] + v[1] * psi.grad[1])
    N += (v[j] * prior).sum() / prior.sum()
    M += ((1 + x**2 + y**2) * (v[0] ** 2 + v[1] ** 2) * prior).sum() / prior.sum()
    P += (derivative**2 * basis.dx).sum() / prior.sum()

bound = N**2 / (100 * M + P)
print(f"saved {run['bound']:.12f}, by hand {bound:.12f}")
assert run["bound"] <= bound <= run["bound"] * (1 + 1e-3)
