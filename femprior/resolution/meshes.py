"""Meshes that are fitted to the features of functions."""

from collections.abc import Sequence
from dataclasses import replace
from math import comb
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array, finite_or_zero
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges, cut_at, refine
from femprior.errors import InputError
from femprior.fields.derivative import GRADIENT_ERROR
from femprior.resolution.edges import detect_edges
from femprior.resolution.jumps import facet_jumps
from femprior.resolution.panels import Positions
from femprior.resolution.subject import Coefficient, Simplices, Subject
from femprior.resolution.survey import FEWEST_CELLS, Resolution

# By dimension, and as many again as the mesh had. Cuts, which come to an end along a
# straight wall, get twice as many.
MOST_NEW_CELLS = {2: 1500, 3: 4000}
# Rounding can leave an edge that runs along a wall and crosses it, however it is cut.
MOST_CUTTING_ROUNDS = 30
# A kink sinks into the noise of numerical derivatives in the end, but must first be
# seen in so many steps.
SURE_KINK = 3
# At most so many cells are searched to tell whether a coefficient has any jump.
SURVEYED_CELLS = 4096


class Fitted(NamedTuple):
    mesh: Mesh
    parents: Array  # (cells,): the cell of the given mesh that holds each
    # (cells,): whether a cell still hides something, since the work ran out.
    unresolved: Array


def resolving(
    resolutions: Sequence[Resolution], mesh: Mesh, graded: bool = False
) -> Fitted:
    """A refinement of the mesh in which no cell hides a feature from its samples.

    Intervals are cut at the breakpoints, and with `graded` also toward singular points.
    Triangles and tetrahedra are cut along both sides of every thin layer, and halved
    toward spikes and wells.
    """
    if any(each.is_overwhelming for each in resolutions):
        raise InputError(
            "A formula has more narrow spikes or wells than can be followed, or one "
            "below 1e-13 of the domain's width. Shrink the domain, or widen them. "
            "Leave out a tiny constant that guards a division, as in x/(r + 1e-30)."
        )
    resolutions = [each for each in resolutions if each.has_hidden_features]
    if not resolutions:
        return Fitted(mesh, np.arange(mesh.size), np.zeros(mesh.size, bool))
    if mesh.dimension == 1:
        places = np.concatenate([each.breakpoints(graded)[0] for each in resolutions])
        mesh, parents = cut_at(mesh, _apart(places, mesh))
        return Fitted(mesh, parents, np.zeros(mesh.size, bool))
    if any(each.has_walls for each in resolutions):
        fitted = _refined(resolutions, mesh, cut=True)
        if not fitted.unresolved.any():
            return fitted
    return _refined(resolutions, mesh, cut=False)


def avoiding(resolutions: Sequence[Resolution], mesh: Mesh) -> tuple[Mesh, bool]:
    """The `resolving` mesh without its unresolved cells, and whether that is all of it.

    Flat cells cannot follow a thin layer that is curved. No flux enters the cells that
    are left out, so a bound on the rest needs to know nothing of them.
    """
    mesh, _, unresolved = resolving(resolutions, mesh)
    if unresolved.all() or not unresolved.any():
        return mesh, not unresolved.any()
    return mesh.part(~unresolved), False


