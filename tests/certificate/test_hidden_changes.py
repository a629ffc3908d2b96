"""Changes of a model that are small, rare, local or far from its bulk still count."""

import numpy as np
import pytest
import skfem
from scipy import integrate, stats

import femprior as fp
from femprior import bounds, models

UNIT = fp.interval(0, 1)
SQUARE = fp.box((0, 1), (0, 1))

pytestmark = pytest.mark.filterwarnings("ignore::femprior.errors.ConvergenceWarning")


def bayes_risk(mean, sigma, prior):
    """That of one normal observation, by the midpoint rule."""
    x = prior.ppf((np.arange(2000) + 0.5) / 2000)
    y = mean(prior.mean()) + sigma * np.linspace(-12, 12, 600)
    joint = stats.norm.pdf(y[:, None], mean(x), sigma)
    estimates = joint @ x / joint.sum(axis=1)
    return (joint * (x - estimates[:, None]) ** 2).sum() / joint.sum()


@pytest.mark.parametrize("seed", range(6))
def test_a_lone_step_that_passes_for_rounding_is_taken_off(seed):
    random = np.random.default_rng(seed)
    place = random.uniform(0.2, 0.8)
    height = random.uniform(0.0005, 0.0035)
    kind = np.float32 if seed % 2 else float
    prior = stats.norm(place, 10 ** random.uniform(-2.5, -1.7))

    def mean(x):
        return np.asarray(x + height * (x > place)).astype(kind)

    problem = fp.Problem(UNIT, model=models.normal(mean, 0.01))
    ratio = bounds.van_trees(problem, prior).bound / bayes_risk(mean, 0.01, prior)
    assert 0.7 < ratio <= 1


@pytest.mark.parametrize(
    ("model", "n"),
    [
        (models.normal("1e11*(1 - max(x - 0.9, 0)) + tanh((x - 0.45)/1e-7)", 0.1), 1),
        (models.bernoulli("min(1.9 - x, 1) - 1e-12*(1 + tanh((x - 0.45)/1e-7))"), 1e13),
        (models.normal(lambda x: 1 + 1e-14 * x + np.maximum(x - 0.9, 0)), 9e30),
    ],
)
def test_a_change_that_the_data_see_in_the_last_digits_is_refused(model, n):
    with pytest.raises(fp.InputError, match="rounding hides"):
        fp.solve(fp.Problem(UNIT, model=model, n=n))


def test_an_edge_is_not_lost_in_a_simulators_noise():
    def mean(x):
        return x + 1e-6 * np.sin(1e7 * x * x) + 5e-5 * np.tanh((x - 0.4537) / 1e-7)

    with pytest.raises(fp.InputError, match="rounding hides"):
        fp.solve(fp.Problem(UNIT, model=models.normal(fp.pointwise(mean), 1e-4)))


def gaussian(z):
    return f"exp(-({z})^2/2)/sqrt(2*pi)"


def test_a_rare_line_that_switches_on_parts_the_interval():
    """Oracle: 30 events in the line show the side, and the middle of it is guessed."""
    weight = "1e-8*(1 + tanh((x - 0.45)/1e-6))/2"
    pdf = f"(1 - {weight})*{gaussian('data')} + {weight}*{gaussian('data - 9')}"
    problem = fp.Problem(UNIT, model=models.density(pdf, (-np.inf, np.inf)), n=3e9)
    assert 0.98 < fp.solve(problem, tol=1e-2).bound / (0.275 / np.pi) ** 2 < 1.01


def test_the_jump_of_a_distant_line_is_refused():
    line = gaussian("data - 30 - 40*x - 10*(x > 0.87)")
    model = models.density(f"0.9*{gaussian('data')} + 0.1*{line}", (-np.inf, np.inf))
    with pytest.raises(fp.InputError, match=r"jumps at x=0\.87"):
        fp.solve(fp.Problem(UNIT, model=model, n=100))


@pytest.mark.parametrize("seed", range(8))
def test_an_island_with_a_jump_around_it_is_refused(seed):
    random = np.random.default_rng(seed)
    a, b = random.uniform(0.1, 0.9, 2)
    slope = 10 ** random.uniform(-3, 2.5)
    mean = f"{slope}*x + 10*(hypot(x - {a}, y - {b}) < {10 ** random.uniform(-6, -2)})"
    if seed % 2:

        def mean(x, y):
            return slope * x + 10 * (np.hypot(x - a, y - b) < 0.02)

    problem = fp.Problem(SQUARE, model=models.normal(mean), target="x")
    with pytest.raises(fp.InputError, match="not regular"):
        problem.cramer_rao(0.5, 0.5)


