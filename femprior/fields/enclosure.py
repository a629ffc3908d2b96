"""Bounds on a program's results over convex hulls, by interval arithmetic.

An affine value takes its extremes at the vertices, so it is computed at each of them.
A quadratic one lies between two affine ones, which are kept in the same way. So the
terms of a correlated Gaussian's exponent cancel before their range is taken.
"""

from functools import partial
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.fields.intervals import (
    Interval,
    Rule,
    multiply,
    rounded_outward,
    subtract,
    without_nan,
)
from femprior.fields.operations import CONDITIONS, EXACT, OPERATIONS, PRODUCTS
from femprior.fields.program import QUADRATIC
from femprior.fields.schedule import CONSTANTS, Instruction, Operand, Schedule


def enclose(schedule: Schedule, vertices: Array, low: Array, high: Array) -> None:
    """Write the bounds on hulls with vertices (p, V, m) into zeros (n, m)."""
    for entries, points, value in schedule.run(vertices, _fetch, _apply):
        bounds = without_nan(_over_vertices(value))
        low[entries, None, points] = bounds.low
        high[entries, None, points] = bounds.high


def _fetch(values: list[Any], operand: Operand) -> Interval:
    step, rows = operand
    source = rows if step == CONSTANTS else values[step]
    if rows is ...:
        return source
    if isinstance(source, Interval):
        # A bound or a flag may be the same for all rows.
        return Interval(*[x[rows] if _length(x, 0) > 1 else x for x in source])
    point = source if step == CONSTANTS else source[rows]
    return Interval(point, point)


def _length(x: Any, axis: int) -> int:
    return x.shape[axis] if getattr(x, "ndim", 0) else 1


def _over_vertices(a: Interval) -> Interval:
    if _length(a.low, 1) == 1:
        return a
    return Interval(a.low.min(axis=1, keepdims=True), a.high.max(axis=1, keepdims=True))


def _either(*flags: Any) -> Any:
    """The union of some masks; False if it is empty, which spares later steps."""
    union = False
    for flag in flags:
        if flag is not False and np.count_nonzero(flag):
            union = union | flag
    return union


def _relaxed(product: Rule, *factors: Interval) -> Interval:
    """Affine bounds on the product of two affine values, or on the square of one.

    It is ab = αb + β(a − α) + (a − α)(b − β), with the last term's range over the whole
    hull. With α and β the values nearest to 0, that is no wider than the product of the
    ranges (McCormick, "Computability of global solutions to factorable nonconvex
    programs").
    """
    ranges = [_over_vertices(factor) for factor in factors]
    nearest = [np.clip(0, each.low, each.high) for each in ranges]
    centres = [Interval(each, each) for each in nearest]
    terms = [
        multiply(centres[0], factors[-1]),
        multiply(centres[-1], subtract(factors[0], centres[0])),
        product(*map(subtract, ranges, centres)),
    ]
    lows, highs, *_ = zip(*map(rounded_outward, terms), strict=True)
    return Interval(sum(lows), sum(highs))


def _apply(step: Instruction, arguments: list[Interval]) -> Interval:
    """An interval rule with rounding, and with the flags of its arguments passed on."""
    name = step.name
    rule = OPERATIONS[name].bounds
    if step.kind > QUADRATIC:
        arguments = [_over_vertices(argument) for argument in arguments]
    elif name in PRODUCTS and all(_length(a.low, 1) > 1 for a in arguments):
        rule = partial(_relaxed, rule)
    value = rule(*arguments)
    # Piecewise constant values are taken as computed, like constants. Rounded outward,
    # floor(x) + 1 would never be surely equal to 2.
    exact = name in EXACT or step.piecewise_constant
    low, high, *_ = without_nan(value) if exact else rounded_outward(value)
    flagged = [value] if name == "select" else [value, *arguments]
    jumps = _either(*[a.jumps for a in flagged])
    gaps = False if name in CONDITIONS else _either(*[a.gaps for a in flagged])
    return Interval(low, high, jumps is not False and jumps & (low != high), gaps)
