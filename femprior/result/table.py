"""One table for the terminal and for notebooks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill

# Sentences are hard to read in longer lines.
LINE_WIDTH = 88


@dataclass(frozen=True)
class Table:
    """Rows of text under a title, with sentences below them.

    Attributes
    ----------
    title : str
    rows : sequence of sequence of str
    align : str
        "<" or ">" for each column.
    header : sequence of str
        The names of the columns, if they have any.
    notes : sequence of str
    """

    title: str
    rows: Sequence[Sequence[str]]
    align: str = "<<"
    header: Sequence[str] = ()
    notes: Sequence[str] = ()

    def lines(self) -> list[str]:
        """The header and the rows, with their columns aligned."""
        rows = [self.header, *self.rows] if self.header else self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(map("{{:{}{}}}".format, self.align, widths))
        return [line.format(*row).rstrip() for row in rows]

    def text(self) -> str:
        rows = [f"  {line}" for line in self.lines()]
        notes = [fill(note, LINE_WIDTH) for note in self.notes]
        return "\n".join([self.title, *rows, *notes])

    def html(self) -> str:
        rows = [self._html_row("td", row) for row in self.rows]
        return (
            f"<p><b>{escape(self.title)}</b></p>"
            f"<table>{self._html_row('th', self.header)}{''.join(rows)}</table>"
        ) + "".join(f"<p>{escape(note)}</p>" for note in self.notes)

    def _html_row(self, tag: str, cells: Sequence[str]) -> str:
        sides = ["left" if side == "<" else "right" for side in self.align]
        tagged = [
            f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=False)
        ]
        return f"<tr>{''.join(tagged)}</tr>"


class Tabular(ABC):
    """What prints as a table. A dataclass needs `repr=False` to inherit that."""

    @abstractmethod
    def _table(self) -> Table: ...

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
