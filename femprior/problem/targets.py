"""The targets β: the functions of the parameters that are estimated."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from femprior.arrays import EPSILON, Array, all_finite, finite_or_zero
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.derivative import gradient
from femprior.fields.formula import listed
from femprior.fields.parameters import Parameters
from femprior.fields.stencils import beside
from femprior.fields.values import is_nested
from femprior.problem.periodic import require_periodic

# A target is constant if its range is at most this share of its size.
CONSTANT_RANGE = 8 * EPSILON
# So many points are searched before a target or a direction is refused as trivial.
SEARCHED_POINTS = 8192


@dataclass(frozen=True, eq=False)
class Targets:
    """The k functions β of the parameters that are estimated, with their names.

    An angle θ on a circle of radius R counts as the two functions R cos(θ/R) and
    R sin(θ/R). Their squared errors add up to the square of the chord.

    Attributes
    ----------
    field : Field
        β, of shape (k,).
    estimated : tuple of str
        The names of the targets as they were given, with one for each angle.
    axes : tuple of int or None
        For each of those, its parameter if it is an angle.
    """

    field: Field
    estimated: tuple[str, ...]
    axes: tuple[int | None, ...]
    parameters: Parameters

    @classmethod
    def of(cls, spec: Any, parameters: Parameters) -> "Targets":
        p = len(parameters.names)
        if spec is None or (isinstance(spec, str) and spec.strip() == "all"):
            if not parameters.domain.periodic.any():
                identity = Field(_identity, (p,), "target", "all", slope=np.eye(p))
                return cls(identity, parameters.names, (None,) * p, parameters)
            spec = list(parameters.names)
        parts = _parts(spec, parameters)
        labels = []
        axes = []
        functions = []
        for part in parts:
            count = prod(part.shape)
            labels += [part.label.replace("`", "")] * count
            axis = _angle(part, parameters)
            axes += [axis] * count
            if axis is None:
                what = f"The target {labels[-1]!r}"
                require_periodic(part, parameters, what, continuous=True)
                functions.append(part)
            else:
                functions += _chord(axis, parameters)
        names = [
            f"{label} {j + 1}" if labels.count(label) > 1 else label
            for j, label in enumerate(labels)
        ]
        if len(functions) == 1:
            field = functions[0].reshaped((len(labels),))
        else:
            field = parameters.field(functions, "target")
        targets = cls(field, tuple(names), tuple(axes), parameters)
        if not isinstance(spec, Field):  # along a curve, a target may be constant
            targets._require_variation()
        return targets

    @property
    def slope(self) -> Array | None:
        """The constant ∇β (k, p), if the targets are certain to be affine."""
        return self.field.slope

    @property
    def has_angles(self) -> bool:
        return len(self.names) > len(self.estimated)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the k functions."""
        names = []
        for name, axis in zip(self.estimated, self.axes, strict=True):
            names += [name] if axis is None else [f"cos({name})", f"sin({name})"]
        return tuple(names)

    def to_estimates(self, values: Array) -> Array:
        """The `estimated` targets for values (k, ...) of β: each pair as its angle."""
        rows = iter(values)
        estimates = []
        for axis in self.axes:
            row = next(rows)
            if axis is not None:
                low, high = self.parameters.domain.bounds[:, axis]
                angle = _radius(axis, self.parameters) * np.arctan2(next(rows), row)
                row = low + (angle - low) % (high - low)
            estimates.append(row)
        return np.array(estimates)

    def from_estimates(self, estimates: Array) -> Array:
        """The values (k, ...) of β for the `estimated` targets."""
        rows = []
        for row, axis in zip(estimates, self.axes, strict=True):
            if axis is None:
                rows.append(row)
            else:
                radius = _radius(axis, self.parameters)
                rows += [radius * np.cos(row / radius), radius * np.sin(row / radius)]
        return np.array(rows)

    def values(self, theta: Array, roots: Array | None = None) -> Array:
        """β (k, m). It may be NaN or infinite at single points, but not on a region."""
        values = self.field(theta, roots)
        if not np.isfinite(values).all():
            domain = self.parameters.domain
            near = beside(domain, theta[:, ~all_finite(values)])
            near = near[:, domain.contains(near)]
            self.parameters.real(self.field(near), near, "target")
        return values.real

    def gradients(self, theta: Array) -> Array:
        """∇β (k, p, m)."""
        slope = self.field.slope
        if slope is not None:
            return np.broadcast_to(slope[..., None], (*slope.shape, theta.shape[1]))
        if self.field.derivative is None:
            return gradient(self.values, theta, self.parameters.domain).swapaxes(0, 1)
        return self.field.derivative(theta).real.swapaxes(0, 1)

    def rounding(self, theta: Array) -> Array:
        """How far (m,) the computed targets may lie from the exact ones."""
        errors = self.field.rounding(theta).real
        if not self.field.enclose and self.slope is None:
            errors = EPSILON * np.abs(finite_or_zero(self.values(theta)))
        return np.linalg.norm(errors, axis=0)

    def _require_variation(self) -> None:
        theta = self.parameters.check_points
        values = self.parameters.real(self.field(theta), theta, "target")
        if self.field.slope is not None:
            constant = ~self.field.slope.any(axis=1)
        else:
            constant = _is_constant(values)
            if constant.any():
                many = self.parameters.domain.sample(SEARCHED_POINTS)
                constant &= _is_constant(self.values(many))
        if constant.any():
            j = constant.argmax()
            name = "The target"
            if self.names[j] != "target":
                name += f" {self.names[j]!r}"
            raise InputError(
                f"{name} is constant (value {values[j, 0]:.6g}), so there is nothing "
                f"to estimate. Give a function of {', '.join(self.parameters.names)}."
            )


def _parts(spec: Any, parameters: Parameters) -> list[Field]:
    """The scalar fields that the user has listed, or a single field of them all."""
    entries = spec if is_nested(spec) else [spec]
    if isinstance(spec, str) and spec not in parameters.names:
        entries = listed(spec, what="target")
    parts = [
        parameters.field(_quoted(entry, parameters.names), "target")
        for entry in entries
    ]
    shape = max((part.shape for part in parts), default=())
    if len(parts) != 1:
        shape = len(parts), *shape
    if len(shape) > 1 or 0 in shape:
        raise InputError(
            f"target has shape {shape}. Give one scalar field, or a list of them."
        )
    return parts


def _angle(target: Field, parameters: Parameters) -> int | None:
    """The periodic parameter that a scalar target is equal to, if any."""
    theta = parameters.samples
    for axis in np.flatnonzero(parameters.domain.periodic).tolist():
        if np.array_equal(target(theta), theta[axis]) and target.slope is not None:
            return axis
    return None


def _radius(axis: int, parameters: Parameters) -> float:
    return float(parameters.width[axis] / (2 * np.pi))


def _chord(axis: int, parameters: Parameters) -> list[Field]:
    """The two coordinates in the plane of a point on a parameter's circle."""
    radius = _radius(axis, parameters)
    angle = f"`{parameters.names[axis]}` / {radius}"
    return [
        parameters.field(f"{radius} * {function}({angle})", "target")
        for function in ("cos", "sin")
    ]


def _is_constant(values: Array) -> Array:
    return np.ptp(values, axis=1) <= CONSTANT_RANGE * np.abs(values).max(axis=1)


def _quoted(entry: Any, names: tuple[str, ...]) -> Any:
    """A parameter's name is that parameter, even if it does not read as a formula."""
    if isinstance(entry, str) and entry in names and not entry.isidentifier():
        return f"`{entry}`"
    return entry


def _identity(theta: Array, roots: Array | None) -> Array:
    return theta
