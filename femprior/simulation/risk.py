"""`risk`: the worst mean-square error of an estimator."""

import warnings
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.bounds.checks import checked_tol, require_problem
from femprior.errors import ConvergenceWarning, InputError
from femprior.estimators.likelihood import Estimator, covering_points
from femprior.problem import Problem
from femprior.problem.search_space import SearchSpace
from femprior.problem.simulation import checked_seed, with_likelihood
from femprior.result import Answer
from femprior.simulation.simulated import DEFAULT_TOL, ROUNDS, SimulatedRisk
from femprior.simulation.summed import SummedRisk
from femprior.worst_case.minimax.objective import OverlapObjective
from femprior.worst_case.minimax.search import affordable_sample, hardest_pairs

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Risk(Answer):
    """The mean-square error of an estimator at its worst, as `risk` returns it.

    Attributes
    ----------
    value, rmse : float
        The risk at `mode`, summed over the targets, and its root.
    standard_error : float
        That of `value`. It is 0 if the data were summed exactly.
    mode : ndarray of shape (p,)
        The worst point of Θ that was found.
    problem : Problem

    Examples
    --------
    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=25)
    >>> risk = fp.risk(coin, lambda wins: wins / 25)
    >>> risk.mode.round(3), risk([0.1, 0.5]).round(4)
    (array([0.5]), array([0.0036, 0.01  ]))
    >>> risk.to_dict()["standard_error"]
    0.0
    """

    mode: Array
    problem: Problem
    _function: SummedRisk | SimulatedRisk

    @property
    def n(self) -> float:
        """The number of observations."""
        return self.problem.n

    def __call__(self, *theta: ArrayLike) -> float | Array:
        """The risk at points of Θ, each as accurate as `value`.

        Parameters
        ----------
        *theta : array_like
            One number or array per parameter. They must broadcast.

        Returns
        -------
        float or ndarray
        """
        points, shape = self.problem.targets.parameters.points(theta)
        values = self._function(points)
        return values.reshape(shape) if shape else float(values[0])

    def to_dict(self) -> dict[str, Any]:
        """The numbers and names, as Python's own types.

        Returns
        -------
        dict
            The attributes under their own names, and the parameters' "names".
        """
        keys = ("method", "n", "value", "rmse", "standard_error", "converged")
        return {key: getattr(self, key) for key in keys} | {
            "names": list(self.problem.names),
            "targets": list(self.targets),
            "mode": self.mode.tolist(),
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the RMSE over Θ, and mark `mode`. A simulated map is a rough one.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import femprior as fp
        >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=25)
        >>> fp.risk(coin, lambda k: k / 25).plot(Figure().add_subplot()).get_ylabel()
        'RMSE of x'
        """
        from femprior.plotting.error_map import draw_error_map

        function = self._function
        mse = function.rough if isinstance(function, SimulatedRisk) else function
        project = SearchSpace(self.problem).project
        return draw_error_map(
            lambda theta: mse(project(theta)),
            self.problem.domain,
            self.problem.names,
            f"RMSE of {self.estimated}",
            ax,
            worst=self.mode,
            evaluations=300 if self.sampled else 2000,
        )

    def _rows(self) -> dict[str, str]:
        return super()._rows() | {"worst at": self.problem.place(self.mode)}


def risk(
    problem: Problem,
    estimator: Estimator,
    *,
    tol: float = DEFAULT_TOL,
    seed: int | np.random.Generator | None = 0,
    executor: Executor | None = None,
) -> Risk:
    """The worst mean-square error of an estimator over Θ.

    Counts are summed exactly if they have few enough values. Other data are simulated:
    first to find the worst place, and then afresh at that place, so that the value is
    not the largest of several noisy ones.

    Parameters
    ----------
    problem : Problem
        Its model must have a likelihood.
    estimator : callable
        From data, as `Problem.simulate` gives them with m draws, to the targets: (m,)
        for one and (k, m) for several. The error of an angle is its chord.
    tol : float
        The standard error to reach, as a share of the value.
    seed : int or numpy.random.Generator or None
        The same seed gives the same value, with any executor.
    executor : concurrent.futures.Executor, optional
        A pool or cluster that runs the estimator.

    Returns
    -------
    Risk
        It has `value`, `rmse`, `standard_error` and `mode`, can be called for the risk
        at any point, and has a `plot`.

    Warns
    -----
    ConvergenceWarning
        If the standard error stays above `tol`, as it does where rare outliers make up
        the risk.

    Examples
    --------
    >>> import femprior as fp
    >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=25)
    >>> round(fp.risk(coin, fp.estimators.maximum_likelihood(coin)).rmse, 4)
    0.1
    """
    require_problem(problem)
    tol = checked_tol(tol)
    entropy = int(checked_seed(seed).integers(2**63))
    model = with_likelihood(problem.model, problem.n, "risk")
    if not callable(estimator):
        raise InputError(
            f"estimator is {estimator!r:.60}. Give a function from data to the "
            "targets. Only minimax gives a result one, where upper is finite. After "
            "loading, use fp.estimators.posterior_mean(problem, result)."
        )
    # The risk often peaks at points that are easily confused, so those are tried too.
    objective = OverlapObjective(problem)
    space = objective.space
    pairs = hardest_pairs(objective, affordable_sample(objective))
    hardest = np.hstack([pair.points for pair in pairs])
    cover = np.hstack([hardest, covering_points(problem, space, 1024)])
    function: SummedRisk | SimulatedRisk | None
    if function := SummedRisk.of(problem, estimator, cover, executor):
        mode = function.worst_place(space, cover)
        value = float(function(mode)[0])
        error = 0.0
    else:
        cover = np.hstack([hardest, space.spread(ROUNDS[0])])
        function = SimulatedRisk(problem, model, estimator, cover, tol, entropy)
        mode = function.worst_place(space, executor)
        value, error = function.at(mode, executor)
    if error > tol * value:
        warnings.warn(
            f"risk did not reach tol={tol:g}: its value {value:.3g} has a standard "
            f"error of {error:.2g}. A smaller tol draws more data.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Risk(
        method="risk",
        targets=problem.targets.estimated,
        kind="value",
        mse=value,
        converged=error <= tol * value,
        sampled=isinstance(function, SimulatedRisk),
        standard_error=error,
        mode=mode[:, 0],
        problem=problem,
        _function=function,
    )
