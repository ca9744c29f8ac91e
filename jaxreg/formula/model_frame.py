"""Evaluate all that a model needs of the data, and find the rows in which none of it is missing."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxreg.formula.encoder import complete_rows, positions
from jaxreg.formula.evaluation import Evaluator, Memory, callers_variables
from jaxreg.formula.frames import Frame
from jaxreg.formula.syntax import Name, spelling
from jaxreg.formula.terms import expand
from jaxreg.formula.transforms import interaction
from jaxreg.formula.values import Factor, Value, is_missing, key_of, listed


class ModelFrame:
    """`values`, `outcome`, `offsets` and `arguments` cover every row of the data, kept or not."""

    def __init__(self, formula: str, data: Any, arguments: Mapping[str, Any]) -> None:
        """Each of the `arguments` is None, an array, or text: a column or an expression."""
        if not isinstance(formula, str):
            raise TypeError(f"formula must be text like 'y ~ x', not {type(formula).__name__}.")
        self.frame = frame = Frame(data)
        self.evaluate = evaluate = Evaluator(frame, Memory(), callers_variables())
        nodes = {name: frame.expression(x) for name, x in arguments.items() if x is not None}
        named = {node.name for node in nodes.values() if isinstance(node, Name)}
        model = expand(formula, [name for name in frame.names if name not in named])
        self.response, self.intercept = model.response, model.intercept
        offsets, strata = model.arguments_of("offset"), model.arguments_of("strata")

        strata_columns = {(spelling(node),) for node in strata}  # which `.` brings in again
        self.terms = [term for term in model.terms if term not in strata_columns]
        self.variables = {label: model.variables[label] for term in self.terms for label in term}
        for label in model.variables.keys() - self.variables.keys():
            if isinstance(node := model.variables[label], Name):
                frame.require(node.name)  # misspelt, it would remove nothing
        frame.read_together([x.name for x in self.variables.values() if isinstance(x, Name)])
        self.values = {label: evaluate(node) for label, node in self.variables.items()}
        self.outcome = evaluate(model.response)

        self.arguments = {
            name: frame.aligned(arguments[name], name) if node is None else evaluate(node)
            for name, node in nodes.items()
        }
        self.offset_nodes = (*offsets, *filter(None, [nodes.get("offset")]))
        self.offsets = {f"offset({spelling(node)})": evaluate(node) for node in offsets}
        if "offset" in nodes:
            self.offsets["offset"] = self.arguments.pop("offset")
        layers = [evaluate(node) for node in strata]
        if layers := layers + ([self.arguments["strata"]] if "strata" in nodes else []):
            self.arguments["strata"] = interaction(*layers, sep=", ")

        self._choose_rows(self.arguments.pop("subset", None))
        for label, value in self.values.items():
            if isinstance(value, Factor):
                self.values[label] = value.recoded(_levels(label, value[self.kept]))
        if isinstance(self.outcome, Factor) and self.outcome.origin == "text":
            refuse_mixed_case(spelling(self.response), self.outcome[self.kept].used())

    def _choose_rows(self, subset: Value | None) -> None:
        if subset is not None and not (isinstance(subset, Factor) and subset.origin == "logical"):
            raise ValueError("subset must be true or false for each row.")
        chosen = np.ones(len(self.frame), bool) if subset is None else subset.codes == 1
        needed = {spelling(self.response): self.outcome} | self.values
        needed |= self.offsets | self.arguments
        usable = chosen & complete_rows(needed.values(), len(chosen))
        self.kept, self.n = positions(usable), int(np.count_nonzero(usable))
        self.n_dropped = int(np.count_nonzero(chosen)) - self.n
        if not self.n and not self.n_dropped:
            raise ValueError("subset leaves no rows." if len(chosen) else "data has no rows.")
        if not self.n:
            counts = {label: is_missing(value)[chosen].sum() for label, value in needed.items()}
            worst = max(counts, key=counts.__getitem__)
            raise ValueError(
                f"Every row has a missing value: {worst} is missing in {counts[worst]:,} of "
                f"{self.n_dropped:,}."
            )

    def taken(self, value: Any) -> Any:
        """A copy of the kept rows, which later changes to the data do not reach."""
        return value[self.kept].copy() if isinstance(self.kept, slice) else value[self.kept]


def _levels(label: str, factor: Factor) -> tuple[Any, ...]:
    """Those that the fit has rows at. As in R, truth values always have both."""
    factor = factor if factor.origin == "logical" else factor.used()
    if factor.origin == "text":
        refuse_doubtful_text(label, factor)
    if len(factor.levels) < 2:
        raise ValueError(f"{label} has only the level {factor.labels[0]!r} in the rows of the fit.")
    return factor.levels


_FEWEST_FOR_AN_IDENTIFIER = 20
_MOST_DOSES = 10  # a few amounts with a unit, such as "5 mg", are the arms of an experiment

# A number as people write it, perhaps with a currency sign, separators or a percent sign.
_NUMBER = r"[-+\u2212(]?[$€£¥]?\s*-?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£)]?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_DATES = [
    r"\d{4}([-/.])\d\d?\1\d\d?",
    r"\d\d?[-/.]\d\d?[-/.](\d\d){1,2}",
    r"(19|20)\d\d[-/](0[1-9]|1[0-2])",
    r"(0?[1-9]|1[0-2])/(19|20)\d\d",
    rf"({_DAY}[- /]?)?{_MONTH}[- /]?({_DAY},?[- /])?(\d\d){{1,2}}",
]
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt)?([-+]\d\d:?(\d\d)?)?"
_is_number = re.compile(_NUMBER).fullmatch
_is_date = re.compile(
    rf"(?i)(?:[a-z]{{3,9}},? )?(?:{'|'.join(_DATES)})([t, ]+{_TIME})?|{_TIME}"
).fullmatch
_is_amount = re.compile(r"-?\d[\d.,]* ?(?P<unit>[^\d\s.,][^\d]{0,9})").fullmatch


def _mostly(factor: Factor, keys: list[str], test: Callable[[str], Any]) -> str | None:
    """If most levels or most rows pass the test: an example, and the exceptions."""
    passes = np.array([bool(test(key)) for key in keys])
    if 2 * passes.sum() <= len(passes) and 2 * passes[factor.codes].sum() <= len(factor):
        return None
    odd = [level for level, fits in zip(factor.levels, passes, strict=True) if not fits]
    beside = f"beside {listed(odd, 4)}" if odd else "and nothing else"
    return f"such as {factor.levels[passes.argmax()]!r} {beside}"


def refuse_doubtful_text(label: str, factor: Factor) -> None:
    """Each message ends with the way to keep the text as it is."""
    keys = list(map(key_of, factor.levels))
    keep = f"If it is a factor with {len(keys):,} levels, write factor({label})."
    # Two dates give the same fit as levels and as numbers.
    if len(keys) > 2 and (found := _mostly(factor, keys, _is_date)):
        raise ValueError(
            f"{label} is text, but holds dates or times {found}. For a trend, convert it to a "
            f"number, such as the days since the first. {keep}"
        )
    if found := _mostly(factor, keys, _is_number):
        raise ValueError(
            f"{label} is text, but holds numbers {found}. Convert it, or write "
            f"as.numeric({label}). {keep}"
        )
    units = {match["unit"] for match in map(_is_amount, keys) if match}
    if len(keys) > _MOST_DOSES and len(units) == 1 and (found := _mostly(factor, keys, _is_amount)):
        raise ValueError(
            f"{label} is text, but holds numbers with a unit {found}. Remove the unit and "
            f"convert it. {keep}"
        )
    if len(keys) == len(factor) >= _FEWEST_FOR_AN_IDENTIFIER:
        raise ValueError(
            f"{label} is text that differs in every row, such as {factor.levels[0]!r}. Leave it "
            f"out with - {label}, or write factor({label}) for a dummy per row."
        )
    if "" in keys:
        raise ValueError(
            f"{label} is blank in {(factor.codes == keys.index('')).sum():,} of its rows. If those "
            f'are missing, write ifelse({label} == "", NA, {label}). {keep}'
        )
    refuse_mixed_case(label, factor)


def refuse_mixed_case(label: str, factor: Factor) -> None:
    """ "North" and "north" are one place, but "Aa" and "aa" are two genotypes."""
    first: dict[str, str] = {}
    for level in factor.labels:
        if (other := first.setdefault(key_of(level).lower(), level)) != level:
            raise ValueError(
                f"{label} has the labels {other!r} and {level!r}, which differ only by case. To "
                f"merge them, write tolower({label}). To keep them apart, write factor({label})."
            )
