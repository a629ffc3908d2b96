"""The mesh on which an estimator's risk is followed, and the prior's first points."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from femprior.arrays import Array
from femprior.bounds.likelihood.case import distance
from femprior.domains.mesh import Mesh, inset
from femprior.domains.refine import SHORTEST, Edges
from femprior.models import BoundModel
from femprior.problem import Problem
from femprior.resolution.meshes import resolving
from femprior.worst_case.minimax.supremum import INSET

# By dimension, the longest edge in standard errors.
LONGEST = {1: 0.8, 2: 2.0, 3: 2.5}
# By dimension, the longest edge in flat coordinates, in which Θ is about 2 wide.
LONGEST_FLAT = {1: 0.07, 2: 0.75, 3: 1.2}
# By dimension, the most cells that may be added to reach those lengths.
MOST_CELLS = {1: 2100, 2: 4000, 3: 4000}
# No shorter edge is halved: for σ = θ near 0, Θ is infinitely many standard errors
# wide.
SHORTEST_FLAT = 1e-10
# The first points of the prior are at least this share of the longest edge apart.
CLOSEST = 0.25


class RiskGrid(NamedTuple):
    mesh: Mesh
    vertices: Array  # (p, m): moved into a cell where the model is undefined at them
    points: Array  # (p, fewer): some of these, spread over all of Θ
    noisy: bool  # whether the model or a target has steps that the mesh does not follow


def first_grid(problem: Problem, model: BoundModel) -> RiskGrid | None:
    """A mesh with edges of about a standard error; None if that has too many cells."""
    # The data show every step of the model, even one that looks like rounding.
    resolutions = [each.literal for each in problem.resolutions]
    noisy = any(each.is_noisy for each in resolutions)
    mesh = resolving(resolutions, problem.domain.mesh).mesh
    most = mesh.size + MOST_CELLS[mesh.dimension]
    while mesh.size <= most:
        edges = Edges(mesh)
        edges.spans = _spans(problem, model, edges)
        shortest = max(SHORTEST_FLAT, SHORTEST * mesh.rounding)
        long = (edges.spans > 1) & (edges.lengths > shortest)
        if not long.any():
            vertices = _usable_vertices(model, mesh)
            return RiskGrid(mesh, vertices, vertices[:, _spread_out(edges)], noisy)
        mesh = edges.cut(np.flatnonzero(long))[0]
    return None


def _spans(problem: Problem, model: BoundModel, edges: Edges) -> Array:
    """The lengths of the edges, as multiples of the longest that is allowed.

    Standard errors per unit of length are measured on short stretches of each edge. The
    largest value is left out, since halving an edge does not shorten a jump.
    """
    mesh = edges.mesh
    roots = np.zeros(len(edges.lengths), int)
    roots[edges.of_cell] = mesh.roots
    start, stop = (mesh.points[:, ends] for ends in edges.ends)
    fractions = np.array([0.03, 0.27, 0.61, 0.9])
    stretch = 1 / 16

    def along(fractions: Array) -> Array:
        flat = np.hstack([start + fraction * (stop - start) for fraction in fractions])
        return mesh.place(flat, np.tile(roots, len(fractions)))

    first = along(fractions)
    second = along(fractions + stretch)
    # An edge may run along a side of Θ on which the model is undefined.
    usable = model.defined(first) & model.defined(second)
    steps = np.zeros(len(usable))
    ends = first[:, usable], second[:, usable]
    steps[usable] = distance(model.coarse(), problem.n, *ends)
    speeds = np.sort(steps.reshape(len(fractions), -1), axis=0)[-2] / stretch
    p = mesh.dimension
    return np.maximum(speeds / LONGEST[p], edges.lengths / LONGEST_FLAT[p])


def _usable_vertices(model: BoundModel, mesh: Mesh) -> Array:
    """θ (p, vertices) at the vertices, or just inside a cell where the model fails."""
    corners = np.eye(mesh.dimension + 1)[1:]
    inner = mesh.vertices.copy()
    inner[:, mesh.cells.T] = mesh.at(inset(corners, INSET))
    return np.where(model.defined(mesh.vertices), mesh.vertices, inner)


def _spread_out(edges: Edges) -> list[int]:
    """Some vertices, none close to another, and one close to every vertex."""
    count = edges.mesh.points.shape[1]
    graph = sparse.csr_array((edges.spans, tuple(edges.ends)), shape=(count, count))
    graph = graph + graph.T
    covered = np.zeros(count, bool)
    chosen = []
    for vertex in np.unique(edges.ends):
        if not covered[vertex]:
            chosen.append(vertex)
            covered |= dijkstra(graph, indices=vertex, limit=CLOSEST) < np.inf
    return chosen
