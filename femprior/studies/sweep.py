"""The bound as the number of observations grows."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from math import ceil, sqrt
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from femprior import progress
from femprior.arrays import Array
from femprior.errors import ConvergenceWarning, InputError
from femprior.muting import muted
from femprior.problem import Problem
from femprior.result import Result
from femprior.rounding import rounded_down
from femprior.storage.atomic import PathLike
from femprior.storage.table import require_table_format, write_csv
from femprior.studies.series import Method, Series, elasticity, missed_tol
from femprior.worst_case.solve import solve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The most values of n. Every result is kept in memory.
MOST_VALUES = 100_000
# The most rows in a repr.
SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The bounds at several numbers of observations, as `sweep` returns them.

    Attributes
    ----------
    results : tuple of Result
        The full result at each n, in the order in which those were given.

    Examples
    --------
    >>> import femprior as fp
    >>> sweep = fp.sweep(fp.Problem(fp.interval(0, 1), fisher=1), [100, 10_000])
    >>> sweep.n
    array([  100., 10000.])
    >>> sweep.rmse.round(3)
    array([0.085, 0.01 ])
    >>> sweep.to_dict()["targets"]
    ['x']
    """

    results: tuple[Result, ...]

    @property
    def n(self) -> Array:
        """The numbers of observations, in the order given."""
        return self._column("n")

    @property
    def bound(self) -> Array:
        """The lower bound on the worst-case mean-square error at each n."""
        return self._column("bound")

    @property
    def rmse(self) -> Array:
        """The root of `bound` at each n, in the target's units."""
        return self._column("rmse")

    @property
    def converged(self) -> bool:
        """Whether every value met `tol`."""
        return bool(self._column("converged").all())

    @property
    def rate(self) -> float:
        """The slope d log bound / d log n at the largest n.

        It tends to −1 for a regular problem, and to −2/(m + 2) near a zero of the
        information of order m. For results without `terms` it is the slope between the
        two largest n, and NaN if there is only one.
        """
        n, first = np.unique(self.n, return_index=True)
        exact = elasticity(self.results[first[-1]])
        if exact is not None:
            return 0 - exact  # unlike -exact, this is never -0.0
        if np.count_nonzero(n) < 2:
            return float("nan")
        before, last = self.bound[first[-2:]]
        return float(np.log(last / before) / np.log(n[-1] / n[-2]))

    def to_dict(self) -> dict[str, Any]:
        """The numbers and names, as Python's own types.

        Returns
        -------
        dict
            Lists under "n", "bound", "rmse", "discretization_error" and "unknowns", and
            the "method", "names", "targets", "rate" and "converged" of the whole sweep.
        """
        first = self.results[0]
        names = {
            "method": first.method,
            "names": list(first.names),
            "targets": list(first.targets),
        }
        return (
            names | self._columns() | {"rate": self.rate, "converged": self.converged}
        )

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Draw the bound against n on log-log axes, with its rate as a tangent.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default in a new figure. Draw several sweeps on the same
            axes to compare them.
        label : str, optional
            The name of this sweep in the legend.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from femprior.plotting.sweep import draw

        return draw(self.n, self.bound, self.rate, self.results[0].targets, label, ax)

    def save(self, path: PathLike) -> None:
        """Write a table with one row for each n.

        Parameters
        ----------
        path : str or os.PathLike
            The name of a `.csv` file.
        """
        require_table_format(path, "A sweep")
        targets = "; ".join(self.results[0].targets)
        write_csv(path, self._columns() | {"targets": [targets] * len(self.results)})

    def __repr__(self) -> str:
        first = self.results[0]
        rows = [table_row(result, 14) for result in self.results]
        if len(rows) > SHOWN:
            rows[SHOWN // 2 : -SHOWN // 2] = [f"{'…':>14}"]
        targets = ", ".join(first.targets)
        title = f"Sweep of {first.method} for {targets}: rate {self.rate:.3g}"
        return "\n".join([title, f"{'n':>14}{'bound':>14}{'rmse':>14}", *rows])

    def _column(self, name: str) -> Array:
        return np.array([getattr(result, name) for result in self.results])

    def _columns(self) -> dict[str, list[Any]]:
        names = ("n", "bound", "rmse", "discretization_error", "converged", "unknowns")
        return {name: self._column(name).tolist() for name in names}


def table_row(result: Result, width: int) -> str:
    """The columns n, bound and RMSE of a printed sweep. The first has this width."""
    bound = rounded_down(result.bound)
    rmse = rounded_down(result.rmse)
    return f"{result.n:>{width}.6g}{bound:>14}{rmse:>14}"


def sweep(
    problem: Problem,
    n: Iterable[float],
    *,
    method: Method = solve,
    executor: Executor | None = None,
    **options: object,
) -> Sweep:
    """The bound at each of several numbers of observations.

    Parameters
    ----------
    problem : Problem
        Its own n is ignored.
    n : iterable of float
        The numbers of observations, in any order.
    method : callable
        `solve`, `tighten`, `minimax`, or any function from a problem to a `Result`.
        With `solve`, neighbouring n share meshes and factorisations.
    executor : concurrent.futures.Executor, optional
        A pool or cluster to which runs of neighbouring n are handed.
    **options
        For the method, such as `tol`.

    Returns
    -------
    Sweep
        The results, in the order of `n`.

    Warns
    -----
    ConvergenceWarning
        Once, if any values missed `tol`. They are still valid bounds.

    Examples
    --------
    Where the information vanishes like x², the error falls like 1/√n and not 1/n.

    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(0, 2), fisher="x^2 / 8")
    >>> round(fp.sweep(problem, [1e2, 1e4, 1e6]).rate, 2)
    -0.5
    """
    series = Series.of(problem, method, options)
    given = _counts(problem, n)
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(
            f"executor is {executor!r:.60}. Give one such as ProcessPoolExecutor(4)."
        )
    values = sorted(set(given))
    found: list[Result] = []
    progress.report("sweeping", done=0, total=len(values))
    # One warning below stands for all, wherever they ran.
    with muted():
        for result in _run(series, values, executor):
            found.append(result)
            progress.report(f"n = {result.n:.4g}", done=len(found), total=len(values))
    if missed := [result.n for result in found if missed_tol(result)]:
        warnings.warn(
            f"{len(missed)} of {len(found)} values missed tol, the first at n = "
            f"{missed[0]:.6g}. They are still valid bounds.",
            ConvergenceWarning,
            stacklevel=2,
        )
    by_count = dict(zip(values, found, strict=True))
    return Sweep(tuple(by_count[value] for value in given))


def _counts(problem: Problem, n: Any) -> list[float]:
    """The given values of n, each checked as `Problem` checks its own."""
    counts = []
    for value in n if np.iterable(n) and not isinstance(n, str) else [n]:
        counts.append(problem.replace(n=value).n)
        if len(counts) > MOST_VALUES:
            raise InputError(
                f"n has over {MOST_VALUES:,} values, the limit. "
                "Space fewer with np.geomspace."
            )
    if not counts:
        raise InputError(
            "n is empty. "
            "Give the numbers of observations, such as np.geomspace(1, 1e6, 25)."
        )
    return counts


def _run(
    series: Series, values: list[float], executor: Executor | None
) -> Iterator[Result]:
    """The results for ascending n. An executor gets them in runs of neighbours.

    Only the first n of a run starts from nothing. Runs of about √count values keep many
    workers busy and repeat little work.
    """
    if executor is None:
        yield from series.run(values)
        return
    length = ceil(sqrt(len(values))) if series.shares_work else 1
    packed = _Cloudpickled(series)
    futures = [
        executor.submit(_task, packed, values[i : i + length])
        for i in range(0, len(values), length)
    ]
    try:
        for future in futures:
            yield from future.result().contents
    finally:
        for future in futures:
            future.cancel()


def _task(packed: "_Cloudpickled", values: list[float]) -> "_Cloudpickled":
    with muted():
        return _Cloudpickled(list(packed.contents.run(values)))


@dataclass(frozen=True, eq=False)
class _Cloudpickled:
    """A wrapper that is sent by cloudpickle, so that lambdas reach any process pool."""

    contents: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (cloudpickle.dumps(self.contents),)


def _unpack(pickled: bytes) -> _Cloudpickled:
    return _Cloudpickled(cloudpickle.loads(pickled))
