"""The bound as the number of observations grows."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from math import ceil, sqrt
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from femprior import progress
from femprior.arrays import Array
from femprior.errors import ConvergenceWarning, InputError
from femprior.problem import Problem
from femprior.result import Result
from femprior.rounding import rounded_down
from femprior.storage.atomic import PathLike
from femprior.storage.table import write_csv
from femprior.studies.series import Method, Series, elasticity, missed_tol
from femprior.worst_case.solve import solve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_VALUES = 100_000  # of n: every result is kept
SHOWN = 12  # rows in a repr


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The results for several values of n, in the order in which those were given."""

    results: tuple[Result, ...]

    @property
    def n(self) -> Array:
        return self._column("n")

    @property
    def bound(self) -> Array:
        return self._column("bound")

    @property
    def rmse(self) -> Array:
        return self._column("rmse")

    @property
    def converged(self) -> bool:
        """Whether every value met `tol`."""
        return bool(self._column("converged").all())

    @property
    def rate(self) -> float:
        """d log bound / d log n at the largest n: −1 when regular, slower where the information vanishes.

        For a method that gives no `terms`, it is the slope between the two largest n.
        """
        n, first = np.unique(self.n, return_index=True)
        exact = elasticity(self.results[first[-1]])
        if exact is not None:
            return 0 - exact
        if np.count_nonzero(n) < 2:
            return float("nan")
        before, last = self.bound[first[-2:]]
        return float(np.log(last / before) / np.log(n[-1] / n[-2]))

    def to_dict(self) -> dict[str, Any]:
        """The numbers and names, as Python's own types."""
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
        """Draw the bound against n on log-log axes, with its rate. Draw several on one `ax` to compare."""
        from femprior.plotting.sweep import draw

        return draw(self.n, self.bound, self.rate, self.results[0].targets, label, ax)

    def save(self, path: PathLike) -> None:
        """Write a .csv table with one row for each n."""
        if Path(path).suffix.lower() != ".csv":
            raise InputError(
                f"A sweep is saved as a table, not as {path}. End the file's name in .csv."
            )
        targets = "; ".join(self.results[0].targets)
        write_csv(path, self._columns() | {"targets": [targets] * len(self.results)})

    def __repr__(self) -> str:
        first = self.results[0]
        rows = [
            f"{r.n:>14.6g}{rounded_down(r.bound):>14}{rounded_down(r.rmse):>14}"
            for r in self.results
        ]
        if len(rows) > SHOWN:
            rows[SHOWN // 2 : -SHOWN // 2] = [f"{'…':>14}"]
        title = f"Sweep of {first.method} for {', '.join(first.targets)}: rate {self.rate:.3g}"
        return "\n".join([title, f"{'n':>14}{'bound':>14}{'rmse':>14}", *rows])

    def _column(self, name: str) -> Array:
        return np.array([getattr(result, name) for result in self.results])

    def _columns(self) -> dict[str, list[Any]]:
        names = ("n", "bound", "rmse", "discretization_error", "converged", "unknowns")
        return {name: self._column(name).tolist() for name in names}


def sweep(
    problem: Problem,
    n: Iterable[float],
    *,
    method: Method = solve,
    executor: Executor | None = None,
    **options: Any,
) -> Sweep:
    """The bound at each of several numbers of observations.

    Args:
        method: `fp.solve`, `fp.tighten`, `fp.minimax`, or any function from a problem to a result.
        executor: any `concurrent.futures.Executor`, to which runs of neighbouring n are handed.
        options: for the method, such as `tol`, which every value then meets.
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
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", ConvergenceWarning
        )  # one warning stands for all, wherever they ran
        for result in (
            series.run(values)
            if executor is None
            else _distribute(series, values, executor)
        ):
            found.append(result)
            progress.report(f"n = {result.n:.4g}", done=len(found), total=len(values))
    if missed := [result.n for result in found if missed_tol(result)]:
        message = f"{len(missed)} of {len(found)} values missed tol, the first at n = {missed[0]:.6g}."
        warnings.warn(
            f"{message} They are still valid bounds.", ConvergenceWarning, stacklevel=2
        )
    by_count = dict(zip(values, found, strict=True))
    return Sweep(tuple(by_count[value] for value in given))


def _counts(problem: Problem, n: Any) -> list[float]:
    counts = []
    for value in n if np.iterable(n) and not isinstance(n, str) else [n]:
        counts.append(problem.replace(n=value).n)
        if len(counts) > MOST_VALUES:
            raise InputError(
                f"n has over {MOST_VALUES:,} values, the limit. Space fewer with np.geomspace."
            )
    if not counts:
        raise InputError(
            "n is empty. Give the numbers of observations, such as np.geomspace(1, 1e6, 25)."
        )
    return counts


def _distribute(
    series: Series, values: list[float], executor: Executor
) -> Iterator[Result]:
    """Only the first n of a run starts cold, so √count runs share the work widely and waste little."""
    length = ceil(sqrt(len(values))) if series.warm else 1
    parcel = _Parcel(series)
    futures = [
        executor.submit(_task, parcel, values[i : i + length])
        for i in range(0, len(values), length)
    ]
    try:
        for future in futures:
            yield from future.result().contents
    finally:
        for future in futures:
            future.cancel()


def _task(parcel: "_Parcel", values: list[float]) -> "_Parcel":
    return _Parcel(list(parcel.contents.run(values)))


@dataclass(frozen=True, eq=False)
class _Parcel:
    """Travels by cloudpickle, so that lambdas reach even a pool that uses plain pickle."""

    contents: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (cloudpickle.dumps(self.contents),)


def _unpack(pickled: bytes) -> _Parcel:
    return _Parcel(cloudpickle.loads(pickled))
