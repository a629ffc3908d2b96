"""What `sweep` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.result import Answer, Result
from femprior.result.table import Table, Tabular
from femprior.storage.atomic import PathLike
from femprior.storage.table import require_table_format, write_csv
from femprior.studies.methods import elasticity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The most rows in a repr.
SHOWN = 30


class Row(NamedTuple):
    """One value of a sweep, its problem's n, and the answer of each method."""

    value: Any
    n: float
    answers: dict[str, Answer]


def label(value: object) -> str:
    """A swept value on one short line."""
    return (
        f"{value:.6g}"
        if isinstance(value, float)
        else " ".join(f"{value}".split())[:60]
    )


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Tabular):
    """The answers at several values, as `sweep` returns them.

    With several methods, `sweep[name]` is the sweep of one. The attributes of the whole
    are then those of the highest bound at each value.

    Attributes
    ----------
    name : str
        What was swept: "n", or the name of the argument of `make`.

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(0, 1), fisher=1)
    >>> sweep = fp.sweep(problem, n=[1, 100], method={"a": fp.solve, "b": fp.tighten})
    >>> sweep["a"].rmse.round(2), sweep.rmse.round(2)
    (array([0.16, 0.08]), array([0.36, 0.09]))
    """

    name: str
    rows: Sequence[Row]

    @property
    def methods(self) -> tuple[str, ...]:
        """The names of the methods. A single one has the name of its answers."""
        return tuple(key or each.method for key, each in self.rows[0].answers.items())

    def __getitem__(self, method: str) -> "Sweep":
        if method not in self.methods:
            known = ", ".join(map(repr, self.methods))
            raise KeyError(f"The sweep has no method {method!r}. It has {known}.")
        key = list(self.rows[0].answers)[self.methods.index(method)]
        rows = [row._replace(answers={key: row.answers[key]}) for row in self.rows]
        return Sweep(self.name, rows)

    @property
    def results(self) -> tuple[Answer, ...]:
        """The whole answer at each value."""
        return tuple(
            max(row.answers.values(), key=lambda each: (each.kind == "bound", each.mse))
            for row in self.rows
        )

    @property
    def values(self) -> Array:
        """The swept values, in the order given."""
        values = [row.value for row in self.rows]
        numeric = all(isinstance(value, Real) for value in values)
        return np.array(values) if numeric else np.fromiter(values, object)

    @property
    def n(self) -> Array:
        """The number of observations at each value."""
        return np.array([row.n for row in self.rows])

    @property
    def bound(self) -> Array:
        """The lower bound on the mean-square error. NaN for a figure that is none."""
        return np.where(self._column("kind") == "bound", self.mse, np.nan)

    @property
    def mse(self) -> Array:
        """The mean-square error at each value: a bound or a risk."""
        return self._column("mse")

    @property
    def rmse(self) -> Array:
        """The root of `mse`, in the target's units."""
        return np.sqrt(self.mse)

    @property
    def standard_error(self) -> Array:
        """That of a simulated `mse`, and otherwise 0."""
        return self._column("standard_error")

    @property
    def converged(self) -> bool:
        """Whether every answer met `tol`."""
        return all(each.converged for row in self.rows for each in row.answers.values())

    @property
    def rate(self) -> float:
        """The slope d log mse / d log n at the largest n, and NaN unless n is swept.

        It tends to −1 for a regular problem, and to −2/(m + 2) near a zero of the
        information of order m. For answers without `terms` it is the slope between the
        two largest n.
        """
        n, first = np.unique(self.n, return_index=True)
        exact = elasticity(self.results[first[-1]])
        if self.name != "n" or (exact is None and np.count_nonzero(n) < 2):
            return float("nan")
        if exact is not None:
            return 0 - exact  # unlike -exact, this is never -0.0
        before, last = self.mse[first[-2:]]
        with np.errstate(all="ignore"):  # a bound may be 0
            return float(np.log(last / before) / np.log(n[-1] / n[-2]))

    def to_dict(self) -> dict[str, Any]:
        """The table in Python's own types, ready for `pandas.DataFrame`.

        Returns
        -------
        dict
            A list for each column of `save`, but one value for the whole sweep under
            "method", "targets", "rate" and "converged".

        Examples
        --------
        >>> import femprior as fp
        >>> fp.sweep(fp.Problem(fp.interval(0, 1), fisher=1), n=[1, 10]).to_dict()["n"]
        [1, 10]
        """
        return self._columns() | {
            "method": ", ".join(self.methods),
            "targets": self.results[0].estimated,
            "rate": self.rate,
            "converged": self.converged,
        }

    def save(self, path: PathLike) -> None:
        """Write a table with one row for each value.

        Parameters
        ----------
        path : str or os.PathLike
            The name of a `.csv` file.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> import femprior as fp
        >>> sweep = fp.sweep(fp.Problem(fp.interval(0, 1), fisher=1), n=[1, 10])
        >>> with TemporaryDirectory() as folder:
        ...     sweep.save(f"{folder}/sweep.csv")
        """
        require_table_format(path, "A sweep")
        write_csv(path, self._columns() | {"targets": self._column("estimated")})

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Draw the root-mean-square error of each method against the values.

        One unnamed method over n is drawn as the mean-square error, with its rate.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default in a new figure. Several sweeps can share axes,
            and then take the scale of the first.
        label : str, optional
            The name of this sweep in the legend.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import femprior as fp
        >>> sweep = fp.sweep(lambda F: fp.Problem(fp.interval(0, 1), F), [1, 2])
        >>> sweep.plot(Figure().add_subplot()).get_ylabel()
        'RMSE of x'
        """
        from femprior.plotting.sweep import Series, draw

        with_rate = self.name == "n" and "" in self.rows[0].answers
        series = []
        for name in self.methods:
            own = self[name]
            text = name if label is None else label
            if label is not None and len(self.methods) > 1:
                text = f"{label}: {name}"
            is_bound = own.results[0].kind == "bound"
            series.append(Series(text, own.mse, own.standard_error, is_bound))
        values = self.values
        x = np.array(self._labels()) if values.dtype == object else values
        rate = self.rate if with_rate else None
        return draw(self.name, x, series, self.results[0].estimated, rate, ax)

    def _table(self, most: int = SHOWN) -> Table:
        columns = [self[name].results for name in self.methods]
        cells = [[each.printed(each.rmse) for each in column] for column in columns]
        header = list(self.methods)
        if len(columns) == 1:
            cells.insert(0, [each.printed(each.mse) for each in columns[0]])
            header = ["bound" if columns[0][0].kind == "bound" else "mse", "rmse"]
        remarks = [
            "" if all(each.converged for each in row) else "not converged"
            for row in zip(*columns, strict=True)
        ]
        rows = list(zip(self._labels(), *cells, remarks, strict=True))
        if len(rows) > most:
            rows[most // 2 : -most // 2] = [("…",) * len(rows[0])]
        what = f"Sweep of {self.methods[0]}" if len(columns) == 1 else "RMSE"
        title = f"{what} for {self.results[0].estimated}"
        if np.isfinite(self.rate):
            title += f": rate {self.rate:.3g}"
        notes = [
            f"{name}: {column[0].meaning}."
            for name, column in zip(self.methods, columns, strict=True)
            if column[0].kind != "bound"
        ]
        return Table(title, rows, ">" * len(rows[0]), [self.name, *header, ""], notes)

    def _labels(self) -> list[str]:
        return [label(row.value) for row in self.rows]

    def _column(self, name: str) -> Array:
        return np.array([getattr(answer, name) for answer in self.results])

    def _figures(self) -> dict[str, list[Any]]:
        """The columns of one method, or of the highest bound."""
        names = ["bound", "rmse", "converged"]
        if np.isnan(self.bound).any():
            names = ["mse", "rmse", "standard_error", "converged"]
        elif all(isinstance(answer, Result) for answer in self.results):
            names = ["bound", "rmse", "discretization_error", "converged", "unknowns"]
        return {name: self._column(name).tolist() for name in names}

    def _columns(self) -> dict[str, list[Any]]:
        columns = self._figures()
        for method in self.methods if len(self.methods) > 1 else ():
            figures = self[method]._figures()
            columns |= {f"{method} {name}": figures[name] for name in figures}
        taken = self.name in (*columns, "method", "targets", "rate")
        values = self._labels() if self.values.dtype == object else self.values.tolist()
        return {"value" if taken else self.name: values} | columns
