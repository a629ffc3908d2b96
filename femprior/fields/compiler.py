"""From a user's formula to a program, with a message for each way it can be wrong."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fields.operations import FUNCTIONS, SYNONYMS
from femprior.fields.program import Program, literal
from femprior.fields.symbolic import as_text, is_symbolic
from femprior.fields.syntax import Postfix, evaluate, normalised, parse
from femprior.fields.values import is_nested

LONGEST = 20_000  # characters: a 50 × 50 matrix fits
# Each entry of a list counts, so that a short text cannot ask for endless work.
OPERATIONS_PER_TEXT = 50_000
MOST_AXES = 4  # a list of matrices needs three
CONSTANTS = {"pi": np.pi, "π": np.pi}
# A parameter, mesh data or a SymPy symbol of the same name takes the place of these.
DEFAULT_CONSTANTS = {"e": np.e, "inf": np.inf, "∞": np.inf}
# These take any number of arguments, or one list.
REDUCTIONS = {"min": "minimum", "max": "maximum", "sum": "+"}
LIST_FUNCTIONS = {"diag": "one list, or several numbers", "outer": "two lists"}
CALLABLE = sorted([*FUNCTIONS, *SYNONYMS, *REDUCTIONS, *LIST_FUNCTIONS])

DataShapes = Mapping[str, Callable[[], tuple[int, ...]]]


class Compiler:
    """Turns each term into an array of slots, so lists cost nothing at run time."""

    def __init__(
        self, spec: Any, names: Sequence[str], what: str, data: DataShapes
    ) -> None:
        self.what = what
        self.known = [*names, *data, "pi"]
        self.symbols: set[str] = set()
        self.terms = self.terms_of(spec)
        self.allowance = self.limit = OPERATIONS_PER_TEXT + 2 * len(self.terms)
        mentioned = {term.text for term in self.terms if term.kind == "name"}
        shapes = {name: data[name]() for name in data if normalised(name) in mentioned}
        self.data = tuple(shapes)
        inputs = len(names) + sum(map(math.prod, shapes.values()))
        self.program = Program(len(names), inputs)

        self.meanings: dict[str, dict[str, Array]] = {}
        for slot, name in enumerate(names):
            self.define(name, f"parameter {slot + 1}", slot)
        start = len(names)
        for name, shape in shapes.items():  # each component is an input
            components = start + np.arange(math.prod(shape)).reshape(shape)
            self.define(name, f"the mesh's data {name!r}", components)
            start += components.size
        defaults = DEFAULT_CONSTANTS.keys() - self.meanings.keys() - self.symbols
        for name in mentioned & (CONSTANTS.keys() | defaults):
            value = (CONSTANTS | DEFAULT_CONSTANTS)[name]
            self.define(name, "a constant", self.program.number(value))
        for slot, (name, letter) in enumerate(zip(names, "xyz", strict=False)):
            # The two default spellings stand for each other.
            spellings = {letter, f"x{slot + 1}"}
            if name in spellings:
                for alias in spellings - self.meanings.keys():
                    self.define(alias, f"parameter {slot + 1}", slot)

    def terms_of(self, spec: Any) -> list[Postfix]:
        if is_nested(spec):
            entries = [term for entry in spec for term in self.terms_of(entry)]
            return [*entries, Postfix("list", "", len(spec))]
        if is_symbolic(spec):
            self.symbols.update(map(str, spec.free_symbols))
            return parse(as_text(spec, self.what), self.what)
        if isinstance(spec, np.ndarray):
            return self.terms_of(spec.tolist())
        if not isinstance(spec, str):
            return [Postfix("constant", str(spec))]
        if len(spec) > LONGEST:
            fault = f"{len(spec):,} characters, and the limit is {LONGEST:,}"
            raise self.error(f"is too long: {fault}", "Give a Python function instead")
        return parse(spec, self.what)

    def define(self, name: str, meaning: str, slots: Any) -> None:
        self.meanings.setdefault(normalised(name), {})[meaning] = np.asarray(slots)

    def compile(self) -> Array:
        """The slots of the formula's entries."""
        return evaluate(self.terms, self.term)

    def term(self, term: Postfix, *parts: Array) -> Array:
        match term.kind:
            case "number":
                return self.number(term.text)
            case "constant":  # it was given as a number, and need not be finite
                return np.asarray(self.program.number(literal(term.text)))
            case "name":
                return self.name(term.text)
            case "list":
                return self.stack(parts)
            case "index":
                return reduce(self.index, parts)
            case "call":
                return self.call(term.text, parts)
            case "keyword":
                raise self.error(
                    f"has the keyword {term.text}=",
                    "Give arguments by position, or compare with ==",
                )
        if len(parts) < 3:
            return self.apply(term.text, *parts)
        # a < b < c is a < b and b < c.
        tests = map(self.apply, term.text.split(), parts, parts[1:])
        return reduce(partial(self.apply, "*"), tests)

    def number(self, text: str) -> Array:
        value = literal(text)
        if not np.isfinite(value):
            raise self.error(
                f"has the number {text[:30]}, which is too large", "Rescale the problem"
            )
        return np.asarray(self.program.number(value))

    def name(self, name: str) -> Array:
        meanings = self.meanings.get(name, {})
        if len(meanings) > 1:
            raise self.error(
                f"uses {name!r}, which is both {' and '.join(meanings)}",
                "Rename one, as with names=",
            )
        if meanings:
            return next(iter(meanings.values()))
        if name in CALLABLE:
            raise self.error(
                f"uses the function {name} without brackets", f"Write {name}(...)"
            )
        known = ", ".join(x if x.isidentifier() else f"`{x}`" for x in self.known)
        raise self.error(
            f"has the unknown name {name[:60]!r}", f"The known names are {known}"
        )

    def stack(self, entries: Sequence[Array]) -> Array:
        if len({entry.shape for entry in entries}) != 1:
            raise self.error(
                "has a list whose rows differ in length",
                "Give every row the same number of entries",
            )
        if entries[0].ndim >= MOST_AXES:
            raise self.error(
                f"nests lists too deeply: the limit is {MOST_AXES} levels",
                "Remove some brackets",
            )
        self.spend(len(entries) * entries[0].size)
        return np.array(entries)

    def index(self, entries: Array, slot: Array) -> Array:
        index = None if slot.ndim else self.program.nodes[slot].value
        if not entries.ndim:
            raise self.error(
                "has [ ] after a single number",
                "Call functions with round brackets; multiply with *",
            )
        if index is None or index not in range(len(entries)):
            raise self.error(
                "has an index out of range",
                f"Give a whole number from 0 to {len(entries) - 1}",
            )
        return np.asarray(entries[int(index)])

    def call(self, name: str, parts: Sequence[Array]) -> Array:
        if name in self.meanings:
            raise self.error(
                f"calls {name!r}, which is {next(iter(self.meanings[name]))}",
                "Multiply with *",
            )
        if name not in CALLABLE:
            raise self.error(
                f"has the unknown function {name[:60]!r}",
                f"The known ones are {', '.join(CALLABLE)}",
            )
        if name in LIST_FUNCTIONS:
            return self.matrix(name, parts)
        if name in REDUCTIONS:
            terms = parts if len(parts) > 1 else parts[0].ravel()
            return np.asarray(reduce(partial(self.apply, REDUCTIONS[name]), terms))
        function = SYNONYMS.get(name, name)
        if len(parts) != FUNCTIONS[function]:
            raise self.error(
                f"gives {name} {len(parts)} argument(s)",
                f"It takes {FUNCTIONS[function]}",
            )
        return self.apply(function, *parts)

    def matrix(self, name: str, parts: Sequence[Array]) -> Array:
        if name == "diag" and not any(part.ndim for part in parts):
            parts = [self.stack(parts)]
        if [part.ndim for part in parts] != ([1] if name == "diag" else [1, 1]):
            raise self.error(
                f"gives {name} the wrong arguments", f"It takes {LIST_FUNCTIONS[name]}"
            )
        self.spend(parts[0].size * parts[-1].size)
        if name == "diag":
            return np.where(np.eye(parts[0].size), parts[0], self.program.zero)
        return self.apply("*", *np.broadcast_arrays(parts[0][:, None], parts[1]))

    def apply(self, operation: str, *parts: Array) -> Array:
        """An operation on numbers, or entry by entry on lists of one shape."""
        shapes = sorted({part.shape for part in parts} - {()})
        if len(shapes) > 1:
            raise self.error(
                f"combines lists of shapes {shapes[0]} and {shapes[1]}",
                "Give them one shape",
            )
        entries = np.broadcast(*parts)
        self.spend(entries.size)
        slots = [self.checked(operation, *map(int, entry)) for entry in entries]
        return np.array(slots).reshape(entries.shape)

    def checked(self, operation: str, *slots: int) -> int:
        """An operation on numbers. Finite constants must give a finite one."""
        try:
            result = self.program.apply(operation, *slots)
        except TypeError:
            raise self.error(
                "gives a complex number to a function of real numbers",
                "Take real() or abs()",
            ) from None
        if not self.is_finite(result) and all(map(self.is_finite, slots)):
            raise self.error(
                f"has a constant that is too large or not a number (NaN), from its "
                f"{operation}",
                "Check its powers, roots and divisions",
            )
        return result

    def is_finite(self, slot: int) -> bool:
        parts = (self.program.nodes[part] for part in self.program.parts(slot))
        return all(math.isfinite(part.value or 0) for part in parts)

    def spend(self, operations: int) -> None:
        self.allowance -= operations
        if self.allowance < 0:
            raise self.error(
                f"is too long: it takes over {self.limit:,} operations",
                "Give a Python function",
            )

    def error(self, fault: str, remedy: str) -> InputError:
        return InputError(f"The formula for {self.what} {fault}. {remedy}.")
