"""A result on a curve, as one for the whole problem."""

from dataclasses import replace
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior
from femprior.domains.domain import MAX_MESHED
from femprior.domains.paths import Paths
from femprior.result import Result
from femprior.worst_case.curve.flow import Flow

POINTS = 200  # at least, that a result lists along the curve, and as many again by the prior's mass


def lifted(flow: Flow, path: Paths, result: Result) -> Result:
    """The result of the submodel on this path, with its prior placed in Θ."""
    whole, prior = flow.problem, result.distribution
    assert isinstance(prior, MeshPrior) and result.proof is not None
    s = _listed(prior)
    points, tangent = path.at(s)
    curve = Curve(
        points=flow.region.clipped(points),
        s=s,
        density=prior(s),
        potential=whole.n * flow.information(points, tangent),
        psi=prior.psi,
        outline=whole.domain.mesh if whole.dimension <= MAX_MESHED else None,
        bounds=whole.domain.bounds,
    )
    return replace(
        result,
        names=whole.names,
        targets=whole.target_names,
        distribution=curve,
        proof=replace(result.proof, path=path),
        profiles={"potential": partial(_potential, flow)},
    )


def _listed(prior: MeshPrior) -> Array:
    """Ascending values of s that show both the whole curve and the prior, however narrow."""
    mesh = prior.psi.mesh
    even = np.linspace(mesh.vertices.min(), mesh.vertices.max(), POINTS + 1)
    heavy = np.flatnonzero(
        np.abs(prior.psi.values).max(axis=1) > 1e-4 * np.abs(prior.psi.values).max()
    )
    steps = max(4 * POINTS // len(heavy), 4)
    fine = mesh.at(np.arange(steps + 1)[None] / steps, heavy).ravel()
    s = np.sort(np.concatenate([even, fine])).clip(even[0], even[-1])
    return s[np.diff(s, prepend=-np.inf) > 1e-14 * np.abs(even).max()]


def _potential(flow: Flow, theta: Array) -> Array:
    """nM at points (p, m)."""
    with np.errstate(invalid="ignore"):
        return flow.problem.n * flow.information(theta, flow.velocity(theta))
