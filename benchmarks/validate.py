"""Print the validation page: `python benchmarks/validate.py > docs/validation.md`."""

import sys
import warnings
from decimal import Decimal

from known import REFUSALS, TABLES, Row

import femprior as fp

ROUNDING = 1e-14  # relative, of a closed form in floating point
HEAD = """# Validation

`python benchmarks/validate.py > docs/validation.md` makes this page from `benchmarks/known.py`.
Unless a row says otherwise, n = 1 and every parameter is a target.

A row passes if it converged, and its relative difference is within `tol` plus the known value's rounding.
A figure with a side must also lie on it, to within that rounding: ≤ for a bound, ≥ for an energy.

| source | meaning |
|---|---|
| a formula, or exact | A closed form. |
| computed | An independent spectral, ODE or brute-force calculation, whose script is not included. |
| Hioe and Montroll | Their ground-state energy of the quartic oscillator, 1.0603620904841829, rescaled. |
| Jones | The lowest Laplace eigenvalue of the L-shape, 9.639723844021941, rescaled. |
| Ben-Haim and Eldar | Their formulas for a uniform prior on a normal mean (arXiv:0804.4391), evaluated. |"""


def judged(row: Row) -> tuple[list[str], bool]:
    """The cells for the known value, the figure and their difference; and whether the row passes."""
    try:
        figure = float(row.figure())
    except (fp.ConvergenceWarning, fp.InputError) as error:
        return [str(row.known), str(error), ""], False
    if isinstance(row.known, tuple):
        low, high = row.known
        return [
            f"{low:g} to {high:g}" if low < high else f"{low:g}",
            f"{figure:.6g}",
            "",
        ], low <= figure <= high
    known = float(row.known)
    if isinstance(row.known, str):
        text, rounding = (
            row.known,
            10.0 ** Decimal(row.known).as_tuple().exponent / 2 / known,
        )
    else:
        text, rounding = f"{known:.12g}", ROUNDING
    difference = figure / known - 1
    passes = (
        abs(difference) <= row.tol + rounding and row.side * difference >= -rounding
    )
    sign = {-1: "≤ ", 0: "", 1: "≥ "}[row.side]
    return [sign + text, f"{figure:.12g}", f"{difference:+.0e}"], passes


def is_refused(call) -> bool:
    try:
        call()
    except fp.InputError:
        return True
    return False


def main() -> int:
    warnings.simplefilter("error", fp.ConvergenceWarning)
    outcomes = []

    def line(cells: list[str], passes: bool) -> None:
        outcomes.append(passes)
        print(
            "|", " | ".join([*cells, "pass" if passes else "**FAIL**"]), "|", flush=True
        )

    print(HEAD)
    for table in TABLES:
        print(
            f"\n## {table.__doc__}\n\n| case | source | known | femprior | difference | tol | |"
        )
        print("|---" * 7 + "|")
        for row in table():
            cells, passes = judged(row)
            line([row.case, row.source, *cells, f"{row.tol:g}"], passes)
    print("\n## Input that must be refused\n\n| case | |\n|---|---|")
    for case, call in REFUSALS.items():
        line([case], is_refused(call))
    print(f"\n{sum(outcomes)} of {len(outcomes)} rows pass.")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
