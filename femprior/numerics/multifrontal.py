"""Multifrontal Cholesky factorisation of a sum of small dense blocks.

Each block belongs to a cell, which has a centre and neighbours. Nested dissection of
the cells gives a complete binary assembly tree. All arithmetic is on dense matrices,
which in three dimensions is several times as fast as SuperLU.

References
----------
Duff and Reid, "The multifrontal solution of indefinite sparse symmetric linear
equations".
George, "Nested dissection of a regular finite element mesh".
"""

from collections.abc import Callable
from itertools import product
from typing import TypeVar

import numpy as np
from scipy.linalg.blas import dsyrk, dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf

from femprior.arrays import Array, strips
from femprior.numerics.matrices import summed_densely

# A leaf of the tree has up to about so many rows in all its blocks.
LEAF_ROWS = 700
# At this depth the leaves' numbers still fit 16 bits, which NumPy sorts fastest.
MAX_DEPTH = 15
# The two parts of a group may differ by this share of its cells.
IMBALANCE = 0.3

# Makes the blocks (cells, b, b) of some cells. A leaf's blocks stay in the cache.
BlockSource = Callable[[Array | slice], Array]
Index = TypeVar("Index", int, Array)


def nested_dissection(centres: Array, neighbours: Array, depth: int) -> Array:
    """Each cell's group, after all groups have been cut in two `depth` times.

    `centres` is (p, cells), and `neighbours` (2, m) lists pairs of cells. Group g
    becomes 2g and 2g + 1. Its cut is the best ratio cut across an axis or a diagonal:
    the one that parts the fewest neighbours for the sizes of its two sides.
    """
    p, count = centres.shape
    directions = np.array([d for d in product((-1, 0, 1), repeat=p) if d > (0,) * p])
    rows = np.arange(len(directions))[:, None]
    places = np.arange(count)
    # Each row lists the cells by group, and within a group along one direction.
    ordered = (directions @ centres).argsort(axis=1, kind="stable")
    ranks = np.empty_like(ordered)
    groups = np.zeros(count, np.int16)
    for _ in range(depth):
        by_group = groups[ordered].argsort(axis=1, kind="stable")
        ordered = np.take_along_axis(ordered, by_group, axis=1)
        ranks[rows, ordered] = places
        neighbours = neighbours[:, groups[neighbours[0]] == groups[neighbours[1]]]

        # A cut after some place parts the pairs that have begun there and not ended.
        ends = ranks[:, neighbours] + rows[:, None] * count
        begun = np.bincount(ends.min(axis=1).ravel(), minlength=ordered.size)
        ended = np.bincount(ends.max(axis=1).ravel(), minlength=ordered.size)
        parted = (begun - ended).reshape(ordered.shape).cumsum(axis=1)

        group_at = groups[ordered[0]]
        before = places + 1 - group_at.searchsorted(group_at)
        after = group_at.searchsorted(group_at, "right") - places - 1
        balanced = abs(before - after) <= 1 + IMBALANCE * (before + after)
        ratio = (parted.min(axis=0) + 1) / (before * after + 1)
        cost = np.where(balanced, ratio, np.inf)

        # For each cell, the place and the direction of its group's best cut.
        cut = np.lexsort([cost, group_at])[group_at.searchsorted(groups)]
        direction = parted.argmin(axis=0)[cut]
        groups = 2 * groups + (ranks[direction, places] > cut).astype(np.int16)
    return groups.astype(int)


