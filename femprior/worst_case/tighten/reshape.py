"""Moving the nodes of a polyline so that a flux along it gives a higher bound.

With the flux σ_i at node i, and the mean σ̄ and the differences Δ on each segment, the root of the bound is

    Σ σ̄ Δβ / (Σ √(σ̄² n ΔθᵀFΔθ + Δσ²) + |σ_first| + |σ_last|).

This only guides the search. The bound that is reported is solved for afresh on the polyline.
"""

from functools import partial

import numpy as np
from scipy.optimize import Bounds, minimize

from femprior.arrays import Array
from femprior.problem import Problem
from femprior.worst_case.tighten.boundary import Fence

STEP = 1e-6  # of the differences that give the gradient, in widths of Θ: above the noise of a model's F
ITERATIONS = 300
STRETCH = 2.5  # a segment so many times longer than the mean is held back, lest it leap a hole or a ridge of F
TENSION = 0.1  # how strongly
BETWEEN = np.array([0.25, 0.5, 0.75])  # where a segment is tested for leaving Θ
WALL = 20  # how strongly it is pushed back, per node


def reshaped(
    problem: Problem, fence: Fence, nodes: Array, flux: Array, tol: float
) -> Array:
    """Better nodes (p, m) for the flux (m,). They lie in Θ."""
    flux = flux / np.abs(flux).max()
    information = _information(problem, nodes)
    diagonal = (
        information if information.ndim == 1 else np.einsum("aam->am", information)
    )
    # Each coordinate is measured by how stiffly the polyline resists its change.
    stiffness = (
        np.median(diagonal * fence.widths**2, axis=1, keepdims=True) + np.pi**2
    ) * (np.abs(flux) + 0.05)
    unit = (
        fence.widths
        * np.sqrt(stiffness.min() / stiffness)
        * fence.distances(nodes)[-1]
        / len(flux)
    )
    found = minimize(
        partial(_loss, problem, fence, flux, nodes, unit),
        np.zeros(nodes.size),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(
            ((fence.low - nodes) / unit).ravel(),
            ((fence.low + fence.widths - nodes) / unit).ravel(),
        ),
        options={"maxfun": ITERATIONS, "ftol": tol * 1e-4, "gtol": 0, "maxcor": 20},
    )
    return fence(nodes + unit * found.x.reshape(nodes.shape))


def _loss(
    problem: Problem, fence: Fence, flux: Array, start: Array, unit: Array, x: Array
) -> tuple[float, Array]:
    """Minus the logarithm of the bound's root, plus the tension; and its gradient."""
    (p, m), free = start.shape, start + unit * x.reshape(start.shape)
    steps = STEP * fence.widths * np.where(free < fence.low + fence.widths / 2, 1, -1)
    trials = fence(
        (free[:, None] + np.eye(p, p + 1, 1)[:, :, None] * steps[:, None]).reshape(
            p, -1
        )
    )
    information = _information(problem, trials)
    information = information.reshape(*information.shape[:-1], p + 1, m)
    targets, trials = (
        problem.target_values(trials)[0].reshape(p + 1, m),
        trials.reshape(p, p + 1, m),
    )
    chords, mean = np.diff(trials[:, 0]), (flux[1:] + flux[:-1]) / 2
    before, after = (
        _times(information[..., 1:], chords),
        _times(information[..., :-1], chords),
    )  # (p, 1 + p, m − 1)
    ends = np.einsum("eatm,am->etm", [before, after], chords)
    norms = np.sqrt(
        (mean**2 * ends[:, 0].mean(axis=0)).clip(0) + np.diff(flux) ** 2 + 1e-30
    )
    cost, gain = norms.sum() + abs(flux[0]) + abs(flux[-1]), mean @ np.diff(targets[0])
    if not gain > 0:
        return 1e3, np.zeros(x.size)
    tension, pull = _tension(chords / fence.widths)
    trespass, push = _trespass(fence, trials[:, 0])
    weight = mean**2 / (2 * norms * cost)
    pull = pull / fence.widths + weight * (before + after)[:, 0]
    # The loss, linearised in each node's place, target and F, at the node and at its p shifted copies.
    local = np.einsum(
        "am,atm->tm", push - np.diff(pull, prepend=0, append=0), trials - trials[:, :1]
    )
    local += np.diff(mean, prepend=0, append=0) / gain * (targets - targets[0])
    local[:, 1:] += weight / 2 * (ends[0] - ends[0, 0])
    local[:, :-1] += weight / 2 * (ends[1] - ends[1, 0])
    return np.log(cost / gain) + tension + trespass, (local[1:] / steps * unit).ravel()


def _trespass(fence: Fence, nodes: Array) -> tuple[float, Array]:
    """The penalty on segments that leave Θ between their nodes, and its gradient by the nodes."""
    if fence.outline is None:
        return 0.0, np.zeros(nodes.shape)
    points = (nodes[:, :-1, None] + np.diff(nodes)[:, :, None] * BETWEEN).reshape(
        len(nodes), -1
    )
    depth = ((points - fence(points)) / fence.widths).reshape(
        len(nodes), -1, len(BETWEEN)
    )
    stiffness, push = WALL * nodes.shape[1], np.zeros(nodes.shape)
    push[:, :-1] += depth @ (1 - BETWEEN)
    push[:, 1:] += depth @ BETWEEN
    return stiffness * (depth**2).sum(), 2 * stiffness * push / fence.widths


def _tension(chords: Array) -> tuple[float, Array]:
    """The penalty on overlong segments, and its gradient by the chords."""
    lengths = np.linalg.norm(chords, axis=0) + 1e-300
    ratio = lengths / lengths.mean()
    excess = (ratio - STRETCH).clip(0)
    slope = 2 * TENSION * (excess - (excess * ratio).mean()) / lengths.mean()
    return TENSION * excess @ excess, slope * chords / lengths


def _times(information: Array, chords: Array) -> Array:
    if information.ndim == 2:
        return information * chords[:, None]
    return np.einsum("abtm,bm->atm", information, chords)


def _information(problem: Problem, theta: Array) -> Array:
    return problem.n * np.nan_to_num(
        problem.information(theta, strict=False), nan=0, posinf=1e30, neginf=-1e30
    )
