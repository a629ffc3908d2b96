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
from femprior.fem.walls import fit_breaks
from femprior.models.panels import Panels, integrate

# The longest edge in standard errors and, by dimension, the degree of the rule at each level.
LONGEST = 4.0
DEGREES = {1: (15, 21, 31, 47, 71, 107), 2: (6, 9, 13, 18, 25), 3: (4, 6, 8, 11, 14)}
# A cell that holds less of the prior, or of the posterior, is left out.
NEGLIGIBLE = 1e-15
# Cells toward a point where the likelihood may vanish like a root shrink by this factor, so many times.
GRADING, LAYERS = 6.0, 6
# A model of at most so many numbers is searched for bumps on this many panels, to this tolerance.
CHEAP, BUMP_PANELS, BUMP_TOL = 64, 48, 1e-5
# The share of a target's prior variance that one cell may leave in doubt.
TARGET_TOL = 1e-8
# Such a cell spans at least this many floats, so that no node is rounded onto a pole at its end.
FLOATS = 2**14


def lengths(case: Case, edges: Edges, chosen: Array) -> Array:
    """The length of some edges in standard errors: the chord, or the speed along it if the model winds."""
    mesh, roots = edges.mesh, np.zeros(len(edges.lengths), int)
    roots[edges.of_cell] = mesh.roots
    start, stop = (mesh.points[:, ends[chosen]] for ends in edges.ends)

    def at(fractions: list[float]) -> Array:
        flat = np.hstack([start + fraction * (stop - start) for fraction in fractions])
        return mesh.place(flat, np.tile(roots[chosen], len(fractions)))

    steps = distance(case.rough.model, case.n, at([0.01, 0.1, 0.45, 0.8]), at([0.99, 0.1625, 0.5125, 0.8625]))
    steps = steps.reshape(4, -1)
    return np.maximum(steps[0], 16 * steps[1:].mean(axis=0))


def weigh(case: Case, mesh: Mesh, degree: int) -> tuple[Array, Array]:
    """Nodes (p, cells, q) and their prior probabilities (cells, q)."""
    return cellwise.weigh(mesh, partial(case.prior.inside, strict=False), degree)


def resolved(
    case: Case, most: int, longest: float = LONGEST, seen: Callable[[Array], Array] | None = None
) -> Mesh:
    """The prior's mesh, refined until no edge spans more than `longest` standard errors.

    With the log-likelihood of the data that were `seen`, only where the posterior may lie.
    """
    mesh, p = case.prior.mesh, case.problem.dimension
    if p == 1 and case.cliffs.points.size:
        mesh = with_vertices(mesh, case.cliffs.points[0])
    if p == 1 and case.n:
        mesh = fitted(case, mesh)
    if p == 1 and case.problem.linear_targets is None:
        mesh = following_targets(case, mesh)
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
        length, chosen = np.zeros(len(edges.lengths)), np.unique(edges.of_cell[:, unknown])
        if chosen.size:
            length[chosen] = lengths(case, edges, chosen)
        if seen:
            length = posterior_lengths(edges, length, theta, weights, seen)
        long = (length > longest) & (edges.lengths > 1e-10)
        mesh, parents = edges.bisect(long) if long.any() else (mesh, np.arange(mesh.size))
        unknown = np.bincount(parents)[parents] > 1
    return mesh


def fitted(case: Case, mesh: Mesh) -> Mesh:
    """The mesh with vertices on the model's jumps and kinks, and around its narrow bumps."""
    marks = case.spread(2)

    def likeness(theta: Array, roots: Array | None = None) -> Array:
        both = case.model.log_fidelity(np.tile(theta, 2), np.repeat(marks, theta.shape[1], axis=1))
        return np.array([1, 0.6]) @ np.exp(both).reshape(2, -1)

    def likely(mesh: Mesh) -> Array:
        return np.flatnonzero(weigh(case, mesh, 3)[1].sum(axis=1) > 1e-6)[:64]

    mesh = fit_breaks(mesh, likeness, likely(mesh))
    if case.model.size > CHEAP or not (cells := likely(mesh)).size:
        return mesh
    ends = np.sort(mesh.vertices[0, mesh.cells[:, cells]], axis=0)
    first = Panels(np.zeros(cells.size, int), *ends).split(BUMP_PANELS // cells.size + 1)
    found = integrate(
        lambda _, x: likeness(x.reshape(1, -1)).reshape(1, *x.shape), first, 1, BUMP_TOL, crowd=8, deepest=8
    ).panels
    split = ~(np.isin(found.low, first.low) & np.isin(found.high, first.high))
    near = np.isin([found.low, found.high], [found.low[split], found.high[split]]).any(axis=0)  # their tails
    return with_vertices(mesh, np.setdiff1d([found.low[near], found.high[near]], mesh.vertices[0]))


def following_targets(case: Case, mesh: Mesh) -> Mesh:
    """A mesh of intervals split until the prior variance of each target settles, as that of log θ near 0."""
    mean = case.prior.mean_and_deviation(case.problem.target_values)[0][:, None]

    def squares(owners: Array, x: Array) -> Array:
        theta = x.reshape(1, -1)
        terms = case.prior(theta) * (case.problem.target_values(theta) - mean) ** 2
        return np.nan_to_num(terms, posinf=0).reshape(-1, *x.shape)

    cells = Panels(np.zeros(mesh.size, int), *np.sort(mesh.vertices[0, mesh.cells], axis=0))
    panels = integrate(squares, cells, 1, TARGET_TOL, crowd=64, deepest=30).panels
    wide = panels.select(panels.high - panels.low > FLOATS * np.spacing(np.abs(mesh.vertices).max()))
    return with_vertices(mesh, np.setdiff1d([wide.low, wide.high], [cells.low, cells.high]))


def posterior_lengths(edges: Edges, length: Array, theta: Array, weights: Array, seen: Callable) -> Array:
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
        places = np.add.outer(places if len(places) <= 16 else ends, np.append(h, -h)).ravel()
        layers = np.outer([-1, 1], GRADING ** -np.arange(1, LAYERS * graded + 1)) * case.resolutions[0]
        places = np.append(places, np.add.outer(np.add.outer(ends, [0, *h[:, 0], *-h[:, 0]]), layers))
        return with_vertices(mesh, places)
    for axis, end, shift in product(range(mesh.dimension * case.problem.domain.is_box), (0, 1), h):
        place = case.problem.domain.bounds[end, axis] + (1 - 2 * end) * abs(shift[axis])
        near = case.spread(1).repeat(2, axis=1)
        near[axis, 1] = place
        if np.divide(*case.prior(near)[::-1]) > 1e-7:
            edges = Edges(mesh)
            start, stop = mesh.vertices[axis, edges.ends] - place
            crossing = np.flatnonzero(
                (start * stop < 0) & (np.minimum(abs(start), abs(stop)) > 1e-9 * abs(stop - start))
            )
            mesh = edges.cut(crossing, (start / np.where(start == stop, 1, start - stop))[crossing])[0]
    return mesh


def rule(case: Case, mesh: Mesh, level: int, least: float = NEGLIGIBLE) -> tuple[Array, Array]:
    """Points (p, m) and prior probabilities (m,) that sum to 1, from the cells with more than `least`."""
    theta, weights = weigh(case, mesh, DEGREES[mesh.dimension][level])
    kept = (weights > 0) & (weights.sum(axis=1, keepdims=True) > least)
    return theta[:, kept], weights[kept] / weights[kept].sum()
