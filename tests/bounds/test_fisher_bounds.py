"""van Trees and Gill-Levit, against closed forms, published values and inequalities."""

import cloudpickle
import numpy as np
import pytest
from scipy import integrate, linalg, stats

import femprior as fp
from femprior.bounds import gill_levit, van_trees

PI = np.pi
LINE = fp.interval(-1, 1)
SQUARE = fp.box((-1, 1), (-1, 1))
DISC = fp.ball((0, 0), 1)
NORMAL_MEAN = fp.Problem(LINE, 1)


def just_below(result, exact, tol=1e-6, rounding=1e-11):
    assert result.converged
    assert exact * (1 - tol - rounding) <= result.bound <= exact * (1 + rounding)


def uniform(r, information=1.0):
    """Ben-Haim and Eldar's optimal-bias bound for the uniform prior on (−r, r)."""
    a = r * np.sqrt(information)
    return (1 - np.tanh(a) / a) / information


@pytest.mark.parametrize(
    ("problem", "prior", "exact"),
    [
        (fp.Problem(fp.interval(-0.5, 0.5), 1), 1, uniform(0.5)),
        (NORMAL_MEAN, 1, uniform(1)),
        (NORMAL_MEAN.replace(target="1e100*x"), 1, 1e200 * uniform(1)),
        (NORMAL_MEAN.replace(target="1e-100*x"), 1, 1e-200 * uniform(1)),
        (NORMAL_MEAN, "where(abs(x) < 0.1, 1, 0)", uniform(0.1)),
        (NORMAL_MEAN, stats.uniform(0.3, 2e-4), 1e-8 / 3 * (1 - 0.4e-8)),  # its series
        (fp.Problem(LINE, 1e4), 1, uniform(1, 1e4)),
        (fp.Problem(LINE, 1, n=1e12), 1, uniform(1, 1e12)),
        (fp.Problem(LINE, 1, n=0), 1, 1 / 3),  # no data: the prior's variance
        (
            fp.Problem(SQUARE, 1),
            "where(max(abs(x), abs(y)) < 0.3, 1, 0)",
            2 * uniform(0.3),
        ),
        (fp.Problem(SQUARE, [[4, 0], [0, 0]]), 1, uniform(1, 4) + 1 / 3),
    ],
)
def test_best_field_gives_the_closed_form_for_uniform_priors(problem, prior, exact):
    just_below(gill_levit(problem, prior), exact, rounding=1e-9)


@pytest.mark.parametrize(
    ("problem", "prior", "value", "rounding"),
    [
        (fp.Problem(fp.interval(0, 1), 1), "sin(pi*x)^2", 0.0316113, 2e-6),
        # A rule that misses the divergence at 0 gives 0.12.
        (NORMAL_MEAN, "abs(x)", 0.05209, 1e-4),
        (fp.Problem(fp.interval(0, 1), "4*x^2"), 1, 0.0748832422, 1e-9),
        (fp.Problem(DISC, 1), 1, 0.3873487170, 1e-9),
    ],
)
def test_best_field_gives_values_computed_from_the_bias_equation(
    problem, prior, value, rounding
):
    just_below(gill_levit(problem, prior), value, rounding=rounding)


def test_best_field_on_the_ball_gives_ben_haim_and_eldars_value():
    just_below(
        gill_levit(fp.Problem(fp.ball((0, 0, 0), 1), 1), 1, tol=3e-3),
        0.4885478819,
        1e-3,
    )


@pytest.mark.parametrize("a", [0.5, 0.7, 1, 1.5, 2, 3])
def test_best_field_is_the_bayes_risk_of_a_binomial_with_a_beta_prior(a):
    problem = fp.Problem(fp.interval(0, 1), "1/(x*(1 - x))", n=10)
    just_below(
        gill_levit(problem, stats.beta(a, a)), a / (2 * (2 * a + 1) * (2 * a + 10))
    )


@pytest.mark.parametrize("bound", [van_trees, gill_levit])
@pytest.mark.parametrize(
    ("prior", "width"),
    [
        (stats.norm(0.3, 1e-7), 1e-7),
        ("exp(-(x - 0.3)^2 / 2e-10)", 1e-5),
        (stats.norm(0, 1 / 8), 1 / 8),
    ],
)
def test_a_normal_prior_gives_its_posterior_variance_however_narrow(
    bound, prior, width
):
    just_below(bound(NORMAL_MEAN, prior), 1 / (1 + width**-2), rounding=1e-9)


