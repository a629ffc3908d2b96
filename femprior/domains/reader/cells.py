"""The kinds of cell: their corners and faces, and the map that their nodes define."""

from collections.abc import Iterator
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

    It is a product of simplices, each of which spans the axes of one of the `factors`.
    A pyramid is a cube with its top collapsed.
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
        """The number of corners."""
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
        sides = [
            (face[k - 1], face[k]) for face in self.faces for k in range(len(face))
        ]
        return sorted({tuple(sorted(side)) for side in sides})


def _shape(name: str, corners: str, faces: str, factors: str) -> Shape:
    """A shape from words of digits: one word for each corner, face and factor.

    The word "10" is the corner (1, 0), the face through the corners 1 and 0, or the
    factor that spans the axes 1 and 0.
    """

    def digits(words: str) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(int, word)) for word in words.split())

    return Shape(
        name, np.array(digits(corners), float).T, digits(faces), digits(factors)
    )


# Faces run anticlockwise, seen from outside.
SHAPES = {
    shape.name: shape
    for shape in (
        _shape("line", "0 1", "", "0"),
        _shape("triangle", "00 10 01", "", "01"),
        _shape("tetra", "000 100 010 001", "", "012"),
        _shape("quad", "00 10 11 01", "01 12 23 30", "0 1"),
        _shape("wedge", "000 100 010 001 101 011", "021 345 0143 1254 2035", "01 2"),
        _shape("pyramid", "000 100 110 010 001", "0321 014 124 234 304", "0 1"),
        _shape(
            "hexahedron",
            "000 100 110 010 001 101 111 011",
            "0321 4567 0154 1265 2376 3047",
            "0 1 2",
        ),
    )
}


@cache
def polygon_shape(size: int) -> Shape:
    sides = tuple((k, (k + 1) % size) for k in range(size))
    return Shape("polygon", np.zeros((2, size)), sides, ())


@dataclass(frozen=True, eq=False)
class Block:
    """Cells of one kind."""

    shape: Shape
    nodes: Array  # (nodes, cells), with the corners first
    numbers: Array  # (cells,): their numbers in the file

    @property
    def corners(self) -> Array:
        return self.nodes[: self.shape.size]

    @property
    def is_linear(self) -> bool:
        return len(self.nodes) == self.shape.size

    @property
    def kind(self) -> str:
        """A name like meshio's, such as "quad" or "triangle6"."""
        return self.shape.name + ("" if self.is_linear else str(len(self.nodes)))


def equal_columns(array: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct column of an integer array, and where it occurs."""
    order = np.lexsort(array[::-1])
    runs = np.split(order, np.flatnonzero(np.diff(array[:, order]).any(axis=0)) + 1)
    return ((array[:, run[0]], run) for run in runs)


@cache
def _exponents(shape: Shape, order: int, complete: bool = True) -> Array:
    """The exponents (p, terms) of the monomials of a Lagrange element.

    Divided by the order, they are its nodes. If it is not `complete`, it is the
    quadratic serendipity element, which has nodes on its edges only.
    """
    powers = np.array(list(product(range(order + 1), repeat=shape.dimension))).T
    degrees = np.array([powers[list(axes)].sum(axis=0) for axes in shape.factors])
    kept = degrees.max(axis=0) + (powers[2] if shape.name == "pyramid" else 0) <= order
    if not complete:
        kept &= (degrees > 1).sum(axis=0) <= 1
    return powers[:, kept]


def _lagrange(shape: Shape, exponents: Array, nodes: Array, at: Array) -> Array:
    """The Lagrange basis (nodes, m) with these nodes, at reference points (p, m).

    A pyramid's is rational: Bergot, Cohen and Duruflé, "Higher-order finite elements
    for hybrid meshes using new nodal pyramidal elements".
    """

    def monomials(x: Array) -> Array:
        values = (x[:, None] ** exponents[:, :, None]).prod(axis=0)
        if shape.name == "pyramid":
            below_apex = np.where(x[2] < 1, 1 - x[2], 1)
            values /= below_apex ** exponents[:2].min(axis=0)[:, None]
        return values

    return np.linalg.solve(monomials(nodes), monomials(at))


def _linear_weights(shape: Shape, at: Array) -> Array:
    return _lagrange(shape, _exponents(shape, 1), shape.corners, at)


class Element:
    """The isoparametric element of a block, whose nodes lie at `points` (p, ·).

    Attributes
    ----------
    nodes : (p, nodes) array
        Where the nodes lie in the reference cell.
    linear_weights : (corners, nodes) array
        How they follow from the corners in a cell that is not curved.
    """

    def __init__(self, block: Block, points: Array) -> None:
        self.shape = block.shape
        self.order, self.exponents = _recognise(self.shape, len(block.nodes))
        self.nodes = self.shape.corners
        if not block.is_linear:
            self.nodes = np.hstack([self.nodes, self._further_nodes(block, points)])
        self.linear_weights = _linear_weights(self.shape, self.nodes)

    @property
    def degree(self) -> int:
        """The degree on a simplex that follows the cell's faces exactly."""
        return self.order if self.shape.is_simplex else 2 * self.order

    def shape_functions(self, at: Array) -> Array:
        """The values (nodes, m) at reference points (p, m)."""
        return _lagrange(self.shape, self.exponents, self.nodes, at)

    def _further_nodes(self, block: Block, points: Array) -> Array:
        """Where the nodes that are not corners lie in the reference cell.

        Every format numbers them in its own way, and meshio converts only some. So they
        are matched by least squares to the places that they would have if the cells
        were not curved: a linear assignment problem.
        """
        size = self.shape.size
        places = _exponents(self.shape, self.order) / self.order
        weights = _linear_weights(self.shape, places)
        support = (np.abs(weights) > 1e-9).sum(axis=0)  # 1 at a corner, 2 on an edge
        complete = len(support) == len(block.nodes)
        wanted = support > 1 if complete else support == 2
        sample = points[:, block.nodes[:, :: 1 + block.nodes.shape[1] // ORDER_SAMPLE]]
        expected = np.einsum("akc,kn->nac", sample[:, :size], weights[:, wanted])
        actual = sample[:, size:].swapaxes(0, 1)
        costs = np.array([((expected - node) ** 2).sum(axis=(1, 2)) for node in actual])
        # SciPy's matching can loop for ever unless the costs are whole numbers.
        costs = 1 + np.round(1e9 * costs / (costs.max() or 1))
        matching = min_weight_full_bipartite_matching(csr_array(costs))[1]
        return places[:, wanted][:, matching]


def _recognise(shape: Shape, nodes: int) -> tuple[int, Array]:
    """The order and the exponents of the element with so many nodes."""
    highest = MAX_DEGREE if shape.is_simplex else MAX_DEGREE // 2
    candidates = [(order, True) for order in range(1, highest + 1)] + [(2, False)]
    for order, complete in candidates:
        exponents = _exponents(shape, order, complete)
        if exponents.shape[1] == nodes:
            return order, exponents
    fault = f"Cells of type {shape.name} with {nodes} nodes are not supported."
    raise InputError(f"{fault} Export the mesh at order 2.")
