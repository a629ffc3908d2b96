"""A result in words, for its repr and for the command."""

from typing import TYPE_CHECKING

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior, PointMasses
from femprior.plotting.geometry import around
from femprior.plotting.peaks import other_peaks
from femprior.rounding import coordinate, rounded_down, rounded_up

if TYPE_CHECKING:
    from femprior.result.result import Result

# More parameters or places than this are not listed.
MAX_LISTED = 8
# The `solver` of a result whose bound is the overlap bound.
OVERLAP_SOLVER = "conditional gradient"
# The least mass on the boundary that does not print as 0.0%.
NOTABLE_MASS = 5e-4
# The words for two points, by the least overlap that earns them.
LIKENESS = {
    0.9: "give almost the same data",
    0.3: "give similar data",
    0.0: "can be mistaken for each other",
}


def summary(result: "Result") -> dict[str, str]:
    """Labels and their texts. Bounds are rounded to their safe side."""
    rows = {
        "target": result.estimated,
        "n": f"{result.n:.10g}",
        "bound": rounded_down(result.bound),
        "rmse": rounded_down(result.rmse),
    }
    for label, value in (("upper", result.upper), ("ceiling", result.ceiling)):
        if value is not None:
            rows[label] = rounded_up(value) if np.isfinite(value) else "none known"
    if result.energy is not None:
        rows["energy"] = f"{result.energy:.6g}"
    status = "converged" if result.converged else "not converged; the bound still holds"
    order = "" if result.order is None else f" of order {result.order}"
    if result.method == "minimax":
        rows["argument"] = _argument(result)
    rows["prior"] = _prior(result)
    if result.ties is not None and result.ties.size:
        rows["tie"] = f"it is as hard at {_places(result, result.ties)}"
    if words := _ambiguity(result):
        rows["confusion"] = words
    rows["error"] = f"{result.discretization_error:.1e}, relative ({status})"
    rows["solver"] = f"{result.solver}, {result.unknowns:,} unknowns{order}"
    return rows


def ambiguity_in_words(names: tuple[str, ...], pair: Array, overlap: float) -> str:
    """A clause on two points (p, 2), such as "x=5 and x=105 give similar data"."""
    gaps = np.abs(pair[:, 1] - pair[:, 0])
    # Three digits of each gap are shown, unless it is only the search's noise.
    shares = gaps / np.abs(pair).max(axis=1).clip(1e-300)
    widths = np.where(shares > 1e-3 * shares.max(), 100 * gaps, 0)
    first, second = (_place(names, point, widths) for point in pair.T)
    likeness = next(words for least, words in LIKENESS.items() if overlap >= least)
    both = f"{first} and {second}" if len(names) == 1 else f"({first}) and ({second})"
    return f"{both} {likeness}"


def _argument(result: "Result") -> str:
    if not isinstance(result.distribution, PointMasses):
        return "the Gill-Levit bound, from the Fisher information"
    if result.solver == OVERLAP_SOLVER:
        return "the overlap bound of the point masses"
    return "the exact Bayes risk of the point masses"


def _ambiguity(result: "Result") -> str | None:
    """The pair of point masses that adds most to the bound by itself."""
    prior = result.distribution
    if not isinstance(prior, PointMasses) or prior.overlaps is None:
        return None
    # A result holds no values of the targets, unless they are parameters.
    points = prior.points
    scale = np.isin(result.names, result.targets) * 1.0
    if not set(result.targets) <= set(result.names):
        scale = 1 / np.ptp(points, axis=1).clip(1e-300)
    others = np.repeat(points[:, None], points.shape[1], axis=1)
    steps = around(prior.outline, others, points[..., None]) - points[..., None]
    gaps = ((steps.T * scale) ** 2).sum(axis=2)
    scores = np.outer(prior.weights, prior.weights) * prior.overlaps**2 * gaps
    if not scores.any():
        return None
    best = np.unravel_index(scores.argmax(), scores.shape)
    pair = sorted(best, key=lambda i: tuple(scale * points[:, i]))
    overlap = prior.overlaps[pair[0], pair[1]]
    words = ambiguity_in_words(result.names, prior.points[:, pair], overlap)
    return f"{words} (overlap {overlap:.3g})"


def _place(names: tuple[str, ...], point: Array, widths: Array) -> str:
    listed = list(zip(names, point, widths, strict=True))
    parts = [f"{name}={coordinate(value, width)}" for name, value, width in listed]
    return ", ".join(parts[:MAX_LISTED]) + ", …" * (len(parts) > MAX_LISTED)


def _places(result: "Result", points: Array) -> str:
    """Points (p, m), to as many digits as the extent of the prior calls for."""
    prior = result.distribution
    if isinstance(prior, MeshPrior):
        widths = 2 * prior.outline.scale
    else:
        widths = np.ptp(prior.bounds.T if isinstance(prior, Curve) else prior.points, 1)
    places = [_place(result.names, point, widths) for point in points.T[:MAX_LISTED]]
    return " and at ".join(places) + ", …" * (len(places) < points.shape[1])


def _prior(result: "Result") -> str:
    prior = result.distribution
    if isinstance(prior, PointMasses):
        place = _places(result, result.mode[:, None])
        count = np.count_nonzero(prior.weights)
        return f"{count} point masses, the heaviest at {place}"
    if isinstance(prior, Curve):
        text = f"lies on a curve, and peaks at {_places(result, result.mode[:, None])}"
    else:
        peaks = np.column_stack([result.mode, other_peaks(prior)])
        text = f"peaks at {_places(result, peaks)}"
    if prior.boundary_mass >= NOTABLE_MASS:
        text += f"; {prior.boundary_mass:.1%} of it is on the boundary"
    return text
