"""A problem on a curve θ(s), with s as its one parameter."""

from dataclasses import replace

import numpy as np

from femprior.arrays import Array, in_batches
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import Meshed
from femprior.domains.paths import Paths
from femprior.domains.region import Region
from femprior.errors import InputError
from femprior.fields import Field
from femprior.models.regularity import Steps
from femprior.problem.problem import Problem
from femprior.problem.semidefinite import information_along
from femprior.resolution.survey import Resolution

# A piece shorter than this share of the curve gets no cell of its own.
SHORTEST = 1e-5
# A target counts as affine in s if its slope varies by less than this share.
SLOPE_ROUNDING = 1e-13


class Submodel(Problem):
    """The problem with the information θ'ᵀFθ' and the targets β(θ(s)) of a curve.

    With `direction` 1 the field is the curve's tangent; with None its length is free.
    """

    whole: Problem
    path: Paths
    region: Region

    def __init__(
        self, whole: Problem, path: Paths, direction: Array | float | None = None
    ) -> None:
        vars(self).update(whole=whole, path=path, region=Region(whole.domain))
        count = len(whole.targets.names)
        super().__init__(
            Meshed(self._curve_mesh()),
            Field(self._curve_information, (), "fisher", "fisher"),
            n=whole.n,
            target=Field(
                self._curve_targets,
                (count,),
                "target",
                "target",
                slope=self._curve_slope(),
            ),
            direction=direction,
        )
        vars(self)["features"] = replace(self.features, survey=self._survey)

    @property
    def steps(self) -> Steps:
        return self.whole.steps

    def target_rounding(self, point: Array, reach: Array | float = 0.0) -> float:
        """The rounding of θ(s) counts, which on a short curve far exceeds that of s."""
        tangent = self.path.at(point[0])[1]
        return self.whole.target_rounding(self.at(point[0]), np.abs(point * tangent))

    def require_regular(self) -> None:
        """Refuse also a jump that only this curve meets."""
        self.whole.require_regular()
        for part, own in zip(self.whole.parts, self.features.resolutions, strict=False):
            if own.jumps.size:
                part.refuse_jump(self.at(own.jumps[0, :1])[:, 0])
            if (own.noise > 4 * part.resolution.noise).any() and own.is_noisy:
                raise InputError(
                    "The model changes too often along the hardest curve to be "
                    "followed. Smooth it."
                )

    def _survey(self) -> list[Resolution]:
        """The resolutions along the curve.

        A step in the model counts as rounding only up to the size that was found on Θ,
        because only that size is taken off the bound.
        """
        mesh = self.domain.mesh
        found = []
        for part in self.whole.parts:
            subject = replace(part.subject.along(self.at), exact=True)
            found.append(Resolution(subject, mesh, part.resolution))
        return found + [
            Resolution(subject.along(self.at), mesh)
            for subject in self.whole.coefficients
        ]

    def at(self, s: Array) -> Array:
        return self.region.clipped(self.path.at(s)[0])

    def _curve_information(self, s: Array, roots: Array | None) -> Array:
        points, tangents = self.path.at(s[0])
        return information_on(self.whole, self.region.clipped(points), tangents)

    def _curve_targets(self, s: Array, roots: Array | None) -> Array:
        return self.whole.targets.values(self.at(s[0]))

    def _curve_slope(self) -> Array | None:
        """The least dβ/ds (1, 1) of a single target, if only rounding makes it vary."""
        if (gradients := self.whole.targets.slope) is None or len(gradients) > 1:
            return None
        rates = np.tensordot(gradients[0], self.path.tangent, 1)
        mean = rates[0].mean()
        spread = (np.abs(rates[0] - mean) + np.abs(rates[1:]).sum(axis=0)).max()
        if not spread < SLOPE_ROUNDING * abs(mean):
            return None
        return np.array([[mean - np.sign(mean) * spread]])

    def _curve_mesh(self) -> Mesh:
        """The mesh in s, with a vertex at each joint."""
        low, high = self.path.ends[:, 0]
        least = SHORTEST * (high - low)
        joints = self.path.lows[np.diff(self.path.lows, prepend=low) > least]
        nodes = np.concatenate([[low], joints[joints < high - least], [high]])
        cells = np.arange(len(nodes) - 1) + np.array([[0], [1]])
        mesh = Mesh.from_cells(nodes[None], cells)
        closed = mesh.size > 1 and self.region.is_closed(self.path)
        return replace(mesh, periodic=(0,)) if closed else mesh


def information_on(problem: Problem, theta: Array, v: Array) -> Array:
    """vᵀFv (m,) for points and vectors (p, m)."""

    @np.errstate(all="ignore")
    def quadratic_form(pairs: Array) -> Array:
        points, vectors = pairs
        F = problem.information(points, strict=False)
        return information_along(F, vectors[None])

    return in_batches(quadratic_form, np.array([theta, v]), len(theta) ** 2)
