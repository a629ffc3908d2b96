"""The subintervals of segments on which polynomials are fitted, and their splitting."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from femprior.arrays import Array
from femprior.resolution.edges import Edge
from femprior.resolution.subject import Simplices

# Chebyshev points of [0, 1]. Their number is even, so that none falls on the middle.
NODES = (1 - np.cos(np.linspace(0, np.pi, 24))) / 2
TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, len(NODES) - 1))
# The Lebesgue constant of these nodes: interpolation magnifies noise by at most this.
LEBESGUE = 4
# Toward a singular end, panels shrink by this factor. A polynomial follows each.
GRADING = 4.0


class Positions(NamedTuple):
    """Points on segments: the number of the segment, and the fraction of its length."""

    owners: Array
    fractions: Array

    @classmethod
    def join(cls, parts: "list[Positions]") -> "Positions":
        return cls(*map(np.concatenate, zip(NOWHERE, *parts, strict=True)))


NOWHERE = Positions(np.empty(0, int), np.empty(0))


class Subintervals(NamedTuple):
    """Panels of segments, from the fraction `low` of their length to `high`.

    A panel is `graded` if it is only one of those that shrink toward a singular point.
    """

    owners: Array
    low: Array
    high: Array
    graded: Array

    @classmethod
    def whole(cls, count: int) -> "Subintervals":
        ends = np.zeros(count), np.ones(count)
        return cls(np.arange(count), *ends, np.zeros(count, bool))

    @classmethod
    def join(cls, parts: "list[Subintervals]") -> "Subintervals":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: Array) -> "Subintervals":
        return Subintervals(*(column[which] for column in self))

    def of(self, segments: Simplices) -> Simplices:
        """The panels as segments in their own right."""
        return segments[self.owners].between(self.low, self.high)

    def split(self, edge: Edge, missed: Array) -> tuple["Subintervals", Positions]:
        """The parts of the panels, and the singular points among the cuts.

        Each is split at the fraction where a check point was `missed`, if that is a
        number; else at its edge; else in the middle. A thin layer at one end is cut
        off, and toward a singular end the parts shrink geometrically.
        """
        checked = ~np.isnan(missed)
        at_edge = (edge.width < 1) & ~checked
        singular = at_edge & edge.is_singular
        place = np.select([checked, at_edge], [missed, edge.place], 0.5)
        reach = np.maximum(edge.width / 8, 4 * edge.finest * singular)
        at_end = at_edge & (np.minimum(place, 1 - place) < reach)

        depths = GRADING ** -np.arange(1, len(NODES))[:, None]
        around_layer = (depths > edge.width / 2) & (depths <= 8 * edge.width)
        resolvable = depths > np.maximum(edge.width / 16, 16 * edge.finest)
        wanted = at_end & (singular | around_layer) & resolvable
        graded_cuts = np.where(wanted, np.abs(place.round() - depths), np.nan)
        plain_cut = np.select([~at_end, ~wanted.any(axis=0)], [place, 0.5], np.nan)

        cuts = np.vstack([0 * place, plain_cut, graded_cuts, 0 * place + 1])
        cuts = np.sort(self._fractions(cuts), axis=0)
        index, parent = np.nonzero(cuts[1:] > cuts[:-1])
        graded = np.where(at_edge | checked, singular & at_end, self.graded)
        ends = cuts[index, parent], cuts[index + 1, parent]
        parts = Subintervals(self.owners[parent], *ends, graded[parent])
        points = self._fractions(np.where(at_end, place.round(), place))
        return parts, Positions(self.owners[singular], points[singular])

    def _fractions(self, own: Array) -> Array:
        """Fractions of the panels as fractions of their segments."""
        return self.low + own * (self.high - self.low)
