"""Interval arithmetic on arrays: the range of each real operation over intervals.

See Moore, Kearfott and Cloud, "Introduction to Interval Analysis". The rules round to
nearest and may give NaN; `rounded_outward` mends both.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product, starmap
from typing import Any, NamedTuple

import numpy as np
import scipy

from femprior.arrays import EPSILON, TINY

LARGEST = np.finfo(float).max
# This covers the relative error of NumPy's elementary functions.
ELEMENTARY_ROUNDING = 4 * EPSILON
SPECIAL_ROUNDING = 1e-13  # covers the error of SciPy's special functions
LEAST_GAMMALN = -0.12148629053585  # on the positive axis, rounded down
Function = Callable[..., Any]


class Interval(NamedTuple):
    """Bounds on a function's values, with the decorations of IEEE 1788 as flags."""

    low: Any
    high: Any
    jumps: Any = False  # where the function may be discontinuous
    gaps: Any = False  # where it may be undefined in part


Rule = Callable[..., Interval]


def rounded_outward(a: Interval) -> Interval:
    """Wider by a few units in the last place. Zero stays, and NaN becomes infinite."""
    low = np.minimum(a.low, LARGEST)
    high = np.maximum(a.high, -LARGEST)
    low -= ELEMENTARY_ROUNDING * np.abs(low)
    high += ELEMENTARY_ROUNDING * np.abs(high)
    return without_nan(Interval(low, high))


def without_nan(a: Interval) -> Interval:
    """The bounds alone, with unknown ones as infinite."""
    return Interval(np.fmax(a.low, -np.inf), np.fmin(a.high, np.inf))


def unbounded(a: Interval, mask: Any) -> Interval:
    """The whole real line where a mask is set."""
    if not np.count_nonzero(mask):
        return a
    return a._replace(
        low=np.where(mask, -np.inf, a.low), high=np.where(mask, np.inf, a.high)
    )


def _hull(*values: Any) -> Interval:
    return Interval(reduce(np.fmin, values), reduce(np.fmax, values))


def _ends(a: Interval) -> tuple[Any, ...]:
    return (a.low,) if a.low is a.high else (a.low, a.high)


def _at_corners(function: Function, *arguments: Interval) -> Interval:
    """The hull of a function's values at the ends of its arguments, NaN aside."""
    return _hull(*starmap(function, product(*map(_ends, arguments))))


def _padded(a: Interval, margin: Any) -> Interval:
    return a._replace(low=a.low - margin, high=a.high + margin)


def _holds_zero(a: Interval) -> Any:
    return (a.low <= 0) & (a.high >= 0)


def _holds_whole_number(low: Any, high: Any) -> Any:
    """Whether an interval with rounded ends may hold an integer."""
    margin = ELEMENTARY_ROUNDING * (np.abs(low) + np.abs(high))
    return ~(np.ceil(low - margin) > high + margin)


# Monotone functions


def increasing(function: Function) -> Rule:
    """The rule of a function that increases with each of its arguments."""

    def rule(*arguments: Interval) -> Interval:
        low = function(*(a.low for a in arguments))
        high = function(*(a.high for a in arguments))
        return Interval(low, high)

    return rule


def monotone(function: Function, start: float, end: float = np.inf) -> Rule:
    """The rule of a monotone function that is defined from `start` to `end`."""

    def rule(a: Interval) -> Interval:
        first = function(np.maximum(a.low, start))
        last = function(np.minimum(a.high, end))
        gaps = (a.low < start) | (a.high > end)
        return Interval(np.minimum(first, last), np.maximum(first, last), gaps=gaps)

    return rule


def even(function: Function) -> Rule:
    """The rule of a function that increases with the size of each argument."""
    rule = increasing(function)
    return lambda *arguments: rule(*map(absolute, arguments))


def staircase(function: Function) -> Rule:
    """The rule of a function that increases by jumps alone."""

    def rule(a: Interval) -> Interval:
        low = function(a.low)
        high = function(a.high)
        return Interval(low, high, jumps=low != high)

    return rule


def exp(a: Interval) -> Interval:
    # An upper bound that underflowed to 0 would cancel any factor, however large.
    return Interval(np.exp(a.low), np.maximum(np.exp(a.high), TINY))


def logaddexp(a: Interval, b: Interval) -> Interval:
    # Its two terms, of which one is at most log(2), can cancel.
    return _padded(increasing(np.logaddexp)(a, b), ELEMENTARY_ROUNDING)


# Arithmetic


def negative(a: Interval) -> Interval:
    return Interval(-a.high, -a.low)


def absolute(a: Interval) -> Interval:
    low = np.maximum(np.maximum(a.low, -a.high), 0.0)
    return Interval(low, np.maximum(-a.low, a.high))


def subtract(a: Interval, b: Interval) -> Interval:
    return Interval(a.low - b.high, a.high - b.low)


