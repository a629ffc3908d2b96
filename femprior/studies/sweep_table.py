"""What `sweep` returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from femprior.arrays import Array
from femprior.result import Answer
from femprior.result.table import Table, Tabular
from femprior.storage.atomic import PathLike
from femprior.storage.table import require_table_format, write_csv
from femprior.studies.methods import elasticity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The most rows in a repr.
SHOWN = 30
# The further columns of `save` and `to_dict`, for bounds and for other figures. Each is
# an attribute of the answers, and is left out unless all of them have it.
DETAILS = {
    "bound": ("discretization_error", "converged", "unknowns"),
    "mse": ("standard_error", "converged"),
}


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
    values : ndarray
        The swept values, in the order given.
    n : ndarray
        The number of observations at each value.
    answers : dict of str to tuple of Answer
        Each method's answers, under its name.

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(0, 1), fisher=1)
    >>> sweep = fp.sweep(problem, n=[1, 100], method={"a": fp.solve, "b": fp.tighten})
    >>> sweep["a"].rmse.round(2), sweep.rmse.round(2)
    (array([0.16, 0.08]), array([0.36, 0.09]))
    """

    name: str
    values: Array
    n: Array
    answers: dict[str, tuple[Answer, ...]]
    named: bool  # whether the user has named the methods

    @classmethod
    def of(
        cls, name: str, values: tuple, n: tuple, rows: tuple[dict[str, Answer], ...]
    ) -> "Sweep":
        numeric = all(isinstance(value, Real) for value in values)
        array = np.array(values) if numeric else np.fromiter(values, object)
        answers = {
            key or first.method: tuple(row[key] for row in rows)
            for key, first in rows[0].items()
        }
        return cls(name, array, np.array(n), answers, list(rows[0]) != [""])

    def __getitem__(self, method: str) -> "Sweep":
        method = str(method)
        if method not in self.answers:
            raise KeyError(f"{method!r} is none of the methods {list(self.answers)}.")
        return replace(self, answers={method: self.answers[method]})

    @cached_property
    def results(self) -> tuple[Answer, ...]:
        """The whole answer at each value."""
        return tuple(
            max(row, key=lambda answer: (answer.kind == "bound", answer.mse))
            for row in zip(*self.answers.values(), strict=True)
        )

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
        return all(each.converged for each in chain(*self.answers.values()))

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
            "method": ", ".join(self.answers),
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
        from femprior.plotting.sweep import ErrorCurve, draw

        series = []
        for name, answers in self.answers.items():
            text = (
                f"{label}: {name}" if label and len(self.answers) > 1 else label or name
            )
            own = self[name]
            is_bound = answers[0].kind == "bound"
            series.append(ErrorCurve(text, own.mse, own.standard_error, is_bound))
        rate = self.rate if self.name == "n" and not self.named else None
        return draw(
            self.name, self._plain_values, series, self.results[0].estimated, rate, ax
        )

    def _table(self, most: int = SHOWN) -> Table:
        columns = {f" {self.name}": list(map(label, self.values))}
        notes = []
        for name, answers in self.answers.items():
            if not self.named:
                columns[_figure_name(answers)] = [
                    each.printed(each.mse) for each in answers
                ]
            columns[name if self.named else "rmse"] = [
                each.printed(each.rmse) + "*" * (not each.converged) for each in answers
            ]
            if answers[0].kind != "bound":
                notes.append(f"The figure of {name} is {answers[0].meaning}.")
        if not self.converged:
            notes.append("* Not converged. A bound still holds.")
        rows = list(zip(*columns.values(), strict=True))
        if len(rows) > most:
            rows[most // 2 : -most // 2] = [("…",) * len(columns)]
        what = "the RMSE" if self.named else self.results[0].method
        title = f"Sweep of {what} for {self.results[0].estimated}"
        if np.isfinite(self.rate):
            title += f": rate {self.rate:.3g}"
        return Table(title, rows, ">" * len(columns), list(columns), notes)

    @property
    def _plain_values(self) -> Array:
        """The values as numbers, or else as texts."""
        numeric = self.values.dtype != object
        return self.values if numeric else np.array(list(map(label, self.values)))

    def _column(self, name: str) -> Array:
        return np.array([getattr(answer, name) for answer in self.results])

    def _columns(self) -> dict[str, list[Any]]:
        """The values, the figures of the whole and, if several, each method's."""
        parts = {"": self}
        if len(self.answers) > 1:
            parts |= {f"{name} ": self[name] for name in self.answers}
        columns = {}
        for prefix, part in parts.items():
            figure = _figure_name(part.results)
            for name in (figure, "rmse", *DETAILS[figure]):
                if all(hasattr(answer, name) for answer in part.results):
                    columns[prefix + name] = part._column(name).tolist()
        taken = self.name in (*columns, "method", "targets", "rate")
        return {"value" if taken else self.name: self._plain_values.tolist()} | columns


def _figure_name(answers: tuple[Answer, ...]) -> str:
    return "bound" if all(answer.kind == "bound" for answer in answers) else "mse"
