"""Print the validation page: `python benchmarks/validate.py > docs/validation.md`."""

import argparse
import inspect
import sys
import warnings
from decimal import Decimal

import experiment_problems
from known import GAPS, REFUSALS, TABLES, Computed, Row

import femprior as fp

ROUNDING = 1e-14  # relative, of a closed form in floating point
HEAD = """# Validation

`python benchmarks/validate.py > docs/validation.md` makes this page from
`benchmarks/known.py`. Unless a row says otherwise, n = 1 and every parameter is a
target.

A row passes if it converged, and its relative difference is within `tol` plus the known
value's rounding. A figure with a side must also lie on it, to within that rounding:
≤ for a bound, ≥ for an energy.

A source that ends in `.py` is a script in `benchmarks/references/`, which uses only
NumPy and SciPy. `python benchmarks/validate.py --references` runs them all, and checks
every digit of their rows' known values.
"""
GAPS_HEAD = """
## Maximum likelihood on real experiments

The worst RMSE, in the target's units, for problems of
`benchmarks/experiment_problems.py`. No estimator does better than `minimax`'s bound, so
the ratio is the most that any could gain. A row passes if the bound is not above the
simulated error by three standard errors.
"""
SOURCES = {
    "a formula, or exact": "A closed form.",
    "Hioe and Montroll": (
        "Their ground-state energy of the quartic oscillator, 1.0603620904841829, "
        "rescaled."
    ),
    "Jones": (
        "The lowest Laplace eigenvalue of the L-shape, 9.639723844021941, rescaled."
    ),
    "Ben-Haim and Eldar": (
        "Their formula for a uniform prior on a normal mean (arXiv:0804.4391)."
    ),
}


def computed_values(row: Row) -> list[Computed]:
    """The row's known value, or the ends of its range, if a script gives them."""
    values = row.known if isinstance(row.known, tuple) else [row.known]
    return [value for value in values if isinstance(value, Computed)]


def written(value: float | Computed) -> str:
    return value.digits if isinstance(value, Computed) else f"{value:.12g}"


def rounding(value: float | Computed) -> float:
    """The relative rounding of a known value: half a unit of its last digit."""
    if not isinstance(value, Computed):
        return ROUNDING
    return 10.0 ** Decimal(value.digits).as_tuple().exponent / 2 / float(value)


def judged(row: Row) -> tuple[list[str], bool]:
    """The cells for the known value, the figure and their difference; and a verdict."""
    try:
        figure = float(row.figure())
    except (fp.ConvergenceWarning, fp.InputError) as error:
        return ["", str(error), ""], False
    if isinstance(row.known, tuple):
        low, high = row.known
        known = written(low) if low == high else f"{written(low)} to {written(high)}"
        return [known, f"{figure:.6g}", ""], float(low) <= figure <= float(high)
    difference = figure / float(row.known) - 1
    slack = rounding(row.known)
    passes = abs(difference) <= row.tol + slack and row.side * difference >= -slack
    sign = {-1: "≤ ", 0: "", 1: "≥ "}[row.side]
    return [sign + written(row.known), f"{figure:.12g}", f"{difference:+.0e}"], passes


def is_refused(call) -> bool:
    try:
        call()
    except fp.InputError:
        return True
    return False


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print_cells(*cells)
    print("|---" * len(cells) + "|")


def reported(cells: list[str], passes: bool) -> bool:
    print_cells(*cells, "pass" if passes else "**FAIL**")
    return passes


def print_sources(rows: list[Row]) -> None:
    print_header("source", "meaning")
    for source, meaning in SOURCES.items():
        print_cells(source, meaning)
    scripts = {value.script: value for row in rows for value in computed_values(row)}
    for script, value in scripts.items():
        summary = inspect.getmodule(value.recompute.func).__doc__.splitlines()[0]
        print_cells(f"`{script}`", summary)


def check_table(title: str, rows: list[Row]) -> list[bool]:
    print(f"\n## {title}\n")
    print_header("case", "source", "known", "femprior", "difference", "tol", "")
    outcomes = []
    for row in rows:
        computed = computed_values(row)
        source = f"`{computed[0].script}`" if computed else row.source
        cells, passes = judged(row)
        outcomes.append(reported([row.case, source, *cells, f"{row.tol:g}"], passes))
    return outcomes


def check_gaps() -> list[bool]:
    """Hold the bound against the worst risk of an actual estimator."""
    print(GAPS_HEAD)
    print_header(
        "experiment", "`minimax`", "maximum likelihood", "ratio", "worst at", ""
    )
    outcomes = []
    for name in GAPS:
        problem = experiment_problems.EXPERIMENTS[name]().problem()
        limit = fp.minimax(problem)
        risk = fp.risk(problem, fp.estimators.maximum_likelihood(problem))
        error = risk.standard_error / (2 * risk.rmse)
        place = zip(problem.names, risk.mode, strict=True)
        cells = [
            f"`{name}`",
            f"{limit.rmse:.4g}",
            f"{risk.rmse:.4g} ± {error:.1g}",
            f"{risk.rmse / limit.rmse:.2f}",
            ", ".join(f"{parameter} = {value:.3g}" for parameter, value in place),
        ]
        outcomes.append(reported(cells, limit.rmse < risk.rmse + 3 * error))
    return outcomes


def check_femprior() -> list[bool]:
    """Compare femprior's figures with the known values, and print the page."""
    warnings.simplefilter("error", fp.ConvergenceWarning)
    tables = {inspect.getdoc(table): list(table()) for table in TABLES}
    print(HEAD)
    print_sources([row for rows in tables.values() for row in rows])
    outcomes = []
    for title, rows in tables.items():
        outcomes += check_table(title, rows)
    outcomes += check_gaps()
    print("\n## Input that must be refused\n")
    print_header("case", "")
    for case, call in REFUSALS.items():
        outcomes.append(reported([case], is_refused(call)))
    return outcomes


def check_references() -> list[bool]:
    """Compare the known values with the scripts that give them."""
    print_header("case", "script", "known", "recomputed", "")
    outcomes = []
    for row in (row for table in TABLES for row in table()):
        for value in computed_values(row):
            figure = value.recompute()
            cells = [row.case, value.script, value.digits, f"{figure:.14g}"]
            passes = abs(figure / float(value) - 1) <= rounding(value)
            outcomes.append(reported(cells, passes))
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--references",
        action="store_true",
        help="recompute the known values with the scripts in references/ instead",
    )
    check = check_references if parser.parse_args().references else check_femprior
    outcomes = check()
    print(f"\n{sum(outcomes)} of {len(outcomes)} rows pass.")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
