"""Numbers as text. A bound is rounded to its safe side, so that it stays a bound."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from math import floor, log10


def rounded_down(value: float, digits: int = 6) -> str:
    """A lower bound, to this many significant digits."""
    return _rounded(value, digits, ROUND_FLOOR)


def rounded_up(value: float, digits: int = 6) -> str:
    """An upper bound, to this many significant digits."""
    return _rounded(value, digits, ROUND_CEILING)


def coordinate(value: float, width: float) -> str:
    """A coordinate, to a ten-thousandth of its range's width, whatever its offset."""
    if not width > 0:
        return f"{value:.6g}"
    decimals = 4 - floor(log10(width))
    # Adding 0 turns −0.0 into 0.0.
    return f"{round(float(value), decimals) + 0:.15g}"


def _rounded(value: float, digits: int, rounding: str) -> str:
    decimal = Context(digits, rounding).create_decimal(repr(float(value)))
    return f"{float(decimal):.{digits}g}"
