"""Numbers as text. A printed bound must still be a bound, so it is rounded to its safe side."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context


def rounded_down(value: float, digits: int = 6) -> str:
    """A lower bound, to this many significant digits."""
    return _rounded(value, digits, ROUND_FLOOR)


def rounded_up(value: float, digits: int = 6) -> str:
    """An upper bound, to this many significant digits."""
    return _rounded(value, digits, ROUND_CEILING)


def _rounded(value: float, digits: int, rounding: str) -> str:
    return f"{float(Context(digits, rounding).create_decimal(repr(float(value)))):.{digits}g}"
