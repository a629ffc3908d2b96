"""The exact bracket of the minimax risk, and the Bayes risk of point masses."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.interpolate import CubicSpline

import femprior as fp
from femprior.bounds.likelihood.point_masses import summed_bayes_risk
from femprior.models import bernoulli, categorical, normal, poisson, quantum
from femprior.result import PointMasses
from femprior.worst_case.minimax.bracket import exact_bracket
from femprior.worst_case.minimax.supremum import supremum

TRIANGLE = fp.polygon([(0, 0), (1, 0), (0, 1)])
UNIT = fp.interval(0, 1)


def normal_mean(domain, target="all", n=1):
    model = normal(lambda *theta: list(theta))
    return fp.Problem(domain, model=model, target=target, n=n)


def trinomial(n):
    targets = ["x", "y", "1 - x - y"]
    model = categorical("[x, y, 1 - x - y]")
    return fp.Problem(TRIANGLE, model=model, n=n, target=targets)


def two_point_risk(a):
    """The Bayes risk of equal masses at ±a, for one observation of unit variance."""

    def integrand(y):
        return stats.norm.pdf(y) / np.cosh(a * y)

    return a**2 * np.exp(-(a**2) / 2) * integrate.quad(integrand, -9, 9, points=[0])[0]


def sphere_risk(r):
    """The Bayes risk of the uniform prior on a sphere in three dimensions."""

    def integrand(s):
        langevin = 1 / np.tanh(r * s) - 1 / (r * s)
        return r**2 * (1 - langevin**2) * 2 * s * stats.ncx2.pdf(s**2, 3, r**2)

    return integrate.quad(integrand, 0, r + 9)[0]


@pytest.mark.parametrize(
    ("problem", "exact"),
    [
        (trinomial(10), (2 / 3) / (1 + 10**0.5) ** 2),
        (normal_mean(fp.box((-1, 1), (-1, 1))), 2 * two_point_risk(1)),
        (normal_mean(fp.ball([0, 0], 1)), 0.654851196937),
        (normal_mean(fp.ball([0, 0], 1), "x"), two_point_risk(1)),
        (normal_mean(fp.ball([0, 0, 0], 1.5)), sphere_risk(1.5)),
    ],
)
def test_the_bracket_closes_around_the_known_minimax_risk(problem, exact):
    result = exact_bracket(problem, 1e-3)
    assert result.lower <= exact <= result.upper <= result.lower * 1.001
    assert result.lower == summed_bayes_risk(problem, result.masses)


def test_both_ends_on_a_wide_disc_belong_to_the_prior_by_brute_force():
    result = exact_bracket(normal_mean(fp.ball([0, 0], 2.5)), 1e-3)
    points, weights = result.masses.points, result.masses.weights
    data = np.mgrid[-10:10:0.25, -10:10:0.25].reshape(2, -1, 1)

    def chances(theta):
        return np.exp(-((data - theta[:, None]) ** 2).sum(axis=0) / 2) / (32 * np.pi)

    posterior = chances(points) * weights
    estimates = (points @ posterior.T / posterior.sum(axis=1))[..., None]

    def risk(theta):
        return (chances(theta) * ((estimates - theta[:, None]) ** 2).sum(axis=0)).sum(0)

    polar = np.kron(np.linspace(0, 2.5, 11), np.exp(1j * np.arange(0, 6.3, 0.1)))
    everywhere = np.array([polar.real, polar.imag])
    assert result.lower <= weights @ risk(points) <= result.lower * (1 + 1e-6)
    assert risk(everywhere).max() <= result.upper <= result.lower * 1.001
    inner = 0.99 * everywhere
    assert result.risk(inner) == pytest.approx(risk(inner), rel=2e-3)


def test_a_spline_through_noisy_points_closes_by_brute_force():
    knots = np.linspace(0, 1, 201)
    noise = np.random.default_rng(0).normal(0, 0.02, 201)
    spline = CubicSpline(knots, 0.2 + 0.6 * knots + noise)
    problem = fp.Problem(UNIT, model=bernoulli(lambda x: spline(x)), n=100)
    result = exact_bracket(problem, 1e-3)
    points, weights = result.masses.points[0], result.masses.weights
    counts = np.arange(101)[:, None]
    posterior = stats.binom.pmf(counts, 100, spline(points)) * weights
    estimates = (posterior @ points / posterior.sum(axis=1))[:, None]
    x = np.linspace(0, 1, 20001)
    risks = (stats.binom.pmf(counts, 100, spline(x)) * (estimates - x) ** 2).sum(axis=0)
    assert result.lower <= risks.max() <= result.upper <= result.lower * 1.001


@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_blind_spot_is_inside_the_bracket(seed):
    """There the data are those of a point 0.5 away, so one of the two errs by 0.25."""
    generator = np.random.default_rng(seed)
    place = generator.uniform(0.55, 0.95)
    width = 10 ** generator.uniform(-8, -4)
    mean = f"x - 0.5 * exp(-((x - {place}) / {width})^2)"
    if seed:
        problem = fp.Problem(UNIT, model=normal(mean, 0.1))
    else:
        square = fp.box((0, 1), (0, 1))
        problem = fp.Problem(square, model=normal(f"[{mean}, y]", 0.2), target="x")
    result = exact_bracket(problem, 1e-3)
    assert 0.0625 <= result.lower <= result.upper <= 1.001 * result.lower


def test_a_narrow_spike_of_the_target_is_inside_the_bracket():
    """The data cannot tell its top from its foot, which is 1 lower."""
    target = "x + exp(-((x - 0.6388) / 1e-7)^2)"
    result = exact_bracket(
        fp.Problem(UNIT, model=normal("x", 0.1), target=target), 1e-3
    )
    assert 0.25 <= result.lower <= result.upper <= 1.001 * result.lower


def test_a_scale_that_reaches_zero_still_closes():
    assert fp.minimax(fp.Problem(UNIT, model=normal("0 * x", "x"))).converged


@pytest.mark.parametrize(
    "problem",
    [
        normal_mean(fp.ball([0, 0], 100)),
        normal_mean(fp.box(*[(0, 1)] * 4)),
        normal_mean(UNIT, n=1e9),
        trinomial(10**6),
        fp.Problem(UNIT, model=quantum("[[x, 0], [0, 1 - x]]"), n=50),
    ],
)
def test_there_is_no_bracket_past_the_limits(problem):
    assert exact_bracket(problem, 1e-3) is None


@pytest.mark.parametrize("seed", range(6))
def test_the_supremum_of_a_wave_on_a_ball_is_its_amplitude(seed):
    generator = np.random.default_rng(seed)
    p = 1 + seed % 3
    top = generator.uniform(-0.5, 0.5, (p, 1))
    wave = generator.normal(size=p)

    def f(theta):
        return np.cos(wave @ (theta - top)) * np.exp(-((theta - top) ** 2).sum(axis=0))

    found = supremum(f, fp.ball([0] * p, 1).mesh, 1, 1e-4, 1e6)
    assert 1 <= found.upper <= 1 + 1e-4


def as_result(points, weights):
    result = fp.minimax(normal_mean(UNIT), tol=0.1)
    masses = PointMasses(np.array(points, float), np.array(weights))
    return replace(result, distribution=masses)


@pytest.mark.parametrize("p", [1, 2, 50])
def test_two_masses_have_their_closed_form_risk_in_any_dimension(p):
    corners = np.outer(np.ones(p), [-1, 1]) / p**0.5
    problem = normal_mean(fp.box(*[(-1, 1)] * p))
    risk = fp.bounds.bayes_risk(problem, as_result(corners, [1, 1]))
    assert not risk.sampled
    assert risk.value == pytest.approx(two_point_risk(1), abs=risk.error + 1e-9)
    assert risk.error < 1e-8


def test_clusters_far_apart_keep_their_digits():
    problem = normal_mean(fp.interval(0, 1e9))
    masses = PointMasses(np.array([[0, 2, 1e9 - 2, 1e9]]), np.full(4, 0.25))
    assert 0.4495 < summed_bayes_risk(problem, masses) <= two_point_risk(1)


def test_the_corners_of_a_cube_are_simulated_with_their_standard_error():
    corners = 2.0 * np.indices([2] * 6).reshape(6, -1) - 1
    problem = normal_mean(fp.box(*[(-1, 1)] * 6))
    result = as_result(corners, np.ones(64))
    risk = fp.bounds.bayes_risk(problem, result)
    assert summed_bayes_risk(problem, result.prior) is None
    assert risk.sampled
    assert abs(risk.value - 6 * two_point_risk(1)) < 4 * risk.standard_error < 0.03


def test_confusions_too_rare_to_be_drawn_are_in_the_standard_error():
    corners = 10.0 * np.indices([2] * 5).reshape(5, -1)
    problem = normal_mean(fp.box(*[(0, 10)] * 5))
    risk = fp.bounds.bayes_risk(problem, as_result(corners, np.ones(32)))
    assert abs(risk.value - 5 * two_point_risk(5)) < 4 * risk.standard_error


@pytest.mark.parametrize("seed", range(4))
def test_random_masses_on_counts_match_an_explicit_sum(seed):
    generator = np.random.default_rng(seed)
    points = generator.uniform(0, 3, (2, 5))
    weights = generator.dirichlet(np.ones(5))
    model = poisson("[x + y, y]")
    problem = fp.Problem(fp.box((0, 3), (0, 3)), model=model, n=2, target="x")
    counts = np.indices((70, 70)).reshape(2, -1, 1)
    means = 2 * np.array([points.sum(axis=0), points[1]])[:, None]
    joint = stats.poisson.pmf(counts, means).prod(axis=0) * weights
    explained = ((joint @ points[0]) ** 2 / joint.sum(axis=1)).sum()
    exact = weights @ points[0] ** 2 - explained
    found = summed_bayes_risk(problem, PointMasses(points, weights))
    assert exact * (1 - 1e-8) < found <= exact


def test_two_commuting_states_have_the_risk_of_a_coin():
    problem = fp.Problem(UNIT, model=quantum("[[x, 0], [0, 1 - x]]"), n=3)
    k = np.arange(4)
    first, second = (stats.binom.pmf(k, 3, x) for x in (0.2, 0.7))
    exact = 0.25 * (first * second / (first + second)).sum() / 2
    result = as_result([[0.2, 0.7]], [0.5, 0.5])
    assert fp.bounds.bayes_risk(problem, result).value == pytest.approx(exact)
    assert summed_bayes_risk(problem, result.prior) == pytest.approx(exact)


def test_masses_outside_the_domain_are_refused():
    with pytest.raises(fp.InputError, match="x=2, outside"):
        fp.bounds.bayes_risk(normal_mean(UNIT), as_result([[0, 2]], [1, 1]))


@pytest.mark.parametrize("steps", [300, 777, 3000, 40_000])
def test_the_upper_end_holds_on_every_step_of_a_staircase(steps):
    model = fp.models.bernoulli(f"0.1 + 0.8 * floor({steps} * x) / {steps}")
    result = fp.minimax(fp.Problem(fp.interval(0, 1), model=model, n=20))
    wins = np.arange(21)[:, None]

    def chances(x):
        return stats.binom.pmf(wins, 20, 0.1 + 0.8 * np.floor(steps * x) / steps)

    points = result.prior.points[0]
    joint = chances(points) * result.prior.weights
    estimate = (joint @ points / joint.sum(axis=1))[:, None]
    x = np.add.outer(np.arange(steps), [1e-7, 1 - 1e-7]).ravel() / steps
    worst = (chances(x) * (estimate - x) ** 2).sum(axis=0).max()
    assert worst <= result.upper < np.inf
    assert result.converged or steps > 2000  # no more steps than that are listed


@pytest.mark.parametrize("unit", [1e-10, 1e-11, 1e-12])
def test_rounding_inside_the_model_is_taken_off_the_bracket(unit):
    """Rounding moves the ends, but the model that is meant has the mean x."""
    model = normal(lambda x: (1 + x) - 1, unit)
    for half in (0.3, 0.7, 0.9):
        problem = fp.Problem(fp.interval(-half * unit, half * unit), model=model)
        exact = two_point_risk(half) * unit**2
        assert 0.9 * exact < exact_bracket(problem, 1e-2).lower <= exact


@pytest.mark.parametrize("low", [-np.pi, 1])
def test_the_bracket_of_a_phase_is_that_of_the_disc_wherever_it_is_cut(low):
    circle = fp.circle(low, low + 2 * np.pi)
    result = fp.minimax(fp.Problem(circle, model=normal("[cos(x), sin(x)]")))
    assert result.bound <= 0.654851196937 <= result.upper <= 1.001 * result.bound
    assert np.ptp(result.prior.points) < 6.28
    assert "inside the circle" in result.hint
    ket = fp.Problem(circle, model=quantum("[1, exp(1j * x)] / sqrt(2)"), n=10)
    assert fp.minimax(ket).bound == pytest.approx(1 / 11, rel=1e-4)
