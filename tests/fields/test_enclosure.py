"""Exact derivatives and interval enclosures of formulas, against mpmath."""

import cloudpickle
import mpmath as mp
import numpy as np
import pytest

import femprior as fp
from femprior.fields import as_field
from femprior.fields.formula import Formula
from femprior.fields.intervals import Interval
from femprior.fields.operations import DISCONTINUOUS, FUNCTIONS, OPERATIONS
from femprior.fields.schedule import HAS_ORDER
from femprior.fields.syntax import BINDING

SQUARE = fp.box((0, 1), (0, 1))


def field(spec):
    return as_field(spec, what="f", names=("x", "y"), domain=SQUARE)


def hull(*points):
    return np.array(points, float).T[..., None]


def segment(start, end):
    return hull((start, 0.5), (end, 0.5))


def trunc(a):
    return mp.sign(a) * mp.floor(abs(a))


NAMED_ALIKE = """sin cos tan sinh cosh tanh sec csc cot sech csch coth exp expm1 log
log10 log1p sqrt hypot sign floor ceil erf erfc conj power radians degrees"""
ORACLE = {name: getattr(mp, name) for name in NAMED_ALIKE.split()}
ORACLE |= {name: getattr(mp, "a" + name[3:]) for name in FUNCTIONS if name[:3] == "arc"}
ORACLE |= {
    "negative": lambda a: -a,
    "real": mp.re,
    "imag": mp.im,
    "angle": mp.arg,
    "abs": abs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "cbrt": lambda a: mp.sign(a) * mp.cbrt(abs(a)),
    "exp2": lambda a: 2**a,
    "log2": lambda a: mp.log(a, 2),
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "sinc": mp.sincpi,
    "gammaln": lambda a: mp.re(mp.loggamma(a)),
    "j0": lambda a: mp.besselj(0, a),
    "j1": lambda a: mp.besselj(1, a),
    "i0": lambda a: mp.besseli(0, a),
    "i1": lambda a: mp.besseli(1, a),
    "i0e": lambda a: mp.besseli(0, a) * mp.exp(-abs(a)),
    "i1e": lambda a: mp.besseli(1, a) * mp.exp(-abs(a)),
    "minimum": min,
    "maximum": max,
    "clip": lambda a, b, c: min(max(a, b), c),
    "copysign": lambda a, b: -abs(a) if b < 0 else abs(a),
    "heaviside": lambda a, b: b if a == 0 else a > 0,
    "where": lambda a, b, c: b if a else c,
    "rint": mp.nint,
    "trunc": trunc,
    "mod": lambda a, b: a - b * mp.floor(a / b),
    "fmod": lambda a, b: a - b * trunc(a / b),
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "//": lambda a, b: mp.floor(a / b),
    "<": lambda a, b: a < b,
    "<=": lambda a, b: a <= b,
    ">": lambda a, b: a > b,
    ">=": lambda a, b: a >= b,
    "==": lambda a, b: a == b,
    "!=": lambda a, b: a != b,
    "&": lambda a, b: bool(a and b),
    "|": lambda a, b: bool(a or b),
}
ORACLE |= {"^": ORACLE["power"], "%": ORACLE["mod"]}
ARITY = dict.fromkeys(BINDING, 2) | FUNCTIONS
STAIRCASES = {"floor", "ceil", "rint", "trunc", "//", "%", "mod", "fmod"}
REAL_NAMES = """< <= > >= cbrt hypot logaddexp arctan2 gammaln j0 j1 i0 minimum maximum
clip copysign heaviside i1 i0e i1e"""
TAKES_REAL = (STAIRCASES - {"rint"}) | set(REAL_NAMES.split())
Z = ("+", "x", ("*", 1j, "y"))


def text(tree):
    """A tree is a variable, a number, or a tuple of an operation and its arguments."""
    if not isinstance(tree, tuple):
        return f"({tree})"
    parts = map(text, tree[1:])
    if tree[0] in BINDING:
        return "(" + f" {tree[0]} ".join(parts) + ")"
    return f"{tree[0]}({', '.join(parts)})"