@pytest.mark.parametrize("bound", [van_trees, gill_levit])
def test_a_correlated_normal_prior_gives_its_posterior_covariance(bound):
    covariance = 1e-4 * np.array([[2, 1], [1, 1]])
    fisher = np.array([[3, -1], [-1, 2]])
    result = bound(
        fp.Problem(SQUARE, fisher, n=1e3),
        stats.multivariate_normal([0.1, 0.2], covariance),
    )
    exact = np.linalg.inv(np.linalg.inv(covariance) + 1e3 * fisher)
    just_below(result, exact.trace())
    assert result.matrix == pytest.approx(exact, rel=1e-5)


def test_van_trees_gives_the_closed_form_for_cosine_priors():
    just_below(
        van_trees(fp.Problem(fp.interval(0, 1), 1), "sin(pi*x)^2"), 1 / (1 + 4 * PI**2)
    )
    fisher = np.array([[2, 1], [1, 1]])
    result = van_trees(
        fp.Problem(fp.box((-1, 1), (-2, 2)), fisher, n=3),
        "(cos(pi*x/2) * cos(pi*y/4))^2",
    )
    assert result.matrix == pytest.approx(
        np.linalg.inv(3 * fisher + np.diag([PI**2, PI**2 / 4])), rel=1e-6
    )
    cube = fp.Problem(SQUARE * LINE, 1)
    just_below(
        van_trees(cube, "(cos(pi*x/2) * cos(pi*y/2) * cos(pi*z/2))^2"),
        3 / (1 + PI**2),
        1e-4,
    )


@pytest.mark.parametrize(
    ("problem", "prior", "exact"),
    [
        (
            fp.Problem(fp.interval(0, 1), "1/(x*(1 - x))", n=10),
            stats.beta(2.5, 2.5),
            1 / (160 / 3 + 48),
        ),
        (NORMAL_MEAN, stats.laplace(0.1, 0.02), 1 / (1 + 50**2)),
        (fp.Problem(DISC, 1), "(1 - x^2 - y^2)^2", 2 / 13),
        (
            fp.Problem(LINE, "where(x < 0, 0, 1)", n=40),
            "cos(pi*x/2)^2",
            1 / (20 + PI**2),
        ),
        (
            fp.Problem(SQUARE, [[1, 1], [1, 1]], n=1e8),
            "(cos(pi*x/2)*cos(pi*y/2))^2",
            PI**-2 + 1 / (2e8 + PI**2),
        ),
        (
            fp.Problem(fp.interval(0, 1), 1, target="x^2"),
            "sin(pi*x)^2",
            1 / (1 + 4 * PI**2),
        ),
    ],
)
def test_van_trees_gives_the_closed_form_in_awkward_cases(problem, prior, exact):
    just_below(van_trees(problem, prior), exact)


@pytest.mark.parametrize("seed", range(8))
def test_van_trees_stays_below_the_closed_form_wherever_a_kink_lies(seed):
    """A Laplace prior of scale b has the information 1/b²."""
    place, scale = np.random.default_rng(seed).uniform([-0.3, 0.001], [0.3, 0.02])
    just_below(van_trees(NORMAL_MEAN, stats.laplace(place, scale)), 1 / (1 + scale**-2))


def test_the_smooth_bump_on_a_disc_gives_its_radial_integrals():
    def mass(r):
        return r * np.exp(-1 / (1 - r**2))

    def information(r):  # for x, which has half of that for r
        return mass(r) * 2 * r**2 / (1 - r**2) ** 4

    prior = integrate.quad(information, 0, 1)[0] / integrate.quad(mass, 0, 1)[0]
    result = van_trees(fp.Problem(DISC, 10, target="x"), "exp(-1/(1 - x^2 - y^2))")
    just_below(result, 1 / (10 + prior), tol=1e-4)


def test_van_trees_is_zero_when_the_mean_gradient_is():
    assert van_trees(NORMAL_MEAN.replace(target="x^2"), "cos(pi*x/2)^2").bound < 1e-20


def test_quanestimations_qubit_gives_its_documented_values():
    def state(x):
        c = np.cos(x)
        s = np.sin(x)
        return np.array([[1 + s * c, c**2 - 1j * s], [c**2 + 1j * s, 1 - s * c]]) / 2

    problem = fp.Problem(fp.interval(-PI / 2, PI / 2), model=fp.models.quantum(state))
    just_below(van_trees(problem, stats.norm(0, 0.2)), 0.0370898445, 1e-7, 2e-9)
    just_below(gill_levit(problem, stats.norm(0, 0.2)), 0.0370898934, 1e-7, 2e-9)


