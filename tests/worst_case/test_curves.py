"""One target among several parameters."""

import warnings

import cloudpickle
import meshio
import numpy as np
import pytest
import shapely
import skfem
import sympy
from scipy.integrate import solve_ivp
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import brentq, minimize_scalar
from scipy.special import airy, ndtr

import femprior as fp
from femprior.domains.region import Region
from femprior.worst_case.curve.combination import with_one_target
from femprior.worst_case.ground.adaptive import Settings
from femprior.worst_case.solve import unwarned

SQUARE = fp.box((-1, 1), (-1, 1))
DISC = fp.ball((0, 0), 1)
L_SHAPE = [(-1, -1), (0, -1), (0, 0), (1, 0), (1, 1), (-1, 1)]
OUTER = [(-2, -2), (2, -2), (2, 2), (-2, 2)]
WELL = 120.6121533478  # −4ψ'' + 100 (1 + x²) ψ on (−1, 1), by a spectral method
COUPLED = "[[2 + x*y, sin(x + y)], [sin(x + y), 1.5 + y]]"
TOL = 1e-6


def free(length, potential=0.0):
    """The closed form for a constant potential."""
    return potential + 4 * np.pi**2 / length**2


def assert_reaches(problem, energy, tol=TOL):
    """From the safe side, with an honest error estimate, on a curve inside Θ."""
    result = fp.solve(problem, tol=tol)
    excess = result.energy / energy - 1
    assert result.converged
    assert -1e-11 <= excess <= min(tol, 3 * result.discretization_error + 1e-10)
    assert problem.domain.contains(result.curve.points).all()
    return result


@pytest.mark.parametrize(
    ("domain", "fisher", "direction", "n", "energy"),
    [
        (SQUARE, "diag(1 + x^2 + (y - 0.3)^2, 1)", (1, 0), 100, WELL),
        (SQUARE, "diag(2 + x^2 + y, 1)", (1, 0), 100, WELL),
        (SQUARE, "diag(1 + x^2 + (y - 0.3*x^2 - 0.2)^2, 0)", "[1, 0.6*x]", 100, WELL),
        (SQUARE, "diag(1, 0)", (1, 1), 1, free(2, 1)),
        (DISC, 1, (1, 0), 1, free(2, 1)),
        (SQUARE, "diag(4, 0)", None, 1, free(2, 4)),
        (SQUARE, "diag(4, 0)", None, 0, free(2)),
        # A harmonic well, 500 times narrower than Θ, beats a wide one.
        (
            SQUARE,
            "diag(min(1 + x^2 + y^2, 0.5 + 2500*((x - 0.637)^2 + (y + 0.41)^2)), 1)",
            None,
            1e10,
            5.01e9,
        ),
        # A step in the potential: the root of one transcendental equation.
        (
            fp.box((0, 1), (0, 1)),
            "diag(where(x < 1/3, 0, 1) + (y - 0.4)^2, 1)",
            None,
            400,
            199.910898264,
        ),
        # The line along the edge that ends in the re-entrant corner, and the one that
        # touches that corner.
        (fp.polygon(L_SHAPE), "diag(2 + y, 0)", (1, 0), 1, free(2, 2)),
        (fp.polygon(L_SHAPE), "diag(1, 0)", (1, 1), 1, free(2, 1)),
        # An oblique edge.
        (fp.polygon([(0, 0), (3, 1), (0, 1)]), "diag(1, 0)", (1, 1 / 3), 1, free(3, 1)),
        # A wall far thinner than any sampling of the curve would notice.
        (
            fp.polygon(OUTER, [[(0.3, -1), (0.300001, -1), (0.300001, 1), (0.3, 1)]]),
            "diag(y^2, 0)",
            (1, 0),
            1,
            free(4, 1),
        ),
        (fp.box(*[(-1, 1)] * 3), "diag(1, 0, 0)", (1, 1, 1), 1, free(2, 1)),
        (fp.ball((0, 0, 0), 1), 1, (1, 0.3, 0.2), 1, 1.13 * free(2, 1)),
        (
            fp.polygon(L_SHAPE) * fp.interval(0, 1),
            "diag(2 + y + (z - 0.2)^2, 0, 0)",
            (1, 0, 0),
            1,
            free(2, 2),
        ),
    ],
)
def test_energy_matches_known_values(domain, fisher, direction, n, energy):
    assert_reaches(
        fp.Problem(domain, fisher, n=n, target="x", direction=direction), energy
    )


