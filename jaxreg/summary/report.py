"""What summaries are made of: blocks for text and HTML, numbers as R prints them, and names."""

import dataclasses
import html
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxreg._adapter.padding import compute
from jaxreg._core.status import Status
from jaxreg.families import Family

LEAST_P = float(np.finfo(float).eps)
STARS_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
INTERCEPT = "(Intercept)"
Tabular = TypeVar("Tabular", pd.Series, pd.DataFrame)
MOST_ROWS = 60  # that a summary lists of a long table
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


def alert(problem: str | None) -> Alert | None:
    return Alert(f"{problem[0].upper()}{problem[1:]}.") if problem else None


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


def _special(value: float, missing: str) -> str:
    return missing if math.isnan(value) else "Inf" if value > 0 else "-Inf"


def aligned(values: Any, digits: int = 4, missing: str = "NA") -> list[str]:
    """One format that shows every value to `digits` digits: fixed, unless that is the wider."""
    numbers = [float(x) + 0.0 for x in np.ravel(values)]
    finite, decimals, needed = [x for x in numbers if math.isfinite(x)], 0, 1
    for x in finite:
        mantissa, exponent = f"{abs(x):.{digits - 1}e}".split("e")
        significant = max(len(mantissa.replace(".", "").rstrip("0")), 1)
        needed, decimals = max(needed, significant), max(decimals, significant - 1 - int(exponent))
    formats = [f".{decimals}f", f".{needed - 1}e"]
    best = min(formats, key=lambda each: max((len(format(x, each)) for x in finite), default=0))
    return [format(x, best) if math.isfinite(x) else _special(x, missing) for x in numbers]


def number(value: Any, digits: int = 4) -> str:
    return aligned([value], digits)[0]


def rounded(values: Any, digits: int, reference: Any = np.min) -> np.ndarray:
    """To the decimal place at which the least value, or another `reference`, has `digits`."""
    values = np.asarray(values, float)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return values
    places = digits - 1 - math.floor(math.log10(reference(sizes)))
    return np.reshape([round(x, max(places, 1)) for x in values.ravel().tolist()], values.shape)


def p_values(values: Any, digits: int = 3, missing: str = "NA") -> list[str]:
    """Those below the rounding error of a probability are shown as a bound."""
    p = np.ravel(values).astype(float)
    shown = np.full(len(p), missing, object)
    for group in (p >= 1e-4, (p < 1e-4) & (p >= LEAST_P)):
        shown[group] = aligned(p[group], digits)
    width = max(map(len, shown[p >= LEAST_P]), default=0)
    bound_digits = max(digits - 2, 1) if not width or width >= digits + 4 else max(width - 7, 1)
    space = "" if bound_digits == 1 and width <= 6 else " "
    shown[p < LEAST_P] = f"<{space}{LEAST_P:.{bound_digits - 1}e}"
    return shown.tolist()


def stars(values: Any) -> list[str]:
    marks = [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")]
    return [next((mark for limit, mark in marks if p <= limit), "") for p in np.ravel(values)]


@dataclasses.dataclass(frozen=True)
class Naming:
    columns: Sequence[str]
    intercept: bool
    n: int  # rows, without the padding
    formula: str | None = None
    n_dropped: int = 0
    classes: Sequence[Any] | None = None
    outputs: Sequence[Any] | None = None  # of several linear predictors
    family: Any = dataclasses.field(default=None, repr=False)
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)  # of the call

    @property
    def covariance(self) -> str | None:
        """Its name, if it is a robust one."""
        return self.details.get("covariance")

    @property
    def terms(self) -> Sequence[str]:
        """A label for each column, which those of one term share."""
        given = self.details.get("terms")
        return self.columns if given is None else list(map(str, given))

    @property
    def params(self) -> list[str]:
        return [INTERCEPT, *self.columns] if self.intercept else list(self.columns)

    def heading(self, model: str) -> list[str]:
        lines = [f"{model}: {self.formula}" if self.formula else model]
        if self.classes and not self.outputs and tuple(self.classes) != (0, 1):
            lines.append(
                f"The probability is that of {self.classes[1]}, against {self.classes[0]}."
            )
        return lines

    def sized_heading(self, model: str, family: Any, *settings: str) -> list[str]:
        name = (
            model if family is None else f"{model} ({', '.join([family_name(family), *settings])})"
        )
        size = f"{self.n:,} observations, {len(self.columns):,} columns"
        return [*self.heading(name), size, *self.dropped]

    @property
    def dropped(self) -> list[str]:
        rows = "1 observation" if self.n_dropped == 1 else f"{self.n_dropped} observations"
        return [f"  ({rows} deleted due to missingness)"] if self.n_dropped else []


