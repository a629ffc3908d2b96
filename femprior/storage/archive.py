"""A prior, its proof and its profiles as named arrays, and back."""

from collections.abc import Iterator, Mapping
from math import comb
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.certificate.proof import FluxField, LagrangeField, Proof
from femprior.distributions import Curve, Distribution, MeshPrior, PointMasses, Profile
from femprior.domains.mesh import Mesh
from femprior.domains.paths import Paths
from femprior.errors import InputError
from femprior.fem.flux import Flux
from femprior.fem.function import Function
from femprior.storage.container import NONNEGATIVE, Folder
from femprior.storage.meshes import pack_mesh, unpack_mesh
from femprior.storage.sampling import sampled_profiles

# No solver goes this high; a file that does would only keep `load` busy.
MAX_ORDER = {1: 64, 2: 32, 3: 16}
# The attributes that are saved of each kind of object.
SAVED: dict[type, tuple[str, ...]] = {
    Function: ("mesh", "order", "values"),
    PointMasses: ("points", "weights", "overlaps", "outline"),
    Curve: (
        *("psi", "outline", "points", "s", "density"),
        *("potential", "bounds", "end_masses", "bias"),
    ),
    Paths: ("start", "step", "first", "tangent"),
}


def pack(
    prior: Distribution, proof: Proof | None, profiles: Mapping[str, Profile]
) -> dict[str, Array]:
    """The arrays of a result. The proof's ψ is that of the prior."""
    tree: dict[str, Any] = {"layer": getattr(prior, "layer", None)}
    match prior:
        case MeshPrior():
            boundary = prior.boundary if prior.boundary_mass else None
            tree["density"] = {
                "psi": prior.psi,
                "mode": prior.peak,
                "boundary": boundary,
            }
        case Curve():
            tree["curve"] = prior.with_bias(profiles)
        case PointMasses():
            tree["masses"] = prior
    if proof is not None:
        field = proof.field
        kind = "lagrange"
        if isinstance(field, FluxField):
            kind = "raviart-thomas" if field.weighted else "flux"
        tree["field"] = {"kind": kind, "order": field.order, "values": field.values}
        tree["path"] = proof.path
    tree["profiles"] = sampled_profiles(profiles, prior.outline)
    return dict(_flattened(tree, meshes=[]))


def _flattened(
    folder: Any, meshes: list[Mesh], path: str = ""
) -> Iterator[tuple[str, Array]]:
    """Each array under its path. A mesh is saved once, and named by its number."""
    if type(folder) in SAVED:
        folder = {name: getattr(folder, name) for name in SAVED[type(folder)]}
    for name, value in folder.items():
        if isinstance(value, (dict, *SAVED)):
            yield from _flattened(value, meshes, f"{path}{name}/")
        elif isinstance(value, Mesh):
            if value not in meshes:
                for key, array in pack_mesh(value).items():
                    yield f"meshes/{len(meshes)}/{key}", array
                meshes.append(value)
            yield path + name, np.array(meshes.index(value))
        elif value is not None:
            is_real = name not in ("kind", "order", "layer")
            yield path + name, np.asarray(value, float if is_real else None)


