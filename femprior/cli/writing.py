"""What the commands print. Bounds are rounded down in text, and exact in JSON."""

import json
import math
import shutil
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from femprior.result import Result
from femprior.result.summary import summary
from femprior.rounding import rounded_down, rounded_up

if TYPE_CHECKING:
    from femprior.studies.sweep import Sweep

# Sentences are hard to read in longer lines.
WIDTH = 100


def show(
    answer: Any, in_words: Callable[[Any], None], as_json: bool, *saved: Path | None
) -> None:
    """Print an answer as JSON alone, or in words with the names of the saved files."""
    if as_json:
        print_json(answer.to_dict())
    else:
        in_words(answer)
        print_saved(*saved)


def print_json(value: Mapping[str, Any]) -> None:
    """Strict JSON has no infinity and no NaN: they become null."""
    loose = json.dumps(value, default=lambda array: array.tolist())
    typer.echo(json.dumps(json.loads(loose, parse_constant=lambda _: None)))


def print_rows(rows: Mapping[str, str], bold: tuple[str, ...] = ()) -> None:
    width = max(map(len, rows)) + 2
    for label, text in rows.items():
        typer.secho(f"{label:<{width}}{text}", bold=label in bold or None)


def print_sentence(text: str) -> None:
    width = min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns)
    lines = textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False)
    typer.echo("\n" + lines)


def print_saved(*paths: Path | None) -> None:
    if any(paths):
        typer.echo(f"\nSaved {' and '.join(str(path) for path in paths if path)}.")


def no_estimator(targets: tuple[str, ...]) -> str:
    listed = targets[0] if len(targets) == 1 else f"({', '.join(targets)})"
    return f"estimator of {listed}, biased or not,"


def bound_in_words(bound: float, targets: tuple[str, ...]) -> str:
    summed = "" if len(targets) == 1 else ", summed over the targets"
    return (
        f"No {no_estimator(targets)} has a worst-case mean-square error below "
        f"{rounded_down(bound)}{summed} (RMSE {rounded_down(math.sqrt(bound))})."
    )


def print_verified(
    bound: float,
    n: float,
    targets: tuple[str, ...],
    saved: Result,
) -> None:
    rows = {
        "bound": f"{rounded_down(bound)} at n = {n:g}",
        "saved": f"{rounded_down(saved.bound)} at n = {saved.n:g}",
    }
    print_rows(rows, bold=("bound",))
    print_sentence(bound_in_words(bound, targets))


def print_result(result: Result) -> None:
    print_rows(summary(result), bold=("bound", "rmse"))
    text = bound_in_words(result.bound, result.targets)
    if result.upper is not None and math.isfinite(result.upper):
        text += f" One estimator stays below {rounded_up(result.upper)} everywhere."
    if result.ceiling is not None and math.isfinite(result.ceiling):
        text += f" No bound of this family can pass {rounded_up(result.ceiling)}."
    print_sentence(text)
    if result.hint:
        print_sentence(result.hint)


def print_sweep(sweep: "Sweep") -> None:
    from femprior.studies.sweep import table_row

    typer.secho(f"{'n':>12}{'bound':>14}{'rmse':>14}{'error':>10}", bold=True)
    for result in sweep.results:
        note = "" if result.converged else "  not converged"
        typer.echo(f"{table_row(result, 12)}{result.discretization_error:>10.1e}{note}")
    estimator = no_estimator(sweep.results[0].targets)
    text = f"No {estimator} has a worst-case mean-square error below these bounds."
    if math.isfinite(sweep.rate):
        text += f" At the largest n they fall like n^{sweep.rate:.3f};"
        text += " a regular problem ends at n^-1."
    print_sentence(text)


def print_sample_size(n: float, rmse: float, result: Result) -> None:
    rows = {
        "target": ", ".join(result.targets),
        "rmse": f"{rmse:.15g}",
        "n": rounded_down(n),
        "method": result.method,
    }
    print_rows(rows, bold=("n",))
    claim = (
        f"no {no_estimator(result.targets)} reaches a worst-case RMSE of {rmse:.15g}"
    )
    if n == 0:
        fewest = "one observation" if result.rmse >= rmse else "no observations"
        text = f"This bound does not rule out a worst-case RMSE of {rmse:.15g}"
        print_sentence(f"{text}, even with {fewest}.")
    elif n == math.inf:
        print_sentence(f"However many observations there are, {claim}.")
    else:
        print_sentence(
            f"With fewer than {rounded_down(n)} observations, {claim}. "
            "It may take more."
        )


def print_info(info: Mapping[str, Any]) -> None:
    rows = {
        key.replace("_", " "): _described(value)
        for key, value in info.items()
        if key != "notes"
    }
    rows["bounding box"] = " × ".join(
        f"[{low:.12g}, {high:.12g}]" for low, high in info["bounding_box"]
    )
    print_rows(rows)
    for note in info["notes"]:
        print_sentence(note)


def _described(value: object) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}: {_described(entry)}" for key, entry in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(_described, value)) or "none"
    if isinstance(value, float):
        return f"{value:.10g}"
    return f"{value:,}" if type(value) is int else str(value)
