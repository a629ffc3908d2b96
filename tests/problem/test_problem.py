"""`Problem`: forms of a field, closed forms of the Cramér-Rao bound, and bad input."""

import math

import cloudpickle
import meshio
import numpy as np
import pytest
import scipy.sparse

import femprior as fp

LINE, SQUARE = fp.interval(0, 1), fp.box((0, 1), (0, 1))


class Operator:
    """Like a QuTiP object: callable, and an array through `full`."""

    def __init__(self, entries):
        self.entries = entries

    def __call__(self, other):
        raise TypeError("not a function of θ")

    def full(self):
        return np.array(self.entries, complex)


def overwriting(x, y):
    x **= 2
    return [[1 + x, y], [y, 2]]


@pytest.mark.parametrize(
    "fisher",
    [
        "[[1 + x^2, y], [y, 2]]",
        [["1 + x^2", "y"], [lambda x, y: y, 2]],
        lambda x, y: [[1 + x**2, y], [y, 2]],
        lambda x, y: np.array([[1 + x**2, y], [y, 2 + 0 * x]]),
        lambda x, y: (np.array([1 + x**2, y]), (y, 2)),
        fp.pointwise(lambda x, y: np.array([[1 + math.pow(x, 2), y], [y, 2]])),
        fp.pointwise(lambda x, y: Operator([[1 + x**2, y], [y, 2]])),
        overwriting,
    ],
)
@pytest.mark.parametrize("count", [1, 2, 7])
def test_every_form_of_a_field_gives_the_same_matrix(fisher, count):
    x, y = theta = SQUARE.sample(count)
    problem = cloudpickle.loads(cloudpickle.dumps(fp.Problem(SQUARE, fisher)))
    assert problem.information(theta) == pytest.approx(
        np.array([[1 + x**2, y], [y, 2 + 0 * x]])
    )


MATRIX = np.array([[2, 1], [1, 3]])


@pytest.mark.parametrize(
    "fisher",
    [
        MATRIX,
        MATRIX.tolist(),
        Operator(MATRIX),
        scipy.sparse.csr_array(MATRIX),
        lambda x, y: MATRIX,
    ],
)
def test_constant_matrix_is_not_mistaken_for_two_points(fisher):
    values = fp.Problem(SQUARE, fisher).fisher([0.1, 0.2], 0.5)
    assert (values == MATRIX[..., None]).all() and values.shape == (2, 2, 2)


def test_mesh_data_are_names_in_formulas():
    points = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]])
    mesh = meshio.Mesh(
        points,
        [("triangle", [[0, 1, 2], [1, 2, 3]])],
        point_data={"F xx": 1 + points[:, 0], "v": points, "x": points[:, 1]},
        cell_data={"c": [np.array([3, 5])]},
    )
    problem = fp.Problem(mesh, "diag(F_xx, c + v[1])")
    assert problem.fisher(0.75, 0.5) == pytest.approx(np.diag([1.75, 5.5]))
    with pytest.raises(fp.InputError, match="both parameter 1 and the mesh's data"):
        problem.replace(fisher="x")


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: math.exp(x),
        lambda x, y: 1 if x > 0.5 else 2,
        lambda x, y: np.sum([x**2, y**2]),
        lambda x, y: np.linalg.norm([x, y]),
        lambda x, y: x / x.max(),
        lambda x, y: np.array([[1 + x, 0], [0, 1]]),
        lambda x, y: x[:, None, None] * np.eye(2),
        lambda x, y: x * np.eye(2),
    ],
)
def test_function_that_broadcasts_wrongly_is_sent_to_pointwise(function):
    with pytest.raises(fp.InputError, match=r"fp\.pointwise"):
        fp.Problem(SQUARE, function)


