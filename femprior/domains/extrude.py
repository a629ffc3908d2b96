"""The simplex mesh of a product with a box."""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, Warp, identity_warp, normalise


@dataclass(frozen=True, eq=False)
class ProductWarp:
    """The warp of a base mesh, which leaves the later axes alone."""

    base: Warp
    dimension: int  # of the base
    size: int  # root r of the product lies over root r % size of the base

    def curved(self, roots: Array) -> Array:
        return self.base.curved(roots % self.size)

    def forward(self, flat: Array, roots: Array) -> tuple[Array, Array]:
        p = self.dimension
        unit, jacobian = identity_warp(flat)
        unit[:p], jacobian[:p, :p] = self.base.forward(flat[:p], roots % self.size)
        return unit, jacobian

    def backward(self, unit: Array, slack: float) -> Array:
        p = self.dimension
        return np.vstack([self.base.backward(unit[:p], slack), unit[p:]])


def extrude(base: Mesh | None, ranges: Array, periodic: Array) -> Mesh:
    """An unrefined mesh times the ranges (2, q). A base of None is a single point.

    `periodic` (p,) marks the axes whose ends are glued.

    Each new axis gets two layers of prisms, mirrored about its middle. A prism is cut
    by the staircase triangulation along its ascending vertices, so neighbours agree
    (Freudenthal, "Simplizialzerlegungen von beschränkter Flachheit").
    """
    if base is None:
        base = Mesh.unrefined(
            np.empty((0, 1)), np.zeros((1, 1)), np.empty(0), np.empty(0)
        )
    ends, origin, scale = normalise(ranges.T)
    points = base.points
    cells = base.cells
    for low, high in ends:
        count = points.shape[1]
        heights = np.repeat([(low + high) / 2, low, high], count)
        points = np.vstack([np.tile(points, 3), heights])
        simplices = []
        for layer in (count, 2 * count):
            for step in range(len(cells)):
                simplices.append(np.vstack([cells[: step + 1], cells[step:] + layer]))
        cells = np.hstack(simplices)
    warp = base.warp and ProductWarp(base.warp, base.dimension, base.size)
    origin = np.append(base.origin, origin)
    scale = np.append(base.scale, scale)
    mesh = Mesh.unrefined(points, cells, origin, scale, warp)
    return replace(mesh, periodic=tuple(np.flatnonzero(periodic).tolist()))
