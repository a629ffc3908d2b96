"""A search structure for many small boxes."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array

from femprior.arrays import Array

BATCH = 2**14  # tests made at once: their arrays stay in the memory cache
LEAST_BINS = 2**10  # cheap to build, and leaves a coarse mesh few candidates in each
QUANTILE_SAMPLE = 2**14  # boxes that decide where the grid lines go


class Grid:
    """Boxes (p, boxes) sorted into bins. The grid lines are quantiles, so they follow a graded mesh."""

    def __init__(self, low: Array, high: Array) -> None:
        p, count = low.shape
        bins = max(count / p**2, LEAST_BINS * p**2)
        lines = int(bins ** (1 / p))
        every = 1 + 2 * (count // QUANTILE_SAMPLE // 2)
        marks = np.sort(np.hstack([(2 * low[:, ::every] + high[:, ::every]) / 3, high[:, ::every]]), axis=1)
        places = np.linspace(0, marks.shape[1] - 1, lines + 1)
        self.lines = [np.unique(np.interp(places, np.arange(len(row)), row))[:-1] for row in marks]
        boxes, keys = np.arange(count, dtype=np.int32), np.zeros(count, np.int32)
        for line, start, stop in zip(self.lines, low, high, strict=True):
            first, last = line.searchsorted(start).astype(np.int32), line.searchsorted(stop).astype(np.int32)
            spans = (last - first + 1)[boxes]
            keys = runs(keys * np.int32(len(line) + 1) + first[boxes], spans)
            boxes = boxes.repeat(spans)
        shape = (int(np.prod([len(line) + 1 for line in self.lines])), count)
        table = coo_array((np.ones(len(keys), bool), (keys, boxes)), shape=shape).tocsr()
        self.starts, self.boxes = table.indptr, table.indices

    def search(self, points: Array, test: Callable[[Array, Array], Array]) -> Array:
        """For each point (p, m), a box near it that passes `test(point numbers, box numbers)`, or −1."""
        keys = np.zeros(points.shape[1], np.intp)
        for line, row in zip(self.lines, points, strict=True):
            keys = keys * (len(line) + 1) + line.searchsorted(row)
        found = np.full(len(keys), -1)
        at, stop = self.starts[keys], self.starts[keys + 1]
        order = np.flatnonzero((at < stop) & np.isfinite(points).all(axis=0))
        if len(self.boxes) > 16 * BATCH:
            order = order[keys[order].argsort()]  # neighbours in turn, for the memory cache
        for start in range(0, len(order), BATCH):
            todo = order[start : start + BATCH]
            while todo.size:
                counts = np.minimum(stop[todo] - at[todo], max(1, BATCH // 4 // todo.size))
                asked, boxes = todo.repeat(counts), self.boxes[runs(at[todo], counts)]
                passed = np.flatnonzero(test(asked, boxes))[::-1]  # the first to pass is written last
                found[asked[passed]] = boxes[passed]
                at[todo] += counts
                todo = todo[(found[todo] < 0) & (at[todo] < stop[todo])]
        return found


def runs(starts: Array, counts: Array) -> Array:
    """The ranges start, start + 1, ... of these lengths, one after another."""
    ends = counts.cumsum(dtype=starts.dtype)
    return (starts - ends + counts).repeat(counts) + np.arange(counts.sum(), dtype=starts.dtype)
