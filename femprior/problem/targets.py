"""What is estimated, and the direction in which the bound varies the parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from femprior.arrays import EPSILON, Array
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.derivative import GRADIENT_ERROR, gradient
from femprior.fields.formula import listed
from femprior.fields.parameters import Parameters
from femprior.fields.values import is_nested

# A relative spread that is only rounding.
CONSTANT = 8 * EPSILON
# So many points are searched before a target or a direction is refused as trivial.
SEARCHED_POINTS = 8192


@dataclass(frozen=True, eq=False)
class Targets:
    """The k functions β of the parameters that are estimated, with their names."""

    field: Field  # (k,)
    names: tuple[str, ...]
    parameters: Parameters

    @classmethod
    def of(cls, spec: Any, parameters: Parameters) -> "Targets":
        p = len(parameters.names)
        if spec is None or (isinstance(spec, str) and spec.strip() == "all"):
            identity = Field(_every, (p,), "target", "all", slope=np.eye(p))
            return cls(identity, parameters.names, parameters)
        entries = spec if is_nested(spec) else [spec]
        if isinstance(spec, str) and spec not in parameters.names:
            entries = listed(spec, what="target")
        parts = [
            parameters.field(_quoted(entry, parameters.names), "target")
            for entry in entries
        ]
        shapes = [part.shape for part in parts]
        if not parts or (any(shapes) and (len(parts) > 1 or len(shapes[0]) > 1)):
            shape = (
                (len(parts), *max(shapes, default=())) if len(parts) != 1 else shapes[0]
            )
            raise InputError(
                f"target has shape {shape}. Give one scalar field, or a list of them."
            )
        labels = [part.label.replace("`", "") for part in parts]
        field = parameters.field(parts, "target") if len(parts) > 1 else parts[0]
        count = field.shape[0] if field.shape else 1
        labels *= count // len(labels)
        names = [
            f"{label} {j + 1}" if labels.count(label) > 1 else label
            for j, label in enumerate(labels)
        ]
        targets = cls(field.reshaped((count,)), tuple(names), parameters)
        targets._require_variation()
        return targets

    def values(self, theta: Array, roots: Array | None = None) -> Array:
        """β (k, m). It may be NaN or infinite at single points, but not on a region."""
        values = self.field(theta, roots)
        if not np.isfinite(values).all():
            beside = self.parameters.beside(theta[:, ~np.isfinite(values).all(axis=0)])
            beside = beside[:, self.parameters.domain.contains(beside)]
            self.parameters.real(self.field(beside), beside, "target")
        return values.real

    def gradients(self, theta: Array) -> Array:
        """∇β (k, p, m)."""
        slope = self.field.slope
        if slope is not None:
            return np.broadcast_to(slope[..., None], (*slope.shape, theta.shape[1]))
        if self.field.derivative is None:
            return gradient(self.values, theta, self.parameters.domain).swapaxes(0, 1)
        return self.field.derivative(theta).real.swapaxes(0, 1)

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
            name = (
                "The target"
                if self.names[j] == "target"
                else f"The target {self.names[j]!r}"
            )
            raise InputError(
                f"{name} is constant (value {values[j, 0]:.6g}), so there is nothing "
                f"to estimate. Give a function of {', '.join(self.parameters.names)}."
            )


def as_direction(spec: Any, targets: Targets) -> Field | str | None:
    """None, "gradient", "natural", or a checked field of shape (k, p)."""
    parameters = targets.parameters
    if spec is None or (
        isinstance(spec, str) and spec.strip() in ("gradient", "natural")
    ):
        return spec and spec.strip()
    k = len(targets.names)
    p = len(parameters.names)
    try:
        field = parameters.field(spec, "direction")
    except InputError as error:
        if isinstance(spec, str) and spec.isalpha():
            raise InputError(
                f'{error} The named directions are "gradient" and "natural".'
            ) from None
        raise
    shapes = [(k, p), tuple(size for size in (k, p) if size > 1)]
    if k == 1:
        shapes.append((p,))
    if field.shape not in shapes:
        wanted = (
            f"{p} entries, one per parameter"
            if k == 1
            else f"{k} rows of {p}, or choose one target"
        )
        raise InputError(
            f"direction has shape {field.shape}, but there are {k} target(s) and {p} "
            f"parameter(s). Give {wanted}."
        )
    field = field.reshaped((k, p))
    if not (
        _moves(field, targets, parameters.check_points)
        or _moves(field, targets, parameters.domain.sample(SEARCHED_POINTS))
    ):
        raise InputError(
            f"direction never moves the target {', '.join(targets.names)}: v·∇β is 0 "
            f"everywhere, as at {parameters.place(parameters.check_points[:, 0])}, so "
            "the bound would be 0. Give it a part along the target's gradient, or "
            "leave it out."
        )
    return field


def _moves(direction: Field, targets: Targets, theta: Array) -> bool:
    """Whether N = Σ v·∇β is more than rounding at any of the points."""
    v = targets.parameters.real(direction(theta), theta, "direction")
    terms = v * targets.gradients(theta)
    error = GRADIENT_ERROR * np.abs(terms).sum(axis=(0, 1))
    return bool((np.abs(terms.sum(axis=(0, 1))) > error).any())


def _is_constant(values: Array) -> Array:
    return np.ptp(values, axis=1) <= CONSTANT * np.abs(values).max(axis=1)


def _quoted(entry: Any, names: tuple[str, ...]) -> Any:
    """A parameter's name is that parameter, even if it does not read as a formula."""
    if isinstance(entry, str) and entry in names and not entry.isidentifier():
        return f"`{entry}`"
    return entry


def _every(theta: Array, roots: Array | None) -> Array:
    return theta