def exact(tree, x, y):
    """The value by mpmath. ArithmeticError where it is undefined or out of range."""
    if not isinstance(tree, tuple):
        return mp.mpmathify({"x": x, "y": y}.get(tree, tree))
    arguments = [exact(part, x, y) for part in tree[1:]]
    is_complex = any(isinstance(a, mp.mpc) for a in arguments)
    try:
        value = mp.mpmathify(ORACLE[tree[0]](*arguments))
    except ValueError:
        raise ArithmeticError from None
    if (value.imag and not is_complex) or not (value == 0 or 1e-30 < abs(value) < 1e6):
        raise ArithmeticError
    if not is_complex:
        return value.real
    gives_real = tree[0] in ("real", "imag", "angle", "abs", "==", "!=", "&", "|")
    if tree[0] == "where":
        gives_real = not any(isinstance(a, mp.mpc) for a in arguments[1:])
    return value if gives_real else mp.mpc(value)


def assert_inside(value, low, high, note):
    assert low.real <= value.real <= high.real, note
    assert low.imag <= value.imag <= high.imag, note


@mp.workdps(60)
def check(tree, rng, count):
    """Compare with mpmath on random triangles, and return how many points counted."""
    formula = Formula(text(tree), "xy")
    derivative = formula.derivative()
    centres = rng.normal(size=(2, 1, count)) * rng.choice([0.3, 1, 4], count)
    vertices = centres + rng.normal(size=(2, 3, count)) * 10 ** rng.uniform(
        -4, 0.7, count
    )
    weights = rng.dirichlet([0.3] * 3, count).T
    points = np.where(
        rng.random(count) < 0.3, vertices[:, 0], (vertices * weights).sum(axis=1)
    )
    points = np.clip(points, vertices.min(axis=1), vertices.max(axis=1))
    vertices = np.concatenate([vertices, points[:, None]], axis=1)
    bounds = np.array(formula.enclose(vertices))
    assert not np.isnan(bounds).any()
    if derivative is not None:
        slopes = derivative(*points)
        slope_bounds = np.array(derivative.enclose(vertices))
        assert not np.isnan(slope_bounds).any()
    step = mp.mpf(10) ** -25
    checked = 0
    for i, (x, y) in enumerate(points.T):
        note = (text(tree), x, y, vertices[..., i])
        x, y = mp.mpf(x), mp.mpf(y)
        try:
            value = exact(tree, x, y)
            moved = [exact(tree, x + step, y), exact(tree, x, y + step)]
        except ArithmeticError:
            continue
        checked += 1
        # Constants are folded in floating point, so the last digits may differ.
        slack = 1e-13 * (1 + 1j) * float(abs(value))
        assert_inside(value, bounds[0, i] - slack, bounds[1, i] + slack, note)
        for axis in range(2 * (derivative is not None)):
            slope = (moved[axis] - value) / step
            slack = (1 + 1j) * (1e-13 * float(abs(slope)) + 1e-15)
            low, high = slope_bounds[:, axis, i]
            assert_inside(slope, low - slack, high + slack, note)
            assert slopes[axis, i] == pytest.approx(
                complex(slope), rel=1e-6, abs=1e-9
            ), note
    return checked


@pytest.mark.parametrize("name", ARITY)
def test_each_operation_agrees_with_mpmath(name):
    rng = np.random.default_rng(0)
    tree = (name, *["x", "y", ("*", "x", "y")][: ARITY[name]])
    assert check(tree, rng, 60) >= 5
    assert (Formula(text(tree), "xy").derivative() is None) == (name in STAIRCASES)
    tree = (name, *[Z, ("-", ("*", 0.5j, "x"), "y"), "x"][: ARITY[name]])
    if name in TAKES_REAL:
        with pytest.raises(fp.InputError, match="complex"):
            Formula(text(tree), "xy")
    else:
        assert check(tree, rng, 40) >= 5


