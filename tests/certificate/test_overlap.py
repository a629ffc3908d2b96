"""The overlap bound, against exact Bayes risks, explicit sums and closed forms."""

from functools import reduce
from itertools import product

import mpmath
import numpy as np
import pytest
from scipy import linalg, stats

import femprior as fp
from femprior.certificate.overlap import overlap_bound
from femprior.distributions import PointMasses
from femprior.models import bernoulli, categorical, density, normal, poisson, quantum

LINE = (-np.inf, np.inf)
BELL = "exp(-(data - x)^2 / 2) / sqrt(2 * pi)"
EDGE = density("where(data > x, exp(x - data), 0)", LINE)


def on(low, high, model, n=1, **options):
    return fp.Problem(fp.interval(low, high), model=model, n=n, **options)


def two_points(problem, first, second):
    return overlap_bound(
        problem, PointMasses(np.array([[first, second]], float), np.ones(2))
    )


def finite_problem(family, table, beta, n):
    """The problem whose parameter picks an entry of the table's last axis."""

    def index(x):
        return np.floor(x).astype(int).clip(0, table.shape[-1] - 1)

    model = family(lambda x: table[..., index(x)])
    return on(0, table.shape[-1], model, n, target=lambda x: beta[:, index(x)])


def random_masses(generator, count):
    """Masses on the entries of a table, with a repeated point and one without mass."""
    picks = np.append(np.arange(count), generator.integers(count, size=2))
    weights = np.append(generator.dirichlet(np.ones(count + 1)), 0)
    return picks, PointMasses(picks[None] + 0.5, weights)


def personick(states, weights, beta):
    first = np.tensordot(weights * beta, states, 1)
    values, vectors = np.linalg.eigh(np.tensordot(weights, states, 1))
    sums = values[:, None] + values
    squares = np.abs(vectors.conj().T @ first @ vectors) ** 2
    return weights @ beta**2 - 2 * (squares[sums > 1e-13] / sums[sums > 1e-13]).sum()


@pytest.mark.parametrize("seed", range(40))
def test_classical_bound_is_the_risk_of_the_roots_and_below_the_bayes_risk(seed):
    generator = np.random.default_rng(seed)
    outcomes, count, n, k = generator.integers([2, 2, 1, 1], [5, 7, 4, 3])
    table = generator.random((outcomes, count)) * (
        generator.random((outcomes, count)) > 0.3
    )
    table[0] += 1e-3
    table /= table.sum(axis=0)
    beta = generator.standard_normal((k, count))
    picks, masses = random_masses(generator, count)
    bound = overlap_bound(finite_problem(categorical, table, beta, n), masses)

    chances = np.array(
        [table[data, :].prod(axis=0) for data in product(range(outcomes), repeat=n)]
    )
    chances = chances[chances.any(axis=1)][:, picks]
    joint = chances * masses.weights
    means = beta[:, picks] @ joint.T / joint.sum(axis=1)
    assert bound <= (joint * (means[..., None] - beta[:, None, picks]) ** 2).sum()
    states = np.einsum("ym,zm->myz", np.sqrt(chances), np.sqrt(chances))
    exact = sum(personick(states, masses.weights, row[picks]) for row in beta)
    assert bound == pytest.approx(exact, rel=1e-7, abs=1e-11)


@pytest.mark.parametrize("seed", range(30))
def test_quantum_bound_is_below_the_best_measurement_and_equal_for_kets(seed):
    generator = np.random.default_rng(seed)
    d, count, n = generator.integers([2, 2, 1], [4, 6, 4])
    rank = 1 + seed % d
    roots = generator.standard_normal((count, d, rank, 2)) @ [1, 1j]
    roots /= np.linalg.norm(roots, axis=(1, 2), keepdims=True)
    states = roots @ roots.conj().mT
    table = roots[..., 0].T if rank == 1 and seed % 4 else np.moveaxis(states, 0, -1)
    beta = generator.standard_normal((1, count))
    picks, masses = random_masses(generator, count)
    bound = overlap_bound(finite_problem(quantum, table, beta, n), masses)
    copies = np.array([reduce(np.kron, [states[pick]] * n) for pick in picks])
    exact = personick(copies, masses.weights, beta[0, picks])
    assert 0 < bound <= exact + 1e-13
    assert rank > 1 or bound == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("n", [1e6, 1e10, 1e16])
