"""What the ground state tells about where to start."""

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.distributions import Curve, MeshPrior
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.fem.boundary_layers import too_small
from femprior.fem.element import quadrature
from femprior.problem import Problem
from femprior.result import Result

HEAVIEST = 0.3  # the share of the ground state that one cell of the first mesh may hold
NOTABLE, HUDDLED = (
    0.01,
    0.2,
)  # nor may a cell hold this share with so little of a uniform mass's variance
NEARLY_BEST = 2  # times tol: with a smaller share of P in its energy, the ground state may be good enough


def centred(problem: Problem, ground: Result) -> FluxForm:
    """The setting whose centre is the targets' mean under the ground state."""
    points, masses = _masses(ground)
    return FluxForm(problem, np.nan_to_num(problem.target_values(points)) @ masses)


def nearly_best(ground: Result, tol: float) -> bool:
    """Whether n is so large that the ground state may be within tol of the best."""
    return bool(
        ground.terms
        and ground.energy
        and NEARLY_BEST * tol * ground.energy > ground.terms.P
    )


def first_mesh(problem: Problem, ground: Result) -> Mesh:
    """The domain's mesh, halved until the ground state is spread over several cells."""
    mesh, (points, masses) = problem.resolved_mesh, _masses(ground)
    p, notable = mesh.dimension, NOTABLE if ground.curve is None else HEAVIEST / 2
    while True:
        cells, reference = locate(mesh, points)
        held, *sums = (
            np.bincount(cells + 1, masses * a, mesh.size + 1)[1:]
            for a in (1, *reference, *reference**2)
        )
        variance = sum(sums[p:]) - sum(np.square(sums[:p])) / np.maximum(held, TINY)
        huddled = (variance < HUDDLED * p**2 / ((p + 1) ** 2 * (p + 2)) * held) & (
            held > notable
        )
        coarse = (
            (huddled | (held > HEAVIEST)) & (held > 2 * masses.max()) & ~too_small(mesh)
        )
        if not coarse.any():
            return mesh
        mesh = refine(mesh, coarse)


def _masses(result: Result) -> tuple[Array, Array]:
    """Points (p, m) inside Θ and masses (m,) that stand for a result's prior."""
    prior = result.distribution
    if isinstance(prior, Curve):
        points, masses = prior.points, prior.density * np.gradient(prior.s)
    else:
        assert isinstance(prior, MeshPrior)
        mesh = prior.psi.mesh
        reference, weights = quadrature(mesh.dimension, 2 * prior.psi.order)
        points = mesh.at(reference).reshape(mesh.dimension, -1)
        masses = (
            prior.psi.at(reference) ** 2 * weights * mesh.geometry(reference)[1]
        ).ravel()
    held = masses > 1e-6 * masses.max()
    return points[:, held], masses[held] / masses[held].sum()
