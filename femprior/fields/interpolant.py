"""A piecewise Chebyshev interpolant of a Python function, which saves its evaluations.

The box around Θ is halved until a tensor product of Chebyshev polynomials follows the
function to nearly machine precision (Trefethen, "Approximation Theory and Approximation
Practice"). Around a kink or a pole no patch does. There the interpolant is NaN, and the
caller turns to the function itself.
"""

from collections.abc import Callable, Iterator
from itertools import product
from math import comb
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from femprior.arrays import EPSILON, TINY, Array
from femprior.fields.series import (
    LAST_TERMS,
    grid,
    interpolating,
    least_squares,
    series_at,
)
from femprior.fields.stencils import inside

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

NODES = 24  # along each axis of a patch, at first
MOST_TERMS = 128  # to which that number may grow
# The misfit that a patch may leave, as a share of an entry's size there. Beside much
# larger entries, whose rounding it may share, an entry is allowed the second figure.
MISFIT = 1e-13
MISFIT_OF_SMALL_ENTRY = 1e-10
# The interpolant serves at a point if its relative error there is below this.
ACCURACY = 1e-8
# A value is small if it is below this share of the largest in its patch.
SMALL_VALUE = 1e-2
CHECK_POINTS = 256  # at which the patches must meet the function, besides their nodes
# The limits of work: halvings over all axes, patches, their nodes and values, and the
# terms of a least-squares fit.
MOST_HALVINGS = 12
MOST_PATCHES = 128
MOST_NODES = 2**17
MOST_VALUES = 2**25
MOST_FITTED = 256
# A misfit below this share of the range may be the error of a simulator's solver. It is
# taken for that if, after two halvings, it is in most of Θ and has fallen no faster
# than this in the last one.
SOLVER_ERROR = 1e-3
SLOWEST_FALL = 16
# A step is about so many times as high as the misfit that it leaves in a series.
STEP_PER_MISFIT = NODES / 4


class Subbox(NamedTuple):
    """The part of the box around Θ that lies at `place` after `level` halvings."""

    level: Array  # (p,)
    place: Array  # (p,)
    counts: Array  # (p,): of its nodes along each axis

    def halves(self, axes: Array, counts: Array) -> Iterator["Subbox"]:
        for side in product(*map(range, 1 + axes)):
            yield Subbox(self.level + axes, self.place * (1 + axes) + side, counts)


class Patch(NamedTuple):
    box: Subbox
    series: Array  # (e, terms along each axis)
    size: Array  # (e,): the largest absolute value
    error: Array  # (e,)
    unresolved: Array  # (p,): the axes along which it does not follow the function


