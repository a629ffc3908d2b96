"""The one routine that decides whether a function is resolved.

A function is resolved on a stretch of a segment if a polynomial follows its values there: at Chebyshev
points that include both ends, at any further check points, and wherever an enclosure leads. The ends are
what makes this safe. A net change shows in the values however steep it is, while its slope may never be met.
A stretch that fails is split where edge detection points, as in Chebfun's splitting mode.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from femprior.arrays import Array
from femprior.resolution.edges import Edge, detect_edges
from femprior.resolution.enclosures import branch_and_bound
from femprior.resolution.subject import Simplices, Subject

NODES = (1 - np.cos(np.linspace(0, np.pi, 24))) / 2  # an even number, so that none falls on the middle
TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, len(NODES) - 1))
ACCURACY = 1e-10  # of a function's range: a smaller feature is ignored
FAINTEST = 1e-40  # of a peak: so far down, its tails need not be followed
UNDERFLOW = 1e-280  # smaller values are about to lose their digits
TAIL = 4  # the last Chebyshev coefficients, whose sum stands for the error of the interpolant
LEBESGUE = 4  # the factor by which interpolation on these nodes can magnify noise
UNRESOLVABLE = 2000  # rounding errors of θ: a narrower edge is a singular point
GRADING = 4.0  # panels shrink by this factor toward a singular end, and a polynomial follows each
ENCLOSED_PARTS = 256  # for each width of Θ: the parts whose samples an enclosure is compared with
ROUNDING_STEP = 0.01  # of a function's range: a smaller jump may be the rounding of its values
MOST_ROUNDS = 100  # of splitting
MOST_PANELS = 2**17  # that splitting may add, times the cost of the function


@dataclass(frozen=True)
class Scales:
    """For each entry (e,) of a function: its range over Θ, its largest size, and the noise in its values."""

    spread: Array
    size: Array
    noise: Array

    @classmethod
    def of(cls, values: Array, noise: float) -> "Scales":
        """From values (e, m) spread over Θ, whose noise is this share of the largest."""
        values = np.where(np.isfinite(values), values, np.nan)
        least, most = (np.nan_to_num(end.reduce(values, axis=1)) for end in (np.fmin, np.fmax))
        size = np.maximum(most, -least)
        return cls(most - least, size, np.full(len(size), noise * size.max()))

    @property
    def least_step(self) -> Array:
        """The smallest step (e,) that stands clear of every tolerance."""
        return 100 * ACCURACY * self.spread + 1000 * np.finfo(float).eps * self.size + 4 * self.noise

    def tolerance(self, values: Array, finest: Array, peak: Array) -> Array:
        """The misfit (e, m) allowed on panels with values (e, q, m), if the largest met so far are `peak`."""
        size, change = np.abs(values).max(axis=1), np.ptp(values, axis=1)
        wanted = ACCURACY * np.minimum(size, np.maximum(change, self.spread[:, None]))
        rounding = 16 * np.finfo(float).eps * size
        steepest = np.abs(np.diff(values, axis=1) / np.diff(NODES)[:, None]).max(axis=1)
        blur = steepest * finest / 16  # from the rounding of θ itself
        return (
            wanted
            + LEBESGUE * (rounding + blur)
            + 2 * self.noise[:, None]
            + FAINTEST * peak[:, None]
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
    singular: Points  # the kinks, jumps and poles, also those at the ends of the segments
    scales: Scales  # with all the noise that was met


def partition(subject: Subject, segments: Simplices, scales: Scales, checks: Points = NO_POINTS) -> Partition:
    """Split the segments until the function is resolved on every panel.

    Small jumps are taken for rounding, and so is whatever remains at the limit of work. Both raise the noise
    in the scales that are returned, and the caller weighs that.
    """
    count = len(segments)
    panels = Panels(np.arange(count), np.zeros(count), np.ones(count), np.zeros(count, bool))
    checked = segments[checks.owners].read(subject, checks.fractions[None])[:, 0] if len(checks[0]) else None
    room = MOST_PANELS / subject.cost
    peak = scales.size
    done: list[tuple[Panels, Array]] = []
    singular = []
    while len(panels.owners):
        stretches = segments[panels.owners].between(panels.low, panels.high)
        nodes = NODES[:, None] + np.minimum(stretches.finest, 1e-3) * (1 - 2 * NODES[:, None])
        values = _bridged(stretches.read(subject, nodes))
        series = TO_SERIES @ values
        peak = np.maximum(peak, np.abs(values).max(axis=(1, 2)))
        tolerance = scales.tolerance(values, stretches.finest, peak)
        misfit = np.abs(series[:, -TAIL:]).sum(axis=1) / 2
        follows = (misfit <= tolerance).all(axis=0)
        missed = np.full(len(follows), np.nan)  # the fraction of a panel at which a check point fails
        if checked is not None:
            _check(series, tolerance, *_within(panels, checks, checked, follows), missed)
        if subject.enclosures and follows.any():
            _check(series, tolerance, *_leads(subject, stretches, np.flatnonzero(follows)), missed)
        resolved = (follows & np.isnan(missed)) | (stretches.finest > 1e-2)
        if room < 0 or len(done) > MOST_ROUNDS:
            left = (misfit * (misfit > tolerance) * ~resolved).max(axis=1)
            scales, resolved = replace(scales, noise=np.maximum(scales.noise, left)), resolved | True
        done.append((panels.take(resolved), values[..., resolved]))
        failed = np.flatnonzero(~resolved)
        if not len(failed):
            break
        inner = stretches[failed].between(nodes[0, failed], nodes[-1, failed])
        edge = detect_edges(subject, inner, tolerance[:, failed])
        edge = edge._replace(place=nodes[0, failed] + edge.place * (nodes[-1] - nodes[0])[failed])
        noisy = _with_rounding(scales, edge, subject.exact)
        if (noisy.noise > 2 * scales.noise).any():
            return partition(subject, segments, noisy, checks)
        panels, points = _split(panels.take(failed), edge, missed[failed], inner.finest)
        singular.append(points)
        room -= len(panels.owners)
    panels = Panels.join([part for part, _ in done])
    order = np.lexsort((panels.low, panels.owners))
    values = np.concatenate([part for _, part in done], axis=2)[..., order]
    return Partition(panels.take(order), values, Points.join(singular), scales)


def _bridged(values: Array) -> Array:
    """Values (e, q, m) in which those that are not finite, as sin(x)/x at 0, are a neighbour's."""
    if (finite := np.isfinite(values)).all():
        return values
    nodes = np.where(finite, np.arange(values.shape[1])[:, None], finite.argmax(axis=1)[:, None])
    bridged = np.take_along_axis(values, np.maximum.accumulate(nodes, axis=1), axis=1)
    return np.nan_to_num(bridged, posinf=0, neginf=0)