@pytest.mark.parametrize(
    "mean",
    [
        "x + 10*(x + y < 0.1)",
        "x + 10*(hypot(x - 0.3, y - 0.42) < 1e-3)",
        lambda x, y: x + 10 * (x - y > 0.97),
    ],
)
def test_a_jump_that_no_chord_of_a_large_mesh_meets_is_refused(mean):
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, 50)] * 2)
    with pytest.raises(fp.InputError, match="not regular"):
        fp.Problem(mesh, model=models.normal(mean), target="x").cramer_rao(0.5, 0.5)


def test_a_blind_spot_on_a_slope_gets_cells_of_its_own():
    """Oracle: the Bessel prior on the blind disc."""
    fisher = "exp(8*x) * (1e-10 + (hypot(x - 0.2642, y - 0.4274) > 0.001))"
    bound = fp.solve(fp.Problem(SQUARE, fisher, n=1e10), tol=0.05).bound
    assert 0.9 * 1.72e-7 < bound < 1.1 * 1.72e-7


@pytest.mark.parametrize(
    "prior", ["0.05 + 1e20*exp(-(x/1e-20)^2)", "0.05 + 1e20*exp(-(x + 1)/1e-20)"]
)
def test_a_spike_that_is_narrower_than_rounding_is_refused(prior):
    with pytest.raises(fp.InputError, match="below 1e-13 of the domain"):
        bounds.gill_levit(fp.Problem(fp.interval(-1, 1), 1), prior)


@pytest.mark.parametrize(
    ("model", "high", "target", "n", "risk"),
    [
        (models.normal("x"), 1e-14, "4.29e14*(1 + x)", 1e36, 1.85e-7),
        (models.normal("x"), 1e-6, "(2 - 2*cos(x))/2", 1e24, 1e-36),
        (models.normal("sqrt(1e16 + x) - 1e8", 1e-8), 100, "x", 1e4, 4e-4),
        (models.quantum("[1, exp(3j*(4.29e14 + x))]/sqrt(2)"), 1, "x", 1e6, 1.2e-7),
    ],
)
def test_the_stairs_that_cancellation_makes_of_a_formula_are_no_confusion(
    model, high, target, n, risk
):
    """Oracle: the plug-in estimator, whose risk is the Cramér-Rao bound."""
    problem = fp.Problem(fp.interval(0, high), model=model, target=target, n=n)
    try:
        bound = fp.minimax(problem).bound
    except fp.InputError as error:
        bound = 0 if "rounding" in str(error) else np.inf
    assert bound <= risk


def test_a_message_tells_places_apart_in_a_narrow_domain():
    model = models.normal("x > 1000000.25")
    with pytest.raises(fp.InputError, match=r"jumps at x=1000000\.25"):
        fp.solve(fp.Problem(fp.interval(1e6, 1e6 + 1), model=model))


@pytest.mark.parametrize(
    "method", [bounds.ziv_zakai, bounds.weiss_weinstein, bounds.bayes_risk]
)
@pytest.mark.parametrize(
    ("model", "high", "target", "n"),
    [
        (models.normal("x"), 1, "4.29e14 + x^2", 1e6),
        (models.normal("x"), 1, lambda x: 4.29e14 + x, 1e3),
        (models.normal("x"), 1, "1e8 + x^2", 1e20),
        (models.normal("sqrt(1e16 + x) - 1e8", 1e-8), 100, "x", 1e4),
        (models.normal("2 - 2*cos(1e-7 + x)", 2e-16), 1e-7, "x", 1e4),
    ],
)
def test_likelihood_bounds_refuse_rounding_above_the_error(
    method, model, high, target, n
):
    problem = fp.Problem(fp.interval(0, high), model=model, target=target, n=n)
    with pytest.raises(fp.InputError, match="rounding"):
        method(problem, 1)


@pytest.mark.parametrize("method", [bounds.ziv_zakai, bounds.weiss_weinstein])
@pytest.mark.parametrize("offset", [0, 1e8, 1e10])
def test_an_offset_in_the_target_costs_a_likelihood_bound_little(method, offset):
    """Oracle: the plug-in estimator, whose risk is the mean of (2x)²/n."""
    problem = fp.Problem(
        fp.interval(0, 1), model=models.normal("x"), target=f"{offset} + x^2", n=1e8
    )
    assert 0.4 < method(problem, 1).bound / (4 / 3e8) <= 1


