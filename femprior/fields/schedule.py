"""A program as few NumPy calls: operations that are alike share one.

The entries of a list mostly differ in their constants alone, as the pixels of a camera
do. Operations of one name whose arguments come from the same earlier steps form one
step, with a row for each (Larsen and Amarasinghe, "Exploiting superword level
parallelism with multimedia instruction sets").
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import Array, strips
from femprior.fields.operations import HAS_ORDER, OPERATIONS, STAIRCASES
from femprior.fields.program import Program

# What stands for the step of a value that no step computes.
INPUTS = 0
CONSTANTS = -1


class Operand(NamedTuple):
    """Some rows of an earlier step's values, or else constants."""

    step: int
    rows: Any  # an index, or the constants themselves


class Instruction(NamedTuple):
    name: str
    operands: list[Operand]
    kind: int
    piecewise_constant: bool
    freed: list[int]  # the earlier steps that no later one needs


class Schedule:
    """The steps that give some real results (n,) of a program.

    Values have the shape (rows, 1, m). The middle axis is for an enclosure's vertices.
    """

    def __init__(self, program: Program, results: Array) -> None:
        self._nodes = nodes = program.nodes
        self._step = [INPUTS if node.value is None else CONSTANTS for node in nodes]
        self._row = list(range(len(nodes)))
        members: dict[tuple, tuple[int, list[int]]] = {}
        piecewise_constant = {
            slot for slot, node in enumerate(nodes) if node.value is not None
        }
        for slot in program.needed(np.unique(results).tolist()):
            name, arguments, *_ = nodes[slot]
            sources = [
                (self._step[a], nodes[a].value if name in HAS_ORDER else None)
                for a in arguments
            ]
            key = (name, *sources)
            self._step[slot], slots = members.setdefault(key, (len(members) + 1, []))
            self._row[slot] = len(slots)
            slots.append(slot)
            if name in STAIRCASES or piecewise_constant.issuperset(arguments):
                piecewise_constant.add(slot)
        self._members = [slots for _, slots in members.values()]

        self.outputs = []
        nonzero = np.flatnonzero(results != program.zero)  # zeros are never written
        origins = np.take(self._step, results[nonzero])
        for step in np.unique(origins):
            entries = nonzero[origins == step]
            self.outputs.append((entries, self._operand(results[entries].tolist())))

        self.steps: list[Instruction] = []
        needed = {operand.step for _, operand in self.outputs} | {CONSTANTS}
        self.widest = max(program.inputs, 1)
        for slots in reversed(self._members):
            columns = zip(*(nodes[slot].arguments for slot in slots), strict=True)
            operands = [self._operand([*column]) for column in columns]
            freed = {operand.step for operand in operands} - needed
            needed |= freed
            first = nodes[slots[0]]
            is_flat = slots[0] in piecewise_constant
            self.steps.append(
                Instruction(first.name, operands, first.kind, is_flat, [*freed])
            )
            self.widest = max(self.widest, len(slots))
        self.steps.reverse()

    def _operand(self, slots: list[int]) -> Operand:
        step = self._step[slots[0]]
        if len(set(slots)) == 1:
            slots = slots[:1]  # one row is broadcast
        if step == CONSTANTS:
            values = [self._nodes[slot].value for slot in slots]
            column = np.array(values)[:, None, None]
            return Operand(step, column if len(slots) > 1 else values[0])
        rows = [self._row[slot] for slot in slots]
        if step != INPUTS and slots == self._members[step - 1]:
            return Operand(step, ...)  # all its rows
        in_order = rows == [*range(rows[0], rows[-1] + 1)]
        return Operand(
            step, slice(rows[0], rows[-1] + 1) if in_order else np.array(rows)
        )

    def run(
        self,
        inputs: Array,
        fetch: Callable[[list[Any], Operand], Any],
        apply: Callable[[Instruction, list[Any]], Any],
    ) -> Iterator[tuple[Array, slice, Any]]:
        """Each result's entries, points and value, in the arithmetic that is given."""
        for points in strips(inputs.shape[-1], self.widest):
            values = [inputs[..., points]]
            for step in self.steps:
                values.append(apply(step, [fetch(values, x) for x in step.operands]))
                for freed in step.freed:
                    values[freed] = None  # type: ignore[call-overload]
            for entries, operand in self.outputs:
                yield entries, points, fetch(values, operand)

    def write(self, inputs: Array, results: Array) -> None:
        """Write the values at inputs (inputs, m) into zeros (n, m)."""
        for entries, points, value in self.run(inputs[:, None], _fetch, _apply):
            results[entries, None, points] = value


def _fetch(values: list[Any], operand: Operand) -> Any:
    step, rows = operand
    return rows if step == CONSTANTS else values[step][rows]


def _apply(step: Instruction, arguments: list[Any]) -> Any:
    return OPERATIONS[step.name].function(*arguments)
