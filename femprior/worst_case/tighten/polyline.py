"""The best polyline near a given one.

Any polyline in Θ is a model with one parameter, so its bound is valid. The search
alternates between the best fluxes on a polyline and the best nodes for those fluxes.
"""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import TINY, Array
from femprior.domains.paths import Paths
from femprior.domains.region import Region
from femprior.fields.derivative import rough_slopes
from femprior.problem import Problem
from femprior.progress import report
from femprior.worst_case.tighten.detour import MARGIN, arc_lengths, with_detours
from femprior.worst_case.tighten.reshape import best_flux, reshaped

SEGMENTS = (12, 12, 24, 24, 48, 48, 96, 96, 192, 192)  # round by round
NEGLIGIBLE = 1e-5  # of the flux's peak, and of the targets' range
SHIFT = 0.03  # of the start, as a share of its length
GROWTH = 0.15  # the share of its length by which each end may grow in a round


@dataclass(frozen=True, eq=False)
class Polyline:
    """A polyline in Θ, for 0 ≤ s ≤ 1."""

    path: Paths
    estimate: float  # of its bound
    error: float  # the relative gain that more reshaping might bring


@rough_slopes()
@np.errstate(all="ignore")
def best_polyline(problem: Problem, nodes: Array, tol: float) -> Polyline | None:
    """The best polyline near that through nodes (p, m); None if it gives no bound."""
    region = Region(problem.domain)
    # On a line of symmetry the start may be a saddle, so it is shifted off that.
    shift = SHIFT * arc_lengths(region, nodes)[-1] * region.width / len(nodes)
    nodes = nodes + shift * np.cos(np.arange(len(nodes)))[:, None]
    gains = []
    for done, segments in enumerate(SEGMENTS):
        report("reshaping the curve", done=done, total=len(SEGMENTS))
        nodes = _resampled(region, nodes, segments)
        flux, before = best_flux(problem, nodes)
        if not before > 0:
            return None
        nodes = reshaped(problem, nodes, flux, tol)
        estimate = best_flux(problem, nodes)[1]
        gains.append(max(estimate / before - 1, 0))
        nodes = _useful_part(problem, _extended(region, nodes))
        nodes = with_detours(region, nodes)
        if done >= 2 and sum(gains[-2:]) < tol / 2:
            break
    lengths = arc_lengths(region, nodes)
    kept = np.diff(lengths, prepend=-np.inf) > 1e-9 * lengths[-1]
    if kept.sum() < 2:
        return None
    path = Paths.polyline(lengths[kept] / lengths[-1], nodes[:, kept])
    return Polyline(path, estimate, sum(gains[-2:]))


def _resampled(region: Region, nodes: Array, segments: int) -> Array:
    """About evenly spaced nodes. An old one near each is kept, so that corners stay."""
    lengths = arc_lengths(region, nodes)
    even = np.linspace(0, lengths[-1], segments + 1)
    nearest = lengths[np.abs(lengths - even[:, None]).argmin(axis=1)]
    even = np.where(np.abs(nearest - even) < even[1] / 2, nearest, even)
    nodes = np.array([np.interp(even, lengths, row) for row in nodes])
    return region.domain.project(nodes, MARGIN)


def _extended(region: Region, nodes: Array) -> Array:
    """The polyline with its ends carried straight on, and projected onto Θ.

    The flux is faint at the ends, so reshaping alone would hardly move them.
    """
    ends = nodes[:, [0, -1]]
    ends += GROWTH * nodes.shape[1] * (ends - nodes[:, [1, -2]])
    first, last = region.domain.project(ends, MARGIN).T
    return np.column_stack([first, nodes, last])


def _useful_part(problem: Problem, nodes: Array) -> Array:
    """The part that carries flux, and along which the targets advance."""
    flux = best_flux(problem, nodes)[0]
    sizes = np.linalg.norm(flux, axis=0)
    carrying = np.flatnonzero(sizes >= NEGLIGIBLE * sizes.max())
    nodes = nodes[:, max(carrying[0] - 1, 0) : carrying[-1] + 2]
    heights = flux.sum(axis=1) @ problem.targets.values(nodes)
    heights = (heights - heights.min()) / (np.ptp(heights) + TINY)
    stop = np.argmax(heights >= 1 - NEGLIGIBLE) + 1
    start = stop - 1 - np.argmax(heights[stop - 1 :: -1] <= NEGLIGIBLE)
    return nodes[:, start:stop]
