"""Everything a formula can compute with. Each takes and gives floats or complex numbers, entry by entry."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy

from femprior.arrays import Array

Operation = Callable[..., Any]


def _truth(test: Operation, *arguments: Array) -> Array:
    """1 or 0, so that conditions add up as numbers do."""
    return test(*arguments).astype(float)


def _special(name: str, x: Array) -> Array:
    return getattr(scipy.special, name)(x)  # SciPy loads the module on first use


def _reciprocal_of(function: Operation, x: Array) -> Array:
    return 1 / function(x)


_ONE = """sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh exp exp2 expm1 log log2
log10 log1p sqrt cbrt square reciprocal abs absolute fabs sign floor ceil trunc rint round sinc real imag conj
conjugate angle deg2rad rad2deg radians degrees i0 negative"""
_TWO = "arctan2 hypot power mod fmod heaviside logaddexp copysign minimum maximum"
_RECIPROCALS = {
    "sec": np.cos,
    "csc": np.sin,
    "cot": np.tan,
    "sech": np.cosh,
    "csch": np.sinh,
    "coth": np.tanh,
}

# name: (operation, number of arguments)
FUNCTIONS: dict[str, tuple[Operation, int]] = {
    **{name: (getattr(np, name), 1) for name in _ONE.split()},
    **{name: (getattr(np, name), 2) for name in _TWO.split()},
    **{name: (partial(_reciprocal_of, function), 1) for name, function in _RECIPROCALS.items()},
    **{name: (partial(_special, name), 1) for name in ("erf", "erfc", "gammaln", "j0", "j1")},
    "where": (np.where, 3),
    "clip": (np.clip, 3),
}
FUNCTIONS |= {"a" + name[3:]: entry for name, entry in FUNCTIONS.items() if name.startswith("arc")}
FUNCTIONS |= {"ln": FUNCTIONS["log"], "pow": FUNCTIONS["power"]}

# These take any number of arguments, or one list.
REDUCTIONS: dict[str, Operation] = {"min": np.minimum, "max": np.maximum, "sum": np.add}

_TESTS: dict[str, Operation] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
INFIX: dict[str, Operation] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "^": np.power,
    **{sign: partial(_truth, test) for sign, test in _TESTS.items()},
}
PREFIX: dict[str, Operation] = {
    "-": np.negative,
    "+": np.positive,
    "√": np.sqrt,
    "~": partial(_truth, np.logical_not),
}
