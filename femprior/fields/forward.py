"""Exact derivatives by the sparse forward mode, as further steps of a program.

See Griewank and Walther, "Evaluating Derivatives".
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from femprior.fields.operations import OPERATIONS, SATURATING
from femprior.fields.program import Program

# df/f for results that are positive. It stays finite where f overflows, so that the
# slope of 1/(1 + exp(-x)) has values, and a narrow enclosure, in both tails.
LOGARITHMIC_SLOPES = {"exp": "da", "cosh": "tanh(a)*da"}
# These hold if the arguments are positive.
LOGARITHMIC_CHAIN = {
    "+": "ra/(1 + b/a) + rb/(1 + a/b)",
    "*": "ra + rb",
    "/": "ra - rb",
    "square": "2*ra",
    "sqrt": "ra/2",
    "^": "b*ra + log(a)*db",
}

# For each slot, the slot of its derivative by each variable, unless that is zero.
Gradients = dict[int, dict[int, int]]


def differentiate(
    program: Program, results: Iterable[int], variables: Iterable[int]
) -> Gradients | None:
    """Add the derivatives of some results; None if a staircase hides their change."""
    nodes = program.nodes
    slopes: Gradients = defaultdict(
        dict, {x: {x: program.number(1)} for x in variables}
    )
    logarithmic: Gradients = {}  # of the slots that are positive
    saturated: set[int] = set()

    def meaning(slots: dict[str, int], variable: int, name: str) -> int:
        slot = slots[name[-1]]
        if name[0] == "r" and slot in logarithmic:
            return logarithmic[slot].get(variable, program.zero)
        if name[0] == "r":
            ratio = f"d{name[-1]}/{name[-1]}"
            return program.expand(ratio, partial(meaning, slots, variable))
        return slopes[slot].get(variable, program.zero) if name[0] == "d" else slot

    def gradient(rule: str, slot: int) -> dict[int, int]:
        arguments = nodes[slot].arguments
        slots = dict(zip("abc", arguments, strict=False), f=slot)
        times = "*" if saturated.isdisjoint(arguments) else "damped"
        found = {
            x: program.expand(rule, partial(meaning, slots, x), times)
            for x in {x for argument in arguments for x in slopes[argument]}
        }
        return {x: slope for x, slope in found.items() if slope != program.zero}

    for slot in program.needed(results):
        name, arguments, *_ = nodes[slot]
        exponential = name == "^" and nodes[arguments[1]].value is None
        if exponential or name in SATURATING or saturated.intersection(arguments):
            saturated.add(slot)
        rule = LOGARITHMIC_SLOPES.get(name)
        bases = arguments[:1] if name == "^" else arguments
        if all(a in logarithmic or (nodes[a].value or 0) > 0 for a in bases):
            rule = LOGARITHMIC_CHAIN.get(name, rule)
        if rule:
            logarithmic[slot] = gradient(rule, slot)
        if rule := OPERATIONS[name].slope:
            slopes[slot] = gradient(rule, slot)
        elif any(slopes[argument] for argument in arguments):
            return None
    return slopes
