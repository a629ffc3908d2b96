"""Where `tighten` starts: its first mesh, and its first curves."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.distributions import Curve, MeshPrior
from femprior.domains.locate import locate
from femprior.domains.mesh import Mesh, inset
from femprior.domains.refine import Edges, refine
from femprior.domains.region import Region
from femprior.fem.boundary_layers import too_small
from femprior.fem.element import quadrature
from femprior.fem.maximise import CellPoints, cell_maxima
from femprior.fem.samples import Samples
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.curve.boundary import Boundary
from femprior.worst_case.tighten.bracket import PrimalDual
from femprior.worst_case.tighten.dual import check_points
from femprior.worst_case.tighten.primal import quadrature_masses
from femprior.worst_case.tighten.shrinkage import cramer_rao

MAX_CELL_MASS = 0.3  # of the ground state, in one cell of the first mesh
TAIL_MASS = 0.05  # a curve along a flux joins the two tails of the prior with this mass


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


def curve_along_flux(problem: Problem, solution: PrimalDual) -> Array:
    """Vertices (p, m) of a mesh that follow its flux, from low targets to high ones.

    It is a shortest path, on which an edge costs less the more flux runs beside it.
    """
    mesh = solution.primal.psi.mesh
    centres = Samples(mesh, quadrature(mesh.dimension, 1), slice(None))
    flux = solution.primal.flux(centres)[1][0, :, 0] / Region(problem.domain).width
    edges = Edges(mesh)
    strength = np.zeros(len(edges.lengths))
    np.maximum.at(strength, edges.of_cell.T, np.linalg.norm(flux, axis=0)[:, None])
    floor = 1e-5
    costs = edges.lengths / (strength / strength.max() + floor)
    graph = sparse.csr_array((costs, tuple(edges.ends)), (mesh.points.shape[1],) * 2)

    masses = solution.masses
    by_target = problem.target_values(centres.points, centres.roots)[0].argsort()
    low_tail, high_tail = (
        cells[masses[cells].cumsum() - masses[cells] < TAIL_MASS]
        for cells in (by_target, by_target[::-1])
    )
    # From the heaviest cell of one tail to a heavy and near one of the other.
    source = mesh.cells[0, low_tail[masses[low_tail].argmax()]]
    distances, predecessors = dijkstra(
        graph, directed=False, indices=source, return_predecessors=True
    )
    sinks = mesh.cells[0, high_tail]
    path = [sinks[(masses[high_tail] / (distances[sinks] + floor)).argmax()]]
    while predecessors[path[-1]] >= 0:
        path.append(predecessors[path[-1]])
    return mesh.vertices[:, path[::-1]]


def curve_at_hardest_point(problem: Problem) -> Array:
    """The ends (p, 2) of a segment where the Cramér-Rao bound is largest.

    It runs for two standard errors each way, in the least favourable direction.
    """
    mesh = problem.domain.mesh
    region = Region(problem.domain)
    maxima, places = cell_maxima(partial(cramer_rao, problem), check_points(mesh, 2))
    cell = maxima.argmax(axis=0, keepdims=True)
    # The point is often on the boundary, so it moves into its cell until the ends fit.
    inward = inset(places[:, :, cell], np.geomspace(1e-6, 1, 21)[:, None])
    for centre in CellPoints(mesh, cell, inward).theta[:, :, 0].T:
        gradient = problem.target_gradients(centre[:, None])[0, :, 0]
        F = np.nan_to_num(problem.fisher(*centre), posinf=0, neginf=0)
        information = problem.n * F + np.diag(region.width[:, 0] ** -2)
        v = np.linalg.lstsq(information, gradient)[0]
        ends = centre[:, None] + np.outer(v / np.sqrt(gradient @ v + TINY), [-2, 2])
        if region.contains(ends).all():
            break
    return Boundary(region).project(ends)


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
