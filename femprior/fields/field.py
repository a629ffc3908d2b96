"""One type for constants, functions, formulas and lists of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

from femprior.arrays import Array, all_finite
from femprior.domains.domain import MAX_MESHED
from femprior.errors import InputError
from femprior.fields.formula import Formula
from femprior.fields.functions import REMEDY, Vectorised, pointwise
from femprior.fields.interpolant import Interpolant
from femprior.fields.values import ShapeError, is_nested, shape_of, stack

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

# The batch that a function is first called with: a length that no axis of its value is
# likely to share.
PROBES = 59
POINTWISE_COST = 512  # a function of floats is slow, and may be a simulator

Enclose = Callable[[Array], tuple[Array, Array]]

FieldLike: TypeAlias = Union[
    ArrayLike, Callable[..., object], "Field", Sequence["FieldLike"]
]
"""A constant, a function of the parameters, a formula, or nested lists of those."""


@dataclass(frozen=True, eq=False)
class Field:
    """A function of θ with values of a fixed shape, real or complex."""

    # It gives nested lists or an array. None if the field is constant.
    evaluate: Callable[[Array, Array | None], Any] | None
    shape: tuple[int, ...]
    what: str  # the argument it was given as, for messages
    label: str  # the formula or the function's name, else `what`
    constant: Array | None = None
    # The gradient (*shape, p), if the field is certain to be affine.
    slope: Array | None = None
    # Bounds (*shape, m) on the values over m convex hulls with vertices (p, V, m), as
    # from `Formula.enclose`. None if the field is known only by its values.
    enclose: Enclose | None = None
    differentiate: Callable[[], "Field | None"] | None = None  # makes `derivative`
    cost: int = 1  # of one value, in operations on one entry of an array
    # The known error of the values, as a share of the largest and of each one itself.
    noise: float = 0.0
    relative_noise: float = 0.0

    @np.errstate(all="ignore")
    def __call__(self, theta: Array, roots: Array | None = None) -> Array:
        """The read-only values (*shape, m) at points (p, m). NaN and inf pass.

        `roots` are the points' cells in the domain's mesh, if known.
        """
        value = self.constant if self.evaluate is None else self.evaluate(theta, roots)
        try:
            return stack(value, self.shape, theta.shape[1])
        except ShapeError as error:
            raise InputError(f"The value of {self.what} {error}. {REMEDY}") from None

    @cached_property
    def derivative(self) -> "Field | None":
        """The exact derivative (p, *shape), if known. See `Formula.derivative`."""
        if self.slope is not None:
            gradient = np.moveaxis(self.slope, -1, 0)
            return _from_constant(gradient, self.what, self.what, len(gradient))
        return None if self.differentiate is None else self.differentiate()

    def reshaped(self, shape: tuple[int, ...]) -> "Field":
        """The same entries in another shape."""
        return self if shape == self.shape else _View(self, shape).as_field()


@np.errstate(all="ignore")
def tabulated(field: Field, domain: "Domain") -> Field:
    """A simulator's field, read from an interpolant wherever one follows it."""
    if field.cost < POINTWISE_COST or domain.dimension > MAX_MESHED:
        return field
    table = Interpolant(field, domain, noisy=True)
    return replace(
        field,
        evaluate=partial(_looked_up, field, table),
        noise=table.noise,
        relative_noise=table.relative_noise,
    )


def _looked_up(
    field: Field, table: Interpolant, theta: Array, roots: Array | None
) -> Array:
    values = table.values(theta).reshape(*field.shape, theta.shape[1])
    rest = ~all_finite(values)
    if rest.any():
        values[..., rest] = field(theta[:, rest])
    return values


@dataclass(frozen=True)
class _View:
    """The entries of a field in another shape, after two of its axes are swapped."""

    field: Field
    shape: tuple[int, ...]
    swap: tuple[int, int] = (0, 0)

    def as_field(self) -> Field:
        field = self.field
        constant = (
            None
            if field.constant is None
            else self.arrange(field.constant[..., None])[..., 0]
        )
        slope = None if field.slope is None else self.arrange(field.slope)
        enclose = None if field.enclose is None else self.enclose
        return Field(
            self.evaluate,
            self.shape,
            field.what,
            field.label,
            constant,
            slope,
            enclose,
            self.differentiate,
            field.cost,
            field.noise,
            field.relative_noise,
        )

    def arrange(self, values: Array) -> Array:
        return values.swapaxes(*self.swap).reshape(*self.shape, values.shape[-1])

    def evaluate(self, theta: Array, roots: Array | None) -> Array:
        return self.arrange(self.field(theta, roots))

    def enclose(self, vertices: Array) -> tuple[Array, Array]:
        assert self.field.enclose is not None
        low, high = self.field.enclose(vertices)
        return self.arrange(low), self.arrange(high)

    def differentiate(self) -> Field | None:
        derivative = self.field.derivative
        if derivative is None:
            return None
        swap = (self.swap[0] + 1, self.swap[1] + 1)
        return _View(derivative, (derivative.shape[0], *self.shape), swap).as_field()


