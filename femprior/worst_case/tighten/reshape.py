"""The bound of a polyline by the midpoint rule, and better nodes and fluxes for it.

With the fluxes σ (k, m) at the nodes, and their means σ̄ and the differences Δ on each
segment, the root of the bound is gain / cost, where

    gain = Σ σ̄·Δβ,    cost = Σ √(|σ̄|² n ΔθᵀFΔθ + |Δσ|²) + |σ_first| + |σ_last|.

This only guides the search. The reported bound is solved for afresh on the polyline.
"""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.optimize import Bounds, minimize

from femprior.arrays import TINY, Array, finite_or_zero
from femprior.domains.region import Region
from femprior.problem import Problem
from femprior.worst_case.curve.flow import finite_information, with_jacobian
from femprior.worst_case.tighten.detour import MARGIN, arc_lengths

MAX_EVALUATIONS = 100  # of the loss, in one call of `reshaped`
REWEIGHTINGS = 30  # the iterations of `best_flux`
# The weight of the penalty on the squared distance from Θ, in its widths.
OUTSIDE_PENALTY = 20


def best_flux(problem: Problem, nodes: Array) -> tuple[Array, float]:
    """The fluxes (k, m) and their bound, by iteratively reweighted least squares."""
    F = finite_information(problem, nodes)
    chords = np.diff(nodes)
    squares = np.einsum("am,abm,bm->m", chords, F[..., 1:] + F[..., :-1], chords) / 2
    squares = squares.clip(0)
    steps = finite_or_zero(np.diff(problem.targets.values(nodes)))
    steps = np.pad(steps, [(0, 0), (1, 1)])
    load = (steps[:, 1:] + steps[:, :-1]) / 2
    potential = np.pad(squares, 1) / 4
    norms = np.ones(len(squares) + 2)
    for _ in range(REWEIGHTINGS):
        weights = 1 / (norms / norms.max() + 1e-9)
        diagonal = weights * (potential + 1)
        above = (weights * (potential - 1))[:-1]
        bands = np.array([above, (1 + 1e-14) * (diagonal[:-1] + diagonal[1:])])
        flux = solveh_banded(bands, load.T).T
        flux /= np.abs(flux).max() + TINY
        norms = _norms(flux, squares) + TINY
    return flux, float(np.vdot(load, flux) / norms.sum()) ** 2


def reshaped(problem: Problem, nodes: Array, flux: Array, tol: float) -> Array:
    """Better nodes (p, m) in Θ for these fluxes, by L-BFGS-B."""
    region = Region(problem.domain)
    # Diagonal preconditioning, by how stiffly the polyline resists each move.
    information = np.einsum("aam->am", finite_information(problem, nodes))
    by_axis = np.median(information * region.width**2, axis=1) + np.pi**2
    stiffness = np.outer(by_axis, np.abs(flux).max(axis=0) + 0.05)
    spacing = arc_lengths(region, nodes)[-1] / nodes.shape[1]
    unit = spacing * region.width * np.sqrt(stiffness.min() / stiffness)

    def scaled_loss(x: Array) -> tuple[float, Array]:
        moved = nodes + unit * x.reshape(nodes.shape)
        loss, gradient = _loss(problem, region, flux, moved)
        penalty, outward = _outside_penalty(region, moved)
        return loss + penalty, np.ravel((gradient + outward) * unit)

    low = ((region.low - nodes) / unit).ravel()
    high = ((region.high - nodes) / unit).ravel()
    found = minimize(
        scaled_loss,
        np.zeros(nodes.size),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(low, high),
        options={"maxfun": MAX_EVALUATIONS, "ftol": tol / 3000, "gtol": 0},
    )
    return problem.domain.project(nodes + unit * found.x.reshape(nodes.shape), MARGIN)


def _loss(
    problem: Problem, region: Region, flux: Array, nodes: Array
) -> tuple[float, Array]:
    """log(cost / gain), and its gradient by the nodes (p, m)."""
    chords = np.diff(nodes)
    inside = problem.domain.project(nodes, MARGIN)
    p, m = nodes.shape

    def on_both_sides(theta: Array) -> Array:
        """nFΔθ (2, p, ·) for the chords that start, and that end, at each node."""
        F = finite_information(problem, theta).reshape(p, p, -1, m)
        sides = [np.pad(chords, [(0, 0), pad]) for pad in [(0, 1), (1, 0)]]
        return np.einsum("abtm,ebm->eatm", F, sides).reshape(2, p, -1)

    momenta, momentum_slopes = with_jacobian(region, on_both_sides, inside)
    targets, target_slopes = with_jacobian(region, problem.targets.values, inside)
    targets = targets + np.einsum("kam,am->km", target_slopes, nodes - inside)
    momentum = momenta[0, :, :-1] + momenta[1, :, 1:]
    norms = _norms(flux, (momentum * chords).sum(axis=0).clip(0) / 2)
    # Along a null direction of F the norms have kinks, which are rounded off.
    norms = np.hypot(norms, 0.1 / m)
    mean_flux = (flux[:, 1:] + flux[:, :-1]) / 2
    cost = norms.sum()
    gain = np.vdot(mean_flux, np.diff(targets))
    if not gain > 0:  # a loss so high that the line search turns back
        return 1e3, np.zeros(nodes.shape)

    # A node acts through the chords on both its sides, and through its F and β.
    by_square = (mean_flux**2).sum(axis=0) / (2 * cost * norms[1:-1] + TINY)
    gradient = _through_differences(by_square * momentum)
    weighted = by_square * chords / 2
    gradient[:, :-1] += np.einsum("am,abm->bm", weighted, momentum_slopes[0, ..., :-1])
    gradient[:, 1:] += np.einsum("am,abm->bm", weighted, momentum_slopes[1, ..., 1:])
    by_target = _through_differences(mean_flux) / gain
    gradient -= np.einsum("km,kam->am", by_target, target_slopes)
    return np.log(cost / gain), gradient


def _outside_penalty(region: Region, nodes: Array) -> tuple[float, Array]:
    """The penalty on five points of each segment for leaving Θ, and its gradient."""
    p, m = nodes.shape
    shares = np.linspace(0, 1, 5)
    points = (nodes[:, :-1, None] + np.diff(nodes)[:, :, None] * shares).reshape(p, -1)
    offsets = (points - region.domain.project(points)) / region.width
    offsets = offsets.reshape(p, m - 1, -1)
    gradient = np.zeros((p, m))
    gradient[:, :-1] += offsets @ (1 - shares)
    gradient[:, 1:] += offsets @ shares
    weight = OUTSIDE_PENALTY * m
    return weight * (offsets**2).sum(), 2 * weight * gradient / region.width


def _norms(flux: Array, squares: Array) -> Array:
    """The terms (m + 1,) of the cost, for nΔθᵀFΔθ (m − 1,)."""
    padded = np.pad(flux, [(0, 0), (1, 1)])
    means = (padded[:, 1:] + padded[:, :-1]) / 2
    return np.sqrt((means**2 * np.pad(squares, 1) + np.diff(padded) ** 2).sum(axis=0))


def _through_differences(by_difference: Array) -> Array:
    """From derivatives by the differences of neighbours to those by the nodes."""
    return -np.diff(by_difference, prepend=0, append=0)
