"""The overlap bound for a given prior, through point masses that stand for it."""

from collections.abc import Iterator

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import require_problem
from femprior.bounds.likelihood import joint
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.nodes import levels, likelihood_mesh, prior_rule
from femprior.bounds.priors.density import PriorLike, distribution_of
from femprior.certificate.overlap import overlap_bound, required_model, whole_n
from femprior.distributions import PointMasses
from femprior.domains.sampling import quasi_random
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.progress import report
from femprior.result.answer import Answer
from femprior.threads import single_threaded

# The most Gauss points, and the most work on their Gram matrix (see `Gram.work`).
MOST_POINTS = 1600
MOST_WORK = 4e9
# Gauss points that leave a relative error above this are checked against lattices.
LARGEST_GAUSS_ERROR = 1e-2
# The number of lattices, the most points in each, and their spacing in standard errors.
LATTICES = 128
LATTICE_POINTS = 256
SPACING = 1.5


@single_threaded
def overlap(problem: Problem, prior: PriorLike) -> Answer:
    """The overlap bound on the Bayes risk: Weiss-Weinstein with the best test function.

    It needs no regularity, sees distant values that give the same data, and tends to
    the Cramér-Rao bound as n grows. For pure states and one target it is the Bayes risk
    of the best measurement.

    Parameters
    ----------
    problem : Problem
        It must have a model. Its n is rounded up if the model needs a whole number.
    prior : field, scipy.stats distribution or Result
        A density, which need not be normalised, or a result with point masses.

    Returns
    -------
    Answer
        `bound` is a lower bound on the Bayes risk. For a density, the `error` of the
        quadrature has been taken off.

    References
    ----------
    Weiss and Weinstein, "A lower bound on the mean-square error in random parameter
    estimation".

    Examples
    --------
    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=5)
    >>> round(1 / fp.bounds.overlap(coin, 1).bound, 3)
    42.0
    """
    require_problem(problem)
    required_model(problem, "overlap")
    problem = problem.replace(n=whole_n(problem))
    masses = distribution_of(prior)
    if isinstance(masses, PointMasses):
        value = overlap_bound(problem, masses)
        error = 0.0
    else:
        case = Case.of(problem, prior, "overlap")
        value, error = _of_density(case)
        error += value * case.prior.error
    return Answer(
        method="overlap",
        targets=problem.targets.names,
        kind="bound",
        mse=max(float(value - error), 0.0),
        error=error,
    )


def _of_density(case: Case) -> tuple[float, float]:
    """The bound and its error, from Gauss points or else from lattices."""
    gauss = joint.converged(_on_gauss_points(case))
    if gauss is None:
        return _on_lattices(case)
    value = gauss.matrix.item()
    if gauss.error <= LARGEST_GAUSS_ERROR * value:
        return value, gauss.error
    candidates = [(value, gauss.error), _on_lattices(case)]
    return max(candidates, key=lambda pair: pair[0] - pair[1])


def _on_gauss_points(case: Case) -> Iterator[Array]:
    """The bounds (1, 1) on ever finer Gauss rules, while those are cheap."""
    try:
        mesh = likelihood_mesh(case, MOST_POINTS)
    except InputError:  # the likelihood is too narrow
        return
    for level in levels(mesh):
        theta, weights = prior_rule(case, mesh, level)
        if len(weights) > MOST_POINTS or _work(case, theta) > MOST_WORK:
            return
        report(f"Overlap bound on {len(weights)} points")
        yield np.full((1, 1), overlap_bound(case.problem, PointMasses(theta, weights)))


def _work(case: Case, theta: Array) -> float:
    """The cost of the Gram matrix of points (p, m), from that of a few of them."""
    stride = theta.shape[1] // 64 + 1
    few = theta[:, ::stride]
    return case.model.gram(few, case.n, few.shape[1]).work * stride**2


def _on_lattices(case: Case) -> tuple[float, float]:
    """The mean bound of shifted lattices, and its error.

    Take offsets s_k with shares w_k that sum to 1. The lattice at c has masses
    w_k π(c + s_k), and the prior is the mixture of these over all c. The Bayes risk is
    concave in the prior, so it is at least the mean of their bounds, weighted by mass.
    To draw c by that weight, draw θ from the prior and k from w, and take c = θ − s_k.
    Lattices wrap around the box that holds Θ.
    """
    low, high = case.problem.domain.bounds[..., None]
    offsets, shares = _lattice(case)
    anchors = np.searchsorted(np.cumsum(shares)[:-1], quasi_random(8, LATTICES)[-1])
    values = np.zeros(LATTICES)
    for index, theta in enumerate(case.sample(LATTICES).T):
        report("Overlap bound on lattices", done=index, total=LATTICES)
        points = theta[:, None] + (offsets - offsets[:, [anchors[index]]])
        points -= (high - low) * np.floor((points - low) / (high - low))
        weights = shares * case.prior(points)
        if weights.any():
            values[index] = overlap_bound(case.problem, PointMasses(points, weights))
    # Three standard errors, and the share of a part of Θ that the draws could miss.
    mean = float(values.mean())
    return mean, 3 * float(values.std()) / np.sqrt(LATTICES) + mean / LATTICES


def _lattice(case: Case) -> tuple[Array, Array]:
    """Offsets (p, K) and their shares (K,).

    An axis that the lattice spans has equal shares. On any other they follow cos²,
    which adds the least information to the prior.
    """
    extent = np.ptp(case.problem.domain.bounds, axis=0)
    spacings = np.minimum(SPACING * case.standard_errors, case.widths / 4)
    needed = np.ceil(extent / spacings)
    room = float(LATTICE_POINTS)
    axes = {}
    for done, axis in enumerate(np.argsort(needed)):
        count = int(room ** (1 / (len(extent) - done)) + 1e-9)
        if needed[axis] <= 1.5 * count:
            count = int(min(count, 2 * needed[axis]))
            axes[axis] = np.arange(count) * extent[axis] / count, np.ones(count)
        else:
            window = np.sin(np.pi * np.arange(1, count + 1) / (count + 1)) ** 2
            axes[axis] = np.arange(count) * spacings[axis], window
        room /= count
    places, windows = zip(*(axes[axis] for axis in range(len(extent))), strict=True)
    offsets = np.reshape(np.meshgrid(*places, indexing="ij"), (len(extent), -1))
    shares = np.prod(np.meshgrid(*windows, indexing="ij"), axis=0).ravel()
    return offsets, shares / shares.sum()
