"""The Bayes risk of point masses, in any dimension: summed or simulated."""

from math import hypot

import numpy as np

from femprior.arrays import Array, in_batches
from femprior.bounds.likelihood import joint
from femprior.bounds.likelihood.case import Experiment, model_of
from femprior.bounds.likelihood.joint import PosteriorCovariance, RiskMatrix
from femprior.bounds.likelihood.personick import personick_risk
from femprior.certificate.overlap import (
    checked_masses,
    finite_targets,
    overlap_estimate,
)
from femprior.distributions import PointMasses
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.threads import single_threaded

# Rules for the data are refined until two agree to this, up to so many levels.
TOL = 1e-11
LEVELS = 10
MOST_PAIRS = 3e7  # of an outcome and a point: under a second
# Rounding, and the rare errors that a simulation missed, are weighed on so many points.
HEAVIEST = 200


@single_threaded
def summed_bayes_risk(problem: Problem, masses: PointMasses) -> float | None:
    """The Bayes risk of point masses less its error, which bounds the minimax risk.

    None where the data cannot be summed.
    """
    experiment = Experiment(problem, model_of(problem, "bayes_risk"), "bayes_risk")
    points, weights = checked_masses(problem, masses)
    if (risk := summed(experiment, points, weights)) is None:
        return None
    # The sum does not see rounding inside the model. The overlap bound does, and the
    # share that it loses is taken off twice.
    heaviest = np.argsort(-weights)[:HEAVIEST]
    some = PointMasses(points[:, heaviest], weights[heaviest])
    value, error = overlap_estimate(problem, some)
    kept = 1 - 2 * error / value if value > 2 * error else 0.0
    return max(float(np.trace(risk.matrix) - risk.error), 0.0) * kept


def summed(experiment: Experiment, points: Array, weights: Array) -> RiskMatrix | None:
    """The mean posterior covariance, if two rules for the data are affordable."""
    beta = finite_targets(experiment.problem, points)
    if experiment.model.classical:
        nodes = [(points, weights)] * LEVELS
        risk = joint.summed(experiment, PosteriorCovariance(), nodes, TOL, MOST_PAIRS)
    elif len(beta) > 1:  # their best measurements may be incompatible
        return None
    else:
        try:
            matrix = personick_risk(experiment, points, weights)
        except InputError:  # the joint state is too large
            return None
        risk = RiskMatrix(matrix, TOL * matrix.item())
    if risk is None:
        return None
    rounding = np.sqrt(weights @ experiment.problem.targets.rounding(points) ** 2)
    return risk._replace(error=risk.error + 2 * rounding * np.trace(risk.matrix) ** 0.5)


def simulated(experiment: Experiment, points: Array, weights: Array) -> RiskMatrix:
    """The mean posterior covariance of simulated data, with its standard error."""
    nodes = points, weights
    risk = joint.sampled(experiment, PosteriorCovariance(), nodes, nodes)
    missed = _rare_errors(experiment, points, weights, risk.samples)
    return risk._replace(standard_error=hypot(risk.standard_error or 0, missed))


def _rare_errors(
    experiment: Experiment,
    points: Array,
    weights: Array,
    samples: int,
) -> float:
    """What pairs of points can add to the risk by data too rare to have been drawn.

    Such data have a chance of about 1/samples in all. It is shared out to the pairs
    that lose most, and Bhattacharyya's bound limits the share of each.
    """
    problem = experiment.problem
    model = experiment.model
    heaviest = np.argsort(-weights)[:HEAVIEST]
    i, j = heaviest[np.array(np.triu_indices(len(heaviest)))]
    beta = problem.targets.values(points)

    def log_fidelity(pairs: Array) -> Array:
        return model.coarse().log_fidelity(*pairs)

    logs = in_batches(log_fidelity, np.array([points[:, i], points[:, j]]), model.size)
    chances = np.sqrt(weights[i] * weights[j]) * np.exp(problem.n * np.minimum(logs, 0))
    losses = ((beta[:, i] - beta[:, j]) ** 2).sum(axis=0) / 2
    order = np.argsort(-losses)
    shares = np.diff(np.minimum(chances[order].cumsum(), 1 / samples), prepend=0)
    return float(shares @ losses[order])
