"""Where `tighten` starts: its first mesh, and its first curves."""

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.direction import prior_information
from femprior.bounds.fisher.flux_form import ROUNDING, FluxForm
from femprior.distributions import Curve, MeshPrior
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.fem.boundary_layers import too_small
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.tighten.primal import quadrature_masses
from femprior.worst_case.tighten.reshape import finite_information

SAMPLES = 1024  # of Θ, among which the hardest point is sought
MAX_CELL_MASS = 0.3  # of the ground state, in one cell of the first mesh


def centred_form(problem: Problem, ground: Result) -> FluxForm:
    """The form whose centre is the mean of the targets under the ground state."""
    points, masses = _point_masses(ground)
    return FluxForm(problem, np.nan_to_num(problem.target_values(points)) @ masses)


def first_mesh(problem: Problem, ground: Result) -> Mesh:
    """The domain's mesh, refined until the ground state spreads over several cells."""
    mesh = problem.resolved_mesh
    p = mesh.dimension
    points, masses = _point_masses(ground)
    uniform_variance = p**2 / ((p + 1) ** 2 * (p + 2))  # on the reference cell
    # A prior on a curve is narrow in every cell, so only heavy cells count for it.
    notable = 0.01 if ground.curve is None else MAX_CELL_MASS / 2
    while True:
        cells, reference = locate(mesh, points)
        moments = [
            np.bincount(cells + 1, masses * power, mesh.size + 1)[1:]
            for power in (1, *reference, *reference**2)
        ]
        mass, first, second = np.split(np.array(moments), [1, 1 + p])
        means = first / np.maximum(mass, TINY)
        variance = (second / np.maximum(mass, TINY) - means**2).sum(axis=0)
        narrow = (variance < uniform_variance / 5) & (mass[0] > notable)
        heavy = mass[0] > MAX_CELL_MASS
        several_points = mass[0] > 2 * masses.max()
        marked = (narrow | heavy) & several_points & ~too_small(mesh)
        if not marked.any():
            return mesh
        mesh = refine(mesh, marked)


def curve_of_ground_state(curve: Curve) -> Array:
    """The points (p, m) of a ground state's curve that carry its mass."""
    support = np.flatnonzero(curve.density > 1e-8 * curve.density.max())
    return curve.points[:, max(support[0] - 1, 0) : support[-1] + 2]


def hardest_segment(problem: Problem) -> Array:
    """The ends (p, 2) of a segment where the local bound ∇βᵀ(nF + G)⁻¹∇β is largest.

    It runs for two standard errors each way, in the least favourable direction.
    """
    theta = problem.domain.sample(SAMPLES)
    A = finite_information(problem, theta).T + prior_information(problem)
    gradients = np.nan_to_num(problem.target_gradients(theta), posinf=0, neginf=0).T
    A *= 1 + ROUNDING * np.eye(problem.dimension)
    fields = np.linalg.solve(A, gradients)
    variances, axes = np.linalg.eigh(gradients.mT @ fields)
    best = variances[:, -1].argmax()
    v = fields[best] @ axes[best, :, -1] / np.sqrt(variances[best, -1] + TINY)
    return problem.domain.project(theta[:, [best]] + np.outer(v, [-2, 2]))


def _point_masses(result: Result) -> tuple[Array, Array]:
    """Points (p, m) inside Θ and masses (m,) that stand for a result's prior."""
    prior = result.distribution
    if isinstance(prior, Curve):
        points = prior.points
        masses = prior.density * np.gradient(prior.s)
    else:
        assert isinstance(prior, MeshPrior)
        reference, masses = quadrature_masses(prior.psi)
        points = prior.psi.mesh.at(reference).reshape(len(reference), -1)
        masses = masses.ravel()
    kept = masses > 1e-6 * masses.max()
    return points[:, kept], masses[kept] / masses[kept].sum()
