"""Every bound of `solve` is true on any mesh, and comes with an honest error."""

import numpy as np
import pytest
from known_states import (
    ROUNDING,
    assert_meets,
    rough_cube,
    round_step_energy,
    solve_anyway,
    spectral_energy,
    step_energy,
)

import femprior as fp

PI2 = np.pi**2


def coarse_case(seed):
    """A generator, and a dimension, mesh size and order that leave an unknown."""
    random = np.random.default_rng(seed)
    p = 1 + seed % 3
    side = int(random.integers(2, (9, 6, 4)[p - 1]))
    order = int(random.integers(1, (7, 5, 3)[p - 1]))
    return random, p, side, order


@pytest.mark.parametrize("seed", range(18))
def test_a_coarse_mesh_never_passes_the_spectral_bound(seed):
    random, p, side, order = coarse_case(seed)
    n = 10 ** random.uniform(0, 4)
    centre, waves = random.uniform(0, (1, 30 / p**2))

    def along(x):
        return (x - centre) ** 2 + np.sin(waves * x) ** 2

    problem = fp.Problem(
        rough_cube(p, side, seed),
        lambda *x: sum(map(along, x)) / p,
        n=n,
        direction="gradient",
    )
    exact = p / spectral_energy(lambda x: n * along(x), 0, 1)
    assert (
        0
        < solve_anyway(problem, order=order, adapt=False, tol=1e-3).bound
        <= exact * (1 + ROUNDING)
    )


@pytest.mark.parametrize("seed", range(18))
def test_a_flat_jump_inside_cells_never_passes_the_exact_bound(seed):
    random, p, side, order = coarse_case(seed)
    place = random.uniform(0.1, 0.9)
    n = 10 ** random.uniform(0, 3.5)
    problem = fp.Problem(
        rough_cube(p, side, seed), f"(x > {place})/{p}", n=n, direction="gradient"
    )
    exact = p**2 / (step_energy(place, n) + 4 * PI2 * (p - 1))
    assert (
        0
        < solve_anyway(problem, order=order, adapt=False, tol=1e-3).bound
        <= exact * (1 + ROUNDING)
    )


@pytest.mark.parametrize("seed", range(7))
def test_a_curved_jump_inside_cells_never_passes_the_bessel_bound(seed):
    random = np.random.default_rng(seed)
    p = 2 + (seed > 5)
    radius = random.uniform(0.3, 0.9)
    n = 10 ** random.uniform(0, 3)
    order = int(random.integers(2, 14 - 3 * p))
    ball = fp.ball([0] * p, 1)
    problem = fp.Problem(
        ball, lambda *x: (sum(np.square(x)) > radius**2) / p, n=n, direction="gradient"
    )
    exact = p**2 / round_step_energy(p, radius, n)
    assert (
        0
        < solve_anyway(
            problem, order=order, adapt=False, tol={2: 1e-3, 3: 0.1}[p]
        ).bound
        <= exact * (1 + ROUNDING)
    )


def brute_force(result, fisher, direction, gradients, points):
    """The mass, N, M and P of the prior, by Gauss-Legendre and central differences."""
    p = len(result.names)
    corners = result.mesh.p[:, result.mesh.t]
    nodes, weights = np.polynomial.legendre.leggauss(points)
    cube = np.indices((points,) * p).reshape(p, -1)
    s = (nodes[cube] + 1) / 2
    # Duffy's map takes the cube onto the simplex.
    left = np.cumprod(np.vstack([np.ones(s.shape[1]), 1 - s[:-1]]), axis=0)
    edges = corners[:, 1:] - corners[:, :1]
    theta = (
        corners[:, 0, :, None] + np.einsum("abc,bq->acq", edges, s * left)
    ).reshape(p, -1)
    weight = np.outer(
        np.abs(np.linalg.det(edges.T)), (weights[cube] / 2 * left).prod(axis=0)
    ).ravel()

    def slope(f, axis):
        step = 1e-7 * np.eye(p)[:, [axis]]
        return (np.array(f(*(theta + step))) - np.array(f(*(theta - step)))) / 2e-7

    psi = result.wavefunction(*theta)
    v = np.array(direction(*theta))
    D = sum(
        slope(direction, a)[:, a] * psi + 2 * v[:, a] * slope(result.wavefunction, a)
        for a in range(p)
    )
    N = (v * gradients(*theta)).sum(axis=(0, 1))
    M = fisher(*theta) * (v**2).sum(axis=(0, 1))
    return np.array([psi**2, N * psi**2, M * psi**2, (D**2).sum(axis=0)]) @ weight