def test_twenty_parameters_match_the_spectral_value():
    nuisances = " + ".join(f"(x{i} - 0.3)^2" for i in range(2, 21))
    problem = fp.Problem(
        fp.box(*[(-1, 1)] * 20),
        f"diag(1 + x1^2 + {nuisances}{', 1' * 19})",
        n=100,
        target="x1",
    )
    result = assert_reaches(problem, WELL)
    assert result.mode[1:] == pytest.approx(0.3, abs=1e-3)


def test_several_targets_past_three_parameters_get_their_hardest_combination():
    # The variance is 1 along (1, 1, 0, 0), and a tenth of that across it.
    hardest = np.array([1, 1, 0, 0]) / np.sqrt(2)
    fisher = 10 * np.eye(4) - 9 * np.outer(hardest, hardest)
    problem = fp.Problem(fp.box(*[(-1, 1)] * 4), fisher, n=3, target=["x1", "x2", "x3"])
    result = assert_reaches(problem, free(2 * np.sqrt(2), 3))
    assert "hardest combination of the 3 targets" in result.hint
    assert fp.verify(problem, result) == pytest.approx(result.bound, rel=TOL)
    with pytest.warns(fp.ConvergenceWarning):
        best = fp.tighten(problem)
    diagonal = fp.tighten(fp.Problem(fp.interval(0, 2 * np.sqrt(2)), 1, n=3))
    assert 0.99 * diagonal.bound < best.bound < 1.2 / 3
    assert best.hint == result.hint


@pytest.mark.parametrize(
    "target",
    [
        ["x1^3", "x2 + x1"],
        "[x1^3, x2 + x1]",
        "1 * [x1^3, x2 + x1]",
        [sympy.Symbol("x1") ** 3, "x2 + x1"],
        sympy.Matrix(sympy.sympify("[x1**3, x2 + x1]")),
    ],
)
def test_a_combination_of_formulas_is_a_formula(target):
    problem = fp.Problem(fp.box(*[(-1, 1)] * 4), 1, target=target)
    single, (a, b) = with_one_target(problem)
    theta = problem.domain.sample(5)
    x1, x2 = theta[:2]
    assert single.targets.values(theta)[0] == pytest.approx(a * x1**3 + b * (x2 + x1))
    slopes = single.targets.field.derivative(theta)[0, 0]
    assert slopes == pytest.approx(3 * a * x1**2 + b, rel=1e-14)
    assert single.targets.field.enclose


def test_a_message_names_the_targets_of_a_combination():
    def step(*theta):
        return np.sign(theta[1])

    for second in ("sign(x2)", step):
        problem = fp.Problem(fp.box(*[(-1, 1)] * 4), 1, target=["sign(x1)", second])
        with pytest.raises(fp.InputError, match=r"target 1\*(\(sign\(x|step)"):
            fp.solve(problem)


def test_a_range_of_two_turns_gives_the_same_bound_wherever_it_starts():
    """Each range holds a whole copy of the hardest curve."""
    fisher = "[[3, 1], [1, 2 + cos(x)]]"
    domains = [fp.box((low, low + 4 * np.pi), (1, 2)) for low in (0, -np.pi, -2.1)]
    bounds = [fp.solve(fp.Problem(d, fisher, n=30, target="y")).bound for d in domains]
    assert bounds == pytest.approx([max(bounds)] * 3, rel=1e-4)


