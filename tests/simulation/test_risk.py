"""`risk`, against closed forms and explicit sums."""

import json
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import femprior as fp
from femprior.estimators import maximum_likelihood, posterior_mean
from femprior.models import bernoulli, categorical, normal, poisson

UNIT = fp.interval(0, 1)
BOUNDED = fp.Problem(fp.interval(-1, 1), model=normal("x"))
# The risk of clip(y, −1, 1) at 0.
CLIPPED = 1 - 2 * stats.norm.pdf(1)


def test_maximum_likelihood_of_a_bounded_mean_is_worst_in_the_middle():
    risk = fp.risk(BOUNDED, maximum_likelihood(BOUNDED))
    assert abs(risk.value - CLIPPED) < 3 * risk.standard_error < 0.003
    assert abs(risk.mode[0]) < 0.05
    assert risk(*risk.mode) == risk.value
    assert not hasattr(risk, "bound")
    assert "worst at" in str(risk)
    assert json.loads(json.dumps(risk.to_dict()))["rmse"] == risk.value**0.5


def test_counts_are_summed_exactly_and_the_worst_place_is_found():
    problem = fp.Problem(fp.interval(0, np.pi), model=bernoulli("sin(x/2)^2"), n=1000)
    risk = fp.risk(problem, maximum_likelihood(problem))
    wins = np.arange(1001)[:, None]
    x = np.linspace(0, 0.3, 3001)
    errors = 2 * np.arcsin(np.sqrt(wins / 1000)) - x
    exact = (stats.binom.pmf(wins, 1000, np.sin(x / 2) ** 2) * errors**2).sum(axis=0)
    assert risk.standard_error == 0
    assert risk.value == pytest.approx(exact.max(), rel=1e-5)
    assert risk(x[::300]) == pytest.approx(exact[::300], rel=1e-5, abs=1e-12)


def test_counts_in_a_peak_that_no_sample_shows_are_summed_too():
    model = poisson(lambda x: 1 + 500 * (np.abs(x - 0.6372) < 1e-12))
    risk = fp.risk(fp.Problem(UNIT, model=model), lambda k: k)
    assert risk(0.6372) == pytest.approx(501 + (501 - 0.6372) ** 2)


def test_a_sum_of_counts_with_two_targets_has_its_closed_form():
    model = categorical("[x, 1 - x]") + poisson("y")
    problem = fp.Problem(fp.box((0, 1), (1, 3)), model=model, n=7, target="all")
    risk = fp.risk(problem, lambda data: np.array([data[0][0], data[1]]) / 7)
    assert risk.value == pytest.approx((0.25 + 3) / 7, rel=1e-8)
    assert risk.mode == pytest.approx([0.5, 3], abs=1e-4)
    assert len(risk.plot(Figure().add_subplot()).collections) > 0


def test_a_flat_risk_is_not_flattered_and_its_standard_error_is_honest():
    """The mean of 80 entries has the risk 1 everywhere, and is too long for Sobol'."""
    problem = fp.Problem(UNIT, model=normal("x", "sqrt(80) + 1e-12 * x"), n=80)
    risks = [
        fp.risk(problem, lambda y: y.mean(axis=0), tol=0.05, seed=seed)
        for seed in range(8)
    ]
    scores = np.array([(risk.value - 1) / risk.standard_error for risk in risks])
    assert abs(scores.mean()) < 3 / 8**0.5
    assert 0.3 < scores.std() < 2


def test_many_counts_share_their_random_numbers_so_the_map_is_smooth():
    model = poisson(lambda x: (0.2 + x) * np.geomspace(0.1, 1e4, 8)[:, None])
    total = np.geomspace(0.1, 1e4, 8).sum()
    problem = fp.Problem(UNIT, model=model)
    risk = fp.risk(problem, lambda k: k.sum(axis=0) / total - 0.2, tol=0.05)
    assert abs(risk.value - 1.2 / total) < 3 * risk.standard_error
    x, rmse = risk.plot(Figure().add_subplot()).lines[0].get_data()
    assert np.std(rmse / np.sqrt((0.2 + x) / total)) < 0.01


def test_the_worst_corner_of_six_parameters_is_found():
    model = normal(lambda *theta: theta)
    problem = fp.Problem(fp.box(*[(0, 1)] * 6), model=model, target="all")
    risk = fp.risk(problem, lambda y: y / 2)
    assert risk.value == pytest.approx(6 / 4 + 6 / 4, rel=0.01)