def multiply(a: Interval, b: Interval) -> Interval:
    hull = _at_corners(np.multiply, a, b)
    unknown = np.isnan(hull.low)  # only zero times infinity, at every corner
    if np.count_nonzero(unknown):
        return Interval(*(np.where(unknown, 0.0, end) for end in hull[:2]))
    return hull


def divide(a: Interval, b: Interval) -> Interval:
    pole = _holds_zero(b)
    if not pole.any():
        return _at_corners(np.divide, a, b)
    # An end at zero is approached from inside the interval.
    quotient = _at_corners(np.divide, a, Interval(b.low + 0.0, -(0.0 - b.high)))
    crosses = (b.low < 0) & (b.high > 0)
    quotient = unbounded(quotient, crosses | (b.low == b.high) & pole)
    return quotient._replace(jumps=crosses, gaps=pole & _holds_zero(a))


def floor_divide(a: Interval, b: Interval) -> Interval:
    corners = [x // y for x in _ends(a) for y in _ends(b)]
    quotient = unbounded(_hull(*corners), _holds_zero(b) | np.isnan(sum(corners)))
    return quotient._replace(jumps=True)


def power(a: Interval, b: Interval) -> Interval:
    """a^b. A negative base has a power only where the exponent is a whole number."""
    if b.low is b.high and np.ndim(b.low) == 0 and b.low % 1 == 0:
        return _whole_power(a, b.low)
    base = Interval(np.maximum(a.low, 0.0) + 0.0, a.high + 0.0)
    result = _at_corners(np.power, base, b)
    gaps = a.low < 0
    result = unbounded(result, (a.high < 0) | gaps & (np.ceil(b.low) <= b.high))
    if np.any(whole := gaps & (b.low == b.high) & (b.low % 1 == 0)):
        result = where(Interval(whole, whole), _whole_power(a, b.low), result)
    jumps = result.jumps | _holds_zero(a) & _holds_zero(b) & (b.low != b.high)  # 0^0
    return Interval(result.low, result.high, jumps, gaps & ~whole)


def _whole_power(a: Interval, n: Any) -> Interval:
    size = absolute(a)
    odd = n % 2 == 1
    low = np.where(odd, a.low, size.low) + 0.0
    high = np.where(odd, -(0.0 - a.high), size.high)
    crosses = (n < 0) & (low < 0) & (high > 0)
    return unbounded(_hull(low**n, high**n), crosses)._replace(jumps=crosses)


# Circular functions


def wave(function: Function, crest: float) -> Rule:
    """The rule of the sine or cosine, which has a maximum at `crest` turns."""

    def rule(a: Interval) -> Interval:
        ends = _at_corners(function, a)
        first = a.low / (2 * np.pi) - crest
        last = a.high / (2 * np.pi) - crest
        low = np.where(_holds_whole_number(first - 0.5, last - 0.5), -1.0, ends.low)
        high = np.where(_holds_whole_number(first, last), 1.0, ends.high)
        return Interval(low, high)

    return rule


def tan(a: Interval) -> Interval:
    pole = _holds_whole_number(a.low / np.pi - 0.5, a.high / np.pi - 0.5)
    return unbounded(Interval(np.tan(a.low), np.tan(a.high), jumps=pole), pole)


def arctan2(y: Interval, x: Interval) -> Interval:
    corners = _at_corners(np.arctan2, y, x)
    cut = _holds_zero(y) & (x.low < 0)
    low = np.where(cut, -np.pi, corners.low)
    high = np.where(cut, np.pi, corners.high)
    return Interval(low, high, jumps=_holds_zero(y) & (x.low <= 0))


# Conditions and choices


def _condition(surely: Any, never: Any, gaps: Any) -> Interval:
    """1, 0 or either. A comparison with NaN has an answer too, which may differ."""
    unsure = ~(surely | never) | gaps
    return Interval(1.0 * (surely & ~unsure), 1.0 * (surely | unsure), jumps=unsure)


def positive(a: Interval) -> Interval:
    return _condition(a.low > 0, a.high <= 0, a.gaps)


def nonnegative(a: Interval) -> Interval:
    return _condition(a.low >= 0, a.high < 0, a.gaps)


def nonzero(a: Interval) -> Interval:
    return _condition(~_holds_zero(a), (a.low == 0) & (a.high == 0), a.gaps)


def where(condition: Interval, a: Interval, b: Interval) -> Interval:
    """For a condition that is 1, 0 or either. Only active branches pass flags on."""
    first = condition.high > 0
    second = condition.low < 1
    low = np.minimum(np.where(first, a.low, np.inf), np.where(second, b.low, np.inf))
    high = np.maximum(
        np.where(first, a.high, -np.inf), np.where(second, b.high, -np.inf)
    )
    jumps = first & second | first & a.jumps | second & b.jumps
    return Interval(low, high, jumps, first & a.gaps | second & b.gaps)


def slope_of(slope: Interval, function: Interval) -> Interval:
    """A slope is unbounded where its function may jump."""
    return unbounded(slope, function.jumps)


# Special functions. An order n is a constant.


def bessel(letter: str, suffix: str, n: float, a: Any) -> Any:
    """SciPy's jv, iv or ive, or their faster forms for the orders 0 and 1."""
    if n in (0, 1):
        return getattr(scipy.special, f"{letter}{n:.0f}{suffix}")(a)
    return getattr(scipy.special, f"{letter}v{suffix}")(n, a)


def _oscillating(function: Function, n: Interval, a: Interval, size: Any) -> Interval:
    """The range of an f with |f| ≤ size and |f|, |f''| ≤ 1, from its two ends."""
    ends = _at_corners(partial(function, int(n.low)), a)
    margin = (a.high - a.low) ** 2 / 8 + SPECIAL_ROUNDING
    size = np.minimum(size, 1.0)
    return Interval(
        np.fmax(ends.low - margin, -size), np.fmin(ends.high + margin, size)
    )


def bessel_j(n: Interval, a: Interval) -> Interval:
    # Landau, "Bessel functions: monotonicity and bounds".
    size = 0.7858 / np.cbrt(absolute(a).low)
    return _oscillating(scipy.special.jv, n, a, size)


def spherical_j(n: Interval, a: Interval) -> Interval:
    size = (1 + np.abs(n.low)) / absolute(a).low
    return _oscillating(scipy.special.spherical_jn, n, a, size)


def bessel_i(n: Interval, a: Interval) -> Interval:
    ends = _ends(a if n.low % 2 else absolute(a))
    values = [scipy.special.iv(n.low, np.clip(x, -1e3, 1e3)) for x in ends]
    return _loosened(_hull(*values))


def scaled_bessel_i(n: Interval, a: Interval) -> Interval:
    """f = exp(−a)·Iₙ(a) for a ≥ 0. It falls for n = 0, which bounds the other orders.

    For those, exp(a)·f and √a·f rise: Baricz, "Bounds for modified Bessel functions of
    the first and second kinds".
    """
    low = np.maximum(a.low, 0.0)
    ceiling = scipy.special.i0e(low)
    if n.low == 0:
        return _loosened(Interval(scipy.special.i0e(a.high), ceiling))
    ratio = np.fmin(np.exp(a.high - low), np.sqrt(a.high / low))
    first = bessel("i", "e", n.low, low) / ratio
    last = bessel("i", "e", n.low, a.high) * ratio
    return _loosened(Interval(np.fmax(first, 0.0), np.fmin(last, ceiling)))


def erfc(a: Interval) -> Interval:
    return _loosened(Interval(scipy.special.erfc(a.high), scipy.special.erfc(a.low)))


def _loosened(a: Interval) -> Interval:
    factors = Interval(1 - SPECIAL_ROUNDING, 1 + SPECIAL_ROUNDING)
    return multiply(a, factors)


def _holds_pole_of_gamma(a: Interval) -> Any:
    return np.ceil(a.low) <= np.minimum(a.high, 0)


def gammaln(a: Interval) -> Interval:
    """log|Γ| is convex between its poles, so it lies above its tangents."""
    first, last = (scipy.special.gammaln(x) for x in (a.low, a.high))
    falls = np.minimum(scipy.special.digamma(a.low), 0)
    rises = np.maximum(scipy.special.digamma(a.high), 0)
    width = a.high - a.low
    low = np.fmax(first + falls * width, last - rises * width)
    pole = _holds_pole_of_gamma(a)
    low = np.fmax(
        np.where(pole, -np.inf, low), np.where(a.low < 0, -np.inf, LEAST_GAMMALN)
    )
    high = np.where(pole, np.inf, np.maximum(first, last))
    return _padded(_loosened(Interval(low, high)), SPECIAL_ROUNDING)


def polygamma(n: Interval, a: Interval) -> Interval:
    """Monotone on the positive axis, and for even n between any two poles."""
    ends = _at_corners(partial(scipy.special.polygamma, int(n.low)), a)
    ends = _padded(_loosened(ends), SPECIAL_ROUNDING)
    return unbounded(ends, a.low <= 0 if n.low % 2 else _holds_pole_of_gamma(a))


def complex_erf(part: Function) -> Rule:
    """The rule of the real or imaginary part of erf(x + iy), by the mean value form."""

    def rule(x: Interval, y: Interval) -> Interval:
        centre = scipy.special.erf((x.low + x.high) / 2 + 0.5j * (y.low + y.high))
        radius = np.hypot(x.high - x.low, y.high - y.low) / 2
        exponent = absolute(y).high ** 2 - absolute(x).low ** 2
        margin = 2 / np.sqrt(np.pi) * np.exp(exponent) * radius
        margin += SPECIAL_ROUNDING * (1 + np.abs(centre))
        return _padded(Interval(part(centre), part(centre)), margin)

    return rule
