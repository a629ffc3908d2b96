"""A function whose values depend on their batch is evaluated rightly or refused."""

import cloudpickle
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import femprior as fp
from femprior.fields import as_field

UNIT = fp.interval(0, 1)
GRID = np.linspace(0, 1, 1001)[None]


def field(function):
    return as_field(function, what="f", names=("x",), domain=UNIT)


def use(function):
    """Call a function as a solver might: on all of Θ, and on parts, in any order."""
    evaluate = field(function)
    for theta in (GRID, GRID[:, ::-1], GRID[:, 300:], GRID[:, :700]):
        evaluate(theta)


@pytest.mark.parametrize("inside", [0.9, 1.9, 1])
@pytest.mark.parametrize("region", [(0.2, 2), (0.4105, 0.4115), (-1, 0.002)])
def test_vectorize_keeps_its_fractions(region, inside):
    def scalar(x):
        return inside if region[0] < x < region[1] else 1.5 if inside == 1 else 1

    vectorized = np.vectorize(scalar)
    expected = np.array([scalar(x) for x in GRID[0, ::-1]])[::-1]
    for function, factor in [
        (vectorized, 1),
        (lambda x: 2.5 * vectorized(x), 2.5),
        (lambda x: [[np.vectorize(scalar)(2 * x / 2), 0], [0, 0]], 1),
    ]:
        evaluate = cloudpickle.loads(cloudpickle.dumps(field(function)))
        for part in (slice(None), slice(411, 450)):
            values = evaluate(GRID[:, part])
            assert (
                values.reshape(-1, values.shape[-1])[0] == factor * expected[part]
            ).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.max(),
        lambda x: 1e4 + x - x.mean(),
        lambda x: [1e12 * (1 + x), x / x.max()],
        lambda x: 1e-20 * np.sort(x),
        lambda x: np.cumsum(x) / len(x),
        lambda x: np.maximum.accumulate(x),
        lambda x: 1 + x if x[0] < 0.9995 else 2 * (1 + x),
        lambda x: 1 + x if x[0] > 0.0005 else 0 * x,
        lambda x: 1 + x if (x > 0.9995).any() else 3 + x,
        lambda x: 1 + x if (x > 0.9995).all() else 3 + x,
        lambda x: 1 + x if (abs(x - 0.411) < 1e-5).any() else 3 + x,
        lambda x: 1 + x if x[0] < 0.7 else 1.002 * (1 + x),
        lambda x: 2 if x.max() > 0.9995 else 1,
        lambda x: np.vectorize(lambda t: 0.9 if abs(t - 0.411) < 1e-5 else 1)(
            np.asarray(x)
        ),
        lambda x: np.apply_along_axis(
            lambda t: 1 if t[0] < 0.999 else 1.9, 0, np.array([x])
        ),
    ],
)
def test_function_that_mixes_points_is_refused(function):
    with pytest.raises(
        fp.InputError, match=r"depends on the other points.*fp\.pointwise"
    ):
        use(function)


def test_random_function_is_called_random():
    rng = np.random.default_rng(0)
    with pytest.raises(fp.InputError, match="is random"):
        use(lambda x: 1 + x + 0.3 * rng.normal(size=x.shape))


def test_density_is_audited_too():
    def pdf(data, x):
        width = 1 + x - x.mean()
        return np.exp(-((data / width) ** 2) / 2) / np.sqrt(2 * np.pi) / width

    with pytest.raises(fp.InputError, match="depends on the other points"):
        fp.Problem(UNIT, model=fp.models.density(pdf, (-np.inf, np.inf)))


SYSTEMS = {
    "decay": (lambda u, v, x: (-(0.2 + 5 * x) * u, u - v), [1, 0]),
    "growth": (lambda u, v, x: ((1 + 2 * x) * u * (1 - u / 100), -v), [1, 1]),
    "pendulum": (lambda u, v, x: (v, -(1 + 3 * x) * np.sin(u)), [1, 0]),
    "van der Pol": (lambda u, v, x: (v, (0.5 + x) * (1 - u * u) * v - u), [2, 0]),
    "predators": (lambda u, v, x: ((1 + x) * u - u * v, u * v - v), [2, 1]),
}


def simulator(system, rtol):
    rates, start = SYSTEMS[system]

    def simulate(x):
        def derivative(t, state):
            return np.concatenate(rates(*state.reshape(2, -1), x))

        times = [0.5, 1, 2, 5, 10]
        states = solve_ivp(
            derivative, (0, 10), np.repeat(start, len(x)), t_eval=times, rtol=rtol
        )
        return states.y[: len(x)].T

    return simulate


@pytest.mark.parametrize("system", SYSTEMS)
def test_noise_of_an_ode_solver_is_accepted(system):
    accurate = simulator(system, 1e-9)(GRID[0])
    evaluate = field(simulator(system, 1e-4 if system == "van der Pol" else 1e-3))
    for start in range(0, 1000, 50):
        part = slice(start, None, 3)
        assert evaluate(GRID[:, part]) == pytest.approx(
            accurate[:, part], abs=0.05 * accurate.max()
        )


def test_single_precision_and_a_reused_array_are_accepted():
    buffer = np.empty(GRID.size)

    def reusing(x):
        return np.exp(x, out=buffer[: len(x)])

    for function in (reusing, lambda x: np.exp(x.astype(np.float32))):
        assert field(function)(GRID) == pytest.approx(np.exp(GRID[0]), rel=1e-6)


def test_checks_add_few_evaluations_and_none_to_pointwise():
    sizes = []

    def counted(x):
        sizes.append(np.size(x))
        return 1 + x

    batches = np.random.default_rng(0).random((200, 1, 10))
    for function, extra in [(counted, 12 + 0.02 * 2059), (fp.pointwise(counted), 0)]:
        sizes.clear()
        evaluate = field(function)
        for theta in batches:
            evaluate(theta)
        assert 2059 <= sum(sizes) <= 2059 + extra
