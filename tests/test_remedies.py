"""A refusal names a remedy, and following it gives the right number."""

import numpy as np
import pytest

import femprior as fp
from femprior.models import normal, poisson

NORMAL_MEAN = 1 / (1 + np.pi**2)  # F = 1 on (−1, 1): the cosine-squared prior


def test_a_tiny_scale_is_refused_and_solves_in_smaller_units():
    def scaled(scale):
        return fp.Problem(fp.interval(-scale, scale), model=normal("x", scale))

    with pytest.raises(fp.InputError, match="smaller units"):
        fp.solve(scaled(1e-100))
    assert fp.solve(scaled(1e-50)).bound * 1e100 == pytest.approx(NORMAL_MEAN, 1e-4)


def test_four_parameters_at_a_huge_n_reach_the_cramer_rao_bound():
    problem = fp.Problem(fp.box(*[(0, 1)] * 4), 1, n=1e40, target="x1")
    assert fp.solve(problem).bound * 1e40 == pytest.approx(1, rel=1e-4)


def test_a_jump_among_two_parameters_is_sent_to_methods_that_take_two():
    """The data tell the halves apart. In each, x has a range of 1 and unit noise."""
    model = normal("[x + 100 * (x > 0), y]")
    problem = fp.Problem(fp.box((-1, 1), (0, 1)), model=model, target="x")
    with pytest.raises(fp.InputError, match="minimax") as refusal:
        fp.solve(problem)
    assert "ziv_zakai" not in str(refusal.value)
    assert fp.minimax(problem).bound == pytest.approx(0.198986, rel=0.03)


def test_a_pole_inside_is_refused_and_solves_at_the_end_of_the_domain():
    def counts(rate, low, high):
        return fp.Problem(fp.interval(low, high), model=poisson(rate))

    with pytest.raises(fp.InputError, match="end at that point"):
        fp.solve(counts("max(x - 0.4137, 0)", 0, 1))
    followed = fp.solve(counts("max(x - 0.4137, 0)", 0.4137, 1))
    shifted = fp.solve(counts("x", 0, 1 - 0.4137))
    assert followed.bound == pytest.approx(shifted.bound, rel=1e-4)
