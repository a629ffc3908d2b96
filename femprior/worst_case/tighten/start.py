"""Where `tighten` starts: its first mesh, and its first curves."""

import numpy as np

from femprior.arrays import Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.distributions import Curve, MeshPrior
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine, too_small
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.tighten.primal import quadrature_masses


def centred_form(problem: Problem, known: Result) -> FluxForm:
    """The form whose centre is the targets' value at the mode of a known prior."""
    mode = np.reshape(known.mode, (-1, 1))
    return FluxForm(problem, problem.targets.values(mode)[:, 0])


def first_mesh(problem: Problem, known: Result) -> Mesh:
    """The domain's mesh, refined until a known density spreads over several cells."""
    mesh = problem.features.mesh
    if not isinstance(known.distribution, MeshPrior):
        return mesh
    psi = known.distribution.psi
    reference, masses = quadrature_masses(psi)
    kept = masses > 1e-6 * masses.max()
    points = psi.mesh.at(reference)[:, kept]
    # The volume over which the prior is spread is 1 / ∫ψ⁴.
    spread = 1 / np.vdot(masses, psi.at(reference) ** 2) / mesh.scale.prod()
    while True:
        cells = locate(mesh, points)[0]
        heavy = np.bincount(cells + 1, masses[kept], mesh.size + 1)[1:] > 0.01
        marked = heavy & (mesh.flat_volumes() > spread / 2) & ~too_small(mesh)
        if not marked.any():
            return mesh
        mesh = refine(mesh, marked)


def curve_of_ground_state(curve: Curve) -> Array:
    """The points (p, m) of a ground state's curve that carry its mass."""
    support = np.flatnonzero(curve.density > 1e-8 * curve.density.max())
    return curve.points[:, max(support[0] - 1, 0) : support[-1] + 2]
