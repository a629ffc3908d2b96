"""A mesh as plain arrays, for saved results."""

from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import MAX_DEGREE, PolynomialWarp
from femprior.domains.domain import MAX_MESHED
from femprior.domains.extrude import ProductWarp
from femprior.domains.mesh import Mesh, Warp
from femprior.domains.simplex import adjugate, signed_volumes, spanning_edges
from femprior.domains.sphere import BallWarp
from femprior.domains.validation import MAX_COORDINATE
from femprior.storage.container import Folder

# The values that a sound file can hold. Flat coordinates are of size 1.
INDEX = (0, np.iinfo(np.int32).max)
FLAT = (-16, 16)
ORIGIN = (-MAX_COORDINATE, MAX_COORDINATE)
SCALE = (0.1 / MAX_COORDINATE, 10 * MAX_COORDINATE)


def pack_mesh(mesh: Mesh) -> dict[str, Array]:
    """Everything that `unpack_mesh` needs."""
    names = ("points", "cells", "origin", "scale", "roots")
    arrays = {name: getattr(mesh, name) for name in names}
    if mesh.periodic:
        arrays["periodic"] = np.array(mesh.periodic)
    warp = mesh.warp
    if isinstance(warp, ProductWarp):
        arrays["base"] = np.array([warp.dimension, warp.size])
        warp = warp.base
    if isinstance(warp, BallWarp):
        arrays["ball"] = np.array(True)
    elif isinstance(warp, PolynomialWarp):
        arrays["bent"] = warp.is_curved
        arrays["corners"] = warp.simplices.corners
        arrays["shifts"] = warp.displacement.values
        arrays["degree"] = np.array(warp.degree)
    return arrays


def unpack_mesh(folder: Folder) -> Mesh:
    """The mesh that these arrays describe. Damaged arrays raise `InputError`."""
    points = folder.take("points", "f", None, None, within=FLAT)
    p, count = points.shape
    folder.require(p <= MAX_MESHED, "points", "has too many axes")
    cells = folder.take("cells", "i", p + 1, None, within=(0, count - 1))
    folder.require((cells[1:] > cells[:-1]).all(), "cells", "must ascend")
    folder.require(signed_volumes(points, cells).all(), "cells", "has one of no size")
    origin = folder.take("origin", "f", p, within=ORIGIN)
    scale = folder.take("scale", "f", p, within=SCALE)
    roots = folder.take("roots", "i", cells.shape[1], within=INDEX).astype(np.int32)
    if "base" in folder:
        warped, size = folder.take("base", "i", 2, within=(1, INDEX[1])).tolist()
        base = _warp(folder, points[:warped], roots % size)
        folder.require(base and warped < p, "base", "names no curved mesh")
        warp: Warp | None = base and ProductWarp(base, warped, size)
    else:
        warp = _warp(folder, points, roots)
        warped = p if warp else 0
    periodic = []
    if "periodic" in folder:
        periodic = folder.take("periodic", "i", None, within=(warped, p - 1)).tolist()
    points = np.ascontiguousarray(points)
    cells = np.ascontiguousarray(cells, np.int32)
    return Mesh(points, cells, origin, scale, roots, warp, tuple(periodic))


def _warp(folder: Folder, points: Array, roots: Array) -> Warp | None:
    p = len(points)
    if "ball" in folder:
        in_cross_polytope = np.abs(points).sum(axis=0).max() < 1 + 1e-9
        folder.require(roots.max() < 2**p and in_cross_polytope, "ball", "does not fit")
        return BallWarp()
    if not {"bent", "corners", "shifts", "degree"} & set(folder):
        return None
    is_curved = folder.take("bent", "b", None)
    folder.require(roots.max() < len(is_curved), "bent", "is too short")
    count = int(is_curved.sum())
    degree = int(folder.take("degree", "i", within=(1, MAX_DEGREE)))
    corners = folder.take("corners", "f", p, p + 1, count, within=FLAT)
    volumes = adjugate(spanning_edges(corners))[1]
    folder.require(volumes.all(), "corners", "has a cell of no size")
    shifts = folder.take("shifts", "f", count, p, comb(degree + p, p), within=FLAT)
    return PolynomialWarp(is_curved, corners, shifts, degree)