@pytest.mark.parametrize("exponent", [-3, -2, -1, -0.5, 0, 0.3, 1.5, 3, 4, 17, 0.5j])
def test_constant_powers_agree_with_mpmath(exponent):
    rng = np.random.default_rng(1)
    assert check(("^", "x", exponent), rng, 40) >= 5
    assert check(("^", Z, exponent), rng, 40) >= 5


def test_lists_and_reshaped_fields_have_derivatives_and_enclosures():
    listed = field([["x*y", 2, "x"], ["y^3", "1j*x^2", "x > 0.5"]]).reshaped((3, 2))
    listed = cloudpickle.loads(cloudpickle.dumps(listed))
    point = np.array([[0.25], [2.0]])
    expected = np.array([[2, 0, 1, 0, 0.5j, 0], [0.25, 0, 0, 12, 0, 0]]).reshape(
        2, 3, 2, 1
    )
    assert listed.derivative(point) == pytest.approx(expected)
    derivative = cloudpickle.loads(cloudpickle.dumps(listed.derivative))
    assert np.array(derivative.enclose(point[:, None])) == pytest.approx(
        np.array([expected] * 2)
    )
    second = derivative.derivative(point).reshape(2, 2, 6)
    assert second[:, :, 0].tolist() == [[0, 1], [1, 0]]
    assert second[:, :, 3].tolist() == [[0, 0], [0, 12]]
    sampled = field(["x", lambda x, y: y]).reshaped((2, 1))
    assert sampled.derivative is None
    assert sampled.enclose is None


def random_tree(rng, depth, leaves):
    if depth == 0 or rng.random() < 0.15:
        return leaves[rng.integers(len(leaves))]
    names = list(ARITY) if rng.random() < 0.6 else ["+", "-", "*", "/", "exp"]
    name = names[rng.integers(len(names))]
    return (name, *(random_tree(rng, depth - 1, leaves) for _ in range(ARITY[name])))


def check_random_formula(seed):
    rng = np.random.default_rng(seed)
    leaves = ["x", "y", "x", "y", 2, 0.75, ("-", ("+", "x", "y"), 0.7)] + [Z] * (
        seed % 2 * 3
    )
    try:
        return check(random_tree(rng, 3, leaves), rng, 8)
    except (
        fp.InputError
    ):  # a complex argument of a real function, or an undefined constant
        return 0


def test_random_formulas_agree_with_mpmath():
    assert sum(map(check_random_formula, range(300))) > 1000


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        ("tanh(x)", 200, 4 * mp.exp(-400)),
        ("tanh(x)", -1e4, 0),
        ("tanh(x + 1j)", 1e4, 0),
        ("1/(1 + exp(-x))", -500, mp.exp(-500)),
        ("1/(1 + exp(-x))", -1e4, 0),
        ("1/(x^2 + 10^x)", 1e4, 0),
        ("sech(x)^2", 1e4, 0),
        ("exp(-exp(x))", 1e4, 0),
        ("sqrt(exp(-x^2))", 1e4, 0),
        ("logaddexp(0, x)", 1e4, 1),
        ("sinc(x)", 1e-9, -(mp.pi**2) / 3e9),
        ("sinc(x) + j0(x) + j1(x) + i0(x)", 0, 0.5),
        ("x^1.5 + abs(1j*x)^2 + x^0 + 0^(1 + x)", 0, 0),
        ("sqrt(max(x, 0)) + cbrt(x*(x > 0)) + arcsin(min(1, -x))", -2, 0),
        ("where(x > 0, sqrt(x), 3*x)", -1, 3),
    ],
)
def test_slopes_survive_overflow_and_flat_branches(formula, x, expected):
    assert Formula(formula, "x").derivative()(x)[0] == pytest.approx(
        float(expected), rel=1e-12, abs=0
    )