def test_the_main_diagonal_of_a_cube_meets_all_its_faces_at_once():
    cube = fp.box(*[(k, k + 2) for k in range(8)])
    assert_reaches(fp.Problem(cube, 1, target="x1", direction=[1] * 8), free(2, 8))


def test_coupled_nuisances_find_the_bottom_of_a_quadratic_form():
    rng = np.random.default_rng(3)
    mixing = rng.normal(size=(7, 7))
    centre = rng.uniform(-0.8, 0.8, (7, 1))

    def fisher(x, *rest):
        return 1 + x**2 + ((mixing @ (np.array(rest) - centre)) ** 2).sum(axis=0)

    assert_reaches(fp.Problem(fp.box(*[(-1, 1)] * 8), fisher, n=100, target="x1"), WELL)


def test_nuisances_are_refined_while_the_curve_rests_on_a_re_entrant_corner():
    def fisher(x, y, *rest):
        offsets = np.array(rest) - 0.3 * x
        return np.exp(y) * (1 + (offsets**2).sum(axis=0))

    # Along y = 0 the mean of (θ − 0.3x)² is least at θ = 0, which leaves 1 + 0.45x²
    # for five nuisances.
    domain = fp.polygon(L_SHAPE) * fp.box(*[(-0.5, 1)] * 5)
    alone = fp.solve(fp.Problem(fp.interval(-1, 1), "1 + 0.45*x^2", n=3), tol=1e-11)
    assert_reaches(
        fp.Problem(domain, fisher, n=3, target="x1", direction=np.eye(7)[0]),
        alone.energy,
    )


def test_a_curve_across_a_corner_at_large_n_matches_airy_functions():
    # The line from (−1, −1 + 0.7ℓ) to (−1 + ℓ, −1) has M = 1 + 1.4ℓ − 0.4s. The least
    # energy is over ℓ.
    n = 1e10
    scale = 1e9 ** (1 / 3)

    def energy(length):
        def mismatch(level):
            (a, _, b, _), (c, _, d, _) = airy(-level), airy(scale * length - level)
            return a * d - b * c

        box = (np.pi / (scale * length)) ** 2
        return n * (1 + length) + 4 * scale**2 * brentq(
            mismatch, box, box + scale * length
        )

    least = minimize_scalar(energy, bounds=(1e-3, 3e-3), options={"xatol": 1e-9}).fun
    assert_reaches(
        fp.Problem(
            SQUARE, "diag(4 + x + 2*y, 0)", n=n, target="x", direction=(1, -0.7)
        ),
        least,
    )


def test_a_curve_that_leaves_and_returns_is_cut_to_its_longest_stretch():
    # The parabolas y = c − x² span x = −1 to 1 at most; higher ones give two short
    # stretches.
    strip = fp.box((-2, 2), (0, 1))
    assert_reaches(
        fp.Problem(strip, "diag(1, 0)", target="x", direction="[1, -2*x]"), free(2, 1)
    )


def test_a_slit_stops_curves():
    grid = skfem.MeshTri.init_tensor(np.linspace(-1, 1, 5), np.linspace(-1, 1, 5))
    right = grid.p[0, grid.t].mean(axis=0) > 0.5
    apart = skfem.MeshTri(
        np.hstack([grid.p, grid.p]), grid.t + right * grid.p.shape[1]
    ).remove_unused_nodes()
    assert_reaches(
        fp.Problem(fp.read_mesh(apart, merge=False), "diag(1, 0)", target="x"),
        free(1.5, 1),
    )


def test_a_curve_that_touches_the_boundary_does_not_slip_past_the_end_of_a_slit():
    # The parabola through (0, −1) would be twice as long as any real curve.
    left, right = (
        skfem.MeshTri.init_tensor(np.array(x), np.array([-1.0, 1]))
        for x in ([-1.0, 0], [0.0, 1])
    )
    cut = fp.read_mesh(
        skfem.MeshTri(np.hstack([left.p, right.p]), np.hstack([left.t, right.t + 4])),
        merge=False,
    )
    assert_reaches(
        fp.Problem(cut, "diag(1, 0)", target="x", direction="[1, 0.2*x]"), free(1, 1)
    )


