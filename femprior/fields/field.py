"""One type for constants, functions, formulas and lists of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fields.formula import Formula
from femprior.fields.functions import REMEDY, Vectorised, pointwise
from femprior.fields.values import ShapeError, is_nested, shape_of, stack

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

# The batch that a function is first called with: a length that no axis of its value is likely to share.
PROBES = 59


@dataclass(frozen=True, eq=False)
class Field:
    """A function of θ with values of a fixed shape, real or complex."""

    evaluate: Callable[[Array, Array | None], Any] | None  # gives nested lists or an array; None if constant
    shape: tuple[int, ...]
    what: str  # the argument it was given as, for messages
    label: str  # the formula or the function's name, else `what`
    constant: Array | None = None
    slope: Array | None = None  # the gradient (*shape, p), if the field is certain to be affine

    @np.errstate(all="ignore")
    def __call__(self, theta: Array, roots: Array | None = None) -> Array:
        """The values (*shape, m) at points (p, m). Do not write to them; NaN and inf are passed on."""
        value = self.constant if self.evaluate is None else self.evaluate(theta, roots)
        try:
            return stack(value, self.shape, theta.shape[1])
        except ShapeError as error:
            raise InputError(f"The value of {self.what} {error}. {REMEDY}") from None

    def reshaped(self, shape: tuple[int, ...]) -> "Field":
        """The same entries in another shape."""
        if shape == self.shape:
            return self
        constant = None if self.constant is None else self.constant.reshape(shape)
        slope = None if self.slope is None else self.slope.reshape(*shape, -1)
        return Field(partial(_reshaped, self, shape), shape, self.what, self.label, constant, slope)


def as_field(spec: Any, *, what: str, names: tuple[str, ...], domain: "Domain") -> Field:
    """The field of a constant, a function, a formula, or nested lists of those."""
    if isinstance(spec, Field):
        return spec
    if isinstance(spec, str):
        return _from_formula(spec, what, names, domain)
    if _is_function(spec):
        return _from_function(spec, what, names, domain)
    if _is_constant(spec):
        try:
            return _from_constant(stack(spec, shape_of(spec), 1)[..., 0], what, what, len(names))
        except ShapeError as error:
            raise InputError(f"{what} {error}. Give numbers, a function or a formula.") from None
    return _from_parts([as_field(part, what=what, names=names, domain=domain) for part in spec], what)


def _is_function(spec: Any) -> bool:
    return callable(spec) and not hasattr(spec, "full")  # QuTiP's objects are callable


def _is_constant(spec: Any) -> bool:
    if is_nested(spec):
        return all(map(_is_constant, spec))
    return not (isinstance(spec, str) or _is_function(spec))


def _from_constant(value: Array, what: str, label: str, dimension: int) -> Field:
    value = np.array(value)  # a copy, so that the user's later changes do not reach it
    value.flags.writeable = False
    return Field(None, value.shape, what, label, value, np.broadcast_to(0.0, (*value.shape, dimension)))


def _from_formula(text: str, what: str, names: tuple[str, ...], domain: "Domain") -> Field:
    data = {name: partial(_data_shape, domain, name) for name in domain.data}
    formula = Formula(text, names, what=what, data=data)
    label = " ".join(text.split())
    if formula.constant is not None:
        return _from_constant(formula.constant, what, label, len(names))
    columns = [domain.data[name] for name in formula.data]
    return Field(partial(_evaluated, formula, columns), formula.shape, what, label, slope=formula.slope())


def _from_function(
    function: Callable[..., Any], what: str, names: tuple[str, ...], domain: "Domain"
) -> Field:
    vectorised, theta = Vectorised(function, what, names), domain.sample(PROBES)
    with np.errstate(all="ignore"):
        first = vectorised.checked(theta)
    evaluate = vectorised if first.strides[-1] else partial(vectorised.unvarying, first[..., :1])
    name = getattr(function.function if isinstance(function, pointwise) else function, "__name__", "")
    return Field(evaluate, first.shape[:-1], what, name if name.isidentifier() else what)


def _from_parts(parts: list[Field], what: str) -> Field:
    shapes = sorted({part.shape for part in parts})
    if len(shapes) > 1:
        raise InputError(f"{what} has entries of shapes {shapes[0]} and {shapes[1]}. Give them one shape.")
    constants = [part.constant for part in parts if part.constant is not None]
    slopes = [part.slope for part in parts if part.slope is not None]
    if len(constants) == len(parts):
        return _from_constant(np.array(constants), what, what, slopes[0].shape[-1])
    slope = np.array(slopes) if len(slopes) == len(parts) else None
    return Field(partial(_listed, parts), (len(parts), *shapes[0]), what, what, slope=slope)


def _data_shape(domain: "Domain", name: str) -> tuple[int, ...]:
    return domain.data[name](domain.sample(1)).shape[:-1]


def _evaluated(
    formula: Formula, columns: list[Callable[..., Array]], theta: Array, roots: Array | None
) -> Any:
    return formula(*theta, *(np.asarray(column(theta, roots), float) for column in columns))


def _listed(parts: list[Field], theta: Array, roots: Array | None) -> list[Array]:
    return [part(theta, roots) if part.constant is None else part.constant for part in parts]


def _reshaped(field: Field, shape: tuple[int, ...], theta: Array, roots: Array | None) -> Array:
    return field(theta, roots).reshape(*shape, theta.shape[1])
