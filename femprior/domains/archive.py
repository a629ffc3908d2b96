"""A mesh as plain arrays, for saved results."""

from collections.abc import Mapping
from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import MAX_DEGREE, PolynomialWarp
from femprior.domains.domain import MAX_COORDINATE, MAX_MESHED
from femprior.domains.extrude import ProductWarp
from femprior.domains.locate import Invertible
from femprior.domains.mesh import Mesh, adjugate, signed_volumes
from femprior.domains.sphere import BallWarp
from femprior.errors import InputError

REACH = 16  # flat coordinates are of size 1


def mesh_to_arrays(mesh: Mesh) -> dict[str, Array]:
    """Everything that `mesh_from_arrays` needs."""
    arrays = {name: getattr(mesh, name) for name in ("points", "cells", "origin", "scale", "roots")}
    warp = mesh.warp
    if isinstance(warp, ProductWarp):
        arrays["base"], warp = np.array([warp.dimension, warp.size]), warp.base
    if isinstance(warp, BallWarp):
        arrays["ball"] = np.array(True)
    elif isinstance(warp, PolynomialWarp):
        shift = warp.shift
        arrays |= {"bent": warp.bent, "corners": shift.charts.corners, "shifts": shift.values}
        arrays["degree"] = np.array(shift.degree)
    return arrays


def mesh_from_arrays(arrays: Mapping[str, Array]) -> Mesh:
    """The mesh that these arrays describe. Damaged arrays raise `InputError`."""
    points = _field(arrays, "points", float, (None, None), -REACH, REACH)
    p, count = points.shape
    _require(p <= MAX_MESHED, "points")
    cells = _field(arrays, "cells", np.int32, (p + 1, None), 0, count - 1)
    _require((cells[1:] > cells[:-1]).all() and signed_volumes(points, cells).all(), "cells")
    origin = _field(arrays, "origin", float, (p,), -MAX_COORDINATE, MAX_COORDINATE)
    scale = _field(arrays, "scale", float, (p,), 0.1 / MAX_COORDINATE, 10 * MAX_COORDINATE)
    roots = _field(arrays, "roots", np.int32, cells.shape[1:], 0, 2**31 - 1)
    if "base" not in arrays:
        return Mesh(points, cells, origin, scale, roots, _warp(arrays, points, roots))
    dimension, size = _field(arrays, "base", np.int32, (2,), 1, 2**31 - 1).tolist()
    base = _warp(arrays, points[:dimension], roots % size)
    if base is None or dimension >= p:
        raise _damaged("base")
    return Mesh(points, cells, origin, scale, roots, ProductWarp(base, dimension, size))


def _warp(arrays: Mapping[str, Array], points: Array, roots: Array) -> Invertible | None:
    p = len(points)
    if "ball" in arrays:
        _require(roots.max() < 2**p and np.abs(points).sum(axis=0).max() < 1 + 1e-9, "points")
        return BallWarp()
    if not {"bent", "corners", "shifts", "degree"} & set(arrays):
        return None
    bent = _field(arrays, "bent", bool, (None,), 0, 1)
    degree = int(_field(arrays, "degree", np.int32, (), 1, MAX_DEGREE))
    corners = _field(arrays, "corners", float, (p, p + 1, bent.sum()), -REACH, REACH)
    shifts = _field(arrays, "shifts", float, (bent.sum(), p, comb(degree + p, p)), -REACH, REACH)
    _require(roots.max() < len(bent) and adjugate(corners[:, 1:] - corners[:, :1])[1].all(), "corners")
    return PolynomialWarp(bent, corners, shifts, degree)


def _field(
    arrays: Mapping[str, Array], name: str, kind: type, shape: tuple, low: float, high: float
) -> Array:
    """One array, of this kind and shape (None is any length), not empty, with values from low to high."""
    _require(name in arrays, name)
    array = np.asarray(arrays[name])
    _require(array.dtype.kind == np.dtype(kind).kind and array.ndim == len(shape) and array.size > 0, name)
    _require(all(wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)), name)
    _require(low <= array.min().item() and array.max().item() <= high, name)
    return array.astype(kind, order="C", copy=False)


def _require(sound: object, name: str) -> None:
    if not sound:
        raise _damaged(name)


def _damaged(name: str) -> InputError:
    return InputError(
        f"The saved mesh is damaged: its {name!r} is missing or invalid. Save the result again."
    )
