"""`tighten` against exact and independently computed values, and its inequalities."""

import warnings
from itertools import pairwise

import cloudpickle
import numpy as np
import pytest
from scipy import integrate, optimize

import femprior as fp
from femprior.progress import watching

LINE = fp.interval(-1, 1)
SQUARE = fp.box((-1, 1), (-1, 1))
DISC = fp.ball((0, 0), 1)
NORMAL_MEAN = 0.30016992  # on (−1, 1), from the differential equation of `by_shooting`
BINOMIAL = fp.Problem(fp.interval(0, 1), "1/(x*(1 - x))", n=10)


def by_shooting(information, low, high):
    """The best bound t² for the target x.

    The bias falls from t to −t along b² + (1 + b′)²/nF = t².
    """

    def miss(t):
        def slope(x, b):
            return np.sqrt(information(x) * np.maximum(t * t - b * b, 0)) - 1

        bias = integrate.solve_ivp(slope, (low, high), [t], rtol=1e-10, atol=1e-12).y
        return bias[0, -1] + t

    return optimize.brentq(miss, 1e-3, (high - low) / 2, xtol=1e-10) ** 2


def brackets(result, value, tol, rounding=1e-7, gap=None):
    assert result.converged
    assert value * (1 - tol - rounding) <= result.bound <= value * (1 + rounding)
    assert value * (1 - rounding) <= result.ceiling <= result.bound * (1 + (gap or tol))


@pytest.mark.parametrize(
    ("problem", "value", "rounding"),
    [
        (fp.Problem(fp.interval(-0.5, 0.5), 1), 0.12686999, 1e-7),
        (fp.Problem(LINE, 1), NORMAL_MEAN, 1e-7),
        (fp.Problem(fp.interval(5e6 - 1, 5e6 + 1), 1), NORMAL_MEAN, 1e-7),
        (fp.Problem(fp.interval(-1e9, 1e9), 1e-18), 1e18 * NORMAL_MEAN, 1e-7),
        (BINOMIAL, 1 / (4 * (1 + np.sqrt(10)) ** 2), 1e-12),  # the minimax risk
        (BINOMIAL.replace(n=0.5), 1 / (4 * (1 + np.sqrt(0.5)) ** 2), 1e-12),
        (fp.Problem(fp.interval(0, 2), "x^2/8", n=1e4), 0.00966180, 1e-6),
        # The last bound scales like n^(−1/2).
        (fp.Problem(fp.interval(0, 2), "x^2/8", n=1e12), 0.00966180e-4, 1e-6),
        (fp.Problem(fp.interval(1, 2), 1, n=10, target="x^2"), 0.4301606, 2e-7),
        (fp.Problem(LINE, 1, n=0), 1, 1e-12),  # no data: half the range, squared
    ],
)
def test_bound_and_ceiling_enclose_the_reference_in_one_dimension(
    problem, value, rounding
):
    brackets(fp.tighten(problem, tol=1e-4), value, 1e-4, rounding)


@pytest.mark.parametrize(
    "information",
    [
        lambda x: 3 + 2 * x,
        lambda x: 5 * (x - 0.3) ** 2,
        lambda x: np.where(x < 1 / 3, 0.5, 4.0),
    ],
    ids=["slope", "zero", "jump"],
)
def test_bound_and_ceiling_enclose_the_solution_of_the_bias_equation(information):
    result = fp.tighten(fp.Problem(LINE, information), tol=1e-5)
    brackets(result, by_shooting(information, -1, 1), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("problem", "value"),
    [
        (fp.Problem(fp.interval(1, 2), 1, n=10, target="x^2", direction=1), 0.1862627),
        (
            fp.Problem(fp.interval(0, 3), "1 + x^2", n=50, direction="natural"),
            0.01042825,
        ),
    ],
)
def test_a_fixed_direction_gives_the_computed_best_prior_and_the_free_ceiling(
    problem, value
):
    result = fp.tighten(problem, tol=1e-4)
    free = fp.tighten(problem.replace(direction=None), tol=1e-4)
    assert result.bound == pytest.approx(value, rel=1e-6)
    assert result.ceiling == pytest.approx(free.ceiling, rel=2e-4)


