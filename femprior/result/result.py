"""The one kind of result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import skfem
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.certificate.gill_levit import Terms
from femprior.certificate.proof import Proof
from femprior.distributions import (
    Curve,
    Distribution,
    MeshPrior,
    PointMasses,
    Profile,
    at_coordinates,
)
from femprior.result import files
from femprior.result.skfem_mesh import skfem_mesh
from femprior.result.summary import summary
from femprior.storage.atomic import PathLike
from femprior.storage.export import export

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A lower bound on the mean-square error, and the prior that proves it.

    `profiles` holds functions of θ that go with the prior: "potential" (n·M), "volume" (√det g),
    "bias" (or "bias0", "bias1", … for several targets) and "risk".

    `proof` holds the prior's root and the fields of a Fisher bound, for `verify`.
    """

    method: str
    bound: float
    discretization_error: float
    converged: bool
    unknowns: int
    solver: str
    n: float
    names: tuple[str, ...]
    targets: tuple[str, ...]
    distribution: Distribution
    proof: Proof | None = None
    energy: float | None = None
    terms: Terms | None = None
    ceiling: float | None = None
    upper: float | None = None
    matrix: Array | None = None
    order: int | None = None
    hint: str | None = None
    profiles: Mapping[str, Profile] = field(default_factory=dict)

    @property
    def rmse(self) -> float:
        """The root of `bound`, in the target's units."""
        return sqrt(self.bound)

    @property
    def prior(self) -> Distribution:
        """The prior. Call it for the density, `prior(x, y, ...)`; point masses have `.points`, `.weights`."""
        return self.distribution

    @property
    def mode(self) -> Array:
        """The point (p,) where the prior peaks."""
        return self.distribution.peak

    @property
    def curve(self) -> Curve | None:
        """The curve that carries the prior, if it lives on one."""
        return self.distribution if isinstance(self.distribution, Curve) else None

    @cached_property
    def mesh(self) -> skfem.Mesh | None:
        """The final mesh, in the user's coordinates. For a curve it is the mesh of its parameter s."""
        if isinstance(self.distribution, MeshPrior | Curve):
            return skfem_mesh(self.distribution.psi.mesh)
        return None

    def wavefunction(self, *theta: ArrayLike) -> Array:
        """√ρ = ψ / (det g)^¼, the root of `invariant_prior`."""
        prior = self.distribution
        if not isinstance(prior, MeshPrior):
            prior(*theta)  # says why there is no density

        def root(points: Array) -> Array:
            psi = prior.psi(points)
            if "volume" in self.profiles and (inside := psi != 0).any():
                with np.errstate(divide="ignore"):
                    psi[inside] /= np.sqrt(
                        np.abs(self.profiles["volume"](points[:, inside]))
                    )
            return psi

        return at_coordinates(root, len(self.names), theta)

    def invariant_prior(self, *theta: ArrayLike) -> Array:
        """ρ = π / √det g, the density per unit of the metric's volume. With no metric it is `prior`."""
        return self.wavefunction(*theta) ** 2

    def to_dict(self) -> dict[str, Any]:
        """The numbers and names, as Python's own types, under the names of their attributes."""
        plain: dict[str, Any] = files.plain_attributes(self) | {
            "rmse": self.rmse,
            "mode": self.mode.tolist(),
        }
        if self.terms is not None:
            plain["terms"] = Terms(*plain["terms"])._asdict()
        prior = self.distribution
        if isinstance(prior, PointMasses):
            plain["prior"] = {
                "points": prior.points.tolist(),
                "weights": prior.weights.tolist(),
            }
        elif prior.boundary_mass:
            plain["boundary_mass"] = prior.boundary_mass
        if isinstance(prior, Curve):
            plain["curve"] = {
                name: getattr(prior, name).tolist()
                for name in ("points", "s", "density")
            }
        return plain

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the prior on these axes, or in a new figure. Further panels share their place."""
        from femprior.plotting.canvas import brief
        from femprior.plotting.prior import draw
        from femprior.plotting.scene import Scene

        words = {*self.targets, *re.findall(r"\w+", " ".join(self.targets))}
        named = tuple(i for i, name in enumerate(self.names) if name in words)
        names = tuple(map(brief, self.names))
        scene = Scene(names, self.profiles, self.energy, self.bound, named)
        return draw(self.distribution, scene, ax)

    def save(self, path: PathLike) -> None:
        """Write a .npz file for `femprior.load`, a mesh file such as .vtu for ParaView, or a .csv table."""
        if files.require_result_format(Path(path).suffix) == ".npz":
            plain = files.plain_attributes(self)
            files.write(path, plain, self.distribution, self.proof, self.profiles)
        else:
            export(path, self.distribution, self.profiles, self.names)

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"Result of {self.method}",
                *(f"  {a:<12}{b}" for a, b in summary(self).items()),
            ]
        )


def load(path: PathLike) -> Result:
    """The result that `Result.save` wrote to a .npz file. Nothing in the file is run."""
    arguments = files.read(path)
    if "terms" in arguments:
        arguments["terms"] = Terms(*arguments["terms"])
    return Result(**arguments)
