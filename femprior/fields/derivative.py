"""Adaptive finite differences, for targets and models that have no exact derivative.

Every point and axis starts with a sixth-order rule at one step, which settles a smooth
function in a single call. Only what is left goes on: to one-sided rules beside a kink,
to shorter steps for a fine feature or a singular end, and to longer ones where rounding
hides the slope. `scipy.differentiate` only ever shortens its step and knows nothing of
Θ, so it cannot serve.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from femprior.arrays import Array, all_finite
from femprior.domains.domain import MAX_MESHED
from femprior.fields.field import Field
from femprior.fields.interpolant import Interpolant
from femprior.fields.stencils import Lines, beside, inside, oblique_frames

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

TOLERANCE = 1e-9  # on the error estimate, a tenth of the accuracy that is promised
# A share of a gradient that callers should put down to its error, with a wide margin.
GRADIENT_ERROR = 1e-7
# Steps are in widths of Θ. The first sees features of 1e-4, and loses only five digits
# to rounding.
FIRST_STEP = 2.0**-14
LONGER_STEPS = (2.0**-11, 2.0**-8, 2.0**-6, 2.0**-4, 2.0**-2)
SHORTER_STEPS = tuple(2.0**-k for k in (*range(17, 62, 3), *range(62, 200, 12)))
# A step spans at least this many floats, so that its nodes stay apart.
FEWEST_ULPS = 64
# A slope or an error below this multiple of the rounding of f may be only rounding.
ROUNDING_FACTOR = 16
# After an estimate with a relative error of TRUSTED, a step whose error is GROWTH times
# larger has met noise, not a feature.
TRUSTED = 1e-5
GROWTH = 30
# The factor by which an error estimate may be low by chance.
SAFETY = 4
# So many slopes are searched together, so that those needing more steps share calls.
BLOCK = 2**17
# The central stencil, then the forward and the backward one.
ANY_SIDE = (0, 1, -1)
# The step of a two-point difference, which keeps about five digits.
ROUGH_STEP = 2.0**-18

_rough = ContextVar("rough", default=False)


@contextmanager
def rough_slopes(rough: bool = True) -> Iterator[None]:
    """Within it, a `Gradient` is cheap and unchecked. That will do for a search."""
    token = _rough.set(rough)
    try:
        yield
    finally:
        _rough.reset(token)


def exact_gradient(field: Field, theta: Array) -> Array:
    """∂f/∂θ (p, *shape, m) of a field that has a derivative."""
    assert field.derivative is not None
    return field.derivative(theta)


@dataclass(frozen=True, eq=False)
class Gradient:
    """The `gradient` of a function that is differentiated again and again.

    Where an interpolant follows the function, its slopes cost no further evaluation.
    """

    f: Callable[[Array], Array]
    domain: "Domain"
    negligible: float = np.inf  # as in `gradient`

    @np.errstate(all="ignore")
    def __call__(self, theta: Array, value: Array) -> Array:
        """∂f/∂θ (p, *shape, m) at points (p, m) where f has the value (*shape, m)."""
        shape = (len(theta), *value.shape)
        rough = _rough.get()
        if self.domain.dimension <= MAX_MESHED and value.size:
            rows = value.reshape(-1, theta.shape[1])
            slopes = self._interpolant.slopes(theta, rows, rough).reshape(shape)
        elif rough and value.size:
            slopes = self._secants(theta, value.shape[:-1])
        else:
            slopes = np.full(shape, np.nan, np.result_type(value, float))
        rest = ~all_finite(slopes)
        if rest.any():
            slopes[..., rest] = gradient(
                self.f,
                theta[:, rest],
                self.domain,
                value[..., rest],
                negligible=self.negligible,
            )
        return slopes

    def _secants(self, theta: Array, shape: tuple[int, ...]) -> Array:
        """Two-point differences, or NaN where a node is outside Θ.

        The nodes lie toward the two ends of each axis, so the error is smooth in θ.
        """
        p, m = theta.shape
        bounds = self.domain.bounds[..., None]
        moves = ROUGH_STEP * (bounds - theta)
        nodes = theta[:, None, None] + np.eye(p)[:, None, :, None] * moves
        fits = inside(self.domain, nodes).all(axis=0)
        nodes = np.where(fits, nodes, theta[:, None, None])
        values = self.f(nodes.reshape(p, -1)).reshape(*shape, 2, p, m)
        steps = np.einsum("aam->am", nodes[:, 1] - nodes[:, 0])
        return np.moveaxis((values[..., 1, :, :] - values[..., 0, :, :]) / steps, -2, 0)

    @cached_property
    def _interpolant(self) -> Interpolant:
        return Interpolant(self.f, self.domain)


def gradient(
    f: Callable[[Array], Array],
    theta: Array,
    domain: "Domain",
    value: Array | None = None,
    *,
    enough: float = 0,
    negligible: float = np.inf,
) -> Array:
    """∂f/∂θ (p, *shape, m) of f: (p, m) → (*shape, m), evaluating f only in Θ.

    f may be complex. At a kink the gradient is that of one side; where f is not finite
    it is NaN. Pass `value` if f(theta) is at hand. Rows of theta beyond Θ's p reach f
    unchanged.

    A slope is accurate relative to itself, or until its error would change f by less
    than `enough` across Θ. One that is lost in rounding is given as 0, if what it might
    change is `negligible`.
    """
    theta = np.asarray(theta, float)
    p = domain.dimension
    m = theta.shape[1]
    with np.errstate(all="ignore"):
        value = np.asarray(f(theta) if value is None else value)
        shape = value.shape[:-1]
        value = value.reshape(np.prod(shape, dtype=int), m)
        value = value.astype(np.result_type(value, float), copy=False)
        result = np.empty((p, *value.shape), value.dtype)
        size = max(BLOCK // (p * max(p, len(value))), 1)
        for start in range(0, m, size):
            part = slice(start, start + size)
            result[:, :, part] = _gradient(
                f, domain, theta[:, part], value[:, part], enough, negligible
            )
    return result.reshape(p, *shape, m)


def _gradient(
    f: Callable[[Array], Array],
    domain: "Domain",
    theta: Array,
    value: Array,
    enough: float,
    negligible: float,
    moved: bool = False,
) -> Array:
    """The slopes (p, e, m) of one block, along a line for each point and axis."""
    p = domain.dimension
    m = theta.shape[1]
    # A power of two keeps the nodes exact.
    width = 2.0 ** np.round(np.log2(domain.bounds[1] - domain.bounds[0]))
    origin = np.tile(theta, p)
    axis = np.repeat(np.arange(p), m)
    direction = np.repeat(np.eye(len(theta), p) * width, m, axis=1)
    stuck = _cornered(domain, origin, direction).reshape(p, m).any(axis=0)
    if stuck.any():
        frames = oblique_frames(domain, theta[:p, stuck], width, FIRST_STEP)
        direction.reshape(-1, p, m)[:p, :, stuck] = frames.T * width[:, None, None]
        axis.reshape(p, m)[:, stuck] = np.abs(frames).argmax(axis=2).T
    lines = Lines(f, domain, origin, direction, axis, np.tile(value, p))
    search = _StepSearch(lines, enough, negligible)
    slopes = search.run().reshape(-1, p, m)
    if stuck.any():
        slopes[:, :, stuck] = np.linalg.solve(frames, slopes[:, :, stuck].T).T
    slopes = slopes.transpose(1, 0, 2) * (1 / width[:, None, None])
    # Slopes from different sides of a kink are no gradient: on the diagonal, min(x, y)
    # would seem to be constant. So such points are moved to one side, once.
    kinks = np.flatnonzero(search.kinked.reshape(p, m).any(axis=0))
    if p > 1 and not moved and len(kinks):
        points = theta[:, kinks]
        points[:p] = beside(domain, points[:p], FEWEST_ULPS**2)
        values = f(points).reshape(len(value), -1)
        slopes[..., kinks] = _gradient(
            f, domain, points, values, enough, negligible, moved=True
        )
    return slopes


def _cornered(domain: "Domain", origin: Array, direction: Array) -> Array:
    """The lines that leave Θ on both sides of their origin."""
    stuck = np.full(origin.shape[1], not domain.is_box and domain.dimension > 1)
    for step in (FIRST_STEP, -FIRST_STEP):
        if stuck.any():
            stuck[stuck] = ~inside(
                domain, origin[:, stuck] + step * direction[:, stuck]
            )
    return stuck


class _StepSearch:
    """The best slope so far of each entry on each line, and the search for its step.

    `which` always holds the indices of some lines. `floor` is the part of an error that
    comes from the rounding of f.
    """

    def __init__(self, lines: Lines, enough: float, negligible: float) -> None:
        self.lines = lines
        self.enough = enough
        self.negligible = negligible
        self.all = np.arange(lines.origin.shape[1])
        # Whether the two sides of a line have different slopes.
        self.kinked = np.zeros(len(self.all), bool)
        self.slope, self.error, self.floor = lines.quotients(
            self.all, FIRST_STEP, ANY_SIDE
        )

    def run(self) -> Array:
        which = self.drop_constant(self.all[self.unsettled(slice(None)).any(axis=0)])
        above_rounding = self.error[:, which] > ROUNDING_FACTOR * self.floor[:, which]
        inaccurate = which[(self.unsettled(which) & above_rounding).any(axis=0)]
        self.shorten(inaccurate)
        self.try_one_side(inaccurate)
        self.lengthen(which)
        found = (
            self.slope[:, which],
            self.error[:, which],
            self.floor[:, which].max(axis=0),
        )
        self.slope[:, which[self.is_zero(*found)]] = 0  # so that F comes out singular
        return self.slope

    def unsettled(self, which: Array | slice) -> Array:
        """The entries that miss the tolerance, and that matter beside the others."""
        value = np.abs(self.lines.value[:, which])
        size = np.abs(self.slope[:, which])
        error = self.error[:, which]
        floor = self.floor[:, which]
        settled = error <= TOLERANCE * size + self.enough
        if len(size) > 1:
            # An entry may be lost in the rounding of the others.
            rounding = ROUNDING_FACTOR * floor.max(axis=0)
            settled |= size + error <= np.minimum(
                rounding, TOLERANCE * size.max(axis=0)
            )
            # One that only its own rounding blurs may err as much as the steepest, once
            # both are divided by the roots of their values as counts would be.
            roots = np.sqrt(value)
            steepest = (size / np.where(roots > 0, roots, np.inf)).max(axis=0)
            blurred = ROUNDING_FACTOR**2 * floor
            settled |= error <= np.minimum(blurred, TOLERANCE * steepest * roots)
        return ~settled & np.isfinite(value)

    def drop_constant(self, which: Array) -> Array:
        """Give slope 0 to lines where f is flat near and far. Return the others."""
        flat = _is_flat(
            self.slope[:, which], self.error[:, which], self.floor[:, which]
        )
        if flat.any():
            flat[flat] = self.is_zero(
                *self.lines.quotients(which[flat], LONGER_STEPS[-2], ANY_SIDE)
            )
            self.slope[:, which[flat]] = 0
        return which[~flat]

    def shorten(self, which: Array) -> None:
        """Try ever shorter steps, for a fine feature or a singular end."""
        lines = self.lines
        axis = lines.axis[which]
        shortest = FEWEST_ULPS * np.abs(
            np.spacing(lines.origin[axis, which]) / lines.direction[axis, which]
        )
        for step in SHORTER_STEPS:
            which = which[step >= shortest]
            shortest = shortest[step >= shortest]
            if not len(which):
                return
            slope, error, floor = lines.quotients(which, step, ANY_SIDE)
            size = np.abs(slope)
            best = np.abs(self.slope[:, which])
            least = self.error[:, which]
            trusted = least < TRUSTED * best
            noisy = trusted & (error > GROWTH * least) & np.isfinite(error)
            on_stair = (size == 0) & (error <= floor)
            active = self.unsettled(which) & ~noisy & ~on_stair
            # At a steep end the slope grows, so relative errors are compared too.
            sharper = (error < TRUSTED * size) & (error * best < least * size)
            better = (error * SAFETY < least) | sharper
            self.accept(which, slope, error, active & better)
            above_rounding = error > ROUNDING_FACTOR * floor
            going = (active & self.unsettled(which) & above_rounding).any(axis=0)
            which = which[going]
            shortest = shortest[going]

    def try_one_side(self, which: Array) -> None:
        """On or very near a kink or a jump, one side is still smooth."""
        which = which[self.unsettled(which).any(axis=0)]
        if not len(which):
            return
        found = []
        for side in (1, -1):
            slope, error, floor = self.lines.quotients(which, FIRST_STEP, (side,))
            smooth = error <= np.maximum(
                TOLERANCE * np.abs(slope), ROUNDING_FACTOR * floor
            )
            better = error * GROWTH < self.error[:, which]
            self.accept(which, slope, error, self.unsettled(which) & smooth & better)
            found.append((slope, np.where(smooth, error, np.inf)))
        (right, right_error), (left, left_error) = found
        differ = np.abs(right - left) > GROWTH**2 * (right_error + left_error)
        self.kinked[which] = differ.any(axis=0)

    def lengthen(self, which: Array) -> None:
        """Try ever longer steps, where rounding hides the slope.

        A longer step wins unless it is far worse, since its error estimate is of lower
        order than its true error.
        """
        which = which[self.unsettled(which).any(axis=0)]
        for step in LONGER_STEPS:
            if not len(which):
                return
            slope, error, _ = self.lines.quotients(which, step, ANY_SIDE)
            least = self.error[:, which]
            agrees = ~(
                np.abs(slope - self.slope[:, which]) > GROWTH**2 * (error + least)
            )
            better = self.unsettled(which) & agrees & (error < GROWTH * least)
            self.accept(which, slope, np.minimum(error, least), better)
            going = self.unsettled(which) & ~(error > GROWTH * least)
            which = which[going.any(axis=0)]

    def accept(self, which: Array, slope: Array, error: Array, better: Array) -> None:
        self.slope[:, which] = np.where(better, slope, self.slope[:, which])
        self.error[:, which] = np.where(better, error, self.error[:, which])

    def is_zero(self, slope: Array, error: Array, floor: Array) -> Array:
        negligible = (np.abs(slope) <= self.negligible).all(axis=0)
        return _is_flat(slope, error, floor) & negligible


def _is_flat(slope: Array, error: Array, floor: Array) -> Array:
    return np.all(
        (error <= ROUNDING_FACTOR * floor) & (np.abs(slope) <= SAFETY * error), axis=0
    )
