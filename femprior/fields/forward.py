"""Exact derivatives by the forward mode, as further steps of a program.

See Griewank and Walther, "Evaluating Derivatives".
"""

from collections.abc import Sequence

from femprior.fields.operations import OPERATIONS
from femprior.fields.program import CONDITIONS, Program, Step, interpret

# Operations that can be exactly zero, flat or infinite on a whole region, by choice or
# by leaving the range of floats. A power can if its exponent varies. After one of them,
# 0·∞ in the chain rule is 0, as for sqrt(max(x, 0)) or exp(-exp(x)).
SATURATING = (
    *("exp", "expm1", "sinh", "cosh", "tanh", "erf", "erfc", "i0"),
    *("minimum", "maximum", "abs", "sign", "heaviside", "select", *CONDITIONS),
)
# df/f for results that are positive. It stays finite where f overflows, so that the
# slope of 1/(1 + exp(-x)) has values, and a narrow enclosure, in both tails.
LOGARITHMIC_SLOPES = {"exp": "da", "cosh": "tanh(a)*da"}
# These hold if the arguments are positive.
LOGARITHMIC_CHAIN = {
    "add": "ra/(1 + b/a) + rb/(1 + a/b)",
    "multiply": "ra + rb",
    "divide": "ra - rb",
    "square": "2*ra",
    "sqrt": "ra/2",
    "power": "b*ra + log(a)*db",
}


class NotDifferentiable(Exception):
    """A staircase or sawtooth function has an argument that varies."""


def differentiate(program: Program, results: Sequence[int], variable: int) -> list[int]:
    """Add the derivatives of some results by one input, and return their slots."""
    sweep = _Sweep(program, variable)
    for step in program.schedule(results):
        sweep.advance(step)
    return [sweep.slope(slot) for slot in results]


class _Sweep:
    """The derivatives by one variable of the slots passed so far."""

    def __init__(self, program: Program, variable: int) -> None:
        self.program = program
        self.zero = program.number(0)
        self.slopes = {variable: program.number(1)}
        self.logarithmic: dict[int, int] = {}  # for positive slots
        self.saturated: set[int] = set()

    def slope(self, slot: int) -> int:
        return self.slopes.get(slot, self.zero)

    def advance(self, step: Step) -> None:
        result, name, slots, _ = step
        exponential = name == "power" and self.program.constants[slots[1]] is None
        if exponential or name in SATURATING or not self.saturated.isdisjoint(slots):
            self.saturated.add(result)
        rule = LOGARITHMIC_SLOPES.get(name)
        if all(map(self.is_positive, slots[:1] if name == "power" else slots)):
            rule = LOGARITHMIC_CHAIN.get(name, rule)
        if rule and result not in self.program.complex:
            self.logarithmic[result] = self.expand(rule, step)
        if any(self.program.constants[self.slope(slot)] != 0 for slot in slots):
            rule = OPERATIONS[name].slope
            if rule is None:
                raise NotDifferentiable
            self.slopes[result] = self.expand(rule, step)

    def is_positive(self, slot: int) -> bool:
        constant = self.program.constants[slot]
        return slot in self.logarithmic or (
            isinstance(constant, float) and constant > 0
        )

    def expand(self, rule: str, step: Step) -> int:
        slots = dict(zip("abc", step.slots, strict=False), f=step.result)
        damp = not self.saturated.isdisjoint(step.slots)

        def apply(name: str, *arguments: int) -> int:
            return self.program.apply(
                "damped" if damp and name == "multiply" else name, *arguments
            )

        def meaning(name: str) -> int:
            slot = slots[name[-1]]
            if name[0] == "r" and slot in self.logarithmic:
                return self.logarithmic[slot]
            if name[0] == "r":
                return apply("divide", self.slope(slot), slot)
            return self.slope(slot) if name[0] == "d" else slot

        return interpret(rule, meaning, self.program.number, apply)
