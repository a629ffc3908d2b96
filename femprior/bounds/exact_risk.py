"""The Bayes risk itself. It is offered as a value, and not as a bound."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

from femprior.arrays import Array
from femprior.bounds.likelihood import joint
from femprior.bounds.likelihood.case import Case, Experiment, model_of
from femprior.bounds.likelihood.nodes import levels, likelihood_mesh, prior_rule
from femprior.bounds.likelihood.personick import personick_risk, require_one_target
from femprior.bounds.likelihood.point_masses import simulated, summed
from femprior.bounds.priors.density import PriorLike, distribution_of
from femprior.certificate.overlap import checked_masses
from femprior.errors import ConvergenceWarning, InputError
from femprior.problem import Problem
from femprior.result import PointMasses
from femprior.result.answer import Answer
from femprior.threads import single_threaded

# A relative error above this is worth a warning.
NOTABLE_ERROR = 0.02


def bayes_risk(problem: Problem, prior: PriorLike) -> Answer:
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
    Answer
        `value` is the risk. Where the data have too many dimensions to be summed, it is
        `sampled`, and has a `standard_error`.

    References
    ----------
    Personick, "Application of quantum estimation theory to analog communication over
    quantum channels".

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
    masses = distribution_of(prior)
    if isinstance(masses, PointMasses):
        risk = _of_masses(experiment, masses)
    else:
        case = Case.of(problem, prior, "bayes_risk")
        risk = _of_density(case)
        risk = risk._replace(error=risk.error + case.input_error(risk.matrix.trace()))
    answer = risk.as_value(experiment)
    if answer.error > NOTABLE_ERROR * answer.value:
        warnings.warn(
            f"bayes_risk did not settle: its value {answer.value:.3g} "
            f"may be off by {answer.error:.2g}.",
            ConvergenceWarning,
            stacklevel=2,
        )
        return replace(answer, converged=False)
    return answer


@single_threaded
def _of_masses(experiment: Experiment, masses: PointMasses) -> joint.RiskMatrix:
    nodes = checked_masses(experiment.problem, masses)
    if experiment.model.classical:
        return summed(experiment, *nodes) or simulated(experiment, *nodes)
    return joint.RiskMatrix(personick_risk(experiment, *nodes), 0.0)


@single_threaded
def _of_density(case: Case) -> joint.RiskMatrix:
    mesh = likelihood_mesh(case)
    if case.model.classical:
        return joint.evaluate(case, joint.PosteriorCovariance(), mesh)

    def quantum_risks() -> Iterator[Array]:
        """Those on ever finer rules, while affordable. The first two must be."""
        for level in levels(mesh):
            try:
                yield personick_risk(case, *prior_rule(case, mesh, level))
            except InputError:
                if level < 2:
                    raise
                return

    risk = joint.converged(quantum_risks())
    assert risk is not None
    return risk
