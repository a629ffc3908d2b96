"""Periodic parameters, against closed forms and Fourier series."""

from dataclasses import replace

import numpy as np
import pytest
from numpy import pi
from scipy.special import i0e, i1e
from scipy.stats import rice

import femprior as fp
from femprior.domains.refine import Edges
from femprior.fem.function import Function
from femprior.fem.space import Space

CIRCLE = fp.circle(-pi, pi)


def fourier_bound(mean, amplitude):
    """1/E for −4ψ'' + (1 + mean + amplitude · cos x) ψ = Eψ on the unit circle."""
    k = np.arange(-60, 61)
    coupling = amplitude / 2 * (np.eye(len(k), k=1) + np.eye(len(k), k=-1))
    return 1 / np.linalg.eigvalsh(np.diag(4.0 * k**2 + 1 + mean) + coupling)[0]


@pytest.mark.parametrize(("period", "n"), [(2 * pi, 0), (2 * pi, 100), (360, 0.01)])
def test_constant_information_gives_a_uniform_prior(period, n):
    problem = fp.Problem(fp.circle(phase=(0, period)), 3, n=n)
    result = fp.solve(problem)
    exact = 1 / (3 * n + (2 * pi / period) ** 2)
    assert exact * (1 - 1e-4) <= result.bound <= exact
    angles = period * np.array([0, 0.3, 1, 2.7, -0.4])
    assert result.prior(angles) == pytest.approx(1 / period, rel=1e-2)


@pytest.mark.parametrize("cut", [-pi, 0, 3.1, 50])
@pytest.mark.parametrize("n", [1, 300])
def test_where_the_circle_is_cut_changes_nothing(cut, n):
    result = fp.solve(fp.Problem(fp.circle(cut, cut + 2 * pi), "2 + cos(x)", n=n))
    assert result.converged
    assert result.bound == pytest.approx(fourier_bound(2 * n, n), rel=1e-4)
    assert np.cos(result.mode[0]) == pytest.approx(-1, abs=1e-3)


@pytest.mark.parametrize(
    ("domain", "exact"),
    [
        (fp.circle(a=(0, 2 * pi), b=(1, 1 + 2 * pi)), 4 / (4 + 2)),
        (CIRCLE * fp.interval(0, 2), None),
    ],
)
def test_products_separate(domain, exact):
    if exact is None:  # the given fields have N = 2, and <P> = 1 + 4 (π/2)²
        exact = 4 / (4 + 1 + pi**2)
    result = fp.solve(fp.Problem(domain, 2, direction="gradient"))
    assert result.bound == pytest.approx(exact, rel=2e-4)


@pytest.mark.parametrize("n", [1, 100])
def test_the_hardest_curve_crosses_the_cut_or_closes(n):
    domain = CIRCLE * fp.interval(1, 2)
    problem = fp.Problem(domain, "y * (2 + cos(x))", n=n, target="x")
    result = fp.solve(problem)
    assert result.bound == pytest.approx(fourier_bound(2 * n, n), rel=1e-4)
    assert np.abs(result.mode) == pytest.approx([pi, 1], abs=1e-2)
    assert fp.verify(problem, result) == pytest.approx(result.bound, rel=1e-4)


@pytest.mark.parametrize("cut", [0, 1])
def test_an_unknown_gain_is_as_hard_as_the_least_gain_on_any_cut(cut):
    """Oracle: knowing that g = 1 can only help."""
    signal = "exp(1j*x) * (1 + 0.3*cos(x))"
    known = fp.solve(fp.Problem(CIRCLE, model=fp.models.normal(signal), n=5))
    domain = fp.circle(cut, cut + 2 * pi) * fp.interval(1, 2)
    model = fp.models.normal(f"y * {signal}")
    result = fp.solve(fp.Problem(domain, model=model, n=5, target="x"))
    assert result.bound == pytest.approx(known.bound, rel=1e-4)


def test_a_nuisance_angle_may_be_hardest_at_the_cut():
    """On an interval that holds the hardest curve well inside, no cut is in the way."""
    fisher = "[[3, 1], [1, 2 + cos(x)]]"
    bounds = [
        fp.solve(fp.Problem(angle * fp.interval(1, 2), fisher, n=30, target="y")).bound
        for angle in (CIRCLE, fp.interval(0, 2 * pi))
    ]
    assert bounds[0] == pytest.approx(bounds[1], rel=2e-4)


def test_tighten_follows_a_helix_round_a_torus():
    """With its nuisance free to wind, the information on the angle is 3 − 1/2."""
    result = fp.tighten(fp.Problem(CIRCLE * CIRCLE, [[3, 1], [1, 2]], target="x"))
    assert 0.997 / 3.5 < result.bound <= 1 / 3.5 <= result.ceiling