class Unpacker:
    """Rebuilds a prior of this many parameters, and checks that its arrays agree."""

    def __init__(self, root: Folder, dimension: int) -> None:
        self.root = root
        self.dimension = dimension
        self.meshes: dict[int, Mesh] = {}

    def mesh(self, folder: Folder, name: str, dimension: int) -> Mesh:
        index = int(folder.take(name, "i"))
        if index not in self.meshes:
            self.meshes[index] = unpack_mesh(self.root.folder(f"meshes/{index}"))
        fits = self.meshes[index].dimension == dimension
        folder.require(fits, name, f"should be a mesh of dimension {dimension}")
        return self.meshes[index]

    def outline(self, folder: Folder) -> Mesh | None:
        if "outline" not in folder:
            return None
        return self.mesh(folder, "outline", self.dimension)

    def order(self, folder: Folder, dimension: int, least: int = 1) -> int:
        order = int(folder.take("order", "i", within=(least, np.inf)))
        folder.require(order <= MAX_ORDER[dimension], "order", "is above the limit")
        return order

    def function(self, folder: Folder, dimension: int, **limits: Any) -> Function:
        mesh = self.mesh(folder, "mesh", dimension)
        order = self.order(folder, dimension)
        nodes = comb(order + dimension, order)
        values = folder.take("values", "f", mesh.size, nodes, **limits)
        return Function(mesh, order, values)

    def masses(self, folder: Folder) -> PointMasses:
        weights = folder.take("weights", "f", None, within=NONNEGATIVE)
        folder.require(weights.any(), "weights", "are all 0")
        count = len(weights)
        points = folder.take("points", "f", self.dimension, count)
        overlaps = folder.optional("overlaps", "f", count, count, within=NONNEGATIVE)
        return PointMasses(points, weights, self.outline(folder), overlaps)

    def density(self, folder: Folder) -> MeshPrior:
        psi = self.function(folder.folder("psi"), self.dimension)
        mode = folder.take("mode", "f", self.dimension)
        boundary = folder.folder("boundary")
        masses = self.masses(boundary) if boundary else None
        layer = self.root.optional("layer", "b", psi.mesh.size)
        return MeshPrior(psi, mode, masses, layer)

    def curve(self, folder: Folder) -> Curve:
        psi = self.function(folder.folder("psi"), 1)
        s = folder.take("s", "f", None)
        bounds = folder.take("bounds", "f", 2, self.dimension)
        end_masses = folder.take("end_masses", "f", 2, within=NONNEGATIVE)
        folder.require((np.diff(s) >= 0).all() and s[0] < s[-1], "s", "must ascend")
        folder.require((bounds[0] < bounds[1]).all(), "bounds", "must ascend")
        return Curve(
            points=folder.take("points", "f", self.dimension, len(s)),
            s=s,
            density=folder.take("density", "f", len(s), within=NONNEGATIVE),
            potential=folder.optional("potential", "f", len(s), within=None),
            psi=psi,
            outline=self.outline(folder),
            bounds=bounds,
            end_masses=tuple(end_masses.tolist()),
            layer=self.root.optional("layer", "b", psi.mesh.size),
            bias=folder.optional("bias", "f", len(s), within=None),
        )

    def prior(self) -> Distribution:
        if folder := self.root.folder("density"):
            return self.density(folder)
        if folder := self.root.folder("curve"):
            return self.curve(folder)
        if folder := self.root.folder("masses"):
            return self.masses(folder)
        raise InputError("the prior is missing")

    def proof(self, prior: Distribution, targets: int) -> Proof | None:
        """None for point masses, and for a result that was first saved in format 1."""
        folder = self.root.folder("field")
        if isinstance(prior, PointMasses) or not folder:
            return None
        field = self.field(folder, prior.psi.mesh, targets)
        path = self.path(self.root.folder("path")) if isinstance(prior, Curve) else None
        return Proof(prior.psi, field, path)

    def field(
        self, folder: Folder, mesh: Mesh, count: int
    ) -> LagrangeField | FluxField:
        p = mesh.dimension
        kind = str(folder.take("kind", "U"))
        known = kind in ("lagrange", "raviart-thomas", "flux")
        folder.require(known, "kind", "is no kind of field")
        order = self.order(folder, p, least=0 if kind == "lagrange" else 1)
        nodes = (comb(order + p, p), mesh.size) if order else ()
        if kind == "lagrange":
            return LagrangeField(folder.take("values", "f", count, p, *nodes), order)
        flux = Flux(order, folder.take("values", "f", count, 1 + p, *nodes))
        return FluxField(flux, weighted=kind == "raviart-thomas")

    def path(self, folder: Folder) -> Paths:
        start = folder.take("start", "f", None)
        count = len(start)
        step = folder.take("step", "f", count)
        first = folder.take("first", "f", self.dimension, count)
        tangent = folder.take("tangent", "f", self.dimension, None, count)
        folder.require(step.all(), "step", "has a piece of no length")
        folder.require(tangent.shape[1] <= MAX_ORDER[1], "tangent", "is too long")
        return Paths(1, np.zeros(count, int), start, step, first, tangent)

    def profiles(self) -> dict[str, Function]:
        folder = self.root.folder("profiles")
        names = dict.fromkeys(key.rpartition("/")[0] for key in folder)
        return {
            name: self.function(folder.folder(name), self.dimension, within=None)
            for name in names
        }