@pytest.mark.parametrize(
    "formula", ["min(x, y)", "max(y, x)", "abs(x - y) + x", "clip(x, y, 2)"]
)
def test_a_kink_takes_one_side_along_all_axes(formula):
    assert Formula(formula, "xy").derivative()(0.5, 0.5).sum() == 1


def test_derivative_by_some_variables_ignores_staircases_of_the_others():
    formula = Formula("[floor(x)*y^2, x]", "xy")
    assert formula.derivative() is None
    assert formula.derivative([1])(2.5, 3).tolist() == [[12, 0]]


@pytest.mark.parametrize(
    ("formula", "start", "end", "expected"),
    [
        ("x^2", -1, 2, (0, 4)),
        ("x*x", -1, 2, (0, 4)),
        ("x^3", -1, 2, (-1, 8)),
        ("x^-2", -1, 2, (0.25, np.inf)),
        ("x^-1", -1, 0, (-np.inf, -1)),
        ("x^1.5", -1, 4, (0, 8)),
        ("1/x", -1, 2, (-np.inf, np.inf)),
        ("1/x", 0, 2, (0.5, np.inf)),
        ("1/(x - 1)", 0, 1, (-np.inf, -1)),
        ("sin(x)", 1, 3, (np.sin(3), 1)),
        ("cos(x)", 1, 4, (-1, np.cos(1))),
        ("tan(x)", 1, 2, (-np.inf, np.inf)),
        ("sqrt(x)", -1, 4, (0, 2)),
        ("log(x)", -1, 1, (-np.inf, 0)),
        ("arccos(x)", 0, 3, (0, np.pi / 2)),
        ("x % 1", 2.25, 2.5, (0.25, 0.5)),
        ("x % 1", 2.9, 3.1, (0, 1)),
        ("floor(x) % 2 == 0", 2.1, 2.9, (1, 1)),
        ("(x > 0) + (x < 1) == 2", 0.1, 0.9, (1, 1)),
        ("sqrt(x) < 5", -1, 1, (0, 1)),
        ("3*x - 2*(x - 1)", 0, 1, (2, 3)),
        ("1/(1 + exp(-x))", -2e4, -1e4, (0, 0)),
        ("exp(-(1e12*(x - 0.3))^2)", 0, 1, (0, 1)),
    ],
)
def test_enclosure_is_the_exact_range(formula, start, end, expected):
    assert np.ravel(field(formula).enclose(segment(start, end))) == pytest.approx(
        expected, abs=1e-13
    )


@pytest.mark.parametrize(
    "formula", ["1/(1 + exp(-x))", "1/(1 + 10^x)", "tanh(x)", "sech(x)^2", "erf(x)"]
)
def test_slope_of_a_steep_edge_is_enclosed_narrowly_in_its_tails(formula):
    for tail in (segment(50, 1e9), segment(-1e9, -50)):
        assert np.abs(field(formula).derivative.enclose(tail)).max() < 1e-15


def test_an_oblique_wall_is_seen_exactly():
    wall = field("where(x > 0.7 - y, 2, y)")
    beside = hull((0, 0), (0.7 - 1e-12, 0), (0, 0.7 - 1e-12))
    across = hull((0, 0), (0.7 + 1e-12, 0), (0, 0.5))
    assert np.array(wall.derivative.enclose(beside))[..., 0].tolist() == [
        [0, 1],
        [0, 1],
    ]
    assert np.isinf(wall.derivative.enclose(across)).all()


