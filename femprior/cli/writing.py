"""What the commands print. Bounds are rounded down in text, and exact in JSON."""

import json
import math
import shutil
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

import femprior as fp
from femprior.result import Answer, Result
from femprior.result.table import LINE_WIDTH, Table
from femprior.rounding import rounded_down, rounded_up


def show(found: Any, as_json: bool, *saved: Path | None) -> None:
    """Print an answer as JSON alone, or in words with the names of the saved files."""
    if as_json:
        print_json(found.to_dict())
        return
    if isinstance(found, Answer):
        print_rows(found._rows(), "bound", "rmse")
        print_sentences(found)
    elif isinstance(found, fp.Sweep):
        typer.echo(found._table(most=len(found.values)).text())
    else:
        typer.echo(found)
    print_saved(*saved)


def print_json(value: Mapping[str, Any]) -> None:
    """Strict JSON has no infinity and no NaN: they become null."""
    loose = json.dumps(value, default=lambda array: array.tolist())
    typer.echo(json.dumps(json.loads(loose, parse_constant=lambda _: None)))


def print_rows(rows: Mapping[str, str], *bold: str) -> None:
    for label, line in zip(rows, Table("", list(rows.items())).lines(), strict=True):
        typer.secho(line, bold=label in bold or None)


def print_paragraph(text: str) -> None:
    width = min(LINE_WIDTH, shutil.get_terminal_size((LINE_WIDTH, 0)).columns)
    lines = textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False)
    typer.echo("\n" + lines)


def print_saved(*paths: Path | None) -> None:
    if any(paths):
        typer.echo(f"\nSaved {' and '.join(str(path) for path in paths if path)}.")


def no_estimator(answer: Answer) -> str:
    listed = f"({answer.estimated})" if ", " in answer.estimated else answer.estimated
    return f"estimator of {listed}, biased or not,"


def print_sentences(answer: Answer) -> None:
    """What a bound or a risk says of the worst case."""
    if answer.kind != "bound":
        print_paragraph(
            f"At its worst, this estimator has an RMSE of {answer.rmse:.4g}."
        )
        return
    summed = ", summed over the targets" * (", " in answer.estimated)
    text = (
        f"No {no_estimator(answer)} has a worst-case mean-square error below "
        f"{rounded_down(answer.mse)}{summed} (RMSE {rounded_down(answer.rmse)})."
    )
    claims = {
        "upper": " One estimator stays below {} everywhere.",
        "ceiling": " No bound of this family can pass {}.",
    }
    for name, claim in claims.items():
        if (value := getattr(answer, name, None)) not in (None, math.inf):
            text += claim.format(rounded_up(value))
    print_paragraph(text)
    if hint := getattr(answer, "hint", None):
        print_paragraph(hint)


def print_bound(
    as_json: bool,
    method: str,
    problem: "fp.Problem",
    bound: float,
    saved: Result | None = None,
) -> None:
    """A bare bound: of an interrupted run, or verified from a saved result."""
    answer = Answer(
        method=method, targets=problem.targets.names, kind="bound", mse=bound
    )
    numbers = {"n": problem.n, "bound": bound, "rmse": answer.rmse}
    rows = {"bound": f"{rounded_down(bound)} at n = {problem.n:g}"}
    if saved is None:
        numbers["converged"] = False
        rows["status"] = "interrupted; this is the best bound so far"
    else:
        numbers |= {"saved_bound": saved.bound, "saved_n": saved.n}
        rows["saved"] = f"{rounded_down(saved.bound)} at n = {saved.n:g}"
    if as_json:
        print_json({"method": method, "targets": answer.targets} | numbers)
    else:
        print_rows(rows, "bound")
        print_sentences(answer)


def print_sample_size(n: float, rmse: float, answer: Answer) -> None:
    goal = f"{rmse:.15g}"
    rows = {"target": answer.estimated, "rmse": goal, "n": rounded_down(n)}
    print_rows(rows | {"method": answer.method}, "n")
    claim = f"no {no_estimator(answer)} reaches a worst-case RMSE of {goal}"
    text = f"With fewer than {rows['n']} observations, {claim}. It may take more."
    if n == 0:
        fewest = "one observation" if answer.rmse >= rmse else "no observations"
        text = f"This bound does not rule out a worst-case RMSE of {goal}, "
        text += f"even with {fewest}."
    elif n == math.inf:
        text = f"However many observations there are, {claim}."
    print_paragraph(text)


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
        print_paragraph(note)


def _described(value: object) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}: {_described(entry)}" for key, entry in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(_described, value)) or "none"
    if isinstance(value, float):
        return f"{value:.10g}"
    return f"{value:,}" if type(value) is int else str(value)