def test_a_curve_along_a_kink_of_the_model_stays_under_a_plain_estimators_risk():
    # With the two readings a and b, 2a + |b| estimates x + y, with a mean-square error
    # of at most 9/n.
    model = fp.models.normal("[min(x, y), x - y]")
    result = fp.solve(
        fp.Problem(SQUARE, model=model, n=1e4, target="x + y", direction=(0.5, 0.5))
    )
    assert result.bound <= 9e-4
    assert result.bound == pytest.approx(1 / free(4, 1e4 / 4), rel=1e-4)


def sorted_modes(s, c):
    """F of the first two excited modes, for sources at c ± s/2, to leading order."""
    first, second = c**2 + s**2 / 4, c**4 + 1.5 * c**2 * s**2 + s**4 / 16
    a = np.array([s / 2, 2 * c])
    b = np.array([3 * c**2 * s + s**3 / 4, 4 * c**3 + 3 * c * s**2])
    return a * a[:, None] / first + 1e-3 * b * b[:, None] / second


def test_a_stiff_default_field_matches_radau_and_finite_differences():
    # The curve from the corner turns sharply into the line c = 0, where F is singular.
    n = 100
    G = np.pi**2 / 3 * 12 / np.array([16, 2]) ** 2
    problem = fp.Problem(
        fp.box(s=(0, 16), c=(-1, 1)), lambda s, c: sorted_modes(s, c), n=n, target="s"
    )
    result = fp.solve(problem)

    def slope(s, c):
        F = n * sorted_modes(s, c)
        return -F[0, 1] / (F[1, 1] + G[1])

    s, h = np.linspace(0, 4, 100_001, retstep=True)
    c = solve_ivp(
        lambda s, c: [slope(s, c[0])], (0, 4), [1], "Radau", s, rtol=1e-9, atol=1e-12
    ).y[0]
    v = np.array([1 + 0 * s, slope(s, c)])
    V = n * np.einsum("am,abm,bm->m", v, sorted_modes(s, c), v)[1:-1]
    energy = eigh_tridiagonal(
        V + 8 / h**2, np.full(len(V) - 1, -4 / h**2), True, "i", (0, 0)
    )[0]
    assert result.converged and result.energy == pytest.approx(energy, rel=1e-4)


@pytest.mark.filterwarnings("ignore::femprior.ConvergenceWarning")
def test_a_curve_that_attracts_all_others_gives_the_spectral_value():
    field = "[1, -1e6 * (y - 0.5*sin(3*x))]"
    result = fp.solve(
        fp.Problem(SQUARE, "diag(1 + x^2, 0)", n=100, target="x", direction=field)
    )
    assert 0 <= result.energy / WELL - 1 + 1e-11 <= 1e-4


def test_a_jump_in_fisher_elsewhere_leaves_the_default_field_as_it_is():
    # The jump lies beyond y = 0.9. The default curves y = x²/4 + c have M = 1, but for
    # terms in 1/n.
    problem = fp.Problem(
        SQUARE, "[[1 + x^2/4, -x/2], [-x/2, where(y > 0.9, 3, 1)]]", n=1e4, target="x"
    )
    assert fp.solve(problem).energy == pytest.approx(free(2, 1e4), rel=1e-5)


def test_an_angle_on_a_ring_runs_once_around_the_rim():
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    domain = fp.polygon(OUTER, [0.5 * np.transpose([np.cos(angles), np.sin(angles)])])
    fisher = "(1 + (sqrt(x^2 + y^2) - 1.5)^2) / (x^2 + y^2)"
    problem = fp.Problem(
        domain, fisher, n=10, target="arctan2(y, x)", direction="[-y, x]"
    )
    assert_reaches(problem, free(2 * np.pi, 10), 1e-4)


