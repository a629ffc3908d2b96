"""Likelihood bounds where the model or the target jumps, against closed forms."""

import warnings

import numpy as np
import pytest
from scipy import stats

import femprior as fp
from femprior.bounds import bayes_risk, weinstein, weiss_weinstein, ziv_zakai
from femprior.models import bernoulli, density, normal, poisson

UNIT = fp.interval(0, 1)


@pytest.mark.parametrize("steps", [5, 40, 300])
def test_a_quantiser_leaves_the_variance_of_one_step(steps):
    problem = fp.Problem(UNIT, model=normal(f"floor({steps}*x)", 0.01))
    risk = 1 / (12 * steps**2)
    assert 0.2 < weiss_weinstein(problem, 1).bound / risk <= 1
    assert 0.5 < ziv_zakai(problem, 1).bound / risk <= 1


@pytest.mark.parametrize("h", [1e-2, 1e-4, 1e-7])
def test_a_short_shift_across_steps_gives_the_closed_form(h):
    # V = h(1 − 5h). W gets h from each of the 2 strips at the ends, and 2h from each of
    # the 8 beside a step.
    problem = fp.Problem(UNIT, model=normal("floor(5*x)", 0.01))
    assert (
        0.999
        < weiss_weinstein(problem, 1, h=h, s=0.5).bound / (h * (1 - 5 * h) ** 2 / 18)
        <= 1
    )


@pytest.mark.parametrize("h", [[0.05, 0], [1e-3, 0], [1e-6, 0]])
def test_steps_in_two_parameters_stay_below_that_closed_form(h):
    problem = fp.Problem(UNIT * UNIT, model=normal("[floor(5*x), y]", 0.01), target="x")
    assert (
        weiss_weinstein(problem, 1, h=h, s=0.5).bound <= h[0] * (1 - 5 * h[0]) ** 2 / 18
    )


def test_ziv_zakai_is_exact_for_a_noiseless_threshold():
    problem = fp.Problem(UNIT, model=bernoulli("1.0*(x > 0.3)"), n=2)
    assert 1 - 1e-6 < ziv_zakai(problem, 1).bound * 12 / (0.3**3 + 0.7**3) <= 1


def test_a_narrow_window_takes_its_share_from_the_variance():
    # The data tell only whether θ is in the window, so the risk is the variance less
    # that between the parts.
    problem = fp.Problem(UNIT, model=normal("50*(abs(x - 0.9321) < 0.002)"))
    risk = 1 / 12 - 0.004 * 0.4321**2 / 0.996
    assert bayes_risk(problem, 1).value == pytest.approx(risk, rel=1e-7)
    assert 0.9 < ziv_zakai(problem, 1).bound / risk <= 1
    assert (
        0.9 < weinstein(problem, 1, given="parameter", test="joint").bound / risk <= 1
    )


@pytest.mark.parametrize("width", [1e-3, 3e-3])
def test_the_risk_with_a_narrow_bump_matches_a_brute_force_sum(width):
    def mean(x):
        return x + 3 * np.exp(-(((x - 0.9137) / width) ** 2))

    x = (np.arange(20_000) + 0.5) / 20_000
    y = np.arange(-4, 8, 0.1)
    joint = stats.norm.pdf(y[:, None], mean(x), 0.5) * 0.1 / len(x)
    risk = (joint * (x - (joint @ x / joint.sum(axis=1))[:, None]) ** 2).sum()
    assert bayes_risk(
        fp.Problem(UNIT, model=normal(mean, 0.5)), 1
    ).value == pytest.approx(risk, rel=1e-6)


def test_the_risk_of_a_target_that_jumps_is_its_variance_without_data():
    problem = fp.Problem(UNIT, model=bernoulli("x"), n=0, target="1.0*(x > 0.37)")
    assert bayes_risk(problem, 1).value == pytest.approx(0.37 * 0.63, rel=1e-8)


def test_the_risk_of_a_target_with_a_pole_is_that_of_the_beta_posterior():
    # var log θ = ψ′(k + 1) − ψ′(5) after k successes in 3, and each k is equally
    # likely.
    problem = fp.Problem(UNIT, model=bernoulli("x"), n=3, target="log(x)")
    assert bayes_risk(problem, 1).value == pytest.approx(25 / 48, rel=1e-6)


def test_the_search_for_s_never_ends_far_below_one_half():
    problem = fp.Problem(fp.interval(0, 60), model=poisson("x"), n=3)
    prior = stats.gamma(0.7)
    conjugate_risk = 0.7 / 4
    assert conjugate_risk / 2 < weiss_weinstein(problem, prior).bound < conjugate_risk


def test_a_density_that_explodes_outside_the_domain_gives_no_warning():
    problem = fp.Problem(
        fp.interval(1e-3, 60), model=density("x*exp(-x*data)", (0, np.inf))
    )
    with warnings.catch_warnings(action="error"):
        found = weinstein(problem, stats.gamma(4), given="data", h=1, s=0.5)
    assert 0 < found.bound < 10 / 3  # the conjugate posterior's mean variance


def test_a_step_is_found_wherever_it_lies():
    # V = h(1 − 2h). W gets h from each of 2 strips at the ends, and 2h from each of 2
    # beside the step.
    h = 1e-6
    for place in np.random.default_rng(0).uniform(0.05, 0.95, 30):
        problem = fp.Problem(UNIT, model=normal(f"1.0*(x > {place})", 0.01))
        assert (
            0.999
            < weiss_weinstein(problem, 1, h=h, s=0.5).bound / (h * (1 - 2 * h) ** 2 / 6)
            <= 1
        )


@pytest.mark.parametrize("step", [1e-2, 3e-3])
def test_a_step_that_is_small_against_the_slope_still_counts(step):
    # Two normal means a distance d apart have the overlap exp(−d²/8σ²).
    h = 1e-4
    near, far, across, far_across = np.exp(
        -(np.array([h, 2 * h, h + step, 2 * h + step]) ** 2) / 0.08
    )
    v = h * ((1 - 2 * h) * near + h * across)
    w = 2 * (1 - h) - 2 * ((1 - 4 * h) * far + 2 * h * far_across)
    problem = fp.Problem(UNIT, model=normal(f"x + {step}*(x > 0.3137)", 0.1))
    assert 1 - 1e-5 < weiss_weinstein(problem, 1, h=h, s=0.5).bound * w / v**2 <= 1


def test_a_small_step_of_the_target_counts_too():
    # Without data, V = h(1 − h) − 0.01h and W = 2h.
    h = 1e-4
    problem = fp.Problem(UNIT, model=normal("x"), n=0, target="x - 0.01*(x > 0.3137)")
    assert (
        1 - 1e-5
        < weiss_weinstein(problem, 1, h=h, s=0.5).bound / (h * (0.99 - h) ** 2 / 2)
        <= 1
    )


def test_ziv_zakai_for_a_moving_edge_stays_below_the_risk_of_the_midrange():
    # Of n uniform draws on x ± ½, the midrange has the variance 1/(2(n + 1)(n + 2)).
    problem = fp.Problem(
        UNIT, model=fp.models.density("1.0*(abs(data - x) < 0.5)", (-1, 2)), n=2
    )
    assert 0.5 < ziv_zakai(problem, 1).bound * 24 <= 1
