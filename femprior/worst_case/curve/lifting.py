"""A result on a curve, restated as one for the whole problem."""

from dataclasses import replace
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior
from femprior.domains.domain import MAX_MESHED
from femprior.domains.paths import Paths
from femprior.fem.function import Function
from femprior.result import Result
from femprior.worst_case.curve.flow import Flow

POINTS = 200  # evenly spaced, that a result lists along the curve


def lifted(flow: Flow, path: Paths, result: Result) -> Result:
    """The result of the submodel on this path, with its prior placed in Θ."""
    prior = result.distribution
    assert isinstance(prior, MeshPrior) and result.proof is not None
    s = _sample_points(prior.psi)
    return replace(
        result,
        names=flow.problem.names,
        targets=flow.problem.target_names,
        distribution=curve_prior(flow, path, prior.psi, s, prior(s)),
        proof=replace(result.proof, path=path),
        profiles={"potential": partial(_potential, flow)},
    )


def curve_prior(
    flow: Flow, path: Paths, psi: Function, s: Array, density: Array
) -> Curve:
    """The prior ψ² on a path, with its density (m,) listed at ascending s (m,)."""
    domain = flow.problem.domain
    points, tangents = path.at(s)
    return Curve(
        points=flow.region.clipped(points),
        s=s,
        density=density,
        potential=flow.problem.n * flow.information(points, tangents),
        psi=psi,
        outline=domain.mesh if domain.dimension <= MAX_MESHED else None,
        bounds=domain.bounds,
    )


def _sample_points(psi: Function) -> Array:
    """Ascending values of s that show the whole curve, and a prior however narrow."""
    mesh = psi.mesh
    even = np.linspace(mesh.vertices.min(), mesh.vertices.max(), POINTS + 1)
    heights = np.abs(psi.values).max(axis=1)
    visible = np.flatnonzero(heights > 1e-4 * heights.max())
    steps = max(4 * POINTS // len(visible), 4)
    fine = mesh.at(np.arange(steps + 1)[None] / steps, visible).ravel()
    s = np.sort(np.concatenate([even, fine])).clip(even[0], even[-1])
    distinct = np.diff(s, prepend=-np.inf) > 1e-14 * np.abs(even).max()
    return s[distinct]


def _potential(flow: Flow, theta: Array) -> Array:
    """nM at points (p, m)."""
    with np.errstate(invalid="ignore"):
        return flow.problem.n * flow.information(theta, flow.velocity(theta))
