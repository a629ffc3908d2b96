"""The simplex mesh of a product with a box."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.locate import Invertible, invertible
from femprior.domains.mesh import Mesh, unmoved


@dataclass(frozen=True, eq=False)
class ProductWarp:
    """The warp of a base mesh, which leaves the later axes alone."""

    base: Invertible
    dimension: int
    size: int  # root r of the product lies over root r % size of the base

    def curved(self, roots: Array) -> Array:
        return self.base.curved(roots % self.size)

    def forward(self, flat: Array, roots: Array) -> tuple[Array, Array]:
        p = self.dimension
        unit, jacobian = unmoved(flat)
        unit[:p], jacobian[:p, :p] = self.base.forward(flat[:p], roots % self.size)
        return unit, jacobian

    def backward(self, unit: Array, slack: float) -> Array:
        return np.vstack([self.base.backward(unit[: self.dimension], slack), unit[self.dimension :]])


def extrude(base: Mesh | None, ranges: Array) -> Mesh:
    """A root mesh (or a point) times ranges (2, q), with two mirrored layers along each new axis.

    Each prism is cut like a staircase along its ascending vertices (Kuhn), so neighbours agree.
    """
    ends = Mesh.from_cells(ranges.T, np.array([[0], [1]]))
    if base is None:
        base = Mesh(np.empty((0, 1)), np.zeros((1, 1), np.int32), np.empty(0), np.empty(0), ends.roots)
    points, cells = base.points, base.cells
    for low, high in ends.points:
        count = points.shape[1]
        heights = np.array([[(low + high) / 2, low, high]]).repeat(count, axis=1)
        points = np.concatenate([np.concatenate([points] * 3, axis=1), heights])
        stairs = [(step, layer) for layer in (count, 2 * count) for step in range(len(cells))]
        cells = np.hstack(
            [np.concatenate([cells[: step + 1], cells[step:] + layer]) for step, layer in stairs]
        )
    warp = None if base.warp is None else ProductWarp(invertible(base.warp), base.dimension, base.size)
    origin, scale = np.append(base.origin, ends.origin), np.append(base.scale, ends.scale)
    return Mesh(points, cells, origin, scale, np.arange(cells.shape[1], dtype=np.int32), warp)
