"""`tighten` where F has zeros, null directions or poles.

Two points that the data cannot tell apart, joined by a free line of flux, give a bound
of a quarter of the squared distance between their targets. That is the oracle
of the first tests.
"""

import numpy as np
import pytest

import femprior as fp

SQUARE = fp.box((-1, 1), (-1, 1))
CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
MAY_WARN = pytest.mark.filterwarnings("ignore::femprior.ConvergenceWarning")


def test_the_ceiling_covers_a_line_of_flux_through_a_maze():
    lower = [
        (x + 4 * i, y) for i in range(10) for x, y in [(1, 0), (1, 39), (2, 39), (2, 0)]
    ]
    upper = [
        (x - 4 * i, y)
        for i in range(10)
        for x, y in [(40, 40), (40, 1), (39, 1), (39, 40)]
    ]
    maze = fp.polygon([(0, 0), *lower, (41, 0), (41, 40), *upper, (0, 40)])
    result = fp.tighten(fp.Problem(maze, 1, n=0), tol=0.1)
    assert result.bound <= (41**2 + 40**2) / 4 <= result.ceiling <= 1.1 * result.bound


@MAY_WARN
def test_the_ceiling_covers_a_spiral_of_null_directions():
    def fisher(x, y):
        across = np.array([x - 1e-6 * y, y + 1e-6 * x])
        return across[:, None] * across

    ring = fp.polygon(2 * CORNERS, holes=[CORNERS / 2])
    result = fp.tighten(fp.Problem(ring, fisher, n=100, target="x^2 + y^2"), tol=0.3)
    assert (4 - 0.5) ** 2 / 4 <= result.ceiling <= 1.001 * (8 - 0.25) ** 2 / 4


@MAY_WARN
def test_the_ceiling_covers_a_null_direction_that_rounding_fills():
    result = fp.tighten(
        fp.Problem(SQUARE, [[1, 1], [1, 1]], n=1e12, target="x + x^3"), tol=0.3
    )
    assert result.bound <= 4 <= result.ceiling <= 4.001


def test_an_identifiable_target_keeps_its_own_ceiling_where_the_null_direction_turns():
    problem = fp.Problem(
        fp.box((1, 2), (1, 2)), "[[y^2, x*y], [x*y, x^2]]", n=10, target="x*y"
    )
    # The same model, in the parameter xy.
    reduced = fp.tighten(fp.Problem(fp.interval(1, 4), 1, n=10))
    assert reduced.bound <= fp.tighten(problem, tol=0.05).ceiling < 1.05 * reduced.bound


def test_several_targets_follow_a_null_direction_on_a_curve(tmp_path):
    result = fp.tighten(fp.Problem(SQUARE, [[1, 1], [1, 1]], n=10))
    assert 1.99 < result.bound <= 2 <= result.ceiling < 2.01
    assert result.curve.points.sum(axis=0) == pytest.approx(0, abs=0.01)
    result.save(tmp_path / "run.npz")
    assert fp.load(tmp_path / "run.npz").bound == result.bound


def test_the_ceiling_closes_where_the_information_vanishes_on_a_circle():
    result = fp.tighten(fp.Problem(SQUARE, "(x^2 + y^2 - 0.4)^2", n=100), tol=0.4)
    assert 0.4 <= result.bound <= result.ceiling <= 1.4 * result.bound


def test_the_trinomial_gives_the_minimax_risk_of_its_hardest_edge():
    """The binomial's minimax estimator, used for x and y, never passes that risk."""
    rest = "1/(1 - x - y)"
    fisher = f"[[1/x + {rest}, {rest}], [{rest}, 1/y + {rest}]]"
    result = fp.tighten(
        fp.Problem(fp.polygon([(0, 0), (1, 0), (0, 1)]), fisher, n=4), tol=0.4
    )
    assert result.converged
    assert result.bound <= 2 / 36 <= result.ceiling


def test_a_pole_inside_leaves_the_bound_of_the_harder_side():
    whole, side = (
        fp.tighten(fp.Problem(fp.interval(-1, end), "1/(x - 0.1)^2"))
        for end in (1, 0.1)
    )
    assert whole.converged
    assert max(whole.bound, side.bound) <= min(whole.ceiling, side.ceiling)


@MAY_WARN
def test_an_unbounded_target_has_no_ceiling():
    assert (
        fp.tighten(fp.Problem(fp.interval(0, 1), 1, target="log(x)"), tol=0.5).ceiling
        == np.inf
    )


def test_a_band_of_hugely_negative_information_is_not_taken_for_a_pole():
    problem = fp.Problem(
        fp.interval(0, 1), lambda x: np.where(abs(x - 0.3137) < 3e-4, -1e15, 1.0)
    )
    for call in (
        lambda: problem.fisher(0.3137),
        lambda: fp.bounds.gill_levit(problem, 1),
    ):
        with pytest.raises(fp.InputError, match="negative"):
            call()
