"""Bounds on a program's results over convex hulls, by interval arithmetic."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.fields import intervals
from femprior.fields.intervals import Interval
from femprior.fields.operations import (
    BY_PARTS,
    COMPLEX_DEFINITIONS,
    DEFINITIONS,
    OPERATIONS,
)
from femprior.fields.program import Program, interpret

CONDITIONS = ("positive", "nonnegative", "nonzero")
STAIRCASES = (*CONDITIONS, "sign", "floor", "ceil", "trunc", "rint", "floor_divide")
EXACT = ("negative", "abs", "minimum", "maximum", "copysign", "select")
# Hulls are taken in blocks, whose intermediate values stay in the processor's cache.
BLOCK = 8192


class Enclosure:
    """A call that bounds some results of a program on hulls with vertices (p, V, m).

    Results that are derivatives name their `primitives`: the slots, one array for each
    order, that they are derivatives of. Where one may jump, the result is unbounded.
    """

    def __init__(
        self, program: Program, results: Array, primitives: Sequence[Array]
    ) -> None:
        self.shape = results.shape
        slots = np.ravel([results, *primitives]).tolist()
        self.is_complex = not program.complex.isdisjoint(slots)
        real = _RealProgram(program, slots)
        self.program = real.program
        self.results = [real.parts(slot) for slot in results.flat]
        self.primitives = [
            {
                part
                for each in primitives
                for part in real.parts(each.flat[i])
                if part is not None
            }
            for i in range(results.size)
        ]
        needed = {part for parts in (*self.results, *self.primitives) for part in parts}
        self.steps = self.program.schedule(part for part in needed if part is not None)
        self.constants = [*map(_constant, self.program.constants[program.inputs :])]
        # Piecewise constant slots are taken as computed, like constants. Rounded
        # outward, floor(x) + 1 would never be surely equal to 2.
        self.stepwise = {
            slot for slot, degree in enumerate(self.program.degrees) if not degree
        }
        for result, name, slots, _ in self.steps:
            if name in STAIRCASES or self.stepwise.issuperset(slots):
                self.stepwise.add(result)

    @np.errstate(all="ignore")
    def __call__(self, vertices: Array) -> tuple[Array, Array]:
        vertices = np.asarray(vertices, float)
        count = vertices.shape[-1]
        bounds = np.zeros(
            (2, len(self.results), count), complex if self.is_complex else float
        )
        for start in range(0, count, BLOCK):
            block = slice(start, start + BLOCK)
            self._fill(bounds[..., block], self._run(vertices[..., block]))
        low, high = bounds.reshape(2, *self.shape, count)
        return low, high

    def _fill(self, bounds: Array, values: list[Any]) -> None:
        parts = (bounds.real, bounds.imag) if self.is_complex else (bounds,)
        for i, slots in enumerate(self.results):
            jumps = reduce(
                _either, (values[slot].jumps for slot in self.primitives[i]), False
            )
            for part, slot in zip(parts, slots, strict=False):
                value = Interval(0.0, 0.0) if slot is None else values[slot]
                part[0, i], part[1, i], *_ = intervals.unbounded(value, jumps)

    def _run(self, vertices: Array) -> list[Any]:
        """The intervals by slot. An affine slot takes its extremes at the vertices."""
        inputs = [Interval(x, x) for x in vertices]
        at_vertices: list[Any] = [*inputs, *self.constants]
        values: list[Any] = [*map(_over_vertices, inputs), *self.constants]
        for result, name, slots, spent in self.steps:
            exact = name in EXACT or result in self.stepwise
            if self.program.degrees[result] == 1:
                at_vertices[result] = _apply(
                    name, [at_vertices[slot] for slot in slots], exact
                )
                values[result] = _over_vertices(at_vertices[result])
            else:
                values[result] = _apply(name, [values[slot] for slot in slots], exact)
            for slot in spent:
                values[slot] = at_vertices[slot] = None
        return values


def _constant(value: Any) -> Interval | None:
    if value is None:
        return None
    point = Interval(value, value)
    return intervals.without_nan(point) if np.isnan(value) else point


def _over_vertices(a: Interval) -> Interval:
    return Interval(a.low.min(axis=0), a.high.max(axis=0))


def _either(a: Any, b: Any) -> Any:
    return b if a is False else a if b is False else a | b


def _apply(name: str, arguments: list[Interval], exact: bool) -> Interval:
    """An interval rule with rounding, and with the flags of its arguments passed on."""
    rule = OPERATIONS[name].bounds
    assert callable(rule)
    value = rule(*arguments)
    mend = intervals.without_nan if exact else intervals.rounded_outward
    low, high, jumps, gaps = mend(value)
    if name != "select":
        for argument in arguments:
            jumps = _either(jumps, argument.jumps)
            if name not in CONDITIONS:
                gaps = _either(gaps, argument.gaps)
    if jumps is not False:
        jumps = jumps & (low != high) if np.any(jumps) else False
    return Interval(low, high, jumps, gaps)


class _Parts(NamedTuple):
    """The slots of a value's real part and, if it is complex, its imaginary part."""

    real: int
    imag: int | None = None