def test_ziv_zakai_takes_a_target_that_is_level_where_the_prior_lies():
    """Oracle: the constant estimator 0 errs with a probability of under 2e-5."""
    problem = fp.Problem(
        fp.interval(0, 1), model=models.normal("x", 0.2), target="x > 0.9"
    )
    assert 0 <= bounds.ziv_zakai(problem, "exp(-((x - 0.3)/0.2)^2)").bound < 2e-5


@pytest.mark.parametrize(
    ("mean", "least_slope"),
    [
        (lambda x: np.round(np.tanh(x), 6) + 0.01 * x, 0.4299),
        (lambda x: np.round(np.sin(x), 4) + 0.1 * x, 0.64),
        ("x + floor(1e7*x)/1e7", 2),
    ],
)
def test_a_smooth_drift_on_stairs_is_not_taken_for_the_whole_slope(mean, least_slope):
    """Oracle: the estimator that inverts the mean."""
    problem = fp.Problem(fp.interval(0, 1), model=models.normal(mean), n=1e7)
    assert 0.9 < fp.solve(problem).bound * 1e7 * least_slope**2 <= 1


def test_a_drift_on_the_stairs_of_a_small_rate_keeps_its_information():
    """Oracle: F = 1.01/x for the rate 1.01 x."""
    model = models.poisson(lambda x: np.round(x, 6) + 0.01 * x)
    x = np.geomspace(1e-4, 0.5, 30)
    found = fp.Problem(fp.interval(0, 1), model=model).fisher(x)[0, 0]
    assert found == pytest.approx(1.01 / x, rel=0.01)


@pytest.mark.parametrize(
    "domain", [fp.ball([0, 0], 1), fp.polygon([(0, 0), (1, 0), (0, 1)])]
)
def test_a_simulator_of_six_digits_gets_the_smooth_bound_on_any_domain(domain):
    """Oracle: least squares, whose risk is 1/n."""

    def mean(x, y):
        return [round(0.6 * x + 0.8 * y + 3, 6), round(0.8 * x - 0.6 * y + 3, 6)]

    model = models.normal(fp.pointwise(mean))
    problem = fp.Problem(domain, model=model, n=1e8, target="x")
    assert 0.999 < fp.solve(problem).bound * 1e8 <= 1


def stiff(gain, angle):
    """A rotation of (x, y), whose first entry is read with a large gain."""
    c, s = np.cos(angle), np.sin(angle)
    model = models.normal(f"[{gain} * ({c}*x + {s}*y), {c}*y - {s}*x]")
    return fp.Problem(fp.box((-1, 1), (-1, 1)), model=model, n=1e4, target="all")


@pytest.mark.parametrize("angle", [0.3, 0.9])
@pytest.mark.parametrize(("gain", "least"), [(1e5, 0.99), (1e7, 0.7), (3e8, 0)])
def test_a_weak_direction_is_not_lost_in_the_rounding_of_f(gain, least, angle):
    """Oracle: least squares, whose risk is (1 + 1/gain²)/n."""
    assert least < fp.solve(stiff(gain, angle)).bound * 1e4 <= 1


def test_the_rounding_of_f_does_not_lower_the_ceiling():
    """Oracle: the cosine-squared prior on a chord of length 2 in the weak direction."""
    assert fp.tighten(stiff(1e7, 0.3)).ceiling >= 1 / (1e4 + np.pi**2)


