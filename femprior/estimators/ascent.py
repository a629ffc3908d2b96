"""The global maxima over Θ of many functions at once.

Each function is climbed from its highest peaks among fixed points, by pattern search
with a quadratic model (Custódio, Rocha and Vicente, "Incorporating minimum Frobenius
norm models in direct search"). Where the function is smooth this is Newton's method in
a trust region, and at kinks and jumps the pattern takes over. Lengths are in widths
of Θ. The functions are logarithms, so their tolerances are absolute.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.problem.search_space import SearchSpace

MOST_STEPS = 100
# A climb ends once a step gains and promises about this little, and the function is
# nearly level on the pattern. A smooth log-likelihood is then within a millionth of
# a standard error of its peak.
GAIN = 1e-6
LEVEL = 1e-4
# It ends also with a pattern this small, as it must at a jump.
SMALLEST = 1e-13

Paired = Callable[[Array, Array], Array]
"""From the numbers (c,) of functions and a point (p, c) for each to values (c,)."""


class Maxima(NamedTuple):
    """Local maxima. They are sorted by function, and the highest of each is first."""

    owners: Array  # (c,): the numbers of their functions
    points: Array  # (p, c)
    values: Array  # (c,)

    def select(self, chosen: Array) -> "Maxima":
        return Maxima(*(part[..., chosen] for part in self))

    def highest(self) -> "Maxima":
        """That of each function."""
        return self.select(np.diff(self.owners, prepend=-1) > 0)


def maxima(
    f: Paired, space: SearchSpace, points: Array, starts: int, table: Array
) -> Maxima:
    """Up to `starts` maxima of each of r functions.

    `table` (r, m) holds their values at the points (p, m).
    """
    spacing = space.spacing(points.shape[1])
    top = np.argpartition(-table, 8 * starts - 1, axis=1)[:, : 8 * starts]
    order = np.argsort(-np.take_along_axis(table, top, 1), axis=1)
    top = np.take_along_axis(top, order, 1)
    # A peak has no higher point within two spacings, among these highest points.
    unit = space.embedded(points).T[top]
    norms = (unit**2).sum(axis=2, keepdims=True)
    near = norms + norms.mT - 2 * unit @ unit.mT < (2 * spacing) ** 2
    peaks = ~np.tril(near, -1).any(axis=2)
    owners, ranks = np.nonzero(peaks & (peaks.cumsum(axis=1) <= starts))
    theta = points[:, top[owners, ranks]]
    found = Maxima(owners, theta, f(owners, theta))
    _climb(f, space, found, spacing)
    return found.select(np.lexsort((-found.values, owners)))


def _climb(f: Paired, space: SearchSpace, found: Maxima, spacing: float) -> None:
    """Move the points uphill, in place."""
    owners, theta, values = found
    active = np.arange(len(owners))
    radius = np.full(len(owners), 4 * spacing)
    size = np.full(theta.shape, spacing / 32)  # of the pattern, along each axis

    def evaluate(points: Array) -> Array:
        which = np.broadcast_to(owners[active], points.shape[1:])
        return f(which.ravel(), points.reshape(len(points), -1)).reshape(which.shape)

    for _ in range(MOST_STEPS):
        x = theta[:, active]
        pattern, offsets = _pattern(space, x, size)
        polls = evaluate(pattern)
        rises = polls - values[active]
        gradient, hessian = _quadratic_model(offsets, rises)
        step = _newton_step(space, x, gradient, hessian, size.min(axis=0), radius)
        trial = space.project(x + space.width * step)[:, None]
        tried = np.vstack([evaluate(trial), polls])

        best = tried.argmax(axis=0)
        gain = tried.max(axis=0) - values[active]
        chosen = np.hstack([trial, pattern])[:, best, np.arange(len(best))]
        theta[:, active] = np.where(gain > 0, chosen, x)
        values[active] = np.maximum(values[active], tried.max(axis=0))

        length = space.distance(trial[:, 0], x)
        # The pattern follows a good Newton step. After a failed one it grows along the
        # axes on which it rose, and shrinks along the others.
        succeeded = (best == 0) & (gain > -GAIN)
        rose = (rises[: 2 * len(x)].reshape(2, *x.shape) > 0).any(axis=0)
        polled = np.where(rose, 2 * size, size / 4).clip(SMALLEST, 0.1)
        size = np.where(succeeded, np.clip(length / 64, size / 64, size), polled)
        shorter = np.maximum(np.minimum(_norms(step), radius) / 4, size.max(axis=0))
        radius = np.where(succeeded, np.maximum(radius, 2 * length), shorter)

        # A climb is given up if it has met a higher one, or lags far behind.
        order = np.lexsort((-values, owners))
        leaders = order[owners.searchsorted(owners[active])]
        apart = space.distance(theta[:, leaders], theta[:, active])
        met = (leaders != active) & (apart < length)
        expected = gain.clip(0) + np.abs((gradient * step).sum(axis=0))
        lags = values[leaders] - values[active] > 3 * expected
        settled = (expected < 3 * GAIN) & (np.abs(rises).max(axis=0) < LEVEL)
        going = ~(met | lags | settled) & (size > SMALLEST).any(axis=0)
        active, size, radius = (each[..., going] for each in (active, size, radius))
        if not active.size:
            return


def _pattern(space: SearchSpace, x: Array, size: Array) -> tuple[Array, Array]:
    """Points (p, q, c) around x, and their two offsets (2, p, c) along each axis.

    Those are opposite, or at the boundary both inward. The points are those of the
    first offsets, of the second, and of each pair of first ones.
    """
    axes = np.diagflat(space.width)[..., None]

    def inside(offset: Array) -> Array:
        moved = x[:, None] + axes * offset
        return (space.project(moved) == space.domain.wrap(moved)).all(axis=0)

    ahead = inside(size)
    first = np.where(ahead, size, -size)
    second = np.where(ahead & inside(-size), -first, 2 * first)
    steps = axes * first
    i, j = np.triu_indices(len(x), 1)
    moves = np.hstack([steps, axes * second, steps[:, i] + steps[:, j]])
    return space.project(x[:, None] + moves), np.array([first, second])


def _quadratic_model(offsets: Array, rises: Array) -> tuple[Array, Array]:
    """The gradient (p, c) and Hessian (c, p, p) that interpolate the rises (q, c)."""
    first, second = offsets
    p, count = first.shape
    slopes = rises[: 2 * p].reshape(2, p, count) / offsets
    curvature = (slopes[0] - slopes[1]) / (first - second)
    hessian = 2 * np.eye(p)[..., None] * curvature
    i, j = np.triu_indices(p, 1)
    mixed = (rises[2 * p :] - rises[i] - rises[j]) / (first[i] * first[j])
    hessian[i, j] = hessian[j, i] = mixed
    return slopes[0] - curvature * first, hessian.T


def _newton_step(
    space: SearchSpace,
    x: Array,
    gradient: Array,
    hessian: Array,
    size: Array,
    radius: Array,
) -> Array:
    """Newton's step (p, c) for the condition x = project(x + s·gradient).

    The Jacobian of the projection turns the step along a boundary, also a curved one
    (Qi and Sun, "A nonsmooth version of Newton's method"). It is taken by differences.
    The factor s makes s·gradient as long as `size`, and `radius` is the trust region's.
    """
    p = len(x)
    scale = size / (_norms(gradient) + 1e-100)
    nudge = np.copysign(size / 64, gradient)
    moves = scale * gradient[:, None] + np.eye(p, 1 + p, 1)[..., None] * nudge[:, None]
    width = space.width[..., None]
    pushed = x[:, None] + width * moves
    excess = (space.domain.wrap(pushed) - space.project(pushed)) / width
    normal = np.moveaxis((excess[:, 1:] - excess[:, :1]) / nudge, -1, 0)
    residual = (moves - excess)[:, 0].T[..., None]

    # Make the model concave, with its maximum within the radius along each eigenvector.
    eigenvalues, vectors = np.linalg.eigh(hessian * scale[:, None, None])
    least = np.abs(residual.mT @ vectors) / radius[:, None, None]
    curvatures = np.maximum(np.abs(eigenvalues[:, None]), least)
    curvatures += 1e-14 * curvatures.max(axis=2, keepdims=True) + 1e-100
    concave = (vectors * curvatures) @ vectors.mT
    # The slight shift keeps the matrix regular where differences fail, as at a corner.
    matrix = normal + ((1 + 1e-9) * np.eye(p) - normal) @ concave
    return np.linalg.solve(matrix, residual)[..., 0].T


def _norms(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=0)