class _RealProgram:
    """A program rewritten in real operations that have interval rules."""

    def __init__(self, source: Program, results: Sequence[int]) -> None:
        self.source = source
        self.program = Program(source.inputs, source.inputs, derived=True)
        self.values = {slot: _Parts(slot) for slot in range(source.inputs)}
        for result, name, slots, _ in source.schedule(results):
            value = self.apply(name, *map(self.parts, slots))
            if result in source.complex:  # even if its imaginary part has dropped out
                value = _Parts(*self.both(value))
            self.values[result] = value

    def parts(self, slot: int) -> _Parts:
        return self.values.get(slot) or self.number(self.source.constants[slot])

    def number(self, value: Any) -> _Parts:
        parts = (value.real, value.imag) if isinstance(value, complex) else (value,)
        return _Parts(*map(self.program.number, parts))

    def both(self, a: _Parts) -> tuple[int, int]:
        return a.real, self.program.number(0) if a.imag is None else a.imag

    def apply(self, name: str, *arguments: _Parts) -> _Parts:
        if all(a.imag is None for a in arguments):
            rule = DEFINITIONS.get(name) or OPERATIONS[name].bounds
            if isinstance(rule, str):
                return self.expand(rule, arguments)
            return _Parts(self.program.apply(name, *(a.real for a in arguments)))
        split = (
            COMPLEX_DEFINITIONS.get(name)
            or DEFINITIONS.get(name)
            or OPERATIONS[name].split
        )
        assert split is not None
        b = arguments[-1]
        exponent = self.program.constants[b.real]
        if name == "divide" and b.imag is None:
            split = "x/b + 1j*(y/b)"
        if (
            name == "power"
            and b.imag is None
            and exponent is not None
            and exponent % 1 == 0
        ):
            split = _whole_power(exponent)
        if split == BY_PARTS:
            return self.by_parts(name, arguments)
        return self.expand(split, arguments)

    def by_parts(self, name: str, arguments: Sequence[_Parts]) -> _Parts:
        reals, imags = zip(*map(self.both, arguments), strict=True)
        if name == "multiply":
            slots = dict(zip("xuyv", reals + imags, strict=True))
            rules = ("x*u - y*v", "x*v + y*u")
            return _Parts(*(self.program.expand(rule, **slots) for rule in rules))
        if name == "select":
            imags = (reals[0], *imags[1:])
        return _Parts(
            self.program.apply(name, *reals), self.program.apply(name, *imags)
        )

    def expand(self, rule: str, arguments: Sequence[_Parts]) -> _Parts:
        x, y = map(_Parts, self.both(arguments[0]))
        names = dict(zip("abc", arguments, strict=False), x=x, y=y)
        return interpret(rule, names.__getitem__, self.number, self.apply)


def _whole_power(exponent: float) -> str:
    """A whole power of a complex number by squaring, which meets no branch cut."""
    if exponent <= 0:
        return "1/a^-b" if exponent else "1"
    if exponent > 2**16:
        return "exp(b*log(a))"
    return "a*a^(b - 1)" if exponent % 2 else "square(a^(b/2))"