class MultifrontalCholesky:
    """The factors of a sum of blocks.

    An unknown is eliminated at the lowest node of the tree that holds all its cells.

    Parameters
    ----------
    centres : (p, cells) array
    neighbours : (2, m) array
        Pairs of cells. They and the centres affect only the speed.
    blocks : callable
        Gives the blocks (k, b, b) of k cells.
    unknowns : (cells, b) array
        Each block's unknowns. The number `size` marks one that is held at zero.
    size : int

    Raises
    ------
    numpy.linalg.LinAlgError
        If the matrix is not positive definite.
    """

    def __init__(
        self,
        centres: Array,
        neighbours: Array,
        blocks: BlockSource,
        unknowns: Array,
        size: int,
    ) -> None:
        depth = min((unknowns.size // LEAF_ROWS).bit_length(), MAX_DEPTH)
        leaves = nested_dissection(centres, neighbours, depth)
        leaf_ends = np.bincount(leaves, minlength=2**depth).cumsum()
        cells_by_leaf = np.split(leaves.argsort(kind="stable"), leaf_ends[:-1])

        # Renumber the unknowns in the order of their elimination.
        nodes = _elimination_nodes(leaves, unknowns, size)
        self.order = nodes.argsort(kind="stable")
        self.numbers = np.append(self.order.argsort(), size)
        all_nodes = np.arange(_node(2**depth, 0) + 1)
        starts = nodes[self.order].searchsorted(all_nodes).tolist()

        # For each front: its pivots, its other unknowns, and those two blocks of L.
        self.columns: list[tuple[slice, Array, Array, Array]] = []
        # The stack of update matrices, each with its unknowns.
        updates: list[tuple[Array, Array]] = []
        for leaf, cells in enumerate(cells_by_leaf):
            # A leaf completes one ancestor for each trailing 1 in its binary number.
            for height in range((leaf ^ (leaf + 1)).bit_length()):
                node = _node(leaf, height)
                pivots = slice(starts[node], starts[node + 1])
                if height:
                    front, rest = self._extend_add(pivots, updates.pop(), updates.pop())
                else:
                    rest, places = self._layout(pivots, self.numbers[unknowns[cells]])
                    width = pivots.stop - pivots.start + len(rest)
                    front = summed_densely(blocks(cells), places, width).T
                updates.append((rest, self._eliminate(front, pivots, rest)))

    def _layout(self, pivots: slice, rows: Array) -> tuple[Array, Array]:
        """A front's unknowns other than its pivots, and each row's place in the front.

        Rows that are held at zero get the place just past the front's end.
        """
        later = np.sort(rows[rows >= pivots.stop])
        rest = later[later != np.append(later[1:], len(self.order))]
        past_pivots = pivots.stop - pivots.start + rest.searchsorted(rows)
        return rest, np.where(rows < pivots.stop, rows - pivots.start, past_pivots)

    def _extend_add(
        self, pivots: slice, *children: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """The lower triangle of a front, from two updates, and its other unknowns."""
        rows, updates = zip(*children, strict=True)
        rest, places = self._layout(pivots, np.concatenate(rows))
        width = pivots.stop - pivots.start + len(rest) + 1
        front = np.zeros(width**2)
        for at, update in zip(np.split(places, [len(rows[0])]), updates, strict=True):
            for part in strips(len(at), len(at)):
                below = slice(part.start, None)
                targets = at[part, None] * width + at[below]
                np.add.at(front, targets.ravel(), update.T[part, below].ravel())
        return front.reshape(width, width).T[:-1, :-1], rest

    def _eliminate(self, front: Array, pivots: slice, rest: Array) -> Array:
        """Store the pivots' columns of L, and return the Schur complement."""
        k = pivots.stop - pivots.start
        if not k:
            return front
        lower, failed = dpotrf(front[:k, :k], lower=1, clean=0)
        if failed:
            raise np.linalg.LinAlgError
        below = dtrsm(1.0, lower, front[k:, :k], side=1, lower=1, trans_a=1)
        self.columns.append((pivots, rest, lower, below))
        if not len(rest):
            return front[k:, k:]
        return dsyrk(-1.0, below, 1.0, front[k:, k:], lower=1)

    def solve(self, load: Array) -> Array:
        """The solution (size,), by forward and back substitution."""
        x = load[self.order]
        for pivots, rest, lower, below in self.columns:
            x[pivots] = solved = dtrsv(lower, x[pivots], lower=1)
            x[rest] -= below @ solved
        for pivots, rest, lower, below in reversed(self.columns):
            x[pivots] = dtrsv(lower, x[pivots] - x[rest] @ below, lower=1, trans=1)
        return x[self.numbers[:-1]]


def _node(last_leaf: Index, height: Index) -> Index:
    """The number of a node of the tree. These numbers sort in postorder."""
    return last_leaf * (MAX_DEPTH + 1) + height


def _elimination_nodes(leaves: Array, unknowns: Array, size: int) -> Array:
    """For each unknown, the lowest common ancestor of its cells' leaves."""
    first = np.full(size + 1, leaves.max())
    last = np.zeros(size + 1, int)
    leaf_of_row = leaves.repeat(unknowns.shape[1])
    np.minimum.at(first, unknowns.ravel(), leaf_of_row)
    np.maximum.at(last, unknowns.ravel(), leaf_of_row)
    # The height is the position of the highest bit in which the two leaves differ.
    heights = np.frexp(first ^ last)[1]
    last_leaves = last | ((1 << heights) - 1)
    return _node(last_leaves, heights)[:size]
