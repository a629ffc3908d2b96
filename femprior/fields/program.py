"""A formula as a straight-line program of real operations.

Constants are folded, equal terms are shared, and complex values are split into their
parts. So values, derivatives and enclosures all come from one list of real steps.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from femprior.fields.operations import (
    COMPLEX_DEFINITIONS,
    CONDITIONS,
    DEFINITIONS,
    DISCONTINUOUS,
    LINEAR,
    OPERATIONS,
    PRODUCTS,
    STABLE_FORMS,
)
from femprior.fields.syntax import Postfix, evaluate, parse

# What is known of a value as a function of θ. Each kind includes those before it.
CONSTANT, AFFINE, QUADRATIC, CONTINUOUS, ARBITRARY = range(5)

_parsed = cache(parse)


class Node(NamedTuple):
    """An input, a number, an operation, or the two parts of a complex value."""

    name: str
    arguments: tuple[int, ...] = ()
    kind: int = CONSTANT
    value: float | None = None  # of a number


class Program:
    """A list of nodes, each known by its slot: its place in the list.

    The first slots hold the variables θ, and then any other inputs.
    """

    def __init__(self, variables: int, inputs: int) -> None:
        self.inputs = inputs
        kinds = [AFFINE if i < variables else ARBITRARY for i in range(inputs)]
        self.nodes = [Node("input", (), kind) for kind in kinds]
        self._slots: dict[Node, int] = {}
        self.zero = self.number(0)

    def copy(self) -> "Program":
        program = Program(0, self.inputs)
        program.nodes = self.nodes.copy()
        program._slots = self._slots.copy()
        return program

    def number(self, value: complex) -> int:
        """The slot of a constant."""
        if isinstance(value, complex):
            return self.apply("complex", *map(self.number, (value.real, value.imag)))
        return self._slot(Node("number", value=np.float64(value)))

    def is_complex(self, slot: int) -> bool:
        return self.nodes[slot].name == "complex"

    def parts(self, slot: int) -> tuple[int, ...]:
        """The slots of the real and the imaginary part."""
        return (
            self.nodes[slot].arguments if self.is_complex(slot) else (slot, self.zero)
        )

    def needed(
        self, results: Iterable[int], through: Callable[[Node], bool] = lambda _: True
    ) -> list[int]:
        """The slots of the operations that some results need, in ascending order.

        Only the arguments of those nodes are followed that `through` accepts.
        """
        needed = set(results)
        for slot in range(max(needed, default=0), -1, -1):
            if slot in needed and through(self.nodes[slot]):
                needed.update(self.nodes[slot].arguments)
        return sorted(slot for slot in needed if self.nodes[slot].arguments)

    def apply(self, name: str, *slots: int) -> int:
        """The slot of a function's value; TypeError if it takes no complex numbers."""
        if name == "complex":
            return self._slot(Node(name, slots))
        rule = self._rewritten(name, slots) or DEFINITIONS.get(name)
        if any(map(self.is_complex, slots)):
            rule = self._complex_rule(name, slots[-1], rule)
        if rule:
            names = dict(zip("abc", slots, strict=False))
            names.update(zip("xy", self.parts(slots[0]), strict=True))
            if len(slots) > 1:
                names.update(zip("uv", self.parts(slots[1]), strict=True))
            return self.expand(rule, names.__getitem__)
        nodes = [self.nodes[slot] for slot in slots]
        kinds = [node.kind for node in nodes]
        if max(kinds) == CONSTANT:
            values = (node.value for node in nodes)
            return self.number(OPERATIONS[name].function(*values))
        if name == "square" and nodes[0].name == "hypot":  # |z|² is smooth at 0
            squares = (self.apply(name, slot) for slot in nodes[0].arguments)
            return self.apply("+", *squares)
        if stable := STABLE_FORMS.get((name, *map(self._pattern, nodes))):
            inner = [slot for node in nodes for slot in node.arguments]
            (a,) = (slot for slot in inner if self.nodes[slot].value != 1)
            return self.expand(stable, lambda _: a)
        return self._slot(Node(name, slots, _kind(name, kinds)))

    def expand(self, rule: str, meaning: Callable[[str], int], times: str = "*") -> int:
        """The slot of a rule's value, given the slots that its names stand for.

        Its products are taken by the operation `times`.
        """

        def apply(term: Postfix, *slots: int) -> int:
            if slots:
                return self._simplified(times if term.text == "*" else term.text, slots)
            if term.kind == "number":
                return self.number(literal(term.text))
            return self.number(np.pi) if term.text == "pi" else meaning(term.text)

        return evaluate(_parsed(rule, "a rule"), apply)

    def _slot(self, node: Node) -> int:
        slot = self._slots.setdefault(node, len(self.nodes))
        if slot == len(self.nodes):
            self.nodes.append(node)
        return slot

    def _rewritten(self, name: str, slots: tuple[int, ...]) -> str | None:
        """An equal form that is cheaper, or has a tighter range or a safer slope."""
        first = self.nodes[slots[0]]
        match name, first.value, self.nodes[slots[-1]].value:
            case "^", _, 0.5:
                return "sqrt(a)"
            case "^", _, 1:
                return "a"
            case "^", _, 2:
                return "square(a)"
            case "*", _, _ if slots[0] == slots[1]:
                return "square(a)"
            case "arctan2", 0, _:
                return "pi*(b < 0)"
            case "nonzero", _, _ if first.name in CONDITIONS:
                return "a"
        return None

    def _pattern(self, node: Node) -> object:
        """A number's value, or an operation with "a" for every argument but 1."""
        if node.value is not None:
            return node.value
        arguments = (1 if self.nodes[k].value == 1 else "a" for k in node.arguments)
        return node.name, *arguments

    def _complex_rule(self, name: str, last: int, otherwise: str | None) -> str:
        """The rule of a function that has a complex argument."""
        power = self.nodes[last].value
        if name == "/" and not self.is_complex(last):
            return "complex(x/b, y/b)"
        if name == "^" and power is not None and power % 1 == 0 and abs(power) < 2**16:
            # By repeated squaring, which meets no branch cut.
            if power <= 0:
                return "1/a^-b" if power else "complex(1, 0)"
            return "a*a^(b - 1)" if power % 2 else "square(a^(b/2))"
        rule = COMPLEX_DEFINITIONS.get(name, otherwise)
        if not rule:
            raise TypeError(f"{name} needs real arguments")
        return rule

    def _simplified(self, name: str, slots: tuple[int, ...]) -> int:
        """`apply`, unless a 0 or a 1 among the arguments decides the result.

        This is for rules only: a user's 0*log(x) stays undefined for x < 0.
        """
        match name, *(self.nodes[slot].value for slot in slots):
            case ("*" | "damped" | "/", 0, _) | ("*" | "damped", _, 0):
                return self.zero
            case ("+" | "-", _, 0) | ("*" | "damped" | "/", _, 1):
                return slots[0]
            case ("+", 0, _) | ("*" | "damped", 1, _):
                return slots[1]
            case ("-", 0, _):
                return self.apply("negative", slots[1])
            case ("damped", float(c), _) | ("damped", _, float(c)) if np.isfinite(c):
                return self.apply("*", *slots)
            case ("select", _, 0, 0):
                return self.zero
        return self.apply(name, *slots)


def _kind(name: str, kinds: list[int]) -> int:
    """The kind of an operation's value, from those of its arguments."""
    scales = CONSTANT in kinds if name == "*" else name == "/" and kinds[1] == CONSTANT
    if scales or name in LINEAR:
        return max(kinds)
    if name in PRODUCTS and max(kinds) == AFFINE:
        return QUADRATIC
    return max(*kinds, ARBITRARY if name in DISCONTINUOUS else CONTINUOUS)


def literal(text: str) -> complex:
    """The value of a number as it is written in a formula."""
    return complex(text) if "j" in text else float(text)
