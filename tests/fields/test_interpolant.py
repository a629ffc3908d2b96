"""Interpolants save evaluations of Python models, and change no closed-form answer."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin
from scipy import stats
from scipy.integrate import solve_ivp

import femprior as fp
from femprior.fields.derivative import Gradient, rough_slopes


class Counted:
    def __init__(self, function):
        self.function = function
        self.points = 0

    def __call__(self, *theta):
        self.points += np.size(theta[0])
        return self.function(*theta)


@pytest.mark.parametrize("seed", range(6))
def test_slopes_of_random_waves_cost_no_evaluation(seed):
    random = np.random.default_rng(seed)
    p = 1 + seed % 3
    low = random.normal(size=p) * 10
    width = 10 ** random.uniform(-1, 2, p)
    domain = fp.box(*zip(low, low + width, strict=True))
    waves = random.normal(size=(4, p)) * 4 / width
    f = Counted(lambda *theta: exp(1j * waves @ (theta - low[:, None])))
    gradient = Gradient(lambda theta: f(*theta), domain)
    theta = domain.sample(500)
    values = f(*theta)
    gradient(theta[:, :1], values[:, :1])
    before = f.points
    exact = 1j * waves.T[..., None] * values
    assert gradient(theta, values) == pytest.approx(exact, rel=1e-8)
    assert f.points == before


def test_a_bump_that_the_nodes_miss_keeps_its_slope():
    def f(theta):
        return theta[0] + exp(-(((theta[0] - 0.3137) / 1e-5) ** 2))

    z = np.linspace(-3, 3, 20)
    theta = 0.3137 + 1e-5 * z[None]
    found = Gradient(f, fp.interval(0, 1))(theta, f(theta))
    assert found[0] == pytest.approx(1 - 2e5 * z * exp(-(z**2)), rel=1e-7)


def test_small_slopes_and_small_entries_keep_their_digits():
    def f(theta):
        return np.array([theta[0] ** 5, 1e-20 * sin(900 * theta[0])])

    x = np.geomspace(1e-6, 1, 40)
    found = Gradient(f, fp.interval(0, 1))(x[None], f(x[None]))[0]
    assert found[1] / 9e-18 == pytest.approx(cos(900 * x), abs=1e-7)
    assert found[0, 20:] == pytest.approx(5 * x[20:] ** 4, rel=1e-7, abs=0)


def test_a_domain_with_a_corner_is_read_only_inside():
    domain = fp.polygon([(0, 0), (2, 0), (2, 1), (1, 1.3), (1, 2), (0, 2)])

    def f(theta):
        assert domain.contains(theta).all()
        return sin(theta[0] + 2 * theta[1])

    theta = domain.sample(300)
    exact = np.outer([1, 2], cos(theta[0] + 2 * theta[1]))
    assert Gradient(f, domain)(theta, f(theta)) == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize("method", [fp.solve, fp.tighten, fp.minimax])
def test_a_smooth_simulator_is_called_at_most_500_times(method):
    simulator = Counted(lambda x: [cos(3 * x), sin(3 * x)])
    found, exact = (
        method(fp.Problem(fp.interval(0, 1), model=fp.models.normal(mean), n=4)).bound
        for mean in (fp.pointwise(simulator), "[cos(3*x), sin(3*x)]")
    )
    assert simulator.points <= 500
    assert found == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize(
    "domain", [fp.ball((0, 0), 1), fp.polygon([(-1, -1), (1, -0.8), (0, 1)])]
)
def test_a_simulator_is_interpolated_up_to_a_slanted_boundary(domain):
    def mean(x, y):
        assert domain.contains(np.array([[x], [y]])).all()
        return [sin(x + y), exp(x - y / 2)]

    simulator = Counted(mean)
    theta = domain.sample(3000)
    found, exact = (
        fp.Problem(domain, model=fp.models.normal(each), target="x").fisher(*theta)
        for each in (fp.pointwise(simulator), "[sin(x + y), exp(x - y/2)]")
    )
    assert found == pytest.approx(exact, abs=1e-7)
    assert simulator.points < 3000


@pytest.mark.parametrize("rtol", [1e-3, 1e-6])
def test_a_solver_with_a_loose_tolerance_gives_the_smooth_bound(rtol):
    def position(w):
        found = solve_ivp(lambda t, y: 1j * w * y, (0, 2), [1 + 0j], rtol=rtol)
        return [found.y[0, -1].real, found.y[0, -1].imag]

    simulator = Counted(position)
    model = fp.models.normal(fp.pointwise(simulator))
    result = fp.solve(fp.Problem(fp.interval(1, 3), model=model, n=10))
    assert result.bound == pytest.approx(1 / (10 * 4 + pi**2), rel=10 * rtol + 1e-5)
    assert simulator.points <= 900


def test_rough_slopes_take_two_evaluations_an_axis_and_stay_inside():
    domain = fp.box(*[(0, 1)] * 5)
    wave = np.arange(1.0, 6)

    def wavy(*theta):
        assert domain.contains(np.array(theta)).all()
        return sin(wave @ theta)

    f = Counted(wavy)
    theta = np.hstack([domain.sample(50), domain.bounds.T])
    with rough_slopes():
        found = Gradient(lambda theta: f(*theta), domain)(theta, wavy(*theta))
    assert found == pytest.approx(np.outer(wave, cos(wave @ theta)), abs=1e-4)
    assert f.points == 10 * 52


@pytest.mark.parametrize("rough", [False, True])
def test_rates_that_vanish_to_high_order_keep_their_information(rough):
    """Oracle: a Poisson count of mean x² has F = 4, and twelve orders hold it all."""
    orders = np.arange(12)[:, None]
    model = fp.models.poisson(lambda x: stats.poisson.pmf(orders, x**2))
    problem = fp.Problem(fp.interval(0, 0.5), model=model)
    with rough_slopes(rough):
        found = problem.fisher(np.geomspace(1e-7, 0.5, 30))
    assert found == pytest.approx(4, rel=1e-4 if rough else 1e-7)
