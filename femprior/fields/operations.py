"""Everything a formula can compute with: each operation's values, slope and range.

Rules are formulas themselves. In them a, b and c are the arguments, f is the result,
da, db and dc are the arguments' derivatives, and ra and rb stand for da/a and db/b.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from femprior.fields import intervals
from femprior.fields.intervals import Function, Rule, even, increasing, monotone

# Powers up to this are products, dozens of which cost as much as NumPy's `power`.
LARGEST_UNROLLED = 16


class Operation(NamedTuple):
    """An operation on floats or complex numbers, entry by entry."""

    function: Function
    slope: str | None  # None for a staircase or sawtooth, whose slope hides its change
    bounds: Rule | str  # for real arguments: an interval rule, or an equal formula
    split: str | None = None  # for a = x + iy, in simpler terms; None if a must be real
    arguments: int = 1


def _truth(test: Function) -> Function:
    """1 or 0, so that conditions add up as numbers do."""
    return lambda *arguments: test(*arguments).astype(float)


def _special(name: str, *arguments: Any) -> Any:
    return getattr(scipy.special, name)(*arguments)  # SciPy loads it on first use


def _of_order(name: str, n: Any, a: Any) -> Any:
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
    return (
        np.where((a == 0) | (b == 0), 0, product)
        if np.isnan(product).any()
        else product
    )


def _erf_part(part: Function) -> Operation:
    def function(x: Any, y: Any) -> Any:
        return part(_special("erf", x + 1j * y))

    return Operation(function, None, intervals.complex_erf(part), arguments=2)


_erf = partial(_special, "erf")
_binary = partial(Operation, arguments=2)
# The split of an operation that is linear, and so acts on each part by itself.
BY_PARTS = "by parts"

# fmt: off
PUBLIC: dict[str, Operation] = {
    "negative": Operation(np.negative, "-da", intervals.negative, BY_PARTS),
    "real": Operation(np.real, "real(da)", "a", "x"),
    "imag": Operation(np.imag, "imag(da)", "0", "y"),
    "conj": Operation(np.conj, "conj(da)", "a", "x - 1j*y"),
    "square": Operation(
        np.square, "2*a*da", even(np.square), "x^2 - y^2 + 2j*x*y"),
    "sqrt": Operation(
        np.sqrt, "0.5/f*da", monotone(np.sqrt, 0), "sqrt(abs(a))*exp(0.5j*angle(a))"),
    "cbrt": Operation(np.cbrt, "1/(3*f^2)*da", increasing(np.cbrt)),
    "power": _binary(
        _power,
        "damped(b, a^(b - 1))*da + damped(f, log(a))*db",
        intervals.power, "exp(b*log(a))"),
    "hypot": _binary(
        np.hypot, "clip(a/f, -1, 1)*da + clip(b/f, -1, 1)*db", even(np.hypot)),

    "exp": Operation(np.exp, "f*da", intervals.exp, "exp(x)*(cos(y) + 1j*sin(y))"),
    "expm1": Operation(np.expm1, "exp(a)*da", increasing(np.expm1), "exp(a) - 1"),
    "log": Operation(np.log, "ra", monotone(np.log, 0), "log(abs(a)) + 1j*angle(a)"),
    "log2": Operation(np.log2, "ra/log(2)", monotone(np.log2, 0), "log(a)/log(2)"),
    "log10": Operation(np.log10, "ra/log(10)", monotone(np.log10, 0), "log(a)/log(10)"),
    "log1p": Operation(np.log1p, "da/(1 + a)", monotone(np.log1p, -1), "log(1 + a)"),
    "logaddexp": _binary(
        np.logaddexp, "da/(1 + exp(b - a)) + db/(1 + exp(a - b))", intervals.logaddexp),

    "sin": Operation(
        np.sin, "cos(a)*da", intervals.wave(np.sin, crest=0.25),
        "sin(x)*cosh(y) + 1j*cos(x)*sinh(y)"),
    "cos": Operation(
        np.cos, "-sin(a)*da", intervals.wave(np.cos, crest=0),
        "cos(x)*cosh(y) - 1j*sin(x)*sinh(y)"),
    "tan": Operation(np.tan, "tan_slope(a)*da", intervals.tan, "sin(a)/cos(a)"),
    "sinh": Operation(np.sinh, "cosh(a)*da", increasing(np.sinh), "-1j*sin(1j*a)"),
    "cosh": Operation(np.cosh, "sinh(a)*da", even(np.cosh), "cos(1j*a)"),
    "tanh": Operation(
        np.tanh, "tanh_slope(a)*da", increasing(np.tanh), "sinh(a)/cosh(a)"),
    "arcsin": Operation(
        np.arcsin, "1/sqrt(1 - a^2)*da", monotone(np.arcsin, -1, 1),
        "-1j*arcsinh(1j*a)"),
    "arccos": Operation(
        np.arccos, "-1/sqrt(1 - a^2)*da", monotone(np.arccos, -1, 1),
        "pi/2 - arcsin(a)"),
    "arctan": Operation(
        np.arctan, "1/(1 + a^2)*da", increasing(np.arctan), "-1j*arctanh(1j*a)"),
    "arcsinh": Operation(
        np.arcsinh, "da/sqrt(1 + a^2)", increasing(np.arcsinh),
        "log(a + sqrt(1 + a^2))"),
    "arccosh": Operation(
        np.arccosh, "1/(sqrt(a - 1)*sqrt(a + 1))*da", monotone(np.arccosh, 1),
        "log(a + sqrt(a - 1)*sqrt(a + 1))"),
    "arctanh": Operation(
        np.arctanh, "da/(1 - a^2)", monotone(np.arctanh, -1, 1),
        "(log(1 + a) - log(1 - a))/2"),
    "arctan2": _binary(
        np.arctan2, "1/(a^2 + b^2)*(b*da - a*db)", intervals.arctan2),

    "sinc": Operation(np.sinc, "-pi*spherical_j(1, pi*a)*da", "spherical_j(0, pi*a)"),
    "erf": Operation(
        _erf, "2/sqrt(pi)*exp(-a^2)*da", increasing(_erf),
        "real_erf(x, y) + 1j*imag_erf(x, y)"),
    "erfc": Operation(
        partial(_special, "erfc"), "-2/sqrt(pi)*exp(-a^2)*da", intervals.erfc,
        "1 - erf(a)"),
    "gammaln": Operation(
        partial(_special, "gammaln"), "polygamma(0, a)*da", intervals.gammaln),
    "j0": Operation(partial(_special, "j0"), "-j1(a)*da", "bessel_j(0, a)"),
    "j1": Operation(
        partial(_special, "j1"), "(j0(a) - bessel_j(2, a))/2*da", "bessel_j(1, a)"),
    "i0": Operation(partial(_special, "i0"), "bessel_i(1, a)*da", "bessel_i(0, a)"),

    # At a kink, the slopes along all axes come from the same side.
    "abs": Operation(np.abs, "where(a >= 0, da, -da)", intervals.absolute),
    "minimum": _binary(np.minimum, "where(a <= b, da, db)", increasing(np.minimum)),
    "maximum": _binary(np.maximum, "where(a >= b, da, db)", increasing(np.maximum)),
    "copysign": _binary(
        np.copysign, "copysign(1, a)*copysign(1, b)*da", intervals.copysign),
    "sign": Operation(np.sign, "0", intervals.staircase(np.sign)),
    "heaviside": _binary(
        np.heaviside, "where(a == 0, db, 0)", "where(a > 0, 1, where(a < 0, 0, b))"),

    "floor": Operation(np.floor, None, intervals.staircase(np.floor)),
    "ceil": Operation(np.ceil, None, intervals.staircase(np.ceil)),
    "trunc": Operation(np.trunc, None, intervals.staircase(np.trunc)),
    "rint": Operation(np.rint, None, intervals.staircase(np.rint), BY_PARTS),
    "mod": _binary(
        np.mod, None, "clip(a - b*(a//b), minimum(b, 0), maximum(b, 0))"),
    "fmod": _binary(np.fmod, None, "copysign(abs(a) % abs(b), a)"),
}

# These stand behind signs, or occur only in rules.
OPERATIONS: dict[str, Operation] = PUBLIC | {
    "add": _binary(np.add, "da + db", increasing(np.add), BY_PARTS),
    "subtract": _binary(np.subtract, "da - db", intervals.subtract, BY_PARTS),
    "multiply": _binary(np.multiply, "b*da + a*db", intervals.multiply, BY_PARTS),
    "damped": _binary(_damped, "b*da + a*db", "a*b", "a*b"),
    "divide": _binary(np.divide, "da/b - f*rb", intervals.divide, "a*conj(b)/abs(b)^2"),
    "floor_divide": _binary(np.floor_divide, None, intervals.floor_divide),

    # A comparison is enclosed through a difference, which is exact if it is affine.
    "greater": _binary(_truth(np.greater), "0", "positive(a - b)"),
    "greater_equal": _binary(_truth(np.greater_equal), "0", "nonnegative(a - b)"),
    "not_equal": _binary(
        _truth(np.not_equal), "0", "nonzero(a - b)", "abs(a - b) != 0"),
    "positive": Operation(_truth(partial(np.less, 0)), "0", intervals.positive),
    "nonnegative": Operation(
        _truth(partial(np.less_equal, 0)), "0", intervals.nonnegative),
    "nonzero": Operation(_truth(partial(np.not_equal, 0)), "0", intervals.nonzero),
    "select": Operation(np.where, "select(a, db, dc)", intervals.where, BY_PARTS, 3),

    "bessel_j": _binary(
        partial(_of_order, "jv"), "(bessel_j(a - 1, b) - bessel_j(a + 1, b))/2*db",
        intervals.bessel_j),
    "bessel_i": _binary(
        partial(_of_order, "iv"), "(bessel_i(a - 1, b) + bessel_i(a + 1, b))/2*db",
        intervals.bessel_i),
    "spherical_j": _binary(
        partial(_of_order, "spherical_jn"),
        "(a*spherical_j(a - 1, b) - (a + 1)*spherical_j(a + 1, b))/(2*a + 1)*db",
        intervals.spherical_j),
    "polygamma": _binary(
        partial(_of_order, "polygamma"), "polygamma(a + 1, b)*db", intervals.polygamma),
    "real_erf": _erf_part(np.real),
    "imag_erf": _erf_part(np.imag),
}
# fmt: on

# Functions that are short for a formula: (the number of arguments, the formula).
PUBLIC_DEFINITIONS: dict[str, tuple[int, str]] = {
    "reciprocal": (1, "1/a"),
    "exp2": (1, "2^a"),
    "sec": (1, "1/cos(a)"),
    "csc": (1, "1/sin(a)"),
    "cot": (1, "1/tan(a)"),
    "sech": (1, "1/cosh(a)"),
    "csch": (1, "1/sinh(a)"),
    "coth": (1, "1/tanh(a)"),
    "radians": (1, "a*(pi/180)"),
    "degrees": (1, "a*(180/pi)"),
    "angle": (1, "pi*(a < 0)"),
    "clip": (3, "minimum(maximum(a, b), c)"),
    "where": (3, "select(a != 0, b, c)"),
}
DEFINITIONS = {name: rule for name, (_, rule) in PUBLIC_DEFINITIONS.items()} | {
    "identity": "a",
    "tan_slope": "sec(a)^2",
    "tanh_slope": "sech(a)^2",
    "less": "b > a",
    "less_equal": "b >= a",
    "equal": "1 - (a != b)",
    "logical_not": "a == 0",
    "logical_and": "minimum(a != 0, b != 0)",
    "logical_or": "maximum(a != 0, b != 0)",
}
# What some functions mean if an argument is complex.
COMPLEX_DEFINITIONS = {
    "abs": "hypot(real(a), imag(a))",
    "angle": "arctan2(imag(a), real(a))",
    "sign": "where(a == 0, 0, a/abs(a))",
    "sinc": "where(a == 0, 1, sin(pi*a)/(pi*a))",
    "tan_slope": "tanh_slope(1j*a)",
    "tanh_slope": "where(abs(real(a)) > 300, 0, sech(a)^2)",  # 1/(∞ + ∞i) is NaN
}

# The functions that users may call, with their numbers of arguments.
FUNCTIONS = {name: operation.arguments for name, operation in PUBLIC.items()}
FUNCTIONS |= {name: count for name, (count, _) in PUBLIC_DEFINITIONS.items()}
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
FUNCTIONS |= {synonym: FUNCTIONS[name] for synonym, name in SYNONYMS.items()}
# These take any number of arguments, or one list.
REDUCTIONS = {"min": "minimum", "max": "maximum", "sum": "add"}
INFIX = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "//": "floor_divide",
    "%": "mod",
    "^": "power",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
    "&": "logical_and",
    "|": "logical_or",
}
PREFIX = {"-": "negative", "+": "identity", "√": "sqrt", "~": "logical_not"}