def test_outliers_too_rare_to_be_drawn_are_in_the_standard_error():
    """Points 1,000 apart have data nine standard errors apart."""
    problem = fp.Problem(
        fp.interval(-500, 500), model=normal("[abs(x), 4.5 * sign(x)]")
    )
    with pytest.warns(fp.ConvergenceWarning, match="standard error"):
        risk = fp.risk(problem, lambda y: y[0] * np.sign(y[1]), tol=0.05)
    assert abs(risk.value - (1 + 1e6 * stats.norm.sf(4.5))) < 3 * risk.standard_error


def test_a_loose_tol_draws_enough_for_rare_outliers():
    problem = fp.Problem(
        fp.interval(-500, 500), model=normal("[abs(x), 3.3 * sign(x)]")
    )
    risk = fp.risk(problem, lambda y: y[0] * np.sign(y[1]), tol=0.2)
    assert risk.converged
    assert abs(risk.value - (1 + 1e6 * stats.norm.sf(3.3))) < 3 * risk.standard_error


@pytest.mark.parametrize("seed", range(4))
def test_no_bound_passes_a_risk_and_minimax_attains_its_upper_end(seed):
    a, b, n = np.random.default_rng(seed).uniform([0.5, 0.5, 1], [3, 3, 40])
    model = [
        normal(lambda x: np.sin(a * x) + x / b),
        poisson(lambda x: a + np.cos(b * x) / 2 + x / 9),
        bernoulli(lambda x: special.expit(a * x + x**2 / b)),
        normal(lambda x: x / b, lambda x: 1 + a * x),
    ][seed]
    problem = fp.Problem(fp.interval(0, 2), model=model, n=round(n) if seed < 3 else 2)
    result = fp.minimax(problem)
    for estimator in maximum_likelihood(problem), posterior_mean(problem, 1):
        risk = fp.risk(problem, estimator, tol=0.05)
        assert result.bound <= risk.value + 3 * risk.standard_error
    risk = fp.risk(problem, result.estimator, tol=0.05)
    slack = 3 * risk.standard_error
    assert result.bound - slack <= risk.value <= result.upper + slack


def test_the_error_of_an_angle_is_its_chord_wherever_the_circle_is_cut():
    # The mean cosine of the angle's error, at a signal-to-noise ratio of 1.
    cosine = np.sqrt(np.pi) / 2 * (special.i0e(0.5) + special.i1e(0.5))
    values = []
    for low in (-np.pi, 1):
        circle = fp.circle(low, low + 2 * np.pi)
        risk = fp.risk(fp.Problem(circle, model=normal("exp(1j * x)")), np.angle)
        assert abs(risk.value - 2 * (1 - cosine)) < 4 * risk.standard_error < 0.01
        values.append(risk.value)
    assert values[0] == pytest.approx(values[1], abs=4 * risk.standard_error)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_an_executor_changes_nothing_and_progress_is_shown(pool, caplog):
    def clip(y):
        return y.clip(-1, 1)

    with pool(1) as executor, caplog.at_level(logging.INFO, "femprior.progress"):
        shared = fp.risk(BOUNDED, clip, tol=0.05, executor=executor)
    assert shared.to_dict() == fp.risk(BOUNDED, clip, tol=0.05).to_dict()
    assert any(record.done and record.done == record.total for record in caplog.records)
    line = shared.plot(Figure().add_subplot()).lines[0]
    assert line.get_ydata().max() == pytest.approx(CLIPPED**0.5, rel=0.03)


def test_built_in_estimators_reach_a_fresh_process_for_sums_and_simulations():
    coin = fp.Problem(UNIT, model=bernoulli(lambda x: x), n=25)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        summed = fp.risk(coin, posterior_mean(coin, 1), executor=pool)
        drawn = fp.risk(BOUNDED, maximum_likelihood(BOUNDED), tol=0.05, executor=pool)
    assert summed.value == pytest.approx(25 / 4 / 27**2)  # (k + 1)/(n + 2) at x = 1/2
    assert abs(drawn.value - CLIPPED) < 4 * drawn.standard_error


@pytest.mark.parametrize("model", [normal("x"), poisson("x")])
@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (lambda y: y.mean(), r"has shape \(\), .* from x=.* must return shape"),
        (lambda y: np.array([y, y]), r"has shape \(2, "),
        (lambda y: 1j * y, "not an array of real numbers"),
        (lambda y: np.where(y > 2, np.nan, y), "gives nan for the data .* at x="),
        (lambda y: max(y, 0), "failed for .* from x=.*ValueError.*fp.pointwise"),
        (maximum_likelihood, "call a built-in estimator first"),
        (None, "posterior_mean"),
    ],
)
def test_a_faulty_estimator_is_refused_with_the_place(model, estimator, message):
    with pytest.raises(fp.InputError, match=message):
        fp.risk(fp.Problem(UNIT, model=model), estimator)
