"""A bucket grid: which of many small boxes hold a point.

See Ericson, "Real-Time Collision Detection", section 7.1. A k-d tree of the cells'
centres would not do, as the centre nearest to a point says little about which thin
cell of a boundary layer holds it.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array

from femprior.arrays import CACHE_ENTRIES, Array
from femprior.domains.sampling import quasi_random

# By dimension: cheap to build, and few cells of a coarse mesh in each.
MIN_BUCKETS = {1: 2**10, 2: 2**12, 3: 2**15}
SAMPLES = 8  # points between two grid lines, of the sample that places the lines


class Grid:
    """Boxes, given by their low and high ends (p, boxes), sorted into buckets.

    The grid lines are quantiles of points in the boxes, so they follow a graded mesh.
    """

    def __init__(self, low: Array, high: Array) -> None:
        p, count = low.shape
        self.low = low
        self.high = high
        # A box reaches into more buckets as p grows, so there are fewer for each.
        self.side = int(max(count / p**2, MIN_BUCKETS[p]) ** (1 / p))
        which, where = quasi_random(2, SAMPLES * self.side)
        chosen = (which * count).astype(int)
        sample = (1 - where) * low[:, chosen] + where * high[:, chosen]
        self.lines = np.sort(sample)[:, SAMPLES::SAMPLES].copy()

        # List the pairs of a box and a bucket that it meets, one axis at a time.
        boxes = np.arange(count, dtype=np.int32)
        buckets = np.zeros(count, np.int32)
        for first, last in zip(self._indices(low), self._indices(high), strict=True):
            spans = (last - first + 1)[boxes]
            buckets = runs(buckets * self.side + first[boxes], spans)
            boxes = boxes.repeat(spans)
        entries = (np.ones(len(boxes), bool), (buckets, boxes))
        self.table = coo_array(entries, shape=(self.side**p, count)).tocsr()

    def _indices(self, points: Array) -> Array:
        """The position (p, m) of each point's bucket along each axis."""
        return np.array(list(map(np.searchsorted, self.lines, points)), np.int32)

    def search(self, points: Array, test: Callable[[Array, Array], Array]) -> Array:
        """For each point (p, m), the first box that holds it and passes a test, or −1.

        `test` takes pairs, as the numbers of their points and those of their boxes.
        """
        shape = (self.side,) * len(points)
        buckets = np.ravel_multi_index(tuple(self._indices(points)), shape)
        starts = self.table.indptr[buckets]
        counts = self.table.indptr[buckets + 1] - starts
        found = np.full(len(buckets), -1)
        order = buckets.argsort()  # neighbours in turn, for the processor's cache
        cuts = np.flatnonzero(np.diff(counts[order].cumsum() // CACHE_ENTRIES)) + 1
        for batch in np.split(order, cuts):
            asked = batch.repeat(counts[batch])
            boxes = self.table.indices.take(runs(starts[batch], counts[batch]))
            boxes = boxes.astype(np.intp)  # or else each look-up would convert them
            for row, low, high in zip(points, self.low, self.high, strict=True):
                x = row.take(asked)
                holds = (low.take(boxes) <= x) & (x <= high.take(boxes))
                inside = np.flatnonzero(holds)
                asked = asked.take(inside)
                boxes = boxes.take(inside)
            # In reverse, so that the first box to pass is written last.
            passed = np.flatnonzero(test(asked, boxes))[::-1]
            found[asked[passed]] = boxes[passed]
        return found


def runs(starts: Array, counts: Array) -> Array:
    """The ranges start, start + 1, ... of these lengths, one after another."""
    offsets = starts - counts.cumsum(dtype=starts.dtype) + counts
    return offsets.repeat(counts) + np.arange(counts.sum(), dtype=starts.dtype)
