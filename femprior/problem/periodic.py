"""The check that a function of θ is periodic on every circle of Θ."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array
from femprior.domains.mesh import ROUNDING
from femprior.errors import InputError
from femprior.fields.parameters import Parameters
from femprior.models.regularity import OUT_OF_RANGE

# The spacing of the points on either side of a cut, as a share of the period.
STEP = 4e-6
# A continuous function may bend so many times more at the cut than beside it. That
# leaves room for the cusp of a square root.
BENDING = 16


def require_periodic(
    f: Callable[[Array], Array], parameters: Parameters, what: str, *, continuous: bool
) -> None:
    """Refuse an f, from (p, m) to (..., m), that differs after a whole turn.

    If it must be `continuous`, also refuse a jump where the circle is cut. Jumps are
    otherwise sought only between the two ends, and this one would go unseen.
    """
    for axis in np.flatnonzero(parameters.domain.periodic).tolist():
        name = parameters.names[axis]
        low, high = parameters.domain.bounds[:, axis]
        fault = _after_a_turn(f, parameters, axis)
        if continuous and not fault:
            fault = _at_the_cut(f, parameters, axis)
        if fault:
            raise InputError(
                f"{what} is not periodic in {name} on the circle from {low:.10g} to "
                f"{high:.10g}: {fault}. Give exactly one period, such as (-pi, pi), or "
                "use an interval. To estimate the angle itself, give its name as the "
                "target."
            )


def _after_a_turn(
    f: Callable[[Array], Array], parameters: Parameters, axis: int
) -> str | None:
    theta = parameters.check_points
    turned = theta.copy()
    turned[axis] += parameters.width[axis]
    before = f(theta).reshape(-1, theta.shape[1])
    try:
        after = f(turned).reshape(before.shape)
    except OUT_OF_RANGE:
        return "it is not valid after a whole turn"
    finite = np.isfinite(before)
    sizes = np.abs(before).max(axis=1, keepdims=True, where=finite, initial=0)
    allowed = INPUT_ROUNDING * sizes + ROUNDING * sizes.max()
    with np.errstate(invalid="ignore"):
        differs = (finite & ~(np.abs(after - before) <= allowed)).any(axis=0)
    if not differs.any():
        return None
    place = parameters.place(theta[:, differs.argmax()])
    return f"its value at {place} is not the same after a whole turn"


def _at_the_cut(
    f: Callable[[Array], Array], parameters: Parameters, axis: int
) -> str | None:
    """A jump shows in the third difference across the cut, and a kink does not."""
    offsets = STEP * parameters.width[axis] * (np.arange(6) - 2.5)
    theta = parameters.samples.repeat(len(offsets), axis=1)
    theta[axis] = np.resize(parameters.domain.bounds[0, axis] + offsets, theta.shape[1])
    values = f(parameters.domain.wrap(theta)).reshape(-1, len(offsets))
    with np.errstate(invalid="ignore"):
        before, left, right, after = np.diff(values, 2).T
        rounding = 8 * ROUNDING * np.abs(values[np.isfinite(values)]).max(initial=0)
        allowed = BENDING * (np.abs(before) + np.abs(after)) + rounding
        jumps = (np.abs(right - left) > allowed).any()
    if not jumps:
        return None
    return "it jumps at the cut (if that is only a steep edge, cut elsewhere)"