def test_a_direction_along_the_boundary_gives_the_closed_form():
    just_below(
        gill_levit(NORMAL_MEAN.replace(direction="1 - x^2"), 1),
        (2 / 3) ** 2 / (8 / 15 + 4 / 3),
    )
    disc = fp.Problem(DISC, 1, target="x", direction="[1 - x^2, -x*y]")
    just_below(gill_levit(disc, 1), (3 / 4) ** 2 / (2 / 3 + 9 / 4))


def test_the_natural_direction_agrees_with_scipys_quadrature():
    def mean(f):
        return integrate.quad(
            lambda x: f(x, np.cos(PI * x / 2), np.sin(PI * x / 2)), -1, 1, epsrel=1e-12
        )[0]

    gain = mean(lambda x, c, s: c**2 / (1 + x**2))
    kinetic = mean(
        lambda x, c, s: (2 * x * c / (1 + x**2) ** 2 + PI * s / (1 + x**2)) ** 2
    )
    result = gill_levit(
        fp.Problem(LINE, "1 + x^2", n=5, direction="natural"), "cos(pi*x/2)^2"
    )
    just_below(result, gain**2 / (5 * gain + kinetic))


def test_the_ground_state_as_a_prior_gives_the_bound_of_solve_back():
    problem = fp.Problem(fp.interval(0, 2), "x^2/8", n=1e4)
    ground = fp.solve(problem, tol=1e-8)
    assert van_trees(problem, ground).bound == pytest.approx(ground.bound, rel=1e-6)
    assert gill_levit(problem, ground).bound > ground.bound


@pytest.mark.parametrize(
    ("problem", "prior", "fault"),
    [
        (NORMAL_MEAN, 1, "does not vanish on the boundary at x=-?1"),
        (NORMAL_MEAN, stats.norm(0, 0.3), "does not vanish"),
        (NORMAL_MEAN, "where(abs(x) < 0.1, 1, 0)", r"jumps at x=-?0\.1"),
        (NORMAL_MEAN, "where(x < 0.3, 1, 1.01) * (1 - x^2)^2", r"jumps at x=0\.3"),
        (NORMAL_MEAN, "1 - x^2", "J is infinite"),
        (NORMAL_MEAN, "abs(x - 0.2) * (1 - x^2)^2", "J is infinite at x=0.2"),
        (fp.Problem(SQUARE, 1), "where(x^2 + y^2 < 0.4, 1, 0)", "jumps"),
        (fp.Problem(DISC, 1), "1 - x^2 - y^2", "J is infinite"),
    ],
)
def test_van_trees_refuses_a_prior_for_which_it_is_false(problem, prior, fault):
    with pytest.raises(fp.InputError, match=f"{fault}.*gill_levit"):
        van_trees(problem, prior)


def test_a_flux_through_the_boundary_or_a_jump_is_refused_with_the_remedy():
    with pytest.raises(
        fp.InputError, match=r"crosses the boundary.*Leave direction out"
    ):
        gill_levit(NORMAL_MEAN.replace(direction=1), 1)
    with pytest.raises(fp.InputError, match=r"jumps at x=0\.3"):
        gill_levit(
            NORMAL_MEAN.replace(direction="where(x < 0.3, 1, 2)"), "cos(pi*x/2)^2"
        )


@pytest.mark.parametrize(
    ("prior", "fault"),
    [
        ("x", "not negative"),
        ("sqrt(x)", "nan"),
        (0, "0 at every point"),
        ("1/abs(x)", "cannot be normalised"),
        ("1/(1 + x)", "cannot be normalised"),
        ([1, 2], "shape"),
        ("1j", "complex"),
        (stats.poisson(2), "no density"),
        (stats.multivariate_normal([0, 0]), "2 variable"),
        (stats.norm(0, -1), "valid parameters"),
    ],
)
def test_a_bad_prior_is_refused(prior, fault):
    with pytest.raises(fp.InputError, match=fault):
        gill_levit(NORMAL_MEAN, prior)


def test_a_model_with_a_moving_edge_is_refused():
    model = fp.models.density(
        lambda data, x: np.where(data > x, np.exp(x - data), 0), (-1, np.inf)
    )
    with pytest.raises(fp.InputError, match="regular"):
        gill_levit(fp.Problem(fp.interval(0, 1), model=model), 1)


def test_the_result_holds_the_normalised_prior_and_survives_pickling():
    result = gill_levit(
        fp.Problem(SQUARE, 1), [stats.uniform(-1, 2), stats.expon(-1)], tol=1e-4
    )
    again = cloudpickle.loads(cloudpickle.dumps(result))
    assert again.prior(0.2, 0.5) == pytest.approx(
        np.exp(-1.5) / 2 / (1 - np.exp(-2)), rel=1e-5
    )


