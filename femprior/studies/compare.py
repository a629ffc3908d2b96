"""Every bound for a prior, side by side with the Bayes risk."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from math import inf, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple

from femprior import bounds
from femprior.bounds.checks import checked_tol, require_problem
from femprior.bounds.likelihood.case import Case
from femprior.bounds.priors.density import PriorLike
from femprior.bounds.priors.prior import as_prior
from femprior.distributions import PointMasses
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.progress import report
from femprior.result.answer import Answer
from femprior.result.table import Table, Tabular
from femprior.rounding import rounded_down
from femprior.storage.atomic import PathLike
from femprior.storage.table import require_table_format, write_csv

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The forms of `weinstein`. The joint test with nothing given is `weiss_weinstein`.
FORMS = {
    "weinstein": (None, "likelihood"),
    "weinstein, given data": ("data", "likelihood"),
    "weinstein, given parameter": ("parameter", "likelihood"),
    "weinstein, given data, joint test": ("data", "joint"),
    "weinstein, given parameter, joint test": ("parameter", "joint"),
}
ONLY_SAMPLED = (
    "The data have too many dimensions for quadrature, "
    "so it gives an estimate and no bound."
)


class Row(NamedTuple):
    """One line of a comparison. Only an estimate has a standard error."""

    method: str
    kind: str  # "lower bound", "exact", "estimate" or "not a bound"
    mse: float
    standard_error: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabular):
    """The table that `compare` returns. Print it, or index it by a method's name.

    It prints and plots only the best form of `weinstein`, and keeps them all.

    Attributes
    ----------
    results : dict
        What each method returned, under its name.
    skipped : dict of str to str
        Why each of the other methods did not apply.
    targets : tuple of str
        The names of the quantities that are estimated.
    n : float
        The number of observations.

    Examples
    --------
    >>> import femprior as fp
    >>> table = fp.compare(fp.Problem(fp.interval(-1, 1), fisher=1), 1)
    >>> table.best, round(table["gill_levit"].bound, 4)
    ('gill_levit', 0.2384)
    """

    results: dict[str, Answer]
    skipped: dict[str, str]
    targets: tuple[str, ...]
    n: float

    def __getitem__(self, method: str) -> Answer:
        return self.results[method]

    @property
    def _estimated(self) -> str:
        """The targets in words, as every answer has them."""
        return next(iter(self.results.values())).estimated

    @property
    def bounds(self) -> dict[str, float]:
        """The true lower bounds on the Bayes risk, the best first."""
        found = {
            name: float(result.mse)
            for name, result in self.results.items()
            if result.kind == "bound"
        }
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    @property
    def best(self) -> str | None:
        """The name of the largest bound."""
        return next(iter(self.bounds), None)

    @property
    def bound(self) -> float:
        """The largest bound."""
        return max(self.bounds.values(), default=0.0)

    @property
    def risk(self) -> float | None:
        """The Bayes risk, exact or sampled, where it is known."""
        risk = self.results.get("bayes_risk")
        return None if risk is None else float(risk.value)

    @property
    def rows(self) -> list[Row]:
        """The Bayes risk, the bounds from the best down, and then the other figures."""
        names = ["bayes_risk", *self.bounds, *self.results]
        return [
            _row(name, self.results[name])
            for name in dict.fromkeys(names)
            if name in self.results
        ]

    def to_dict(self) -> dict[str, Any]:
        """The table as Python's own types, ready for `pandas.DataFrame` or JSON.

        Returns
        -------
        dict
            The columns "method", "kind", "mse", "standard_error" (of the mse), "rmse"
            and "reason" (why a method did not run) are lists. "target", "n", "best",
            "bound" and "risk" are single values.

        Examples
        --------
        >>> import femprior as fp
        >>> table = fp.compare(fp.Problem(fp.interval(0, 1), fisher=1), 1)
        >>> table.to_dict()["method"][:2]
        ['gill_levit', 'expected_cramer_rao']
        """
        summary = {name: getattr(self, name) for name in ("n", "best", "bound", "risk")}
        return self._columns() | {"target": self._estimated} | summary

    def save(self, path: PathLike) -> None:
        """Write the table, with a row for each method that did not run too.

        Parameters
        ----------
        path : str or os.PathLike
            The name of a `.csv` file.

        Examples
        --------
        >>> import femprior as fp
        >>> table = fp.compare(fp.Problem(fp.interval(0, 1), fisher=1), 1)
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     table.save(f"{folder}/bounds.csv")
        """
        require_table_format(path, "A comparison")
        write_csv(path, self._columns())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a bar for each bound, and a line at the Bayes risk.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> import femprior as fp
        >>> table = fp.compare(fp.Problem(fp.interval(0, 1), fisher=1), 1)
        >>> table.plot().get_xlabel()
        'root-mean-square error of x'
        """
        from femprior.plotting.compare import draw

        return draw(self._shown_rows(), [self._estimated], ax)

    def _columns(self) -> dict[str, list]:
        rows: list[tuple] = [(*row, sqrt(row.mse), None) for row in self.rows]
        for name, reason in self.skipped.items():
            rows.append((name, "not run", None, None, None, reason))
        header = (*Row._fields, "rmse", "reason")
        return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))

    def _shown_rows(self) -> list[Row]:
        """The rows without the weaker forms of `weinstein`."""
        weaker = [row for row in self.rows if row.method in FORMS][1:]
        return [row for row in self.rows if row not in weaker]

    def _table(self) -> Table:
        by_reason: dict[str, dict[str, None]] = {}
        for name, reason in self.skipped.items():
            by_reason.setdefault(reason, {})[name.split(",")[0]] = None
        return Table(
            f"Bayes risk of {self._estimated}, n = {self.n:g}",
            [self._cells(row) for row in self._shown_rows()],
            align="<>><>",
            header=("method", "RMSE", "of the risk's", "kind", "MSE"),
            notes=[
                f"Not run: {', '.join(names)}. {reason}"
                for reason, names in by_reason.items()
            ],
        )

    def _cells(self, row: Row) -> tuple[str, ...]:
        """The texts of one row. Its error and its share are those of the RMSE."""
        name, kind, mse, standard_error = row
        text = rounded_down if kind == "lower bound" else "{:.6g}".format
        rmse = text(sqrt(mse))
        if standard_error and mse:
            rmse += f" ± {standard_error / (2 * sqrt(mse)):.2g}"
        share = f"{sqrt(mse / self.risk):.1%}" if self.risk and mse < inf else ""
        return name, rmse, share, kind, text(mse)