def _refined(resolutions: Sequence[Resolution], mesh: Mesh, cut: bool) -> Fitted:
    """Halve the cells that hide something; with `cut`, first cut along the layers."""
    most = 2 * mesh.size + MOST_NEW_CELLS[mesh.dimension] * (1 + cut)
    parents = np.arange(mesh.size)
    near = [each.may_meet(Simplices.cells_of(mesh)) for each in resolutions]
    fresh = np.flatnonzero(np.any(near, axis=0))  # the cells that are yet to be checked
    cutting = False
    rounds = 0
    while len(fresh):
        cells = Simplices.cells_of(mesh, fresh)
        sides = [
            each.layers(cells.inset().edges(), slivers=cutting) for each in resolutions
        ]
        owners, fractions = Positions.join(sides)
        hides = np.bincount(owners % len(fresh), minlength=len(fresh)) > 0
        cutting = cut and bool(hides.any())
        rounds += cutting
        edges = Edges(mesh)
        if cutting:
            # Each edge is cut once in a round, at the side nearest to its middle.
            order = np.argsort(np.abs(fractions - 0.5), kind="stable")
            numbers = edges.of_cell[:, fresh].ravel()[owners[order]]
            chosen, first = np.unique(numbers, return_index=True)
            finer, last = edges.cut(chosen, fractions[order[first]])
        else:
            for each in resolutions:
                rest = np.flatnonzero(~hides)
                hides[rest[each.spikes(cells[rest])[0]]] = True
            finer, last = edges.halve(fresh[hides])
        if not mesh.size < finer.size <= most or rounds > MOST_CUTTING_ROUNDS:
            return Fitted(mesh, parents, np.isin(np.arange(mesh.size), fresh[hides]))
        unchecked = np.isin(last, fresh if cutting else fresh[hides])
        fresh = np.flatnonzero((np.bincount(last)[last] > 1) | unchecked)
        mesh = finer
        parents = parents[last]
    return Fitted(mesh, parents, np.zeros(mesh.size, bool))


def _apart(places: Array, mesh: Mesh) -> Array:
    """The places on an interval that rounding tells from vertices and each other."""
    blur = 16 * mesh.rounding * mesh.scale[0]
    places = np.unique(places)
    below, above = np.sort(mesh.vertices[0]).searchsorted(
        [places - blur, places + blur]
    )
    at_vertex = below < above
    return places[~at_vertex & (np.diff(places, prepend=-np.inf) > blur)]


def edge_crossings(f: Coefficient, cells: Simplices, kinks: bool = False) -> Array:
    """The fraction (edges, m) of each edge at which f jumps or has `kinks`, or NaN."""
    segments = cells.inset().edges()
    subject = Subject(f)
    # Where f vanishes along an edge, its rounding is judged by its size in the cell.
    sizes = finite_or_zero(np.abs(subject(cells.centres, cells.roots)))
    least = GRADIENT_ERROR * np.tile(sizes, comb(cells.corners.shape[1], 2))
    edge = detect_edges(subject, segments, least, GRADIENT_ERROR)
    found = edge.is_jump | (kinks & (edge.sharp_steps >= SURE_KINK))
    inside = np.abs(edge.place - 0.5) < 0.5 - edge.width / 8 - 64 * segments.finest
    return np.where(found & inside, edge.place, np.nan).reshape(-1, len(cells))


def cut_along_breaks(
    f: Coefficient, mesh: Mesh, cells: Array, thinnest: float
) -> tuple[Mesh, Array]:
    """The mesh with some cells' edges cut at f's jumps and kinks, and the parents.

    No edge is cut within the share `thinnest` of an end.
    """
    edges = Edges(mesh)
    found = edge_crossings(f, Simplices.cells_of(mesh, cells), kinks=True)
    clear = np.abs(found - 0.5) < 0.5 - thinnest
    chosen, first = np.unique(edges.of_cell[:, cells][clear], return_index=True)
    return edges.cut(chosen, found[clear][first])


def has_jumps(f: Coefficient, mesh: Mesh, resolutions: Sequence[Resolution]) -> bool:
    """Whether f, which is made of the resolved functions, jumps in or between cells."""
    subject = Subject(f)
    while mesh.size < FEWEST_CELLS:
        mesh = refine(mesh)
    cells = Simplices.cells_of(mesh, slice(None, None, -(-mesh.size // SURVEYED_CELLS)))
    size = np.nanmedian(np.abs(subject(cells.centres, cells.roots)))
    if facet_jumps(subject, mesh, 10 * GRADIENT_ERROR * size).size:
        return True
    if resolutions and not any(each.has_inner_singularity for each in resolutions):
        return False
    # Single odd points, such as beacons, tend to lie on edges.
    centres = cells.corners.mean(axis=1, keepdims=True)
    inner = replace(cells, corners=cells.corners + 1e-3 * (centres - cells.corners))
    return bool(np.isfinite(edge_crossings(f, inner)).any())
