"""The user's `direction`: the field v along which the bound varies the parameters."""

from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.derivative import GRADIENT_ERROR
from femprior.problem.cramer_rao import cramer_rao
from femprior.problem.periodic import require_periodic
from femprior.problem.semidefinite import Semidefinite
from femprior.problem.targets import SEARCHED_POINTS, Targets


def as_direction(
    spec: Any, targets: Targets, information: Semidefinite
) -> Field | str | None:
    """None, "gradient", "natural", or a checked field of shape (k, p)."""
    if spec is None:
        return None
    name = spec.strip() if isinstance(spec, str) else None
    if name == "natural":
        _require_identifiable(targets, information)
    if name in ("gradient", "natural"):
        return name
    parameters = targets.parameters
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
    require_periodic(field, parameters, "direction", continuous=False)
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


def _require_identifiable(targets: Targets, information: Semidefinite) -> None:
    theta = targets.parameters.check_points
    matrices = information.matrices(theta, strict=False)
    if np.isinf(cramer_rao(matrices, targets.gradients(theta))).all():
        raise InputError(
            'direction "natural" is F⁻¹∇β, but F is singular along the target '
            f"everywhere, as at {targets.parameters.place(theta[:, 0])}. "
            'Leave direction out, or give "gradient".'
        )
