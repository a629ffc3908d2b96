"""Every bound for a prior, side by side with the Bayes risk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from femprior import bounds
from femprior.bounds.checks import checked_tol, require_problem
from femprior.bounds.priors.prior import as_prior
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.progress import report
from femprior.rounding import rounded_down
from femprior.storage.atomic import PathLike
from femprior.storage.table import write_csv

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
ONLY_SAMPLED = "The data have too many dimensions for quadrature, so it gives an estimate and no bound."


class Row(NamedTuple):
    method: str
    kind: str  # "lower bound", "exact", "estimate" or "not a bound"
    mse: float
    standard_error: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What each method returned, by name, and why the others did not apply."""

    results: dict[str, Any]
    skipped: dict[str, str]
    targets: tuple[str, ...]
    n: float

    def __getitem__(self, method: str) -> Any:
        return self.results[method]

    @property
    def bounds(self) -> dict[str, float]:
        """The true lower bounds on the Bayes risk, the best first."""
        found = {
            name: float(result.bound)
            for name, result in self.results.items()
            if hasattr(result, "bound")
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
        return (
            self.results["bayes_risk"].value if "bayes_risk" in self.results else None
        )

    @property
    def rows(self) -> list[Row]:
        """The Bayes risk, the bounds from the best down, and the figures that are no bounds."""
        rows = [
            Row(name, "lower bound", bound, None) for name, bound in self.bounds.items()
        ]
        for name, result in self.results.items():
            if not hasattr(result, "bound"):
                kind = (
                    "estimate"
                    if result.sampled
                    else "exact"
                    if name == "bayes_risk"
                    else "not a bound"
                )
                row = Row(
                    name,
                    kind,
                    result.value,
                    result.standard_error if result.sampled else None,
                )
                rows.insert(0 if name == "bayes_risk" else len(rows), row)
        return rows

    def to_dict(self) -> dict[str, Any]:
        """The table in plain Python types."""
        names = ("targets", "n", "best", "bound", "risk", "bounds", "skipped")
        return {name: getattr(self, name) for name in names} | {
            "rows": [row._asdict() for row in self.rows]
        }

    def save(self, path: PathLike) -> None:
        """Write the table as a CSV file."""
        if Path(path).suffix.lower() != ".csv":
            raise InputError(
                f"A comparison is saved as a table, not as {str(path)!r}. End the name in .csv."
            )
        rows: list[tuple] = [(*row, np.sqrt(row.mse), None) for row in self.rows]
        rows += [
            (name, "not run", None, None, None, reason)
            for name, reason in self.skipped.items()
        ]
        write_csv(
            path,
            dict(
                zip(
                    (*Row._fields, "rmse", "reason"),
                    zip(*rows, strict=True),
                    strict=True,
                )
            ),
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A bar for each bound, and a line at the Bayes risk."""
        from femprior.plotting.compare import draw

        return draw(self.rows, self.targets, ax)

    def __repr__(self) -> str:
        cells = [("method", "MSE", "RMSE", "of risk", "kind")]
        for name, kind, mse, standard_error in self.rows:
            text = rounded_down if kind == "lower bound" else "{:.6g}".format
            share = (
                f"{mse / self.risk:.1%}" if self.risk and mse < 100 * self.risk else ""
            )
            kind += "" if standard_error is None else f" (± {standard_error:.2g})"
            cells.append((name, text(mse), text(np.sqrt(mse)), share, kind))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [f"Bayes risk of {', '.join(self.targets)}, n = {self.n:g}"]
        for row in cells:
            lines.append(
                "  ".join(
                    f"{cell:{side}{width}}"
                    for cell, side, width in zip(row, "<>>><", widths, strict=True)
                ).rstrip()
            )
        for reason in dict.fromkeys(self.skipped.values()):
            names = "; ".join(
                name for name, own in self.skipped.items() if own == reason
            )
            lines.append(
                fill(f"Not run: {names}. {reason}", 100, subsequent_indent="  ")
            )
        return "\n".join(lines)


def compare(problem: Problem, prior: Any, *, tol: float | None = None) -> Comparison:
    """Every bound on the Bayes risk that applies, the risk itself where it is known, and why any did not run.

    `tol` goes to van_trees and gill_levit.
    """
    require_problem(problem)
    tol, density = tol if tol is None else checked_tol(tol), as_prior(problem, prior)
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
    results: dict[str, Any] = {}
    skipped = {}
    for done, (name, method) in enumerate(methods.items()):
        report(name, done=done, total=len(methods))
        try:
            if name in FORMS and getattr(results.get("bayes_risk"), "sampled", False):
                raise InputError(ONLY_SAMPLED)
            results[name] = method(problem, density)
        except InputError as error:
            skipped[name] = str(error).replace(
                f"{name.split(',')[0]} needs", "It needs", 1
            )
    if not results:
        raise InputError(f"No method applies. {skipped['bayes_risk']}")
    return Comparison(results, skipped, problem.target_names, problem.n)