def _row(name: str, answer: Answer) -> Row:
    if answer.sampled:
        return Row(name, "estimate", float(answer.mse), answer.standard_error)
    if answer.kind == "bound":
        kind = "lower bound"
    else:
        kind = "exact" if name == "bayes_risk" else "not a bound"
    return Row(name, kind, float(answer.mse), None)


def compare(
    problem: Problem, prior: PriorLike, *, tol: float | None = None
) -> Comparison:
    """Every bound on the Bayes risk of a prior, beside the risk itself.

    Parameters
    ----------
    problem : Problem
        Without a model, only the bounds from the Fisher information apply.
    prior : PriorLike
        A field, a frozen `scipy.stats` distribution or a result.
        It need not be normalised, and `1` is uniform.
    tol : float, optional
        The relative accuracy of `bounds.van_trees` and `bounds.gill_levit`.

    Returns
    -------
    Comparison
        A table to print, plot or save. It says why any method did not run.

    Raises
    ------
    InputError
        If no method applies.

    Examples
    --------
    >>> import femprior as fp
    >>> problem = fp.Problem(fp.interval(0, 1), fisher=1, n=10)
    >>> table = fp.compare(problem, "sin(pi * x)^2")
    >>> round(table.bounds["van_trees"], 4)  # 1 / (10 + 4π²)
    0.0202
    """
    require_problem(problem)
    tol = None if tol is None else checked_tol(tol)
    # Some methods take point masses, which have no density to share among them.
    has_masses = isinstance(getattr(prior, "prior", None), PointMasses)
    shared = prior if has_masses else as_prior(problem, prior)
    methods: dict[str, Callable[..., Any]] = {
        "bayes_risk": bounds.bayes_risk,
        "van_trees": partial(bounds.van_trees, tol=tol),
        "gill_levit": partial(bounds.gill_levit, tol=tol),
        "overlap": bounds.overlap,
        "ziv_zakai": bounds.ziv_zakai,
        "weiss_weinstein": bounds.weiss_weinstein,
        **{
            name: partial(bounds.weinstein, given=given, test=test)
            for name, (given, test) in FORMS.items()
        },
        "expected_cramer_rao": bounds.expected_cramer_rao,
    }
    # The forms of `weinstein` share their meshes, and their search for shifts.
    case = cache(partial(Case.of, problem, shared, "weinstein"))
    results: dict[str, Answer] = {}
    skipped = {}
    for done, (name, method) in enumerate(methods.items()):
        report(name, done=done, total=len(methods))
        try:
            if name in FORMS and getattr(results.get("bayes_risk"), "sampled", False):
                raise InputError(ONLY_SAMPLED)
            results[name] = method(problem, case() if name in FORMS else shared)
        except InputError as error:
            function = name.split(",")[0]
            skipped[name] = re.sub(f"^{function} ", "It ", str(error))
    if not results:
        raise InputError(f"No method applies. {skipped['bayes_risk']}")
    return Comparison(results, skipped, problem.targets.names, problem.n)
