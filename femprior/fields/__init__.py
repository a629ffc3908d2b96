"""Anything that depends on θ: constants, functions, formulas, and their derivatives."""

from femprior.fields.field import Field, FieldLike, as_field
from femprior.fields.functions import pointwise

__all__ = ["Field", "FieldLike", "as_field", "pointwise"]
