"""`minimax` beyond the exact bracket, and the hint of distant confusions."""

import numpy as np
import pytest
from scipy import special

import femprior as fp
from femprior.models import bernoulli, categorical, density, normal, poisson, quantum
from femprior.progress import watching
from femprior.worst_case.minimax.ambiguity import distant_ambiguity
from femprior.worst_case.minimax.objective import OverlapObjective
from femprior.worst_case.minimax.search import search

UNIT = fp.interval(0, 1)


def normal_mean(domain, target="all", n=1):
    return fp.Problem(domain, model=normal(lambda *theta: theta), target=target, n=n)


def beacons():
    east, north = np.array([[0, 10, 20], [4, 4.3, 4]])[:, :, None]
    model = normal(lambda x, y: np.sqrt((x - east) ** 2 + (y - north) ** 2 + 4), 0.3)
    return fp.Problem(fp.box((0, 20), (0, 8)), model=model, target="all")


def arrival():
    def mean(angle, amplitude, phase):
        delays = np.pi * np.arange(8)[:, None] * np.sin(np.radians(angle))
        return amplitude * np.exp(1j * (phase + delays))

    domain = fp.box(angle=(0, 90), amplitude=(1, 2), phase=(-np.pi, np.pi))
    return fp.Problem(domain, model=normal(mean), n=10, target="angle")


def two_sources():
    def rates(separation, centroid, share):
        edges = np.linspace(-6, 6, 25)[:, None] - centroid
        left, right = (
            np.diff(special.ndtr(edges + s * separation / 2), axis=0) for s in (1, -1)
        )
        return share * left + (1 - share) * right + 1e-4

    domain = fp.box(separation=(0, 2), centroid=(-0.5, 0.5), share=(0.3, 0.7))
    return fp.Problem(domain, model=poisson(rates), n=10_000, target="separation")


def ramsey(n=100, seen=None):
    def chances(detuning):
        if seen is not None:
            seen.append(len(detuning))
        phase = 2 * np.pi * detuning / 100
        return (1 + np.array([np.cos(phase), np.sin(phase)]) / np.e) / 2

    return fp.Problem(fp.box(detuning=(0, 110)), model=bernoulli(chances), n=n)


@pytest.mark.parametrize(
    ("problem", "best"),
    [
        (normal_mean(fp.interval(-0.5, 0.5)), 0.194700),
        (normal_mean(fp.interval(-2, 2)), 0.605205),
        (normal_mean(fp.interval(-4, 4)), 0.79694),
        (normal_mean(fp.box(*[(-1, 1)] * 3)), 3 * 0.390150),
        (normal_mean(fp.ball((0, 0), 1)), 0.626817),
        (
            normal_mean(
                fp.polygon(np.sqrt(2) * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]))
            ),
            2 * 0.390150,
        ),
    ],
)
def test_the_search_finds_the_known_best_overlap_bound(problem, best):
    found = search(OverlapObjective(problem), 1e-3)[0]
    assert found.value == pytest.approx(best, rel=2e-4)
    assert problem.domain.contains(found.points).all()


def test_the_search_leaves_an_edge_of_the_trinomial():
    """The minimax risk is (2/3)/(1 + √n)², and that of one edge is a quarter less."""
    triangle = fp.polygon([(0, 0), (1, 0), (0, 1)])
    shares = "[x, y, 1 - x - y]"
    problem = fp.Problem(triangle, model=categorical(shares), n=10, target=shares)
    assert (
        0.99
        < search(OverlapObjective(problem), 1e-3)[0].value * 1.5 * (1 + 10**0.5) ** 2
        <= 1
    )


@pytest.mark.parametrize(
    ("make", "at_least", "prior_risk"),
    [(beacons, 3.859, 3.87), (arrival, 4.008, 4.09), (two_sources, 0.1251, 0.128)],
)
def test_experiments_reach_the_computed_bounds(make, at_least, prior_risk):
    result = fp.minimax(make())
    assert 0.998 * at_least < result.rmse < 1.01 * prior_risk
    assert result.rmse**2 <= result.upper


def test_fifty_parameters_save_load_and_export_and_come_out_the_same(tmp_path):
    problem = normal_mean(fp.box(*[(-1, 1)] * 50), "x7")
    result = fp.minimax(problem)
    assert result.bound == pytest.approx(0.390150, rel=1e-4)
    assert result.converged
    assert result.upper == np.inf
    assert np.array_equal(fp.minimax(problem).prior.points, result.prior.points)
    gaps = result.prior.points[:, :, None] - result.prior.points[:, None]
    assert result.prior.overlaps == pytest.approx(np.exp(-(gaps**2).sum(axis=0) / 8))

    for name in ("run.npz", "run.csv", "run.vtu"):
        result.save(tmp_path / name)
    loaded = fp.load(tmp_path / "run.npz")
    assert str(loaded) == str(result)
    assert "the overlap bound" in str(loaded)
    assert "x7=-1" in str(loaded)
    assert fp.bounds.overlap(problem, loaded).bound == pytest.approx(
        result.bound, rel=1e-12
    )
    table = np.loadtxt(tmp_path / "run.csv", delimiter=",", skiprows=1)
    assert table[:, :50] == pytest.approx(result.prior.points.T)


