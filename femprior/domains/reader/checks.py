"""Refuse a mesh that does not cover a domain exactly once. On such a mesh a bound could be false."""

from dataclasses import replace
from math import comb, factorial

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import PolynomialWarp
from femprior.domains.locate import SLACK, Charts, cell_of
from femprior.domains.mesh import Mesh, adjugate, opposite_vertices
from femprior.domains.meshed import outer_facets
from femprior.domains.polynomial import exponents
from femprior.domains.reader.nodes import MEASURES, NEAR, SAME, SLANT, Frame
from femprior.errors import InputError

REMOVE = "Remove the cell at fault, or mesh the domain again."
DIGITS = "The coordinates have too few digits (float32?): subtract their offset, or export in float64."
FLATTEST = 1e-12  # the least height of a cell, against its size
TOUCHING = 1e-6  # how far outside a boundary facet, against its size, another cell must not be
STEP = 1e-7  # between neighbours' curved sides, in flat coordinates: more than rounding explains
PROBES = 2**11  # points on the boundary of a coarse mesh; a fine one gets a few on each facet
INSET = 0.05  # keeps them off the corners of their facet
CHUNK = 2**14  # cells handled at once: their arrays stay in the memory cache


def check(mesh: Mesh, nodes: Frame, allow_gaps: bool) -> None:
    """If no cell folds over its neighbour, any overlap shows at the boundary."""
    sides = _orientations(mesh, nodes) * (1 - 2 * (opposite_vertices(mesh) % 2))[:, None]
    facets = mesh.topology.t2f.ravel()

    def place(facet: np.intp) -> str:
        return nodes.place(mesh.points[:, mesh.topology.facets[:, facet]].mean(axis=1))

    shared = np.bincount(facets)
    if shared.max() > 2:
        raise InputError(
            f"The mesh is non-manifold: {shared.max()} cells share a facet at {place(shared.argmax())}. "
            + REMOVE
        )
    lopsided = np.abs(np.bincount(facets, sides.ravel()))
    if lopsided.max() > 1:
        raise InputError(
            f"Cells are folded over each other at {place(lopsided.argmax())}. Mesh the domain again."
        )
    if isinstance(mesh.warp, PolynomialWarp):
        stretch, point = mesh.warp.tightest
        if stretch < -TOUCHING:  # it may vanish at a corner, as where one quadrilateral rounds a disc
            raise InputError(
                f"The curved cell at {nodes.place(point)} is folded over itself. "
                "Untangle the mesh (`gmsh -optimize_ho`), refine it there, or export it at order 1."
            )
        steps = np.where(shared == 2, _steps(mesh, mesh.warp, sides), 0)
        if steps.max() > max(100 * nodes.noise, STEP):
            raise InputError(
                f"Two curved cells disagree on their common side at {place(steps.argmax())}, leaving a gap "
                "or an overlap. Export all cells at one order, with shared nodes."
            )
    _check_boundary(mesh, nodes, allow_gaps)


def _orientations(mesh: Mesh, nodes: Frame) -> Array:
    signs = np.empty(mesh.size)
    for start in range(0, mesh.size, CHUNK):
        corners = mesh.points.take(mesh.cells[:, start : start + CHUNK], axis=1)
        edges = corners[:, 1:] - corners[:, :1]
        normals, volumes = adjugate(edges)
        least = np.maximum(FLATTEST * np.abs(edges).max(axis=(0, 1)), SLACK)
        empty = np.abs(volumes) <= np.maximum(least * np.abs(normals).max(axis=(0, 1)), least ** len(edges))
        if empty.any():
            place = nodes.place(corners[:, :, empty.argmax()].mean(axis=1))
            raise InputError(
                f"The cell at {place} is degenerate, with zero {MEASURES[len(edges)]}. "
                + (DIGITS if nodes.noise > SAME else REMOVE)
            )
        signs[start : start + CHUNK] = np.sign(volumes)
    return signs


def _steps(mesh: Mesh, warp: PolynomialWarp, sides: Array) -> Array:
    """How far apart the two cells of each facet put one point of it."""
    p, bent = mesh.dimension, np.flatnonzero(mesh.curved)
    steps = np.zeros((p, mesh.topology.facets.shape[1]))
    for row, vertex in enumerate(opposite_vertices(mesh)):
        flat = mesh.corners(bent) @ np.insert(SLANT[:p] / SLANT[:p].sum(), vertex, 0)
        shift = (warp.forward(flat, bent)[0] - flat) * sides[row, bent]
        np.add.at(steps.T, mesh.topology.t2f[row, bent], shift.T)
    return np.abs(steps).max(axis=0)


