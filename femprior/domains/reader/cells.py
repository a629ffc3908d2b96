"""The kinds of cell: their corners and faces, and the map that their nodes define."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from femprior.arrays import Array
from femprior.domains.curved import MAX_DEGREE
from femprior.errors import InputError

ORDER_SAMPLE = 64  # cells from which the order of the nodes is found


@dataclass(frozen=True, eq=False)
class Shape:
    """A reference cell, with its corners (p, c) in VTK's order.

    It is a product of simplices along the axes in `factors`; a pyramid is a cube with its top collapsed.
    """

    name: str
    corners: Array
    faces: tuple[tuple[int, ...], ...]
    factors: tuple[tuple[int, ...], ...]

    @property
    def dimension(self) -> int:
        return len(self.corners)

    @property
    def size(self) -> int:
        return self.corners.shape[1]

    @property
    def is_simplex(self) -> bool:
        return self.size == self.dimension + 1

    @property
    def simplices(self) -> int:
        """How many simplices a cell is usually cut into."""
        return 6 if self.name == "hexahedron" else self.size - self.dimension

    @property
    def edges(self) -> list[tuple[int, ...]]:
        if self.is_simplex:
            return list(combinations(range(self.size), 2))
        return sorted(
            {tuple(sorted((face[k - 1], face[k]))) for face in self.faces for k in range(len(face))}
        )


def _shape(name: str, corners: str, faces: str, factors: str) -> Shape:
    def digits(words: str) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(int, word)) for word in words.split())

    return Shape(name, np.array(digits(corners), float).T, digits(faces), digits(factors))


SHAPES = {  # faces run anticlockwise, seen from outside
    shape.name: shape
    for shape in (
        _shape("line", "0 1", "", "0"),
        _shape("triangle", "00 10 01", "", "01"),
        _shape("tetra", "000 100 010 001", "", "012"),
        _shape("quad", "00 10 11 01", "01 12 23 30", "0 1"),
        _shape("wedge", "000 100 010 001 101 011", "021 345 0143 1254 2035", "01 2"),
        _shape("pyramid", "000 100 110 010 001", "0321 014 124 234 304", "0 1"),
        _shape("hexahedron", "000 100 110 010 001 101 111 011", "0321 4567 0154 1265 2376 3047", "0 1 2"),
    )
}


@cache
def polygon_shape(size: int) -> Shape:
    sides = tuple((k, (k + 1) % size) for k in range(size))
    return Shape("polygon", np.zeros((2, size)), sides, ())


@dataclass(frozen=True, eq=False)
class Block:
    """Cells of one kind: their nodes (nodes, cells), corners first, and their numbers in the file."""

    shape: Shape
    nodes: Array
    numbers: Array

    @property
    def corners(self) -> Array:
        return self.nodes[: self.shape.size]

    @property
    def is_linear(self) -> bool:
        return len(self.nodes) == self.shape.size


def _terms(shape: Shape, order: int, complete: bool) -> Array:
    """The powers (p, terms) of the monomials of an element. Divided by the order, they are its nodes."""
    powers = np.array(list(product(range(order + 1), repeat=shape.dimension))).T
    degrees = np.array([powers[list(axes)].sum(axis=0) for axes in shape.factors])
    inside = degrees.max(axis=0) + (powers[2] if shape.name == "pyramid" else 0) <= order
    return powers[:, inside & (complete | ((degrees > 1).sum(axis=0) <= 1))]


def _monomials(shape: Shape, powers: Array, at: Array) -> Array:
    """The monomials (terms, m) at reference points. A pyramid's are rational (Bergot, Cohen and Duruflé)."""
    values = (at[:, None] ** powers[:, :, None]).prod(axis=0)
    if shape.name == "pyramid":
        values /= np.where(at[2] < 1, 1 - at[2], 1) ** powers[:2].min(axis=0)[:, None]
    return values


def _linear_weights(shape: Shape, at: Array) -> Array:
    powers = _terms(shape, 1, True)
    return np.linalg.solve(_monomials(shape, powers, shape.corners), _monomials(shape, powers, at))


class Element:
    """The map from the reference cell that the nodes of a block define."""

    def __init__(self, block: Block, points: Array) -> None:
        shape = self.shape = block.shape
        self.order, self.powers = _recognise(shape, len(block.nodes))
        self.nodes = shape.corners if block.is_linear else self._find_nodes(block, points)
        self.straight = _linear_weights(shape, self.nodes)  # (corners, nodes): the nodes of an unbent cell

    @property
    def degree(self) -> int:
        """The degree on a simplex that follows the cell's faces exactly."""
        return self.order if self.shape.is_simplex else 2 * self.order

    def weights(self, at: Array) -> Array:
        """The shape functions (nodes, m) at reference points (p, m)."""
        at_nodes, wanted = (_monomials(self.shape, self.powers, points) for points in (self.nodes, at))
        return np.linalg.solve(at_nodes, wanted)

    def _find_nodes(self, block: Block, points: Array) -> Array:
        """Where each node lies in the reference cell.

        Every format numbers the nodes between the corners in its own way, and meshio converts only some.
        So they are matched to the places that they would have in unbent cells, by least squares.
        """
        shape, order = self.shape, self.order
        places = _terms(shape, order, True) / order
        weights = _linear_weights(shape, places)
        support = (np.abs(weights) > 1e-9).sum(axis=0)  # 1 at a corner, 2 on an edge
        wanted = (support > 1) & ((support == 2) | (len(support) == len(block.nodes)))
        sample = points[:, block.nodes[:, :: 1 + block.nodes.shape[1] // ORDER_SAMPLE]]
        expected = np.einsum("akc,kn->nac", sample[:, : shape.size], weights[:, wanted])
        distances = [
            ((expected - node) ** 2).sum(axis=(1, 2)) for node in sample[:, shape.size :].swapaxes(0, 1)
        ]
        costs = 1 + np.round(1e9 * np.array(distances) / (np.max(distances) or 1))  # whole, so that it ends
        return np.hstack(
            [shape.corners, places[:, wanted][:, min_weight_full_bipartite_matching(csr_array(costs))[1]]]
        )


def _recognise(shape: Shape, nodes: int) -> tuple[int, Array]:
    """The order and the monomials of the complete or serendipity element with so many nodes."""
    highest = MAX_DEGREE if shape.is_simplex else MAX_DEGREE // 2
    for complete, orders in ((True, range(1, highest + 1)), (False, (2,))):
        for order in orders:
            if (powers := _terms(shape, order, complete)).shape[1] == nodes:
                return order, powers
    raise InputError(
        f"Cells of type {shape.name} with {nodes} nodes are not supported. Export the mesh at order 2."
    )
