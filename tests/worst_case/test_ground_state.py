"""`solve` against known ground states, convergence rates and invariances."""

import re

import made_meshes
import numpy as np
import pytest
from known_states import (
    KINDS,
    assert_meets,
    rough_cube,
    round_step_energy,
    spectral_energy,
    step_energy,
)

import femprior as fp

PI2 = np.pi**2
TOL = {1: 1e-8, 2: 1e-7, 3: 1e-5}
AIRY = 2.338107410459767
QUARTIC = 1.0603620904841829  # Hioe and Montroll
LINE = fp.interval(-1, 1)
UNIT = fp.interval(0, 1)
SQUARE = fp.box(*[(-1, 1)] * 2)
CUBE = fp.box(*[(-1, 1)] * 3)
L_SHAPE = fp.polygon([(0, 0), (1, 0), (1, 1), (-1, 1), (-1, -1), (0, -1)])
# Θ, F, n, and E_min for the direction "gradient". They are closed forms, unless
# a source is named.
ENERGIES = {
    "normal mean": (LINE, 1, 1, 1 + PI2),
    "half oscillator": (fp.interval(0, 2), "x^2/8", 1e4, 6 * np.sqrt(1e4 / 8)),
    "Airy": (UNIT, "x", 1e6, 4 ** (1 / 3) * 1e4 * AIRY),
    "quartic": (LINE, "x^4", 1e6, 4 ** (2 / 3) * 1e2 * QUARTIC),
    "poles, spectral": (
        UNIT,
        "1/(x*(1-x))",
        10,
        spectral_energy(lambda x: 10 / (x * (1 - x)), 0, 1),
    ),
    "step": (UNIT, "x > 1/3", 400, step_energy(1 / 3, 400)),
    "the narrow well wins": (
        LINE,
        "min(1 + (x+0.5)^2, 0.5 + 2500*(x-0.637)^2)",
        1e8,
        5.1e7,
    ),
    "L-shape, Jones": (L_SHAPE, 1, 1, 2 + 4 * 9.639723844021941),
    "disc": (fp.ball((0, 0), 1), 0, 1, 4 * 5.783185962946783),
    "cube": (fp.box(*[(0, 1)] * 3), 0, 1, 12 * PI2),
    "2-D well": (SQUARE, "(x^2 + y^2)/2", 1e8, 4e4),
    "raised 2-D well": (SQUARE, "(1 + x^2 + y^2)/2", 1e10, 1e10 + 4e5),
    "3-D well": (CUBE, "(x^2 + y^2 + z^2)/3", 1e8, 6e4),
}


@pytest.mark.parametrize("name", ENERGIES)
def test_known_energies_are_met_from_the_safe_side(name):
    domain, fisher, n, energy = ENERGIES[name]
    p = domain.dimension
    result = fp.solve(
        fp.Problem(domain, fisher, n=n, direction="gradient" if p > 1 else None),
        tol=TOL[p],
    )
    assert_meets(result, p**2 / energy, TOL[p])
    assert result.energy == pytest.approx(energy, rel=TOL[p])
    N, M, P = result.terms
    assert result.bound == pytest.approx(N**2 / (n * M + P), rel=1e-13)


@pytest.mark.parametrize(
    ("problem", "energy", "bound"),
    # The first and the last are from an independent spectral calculation. The second
    # is a normal mean.
    [
        (
            fp.Problem(fp.interval(0, 3), "1 + x^2", n=50, direction="natural"),
            7.0955561727,
            0.00218452702965,
        ),
        (
            fp.Problem(fp.interval(1, np.e), "1/x^2", n=3, target="log(x)"),
            3 + 4 * PI2,
            None,
        ),
        (
            fp.Problem(fp.interval(1, 2), 1, n=10, target="x^2", direction="1/(2*x)"),
            5.4352848757,
            None,
        ),
    ],
)
def test_varying_directions_meet_known_values(problem, energy, bound):
    result = fp.solve(problem, tol=1e-8)
    assert result.energy == pytest.approx(energy, rel=1e-8)
    assert_meets(result, bound or 1 / energy, 1e-8, from_below=False)


def test_a_zero_of_the_gradient_stays_under_the_best_gill_levit_bound():
    result = fp.solve(fp.Problem(LINE, 1, n=10, target="x^2"), tol=1e-8)
    assert result.converged and 0.02 < result.bound <= 0.0616249


def test_the_prior_of_a_normal_mean_is_cosine_squared():
    result = fp.solve(fp.Problem(LINE, 1), tol=1e-8)
    x = np.linspace(-1.5, 1.5, 61)
    assert result.prior(x) == pytest.approx(
        np.cos(np.pi * x / 2) ** 2 * (np.abs(x) < 1), abs=1e-4
    )
    assert result.mode == pytest.approx([0], abs=1e-4)


