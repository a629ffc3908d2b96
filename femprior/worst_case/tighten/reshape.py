"""Moving the nodes of a polyline so that a flux along it gives a higher bound.

With the flux σ at the nodes, and its mean σ̄ and the differences Δ on each segment, the
root of the bound is gain / cost, where

    gain = Σ σ̄ Δβ,    cost = Σ √(σ̄² n ΔθᵀFΔθ + Δσ²) + |σ_first| + |σ_last|.

This only guides the search. The reported bound is solved for afresh on the polyline.
"""

import numpy as np
from scipy.optimize import Bounds, minimize

from femprior.arrays import Array
from femprior.problem import Problem
from femprior.worst_case.curve.boundary import Boundary
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.tighten.detour import arc_lengths

# The step of forward differences, in widths of Θ. It is above the noise of a model's F.
DIFFERENCE_STEP = 1e-6
MAX_EVALUATIONS = 300
# A segment that is so many times longer than the mean is penalised with this weight,
# since it could leap over a hole or a ridge of F.
MAX_STRETCH = 2.5
STRETCH_PENALTY = 0.1
# A segment that is outside Θ at these shares of its length is penalised likewise.
CHECKED_SHARES = np.array([0.25, 0.5, 0.75])
OUTSIDE_PENALTY = 20


def reshaped(flow: Flow, nodes: Array, flux: Array, tol: float) -> Array:
    """Better nodes (p, m) in Θ for the flux (m,), by L-BFGS-B."""
    region = flow.region
    flux = flux / np.abs(flux).max()
    # Diagonal preconditioning, by how stiffly the polyline resists each move.
    information = _information(flow.problem, nodes)
    if information.ndim > 1:
        information = np.einsum("aam->am", information)
    by_axis = np.median(information * region.width**2, axis=1) + np.pi**2
    stiffness = np.outer(by_axis, np.abs(flux) + 0.05)
    spacing = arc_lengths(region, nodes)[-1] / len(flux)
    unit = spacing * region.width * np.sqrt(stiffness.min() / stiffness)

    def scaled_loss(x: Array) -> tuple[float, Array]:
        loss, gradient = _loss(flow, flux, nodes + unit * x.reshape(nodes.shape))
        return loss, (gradient * unit).ravel()

    low = ((region.low - nodes) / unit).ravel()
    high = ((region.high - nodes) / unit).ravel()
    found = minimize(
        scaled_loss,
        np.zeros(nodes.size),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(low, high),
        options={
            "maxfun": MAX_EVALUATIONS,
            "ftol": tol * 1e-4,
            "gtol": 0,
            "maxcor": 20,
        },
    )
    return flow.boundary.project(nodes + unit * found.x.reshape(nodes.shape))


def _loss(flow: Flow, flux: Array, free: Array) -> tuple[float, Array]:
    """log(cost / gain) plus the penalties, and its gradient, at nodes (p, m).

    The nodes are projected onto Θ first.
    """
    region = flow.region
    p, m = free.shape
    # β and F are evaluated at each node, and at p copies of it that are moved along the
    # axes. The index t runs over these 1 + p copies.
    inward = np.where(free < region.low + region.width / 2, 1, -1)
    steps = DIFFERENCE_STEP * region.width * inward
    copies = free[:, None] + np.eye(p, 1 + p, 1)[:, :, None] * steps[:, None]
    copies = flow.boundary.project(copies.reshape(p, -1))
    information = _information(flow.problem, copies)
    information = information.reshape(*information.shape[:-1], 1 + p, m)
    targets = flow.problem.target_values(copies)[0].reshape(1 + p, m)
    copies = copies.reshape(p, 1 + p, m)
    nodes = copies[:, 0]

    # nFΔθ (2, p, t, m − 1) and nΔθᵀFΔθ, with the F at either end of each segment.
    chords = np.diff(nodes)
    at_ends = (information[..., :-1], information[..., 1:])
    F_chords = np.array([_times(F, chords) for F in at_ends])
    squares = np.einsum("eatm,am->etm", F_chords, chords)
    mean_flux = (flux[1:] + flux[:-1]) / 2
    potential = (mean_flux**2 * squares[:, 0].mean(axis=0)).clip(0)
    norms = np.sqrt(potential + np.diff(flux) ** 2 + 1e-30)
    cost = norms.sum() + abs(flux[0]) + abs(flux[-1])
    gain = mean_flux @ np.diff(targets[0])
    if not gain > 0:
        return 1e3, np.zeros(free.shape)
    stretch, by_chords = _stretch_penalty(chords / region.width)
    outside, by_nodes = _outside_penalty(flow.boundary, nodes)
    loss = np.log(cost / gain) + stretch + outside

    # The chain rule gives the change of the loss from each node to its copies: through
    # the node's place, through its β, and through its F in the segments on both sides.
    by_square = mean_flux**2 / (2 * norms * cost)
    by_chords = by_chords / region.width + by_square * F_chords[:, :, 0].sum(axis=0)
    by_nodes = by_nodes - np.diff(by_chords, prepend=0, append=0)
    change = np.einsum("am,atm->tm", by_nodes, copies - copies[:, :1])
    change += np.diff(mean_flux, prepend=0, append=0) / gain * (targets - targets[0])
    change[:, :-1] += by_square / 2 * (squares[0] - squares[0, 0])
    change[:, 1:] += by_square / 2 * (squares[1] - squares[1, 0])
    return loss, change[1:] / steps


def _outside_penalty(boundary: Boundary, nodes: Array) -> tuple[float, Array]:
    """The penalty on segments that leave Θ, and its gradient by the nodes."""
    region = boundary.region
    p, m = nodes.shape
    gradient = np.zeros((p, m))
    if region.facets is None:
        return 0.0, gradient
    points = nodes[:, :-1, None] + np.diff(nodes)[:, :, None] * CHECKED_SHARES
    points = points.reshape(p, -1)
    offsets = ((points - boundary.project(points)) / region.width).reshape(p, m - 1, -1)
    gradient[:, :-1] += offsets @ (1 - CHECKED_SHARES)
    gradient[:, 1:] += offsets @ CHECKED_SHARES
    weight = OUTSIDE_PENALTY * m
    return weight * (offsets**2).sum(), 2 * weight * gradient / region.width


def _stretch_penalty(chords: Array) -> tuple[float, Array]:
    """The penalty on overlong segments, and its gradient by the chords."""
    lengths = np.linalg.norm(chords, axis=0) + 1e-300
    ratio = lengths / lengths.mean()
    excess = (ratio - MAX_STRETCH).clip(0)
    by_length = (
        2 * STRETCH_PENALTY * (excess - (excess * ratio).mean()) / lengths.mean()
    )
    return STRETCH_PENALTY * excess @ excess, by_length * chords / lengths


def _times(information: Array, chords: Array) -> Array:
    """FΔθ (p, t, m), for a scalar F (t, m) or a matrix (p, p, t, m)."""
    if information.ndim == 2:
        return information * chords[:, None]
    return np.einsum("abtm,bm->atm", information, chords)


def _information(problem: Problem, theta: Array) -> Array:
    """nF, made finite."""
    information = problem.information(theta, strict=False)
    return problem.n * np.nan_to_num(information, nan=0, posinf=1e30, neginf=-1e30)