@pytest.mark.parametrize(
    "formula",
    [
        "x > 0.3",
        "y*sign(x - 0.3)",
        "heaviside(x - 0.3, 0.5)",
        "where(x < 0.3, y, 1 + y)",
        "where(y > 0, x < 0.3, x < 0.6)",
        "(x > 0.3) + (y > 2)*(x > 0.6)",
        "copysign(1, x - 0.3)",
        "arctan(1/(x - 0.3))",
        "abs(x - 0.3)/(x - 0.3)",
        "arctan2(x - 0.3, -1)",
        "angle(x - 0.3)",
        "sqrt(-1 + 1j*(x - 0.3))",
        "arcsin(2 + 1j*(x - 0.3))",
        "log(x - 0.3) < 5",
        "floor(2*(x > 0.3))",
    ],
)
def test_slope_is_unbounded_just_where_the_value_may_jump(formula):
    for derivative in (
        field(formula).derivative,
        field([formula, "x"]).reshaped((2, 1)).derivative,
    ):
        assert derivative.constant is None
        assert np.isfinite(derivative(np.array([[0.31], [0.5]]))).all()
        low, high = derivative.enclose(segment(0.29, 0.31))
        assert (low.real.reshape(2, -1)[:, 0] == -np.inf).all()
        assert (high.real.reshape(2, -1)[:, 0] == np.inf).all()
        assert np.isfinite(derivative.enclose(segment(0.59, 0.61))).all()


def test_kinks_and_whole_complex_powers_are_no_jumps():
    for formula in ["abs(x) + max(x, 0) + hypot(x, y - 0.5)", "(-1 + 1j*x)^-3"]:
        assert np.isfinite(field(formula).derivative.enclose(segment(-0.1, 0.1))).all()


@pytest.mark.parametrize("name", ARITY)
def test_ends_at_zeros_poles_and_huge_values_hold_numpy_s_values(name):
    special = np.array([0, 0.1, 0.5, 1, np.pi / 2, 2, 3, 40, 800, 1e18])
    rng = np.random.default_rng(2)
    ends = np.sort(rng.choice([*special, *-special[1:]], (2, 2, 3000)), axis=1)
    corners = np.array([ends[0, [0, 0, 1, 1]], ends[1, [0, 1, 0, 1]]])
    points = np.clip(
        rng.choice([*special, *-special[1:]], (2, 3000)), ends[:, 0], ends[:, 1]
    )
    formula = Formula(text((name, *["x", "y", 1][: ARITY[name]])), "xy")
    for each in filter(None, (formula, formula.derivative())):
        low, high = each.enclose(corners)
        values = each(*points)
        assert (low <= high).all()
        values = np.where(np.isfinite(values), values, np.nan)
        slack = 1e-14 * np.abs(values)
        outside = (values + slack < low) | (values - slack > high)
        assert not outside.any(), points.T[np.nonzero(outside)[-1][:3]]


def check_net_change(seed):
    """The mean value theorem holds with the enclosure, so no jump goes unseen."""
    rng = np.random.default_rng(seed)
    try:
        formula = Formula(
            text(random_tree(rng, 3, ["x", "y", 0.75] + [Z] * (seed % 2))), "xy"
        )
    except fp.InputError:
        return 0
    if (derivative := formula.derivative([0])) is None:
        return 0
    x, y = 2 * rng.normal(size=(2, 300))
    width = 10 ** rng.uniform(-2, 0, 300)
    vertices = np.array([[x, x + width], [y, y]])
    low, high = np.array(derivative.enclose(vertices))[:, 0]
    values = formula(*vertices)
    # Where the formula is undefined on a part, the theorem says nothing.
    between = formula(x + np.linspace(0, 1, 50)[:, None] * width, y)
    defined = (np.abs(between) < 1e9).all(axis=0)
    values = np.where(defined, values, 0)
    slope = (values[1] - values[0]) / width
    slack = 1e-9 * (1 + np.abs(values).sum(axis=0))
    for part in (np.real, np.imag):
        inside = (part(low) - slack <= part(slope)) & (
            part(slope) <= part(high) + slack
        )
        assert inside[defined].all(), vertices[..., defined & ~inside][..., 0]
    return (defined & np.isfinite(low) & np.isfinite(high)).sum()


def test_enclosed_slopes_bound_the_net_change():
    assert sum(map(check_net_change, range(300))) > 20_000


