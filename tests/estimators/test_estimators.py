"""Simulated data and the built-in estimators, against closed forms and brute force."""

import cloudpickle
import numpy as np
import pytest
from scipy import stats

import femprior as fp
from femprior.estimators import maximum_likelihood, posterior_mean
from femprior.estimators.ascent import maxima
from femprior.models import bernoulli, categorical, density, normal, poisson, quantum
from femprior.problem.search_space import SearchSpace

UNIT = fp.interval(0, 1)
TRIANGLE = fp.polygon([(0, 0), (1, 0), (0, 1)])
REAL_LINE = (-np.inf, np.inf)


def normal_mean(domain, n=1):
    return fp.Problem(domain, model=normal(lambda *theta: theta), target="all", n=n)


@pytest.mark.parametrize(
    ("model", "shape", "law"),
    [
        (normal("x", 2), (), stats.norm(0.3, 2 / 5**0.5)),
        (normal("x", "1 + x"), (5,), stats.norm(0.3, 1.3)),
        (poisson("[x, 2]"), (2,), stats.poisson(1.5)),
        (3 * poisson("x"), (), stats.poisson(4.5)),
        (bernoulli("x"), (), stats.binom(5, 0.3)),
        (categorical("[x / 2, x / 2, 1 - x]"), (3,), stats.binom(5, 0.15)),
        (quantum("[sqrt(x), sqrt(1 - x)]", np.eye(2)), (2,), stats.binom(5, 0.3)),
        (density("exp(x - data)", ("x", np.inf)), (5,), stats.expon(0.3)),
        (density("1 / pi / (1 + (data - x)^2)", REAL_LINE), (5,), stats.cauchy(0.3)),
    ],
)
def test_simulated_data_follow_their_model(model, shape, law):
    problem = fp.Problem(UNIT, model=model, n=5)
    data = problem.simulate(0.3, size=20_000, seed=1)
    assert data.shape == (*shape, 20_000)
    assert np.array_equal(data, problem.simulate(0.3, size=20_000, seed=1))
    first = np.atleast_2d(data)[0]
    cuts = law.ppf([0.01, 0.2, 0.5, 0.8, 0.99])
    shares = (first <= cuts[:, None]).mean(axis=1)
    deviations = np.sqrt(law.cdf(cuts) * law.sf(cuts) / len(first))
    assert (np.abs(shares - law.cdf(cuts)) < 4 * deviations).all()
    assert abs(stats.spearmanr(first[1:], first[:-1]).statistic) < 0.03


def test_a_sum_gives_a_tuple_and_complex_noise_has_its_covariance():
    covariance = np.array([[2, 1j], [-1j, 1]])
    model = normal("[x, 1j * x]", covariance=covariance) + poisson("x")
    means, counts = fp.Problem(UNIT, model=model, n=4).simulate(1, size=40_000, seed=0)
    assert means.mean(axis=1) == pytest.approx([1, 1j], abs=0.02)
    assert 4 * np.cov(means) == pytest.approx(covariance, abs=0.05)
    assert counts.mean() == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(
    ("problem", "arguments", "message"),
    [
        (fp.Problem(UNIT, 1), {}, "needs a likelihood"),
        (fp.Problem(UNIT, model=quantum("[cos(x), sin(x)]")), {}, "a measurement"),
        (fp.Problem(UNIT, model=bernoulli("x"), n=2.5), {}, "whole number"),
        (fp.Problem(UNIT, model=normal("x"), n=0), {}, "no data"),
        (fp.Problem(UNIT, model=normal("x", "1 + x"), n=1e12), {}, "the limit"),
        (fp.Problem(UNIT, model=10**19 * normal("x", "1 + x")), {}, "the limit"),
        (normal_mean(UNIT), {"size": 0.5}, "size is"),
        (normal_mean(UNIT), {"seed": "a"}, "seed is"),
        (normal_mean(fp.interval(1, 2)), {}, "outside"),
    ],
)
def test_what_cannot_be_simulated_is_refused(problem, arguments, message):
    with pytest.raises(fp.InputError, match=message):
        problem.simulate(0.5, **arguments)


