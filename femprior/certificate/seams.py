"""A proof of unknown origin, fitted to the circles of a problem.

A mesh holds a circle as an interval. Its seam is where the two ends are joined.
"""

from dataclasses import replace

import numpy as np

from femprior.certificate.proof import Proof
from femprior.domains.boxes import recut
from femprior.domains.mesh import Mesh
from femprior.problem import Problem


def cut_like(problem: Problem, mesh: Mesh) -> Problem:
    """The same problem, with its circles cut where the mesh begins."""
    domain = problem.domain
    lows = mesh.vertices.min(axis=1)
    moved = np.abs(lows - domain.bounds[0]) > mesh.rounding * mesh.scale
    if not (moved & domain.periodic).any():
        return problem
    return problem.replace(domain=recut(domain, lows))


def with_true_seams(problem: Problem, proof: Proof) -> Proof:
    """The proof, cut open along each seam that Θ's own mesh lacks.

    Flux through such a seam then counts as a leak.
    """
    mesh = proof.psi.mesh
    widths = np.ptp(mesh.vertices, axis=1)
    misfits = np.abs(widths - np.ptp(problem.domain.bounds, axis=0)) / mesh.scale
    periodic = tuple(
        axis
        for axis in mesh.periodic
        if axis in problem.domain.mesh.periodic and misfits[axis] <= mesh.rounding
    )
    return replace(proof, psi=replace(proof.psi, mesh=replace(mesh, periodic=periodic)))