def test_closed_curves_on_a_curved_boundary_match_the_rim_as_an_interval():
    result = fp.solve(fp.Problem(DISC, 1, n=10, target="x", direction="[-y, x]"))
    rim = fp.tighten(
        fp.Problem(fp.interval(-1.5, 4.6), 1, n=10, target="cos(x)", direction=1),
        tol=1e-5,
    )
    assert result.bound == pytest.approx(rim.bound, rel=2e-4)
    assert np.hypot(*result.curve.points) == pytest.approx(1, abs=1e-4)


def test_a_zero_of_the_field_matches_the_problem_without_the_nuisance():
    result = fp.solve(fp.Problem(SQUARE, 1, n=10, target="x", direction="[x, -y]"))
    alone = fp.tighten(
        fp.Problem(fp.interval(-16, 0), "exp(2*x)", n=10, target="exp(x)", direction=1),
        tol=1e-5,
    )
    assert result.bound == pytest.approx(alone.bound, rel=2e-4)


def test_a_target_with_a_flat_point_gives_the_bound_without_the_nuisances():
    problem = fp.Problem(
        fp.box(*[(-1, 1)] * 3), "1 + (y - 0.2)^2 + z", n=10, target="x^2"
    )
    alone = fp.solve(fp.Problem(fp.interval(-1, 1), 0, target="x^2"))
    # Their fields are capped alike.
    assert fp.solve(problem).bound == pytest.approx(alone.bound, rel=0.02)


def test_three_parameters_with_varying_n_are_invariant_under_a_change_of_one():
    fisher = "[[1 + x^2 + ({y} - 0.4)^2, 0, 0], [0, 1, 0], [0, 0, 1]]"
    bounds = [
        fp.solve(
            fp.Problem(
                fp.box((0, 3), ends, (0, 1)),
                fisher.format(y=y),
                target="x",
                direction="natural",
            )
        ).bound
        for y, ends in (("y", (0, 1)), ("log(y)", (1, np.e)))
    ]
    assert bounds[0] == pytest.approx(bounds[1], rel=1e-4)


def test_varying_n_gives_the_one_parameter_reference_values():
    problem = fp.Problem(
        fp.box((0, 3), (0, 1)),
        "diag(1 + x^2, 1)",
        n=50,
        target="x",
        direction="natural",
    )
    assert fp.solve(problem, tol=TOL).bound == pytest.approx(0.00218452702965, rel=TOL)
    assert unwarned(problem, Settings(TOL), best_prior=True).bound == pytest.approx(
        0.01042825, rel=2e-6
    )


def test_curves_are_ranked_by_bound_not_by_energy():
    # The field's length cancels from the bound, which is best at y = 0.5; the energy is
    # least at y = −1.
    problem = fp.Problem(SQUARE, "1 + (y - 0.5)^2", target="x", direction="[2 + y, 0]")
    assert 1 - TOL <= fp.solve(problem, tol=TOL).bound * free(2, 1) <= 1


def test_an_unknown_noise_level_is_worst_at_its_largest():
    model = fp.models.normal("x", "y")
    assert_reaches(
        fp.Problem(fp.box((-1, 1), (0.5, 2)), model=model, n=30, target="x"),
        free(2, 30 / 4),
    )


def scanned_energy(information, slope, n):
    """The least energy of many lines y = c + slope · x, by finite differences."""
    energies = []
    for offset in np.linspace(-1, 1, 81):
        ends = np.clip(np.sort([(-1 - offset) / slope, (1 - offset) / slope]), -1, 1)
        x, h = np.linspace(*ends, 402, retstep=True)
        V = n * information(x[1:-1], offset + slope * x[1:-1]) * (1 + slope**2)
        matrix = 8 / h**2 + V, np.full(399, -4 / h**2)
        energies.append(eigh_tridiagonal(*matrix, True, "i", (0, 0))[0])
    return min(energies)