class Interpolant:
    """The interpolant of f: (p, m) → (..., m) as e rows, from its values in Θ alone.

    Parameters
    ----------
    simulator
        Whether f is a simulator. The patches then pass through what looks like the
        error of a solver, and boxes that reach out of Θ are worth a least-squares fit.

    Attributes
    ----------
    noise, relative_noise
        The height of its steps, as a share of the largest value and of an entry's own.
    """

    def __init__(
        self, f: Callable[[Array], Array], domain: "Domain", simulator: bool = False
    ) -> None:
        self.f = f
        self.domain = domain
        self.simulator = simulator
        self.low = domain.bounds[0][:, None]
        self.width = np.ptp(domain.bounds, axis=0)[:, None]
        self.depth = MOST_HALVINGS // domain.dimension
        self.noise = 0.0
        self.relative_noise = 0.0
        self._checks = domain.sample(CHECK_POINTS)
        self._checked = f(self._checks).reshape(-1, CHECK_POINTS)
        self._largest = np.abs(np.nan_to_num(self._checked, posinf=0, neginf=0)).max()
        # An entry that is nowhere clearly negative may be the mean of a count.
        self._counts = ~(self._checked.real < -ACCURACY * self._largest).any(axis=1)
        self._nodes_left = min(MOST_NODES, MOST_VALUES // len(self._checked))
        self.patches = self._fitted()

        # The patch that holds each box of the finest level, or −1.
        self._table = np.full((2**self.depth,) * domain.dimension, -1)
        for number, patch in enumerate(self.patches):
            span = 2 ** (self.depth - patch.box.level)
            first = patch.box.place * span
            self._table[*map(slice, first, first + span)] = number

    def values(self, theta: Array) -> Array:
        """The values (e, m), or NaN where one is too small for the patch's error."""
        values = self._blank(theta)
        accuracy = max(ACCURACY, np.sqrt(self.relative_noise))
        for patch, which in self._located(theta):
            found = series_at(patch.series, self._local(patch.box, theta[:, which]))[0]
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
            own = values[:, which]
            found = series_at(
                patch.series, self._local(patch.box, theta[:, which]), True
            )
            meets = (np.abs(found[0] - own) <= NODES * patch.error[:, None]).all(axis=0)
            serves = meets & self._is_accurate(patch, own, found[1:], rough)
            halves = self.width / 2.0 ** (patch.box.level[:, None] + 1)
            found[1:] *= np.where(serves, 1 / halves, np.nan)[:, None]
            slopes[..., which] = found[1:]
        return slopes

    def _is_accurate(
        self, patch: Patch, values: Array, slopes: Array, rough: bool
    ) -> Array:
        """Whether a patch's error is small beside its slopes in local coordinates.

        Entries are compared as counts would be: divided by the roots of their sizes.
        """
        weights = 1 / np.sqrt(patch.size + (patch.size == 0))
        errors = (weights * patch.error)[:, None]
        sizes = np.abs(values)
        # A count's information is its slope squared over its value at the point.
        if (counts := self._counts & (patch.error > 0)).any():
            errors = np.where(
                counts[:, None], patch.error[:, None] / sizes**0.5, errors
            )
        if rough:
            return errors.max(axis=0) <= np.sqrt(ACCURACY * patch.size.max()) / NODES**2

        # Differences do better only where the values, and so their rounding, are far
        # smaller than elsewhere in the patch. Elsewhere half of the digits will do.
        is_small = sizes < SMALL_VALUE * patch.size[:, None]
        errors = np.where(is_small, errors / np.sqrt(ACCURACY), errors)
        # By Markov's inequality, a slope's error is at most degree² times that of the
        # values. An entry with a small slope may err as much as the steepest.
        degrees = np.array(patch.series.shape[1:])[:, None] - 1
        steepest = (weights[:, None] * np.abs(slopes)).max(axis=1)
        worst = degrees**2 * errors.max(axis=0)
        return ((worst <= np.sqrt(ACCURACY) * steepest) | (degrees == 0)).all(axis=0)

    def _fitted(self) -> list[Patch]:
        """The patches, found level by level until the work runs out."""
        p = self.domain.dimension
        boxes = [Subbox(np.zeros(p, int), np.zeros(p, int), np.full(p, NODES))]
        patches: list[Patch] = []
        misfits = []
        while boxes and len(patches) + len(boxes) <= MOST_PATCHES:
            failed: list[Patch] = []
            is_fitted = False  # whether one of those is a least-squares fit
            halves: list[Subbox] = []
            for box in boxes:
                nodes = self._placed(box, grid(box.counts))
                within = inside(self.domain, nodes)
                if not within.any() or len(within) > self._nodes_left:
                    continue
                if patch := self._patch(box, nodes, within):
                    (failed if patch.unresolved.any() else patches).append(patch)
                    is_fitted |= bool(patch.unresolved.any() and not within.all())
                axes = patch.unresolved if patch else np.ones(p, bool)
                if axes.any() and box.level[axes].max() < self.depth:
                    halves += box.halves(axes, _counts(patch) if patch else box.counts)

            misfits.append(max((each.error.max() for each in failed), default=0.0))
            share = sum(0.5 ** each.box.level.sum() for each in failed)
            if self.simulator and share > 1 / 2 and self._is_noise(misfits):
                if is_fitted:  # it would magnify the noise between its nodes
                    return patches
                self.noise = STEP_PER_MISFIT * misfits[-1] / self._largest
                self.relative_noise = STEP_PER_MISFIT * max(
                    (each.error / (each.size + (each.size == 0))).max()
                    for each in failed
                )
                return patches + failed
            boxes = halves
        return patches

    def _is_noise(self, misfits: list[float]) -> bool:
        """Whether the largest misfits of the levels so far are those of a solver."""
        spread = np.abs(self._checked - self._checked[:, :1]).max()
        return len(misfits) > 2 and bool(
            misfits[-2] / SLOWEST_FALL < misfits[-1] <= SOLVER_ERROR * spread
        )

    def _patch(self, box: Subbox, nodes: Array, within: Array) -> Patch | None:
        """The series on a box, unless too few of its nodes (p, m) lie `within` Θ."""
        degree = NODES - 2 * LAST_TERMS
        if not within.all():
            terms = comb(degree + len(nodes), degree)
            if not (self.simulator and terms <= MOST_FITTED and within.mean() > 1 / 4):
                return None
            nodes = self._scattered(box)
        self._nodes_left -= nodes.shape[1]
        values = self.f(nodes).reshape(len(self._checked), -1)
        size = np.abs(values).max(axis=1)
        # Far from the origin, the rounding of the nodes shows in the values.
        blur = (np.spacing(np.abs(self.domain.bounds.T)) / self.width).max()
        allowed = (MISFIT + NODES * blur) * size + np.minimum(
            MISFIT / 10 * self._largest, MISFIT_OF_SMALL_ENTRY * size
        )

        # The first value is set aside, so that a constant stays exact.
        changes = values - values[:, :1]
        series, error, unresolved = (
            interpolating(changes, box.counts, allowed, EPSILON * size)
            if within.all()
            else least_squares(changes, self._local(box, nodes), degree, allowed)
        )
        series.reshape(len(series), -1)[:, 0] += values[:, 0]

        local = self._local(box, self._checks)
        held = (np.abs(local) <= 1).all(axis=0)
        misses = np.abs(series_at(series, local[:, held])[0] - self._checked[:, held])
        missed = misses.max(axis=1, initial=0)
        if not (unresolved.any() or (missed <= NODES * allowed).all()):
            unresolved[:] = True
        error = np.maximum(error + EPSILON * size, missed)
        return Patch(box, series, size, error, unresolved)

    def _scattered(self, box: Subbox) -> Array:
        """Points of Θ in a box. Some lie on the boundary, where an edge could hide."""
        nodes = self._placed(box, grid(box.counts * 3 // 2))
        within = inside(self.domain, nodes)
        rim = self.domain.project(nodes[:, ~within][:, ::3])
        rim = rim[:, inside(self.domain, rim)]
        held = (np.abs(self._local(box, rim)) <= 1).all(axis=0)
        return np.hstack([nodes[:, within], rim[:, held]])

    def _placed(self, box: Subbox, local: Array) -> Array:
        """The inverse of `_local`."""
        unit = (box.place[:, None] + (local + 1) / 2) / 2.0 ** box.level[:, None]
        return (self.low + self.width * unit).clip(*self.domain.bounds[..., None])

    def _local(self, box: Subbox, theta: Array) -> Array:
        """Points (p, m) in coordinates that run from −1 to 1 across a box."""
        unit = (theta - self.low) / self.width
        return 2 * (unit * 2.0 ** box.level[:, None] - box.place[:, None]) - 1

    def _located(self, theta: Array) -> Iterator[tuple[Patch, Array | slice]]:
        """Each patch that holds some of the points (p, m), and which those are."""
        unit = (theta - self.low) / self.width
        boxes = np.nan_to_num(unit * 2**self.depth).clip(0, 2**self.depth - 1)
        within = ((unit >= 0) & (unit <= 1)).all(axis=0)
        owners = np.where(within, self._table[*boxes.astype(int)], -1)
        for number in np.flatnonzero(np.bincount(owners + 1)[1:]):
            held = owners == number
            yield self.patches[number], slice(None) if held.all() else held.nonzero()[0]

    def _blank(self, theta: Array, *shape: int) -> Array:
        dtype = np.result_type(self._checked, float)
        return np.full((*shape, len(self._checked), theta.shape[1]), np.nan, dtype)


def _counts(patch: Patch) -> Array:
    """How many nodes (p,) the halves of a patch get along each axis."""
    counts = patch.box.counts
    needed = np.add(patch.series.shape[1:], LAST_TERMS + 1).clip(max=counts)
    counts = np.where(patch.unresolved, counts.clip(NODES), needed)
    # Where the series has not begun to converge, as for a wave, a higher degree pays.
    more = counts * (1 + patch.unresolved)
    diverges = np.median(patch.error / (patch.size + TINY)) > 0.1
    return more if diverges and more.prod() <= MOST_TERMS else counts
