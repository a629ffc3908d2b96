"""A piecewise Chebyshev interpolant of a Python function, which saves its evaluations.

The box around Θ is halved until a tensor product of Chebyshev polynomials follows the
function to nearly machine precision (Trefethen, "Approximation Theory and Approximation
Practice"). Around a kink, a pole or a slanted boundary no patch does. There the
interpolant is NaN, and the caller turns to the function itself.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from femprior.arrays import EPSILON, TINY, Array
from femprior.fields.stencils import CHUNK, inside

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

NODES = 24  # along each axis of a patch, at first
MOST_TERMS = 128  # to which that number may grow
LAST_TERMS = 2  # of a series, which stand for its error
# The misfit that a patch may leave, as a share of an entry's size there. Beside much
# larger entries, whose rounding it may share, an entry is allowed the second figure.
MISFIT = 1e-13
MISFIT_OF_SMALL_ENTRY = 1e-10
# The interpolant serves at a point if its relative error there is below this.
ACCURACY = 1e-8
SMALL_VALUE = 1e-2  # of the size in its patch
CHECK_POINTS = 256  # at which the patches must meet the function, besides their nodes
# The limits of work: halvings over all axes, patches, and their nodes and values.
MOST_HALVINGS = 12
MOST_PATCHES = 128
MOST_NODES = 2**17
MOST_VALUES = 2**25
# A misfit below this share of the range may be the error of a simulator's solver. It is
# taken for that if, after two halvings, it is in most of Θ and has fallen no faster
# than this in the last one.
SOLVER_ERROR = 1e-3
SLOWEST_FALL = 16


class Patch(NamedTuple):
    """A series on the box that lies at `place` (p,) after `level` (p,) halvings."""

    level: Array
    place: Array
    series: Array  # (e, terms along each axis)
    size: Array  # (e,): the largest absolute value
    error: Array  # (e,)


class Interpolant:
    """The interpolant of f: (p, m) → (..., m) as e rows, from its values in Θ alone.

    Parameters
    ----------
    noisy
        Whether to fit through what looks like the error of a solver.

    Attributes
    ----------
    noise, relative_noise
        That error, if any: as a share of the largest value, and of an entry's own size.
    """

    def __init__(
        self, f: Callable[[Array], Array], domain: "Domain", noisy: bool = False
    ) -> None:
        self.f = f
        self.domain = domain
        self.low = domain.bounds[0]
        self.width = domain.bounds[1] - domain.bounds[0]
        self.depth = MOST_HALVINGS // domain.dimension
        self.noise = 0.0
        self.relative_noise = 0.0
        self._checks = domain.sample(CHECK_POINTS)
        self._checked = f(self._checks).reshape(-1, CHECK_POINTS)
        self._largest = np.abs(np.nan_to_num(self._checked, posinf=0, neginf=0)).max()
        # An entry that is clearly negative somewhere is no count.
        negative = self._checked.real < -ACCURACY * self._largest
        self._signed = negative.any(axis=1, keepdims=True)
        self.patches = self._fitted(noisy)
        # The patch that holds each box of the finest level, or −1.
        self._table = np.full((2**self.depth,) * domain.dimension, -1)
        for number, patch in enumerate(self.patches):
            span = 2 ** (self.depth - patch.level)
            self._table[*map(slice, patch.place * span, (patch.place + 1) * span)] = (
                number
            )

    def values(self, theta: Array) -> Array:
        """The values (e, m), or NaN where one is too small for the patch's error."""
        values = self._blank(theta)
        accuracy = max(ACCURACY, np.sqrt(self.relative_noise))
        for patch, which in self._located(theta):
            found = _summed(patch.series, self._local(patch, theta[:, which]))[0]
            serves = (patch.error[:, None] <= accuracy * np.abs(found)).all(axis=0)
            values[:, which] = np.where(serves, found, np.nan)
        return values

    def slopes(self, theta: Array, values: Array, rough: bool) -> Array:
        """The slopes (p, e, m) at points where the function has these values (e, m).

        They are NaN where the interpolant misses the values, or where a value or a
        slope is too small for its error. `rough` slopes may be small.
        """
        slopes = self._blank(theta, len(theta))
        for patch, which in self._located(theta):
            halves = self.width / 2.0 ** (patch.level + 1)
            found = _summed(patch.series, self._local(patch, theta[:, which]), True)
            found[1:] /= halves[:, None, None]
            error = patch.error[:, None]
            meets = (np.abs(found[0] - values[:, which]) <= NODES * error).all(axis=0)
            accurate = self._is_accurate(patch, halves, found, values[:, which], rough)
            slopes[..., which] = np.where(meets & accurate, found[1:], np.nan)
        return slopes

    def _is_accurate(
        self, patch: Patch, halves: Array, found: Array, values: Array, rough: bool
    ) -> Array:
        """Whether a patch's error is small beside what was `found` (1 + p, e, m)."""
        # By Markov's inequality, a slope's error is at most degree² times that of
        # the values. An entry with a small slope may err as much as the steepest,
        # once both are divided by the roots of their sizes as counts would be.
        weights = 1 / np.sqrt(patch.size + (patch.size == 0))[:, None]
        degrees = np.array(patch.series.shape[1:]) - 1
        steepest = (weights * np.abs(found[1:])).max(axis=1)
        changes = (steepest * halves[:, None])[degrees > 0]
        squares = degrees[degrees > 0, None] ** 2
        limit = (changes / squares).min(axis=0, initial=np.inf)
        # Differences do better only where the values, and so their rounding, are
        # far smaller than elsewhere in the patch.
        small = np.abs(found[0]) < SMALL_VALUE * patch.size[:, None]
        accuracy = np.where(small, ACCURACY, np.sqrt(ACCURACY))
        allowed = accuracy * limit
        if rough:
            allowed = np.sqrt(ACCURACY * patch.size.max()) / NODES**2
        # A count's information is its slope squared over its value at the point.
        sizes = np.where(self._signed, patch.size[:, None], values)
        allowed = allowed * np.sqrt(np.abs(sizes))
        return np.asarray((patch.error[:, None] <= allowed).all(axis=0))

    def _fitted(self, noisy: bool) -> list[Patch]:
        """The patches, found level by level until the work runs out."""
        p = self.domain.dimension
        nodes_left = min(MOST_NODES, MOST_VALUES // len(self._checked))
        boxes = [(np.zeros(p, int), np.zeros(p, int), np.full(p, NODES))]
        patches: list[Patch] = []
        misfits = []
        while boxes and len(patches) + len(boxes) <= MOST_PATCHES:
            failed: list[Patch] = []
            halves = []
            for level, place, counts in boxes:
                nodes = self._nodes(level, place, counts)
                unresolved = np.ones(p, bool)
                if counts.prod() <= nodes_left and inside(self.domain, nodes).all():
                    nodes_left -= counts.prod()
                    patch, unresolved = self._patch(level, place, nodes)
                    (failed if unresolved.any() else patches).append(patch)
                    counts = _counts_of_halves(patch, counts, unresolved)
                if unresolved.any() and level[unresolved].max() < self.depth:
                    halves += [
                        (level + unresolved, place * (1 + unresolved) + side, counts)
                        for side in product(*map(range, 1 + unresolved))
                    ]
            misfits.append(max((each.error.max() for each in failed), default=0.0))
            share = sum(0.5 ** each.level.sum() for each in failed)
            if noisy and share > 1 / 2 and self._is_noise(misfits):
                self.noise = misfits[-1] / self._largest
                self.relative_noise = max(
                    (each.error / (each.size + (each.size == 0))).max()
                    for each in failed
                )
                return patches + failed
            boxes = [box for box in halves if box[2].prod() <= nodes_left]
        return patches

    def _is_noise(self, misfits: list[float]) -> bool:
        """Whether the largest misfits of the levels so far are those of a solver."""
        spread = np.abs(self._checked - self._checked[:, :1]).max()
        return len(misfits) > 2 and bool(
            misfits[-2] / SLOWEST_FALL < misfits[-1] <= SOLVER_ERROR * spread
        )

    def _nodes(self, level: Array, place: Array, counts: Array) -> Array:
        """The Chebyshev points (p, *counts) of a box."""
        units = [(chebyshev.chebpts2(count) + 1) / 2 for count in counts]
        grid = np.array(np.meshgrid(*units, indexing="ij")).T
        nodes = self.low + self.width * (place + grid) / 2.0**level
        return np.asarray(nodes.clip(*self.domain.bounds).T)

    def _patch(self, level: Array, place: Array, nodes: Array) -> tuple[Patch, Array]:
        """The interpolant on a box, and the axes (p,) on which it is unresolved."""
        p, *counts = nodes.shape
        values = self.f(nodes.reshape(p, -1)).reshape(len(self._checked), -1)
        size = np.abs(values).max(axis=1)
        # Far from the origin, the rounding of the nodes shows in the values.
        blur = (np.spacing(np.abs(self.domain.bounds)) / self.width).max()
        allowed = (MISFIT + NODES * blur) * size + np.minimum(
            MISFIT / 10 * self._largest, MISFIT_OF_SMALL_ENTRY * size
        )
        # The first value is set aside, so that a constant stays exact.
        series = (values - values[:, :1]).reshape(-1, *counts)
        for count in counts:
            series = np.tensordot(series, _to_series(count), (1, 1))

        error = EPSILON * size
        unresolved = np.zeros(p, bool)
        kept = []
        for axis, count in enumerate(counts):
            terms = np.abs(np.moveaxis(series, 1 + axis, 0))
            terms = terms.reshape(count, len(size), -1).max(axis=2)
            unresolved[axis] = not (terms[-LAST_TERMS:] <= allowed).all()
            # Terms at the level of rounding are dropped, as in Chebfun's chopping.
            rounding = np.minimum(allowed, 4 * terms[-LAST_TERMS:].max(axis=0))
            needed = (terms > np.maximum(rounding, EPSILON * size)).any(axis=1)
            kept.append(1 + np.flatnonzero(needed).max(initial=0))
            error += terms[min(kept[-1], count - LAST_TERMS) :].max(axis=0)
        series = series[:, *map(slice, kept)].copy()
        series.reshape(len(series), -1)[:, 0] += values[:, 0]

        patch = Patch(level, place, series, size, error)
        local = self._local(patch, self._checks)
        held = (np.abs(local) <= 1).all(axis=0)
        misses = np.abs(_summed(series, local[:, held])[0] - self._checked[:, held])
        missed = misses.max(axis=1, initial=0)
        if not (unresolved.any() or (missed <= NODES * allowed).all()):
            unresolved[:] = True
        return patch._replace(error=np.maximum(error, missed)), unresolved

    def _local(self, patch: Patch, theta: Array) -> Array:
        """Points (p, m) in coordinates that run from −1 to 1 across a patch."""
        unit = (theta.T - self.low) / self.width
        return np.asarray(2 * (unit * 2.0**patch.level - patch.place) - 1).T

    def _located(self, theta: Array) -> list[tuple[Patch, Array]]:
        """Each patch that holds some of the points (p, m), and their numbers."""
        unit = ((theta.T - self.low) / self.width).T
        within = np.flatnonzero(((unit >= 0) & (unit <= 1)).all(axis=0))
        boxes = (unit[:, within] * 2**self.depth).astype(int).clip(0, 2**self.depth - 1)
        owners = self._table[*boxes]
        numbers = np.unique(owners[owners >= 0])
        return [(self.patches[number], within[owners == number]) for number in numbers]

    def _blank(self, theta: Array, *shape: int) -> Array:
        dtype = np.result_type(self._checked, float)
        return np.full((*shape, len(self._checked), theta.shape[1]), np.nan, dtype)


def _counts_of_halves(patch: Patch, counts: Array, unresolved: Array) -> Array:
    """How many nodes (p,) the halves of a patch get along each axis."""
    needed = np.add(patch.series.shape[1:], LAST_TERMS + 1).clip(max=counts)
    counts = np.where(unresolved, counts.clip(NODES), needed)
    # Where the series has not begun to converge, as for a wave, a higher degree pays.
    more = counts * (1 + unresolved)
    diverges = np.median(patch.error / (patch.size + TINY)) > 0.1
    return more if diverges and more.prod() <= MOST_TERMS else counts


@cache
def _to_series(count: int) -> Array:
    """The matrix from values at so many Chebyshev points to their series."""
    return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts2(count), count - 1))


