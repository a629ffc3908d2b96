"""Formulas against plain NumPy, and text that must be refused."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import femprior as fp
from femprior.fields.formula import Formula

X, Y = np.array([0.3, 0.7, 1.9]), np.array([1.1, 0.2, 0.4])
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=400)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + x^2*y", 1 + X**2 * Y),
        ("-x^2", -(X**2)),
        ("2^-x", 2.0**-X),
        ("2**x^2", 2 ** (X**2)),
        ("x/y/2 - 1 - y", X / Y / 2 - 1 - Y),
        ("x^7 + y^-3 + x^2.5 + y^0 + x^(1/3)", X**7 + Y**-3 + X**2.5 + 1 + np.cbrt(X)),
        ("  \n x\t+\n y ", X + Y),
        ("2×x² − y⁻¹ + 3·√x ÷ π", 2 * X**2 - 1 / Y + 3 * np.sqrt(X) / np.pi),
        ("1e−3*x + 1_000 + 007 + .5", 1e-3 * X + 1007.5),
        ("sin(x)²", np.sin(X) ** 2),
        ("x₁*x2", X * Y),
        ("(x > 0.5) + (y ≤ 0.4) - (x < 1)", [-1, 1, 2]),
        ("0.5 < x < 1", [0, 1, 0]),
        ("x > 0.5 & y > 0.3", [0, 0, 1]),
        ("not x > 0.5 or y == 0.2", [1, 1, 0]),
        ("where(x < 1, log(1 - x), 2)", [np.log(0.7), np.log(0.3), 2]),
        (
            "min(x, y, 0.35) + max([x, y])",
            np.minimum(np.minimum(X, Y), 0.35) + np.maximum(X, Y),
        ),
        ("abs(exp(1j*x) + 1)^2", 2 + 2 * np.cos(X)),
        ("atan2(y, x) + ln(e) + erf(x) + erfc(x)", np.arctan2(Y, X) + 2),
        ("real(x + 1) * ((x + 1) + y)", (X + 1) * (X + 1 + Y)),
        ("[[1 + x^2, 0], [0, 1]] / y", [[(1 + X**2) / Y, 0 * X], [0 * X, 1 / Y]]),
        (
            "diag(x, 2) + outer([x, y], [x, y])",
            [[X + X * X, X * Y], [X * Y, 2 + Y * Y]],
        ),
        ("x, y", [X, Y]),
        ("[x, y][1]", Y),
        ("+".join(["x"] * 5000), 5000 * X),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_formula_agrees_with_numpy(text, expected):
    x, y = X.copy(), Y.copy()
    formula = pickle.loads(pickle.dumps(Formula(text, ("x", "y"))))
    assert formula(x, y) == pytest.approx(np.array(expected), rel=1e-12)
    assert (x == X).all() and (y == Y).all()


def test_any_name_can_be_a_parameter():
    formula = Formula(
        "lambda*θ + μ - `angle (deg)`*e",
        ("lambda", "θ", "\N{MICRO SIGN}", "angle (deg)", "e"),
    )
    assert formula(2, 3, 4, 5, 7) == 2 * 3 + 4 - 5 * 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x + q", "unknown name 'q'.*x, y, pi"),
        ("foo(x)", "unknown function 'foo'.*sqrt"),
        ("__import__('os').system('true')", "cannot run code"),
        ("x.__class__", "no attributes"),
        ("np.sin(x)", r"write sin\(x\)"),
        ("(lambda: 1)()", "cannot run code"),
        ("[x for x in y]", "cannot run code"),
        ("eval(x)", "unknown function"),
        ("2x", r"write 2\*x"),
        ("x(1 + y)", "Multiply with"),
        ("sin", "without brackets"),
        ("1 if x else 2", "where"),
        ("F = x", "right-hand side"),
        ("(1 + x", r"Close the bracket with \)"),
        ("x +", "ends too early"),
        (" ", "empty"),
        ("sin(x, y)", "takes 1"),
        ("[[1, 2], [3]]", "differ in length"),
        ("9^9^9^9", "too large"),
        ("1e999", "too large"),
        ("sqrt(-1)", "NaN"),
        ("floor(1j*x)", "complex"),
        ("x+" * 20_000 + "x", "too long"),
        ("(" * 500 + "x" + ")" * 500, "too deeply"),
        ("-" * 5000 + "x", "too deeply"),
        ("x^" * 5000 + "x", "too deeply"),
        ("x" + "[0]" * 5000, "too deeply"),
        ("sin(" * 100 + "x" + ")" * 100, "too deeply"),
        ("diag(" + "x," * 5000 + ")", "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_formula_names_its_cause(text, cause):
    with pytest.raises(fp.InputError, match=cause):
        Formula(text, ("x", "y"))(X, Y)


def test_name_with_two_meanings_is_refused_only_when_used():
    data = {"x": tuple, "F": tuple}
    assert Formula("y", ("x", "y"), data=data)(1, 2) == 2
    for text, names in [("x", ("x", "y")), ("pi", ("pi",)), ("a", ("a", "a"))]:
        with pytest.raises(fp.InputError, match="both"):
            Formula(text, names, data=data)


def test_slope_is_exact_and_given_only_for_affine_structure():
    assert Formula("[1e30 + x/4 - 2*(y - 1), -y]", "xy").slope().tolist() == [
        [0.25, -2],
        [0, -1],
    ]
    assert all(
        Formula(text, "xy").slope() is None
        for text in ["x*y", "1/x", "abs(x)", "1j*x", "x > 0"]
    )


WORDS = """x y pi e inf 0 1 2.5 1j 1e308 + - * / ^ ** // % < == & ~ ( ) ( )
[ ] [ ] , , . = ' ` ² ⁻ √ −
lambda sin( where( min( sum( diag( outer( floor( erf( clip( real("""


@SEEDED
@given(
    st.text(max_size=30)
    | st.lists(st.sampled_from(WORDS.split()), max_size=12).map("".join)
)
def test_any_text_gives_numbers_or_an_input_error(text):
    try:
        formula = Formula(text, ("x", "y"))
        values = formula(X, Y)
    except fp.InputError as error:
        assert "formula" in str(error)
    else:
        assert values.shape == (*formula.shape, 3) and values.dtype in (float, complex)


def grow(parts):
    joined = st.tuples(parts, st.sampled_from([" + ", " - ", "*", "/"]), parts).map(
        "".join
    )
    wrapped = st.sampled_from(
        ["({})", "-{}", "sin({})", "real({})", "({})**2", "({})**-3", "abs({})**1.5"]
    )
    return joined | st.builds(str.format, wrapped, parts)


@SEEDED
@given(
    st.recursive(st.sampled_from(["x", "y", "(x + 1.5)", "(x*y)"]), grow, max_leaves=12)
)
def test_random_expression_agrees_with_python(text):
    with np.errstate(all="ignore"):
        expected = eval(text, {"x": X, "y": Y, "sin": np.sin, "real": np.real})
    assert Formula(text, ("x", "y"))(X, Y) == pytest.approx(
        expected, rel=1e-9, nan_ok=True
    )


@pytest.mark.parametrize(
    ("text", "leading_term"),
    [
        ("exp(2*x) - 1", 2e-20),
        ("-1 + exp(x)", 1e-20),
        ("1 - exp(-x)", 1e-20),
        ("1 - cos(2*x)", 2e-40),
        ("log(1 + x)", 1e-20),
        ("log(x + 1)", 1e-20),
        ("log(1 - x)", -1e-20),
    ],
)
def test_common_differences_keep_their_digits_near_zero(text, leading_term):
    assert Formula(text, "x")(1e-20) == pytest.approx(leading_term, rel=1e-15, abs=0)
