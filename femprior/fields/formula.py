"""Formulas in strings, such as "[[1 + x^2, 0], [0, 1]]". They can never run code."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.fields.compiler import Compiler, DataShapes
from femprior.fields.enclosure import enclose
from femprior.fields.forward import differentiate
from femprior.fields.program import AFFINE, ARBITRARY, CONSTANT, Program
from femprior.fields.schedule import Schedule
from femprior.fields.syntax import evaluate, parse
from femprior.fields.terms import switches, terms


class Formula:
    """A formula in some variables, as in `Formula("exp(-a*x)", ("a", "x"))(a, x)`.

    It is made from text, from a SymPy expression, or from nested lists of those and
    numbers. `data` maps further names to calls that give the shape of one value. Those
    that the formula uses are listed in `.data`, and their components follow θ.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        text: Any,
        names: Sequence[str],
        *,
        what: str = "the field",
        data: DataShapes | None = None,
    ) -> None:
        compiler = Compiler(text, names, what, data or {})
        slots = compiler.compile()
        program = compiler.program
        distinct, index = np.unique(slots, return_inverse=True)
        parts = np.transpose([program.parts(slot) for slot in distinct])
        slots = parts[: 1 + any(map(program.is_complex, distinct)), index]
        self.data = compiler.data
        self._define(program, slots, slots)

    def _define(self, program: Program, slots: Array, enclosed: Array) -> None:
        """Take the slots (parts, *shape) of the real part, and of any imaginary one.

        The `enclosed` slots differ for a derivative: they know its function's jumps.
        """
        self._program = program
        self._slots = slots
        self._enclosed = enclosed
        self.shape: tuple[int, ...] = slots.shape[1:]
        self._kinds = np.take([node.kind for node in program.nodes], enclosed)
        self.constant = None
        if (self._kinds == CONSTANT).all():
            self.constant = self.at(np.zeros((program.inputs, 1)))[..., 0]

    def _with(self, program: Program, slots: Array, enclosed: Array) -> "Formula":
        formula = object.__new__(Formula)
        formula.data = self.data
        formula._define(program, slots, enclosed)
        return formula

    @cached_property
    def _values(self) -> Schedule:
        return Schedule(self._program, self._slots.ravel())

    @cached_property
    def _bounds(self) -> Schedule:
        return Schedule(self._program, self._enclosed.ravel())

    def _joined(self, rows: Array) -> Array:
        """The values (*shape, m), from the rows of their parts."""
        real, *imaginary = rows.reshape(*self._slots.shape, rows.shape[-1])
        if not imaginary:
            return real
        values = real.astype(complex)
        values.imag = imaginary[0]
        return values

    @np.errstate(all="ignore")
    def at(self, points: Array) -> Array:
        """The values (*shape, m) at points (p, m), with any data in further rows."""
        rows = np.zeros((self._slots.size, points.shape[1]))
        self._values.write(np.asarray(points, float), rows)
        return self._joined(rows)

    def __call__(self, *variables: Any) -> Array:
        """The values (*shape, ...) for real variables that broadcast together."""
        points = np.array(np.broadcast_arrays(*variables))
        values = self.at(points.reshape(len(points), points[0].size))
        return values.reshape(self.shape + points.shape[1:])

    @np.errstate(all="ignore")
    def enclose(self, vertices: Array) -> tuple[Array, Array]:
        """Bounds (*shape, m) on the values over m convex hulls with vertices (p, V, m).

        Complex bounds hold for the real and the imaginary part separately. A derivative
        is unbounded where the formula may jump. Mesh data cannot be enclosed.
        """
        low, high = np.zeros((2, self._slots.size, vertices.shape[-1]))
        enclose(self._bounds, np.asarray(vertices, float), low, high)
        return self._joined(low), self._joined(high)

    @np.errstate(all="ignore")
    def derivative(self, variables: Sequence[int] | None = None) -> "Formula | None":
        """The exact derivatives (len(variables), *shape) by some variables, or by all.

        At a kink or a jump it gives the slope on one side. None for a formula with mesh
        data, or with a staircase or sawtooth function of those variables.
        """
        if self.data:
            return None
        program = self._program.copy()
        variables = range(program.inputs) if variables is None else variables
        _, first, index = np.unique(
            self._enclosed, return_index=True, return_inverse=True
        )
        results = self._slots.flat[first].tolist()
        gradients = differentiate(program, results, variables)
        if gradients is None:
            return None
        # The slots and the enclosed slots, by variable and by distinct entry.
        table = np.empty((2, len(variables), len(first)), int)
        for k, function in enumerate(self._enclosed.flat[first].tolist()):
            slopes = [gradients[results[k]].get(x, program.zero) for x in variables]
            table[:, :, k] = slopes
            if program.nodes[function].kind == ARBITRARY:
                table[1, :, k] = [
                    program.apply("slope_of", a, function) for a in slopes
                ]
        return self._with(program, *table[:, :, index].swapaxes(1, 2))

    def reshaped(self, shape: tuple[int, ...]) -> "Formula":
        slots = np.reshape([self._slots, self._enclosed], (2, -1, *shape))
        return self._with(self._program, *slots)

    @cached_property
    def distinct(self) -> "Formula":
        """The real formula (k,) of the distinct entries or parts that vary."""
        first = np.unique(self._enclosed, return_index=True)[1]
        first = first[None, self._kinds.flat[first] > CONSTANT]
        return self._with(
            self._program, self._slots.flat[first], self._enclosed.flat[first]
        )

    @cached_property
    def watched(self) -> "Formula":
        """The `distinct` entries, and every condition and staircase within them.

        Their enclosures reveal a small region in which a condition switches, even if
        the entry itself varies more elsewhere.
        """
        steps = switches(self._program, self._entries)
        return self._with_rows(self._program, steps) if steps else self.distinct

    @cached_property
    def terms(self) -> "Formula":
        """The `distinct` entries, and their nonlinear terms.

        A narrow feature shows in the term that makes it, even if the whole entry has a
        pole nearby or a poor enclosure.
        """
        program = self._program.copy()
        return self._with_rows(program, terms(program, self._entries))

    @property
    def _entries(self) -> list[int]:
        return list(self.distinct._slots[0].tolist())

    def _with_rows(self, program: Program, more: list[int]) -> "Formula":
        slots = np.array([sorted({*self._entries, *more})], int)
        return self._with(program, slots, slots)

    def slope(self) -> Array | None:
        """The gradient (*shape, variables), if it is real and affine by structure."""
        if (self._kinds > AFFINE).any() or len(self._slots) > 1:
            return None
        derivative = self.derivative()
        assert derivative is not None and derivative.constant is not None
        return np.moveaxis(derivative.constant, 0, -1)


def listed(text: str, *, what: str) -> list[str]:
    """The entries of a formula that is a list, as text; else the formula itself."""
    term, parts = evaluate(parse(text, what), lambda term, *parts: (term, parts))
    return [part.source for part, _ in parts] if term.kind == "list" else [text]
