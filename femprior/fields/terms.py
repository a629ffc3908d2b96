"""The parts of a formula in which a narrow feature shows, whatever the rest does."""

from femprior.fields.operations import LINEAR, STAIRCASES
from femprior.fields.program import AFFINE, QUADRATIC, Node, Program

FACTORING = ("*", "/", "^", "sqrt", "square", "abs")


def switches(program: Program, results: list[int]) -> list[int]:
    """The slots of the conditions and staircases within some results."""
    return [k for k in program.needed(results) if program.nodes[k].name in STAIRCASES]


def terms(program: Program, results: list[int]) -> list[int]:
    """The slots of the nonlinear terms of some results, which may extend the program.

    A peak may first arise in the very operation that meets a pole, as in
    1/(√x (1 + r²)) or exp(−r² − log x). So each factor t of a denominator also gives
    the term 1/t, and each part t of a denominator or an exponent gives tanh(t).
    """
    nodes = program.nodes
    found = []
    denominators = []
    exponents = []
    for slot in program.needed(results):
        if nodes[slot].kind > QUADRATIC and nodes[slot].name not in LINEAR:
            found.append(slot)
        match nodes[slot].name, nodes[slot].arguments:
            case "/", (_, denominator):
                denominators.append(denominator)
            case "^", (base, power) if _may_be_negative(nodes[power]):
                denominators.append(base)
            case "exp", (exponent,):
                exponents.append(exponent)

    factors = _parts(program, denominators, FACTORING)
    summands = _parts(program, denominators + exponents, LINEAR + FACTORING)
    found += [program.apply("reciprocal", slot) for slot in factors]
    return found + [program.apply("tanh", slot) for slot in summands]


def _may_be_negative(node: Node) -> bool:
    return node.value is None or node.value < 0


def _parts(program: Program, slots: list[int], names: tuple[str, ...]) -> list[int]:
    """What some operations combine into these slots. A quadratic form stays whole."""
    parts = program.needed(
        slots, lambda node: node.kind > QUADRATIC and node.name in names
    )
    return [slot for slot in parts if program.nodes[slot].kind > AFFINE]
