"""The overlap bound on the Bayes risk of point masses.

With masses π_i, the Gram matrix A of the data and G_ij = √(π_i π_j) A_ij, every
anti-Hermitian matrix a gives, by the Cauchy-Schwarz inequality,

    Bayes risk ≥ 2 Re tr(diag(β) a G) − tr(a G aᴴ).

This is the inequality of Weiss and Weinstein ("A lower bound on the mean-square error
in random parameter estimation") with s = ½ and every shift at once. For the best a it
is Personick's risk for the pure states whose inner products are A.
"""

from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import linalg

from femprior.arrays import EPSILON, Array
from femprior.distributions import PointMasses
from femprior.errors import InputError
from femprior.models import StatisticalModel
from femprior.problem import Problem

# The relative error of log A that the arithmetic of `squared_distances` can leave.
LOG_ERROR = 1e-11
# Smaller overlaps count as 0, which spares the slow subnormal numbers.
LOG_TINY = -150.0


class TestFunction(NamedTuple):
    """The matrices a of all targets, and the bound that they give if G is exact."""

    a: Array  # (k, m, m)
    cofactors: Array  # (m, m): the Hermitian C for which the bound is Σ conj(C_ij) G_ij
    value: float
    eigenvalues: Array  # (m,): of G, ascending
    eigenvectors: Array  # (m, m)


def overlap_bound(problem: Problem, masses: PointMasses) -> float:
    """A lower bound on the Bayes risk of point masses, and so on the minimax risk.

    Parameters
    ----------
    problem : Problem
        It must have a model. Its n is rounded up if the model needs a whole number.
    masses : PointMasses
        Points of Θ and their weights, which are normalised here.

    Returns
    -------
    float
        The bound for the test function that was used, less all that the error of the
        Gram matrix could add. So it does not rest on the eigensolver.

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(-1, 1), model=fp.models.normal("x"))
    >>> ends = PointMasses(np.array([[-1.0, 1.0]]), np.array([0.5, 0.5]))
    >>> round(overlap_bound(problem, ends), 6)  # 1/e
    0.367879
    """
    value, error = overlap_estimate(problem, masses)
    return max(value - error, 0.0)


def overlap_estimate(problem: Problem, masses: PointMasses) -> tuple[float, float]:
    """The value of the overlap bound, and a bound on its error."""
    model = required_model(problem, "The overlap bound")
    points, weights = checked_masses(problem, masses)
    n = whole_n(problem)
    gram = model.gram(points, n, len(weights))
    overlaps = exponential(gram.log)

    # Unit vectors a distance d apart that move by e in all change A by d·e + e²/2.
    hidden = model.hidden_rounding(points[:, weights.argmax()], n)
    moved = np.sqrt(gram.rounding + hidden).clip(max=2)
    moved = moved[:, None] + moved
    apart = np.sqrt(-2 * np.expm1(gram.log.real.clip(max=0)))
    errors = apart * moved + moved**2 / 2 + gram.error
    errors += LOG_ERROR * np.abs(gram.log * overlaps) + np.exp(LOG_TINY)
    np.fill_diagonal(errors, 0)
    errors = errors.clip(max=2) + len(weights) * EPSILON * np.abs(overlaps)

    roots = np.sqrt(weights)
    scale = np.outer(roots, roots)
    test = best_test_function(
        scale * overlaps, centred_targets(problem, points, weights)
    )
    error = (np.abs(test.cofactors) * scale * errors).sum()
    # By the triangle inequality, the RMSE errs by no more than the targets do.
    rounding = weights @ problem.targets.rounding(points) ** 2
    error += 2 * np.sqrt(rounding) * np.sqrt(abs(test.value))
    return test.value, float(error)


def best_test_function(gram: Array, beta: Array) -> TestFunction:
    """The best a for the weighted Gram matrix G (m, m) and the targets β (k, m).

    With G = UΛUᴴ and B = Uᴴ diag(β) U it is U (W ∘ B) Uᴴ, where
    W_kl = (λ_l − λ_k)/(λ_l + λ_k).
    """
    # NumPy's divide and conquer can fail on the clustered eigenvalues of such matrices.
    values, vectors = linalg.eigh(gram, driver="evr", check_finite=False)
    values = values.clip(0)
    ratios = (values - values[:, None]) / (values + values[:, None] + 16 * EPSILON)
    adjoint = vectors.conj().T
    a = vectors @ (ratios * ((adjoint * beta[:, None]) @ vectors)) @ adjoint
    a = (a - a.conj().mT) / 2
    stacked = a.reshape(-1, len(gram))
    cofactors = ((beta[:, :, None] - beta[:, None]) * a).sum(axis=0)
    cofactors -= stacked.conj().T @ stacked
    value = float(np.vdot(cofactors, gram).real)
    return TestFunction(a, cofactors, value, values, vectors)


def exponential(log: Array) -> Array:
    """The overlaps A, from their logarithms."""
    return np.exp(log, out=np.zeros_like(log), where=log.real > LOG_TINY)


def whole_n(problem: Problem) -> float:
    """n, rounded up unless the model has a meaning at every real n."""
    divisible = problem.model is None or problem.model.divisible
    return problem.n if divisible else float(ceil(problem.n))


def required_model(problem: Problem, method: str) -> StatisticalModel:
    """The problem's model, or an InputError that names the method."""
    if problem.model is None:
        raise InputError(
            f"{method} needs a model: it uses the likelihood, and this problem has "
            "only a Fisher information. Give Problem(model=...), or use van_trees, "
            "gill_levit, solve or tighten."
        )
    return problem.model


def finite_targets(problem: Problem, points: Array) -> Array:
    """β (k, m), or an InputError where it is not finite."""
    beta = problem.targets.values(points)
    if not (finite := np.isfinite(beta).all(axis=0)).all():
        place = problem.place(points[:, finite.argmin()])
        raise InputError(
            f"The target is not finite at {place}. Keep the domain away from there."
        )
    return beta


def centred_targets(problem: Problem, points: Array, weights: Array) -> Array:
    """β (k, m) less its mean. The bound is the same, and keeps more digits."""
    beta = finite_targets(problem, points)
    return beta - (beta @ weights)[:, None]


def checked_masses(problem: Problem, masses: PointMasses) -> tuple[Array, Array]:
    """The points that have mass, and their weights with a sum of 1."""
    points = np.asarray(masses.points, float)
    weights = np.asarray(masses.weights, float)
    if weights.ndim != 1 or points.shape != (problem.dimension, len(weights)):
        raise InputError(
            f"The prior has points of shape {points.shape} and {weights.size} weights, "
            f"and the problem has {problem.dimension} parameter(s). Give a result for "
            "the same parameters."
        )
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise InputError("The weights must be finite, not negative, and not all 0.")
    points = problem.domain.wrap(points[:, weights > 0])
    if not (inside := problem.domain.contains(points)).all():
        raise InputError(
            f"The prior has mass at {problem.place(points[:, inside.argmin()])}, "
            "outside the domain. Give a result for this domain, or for a part of it."
        )
    return points, weights[weights > 0] / weights.sum()