@pytest.mark.parametrize(("count", "height"), [(2, 0.1), (3, 0.2), (8, 0.1), (3, 0.7)])
def test_lone_steps_that_lie_close_count_together(count, height):
    """Oracle: the Bayes risk by the midpoint rule. Heights are in units of sigma."""
    sigma, centre, width = 7e-4, 0.4058, 2e-4
    places = centre + width / 10 * (np.arange(count) - count / 2 + 0.51)

    def mean(x):
        return x + height * sigma * np.searchsorted(places, x)

    risk = bayes_risk(mean, sigma, stats.norm(centre, width))
    problem = fp.Problem(fp.interval(0, 1), model=models.normal(mean, sigma))
    if count * height > 1:
        with pytest.raises(fp.InputError, match=r"rounding hides .* near x=0\.40"):
            bounds.van_trees(problem, stats.norm(centre, width))
    else:
        bound = bounds.van_trees(problem, stats.norm(centre, width)).bound
        assert 0.6 < bound / risk <= 1


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (0.3, 3), (0.2, 3)])
def test_the_mass_at_a_pole_of_the_prior_does_not_raise_the_bound(a, b):
    """Oracle: the Bayes risk of a beta prior."""
    coin = fp.Problem(fp.interval(0, 1), model=models.bernoulli("x"), n=1e4)
    risk = a * b / ((a + b) * (a + b + 1) * (a + b + 1e4))
    assert 0.99 < bounds.gill_levit(coin, stats.beta(a, b)).bound / risk <= 1


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("sigma", [6e-7, 6e-6])
def test_no_short_shift_hides_between_the_steps_of_single_precision(sigma, width):
    """Oracle: the linear estimator, with a step of 6e-8 added to its noise."""
    model = models.normal(lambda x: x.astype(np.float32), sigma)
    prior = stats.norm(0.7, width * sigma)
    risk = 1 / (1 / (sigma**2 + 6e-8**2) + 1 / prior.var())
    bound = bounds.weiss_weinstein(fp.Problem(UNIT, model=model), prior).bound
    assert 0.6 < bound / risk <= 1


@pytest.mark.parametrize("h", [None, 1e-5, 1e-7])
@pytest.mark.parametrize("mean", ["1e13 + x", lambda x: 1e13 + x, lambda x: x.round(5)])
def test_a_given_shift_below_the_rounding_proves_nothing_more(mean, h):
    """Oracle: the Bayes risk 1/2 of a normal mean with a normal prior."""
    problem = fp.Problem(fp.interval(-10, 10), model=models.normal(mean))
    bound = bounds.weiss_weinstein(problem, stats.norm(), h=h, s=0.5).bound
    assert (0 if h else 0.48) <= bound <= 0.5


@pytest.mark.parametrize("method", [fp.minimax, fp.solve])
@pytest.mark.parametrize(
    "mean", ["[4e14*(1 + x) - 4e14, 4e14*x]", "4e14*(1 + x) - 4e14 + 4e14*x"]
)
def test_a_change_that_is_lost_beside_one_that_is_not_is_refused(method, mean):
    problem = fp.Problem(fp.interval(-1e-17, 1e-17), model=models.normal(mean, 4e-4))
    with pytest.raises(fp.InputError, match="rounding"):
        method(problem)


@pytest.mark.parametrize("bins", [30, 400])
def test_a_histogram_is_a_prior_also_as_a_python_function(bins):
    """Oracle: the Bayes risk, by the midpoint rule."""
    draws = np.random.default_rng(0).normal(size=10**5)
    counts, edges = np.histogram(draws, bins, (-8, 8))
    problem = fp.Problem(fp.interval(-8, 8), model=models.normal("x"))
    found = bounds.gill_levit(
        problem, lambda x: counts[(edges.searchsorted(x) - 1).clip(0, bins - 1)]
    )
    risk = bayes_risk(lambda x: x, 1, stats.rv_histogram((counts, edges)))
    assert 0.98 < found.bound / risk <= 1.001


@pytest.mark.parametrize("angle", np.linspace(0.1, 1.5, 6))
def test_a_weak_direction_is_not_lost_in_a_sum_of_many_strong_entries(angle):
    """Oracle: the mean of the one weak reading, whose risk is 1/n."""
    c, s = np.cos(angle), np.sin(angle)
    weak = f"{c}*y - {s}*x"
    model = models.normal([weak] + [f"{3e5 * c}*x + {3e5 * s}*y"] * 1000)
    problem = fp.Problem(fp.box((-1, 1), (-1, 1)), model=model, n=1e4, target=weak)
    assert 0 < fp.solve(problem).bound <= 1e-4


@pytest.mark.parametrize(
    "fisher", ["1 + (x >= 1)", "1 + (x <= 0)", "1 + floor(x)", "1 + (x == 0.5)"]
)
def test_a_condition_that_holds_at_one_point_is_no_spike(fisher):
    bound = fp.solve(fp.Problem(UNIT, fisher, n=100)).bound
    assert bound == pytest.approx(1 / (100 + 4 * np.pi**2), rel=1e-4)


def spike_on_slab(slab, u, v, correlation, width):
    """The bound for a prior with a spike of mass 9, where u and v vanish."""
    height = 9 / (np.pi * width**2 * np.sqrt(1 - correlation**2))
    form = f"({u}^2 - 2*{correlation}*{u}*{v} + {v}^2) / (1 - {correlation}^2)"
    problem = fp.Problem(SQUARE, model=models.normal("[x, y]", 3), target="all")
    prior = f"{slab} + {height}*exp(-{form} / {width}^2)"
    return bounds.gill_levit(problem, prior).bound


