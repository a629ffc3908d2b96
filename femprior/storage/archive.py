"""A prior, its proof and its profiles as named arrays, and back."""

from collections.abc import Mapping
from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.certificate.proof import FluxField, LagrangeField, Proof
from femprior.distributions import Curve, Distribution, MeshPrior, PointMasses, Profile
from femprior.domains.archive import mesh_from_arrays, mesh_to_arrays
from femprior.domains.mesh import Mesh
from femprior.domains.paths import Paths
from femprior.errors import InputError
from femprior.fem.flux import Flux
from femprior.fem.function import Function
from femprior.storage.container import Folder, nested
from femprior.storage.sampling import sampled_profiles

# No solver goes this high; a file that does would only keep `load` busy.
MAX_ORDER = {1: 64, 2: 32, 3: 16}


class Packer:
    """Collects the arrays of a prior. A mesh that functions share is kept once."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.meshes: list[Mesh] = []

    def put(self, folder: str, **arrays: object) -> None:
        """Keep as real numbers those that are not None."""
        given = {
            key: np.asarray(value, float)
            for key, value in arrays.items()
            if value is not None
        }
        self.arrays |= nested(folder, given)

    def mesh(self, name: str, mesh: Mesh | None) -> None:
        if mesh is None:
            return
        if mesh not in self.meshes:
            self.arrays |= nested(f"meshes/{len(self.meshes)}", mesh_to_arrays(mesh))
            self.meshes.append(mesh)
        self.arrays[name] = np.array(self.meshes.index(mesh))

    def function(self, name: str, function: Function) -> None:
        self.mesh(f"{name}/mesh", function.mesh)
        self.arrays[f"{name}/order"] = np.array(function.order, int)
        self.put(name, values=function.values)

    def masses(self, name: str, masses: PointMasses | None) -> None:
        if masses is not None and masses.weights.any():
            self.put(name, points=masses.points, weights=masses.weights)
            self.put(name, overlaps=masses.overlaps)
            self.mesh(f"{name}/outline", masses.outline)

    def proof(self, proof: Proof) -> None:
        """The fields and the path. The proof's ψ is that of the prior."""
        field = proof.field
        kind = "lagrange"
        if isinstance(field, FluxField):
            kind = "raviart-thomas" if field.weighted else "flux"
        self.arrays["field/kind"] = np.array(kind)
        self.arrays["field/order"] = np.array(field.order, int)
        self.put("field", values=field.values)
        if (path := proof.path) is not None:
            self.put("path", start=path.start, step=path.step)
            self.put("path", first=path.first, tangent=path.tangent)


def pack(
    prior: Distribution,
    proof: Proof | None,
    profiles: Mapping[str, Profile],
) -> dict[str, Array]:
    packer = Packer()
    match prior:
        case MeshPrior():
            packer.function("density/psi", prior.psi)
            packer.put("density", mode=prior.peak)
            packer.masses("density/boundary", prior.boundary)
        case Curve():
            packer.function("curve/psi", prior.psi)
            packer.mesh("curve/outline", prior.outline)
            packer.put("curve", points=prior.points, s=prior.s, density=prior.density)
            packer.put(
                "curve",
                potential=prior.potential,
                bounds=prior.bounds,
                end_masses=prior.end_masses,
            )
            packer.put("curve", bias=prior.with_bias(profiles).bias)
        case PointMasses():
            packer.masses("masses", prior)
    if not isinstance(prior, PointMasses) and prior.layer is not None:
        packer.arrays["layer"] = prior.layer
    if proof is not None:
        packer.proof(proof)
    for name, function in sampled_profiles(profiles, prior.outline).items():
        packer.function(f"profiles/{name}", function)
    return packer.arrays


