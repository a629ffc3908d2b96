"""The one routine that decides whether a function is resolved.

A function is resolved on a panel of a segment if a polynomial follows its values there:
at Chebyshev points that include both ends, at any further check points, and wherever an
enclosure leads. The ends are what makes this safe. A net change shows in the values
however steep it is, while its slope may never be met. A panel that fails is split where
edge detection points, as in Chebfun's splitting mode.
"""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.domains.sampling import quasi_random
from femprior.fields.field import POINTWISE_COST
from femprior.fields.interpolant import SOLVER_ERROR, STEP_PER_MISFIT
from femprior.resolution.checks import CheckPoints
from femprior.resolution.edges import Edge, detect_edges
from femprior.resolution.panels import (
    LEBESGUE,
    NODES,
    NOWHERE,
    TO_SERIES,
    Positions,
    Subintervals,
)
from femprior.resolution.subject import Simplices, Subject
from femprior.resolution.tolerance import Scales

# The last Chebyshev coefficients, whose sum stands for the error of the interpolant.
LAST_TERMS = 4
# If they are this share of some middle ones, the series converges geometrically. At a
# kink they are about a third.
MIDDLE_TERMS = slice(10, 14)
CONVERGING = 1e-2
# The total variation of a wave passes so many times its range. That of a spike is 2.
SWINGS = 3
# A panel is not split once the rounding of θ blurs this share of it.
TOO_FINE = 1e-2
# On the edges of triangles and tetrahedra, a layer's tails are followed down to this
# share of it. What lies in them is met again on the edges that the cuts leave.
FAINT_TAIL = 1e-8
# The limits of work: rounds of splitting, panels for a cheap function and for a costly
# one, and times that the enclosures are asked.
MOST_ROUNDS = 100
MOST_PANELS = 2**17
MOST_COSTLY_PANELS = 2**12
MOST_LEADS = 8
# A simulator is followed on only so many panels, if what is then left could be the
# error of its solver.
SIMULATOR_PANELS = 16


@dataclass(frozen=True)
class Partition:
    """Panels on which a function is resolved down to its noise, in their order.

    Attributes
    ----------
    values, tolerance
        The values (e, nodes, panels), and the misfit (e, panels) that was allowed.
    singular
        The kinks, jumps and poles, also those at the ends of the segments.
    scales
        The function's, with all the noise that was met.
    complete
        Whether the work sufficed. If not, what was left counts as noise.
    """

    panels: Subintervals
    values: Array
    tolerance: Array
    singular: Positions
    scales: Scales
    complete: bool


def partition(
    subject: Subject, segments: Simplices, scales: Scales, points: Positions = NOWHERE
) -> Partition:
    """Split the segments until the function is resolved, also at some check points.

    Small jumps are taken for rounding. They raise the noise in the scales that are
    returned, and the caller weighs that.
    """
    checks = CheckPoints.at(subject, segments, points)
    found = _by_values(subject, segments, scales, checks)
    complete = found.complete
    if not complete and subject.enclosures:
        # A ripple that is too fine to follow must not hide a spike.
        found = _by_values(subject, segments, found.scales, checks)
    for _ in range(MOST_LEADS):
        if not (subject.enclosures and found.complete):
            break
        leads = CheckPoints.from_enclosures(subject, segments, found.panels)
        inset = found.panels.of(segments).share(subject.margin)
        series = TO_SERIES @ found.values
        margins = np.where(inset < TOO_FINE, inset, 1)
        missed = leads.missed(found.panels, series, found.tolerance, margins)
        if np.isnan(missed).all():
            return replace(found, complete=complete)
        checks = checks.joined(leads)
        found = _by_values(subject, segments, found.scales, checks)
    return replace(found, complete=complete and not subject.enclosures)


