"""The differentiator against closed-form derivatives."""

import numpy as np
import pytest
from numpy import cos, exp, log, sin, sqrt

import femprior as fp
from femprior.fields.derivative import gradient

UNIT = np.r_[0, 1, np.random.default_rng(0).random(500)]
SMALL = 10.0 ** -np.arange(1, 12, 0.37)


def slope(f, low, high, x):
    def guarded(theta):
        assert low <= theta.min() and theta.max() <= high
        return f(theta[0])

    return gradient(guarded, np.array([x], float), fp.interval(low, high))[0]


@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1, 3e9])
@pytest.mark.parametrize("offset", [0, -0.4, 1e3, 1e9])
def test_smooth_function_at_any_unit_and_offset(unit, offset):
    low, high = offset * unit, (offset + 1) * unit
    x = low + (high - low) * UNIT
    found = slope(lambda x: sin(3 * (x - low) / unit), low, high, x)
    assert found * unit == pytest.approx(3 * cos(3 * (x - low) / unit), abs=1e-8)


@pytest.mark.parametrize("k", [1e2, 1e4, 1e5, 2 * np.pi * 2**12])
def test_fast_oscillation_is_not_aliased(k):
    assert slope(lambda x: sin(k * x), 0, 1, UNIT) / k == pytest.approx(
        cos(k * UNIT), abs=1e-8
    )


def test_narrow_bump_on_a_slope():
    z = np.linspace(-10, 10, 401)
    found = slope(lambda x: x + exp(-((x / 1e-4) ** 2)), -0.3, 0.7, 1e-4 * z)
    assert found == pytest.approx(1 - 2e4 * z * exp(-(z**2)), rel=1e-8, abs=1e-8)


@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (sqrt, lambda x: 0.5 / sqrt(x)),
        (lambda x: 1 / x, lambda x: -1 / x**2),
        (log, lambda x: 1 / x),
        (lambda x: x + x**1.5, lambda x: 1 + 1.5 * sqrt(x)),
        (lambda x: x + 1e-4 * sqrt(x), lambda x: 1 + 0.5e-4 / sqrt(x)),
        (lambda x: x**4, lambda x: 4 * x**3),
    ],
)
def test_next_to_a_singular_end(f, exact):
    assert slope(f, 0, 1, SMALL) == pytest.approx(exact(SMALL), rel=1e-8, abs=0)


def test_each_side_of_a_kink_and_a_jump_keeps_its_own_slope():
    x = 0.3 + np.r_[SMALL, -SMALL]
    assert slope(lambda x: abs(x - 0.3) + (x > 0.3), 0, 1, x) == pytest.approx(
        np.sign(x - 0.3), rel=1e-8
    )
    assert slope(lambda x: np.maximum(x - 0.3, 0), 0, 1, x) == pytest.approx(
        1.0 * (x > 0.3), abs=1e-8
    )
    assert abs(slope(abs, -1, 1, [0])) == pytest.approx(1)


def test_slope_under_a_large_value_is_not_lost():
    assert slope(lambda x: 1e5 + sin(x), 0, 3, 3 * UNIT) == pytest.approx(
        cos(3 * UNIT), abs=1e-8
    )
    assert slope(lambda x: 1e12 + x, 0, 1, UNIT) == pytest.approx(
        1, rel=0.05
    )  # f keeps four digits


def test_complex_entries_of_very_different_sizes_are_each_accurate():
    found = slope(lambda x: np.array([[1e9 * x, 1e-3 * exp(5000j * x)]]), 0, 1, UNIT)
    assert found == pytest.approx(
        np.array([[1e9 + 0 * UNIT, 5j * exp(5000j * UNIT)]]), rel=1e-8
    )


def test_absent_parameter_gets_exactly_zero_and_a_smooth_function_is_cheap():
    domain, counts = fp.box(*[(0, 1)] * 50), []

    def f(theta):
        counts.append(theta.shape[1])
        return exp(theta[7]) * (sin(theta[3]) ** 2 + cos(theta[3]) ** 2)

    theta = domain.sample(5)
    found = gradient(f, theta, domain)
    assert found[7] == pytest.approx(exp(theta[7]), rel=1e-9)
    assert not np.delete(found, 7, axis=0).any()
    assert sum(counts) <= 13 * theta.size  # two rules of six nodes on each axis


def rim(radius):
    angle = np.linspace(0, 2 * np.pi, 41)
    return radius * np.array([cos(angle), sin(angle)])


@pytest.mark.parametrize(
    "case",
    [
        lambda: (
            fp.ball((0, 0), 1),
            np.hstack([rim(1), rim(1 - 1e-12), rim(1 - 1e-7)]),
        ),
        lambda: (
            fp.ball((0, 0), 1) * fp.interval(0, 1),
            np.vstack([rim(1), np.linspace(0, 1, 41)]),
        ),
        lambda: (fp.polygon([(0, 0), (1, 0.5), (1, 0.52)]), None),
        lambda: (
            fp.polygon(
                [(0, 0), (2, 1), (1, 3), (-1, 1)], [[(0, 1), (1, 1.2), (0.5, 2)]]
            ),
            None,
        ),
    ],
    ids=["disc", "cylinder", "needle", "hole"],
)
def test_boundary_points_are_differentiated_from_inside(case):
    domain, theta = case()
    theta = domain.mesh.vertices if theta is None else theta
    wave = np.arange(1.0, len(theta) + 1)

    def f(points):
        assert domain.contains(points).all()
        return sin(wave @ points)

    assert gradient(f, theta, domain) == pytest.approx(
        wave[:, None] * cos(wave @ theta), abs=1e-8
    )


@pytest.mark.parametrize("depth", [None, (0, 1)])
def test_points_around_a_thin_slot_never_reach_into_it(depth):
    slot = [(0.3, 0.2), (0.3002, 0.2), (0.7002, 0.8), (0.7, 0.8)]
    domain = fp.polygon([(0, 0), (1, 0), (1, 1), (0, 1)], [slot])
    domain = domain * fp.box(depth) if depth else domain
    theta = domain.sample(3000)
    theta[0, :1000] = (
        0.3 + (theta[1, :1000] - 0.2) / 1.5 - np.geomspace(1e-7, 0.02, 1000)
    )
    theta = theta[:, domain.contains(theta)]

    def f(points):
        assert domain.contains(points).all()
        return 1e4 + sin(points[0])  # the offset calls for long steps

    assert gradient(f, theta, domain)[0] == pytest.approx(
        cos(theta[0]), abs=1e-6
    )  # f keeps 12 digits


def test_extra_rows_are_carried_along():
    theta = np.array([UNIT, 5 + UNIT[::-1]])
    found = gradient(lambda t: t[1] * exp(t[0]), theta, fp.interval(0, 1))
    assert found == pytest.approx(theta[1:] * exp(theta[0]), rel=1e-8)