@pytest.mark.parametrize("seed", range(6))
def test_random_smooth_problems_beat_the_mesh_and_a_scan_of_lines(seed):
    rng = np.random.default_rng(seed)
    waves = rng.normal(0, 3, (4, 3))
    slope = rng.uniform(-1, 1)
    n = 10 ** rng.uniform(0, 3)

    def information(x, y):
        return np.exp(sum(np.sin(a * x + b * y + c) for a, b, c in waves) / 2)

    problem = fp.Problem(SQUARE, information, n=n, target="x", direction=(1, slope))
    energy = fp.solve(problem, tol=TOL).energy
    grid = skfem.MeshTri.init_tensor(*[np.linspace(-1, 1, 13)] * 2)
    with warnings.catch_warnings(action="ignore", category=fp.ConvergenceWarning):
        assert energy <= fp.solve(problem.replace(domain=grid), adapt=False).energy
    assert 0.98 <= energy / scanned_energy(information, slope, n) <= 1 + 1e-4


def test_a_blind_disc_is_crossed_on_its_diameter():
    # No derivative of F shows the way. The diameter is a square well of half-width 0.4.
    n = 1e4
    wave = brentq(lambda k: k * np.tan(0.4 * k) - np.sqrt(n / 4 - k**2), 0, 3.9)
    problem = fp.Problem(SQUARE, "hypot(x - 0.21, y + 0.13) > 0.4", n=n, target="x")
    assert 1 <= fp.solve(problem).energy / (4 * wave**2) <= 1 + 1e-4


def test_a_camera_is_evaluated_sparingly():
    # The reference is a search by the cross-entropy method, with 18 million points.
    edges = np.linspace(-6, 6, 25)[:, None]
    points = []

    def rates(separation, centroid, share):
        points.append(separation.size)
        left, right = (
            np.diff(ndtr(edges - centroid + side * separation / 2), axis=0)
            for side in (1, -1)
        )
        return share * left + (1 - share) * right + 1e-4

    domain = fp.box(separation=(0, 2), centroid=(-0.5, 0.5), share=(0.3, 0.7))
    model = fp.models.poisson(rates)
    result = fp.solve(fp.Problem(domain, model=model, n=1e4, target="separation"))
    assert result.rmse == pytest.approx(0.073358, rel=1e-4)
    assert sum(points) < 300_000


def test_a_nonlinear_change_of_parameters_leaves_the_bound_unchanged():
    def fisher(x, y):
        return np.array([[2 + x * y, np.sin(x + y)], [np.sin(x + y), 1.5 + y]])

    def moved_fisher(a, b):  # x = log a, y = sinh b
        slopes = np.array([1 / a, np.cosh(b)])
        return fisher(np.log(a), np.sinh(b)) * slopes * slopes[:, None]

    plain = fp.Problem(SQUARE, fisher, n=30, target="x", direction="[1, 0.3 + 0.4*x*y]")
    box = fp.box(a=(1 / np.e, np.e), b=(-np.arcsinh(1), np.arcsinh(1)))
    moved = fp.Problem(
        box,
        moved_fisher,
        n=30,
        target="log(a)",
        direction="[a, (0.3 + 0.4*log(a)*sinh(b)) / cosh(b)]",
    )
    assert fp.solve(moved, tol=TOL).bound == pytest.approx(
        fp.solve(plain, tol=TOL).bound, rel=TOL
    )


@pytest.mark.parametrize("scale", [1e9, 1e-9])
def test_rescaling_a_nuisance_leaves_the_default_bound_unchanged(scale):
    y = f"(y / {scale})"
    mixed = f"sin(x + {y}) / {scale}"
    fisher = f"[[2 + x*{y}, {mixed}], [{mixed}, (1.5 + {y}) / {scale}^2]]"
    scaled = fp.Problem(fp.box((-1, 1), (-scale, scale)), fisher, n=30, target="x")
    plain = fp.Problem(SQUARE, COUPLED, n=30, target="x")
    assert fp.solve(scaled, tol=TOL).bound == pytest.approx(
        fp.solve(plain, tol=TOL).bound, rel=TOL
    )