def test_an_exact_alias_is_found_at_any_n_and_named():
    """Detunings 100 apart give the same data, so the error is at least 50."""
    result = fp.minimax(ramsey(1e12))
    assert result.rmse == pytest.approx(50, rel=1e-4)
    assert "give almost the same data" in str(result)


def test_a_prior_too_wide_for_points_gets_a_fisher_bound():
    result = fp.minimax(
        fp.Problem(UNIT, model=poisson("[1 + x, 2, 3 - x / 1e9]"), n=1e9), tol=1e-4
    )
    assert 1.99 < result.bound * 1e9 <= 2
    result = fp.minimax(normal_mean(fp.box((0, 1), (0, 1)), n=1e6))
    assert 2 / (1e6 + 4 * np.pi**2) * (1 - 1e-3) < result.bound <= 2e-6
    assert "Gill-Levit" in str(result)


@pytest.mark.parametrize(
    "problem",
    [
        fp.Problem(
            UNIT, model=quantum("[[2, exp(-1j * x)], [exp(1j * x), 2]] / 4"), n=1e3
        ),
        fp.Problem(
            fp.box((0, 1), (0, 2)),
            model=normal("x", "y") + poisson("[x, y]"),
            n=30,
            target="x",
        ),
        fp.Problem(
            UNIT, model=poisson("x * [1, 2, 3, 4, 5, 6] + 1"), n=20, target="sqrt(x)"
        ),
    ],
)
def test_minimax_is_not_below_solve(problem):
    assert fp.minimax(problem).bound >= fp.solve(problem).bound * (1 - 1e-3)


def test_a_moving_edge_is_taken_and_n_is_rounded_up():
    """The smallest datum, less its mean excess 1/n, has a risk of 1/n²."""
    edge = density("where(data > x, exp(x - data), 0)", (-np.inf, np.inf))
    result = fp.minimax(fp.Problem(UNIT, model=edge, n=9.5))
    assert result.n == 10
    assert 0.004 < result.bound < 0.01


def test_a_model_that_is_not_finite_inside_is_refused_with_the_place():
    def mean(x, y):
        return [np.where(np.hypot(x - 1, y - 1) < 0.03, np.nan, np.log(x * y)), x - y]

    domain = fp.box((0.5, 1.02), (0.5, 1.02))
    with pytest.raises(fp.InputError, match=r"not finite at x=(1|0\.9)"):
        fp.minimax(fp.Problem(domain, model=normal(mean, 0.1), target="x"))
    with pytest.raises(fp.InputError, match="needs a model"):
        fp.minimax(fp.Problem(UNIT, 1))


@pytest.mark.parametrize(
    ("high", "model", "n"),
    [
        (1e-9, bernoulli("cos(x)^2"), 2.5e21),
        (1e-18, quantum("[1, exp(2j * pi * 4.29e14 * (1 + x))] / sqrt(2)"), 1.38e9),
        (1, normal("1e17 + x"), 1e4),
        (1, normal(lambda x: (1e17 + x) - 1e17), 1e4),
    ],
)
def test_a_model_whose_change_is_lost_to_rounding_is_refused(high, model, n):
    with pytest.raises(fp.InputError, match="rounding"):
        fp.minimax(fp.Problem(fp.interval(0, high), model=model, n=n))


@pytest.mark.parametrize("n", [100, 1e6])
@pytest.mark.parametrize("method", [fp.solve, fp.tighten])
def test_the_fisher_bounds_hint_at_an_alias(method, n):
    hint = method(ramsey(n)).hint
    assert "give almost the same data" in hint
    assert "minimax" in hint
    assert 45 < float(hint.split("RMSE ")[1].split(")")[0]) < 50.2


def test_the_look_is_cheap_and_silent_without_a_confusion():
    seen = []
    problem = ramsey(1e6, seen)
    seen.clear()
    assert distant_ambiguity(problem, 1)[1] > 2000
    assert sum(seen) <= 200
    assert fp.solve(normal_mean(UNIT, n=1e4)).hint is None


def test_a_simulator_is_called_a_few_hundred_times_and_bounds_are_handed_in():
    calls = []

    def state(x):
        calls.append(x)
        return np.array([[1, 0.8 * np.exp(-1j * x)], [0.8 * np.exp(1j * x), 1]]) / 2

    problem = fp.Problem(UNIT, model=quantum(fp.pointwise(state)), n=99.5)
    with watching(problem) as best:
        result = fp.minimax(problem)
    assert len(calls) <= 500
    assert 1 / (64 + 4 * np.pi**2) < best.bound == result.bound < 1 / 64
