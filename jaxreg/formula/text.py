"""Text that is about to become dummies, but more likely stands for something else."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.formula.values import Factor, key_of, listed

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
