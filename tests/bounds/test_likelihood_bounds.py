"""The likelihood bounds, against computed values, closed forms and brute force."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import femprior as fp
from femprior.bounds import (
    bayes_risk,
    expected_cramer_rao,
    weinstein,
    weiss_weinstein,
    ziv_zakai,
)
from femprior.models import bernoulli, categorical, density, normal, poisson, quantum

LINE = (-np.inf, np.inf)
GIVEN = (None, "data", "parameter")
GAUSSIAN = "exp(-(data - x)^2/2) / sqrt(2*pi)"
EDGE = density("where(data > x, exp(x - data), 0)", LINE)
SQUARE = fp.box((-1, 1), (-1, 1))


def on(low, high, model, n=1, **options):
    return fp.Problem(fp.interval(low, high), model=model, n=n, **options)


def below(exact, found, rel=1e-6, rounding=1e-12):
    """Whether a bound is close to its exact value, and on the right side of it."""
    return exact * (1 - rel) - rounding <= found <= exact + rounding


def qubit(x):
    a = np.cos(x) ** 2
    b = np.sin(x)
    c = np.sin(x) * np.cos(x)
    return [[(1 + c) / 2, (a - 1j * b) / 2], [(a + 1j * b) / 2, (1 - c) / 2]]


@pytest.mark.parametrize("model", [normal("x"), density(GAUSSIAN, LINE)])
@pytest.mark.parametrize(
    ("r", "risk", "ww", "zz"),
    [(0.5, 0.0769152, 0.0683511, 0.0669823), (1, 0.2491849, 0.2211272, 0.2085550)],
)
def test_bounded_normal_mean_matches_ben_haim_and_eldar(model, r, risk, ww, zz):
    problem = on(-r, r, model)
    assert bayes_risk(problem, 1).value == pytest.approx(risk, abs=6e-8)
    assert below(ww, weiss_weinstein(problem, 1, s=0.5).bound, rounding=5e-8)
    assert below(zz, ziv_zakai(problem, 1).bound, rounding=5e-8)


@pytest.mark.parametrize(
    ("r", "prior", "sigma", "h", "risk", "test", "values"),
    [
        (10, stats.norm(), 1, 1, 0.5, "joint", (0.47975869, 0.47975869, 0.48732714)),
        (
            10,
            stats.norm(),
            1,
            1,
            0.5,
            "likelihood",
            (0.24741470, 0.49558778, 0.24741470),
        ),
        (10, stats.norm(), 1, 1e-4, 0.5, "likelihood", (0.25, 0.5, 0.25)),
        (1, 1, 0.5, 0.5, 0.13780247, "joint", (0.12257708, 0.12990835, 0.12466978)),
        (
            1,
            1,
            0.5,
            0.5,
            0.13780247,
            "likelihood",
            (0.07416165, 0.13676064, 0.07561845),
        ),
        (2, "abs(x) > 0.5", 1, 1, 0.55920812, "joint", (0.12980013, 0.13119084)),
    ],
)
def test_the_four_forms_match_the_computed_values(
    r, prior, sigma, h, risk, test, values
):
    problem = on(-r, r, normal("x", sigma))
    assert bayes_risk(problem, prior).value == pytest.approx(risk, abs=1e-8)
    for given, value in zip(GIVEN, values, strict=False):
        assert below(
            value,
            weinstein(problem, prior, given=given, test=test, h=h, s=0.5).bound,
            rounding=5e-9,
        )


@pytest.mark.parametrize("n", [0, 1, 7, 1000, 10_000])
def test_bernoulli_risk_is_one_over_six_n_plus_two(n):
    assert bayes_risk(on(0, 1, bernoulli("x"), n), 1).value == pytest.approx(
        1 / (6 * (n + 2)), rel=1e-9
    )


@pytest.mark.parametrize(
    ("problem", "prior", "exact"),
    [
        (on(0, 60, poisson("x"), 10_000), stats.gamma(3), 3 / 10_001),
        (on(0, 60, poisson("[x, 2*x]"), 0.5), stats.gamma(3), 3 / 2.5),
        (on(-9, 9, normal("x"), 10_000), stats.norm(), 1 / 10_001),
        (on(-9, 9, normal("[x, 1j*x]") + normal("x", 0.5)), stats.norm(), 1 / 9),
        (on(-9, 9, density(GAUSSIAN, LINE), 2), stats.norm(), 1 / 3),
        (on(0, 1, categorical("[x^2, 2*x*(1-x), (1-x)^2]"), 20), 1, 1 / (6 * 42)),
        (on(0, 1, quantum("[[x, 0], [0, 1 - x]]"), 4), 1, 1 / 36),
        (on(1e-9, 60, normal(0, "x^-0.5"), 8), stats.gamma(3), 12 / 8),
        (on(1e-9, 60, normal(0, "x^-0.5")), stats.gamma(3), 12 / 4.5),
    ],
)
def test_risk_matches_the_conjugate_closed_form(problem, prior, exact):
    risk = bayes_risk(problem, prior)
    assert not risk.sampled
    assert risk.value == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(
    ("problem", "prior", "exact"),
    [
        (on(-9, 9, density(GAUSSIAN, LINE), 30), stats.norm(), 1 / 31),
        (on(0, 60, poisson("x * [1, 1, 1, 1, 1, 1, 1, 1]")), stats.gamma(3), 3 / 9),
        (on(0, 1, bernoulli("[x, x, x, x]"), 50), 1, 1 / (6 * 202)),
        (
            on(1e-9, 60, normal([0, 0], covariance="[[2, 1], [1, 2]] / x"), 4),
            stats.gamma(3),
            12 / 8,
        ),
    ],
)
def test_sampled_risk_is_within_its_standard_error_of_the_closed_form(
    problem, prior, exact
):
    risk = bayes_risk(problem, prior)
    assert risk.sampled
    assert abs(risk.value - exact) < 4 * risk.standard_error + 1e-9 < 0.03 * exact
    assert not hasattr(risk, "bound")


def test_quantum_bounds_match_the_computed_values_for_a_qubit():
    problem = on(-np.pi / 2, np.pi / 2, quantum(qubit))
    prior = stats.norm(0, 0.2)
    assert bayes_risk(problem, prior).value == pytest.approx(0.0370993068, abs=1e-10)
    assert below(0.0284733477, ziv_zakai(problem, prior).bound, rounding=5e-11)


def test_pure_copies_agree_with_the_tensor_product_written_out():
    ket = "[1, exp(1j*x)] / sqrt(2)"
    three = on(-1, 2, quantum(ket) + quantum(ket) + quantum(ket))
    assert bayes_risk(on(-1, 2, quantum(ket), 3), 1).value == pytest.approx(
        bayes_risk(three, 1).value, rel=1e-8
    )


@pytest.mark.parametrize("given", GIVEN)
def test_the_error_itself_gives_equality_in_every_form(given):
    cases = [
        (on(-9, 9, normal("x")), stats.norm(), lambda y, x: x - y / 2, 1 / 2),
        (on(0, 1, bernoulli("x"), 5), 1, lambda k, x: x - (k + 1) / 7, 1 / 42),
        (
            fp.Problem(fp.box((0, 1), (0, 1)), model=bernoulli("[x, y]"), target="all"),
            1,
            lambda k, x, y: [x - (k[0] + 1) / 3, y - (k[1] + 1) / 3],
            2 / 18,
        ),
    ]
    for problem, prior, error, risk in cases:
        assert below(risk, weinstein(problem, prior, given=given, test=error).bound)


def test_given_data_the_error_gives_the_posterior_variance_and_the_ratios_stay_below():
    problem = on(0, 1, bernoulli("x"), 5)
    variance = stats.beta(3, 4).var()
    own = weinstein(
        problem,
        1,
        given="data",
        test=lambda k, x: x - (k + 1) / 7,
        data=[1, 0, 0, 1, 0],
    )
    assert below(variance, own.conditional_bound)
    assert not hasattr(own, "bound")
    assert (
        0.8 * variance
        < weiss_weinstein(problem, 1, data=2).conditional_bound
        <= variance
    )


@pytest.mark.parametrize(("n", "y"), [(1, 0.3), (1e6, -2.0), (1, 9.0)])
def test_conditional_weiss_weinstein_matches_the_normal_posterior(n, y):
    variance = 1 / (1 + n)
    h = 0.9 / np.sqrt(1 + n)
    exact = (
        h**2 * np.exp(-(h**2) / 4 / variance) / (2 - 2 * np.exp(-(h**2) / 2 / variance))
    )
    found = weiss_weinstein(
        on(-12, 12, normal("x"), n), stats.norm(), h=h, s=0.5, data=y
    )
    assert below(exact, found.conditional_bound, rounding=0)


def test_an_optimised_s_never_loses_to_one_half_where_other_values_diverge():
    problem = on(0, 1.5, quantum("[cos(x), sin(x)]", np.eye(2)), 6)
    free, half = (
        weiss_weinstein(problem, 1, s=s, data=[2, 4]).conditional_bound
        for s in (None, 0.5)
    )
    assert free >= half > 0.03


def test_given_the_parameter_the_bound_tends_to_the_expected_cramer_rao_value():
    gaps = []
    for n in (100, 1000, 10_000):
        problem = on(1, 2, poisson("x"), n)
        limit = expected_cramer_rao(problem, 1)
        assert limit.value == pytest.approx(1.5 / n, rel=1e-9)
        gaps.append(
            1
            - weinstein(problem, 1, given="parameter", h=1e-3 / n**0.5, s=0.5).bound
            / limit.value
        )
    assert 0 < 2.5 * gaps[2] < gaps[1] < gaps[0] / 2.5 < 0.2
    assert not hasattr(limit, "bound")


def test_expected_cramer_rao_needs_no_model_and_may_diverge():
    assert expected_cramer_rao(
        fp.Problem(fp.interval(0, 1), "sqrt(x)"), 1
    ).value == pytest.approx(2, rel=1e-6)
    assert expected_cramer_rao(fp.Problem(fp.interval(-1, 2), "x^2"), 1).value == np.inf
    assert expected_cramer_rao(fp.Problem(fp.interval(0, 2), "x"), 1).value == np.inf
    disc = fp.Problem(fp.ball((0, 0), 1), "1 / (1 + x^2 + y^2)")
    assert expected_cramer_rao(disc, 1).value == pytest.approx(3, rel=1e-5)


def brute_force(log_joint, theta, shifts, s):
    """V W⁻¹ Vᵀ from its definition, on a grid (outcomes, m) that the shifts keep."""
    p = np.exp(log_joint)
    p /= p.sum()
    padded = np.pad(p, ((0, 0), (len(theta), len(theta))))
    phi = []
    for h in shifts:
        step = round(h / (theta[1] - theta[0]))
        ahead, behind = (
            padded[:, len(theta) + sign * step :][:, : len(theta)] for sign in (1, -1)
        )
        phi.append(
            np.where(
                p > 0,
                (ahead / (p + 1e-300)) ** s - (behind / (p + 1e-300)) ** (1 - s),
                0,
            )
        )
    v = np.einsum("jym,ym,m->j", phi, p, theta)
    w = np.einsum("iym,jym,ym->ij", phi, phi, p)
    return v @ np.linalg.solve(w, v)


@pytest.mark.parametrize("s", [0.5, 0.35])
@pytest.mark.parametrize("family", ["poisson", "bernoulli", "spread", "density"])
def test_several_test_points_on_a_disconnected_support_match_brute_force(family, s):
    x = 1 + (np.arange(1000) + 0.5) / 500
    k = np.arange(60)[:, None]
    y = np.linspace(-45, 45, 301)[:, None]
    model, n, log_likelihood = {
        "poisson": (poisson("x"), 3, stats.poisson.logpmf(k, 3 * x)),
        "bernoulli": (bernoulli("x/4"), 6, stats.binom.logpmf(k[:7], 6, x / 4)),
        "spread": (normal("x", "1 + x/3"), 1, stats.norm.logpdf(y / 2, x, 1 + x / 3)),
        "density": (
            density("exp(data - x) / (1 + exp(data - x))^2", LINE),
            1,
            stats.logistic.logpdf(y, x),
        ),
    }[family]
    exact = brute_force(
        log_likelihood + np.where(abs(x - 1.9) > 0.2, np.log(x), -np.inf),
        x,
        [0.3, -0.8, 1.2],
        s,
    )
    found = weiss_weinstein(
        on(1, 3, model, n), "x * (abs(x - 1.9) > 0.2)", h=[0.3, -0.8, 1.2], s=s
    )
    assert found.bound == pytest.approx(exact, rel=3e-6)


def test_a_moving_edge_has_closed_forms_though_no_fisher_bound():
    n = 3
    h = 0.2
    exact = (
        h**2
        * (1 - h) ** 2
        * np.exp(-n * h)
        / (1 - h + (1 - h) * np.exp(-n * h) - 2 * (1 - 2 * h) * np.exp(-n * h))
    )
    assert below(exact, weiss_weinstein(on(0, 1, EDGE, n), 1, h=h, s=0.5).bound)
    assert below((3 / np.e - 1) / 2, ziv_zakai(on(0, 1, EDGE), 1).bound)
    with pytest.raises(fp.InputError, match="not regular"):
        fp.bounds.gill_levit(on(0, 1, EDGE), 1)


def lens(d):
    return (2 * np.arccos(d / 2) - d / 2 * np.sqrt(4 - d**2)) / np.pi


@pytest.mark.parametrize(
    ("domain", "h", "share", "rel"),
    [
        (SQUARE, [0.3, -0.4], lambda t: (1 - 0.15 * t) * (1 - 0.2 * t), 1e-6),
        (fp.ball((0, 0), 1), [0.3, -0.4], lambda t: lens(0.5 * t), 1e-5),
        (fp.ball((0, 0), 1), [3e-4, -4e-4], lambda t: lens(5e-4 * t), 1e-4),
        (
            fp.polygon([(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]),
            [0, 0.3],
            lambda t: 1 - 0.2 * t,
            1e-6,
        ),
        (
            fp.ball((0, 0, 0), 1),
            [0.1, 0.2, 0.2],
            lambda t: 1 - 0.225 * t + (0.3 * t) ** 3 / 16,
            1e-2,
        ),
    ],
)
def test_weiss_weinstein_follows_the_volume_that_a_domain_shares_with_its_shift(
    domain, h, share, rel
):
    n = 5
    square = np.dot(h, h)
    problem = fp.Problem(
        domain, model=normal(lambda *theta: list(theta)), n=n, target="all"
    )
    # With θ and θ + 2h in these domains, θ + h is too.
    exact = (
        square
        * share(1) ** 2
        * np.exp(-n * square / 4)
        / (2 * share(1) - 2 * share(2) * np.exp(-n * square / 2))
    )
    found = weiss_weinstein(problem, 1, h=h, s=0.5)
    assert below(exact, found.bound, rel)
    assert found.matrix == pytest.approx(
        found.bound * np.outer(h, h) / square, abs=rel * exact
    )


def test_matrix_forms_reach_the_posterior_covariance_of_a_linear_model():
    problem = fp.Problem(
        fp.box((-8, 8), (-8, 8)), model=normal("[x, x + y]"), target=["x", "x - y"]
    )
    mix = np.array([[1, 0], [1, -1]])
    prior = [stats.norm(), stats.norm()]
    exact = mix @ np.linalg.inv([[3, 1], [1, 2]]) @ mix.T
    assert bayes_risk(problem, prior).matrix == pytest.approx(exact, rel=1e-6)
    assert weiss_weinstein(problem, prior).matrix == pytest.approx(exact, rel=1e-4)
    assert weinstein(
        problem, prior, given="data", h=np.eye(2) / 1000, s=0.5
    ).matrix == pytest.approx(exact, rel=1e-5)


def test_the_search_finds_an_ambiguity_that_no_grid_would():
    # The posterior has two equal peaks 2π apart.
    problem = on(0, 4 * np.pi, normal("exp(1j*x)"), 1e8)
    found = weiss_weinstein(problem, 1)
    assert found.h == pytest.approx(2 * np.pi, abs=1e-3)
    assert found.bound == pytest.approx(np.pi**2, rel=1e-3)
    assert ziv_zakai(problem, 1).bound == pytest.approx(np.pi**2 / 2, rel=1e-3)


def test_more_test_points_never_lose():
    problem = on(-1, 1, normal("x"))
    one, three = (
        weiss_weinstein(problem, 1, s=0.5, test_points=count) for count in (1, 3)
    )
    assert one.bound * 1.05 < three.bound < 0.2491849
    assert weiss_weinstein(problem, 1, h=three.h, s=three.s).bound == pytest.approx(
        three.bound, rel=1e-9
    )


@pytest.mark.parametrize(("n", "rel"), [(1, 1e-6), (6, 1e-5), (60, 1e-3)])
def test_ziv_zakai_for_counts_matches_brute_force(n, rel):
    def inner(h):
        x = (np.arange(2000) + 0.5) / 2000 * (1 - h)
        both = [stats.binom.pmf(np.arange(n + 1)[:, None], n, p) for p in (x, x + h)]
        return h * (1 - h) * np.minimum(*both).sum(axis=0).mean() / 2

    exact = integrate.fixed_quad(np.vectorize(inner), 0, 1, n=40)[0]
    assert ziv_zakai(on(0, 1, bernoulli("x"), n), 1).bound == pytest.approx(
        exact, rel=max(rel, 1e-5)
    )
    if n == 6:
        # The same experiment, written so that its error probability is only bounded.
        assert below(
            exact,
            ziv_zakai(on(0, 1, categorical("[x^2, 2*x*(1-x), (1-x)^2]"), 3), 1).bound,
            0.04,
        )


@pytest.mark.parametrize(
    "model", [normal("x", "1 + 0*x"), normal("x", 2**0.5) + normal("x", 2**0.5)]
)
def test_ziv_zakai_from_overlaps_is_just_below_the_normal_closed_form(model):
    exact = integrate.quad(
        lambda h: h * (1 - h / 2) * special.erfc(h * (50 / 8) ** 0.5) / 2, 0, 2
    )[0]
    assert below(exact, ziv_zakai(on(-1, 1, model, 50), 1).bound, 0.007)


def test_ziv_zakai_is_invariant_under_a_monotone_change_of_parameter():
    found = ziv_zakai(on(1 / np.e, np.e, normal("log(x)"), target="-log(x)"), "1/x")
    assert found.bound == pytest.approx(0.2085550, rel=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_no_bound_passes_the_bayes_risk_or_the_posterior_variance(seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(0.5, 3, 3)
    model, data = [
        (normal(lambda x: np.sin(2 * a * x) + x / b), 0.4),
        (poisson(lambda x: a + a * np.cos(b * x + c)), 2),
        (bernoulli(lambda x: special.expit(a * x + (x > c - 2))), 1),
        (categorical(lambda x: special.softmax([a * x, b * x**2, 0 * x], axis=0)), 2),
        (normal(lambda x: a * x, lambda x: 1.5 + np.sin(b * x)), -0.3),
    ][seed % 5]
    prior = [
        lambda x: np.exp(c * x),
        lambda x: (abs(x - a / 9) > 0.3) * (2 + np.sin(3 * b * x)),
    ][seed % 2]
    problem = on(-1, 1, model, 4 if 4 < seed < 9 else 1)
    h = rng.uniform(-1, 1, 1 + seed % 2)
    s = rng.uniform(0.2, 0.8)
    risk = bayes_risk(problem, prior).value
    found = [
        ziv_zakai(problem, prior),
        weiss_weinstein(problem, prior),
        weinstein(problem, prior, given="data"),
    ]
    found += [
        weinstein(problem, prior, given=g, test=t, h=h, s=s)
        for g in GIVEN
        for t in ("joint", "likelihood")
    ]
    assert all(0 < result.bound <= risk * (1 + 1e-7) for result in found)
    assert max(result.bound for result in found) > 0.5 * risk
    single = problem.replace(n=1)
    variance = weinstein(
        single, prior, given="data", test=lambda _, x: x, data=data
    ).conditional_bound
    for test in ("joint", "likelihood"):
        assert (
            0
            < weinstein(
                single, prior, given="data", test=test, data=data
            ).conditional_bound
            <= variance * (1 + 1e-6)
        )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: weiss_weinstein(fp.Problem(fp.interval(0, 1), 1), 1), "needs a model"),
        (
            lambda: ziv_zakai(fp.Problem(SQUARE, model=normal("x*y"), target="x"), 1),
            "one parameter",
        ),
        (lambda: ziv_zakai(on(-1, 1, normal("x"), target="x^2"), 1), "monotone"),
        (lambda: bayes_risk(on(0, 1, bernoulli("x"), 2.5), 1), "whole number"),
        (
            lambda: bayes_risk(on(0, 1, normal("x"), 1e14), 1),
            "too narrow.*weiss_weinstein",
        ),
        (
            lambda: bayes_risk(on(0, 1, quantum("[[x, 0], [0, 1 - x]]"), 30), 1),
            "joint dimension",
        ),
        (lambda: weiss_weinstein(on(0, 1, quantum(qubit)), 1), "measurement"),
        (lambda: weiss_weinstein(on(0, 1, normal("x")), 1, s=1), "between 0 and 1"),
        (lambda: weiss_weinstein(on(0, 1, normal("x")), 1, h=0), "h is 0"),
        (
            lambda: weiss_weinstein(on(0, 1, normal("x")), 1, h=[1, 2], test_points=3),
            "disagree",
        ),
        (
            lambda: weiss_weinstein(on(0, 1, normal("x"), 3), 1, data=[1, 2]),
            "n = 3 observation",
        ),
        (lambda: weiss_weinstein(on(0, 1, poisson("x")), 1, data=0.5), "whole numbers"),
        (lambda: weiss_weinstein(on(0, 1, EDGE), 1, data=-1), "impossible"),
        (lambda: weinstein(on(0, 1, normal("x")), 1, given="y"), "Choose None"),
        (lambda: weinstein(on(0, 1, normal("x")), 1, data=0), 'given="data"'),
        (
            lambda: weinstein(on(0, 1, normal("x")), 1, test=lambda x: x),
            r"test\(data, x\)",
        ),
        (
            lambda: weinstein(on(0, 1, normal("x")), 1, test=lambda y, x: np.log(y)),
            "finite at x=",
        ),
    ],
)
def test_what_does_not_apply_is_refused_with_the_remedy(call, words):
    with pytest.raises(fp.InputError, match=words):
        call()


@pytest.mark.parametrize("given", GIVEN)
def test_zero_over_zero_counts_as_zero(given):
    problem = on(0, 1, bernoulli("x"))
    assert weinstein(problem, 1, given=given, test=lambda y, x: 0).bound == 0
    assert weinstein(problem, 1, given=given, test="joint", h=3, s=0.5).bound == 0


def test_weiss_weinstein_takes_a_prior_whose_tail_underflows():
    """Oracle: the best linear estimator, from the prior's variance in x."""

    def moment(power):
        return integrate.quad(lambda r: r**power * np.exp(-1 / (1 - r**2)), 0, 1)[0]

    risk = 1 / (2 * moment(1) / moment(3) + 1 / 0.3**2)
    problem = fp.Problem(fp.ball((0, 0), 1), model=normal("[x, y]", 0.3), target="x")
    assert 0.8 * risk < weiss_weinstein(problem, "exp(-1/(1 - x^2 - y^2))").bound < risk


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (0.2, 2), (2, 0.3)])
def test_a_pole_of_the_prior_does_not_raise_a_bound_that_is_tight(a, b):
    n = 10_000
    coin = on(0, 1, bernoulli("x"), n)
    prior = stats.beta(a, b)
    risk = a * b / ((a + b) * (a + b + 1) * (a + b + n))
    found = bayes_risk(coin, prior)
    assert abs(found.value - risk) <= found.error
    tight = weinstein(coin, prior, test=lambda wins, x: x - (wins + a) / (n + a + b))
    assert 0.99 * risk < tight.bound <= risk
    for wins in (0, n):
        variance = stats.beta(a + wins, b + n - wins).var()
        data = np.arange(n) < wins
        tight = weinstein(coin, prior, given="data", test=lambda _, x: x, data=data)
        assert 0.98 * variance < tight.conditional_bound <= variance


def test_weinstein_at_the_data_of_a_sum_is_the_normal_posterior_variance():
    problem = fp.Problem(fp.interval(-9, 9), model=normal("x") + normal("x", 2), n=5)
    found = weinstein(problem, stats.norm(), given="data", data=(0.2, 0.5))
    assert 1 - 1e-4 < found.conditional_bound * (1 + 5 + 5 / 4) <= 1