@pytest.mark.parametrize(
    ("p", "adapt"), [(1, False), (2, False), (3, False), (1, True), (2, True)]
)
def test_the_bound_is_a_brute_force_quadrature_of_the_returned_prior(p, adapt):
    """The direction is quadratic, so that the field which is used is the one given."""

    def fisher(*x):
        return np.exp(np.sin(4 * x[0]) - x[-1])

    def direction(*x):
        return [
            [(i == j) * (1 + x[j] ** 2) + 0.3 * x[i] * x[j - 1] for i in range(p)]
            for j in range(p)
        ]

    def gradients(*x):
        return np.eye(p)[:, :, None] * np.exp(x)

    targets = [f"exp({name})" for name in "xyz"[:p]]
    problem = fp.Problem(
        rough_cube(p, 2), fisher, n=40, target=targets, direction=direction
    )
    result = fp.solve(problem, adapt=adapt, order=None if adapt else 3, tol=1e-6)
    mass, N, M, P = brute_force(
        result, fisher, direction, gradients, points=result.order + 7
    )
    assert (mass, *result.terms) == pytest.approx((1, N, M, P), rel=1e-6)
    assert (
        -1e-8 <= 1 - result.bound / (N**2 / (40 * M + P)) <= 1e-6
    )  # the differences are good to 1e-8


@pytest.mark.parametrize("place", [0.013, 0.31, 0.4999, 0.77])
@pytest.mark.parametrize("tol", [1e-2, 1e-7])
def test_a_jump_is_counted_against_the_prior_as_exact_integration_would(place, tol):
    result = solve_anyway(
        fp.Problem(fp.interval(0, 1), f"x > {place}", n=300),
        order=3,
        adapt=False,
        tol=tol,
    )
    ends = np.unique([place, max(place, 0.5), 1])
    nodes, weights = np.polynomial.legendre.leggauss(4)
    halves = np.diff(ends)[:, None] / 2
    M = (result.prior(ends[:-1, None] + halves * (nodes + 1)) * halves * weights).sum()
    assert -1e-12 <= 300 * (result.terms.M - M) / result.energy <= tol


@pytest.mark.parametrize(("side", "order"), [(3, 2), (8, 1), (8, 2), (4, 4)])
def test_a_given_mesh_is_kept_and_its_error_estimated(side, order):
    domain = rough_cube(2, side)
    result = fp.solve(
        fp.Problem(domain, "(x^2 + y^2)/2", n=200, direction="gradient"),
        order=order,
        adapt=False,
    )
    error = 1 - result.bound * spectral_energy(lambda x: 200 * x**2, 0, 1) / 2
    assert (result.mesh.nelements, result.unknowns) == (
        2 * side**2,
        (order * side - 1) ** 2,
    )
    assert 0 < error <= 3 * result.discretization_error


@pytest.mark.parametrize("n", [0, 100, 1e6, 1e10])
@pytest.mark.parametrize("along_y", ["(y - 0.3)^2", "1 + y"])
def test_one_target_on_a_given_mesh_admits_its_distance_from_the_hardest_line(
    along_y, n
):
    fisher = f"[[1 + x^2 + {along_y}, 0], [0, 1]]"
    problem = fp.Problem(
        rough_cube(2, 8, low=-1), fisher, n=n, target="x", direction=(1, 0)
    )
    result = solve_anyway(problem, adapt=False)
    energy = n + (
        spectral_energy(lambda x: n * x**2, -1, 1) if n < 1e4 else 2 * np.sqrt(n)
    )
    error = 1 - result.bound * energy
    assert -ROUNDING <= error <= 3 * result.discretization_error
    assert error <= 1e-4 or not result.converged
    discrete = fp.assemble(problem).eigenvalues(1)[0]
    assert result.energy == pytest.approx(discrete, rel=1e-4)


@pytest.mark.parametrize(("along_z", "tol"), [("(z - 0.3)^2", 1e-2), ("1 + z", 3e-2)])
def test_two_targets_of_three_admit_their_distance_from_the_hardest_plane(along_z, tol):
    fisher = f"(1 + x^2 + y^2 + {along_z})/2"
    cube = fp.box(*[(-1, 1)] * 3)
    result = solve_anyway(
        fp.Problem(cube, fisher, n=10, target=["x", "y"], direction="gradient"), tol=tol
    )
    error = (
        1 - result.bound * (10 + 2 * spectral_energy(lambda x: 10 * x**2, -1, 1)) / 4
    )
    assert -ROUNDING <= error <= 3 * result.discretization_error
    assert error <= tol or not result.converged


def test_a_tolerance_out_of_reach_warns_and_still_gives_a_true_bound():
    """Near 1e9 floats are 1e-7 apart, too coarse for a well of width 1e-4."""
    with pytest.warns(fp.ConvergenceWarning):
        result = fp.solve(
            fp.Problem(fp.interval(1e9, 1e9 + 1), "(x - 1e9 - 0.25)^2", n=1e16),
            tol=1e-6,
        )
    assert not result.converged
    assert 0.9 < result.bound * 2e8 <= 1  # the oscillator has E = 2√n


