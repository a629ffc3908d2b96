"""The certificate and its quadrature, on hand-made proofs with closed forms.

Most use ψ = Π(1 − θ_a²) on a cube, for which <x²> = 1/7 and ∫(2 ∂ψ/∂x)² / ∫ψ² = 10.
"""

import numpy as np
import pytest
from made_results import interpolant
from numpy.polynomial import Polynomial

import femprior as fp
from femprior.certificate.curves import submodel
from femprior.certificate.gill_levit import gill_levit_bound
from femprior.certificate.proof import FluxField, LagrangeField, Proof
from femprior.certificate.recheck import rechecked_bound
from femprior.domains.paths import Paths
from femprior.fem.flux import Flux

LINE = fp.interval(-1, 1)
MARGINAL = Polynomial([1, 0, -1]) ** 2 * 15 / 16
TOL = 1e-7


def cube(p):
    return fp.box(*[(-1, 1)] * p)


def bubble(p, fields=None):
    """The proof with constant fields; by default the one along x."""
    psi = interpolant(cube(p), lambda *x: np.prod(1 - np.square(x), axis=0), 2 * p, 0)
    return Proof(psi, LagrangeField(np.eye(1, p) if fields is None else fields))


def parabolic_flux():
    """1 − x², with its divergence by the reference coordinate."""
    v = interpolant(LINE, lambda x: 1 - x**2, 2, 0)
    slope = interpolant(LINE, lambda x: -2 * x, 2, 0).values.T / v.mesh.affine[0][0, 0]
    return Flux(2, np.array([[slope, v.values.T]]))


def assert_just_below(found, exact, tol=10 * TOL, rounding=1e-13):
    assert exact * (1 - tol) <= found <= exact * (1 + rounding)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_the_terms_of_a_polynomial_problem(p):
    problem = fp.Problem(cube(p), "1 + x^2", n=3, target="2*x + x^3")
    found = gill_levit_bound(problem, bubble(p), TOL)
    assert found.terms == pytest.approx((2 + 3 / 7, 8 / 7, 10), rel=1e-6)
    assert_just_below(found.bound, (17 / 7) ** 2 / (24 / 7 + 10))


def test_the_error_matrix_is_that_of_van_trees():
    fisher = np.array([[2.0, 1.0], [1.0, 3.0]])
    exact = np.linalg.inv(4 * fisher + 10 * np.eye(2))
    problem = fp.Problem(cube(2), fisher, n=4)
    found = gill_levit_bound(problem, bubble(2, exact), TOL, matrix=True)
    assert found.matrix == pytest.approx(exact, rel=1e-9)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_a_thin_wall_of_information_counts_in_full(p, seed):
    random = np.random.default_rng(seed)
    centre = random.uniform(-0.9, 0.9)
    half = 10 ** random.uniform(-6, -1)
    wall = f"(abs(x - {centre}) < {half}) * {10 / half}"
    found = gill_levit_bound(fp.Problem(cube(p), wall, target="x"), bubble(p), TOL)
    nodes, weights = np.polynomial.legendre.leggauss(3)
    mean = 10 * weights @ MARGINAL(centre + half * nodes)
    # The wall's sides can be placed only to the rounding of the mesh.
    rounding = cube(p).mesh.rounding / half
    assert_just_below(found.bound, 1 / (mean + 10), 1e-3, rounding)


def test_an_integrable_singularity_and_a_pole():
    found = gill_levit_bound(fp.Problem(LINE, "1 / sqrt(1 - x^2)"), bubble(1), TOL)
    assert_just_below(found.bound, 1 / (45 * np.pi / 128 + 10))
    found = gill_levit_bound(fp.Problem(LINE, "1 / (x - 0.3)^2"), bubble(1), TOL)
    assert found.bound == 0
    assert found.pole == pytest.approx([0.3], abs=1e-6)


def test_a_varying_field_brings_its_divergence():
    """v = 1 − x² with a uniform prior has N = 2/3, M = 8/15 and P = 4/3."""
    psi = interpolant(LINE, np.ones_like, 1, 0)
    flux = parabolic_flux()
    nodal = LagrangeField(flux.nodal[:, 1:], 2)
    for field in (nodal, FluxField(flux), FluxField(flux, weighted=True)):
        found = rechecked_bound(fp.Problem(LINE, 1), Proof(psi, field))
        assert_just_below(found, (2 / 3) ** 2 / (8 / 15 + 4 / 3))


def test_a_flux_through_a_zero_of_the_prior_proves_next_to_nothing():
    """<P> diverges at the zero, which no rule samples."""
    psi = interpolant(LINE, lambda x: x - 0.3, 1, 0)
    proof = Proof(psi, FluxField(parabolic_flux()))
    assert rechecked_bound(fp.Problem(LINE, 1), proof) < 1e-3


def test_a_curve_has_the_information_of_its_tangent_and_ends_with_the_domain():
    """The parabola (s, s²) has <θ'ᵀθ'> = 1 + 4/7."""
    tangent = np.array([[[1.0, 1.0], [0.0, 0.0]], [[0.0, 0.0], [-2.0, 2.0]]])
    step = np.array([-1.0, 1.0])
    path = Paths(1, np.zeros(2, int), np.zeros(2), step, np.zeros((2, 2)), tangent)
    problem = fp.Problem(cube(2), 1, target="x + y")
    found = gill_levit_bound(submodel(problem, path), bubble(1), TOL)
    assert_just_below(found.bound, 1 / (11 / 7 + 10))
    lower = problem.replace(domain=fp.box((-1, 1), (-1, 0.25)))
    assert submodel(lower, path).domain.bounds[:, 0] == pytest.approx([-0.5, 0.5])


def test_the_rounding_of_a_short_curve_is_no_step_of_the_target():
    """No Gill-Levit bound passes the Cramér-Rao bound 1/n, at any width of prior."""
    problem = fp.Problem(cube(2), 1, target="x + y^2", n=1e40)
    ulp = np.spacing(0.3)
    corners = np.array([0.3 + ulp * np.arange(3), np.zeros(3)])
    curve = submodel(problem, Paths.polyline(np.array([0.0, 1, 2]), corners))
    for width in (1e-2, 1e-5):
        around_step = fp.interval(0.5 - width, 0.5 + width)
        psi = interpolant(around_step, lambda s, w=width: w**2 - (s - 0.5) ** 2, 2, 0)
        found = gill_levit_bound(curve, Proof(psi, LagrangeField(np.ones((1, 1)))), TOL)
        assert found.bound <= 1e-40
