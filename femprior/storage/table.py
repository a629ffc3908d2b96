"""Tables as CSV files."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

from femprior.errors import InputError
from femprior.storage.atomic import PathLike, atomic

# A spreadsheet takes a cell that starts with one of these for a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_cell(value: object) -> object:
    """Text stays text when a spreadsheet opens it. Numbers keep all their digits."""
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    return value


def require_table_format(path: PathLike, what: str) -> None:
    """Refuse a name that does not end in .csv, for something such as "A sweep"."""
    if Path(path).suffix.lower() != ".csv":
        raise InputError(
            f"{what} is saved as a table, not as {path}. End the file's name in .csv."
        )


def write_csv(path: PathLike, columns: Mapping[str, Iterable[object]]) -> None:
    """Write columns of one length under their names. None gives an empty cell."""
    rows = [columns.keys(), *zip(*columns.values(), strict=True)]
    with (
        atomic(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows(map(as_cell, row) for row in rows)
