"""The one routine that decides whether a function is resolved.

A function is resolved on a stretch of a segment if a polynomial follows its values there: at Chebyshev
points that include both ends, at any further check points, and wherever an enclosure leads. The ends are
what makes this safe. A net change shows in the values however steep it is, while its slope may never be met.
A stretch that fails is split where edge detection points, as in Chebfun's splitting mode.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from femprior.arrays import Array
from femprior.fields.field import POINTWISE_COST
from femprior.resolution.edges import Edge, detect_edges
from femprior.resolution.enclosures import UNDERFLOW, branch_and_bound
from femprior.resolution.subject import Simplices, Subject

NODES = (
    1 - np.cos(np.linspace(0, np.pi, 24))
) / 2  # an even number, so that none falls on the middle
TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, len(NODES) - 1))
ACCURACY = 1e-10  # of a function's range: a smaller feature is ignored
FAINTEST = 1e-40  # of a peak: so far down, its tails need not be followed
FAINT_TAIL = 1e-8  # of a layer: the same on the edges of triangles and tetrahedra
TAIL = 4  # the last Chebyshev coefficients, whose sum stands for the error of the interpolant
LEBESGUE = 4  # the factor by which interpolation on these nodes can magnify noise
UNRESOLVABLE = 2000  # rounding errors of θ: a narrower edge is a singular point
TOO_FINE = 1e-2  # a panel of which rounding blurs this share is not split
AT_END = (
    1e-10  # of a panel: nearer to its end, a check point could lie beyond a kink there
)
GRADING = 4.0  # panels shrink by this factor toward a singular end, and a polynomial follows each
ENCLOSED_PARTS = (
    256  # for each width of Θ: the parts whose samples an enclosure is compared with
)
ROUNDING_STEP = (
    0.01  # of a function's range: a smaller jump may be the rounding of its values
)
MANY_STEPS = 12  # so many even steps may be rounding too, although they are larger
MOST_ROUNDS = 100  # of splitting
MOST_PANELS = (
    2**12,
    2**17,
)  # that splitting may add, for a costly function and a cheap one
PATIENCE = 16  # panels, after which a simulator is not followed any further ...
SOLVER_ERROR = 1e-3  # ... if what is left is below this share of its range
MOST_LEADS = 8  # times that enclosures are asked for further check points


@dataclass(frozen=True)
class Scales:
    """For each entry (e,) of a function: its range and size on even samples, its peak, and its noise."""

    spread: Array
    size: Array
    peak: Array  # the largest size that has been met
    noise: Array

    @classmethod
    def of(cls, values: Array, noise: float) -> "Scales":
        """From values (e, m) spread over Θ, whose noise is this share of the largest."""
        values = np.where(np.isfinite(values), values, np.nan)
        least, most = (
            np.nan_to_num(end.reduce(values, axis=1)) for end in (np.fmin, np.fmax)
        )
        size = np.maximum(most, -least)
        return cls(most - least, size, size, np.full(len(size), noise * size.max()))

    @property
    def least_step(self) -> Array:
        """The smallest step (e,) that stands clear of every tolerance."""
        return (
            100 * ACCURACY * self.spread
            + 1000 * np.finfo(float).eps * self.size
            + 4 * self.noise
        )

    def tolerance(self, values: Array, finest: Array) -> Array:
        """The misfit (e, m) that is allowed on panels with values (e, q, m)."""
        size, change = np.abs(values).max(axis=1), np.ptp(values, axis=1)
        wanted = ACCURACY * np.minimum(size, np.maximum(change, self.spread[:, None]))
        rounding = 16 * np.finfo(float).eps * size
        steepest = np.abs(np.diff(values, axis=1) / np.diff(NODES)[:, None]).max(axis=1)
        blur = steepest * finest / 16  # from the rounding of θ itself
        return (
            wanted
            + LEBESGUE * (rounding + blur)
            + 2 * self.noise[:, None]
            + FAINTEST * self.peak[:, None]
            + UNDERFLOW
        )


class Panels(NamedTuple):
    """Stretches of segments, from the fraction `low` of their length to `high`."""

    owners: Array
    low: Array
    high: Array
    graded: Array  # whether a panel is only one of those that shrink toward a singular point

    def take(self, which: Array) -> "Panels":
        return Panels(*(column[which] for column in self))

    @classmethod
    def join(cls, parts: "list[Panels]") -> "Panels":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Points(NamedTuple):
    """Points on segments, at some fractions of their length."""

    owners: Array
    fractions: Array

    @classmethod
    def join(cls, parts: "list[Points]") -> "Points":
        return cls(*map(np.concatenate, zip(NO_POINTS, *parts, strict=True)))


NO_POINTS = Points(np.empty(0, int), np.empty(0))


@dataclass(frozen=True)
class Partition:
    """Panels in their order along the segments, on which a function is resolved down to its noise."""

    panels: Panels
    values: Array  # (e, nodes, panels)
    tolerance: Array  # (e, panels)
    singular: (
        Points  # the kinks, jumps and poles, also those at the ends of the segments
    )
    scales: Scales  # with all the noise that was met


def partition(
    subject: Subject, segments: Simplices, scales: Scales, checks: Points = NO_POINTS
) -> Partition:
    """Split the segments until the function is resolved on every panel.

    Small jumps are taken for rounding, and so is whatever remains at the limit of work. Both raise the noise
    in the scales that are returned, and the caller weighs that.
    """
    checked = _Checks.at(subject, segments, checks)
    found = _by_values(subject, segments, scales, checked)
    for _ in range(MOST_LEADS if subject.enclosures else 0):
        leads = _Checks.at(subject, segments, _leads(subject, segments, found.panels))
        finest = (
            segments[found.panels.owners]
            .between(found.panels.low, found.panels.high)
            .finest
        )
        if np.isnan(
            leads.missed(
                found.panels,
                TO_SERIES @ found.values,
                found.tolerance,
                finest < TOO_FINE,
            )
        ).all():
            break
        checked = checked.joined(leads)
        found = _by_values(subject, segments, found.scales, checked)
    return found


def _by_values(
    subject: Subject, segments: Simplices, scales: Scales, checks: "_Checks"
) -> Partition:
    count = len(segments)
    panels = Panels(
        np.arange(count), np.zeros(count), np.ones(count), np.zeros(count, bool)
    )
    added, most = 0, max(MOST_PANELS[0], MOST_PANELS[1] / subject.cost)
    done: list[tuple[Panels, Array, Array]] = []
    singular = []
    steps = np.empty((len(scales.size), 0))  # the heights of the jumps so far
    floors = np.zeros((count, len(scales.size)))
    while True:
        stretches = segments[panels.owners].between(panels.low, panels.high)
        inset = np.minimum(
            stretches.finest, 1e-3
        )  # a jump at an end belongs to neither side
        values = _bridged(
            stretches.read(subject, NODES[:, None] + inset * (1 - 2 * NODES[:, None]))
        )
        scales = replace(
            scales, peak=np.maximum(scales.peak, np.abs(values).max(axis=(1, 2)))
        )
        series = TO_SERIES @ values
        tolerance = scales.tolerance(values, stretches.finest) + floors[panels.owners].T
        misfit = np.abs(series[:, -TAIL:]).sum(axis=1) / 2
        follows = (misfit <= tolerance).all(axis=0)
        missed = checks.missed(panels, series, tolerance, follows)
        resolved = (follows & np.isnan(missed)) | (stretches.finest > TOO_FINE)
        slight = (
            misfit <= np.maximum(tolerance, SOLVER_ERROR * scales.spread[:, None])
        ).all()
        costly = subject.cost >= POINTWISE_COST and not subject.exact
        if (
            added > most
            or len(done) > MOST_ROUNDS
            or (costly and added > PATIENCE and slight)
        ):
            left = (misfit * (misfit > tolerance) * ~resolved).max(axis=1)
            scales = replace(scales, noise=np.maximum(scales.noise, left))
            resolved[:] = True
        done.append(
            (panels.take(resolved), values[..., resolved], tolerance[:, resolved])
        )
        if resolved.all():
            break
        failed, inset = ~resolved, inset[~resolved]
        inner = stretches[failed].between(inset, 1 - inset)
        edge = detect_edges(subject, inner, tolerance[:, failed])
        edge = edge._replace(place=inset + edge.place * (1 - 2 * inset))
        inside = np.abs(edge.place - 0.5) < 0.5 - 2 * edge.width
        if (jumps := inside & edge.is_jump).any():
            steps = np.hstack([steps, edge.height[:, jumps]])
        noisy = _with_rounding(scales, steps, subject.exact)
        if (noisy.noise > 2 * scales.noise).any():
            return _by_values(subject, segments, noisy, checks)
        if (
            segments.mesh.dimension > 1
        ):  # the cuts along a layer leave its tails to other edges
            layers = (edge.width < 1) & ~_is_singular(edge, inner.finest)
            np.maximum.at(
                floors,
                panels.owners[failed],
                (FAINT_TAIL * np.ptp(values[..., failed], axis=1) * layers).T,
            )
        panels, points = _split(panels.take(failed), edge, missed[failed], inner.finest)
        singular.append(points)
        added += len(panels.owners)
    parts, *columns = zip(*done, strict=True)
    panels = Panels.join(list(parts))
    order = np.lexsort((panels.low, panels.owners))
    values, tolerance = (
        np.concatenate(column, axis=-1)[..., order] for column in columns
    )
    return Partition(
        panels.take(order), values, tolerance, Points.join(singular), scales
    )


class _Checks(NamedTuple):
    """Check points, and a function's values (e, m) there."""

    points: Points
    values: Array

    @classmethod
    def at(cls, subject: Subject, segments: Simplices, points: Points) -> "_Checks":
        if not len(points.owners):
            return cls(points, np.empty((0, 0)))
        return cls(
            points, segments[points.owners].read(subject, points.fractions[None])[:, 0]
        )

    def joined(self, other: "_Checks") -> "_Checks":
        values = np.hstack([each for each in (self.values, other.values) if each.size])
        return _Checks(Points.join([self.points, other.points]), values)

    def missed(
        self, panels: Panels, series: Array, tolerance: Array, wanted: Array
    ) -> Array:
        """The fraction of each wanted panel at which its series misses a check point most; NaN if at none."""
        missed, (owners, fractions) = np.full(len(wanted), np.nan), self.points
        if not (len(owners) and wanted.any()):
            return missed
        starts = (
            panels.owners + 1j * panels.low
        )  # complex numbers sort by their real part first
        order = np.argsort(starts)
        which = order[starts[order].searchsorted(owners + 1j * fractions) - 1]
        fractions = (fractions - panels.low[which]) / (panels.high - panels.low)[which]
        held = (
            wanted[which]
            & (panels.owners[which] == owners)
            & (np.abs(fractions - 0.5) < 0.5 - AT_END)
        )
        which, fractions = which[held], fractions[held]
        basis = chebyshev.chebvander(2 * fractions - 1, len(NODES) - 1)
        fitted = np.empty((len(series), len(which)))
        for panel, rows in _groups(which):
            fitted[:, rows] = series[:, :, panel] @ basis[rows].T
        with np.errstate(all="ignore"):
            misses = np.nan_to_num(np.abs(self.values[:, held] - fitted), posinf=0)
            excess = (misses / (LEBESGUE * tolerance[:, which])).max(axis=0)
        failing = np.flatnonzero(excess > 1)
        failing = failing[np.argsort(excess[failing])]  # the worst is written last
        missed[which[failing]] = fractions[failing]
        return missed


