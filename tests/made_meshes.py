"""Meshes of the unit cube in every kind of cell, built without femprior."""

from itertools import permutations, product

import meshio
import numpy as np

SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
HALVES = [[(0, 0), (1, 0), (1, 1)], [(0, 0), (1, 1), (0, 1)]]
CUBE_CUTS = {
    "line": [[(0,), (1,)]],
    "triangle": HALVES,
    "quad": [SQUARE],
    "tetra": [
        np.cumsum([(0, 0, 0), *steps], axis=0) for steps in permutations(np.eye(3))
    ],
    "hexahedron": [[(*corner, z) for z in (0, 1) for corner in SQUARE]],
    "wedge": [[(*corner, z) for z in (0, 1) for corner in half] for half in HALVES],
    "pyramid": [
        [*(np.insert(corner, axis, side) for corner in SQUARE), (0.5, 0.5, 0.5)]
        for axis, side in product(range(3), (0, 1))
    ],
}
# The corners whose mean is each further node of a quadratic cell: edges first, then
# faces and the centre.
BETWEEN = {
    "line": "01",
    "triangle": "01 12 20",
    "quad": "01 12 23 30 0123",
    "tetra": "01 12 20 03 13 23",
    "hexahedron": (
        "01 12 23 30 45 56 67 74 04 15 26 37 0347 1256 0145 2367 0123 4567 01234567"
    ),
    "wedge": "01 12 20 34 45 53 03 14 25 0134 1245 0235",
    "pyramid": "01 12 23 30 04 14 24 34 0123",
}
LINEAR = list(CUBE_CUTS)
QUADRATIC = [
    "triangle6",
    "quad8",
    "quad9",
    "tetra10",
    "hexahedron20",
    "hexahedron27",
    "wedge18",
    "pyramid14",
]


def cube(kind, side=2):
    """The points (nodes, p) and the cells (cells, nodes) of (0, 1)^p, with `side` cubes
    along each axis.
    """
    shape = kind.rstrip("0123456789")
    cuts = np.array(CUBE_CUTS[shape], float)
    if shape != kind:
        means = [
            cuts[:, list(map(int, word))].mean(axis=1, keepdims=True)
            for word in BETWEEN[shape].split()
        ]
        cuts = np.concatenate([cuts, *means], axis=1)[
            :, : int(kind.removeprefix(shape))
        ]
    p = cuts.shape[2]
    nodes = np.concatenate([cuts + offset for offset in product(range(side), repeat=p)])
    points, cells = np.unique(nodes.reshape(-1, p), axis=0, return_inverse=True)
    return points / side, cells.reshape(nodes.shape[:2])


def mesh(kind, side=2, move=None, **data):
    """That cube as a `meshio.Mesh` in three coordinates, with its points (p, nodes)
    passed through `move`.
    """
    points, cells = cube(kind, side)
    points = points if move is None else np.transpose(move(points.T))
    return meshio.Mesh(
        np.pad(points, ((0, 0), (0, 3 - points.shape[1]))), [(kind, cells)], **data
    )


def dome(x):
    """Raise the cube's top to the paraboloid 1 + |x|²/2. The measure becomes 1 + (p −
    1)/6.
    """
    return np.vstack([x[:-1], x[-1] * (1 + (x[:-1] ** 2).sum(axis=0) / 2)])


def under_dome(x):
    return ((x >= 0).all(axis=0) & (x[:-1] <= 1).all(axis=0)) & (
        x[-1] <= 1 + (x[:-1] ** 2).sum(axis=0) / 2
    )


def side_by_side(*meshes):
    """One mesh of several, which share no node."""
    offsets = np.cumsum([0] + [len(part.points) for part in meshes])
    cells = [
        (block.type, block.data + offset)
        for part, offset in zip(meshes, offsets, strict=False)
        for block in part.cells
    ]
    return meshio.Mesh(np.vstack([part.points for part in meshes]), cells)


def shifted(*offset):
    return lambda x: x + np.array(offset)[:, None]