def test_a_narrow_peak_of_information_is_seen():
    """It all but cuts (−1, 1) in two, so a cut at either side brackets the bound."""
    result = fp.solve(
        fp.Problem(fp.interval(-1, 1), "1 + 1e6*exp(-((x - 0.123)/1e-3)^2)"), tol=1e-6
    )
    assert 1 / (1 + 4 * PI2 / 1.11**2) < result.bound < 1 / (1 + 4 * PI2 / 1.133**2)


@pytest.mark.parametrize("n", [1e6, 1e12, 1e30])
@pytest.mark.parametrize("place", [1 / 3, 0.995])
def test_a_wall_of_any_height_is_placed_exactly(place, n):
    energy = step_energy(place, n) if n < 1e20 else 4 * PI2 / place**2
    assert_meets(
        fp.solve(fp.Problem(fp.interval(0, 1), f"x > {place}", n=n)), 1 / energy, 1e-4
    )


def test_information_that_spans_a_hundred_decades_lies_between_two_walls():
    result = fp.solve(fp.Problem(fp.interval(-1, 1), "exp(200*x)"))
    assert (
        result.converged
        and 1 / (1 + 4 * PI2) < result.bound < 1 / step_energy(0.55, 4 * np.exp(20)) * 4
    )


def test_a_thin_slab_is_not_lost_between_passes():
    """Oracle: the slab all but confines the state to the wider rectangle."""
    problem = fp.Problem(
        fp.box((-1, 1), (-1, 1)), "abs(x - 0.23) < 0.002", n=1e8, direction="gradient"
    )
    walled = np.pi**2 + 4 * np.pi**2 / 1.228**2
    assert fp.solve(problem, tol=3e-2).energy == pytest.approx(walled, rel=4e-2)


def test_a_skin_on_the_boundary_counts():
    """Oracle: a well whose wall of height V lets ψ in to the depth 2/√V."""
    result = fp.solve(fp.Problem(fp.interval(0, 1), "x < 1e-5", n=1e16), tol=1e-8)
    exact = (1 - 1e-5 + 2e-8) ** 2 / (4 * np.pi**2)
    assert exact * (1 - 1e-8) < result.bound <= exact


def test_a_kink_beside_a_vertex_matches_airy():
    """Oracle: V = n|x| has E = 4^(1/3) n^(2/3) |a₁'|. Only a probe sees the kink."""
    n = 3.4e9
    kink = -71 / 512 + 3e-5
    result = fp.solve(
        fp.Problem(fp.interval(-1, 1), f"0.8 + abs(x - {kink})", n=n), tol=1e-6
    )
    error = (
        1 - (0.8 * n + 4 ** (1 / 3) * n ** (2 / 3) * 1.018792971647471) / result.energy
    )
    assert 0 <= error <= 3 * result.discretization_error


@pytest.mark.parametrize(
    ("p", "n", "tol"),
    [(1, 1e-3, 1e-4), (1, 1e-3, 1e-2), (1, 1e-6, 1e-4), (2, 1e-6, 1e-4)],
)
def test_information_that_cannot_be_integrated_is_refused(p, n, tol):
    """Oracle: ∫ ψ²/|x − 0.3| diverges unless ψ(0.3) = 0, whatever its samples say."""
    with pytest.raises(fp.InputError, match=r"infinite at x=0\.3"):
        fp.solve(fp.Problem(fp.box(*[(0, 1)] * p), "1/abs(x - 0.3)", n=n), tol=tol)


def test_the_lowest_of_several_valleys_is_found():
    """Oracle: the problem separates, so its energy is a sum of two in 1-D."""
    across = "1 + sin(23.657*y + 0.562) + 0.1*y^2"
    along = "where(x < 0.631, 0.344, 1.344)"
    n = 7.1e4
    parts = [
        fp.Problem(fp.interval(-1, 1), f, n=n, names=[a])
        for f, a in [(across, "y"), (along, "x")]
    ]
    whole = fp.Problem(
        fp.box((-1, 1), (-1, 1)), f"({across} + {along})/2", n=n, direction="gradient"
    )
    exact = sum(fp.solve(part, tol=1e-9).energy for part in parts)
    assert exact * (1 - 1e-9) < fp.solve(whole, tol=1e-3).energy < exact * (1 + 1e-3)


def test_a_pole_on_one_side_of_a_kink_is_refused():
    model = fp.models.poisson("max(x - 0.4137, 0)")
    with pytest.raises(fp.InputError, match=r"infinite at x=0\.4137"):
        fp.solve(fp.Problem(fp.interval(0, 1), model=model))