def test_minimum_over_a_batch_is_caught_when_it_first_meets_a_narrow_well():
    problem = fp.Problem(
        LINE, lambda x: np.min([1 + 0 * x, 1e12 * (x - 0.31) ** 2]), n=np.float32(3)
    )
    with pytest.raises(fp.InputError, match=r"fp\.pointwise"):
        problem.information(np.array([[0.1, 0.31]]))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"fisher": "x - 0.5"}, r"fisher is negative at x=.*, y=.*\(value -0"),
        ({"fisher": "x - 0.002"}, "negative"),
        ({"fisher": -1e-30}, "negative"),
        ({"fisher": [[1e18, 0], [0, -1e-3]]}, "negative.*entry for y"),
        ({"fisher": [[1, 0.5], [0, 1]]}, "not symmetric"),
        (
            {"fisher": [[1, 2], [2, 1]]},
            r"not positive semidefinite at x=.*\(eigenvalue -1\)",
        ),
        ({"fisher": [[0, 1e-9], [1e-9, 0]]}, "not positive semidefinite"),
        ({"fisher": "sqrt(x - 0.5)"}, "NaN at x="),
        ({"fisher": fp.pointwise(lambda x, y: math.log(x - 0.5) ** 2)}, "NaN at x="),
        ({"fisher": np.inf}, "infinite"),
        ({"fisher": "1 + 1j*x"}, "complex"),
        ({"fisher": [[1, 0.5j], [-0.5j, 1]]}, "complex"),
        ({"fisher": [1, 2]}, r"shape \(2,\).*2 × 2"),
        ({"fisher": np.eye(3)}, "shape"),
        ({"fisher": [[1, 0], [1]]}, "different lengths"),
        ({"fisher": {"a": 1}}, "not a number"),
        ({"fisher": lambda x, y: None}, "not a number"),
        ({"fisher": lambda x: x}, r"f\(x, y\)"),
        ({"fisher": None}, "exactly one"),
        ({"model": fp.models.normal("x")}, "exactly one"),
        ({"fisher": None, "model": "x"}, "fp.models"),
        (
            {"fisher": None, "model": fp.models.normal("x")},
            "needs a target.*--target x",
        ),
        *[
            ({"n": n}, "observations")
            for n in (-1, np.inf, np.nan, 1j, "3", [1, 2], None, 10**400)
        ],
        ({"target": 3}, "constant"),
        ({"target": "x - x"}, "constant"),
        ({"target": ["x", "sin(y)^2 + cos(y)^2"]}, "constant"),
        ({"target": "log(x - 0.5)"}, "target is not finite at x="),
        ({"target": "1j*x"}, "complex"),
        ({"target": []}, "shape"),
        ({"target": [["x", "y"], ["y", "x"]]}, "shape"),
        ({"target": "w"}, "unknown name 'w'.*x, y"),
        ({"target": "x", "direction": (0, 1)}, "never moves"),
        ({"target": lambda x, y: x**2 + y**2, "direction": "[-y, x]"}, "never moves"),
        ({"direction": [[0, 1], [1, 0]]}, "never moves"),
        ({"direction": (1, 0)}, "2 rows of 2"),
        ({"direction": "natral"}, '"natural"'),
        ({"target": "x", "direction": (np.nan, 1)}, "not finite"),
        ({"fisher": 0, "direction": "natural"}, "singular"),
        ({"metric": -1}, "metric is negative"),
        ({"metric": [[1, 1], [1, 1]]}, "metric is singular"),
        *[
            ({"names": names}, "2 different")
            for names in ("a", ("a", "a"), (1, 2), 5, "a,")
        ],
    ],
)
def test_bad_input_names_its_cause(changes, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.Problem(**{"domain": SQUARE, "fisher": 1, **changes})


@pytest.mark.parametrize(
    "fisher",
    [
        0,
        "1/(x*(1 - x))",
        "diag(4, 0)",
        "outer([sin(x), y], [sin(x), y])",
        "diag(1, sin(x)^2 + cos(x)^2 - 1)",
    ],
)
def test_zero_singular_and_rounded_information_passes_as_semidefinite(fisher):
    matrices = fp.Problem(SQUARE, fisher).fisher(*SQUARE.sample(5000))
    assert (np.linalg.eigvalsh(matrices.T) >= -1e-14).all()


def test_rounding_is_mended_upward_and_isolated_points_do_not_count():
    near = 0.3 + 1e-9 * np.linspace(-1, 1, 99)[None]
    assert fp.Problem(LINE, "x^2 - 0.6*x + 0.09").information(near).min() == 0
    table = np.outer([1, 1 / 3], [1, 1 / 3]).astype(np.float32).astype(float)
    mended = fp.Problem(SQUARE, table).fisher(0, 0)
    assert np.linalg.eigvalsh(mended)[0] > -1e-15 and (mended >= table).all()
    assert fp.Problem(fp.interval(-1, 1), "sin(x)/x").information(
        np.zeros((1, 1))
    ) == pytest.approx(1)
    assert fp.Problem(LINE, "1/x").fisher(0) == np.inf


def test_fault_between_the_samples_is_found_when_it_is_used():
    problem = fp.Problem(LINE, "where(abs(x - 0.31) < 1e-6, -1, 1)")
    with pytest.raises(fp.InputError, match=r"negative at x=0\.31 \(value -1\)"):
        problem.information(np.array([[0.1, 0.31]]))
    problem = problem.replace(target="log(x) + sqrt(abs(x - 0.31) - 1e-6)")
    assert problem.targets.values(np.zeros((1, 1))) == -np.inf
    with pytest.raises(fp.InputError, match=r"target is not finite at x=0\.31"):
        problem.targets.values(np.array([[0.1, 0.31]]))


@pytest.mark.parametrize("p", [2, 3, 7, 50])
def test_checks_and_cramer_rao_do_not_depend_on_units(p):
    rng = np.random.default_rng(p)
    basis, unit = (
        np.linalg.qr(rng.normal(size=(p, p)))[0],
        10.0 ** rng.choice([-9, 0, 9], p),
    )
    unit[:2] = 1e9, 1e-9
    domain = fp.box(*[(0, each) for each in unit])

    def problem(lowest):
        matrix = basis * np.r_[lowest, np.arange(1, p)] @ basis.T
        scaled = matrix / np.outer(unit, unit)
        return matrix, fp.Problem(
            domain, lambda *theta: scaled, n=5, target=lambda *theta: theta[1] / unit[1]
        )

    matrix, regular = problem(0.1)
    assert regular.cramer_rao(*unit / 2) == pytest.approx(
        np.linalg.inv(matrix)[1, 1] / 5, rel=1e-8
    )
    assert problem(0)[1].cramer_rao(*unit / 2) == np.inf
    with pytest.raises(fp.InputError, match=r"not positive semidefinite.*eigenvalue -"):
        problem(-1e-3)


def test_cramer_rao_closed_forms():
    singular = fp.Problem(SQUARE, [[1, 1], [1, 1]], target="x")
    assert singular.cramer_rao(0.5, 0.5) == np.inf
    assert singular.replace(target="x + y").cramer_rao(0.5, 0.5) == pytest.approx(1)
    assert singular.replace(target=lambda x, y: np.exp(x + y)).cramer_rao(
        0, 1
    ) == pytest.approx(np.e**2)
    assert singular.replace(fisher="diag(4, 0)").cramer_rao(0, 0) == pytest.approx(
        1 / 4
    )
    assert singular.replace(fisher="diag(4, 2)", target="all").cramer_rao(
        0, 0
    ) == pytest.approx(3 / 4)
    x = np.linspace(0, 1, 5)
    binomial = fp.Problem(LINE, "1/(x*(1 - x))", n=10)
    assert binomial.cramer_rao(x) == pytest.approx(x * (1 - x) / 10)
    assert binomial.replace(n=0).cramer_rao(0.5) == np.inf
    beyond = binomial.cramer_rao([-1, 0.5, 2, np.nan])
    assert beyond == pytest.approx([np.nan, 0.025, np.nan, np.nan], nan_ok=True)
    with pytest.raises(fp.InputError, match="outside"):
        binomial.fisher(2)
    for point, cause in [
        ((0.1, 0.2), "each of x"),
        ((1j,), "real"),
    ]:
        with pytest.raises(fp.InputError, match=cause):
            binomial.cramer_rao(*point)


def test_names_of_parameters_and_targets():
    def area(a, b):
        return a * b

    problem = fp.Problem(fp.box(angle=(0, 90), gain=(1, 2)), "gain")
    assert problem.targets.names == ("angle", "gain")
    assert problem.replace(target=[area, "2*gain"]).targets.names == ("area", "2*gain")
    assert problem.replace(target="[angle, gain^2]").targets.names == (
        "angle",
        "gain^2",
    )
    assert problem.replace(target=lambda a, b: [a, a * b]).targets.names == (
        "target 1",
        "target 2",
    )
    assert problem.replace(
        names="tilt (°), gain", target="tilt (°)"
    ).targets.slope.tolist() == [[1, 0]]
    assert fp.Problem(fp.box(*[(0, 1)] * 4), "x4").names == ("x1", "x2", "x3", "x4")


def test_metric_volume_is_the_root_of_the_determinant():
    x, y = theta = SQUARE.sample(9)
    problem = fp.Problem(SQUARE, "[[1 + x, y], [y, 2]]", metric="fisher")
    assert problem.metric_volume(theta) == pytest.approx(np.sqrt(2 + 2 * x - y**2))
    assert problem.replace(metric="1 + x").metric_volume(theta) == pytest.approx(1 + x)


def test_problem_is_immutable():
    matrix = np.eye(2)
    problem = fp.Problem(SQUARE, matrix, n=3)
    matrix[0, 0] = problem.fisher(0, 0)[0, 0] = 7
    assert (problem.replace(target="x").fisher(0, 0) == np.eye(2)).all()
    assert (problem.replace(n=5).n, problem.n) == (5, 3)
    with pytest.raises(AttributeError, match="replace"):
        problem.n = 4
    with pytest.raises(fp.InputError, match="no argument 'N'"):
        problem.replace(N=4)


def test_a_default_name_gives_way_to_a_chosen_one():
    problem = fp.Problem(LINE * fp.box(x=(0, 2)), "1 + x + 10*x_")
    assert problem.names == ("x_", "x")
    assert problem.fisher(0.5, 2) == pytest.approx(8 * np.eye(2))
