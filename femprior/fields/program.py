"""A straight-line program of NumPy calls, with constant folding and shared terms."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from femprior.fields.operations import (
    COMPLEX_DEFINITIONS,
    DEFINITIONS,
    INFIX,
    OPERATIONS,
    PREFIX,
)
from femprior.fields.syntax import Node, parse

LINEAR = ("add", "subtract", "negative")
REAL_VALUED = ("real", "imag", "not_equal")
CONDITIONS = ("greater", "greater_equal", "not_equal")
# Given real arrays these give real arrays, so they may overwrite a spent argument.
IN_PLACE = (*LINEAR, "multiply", "divide", "square", "sqrt", "exp", "log", "sin", "cos")


class Step(NamedTuple):
    """An operation in the order of execution."""

    result: int
    name: str
    slots: tuple[int, ...]
    spent: list[int]  # the arguments that no later step needs


class Program:
    """Values are known by their slot. The first slots hold the inputs, which are real.

    Of those, `variables` count as θ. A program that is `derived` from another drops
    terms with a factor of zero, whereas the user's 0*log(x) stays undefined for x < 0.
    """

    def __init__(self, inputs: int, variables: int, *, derived: bool = False) -> None:
        self.inputs = inputs
        self.derived = derived
        self.constants: list[Any] = [None] * inputs  # None where the value varies
        # 0 for a constant, 1 for an affine function of θ, 2 for anything else.
        self.degrees = [1] * variables + [2] * (inputs - variables)
        self.complex: set[int] = set()
        self.sources: dict[int, tuple[str, tuple[int, ...]]] = {}
        self._known: dict[Any, int] = {}

    def extension(self) -> "Program":
        """A copy to which derived steps can be added."""
        program = copy(self)
        vars(program).update({name: copy(value) for name, value in vars(self).items()})
        program.derived = True
        return program

    def number(self, value: Any) -> int:
        """The slot of a constant."""
        is_complex = np.iscomplexobj(value)
        value = np.complex128(value) if is_complex else np.float64(value)
        return self._slot(repr(value), value, 0, is_complex)

    def apply(self, name: str, *slots: int) -> int:
        """The slot of an operation's result.

        Raises TypeError if it needs real arguments and has others, and ArithmeticError
        if the user's finite constants give one that is not finite.
        """
        is_complex = not self.complex.isdisjoint(slots)
        definition = COMPLEX_DEFINITIONS.get(name) if is_complex else None
        if definition := definition or DEFINITIONS.get(name):
            return self.expand(definition, **dict(zip("abc", slots, strict=False)))
        if is_complex and OPERATIONS[name].split is None:
            raise TypeError(f"{name} needs real arguments")
        known = [self.constants[slot] for slot in slots]
        if (
            self.derived
            and (slot := self._without_zeros(name, slots, known)) is not None
        ):
            return slot
        if all(value is not None for value in known):
            value = OPERATIONS[name].function(*known)
            if not self.derived and np.isfinite(known).all() and not np.isfinite(value):
                raise ArithmeticError(value, known)
            return self.number(value)
        if (slot := self._rewritten(name, slots, known)) is not None:
            return slot
        is_complex &= name not in REAL_VALUED
        slot = self._slot((name, slots), None, self._degree(name, slots), is_complex)
        self.sources[slot] = (name, slots)
        return slot

    def expand(self, rule: str, **slots: int) -> int:
        """The slot of a rule's value, given the slots that its names stand for."""
        return interpret(rule, slots.__getitem__, self.number, self.apply)

    def schedule(self, results: Iterable[int]) -> list[Step]:
        """The steps that some results need."""
        needed = set(results)
        steps = []
        for result, (name, slots) in reversed(self.sources.items()):
            if result in needed:
                steps.append(Step(result, name, slots, list(set(slots) - needed)))
                needed.update(slots)
        return steps[::-1]

    def run(self, steps: Sequence[Step], inputs: Sequence[Any]) -> list[Any]:
        """The values by slot, among them the results that the steps were made for."""
        values = [*inputs, *self.constants[len(inputs) :]]
        owned: set[int] = set()  # slots whose memory nothing else can see
        for result, name, slots, spent in steps:
            function = OPERATIONS[name].function
            arguments = [values[slot] for slot in slots]
            if name in IN_PLACE:
                spare = next((values[slot] for slot in spent if slot in owned), None)
                values[result] = function(
                    *arguments, out=spare if _fits(spare, arguments) else None
                )
                owned.add(result)
            else:
                values[result] = function(*arguments)
                owned.difference_update(slots)  # `real` gives a view
            for slot in spent:
                values[slot] = None
        return values

    def _slot(self, key: Any, value: Any, degree: int, is_complex: bool) -> int:
        if key not in self._known:
            self._known[key] = len(self.constants)
            self.constants.append(value)
            self.degrees.append(degree)
            if is_complex:
                self.complex.add(self._known[key])
        return self._known[key]

    def _degree(self, name: str, slots: tuple[int, ...]) -> int:
        degrees = [self.degrees[slot] for slot in slots]
        if name == "multiply" or (name == "divide" and degrees[1] == 0):
            return min(sum(degrees), 2)
        return max(degrees) if name in LINEAR else 2

    def _rewritten(
        self, name: str, slots: tuple[int, ...], known: list[Any]
    ) -> int | None:
        """An equal form that is cheaper, or has a tighter range or a safer slope."""
        a = slots[0]
        b = slots[-1]
        source, inner = self.sources.get(a, ("", ()))
        if name == "power" and b in self.complex and a not in self.complex:
            return self.apply(name, self.apply("multiply", a, self.number(1 + 0j)), b)
        if name == "power" and b not in self.complex and known[1] in (0.5, 1, 2):
            return self.apply({0.5: "sqrt", 1: "identity", 2: "square"}[known[1]], a)
        if name == "multiply" and a == b:
            return self.apply("square", a)
        if name == "square" and source == "hypot":  # |z|² is smooth at 0
            return self.expand("a^2 + b^2", a=inner[0], b=inner[1])
        if name == "not_equal" and source in CONDITIONS and known[1] == 0:
            return a
        return None

    def _without_zeros(
        self, name: str, slots: tuple[int, ...], known: list[Any]
    ) -> int | None:
        """The result if a 0 or a 1 among the arguments decides it."""
        match name, *known:
            case ("multiply" | "damped" | "divide", 0, _) | (
                "multiply" | "damped",
                _,
                0,
            ):
                return self.number(0)
            case ("add" | "subtract", _, 0) | ("multiply" | "damped" | "divide", _, 1):
                return slots[0]
            case ("add", 0, _) | ("multiply" | "damped", 1, _):
                return slots[1]
            case ("subtract", 0, _):
                return self.apply("negative", slots[1])
            case ("damped", float(c), _) | ("damped", _, float(c)) if np.isfinite(c):
                return self.apply("multiply", *slots)
            case ("select", _, 0, 0):
                return self.number(0)
        return None


def interpret(
    rule: str,
    meaning: Callable[[str], Any],
    number: Callable[[Any], Any],
    apply: Callable[..., Any],
) -> Any:
    """The value of a rule, in the arithmetic that `number` and `apply` provide."""

    def value(node: Node) -> Any:
        parts = [value(part) for part in node.parts]
        match node.kind:
            case "number":
                return number(
                    complex(node.text) if "j" in node.text else float(node.text)
                )
            case "name":
                return number(np.pi) if node.text == "pi" else meaning(node.text)
            case "call":
                return apply(node.text, *parts)
            case "prefix":
                return apply(PREFIX[node.text], *parts)
        total = parts[0]
        for sign, part in zip(node.text.split(), parts[1:], strict=True):
            total = apply(INFIX[sign], total, part)
        return total

    return value(_tree(rule))


@cache
def _tree(rule: str) -> Node:
    return parse(rule, "a rule")


def _fits(spare: Any, arguments: list[Any]) -> bool:
    """Whether an array can hold the result of an operation on these arguments."""
    return isinstance(spare, np.ndarray) and all(
        each.dtype == float and each.shape in ((), spare.shape) for each in arguments
    )
