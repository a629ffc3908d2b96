"""SymPy's expressions as fields, against SymPy's own values and derivatives."""

import numpy as np
import pytest

import femprior as fp
from femprior.fields import as_field

sp = pytest.importorskip("sympy")
x, y = sp.symbols("x y", real=True)
SQUARE = fp.box((0, 1), (0, 1))
POINTS = np.array([[0.2, 0.9], [0.7, 0.35]])


def field(spec):
    return as_field(spec, what="f", names=("x", "y"), domain=SQUARE)


def values(expression):
    return [complex(expression.subs({x: a, y: b})) for a, b in POINTS.T]


@pytest.mark.parametrize(
    "expression",
    [
        x ** sp.Rational(-3, 2) * sp.E**y - sp.pi / (1 + y) + (x - 2) ** 3 + 2**-x,
        sp.exp(sp.I * x * y) * sp.sqrt(y + sp.I) + sp.conjugate(sp.log(x + sp.I)),
        sp.sinc(3 * x) + sp.atan2(y, x) + sp.acot(x - 2) + sp.asinh(y) + sp.erf(x),
        sp.gamma(x - 2) + sp.loggamma(y) + sp.factorial(x + y),
        sp.factorial(x - 2),
        sp.besselj(0, x) + sp.besselj(1, y) + sp.besseli(0, x) + sp.besseli(1, y),
        sp.Max(x, y, 0.8) - sp.Min(x, y) + sp.Abs(x - y),
        sp.Piecewise((x**2, (x < y) & sp.Ne(x, 0)), (y, x > 2), (sp.sin(y), True)),
    ],
    ids=str,
)
def test_values_slopes_and_enclosures_are_those_of_sympy(expression):
    made = field(expression)
    assert made(POINTS) == pytest.approx(values(expression), rel=1e-12)
    slopes = np.array([values(expression.diff(symbol)) for symbol in (x, y)])
    assert made.derivative(POINTS) == pytest.approx(slopes, rel=1e-12)
    for bound in made.derivative.enclose(POINTS[:, None]):
        assert bound == pytest.approx(slopes, rel=1e-9)


def test_a_piecewise_expression_is_undefined_where_no_condition_holds():
    found = field(sp.Piecewise((y, x < 0.5)))(POINTS)
    assert found == pytest.approx([0.7, np.nan], nan_ok=True)


def test_matrices_and_lists_give_the_problem_that_text_gives():
    mean = sp.Matrix([x * y, sp.sin(x) + y])
    jacobian = mean.jacobian([x, y])
    text = fp.Problem(SQUARE, model=fp.models.normal("[x*y, sin(x) + y]"), target="x*y")
    for given in (
        {"fisher": jacobian.T * jacobian},
        {"fisher": (jacobian.T * jacobian).tolist()},
        {"model": fp.models.normal(mean, sp.Integer(1))},
        {"model": fp.models.normal([x * y, "sin(x) + y"])},
    ):
        problem = fp.Problem(SQUARE, target=x * y, **given)
        assert problem.cramer_rao(*POINTS) == pytest.approx(text.cramer_rao(*POINTS))
    both = fp.Problem(SQUARE, 1, target=sp.Matrix([x, 2 * y]))
    assert both.cramer_rao(0.5, 0.5) == pytest.approx(5)


def test_a_density_in_sympy_has_the_information_of_the_laplace_distribution():
    pdf = sp.exp(-abs(sp.Symbol("data") - x) / 3) / 6
    problem = fp.Problem(
        fp.interval(0, 1), model=fp.models.density(pdf, (-sp.oo, sp.oo))
    )
    assert problem.fisher(0.4) == pytest.approx(1 / 9, rel=1e-5)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (x * sp.Symbol("e"), "unknown name 'e'"),
        (sp.LambertW(x), "LambertW.*lambdify"),
        (sp.besselj(2, x), r"besselj\(2\)"),
        (sp.Derivative(sp.Function("g")(x), x), "Derivative"),
        (sp.zoo * x, "ComplexInfinity"),
    ],
)
def test_what_formulas_lack_is_refused_by_name(expression, cause):
    with pytest.raises(fp.InputError, match=cause):
        field(expression)