@cache
def _to_derivative(count: int) -> Array:
    """The matrix from a series of so many terms to that of its derivative."""
    return chebyshev.chebder(np.eye(count + 1, count))


def _summed(series: Array, local: Array, slopes: bool = False) -> Array:
    """A series at points (p, m): values (1, e, m), or with `slopes` (1 + p, e, m).

    The sum is factorised, and the axis with most terms goes first.
    """
    order = np.argsort(series.shape[1:])
    series = np.ascontiguousarray(series.transpose(0, *(1 + order)))
    terms = series.shape[-1]
    rows = series.reshape(-1, terms)
    bases = chebyshev.chebvander(local[order], terms - 1).transpose(0, 2, 1)
    kinds = [bases, _to_derivative(terms).T @ bases] if slopes else [bases]
    tables = np.stack(kinds, axis=1)  # (p, kinds, terms, m)
    found = np.empty((1 + len(local) * slopes, len(series), local.shape[1]), rows.dtype)
    size = max(CHUNK // len(rows), 64)
    for start in range(0, local.shape[1], size):
        *others, longest = tables[..., start : start + size]
        # The first partial sum is that of the values. Each axis adds its slope.
        sums = (rows @ longest).reshape(len(kinds), *series.shape[:-1], -1)
        for table in others[::-1]:
            table = table[:, : sums.shape[-2]]
            plain = np.einsum("...tm,tm->...m", sums, table[0])
            sloped = np.einsum("...tm,ktm->k...m", sums[0], table[1:])
            sums = np.concatenate([plain, sloped])
        found[[0, *(1 + order[::-1])][: len(sums)], :, start : start + size] = sums
    return found
