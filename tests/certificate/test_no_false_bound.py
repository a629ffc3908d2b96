"""No bound passes the risk of an explicit estimator, whatever a model hides."""

import warnings

import numpy as np
import pytest
from scipy import integrate, special, stats

import femprior as fp
from femprior import bounds, models
from femprior.certificate.overlap import overlap_bound
from femprior.distributions import PointMasses

UNIT = fp.interval(0, 1)
# Standard errors from one stair to the next: the data then always tell the stair.
RISE = 20

pytestmark = pytest.mark.filterwarnings("ignore::femprior.errors.ConvergenceWarning")


def cube(p):
    return fp.box(*[(0, 1)] * p)


def staircase(seed, p):
    """A model whose first entry climbs in steep edges at random x, and the lengths of
    its stairs.
    """
    random = np.random.default_rng(seed)
    edges = np.sort(random.uniform(0.05, 0.95, random.integers(1, 4 if p == 1 else 2)))
    width = 10 ** random.uniform(-7.5, -3.5)
    shape = ["tanh({z})", "clip({z}, -1, 1)", "erf({z})"][seed % 3]
    stairs = " + ".join(shape.format(z=f"(x - {edge}) / {width}") for edge in edges)
    mean = f"[{RISE / 2} * ({stairs}), {', '.join('yz'[: p - 1]) or 0}]"
    # The same as a Python function, which has neither derivative nor enclosure.
    if seed % 2:
        field = fp.Problem(cube(p), 1)._parameters.field(mean, "mean")
        mean = lambda *theta: field(np.array(theta))  # noqa: E731
    return models.normal(mean), np.diff([0, *edges, 1])


@pytest.mark.parametrize("seed", range(12))
def test_steep_edges_leave_the_risk_of_the_middle_of_a_stair(seed):
    model, stairs = staircase(seed, 1)
    problem = fp.Problem(UNIT, model=model)
    assert 0.95 < fp.tighten(problem).bound / (stairs.max() / 2) ** 2 <= 1
    assert (
        0.98
        < bounds.gill_levit(problem, 1, tol=1e-3).bound / (stairs**3 / 12).sum()
        <= 1
    )
    assert 0.98 < fp.solve(problem).bound / (stairs.max() / 2 / np.pi) ** 2 <= 1.01


@pytest.mark.parametrize(
    ("seed", "p"), [(0, 2), (1, 2), (2, 2), (3, 2), (4, 3), (5, 3)]
)
def test_a_steep_edge_counts_beside_nuisances(seed, p):
    """Oracle: the cosine-squared prior on the longest stair."""
    model, stairs = staircase(seed, p)
    bound = fp.solve(fp.Problem(cube(p), model=model, target="x")).bound
    assert 0.98 < bound / (stairs.max() / 2 / np.pi) ** 2 <= 1.01


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_a_steep_edge_counts_on_a_mesh(seed):
    """Oracle: the problem separates, and the second part is Ben-Haim and Eldar's."""
    model, stairs = staircase(seed, 2)
    bound = bounds.gill_levit(
        fp.Problem(cube(2), model=model, target="all"), 1, tol=1e-3
    ).bound
    assert 0.98 < bound / ((stairs**3 / 12).sum() + 1 - np.tanh(0.5) / 0.5) <= 1


@pytest.mark.parametrize("width", [1e-2, 1e-5])
def test_a_coarse_given_mesh_does_not_step_over_an_oblique_edge(width):
    """Oracle: one-sided priors are best, and the larger side is at most 0.7 wide."""
    model = models.normal(f"[1e3 * clip((x + 0.13*y - 0.5) / {width}, -1, 1), y]")
    problem = fp.Problem(cube(2), model=model, target="all", direction="gradient")
    result = fp.solve(problem, order=3, adapt=False, tol=0.1)
    assert 0 < result.bound <= 4 / (4 * np.pi**2 * (1 + 1 / 0.7**2))


