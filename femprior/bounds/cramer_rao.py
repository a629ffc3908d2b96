"""The prior's mean of the Cramér-Rao bound, which is no bound on the Bayes risk."""

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import require_problem
from femprior.bounds.priors.density import PriorLike
from femprior.bounds.priors.prior import MOST_POINTS, as_prior
from femprior.bounds.priors.quadrature import integrate
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges, refine
from femprior.fem.boundary_layers import GRADING, MAX_LAYERS
from femprior.fem.breaks import fit_breaks
from femprior.problem import Problem
from femprior.resolution.meshes import resolving
from femprior.result.answer import Answer
from femprior.threads import single_threaded

# By dimension: the relative tolerance, and the relative error that shows divergence if
# it remains after refinement.
TOL = {1: 1e-10, 2: 1e-7, 3: 1e-4}
DIVERGENT = {1: 1e-3, 2: 0.05, 3: 0.3}
# A vertex lies on a pole if the inverse of the bound is below this share of its median.
POLE = 1e-3
FIRST_CELLS = 8


@single_threaded
def expected_cramer_rao(problem: Problem, prior: PriorLike) -> Answer:
    """The prior's mean of ∇βᵀ(nF)⁻¹∇β.

    The Bayes risk tends to it as n grows. At finite n it is no bound, and may lie far
    above the risk.

    Parameters
    ----------
    problem : Problem
        It needs only a Fisher information, of up to three parameters.
    prior : field, scipy.stats distribution or Result
        A density, which need not be normalised.

    Returns
    -------
    Answer
        `value` is the mean, and infinite if that diverges.

    Examples
    --------
    >>> import femprior as fp
    >>> counts = fp.Problem(fp.interval(1, 2), fisher="1/x", n=10)
    >>> round(fp.bounds.expected_cramer_rao(counts, 1).value, 6)
    0.15
    """
    require_problem(problem)
    density = as_prior(problem, prior)
    p = problem.dimension

    def integrand(theta: Array, roots: Array) -> Array:
        values = density.inside(theta, roots)
        positive = values > 0
        if positive.any():
            values[positive] *= problem.cramer_rao(*theta[:, positive])
        return values

    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        mesh = resolving(problem.resolutions, density.mesh).mesh
        mesh = _graded_toward_poles(problem, mesh)
        found = integrate(integrand, mesh, lambda size: TOL[p] * size, MOST_POINTS)
    value = found.values.item()
    error = found.errors.item()
    converges = error <= DIVERGENT[p] * value
    return Answer(
        method="expected_cramer_rao",
        targets=problem.target_names,
        kind="value",
        mse=value if converges else np.inf,
        error=error if converges else 0.0,
    )


def _graded_toward_poles(problem: Problem, mesh: Mesh) -> Mesh:
    """The mesh with thin layers at the points, lines and planes where F is singular."""

    def inverse(theta: Array, roots: Array | None = None) -> Array:
        return 1 / np.asarray(problem.cramer_rao(*theta))

    while mesh.size < FIRST_CELLS:
        mesh = refine(mesh)
    mesh = fit_breaks(mesh, inverse, np.arange(mesh.size))
    at_vertices = inverse(mesh.vertices)
    poles = np.flatnonzero(at_vertices < POLE * np.median(at_vertices))
    for _ in range(MAX_LAYERS if poles.size else 0):
        is_pole = np.isin(np.arange(mesh.points.shape[1]), poles)
        mesh = Edges(mesh).grade(is_pole, GRADING)[0]
    return mesh
