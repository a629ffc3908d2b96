"""Sums over the data, and the mass of a density, when n is huge."""

import mpmath
import numpy as np
import pytest
from scipy import stats

import femprior as fp
from femprior import bounds, models
from femprior.models import count_draws, count_sums
from femprior.models.outcomes import Draws, SumRequest

LINE = (-np.inf, np.inf)
BELL = "exp(-(data - x)^2 / 2)"
# Models with their Fisher information at x = 0.
MODELS = {
    "normal": (models.normal("1 + x"), 1),
    "poisson": (models.poisson("1 + x"), 1),
    "two rates": (models.poisson("[1 + x, 2 - x]"), 1.5),
    "bernoulli": (models.bernoulli("0.7 + x"), 1 / 0.21),
    "categorical": (models.categorical("[0.25 + x, 0.25 - x, 0.5]"), 8),
    "varying noise": (models.normal("x", "1 + x"), 3),
    "covariance": (models.normal("[x, 0]", covariance="[[1, x], [x, 1]]"), 2),
    "density": (models.density(f"{BELL} / sqrt(2 * pi)", LINE), 1),
}


def two_errors_wide(name, n):
    """A problem that tends to a normal mean in (−1, 1), and its unit of variance."""
    model, fisher = MODELS[name]
    variance = 1 / (n * fisher)
    return fp.Problem(fp.interval(0, 2 * variance**0.5), model=model, n=n), variance


@pytest.mark.parametrize("name", MODELS)
def test_huge_samples_reach_the_normal_limit_of_ben_haim_and_eldar(name):
    problem, variance = two_errors_wide(name, 1e19)
    risk = bounds.bayes_risk(problem, 1)
    allowed = 1e-6 + 4 * risk.standard_error / variance
    assert risk.value / variance == pytest.approx(0.2491849, abs=allowed)
    assert 0.207 < bounds.ziv_zakai(problem, 1).bound / variance < 0.2085551


@pytest.mark.parametrize("name", ["poisson", "bernoulli", "varying noise"])
def test_minimax_and_weinstein_keep_their_digits(name):
    problem, variance = two_errors_wide(name, 1e17)
    result = fp.minimax(problem)
    assert 0.449 < result.bound / variance < 0.4496005
    assert 0.4495995 < result.upper / variance < 0.4501
    options = {"given": "parameter", "test": "joint", "h": 0.8 * variance**0.5}
    assert 0.23 < bounds.weinstein(problem, 1, **options).bound / variance < 0.2491849


@pytest.mark.parametrize("name", [name for name in MODELS if name != "density"])
@pytest.mark.parametrize("method", [bounds.bayes_risk, bounds.ziv_zakai])
def test_means_that_floats_cannot_tell_apart_are_refused(name, method):
    with pytest.raises(fp.InputError, match="rounding"):
        method(two_errors_wide(name, 1e31)[0], 1)


def test_rare_successes_among_very_many_trials_are_poisson_counts():
    trials = fp.Problem(fp.interval(0, 5e-20), model=models.bernoulli("x"), n=1e20)
    counts = fp.Problem(fp.interval(0, 5), model=models.poisson("x"))
    for method in (bounds.bayes_risk, bounds.ziv_zakai):
        assert method(trials, 1).rmse * 1e20 == pytest.approx(method(counts, 1).rmse)


@pytest.mark.parametrize("seed", range(4))
def test_log_probabilities_of_counts_far_apart_match_mpmath(seed):
    generator = np.random.default_rng(seed)
    means = 10 ** generator.uniform(-1, 20, (1, 12))
    counts = np.round(np.abs(generator.normal(means, 2 * np.sqrt(means))))
    table = count_sums.CountFamily().table(counts.T, means.T)(np.arange(12))
    with mpmath.workdps(50):
        exact = [
            float(k * mpmath.log(mean) - mean - mpmath.loggamma(k + 1))
            for k, mean in zip(map(mpmath.mpf, counts[0]), means[0], strict=True)
        ]
    assert np.diag(table) + count_sums.log_peak(counts[0]) == pytest.approx(
        exact, abs=1e-9
    )


