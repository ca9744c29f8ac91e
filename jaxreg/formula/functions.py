"""The operators, functions and constants that a formula knows, with R's meanings."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.formula import transforms
from jaxreg.formula.values import (
    Factor,
    Matrix,
    as_factor,
    as_numbers,
    as_value,
    is_missing,
    key_of,
    label_of,
    listed,
    logical,
)

Function = Callable[..., Any]


def _numeric(function: Function, arity: int | None = 1) -> Function:
    def apply(*args: Any) -> Any:
        if arity is not None and len(args) != arity:  # NumPy would take one more as its output
            raise ValueError(f"It takes {arity} argument{'s' * (arity > 1)}, not {len(args)}.")
        arrays = [as_numbers(x, "Its argument") for x in args]
        if any(x.ndim == 2 for x in arrays):  # a vector runs down the rows of a matrix
            arrays = [x[:, None] if x.ndim == 1 else x for x in arrays]
        return function(*arrays)

    return apply


def _is_text(x: Any) -> bool:
    return isinstance(x, str) or (isinstance(x, Factor) and x.origin != "logical")


def _labels(x: Any, spell: Function = label_of) -> Any:
    """Each row's label, or None where it is missing."""
    if isinstance(x, Factor | np.ndarray):
        return as_factor(x).by_level(map(spell, as_factor(x).levels), None, object)
    return np.array(None if x != x else spell(x), object)


def _truth(values: Any, missing: Any) -> Any:
    return logical(values, missing) if np.ndim(values) else math.nan if missing else bool(values)


def _comparison(compare: Function) -> Function:
    def apply(a: Any, b: Any) -> Any:
        if compare in (operator.eq, operator.ne) and (_is_text(a) or _is_text(b)):
            a, b = _labels(a, key_of), _labels(b, key_of)
        else:
            a, b = as_numbers(a, "Each side"), as_numbers(b, "Each side")
        return _truth(compare(a, b), pd.isna(a) | pd.isna(b))

    return apply


def _connective(decisive: bool) -> Function:
    """FALSE decides an `&`, and TRUE an `|`, even if the other side is missing."""

    def apply(a: np.ndarray, b: np.ndarray) -> Any:
        first, second = (~np.isnan(x) & ((x != 0) == decisive) for x in (a, b))
        decided = first | second
        return _truth(decided == decisive, ~decided & (np.isnan(a) | np.isnan(b)))

    return _numeric(apply, 2)


def _among(x: Any, table: Any) -> Factor:
    found, wanted = as_factor(x), set(map(key_of, np.atleast_1d(table).tolist()))
    return logical(found.by_level([key_of(level) in wanted for level in found.levels], False))


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = as_numbers(test, "The test")
    if _is_text(yes) or _is_text(no):
        chosen = np.where(test != 0, _labels(yes), _labels(no))
        return as_value(np.where(np.isnan(test), None, chosen), "It")
    return np.where(np.isnan(test), np.nan, np.where(test != 0, as_numbers(yes), as_numbers(no)))


def _as_numeric(x: Any) -> Any:
    """Text with no digit in it, such as "?", is missing."""
    if not _is_text(x):
        return as_numbers(x)
    if x.origin == "declared":
        raise ValueError(
            "R would give the positions of the levels. For their values, write "
            "as.numeric(as.character(x))."
        )
    values = pd.to_numeric(np.array(x.levels, object), errors="coerce").astype(float)
    unread = [
        t for t, v in zip(x.levels, values, strict=True) if v != v and any(map(str.isdigit, t))
    ]
    if unread:
        raise ValueError(f"These are not plain numbers: {listed(unread, 4)}. Convert them first.")
    return x.by_level(values, np.nan)


def _combine(*values: Any) -> np.ndarray:
    if any(isinstance(x, Factor | Matrix) for x in values):
        raise ValueError("It joins constants, not columns.")
    return np.concatenate(
        [np.atleast_1d(np.asarray(x, object if _is_text(x) else None)) for x in values]
    )


def _sequence(start: float, to: float, by: float | None = None, length_out: Any = None) -> Any:
    if length_out is not None:
        return np.linspace(start, to, int(length_out))
    by = (1.0 if to >= start else -1.0) if by is None else by
    return start + by * np.arange(math.floor((to - start) / by + 1e-10) + 1)


def _cbind(*columns: Any, **named: Any) -> Matrix:
    arrays = [as_numbers(x, "Each column") for x in (*columns, *named.values())]
    return Matrix.numbered(np.column_stack(arrays))