def _groups(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each label, and the places where it stands."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct, np.split(order, starts[1:]), strict=False)


def _bridged(values: Array) -> Array:
    """Values (e, q, m) in which those that are not finite, as sin(x)/x at 0, are a neighbour's."""
    if (finite := np.isfinite(values)).all():
        return values
    nodes = np.where(
        finite, np.arange(values.shape[1])[:, None], finite.argmax(axis=1)[:, None]
    )
    bridged = np.take_along_axis(values, np.maximum.accumulate(nodes, axis=1), axis=1)
    return np.nan_to_num(bridged, posinf=0, neginf=0)


def _leads(subject: Subject, segments: Simplices, panels: Panels) -> Points:
    """The points to which the enclosures lead within the panels."""
    stretches = segments[panels.owners].between(panels.low, panels.high)
    widths = np.ptp(stretches.corners, axis=1).max(axis=0) / 2
    counts = (
        np.ceil(ENCLOSED_PARTS ** (1 / segments.mesh.dimension) * widths)
        .astype(int)
        .clip(1)
    )
    which = np.arange(len(counts)).repeat(counts)
    steps = (
        np.arange(len(which)) - (counts.cumsum() - counts)[which] + np.array([[0], [1]])
    )
    parts = stretches[which].between(*(steps / counts[which]).clip(AT_END, 1 - AT_END))
    samples = np.array([[1, 0.5, 0], [0, 0.5, 1]])
    leads = branch_and_bound(
        subject.enclosures + subject.slope_enclosures, parts.inset(), samples
    )
    owners = panels.owners[which[leads.owners]]
    start, stop = segments.corners[..., owners].swapaxes(0, 1)
    along = stop - start
    return Points(
        owners, ((leads.centres - start) * along).sum(axis=0) / (along**2).sum(axis=0)
    )


def _with_rounding(scales: Scales, steps: Array, exact: bool) -> Scales:
    """The scales, with the small or numerous among some jumps (e, m) counted as noise.

    A function that is `exact` means its jumps, unless they are as small as the
    rounding of floats: that of its largest entry, or of a 1 that has cancelled.
    """
    floats = 64 * np.finfo(float).eps
    small = ROUNDING_STEP * scales.spread
    largest = np.maximum(floats * scales.size.max(), np.minimum(floats, small))
    if not exact:
        numerous = np.count_nonzero(steps, axis=1) >= MANY_STEPS
        largest = np.maximum(largest, np.where(numerous, scales.spread / MANY_STEPS, small))
    heights = (steps * (steps <= largest[:, None])).max(axis=1, initial=0)
    return replace(scales, noise=np.maximum(scales.noise, heights))


def _is_singular(edge: Edge, finest: Array) -> Array:
    """Whether the zoom never saw the function turn smooth."""
    return (edge.sharp_steps > 0) | (edge.width < UNRESOLVABLE * finest)


def _split(
    panels: Panels, edge: Edge, missed: Array, finest: Array
) -> tuple[Panels, Points]:
    """The panels split at a check point that failed, at an edge, or in the middle; and the singular points.

    A thin layer at one end is cut off. Toward a singular end, the parts shrink geometrically.
    """
    found = (edge.width < 1) & np.isnan(missed)
    singular = found & _is_singular(edge, finest)
    place = np.where(found, edge.place, np.where(np.isnan(missed), 0.5, missed))
    at_end = found & (
        np.abs(place - 0.5) > 0.5 - np.where(singular, 4 * finest, edge.width / 8)
    )
    at_end |= singular & (np.abs(place - 0.5) > 0.5 - edge.width / 8)
    depths = GRADING ** -np.arange(1, 24)[:, None]
    depths = np.where(
        singular | ((depths <= 8 * edge.width) & (depths > edge.width / 2)),
        depths,
        np.nan,
    )
    depths = np.where(
        at_end & (depths > np.maximum(edge.width / 16, 16 * finest)), depths, np.nan
    )
    cuts = np.vstack(
        [
            0 * place,
            np.where(at_end, np.nan, place),
            np.abs(place.round() - depths),
            0 * place + 1,
        ]
    )
    cuts[1, np.isnan(cuts[1:-1]).all(axis=0)] = 0.5
    cuts = np.sort(panels.low + cuts * (panels.high - panels.low), axis=0)
    index, parent = np.nonzero(cuts[1:] > cuts[:-1])
    graded = np.where(found | ~np.isnan(missed), singular & at_end, panels.graded)
    parts = Panels(
        panels.owners[parent],
        cuts[index, parent],
        cuts[index + 1, parent],
        graded[parent],
    )
    fractions = panels.low + np.where(at_end, place.round(), place) * (
        panels.high - panels.low
    )
    return parts, Points(panels.owners[singular], fractions[singular])
