"""Carry what is known at a file's nodes over to the simplices: the curved shape, and point data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import PolynomialWarp
from femprior.domains.mesh import Mesh, barycentric
from femprior.domains.polynomial import exponents, lattice
from femprior.domains.reader.cells import Block, Element
from femprior.domains.reader.nodes import Frame
from femprior.domains.reader.split import Pieces
from femprior.domains.topology import distinct_columns

STRAIGHT = (1e-11, 1e-6)  # a bend within the file's rounding is none; that rounding counts as within these
SQUEEZED = 0.2  # a Jacobian this small slows the solver down more than curved cells do


@dataclass(frozen=True, eq=False)
class Lift:
    """Interpolation on the simplices: linear, plus what the cells' own shape functions add to that.

    `active` (simplices, 1, b) says at which points of the lattice that addition counts.
    """

    pieces: list[Pieces]
    elements: list[Element | None]
    active: Array | bool = True

    @property
    def degree(self) -> int:
        return max(1 if element is None else element.degree for element in self.elements)

    def __call__(self, values: Array) -> Array:
        """Values (k, nodes) on the lattice of each simplex, as (simplices, k, b)."""
        linear = self._part(values, addition=False)
        return linear if self.degree == 1 else linear + self.addition(values)

    def addition(self, values: Array) -> Array:
        return self._part(values, addition=True) * self.active

    def _part(self, values: Array, addition: bool) -> Array:
        points = barycentric(lattice(self.pieces[0].block.shape.dimension, self.degree))
        parts = []
        for pieces, element in zip(self.pieces, self.elements, strict=True):
            nodes, size = pieces.block.nodes, pieces.block.shape.size
            vertices = np.hstack([np.eye(size), np.full((size, 1), 1 / size)])
            parts.append(np.zeros((len(pieces.cells), len(values), points.shape[1]), values.dtype))
            for local, members in _alike(pieces.local) if element or not addition else ():
                weights = linear = vertices[:, local] @ points
                if element and addition:
                    weights = element.weights(element.shape.corners @ linear)
                    weights[:size] -= linear
                known = values.take(nodes[: len(weights), pieces.cells[members]].T, axis=1)
                parts[-1][members] = (known @ weights).swapaxes(0, 1)
        return np.concatenate(parts)


def bend(mesh: Mesh, lift: Lift, nodes: Frame) -> tuple[Mesh, Lift]:
    """The mesh with the warp that takes its simplices onto the file's cells, and the lift that matches it.

    Curved cells cost more to solve on. So where only twisted faces ask for them, the inner edges stay
    straight, unless that would squeeze a cell.
    """
    if lift.degree == 1:
        return mesh, lift
    if all(part.block.is_linear for part in lift.pieces):
        outer = replace(lift, active=_on_outer_edges(mesh))
        if (warp := _warp(mesh, outer, nodes)) is None or warp.tightest[0] > SQUEEZED:
            return replace(mesh, warp=warp), outer
    return replace(mesh, warp=_warp(mesh, lift, nodes)), lift


def _warp(mesh: Mesh, lift: Lift, nodes: Frame) -> PolynomialWarp | None:
    shifts = lift.addition(nodes.flat)
    shifts *= np.abs(shifts).max(axis=1, keepdims=True) > _tolerance(nodes)
    bent = np.abs(shifts).max(axis=(1, 2)) > 0
    if not bent.any():
        return None
    return PolynomialWarp(bent, mesh.points[:, mesh.cells[:, bent]], shifts[bent], lift.degree)


def _on_outer_edges(mesh: Mesh) -> Array:
    """Which points (tetrahedra, 1, b) of the quadratic lattice lie on an edge of the boundary."""
    count, facets = np.int64(mesh.points.shape[1]), mesh.topology.facets[:, mesh.topology.boundary_facets()]
    ends = np.array([np.repeat(range(4), powers) for powers in exponents(3, 2).T]).T
    keys = mesh.cells[ends[0]] * count + mesh.cells[ends[1]]
    return np.isin(keys.T, facets[[0, 0, 1]] * count + facets[[1, 2, 2]])[:, None]


def _alike(local: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct column, and where it occurs."""
    patterns, index = distinct_columns(local)
    yield from zip(patterns.T, np.split(index.argsort(), np.bincount(index).cumsum()[:-1]), strict=True)


def shape_functions(blocks: list[Block], nodes: Frame, merged: Array, has_data: bool) -> list[Element | None]:
    """The element of each block, or None for all where straight simplices will do.

    They fill the same domain unless an edge is bent or a face on the boundary is twisted. Data at nodes
    between the corners need the elements in any case.
    """
    elements = [None if block.shape.name == "polygon" else Element(block, nodes.flat) for block in blocks]
    bent = any(
        has_data or _bulge(block, element, nodes.flat) > _tolerance(nodes)
        for block, element in zip(blocks, elements, strict=True)
        if element and not block.is_linear
    )
    return (
        elements if bent or _twisted(blocks, nodes.flat, merged, _tolerance(nodes)) else [None] * len(blocks)
    )


def _tolerance(nodes: Frame) -> float:
    return float(np.clip(nodes.noise, *STRAIGHT))


def _bulge(block: Block, element: Element, flat: Array) -> float:
    """How far any node lies from its place in an unbent cell."""
    return max(np.abs(row[block.nodes] - element.straight.T @ row[block.corners]).max() for row in flat)


def _twisted(blocks: list[Block], flat: Array, merged: Array, tolerance: float) -> bool:
    """Whether a four-sided face that only one cell has is not planar."""
    twisted = [np.empty((4, 0), np.int32)]
    for block in blocks:
        for face in (block.corners[list(face)] for face in block.shape.faces if len(face) == 4):
            a, b, c, d = (flat.take(corner, axis=1) for corner in face)
            normal = np.cross(c - a, d - b, axis=0)
            gap = np.abs(((b - a) * normal).sum(axis=0))  # between the diagonals
            twisted.append(merged[face[:, gap > 4 * tolerance * np.linalg.norm(normal, axis=0)]])
    faces = np.sort(np.hstack(twisted), axis=0)
    return bool((np.bincount(distinct_columns(faces)[1]) == 1).any())