def test_a_thin_curved_wall_is_left_out_of_the_mesh():
    """Oracle: the quarter disc within the wall has the energy 4·(j₂,₁/r)², and the rest
    is narrower.
    """
    model = models.normal(
        lambda x, y: 10 * np.clip((np.hypot(x, y) - 0.9) / 1e-6, -1, 1)
    )
    problem = fp.Problem(cube(2), model=model, target="all", direction="gradient")
    result = fp.solve(problem, tol=1e-2)
    assert fp.solve(problem, adapt=False).bound == 0
    assert 0.9 < result.bound * (5.135622301840683 / 0.9) ** 2 <= 1


@pytest.mark.parametrize("seed", range(9))
def test_harmless_rounding_gives_the_smooth_bound(seed):
    """Oracle: the cosine-squared prior for the linear mean, below the risk 1/n of
    inverting it.
    """
    random, p = np.random.default_rng(seed), 1 + seed % 3
    offset, n = random.uniform(10, 250), 10 ** random.uniform(2, 4)
    rounded = [
        lambda y: y.astype(np.float32),
        lambda y: y.round(5),
        lambda y: y + 1e10 - 1e10,
    ][seed // 3]
    model = models.normal(lambda *theta: rounded(offset + 0.01 * np.array(theta)), 0.01)
    bound = fp.solve(fp.Problem(cube(p), model=model, target="x", n=n)).bound
    assert bound * (n + 4 * np.pi**2) == pytest.approx(1, rel=2e-3)


def test_a_density_with_a_rounded_mean_gives_the_smooth_bound():
    """Oracle: F = 1."""

    def pdf(y, x):
        return stats.norm.pdf(
            y, (293 + 0.01 * x).astype(np.float32).astype(float) - 293, 0.01
        )

    model = models.density(pdf, (-np.inf, np.inf))
    bound = fp.solve(fp.Problem(UNIT, model=model, n=1e3)).bound
    assert bound * (1e3 + 4 * np.pi**2) == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize(
    ("shape", "n"),
    [(lambda x: 0.1 * x, 1e3), (lambda x: np.maximum(x, 2 * x - 0.4), 1e4)],
)
def test_few_steps_or_a_kink_in_single_precision_give_the_smooth_bound(shape, n):
    def bound(kind):
        model = models.normal(lambda x: (293 + 0.01 * shape(x)).astype(kind), 0.01)
        return fp.solve(fp.Problem(UNIT, model=model, n=n)).bound

    assert bound(np.float32) == pytest.approx(bound(float), rel=0.01)


@pytest.mark.parametrize("place", [0.5, 0.25, 0.6183])
def test_one_small_step_that_the_data_would_notice_is_refused(place):
    model = models.normal(lambda x: x + 0.005 * (x > place), 1e-3)
    with pytest.raises(fp.InputError, match="not regular"):
        fp.solve(fp.Problem(UNIT, model=model))


@pytest.mark.parametrize("low", [0, -0.3])
@pytest.mark.parametrize(
    "mean", ["(2 - 2*exp(-x)) / (2*x)", lambda x: (1 - np.exp(-x)) / x]
)
def test_a_removable_singularity_gives_the_bound_of_the_stable_form(mean, low):
    def bound(mean):
        model = models.normal(mean, 0.01)
        return fp.solve(fp.Problem(fp.interval(low, 1), model=model)).bound

    assert bound(mean) == pytest.approx(bound(lambda x: special.exprel(-x)), rel=1e-4)


def test_a_line_of_removable_singularities_gives_the_bound_of_the_stable_form():
    t = np.array([0.5, 1, 2, 4, 8, 24])[:, None]

    def plain(a, e):
        return 10 * a / (a - e) * (np.exp(-e * t) - np.exp(-a * t))

    def stable(a, e):
        return 10 * a * t * np.exp(-e * t) * special.exprel((e - a) * t)

    def bound(mean):
        domain = fp.box(a=(0.1, 1), e=(0.1, 1))
        model = models.normal(mean, 0.1)
        return fp.solve(fp.Problem(domain, model=model, target="all"), tol=1e-3).bound

    # The noise beside the line is taken off the bound.
    assert 1 - 1e-4 < bound(plain) / bound(stable) <= 1


@pytest.mark.parametrize(
    ("make", "p", "n"),
    [
        (lambda f: models.poisson(lambda x: f(np.exp(20 * x))), 1, 100),
        (lambda f: models.poisson(lambda x: f(1e9 * np.exp(-20 * x))), 1, 10),
        (
            lambda f: models.normal(
                lambda x: f(np.exp(20 * x)), lambda x: 0.1 * np.exp(20 * x)
            ),
            1,
            100,
        ),
        (
            lambda f: models.normal(lambda x, y: [f(293 + x / 100), 1e6 * y], 0.01),
            2,
            1e4,
        ),
    ],
)
def test_single_precision_over_many_decades_gives_the_bound_of_double(make, p, n):
    def bound(kind):
        model = make(lambda y: y.astype(kind).astype(float))
        return fp.solve(
            fp.Problem(cube(p), model=model, n=n, target="x"), tol=1e-3
        ).bound

    assert bound(np.float32) == pytest.approx(bound(float), rel=3e-3)


def test_a_sensor_that_responds_only_outside_the_domain_adds_nothing():
    model = models.normal("x") + models.poisson("1 + max(0, 1 - abs(x - 4)/2)")
    bound = fp.solve(fp.Problem(UNIT, model=model, n=1e5)).bound
    assert 1 - 1e-4 < bound * (1e5 + 4 * np.pi**2) <= 1


def test_a_ramp_that_only_the_curve_meets_is_no_jump():
    model = models.normal(
        lambda x, *rest: [np.clip((x - 0.9991) / 1e-5, -1, 1), *rest], 0.1
    )
    bound = fp.solve(fp.Problem(cube(4), model=model, target="x1")).bound
    assert 0.999 < bound / (0.9991 / 2 / np.pi) ** 2 < 1.0001


def test_rounding_that_the_data_would_notice_is_refused():
    model = models.normal(lambda x: (293 + 0.01 * x).astype(np.float32), 0.01)
    with pytest.raises(fp.InputError, match="rounding hides"):
        fp.solve(fp.Problem(UNIT, model=model, n=1e7))


def test_probabilities_in_single_precision_give_the_smooth_bound_through_their_zero():
    """Oracle: F = 4."""
    model = models.bernoulli(lambda x: np.sin(x.astype(np.float32)) ** 2)
    bound = fp.solve(fp.Problem(fp.interval(0, 2), model=model, n=100)).bound
    assert 0.99 < bound * (400 + np.pi**2) < 1.001


def test_an_ode_solvers_tolerance_gives_the_bound_of_the_solution():
    def decay(rate):
        return integrate.solve_ivp(
            lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-5, atol=1e-9
        ).y[0, -1]

    domain = fp.interval(1, 3)
    solved, exact = (
        fp.solve(fp.Problem(domain, model=models.normal(mean, 0.01)))
        for mean in (fp.pointwise(decay), "exp(-x)")
    )
    assert solved.bound == pytest.approx(exact.bound, rel=1e-3)


@pytest.mark.parametrize(
    ("domain", "model", "n"),
    [
        (fp.interval(0, 1e-9), models.bernoulli("cos(x)^2"), 2.5e21),
        (
            fp.interval(0, 1e-18),
            models.quantum("[1, exp(2j*pi*4.29e14*(1 + x))]/sqrt(2)"),
            1.38e9,
        ),
        (
            fp.interval(0, 1e-3),
            models.normal(lambda x: (4.29e14 + x) - 4.29e14, 1e-5),
            1,
        ),
    ],
)
def test_a_change_that_is_lost_inside_the_model_is_refused(domain, model, n):
    with pytest.raises(fp.InputError, match="rounding hides"):
        fp.solve(fp.Problem(domain, model=model, n=n))


@pytest.mark.parametrize(
    "p", [lambda x: (1 + np.cos(0 * x)) / 4, lambda x: np.clip(x - 5, 0.25, 0.75)]
)
def test_a_model_that_is_truly_constant_leaves_the_bound_without_data(p):
    bound = fp.solve(fp.Problem(UNIT, model=models.bernoulli(p), n=1e6)).bound
    assert 1 - 1e-4 < bound * 4 * np.pi**2 <= 1


def test_a_tabulated_quantiser_leaves_the_risk_of_its_levels():
    inputs = np.linspace(0, 1, 5000)
    model = models.normal(
        lambda x: np.interp(x, inputs, np.floor(7 * inputs).clip(0, 6)), 0.05
    )
    assert 0.95 < fp.tighten(fp.Problem(UNIT, model=model)).bound * 14**2 <= 1


@pytest.mark.parametrize("seed", range(4))
def test_a_wall_in_the_information_parts_the_interval_at_any_width(seed):
    """Oracle: a mean of slope √F rises by over a thousand across the wall, and shows
    the side.
    """
    place, width = np.random.default_rng(seed).uniform(0.1, 0.9), 10.0 ** -(4 + seed)
    problem = fp.Problem(UNIT, f"{1e6 / width**2} * exp(-((x - {place}) / {width})^2)")
    assert 0.95 < fp.tighten(problem).bound / (max(place, 1 - place) / 2) ** 2 <= 1


@pytest.mark.parametrize(
    "method", [bounds.gill_levit, bounds.ziv_zakai, bounds.weiss_weinstein]
)
@pytest.mark.parametrize(("place", "width"), [(0.2827, 1e-5), (-0.611, 1e-8)])
def test_a_spike_in_a_prior_is_found(method, place, width):
    """Oracle: the Bayes risk of a point mass and a slab, by the midpoint rule."""
    x, y = (np.arange(2000) + 0.5) / 1000 - 1, np.arange(-4, 4, 0.02)
    x, masses = np.append(x, place), np.append(np.full(2000, 0.1 / 2000), 0.9)
    joint = stats.norm.pdf(y[:, None], x, 0.3) * 0.02 * masses
    risk = (joint * (x - (joint @ x / joint.sum(axis=1))[:, None]) ** 2).sum()
    prior = (
        f"0.05 + 0.9 * exp(-((x - {place}) / {width})^2 / 2) / ({width} * sqrt(2*pi))"
    )
    problem = fp.Problem(fp.interval(-1, 1), model=models.normal("x", 0.3))
    assert 0.1 < method(problem, prior).bound / risk <= 1
    assert bounds.bayes_risk(problem, prior).value == pytest.approx(risk, rel=1e-4)


def test_a_spike_in_a_target_counts():
    """Oracle: without data, the best Gill-Levit bound is the prior variance."""
    problem = fp.Problem(UNIT, 1, n=0, target="x + 1e3 * exp(-((x - 0.5123) / 1e-6)^2)")
    mean = 0.5 + 1e-3 * np.sqrt(np.pi)
    variance = 1 / 3 + 2e-3 * 0.5123 * np.sqrt(np.pi) + np.sqrt(np.pi / 2) - mean**2
    assert 0.99 < bounds.gill_levit(problem, 1, tol=1e-3).bound / variance <= 1


def test_the_ceiling_covers_a_blind_spot():
    """Oracle: on the blind stretch alone, no estimator beats the square of half its
    length.
    """
    with warnings.catch_warnings(action="ignore"):
        result = fp.tighten(
            fp.Problem(UNIT, "1e-12 + (abs(x - 0.2642) > 1e-5)", n=1e14)
        )
    assert result.ceiling >= result.bound > 0.95e-10


def test_a_blind_spot_in_the_plane_gets_cells_of_its_own():
    """Oracle: the Bessel prior on the blind disc."""
    problem = fp.Problem(
        cube(2), "1e-8 + (hypot(x - 0.2642, y - 0.4874) > 0.001)", n=1e10
    )
    assert 0.9 * 1.72e-7 < fp.solve(problem, tol=0.05).bound < 1.1 * 1.72e-7


@pytest.mark.parametrize("phase", [1 + 1j, 1 - 1j])
def test_equal_jumps_in_a_long_record_do_not_cancel(phase):
    def mean(x):
        record = np.zeros((256, len(x)), complex)
        record[0] = phase * (x > 0.5371)
        record[200] = 1e-3 * x
        return record

    with pytest.raises(fp.InputError, match=r"jumps at x=0\.5371"):
        fp.solve(fp.Problem(UNIT, model=models.normal(mean, 0.05)))


def test_a_sampled_pulse_edge_is_no_jump():
    """Oracle: one sample is on the slope at a time, so F = 400²."""
    t = np.arange(1, 401)[:, None] / 400
    model = models.normal(lambda x: np.clip((t - x) * 400, 0, 1))
    assert fp.Problem(UNIT, model=model).cramer_rao(0.401) == pytest.approx(400**-2)


def test_the_kinks_of_a_simulator_are_no_noise():
    def mean(x):
        return x + 999 * np.clip(x - 0.5371, -1e-4, 1e-4)

    simulated, exact = (
        fp.solve(fp.Problem(UNIT, model=models.normal(each), n=3)).bound
        for each in (fp.pointwise(mean), "x + 999 * clip(x - 0.5371, -1e-4, 1e-4)")
    )
    assert simulated == pytest.approx(exact, rel=1e-4)


def test_a_pole_on_the_whole_boundary_of_the_bloch_ball_gives_a_bound():
    """Oracle: F ≥ 1 caps it at 3/n, and the ball's ground state has the energy 4π²."""
    state = models.quantum("[[1 + z, x - 1j*y], [x + 1j*y, 1 - z]] / 2")
    problem = fp.Problem(fp.ball((0, 0, 0), 1), model=state, n=10, target="all")
    # With constant fields and that prior, tr F = 2 + 1/(1 − r²) averages below 4.
    assert 9 / (10 * 4 + 4 * np.pi**2) < fp.solve(problem, tol=0.1).bound < 3 / 10


@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_rounding_in_a_target_counts_in_any_unit(unit):
    target = f"{unit}*(4e14 + x^2)"
    problem = fp.Problem(UNIT, model=models.normal("x"), n=1e6, target=target)
    # The rounded target has stairs of 1/16. These two points straddle an edge.
    points = np.sqrt(8.5 / 16) + np.array([[-1e-3, 1e-3]])
    bound = overlap_bound(problem, PointMasses(points, np.array([0.5, 0.5])))
    # The square of the mean has a risk of at most 4/n + 3/n².
    assert bound <= unit**2 * (4e-6 + 3e-12)


def test_so_many_observations_that_underflow_would_count_are_refused():
    faint = models.poisson("1e-304*(1 + x)")
    problem = fp.Problem(UNIT, model=10**150 * faint)
    with pytest.raises(fp.InputError, match="observed more than"):
        problem.replace(n=1e158)
    with pytest.raises(fp.InputError, match="observed more than"):
        fp.Problem(UNIT, model=faint, n=1e308)


@pytest.mark.parametrize("width", [1e-6, 1e-7])
def test_a_narrow_sharp_peak_is_no_jump(width):
    """Oracle: elsewhere the data tell nothing, and the midpoint risks at most 1/4."""
    model = models.normal(f"3*max(0, 1 - abs(x - 0.9021431261722028)/{width})")
    problem = fp.Problem(UNIT, model=model)
    # Left of the peak, the ground state gives (length/2π)².
    assert 0.99 * (0.902 / (2 * np.pi)) ** 2 < fp.solve(problem).bound < 1 / 4
