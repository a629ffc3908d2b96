"""Multifrontal Cholesky factorisation of a sum of cell matrices, on a nested dissection of the cells.

All its arithmetic is on dense matrices, which on tetrahedra is several times as fast as SuperLU.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.linalg.blas import dsyrk, dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.numerics.matrices import summed_densely

LEAF = 700  # rows of cell matrices in a group that is cut no further
MOST_CUTS = 15  # so that groups are numbered in 16 bits, which NumPy sorts fastest
IMBALANCE = 0.3  # of a group's cells, by which its two parts may differ
STRIP = (
    2**15
)  # entries added to a front at a time: their places stay in the memory cache

Blocks = Callable[[Array | slice], Array]
"""The matrices (cells, b, b) of some cells. Made a few at a time, they never leave the memory cache."""


def dissection(mesh: Mesh, depth: int) -> Array:
    """Each cell's group, after all groups have been cut in two so many times. Group g becomes 2g and 2g + 1.

    Each cut is across the axis or diagonal, and at the place, where it severs the fewest facets.
    """
    facets = mesh.topology.t2f.ravel()
    order = facets.argsort()
    twins = np.flatnonzero(np.diff(facets[order]) == 0)
    pairs = order[np.array([twins, twins + 1])] % mesh.size
    axes = np.array(
        [
            axis
            for axis in product((-1, 0, 1), repeat=mesh.dimension)
            if axis > (0, 0, 0)
        ]
    )
    along = (axes @ mesh.corners().sum(axis=2)).argsort(axis=1, kind="stable")
    groups, places = np.zeros(mesh.size, np.int16), np.arange(mesh.size)
    rows, ranks = np.arange(len(axes))[:, None], np.empty_like(along)
    for _ in range(depth):
        along = np.take_along_axis(
            along, groups[along].argsort(axis=1, kind="stable"), axis=1
        )
        ranks[rows, along] = places
        pairs = pairs[:, groups[pairs[0]] == groups[pairs[1]]]
        ends = ranks[:, pairs] + rows[:, None] * mesh.size
        opened, closed = (
            np.bincount(end.ravel(), None, along.size)
            for end in (ends.min(1), ends.max(1))
        )
        severed = (
            (opened - closed).reshape(along.shape).cumsum(axis=1)
        )  # by a cut after each place
        owner = groups[along[0]]
        before = places + 1 - owner.searchsorted(owner)
        after = owner.searchsorted(owner, "right") - places - 1
        even = abs(before - after) <= 1 + IMBALANCE * (before + after)
        cost = np.where(even, (severed.min(axis=0) + 1) / (before * after + 1), np.inf)
        best = np.lexsort([cost, owner])[owner.searchsorted(groups)]
        groups = 2 * groups + (
            ranks[severed.argmin(axis=0)[best], places] > best
        ).astype(np.int16)
    return groups.astype(int)


class MultifrontalCholesky:
    """Solves with the sum of blocks on `unknowns` (cells, b), without those numbered `size`.

    An unknown is eliminated in the smallest group that holds all its cells. A matrix that is not positive
    definite raises `LinAlgError`.
    """

    def __init__(self, mesh: Mesh, blocks: Blocks, unknowns: Array, size: int) -> None:
        depth = min((unknowns.size // LEAF).bit_length(), MOST_CUTS)
        groups = dissection(mesh, depth)
        keys = _keys(groups, unknowns, size)
        self.order = keys.argsort(kind="stable")
        self.numbers = np.append(self.order.argsort(), size)
        self.steps: list[tuple[slice, Array, Array, Array]] = []
        starts = (
            keys[self.order]
            .searchsorted(np.arange(2**depth * (MOST_CUTS + 1) + 1))
            .tolist()
        )
        updates: list[tuple[Array, Array]] = []
        members = np.split(
            groups.argsort(kind="stable"),
            np.bincount(groups, None, 2**depth).cumsum()[:-1],
        )
        for group, cells in enumerate(members):
            for height in range(
                (group ^ group + 1).bit_length()
            ):  # of the larger groups that this one ends
                key = group * (MOST_CUTS + 1) + height
                own = slice(starts[key], starts[key + 1])
                if height:
                    front, rest = self._merged(own, updates.pop(), updates.pop())
                else:
                    front, rest = self._assembled(
                        own, self.numbers[unknowns[cells]], blocks(cells)
                    )
                updates.append((rest, self._eliminated(front, own, rest)))

    def _places(self, own: slice, rows: Array) -> tuple[Array, Array, int]:
        """The other unknowns in these rows, the rows' places in the front, and its width.

        The front's last place takes whatever is held at zero.
        """
        later = np.sort(rows[rows >= own.stop])
        rest = later[later != np.append(later[1:], len(self.order))]
        count = own.stop - own.start
        places = np.where(
            rows < own.stop, rows - own.start, count + rest.searchsorted(rows)
        )
        return rest, places, count + len(rest) + 1

    def _assembled(self, own: slice, rows: Array, blocks: Array) -> tuple[Array, Array]:
        rest, at, width = self._places(own, rows)
        return summed_densely(blocks, at, width - 1).T, rest

    def _merged(self, own: slice, *halves: tuple[Array, Array]) -> tuple[Array, Array]:
        """The sum of two updates, (unknowns, matrix) each. Only lower triangles count."""
        rest, places, width = self._places(
            own, np.concatenate([rows for rows, _ in halves])
        )
        front = np.zeros(width**2)
        for at, (_, update) in zip(
            np.split(places, [len(halves[0][0])]), halves, strict=True
        ):
            step = STRIP // (len(at) + 1) + 1
            for start in range(0, len(at), step):
                strip = slice(start, start + step)
                np.add.at(
                    front,
                    (at[strip, None] * width + at[start:]).ravel(),
                    update.T[strip, start:].ravel(),
                )
        return front.reshape(width, width).T[:-1, :-1], rest

    def _eliminated(self, front: Array, own: slice, rest: Array) -> Array:
        """Factor the front's `own` unknowns, and return what that leaves on the `rest`."""
        if not (k := own.stop - own.start):
            return front
        lower, failed = dpotrf(front[:k, :k], lower=1, clean=0)
        if failed:
            raise np.linalg.LinAlgError
        below = dtrsm(1.0, lower, front[k:, :k], side=1, lower=1, trans_a=1)
        self.steps.append((own, rest, lower, below))
        return (
            dsyrk(-1.0, below, 1.0, front[k:, k:], lower=1)
            if len(rest)
            else front[k:, k:]
        )

    def solve(self, load: Array) -> Array:
        x = load[self.order]
        for own, rest, lower, below in self.steps:
            x[own] = part = dtrsv(lower, x[own], lower=1)
            x[rest] -= below @ part
        for own, rest, lower, below in reversed(self.steps):
            x[own] = dtrsv(lower, x[own] - x[rest] @ below, lower=1, trans=1)
        return x[self.numbers[:-1]]


def _keys(groups: Array, unknowns: Array, size: int) -> Array:
    """The last leaf and then the height of each unknown's smallest group: it sorts after its halves."""
    first, last = np.full(size + 1, groups.max()), np.zeros(size + 1, int)
    leaves = groups.repeat(unknowns.shape[1])
    np.minimum.at(first, unknowns.ravel(), leaves)
    np.maximum.at(last, unknowns.ravel(), leaves)
    heights = np.frexp(first ^ last)[1]
    return ((last | (1 << heights) - 1) * (MOST_CUTS + 1) + heights)[:size]
