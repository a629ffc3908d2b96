"""Maximum likelihood, with a global search."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import Array, in_batches
from femprior.bounds.checks import require_problem
from femprior.domains.domain import MAX_MESHED
from femprior.errors import InputError
from femprior.estimators.ascent import Maxima, maxima
from femprior.models.outcomes import LOG_ZERO, Likelihood
from femprior.problem import Problem
from femprior.problem.search_space import SearchSpace
from femprior.problem.simulation import (
    numbers_in_data,
    simulate_at,
    with_likelihood,
)
from femprior.resolution.subject import Simplices
from femprior.threads import single_threaded

# The grids that are tried in turn: how many points, and how many peaks are climbed.
# With one parameter they have a sixteenth of the points.
GRIDS = ((2048, 4), (8192, 8), (32768, 16), (131072, 16))
# The most simulated data sets on which two grids are compared.
TRIALS = 256
# The numbers in the arrays of one batch of data sets.
BATCH = 1 << 22

Estimator = Callable[[Any], Array]
"""From data, with m draws along the last axis, to the targets (m,) or (k, m)."""


def maximum_likelihood(problem: Problem) -> Estimator:
    """The estimator that gives the targets at the likelihood's global maximum over Θ.

    It climbs from the highest peaks on a grid. The grid is refined until a finer one
    finds no higher maximum for simulated data.

    Parameters
    ----------
    problem : Problem
        Its model must have a likelihood, and need not be regular.

    Returns
    -------
    callable
        From data, as `Problem.simulate` gives them, to the targets: (m,) for one and
        (k, m) for several. A target on a circle comes as an angle.

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(-1, 1), model=fp.models.normal("x"))
    >>> fp.estimators.maximum_likelihood(problem)([0.25, 3.0]).round(6)
    array([0.25, 1.  ])
    """
    require_problem(problem)
    search = GlobalSearch(problem, "maximum_likelihood")
    return partial(estimates, problem, search.targets, search.cost)


@single_threaded
def estimates(
    problem: Problem,
    targets: Callable[[Likelihood, Array], Array],
    cost: float,
    data: Any,
) -> Array:
    """An estimator's answer for the data, computed in batches.

    `targets` gives β (k, r) for r of the data sets, by their indices. It needs memory
    for about `cost` numbers for each.
    """
    assert problem.model is not None
    likelihood = problem.model.likelihood(data, problem.n)
    rows = np.arange(likelihood.count)
    batches = np.array_split(rows, min(int(len(rows) * cost / BATCH) + 1, len(rows)))
    values = np.hstack([targets(likelihood, batch) for batch in batches])
    found = problem.targets.to_estimates(values)
    return found[0] if len(found) == 1 else found


def covering_points(problem: Problem, space: SearchSpace, count: int) -> Array:
    """So many points spread over Θ, and more wherever the model has narrow features."""
    points = space.spread(count)
    if problem.dimension > MAX_MESHED:
        return points
    mesh = problem.features.mesh
    narrow = mesh.flat_volumes() < mesh.flat_volumes().sum() / count
    centres = Simplices.cells_of(mesh, narrow).centres
    return np.hstack([points, centres[:, :: centres.shape[1] // (8 * count) + 1]])


class LikelihoodGrid(NamedTuple):
    points: Array  # (p, m)
    starts: int  # how many of the highest peaks among them are climbed


class GlobalSearch:
    """The highest local maxima of the likelihood, for any data of a problem.

    Its grid is the first of `GRIDS` that does as well as the next on simulated data.
    """

    @single_threaded
    def __init__(self, problem: Problem, method: str) -> None:
        self.problem = problem
        self.model = with_likelihood(problem.model, problem.n, method)
        self.space = SearchSpace(problem)
        truth = self.space.spread(TRIALS)
        numbers = numbers_in_data(self.model, problem.n, truth[:, :1])
        truth = truth[:, : int(BATCH / 16 / numbers) + 1]
        trial = self.model.likelihood(
            simulate_at(self.model, problem.n, truth), problem.n
        )
        rows = np.arange(trial.count)
        coarser = None
        for count, starts in GRIDS:
            count //= 16 if problem.dimension == 1 else 1
            self.grid = LikelihoodGrid(
                covering_points(problem, self.space, count), starts
            )
            found = self.maxima(trial, rows).highest().values
            # A likelihood that is 1% higher shows that the coarser grid has failed.
            known = np.maximum(found, trial.paired(rows, truth))
            if coarser and (coarser[1] > known - 0.01).all():
                self.grid = coarser[0]
                break
            coarser = self.grid, found

    @property
    def cost(self) -> float:
        """The numbers that a search holds for one data set."""
        points, starts = self.grid
        return points.shape[1] + starts * (len(points) + 2) ** 3

    def paired(
        self, likelihood: Likelihood, rows: Array, owners: Array, theta: Array
    ) -> Array:
        """The log-likelihoods (c,) of the data sets rows[owners], each at its point."""

        def some(chosen: Array) -> Array:
            return likelihood.paired(rows[owners[chosen]], theta[:, chosen])

        values = in_batches(some, np.arange(len(owners)), self.model.size)
        return np.nan_to_num(values, nan=LOG_ZERO, neginf=LOG_ZERO)

    def maxima(self, likelihood: Likelihood, rows: Array) -> Maxima:
        """The maxima of these data sets. Their `owners` are places in `rows`."""

        def table(theta: Array) -> Array:
            return likelihood.table(theta)(rows)

        logs = in_batches(table, self.grid.points, self.model.size // 16)
        # Data that suit only a narrow part of Θ are less impossible near it.
        impossible = (logs.max(axis=1) <= LOG_ZERO) & (np.ptp(logs, axis=1) == 0)
        if impossible.any():
            raise InputError(
                f"Data set {rows[impossible.argmax()]} is impossible at every point "
                "tried in the domain. Check it against the model."
            )
        log_likelihood = partial(self.paired, likelihood, rows)
        return maxima(log_likelihood, self.space, *self.grid, logs)

    def targets(self, likelihood: Likelihood, rows: Array) -> Array:
        """β (k, r) at the global maxima."""
        return self.problem.targets.values(
            self.maxima(likelihood, rows).highest().points
        )
