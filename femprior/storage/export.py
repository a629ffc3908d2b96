"""A prior as a mesh file with point data, for ParaView, or as a table."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from femprior.arrays import Array, finite_or_zero, strips
from femprior.distributions import Curve, Distribution, MeshPrior, PointMasses, Profile
from femprior.domains.freudenthal import subdivide
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import barycentric, inset, signed_volumes
from femprior.errors import InputError
from femprior.fem.function import Function
from femprior.storage.atomic import PathLike, atomic
from femprior.storage.table import write_csv

# The mesh formats that keep both every kind of cell used here and the data at the
# points.
MESH_FORMATS = {
    ".vtu": "vtu",
    ".vtk": "vtk",
    ".xdmf": "xdmf",
    ".xmf": "xdmf",
    ".msh": "gmsh22",
}
# Viewers interpolate linearly, so each edge is cut into up to this many pieces for each
# order of the element, and never into fewer pieces than the order.
PIECES_PER_ORDER = 8
# Beyond that minimum, the number of small cells stays below this.
CELL_BUDGET = 200_000
# Compression takes twice as long as all the rest, so a .vtu file of more small cells
# goes without.
MOST_COMPRESSED = 1_000_000
# Profiles may be undefined on the boundary, so they are taken this fraction of a cell
# inside it.
JUST_INSIDE = 1e-6
CELL_TYPES = ("vertex", "line", "triangle", "tetra")


class NodalData(NamedTuple):
    points: Array  # (p, m)
    cells: Array  # (vertices of a cell, cells)
    data: dict[str, Array]  # each (m,)


def export(
    path: PathLike,
    prior: Distribution,
    profiles: Mapping[str, Profile],
    names: Sequence[str],
) -> None:
    """Write the prior in the format that the extension names.

    With more than three parameters, all of them are written as point data too.
    """
    points, cells, data = _samples(prior, profiles)
    labels = [f"{name} (parameter)" if name in data else name for name in names]
    parameters = dict(zip(labels, points, strict=True))
    suffix = Path(path).suffix.lower()
    if suffix == ".csv":
        columns = parameters | data
        write_csv(path, {name: column.tolist() for name, column in columns.items()})
        return
    import meshio

    padded = np.pad(points, ((0, 2), (0, 0)))[:3].T
    data = (parameters if len(points) > 3 else {}) | data
    data = {_escaped(name, suffix): values for name, values in data.items()}
    mesh = meshio.Mesh(padded, [(CELL_TYPES[len(cells) - 1], cells.T)], point_data=data)
    options: dict[str, None] = {}
    if suffix == ".vtu" and cells.shape[1] > MOST_COMPRESSED:
        options["compression"] = None
    if suffix == ".msh":
        # Without these tags meshio prints a remark, and the library must not.
        for tag in ("gmsh:physical", "gmsh:geometrical"):
            mesh.cell_data[tag] = [np.zeros(cells.shape[1], np.intc)]
    with atomic(path) as scratch:
        try:
            mesh.write(scratch, MESH_FORMATS[suffix], **options)
        except ImportError as error:
            raise InputError(
                f"{suffix} files need {error.name}. Install femprior[hdf], or use .vtu."
            ) from None


def _escaped(name: str, suffix: str) -> str:
    """The name of an array as the format needs it. meshio writes it as it is."""
    if suffix == ".vtu":
        return escape(name).encode("ascii", "xmlcharrefreplace").decode()
    if suffix == ".vtk":
        return re.sub(r'[\s%"]', lambda match: quote(match[0]), name)
    if suffix == ".msh":  # it stands in quotes, and gmsh has no escapes
        return name.replace('"', "'")
    return name


def _samples(prior: Distribution, profiles: Mapping[str, Profile]) -> NodalData:
    if isinstance(prior, MeshPrior):
        return _on_mesh(prior, profiles)
    index = np.arange(prior.points.shape[1])
    if isinstance(prior, PointMasses):
        return NodalData(prior.points, index[None], {"weight": prior.weights})
    segments = np.array([index[:-1], index[1:]])
    return NodalData(prior.points, segments, _along(prior.with_bias(profiles)))


def _along(curve: Curve) -> dict[str, Array]:
    data = {"s": curve.s, "prior": curve.density}
    for name in ("potential", "bias"):
        if (values := getattr(curve, name)) is not None:
            data[name] = values
    if curve.boundary_mass:
        data["boundary_mass"] = np.zeros(len(curve.s))
        data["boundary_mass"][[0, -1]] = curve.end_masses
    return data


def _on_mesh(prior: MeshPrior, profiles: Mapping[str, Profile]) -> NodalData:
    mesh = prior.psi.mesh
    order = prior.psi.order
    affordable = int((CELL_BUDGET / mesh.size) ** (1 / mesh.dimension))
    level = max(order, min(PIECES_PER_ORDER * order, affordable))
    reference, source, cells = subdivide(mesh, level)
    if mesh.dimension == 1:  # in ascending order, so that their table can be plotted
        ascending = mesh.at(reference).ravel()[source].argsort()
        source = source[ascending]
        cells = ascending.argsort()[cells]
    points = _placed(mesh, reference, source)
    psi = prior.psi.at(reference).ravel()[source]
    data = {"prior": psi**2, "wavefunction": psi}
    for name, profile in profiles.items():
        if isinstance(profile, Function) and profile.mesh is mesh:
            data[name] = profile.at(reference).ravel()[source]
        else:
            data[name] = profile(_placed(mesh, inset(reference, JUST_INSIDE), source))
    if "volume" in data:
        with np.errstate(all="ignore"):
            root = psi / np.sqrt(np.abs(data["volume"]))
        data["wavefunction"] = finite_or_zero(root)
        data["invariant_prior"] = data["wavefunction"] ** 2
    if prior.boundary is not None:
        data["boundary_mass"] = _at_nearest(points, prior.boundary, mesh.scale)
    # ParaView's integrals need cells of positive volume.
    flipped = signed_volumes(points, cells) < 0
    cells[:2, flipped] = cells[1::-1, flipped]
    return NodalData(points, cells, data)


def _placed(mesh: Mesh, reference: Array, source: Array) -> Array:
    """θ (p, m) at those of all cells' reference points that `subdivide` has kept."""
    weights = barycentric(reference)
    theta = np.empty((mesh.dimension, len(source)))
    for part in strips(len(source), len(weights)):
        cells, points = np.divmod(source[part], weights.shape[1])
        theta[:, part] = mesh.inside(cells, weights.take(points, axis=1))
    return theta


def _at_nearest(points: Array, masses: PointMasses, scale: Array) -> Array:
    """The masses, each moved to the nearest of the points."""
    from scipy.spatial import KDTree

    nearest = KDTree(points.T / scale).query(masses.points.T / scale)[1]
    return np.bincount(nearest, masses.weights, points.shape[1])