class Unpacker:
    """Rebuilds a prior of this many parameters, and checks that its arrays agree."""

    def __init__(self, root: Folder, dimension: int) -> None:
        self.root = root
        self.dimension = dimension
        self.meshes: dict[int, Mesh] = {}

    def mesh(self, folder: Folder, name: str, dimension: int) -> Mesh:
        index = int(folder.take(name, "i"))
        if index not in self.meshes:
            self.meshes[index] = mesh_from_arrays(self.root.folder(f"meshes/{index}"))
        if self.meshes[index].dimension != dimension:
            raise InputError(
                f"'{folder.path}{name}' should be a mesh of dimension {dimension}"
            )
        return self.meshes[index]

    def outline(self, folder: Folder) -> Mesh | None:
        if "outline" not in folder:
            return None
        return self.mesh(folder, "outline", self.dimension)

    def order(self, folder: Folder, dimension: int, least: int = 1) -> int:
        order = int(folder.take("order", "i", low=least))
        if order > MAX_ORDER[dimension]:
            raise InputError(
                f"'{folder.path}order' is {order}, above the limit of "
                f"{MAX_ORDER[dimension]}"
            )
        return order

    def function(self, folder: Folder, dimension: int, finite: bool = True) -> Function:
        mesh = self.mesh(folder, "mesh", dimension)
        order = self.order(folder, dimension)
        nodes = comb(order + dimension, order)
        values = folder.take("values", "f", mesh.size, nodes, finite=finite)
        return Function(mesh, order, values)

    def masses(self, folder: Folder) -> PointMasses:
        weights = folder.take("weights", "f", None, low=0)
        if not weights.any():
            raise InputError(f"'{folder.path}weights' are all 0")
        count = len(weights)
        points = folder.take("points", "f", self.dimension, count)
        overlaps = None
        if "overlaps" in folder:
            overlaps = folder.take("overlaps", "f", count, count, low=0)
        return PointMasses(points, weights, self.outline(folder), overlaps)

    def layer(self, psi: Function) -> Array | None:
        if "layer" not in self.root:
            return None
        return self.root.take("layer", "b", psi.mesh.size)

    def density(self, folder: Folder) -> MeshPrior:
        psi = self.function(folder.folder("psi"), self.dimension)
        mode = folder.take("mode", "f", self.dimension)
        boundary = folder.folder("boundary")
        masses = self.masses(boundary) if boundary else None
        return MeshPrior(psi, mode, masses, self.layer(psi))

    def curve(self, folder: Folder) -> Curve:
        psi = self.function(folder.folder("psi"), 1)
        s = folder.take("s", "f", None)
        bounds = folder.take("bounds", "f", 2, self.dimension)
        if (np.diff(s) < 0).any() or s[0] == s[-1] or (bounds[0] >= bounds[1]).any():
            raise InputError("'curve/s' and 'curve/bounds' must ascend")
        first, last = folder.take("end_masses", "f", 2, low=0).tolist()
        along = {
            key: folder.take(key, "f", len(s), finite=False)
            for key in ("potential", "bias")
            if key in folder
        }
        return Curve(
            points=folder.take("points", "f", self.dimension, len(s)),
            s=s,
            density=folder.take("density", "f", len(s), low=0),
            potential=along.get("potential"),
            psi=psi,
            outline=self.outline(folder),
            bounds=bounds,
            end_masses=(first, last),
            layer=self.layer(psi),
            bias=along.get("bias"),
        )

    def prior(self) -> Distribution:
        for name, read in (
            ("density", self.density),
            ("curve", self.curve),
            ("masses", self.masses),
        ):
            if folder := self.root.folder(name):
                return read(folder)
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
        self,
        folder: Folder,
        mesh: Mesh,
        count: int,
    ) -> LagrangeField | FluxField:
        p = mesh.dimension
        kind = str(folder.take("kind", "U"))
        if kind not in ("lagrange", "raviart-thomas", "flux"):
            raise InputError(f"'field/kind' is {kind!r:.40}, which is no kind of field")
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
        if not step.all() or tangent.shape[1] > MAX_ORDER[1]:
            raise InputError("'path/' has a piece of no length or too high a degree")
        return Paths(1, np.zeros(count, int), start, step, first, tangent)

    def profiles(self) -> dict[str, Function]:
        folder = self.root.folder("profiles")
        names = dict.fromkeys(key.rpartition("/")[0] for key in folder)
        return {
            name: self.function(folder.folder(name), self.dimension, finite=False)
            for name in names
        }
