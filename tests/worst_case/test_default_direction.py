"""The default field where F jumps, or is awkward to evaluate on a line of the mesh."""

import pickle

import numpy as np
import pytest
from scipy import special

import femprior as fp

FLOOR = fp.polygon([(0, 0), (20, 0), (20, 10), (10, 10), (10, 20), (0, 20)])
ANCHORS = np.array([[0, 20, 0, 10], [0, 0, 20, 10]])[:, :, None]


def floor_plan(behind_wall, wall=lambda x, y: x > 14, n=1):
    """Four ranges with σ = 0.1, or with another σ behind a wall."""

    def fisher(x, y):
        offsets = np.array([x, y])[:, None] - ANCHORS
        slopes = offsets / np.sqrt((offsets**2).sum(axis=0) + 4)
        sigma = np.where(wall(x, y), behind_wall, 0.1)
        return np.einsum("aim,bim->abm", slopes, slopes) / sigma**2

    return fp.Problem(FLOOR, fisher, n=n)


@pytest.mark.parametrize("n", [0.1, 1, 1e4])
@pytest.mark.parametrize("wall", [lambda x, y: x > 14, lambda x, y: x + y < 7])
def test_a_faint_wall_does_not_lower_the_bound(wall, n):
    """Oracle: the noise grows by at most 1%, so the RMSE should by 0 to 1%."""
    plain = fp.solve(floor_plan(0.1, n=n))
    walled = fp.solve(floor_plan(0.101, wall, n))
    assert walled.converged
    assert -3e-4 < walled.rmse / plain.rmse - 1 < 0.0103


def test_the_harder_side_of_a_jump_keeps_its_own_field():
    """Oracle: the Cramér-Rao bound of the harder side, as n grows."""
    fisher = "[[where(x > 0.2, 10, 1), 0], [0, where(x > 0.2, 1, 20)]]"
    result = fp.solve(fp.Problem(fp.box((-1, 1), (-1, 1)), fisher, n=1e5), tol=1e-3)
    assert 0.995 < result.bound / (1.1 / 1e5) < 1
    assert pickle.loads(pickle.dumps(result)).bound == result.bound


def test_a_removable_singularity_along_the_diagonal_changes_nothing():
    """Oracle: the same model of a drug's concentration, written without 0/0."""
    t = np.array([0.5, 1, 2, 4, 8, 24])[:, None]
    means = (
        lambda a, e: 10 * a / (a - e) * (np.exp(-e * t) - np.exp(-a * t)),
        lambda a, e: 10 * a * t * np.exp(-e * t) * special.exprel((e - a) * t),
    )
    rates = fp.box(a=(0.1, 1), e=(0.1, 1))
    singular, regular = (
        fp.solve(fp.Problem(rates, model=fp.models.normal(mean, 0.1), target="all"))
        for mean in means
    )
    assert singular.converged and regular.converged
    assert singular.bound == pytest.approx(regular.bound, rel=1e-4)


def test_a_state_that_sinks_into_a_zero_of_the_field_keeps_its_best_bound():
    """Oracle: the bound on the first mesh, which refinement must not lose."""
    model = fp.models.bernoulli("x")
    problem = fp.Problem(fp.interval(0, 1), model=model, n=20, direction="natural")
    with pytest.warns(fp.ConvergenceWarning):
        refined = fp.solve(problem, order=8)
    first = fp.solve(problem, order=8, adapt=False)
    assert refined.bound > first.bound / 2


@pytest.mark.parametrize("centre", [0.4, 0.41, 0.425])
def test_a_field_that_spans_decades_in_one_cell_is_no_wall(centre):
    """Oracle: far from the ends, moving the target's step changes nothing."""

    def bound(centre, tol):
        target = f"tanh(42*(x - {centre}))"
        problem = fp.Problem(fp.interval(0, 1), 1, n=1e3, target=target)
        return fp.solve(problem, tol=tol).bound

    assert bound(centre, 1e-4) == pytest.approx(bound(0.5, 1e-7), rel=1e-4)
