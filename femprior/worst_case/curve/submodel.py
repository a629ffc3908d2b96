"""A curve in Θ as a problem with one parameter, whose bounds are bounds for the whole problem."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior
from femprior.domains.domain import MAX_MESHED
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import Meshed
from femprior.fields import Field
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.paths import Paths

SHORTEST = 1e-5  # of the curve: a shorter piece gets no cell, and is left to the checked quadrature
POINTS = 200  # at least, that a result lists along the curve, and as many again by the prior's mass


@dataclass(frozen=True)
class Submodel:
    """The parameter s of one continuous curve θ(s), which must lie in Θ.

    Its information θ'ᵀFθ' and its target β(θ(s)) are those of the curve as it is given, so the bounds hold
    however the curve was found.
    """

    flow: Flow
    path: Paths

    def problem(self, direction: float | None = 1) -> Problem:
        """With direction 1 the field is the curve's tangent; with None its length is free."""
        low, high = self.path.ends[:, 0]
        joints = self.path.lows[np.diff(self.path.lows, prepend=low) > SHORTEST * (high - low)]
        nodes = np.concatenate([[low], joints[joints < high - SHORTEST * (high - low)], [high]])
        cells = np.arange(len(nodes) - 1) + np.array([[0], [1]])
        return Problem(
            Meshed(Mesh.from_cells(nodes[None], cells)),
            Field(self._information, (), "fisher", "fisher"),
            n=self.flow.problem.n,
            target=Field(self._target, (), "target", "target", slope=self._slope()),
            direction=direction,
        )

    def lifted(self, result: Result) -> Result:
        """A result for `problem()`, as one for the whole problem."""
        whole, prior = self.flow.problem, result.distribution
        assert isinstance(prior, MeshPrior)
        s = _listed(prior)
        points, tangent = self.path.at(s)
        curve = Curve(
            points=self.flow.region.clipped(points),
            s=s,
            density=prior(s),
            potential=whole.n * self.flow.information(points, tangent),
            psi=prior.psi,
            outline=whole.domain.mesh if whole.dimension <= MAX_MESHED else None,
            bounds=whole.domain.bounds,
        )
        profiles = {"potential": partial(_potential, self.flow)}
        return replace(
            result, names=whole.names, targets=whole.target_names, distribution=curve, profiles=profiles
        )

    def _information(self, s: Array, roots: Array | None) -> Array:
        return self.flow.information(*self.path.at(s[0]))

    def _target(self, s: Array, roots: Array | None) -> Array:
        return self.flow.target(self.path.at(s[0])[0])

    def _slope(self) -> Array | None:
        """dβ/ds (1,), if it is constant but for rounding; then its least size."""
        if (u := self.flow.problem.linear_targets) is None:
            return None
        rates = np.tensordot(u[0], self.path.tangent, 1)
        mean = rates[0].mean()
        spread = (np.abs(rates[0] - mean) + np.abs(rates[1:]).sum(axis=0)).max()
        return np.array([mean - np.sign(mean) * spread]) if spread < 1e-13 * abs(mean) else None


def _listed(prior: MeshPrior) -> Array:
    """Ascending values of s that show both the whole curve and the prior, however narrow."""
    mesh = prior.psi.mesh
    even = np.linspace(mesh.vertices.min(), mesh.vertices.max(), POINTS + 1)
    heavy = np.flatnonzero(np.abs(prior.psi.values).max(axis=1) > 1e-4 * np.abs(prior.psi.values).max())
    steps = max(4 * POINTS // len(heavy), 4)
    fine = mesh.at(np.arange(steps + 1)[None] / steps, heavy).ravel()
    s = np.sort(np.concatenate([even, fine])).clip(even[0], even[-1])
    return s[np.diff(s, prepend=-np.inf) > 1e-14 * np.abs(even).max()]


def _potential(flow: Flow, theta: Array) -> Array:
    """nM at points (p, m)."""
    with np.errstate(invalid="ignore"):
        return flow.problem.n * flow.information(theta, flow.velocity(theta))