def _check_boundary(mesh: Mesh, nodes: Frame, allow_gaps: bool) -> None:
    """No point just outside a boundary facet may lie in a cell."""
    p = mesh.dimension
    spots, outward, cells = _boundary_spots(mesh)
    depths = np.full(spots.shape[2], TOUCHING)
    depths[0] = TOUCHING if allow_gaps else NEAR  # only from its centre: a sharp notch is no gap
    steps, owners = (outward * depths).reshape(p, -1), cells.repeat(len(depths))
    unit = replace(mesh, origin=np.zeros(p), scale=np.ones(p))
    probes = unit.place(spots.reshape(p, -1) + steps, owners)
    nearby = np.arange(mesh.size) if mesh.warp else _nearby(mesh, probes)
    found = cell_of(replace(unit, cells=mesh.cells[:, nearby], roots=nearby), probes)
    resolved = np.abs(steps).max(axis=0) > 100 * SLACK
    if (hits := np.flatnonzero((found >= 0) & (nearby[found] != owners) & resolved)).size:
        inward = (spots - NEAR * outward).reshape(p, -1)
        raise _contact(mesh, nodes, probes[:, hits], inward[:, hits], nearby[found[hits]])


def _boundary_spots(mesh: Mesh) -> tuple[Array, Array, Array]:
    """Points (p, facets, spots) on the boundary facets, centre first; ways out from them; their cells."""
    p = mesh.dimension
    cells, vertices = outer_facets(mesh)
    corners = mesh.points[:, vertices]
    apex, facet = corners[:, 0, :, None], corners[:, 1:].swapaxes(1, 2)
    order = max(k for k in range(1, 32) if k == 1 or comb(k + p - 1, p - 1) * len(cells) <= PROBES)
    spots = facet @ np.hstack(
        [np.full((p, 1), 1 / p), (1 - INSET) * exponents(p - 1, order) / order + INSET / p]
    )
    outward = spots - apex
    if p > 1:  # a long cell on a short facet must not reach across a notch
        outward *= np.minimum(1, np.ptp(facet, axis=2).max(axis=0)[:, None] / np.abs(outward).max(axis=0))
    return spots, outward, cells


def _contact(mesh: Mesh, nodes: Frame, probes: Array, inward: Array, cells: Array) -> InputError:
    """The fault behind probes that hit these cells: an overlap if the cells reach across the facet."""
    charts = Charts(mesh.points[:, mesh.cells[:, cells]])
    across = (charts.weights(inward, np.arange(len(cells))) > 0).all(axis=0)
    place = nodes.place(probes[:, across.argmax()])
    if across.any():
        return InputError(
            f"Cells overlap at {place}. Fuse the parts (BooleanFragments in gmsh) and mesh again."
        )
    return InputError(
        f"The mesh is non-conforming at {place}: cells touch without sharing nodes (hanging nodes, a seam "
        "that does not match, or a tiny gap). Fuse the parts (BooleanFragments in gmsh) and mesh again. "
        "If a gap is meant, use --no-merge or merge=False."
    )


def _nearby(mesh: Mesh, points: Array) -> Array:
    """The cells that may hold some of these points, judged on a raster with pixels about a cell wide."""
    p = mesh.dimension
    side = int((mesh.size / factorial(p)) ** (1 / p)) + 1
    low, span = mesh.points.min(axis=1, keepdims=True), np.ptp(mesh.points, axis=1, keepdims=True)
    vertices, marks = (
        np.clip((x - low) / span * side, 0, side - 1).astype(np.int32) for x in (mesh.points, points)
    )
    counts = np.zeros((side + 1,) * p, np.int32)
    counts[tuple(marks + 1)] = 1
    for axis in range(p):
        counts = counts.cumsum(axis=axis, dtype=np.int32)
    sums = [(1, np.int32(0))]  # the corners of each cell's box in the table of sums, with their signs
    for row in vertices:
        pixels = row.take(mesh.cells)
        ends = ((1, pixels.max(axis=0) + 1), (-1, pixels.min(axis=0)))
        sums = [(sign * factor, index * (side + 1) + end) for sign, index in sums for factor, end in ends]
    near: Array = np.sum([sign * counts.take(index) for sign, index in sums], axis=0) > 0
    near[0] = True
    return np.flatnonzero(near)
