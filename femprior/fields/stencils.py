"""Difference quotients along lines, with every node inside Θ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import scipy

from femprior.arrays import BATCH, EPSILON, Array

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

# Nodes beside the point itself, in steps. They are short binary fractions, so that θ +
# node · step is exact, but have no common period, so that neither an oscillation nor
# rounding can pass for a smooth function.
CENTRAL = np.array([-4096, -3001, -1481, 1481, 3001, 4096]) / 4096
FORWARD = np.array([331, 1097, 2039, 3067, 3793, 4096]) / 4096
STENCILS = {0: CENTRAL, 1: FORWARD, -1: -FORWARD}
# Directions tried where an axis leaves Θ on both sides: enough for a corner of about a
# degree.
TRIAL_DIRECTIONS = 512
# A direction counts as independent of others if this much of it is normal to them.
LEAST_SPREAD = 1e-4
# A step off a kink or an isolated 0/0, in widths of Θ. It changes no integral.
NUDGE = 2.0**-30


@cache
def weights(side: int) -> tuple[Array, float]:
    """Three rows that act on (f(t) − f(0)) / t at the nodes, and the gain on noise.

    The first row gives f′(0). The others are null rules: they give the two highest
    orthogonal components of the values, which vanish for a smooth function. They are
    scaled so that noise in f shows in them as it does in f′(0).
    """
    nodes = STENCILS[side]
    derivative = np.linalg.inv(np.vander(nodes, increasing=True))[0]
    on_values = derivative / nodes
    gain = float(np.hypot(np.linalg.norm(on_values), np.sum(on_values)))
    orthogonal, _ = np.linalg.qr(np.vander(np.append(nodes, 0), increasing=True))
    components = orthogonal[:-1, -2:]
    return np.vstack([derivative, gain * components.T * nodes]), gain


def inside(domain: "Domain", points: Array) -> Array:
    """Whether points (p, ...) are in Θ, and exactly within the box around it."""
    flat = points[: domain.dimension].reshape(domain.dimension, -1)
    low, high = domain.bounds[:, :, None]
    within = ((flat >= low) & (flat <= high)).all(axis=0)
    if not domain.is_box:
        within &= domain.contains(flat)
    return within.reshape(points.shape[1:])


def beside(domain: "Domain", theta: Array, ulps: int = 1) -> Array:
    """A point of Θ right next to each of these (p, m), at least `ulps` floats away.

    The step leads toward the centroid, or else away from it. If both leave Θ, the point
    stays where it is.
    """
    p = len(theta)
    width = np.ptp(domain.bounds, axis=0)[:, None]
    length = np.maximum(NUDGE * width, ulps * np.spacing(np.abs(theta)))
    # The ratios are irrational, so that the step runs along no kink or slanted facet.
    length *= np.exp(np.arange(p) / p)[:, None]
    step = np.copysign(length, domain.centroid[:, None] - theta)
    back = np.where(inside(domain, theta - step), theta - step, theta)
    return np.where(inside(domain, theta + step), theta + step, back)


@dataclass(frozen=True)
class Lines:
    """The functions t ↦ f(origin + t · direction) on L lines, each with e entries."""

    f: Callable[[Array], Array]
    domain: "Domain"
    origin: Array  # (p, L)
    direction: Array  # (p, L)
    axis: Array  # (L,): along which each line mostly runs
    value: Array  # (e, L), at t = 0

    def quotients(
        self, which: Array, step: float, sides: tuple[int, ...]
    ) -> tuple[Array, Array, Array]:
        """The derivative at t = 0, its error, and the rounding part of that error.

        Each is (e, lines). A line takes the first of the `sides` that has room. With
        none, its error is infinite.
        """
        size = max(BATCH // (len(CENTRAL) * max(len(self.origin), len(self.value))), 1)
        if len(which) > size:
            parts = [
                self.quotients(which[i : i + size], step, sides)
                for i in range(0, len(which), size)
            ]
            slope, error, floor = map(np.hstack, zip(*parts, strict=True))
            return slope, error, floor
        shape = (len(self.value), len(which))
        slope = np.full(shape, np.nan, self.value.dtype)
        error = np.full(shape, np.inf)
        floor = np.zeros(shape)
        left = np.arange(len(which))
        for side in sides:
            lines = which[left]
            t = step * STENCILS[side][:, None]
            nodes = self.direction.take(lines, 1)[:, None] * t
            nodes += self.origin.take(lines, 1)[:, None]
            fits = inside(self.domain, nodes).all(axis=0)
            if fits.all() and len(left) == len(which):
                return self._differences(lines, nodes, step, side)
            if fits.any():
                found = self._differences(
                    lines[fits], nodes.compress(fits, axis=2), step, side
                )
                done = left[fits]
                slope[:, done], error[:, done], floor[:, done] = found
            left = left[~fits]
            if not len(left):
                break
        return slope, error, floor

    def _differences(
        self, lines: Array, nodes: Array, step: float, side: int
    ) -> tuple[Array, Array, Array]:
        rows, gain = weights(side)
        start = self.origin[self.axis[lines], lines]
        pace = self.direction[self.axis[lines], lines]
        t = pace * (step * STENCILS[side][:, None])
        t += start
        t -= start  # as the nodes were rounded
        centre = self.value.take(lines, 1)
        values = self.f(nodes.reshape(len(nodes), -1)).reshape(len(centre), *t.shape)
        slopes = np.ascontiguousarray(values - centre[:, None], centre.dtype)
        reach = np.abs(slopes[:, -1])
        slopes *= np.divide(pace, t, out=t)
        combined = (rows @ slopes.view(float)).view(centre.dtype)
        rounding = EPSILON / 2 * gain / step
        floor = rounding * np.where(centre == 0, reach, np.abs(centre))
        error = (
            np.abs(combined[:, 1]) + np.abs(combined[:, 2]) + floor + rounding * reach
        )
        error[np.isnan(error)] = np.inf
        return combined[:, 0], error, floor


def oblique_frames(domain: "Domain", theta: Array, width: Array, step: float) -> Array:
    """p independent directions (m, p, p) into Θ at each point, in units of `width`.

    They are chosen by QR with column pivoting. Where none are found, the axes stay.
    """
    p, m = theta.shape
    units = width[:, None]
    random = np.random.default_rng(0).normal(size=(p, 4 * TRIAL_DIRECTIONS))
    samples = domain.sample(TRIAL_DIRECTIONS)
    frames = np.tile(np.eye(p), (m, 1, 1))
    for frame, point in zip(frames, theta.T[..., None], strict=True):
        trials = np.hstack([np.eye(p), -np.eye(p), random, (samples - point) / units])
        trials /= np.linalg.norm(trials, axis=0)
        # The first reach puts a tangent of a curved edge plainly outside. The others
        # are for where Θ has less room.
        for reach in (64 * step, step, step / 64):
            inward = np.where(inside(domain, point + reach * units * trials), trials, 0)
            triangle, order = scipy.linalg.qr(inward, mode="r", pivoting=True)
            if abs(triangle[p - 1, p - 1]) > LEAST_SPREAD:
                frame[:] = inward[:, order[:p]].T
                break
    return frames
