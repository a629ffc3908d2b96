"""Exact derivatives and interval enclosures of formulas, against mpmath."""

import cloudpickle
import mpmath as mp
import numpy as np
import pytest

import femprior as fp
from femprior.fields import as_field
from femprior.fields.formula import Formula
from femprior.fields.operations import FUNCTIONS, INFIX, SYNONYMS

SQUARE = fp.box((0, 1), (0, 1))


def field(spec):
    return as_field(spec, what="f", names=("x", "y"), domain=SQUARE)


def hull(*points):
    return np.array(points, float).T[..., None]


def segment(start, end):
    return hull((start, 0.5), (end, 0.5))


def trunc(a):
    return mp.sign(a) * mp.floor(abs(a))


NAMED_ALIKE = """sin cos tan sinh cosh tanh sec csc cot sech csch coth exp expm1 log log10
log1p sqrt hypot sign floor ceil erf erfc conj power radians degrees"""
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
ARITY = dict.fromkeys(INFIX, 2) | FUNCTIONS
ARITY = {name: count for name, count in ARITY.items() if name not in SYNONYMS}
STAIRCASES = {"floor", "ceil", "rint", "trunc", "//", "%", "mod", "fmod"}
REAL_NAMES = """< <= > >= cbrt hypot logaddexp arctan2 gammaln j0 j1 i0 minimum maximum
clip copysign heaviside"""
TAKES_REAL = (STAIRCASES - {"rint"}) | set(REAL_NAMES.split())
Z = ("+", "x", ("*", 1j, "y"))


def text(tree):
    """A tree is a variable, a number, or a tuple of an operation and its arguments."""
    if not isinstance(tree, tuple):
        return f"({tree})"
    parts = map(text, tree[1:])
    if tree[0] in INFIX:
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
    vertices = centres + rng.normal(size=(2, 3, count)) * 10 ** rng.uniform(-4, 0.7, count)
    weights = rng.dirichlet([0.3] * 3, count).T
    points = np.where(rng.random(count) < 0.3, vertices[:, 0], (vertices * weights).sum(axis=1))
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
            assert slopes[axis, i] == pytest.approx(complex(slope), rel=1e-6, abs=1e-9), note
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
    expected = np.array([[2, 0, 1, 0, 0.5j, 0], [0.25, 0, 0, 12, 0, 0]]).reshape(2, 3, 2, 1)
    assert listed.derivative(point) == pytest.approx(expected)
    derivative = cloudpickle.loads(cloudpickle.dumps(listed.derivative))
    assert np.array(derivative.enclose(point[:, None])) == pytest.approx(np.array([expected] * 2))
    second = derivative.derivative(point).reshape(2, 2, 6)
    assert second[:, :, 0].tolist() == [[0, 1], [1, 0]]
    assert second[:, :, 3].tolist() == [[0, 0], [0, 12]]
    sampled = field(["x", lambda x, y: y]).reshaped((2, 1))
    assert sampled.derivative is None
    assert sampled.enclose is None
