"""The weak form, `assemble` and the fast kernel: against each other, forms written
out here, and known spectra."""

import basix
import meshio
import numpy as np
import pytest
import skfem
from known_states import rough_cube
from scipy.linalg import eigvalsh

import femprior as fp
from femprior.fem.element import Rule
from femprior.fem.space import Space
from femprior.worst_case.ground.hamiltonian import hamiltonian_of
from femprior.worst_case.ground.kernel import CellMatrices, DiscreteHamiltonian

CELLS = {
    1: basix.CellType.interval,
    2: basix.CellType.triangle,
    3: basix.CellType.tetrahedron,
}
ELEMENTS = {1: skfem.ElementLineP2, 2: skfem.ElementTriP2, 3: skfem.ElementTetP2}


def fields(x, k):
    """v (k, p, ...), which is quadratic and its own interpolant, and div v."""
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
    [
        (1, 1, 1),
        (1, 1, 6),
        (2, 1, 2),
        (2, 2, 1),
        (2, 2, 7),
        (2, 2, 4),
        (3, 2, 1),
        (3, 3, 2),
    ],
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


KERNEL_CASES = {
    "varying v, 1-D": (lambda: varying(1, 1), 6),
    "varying v, one target": (lambda: varying(2, 1), 1),
    "varying v, 2-D": (lambda: varying(2, 2), 6),
    "varying v, 3-D": (lambda: varying(3, 3), 2),
    "constant v": (lambda: varying(3, 2).replace(direction="gradient"), 3),
    "curved, constant v": (lambda: fp.Problem(fp.ball((3, 4), 2), 1, n=5), 4),
    "curved, default v": (lambda: fp.Problem(fp.ball((3, 4), 2), fisher, n=5), 3),
}


@pytest.mark.parametrize("name", KERNEL_CASES)
def test_the_kernel_of_solve_gives_the_matrices_of_the_weak_form(name):
    make, order = KERNEL_CASES[name]
    problem = make()
    forms = fp.assemble(problem, order=order)
    interior = np.ix_(forms.interior, forms.interior)
    space = Space(problem.domain.mesh, order)
    rule = Rule(forms.basis.X, forms.basis.W)
    kernel = CellMatrices(DiscreteHamiltonian(hamiltonian_of(problem), space, rule))

    H = (forms.stiffness + problem.n * forms.potential).toarray()[interior]
    mass = forms.mass.toarray()[interior]
    assert np.abs(kernel.mass.dense() - mass).max() < 1e-12 * mass.max()
    shifted = H - kernel.shift * mass
    assert np.abs(kernel.energy.dense() - shifted).max() < 1e-12 * H.max()


@pytest.mark.parametrize("p", [1, 2])
def test_the_certificate_integrates_the_weak_form(p):
    problem = varying(p, p)
    result = fp.solve(problem, adapt=False, tol=1e-9)
    matrices = fp.assemble(problem)
    psi = np.zeros(matrices.basis.N)
    psi[matrices.basis.element_dofs.T] = result.proof.psi.values
    _, M, P = result.terms
    assert psi @ matrices.mass @ psi == pytest.approx(1, rel=1e-9)
    assert psi @ matrices.potential @ psi == pytest.approx(M, rel=1e-9)
    assert psi @ matrices.stiffness @ psi == pytest.approx(P, rel=1e-9)


def separate_squares(count):
    square = skfem.MeshTri().refined(2)
    points = np.vstack([square.p.T + np.array([2 * i, 0]) for i in range(count)])
    cells = np.vstack([square.t.T + i * square.nvertices for i in range(count)])
    return fp.read_mesh(meshio.Mesh(points, [("triangle", cells)]))


@pytest.mark.parametrize(("count", "k"), [(8, 7), (8, 8), (5, 12), (20, 22)])
def test_repeated_eigenvalues_are_not_skipped(count, k):
    """Oracle: the spectrum of one square by LAPACK, repeated for each square."""

    def matrices(count):
        return fp.assemble(fp.Problem(separate_squares(count), 0, direction="gradient"))

    one = matrices(1)
    interior = np.ix_(one.interior, one.interior)
    single = eigvalsh(one.stiffness.toarray()[interior], one.mass.toarray()[interior])
    expected = np.repeat(single, count)[:k]
    assert matrices(count).eigenvalues(k) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("n", [1, 1e6, 1e12])
def test_a_crowded_spectrum_is_that_of_the_matrices(n):
    """With one target, the eigenvalues crowd at the bottom of the spectrum."""
    problem = fp.Problem(rough_cube(2, 8), "1 + y^2", n=n, target="x")
    matrices = fp.assemble(problem, order=3)
    interior = np.ix_(matrices.interior, matrices.interior)
    H = (matrices.stiffness + n * matrices.potential).toarray()[interior]
    expected = eigvalsh(H, matrices.mass.toarray()[interior])[:4]
    assert matrices.eigenvalues(4) == pytest.approx(expected, rel=1e-10)
