"""Refining a curve by a shrinking cloud of seeds.

It needs no derivative, so it copes with kinks, where a curve ends in a corner, and with cliffs, where one
touches a hole. Its cost grows quickly with the number of directions.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space
from scipy.special import ndtri

from femprior.arrays import Array
from femprior.domains.domain import quasi_random
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.rank import Candidate

SEEDS, ELITE = (
    12,
    1.5,
)  # for each direction and one more: the seeds of a round, and those that shape the next
WIDENING = 1.3  # of the elite's spread, against a collapse before the top is reached
MEMORY = 0.05  # share of the last cloud's covariance that is kept, so that no direction is lost at once
MOST_ROUNDS, NEWTON_STEPS = 80, 4
SAME_DIGITS = 4  # curves that agree to so many digits of the cloud's size count once
STALL = 10  # rounds without headway, after which only noise is being searched
TIE = 1e-13  # a relative gain that is only rounding
POLLED, SCALES = (
    4,
    (3e-2, 1e-3, 3e-5),
)  # random directions at each of these distances, in widths of Θ
SMALLEST = 1e-14  # cloud, in widths of Θ


@dataclass
class Climb:
    """A local search: its best curve so far, and how much more it may gain, relatively."""

    best: Candidate
    hope: float = np.inf

    def offer(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            if candidate.bound > (1 + TIE) * self.best.bound:
                self.best = candidate


Steps = Generator[Array, list[Candidate | None], None]
"""A search yields seeds (p, m) and is sent their curves, or None, so that searches can share calls."""


def cloud(flow: Flow, climb: Climb, radius: float, goal: float, axes: int) -> Steps:
    """Move the first `axes` parameters of the curve's summit, until the best seeds agree within the goal."""
    region, (origin, tangent) = flow.region, climb.best.summit
    root = radius * np.eye(
        len(origin), axes
    )  # of the cloud's covariance, in widths of Θ
    if not tangent[axes:].any():
        root = root @ null_space((tangent / region.width)[:axes].T)
    if not (directions := root.shape[1]):
        return
    count, keep = SEEDS * (directions + 1), round(ELITE * (directions + 1)) + 1
    normal = ndtri(quasi_random(directions, count * MOST_ROUNDS))
    elite, progress = [climb.best], list[tuple[float, float]]()
    for draws in np.split(normal, MOST_ROUNDS, axis=1):
        centre = climb.best
        curves = yield np.unique(
            region.clipped(centre.summit[0] + region.width * (root @ draws)), axis=1
        )
        elite = sorted(
            elite + [curve for curve in curves if curve], key=lambda curve: -curve.bound
        )
        climb.offer(elite[:1])
        places = _across(flow, climb.best, [centre, *elite[: 3 * keep]])
        places = places[:, 1:] - places[:, :1]
        places[axes:] = 0
        distinct = np.unique(
            np.round(places / np.abs(root).max(), SAME_DIGITS),
            axis=1,
            return_index=True,
        )[1]
        chosen = np.sort(distinct)[:keep]
        elite, spread = (
            [elite[k] for k in chosen],
            WIDENING * places[:, chosen] / np.sqrt(len(chosen)),
        )
        vectors, sizes, _ = np.linalg.svd(
            np.hstack([spread, np.sqrt(MEMORY) * root]), full_matrices=False
        )
        root = (vectors * sizes)[:, :directions]
        collapsed = sizes[0] < SMALLEST
        climb.hope = (
            1 - elite[-1].bound / elite[0].bound
            if len(elite) == keep or collapsed
            else np.inf
        )
        progress.append((climb.hope, elite[0].bound))
        hope, bound = progress[max(len(progress) - STALL, 0)]
        stalled = (
            len(progress) > STALL
            and climb.hope > hope / 2
            and elite[0].bound < bound * (1 + climb.hope)
        )
        if climb.hope <= goal or stalled or collapsed:
            return


def _across(flow: Flow, best: Candidate, curves: list[Candidate]) -> Array:
    """Where curves cross the plane normal to the best one at its summit: offsets (p, m) in widths of Θ."""
    width, (origin, tangent) = flow.region.width, best.summit
    normal = tangent / width / np.linalg.norm(tangent / width)
    offsets = []
    for curve in curves:
        s = curve.among.peak[[curve.index]]
        for _ in range(NEWTON_STEPS):
            point, along = curve.among.traced.paths.at(s, curve.index)
            offset, rate = (point - origin) / width, np.vdot(normal, along / width)
            if rate <= 0 or abs(height := np.vdot(normal, offset)) < SMALLEST:
                break
            s = s - height / rate
        offsets.append(offset - normal * np.vdot(normal, offset))
    return np.hstack(offsets)


def poll(flow: Flow, climb: Climb) -> Steps:
    """Try a few seeds around the summit, in case a gradient has missed a saddle or a jump."""
    region, origin = flow.region, climb.best.summit[0]
    moves = (2 * quasi_random(len(origin), POLLED * len(SCALES)) - 1) * np.repeat(
        SCALES, POLLED
    )
    curves = yield region.clipped(origin + region.width * np.hstack([moves, -moves]))
    climb.offer([curve for curve in curves if curve])
