"""Which points of Θ are so far from its boundary that a stencil is sure to fit."""

from itertools import product
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

CLEARANCE = 2.0**-8  # of Θ's width along each axis
PIXELS = {1: 1024, 2: 256, 3: 48}  # per axis, of the picture of a mesh's boundary

_pictures: WeakKeyDictionary[Mesh, Array] = WeakKeyDictionary()


def is_clear(domain: "Domain", theta: Array) -> Array:
    """Whether the box that reaches CLEARANCE around each point surely lies in Θ."""
    low, high = domain.bounds[:, :, None]
    unit = (theta - low) / (high - low)
    clear = ((unit > CLEARANCE) & (unit < 1 - CLEARANCE)).all(axis=0)
    base = domain.factors[0]
    if base is None:
        return clear
    if base.dimension not in PIXELS or base.mesh.warp is not None:
        return np.zeros_like(clear)
    if base.mesh not in _pictures:
        _pictures[base.mesh] = _near_boundary(base.mesh)
    return clear & ~_pictures[base.mesh][tuple(_pixel(unit[: base.dimension]))]


def _near_boundary(mesh: Mesh) -> Array:
    """The pixels within CLEARANCE of the bounding box of some boundary facet."""
    p = mesh.dimension
    topology = mesh.topology
    corners = mesh.points[:, topology.facets[:, topology.boundary_facets()]]
    low = corners.min(axis=(1, 2), keepdims=True)
    high = corners.max(axis=(1, 2), keepdims=True)
    unit = (corners - low) / (high - low)
    ends = np.array(
        [_pixel(unit.min(axis=1) - CLEARANCE), _pixel(unit.max(axis=1) + CLEARANCE) + 1]
    )
    cover = np.zeros((PIXELS[p] + 1,) * p, int)
    # Put ±1 at the corners of each box. The cumulative sums then fill the boxes.
    for corner in product((0, 1), repeat=p):
        np.add.at(cover, tuple(ends[corner, range(p)]), (-1) ** sum(corner))
    for axis in range(p):
        cover = cover.cumsum(axis)
    return cover > 0


def _pixel(unit: Array) -> Array:
    count = PIXELS[len(unit)]
    return np.clip((unit * count).astype(int), 0, count - 1)
