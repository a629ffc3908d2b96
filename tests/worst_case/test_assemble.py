"""`assemble` against plain scikit-fem forms and known spectra."""

import basix
import numpy as np
import pytest
import skfem
from known_states import rough_cube
from scipy.linalg import eigvalsh

import femprior as fp

CELLS = {
    1: basix.CellType.interval,
    2: basix.CellType.triangle,
    3: basix.CellType.tetrahedron,
}
ELEMENTS = {1: skfem.ElementLineP2, 2: skfem.ElementTriP2, 3: skfem.ElementTetP2}


def fields(x, k):
    """v (k, p, ...), quadratic so that its interpolant is itself, and div v (k, ...)."""
    p = len(x)
    v = [
        [
            (i == j) + (1 + i + j) * x[i] * (x[i] + x[i - 1] * (p > 1)) / 4
            for i in range(p)
        ]
        for j in range(k)
    ]
    divergence = [
        sum((1 + i + j) * (2 * x[i] + x[i - 1] * (p > 1)) / 4 for i in range(p))
        for j in range(k)
    ]
    return np.array(v), np.array(divergence)


def fisher(*x):
    return np.array(
        [[(1 + x[i]) * (i == j) + 0.3 for i in range(len(x))] for j in range(len(x))]
    )


def plain_forms(basis, k):
    """The stiffness, the potential and the mass, as their integrands read."""

    x = np.asarray(basis.global_coordinates())
    v, divergence = fields(x, k)
    M = np.einsum("ka...,ab...,kb...->...", v, fisher(*x), v)

    def D(psi):
        return divergence * psi + 2 * (v * psi.grad).sum(axis=1)

    integrands = (
        lambda psi, phi, w: (D(psi) * D(phi)).sum(axis=0),
        lambda psi, phi, w: M * psi * phi,
        lambda psi, phi, w: psi * phi,
    )
    return [
        skfem.BilinearForm(integrand).assemble(basis).toarray()
        for integrand in integrands
    ]


def varying(p, k):
    domain = rough_cube(p, 5 - p, low=0.5, high=3)
    return fp.Problem(
        domain,
        fisher,
        n=7,
        target=list("xyz"[:k]),
        direction=lambda *x: fields(x, k)[0],
    )


@pytest.mark.parametrize(
    ("p", "k", "order"),
    [(1, 1, 1), (1, 1, 6), (2, 1, 2), (2, 2, 1), (2, 2, 4), (3, 2, 1), (3, 3, 2)],
)
def test_the_matrices_are_those_of_plain_forms_on_the_same_basis(p, k, order):
    matrices = fp.assemble(varying(p, k), order=order)
    ours = matrices.stiffness, matrices.potential, matrices.mass
    for matrix, plain in zip(ours, plain_forms(matrices.basis, k), strict=True):
        assert np.abs(matrix.toarray() - plain).max() < 1e-12 * np.abs(plain).max()
    assert set(matrices.interior) == set(
        matrices.basis.complement_dofs(matrices.basis.get_dofs())
    )


@pytest.mark.parametrize("p", [1, 2, 3])
def test_the_spectrum_and_solve_match_scikit_fems_own_elements(p):
    problem = varying(p, p)
    matrices = fp.assemble(problem)
    points, weights = basix.make_quadrature(CELLS[p], 9)  # exact for these integrands
    basis = skfem.Basis(
        matrices.basis.mesh, ELEMENTS[p](), quadrature=(points.T, weights)
    )
    stiffness, potential, mass = plain_forms(basis, p)
    interior = np.ix_(*[basis.complement_dofs(basis.get_dofs())] * 2)
    plain = eigvalsh((stiffness + 7 * potential)[interior], mass[interior])
    assert matrices.eigenvalues(3) == pytest.approx(plain[:3], rel=1e-10)
    assert 0 <= fp.solve(problem, adapt=False, tol=1e-6).energy / plain[0] - 1 <= 1e-6


def test_the_square_has_its_known_spectrum_with_repeats():
    matrices = fp.assemble(
        fp.Problem(fp.box((0, 1), (0, 1)), 1, n=3, direction="gradient"), order=12
    )
    assert matrices.eigenvalues(6) == pytest.approx(
        6 + 4 * np.pi**2 * np.array([2, 5, 5, 8, 10, 10]), rel=1e-9
    )
    with pytest.raises(fp.InputError, match="interior unknowns"):
        matrices.eigenvalues(10**6)


def test_the_mass_of_a_curved_mesh_sums_to_the_area_of_the_disc():
    assert fp.assemble(
        fp.Problem(fp.ball((3, 4), 2), 1), order=8
    ).mass.sum() == pytest.approx(4 * np.pi, rel=1e-6)
