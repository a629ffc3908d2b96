"""The mesh on which an estimator's risk is followed, and the prior's first points."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from femprior.arrays import Array
from femprior.bounds.likelihood.case import distance
from femprior.bounds.priors.quadrature import edge_roots
from femprior.domains.mesh import Mesh
from femprior.domains.refine import SHORTEST, Edges
from femprior.models import StatisticalModel
from femprior.problem import Problem
from femprior.resolution.meshes import resolving

# By dimension, the longest edge: in standard errors, and in flat coordinates, in which
# Θ is about 2 wide.
LONGEST = {1: (0.8, 0.07), 2: (2.0, 0.75), 3: (2.5, 1.2)}
# The most cells that may be added to reach those lengths, for each dimension.
MOST_CELLS = 2100


def first_grid(problem: Problem, model: StatisticalModel) -> tuple[Mesh, Array] | None:
    """A mesh with edges of about a standard error, and some of its vertices (p, m).

    None if that takes too many cells.
    """
    # The data show every step of the model, even one that looks like rounding.
    resolutions = [each.literal for each in problem.features.resolutions]
    mesh = resolving(resolutions, problem.domain.mesh).mesh
    most = mesh.size + MOST_CELLS * min(mesh.dimension, 2)
    while mesh.size <= most:
        edges = Edges(mesh)
        edges.spans = _spans(problem, model, edges)
        # For σ = θ near 0, Θ is infinitely many standard errors wide.
        shortest = max(1e-10, SHORTEST * mesh.rounding)
        long = (edges.spans > 1) & (edges.lengths > shortest)
        if not long.any():
            points = mesh.vertices[:, _spread_out(edges)]
            return mesh, points[:, model.defined(points)]
        mesh = edges.cut(np.flatnonzero(long))[0]
    return None


def _spans(problem: Problem, model: StatisticalModel, edges: Edges) -> Array:
    """The lengths of the edges, as multiples of the longest that is allowed.

    Standard errors per unit of length are measured on short stretches of each edge. The
    largest value is left out, since halving an edge does not shorten a jump.
    """
    mesh = edges.mesh
    roots = edge_roots(edges)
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
    in_errors, in_flat = LONGEST[mesh.dimension]
    return np.maximum(speeds / in_errors, edges.lengths / in_flat)


def _spread_out(edges: Edges) -> list[int]:
    """Some vertices, such that every vertex has one within a quarter of an edge."""
    count = edges.mesh.points.shape[1]
    graph = sparse.csr_array((edges.spans, tuple(edges.ends)), shape=(count, count))
    covered = np.zeros(count, bool)
    chosen = []
    # The two copies of a vertex on the cut of a circle count as one.
    for vertex in np.unique(edges.mesh.joined_cells):
        if not covered[vertex]:
            chosen.append(vertex)
            covered |= dijkstra(graph, False, vertex, limit=0.25) < np.inf
    return chosen
