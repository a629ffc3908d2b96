"""Formulas in strings, such as "[[1 + x^2, 0], [0, 1]]". They can never run code."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fields.enclosure import Enclosure
from femprior.fields.forward import NotDifferentiable, differentiate
from femprior.fields.operations import FUNCTIONS, INFIX, PREFIX, REDUCTIONS, SYNONYMS
from femprior.fields.program import Program
from femprior.fields.syntax import COMPARISONS, Node, normal, parse

# Each entry of a list counts, so that a short text cannot ask for endless work.
MOST_OPERATIONS = 50_000
MOST_AXES = 4  # a list of matrices needs three
CONSTANTS = {"pi": np.pi, "π": np.pi}
# A parameter or mesh data of the same name takes the place of one of these.
SPARE_CONSTANTS = {"e": np.e, "inf": np.inf, "∞": np.inf}
LIST_FUNCTIONS = {"diag": "one list, or several numbers", "outer": "two lists"}

DataShapes = Mapping[str, Callable[[], tuple[int, ...]]]


class Formula:
    """A formula in some variables, as in `Formula("exp(-a*x)", ("a", "x"))(a, x)`.

    `data` maps further names to calls that give the shape of one value. Those that the
    formula uses are listed in `.data`, and their values (*shape, m) follow the
    variables in a call.
    """

    def __init__(
        self,
        text: str,
        names: Sequence[str],
        *,
        what: str = "the field",
        data: DataShapes | None = None,
    ) -> None:
        tree = parse(text, what)
        compiler = _Compiler(tree, names, what, data or {})
        with np.errstate(all="ignore"):
            slots = compiler.compile(tree)
        self.data = compiler.used
        self._data_shapes = compiler.data_shapes
        self._variables = len(names)
        self._define(compiler.program, slots, ())

    def _define(
        self, program: Program, slots: Array, primitives: tuple[Array, ...]
    ) -> None:
        self._program = program
        self._slots = slots
        self._primitives = primitives  # the slots that these are derivatives of
        results = slots.ravel().tolist()
        self._steps = program.schedule(results)
        self._nonzero = [
            (i, slot) for i, slot in enumerate(results) if program.constants[slot] != 0
        ]
        self.shape: tuple[int, ...] = slots.shape
        self.constant = (
            None if self._degree() else np.array(self._run([0.0] * program.inputs, ()))
        )

    def __call__(self, *inputs: Any) -> Array:
        """The values (*shape, ...) for real variables that broadcast together."""
        arrays = [np.asarray(x, float) for x in inputs]
        variables = arrays[: self._variables]
        data = zip(arrays[self._variables :], self._data_shapes, strict=True)
        components = [
            values[index] for values, shape in data for index in np.ndindex(shape)
        ]
        return self._run(
            variables + components, np.broadcast_shapes(*{x.shape for x in variables})
        )

    @np.errstate(all="ignore")
    def _run(self, inputs: Sequence[Any], shape: tuple[int, ...]) -> Array:
        values = self._program.run(self._steps, inputs)
        if not self.shape:
            value = np.asarray(values[self._slots])
            return value if value.shape == shape else np.broadcast_to(value, shape)
        kinds = {values[slot].dtype for _, slot in self._nonzero}
        entries = np.zeros((self._slots.size, *shape), np.result_type(float, *kinds))
        for i, slot in self._nonzero:
            entries[i] = values[slot]
        return entries.reshape(self.shape + shape)

    @np.errstate(all="ignore")
    def derivative(self, variables: Sequence[int] | None = None) -> "Formula | None":
        """The exact derivatives (len(variables), *shape) by some variables, or by all.

        At a kink or a jump it gives the slope on one side. None for a formula with mesh
        data, or with a staircase or sawtooth function of those variables.
        """
        if self.data:
            return None
        variables = range(self._variables) if variables is None else variables
        program = self._program.extension()
        results = self._slots.ravel().tolist()
        try:
            slopes = [
                differentiate(program, results, variable) for variable in variables
            ]
        except NotDifferentiable:
            return None
        slots = np.array(slopes, int).reshape(len(variables), *self.shape)
        primitives = (
            np.broadcast_to(each, slots.shape)
            for each in (*self._primitives, self._slots)
        )
        derivative = copy(self)
        vars(derivative).pop("_enclosure", None)
        derivative._define(program, slots, tuple(primitives))
        return derivative

    def enclose(self, vertices: Array) -> tuple[Array, Array]:
        """Bounds (*shape, m) on the values over m convex hulls with vertices (p, V, m).

        Complex bounds hold for the real and the imaginary part separately. A derivative
        is unbounded where the formula may jump. Mesh data cannot be enclosed.
        """
        return self._enclosure(vertices)

    @cached_property
    @np.errstate(all="ignore")
    def _enclosure(self) -> Enclosure:
        if self.data:
            raise ValueError("A formula with mesh data has no enclosure.")
        return Enclosure(self._program, self._slots, self._primitives)

    def slope(self) -> Array | None:
        """The gradient (*shape, variables), if it is real and affine by structure."""
        if self._degree() > 1 or not self._program.complex.isdisjoint(self._slots.flat):
            return None
        derivative = self.derivative()
        if derivative is None or derivative.constant is None:
            return None
        return np.moveaxis(derivative.constant, 0, -1)

    def _degree(self) -> int:
        """0 if constant, 1 if affine, else 2. The slope of a step is not constant."""
        degrees = self._program.degrees
        if any(degrees[slot] > 1 for each in self._primitives for slot in each.flat):
            return 2
        return max((degrees[slot] for slot in self._slots.flat), default=0)


class Call(NamedTuple):
    """A call in a formula, with its arguments still as text."""

    name: str
    arguments: tuple[str, ...]
    keywords: dict[str, str]


def calls(text: str, known: Collection[str], *, what: str) -> list[Call]:
    """The terms of a sum of calls to `known` names, like "normal(x) + poisson(y)"."""
    tree = parse(text, what)
    terms = (
        tree.parts
        if tree.kind == "chain" and set(tree.text.split()) == {"+"}
        else (tree,)
    )
    if any(term.kind != "call" or term.text not in known for term in terms):
        raise InputError(
            f"{what} is {text[:60]!r}, but must call one of {', '.join(known)}, or add "
            "such calls."
        )
    return [
        Call(
            term.text,
            tuple(part.source for part in term.parts if part.kind != "keyword"),
            {
                part.text: part.parts[0].source
                for part in term.parts
                if part.kind == "keyword"
            },
        )
        for term in terms
    ]


def listed(text: str, *, what: str) -> list[str]:
    """The entries of a formula that is a list, as text; else the formula itself."""
    tree = parse(text, what)
    return [part.source for part in tree.parts] if tree.kind == "list" else [text]


def _names_in(node: Node) -> Iterator[str]:
    if node.kind == "name":
        yield node.text
    for part in node.parts:
        yield from _names_in(part)


class _Compiler:
    """Turns each node into an array of slots, so lists cost nothing at run time."""

    def __init__(
        self, tree: Node, names: Sequence[str], what: str, data: DataShapes
    ) -> None:
        self.what = what
        self.work = 0
        self.known = [*names, *data, "pi"]
        mentioned = set(_names_in(tree))
        self.used = tuple(name for name in data if normal(name) in mentioned)
        self.data_shapes = [data[name]() for name in self.used]
        # Each component of the data is an input.
        starts = np.cumsum([len(names), *map(math.prod, self.data_shapes)])
        self.program = Program(int(starts[-1]), len(names))
        self.meanings: dict[str, dict[str, Any]] = {}
        for slot, name in enumerate(names):
            self.define(name, f"parameter {slot + 1}", slot)
        for i, name in enumerate(self.used):
            components = np.arange(starts[i], starts[i + 1]).reshape(
                self.data_shapes[i]
            )
            self.define(name, f"the mesh's data {name!r}", components)
        for name in mentioned & CONSTANTS.keys():
            self.define(name, "a constant", self.program.number(CONSTANTS[name]))
        for name in (mentioned & SPARE_CONSTANTS.keys()) - self.meanings.keys():
            self.define(name, "a constant", self.program.number(SPARE_CONSTANTS[name]))
        for slot, (name, letter) in enumerate(zip(names, "xyz", strict=False)):
            # The two default spellings stand for each other.
            spellings = {letter, f"x{slot + 1}"}
            if name in spellings:
                for alias in spellings - self.meanings.keys():
                    self.define(alias, f"parameter {slot + 1}", slot)

    def define(self, name: str, meaning: str, slots: Any) -> None:
        self.meanings.setdefault(normal(name), {})[meaning] = np.asarray(slots)

    def compile(self, node: Node) -> Array:
        if node.kind == "call":
            return self.call(node)
        if node.kind == "keyword":
            self.fail(
                f"has the keyword {node.text}=",
                "Give arguments by position, or compare with ==",
            )
        parts = [self.compile(part) for part in node.parts]
        match node.kind:
            case "number":
                return self.number(node.text)
            case "name":
                return self.name(node.text)
            case "list":
                return self.list(parts)
            case "index":
                return reduce(self.index, parts)
            case "prefix":
                return self.apply(PREFIX[node.text], *parts)
        return self.chain(node.text.split(), parts)

    def number(self, text: str) -> Array:
        value = complex(text) if text.endswith("j") else float(text)
        if not np.isfinite(value):
            self.fail(
                f"has the number {text[:30]}, which is too large", "Rescale the problem"
            )
        return np.asarray(self.program.number(value))

    def name(self, name: str) -> Array:
        meanings = self.meanings.get(name, {})
        if len(meanings) > 1:
            self.fail(
                f"uses {name!r}, which is both {' and '.join(meanings)}",
                "Rename one, as with names=",
            )
        if not meanings and name in FUNCTIONS | REDUCTIONS:
            self.fail(
                f"uses the function {name} without brackets", f"Write {name}(...)"
            )
        if not meanings:
            known = ", ".join(
                each if each.isidentifier() else f"`{each}`" for each in self.known
            )
            self.fail(
                f"has the unknown name {name[:60]!r}", f"The known names are {known}"
            )
        return next(iter(meanings.values()))

    def list(self, entries: Sequence[Array]) -> Array:
        if len({entry.shape for entry in entries}) > 1:
            self.fail(
                "has a list whose rows differ in length",
                "Give every row the same number of entries",
            )
        if entries[0].ndim >= MOST_AXES:
            self.fail(
                f"nests lists too deeply: the limit is {MOST_AXES} levels",
                "Remove some brackets",
            )
        self.spend(len(entries) * entries[0].size)
        return np.array(entries)

    def index(self, entries: Array, slot: Array) -> Array:
        index = None if slot.ndim else self.program.constants[slot]
        if not entries.ndim:
            self.fail(
                "has [ ] after a single number",
                "Call functions with round brackets; multiply with *",
            )
        if not isinstance(index, float) or index not in range(len(entries)):
            self.fail(
                "has an index out of range",
                f"Give a whole number from 0 to {len(entries) - 1}",
            )
        return np.asarray(entries[int(index)])

    def chain(self, signs: Sequence[str], parts: Sequence[Array]) -> Array:
        if signs[0] in COMPARISONS:  # a < b < c is a < b and b < c
            tests = map(self.apply, (INFIX[sign] for sign in signs), parts, parts[1:])
            return reduce(partial(self.apply, "multiply"), tests)
        total = parts[0]
        for sign, part in zip(signs, parts[1:], strict=True):
            total = self.apply(INFIX[sign], total, part)
        return total

    def call(self, node: Node) -> Array:
        name = node.text
        known = FUNCTIONS | REDUCTIONS | LIST_FUNCTIONS
        if name in self.meanings:
            self.fail(
                f"calls {name!r}, which is {next(iter(self.meanings[name]))}",
                "Multiply with *",
            )
        if name not in known:
            self.fail(
                f"has the unknown function {name[:60]!r}",
                f"The known ones are {', '.join(sorted(known))}",
            )
        parts = [self.compile(part) for part in node.parts]
        if name in LIST_FUNCTIONS:
            return self.matrix(name, parts)
        if name in REDUCTIONS:
            terms = parts if len(parts) > 1 else parts[0].ravel()
            return np.asarray(reduce(partial(self.apply, REDUCTIONS[name]), terms))
        count = FUNCTIONS[name]
        if len(parts) != count:
            self.fail(f"gives {name} {len(parts)} argument(s)", f"It takes {count}")
        return self.apply(SYNONYMS.get(name, name), *parts)

    def matrix(self, name: str, parts: Sequence[Array]) -> Array:
        if name == "diag" and not any(part.ndim for part in parts):
            parts = [self.list(parts)]
        if [part.ndim for part in parts] != ([1] if name == "diag" else [1, 1]):
            self.fail(
                f"gives {name} the wrong arguments", f"It takes {LIST_FUNCTIONS[name]}"
            )
        self.spend(parts[0].size * parts[-1].size)
        if name == "diag":
            return np.where(
                np.eye(parts[0].size, dtype=bool), parts[0], self.program.number(0)
            )
        return self.apply("multiply", *np.broadcast_arrays(parts[0][:, None], parts[1]))

    def apply(self, operation: str, *parts: Array) -> Array:
        """An operation on numbers, or entry by entry on lists of one shape."""
        shapes = sorted({part.shape for part in parts} - {()})
        if len(shapes) > 1:
            self.fail(
                f"combines lists of shapes {shapes[0]} and {shapes[1]}",
                "Give them one shape",
            )
        entries = np.broadcast(*parts)
        self.spend(entries.size)
        try:
            slots = [
                self.program.apply(operation, *map(int, entry)) for entry in entries
            ]
        except TypeError:
            self.fail(
                "gives a complex number to a function of real numbers",
                "Take real() or abs()",
            )
        except ArithmeticError as error:
            value, operands = error.args
            fault = (
                "is not a number (NaN)"
                if np.isnan(value)
                else "is infinite or too large"
            )
            where = " and ".join(f"{operand:.6g}" for operand in operands)
            self.fail(
                f"has a constant that {fault}, made from {where}",
                "Check its powers, roots and divisions",
            )
        return np.array(slots).reshape(entries.shape)

    def spend(self, operations: int) -> None:
        self.work += operations
        if self.work > MOST_OPERATIONS:
            self.fail(
                f"is too long: it takes over {MOST_OPERATIONS:,} operations",
                "Give a Python function",
            )

    def fail(self, fault: str, remedy: str) -> NoReturn:
        raise InputError(f"The formula for {self.what} {fault}. {remedy}.") from None
