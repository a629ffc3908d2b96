"""Meshes fitted to wells, walls and corners meet the tolerance, and stay small."""

import meshio
import numpy as np
import pytest
from known_states import assert_meets, step_energy

import femprior as fp

# Jones, "Computing ultra-precise eigenvalues of the Laplacian within polygons".
HEXAGON = 4 * 7.155339133926055
L_SHAPE = 4 * 9.639723844021941
CORNERS = {
    HEXAGON: [(np.cos(k * np.pi / 3), np.sin(k * np.pi / 3)) for k in range(6)],
    L_SHAPE: [(0, 0), (1, 0), (1, 1), (-1, 1), (-1, -1), (0, -1)],
}


def oscillator(frequencies, n, seed, turned=True):
    """−4Δ + n Σ (ω_i u_i)² in a cube, with random axes u and centre; and its bound."""
    random = np.random.default_rng(seed)
    p = len(frequencies)
    axes = np.linalg.qr(random.normal(size=(p, p)))[0] if turned else np.eye(p)
    centre = random.uniform(-0.5, 0.5, p)
    rows = np.array(frequencies)[:, None] * axes

    def fisher(*theta):
        return ((np.stack(theta, axis=-1) - centre) @ rows.T) ** 2 @ np.ones(p) / p

    energy = sum(
        2 * np.sqrt(n) * frequency if frequency else np.pi**2
        for frequency in frequencies
    )
    return fp.Problem(
        fp.box(*[(-1, 1)] * p), fisher, n=n, direction="gradient"
    ), p**2 / energy


@pytest.mark.parametrize(
    ("frequencies", "tol", "most"),
    [
        ((1, 1), 1e-8, 4000),
        ((1, 30), 1e-8, 15_000),
        ((1, 1, 1), 1e-4, 25_000),
        ((1, 3, 8), 1e-3, 25_000),
    ],
)
def test_oscillators_anywhere_meet_their_exact_energy(frequencies, tol, most):
    problem, exact = oscillator(frequencies, 3e7, seed=sum(frequencies))
    result = fp.solve(problem, tol=tol)
    assert_meets(result, exact, tol)
    assert result.unknowns < most


def test_a_wall_at_a_huge_n_meets_its_separated_energy_on_long_cells():
    problem, exact = oscillator((1, 0), 1e12, seed=0, turned=False)
    result = fp.solve(problem, tol=1e-5)
    assert_meets(result, exact, 1e-5)
    assert result.unknowns < 40_000


def prism(corners, height):
    base = fp.polygon(corners).mesh
    count = base.points.shape[1]
    points = np.vstack(
        [np.c_[base.vertices.T, np.full(count, z)] for z in (0, height / 2, height)]
    )
    a, b, c = np.hstack([base.cells, base.cells + count])
    cells = np.hstack(
        [
            [a, b, c, c + count],
            [a, b, b + count, c + count],
            [a, a + count, b + count, c + count],
        ]
    )
    return fp.read_mesh(meshio.Mesh(points, [("tetra", cells.T)]))


@pytest.mark.parametrize("energy", CORNERS)
@pytest.mark.parametrize("tol", [1e-3, 1e-4])
def test_obtuse_and_re_entrant_corners_and_edges_meet_published_energies(energy, tol):
    flat = fp.polygon(CORNERS[energy])
    solid = prism(CORNERS[energy], 2)
    for domain, exact in (flat, 4 / energy), (solid, 9 / (energy + np.pi**2)):
        assert_meets(
            fp.solve(fp.Problem(domain, 0, direction="gradient"), tol=tol), exact, tol
        )


def test_noise_in_the_information_ends_refinement_below_the_bound_of_its_mean():
    """The ripple is too fine to matter to the oscillator, whose energy is known."""
    problem = fp.Problem(
        fp.box((-1, 1), (-1, 1)), "(1 + x^2 + y^2 + 1e-4*sin(1e7*(x + y^2)))/2", n=1e5
    )
    with pytest.warns(fp.ConvergenceWarning):
        result = fp.solve(problem.replace(direction="gradient"), tol=1e-9)
    assert (
        0
        <= 1 - result.bound * (1e5 + 4 * np.sqrt(1e5)) / 4
        <= result.discretization_error
        < 1e-3
    )
    assert result.unknowns < 5000


def test_a_loose_first_quadrature_is_not_taken_for_noise_at_a_step_of_known_energy():
    problem = fp.Problem(fp.interval(0, 1), "where(x < 0.574, 0.519, 1.519)", n=5.6e6)
    assert_meets(
        fp.solve(problem, tol=1e-11),
        1 / (0.519 * 5.6e6 + step_energy(0.574, 5.6e6)),
        1e-11,
    )