def test_the_disc_gives_its_computed_value_and_the_best_field_for_its_prior_no_less():
    problem = fp.Problem(DISC, 1)
    result = fp.tighten(problem)
    brackets(result, 0.5141, 1e-2, 1e-4)
    assert (
        result.bound * (1 - 1e-4)
        <= fp.bounds.gill_levit(problem, result, tol=1e-4).bound
        <= 0.51415
    )


def test_the_ball_gives_two_thirds_with_its_mass_on_the_sphere():
    result = fp.tighten(fp.Problem(fp.ball((0, 0, 0), 1), 1), tol=0.05)
    brackets(result, 2 / 3, 0.05)
    assert result.prior.boundary_mass > 0.95


def test_the_cube_gives_three_times_the_interval_with_mass_on_its_edges_and_corners():
    result = fp.tighten(fp.Problem(fp.box(*[(-1, 1)] * 3), 1), tol=0.04)
    brackets(result, 3 * NORMAL_MEAN, 0.005, gap=0.04)


def test_a_parameter_without_information_adds_its_half_range_squared():
    brackets(
        fp.tighten(fp.Problem(SQUARE, [[1, 0], [0, 0]]), tol=0.03),
        NORMAL_MEAN + 1,
        0.03,
    )


def test_one_target_on_the_disc_is_the_normal_mean_on_a_diameter():
    result = fp.tighten(fp.Problem(DISC, 1, target="x"), tol=1e-4)
    brackets(result, NORMAL_MEAN, 1e-4)
    assert np.trapezoid(result.curve.density, result.curve.s) == pytest.approx(
        1, abs=0.02
    )


def test_the_curve_finds_a_valley_that_the_default_direction_crosses():
    problem = fp.Problem(SQUARE, "[[1 + 100*(y - x)^2, 0], [0, 1]]", target="x")
    result = fp.tighten(problem)
    diagonal = by_shooting(lambda x: 2, -1, 1)
    assert diagonal <= result.bound <= result.ceiling <= 1.03 * result.bound


def test_among_twenty_parameters_a_free_parabola_gives_its_one_dimensional_bound():
    def fisher(x, *rest):
        matrices = np.zeros((20, 20, len(x)))
        matrices[0, 0] = 1 + x**2 + sum((t - 0.3 * x**2) ** 2 for t in rest)
        return matrices

    result = fp.tighten(
        fp.Problem(fp.box(*[(-1, 1)] * 20), fisher, n=3, target="x1"), tol=1e-4
    )
    brackets(
        result, by_shooting(lambda x: 3 * (1 + x**2), -1, 1), 1e-4, 1e-6, gap=np.inf
    )


def test_the_curve_goes_around_a_hole_and_stays_inside():
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    domain = fp.polygon(corners, holes=[corners * (0.3, 0.5)])
    result = fp.tighten(fp.Problem(domain, "1 + 5*y^2", target="x"))
    straight = by_shooting(lambda x: 1 + 5 * 0.5**2, -1, 1)  # along the hole's edge
    assert straight < result.bound <= result.ceiling < NORMAL_MEAN
    assert domain.contains(result.curve.points).all()


def test_the_bound_belongs_to_the_prior_that_is_returned():
    problem = fp.Problem(LINE, "1 + x", n=3)
    result = fp.tighten(problem)
    ends = np.sort(result.mesh.p[0])
    mass = sum(integrate.quad(result.prior, a, b)[0] for a, b in pairwise(ends))
    assert mass == pytest.approx(1, abs=1e-8)
    assert (
        result.bound * (1 - 1e-6)
        <= fp.bounds.gill_levit(problem, result).bound
        <= result.ceiling
    )
    assert result.bound == pytest.approx(
        result.terms.N**2 / (3 * result.terms.M + result.terms.P), rel=1e-3
    )


def test_the_bias_proves_the_ceiling_by_finite_differences():
    result = fp.tighten(fp.Problem(LINE, "2 + x", n=3), tol=1e-3)
    x = np.linspace(-0.999, 0.999, 4001)
    bias = result.profiles["bias"]
    slope = (bias(x[None] + 1e-7) - bias(x[None] - 1e-7)) / 2e-7
    risk = bias(x[None]) ** 2 + (1 + slope) ** 2 / (3 * (2 + x))
    assert result.bound <= risk.max() <= result.ceiling * (1 + 1e-7)