@pytest.mark.parametrize("correlation", [0.5, -0.9, 0.99])
def test_a_correlated_spike_in_a_prior_is_found(correlation):
    """Oracle: the estimator that always answers the spike's place."""
    risk = 0.1 * (2 / 12 + 0.19**2 + 0.217**2)
    bound = spike_on_slab(1, "(x - 0.31)", "(y - 0.717)", correlation, 2e-6)
    assert 0 < bound < risk


def test_a_pole_masks_no_spike_in_its_cell():
    """The slab's mass is asinh(1), and the estimator as above."""
    mass = np.arcsinh(1)
    moment = integrate.dblquad(
        lambda y, x: 0.5 / np.hypot(x, y) * np.hypot(x - 0.0613, y - 0.377) ** 2,
        *(0, 1, 0, 1),
    )[0]
    risk = moment / (9 + mass)
    bound = spike_on_slab("0.5/hypot(x, y)", "(x - 0.0613)", "(y - 0.377)", 0, 1e-3)
    assert 0.3 * risk < bound < risk


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.4), (0.5, 0.5)])
def test_a_pole_masks_no_spike_right_beside_it(a, b):
    """The estimator as above. The slab r^-1.2 is summed in polar coordinates."""
    offset = 4e-3
    angles = np.linspace(0, 2 * np.pi, 4001)[1:] - 1e-3
    rays = np.array([np.cos(angles), np.sin(angles)])
    reach = (((rays > 0) - np.array([[a], [b]])) / rays).min(axis=0)
    mass = 2 * np.pi * np.mean(reach**0.8 / 0.8)
    moment = 2 * np.pi * np.mean(reach**2.8 / 2.8)
    risk = (moment**0.5 + offset * mass**0.5) ** 2 / (9 + mass)
    slab = f"hypot(x - {a}, y - {b})^-1.2"
    bound = spike_on_slab(slab, f"(x - {a + offset})", f"(y - {b})", 0, 1e-5)
    assert 0.3 * risk < bound < risk


def test_a_prior_that_enclosures_cannot_clear_is_refused():
    with pytest.raises(fp.InputError, match="may have a narrow peak"):
        spike_on_slab(1, "(0.3*log(x/0.3))", "(0.4*log(y/0.4))", 0.99, 1e-5)


def test_weiss_weinstein_in_single_precision_keeps_its_strength():
    """Oracle: at a large n, the risk is that of the sample mean."""
    model = models.normal(lambda x, y: np.array([x, y]).astype(np.float32))
    problem = fp.Problem(SQUARE, model=model, target="all", n=1e6)
    bound = bounds.weiss_weinstein(problem, "(x*(1 - x)*y*(1 - y))^2").bound
    assert 0.99 < bound / 2e-6 < 1


ON_EDGES = "(x*y)^-0.7"
INSIDE = "hypot(x - 0.1, y - 0.43)^-1.2"
PEAK = "((x - 0.0731)^2 + (y - 0.417)^2) / 1e-8"


@pytest.mark.parametrize(
    ("fisher", "profile"),
    [
        (f"{ON_EDGES} + 1e12*exp(-{PEAK})", 1),
        (f"{INSIDE} + 1e12*exp(-{PEAK})", 1),
        (f"1 + 1e12*exp(log({INSIDE}) - {PEAK})", 1),
        (f"1 + 1e12/((1 + {PEAK})^6/{INSIDE})", 0.2),
        (f"1 + 1e12/(sqrt(x) + sqrt(x)*({PEAK})^6)", 1),
        (f"1 + 1e12/(1/{INSIDE} + ({PEAK})^6/{INSIDE})", 1),
    ],
    ids=["edges", "inside", "exponent", "factor", "sum on edge", "sum inside"],
)
def test_a_pole_masks_no_spike_in_the_information(fisher, profile):
    """Oracle: the spike's mass. A pole that multiplies it adds a factor below 100."""
    problem = fp.Problem(SQUARE, fisher, target="x")
    density = 900 * (0.0731 * (1 - 0.0731) * 0.417 * (1 - 0.417)) ** 2
    mass = 1e4 * np.pi * profile * density
    bound = bounds.van_trees(problem, "(x*(1 - x)*y*(1 - y))^2").bound
    assert 0.01 / mass < bound < 1 / mass
