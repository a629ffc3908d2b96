"""The combination a·β of the targets that is hardest to estimate.

For a unit vector a, its error is at most that of all targets together. So its hardest
curve bounds them too, where Θ has too many parameters for a mesh.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import TINY, Array, finite_or_zero
from femprior.bounds.direction import prior_information
from femprior.domains.domain import MAX_MESHED
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.derivative import rough_slopes
from femprior.fields.symbolic import as_text, is_symbolic
from femprior.fields.values import is_nested
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.curve.flow import finite_information

SAMPLES = 1024  # of Θ, among which the hardest point is sought


class Combination(NamedTuple):
    weights: Array  # a (k,)
    segment: Array  # (p, 2): two standard errors each way from its hardest point


@rough_slopes()
def hardest_combination(problem: Problem) -> Combination:
    """That with the largest local bound aᵀ∇βᵀ(nF + G)⁻¹∇β a at a sample of Θ."""
    theta = problem.domain.sample(SAMPLES)
    A = finite_information(problem, theta).T + prior_information(problem)
    gradients = finite_or_zero(problem.targets.gradients(theta)).T
    fields = np.linalg.solve(A, gradients)
    covariances = gradients.mT @ fields
    # A tie goes to the sum of the targets, since a box is longest along its diagonal.
    covariances += 1e-9 * covariances.max(axis=(1, 2), keepdims=True)
    variances, axes = np.linalg.eigh(covariances)
    best = variances[:, -1].argmax()
    weights = axes[best, :, -1]
    step = fields[best] @ weights / np.sqrt(variances[best, -1] + TINY)
    ends = theta[:, [best]] + np.outer(step, [-2, 2])
    return Combination(weights, problem.domain.project(ends))


def with_one_target(problem: Problem) -> tuple[Problem, Array]:
    """The problem of estimating the hardest combination, and its weights (k,)."""
    if len(problem.targets.names) == 1:
        return problem, np.ones(1)
    weights = hardest_combination(problem).weights
    target = replace(_weighted_sum(problem, weights), label=_label(problem, weights))
    return problem.replace(target=target), weights


def _weighted_sum(problem: Problem, weights: Array) -> Field:
    """The field a·β. That of formulas is a formula, and so has exact derivatives."""
    field = problem.targets.field
    if field.written is not None:
        formula = f"sum({weights.tolist()} * {_as_text(field.written)})"
        with suppress(InputError):  # together they may be too long for one formula
            return problem.targets.parameters.field(formula, "target")
    return Field(
        partial(_combined, problem, weights[None]),
        (1,),
        "target",
        "target",
        slope=None if field.slope is None else weights[None] @ field.slope,
        cost=field.cost,
    )


def _as_text(written: Any) -> str:
    """One formula for a list of formulas, SymPy expressions and numbers."""
    if is_nested(written):
        return f"[{', '.join(map(_as_text, written))}]"
    return f"({as_text(written, 'target') if is_symbolic(written) else written})"


def _label(problem: Problem, weights: Array) -> str:
    """The combination for a message, such as "0.6*x - 0.8*(y^2)"."""
    terms = [
        f"{weight:g}*{name if name.isidentifier() else f'({name})'}"
        for weight, name in zip(weights.round(3), problem.targets.names, strict=True)
        if weight
    ]
    return " + ".join(terms).replace(" + -", " - ")


def _combined(
    problem: Problem, weights: Array, theta: Array, roots: Array | None
) -> Array:
    return weights @ problem.targets.values(theta, roots)


def with_combination_hint(problem: Problem, result: Result) -> Result:
    """The result, with a hint if it is of a curve only because no mesh can be had."""
    k = len(problem.targets.estimated)
    if k == 1 or problem.dimension <= MAX_MESHED:
        return result
    hint = (
        f"Past {MAX_MESHED} parameters the prior lies on one curve, so the bound sees "
        f"only the hardest combination of the {k} targets. minimax sees them all."
    )
    return replace(result, hint=hint)
