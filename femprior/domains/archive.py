"""A mesh as plain arrays, for saved results."""

from collections.abc import Mapping
from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import MAX_DEGREE, PolynomialWarp
from femprior.domains.domain import MAX_MESHED
from femprior.domains.extrude import ProductWarp
from femprior.domains.mesh import Mesh, Warp, adjugate, signed_volumes, spanning_edges
from femprior.domains.sphere import BallWarp
from femprior.domains.validation import MAX_COORDINATE
from femprior.errors import InputError

# The values that a sound file can hold. Flat coordinates are of size 1.
INDEX = (0, np.iinfo(np.int32).max)
FLAT = (-16, 16)
ORIGIN = (-MAX_COORDINATE, MAX_COORDINATE)
SCALE = (0.1 / MAX_COORDINATE, 10 * MAX_COORDINATE)


def mesh_to_arrays(mesh: Mesh) -> dict[str, Array]:
    """Everything that `mesh_from_arrays` needs."""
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


def mesh_from_arrays(arrays: Mapping[str, Array]) -> Mesh:
    """The mesh that these arrays describe. Damaged arrays raise `InputError`."""
    points = _checked(arrays, "points", float, (None, None), FLAT)
    p, count = points.shape
    _require(p <= MAX_MESHED, "points")
    cells = _checked(arrays, "cells", np.int32, (p + 1, None), (0, count - 1))
    ascending = (cells[1:] > cells[:-1]).all()
    _require(ascending and signed_volumes(points, cells).all(), "cells")
    origin = _checked(arrays, "origin", float, (p,), ORIGIN)
    scale = _checked(arrays, "scale", float, (p,), SCALE)
    roots = _checked(arrays, "roots", np.int32, cells.shape[1:], INDEX)
    if "base" in arrays:
        dimension, size = _checked(arrays, "base", np.int32, (2,), INDEX).tolist()
        _require(0 < dimension < p and size, "base")
        base = _warp(arrays, points[:dimension], roots % size)
        if base is None:
            raise _damaged("base")
        warp: Warp | None = ProductWarp(base, dimension, size)
    else:
        warp = _warp(arrays, points, roots)
        dimension = p if warp else 0
    periodic = []
    if "periodic" in arrays:
        unwarped = dimension, p - 1
        periodic = _checked(arrays, "periodic", np.int32, (None,), unwarped).tolist()
    return Mesh(points, cells, origin, scale, roots, warp, tuple(periodic))


def _warp(arrays: Mapping[str, Array], points: Array, roots: Array) -> Warp | None:
    p = len(points)
    if "ball" in arrays:
        in_cross_polytope = np.abs(points).sum(axis=0).max() < 1 + 1e-9
        _require(roots.max() < 2**p and in_cross_polytope, "points")
        return BallWarp()
    if not {"bent", "corners", "shifts", "degree"} & set(arrays):
        return None
    is_curved = _checked(arrays, "bent", bool, (None,), (0, 1))
    count = is_curved.sum()
    degree = int(_checked(arrays, "degree", np.int32, (), (1, MAX_DEGREE)))
    corners = _checked(arrays, "corners", float, (p, p + 1, count), FLAT)
    shifts = _checked(arrays, "shifts", float, (count, p, comb(degree + p, p)), FLAT)
    volumes = adjugate(spanning_edges(corners))[1]
    _require(roots.max() < len(is_curved) and volumes.all(), "corners")
    return PolynomialWarp(is_curved, corners, shifts, degree)


def _checked(
    arrays: Mapping[str, Array], name: str, kind: type, shape: tuple, limits: tuple
) -> Array:
    """One array, of this kind and shape and within these limits. None is any length."""
    _require(name in arrays, name)
    array = np.asarray(arrays[name])
    _require(array.dtype.kind == np.dtype(kind).kind, name)
    _require(array.ndim == len(shape) and array.size > 0, name)
    for wanted, length in zip(shape, array.shape, strict=True):
        _require(wanted in (None, length), name)
    _require(limits[0] <= array.min().item() and array.max().item() <= limits[1], name)
    return array.astype(kind, order="C", copy=False)


def _require(sound: object, name: str) -> None:
    if not sound:
        raise _damaged(name)


def _damaged(name: str) -> InputError:
    fault = f"The saved mesh is damaged: its {name!r} is missing or invalid."
    return InputError(f"{fault} Save the result again.")