def family_name(family: Any) -> str:
    """After `load`, a `StandIn` may hold the place of a user's family."""
    return family.label if isinstance(family, Family) else family.__name__.lower()


def flat_labels(index: pd.Index) -> list[str]:
    """Of parameters, which in a multinomial model have a class as well as a name."""
    return [": ".join(map(str, x)) if isinstance(x, tuple) else x for x in index]


def marked(table: Tabular, status: Any) -> Tabular:
    """The name of an index is printed above it, so a failed fit says so wherever its numbers go."""
    worst = Status(int(np.max(status)))
    if not worst:
        return table
    return table.rename_axis([f"WARNING: {worst.name}"] + [None] * (table.index.nlevels - 1))


def by_coefficient(table: pd.DataFrame, naming: Naming, outputs: Any = None) -> pd.DataFrame:
    """With names for its (1 + p) * outputs rows, and without an intercept that the model lacks."""
    index = pd.Index([INTERCEPT, *naming.columns])
    table = table.set_axis(pd.MultiIndex.from_product([index, outputs]) if outputs else index)
    return table if naming.intercept else table.iloc[len(table) // len(index) :]


def coefficients(fit: Any, naming: Naming) -> pd.Series | pd.DataFrame:
    """A row for each parameter, and a column for each lambda and output, if there are several."""
    levels: dict[str, Any] = {"lambda": fit.lambdas} if getattr(fit, "has_lambda_axis", 0) else {}
    coef, intercept = map(np.asarray, fit.coefficients())
    values = np.moveaxis(coef, len(levels), 0)
    values = np.concatenate([intercept[None], values] if naming.intercept else [values])
    values = values[: len(naming.params)]  # a formula without terms has a column of padding
    levels |= {"output": naming.outputs} if naming.outputs else {}
    if not levels:
        return marked(pd.Series(values, naming.params, name="estimate"), fit.status)
    columns = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    header = columns if len(levels) > 1 else columns.get_level_values(0)
    return marked(pd.DataFrame(values.reshape(len(values), -1), naming.params, header), fit.status)


def _pairs(named: Any) -> Any:
    """Nested dicts as lists of pairs, whose order JAX keeps."""
    return [(name, _pairs(x)) for name, x in named.items()] if isinstance(named, dict) else named


def _tables(result: Any, naming: Naming) -> Iterator[tuple[str, pd.DataFrame]]:
    for by, arrays in compute(lambda x: _pairs(x.tables()), result):
        table = pd.DataFrame({name: np.ravel(x) for name, x in arrays})
        if "status" in table:
            table["status"] = [Status(code).name for code in table["status"]]
        if by == "coefficient":
            table = marked(by_coefficient(table, naming, naming.outputs), result.status)
        elif by == "column":
            places = table.pop("column") if "column" in table else table.index
            table = marked(table.set_axis([naming.columns[j] for j in places]), result.status)
        elif by not in table:
            table = table.rename_axis(by)
        yield by, table


def main_table(result: Any, naming: Naming) -> pd.DataFrame:
    """The first of `Result.tables`, with names."""
    return next(_tables(result, naming))[1]


def unlisted(table: pd.DataFrame) -> str:
    return f"Not listed: {len(table) - MOST_ROWS:,} more." * (len(table) > MOST_ROWS)


def _cells(name: str, column: pd.Series) -> list[str]:
    if column.dtype.kind not in "iuf":
        return list(map(str, column))
    return p_values(column) if name == "p_value" else aligned(column)


def plain_summary(result: Any, naming: Naming) -> Summary:
    """Of any result: its statistics, and then its tables."""
    figures = compute(lambda x: _pairs(x.statistics()), result)
    blocks: list[Any] = [[f"{name}: {number(x)}" for name, x in figures]]
    for by, table in _tables(result, naming):
        shown = table.iloc[:MOST_ROWS]
        cells = {str(name): _cells(str(name), column) for name, column in shown.items()}
        blocks += [Table(cells, flat_labels(shown.index), f"By {by}"), unlisted(table)]
    top = naming.sized_heading(naming.details["fit"], getattr(result, "family", None))
    return Summary(top, alert(trouble(np.max(result.status))), *blocks)