@pytest.mark.parametrize("name", ["poisson", "bernoulli", "varying noise"])
@pytest.mark.parametrize("n", [2, 37, 5e3, 1e9, 1e18])
def test_the_probabilities_of_the_outcomes_sum_to_one(name, n):
    problem = fp.Problem(fp.interval(0, 0.2), model=MODELS[name][0], n=n)
    theta = np.linspace(0, min(0.2, 20 / n**0.5), 9)[None]
    outcomes = problem.model.outcomes(SumRequest(theta, n, 1, 10**6))
    logs = outcomes.likelihood(theta)(np.arange(len(outcomes.log_weights)))
    total = np.exp(logs + outcomes.log_weights[:, None]).sum(axis=0)
    assert total == pytest.approx(1, abs=1e-9 + 4 * outcomes.rounding)


@pytest.mark.parametrize("n", [40, 1e11, 1e21])
@pytest.mark.parametrize("results", [3, 8])
def test_drawn_tallies_have_the_binomial_mean_and_variance(n, results):
    p = np.append(3 / n, np.full(results - 1, (1 - 3 / n) / (results - 1)))[::-1, None]
    chances = np.tile(p, (1, 1, 4096))
    counts = count_draws.draw_multinomial(n, chances, Draws(4096, 0))[0]
    z = (counts - n * p) / np.sqrt(n * p * (1 - p))
    assert z.mean(axis=1) == pytest.approx(0, abs=0.07)
    assert z.var(axis=1) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("weight", "place", "width", "n"),
    [
        ("4e-7", "300 + x", 1, 1e10),
        ("1e-11", "-7000 + x", 1, 1e13),
        ("1e-16", "900 + x", 1, 1e18),
        ("(4e-7 * (abs(x - 0.3) < 0.02))", "300 + x", 1, 1e10),
        ("4e-7", "1e6 + x", 1e-3, 1e8),
    ],
)
def test_a_faint_component_that_the_data_would_show_is_refused(weight, place, width, n):
    far = f"exp(-((data - ({place})) / {width})^2 / 2) / {width}"
    pdf = f"((1 - {weight}) * exp(-data^2 / 2) + {weight} * {far}) / sqrt(2 * pi)"
    problem = fp.Problem(fp.interval(-1, 1), model=models.density(pdf, LINE), n=n)
    with pytest.raises(fp.InputError, match=r"faint.*component"):
        bounds.ziv_zakai(problem, 1)


@pytest.mark.parametrize(
    ("pdf", "support", "fisher", "n"),
    [
        (f"{BELL} / sqrt(2 * pi)", LINE, 1, 1e12),
        ("1 / (pi * (1 + (data - x)^2))", LINE, 0.5, 1e12),
        ("exp(-abs(data - x)) / 2", LINE, 1, 1e12),
        (lambda y, x: stats.gamma.pdf(y, 4, scale=np.exp(x)), (0, np.inf), 4, 1e12),
        (f"0.3989423 * {BELL}", LINE, 1, 1e6),
        (f"{BELL} / 2.506629", LINE, 1, 1e4),
    ],
)
def test_an_ordinary_density_is_accepted(pdf, support, fisher, n):
    problem = fp.Problem(fp.interval(-1, 1), model=models.density(pdf, support), n=n)
    assert problem.cramer_rao(0.1) == pytest.approx(1 / (n * fisher), rel=1e-5)


def test_a_rounded_constant_is_refused_once_it_could_hide_data():
    model = models.density(f"0.3989423 * {BELL}", LINE)
    with pytest.raises(fp.InputError, match="constant factor without rounding"):
        fp.solve(fp.Problem(fp.interval(-1, 1), model=model, n=1e10))
