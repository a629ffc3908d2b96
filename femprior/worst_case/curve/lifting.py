"""A result on a curve, restated as one for the whole problem."""

from dataclasses import replace

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Curve, MeshPrior
from femprior.domains.domain import MAX_MESHED
from femprior.domains.paths import Paths
from femprior.domains.region import Region
from femprior.problem import Problem
from femprior.problem.submodel import information_on
from femprior.result import Result

POINTS = 800  # that a result lists along the curve, if it has few cells


def lifted(problem: Problem, path: Paths, result: Result) -> Result:
    """The result of the submodel on this path, with its prior placed in Θ."""
    assert isinstance(result.distribution, MeshPrior) and result.proof is not None
    return replace(
        result,
        names=problem.names,
        targets=problem.targets.names,
        distribution=_on_path(problem, path, result.distribution),
        proof=replace(result.proof, path=path),
        profiles={},
    )


def _on_path(problem: Problem, path: Paths, prior: MeshPrior) -> Curve:
    psi = prior.psi
    reference = np.linspace(0, 1, max(POINTS // psi.mesh.size, 16) + 1)[None]
    end_masses: Array = np.zeros(2)
    if prior.boundary is not None:
        # ψ jumps at the thin cells of the ends, so the points keep inside their cells.
        reference = reference.clip(1e-7, 1 - 1e-7)
        at_last = prior.boundary.points[0] > path.ends.mean()
        end_masses = np.bincount(at_last, prior.boundary.weights, 2)
    s = psi.mesh.at(reference).ravel()
    kept = np.argsort(s)
    kept = kept[np.diff(s[kept], prepend=-np.inf) > 1e-14 * np.abs(s).max()]

    domain = problem.domain
    points, tangents = path.at(s[kept])
    points = Region(domain).clipped(points)
    return Curve(
        points=points,
        s=s[kept],
        density=psi.at(reference).ravel()[kept] ** 2,
        potential=problem.n * information_on(problem, points, tangents),
        psi=psi,
        outline=domain.mesh if domain.dimension <= MAX_MESHED else None,
        bounds=domain.bounds,
        end_masses=(float(end_masses[0]), float(end_masses[1])),
        layer=prior.layer,
    )