def _surv(time: Any, time2: Any = None, event: Any = None, *, _state: dict[str, Any]) -> Matrix:
    *times, status = [as_numbers(x, "Each argument") for x in (time, time2, event) if x is not None]
    if not times:
        times, status = [status], np.ones_like(status)
    # As in R, events may be coded 1 and 2.
    shift = _state.setdefault("shift", float(np.nanmax(status) == 2 and np.nanmin(status) >= 1))
    return _cbind(*times, status - shift)


def _summary(function: Function) -> Function:
    """A number or a few from a whole column. It ignores missing values, and is found only once."""

    def apply(x: Any, *args: Any, na_rm: bool = True, _state: dict[str, Any], **named: Any) -> Any:
        if not _state:
            values = np.atleast_1d(as_numbers(x, "Its argument"))
            _state["value"] = function(values[~np.isnan(values)], *args, **named)
        return _state["value"]

    return apply


def _log(x: Any, base: Any = None) -> Any:
    natural = np.log(as_numbers(x, "Its argument"))
    return natural if base is None else natural / np.log(base)


_ELEMENTWISE = "abs sqrt exp expm1 log2 log10 log1p sin cos tan sinh cosh tanh floor sign trunc"
_RENAMED = {"ceiling": np.ceil, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan}
_RENAMED |= {"asinh": np.arcsinh, "atanh": np.arctanh}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}

FUNCTIONS: dict[str, Function] = {
    "(": lambda x: x,
    "I": lambda x: x,
    "+": _numeric(lambda a, b=0: a + b, None),
    "-": _numeric(lambda a, b=None: -a if b is None else a - b, None),
    "*": _numeric(np.multiply, 2),
    "/": _numeric(np.divide, 2),
    "^": _numeric(lambda a, b: a ** (b.item() if not b.ndim else b), 2),
    "%%": _numeric(np.mod, 2),
    "%/%": _numeric(np.floor_divide, 2),
    "%in%": _among,
    "&": _connective(False),
    "|": _connective(True),
    "!": _numeric(lambda x: _truth(x == 0, np.isnan(x))),
    ":": _sequence,
    **{symbol: _comparison(getattr(operator, name)) for symbol, name in _COMPARISONS.items()},
    **{name: _numeric(getattr(np, name)) for name in _ELEMENTWISE.split()},
    **{name: _numeric(function) for name, function in _RENAMED.items()},
    "log": _log,
    "round": lambda x, digits=0: np.round(as_numbers(x), int(digits)),
    "pmin": _numeric(lambda *args: np.minimum.reduce(np.broadcast_arrays(*args)), None),
    "pmax": _numeric(lambda *args: np.maximum.reduce(np.broadcast_arrays(*args)), None),
    "ifelse": _ifelse,
    "is.na": lambda x: logical(is_missing(x)),
    "as.numeric": _as_numeric,
    "as.integer": lambda x: np.trunc(_as_numeric(x)),
    "as.character": transforms.as_character,
    "tolower": lambda x: transforms.respelt(x, str.lower),
    "toupper": lambda x: transforms.respelt(x, str.upper),
    "interaction": transforms.interaction,
    "Treatment": transforms.treatment,
    "contr.treatment": transforms.contr_treatment,
    "c": _combine,
    "seq": _sequence,
    "cbind": _cbind,
}

# These take `_state`, and so treat new rows as they treated the training rows.
STATEFUL: dict[str, Function] = {
    "poly": transforms.poly,
    "bs": transforms.bs,
    "ns": transforms.ns,
    "scale": transforms.scale,
    "center": transforms.center,
    "factor": transforms.factor,
    "as.factor": transforms.factor,
    "ordered": transforms.ordered,
    "relevel": transforms.relevel,
    "C": transforms.with_contrast,
    "cut": transforms.cut,
    "Surv": _surv,
    "mean": _summary(lambda x: x.mean()),
    "median": _summary(lambda x: np.median(x)),
    "sd": _summary(lambda x: x.std(ddof=1)),
    "var": _summary(lambda x: x.var(ddof=1)),
    "min": _summary(lambda x: x.min()),
    "max": _summary(lambda x: x.max()),
    "sum": _summary(lambda x: x.sum()),
    "range": _summary(lambda x: np.array([x.min(), x.max()])),
    "quantile": _summary(lambda x, probs=(0, 0.25, 0.5, 0.75, 1): np.quantile(x, probs)),
}

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["TRUE", "True", "T"], True),
    **dict.fromkeys(["FALSE", "False", "F"], False),
    **dict.fromkeys(["NULL", "None"]),
    **{f"contr.{name}": name for name in transforms.CONTRASTS},
    **{name: name for name in transforms.CONTRASTS},
    "NA": math.nan,
    "Inf": math.inf,
    "pi": math.pi,
}