def test_a_saved_result_is_verified_on_any_cut_and_on_no_interval(tmp_path):
    problem = fp.Problem(CIRCLE, "2 + cos(x)")
    result = fp.solve(problem)
    result.save(tmp_path / "run.npz")
    loaded = fp.load(tmp_path / "run.npz")
    assert loaded.prior(7.0) == pytest.approx(result.prior(7.0 - 2 * pi))
    for domain in (CIRCLE, fp.circle(1, 1 + 2 * pi)):
        bound = fp.verify(problem.replace(domain=domain), loaded)
        assert bound == pytest.approx(fourier_bound(2, 1), rel=1e-4)
    chord = ["cos(x)", "sin(x)"]
    for domain in (fp.interval(-pi, pi), fp.circle(-pi, 3 * pi)):
        with pytest.raises(fp.InputError, match="crosses the boundary"):
            fp.verify(problem.replace(domain=domain, target=chord), loaded)


def test_point_masses_are_verified_on_another_cut():
    problem = fp.Problem(CIRCLE, model=fp.models.normal("[cos(x), sin(x)]"))
    moved = problem.replace(domain=fp.circle(2, 2 + 2 * pi))
    # The Bayes risk of the uniform prior, 1 − E[(I₁(r) / I₀(r))²] for a Rice variable.
    exact = 1 - rice(1).expect(lambda r: (i1e(r) / i0e(r)) ** 2)
    assert fp.verify(moved, fp.minimax(problem)) == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("cut", [0, -1])
def test_no_prior_crosses_a_pole_of_the_information_even_at_the_cut(cut):
    problem = fp.Problem(fp.circle(cut, cut + 2 * pi), "1 + 0.01 / abs(sin(x / 2))")
    with pytest.raises(fp.InputError, match="infinite at"):
        fp.solve(problem)


def test_a_prior_that_jumps_at_the_seam_proves_nothing():
    problem = fp.Problem(CIRCLE, 1)
    result = fp.solve(problem)
    psi = result.proof.psi
    ramp = 2 + psi.mesh.at(psi.element.nodes)[0] / pi
    proof = replace(result.proof, psi=replace(psi, values=psi.values * ramp))
    with pytest.raises(fp.InputError, match="jumps"):
        fp.verify(problem, replace(result, proof=proof))


@pytest.mark.parametrize(
    "arguments",
    [
        {"fisher": "1 + x^2"},
        {"fisher": 1, "target": "2 * x"},
        {"fisher": 1, "target": "x^2"},
        {"fisher": 1, "target": "mod(x + pi, 2 * pi)"},
        {"model": fp.models.normal("x")},
        {"model": fp.models.normal("cos(x / 2)")},
        {"model": fp.models.normal("cos(x) + 1e-5 * mod(x + pi, 2 * pi)")},
        {"model": fp.models.bernoulli("0.5 + x / 7")},
    ],
)
def test_what_is_not_periodic_is_refused(arguments):
    with pytest.raises(fp.InputError, match="not periodic in x"):
        fp.Problem(CIRCLE, **arguments)


@pytest.mark.parametrize(
    ("model", "information"),
    [
        (fp.models.quantum("[exp(-0.5j * x), exp(0.5j * x)] / sqrt(2)"), 1),
        (fp.models.normal("[cos(40 * x), sin(40 * x)]"), 1600),
        (fp.models.normal("abs(cos(x / 2))"), np.sin(0.5) ** 2 / 4),
    ],
)
def test_a_global_phase_or_a_kink_at_the_cut_is_periodic(model, information):
    problem = fp.Problem(CIRCLE, model=model)
    assert problem.fisher(1 + 4 * pi)[0, 0] == pytest.approx(information)


def test_the_error_of_an_angle_is_its_chord():
    domain = fp.box(gain=(1, 2)) * fp.circle(bearing=(0, 360))
    targets = fp.Problem(domain, 1).targets
    theta = np.array([[1.5, 1.5], [350, 20]])
    values = targets.values(theta)
    chord = 360 / pi * np.sin(pi * 30 / 360)
    assert np.linalg.norm(np.diff(values)) == pytest.approx(chord)
    assert targets.from_estimates(theta) == pytest.approx(values)
    assert targets.to_estimates(values) == pytest.approx(theta)


@pytest.mark.parametrize(
    "domain",
    [
        fp.circle((0, 1), (0, 3)),
        fp.circle(0, 1) * fp.interval(0, 1) * fp.circle(0, 2),
        fp.ball((0, 0), 1) * fp.circle(0, 1),
    ],
)
def test_functions_on_randomly_refined_meshes_are_continuous_across_seams(domain):
    rng = np.random.default_rng(0)
    mesh = domain.mesh
    for _ in range(3):
        stretch = rng.normal(size=(mesh.dimension, mesh.dimension))
        mesh = Edges(mesh, stretch).halve(rng.choice(mesh.size, 2))[0]
        mesh = Edges(mesh).grade(rng.random(mesh.points.shape[1]) < 0.1, 0.3)[0]
    space = Space(mesh, 4)
    f = Function(mesh, 4, space.gather(rng.normal(size=space.size)).T)
    for axis in mesh.periodic:
        low = domain.sample(50)
        high = low.copy()
        low[axis], high[axis] = domain.bounds[:, axis]
        assert np.abs(f(low)).min() > 0
        assert f(low) == pytest.approx(f(high), abs=1e-9)