@pytest.mark.parametrize(
    ("model", "fisher"),
    [
        (normal("x * [1, 2, 2]", 3), 1),
        (normal("exp(1j * x)"), 2),
        (normal("[x, 0]", covariance=[[2, 1], [1, 1]]), 1),
        (normal("x", "1 + x"), 3),
        (normal([0, 0], covariance="[[1, x], [x, 1]]"), 1),
        (poisson("1 + x"), 1),
        (bernoulli("[0.5 + x, 0.2 + x]"), 4 + 6.25),
        (categorical("[0.5 + x, 0.25 - x, 0.25] * (1 + 4e-7)"), 6),
        (quantum("[1, exp(1j * x)] * exp(7j * x) / sqrt(2)"), 1),
        (quantum("[[2, exp(-1j * x)], [exp(1j * x), 2]] / 4"), 1 / 4),
        (quantum("[cos(x + 1), sin(x + 1)]", [[1, 0], [0, 1]]), 4),
        (poisson("1 + x") + quantum("[cos(x), sin(x)]"), 5),
    ],
)
def test_every_model_keeps_its_digits_at_huge_n(model, fisher, n):
    """Two standard errors apart, A² = 1/e in the limit, and the bound is A² Δ²/4."""
    step = 2 / np.sqrt(n * fisher)
    bound = two_points(on(0, 0.1, model, n), 0, step)
    assert bound * n * fisher == pytest.approx(1 / np.e, rel=1e-5 + 5 / np.sqrt(n))


@pytest.mark.parametrize("seed", range(6))
def test_bound_is_below_the_risk_of_a_binomial_test_at_huge_n(seed):
    generator = np.random.default_rng(seed)
    n = round(10 ** generator.uniform(9, 18))
    rare = generator.uniform(0, 9, 4) * [0, 1, 1, 1]
    weights = generator.dirichlet(np.ones(4))
    problem = on(0, 9 / n, bernoulli("x"), n)
    joint = stats.poisson.pmf(np.arange(60)[:, None], rare) * weights
    risk = weights @ rare**2 - ((joint @ rare) ** 2 / joint.sum(axis=1)).sum()
    bound = overlap_bound(problem, PointMasses(rare[None] / n, weights)) * n**2
    assert bound <= risk
    roots = np.sqrt(joint / weights)
    assert bound == pytest.approx(
        personick(np.einsum("ym,zm->myz", roots, roots), weights, rare), rel=1e-5
    )


@pytest.mark.parametrize(
    ("model", "n", "overlap"),
    [
        (density(BELL, LINE), 3, np.exp(-3 * 0.3**2 / 8)),
        (EDGE, 10, np.exp(-10 * 0.3 / 2)),
        (density("1 / (1 + x)", (0, "1 + x")), 4, (1.2 / 1.5) ** 2),
        (normal(0, "1 + x"), 2.5, (2 * 1.2 * 1.5 / (1.2**2 + 1.5**2)) ** (3 / 2)),
        (normal("0j + x", "1 + x"), 1, 3.6 / 3.69 * np.exp(-0.09 / 3.69 / 2)),
        (normal("x"), 2.5, np.exp(-2.5 * 0.3**2 / 8)),
        (poisson("x"), 0.5, np.exp(-((0.5**0.5 - 0.2**0.5) ** 2) / 4)),
        (bernoulli("x"), 1.2, (0.1**0.5 + 0.4**0.5) ** 2),
    ],
)
def test_two_points_give_the_closed_form_with_n_rounded_up_where_it_must_be(
    model, n, overlap
):
    exact = overlap**2 * 0.3**2 / 4
    assert exact * (1 - 1e-5) < two_points(on(0, 1, model, n), 0.2, 0.5) <= exact


def test_a_varying_covariance_matches_the_determinants():
    def covariance(x):
        return [[2 + x, x], [x, 1 + x**2]]

    first, second = np.array(covariance(0.1)), np.array(covariance(0.9))
    mean = (first + second) / 2
    shift = np.array([0.8, -0.8])
    squared = np.sqrt(linalg.det(first @ second)) / linalg.det(mean)
    squared *= np.exp(-shift @ linalg.solve(mean, shift) / 4)
    problem = on(0, 1, normal("[x, -x]", covariance=covariance), 3)
    assert two_points(problem, 0.1, 0.9) == pytest.approx(squared**3 * 0.8**2 / 4)


def test_a_density_keeps_its_digits_at_large_n():
    cauchy = density("1 / (pi * (1 + (data - x)^2))", LINE)
    with mpmath.workdps(30):
        parameter = -(mpmath.mpf(1e-4) ** 2) / 4
        exact = float((2 * mpmath.ellipk(parameter) / mpmath.pi) ** 2e9) * 1e-8 / 4
    assert exact * 0.999 < two_points(on(0, 1, cauchy, 1e9), 0, 1e-4) <= exact


