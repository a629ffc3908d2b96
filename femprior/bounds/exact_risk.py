"""The Bayes risk itself, and the average Cramér-Rao bound. Neither is offered as a bound."""

import warnings
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds.answers import Value
from femprior.bounds.case import Case, Experiment, model_of
from femprior.bounds.checks import require_problem
from femprior.bounds.likelihood import joint
from femprior.bounds.likelihood.nodes import resolved, rule
from femprior.bounds.likelihood.personick import personick_risk, require_one_target
from femprior.bounds.point_masses import simulated, summed
from femprior.bounds.priors.iterated import Iterated
from femprior.bounds.priors.prior import as_prior
from femprior.certificate.overlap import checked_masses
from femprior.errors import ConvergenceWarning
from femprior.problem import Problem
from femprior.result import PointMasses, Result
from femprior.threads import single_threaded

# A relative error of the Bayes risk above this is worth a warning.
NOTABLE_ERROR = 0.02
# An integral whose error estimate stays above this share of it, however finely it is split, diverges.
DIVERGENT = {1: 1e-3, 2: 0.05, 3: 0.3}


def bayes_risk(problem: Problem, prior: Any) -> Value:
    """The least mean-square error of any estimator under this prior.

    For a quantum state without a measurement it is the least over all measurements of
    the n copies together.

    Parameters
    ----------
    problem : Problem
        It must have a model.
    prior : field, scipy.stats distribution or Result
        A density of up to three parameters, or a result with point masses of any.

    Returns
    -------
    Value
        `value` is the risk. Where the data have too many dimensions to be summed, it is
        `sampled`, and has a `standard_error`.

    Examples
    --------
    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=5)
    >>> round(1 / fp.bounds.bayes_risk(coin, 1).value, 6)
    42.0
    """
    experiment = Experiment(problem, model_of(problem, "bayes_risk"), "bayes_risk")
    if not experiment.model.classical:
        require_one_target(experiment)
    masses = prior.distribution if isinstance(prior, Result) else prior
    if isinstance(masses, PointMasses):
        figure = _risk_of_masses(experiment, masses)
    else:
        figure = _risk(Case.of(problem, prior, "bayes_risk"))
    value = float(np.trace(figure.matrix))
    if figure.error > NOTABLE_ERROR * value:
        message = f"bayes_risk did not settle: its value {value:.3g} may be off by {figure.error:.2g}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Value(
        method=experiment.method,
        targets=problem.target_names,
        value=value,
        matrix=figure.matrix,
        error=figure.error,
        standard_error=figure.standard_error or 0.0,
        sampled=figure.standard_error is not None,
    )


@single_threaded
def _risk_of_masses(experiment: Experiment, masses: PointMasses) -> joint.Figure:
    nodes = checked_masses(experiment.problem, masses)
    if experiment.model.classical:
        return summed(experiment, *nodes) or simulated(experiment, *nodes)
    return joint.Figure(next(personick_risk(experiment, iter([nodes]))), 0.0)


@single_threaded
def _risk(case: Case) -> Any:
    if case.model.classical:
        return joint.averaged(
            case, joint.PosteriorCovariance(), resolved(case, joint.MOST_CELLS)
        )
    mesh = resolved(case, joint.MOST_CELLS)
    return joint.converged(
        personick_risk(case, (rule(case, mesh, level) for level in joint.levels(mesh)))
    )


@single_threaded
def expected_cramer_rao(problem: Problem, prior: Any) -> Value:
    """The prior's average of ∇βᵀ(nF)⁻¹∇β, as `.value`; infinite if that diverges.

    The Bayes risk tends to it as n grows, but at finite n it is no bound: it may lie far above.
    """
    require_problem(problem)
    density, p = as_prior(problem, prior), problem.dimension

    def integrand(theta: Array, which: Array) -> Array:
        values = density(theta)
        if (held := values > 0).any():
            values[held] *= problem.cramer_rao(*theta[:, held])
        return values[None]

    integrate, still = Iterated(density), np.zeros((1, 1, p))
    with np.errstate(invalid="ignore"):
        rough = np.abs(integrate(integrand, still, np.full((1, 1), np.inf), 6)[0])
        found = integrate(
            integrand,
            still,
            rough * 1e-10 * 1e3 ** (p - 1),
            integrate.nodes(still) // 2 * 2,
        )
    value, error = (float(part[0, 0]) for part in found)
    if not error <= DIVERGENT[p] * value:
        value, error = np.inf, 0.0
    return Value(
        method="expected_cramer_rao",
        targets=problem.target_names,
        value=value,
        error=error,
    )
