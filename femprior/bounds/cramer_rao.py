"""The prior's mean of the Cramér-Rao bound, which is no bound on the Bayes risk."""

from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import require_problem
from femprior.bounds.priors.density import PriorLike
from femprior.bounds.priors.prior import MOST_POINTS, as_prior
from femprior.bounds.priors.quadrature import integrate
from femprior.fem.breaks import fit_breaks
from femprior.problem import Problem
from femprior.resolution.meshes import resolving
from femprior.result.answer import Answer
from femprior.threads import single_threaded

# By dimension: the relative tolerance, and the relative error that shows divergence if
# it remains after refinement.
TOL = {1: 1e-10, 2: 1e-7, 3: 1e-4}
DIVERGENT = {1: 1e-3, 2: 0.05, 3: 0.3}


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
        mesh = resolving(problem.features.resolutions, density.mesh).mesh
        mesh = fit_breaks(mesh, integrand, np.arange(mesh.size))
        allowance = partial(np.multiply, TOL[p])
        found = integrate(integrand, mesh, allowance, MOST_POINTS, graded=True)
    value = found.values.item()
    error = found.errors.item()
    converges = error <= DIVERGENT[p] * value
    return Answer(
        method="expected_cramer_rao",
        targets=problem.targets.names,
        kind="value",
        mse=value if converges else np.inf,
        error=error if converges else 0.0,
    )
