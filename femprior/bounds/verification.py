"""`verify`: a result's bound, computed afresh from its prior and field."""

from femprior.bounds.checks import require_problem
from femprior.bounds.likelihood.point_masses import summed_bayes_risk
from femprior.certificate.overlap import overlap_bound, required_model, whole_n
from femprior.certificate.recheck import rechecked_bound
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.result import PointMasses, Result
from femprior.threads import single_threaded


@single_threaded
def verify(problem: Problem, result: Result) -> float:
    """The bound that a result's own prior and field give for this problem.

    It is computed afresh from those two alone: no solver runs, and none of the result's
    numbers is read. For point masses it is their overlap bound, or their Bayes risk
    where that can be summed and is higher.

    Parameters
    ----------
    problem : Problem
        The one that was solved, or any other with as many parameters and targets whose
        domain holds the prior. Its `direction` and `metric` play no part.
    result : Result
        From any method, or from `load`.

    Returns
    -------
    float
        A lower bound on the problem's worst-case mean-square error.

    Raises
    ------
    InputError
        If the prior leaves the domain, if its flux leaks or meets a pole of the Fisher
        information, or if the result was saved in format 1, which holds no field.

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(-1, 1), fisher=1)
    >>> result = fp.solve(problem)
    >>> round(fp.verify(problem, result), 4)  # 1/(1 + π²)
    0.092
    >>> round(fp.verify(problem.replace(n=10), result), 4)  # 1/(10 + π²)
    0.0503
    """
    require_problem(problem)
    if not isinstance(result, Result):
        raise InputError(
            f"The result is {result!r:.60}. Give one from solve, tighten, minimax, "
            "van_trees or gill_levit, or from fp.load(path)."
        )
    if isinstance(result.prior, PointMasses):
        return _of_masses(problem.replace(n=whole_n(problem)), result.prior)
    if result.proof is None:
        raise InputError(
            "The result holds no field, since it was saved in format 1, and a Fisher "
            "bound cannot be verified without one. Compute it again."
        )
    return rechecked_bound(problem, result.proof)


def _of_masses(problem: Problem, masses: PointMasses) -> float:
    model = required_model(problem, "Verifying point masses")
    summed = summed_bayes_risk(problem, masses) if model.classical else None
    return max(overlap_bound(problem, masses), summed or 0.0)
