"""Numbers as text. A printed bound must still be a bound, so it is rounded to its safe side."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from math import floor, log10


def rounded_down(value: float, digits: int = 6) -> str:
    """A lower bound, to this many significant digits."""
    return _rounded(value, digits, ROUND_FLOOR)


def rounded_up(value: float, digits: int = 6) -> str:
    """An upper bound, to this many significant digits."""
    return _rounded(value, digits, ROUND_CEILING)


def coordinate(value: float, width: float) -> str:
    """A coordinate, to a ten-thousandth of the width of its range, whatever its offset."""
    return (
        f"{round(float(value), 4 - floor(log10(width))) + 0:.15g}"
        if width > 0
        else f"{value:.6g}"
    )


def _rounded(value: float, digits: int, rounding: str) -> str:
    return f"{float(Context(digits, rounding).create_decimal(repr(float(value)))):.{digits}g}"
