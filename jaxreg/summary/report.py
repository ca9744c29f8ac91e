"""A summary as a list of blocks, which prints as text and shows in a notebook as HTML."""

import dataclasses
import html
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreg._core.status import Status

_TROUBLE = {
    Status.NOT_CONVERGED: "the fit did not converge",
    Status.UNDEFINED_SCORE: "a held-out score is undefined",
    Status.SEPARATED: "the data are separated, so the fit did not converge to finite estimates",
}


def trouble(status: Any) -> str | None:
    """What a status means, or None if all is well."""
    return _TROUBLE.get(code := Status(int(status)), code.name) if status else None


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def _printable(text: Any) -> str:
    """Names come from data, and must not move a terminal's cursor."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells that are formatted already. A column whose header is blank is aligned to the left."""

    columns: Mapping[str, Sequence[str]]
    rows: Sequence[Any] | None = None  # their labels
    title: str = ""

    def _cells(self) -> list[list[str]]:
        labels = [] if self.rows is None else [("", self.rows)]
        return [
            list(map(_printable, [name, *cells]))
            for name, cells in [*labels, *self.columns.items()]
        ]

    def text(self) -> str:
        padded = []
        for column in self._cells():
            width = max(map(_width, column))
            gaps = [" " * (width - _width(cell)) for cell in column]
            pairs = zip(column, gaps, strict=True)
            padded.append([gap + cell if column[0].strip() else cell + gap for cell, gap in pairs])
        lines = [" ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join([_printable(self.title) + ":", *lines] if self.title else lines)

    def html(self) -> str:
        columns = self._cells()
        sides = ["right" if column[0].strip() else "left" for column in columns]

        def line(cells: Sequence[str], tag: str) -> str:
            each = (
                f'<{tag} style="text-align: {side}">{_escaped(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(each)}</tr>"

        head, *body = zip(*columns, strict=True)
        caption = f'<caption style="text-align: left">{_escaped(self.title)}</caption>'
        rows = "\n".join(line(row, "td") for row in body)
        top = f"{caption * bool(self.title)}<thead>{line(head, 'th')}</thead>"
        return f"<table>{top}\n<tbody>\n{rows}\n</tbody></table>"


def _escaped(text: str) -> str:
    # In a span of its own, a dollar sign cannot start one of a notebook's equations.
    return html.escape(_printable(text)).replace("$", "<span>$</span>")


class Alert(str):
    """A paragraph that must not be missed."""


class Summary:
    """Paragraphs, alerts and tables. Blocks that are None or empty are left out."""

    def __init__(self, *blocks: str | Sequence[str] | Table | None) -> None:
        """A list of strings is a paragraph of several lines."""
        self.blocks = [block for block in blocks if block]

    def __repr__(self) -> str:
        def text(block: Any) -> str:
            if isinstance(block, Table):
                return block.text()
            prefix = "WARNING: " * isinstance(block, Alert)
            return prefix + "\n".join(map(_printable, _lines(block)))

        return "\n\n".join(map(text, self.blocks))

    def _repr_html_(self) -> str:
        def markup(block: Any) -> str:
            if isinstance(block, Table):
                return block.html()
            lines = "<br>".join(map(_escaped, _lines(block)))
            if isinstance(block, Alert):
                return f'<p style="color: #c0392b"><strong>WARNING: {lines}</strong></p>'
            return f"<p>{lines}</p>"

        body = "\n".join(map(markup, self.blocks))
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


def _lines(block: str | Sequence[str]) -> Sequence[str]:
    return [block] if isinstance(block, str) else block
