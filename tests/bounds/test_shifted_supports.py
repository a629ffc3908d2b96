"""Weiss-Weinstein where a shifted prior meets holes, walls and spikes."""

import numpy as np
import pytest

import femprior as fp
from femprior.bounds import expected_cramer_rao, weiss_weinstein
from femprior.models import normal

SQUARE = fp.box((0, 1), (0, 1))
PLANE = normal("[x, y]")


def shared_area(hole, offsets):
    """That of the θ for which each θ + offset is in the square but not in the hole."""
    lines = np.vstack([[0, 0], [1, 1], hole])[:, None] - offsets
    x, y = (np.unique(each) for each in lines.T)
    middles = np.stack(np.meshgrid(x[1:] + x[:-1], y[1:] + y[:-1]), axis=-1) / 2
    points = middles[:, :, None] + offsets
    in_square = ((points > 0) & (points < 1)).all(axis=-1)
    in_hole = ((points > hole[0]) & (points < hole[1])).all(axis=-1)
    return np.diff(y) @ (in_square & ~in_hole).all(axis=-1) @ np.diff(x)


@pytest.mark.parametrize("seed", [2, 3, 6])
def test_a_hole_or_a_thin_wall_anywhere_gives_the_closed_form(seed):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0.1, 0.4, 2)
    hole = np.array([corner, np.add(corner, [10 ** rng.uniform(-4, -0.4), 0.5])])
    h = rng.normal(size=2) * 10 ** rng.uniform(-4, -0.5)
    (a, b), (c, d) = hole
    outline = [(0, 0), (1, 0), (1, 1), (0, 1)]
    floor = fp.polygon(outline, holes=[[(a, b), (c, b), (c, d), (a, d)]])
    once = shared_area(hole, np.array([0 * h, h])) / floor.measure
    twice = shared_area(hole, np.array([0 * h, h, -h])) / floor.measure
    square = h @ h
    exact = square * once**2 * np.exp(-square / 4)
    exact /= 2 * once - 2 * twice * np.exp(-square / 2)
    problem = fp.Problem(floor, model=PLANE, target="all")
    assert 1 - 1e-4 < weiss_weinstein(problem, 1, h=h, s=0.5).bound / exact <= 1 + 1e-9


def test_the_mass_of_a_shifted_spike_counts():
    # Without data, the slab gives V = h(1 − h)/2 and W = h. The spike has half the
    # mass, which it adds twice to W; its overlap with the slab is below 1%.
    problem = fp.Problem(SQUARE, model=PLANE, n=0, target="x")
    prior = "1 + exp(-((x - 0.7)^2 + (y - 0.4)^2) / 1e-8) / (pi * 1e-8)"
    h = 0.23
    found = weiss_weinstein(problem, prior, h=[h, 0], s=0.5)
    assert found.bound == pytest.approx((h * (1 - h) / 2) ** 2 / (h + 1), rel=0.01)


@pytest.mark.parametrize(
    ("fisher", "mean"),
    [("sqrt(x)", 4), ("sqrt(abs(x - 0.3))", 4 * (0.3**0.5 + 0.7**0.5)), ("x", np.inf)],
)
def test_the_mean_cramer_rao_bound_follows_a_singular_line(fisher, mean):
    found = expected_cramer_rao(fp.Problem(SQUARE, fisher), 1)
    assert found.value == pytest.approx(mean, rel=1e-5)
