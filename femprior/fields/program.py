"""A straight list of NumPy calls, with constants folded and repeated terms computed once."""

from typing import Any

import numpy as np

from femprior.fields.operations import Operation

# Whole powers up to this are products: NumPy's `power` costs as much as dozens of those.
LARGEST_UNROLLED = 16
LINEAR: tuple[Operation, ...] = (np.add, np.subtract, np.negative, np.positive)
# Given real arrays these give real arrays, so they may overwrite an argument that is no longer needed.
IN_PLACE = (*LINEAR, np.multiply, np.divide, np.square, np.sqrt, np.exp, np.log, np.sin, np.cos)


class Program:
    """Values are known by their slot. The first slots hold the inputs, of which `variables` count as θ."""

    def __init__(self, inputs: int, variables: int) -> None:
        self.inputs = inputs
        self.constants: list[Any] = [None] * inputs  # per slot; None where the value varies
        self.degrees = [1] * variables + [2] * (inputs - variables)  # 0: constant, 1: affine, more: unknown
        self.steps: dict[tuple[Operation, tuple[int, ...]], int] = {}
        self.numbers: dict[str, int] = {}
        self.last_use: dict[int, int] = {}

    def number(self, value: Any) -> int:
        """The slot of a constant."""
        value = np.complex128(value) if np.iscomplexobj(value) else np.float64(value)
        key = repr(value)
        if key not in self.numbers:
            self.numbers[key] = self._slot(value, 0)
        return self.numbers[key]

    def apply(self, operation: Operation, *slots: int) -> int:
        """The slot of an operation's result. ArithmeticError if finite constants give one that is not."""
        known = [self.constants[slot] for slot in slots]
        if all(value is not None for value in known):
            value = operation(*known)
            if np.isfinite(known).all() and not np.isfinite(value):
                raise ArithmeticError(value, known)
            return self.number(value)
        exponent = known[-1] if operation is np.power else None
        if isinstance(exponent, float) and 0 < abs(exponent) <= LARGEST_UNROLLED and exponent % 0.5 == 0:
            return self._power(slots[0], exponent)
        if (operation, slots) not in self.steps:
            result = self.steps[operation, slots] = self._slot(None, self._degree(operation, slots))
            self.last_use |= dict.fromkeys(slots, result)
        return self.steps[operation, slots]

    def keep(self, slots: list[int]) -> None:
        """Mark the results, which `run` then never frees or overwrites."""
        self.last_use |= dict.fromkeys(slots, -1)

    def run(self, inputs: tuple[Any, ...]) -> list[Any]:
        """The value in every slot that is kept."""
        values = [*inputs, *self.constants[len(inputs) :]]
        owned: set[int] = set()  # slots whose memory nothing else can see
        for (operation, slots), result in self.steps.items():
            arguments = [values[slot] for slot in slots]
            spent = [slot for slot in slots if self.last_use[slot] == result]
            if operation in IN_PLACE:
                spare = next((values[slot] for slot in spent if slot in owned), None)
                values[result] = operation(*arguments, out=spare if _fits(spare, arguments) else None)
                owned.add(result)
            else:
                values[result] = operation(*arguments)
                owned.difference_update(slots)  # `real` gives a view
            for slot in spent:
                values[slot] = None
        return values

    def _slot(self, value: Any, degree: int) -> int:
        self.constants.append(value)
        self.degrees.append(degree)
        return len(self.constants) - 1

    def _degree(self, operation: Operation, slots: tuple[int, ...]) -> int:
        degrees = [self.degrees[slot] for slot in slots]
        if operation is np.multiply or (operation is np.divide and degrees[1] == 0):
            return min(sum(degrees), 2)
        return max(degrees) if operation in LINEAR else 2

    def _power(self, base: int, exponent: float) -> int:
        if exponent < 0:
            return self.apply(np.divide, self.number(1), self._power(base, -exponent))
        if exponent <= 1:
            return base if exponent == 1 else self.apply(np.sqrt, base)
        if exponent % 2 == 0:
            return self.apply(np.square, self._power(base, exponent / 2))
        rest = exponent % 1 or 1
        return self.apply(np.multiply, self._power(base, exponent - rest), self._power(base, rest))


def _fits(spare: Any, arguments: list[Any]) -> bool:
    """Whether an array can hold the result of an operation on these arguments."""
    return isinstance(spare, np.ndarray) and all(
        each.dtype == float and each.shape in ((), spare.shape) for each in arguments
    )
