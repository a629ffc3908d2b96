"""A result in words, for its repr and for the command."""

from typing import TYPE_CHECKING

import numpy as np

from femprior.distributions import Curve, MeshPrior, PointMasses
from femprior.rounding import coordinate, rounded_down, rounded_up

if TYPE_CHECKING:
    from femprior.result.result import Result

# More parameters than this are not listed.
MAX_LISTED = 8


def summary(result: "Result") -> dict[str, str]:
    """Labels and their texts. Bounds are rounded to their safe side."""
    rows = {
        "target": ", ".join(result.targets),
        "n": f"{result.n:.10g}",
        "bound": rounded_down(result.bound),
        "rmse": rounded_down(result.rmse),
    }
    if result.upper is not None:
        rows["upper"] = rounded_up(result.upper)
    if result.ceiling is not None:
        rows["ceiling"] = rounded_up(result.ceiling) if np.isfinite(result.ceiling) else "none known"
    if result.energy is not None:
        rows["energy"] = f"{result.energy:.6g}"
    status = "converged" if result.converged else "not converged; the bound still holds"
    order = "" if result.order is None else f" of order {result.order}"
    rows["prior"] = _prior(result)
    rows["error"] = f"{result.discretization_error:.1e}, relative ({status})"
    rows["solver"] = f"{result.solver}, {result.unknowns:,} unknowns{order}"
    return rows


def _prior(result: "Result") -> str:
    prior = result.distribution
    if isinstance(prior, PointMasses):
        widths = np.ptp(prior.points, axis=1)
    else:
        widths = np.ptp(prior.bounds, axis=0) if isinstance(prior, Curve) else 2 * prior.outline.scale
    listed = list(zip(result.names, result.mode, widths, strict=True))
    place = ", ".join(f"{name}={coordinate(value, width)}" for name, value, width in listed[:MAX_LISTED])
    place += ", …" * (len(listed) > MAX_LISTED)
    if isinstance(prior, PointMasses):
        return f"{np.count_nonzero(prior.weights)} point masses, the heaviest at {place}"
    text = f"peaks at {place}" if isinstance(prior, MeshPrior) else f"lies on a curve, and peaks at {place}"
    return text + f"; {prior.boundary_mass:.1%} of it is on the boundary" * (prior.boundary_mass >= 5e-4)
