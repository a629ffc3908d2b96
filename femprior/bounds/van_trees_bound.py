"""The van Trees bound: the Gill-Levit bound with the best constant fields."""

from dataclasses import replace

import numpy as np

from femprior.arrays import Array, finite_or_zero
from femprior.bounds.checks import warned
from femprior.bounds.fisher.given_field import (
    Faults,
    interpolated,
    tolerated_leak,
)
from femprior.bounds.fisher.steps import (
    Candidate,
    as_result,
    certify,
    prepare,
    tolerance,
)
from femprior.bounds.priors.density import PriorLike
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.threads import single_threaded

FAULTS = Faults(
    boundary="prior does not vanish on the boundary",
    jump="prior has a pole or jumps",
    infinite_energy="prior vanishes so steeply that its information J is infinite",
    remedy="van_trees does not hold for it: use gill_levit.",
)


def van_trees(
    problem: Problem, prior: PriorLike, *, tol: float | None = None
) -> Result:
    """The van Trees bound on the Bayes risk: the trace of U (n<F> + J)⁻¹ Uᵀ.

    Here U = <∇β>, and J = ∫ ∇π ∇πᵀ/π is the information of the prior.

    Parameters
    ----------
    problem : Problem
        It must be regular. Its `direction` plays no part.
    prior : field, scipy.stats distribution or Result
        A continuous density that vanishes on the boundary. It need not be normalised.
    tol : float, optional
        The relative accuracy: by default 1e-6, or 1e-4 with three parameters.

    Returns
    -------
    Result
        With several targets, `matrix` is the matrix above.

    Raises
    ------
    InputError
        If the prior jumps, does not vanish on the boundary, or has an infinite J.

    References
    ----------
    Van Trees, "Detection, Estimation, and Modulation Theory, Part I".

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(-1, 1), fisher=1)
    >>> round(fp.bounds.van_trees(problem, "cos(pi*x/2)^2").bound, 4)  # 1/(1 + π²)
    0.092
    """
    tol = tolerance(problem, tol)
    return warned(_with_constant_fields(problem, prior, tol), tol)


@single_threaded
def _with_constant_fields(problem: Problem, given: PriorLike, tol: float) -> Result:
    if problem.targets.has_angles:
        raise InputError(
            "van_trees cannot take an angle on a circle as a target, since its fields "
            "are constant. Use gill_levit."
        )
    form, prior = prepare(problem, given)
    if (jump := prior.jump(tol)) is not None:
        FAULTS.refuse(FAULTS.jump, problem, jump)

    # Integrate U and n<F> + J for a field along each axis, and combine these fields.
    basis = np.diag(prior.deviations)
    found = interpolated(form, prior, basis, tol, FAULTS)

    def combined(matrix: Array) -> Candidate:
        field = found.proof.field.mixed(matrix)
        return replace(found, proof=replace(found.proof, field=field))

    # A prior that leaks may have an infinite <F>, which would take long to find out.
    theta, weights = prior.coarse_rule
    rough_gains = finite_or_zero(problem.targets.gradients(theta)) @ weights @ basis.T
    tolerated_leak(problem, combined(rough_gains), FAULTS)
    sums = certify(problem, found).sums
    best = combined(sums.N @ np.linalg.pinv(finite_or_zero(sums.energy)))
    return as_result(
        "van_trees", problem, prior, best, tolerated_leak(problem, best, FAULTS)
    )
