"""Adaptive quadrature over Θ, and meshes refined or cut for it.

It drives the certificate's pairs of rules, whose probes also see a sliver that a cut
along a curved jump leaves beside an edge.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from femprior.arrays import TINY, Array
from femprior.certificate.rules import Term, measure, rule_pair
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges, refine, too_small
from femprior.fem.boundary_layers import GRADING, MAX_LAYERS, with_interior_vertices
from femprior.fem.cellwise import quadrature_terms
from femprior.fem.samples import Samples, batches
from femprior.fields.derivative import GRADIENT_ERROR
from femprior.resolution.edges import detect_edges
from femprior.resolution.subject import Coefficient, Simplices, Subject

# By dimension: the degree of the rules. Each has some dozens of points.
DEGREE = {1: 27, 2: 13, 3: 7}
# Cells are halved toward given points only until the mesh has gained so many.
MOST_NEW_CELLS = 2000

Cut = Callable[[Mesh], tuple[Mesh, Array]]
"""From a mesh to one that is cut along an integrand's jumps, and its cells' parents."""


class PriorIntegral(NamedTuple):
    values: Array  # (components,)
    errors: Array  # (components,)
    mesh: Mesh  # the refined one, before it was cut
    points: int  # at which the integrand was evaluated


def uncut(mesh: Mesh) -> tuple[Mesh, Array]:
    return mesh, np.arange(mesh.size)


def integrate(
    f: Coefficient,
    mesh: Mesh,
    allowance: Callable[[Array], Array],
    most_points: float,
    cut: Cut = uncut,
    graded: bool = False,
) -> PriorIntegral:
    """Halve cells until Σ error / allowance(values) ≤ 1, or the work runs out.

    f has the shape (components, m), or (m,) for one component. With `graded`, a
    mesh that does not suffice first gets layers where a scalar f is singular.
    """
    p = mesh.dimension
    rule = rule_pair(p, DEGREE[p], 0, cut is not uncut, 0)
    points = 0

    def terms(samples: Samples) -> list[Term]:
        values = np.atleast_2d(f(samples.points, samples.roots))
        values = samples.finite(samples.shaped(values))
        return [Term(np.ones(each.shape), each) for each in values]

    def by_cell(part: Mesh) -> Array:
        """What `measure` gives, summed over the pieces of each cell."""
        nonlocal points
        pieces, parents = cut(part)
        points += pieces.size * len(rule.weights)
        in_order = batches(pieces, rule, np.arange(pieces.size))
        sums = np.dstack([measure(samples, terms) for samples in in_order])
        return np.add.reduceat(sums, parents.searchsorted(range(part.size)), axis=2)

    sums = by_cell(mesh)
    previous = sums.sum(axis=2)
    while True:
        values, _, errors = totals = sums.sum(axis=2)
        if mesh.warp is not None:
            errors = errors * _calibration(totals, previous)
        previous = totals
        weights = 1 / (allowance(values) + TINY**0.5)
        loads = weights @ sums[-1] * ~too_small(mesh)
        if not min(loads.sum(), weights @ errors) > 1 or points > most_points:
            return PriorIntegral(values, errors, mesh, points)
        if graded:
            mesh = _graded(f, mesh, weights.item())
            return integrate(f, mesh, allowance, most_points, cut)
        marked = np.flatnonzero(loads > 0.99 * loads.mean())
        mesh, parents = Edges(mesh).halve(marked)
        is_new = np.bincount(parents)[parents] > 1
        sums = sums[..., parents]
        sums[..., is_new] = by_cell(mesh.part(is_new))


def _graded(f: Coefficient, mesh: Mesh, weight: float) -> Mesh:
    """The mesh graded geometrically toward the vertices at which f is singular.

    Layers are added until the integral of f over the last is below 1/weight.
    Along a singular line, layers take far fewer cells than halving does.
    """
    mesh = with_interior_vertices(mesh)[0]
    cells = Simplices.cells_of(mesh).inset()
    centres = np.tile(cells.corners.mean(axis=1), len(mesh.cells))
    ends = np.stack([cells.corners.reshape(centres.shape), centres], axis=1)
    spokes = Simplices(mesh, ends, np.tile(cells.roots, len(mesh.cells)))
    edge = detect_edges(Subject(f), spokes, 0, GRADIENT_ERROR)
    singular = mesh.cells.ravel()[edge.is_singular & (edge.place < edge.width)]
    for _ in range(MAX_LAYERS if singular.size else 0):
        is_singular = np.isin(np.arange(mesh.points.shape[1]), singular)
        layer = mesh.part(np.flatnonzero(is_singular[mesh.cells].any(axis=0)))
        if weight * quadrature_terms(layer, f, 3)[1].sum() < 1:
            break
        mesh = Edges(mesh).grade(is_singular, GRADING)[0]
    return mesh


@np.errstate(all="ignore")
def _calibration(totals: Array, previous: Array) -> Array:
    """The share of each error estimate that the last refinement bears out.

    Along a curved boundary the probes overstate the error many times. Its true size
    shows in how much the value changed while the estimate fell, as in Richardson's
    extrapolation. That change may be small by chance, so a share always stays.
    """
    change, _, rise = totals - previous
    share = 3 * np.abs(change / rise) + 1 / 30
    return np.where(-rise > totals[-1] / 2, share.clip(max=1), 1)


def refined_at(mesh: Mesh, theta: Array, widths: Array | float) -> Mesh:
    """The mesh halved until the cells at points (p, m) have these flat widths."""
    most_cells = mesh.size + MOST_NEW_CELLS
    while mesh.size < most_cells:
        cells = cell_of(mesh, theta)
        too_wide = (cells >= 0) & (mesh.widths[cells] > widths)
        too_wide &= ~too_small(mesh)[cells]
        if not too_wide.any():
            break
        mesh = refine(mesh, cells[too_wide])
    return mesh


def cut_along_plane(axis: int, place: float, mesh: Mesh) -> tuple[Mesh, Array]:
    """Cut the edges that cross θ[axis] = place: exactly, if they are straight."""
    edges = Edges(mesh)
    start, stop = heights = mesh.vertices[axis, edges.ends] - place
    is_clear = np.abs(heights).min(axis=0) > mesh.rounding * mesh.scale[axis]
    crossing = np.flatnonzero(is_clear & (start * stop < 0))
    return edges.cut(crossing, start[crossing] / (start - stop)[crossing])


def edge_roots(edges: Edges) -> Array:
    """The root of a cell (edges,) that each edge belongs to."""
    roots = np.zeros(len(edges.lengths), int)
    roots[edges.of_cell] = edges.mesh.roots
    return roots


def edge_segments(edges: Edges) -> Simplices:
    return Simplices(edges.mesh, edges.mesh.points[:, edges.ends], edge_roots(edges))


def evenly_drawn(theta: Array, weights: Array, count: int) -> Array:
    """Points (p, count) of a rule, by systematic resampling."""
    totals = np.cumsum(weights)
    quantiles = (np.arange(count) + 0.5) / count * totals[-1]
    return theta.reshape(len(theta), -1)[:, totals.searchsorted(quantiles)]