@pytest.mark.parametrize(("p", "n"), [(1, 1), (2, 1), (3, 1e10), (8, 1)])
def test_maximum_likelihood_projects_a_normal_mean_onto_a_ball(p, n):
    data = 1.5 * np.random.default_rng(p).standard_normal((p, 100))
    nearest = data / np.linalg.norm(data, axis=0).clip(1)
    found = maximum_likelihood(normal_mean(fp.ball([0] * p, 1), n))(data)
    assert found == pytest.approx(nearest.squeeze(), abs=1e-5)


def test_maximum_likelihood_gives_the_shares_also_on_a_slanted_edge():
    model = categorical("[x, y, 1 - x - y]")
    problem = fp.Problem(TRIANGLE, model=model, n=10, target="all")
    counts = np.array([(i, j, 10 - i - j) for i in range(11) for j in range(11 - i)]).T
    assert maximum_likelihood(problem)(counts) == pytest.approx(
        counts[:2] / 10, abs=1e-5
    )


def test_maximum_likelihood_finds_the_highest_of_many_lobes():
    times = np.arange(32)[:, None] / 1000
    tone = normal(lambda f, phase: 0.3 * np.exp(1j * (2 * np.pi * f * times + phase)))
    domain = fp.box(f=(-250, 250)) * fp.circle(phase=(0, 2 * np.pi))
    problem = fp.Problem(domain, model=tone, target="f")
    data = problem.simulate(240, 0.1, size=300, seed=0)
    estimator = cloudpickle.loads(cloudpickle.dumps(maximum_likelihood(problem)))
    periodogram = np.exp(-2j * np.pi * np.linspace(-250, 250, 5001) * times).T @ data
    found = (np.exp(-2j * np.pi * estimator(data) * times) * data).sum(axis=0)
    assert (np.abs(found) > np.abs(periodogram).max(axis=0) - 1e-6).all()


def test_the_grid_is_refined_for_a_thousand_fringes():
    model = normal("[cos(6000 * x), sin(6000 * x), 3000 * x]", 0.05)
    problem = fp.Problem(UNIT, model=model)
    x = np.random.default_rng(0).uniform(size=200)
    exact = np.array([np.cos(6000 * x), np.sin(6000 * x), 3000 * x])
    assert maximum_likelihood(problem)(exact) == pytest.approx(x, abs=1e-9)


def test_maximum_likelihood_finds_a_narrow_spike():
    problem = fp.Problem(
        UNIT, model=normal("x + 5 * exp(-((x - 0.637) / 1e-6)^2)", 0.1)
    )
    assert maximum_likelihood(problem)([4.0, 7.0]) == pytest.approx(0.637, abs=2e-6)


def test_maximum_likelihood_takes_an_edge_a_kink_and_a_scale_that_reaches_zero():
    edge = density("exp(x - data)", ("x", np.inf))
    problem = fp.Problem(fp.interval(-1, 1), model=edge, n=9)
    y = problem.simulate(0, size=20, seed=0)
    assert maximum_likelihood(problem)(y) == pytest.approx(y.min(axis=0), abs=1e-6)

    laplace = density("exp(-abs(data - x)) / 2", REAL_LINE)
    problem = fp.Problem(fp.interval(-5, 5), model=laplace, n=9)
    assert maximum_likelihood(problem)(y) == pytest.approx(np.median(y, 0), abs=1e-4)

    problem = fp.Problem(fp.interval(0, 9), model=normal("0 * x", "x"), n=9)
    expected = np.sqrt((y**2).mean(axis=0))
    assert maximum_likelihood(problem)(y) == pytest.approx(expected, abs=1e-5)