@pytest.mark.parametrize("seed", range(6))
def test_van_trees_is_below_gill_levit_which_is_below_the_variance(seed):
    rng = np.random.default_rng(seed)
    p = 1 + seed % 2
    a, b, c = rng.uniform(-2, 2, 3)

    def prior(*theta):
        return np.exp(a * theta[0] + np.sin(b * theta[-1])) * np.prod(
            [(1 - t**2) ** 2 for t in theta], axis=0
        )

    problem = fp.Problem(
        (LINE, SQUARE)[p - 1],
        lambda *t: (c + t[0] * t[-1]) ** 2,
        n=10 ** rng.uniform(-2, 3),
    )
    nodes, weights = np.polynomial.legendre.leggauss(40)
    grid = np.reshape(np.meshgrid(*[nodes] * p), (p, -1))
    masses = prior(*grid) * np.prod(np.meshgrid(*[weights] * p), axis=0).ravel()
    variance = np.atleast_2d(np.cov(grid, aweights=masses, bias=True)).trace()
    assert (
        0
        < van_trees(problem, prior).bound
        <= gill_levit(problem, prior).bound
        <= variance
    )


def test_gill_levit_is_invariant_under_a_change_of_parameters():
    """With (x, y) = (log a, b), the information and the density take the Jacobian."""
    plain = gill_levit(fp.Problem(fp.box((0, 1), (0, 1)), "1 + x*y", n=5), "1 + x")
    fisher = "[[(1 + log(x)*y) / x^2, 0], [0, 1 + log(x)*y]]"
    mapped = fp.Problem(fp.box((1, np.e), (0, 1)), fisher, n=5, target=["log(x)", "y"])
    assert gill_levit(mapped, "(1 + log(x)) / x").bound == pytest.approx(
        plain.bound, rel=2e-6
    )


def test_the_best_field_finds_a_narrow_spike_in_the_information():
    # Oracle: for a uniform prior, σ solves −σ″ + Fσ = 1 with zero ends, and B = ∫σ; by
    # finite differences.
    x, step = np.linspace(0, 1, 200_001, retstep=True)
    bands = np.array(
        [0 * x - 1, 2 + step**2 * (1 + 1e4 * np.exp(-(((x - 0.47) / 1e-3) ** 2)))]
    )[:, 1:-1]
    exact = step**3 * linalg.solveh_banded(bands, np.ones(len(x) - 2)).sum()
    problem = fp.Problem(fp.interval(0, 1), "1 + 1e4*exp(-((x - 0.47)/1e-3)^2)")
    just_below(gill_levit(problem, 1), exact, rounding=1e-6)


@pytest.mark.parametrize("power", [1, 2])
def test_no_flux_passes_a_pole_of_the_information(power):
    # Oracle: with hardly any data, the variance within each side of the pole; and <F>
    # is infinite.
    problem = fp.Problem(fp.interval(0, 1), f"1/abs(x - 0.3)^{power}", n=1e-6)
    just_below(gill_levit(problem, 1), (0.3**3 + 0.7**3) / 12, tol=2e-6)
    with pytest.warns(fp.ConvergenceWarning):
        assert van_trees(problem, "sin(pi*x)^2").bound == 0


def test_a_thin_layer_of_information_at_the_boundary_is_counted():
    # Oracle: the data reveal θ in the layer and nothing elsewhere, which leaves the
    # variance of the rest.
    just_below(
        gill_levit(fp.Problem(fp.interval(0, 1), "x < 1e-5", n=1e20), 1),
        (1 - 1e-5) ** 3 / 12,
    )


def spike_and_slab(weight):
    parts = [stats.Uniform(a=-1.0, b=1.0), stats.Normal(mu=0.2827, sigma=1e-7)]
    return stats.Mixture(parts, weights=[1 - weight, weight])


def test_the_spike_of_a_mixture_is_found():
    """Oracle: the prior's variance, which is the risk of ignoring the data."""
    prior = spike_and_slab(0.9)
    assert 0 < gill_levit(NORMAL_MEAN, prior).bound < prior.variance()


def test_a_component_of_a_mixture_that_is_not_found_is_refused():
    with pytest.raises(fp.InputError, match=r"probability 0\.001 in a peak"):
        gill_levit(NORMAL_MEAN, spike_and_slab(0.001))


def test_a_prior_that_is_thin_in_one_parameter_gives_its_posterior_variances():
    prior = [stats.norm(0.41, 1e-6), stats.norm(0.3, 0.02)]
    found = van_trees(fp.Problem(SQUARE, 1), prior, tol=1e-3)
    just_below(found, 1 / (1 + 1e12) + 1 / (1 + 50**2), 1e-3)
