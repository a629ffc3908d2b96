"""`3 * model` is three independent observations."""

import numpy as np
import pytest

import femprior as fp
from femprior import bounds
from femprior.models import bernoulli, normal, poisson, quantum

UNIT = fp.interval(0, 1)


def test_information_counts_every_copy():
    model = np.int64(2) * (3 * normal("x") + poisson("1 + x")) * 1e3
    assert fp.Problem(UNIT, model=model).fisher(0.25) == pytest.approx(2e3 * 3.8)


def test_three_trials_have_the_bayes_risk_of_laplaces_rule():
    problem = fp.Problem(UNIT, model=3 * bernoulli("x"), n=2)
    assert bounds.bayes_risk(problem, 1).value == pytest.approx(1 / (6 * 8))


@pytest.mark.parametrize("method", [bounds.ziv_zakai, bounds.overlap])
@pytest.mark.parametrize("model", [poisson("1 + x"), quantum("[cos(x), sin(x)]")])
def test_copies_give_the_bound_of_a_larger_n(model, method):
    copied = method(fp.Problem(UNIT, model=3 * model, n=2), 1).bound
    assert copied == pytest.approx(method(fp.Problem(UNIT, model=model, n=6), 1).bound)


def test_rounding_is_weighed_over_all_copies():
    with pytest.raises(fp.InputError, match="rounding hides"):
        fp.solve(fp.Problem(UNIT, model=10**8 * normal("1e13 + x")))


@pytest.mark.parametrize("count", [0, -1, 2.5, np.inf, "3", normal("x")])
def test_a_count_must_be_whole_and_positive(count):
    with pytest.raises(fp.InputError, match="whole number"):
        normal("x") * count
