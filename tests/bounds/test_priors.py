"""Priors of every kind, and the bounds on a circle."""

import numpy as np
import pytest
from scipy import special, stats

import femprior as fp
from femprior import bounds
from femprior.models import normal

SQUARE = fp.box((-1, 1), (-1, 1))


@pytest.mark.parametrize(
    "prior",
    [
        stats.Normal(mu=[0, 0], sigma=[0.1, 0.1]),
        stats.norm([0, 0], 0.1),
        [stats.Normal(mu=0, sigma=0.1), stats.norm(0, 0.1)],
    ],
)
def test_a_distribution_with_arrays_for_parameters_has_independent_variables(prior):
    bound = bounds.van_trees(fp.Problem(SQUARE, 1), prior).bound
    assert 1 - 1e-6 < bound * 101 / 2 <= 1


def on_circle(start, sigma=1):
    model = normal("[cos(x), sin(x)]", sigma)
    return fp.Problem(fp.circle(start, start + 2 * np.pi), model=model)


@pytest.mark.parametrize(("sigma", "known"), [(1, 0.626817), (0.3, 0.0850482)])
def test_the_overlap_bound_on_a_circle_meets_its_computed_value(sigma, known):
    bound = bounds.overlap(on_circle(-np.pi, sigma), 1).bound
    assert bound == pytest.approx(known, rel=1e-6)


def test_weiss_weinstein_and_gill_levit_on_a_circle_have_closed_forms():
    # For the chord, V has the mean 0 on a uniform circle, whatever the shift.
    problem = on_circle(0.3)
    assert bounds.weiss_weinstein(problem, 1, h=1, s=0.5).bound < 1e-20
    assert 1 - 1e-6 < 2 * bounds.gill_levit(problem, 1).bound <= 1
    # Without data, a von Mises prior gives Bessel functions.
    h = 0.7
    kappa = 2
    v = 2 * np.sin(h / 2) * special.i1(kappa * np.cos(h / 2)) / special.i0(kappa)
    w = 2 - 2 * special.i0(kappa * np.cos(h)) / special.i0(kappa)
    found = bounds.weiss_weinstein(problem.replace(n=0), "exp(2*cos(x))", h=h, s=0.5)
    assert 1 - 1e-7 < found.bound * w / v**2 <= 1


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (bounds.gill_levit, {}),
        (bounds.overlap, {}),
        (bounds.weiss_weinstein, {"h": 0.9, "s": 0.4}),
        (bounds.weinstein, {"given": "parameter", "h": 0.9, "s": 0.5}),
    ],
)
def test_where_a_circle_is_cut_changes_no_bound(method, options):
    prior = "exp(cos(x - 1))"
    first, second = (method(on_circle(at), prior, **options).bound for at in (-2, 0.9))
    assert first == pytest.approx(second, rel=2e-6)
    assert 0 < first < bounds.bayes_risk(on_circle(0), prior).value


@pytest.mark.parametrize("method", [bounds.van_trees, bounds.ziv_zakai])
def test_a_bound_that_cannot_take_an_angle_says_so(method):
    with pytest.raises(fp.InputError, match="circle"):
        method(on_circle(0), 1)


def test_a_dirichlet_prior_has_its_information_in_closed_form():
    alpha = np.array([4, 5, 7])
    factor = (alpha.sum() - 1) * (alpha.sum() - 2)
    information = factor * (np.diag(1 / (alpha[:2] - 2)) + 1 / (alpha[2] - 2))
    expected = np.trace(np.linalg.inv(50 * np.eye(2) + information))
    problem = fp.Problem(fp.polygon([(0, 0), (1, 0), (0, 1)]), 1, n=50)
    bound = bounds.van_trees(problem, stats.dirichlet(alpha)).bound
    assert 0.999 * expected < bound <= expected


def test_a_formula_with_a_pole_on_a_slanted_boundary_is_a_prior():
    """Oracle: the posterior mean of three shares, whose risk is known for Jeffreys'."""
    triangle = fp.polygon([(0, 0), (1, 0), (0, 1)])
    model = fp.models.categorical("[x, y, 1 - x - y]")
    problem = fp.Problem(triangle, model=model, n=10, target="all")
    risk = 2 * (0.5 * 1) / (1.5 * 2.5 * (1.5 + 10))
    bound = bounds.gill_levit(problem, "1/sqrt(x*y*(1 - x - y))", tol=0.02).bound
    assert 0.95 * risk < bound <= risk
