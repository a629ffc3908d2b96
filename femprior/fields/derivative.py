"""The one differentiator, for targets and models alike.

Every point and axis starts with a sixth-order rule at one step, which settles a smooth function in a single
call. Only what is left goes on: to one-sided rules beside a kink, to shorter steps for a fine feature or a
singular end, and to longer ones where rounding hides the slope. `scipy.differentiate` only ever shortens
its step and knows nothing of Θ, so it cannot serve.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from femprior.arrays import Array
from femprior.fields.clearance import is_clear
from femprior.fields.field import Field
from femprior.fields.stencils import NUDGE, Lines, inside, oblique_frames, stepped

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

TOLERANCE = 1e-9  # on the error estimate, a tenth of the accuracy that is promised
# Steps are in widths of Θ. The first sees features of 1e-4, and loses only five digits to rounding.
FIRST_STEP = 2.0**-14
LONGER_STEPS = (2.0**-11, 2.0**-8, 2.0**-6, 2.0**-4, 2.0**-2)
SHORTER_STEPS = tuple(2.0**-k for k in (*range(17, 62, 3), *range(62, 200, 12)))
FEWEST_ULPS = 64  # in a step, so that its nodes stay apart
NOISE = (
    16  # times the rounding of f: a slope or an error below this is no sign of anything
)
# After an estimate this good, a step that is worse by GROWTH has met noise, not a feature.
TRUSTED, GROWTH = 1e-5, 30
DOUBT = 4  # the factor by which an error estimate may be low by chance
BLOCK = (
    2**17
)  # slopes searched together, so that the few that need more steps share their calls
ANY_SIDE = (0, 1, -1)


def exact_gradient(field: Field, theta: Array) -> Array:
    """∂f/∂θ (p, *shape, m) of a field that has a derivative."""
    assert field.derivative is not None
    return field.derivative(theta)


def gradient(
    f: Callable[[Array], Array],
    theta: Array,
    domain: "Domain",
    value: Array | None = None,
    *,
    enough: float = 0,
    negligible: float = np.inf,
) -> Array:
    """∂f/∂θ (p, *shape, m) of f: (p, m) → (*shape, m), real or complex, evaluating f only in Θ.

    At a kink the gradient is that of one side; where f is not finite it is NaN. Pass `value` if f(theta) is
    at hand. Rows of theta beyond Θ's p reach f unchanged. A slope is accurate relative to itself, or until
    its error would change f by less than `enough` across Θ. One that is lost in rounding is given as 0, if
    what it might change is `negligible`.
    """
    theta = np.asarray(theta, float)
    p, m = domain.dimension, theta.shape[1]
    with np.errstate(all="ignore"):
        value = np.asarray(f(theta) if value is None else value)
        shape = value.shape[:-1]
        value = value.reshape(np.prod(shape, dtype=int), m).astype(
            np.result_type(value, float), copy=False
        )
        result = np.empty((p, *value.shape), value.dtype)
        size = max(BLOCK // (p * max(p, len(value))), 1)
        for start in range(0, m, size):
            part = slice(start, start + size)
            result[:, :, part] = _gradient(
                f, domain, theta[:, part], value[:, part], (enough, negligible)
            )
    return result.reshape(p, *shape, m)


def _gradient(
    f: Callable[[Array], Array],
    domain: "Domain",
    theta: Array,
    value: Array,
    goals: tuple[float, float],
    moved: bool = False,
) -> Array:
    p, m = domain.dimension, theta.shape[1]
    width = 2.0 ** np.round(np.log2(domain.bounds[1] - domain.bounds[0]))
    origin, axis = np.tile(theta, p), np.repeat(np.arange(p), m)
    direction = np.repeat(np.eye(len(theta), p) * width, m, axis=1)
    clear = np.tile(is_clear(domain, theta[:p]), p)
    stuck = _cornered(domain, origin, direction, clear).reshape(p, m).any(axis=0)
    if stuck.any():
        frames = oblique_frames(domain, theta[:p, stuck], width, FIRST_STEP)
        direction.reshape(-1, p, m)[:p, :, stuck] = frames.T * width[:, None, None]
        axis.reshape(p, m)[:, stuck] = np.abs(frames).argmax(axis=2).T
    lines = Lines(f, domain, origin, direction, axis, np.tile(value, p), clear)
    search = _StepSearch(lines, *goals)
    slopes = search.run().reshape(-1, p, m)
    if stuck.any():
        slopes[:, :, stuck] = np.linalg.solve(frames, slopes[:, :, stuck].T).T
    slopes = slopes.transpose(1, 0, 2) * (1 / width[:, None, None])
    # Slopes from different sides are no gradient: on the diagonal, min(x, y) would seem to be constant.
    if (
        p > 1
        and not moved
        and len(kinks := np.flatnonzero(search.kinked.reshape(p, m).any(axis=0)))
    ):
        beside = _beside(domain, theta[:, kinks], width)
        slopes[..., kinks] = _gradient(
            f, domain, beside, f(beside).reshape(len(value), -1), goals, True
        )
    return slopes


def _beside(domain: "Domain", theta: Array, width: Array) -> Array:
    """Points of Θ next to these, in a direction that no natural kink follows."""
    p = len(width)
    size = np.maximum(
        NUDGE * width[:, None], FEWEST_ULPS**2 * np.abs(np.spacing(theta[:p]))
    )
    move = np.copysign(
        size * np.exp(np.arange(p) / p)[:, None], domain.centroid[:, None] - theta[:p]
    )
    return np.vstack([stepped(domain, theta[:p], move), theta[p:]])


def _cornered(domain: "Domain", origin: Array, direction: Array, clear: Array) -> Array:
    """The lines that leave Θ on both sides of their origin."""
    stuck = ~clear & (not domain.is_box and domain.dimension > 1)
    for step in (FIRST_STEP, -FIRST_STEP):
        if stuck.any():
            stuck[stuck] = ~inside(
                domain, origin[:, stuck] + step * direction[:, stuck]
            )
    return stuck


class _StepSearch:
    """The best slope so far of every entry on every line, and the search for a better step."""

    def __init__(self, lines: Lines, enough: float, negligible: float) -> None:
        self.lines, self.enough, self.negligible = lines, enough, negligible
        self.all = np.arange(lines.origin.shape[1])
        self.kinked = np.zeros(
            len(self.all), bool
        )  # whether the two sides of a line differ
        self.slope, self.error, self.floor = lines.quotients(
            self.all, FIRST_STEP, ANY_SIDE
        )

    def run(self) -> Array:
        which = self.drop_constant(self.all[self.unsettled(slice(None)).any(axis=0)])
        rough = which[
            (
                self.unsettled(which)
                & (self.error[:, which] > NOISE * self.floor[:, which])
            ).any(axis=0)
        ]
        self.shorten(rough)
        self.sidestep(rough)
        self.lengthen(which)
        found = (
            self.slope[:, which],
            self.error[:, which],
            self.floor[:, which].max(axis=0),
        )
        self.slope[:, which[self.is_zero(*found)]] = 0  # so that F comes out singular
        return self.slope

    def unsettled(self, which: Array | slice) -> Array:
        """The entries that miss the tolerance, except those lost in the rounding of the others."""
        size, error = np.abs(self.slope[:, which]), self.error[:, which]
        unsettled = ~(error <= TOLERANCE * size + self.enough)
        if len(size) > 1:
            lost = np.minimum(
                NOISE * self.floor[:, which].max(axis=0), TOLERANCE * size.max(axis=0)
            )
            unsettled &= ~(size + error <= lost)
        return unsettled & np.isfinite(self.lines.value[:, which])

    def drop_constant(self, which: Array) -> Array:
        """Give slope 0 to the lines on which f only rounds, near and far. Return the others."""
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
        lines = self.lines
        axis = lines.axis[which]
        shortest = FEWEST_ULPS * np.abs(
            np.spacing(lines.origin[axis, which]) / lines.direction[axis, which]
        )
        for step in SHORTER_STEPS:
            which, shortest = which[step >= shortest], shortest[step >= shortest]
            if not len(which):
                return
            slope, error, floor = lines.quotients(which, step, ANY_SIDE)
            size, best, least = (
                np.abs(slope),
                np.abs(self.slope[:, which]),
                self.error[:, which],
            )
            noisy = (
                (least < TRUSTED * best) & (error > GROWTH * least) & np.isfinite(error)
            )
            alive = (
                self.unsettled(which) & ~noisy & ~((size == 0) & (error <= floor))
            )  # f may be a staircase
            sharper = (error < TRUSTED * size) & (
                error * best < least * size
            )  # a steep end dwarfs old errors
            self.accept(
                which, slope, error, alive & ((error * DOUBT < least) | sharper)
            )
            going = (alive & self.unsettled(which) & (error > NOISE * floor)).any(
                axis=0
            )
            which, shortest = which[going], shortest[going]

    def sidestep(self, which: Array) -> None:
        """On a kink or a jump, or too near one for any step, one side is still smooth."""
        if not len(which := which[self.unsettled(which).any(axis=0)]):
            return
        found = []
        for side in (1, -1):
            slope, error, floor = self.lines.quotients(which, FIRST_STEP, (side,))
            smooth = error <= np.maximum(TOLERANCE * np.abs(slope), NOISE * floor)
            better = error * GROWTH < self.error[:, which]
            self.accept(which, slope, error, self.unsettled(which) & smooth & better)
            found.append((slope, np.where(smooth, error, np.inf)))
        (right, right_error), (left, left_error) = found
        self.kinked[which] = (
            np.abs(right - left) > GROWTH**2 * (right_error + left_error)
        ).any(axis=0)

    def lengthen(self, which: Array) -> None:
        """A longer step wins unless it is far worse: its estimate is of lower order than its true error."""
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
            which = which[
                (self.unsettled(which) & ~(error > GROWTH * least)).any(axis=0)
            ]

    def accept(self, which: Array, slope: Array, error: Array, better: Array) -> None:
        self.slope[:, which] = np.where(better, slope, self.slope[:, which])
        self.error[:, which] = np.where(better, error, self.error[:, which])

    def is_zero(self, slope: Array, error: Array, floor: Array) -> Array:
        return _is_flat(slope, error, floor) & (np.abs(slope) <= self.negligible).all(
            axis=0
        )


def _is_flat(slope: Array, error: Array, floor: Array) -> Array:
    return np.all((error <= NOISE * floor) & (np.abs(slope) <= DOUBT * error), axis=0)