def test_a_missed_tolerance_warns_and_is_still_a_bracket():
    with pytest.warns(fp.ConvergenceWarning):
        result = fp.tighten(BINOMIAL.replace(n=4), tol=1e-12)
    assert not result.converged
    assert (1 - 1e-6) / 36 < result.bound <= 1 / 36 <= result.ceiling


def test_a_result_survives_saving_and_pickling(tmp_path):
    result = fp.tighten(fp.Problem(LINE, 1, target="x^3"))
    result.save(tmp_path / "run.npz")
    x = np.linspace(-0.9, 0.9, 7)
    for again in (
        fp.load(tmp_path / "run.npz"),
        cloudpickle.loads(cloudpickle.dumps(result)),
    ):
        assert (again.bound, again.ceiling) == (result.bound, result.ceiling)
        assert again.prior.boundary_mass == result.prior.boundary_mass
        assert again.profiles["bias"](x[None]) == pytest.approx(
            result.profiles["bias"](x[None]), abs=1e-3
        )


@pytest.mark.parametrize("seed", range(16))
def test_solve_is_below_tighten_which_is_below_the_ceiling(seed):
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.uniform(-2, 2, 4)
    problem = fp.Problem(
        LINE if seed < 14 else SQUARE,
        lambda *t: (
            (a + np.sin(3 * b * t[0] + t[-1])) ** 2 + max(c, 0 if seed < 14 else 0.3)
        ),
        n=10 ** rng.uniform(-2, 10 if seed < 14 else 1),
        target=(lambda x: np.sin(d * x)) if seed < 14 and seed % 2 else None,
    )
    result = fp.tighten(problem, tol=0.02)
    assert (
        fp.solve(problem).bound
        <= result.bound
        <= result.ceiling
        <= 1.021 * result.bound
    )


@pytest.mark.parametrize("seed", range(4))
def test_tighten_is_invariant_under_a_change_of_parameter(seed):
    a, b, n = np.random.default_rng(seed).uniform(0.5, 3, 3)
    plain = fp.tighten(
        fp.Problem(LINE, lambda x: 1 + np.sin(b * x) ** 2, n=n**4), tol=1e-4
    )
    mapped = fp.Problem(
        fp.interval(np.exp(-a), np.exp(a)),
        lambda s: (1 + np.sin(b * np.log(s) / a) ** 2) / (a * s) ** 2,
        n=n**4,
        target=lambda s: np.log(s) / a,
    )
    brackets(fp.tighten(mapped, tol=1e-4), plain.bound, 1e-4, 1e-4)


def test_tighten_is_invariant_under_a_change_of_two_parameters():
    """(x, y) = (log a, b) on the unit square."""
    plain = fp.tighten(fp.Problem(fp.box((0, 1), (0, 1)), 10), tol=0.02)
    mapped = fp.Problem(
        fp.box((1, np.e), (0, 1)), "[[10/x^2, 0], [0, 10]]", target=["log(x)", "y"]
    )
    result = fp.tighten(mapped, tol=0.02)
    assert max(plain.bound, result.bound) <= min(plain.ceiling, result.ceiling)


@pytest.mark.parametrize("p", [2, 4])
def test_at_an_enormous_n_the_bound_stays_under_the_largest_cramer_rao_bound(p):
    # F is least at a corner, where the best prior is narrower than rounding.
    coupling = np.eye(p) + 0.5

    def fisher(*theta):
        return coupling[..., None] * (sum(theta) - p + 1)

    problem = fp.Problem(fp.box(*[(1, 2)] * p), fisher, n=1e40, target=lambda *t: t[0])
    with warnings.catch_warnings(action="ignore", category=fp.ConvergenceWarning):
        bound = fp.tighten(problem).bound
    assert 0 < bound * 1e40 <= np.linalg.inv(coupling)[0, 0]


@pytest.mark.parametrize("target", ["x", "all"])
def test_the_best_bound_so_far_is_handed_in(target):
    problem = fp.Problem(DISC, 1, target=target)
    with watching(problem) as best:
        assert fp.tighten(problem).bound == best.bound


def test_bad_arguments_are_refused():
    with pytest.raises(fp.InputError, match="tol"):
        fp.tighten(BINOMIAL, tol=0)
    with pytest.raises(fp.InputError, match="one target at a time"):
        fp.tighten(fp.Problem(fp.box(*[(0, 1)] * 4), 1, direction="gradient"))
