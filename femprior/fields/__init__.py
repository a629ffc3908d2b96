"""Anything that depends on θ: constants, functions, formulas, and their derivatives.

field        `Field`, and `as_field`, which makes one from the user's input.
parameters   Θ with the names of its parameters.
values       Nested lists of numbers and arrays as one array.

A formula:
formula      `Formula`, which ties the following together.
symbolic     SymPy's expressions as text.
syntax       Text to postfix terms.
compiler     Terms to a program, with the names, lists and messages.
program      A list of real operations.
operations   The value, slope and range of each operation. New functions go here.
forward      Derivatives, as further operations of a program.
terms        The parts of a program in which a narrow feature shows.
schedule     A program as few NumPy calls.
enclosure    A schedule run on intervals, by the rules in `intervals`.

A Python function:
functions    Calls on arrays, which `spot_checks` compares with single points.
derivative   Adaptive finite differences, on the rules in `stencils`.
interpolant  A piecewise interpolant, made of the Chebyshev `series`.
"""

from femprior.fields.field import Field, FieldLike, as_field
from femprior.fields.functions import pointwise

__all__ = ["Field", "FieldLike", "as_field", "pointwise"]
