"""Check points, at which a polynomial must meet a function it was not fitted to."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from femprior.arrays import Array
from femprior.resolution.enclosures import branch_and_bound
from femprior.resolution.panels import LEBESGUE, NODES, Positions, Subintervals
from femprior.resolution.subject import Simplices, Subject

# Nearer than this share to the end of a panel, a point could lie beyond a kink there.
AT_END = 1e-10
# Enclosures are compared with samples on about so many parts of Θ.
ENCLOSED_PARTS = 256
ENDS_AND_MIDDLE = np.array([[1, 0.5, 0], [0, 0.5, 1]])


class CheckPoints(NamedTuple):
    """Points on segments, and a function's values (e, m) there."""

    points: Positions
    values: Array

    @classmethod
    def at(
        cls, subject: Subject, segments: Simplices, points: Positions
    ) -> "CheckPoints":
        if not len(points.owners):
            return cls(points, np.empty((0, 0)))
        values = segments[points.owners].read(subject, points.fractions[None])
        return cls(points, values[:, 0])

    @classmethod
    def from_enclosures(
        cls, subject: Subject, segments: Simplices, panels: Subintervals
    ) -> "CheckPoints":
        """The points to which the function's enclosures lead within the panels."""
        stretches = panels.of(segments)
        per_width = ENCLOSED_PARTS ** (1 / segments.mesh.dimension)
        counts = np.ceil(per_width * stretches.widths / 2).astype(int).clip(1)
        panel = np.arange(len(counts)).repeat(counts)
        rank = np.arange(len(panel)) - (counts.cumsum() - counts)[panel]
        ends = (np.array([rank, rank + 1]) / counts[panel]).clip(AT_END, 1 - AT_END)
        parts = stretches[panel].between(*ends).inset()
        leads, _ = branch_and_bound(subject.revealing, parts, ENDS_AND_MIDDLE)

        owners = panels.owners[panel[leads.owners]]
        start, stop = segments.corners[..., owners].swapaxes(0, 1)
        along = stop - start
        fractions = ((leads.centres - start) * along).sum(axis=0)
        fractions /= (along**2).sum(axis=0)
        return cls.at(subject, segments, Positions(owners, fractions))

    def joined(self, other: "CheckPoints") -> "CheckPoints":
        values = np.hstack([each for each in (self.values, other.values) if each.size])
        return CheckPoints(Positions.join([self.points, other.points]), values)

    def missed(
        self, panels: Subintervals, series: Array, tolerance: Array, margins: Array
    ) -> Array:
        """The fraction of each panel at which its series misses a point most.

        It is NaN where the series (e, terms, panels) meets them all. The series
        leave out a share `margins` at both ends of a panel, where points do not count.
        """
        missed = np.full(len(margins), np.nan)
        owners, fractions = self.points
        if not (len(owners) and (margins < 0.5).any()):
            return missed
        # Complex numbers sort by their real part first.
        starts = panels.owners + 1j * panels.low
        order = np.argsort(starts)
        panel = order[starts[order].searchsorted(owners + 1j * fractions) - 1]
        fractions = (fractions - panels.low[panel]) / (panels.high - panels.low)[panel]
        held = panels.owners[panel] == owners
        held &= np.minimum(fractions, 1 - fractions) > margins[panel].clip(AT_END)
        panel = panel[held]
        fractions = fractions[held]
        fitted = (fractions - margins[panel]) / (1 - 2 * margins[panel])

        with np.errstate(all="ignore"):
            misses = np.abs(self.values[:, held] - _evaluate(series, panel, fitted))
            excess = np.nan_to_num(misses, posinf=0) / (LEBESGUE * tolerance[:, panel])
        excess = excess.max(axis=0)
        failing = np.flatnonzero(excess > 1)
        failing = failing[np.argsort(excess[failing])]  # the worst is written last
        missed[panel[failing]] = fractions[failing]
        return missed


def _evaluate(series: Array, panel: Array, fractions: Array) -> Array:
    """The values (e, m) of Chebyshev series at a fraction (m,) of a panel (m,) each."""
    order = np.argsort(panel, kind="stable")
    basis = chebyshev.chebvander(2 * fractions[order] - 1, len(NODES) - 1).T
    values = np.empty((len(series), len(panel)))
    counts = np.bincount(panel)
    stops = counts.cumsum()
    for index in np.flatnonzero(counts):
        own = slice(stops[index] - counts[index], stops[index])
        values[:, order[own]] = series[:, :, index] @ basis[:, own]
    return values