def _within(panels: Panels, checks: Points, values: Array, wanted: Array) -> tuple[Array, Array, Array]:
    """The check points in the wanted panels: the panel of each, its fraction of that, and its values."""
    starts = panels.owners + 1j * panels.low  # complex numbers sort by their real part first
    order = np.argsort(starts)
    which = order[starts[order].searchsorted(checks.owners + 1j * checks.fractions) - 1]
    fractions = (checks.fractions - panels.low[which]) / (panels.high - panels.low)[which]
    held = wanted[which] & (panels.owners[which] == checks.owners) & (fractions > 0) & (fractions < 1)
    return which[held], fractions[held], values[:, held]


def _leads(subject: Subject, stretches: Simplices, which: Array) -> tuple[Array, Array, Array]:
    """The same for the points to which the enclosures lead in some of the stretches."""
    widths = np.ptp(stretches.corners[..., which], axis=1).max(axis=0) / 2
    counts = np.ceil(ENCLOSED_PARTS ** (1 / stretches.mesh.dimension) * widths).astype(int).clip(1)
    owners = which.repeat(counts)
    steps = (np.arange(len(owners)) - (counts.cumsum() - counts).repeat(counts)) + np.array([[0], [1]])
    parts = stretches[owners].between(*steps / counts.repeat(counts)).inset()
    samples = np.array([[1, 0.5, 0], [0, 0.5, 1]])
    leads = branch_and_bound(subject.enclosures + subject.slope_enclosures, parts, samples)
    led = stretches[owners[leads.owners]]
    if not len(led):
        return leads.owners, np.empty(0), np.empty((0, 0))
    along = led.corners[:, 1] - led.corners[:, 0]
    fractions = ((leads.centres - led.corners[:, 0]) * along).sum(axis=0) / (along**2).sum(axis=0)
    return owners[leads.owners], fractions, led.read(subject, fractions[None])[:, 0]


