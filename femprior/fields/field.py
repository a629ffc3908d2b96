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
from femprior.fields.functions import Vectorised, pointwise
from femprior.fields.interpolant import Interpolant
from femprior.fields.symbolic import is_symbolic
from femprior.fields.values import ShapeError, is_nested, numbers, shape_of, stack

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

# A function is first called on this many points. No axis of its value is likely to have
# the same length, so the axis of the points can be told from the others.
PROBES = 59
# The `cost` of a function of floats. It is slow, and is treated as a simulator.
POINTWISE_COST = 512

Enclose = Callable[[Array], tuple[Array, Array]]

FieldLike: TypeAlias = Union[
    ArrayLike, Callable[..., object], "Field", Sequence["FieldLike"]
]
"""A constant, a function, a formula or SymPy expression, or nested lists of those."""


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
    formula: Formula | None = None  # None if the field is known only by its values
    written: Any = None  # what a formula or a constant was made from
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
        return stack(value, self.shape, theta.shape[1])

    @property
    def enclose(self) -> Enclose | None:
        """`Formula.enclose`, if the field is a formula that varies."""
        return self.formula.enclose if self.formula else None

    def rounding(self, theta: Array) -> Array:
        """The width (*shape, m) of a formula's enclosure at points (p, m), or else 0.

        It counts the digits that cancel within the formula.
        """
        if not self.enclose:
            return np.zeros((*self.shape, theta.shape[1]))
        low, high = self.enclose(theta[:, None])
        return np.nan_to_num(high - low, posinf=0)

    @cached_property
    def derivative(self) -> "Field | None":
        """The exact derivative (p, *shape), if known. See `Formula.derivative`."""
        if self.slope is not None:
            gradient = np.moveaxis(self.slope, -1, 0)
            return _from_constant(gradient, self.what, len(gradient))
        derivative = self.formula and self.formula.derivative()
        if derivative is None:
            return None
        return _from_formula(derivative, self.what, derivative.shape[0])

    def reshaped(self, shape: tuple[int, ...]) -> "Field":
        """The same entries in another shape."""
        if shape == self.shape:
            return self
        return replace(
            self,
            evaluate=partial(_reshaped, self, shape),
            shape=shape,
            constant=None if self.constant is None else self.constant.reshape(shape),
            slope=None if self.slope is None else self.slope.reshape(*shape, -1),
            formula=self.formula and self.formula.reshaped(shape),
            written=None,
        )


def _reshaped(field: Field, shape: tuple, theta: Array, roots: Array | None) -> Array:
    return field(theta, roots).reshape(*shape, theta.shape[1])


@np.errstate(all="ignore")
def tabulated(field: Field, domain: "Domain") -> Field:
    """A simulator's field, read from an interpolant wherever one follows it."""
    if field.cost < POINTWISE_COST or domain.dimension > MAX_MESHED:
        return field
    table = Interpolant(field, domain, simulator=True)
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


def as_field(
    spec: Any, *, what: str, names: tuple[str, ...], domain: "Domain"
) -> Field:
    """The field of a constant, a function, a formula, or nested lists of those."""
    if isinstance(spec, Field):
        return spec
    try:
        if _is_constant(spec):
            value = stack(spec, shape_of(spec), 1)[..., 0]
            return _from_constant(value, what, len(names))
        written = _written(spec)
    except ShapeError as error:
        remedy = "Give numbers, a function or a formula"
        raise InputError(f"{what} {error}. {remedy}.") from None
    if written is not None:
        return _from_written(written, what, names, domain)
    if not is_nested(spec):
        return _from_function(spec, what, names, domain)
    parts = [as_field(part, what=what, names=names, domain=domain) for part in spec]
    shapes = sorted({part.shape for part in parts})
    if len(shapes) > 1:
        fault = f"{what} has entries of shapes {shapes[0]} and {shapes[1]}"
        raise InputError(f"{fault}. Give them one shape.")
    shape = (len(parts), *shapes[0])
    cost = max(part.cost for part in parts)
    return Field(partial(_listed, parts), shape, what, what, cost=cost)


def _is_constant(spec: Any) -> bool:
    if is_nested(spec):
        return all(map(_is_constant, spec))
    is_function = callable(spec) and not hasattr(spec, "full")  # as QuTiP's objects are
    return not (is_function or isinstance(spec, str) or is_symbolic(spec))


def _written(spec: Any) -> Any:
    """The input as lists of formulas and numbers; None if it holds a function."""
    if is_nested(spec):
        entries = [_written(entry) for entry in spec]
        return None if any(entry is None for entry in entries) else entries
    if isinstance(spec, str) or is_symbolic(spec):
        return spec
    if isinstance(spec, Field):
        return spec.written
    return numbers(spec) if _is_constant(spec) else None


def _from_constant(value: Array, what: str, dimension: int) -> Field:
    value = np.array(value)  # a copy, so that the user's later changes do not reach it
    value.flags.writeable = False
    slope = np.broadcast_to(0.0, (*value.shape, dimension))
    return Field(None, value.shape, what, what, value, slope, written=value)


def _from_written(
    written: Any, what: str, names: tuple[str, ...], domain: "Domain"
) -> Field:
    """One formula for all entries, so that they share their terms and their calls."""
    data = {name: partial(_data_shape, domain, name) for name in domain.data}
    formula = Formula(written, names, what=what, data=data)
    columns = [domain.data[name] for name in formula.data]
    field = _from_formula(formula, what, len(names), columns)
    label = what if is_nested(written) else " ".join(str(written).split())
    return replace(field, label=label, written=written)


def _from_formula(
    formula: Formula, what: str, dimension: int, columns: Sequence[Callable] = ()
) -> Field:
    if formula.constant is not None:
        return _from_constant(formula.constant, what, dimension)
    return Field(
        partial(_evaluated, formula, columns),
        formula.shape,
        what,
        what,
        slope=formula.slope(),
        formula=None if columns else formula,
    )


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


def _data_shape(domain: "Domain", name: str) -> tuple[int, ...]:
    return domain.data[name](domain.sample(1)).shape[:-1]


def _evaluated(
    formula: Formula, columns: Sequence[Callable], theta: Array, roots: Array | None
) -> Array:
    data = [column(theta, roots) for column in columns]
    rows = [values[index] for values in data for index in np.ndindex(values.shape[:-1])]
    return formula.at(np.vstack([theta, *rows]) if rows else theta)


def _listed(parts: list[Field], theta: Array, roots: Array | None) -> list[Array]:
    return [
        part(theta, roots) if part.constant is None else part.constant for part in parts
    ]
