"""Everything a formula can compute with: each operation's values, slope and range.

Rules are formulas themselves. In them a, b and c are the arguments and f is the result;
x and y are the real and imaginary part of a, and u and v those of b; da, db and dc are
the arguments' derivatives, and ra and rb stand for da/a and db/b.

To add a function:

1. If a formula gives it, add that to DEFINITIONS. Otherwise add a row to OPERATIONS,
   and enter it in each of the lists below that table which describes it. The rules of
   `intervals` allow for four units of rounding, which SciPy's functions may exceed:
   widen theirs, as `intervals.erfc` does.
2. Name it in ARITIES, and in COMPLEX_DEFINITIONS if it has another complex form.
3. Give it a reference in ORACLE of tests/fields/test_enclosure.py.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from femprior.fields import intervals
from femprior.fields.intervals import (
    Function,
    Rule,
    bessel,
    even,
    increasing,
    monotone,
    staircase,
)

# Powers up to this are products, dozens of which cost as much as NumPy's `power`.
LARGEST_UNROLLED = 16


class Operation(NamedTuple):
    """An operation on real numbers, entry by entry."""

    function: Function
    slope: str | None  # None for a staircase, whose slope hides its change
    bounds: Rule


def _special(name: str, *arguments: Any) -> Any:
    return getattr(scipy.special, name)(*arguments)  # SciPy loads it on first use


def _of_order(name: str, n: float, a: Any) -> Any:
    return _special(name, int(n), a)


def _power(a: Any, b: Any) -> Any:
    if not isinstance(b, float) or not 0 < abs(b) <= LARGEST_UNROLLED or b % 0.5:
        return np.power(a, b)
    if b < 0:
        return 1 / _power(a, -b)
    if b <= 1:
        return a if b == 1 else np.sqrt(a)
    if b % 2 == 0:
        return np.square(_power(a, b / 2))
    rest = b % 1 or 1
    return _power(a, b - rest) * _power(a, rest)


def _damped(a: Any, b: Any) -> Any:
    """a·b, which is 0 where one factor is, even if the other is not finite."""
    product = a * b
    if np.isnan(product).any():
        return np.where((a == 0) | (b == 0), 0, product)
    return product


def _erf_part(part: Function) -> Operation:
    return Operation(
        lambda x, y: part(_special("erf", x + 1j * y)),
        f"{part.__name__}(2/sqrt(pi)*exp(-complex(a, b)^2)*complex(da, db))",
        intervals.complex_erf(part),
    )


_erf = partial(_special, "erf")

# fmt: off
OPERATIONS = {
    "+": Operation(np.add, "da + db", increasing(np.add)),
    "-": Operation(np.subtract, "da - db", intervals.subtract),
    "*": Operation(np.multiply, "b*da + a*db", intervals.multiply),
    "/": Operation(np.divide, "da/b - f*rb", intervals.divide),
    "^": Operation(
        _power, "damped(b, a^(b - 1))*da + damped(f, log(a))*db", intervals.power),
    "damped": Operation(_damped, "b*da + a*db", intervals.multiply),
    "negative": Operation(np.negative, "-da", intervals.negative),
    "square": Operation(np.square, "2*a*da", even(np.square)),
    "sqrt": Operation(np.sqrt, "0.5/f*da", monotone(np.sqrt, 0)),
    "cbrt": Operation(np.cbrt, "1/(3*f^2)*da", increasing(np.cbrt)),
    "hypot": Operation(
        np.hypot, "clip(a/f, -1, 1)*da + clip(b/f, -1, 1)*db", even(np.hypot)),

    "exp": Operation(np.exp, "f*da", intervals.exp),
    "expm1": Operation(np.expm1, "exp(a)*da", increasing(np.expm1)),
    "log": Operation(np.log, "ra", monotone(np.log, 0)),
    "log2": Operation(np.log2, "ra/log(2)", monotone(np.log2, 0)),
    "log10": Operation(np.log10, "ra/log(10)", monotone(np.log10, 0)),
    "log1p": Operation(np.log1p, "da/(1 + a)", monotone(np.log1p, -1)),
    "logaddexp": Operation(
        np.logaddexp, "da/(1 + exp(b - a)) + db/(1 + exp(a - b))", intervals.logaddexp),

    "sin": Operation(np.sin, "cos(a)*da", intervals.wave(np.sin, crest=0.25)),
    "cos": Operation(np.cos, "-sin(a)*da", intervals.wave(np.cos, crest=0)),
    "tan": Operation(np.tan, "sec(a)^2*da", intervals.tan),
    "sinh": Operation(np.sinh, "cosh(a)*da", increasing(np.sinh)),
    "cosh": Operation(np.cosh, "sinh(a)*da", even(np.cosh)),
    "tanh": Operation(np.tanh, "sech(a)^2*da", increasing(np.tanh)),
    "arcsin": Operation(np.arcsin, "1/sqrt(1 - a^2)*da", monotone(np.arcsin, -1, 1)),
    "arccos": Operation(np.arccos, "-1/sqrt(1 - a^2)*da", monotone(np.arccos, -1, 1)),
    "arctan": Operation(np.arctan, "1/(1 + a^2)*da", increasing(np.arctan)),
    "arcsinh": Operation(np.arcsinh, "da/sqrt(1 + a^2)", increasing(np.arcsinh)),
    "arccosh": Operation(
        np.arccosh, "1/(sqrt(a - 1)*sqrt(a + 1))*da", monotone(np.arccosh, 1)),
    "arctanh": Operation(np.arctanh, "da/(1 - a^2)", monotone(np.arctanh, -1, 1)),
    "arctan2": Operation(np.arctan2, "1/(a^2 + b^2)*(b*da - a*db)", intervals.arctan2),

    "erf": Operation(_erf, "2/sqrt(pi)*exp(-a^2)*da", increasing(_erf)),
    "erfc": Operation(
        partial(_special, "erfc"), "-2/sqrt(pi)*exp(-a^2)*da", intervals.erfc),
    "real_erf": _erf_part(np.real),
    "imag_erf": _erf_part(np.imag),
    "gammaln": Operation(
        partial(_special, "gammaln"), "polygamma(0, a)*da", intervals.gammaln),
    "polygamma": Operation(
        partial(_of_order, "polygamma"), "polygamma(a + 1, b)*db", intervals.polygamma),
    "bessel_j": Operation(
        partial(bessel, "j", ""), "(bessel_j(a - 1, b) - bessel_j(a + 1, b))/2*db",
        intervals.bessel_j),
    "bessel_i": Operation(
        partial(bessel, "i", ""), "(bessel_i(abs(a - 1), b) + bessel_i(a + 1, b))/2*db",
        intervals.bessel_i),
    "scaled_i": Operation(
        partial(bessel, "i", "e"),
        "((scaled_i(abs(a - 1), b) + scaled_i(a + 1, b))/2 - f)*db",
        intervals.scaled_bessel_i),
    "spherical_j": Operation(
        partial(_of_order, "spherical_jn"),
        "(a*spherical_j(a - 1, b) - (a + 1)*spherical_j(a + 1, b))/(2*a + 1)*db",
        intervals.spherical_j),

    # At a kink, the slopes along all axes come from the same side.
    "abs": Operation(np.abs, "where(a >= 0, da, -da)", intervals.absolute),
    "minimum": Operation(np.minimum, "where(a <= b, da, db)", increasing(np.minimum)),
    "maximum": Operation(np.maximum, "where(a >= b, da, db)", increasing(np.maximum)),
    "select": Operation(np.where, "select(a, db, dc)", intervals.where),
    # A condition is 1 or 0, so that conditions add up as numbers do.
    "positive": Operation(lambda a: 1.0 * (a > 0), "0", intervals.positive),
    "nonnegative": Operation(lambda a: 1.0 * (a >= 0), "0", intervals.nonnegative),
    "nonzero": Operation(lambda a: 1.0 * (a != 0), "0", intervals.nonzero),
    "sign": Operation(np.sign, "0", staircase(np.sign)),
    "floor": Operation(np.floor, None, staircase(np.floor)),
    "ceil": Operation(np.ceil, None, staircase(np.ceil)),
    "trunc": Operation(np.trunc, None, staircase(np.trunc)),
    "rint": Operation(np.rint, None, staircase(np.rint)),
    "//": Operation(np.floor_divide, None, intervals.floor_divide),

    # The slope a of the function b. It differs from a only in its enclosure.
    "slope_of": Operation(lambda a, b: a, None, intervals.slope_of),
}
# fmt: on

CONDITIONS = ("positive", "nonnegative", "nonzero")
STAIRCASES = (*CONDITIONS, "sign", "floor", "ceil", "trunc", "rint", "//")
# All the operations whose interval rule can report a jump of its own.
DISCONTINUOUS = (*STAIRCASES, "select", "/", "^", "tan", "arctan2")
# These keep an affine argument affine.
LINEAR = ("+", "-", "negative")
# These make a quadratic value of affine arguments.
PRODUCTS = ("*", "square")
# These do not round, so their enclosures need no margin.
EXACT = ("negative", "abs", "minimum", "maximum", "select", "slope_of")
# A constant exponent or order chooses the algorithm, so all rows of a step share it.
HAS_ORDER = ("^", "polygamma", "bessel_j", "bessel_i", "scaled_i", "spherical_j")
# Operations that can be exactly zero, flat or infinite on a whole region, by choice or
# by leaving the range of floats. A power can if its exponent varies. After one of them,
# 0·∞ in the chain rule is 0, as for sqrt(max(x, 0)) or exp(-exp(x)).
SATURATING = (
    *("exp", "expm1", "sinh", "cosh", "tanh", "erf", "erfc", "bessel_i"),
    *("minimum", "maximum", "abs", "sign", "select", *CONDITIONS),
)

# Functions that are short for a formula.
DEFINITIONS = {
    "identity": "a",
    "power": "a^b",
    "reciprocal": "1/a",
    "exp2": "2^a",
    "sec": "1/cos(a)",
    "csc": "1/sin(a)",
    "cot": "1/tan(a)",
    "sech": "1/cosh(a)",
    "csch": "1/sinh(a)",
    "coth": "1/tanh(a)",
    "radians": "a*(pi/180)",
    "degrees": "a*(180/pi)",
    "sinc": "spherical_j(0, pi*a)",
    "j0": "bessel_j(0, a)",
    "j1": "bessel_j(1, a)",
    "i0": "bessel_i(0, a)",
    "i1": "bessel_i(1, a)",
    "i0e": "scaled_i(0, abs(a))",
    "i1e": "scaled_i(1, maximum(a, 0)) - scaled_i(1, maximum(0, -a))",
    "real": "x",
    "imag": "y",
    "conj": "a",
    "angle": "arctan2(y, x)",
    "clip": "minimum(maximum(a, b), c)",
    "where": "select(a != 0, b, c)",
    "copysign": "where(b < 0, -abs(a), abs(a))",
    "heaviside": "where(a == 0, b, (1 + sign(a))/2)",
    "%": "clip(a - b*(a//b), minimum(b, 0), maximum(b, 0))",
    "mod": "a % b",
    "fmod": "copysign(abs(a) % abs(b), a)",
    # A comparison goes through a difference, whose enclosure is exact if it is affine.
    ">": "positive(a - b)",
    ">=": "nonnegative(a - b)",
    "!=": "nonzero(a - b)",
    "<": "b > a",
    "<=": "b >= a",
    "==": "1 - (a != b)",
    "not": "a == 0",
    "&": "minimum(a != 0, b != 0)",
    "|": "maximum(a != 0, b != 0)",
}
# Expressions whose digits cancel near a = 0, and equal ones that keep them.
STABLE_FORMS: dict[tuple, str] = {
    ("-", ("exp", "a"), 1): "expm1(a)",
    ("+", -1, ("exp", "a")): "expm1(a)",
    ("-", 1, ("exp", "a")): "-expm1(a)",
    ("-", 1, ("cos", "a")): "2*sin(a/2)^2",
    ("log", ("+", 1, "a")): "log1p(a)",
    ("log", ("+", "a", 1)): "log1p(a)",
    ("log", ("-", 1, "a")): "log1p(-a)",
}
# What functions mean if an argument is complex. The inverse functions follow Kahan,
# "Branch cuts for complex elementary functions", and take NumPy's side on their cuts.
COMPLEX_DEFINITIONS = {
    "+": "complex(x + u, y + v)",
    "-": "complex(x - u, y - v)",
    "*": "complex(x*u - y*v, x*v + y*u)",
    "/": "a*(conj(b)/abs(b))/abs(b)",
    "^": "exp(b*log(complex(x, y)))",
    "damped": "a*b",
    "negative": "complex(-x, -y)",
    "conj": "complex(x, -y)",
    "swapped": "complex(y, x)",
    "square": "complex(x^2 - y^2, 2*x*y)",
    "sqrt": "sqrt(abs(a))*exp(0.5j*angle(a))",
    "exp": "exp(x)*complex(cos(y), sin(y))",
    "expm1": "complex(expm1(x)*cos(y) - 2*sin(y/2)^2, exp(x)*sin(y))",
    "log": "complex(log(abs(a)), angle(a))",
    "log2": "log(a)/log(2)",
    "log10": "log(a)/log(10)",
    "log1p": "log(1 + a)",
    "sin": "complex(sin(x)*cosh(y), cos(x)*sinh(y))",
    "cos": "complex(cos(x)*cosh(y), -sin(x)*sinh(y))",
    "tan": "swapped(tanh(swapped(a)))",
    "sinh": "swapped(sin(swapped(a)))",
    "cosh": "cos(1j*a)",
    "tanh": "complex(tanh(x), sin(2*y)/2*sech(x)^2)/(tanh(x)^2 + (cos(y)*sech(x))^2)",
    "arcsin": """complex(arctan2(x, real(conj(sqrt(1 - conj(a)))*sqrt(1 + a))),
                         arcsinh(imag(sqrt(1 - conj(a))*sqrt(1 + a))))""",
    "arccos": "pi/2 - arcsin(a)",
    "arctan": "swapped(arctanh(swapped(a)))",
    "arcsinh": "swapped(arcsin(swapped(a)))",
    "arccosh": "log(a + sqrt(a - 1)*sqrt(a + 1))",
    "arctanh": """complex(log1p(4*x/((1 - x)^2 + y^2))/4,
                          arctan2(2*y, (1 - x)*(1 + x) - y^2)/2)""",
    "sinc": "where(a == 0, 1, sin(pi*a)/(pi*a))",
    "erf": "complex(real_erf(x, y), imag_erf(x, y))",
    "erfc": "1 - erf(a)",
    "abs": "hypot(x, y)",
    "sign": "where(a == 0, 0, a/abs(a))",
    "rint": "complex(rint(x), rint(y))",
    "nonzero": "nonzero(abs(a))",
    "select": "complex(select(a, u, real(c)), select(a, v, imag(c)))",
    # These have none, though their real definitions would give a value.
    **dict.fromkeys(["i0e", "copysign", "heaviside", "fmod"], ""),
}

# The functions that users may call, by their number of arguments.
ARITIES = {
    1: """negative reciprocal square sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin
        cos tan sec csc cot sinh cosh tanh sech csch coth arcsin arccos arctan arcsinh
        arccosh arctanh radians degrees sinc erf erfc gammaln j0 j1 i0 i1 i0e i1e real
        imag conj angle abs sign floor ceil trunc rint""",
    2: "power hypot logaddexp arctan2 minimum maximum copysign heaviside mod fmod",
    3: "clip where",
}
FUNCTIONS = {name: count for count, names in ARITIES.items() for name in names.split()}
SYNONYMS = {"a" + name[3:]: name for name in FUNCTIONS if name.startswith("arc")} | {
    "ln": "log",
    "pow": "power",
    "absolute": "abs",
    "fabs": "abs",
    "conjugate": "conj",
    "round": "rint",
    "deg2rad": "radians",
    "rad2deg": "degrees",
}