def test_the_ascent_slides_along_a_cliff():
    """The likelihood of a shifted exponential, with its scale unknown too."""
    y = np.random.default_rng(0).exponential(size=(9, 20))
    space = SearchSpace(normal_mean(fp.box((-1, 1), (0.2, 3))))

    def f(owners, theta):
        return stats.expon.logpdf(y[:, owners], *theta).sum(axis=0).clip(-1e100)

    points = space.spread(256)
    table = np.array([f([row], points) for row in range(20)])
    found = maxima(f, space, points, 2, table).highest()
    expected = np.array([y.min(axis=0), y.mean(axis=0) - y.min(axis=0)])
    assert found.points[0] == pytest.approx(expected[0], abs=1e-6)
    assert found.values == pytest.approx(f(range(20), expected), abs=1e-5)


def test_bad_data_are_refused():
    estimator = maximum_likelihood(fp.Problem(UNIT, model=poisson("[x, 0 * x]")))
    with pytest.raises(fp.InputError, match=r"shape \(2, draws\)"):
        estimator(np.ones((5, 3)))
    with pytest.raises(fp.InputError, match="whole numbers"):
        estimator([0.5, 0])
    with pytest.raises(fp.InputError, match="Data set 1 is impossible"):
        estimator([[1, 1], [0, 1]])


@pytest.mark.parametrize(
    ("p", "n", "accuracy"), [(1, 1, 1e-9), (2, 3, 1e-6), (1, 1e12, 0.05), (5, 4, 0.1)]
)
def test_the_posterior_mean_in_a_cube_is_that_of_a_truncated_normal(p, n, accuracy):
    deviation = n**-0.5
    data = 1 + deviation * np.random.default_rng(0).normal(-1, 1, (p, 30))
    ends = (-1 - data) / deviation, (1 - data) / deviation
    exact = stats.truncnorm.mean(*ends, data, deviation).squeeze()
    found = posterior_mean(normal_mean(fp.box(*[(-1, 1)] * p), n), 1)(data)
    assert found == pytest.approx(exact, abs=accuracy * deviation)


def test_the_posterior_mean_weighs_two_narrow_modes_by_the_prior():
    problem = fp.Problem(fp.interval(-1, 1), model=normal("x^2"), n=1e12)
    # The modes ±x have the prior weights 1 ± x.
    assert posterior_mean(problem, "1 + x")([0.25, 0.64]) == pytest.approx(
        [0.25, 0.64], abs=1e-4
    )


def test_the_minimax_estimator_is_hodges_and_lehmanns_and_can_be_rebuilt(tmp_path):
    problem = fp.Problem(UNIT, model=bernoulli("x"), n=9)
    result = fp.minimax(problem, tol=1e-6)
    wins = np.arange(10)
    assert result.estimator(wins) == pytest.approx((wins + 1.5) / 12, abs=1e-3)
    result.save(tmp_path / "run.npz")
    loaded = fp.load(tmp_path / "run.npz")
    assert loaded.estimator is None
    assert np.array_equal(posterior_mean(problem, loaded)(wins), result.estimator(wins))


@pytest.mark.parametrize("low", [-np.pi, 0, 1])
def test_estimators_of_a_phase_give_its_angle_wherever_the_circle_is_cut(low):
    problem = fp.Problem(fp.circle(low, low + 2 * np.pi), model=normal("exp(1j * x)"))
    data = 0.7 * np.exp(1j * (low + np.array([-1e-3, 1e-3, 2, 4])))
    expected = low + (np.angle(data) - low) % (2 * np.pi)
    assert maximum_likelihood(problem)(data) == pytest.approx(expected, abs=1e-6)
    assert posterior_mean(problem, 1)(data) == pytest.approx(expected, abs=1e-6)
    sharp = posterior_mean(problem.replace(n=1e10), 1)
    assert sharp(data) == pytest.approx(expected, abs=1e-6)


def test_maximum_likelihood_weighs_the_parts_of_a_sum_by_their_precision():
    problem = fp.Problem(fp.interval(-9, 9), model=normal("x") + normal("x", 2), n=5)
    first, second = data = problem.simulate(0.3, size=20, seed=0)
    expected = (4 * first + second) / 5
    assert maximum_likelihood(problem)(data) == pytest.approx(expected, abs=1e-6)