def as_field(
    spec: Any, *, what: str, names: tuple[str, ...], domain: "Domain"
) -> Field:
    """The field of a constant, a function, a formula, or nested lists of those."""
    if isinstance(spec, Field):
        return spec
    if isinstance(spec, str):
        return _from_text(spec, what, names, domain)
    if _is_function(spec):
        return _from_function(spec, what, names, domain)
    if _is_constant(spec):
        try:
            return _from_constant(
                stack(spec, shape_of(spec), 1)[..., 0], what, what, len(names)
            )
        except ShapeError as error:
            raise InputError(
                f"{what} {error}. Give numbers, a function or a formula."
            ) from None
    return _from_parts(
        [as_field(part, what=what, names=names, domain=domain) for part in spec], what
    )


def _is_function(spec: Any) -> bool:
    return callable(spec) and not hasattr(spec, "full")  # QuTiP's objects are callable


def _is_constant(spec: Any) -> bool:
    if is_nested(spec):
        return all(map(_is_constant, spec))
    return not (isinstance(spec, str) or _is_function(spec))


def _from_constant(value: Array, what: str, label: str, dimension: int) -> Field:
    value = np.array(value)  # a copy, so that the user's later changes do not reach it
    value.flags.writeable = False
    slope = np.broadcast_to(0.0, (*value.shape, dimension))
    return Field(
        None, value.shape, what, label, value, slope, partial(_enclose_constant, value)
    )


def _enclose_constant(value: Array, vertices: Array) -> tuple[Array, Array]:
    values = np.broadcast_to(value[..., None], (*value.shape, vertices.shape[-1]))
    return values, values


def _from_text(text: str, what: str, names: tuple[str, ...], domain: "Domain") -> Field:
    data = {name: partial(_data_shape, domain, name) for name in domain.data}
    formula = Formula(text, names, what=what, data=data)
    columns = [domain.data[name] for name in formula.data]
    return _from_formula(formula, columns, what, " ".join(text.split()), len(names))


def _from_formula(
    formula: Formula,
    columns: list[Callable[..., Array]],
    what: str,
    label: str,
    dimension: int,
) -> Field:
    if formula.constant is not None:
        return _from_constant(formula.constant, what, label, dimension)
    return Field(
        partial(_evaluated, formula, columns),
        formula.shape,
        what,
        label,
        slope=formula.slope(),
        enclose=None if formula.data else formula.enclose,
        differentiate=partial(_differentiate_formula, formula, what, dimension),
    )


def _differentiate_formula(formula: Formula, what: str, dimension: int) -> Field | None:
    derivative = formula.derivative()
    if derivative is None:
        return None
    return _from_formula(derivative, [], what, what, dimension)


def _from_function(
    function: Callable[..., Any], what: str, names: tuple[str, ...], domain: "Domain"
) -> Field:
    vectorised = Vectorised(function, what, names)
    theta = domain.sample(PROBES)
    with np.errstate(all="ignore"):
        shape = vectorised.checked(theta).shape[:-1]
    cost = 1
    if isinstance(function, pointwise):
        cost = POINTWISE_COST
        function = function.function
    name = getattr(function, "__name__", "")
    label = name if name.isidentifier() else what
    return Field(vectorised, shape, what, label, cost=cost)


def _from_parts(parts: list[Field], what: str) -> Field:
    shapes = sorted({part.shape for part in parts})
    if len(shapes) > 1:
        raise InputError(
            f"{what} has entries of shapes {shapes[0]} and {shapes[1]}. Give them one "
            "shape."
        )
    constants = [part.constant for part in parts if part.constant is not None]
    slopes = [part.slope for part in parts if part.slope is not None]
    if len(constants) == len(parts):
        return _from_constant(np.array(constants), what, what, slopes[0].shape[-1])
    slope = np.array(slopes) if len(slopes) == len(parts) else None
    enclosures = [part.enclose for part in parts if part.enclose is not None]
    return Field(
        partial(_listed, parts),
        (len(parts), *shapes[0]),
        what,
        what,
        slope=slope,
        cost=max(part.cost for part in parts),
        enclose=partial(_enclose_parts, enclosures)
        if len(enclosures) == len(parts)
        else None,
        differentiate=partial(_differentiate_parts, parts, what),
    )


def _enclose_parts(enclosures: list[Enclose], vertices: Array) -> tuple[Array, Array]:
    lows, highs = zip(*(enclose(vertices) for enclose in enclosures), strict=True)
    return np.array(lows), np.array(highs)


def _differentiate_parts(parts: list[Field], what: str) -> Field | None:
    derivatives = [part.derivative for part in parts if part.derivative is not None]
    if len(derivatives) < len(parts):
        return None
    listed = _from_parts(derivatives, what)
    count, dimension, *shape = listed.shape
    return _View(listed, (dimension, count, *shape), swap=(0, 1)).as_field()


def _data_shape(domain: "Domain", name: str) -> tuple[int, ...]:
    return domain.data[name](domain.sample(1)).shape[:-1]


def _evaluated(
    formula: Formula,
    columns: list[Callable[..., Array]],
    theta: Array,
    roots: Array | None,
) -> Any:
    return formula(
        *theta, *(np.asarray(column(theta, roots), float) for column in columns)
    )


def _listed(parts: list[Field], theta: Array, roots: Array | None) -> list[Array]:
    return [
        part(theta, roots) if part.constant is None else part.constant for part in parts
    ]
