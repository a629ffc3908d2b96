"""Whatever a finder gets wrong, the bound stays true and `verify` agrees with it.

The oracles are the best that each family can give for F = 1: 1/(n + π²) for `solve` on
a range of width 2, and the minimax risk 0.4496 of a normal mean in (−1, 1) for any
bound (Casella and Strawderman, "Estimating a bounded normal mean").
"""

from dataclasses import replace

import numpy as np
import pytest

import femprior as fp
from femprior.bounds.direction import Direction
from femprior.domains.paths import Paths
from femprior.worst_case.curve import hardest
from femprior.worst_case.curve.search import BestCurve
from femprior.worst_case.ground import eigenproblem, indicators
from femprior.worst_case.tighten import primal

pytestmark = pytest.mark.filterwarnings("ignore::femprior.ConvergenceWarning")

LINE = fp.interval(-1, 1)
SQUARE = fp.box((-1, 1), (-1, 1))
CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
GROUND = 1 / (1 + np.pi**2)
MINIMAX = 0.4496


def spoil(monkeypatch, owner, name, change):
    """Pass what a function returns through `change`. The list counts its calls."""
    original = getattr(owner, name)
    calls = []

    def spoiled(*arguments, **options):
        calls.append(name)
        return change(original(*arguments, **options))

    monkeypatch.setattr(owner, name, spoiled)
    return calls


def assert_true(problem, result, most):
    assert 0 < result.bound <= most
    assert fp.verify(problem, result) == pytest.approx(result.bound, rel=1e-3)


def noisy(x, size):
    return x * (1 + size * np.random.default_rng(0).standard_normal(x.shape))


@pytest.mark.parametrize(("domain", "most"), [(LINE, GROUND), (SQUARE, 2 * GROUND)])
@pytest.mark.parametrize(
    "change",
    [
        lambda found: replace(found, value=found.value / 2),
        lambda found: replace(found, x=3 * found.x),
        lambda found: replace(found, x=noisy(found.x, 0.1)),
    ],
    ids=["eigenvalue", "norm", "vector"],
)
def test_a_wrong_eigensolver(monkeypatch, domain, most, change):
    calls = spoil(monkeypatch, eigenproblem, "lowest_eigenpair", change)
    problem = fp.Problem(domain, 1)
    assert_true(problem, fp.solve(problem, adapt=False, order=6), most)
    assert calls


@pytest.mark.parametrize("factor", [0.5, 1e-9])
def test_an_error_estimator_that_flatters(monkeypatch, factor):
    calls = spoil(
        monkeypatch, indicators, "slope_spectrum", lambda found: factor * found
    )
    oscillator = fp.Problem(LINE, "x^2", n=1e4)
    assert_true(oscillator, fp.solve(oscillator), 1 / 200)
    ell = fp.polygon([(-1, -1), (0, -1), (0, 0), (1, 0), (1, 1), (-1, 1)])
    corner = fp.Problem(ell, 0, direction="gradient")
    assert_true(corner, fp.solve(corner), 1 / 9.6397238)  # the L-shaped membrane
    assert calls


@pytest.mark.parametrize(
    ("domain", "target", "most"),
    [(LINE, None, MINIMAX), (SQUARE, None, 2 * MINIMAX), (SQUARE, "x", MINIMAX)],
)
def test_a_wrong_direction(monkeypatch, domain, target, most):
    original = Direction.__call__

    def skewed(self, theta, *more):
        v = original(self, theta, *more)
        return 5 * (v + 0.3 * v[:, ::-1]) * (2 + theta[0])

    problem = fp.Problem(domain, 1, target=target)
    honest = fp.solve(problem).bound
    monkeypatch.setattr(Direction, "__call__", skewed)
    monkeypatch.setattr(Direction, "constant", None)
    result = fp.solve(problem, tol=1e-2)
    assert_true(problem, result, most)
    assert result.bound != pytest.approx(honest, rel=1e-3)


@pytest.mark.parametrize(
    ("domain", "end", "exact"),
    [
        (SQUARE, (9, 0), GROUND),
        (SQUARE, (3, 6), 1 / (5 + 4 * np.pi**2)),
        (
            fp.polygon(CORNERS, holes=[(0.5001, 0) + 1e-4 * CORNERS]),
            (1, 0),
            1 / (1 + (np.pi / 0.75) ** 2),
        ),
    ],
    ids=["too long", "askew", "through a hole"],
)
def test_a_curve_counts_only_until_it_leaves(monkeypatch, domain, end, exact):
    tangent = np.tile(np.reshape(end, (2, 1, 1)), 2).astype(float)
    ends = np.array([-1.0, 1.0])
    path = Paths(1, np.zeros(2, int), np.zeros(2), ends, np.zeros((2, 2)), tangent)
    monkeypatch.setattr(hardest, "search", lambda *_: BestCurve(path, 0.0, False))
    problem = fp.Problem(domain, 1, target="x")
    result = fp.solve(problem)
    assert_true(problem, result, exact)
    assert result.bound > 0.999 * exact


@pytest.mark.parametrize(
    "change",
    [lambda x: 10 * x, lambda x: noisy(x, 0.3)],
    ids=["scale", "noise"],
)
def test_a_wrong_cone_solver(monkeypatch, change):
    calls = spoil(monkeypatch, primal, "minimise_sum_of_norms", change)
    problem = fp.Problem(LINE, 1)
    assert_true(problem, fp.tighten(problem, tol=0.1), MINIMAX)
    assert calls