def test_the_prior_is_the_oscillators_even_where_the_bound_hardly_needs_it():
    result = fp.solve(
        fp.Problem(SQUARE, "(1 + x^2 + y^2)/2", n=1e10, direction="gradient")
    )
    x, y = np.random.default_rng(0).normal(0, 1e-5**0.5, (2, 100))
    peak = 1 / (2 * np.pi * 1e-5)  # of a normal density with variance 1/√n per axis
    assert result.prior(x, y) == pytest.approx(
        peak * np.exp(-(x**2 + y**2) / 2e-5), abs=0.01 * peak
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_smooth_potentials_match_a_spectral_method(seed):
    random = np.random.default_rng(seed)
    a, b, c = random.uniform(0, 1, 3)
    n = 10 ** random.uniform(0, 4)
    tol = 10.0 ** -random.integers(3, 9)

    def fisher(x):
        return 1 + a * x**2 + np.sin(9 * b * x + 6 * c)

    result = fp.solve(fp.Problem(LINE, fisher, n=n), tol=tol)
    assert_meets(result, 1 / spectral_energy(lambda x: n * fisher(x), -1, 1), tol)


def test_a_curved_jump_matches_bessel_functions():
    problem = fp.Problem(
        fp.ball((0, 0), 1), "(x^2 + y^2 > 0.6^2)/2", n=150, direction="gradient"
    )
    assert_meets(fp.solve(problem), 4 / round_step_energy(2, 0.6, 150), 1e-4)


@pytest.mark.parametrize(
    ("dimension", "order", "side"),
    [
        *((1, order, 4) for order in (1, 2, 3, 4)),
        *((2, order, 6) for order in (1, 2, 3, 4)),
        (3, 1, 6),
        (3, 2, 4),
        (3, 3, 3),
    ],
)
def test_the_error_falls_like_h_to_twice_the_order(dimension, order, side):
    def gap(cells):
        problem = fp.Problem(
            fp.read_mesh(made_meshes.mesh(KINDS[dimension], cells)),
            0,
            direction="gradient",
        )
        return (
            fp.solve(problem, order=order, adapt=False, tol=1e-11).energy
            - 4 * dimension * PI2
        )

    coarse, fine = gap(side), gap(2 * side)
    assert 0 < fine < coarse
    assert np.log2(coarse / fine) == pytest.approx(2 * order, abs=0.3)


@pytest.mark.parametrize("order", [1, 2, 4, 7])
def test_adapting_at_a_given_order_meets_the_published_l_shape(order):
    tol = 1e-2 if order == 1 else 1e-4
    result = fp.solve(
        fp.Problem(L_SHAPE, 0, direction="gradient"), order=order, tol=tol
    )
    assert result.order == order
    assert_meets(result, 1 / 9.639723844021941, tol)


@pytest.mark.parametrize(
    ("dimension", "power", "n"),
    [(1, 1, 1e6), (1, 2, 1e6), (1, 4, 1e8), (1, 6, 1e10), (2, 2, 1e6), (2, 4, 1e8)],
)
def test_the_energy_grows_like_n_to_the_two_over_m_plus_two(dimension, power, n):
    distance = "abs(x - 0.2)" if dimension == 1 else "sqrt((x - 0.2)^2 + (y + 0.1)^2)"
    problem = fp.Problem(
        fp.box(*[(-1, 1)] * dimension), f"{distance}^{power}", direction="gradient"
    )
    low, high = (
        fp.solve(problem.replace(n=size), tol=1e-6).energy for size in (n, 1e4 * n)
    )
    assert high / low == pytest.approx(1e4 ** (2 / (power + 2)), rel=2e-6)


@pytest.mark.parametrize("n", [1e6, 1e10, 1e14])
def test_a_positive_floor_adds_n_times_itself(n):
    result = fp.solve(fp.Problem(LINE, "1 + x^2", n=n), tol=1e-8)
    assert_meets(result, 1 / (n + 2 * np.sqrt(n)), 1e-8)
    assert pytest.approx(np.sqrt(n), rel=0.01) == result.terms.P  # the virial theorem


def warped(t):
    """θ(t) and ∂θ/∂t: a map of the unit cube onto itself that mixes the axes."""
    p = len(t)
    t = np.array(t)
    strength = 0.3 + 0.3 * np.roll(t, 1, axis=0) * (p > 1)
    jacobian = np.zeros((p, *t.shape))
    for i in range(p):
        jacobian[i, i - 1] = 0.3 * t[i] * (1 - t[i])
        jacobian[i, i] = 1 + strength[i] * (1 - 2 * t[i])
    return t + strength * t * (1 - t), jacobian


@pytest.mark.parametrize(("dimension", "tol"), [(1, 1e-8), (2, 1e-6), (3, 1e-3)])
def test_a_nonlinear_change_of_parameters_leaves_the_bound_and_carries_the_prior(
    dimension, tol
):
    """In θ the problem has F = Σ θ_i² / p and v_j = e_j, and so it separates."""

    def fisher(*t):
        theta, jacobian = warped(t)
        return (theta**2).mean(axis=0) * np.einsum("iam,ibm->abm", jacobian, jacobian)

    def direction(*t):
        return np.linalg.inv(warped(t)[1].transpose(2, 0, 1)).T

    targets = [lambda *t, j=j: warped(t)[0][j] for j in range(dimension)]
    cube = fp.box(*[(0, 1)] * dimension)
    result = fp.solve(
        fp.Problem(cube, fisher, n=60, target=targets, direction=direction), tol=tol
    )
    assert_meets(
        result,
        dimension / spectral_energy(lambda x: 60 * x**2, 0, 1),
        tol,
        from_below=False,
    )
    t = cube.sample(20)
    theta, jacobian = warped(t)
    factor = fp.solve(fp.Problem(UNIT, "x^2", n=60), tol=1e-10).prior
    carried = factor(theta).prod(axis=0) * np.linalg.det(jacobian.T)
    assert result.prior(*t) == pytest.approx(
        carried, abs=3 * np.sqrt(tol) * carried.max()
    )


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_a_metric_changes_the_picture_and_not_the_bound(dimension):
    flat = fp.Problem(rough_cube(dimension, 3), "1 + x^2", n=20, direction="gradient")
    plain = fp.solve(flat, adapt=False)
    theta = flat.domain.sample(20)
    for metric, g in ("exp(x)", np.exp(theta[0])), ("fisher", 1 + theta[0] ** 2):
        result = fp.solve(flat.replace(metric=metric), adapt=False)
        assert result.bound == pytest.approx(plain.bound, rel=1e-12)
        assert result.invariant_prior(*theta) * g ** (dimension / 2) == pytest.approx(
            plain.prior(*theta)
        )
        assert result.wavefunction(*theta) ** 2 == pytest.approx(
            result.invariant_prior(*theta)
        )


@pytest.mark.parametrize(
    ("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 5e6), (1e-12, -3e-9)]
)
def test_units_and_offsets_only_scale_the_default_bound(unit, offset):
    def bound(unit, offset):
        def fisher(*theta):
            x, y = (np.array(theta) - offset) / unit
            return np.array([[1 + x**2, x * y / 2], [x * y / 2, 2 + y]]) / unit**2

        domain = fp.box(*[(offset - unit, offset + unit)] * 2)
        return fp.solve(fp.Problem(domain, fisher, n=30), tol=1e-6).bound / unit**2

    assert bound(unit, offset) == pytest.approx(bound(1, 0), rel=2e-6)


@pytest.mark.parametrize(
    ("domain", "fisher", "n", "hardest"),
    [
        (LINE, "2 - x^2", 1e6, [[-1], [1]]),
        (SQUARE, "2 - x*y", 1e7, [[-1, -1], [1, 1]]),
        (SQUARE, "3 - x^2 - y^2", 1e7, [[-1, -1], [-1, 1], [1, -1], [1, 1]]),
        (LINE, "2 - x^2 + x/100", 1e6, [[-1]]),
    ],
)
def test_equally_hard_corners_are_all_reported(domain, fisher, n, hardest):
    """Oracle: the symmetry of F."""
    result = fp.solve(fp.Problem(domain, fisher, n=n))
    numbers = np.array(re.findall(r"[xy]=([-.\d]+)", str(result)), float)
    places = numbers.reshape(-1, domain.dimension).round(1)
    assert sorted(places.tolist()) == hardest


def test_a_thousand_periods_of_information_are_all_followed():
    """Oracle: over a period, F averages to ω² (1 − √(1 − 0.9²)). That bounds E."""
    model = fp.models.bernoulli("0.5 + 0.45*cos(2*pi*1000*x)")
    result = fp.solve(fp.Problem(UNIT, model=model, n=1e-4))
    mean = (2000 * np.pi) ** 2 * (1 - np.sqrt(1 - 0.9**2))
    assert result.converged
    assert result.energy == pytest.approx(1e-4 * mean + 4 * PI2, rel=1e-4)
