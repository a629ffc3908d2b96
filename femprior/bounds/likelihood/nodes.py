"""Quadrature in θ that resolves the likelihood of n observations as well as the prior."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from femprior.arrays import Array
from femprior.bounds.case import Case, distance
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges, with_vertices
from femprior.errors import InputError
from femprior.fem import cellwise
from femprior.resolution.meshes import resolving

# The longest edge in standard errors and, by dimension, the degree of the rule at each level.
LONGEST = 4.0
DEGREES = {1: (15, 21, 31, 47, 71, 107), 2: (6, 9, 13, 18, 25), 3: (4, 6, 8, 11, 14)}
# A cell that holds less of the prior, or of the posterior, is left out.
NEGLIGIBLE = 1e-15
# Cells toward a point where the likelihood may vanish like a root shrink by this factor, so many times.
GRADING, LAYERS = 6.0, 6


def lengths(case: Case, edges: Edges, chosen: Array) -> Array:
    """The length of some edges in standard errors: the chord, or the speed along it if the model winds."""
    mesh, roots = edges.mesh, np.zeros(len(edges.lengths), int)
    roots[edges.of_cell] = mesh.roots
    start, stop = (mesh.points[:, ends[chosen]] for ends in edges.ends)

    def at(fractions: list[float]) -> Array:
        flat = np.hstack([start + fraction * (stop - start) for fraction in fractions])
        return mesh.place(flat, np.tile(roots[chosen], len(fractions)))

    steps = distance(
        case.rough.model,
        case.n,
        at([0.01, 0.1, 0.45, 0.8]),
        at([0.99, 0.1625, 0.5125, 0.8625]),
    )
    steps = steps.reshape(4, -1)
    return np.maximum(steps[0], 16 * steps[1:].mean(axis=0))


def weigh(case: Case, mesh: Mesh, degree: int) -> tuple[Array, Array]:
    """Nodes (p, cells, q) and their prior probabilities (cells, q)."""
    return cellwise.weigh(mesh, partial(case.prior.inside, strict=False), degree)


def resolved(
    case: Case,
    most: int,
    longest: float = LONGEST,
    seen: Callable[[Array], Array] | None = None,
) -> Mesh:
    """The prior's mesh, refined until no edge spans more than `longest` standard errors.

    With the log-likelihood of the data that were `seen`, only where the posterior may lie.
    """
    mesh, p = case.prior.mesh, case.problem.dimension
    roots = (
        [each for part in case.model.parts for each in part.amplitudes]
        if p == 1
        else []
    )
    if (
        fitted := resolving(case.surveys + roots, mesh, graded=True).mesh
    ).size <= most / 2:
        mesh = fitted
    elif p == 1:  # the kinks of a long table are left to the quadrature
        mesh = with_vertices(mesh, case.breaks.points[0])
    unknown = np.ones(mesh.size, bool)
    while case.n and unknown.any():
        if mesh.size > most:
            raise InputError(
                f"{case.method} sums over θ, and at n = {case.n:g} the likelihood is too narrow for the "
                f"{most} cells that it allows. Use weiss_weinstein, ziv_zakai, van_trees, gill_levit or "
                "solve, which take any n."
            )
        edges, (theta, weights) = Edges(mesh), weigh(case, mesh, 3)
        unknown &= weights.sum(axis=1) > (0 if seen else NEGLIGIBLE)
        length, chosen = (
            np.zeros(len(edges.lengths)),
            np.unique(edges.of_cell[:, unknown]),
        )
        if chosen.size:
            length[chosen] = lengths(case, edges, chosen)
        if seen:
            length = posterior_lengths(edges, length, theta, weights, seen)
        long = (length > longest) & (edges.lengths > 1e-10)
        mesh, parents = (
            edges.bisect(long) if long.any() else (mesh, np.arange(mesh.size))
        )
        unknown = np.bincount(parents)[parents] > 1
    return mesh


def posterior_lengths(
    edges: Edges, length: Array, theta: Array, weights: Array, seen: Callable
) -> Array:
    """The lengths, raised where the likelihood is steep, and 0 where it cannot rise enough to matter."""
    logs = seen(theta.reshape(len(theta), -1)).reshape(weights.shape)
    top, across = logs.max(axis=1), length[edges.of_cell].max(axis=0)
    rise = np.where(logs > -1e50, top[:, None] - logs, 0).max(axis=1)
    with np.errstate(divide="ignore"):
        mass, best = np.log(weights.sum(axis=1)), (logs + np.log(weights)).max()
    matters = top + 2 * rise + across**2 + mass > best + np.log(NEGLIGIBLE)
    raised = np.zeros(len(length))
    cells = edges.of_cell[:, matters]
    np.maximum.at(raised, cells, np.maximum(length[cells], rise[matters] / 3))
    return raised


def cut_for(mesh: Mesh, case: Case, h: Array, graded: bool) -> Mesh:
    """The mesh cut where θ ± h meets an end of the prior's support: on an interval, or on a box its sides."""
    if mesh.dimension == 1:
        own = case.prior.mesh
        held = weigh(case, own, 5)[1]
        corners = own.vertices[0, own.cells[:, held.sum(axis=1) > 0]]
        places, counts = np.unique(corners, return_counts=True)
        ends = places[counts == 1][:8]
        places = np.add.outer(
            places if len(places) <= 16 else ends, np.append(h, -h)
        ).ravel()
        layers = (
            np.outer([-1, 1], GRADING ** -np.arange(1, LAYERS * graded + 1))
            * case.resolutions[0]
        )
        places = np.append(
            places, np.add.outer(np.add.outer(ends, [0, *h[:, 0], *-h[:, 0]]), layers)
        )
        return with_vertices(mesh, places)
    for axis, end, shift in product(
        range(mesh.dimension * case.problem.domain.is_box), (0, 1), h
    ):
        place = case.problem.domain.bounds[end, axis] + (1 - 2 * end) * abs(shift[axis])
        near = case.spread(1).repeat(2, axis=1)
        near[axis, 1] = place
        if np.divide(*case.prior(near)[::-1]) > 1e-7:
            edges = Edges(mesh)
            start, stop = mesh.vertices[axis, edges.ends] - place
            crossing = np.flatnonzero(
                (start * stop < 0)
                & (np.minimum(abs(start), abs(stop)) > 1e-9 * abs(stop - start))
            )
            mesh = edges.cut(
                crossing, (start / np.where(start == stop, 1, start - stop))[crossing]
            )[0]
    return mesh


def rule(
    case: Case, mesh: Mesh, level: int, least: float = NEGLIGIBLE
) -> tuple[Array, Array]:
    """Points (p, m) and prior probabilities (m,) that sum to 1, from the cells with more than `least`."""
    theta, weights = weigh(case, mesh, DEGREES[mesh.dimension][level])
    kept = (weights > 0) & (weights.sum(axis=1, keepdims=True) > least)
    return theta[:, kept], weights[kept] / weights[kept].sum()