def _by_values(
    subject: Subject, segments: Simplices, scales: Scales, checks: CheckPoints
) -> Partition:
    """The partition that the values at the nodes and the check points ask for."""
    panels = Subintervals.whole(len(segments))
    done: list[tuple[Subintervals, Array, Array]] = []
    singular: list[Positions] = []
    jumps = np.empty((2, len(scales.size), 0))  # their heights, and the values there
    tail_levels = np.zeros((len(segments), len(scales.size)))
    added = 0
    while True:
        # Fit each panel. A jump at one of its ends belongs to neither side.
        stretches = panels.of(segments)
        inset = np.minimum(stretches.share(subject.margin), TOO_FINE)
        nodes = NODES[:, None] + inset * (1 - 2 * NODES[:, None])
        values = _bridged(stretches.read(subject, nodes))
        scales = scales.meeting(values)
        series = TO_SERIES @ values

        # Keep those on which the polynomial follows the function.
        tolerance = scales.tolerance(values, stretches.finest)
        tolerance += tail_levels[panels.owners].T
        if subject.enclosures and segments.mesh.dimension > 1 and not subject.margin:
            tolerance += LEBESGUE * _blur_across(subject, stretches, nodes, values)
        misfit = np.abs(series[:, -LAST_TERMS:]).sum(axis=1) / 2
        misfit *= (misfit > tolerance) & (inset < TOO_FINE)
        follows = ~misfit.any(axis=0)
        margins = np.where(follows & (inset < TOO_FINE), inset, 1)
        missed = checks.missed(panels, series, tolerance, margins)
        failed = ~follows | ~np.isnan(missed)
        smooth = _needs_only_halving(values, series, misfit, scales)
        complete = not failed.any()
        if (
            complete
            or len(done) > MOST_ROUNDS
            or _is_spent(subject, scales, added, misfit, smooth)
        ):
            done.append((panels, values, tolerance))
            scales = scales.with_noise(
                STEP_PER_MISFIT * misfit, np.abs(values).max(axis=1)
            )
            return _collected(done, singular, scales, complete)
        done.append((panels.take(~failed), values[..., ~failed], tolerance[:, ~failed]))

        # Find what lies in the others. If it is rounding, allow for it and start anew.
        inset = inset[failed]
        inner = stretches[failed].between(inset, 1 - inset)
        level = np.where(smooth, np.inf, tolerance)[:, failed]
        edge = detect_edges(subject, inner, level)
        edge = edge._replace(place=inset + edge.place * (1 - 2 * inset))
        inside = np.minimum(edge.place, 1 - edge.place) > 2 * edge.width
        at = inside & edge.is_jump
        if at.any():
            found = _heights(subject, stretches[failed][at], edge, at)
            jumps = np.concatenate([jumps, found], axis=2)
            heights, sizes = jumps
            heights = heights * scales.is_rounding(heights, sizes, subject.exact)
            if (heights > 2 * scales.noise_at(sizes)).any():
                scales = scales.with_noise(heights, sizes)
                return _by_values(subject, segments, scales, checks)
        if segments.mesh.dimension > 1:
            is_layer = (edge.width < 1) & ~edge.is_singular
            levels = FAINT_TAIL * np.ptp(values[..., failed], axis=1) * is_layer
            np.maximum.at(tail_levels, panels.owners[failed], levels.T)

        panels, points = panels.take(failed).split(edge, missed[failed])
        singular.append(points)
        added += len(panels.owners)


def _blur_across(
    subject: Subject, panels: Simplices, nodes: Array, values: Array
) -> Array:
    """How much the values (e, m) change if rounding moves θ off its segment.

    Along a boundary with a pole, that is far more than their change along it. A
    function with a `margin` is never read so near to one.
    """
    nudge = panels.mesh.rounding / 16 * quasi_random(panels.mesh.dimension, 1)
    changes = []
    for way in (nudge, -nudge):
        moved = replace(panels, corners=panels.corners + way[..., None])
        changes.append(np.abs(_bridged(moved.read(subject, nodes)) - values))
    # A jump beside the segment is met one way only, and is no blur.
    return np.median(np.minimum(*changes), axis=1)


def _needs_only_halving(
    values: Array, series: Array, misfit: Array, scales: Scales
) -> Array:
    """Whether each panel's series converges, or its values swing widely to and fro."""
    middle = np.abs(series[:, MIDDLE_TERMS]).sum(axis=1) / 2
    converges = (misfit <= CONVERGING * middle).all(axis=0)
    extent = np.ptp(values, axis=1)
    variation = np.abs(np.diff(values, axis=1)).sum(axis=1)
    swings = (variation > SWINGS * extent) & (extent > scales.spread[:, None] / 2)
    return np.asarray(converges | (swings & (misfit > 0)).any(axis=0))


def _heights(
    subject: Subject, panels: Simplices, edge: Edge, at: Array
) -> tuple[Array, Array]:
    """The heights (e, m) of the jumps `at` some edges, and the function's size there.

    What has come back within the margin is no jump.
    """
    across = np.array([[-2], [2]]) * panels.share(subject.margin)
    values = np.nan_to_num(panels.read(subject, (edge.place[at] + across).clip(0, 1)))
    heights = np.minimum(edge.height[:, at], np.abs(values[:, 1] - values[:, 0]))
    return heights, np.abs(values).max(axis=1)


def _is_spent(
    subject: Subject, scales: Scales, added: int, misfit: Array, smooth: Array
) -> bool:
    """Whether to stop after adding so many panels, with this misfit (e, m) left."""
    if added > max(MOST_COSTLY_PANELS, MOST_PANELS / subject.cost):
        return True
    is_simulator = subject.cost >= POINTWISE_COST and not subject.exact
    slight = (misfit <= SOLVER_ERROR * scales.spread[:, None]).all()
    widespread = np.count_nonzero(~smooth) > SIMULATOR_PANELS / 2
    return bool(is_simulator and added > SIMULATOR_PANELS and slight and widespread)


def _collected(
    done: list[tuple[Subintervals, Array, Array]],
    singular: list[Positions],
    scales: Scales,
    complete: bool,
) -> Partition:
    """The panels of all rounds, with their values and tolerances, in their order."""
    parts, *columns = zip(*done, strict=True)
    panels = Subintervals.join(list(parts))
    order = np.lexsort((panels.low, panels.owners))
    values, tolerance = (np.concatenate(each, axis=-1)[..., order] for each in columns)
    points = Positions.join(singular)
    return Partition(panels.take(order), values, tolerance, points, scales, complete)


def _bridged(values: Array) -> Array:
    """The values (e, q, m), with a neighbour's where one is not finite, as sin(0)/0."""
    finite = np.isfinite(values)
    if finite.all():
        return values
    own = np.arange(values.shape[1])[:, None]
    nodes = np.where(finite, own, finite.argmax(axis=1)[:, None])
    bridged = np.take_along_axis(values, np.maximum.accumulate(nodes, axis=1), axis=1)
    return np.nan_to_num(bridged, posinf=0, neginf=0)
