"""A search structure for many small boxes."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array

from femprior.arrays import Array

BATCH = 2**16  # pairs of a point and a box handled at once: their arrays stay in the memory cache
LEAST_BINS = 2**10  # times p²: cheap to build, and leaves a coarse mesh few candidates in each
QUANTILE_SAMPLE = 2**14  # points in the boxes, which decide where the grid lines go
TICKS = 16  # along each side of a bin
SLOTS = 16  # of a ruler's table for each tick, so that few slots hold one


class Ruler:
    """How many ascending ticks lie below each number: `searchsorted`, but mostly by one look-up."""

    def __init__(self, ticks: Array) -> None:
        self.ticks, self.last = ticks, SLOTS * len(ticks)
        self.density = self.last / (ticks[-1] - ticks[0] + 1e-100)
        held = np.bincount(self._slots(ticks), minlength=self.last + 1)
        self.table = np.where(held, -1, held.cumsum()).astype(np.int32)

    def _slots(self, x: Array) -> Array:
        return np.fmin(np.fmax((x - self.ticks[0]) * self.density, 0), self.last).astype(np.intp)

    def __call__(self, x: Array) -> Array:
        counts = self.table.take(self._slots(x))
        unsure = np.flatnonzero(counts < 0)
        counts[unsure] = self.ticks.searchsorted(x[unsure])
        return counts


class Grid:
    """Boxes (p, boxes) sorted into bins. The grid lines are quantiles, so they follow a graded mesh.

    A position is counted in ticks. Its p counts are packed into one integer, each below a guard bit, so that
    one subtraction compares them all: the guard survives where the first count is not the smaller.
    """

    def __init__(self, low: Array, high: Array) -> None:
        p, count = low.shape
        self.side = int(max(count / p**2, LEAST_BINS * p**2) ** (1 / p))
        steps = np.arange(min(QUANTILE_SAMPLE, 16 * count))
        sample = (steps * np.sqrt(3) % 1 * count).astype(int)  # a fixed stride could hit one part only
        marks = np.sort(low[:, sample] + (high[:, sample] - low[:, sample]) * (steps * np.sqrt(2) % 1))
        places = np.linspace(0, marks.shape[1] - 1, self.side * TICKS - 1)
        self.rulers = [Ruler(np.interp(places, np.arange(len(row)), row)) for row in marks]
        self.units = 2 ** (62 // p * np.arange(p))
        self.guards = self.units.sum() << (62 // p - 1)
        first, last = self._count(low), self._count(high)
        self.low, self.high = self.units @ first, self.units @ last + self.guards
        boxes, keys = np.arange(count, dtype=np.int32), np.zeros(count, np.int32)
        for start, stop in zip(first // TICKS, last // TICKS, strict=True):
            spans = (stop - start + 1)[boxes]
            keys, boxes = runs(keys * self.side + start[boxes], spans), boxes.repeat(spans)
        table = coo_array((np.ones(len(keys), bool), (keys, boxes)), shape=(self.side**p, count)).tocsr()
        self.starts, self.boxes = table.indptr, table.indices

    def _count(self, points: Array) -> Array:
        return np.array([ruler(row) for ruler, row in zip(self.rulers, points, strict=True)])

    def search(self, points: Array, test: Callable[[Array, Array], Array]) -> Array:
        """For each point (p, m), the first box about it that passes `test(points, boxes)`, or −1."""
        ticks = self._count(points)
        keys = np.ravel_multi_index(tuple(ticks // TICKS), (self.side,) * len(ticks))
        packed = self.units @ ticks
        order = np.flatnonzero(np.isfinite(points).all(axis=0))
        if len(self.boxes) > 4 * BATCH:
            order = order[keys[order].argsort()]  # neighbours in turn, for the memory cache
        counts = self.starts[keys + 1] - self.starts[keys]
        found = np.full(len(keys), -1)
        for batch in np.split(order, np.flatnonzero(np.diff(counts[order].cumsum() // BATCH)) + 1):
            boxes = self.boxes.take(runs(self.starts[keys[batch]], counts[batch]))
            at = packed[batch].repeat(counts[batch])
            guards = (at + self.guards - self.low.take(boxes)) & (self.high.take(boxes) - at) & self.guards
            inside = np.flatnonzero(guards == self.guards)[::-1]  # so that the first to pass is written last
            asked, boxes = batch.repeat(counts[batch])[inside], boxes[inside]
            passed = test(asked, boxes)
            found[asked[passed]] = boxes[passed]
        return found


class Row:
    """The same search among intervals (1, boxes) that do not overlap, but for their slack: a bisection."""

    def __init__(self, low: Array, high: Array) -> None:
        self.boxes = high[0].argsort()
        self.borders = (high[0, self.boxes[:-1]] + low[0, self.boxes[1:]]) / 2

    def search(self, points: Array, test: Callable[[Array, Array], Array]) -> Array:
        boxes = self.boxes[self.borders.searchsorted(points[0])]
        return np.where(test(np.arange(len(boxes)), boxes), boxes, -1)


def runs(starts: Array, counts: Array) -> Array:
    """The ranges start, start + 1, ... of these lengths, one after another."""
    ends = counts.cumsum(dtype=starts.dtype)
    return (starts - ends + counts).repeat(counts) + np.arange(counts.sum(), dtype=starts.dtype)
