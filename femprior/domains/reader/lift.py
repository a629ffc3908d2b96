"""Carry what is known at a file's nodes over to the simplices: the curved shape, and point data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import PolynomialWarp
from femprior.domains.mesh import barycentric
from femprior.domains.polynomial import lattice
from femprior.domains.reader.cells import Block, Element
from femprior.domains.reader.nodes import Frame
from femprior.domains.reader.split import Pieces
from femprior.domains.topology import distinct_columns

STRAIGHT = (1e-11, 1e-6)  # a bend within the file's rounding is none; that rounding counts as within these


@dataclass(frozen=True, eq=False)
class Lift:
    """Interpolation on the simplices: by the cells' own shape functions, or else linear on each simplex."""

    pieces: list[Pieces]
    elements: list[Element | None]

    @property
    def degree(self) -> int:
        return max(1 if element is None else element.degree for element in self.elements)

    def __call__(self, values: Array, less_linear: bool = False) -> Array:
        """Values (k, nodes) on the lattice of each simplex (simplices, k, b), or their nonlinear part."""
        points = barycentric(lattice(self.pieces[0].block.shape.dimension, self.degree))
        parts = []
        for pieces, element in zip(self.pieces, self.elements, strict=True):
            nodes, size = pieces.block.nodes, pieces.block.shape.size
            vertices = np.hstack([np.eye(size), np.full((size, 1), 1 / size)])
            parts.append(np.empty((len(pieces.cells), len(values), points.shape[1]), values.dtype))
            for local, members in _alike(pieces.local):
                linear = vertices[:, local] @ points
                weights = (
                    linear.copy() if element is None else element.weights(element.shape.corners @ linear)
                )
                weights[:size] -= less_linear * linear
                known = values.take(nodes[: len(weights), pieces.cells[members]].T, axis=1)
                parts[-1][members] = (known @ weights).swapaxes(0, 1)
        return np.concatenate(parts)

    def warp(self, nodes: Frame, points: Array, cells: Array) -> PolynomialWarp | None:
        """The map from the straight simplices onto the file's cells, unless it is the identity."""
        if self.degree == 1:
            return None
        shifts = self(nodes.flat, less_linear=True)
        shifts *= np.abs(shifts).max(axis=1, keepdims=True) > _tolerance(nodes)
        bent = np.abs(shifts).max(axis=(1, 2)) > 0
        with np.errstate(divide="ignore", invalid="ignore"):  # cells of no size are refused later
            return (
                PolynomialWarp(bent, points[:, cells[:, bent]], shifts[bent], self.degree)
                if bent.any()
                else None
            )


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
