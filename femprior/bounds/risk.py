"""The Bayes risk itself, and the average Cramér-Rao bound. Neither is offered as a bound."""

import warnings
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds import joint
from femprior.bounds.answers import Value
from femprior.bounds.case import Case
from femprior.bounds.checks import require_problem
from femprior.bounds.iterated import Iterated
from femprior.bounds.nodes import resolved, rule
from femprior.bounds.personick import personick_risk, require_one_target
from femprior.bounds.prior import as_prior
from femprior.errors import ConvergenceWarning
from femprior.problem import Problem
from femprior.threads import single_threaded

# A relative error of the Bayes risk above this is worth a warning.
NOTABLE_ERROR = 0.02
# An integral whose error estimate stays above this share of it, however finely it is split, diverges.
DIVERGENT = {1: 1e-3, 2: 0.05, 3: 0.3}


class PosteriorCovariance:
    """E[eeᵀ], with e = β − E[β|y]."""

    cost, whole = 1, False

    def cover(self, theta: Array) -> Array:
        return theta

    def sums(self, found: joint.Joint) -> list[Array]:
        return [np.sum([np.tensordot(b.marginal, b.error @ b.error.mT, 1) for b in found.blocks()], axis=0)]

    def matrix(self, sums: list[Array]) -> Array:
        return sums[0]


def bayes_risk(problem: Problem, prior: Any) -> Value:
    """The least mean-square error of any estimator under this prior, as `.value`.

    For a quantum state without a measurement it is the least over all measurements of the n copies together.
    Where the data have too many dimensions for quadrature it is `sampled`, and has a `.standard_error`.
    """
    case = Case.of(problem, prior, "bayes_risk")
    figure = _risk(case)
    value = float(np.trace(figure.matrix))
    if figure.error > NOTABLE_ERROR * value:
        message = f"bayes_risk did not settle: its value {value:.3g} may be off by {figure.error:.2g}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Value(
        method=case.method,
        targets=problem.target_names,
        value=value,
        matrix=figure.matrix,
        error=figure.error,
        standard_error=figure.standard_error or 0.0,
        sampled=figure.standard_error is not None,
    )


@single_threaded
def _risk(case: Case) -> Any:
    if case.model.classical:
        return joint.averaged(case, PosteriorCovariance(), resolved(case, joint.MOST_CELLS))
    require_one_target(case)
    mesh = resolved(case, joint.MOST_CELLS)
    return joint.converged(personick_risk(case, (rule(case, mesh, level) for level in joint.levels(mesh))))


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
        found = integrate(integrand, still, rough * 1e-10 * 1e3 ** (p - 1), integrate.nodes(still) // 2 * 2)
    value, error = (float(part[0, 0]) for part in found)
    if not error <= DIVERGENT[p] * value:
        value, error = np.inf, 0.0
    return Value(method="expected_cramer_rao", targets=problem.target_names, value=value, error=error)