def test_real_slope_of_a_complex_value_shows_an_imaginary_jump():
    low, high = field("x + 1j*(x > 0.3)").derivative.enclose(segment(0, 1))
    assert (low.imag == -np.inf).all()
    assert (high.imag == np.inf).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_list_of_like_entries_has_the_values_and_bounds_of_each_alone(seed):
    """Such entries share their NumPy calls, in whatever order they stand."""
    rng = np.random.default_rng(seed)
    patterns = [text(random_tree(rng, 3, ["x", "y", "x*{0}", "y - {0}"])) for _ in "ab"]
    entries = [
        rng.choice(patterns).format(rng.choice([0, 0.5, 1, 2, -3])) for _ in range(12)
    ]
    vertices = rng.normal(size=(2, 1, 30)) + 0.2 * rng.normal(size=(2, 3, 30))
    whole = Formula(entries, "xy")
    alone = [Formula(entry, "xy") for entry in entries]
    pairs = [(whole, alone)]
    if whole.derivative([0]):
        pairs.append((whole.derivative([0]), [f.derivative([0]) for f in alone]))
    for together, apart in pairs:
        found = np.array([together(*vertices[:, 0]), *together.enclose(vertices)])
        expected = [[f(*vertices[:, 0]), *f.enclose(vertices)] for f in apart]
        assert found.ravel() == pytest.approx(
            np.swapaxes(expected, 0, 1).ravel(), rel=1e-9, abs=1e-12, nan_ok=True
        )


@pytest.mark.parametrize("name", ["sqrt", "log", "arcsin", "arccos", "arctanh"])
def test_real_numbers_on_a_branch_cut_take_numpy_s_side(name):
    x = np.array([-3, -0.5, 0.5, 3])
    expected = getattr(np, name)(x + 0j)
    assert Formula(f"{name}(x + 0j)", "x")(x) == pytest.approx(expected, rel=1e-14)


def test_a_large_matrix_has_few_distinct_slopes():
    names = [f"x{i}" for i in range(50)]
    matrix = Formula(f"diag({', '.join(f'exp({x})' for x in names)})", names)
    low, high = matrix.derivative().distinct.enclose(np.tile([[0], [1]], (50, 1, 1)))
    assert low.shape == (50, 1)
    assert (low, high) == (pytest.approx(1), pytest.approx(np.e))


@pytest.mark.parametrize(
    "name", sorted(OPERATIONS.keys() - {*DISCONTINUOUS, "slope_of"})
)
def test_an_operation_that_counts_as_continuous_never_reports_a_jump(name):
    rng = np.random.default_rng(3)
    a, b = (Interval(*np.sort(rng.normal(0, 3, (2, 500)), axis=0)) for _ in "ab")
    if name in HAS_ORDER:
        a = Interval(1.0, 1.0)
    binary = "db" in OPERATIONS[name].slope
    with np.errstate(all="ignore"):
        assert not np.any(OPERATIONS[name].bounds(*(a, b)[: 1 + binary]).jumps)


@pytest.mark.parametrize("seed", range(5))
def test_a_quadratic_form_is_enclosed_to_second_order(seed):
    random = np.random.default_rng(seed)
    a, b, c, d = random.uniform(-2, 2, 4)
    text = f"(x - {a})^2 + {c}*(x - {a})*(y - {b}) + {d}*(y - {b})^2"
    size = 10 ** random.uniform(-6, 0.5, 200)
    vertices = random.uniform(-2, 2, (2, 1, 200)) + size * random.random((2, 3, 200))
    weights = np.vstack([np.eye(3), random.dirichlet(np.ones(3), 50)])
    x, y = weights @ vertices
    values = (x - a) ** 2 + c * (x - a) * (y - b) + d * (y - b) ** 2
    low, high = field(text).enclose(vertices)
    assert (low <= values).all()
    assert (values <= high).all()
    assert (high - low < np.ptp(values, axis=0) + 10 * size**2 + 1e-13).all()
