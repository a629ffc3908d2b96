"""The Gill-Levit bound for a given prior, with given fields or with the best."""

from femprior.bounds.checks import warned
from femprior.bounds.direction import Direction
from femprior.bounds.fisher.best_field import best_field
from femprior.bounds.fisher.given_field import Faults, interpolated, tolerated_leak
from femprior.bounds.fisher.steps import as_result, prepare, tolerance
from femprior.bounds.priors.density import PriorLike
from femprior.problem import Problem
from femprior.result import Result
from femprior.threads import single_threaded

FAULTS = Faults(
    boundary="The flux of prior × direction crosses the boundary",
    jump="The flux of prior × direction jumps",
    infinite_energy=(
        "The flux of prior × direction vanishes so steeply that <P> is infinite"
    ),
    remedy=(
        "Leave direction out, and the best field is found for any prior; or give a "
        "direction that has no component across that place, or a prior that vanishes "
        "smoothly there."
    ),
)


def gill_levit(
    problem: Problem, prior: PriorLike, *, tol: float | None = None
) -> Result:
    """The Gill-Levit bound on the Bayes risk, <N>² / (n<M> + <P>).

    Parameters
    ----------
    problem : Problem
        It must be regular. Its `direction` is the field v; if it has none, the best
        field is found.
    prior : field, scipy.stats distribution or Result
        A density, which need not be normalised. With the best field it may jump, and
        need not vanish on the boundary.
    tol : float, optional
        The relative accuracy: by default 1e-6, or 1e-4 with three parameters.

    Returns
    -------
    Result
        `terms` holds <N>, <M> and <P>.

    Raises
    ------
    InputError
        If the flux of a given `direction` jumps or crosses the boundary, or if its <P>
        is infinite.

    References
    ----------
    Gill and Levit, "Applications of the van Trees inequality: a Bayesian Cramér-Rao
    bound".

    Tsang, "Physics-inspired forms of the Bayesian Cramér-Rao bound".

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(-1, 1), fisher=1)
    >>> round(fp.bounds.gill_levit(problem, 1).bound, 4)  # 1 − tanh 1
    0.2384
    """
    tol = tolerance(problem, tol)
    return warned(_bound(problem, prior, tol), tol)


@single_threaded
def _bound(problem: Problem, given: PriorLike, tol: float) -> Result:
    form, prior = prepare(problem, given)
    if problem.direction is None:
        return as_result("gill_levit", problem, prior, best_field(form, prior, tol))
    found = interpolated(form, prior, Direction(problem), tol, FAULTS)
    return as_result(
        "gill_levit", problem, prior, found, tolerated_leak(problem, found, FAULTS)
    )
