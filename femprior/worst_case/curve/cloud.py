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

SEEDS, ELITE = 12, 1.5  # for each direction and one more: the seeds of a round, and those that shape the next
WIDENING = 1.3  # of the elite's spread, against a collapse before the top is reached
MEMORY = 0.05  # share of the last cloud's covariance that is kept, so that no direction is lost at once
MOST_ROUNDS = 80
TIE = 1e-13  # a relative gain that is only rounding
POLLED, SCALES = 4, (3e-2, 1e-3, 3e-5)  # random directions at each of these distances, in widths of Θ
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
"""A search yields seeds (p, m) and is sent their curves, or None, so that several searches can share calls."""


def cloud(flow: Flow, climb: Climb, radius: float, goal: float, axes: int) -> Steps:
    """Move the first `axes` parameters of the curve's summit, until the best seeds agree within the goal."""
    region, (origin, tangent) = flow.region, climb.best.summit
    frame = np.eye(len(origin), axes)
    if not tangent[axes:].any():
        frame = frame @ null_space((tangent / region.width)[:axes].T)
    if not (directions := frame.shape[1]):
        climb.hope = 0
        return
    count, keep = SEEDS * (directions + 1), round(ELITE * (directions + 1)) + 1
    normal = ndtri(quasi_random(directions, count * MOST_ROUNDS // 2))
    elite, bounds = np.zeros((directions, 1)), np.array([climb.best.bound])
    root = radius * np.eye(directions)
    for draws in np.split(normal, MOST_ROUNDS // 2, axis=1) * 2:
        centre = elite[:, :1]
        seeds = region.clipped(origin + region.width * (frame @ (centre + root @ draws)))
        seeds = np.unique(seeds, axis=1)
        curves = yield seeds
        climb.offer([curve for curve in curves if curve])
        places = np.hstack([elite, frame.T @ ((seeds - origin) / region.width)])
        bounds = np.append(bounds, [curve.bound if curve else 0 for curve in curves])
        order = np.argsort(-bounds, kind="stable")
        order = order[np.sort(np.unique(places[:, order], axis=1, return_index=True)[1])][:keep]
        order = order[bounds[order] > 0]
        elite, bounds = places[:, order], bounds[order]
        spread = np.hstack([WIDENING * (elite - centre) / np.sqrt(len(order)), np.sqrt(MEMORY) * root])
        root = np.linalg.qr(spread.T, mode="r").T
        climb.hope = 1 - bounds[-1] / bounds[0] if len(order) == keep else np.inf
        if np.abs(root).max() < SMALLEST and not np.isfinite(climb.hope):
            climb.hope = 0  # no curve passes near this one
        if climb.hope <= goal or np.abs(root).max() < SMALLEST:
            return


def poll(flow: Flow, climb: Climb) -> Steps:
    """Try a few seeds around the summit, in case a gradient has missed a saddle or a jump."""
    region, origin = flow.region, climb.best.summit[0]
    moves = (2 * quasi_random(len(origin), POLLED * len(SCALES)) - 1) * np.repeat(SCALES, POLLED)
    curves = yield region.clipped(origin + region.width * np.hstack([moves, -moves]))
    climb.offer([curve for curve in curves if curve])
