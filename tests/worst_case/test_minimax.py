"""The minimax bracket and `compare`, against exact risks and brute force."""

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats

import femprior as fp
from femprior.models import bernoulli, normal, poisson, quantum


def on(low, high, model, n=1, **options):
    return fp.Problem(fp.interval(low, high), model=model, n=n, **options)


@pytest.mark.parametrize(
    ("problem", "exact", "rounding"),
    [
        (on(-0.5, 0.5, normal("x")), 0.198986, 5e-7),
        (on(-1, 1, normal("x")), 0.449600, 5e-7),
        (on(0, 1, bernoulli("x"), 10), 1 / (4 * (1 + 10**0.5) ** 2), 0),
        (on(0, 1, bernoulli("x"), 10_000), 1 / (4 * 101**2), 0),
        (on(0, 1, quantum("[[x, 0], [0, 1 - x]]"), 4), 1 / 36, 0),
        (on(-1, 1, normal("x^2"), 10), 1, 0),  # the sign cannot be known
        (on(-1, 3, normal("x"), 0), 4, 0),
    ],
)
def test_bracket_holds_the_known_minimax_risk(problem, exact, rounding):
    result = fp.minimax(problem, tol=1e-4)
    assert result.bound - rounding <= exact <= result.upper + rounding
    assert result.upper <= result.bound * (1 + 1e-4)


def test_both_ends_belong_to_the_returned_prior_by_brute_force():
    result = cloudpickle.loads(
        cloudpickle.dumps(fp.minimax(on(0, 4, poisson("x + (x > 1.3)"), 2)))
    )
    points, weights, k = (
        result.prior.points[0],
        result.prior.weights,
        np.arange(70)[:, None],
    )

    def chances(x):
        return stats.poisson.pmf(k, 2 * (x + (x > 1.3)))

    estimate = (chances(points) @ (weights * points) / (chances(points) @ weights))[
        :, None
    ]

    def risk(x):
        return (chances(x) * (estimate - x) ** 2).sum(axis=0)

    assert result.bound <= weights @ risk(points) <= result.bound * (1 + 1e-8)
    assert (
        result.upper * (1 - 1e-4)
        < risk(np.append(np.linspace(0, 4, 9001), 1.3 + 1e-12)).max()
        <= result.upper
    )


def test_a_narrow_blind_spot_is_inside_the_bracket():
    """The data near 0.7 look like those at −1: no estimator is within 0.85 of both."""
    result = fp.minimax(on(-1, 1, normal("x - 1.7 * exp(-((x - 0.7013)/3e-4)^2)"), 100))
    assert result.bound >= 0.85**2


def test_a_narrow_interval_has_two_equal_masses_as_casella_and_strawderman_found():
    prior = fp.minimax(on(-1, 1, normal("x"))).prior
    assert prior.points[0] == pytest.approx([-1, 1])
    assert prior.weights == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(6))
def test_no_worst_case_bound_passes_the_upper_end(seed):
    a, b, n = np.random.default_rng(seed).uniform([0.5, 0.5, 1], [3, 3, 40])
    model = [
        normal(lambda x: np.sin(a * x) + x / b),
        poisson(lambda x: a + np.cos(b * x) / 2 + x / 9),
        bernoulli(lambda x: special.expit(a * x + x**2 / b)),
    ][seed % 3]
    problem = on(0, 2, model, round(n), target=["x", "x + x^2"][seed % 2])
    upper = fp.minimax(problem).upper
    assert fp.solve(problem).bound <= upper
    assert fp.tighten(problem).bound <= upper
    assert fp.bounds.bayes_risk(problem, 1).value <= upper
