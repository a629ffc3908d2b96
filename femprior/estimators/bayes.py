"""The posterior mean: by a sum over fixed points, or else by importance sampling."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from scipy import special

from femprior.arrays import Array, finite_or_zero
from femprior.bounds.checks import require_problem
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.nodes import likelihood_mesh, prior_rule
from femprior.bounds.priors.density import PriorLike, as_density, distribution_of
from femprior.certificate.overlap import checked_masses, finite_targets
from femprior.distributions import Curve, PointMasses
from femprior.domains.domain import MAX_MESHED
from femprior.errors import InputError
from femprior.estimators.likelihood import Estimator, GlobalSearch, estimates
from femprior.models.outcomes import Draws, Likelihood, log_or_zero
from femprior.problem import Problem
from femprior.problem.simulation import with_likelihood

# The most cells of a quadrature in θ, and the importance samples around each mode.
MOST_CELLS = 1500
SAMPLES = 512
ROUNDS = 3  # of importance sampling, between which the proposal adapts


def posterior_mean(problem: Problem, prior: PriorLike) -> Estimator:
    """The estimator with the least mean-square error under this prior.

    For a density it uses quadrature. Past three parameters, or where Θ is too many
    standard errors wide, it uses importance sampling around the likelihood's highest
    modes, which is good to about a tenth of the posterior's width.

    Parameters
    ----------
    problem : Problem
        Its model must have a likelihood.
    prior : field, scipy.stats distribution or Result
        A density, which need not be normalised, or the prior of any result.

    Returns
    -------
    callable
        From data, as `Problem.simulate` gives them, to the targets: (m,) for one and
        (k, m) for several. A target on a circle comes as the mean direction.

    Examples
    --------
    Laplace's rule of succession gives (k + 1)/(n + 2).

    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=8)
    >>> fp.estimators.posterior_mean(coin, 1)([0, 4, 7]).round(6)
    array([0.1, 0.5, 0.8])
    """
    require_problem(problem)
    with_likelihood(problem.model, problem.n, "posterior_mean")
    if (nodes := _nodes(problem, prior)) is not None:
        summed = partial(_summed, problem, *nodes)
        return partial(estimates, problem, summed, len(nodes[1]))
    search = GlobalSearch(problem, "posterior_mean")
    sampled = partial(_sampled, search, as_density(problem, prior))
    cost = search.cost + 16 * SAMPLES * problem.dimension
    return partial(estimates, problem, sampled, cost)


def _nodes(problem: Problem, prior: PriorLike) -> tuple[Array, Array] | None:
    """Points (p, m) and weights that stand for the prior, if few enough can."""
    given = distribution_of(prior)
    if isinstance(given, Curve):
        points = problem.domain.project(given.points)
        given = PointMasses(points, given.density * np.gradient(given.s))
    if isinstance(given, PointMasses):
        return checked_masses(problem, given)
    if problem.dimension <= MAX_MESHED:
        case = Case.of(problem, prior, "posterior_mean")
        with suppress(InputError):  # there are too many cells
            return prior_rule(case, likelihood_mesh(case, MOST_CELLS), 2)
    return None


def _summed(
    problem: Problem, points: Array, weights: Array, likelihood: Likelihood, rows: Array
) -> Array:
    posterior = special.softmax(
        likelihood.table(points)(rows) + np.log(weights), axis=1
    )
    return finite_targets(problem, points) @ posterior.T


def _sampled(
    search: GlobalSearch, density: Callable, likelihood: Likelihood, rows: Array
) -> Array:
    """By importance sampling from a mixture of three normal distributions.

    Two are Laplace's approximations at the highest modes. The third is at first as wide
    as Θ, and then takes the posterior's moments (Cappé and others, "Adaptive importance
    sampling in general mixture classes"). Points are in widths of Θ, as (r, ..., p).
    """
    problem = search.problem
    domain = problem.domain
    width = search.space.width[:, 0]
    centres, roots, middle = _first_proposal(search, likelihood, rows)
    normal = Draws(SAMPLES, 0).normal(len(width)).T
    for _ in range(ROUNDS):
        # Draw from each component, and evaluate every component at every draw.
        unit = centres[:, :, None] + normal @ roots.mT
        unit = unit.reshape(len(rows), 1, -1, len(width))
        z = (unit - centres[:, :, None]) @ np.linalg.inv(roots).mT
        logs = -(z**2).sum(axis=3) / 2 - np.linalg.slogdet(roots)[1][..., None]

        unit = unit[:, 0]
        theta = domain.wrap((unit * width).reshape(-1, len(width)).T)
        turns = np.abs(unit - middle[:, None])[..., domain.periodic]
        kept = domain.contains(theta).reshape(len(rows), -1) & (turns < 0.5).all(axis=2)
        theta = theta[:, kept.ravel()]
        owner = np.nonzero(kept)[0]
        log_joint = np.full(kept.shape, -np.inf)
        log_joint[kept] = search.paired(likelihood, rows, owner, theta)
        log_joint[kept] += log_or_zero(density(theta))
        weights = special.softmax(log_joint - special.logsumexp(logs, axis=1), axis=1)

        # The third component takes the posterior's mean and a widened covariance.
        # A little of the first keeps it regular.
        centres[:, 2] = np.einsum("rs,rsp->rp", weights, unit)
        spread = np.sqrt(1.5 * weights)[..., None] * (unit - centres[:, 2:])
        stacked = np.hstack([spread, roots[:, 0].mT / 8])
        roots[:, 2] = np.linalg.qr(stacked).R.mT
    terms = problem.targets.values(theta) * weights[kept]
    return np.array([np.bincount(owner, term, len(rows)) for term in terms])


def _first_proposal(
    search: GlobalSearch, likelihood: Likelihood, rows: Array
) -> tuple[Array, Array, Array]:
    """The three normal distributions for each data set, in widths of Θ.

    Returns their means (r, 3, p), the square roots (r, 3, p, p) of their covariances,
    and the middle (r, p) of the one turn of each circle that is integrated over.
    """
    problem = search.problem
    domain = problem.domain
    width = search.space.width[:, 0]
    owners, modes, _ = search.maxima(likelihood, rows)
    best = owners.searchsorted(np.arange(len(rows)))
    next_best = np.minimum(best + 1, owners.searchsorted(owners[best], "right") - 1)
    first = modes[:, best]
    gap = domain.difference(modes[:, next_best], first)
    middle = np.where(domain.periodic, (first + gap / 2).T, domain.centroid)
    centres = np.stack([first.T, (first + gap).T, middle], axis=1) / width

    # The precision is nF, lowered to widen the proposal, plus a uniform prior's 12.
    fisher = finite_or_zero(search.model.fisher(modes).T)
    fisher = np.stack([fisher[best], fisher[next_best], 0 * fisher[best]], axis=1)
    precision = problem.n * fisher * np.outer(width, width) / 1.5
    eigenvalues, vectors = np.linalg.eigh(precision)
    roots = vectors / np.sqrt(eigenvalues.clip(0) + 12)[..., None, :]
    # At a corner most draws would fall outside Θ, so the centres keep away from faces.
    deviations = np.linalg.norm(roots, axis=3)
    low = search.space.low.T / width
    high = search.space.high.T / width
    centres = centres.clip(low + deviations, high - deviations)
    return centres, roots, middle / width