@pytest.mark.parametrize("seed", range(5))
def test_bound_is_unchanged_by_a_change_of_parameters_and_units(seed):
    generator = np.random.default_rng(seed)
    points = generator.uniform(1, 2, (2, 12))
    weights = generator.dirichlet(np.ones(12))
    unit = 10.0 ** generator.integers(-30, 30)

    def model(x, y):
        return normal(lambda a, b: x(a) * y(b), lambda a, b: y(b)) + poisson(
            lambda a, b: x(a)
        )

    plain = fp.Problem(fp.box((1, 2), (1, 2)), model=model(abs, abs), n=9, target="x")
    mapped = fp.Problem(
        fp.box((unit, 8 * unit), (0, 1)),
        model=model(lambda a: np.cbrt(a / unit), np.exp),
        n=9,
        target=lambda a, b: np.cbrt(a),
    )
    images = np.array([unit * points[0] ** 3, np.log(points[1])])
    expected = overlap_bound(plain, PointMasses(points, weights)) * np.cbrt(unit) ** 2
    assert overlap_bound(mapped, PointMasses(images, weights)) == pytest.approx(
        expected, 1e-8, 0
    )


@pytest.mark.parametrize(
    ("high", "model", "n", "risk"),
    [
        (1e-9, bernoulli("cos(x)^2"), 2.5e21, 1.81e-22),
        (1e-9, bernoulli("[cos(x)^2, 0.5 + x / 1000]"), 2.5e21, 1.81e-22),
        (1e-9, poisson("(2 - 2*cos(x))/2"), 2.5e21, 4e-22),
        (
            1e-18,
            quantum("[1, exp(2j * pi * 4.29e14 * (1 + x))] / sqrt(2)"),
            1.38e9,
            1.001e-40,
        ),
        (1, normal("1e17 + x"), 1e4, 1e-4),
        (1, normal(lambda x: (1e17 + x) - 1e17) + normal("x / 1000"), 1e4, 1e-4),
        (
            1,
            density(
                f"0.9999996 * {BELL.replace('x)', '0)')} + 4e-7 * "
                f"{BELL.replace('x)', '300 - x)')}",
                LINE,
            ),
            1e10,
            2.5e-4,
        ),
    ],
)
def test_rounding_that_n_observations_would_notice_is_taken_off(high, model, n, risk):
    """Each risk is that of an estimator for the model as it is written."""
    assert two_points(on(0, high, model, n), 0.1 * high, 0.9 * high) <= risk


@pytest.mark.parametrize(
    "mean", ["0 * x", "floor(3 * x)", "max(abs(x) - 5, 0)", "x > 7"]
)
def test_a_model_that_is_truly_flat_keeps_its_bound(mean):
    bound = two_points(on(0, 1, normal(mean), 1e9), 0.4, 0.6)
    assert bound == pytest.approx(0.01, rel=1e-6)


def tone(decibels):
    times = np.arange(32)[:, None] / 1000
    return on(
        -250,
        250,
        normal(lambda f: 10 ** (decibels / 20) * np.exp(2j * np.pi * f * times)),
    )


@pytest.mark.parametrize(
    ("problem", "prior", "known", "rounding"),
    [
        (on(-1, 1, normal("x")), 1, 0.246867287834, 1e-11),
        (on(-9, 9, normal("x")), stats.norm(), 1 / 2, 1e-9),
        (on(0, 1, bernoulli("x"), 5), 1, 1 / 42, 1e-8),
        (on(0, 1, bernoulli("x"), 5), stats.beta(1.5, 1.5), 3 / 128, 1e-8),
        (on(-1, 1, normal("x"), 0), 1, 1 / 3, 1e-9),
        (tone(-15), 1, 110.642**2, 1e-5),
        (tone(-5), 1, 5.0318**2, 2e-5),
        (
            fp.Problem(fp.box((-1, 1), (-1, 1)), model=normal("[x, y]"), target="all"),
            1,
            2 * 0.246867287834,
            1e-7,
        ),
    ],
)
def test_given_priors_meet_the_known_values(problem, prior, known, rounding):
    bound = fp.bounds.overlap(problem, prior).bound
    assert bound == pytest.approx(known, rel=rounding)
    assert bound <= known * (1 + (rounding > 1e-6) * rounding)


def test_a_likelihood_too_narrow_for_gauss_points_nears_the_cramer_rao_bound():
    assert 0.98 < 1e12 * fp.bounds.overlap(on(-1, 1, normal("x"), 1e12), 1).bound <= 1


@pytest.mark.parametrize(
    ("points", "weights", "words"),
    [
        ([[0, 2]], [1, 1], "x=2, outside"),
        ([[0], [0]], [1], "same parameters"),
        ([[0]], [0], "all 0"),
    ],
)
def test_masses_that_are_no_prior_are_refused(points, weights, words):
    with pytest.raises(fp.InputError, match=words):
        fp.bounds.overlap(
            on(0, 1, normal("x")), PointMasses(np.array(points), np.array(weights))
        )