def test_the_model_is_called_rarely_and_only_inside_the_polygon():
    outline = shapely.Polygon(L_SHAPE).buffer(1e-12)
    calls = []

    def fisher(x, y):
        calls.append(np.all(shapely.contains_xy(outline, x, y)))
        return [[2 + x * y, np.sin(x + y)], [np.sin(x + y), 2 + y]]

    result = fp.solve(fp.Problem(fp.polygon(L_SHAPE), fisher, n=30, target="x"))
    assert all(calls) and len(calls) < 500
    assert outline.covers(shapely.LineString(result.curve.points.T))


def test_the_listed_curve_is_a_prior_with_the_reported_terms(tmp_path):
    problem = fp.Problem(SQUARE, COUPLED, n=30, target="x")
    result = fp.solve(problem)
    curve = result.curve
    tangent = np.gradient(curve.points, curve.s, axis=1)
    M = np.einsum("am,abm,bm->m", tangent, problem.fisher(*curve.points), tangent)
    assert np.trapezoid(curve.density, curve.s) == pytest.approx(1, rel=1e-4)
    assert np.trapezoid(M * curve.density, curve.s) == pytest.approx(
        result.terms.M, rel=1e-3
    )
    result.save(tmp_path / "curve.npz")
    for copy in (
        fp.load(tmp_path / "curve.npz"),
        cloudpickle.loads(cloudpickle.dumps(result)),
    ):
        assert copy.bound == result.bound and np.array_equal(
            copy.curve.points, curve.points
        )


def test_order_and_solver_reach_the_solve_on_the_curve():
    result = fp.solve(
        fp.Problem(SQUARE, "diag(4, 0)", target="x"), order=3, solver="arpack"
    )
    assert (result.order, result.solver) == (3, "arpack")
    assert 1 <= result.energy / free(2, 4) <= 1 + 1e-4


def test_segments_lie_in_a_polygon_when_shapely_says_so():
    holes = [[(-1, -1), (1, -0.9), (-1, -0.8)], [(0, 0), (1, 1), (0, 1e-4)]]
    start, stop = np.random.default_rng(0).uniform(-2.1, 2.1, (2, 2, 500))
    expected = shapely.covers(
        shapely.Polygon(OUTER, holes),
        shapely.linestrings(np.stack([start.T, stop.T], 1)),
    )
    assert np.array_equal(
        Region(fp.polygon(OUTER, holes)).holds_segments(start, stop), expected
    )


@pytest.mark.parametrize(("radius", "rings"), [(0.003, 9), (0.3, 2)])
def test_a_segment_that_grazes_a_curved_hole_is_not_held(radius, rings):
    """Parabolas through 16 points of a circle stay within 0.1% of it; chords, 8%."""
    nodes = np.outer(
        np.geomspace(radius, 1, rings + 1), np.exp(2j * np.pi * np.arange(8) / 8)
    )
    here = np.arange(8 * rings)
    ahead = here - here % 8 + (here + 1) % 8
    corners = np.hstack([[here, ahead, ahead + 8], [here, ahead + 8, here + 8]])
    ends = nodes.ravel()[corners]
    middles = (ends + ends[[1, 2, 0]]) / 2
    middles[0, :8] /= np.cos(np.pi / 8)
    points = np.concatenate([ends, middles]).T.ravel()
    cells = [("triangle6", np.arange(len(points)).reshape(-1, 6))]
    region = Region(
        fp.read_mesh(meshio.Mesh(np.column_stack([points.real, points.imag]), cells))
    )
    rng = np.random.default_rng(0)
    outward = np.exp(7j * rng.random(100))
    reach = rng.uniform(0.3, 0.8, (2, 100)) * [[1j], [-1j]]
    for share in (0.98, 0.998, 1.002):
        start, stop = (
            np.array([z.real, z.imag]) for z in outward * (share * radius + reach)
        )
        assert (region.holds_segments(start, stop) == (share > 1)).all()