def _check(
    series: Array, tolerance: Array, which: Array, fractions: Array, values: Array, out: Array
) -> None:
    """Write to `out` the fraction of each panel at which its series misses these values most, if it does."""
    if not len(which):
        return
    basis = chebyshev.chebvander(2 * fractions - 1, len(NODES) - 1)
    if series.shape[2] == 1:
        fitted = series[:, :, 0] @ basis.T
    else:
        fitted = np.array([np.einsum("km,mk->m", entry[:, which], basis) for entry in series])
    with np.errstate(all="ignore"):
        misses = np.nan_to_num(np.abs(values - fitted), posinf=0)
        excess = (misses / (LEBESGUE * tolerance[:, which])).max(axis=0)
    failing = np.flatnonzero(excess > 1)
    failing = failing[np.argsort(excess[failing])]  # the worst is written last
    out[which[failing]] = fractions[failing]


def _with_rounding(scales: Scales, edge: Edge, exact: bool) -> Scales:
    """The scales, with the small jumps among these edges counted as noise.

    A function that is `exact` means its jumps, unless they are as small as the rounding of floats.
    """
    inside = np.abs(edge.place - 0.5) < 0.5 - 2 * edge.width
    floats = 64 * np.finfo(float).eps  # of the largest entry, or of a term of size 1 that has cancelled
    floats = np.maximum(floats * scales.size.max(), np.minimum(floats, ROUNDING_STEP * scales.spread))
    largest = np.maximum(ROUNDING_STEP * scales.spread * (not exact), floats)[:, None]
    heights = edge.height * inside * (edge.height <= largest)
    return replace(scales, noise=np.maximum(scales.noise, heights.max(axis=1)))


def _split(panels: Panels, edge: Edge, missed: Array, finest: Array) -> tuple[Panels, Points]:
    """The panels split at a check point that failed, at an edge, or in the middle; and the singular points.

    A thin layer at one end is cut off. Toward a singular end, the parts shrink geometrically.
    """
    found = (edge.width < 1) & np.isnan(missed)
    singular = found & ((edge.sharp_steps > 0) | (edge.width < UNRESOLVABLE * finest))
    place = np.where(found, edge.place, np.where(np.isnan(missed), 0.5, missed))
    at_end = found & (np.abs(place - 0.5) > 0.5 - np.where(singular, 4 * finest, edge.width / 8))
    at_end |= singular & (np.abs(place - 0.5) > 0.5 - edge.width / 8)
    depths = GRADING ** -np.arange(1, 24)[:, None]
    depths = np.where(singular | ((depths <= 8 * edge.width) & (depths > edge.width / 2)), depths, np.nan)
    depths = np.where(at_end & (depths > np.maximum(edge.width / 16, 16 * finest)), depths, np.nan)
    cuts = np.vstack(
        [0 * place, np.where(at_end, np.nan, place), np.abs(place.round() - depths), 0 * place + 1]
    )
    cuts[1, np.isnan(cuts[1:-1]).all(axis=0)] = 0.5
    cuts = np.sort(panels.low + cuts * (panels.high - panels.low), axis=0)
    index, parent = np.nonzero(cuts[1:] > cuts[:-1])
    graded = np.where(found | ~np.isnan(missed), singular & at_end, panels.graded)
    parts = Panels(panels.owners[parent], cuts[index, parent], cuts[index + 1, parent], graded[parent])
    fractions = panels.low + np.where(at_end, place.round(), place) * (panels.high - panels.low)
    return parts, Points(panels.owners[singular], fractions[singular])
